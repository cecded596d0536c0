"""The extreme over a footprint: its ops, their derivative rules, and the same in torch's ops.

`morph` is `select` on the taps that a bool `footprint` names, each plus its `weight` if there is
one. Its windows keep the input's size. Near its arguments it is `gather` of the input plus the
weight of each code's tap, so only the code is saved.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _borders, _geometry, _vmap
from poolgrad._core._derivatives import linear, selecting
from poolgrad._core._geometry import Window
from poolgrad._core._op import Op
from poolgrad._core._shapes import selection, wide
from poolgrad._families.pools import _portable
from poolgrad._families.pools._ops import SELECTING


def _shapes(input: Tensor, footprint: Tensor, weight: Any, *settings: Any) -> tuple[Tensor, Tensor]:
    return selection(input, *settings)


def _sums_shape(values: Tensor, code: Tensor, windows: list[int], *_: Any) -> Tensor:
    return values.new_empty(_geometry.kernel_sizes(windows), dtype=wide(values.dtype))


def _at_codes(weight: Tensor, code: Tensor, windows: list[int], padding_mode: str) -> Tensor:
    """The weight of each code's tap, and 0 for none. It is the adjoint of `tap_sums`."""
    if code.dtype == torch.int32 and not padding_mode:  # They number only the taps that reach it.
        for axis in range(weight.dim()):
            size, *_, low, high = windows[7 * axis : 7 * axis + 7]
            before, after = min(low, size - 1), min(high, size - 1)
            weight = weight.narrow(axis, low - before, before + 1 + after)
    taps = weight.numel()
    index = code.long()
    return F.pad(weight.reshape(taps), [0, 1])[index.where((index >= 0) & (index < taps), taps)]


morph = Op("morph", _shapes, "values code", shared="footprint weight")
morph_values = Op("morph_values", lambda *args: _shapes(*args)[0], shared="footprint weight")
tap_sums = Op("morph_tap_sums", _sums_shape, vmap=_vmap.looped)

morph.derive(SELECTING, selecting("weight", _at_codes, tap_sums))
morph_values.stands_for(morph)
tap_sums.derive(linear("values", _at_codes))


def centred(kernel: Sequence[int], flipped: bool = False) -> Window:
    """Windows that keep the size. The origin is entry `k // 2`, counted from the end if flipped."""
    before, after = [k // 2 for k in kernel], [(k - 1) // 2 for k in kernel]
    low, high = (after, before) if flipped else (before, after)
    return Window(list(kernel), [1] * len(kernel), [1] * len(kernel), low, high, "", False)


def _plus(values: Tensor, weight: Tensor) -> Tensor:
    """Integers, which must be int64, stop at their limits."""
    if values.is_floating_point():
        return values + weight + 0
    limits = torch.iinfo(values.dtype)
    return values.clamp(limits.min - weight.clamp(max=0), limits.max - weight.clamp(min=0)) + weight


def portable(
    input: Tensor,
    footprint: Tensor,
    weight: Tensor | None,
    window: Window,
    minimum: bool,
    mode: str,
) -> Tensor:
    """`morph_values` in torch's ops. It finds the winners, and then reads them, differentiably."""
    rank = len(window.kernel)
    padded = _borders.pad(_portable.widened(input), window, mode or "zeros")
    cells = torch.arange(padded.flatten(-rank).size(-1), device=input.device)
    cells = cells.view(padded.shape[-rank:])
    counts = torch.ones_like(cells, dtype=torch.bool)
    if not mode:
        counts = _borders.pad(counts.new_ones(input.shape[-rank:]), window, "zeros")

    def at(x: Tensor, tap: Sequence[int]) -> Tensor:
        ends = [i + 1 - k if i + 1 < k else None for i, k in zip(tap, window.kernel, strict=True)]
        index: tuple[Any, ...] = (..., *map(slice, tap, ends))
        return x[index]

    source = padded.detach()
    best = at(source, [0] * rank)
    code = index = torch.full_like(best, -1, dtype=torch.int64)
    for number, tap in enumerate(itertools.product(*map(range, window.kernel))):
        value = at(source, tap) if weight is None else _plus(at(source, tap), weight.detach()[tap])
        wins = (code < 0) | (value < best if minimum else value > best) | (value != value)
        wins = wins & (footprint[tap] & at(counts, tap))
        best, code = value.where(wins, best), code.masked_fill(wins, number)
        index = at(cells, tap).where(wins, index)
    result = _portable.gather(padded, index, rank)
    if weight is not None:
        result = _plus(result, weight.flatten()[code.clamp(min=0)])
    if input.is_floating_point():
        return result.masked_fill(code < 0, math.inf if minimum else -math.inf).to(input.dtype)
    limits = torch.iinfo(input.dtype)
    return result.masked_fill(code < 0, limits.max if minimum else limits.min)
