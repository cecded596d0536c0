"""The extreme over a footprint: its ops, their derivative rules, and the same in torch's ops.

`morph` is `select` on the taps that a bool `footprint` names, each plus its `weight` if there is
one. Its windows keep the input's size. Near its arguments it is `gather` of the input plus the
weight of each code's tap, so only the code is saved.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _borders, _geometry, _shapes, _torch_private
from poolgrad._core._geometry import Window
from poolgrad._core._rules import added, keep, primals
from poolgrad._core._shapes import wide
from poolgrad._core._torch_private import as_kernel, below_autograd
from poolgrad._families.pools import _ops as _pool_ops
from poolgrad._families.pools import _portable

morph: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.morph.default
morph_values: Callable[..., Tensor] = torch.ops.poolgrad.morph_values.default
tap_sums: Callable[..., Tensor] = torch.ops.poolgrad.morph_tap_sums.default


def _fake_morph(
    input: Tensor, footprint: Tensor, weight: Tensor | None, *settings: Any
) -> tuple[Tensor, Tensor]:
    _shapes.check_devices(input, footprint=footprint, weight=input if weight is None else weight)
    return _shapes._fake_select(input, *settings)


def _fake_tap_sums(values: Tensor, code: Tensor, windows: list[int], *_: Any) -> Tensor:
    _shapes.check_devices(values, code=code)
    return values.new_empty(_geometry.kernel_sizes(windows), dtype=wide(values.dtype))


_shapes.register(morph, _fake_morph, _shapes.batched(morph, 1, 2))
_shapes.register(
    morph_values, lambda *args: _fake_morph(*args)[0], _shapes.batched(morph_values, 1, 2)
)
_shapes.register(tap_sums, _fake_tap_sums, _shapes.looped(tap_sums))


def _at_codes(weight: Tensor, code: Tensor, windows: list[int], mode: str) -> Tensor:
    """The weight of each code's tap, and 0 for none. It is the adjoint of `tap_sums`."""
    if code.dtype == torch.int32 and not mode:  # They number only the taps that reach the input.
        for axis in range(weight.dim()):
            size, *_, low, high = windows[7 * axis : 7 * axis + 7]
            before, after = min(low, size - 1), min(high, size - 1)
            weight = weight.narrow(axis, low - before, before + 1 + after)
    taps = weight.numel()
    index = code.long()
    return F.pad(weight.reshape(taps), [0, 1])[index.where((index >= 0) & (index < taps), taps)]


def _along(
    code: Tensor, tangent: Tensor | None, by_weight: Tensor | None, dtype: torch.dtype, *rest: Any
) -> Tensor:
    """The derivative in a direction of the input and of the weights."""
    windows, channels_last, _, mode = rest
    parts = []
    with primals([code]):
        if tangent is not None:
            parts.append(_pool_ops.gather(tangent, code, windows, channels_last, True, mode))
        if by_weight is not None:
            parts.append(_at_codes(by_weight, code, windows, mode))
        return added(parts).to(dtype)


class Morph(Function):
    """Takes the extreme over a footprint, and the winners' code."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor]:
        values, code = below_autograd(morph, *args)
        keep(ctx, [code], args[3:])
        ctx.dtype = values.dtype
        return values, code

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        (code,), (windows, channels_last, _minimum, mode) = ctx.saved_tensors, ctx.settings
        by_input = by_weight = None
        if grad is not None and ctx.needs_input_grad[0]:
            by_input = _pool_ops.scatter(grad, code, windows, channels_last, True, mode)
        if grad is not None and ctx.needs_input_grad[2]:
            by_weight = tap_sums(grad, code, windows, channels_last, mode)
        return by_input, None, by_weight, *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, _: None, by_weight: Tensor | None, *__: Any) -> Any:
        return _along(ctx.saved_tensors[0], tangent, by_weight, ctx.dtype, *ctx.settings), None


class MorphValues(Function):
    """Morph where no backward will follow. It makes a code only if a tangent turns up."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        ctx.save_for_forward(*args[:3])
        ctx.settings = args[3:]
        ctx.set_materialize_grads(False)
        return below_autograd(morph_values, *args)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, _: None, by_weight: Tensor | None, *__: Any) -> Any:
        tensors = [None if t is None else t.detach() for t in ctx.saved_tensors]
        values, code = morph(*tensors, *ctx.settings)
        return _along(code, tangent, by_weight, values.dtype, *ctx.settings)


class TapSums(Function):
    """Adds up the values of each code. It is linear."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, code: Tensor, *settings: Any) -> Any:
        keep(ctx, [code], settings)
        ctx.dtype = values.dtype
        return below_autograd(tap_sums, values, code, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return (None,) * 5
        windows, _, mode = ctx.settings
        return _at_codes(grad, ctx.saved_tensors[0], windows, mode).to(ctx.dtype), *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        with primals(ctx.saved_tensors) as (code,):
            return tap_sums(tangent, code, *ctx.settings)


_with_code, _without_code = as_kernel(Morph), as_kernel(MorphValues)


def _record_values(input: Tensor, footprint: Tensor, weight: Tensor | None, *rest: Any) -> Tensor:
    wanted = input.requires_grad or (weight is not None and weight.requires_grad)
    if wanted and torch.is_grad_enabled():
        return _with_code(input, footprint, weight, *rest)[0]
    return _without_code(input, footprint, weight, *rest)


if _torch_private.AVAILABLE:
    _shapes.library.impl(morph, _with_code, "Autograd")
    _shapes.library.impl(morph_values, _record_values, "Autograd")
    _shapes.library.impl(tap_sums, as_kernel(TapSums), "Autograd")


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
