"""The maximum over the rows of a linear layer's output, a tile at a time, and its derivatives.

`input` is [..., rows, width], `weight` [features, width], and `winners` [..., features]. Once the
winners are known, the sum of `grad * dot(input[winners], weight)` is linear in each of its three
arguments. Its three derivatives are native ops, and each one's own are the other two.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad._core import _native, _shapes, _vmap
from poolgrad._core._derivatives import Term, linear, selecting, size
from poolgrad._core._op import Op, library

# The elements of a tile. On the CPU it should fit the last-level cache, and on a GPU it should take
# longer than its launch.
_TILE = {"cpu": 2**21, "cuda": 2**26}
# A GPU's fastest products need rows of whole 16-byte packs. What is left over is a tile of its own.
_FEATURES_MULTIPLE = {"cpu": 1, "cuda": 8}
# The product packs both of its operands for each tile, so neither side should be short.
_LEAST_FEATURES = 1024
# So many multiplications take less time than leaving the masked rows out of them. A GPU never
# does that: the host would have to wait for their number.
_FEW_PRODUCTS = {"cpu": 2**24, "cuda": math.inf}


def _check(input: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None) -> None:
    if input.dim() < 2 or weight.dim() != 2 or not input.is_floating_point():
        raise RuntimeError(
            "poolgrad: input must be floats with at least 2 axes, and weight must have 2; got "
            f"{input.dtype} of shape {tuple(input.shape)}, and shape {tuple(weight.shape)}"
        )
    for name, tensor, shape, dtype in (
        ("weight", weight, (weight.shape[0], input.shape[-1]), input.dtype),
        ("bias", bias, weight.shape[:1], input.dtype),
        ("mask", mask, input.shape[:-1], torch.bool),
    ):
        if tensor is not None and (tensor.shape != shape or tensor.dtype != dtype):
            raise RuntimeError(
                f"poolgrad: {name} must be {dtype} of shape {tuple(shape)}; "
                f"got {tensor.dtype} of shape {tuple(tensor.shape)}"
            )
        if tensor is not None:
            _shapes.check_devices(input, **{name: tensor})


class _Rows(NamedTuple):
    """Some rows of the input, which are multiplied together."""

    x: Tensor  # [rows, width]
    owners: slice  # the samples that they belong to
    groups: Tensor  # a mask [owners, rows of each], or the owners' offsets
    numbers: Callable[[Tensor], Tensor]  # from places among them, to rows within a sample


def _masked(input: Tensor, mask: Tensor, height: int) -> Iterator[_Rows]:
    """All rows: whole samples, or parts of one. The host needs to know nothing of the mask."""
    samples, rows = mask.shape
    several, span = _even_step(samples, height // rows, 1), _even_step(rows, height, 1)
    for first, start in itertools.product(range(0, samples, several), range(0, rows, span)):
        own = (slice(first, first + several), slice(start, start + span))
        numbers = functools.partial(torch.add, other=start)
        yield _Rows(input[own].flatten(0, 1), own[0], mask[own], numbers)


def _packed(input: Tensor, mask: Tensor, height: int) -> Iterator[_Rows]:
    """Only the rows that count."""
    samples, rows = mask.shape
    offsets = torch.nn.functional.pad(mask.sum(1).cumsum(0), (1, 0))
    known, listed = offsets.tolist(), mask.flatten().nonzero()[:, 0]
    for start in range(0, len(listed), height):
        places = listed[start : start + height]
        if samples == 1 or input.stride(0) == rows * input.stride(1):
            x = input.flatten(0, 1).index_select(0, places)
        else:
            x = input[places // rows, places % rows]
        first = bisect.bisect_right(known, start) - 1
        end = bisect.bisect_left(known, start + len(places))
        own = (offsets[first : end + 1] - start).clamp_(0, len(places))
        yield _Rows(x, slice(first, end), own, (places % rows).__getitem__)


def _even_step(total: int, most: int, multiple: int) -> int:
    step = math.ceil(total / math.ceil(total / max(most, 1)))
    return math.ceil(step / multiple) * multiple


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None, memory: Tensor) -> Tensor:
    tile = memory.view(-1)[: x.shape[0] * weight.shape[0]].view(x.shape[0], -1)
    if bias is None:
        return torch.mm(x, weight.T, out=tile)
    return torch.addmm(bias, x, weight.T, out=tile)


def _select(scores: Tensor, groups: Tensor) -> list[Tensor]:
    """The maxima of [rows, features] and their winners, as [..., features] for the groups."""
    if groups.dtype != torch.bool:
        arguments = (scores.mT, groups, "offsets", len(groups) - 1, True, False)
        return [part.mT for part in _native.run_kernel("segment_select", *arguments)]
    arguments = (scores.view(*groups.shape, -1).mT, groups, "mask", 1, True, False)
    return [part.squeeze(-1) for part in _native.run_kernel("segment_select", *arguments)]


def _most_rows(weight: Tensor) -> int:
    """Of a tile."""
    features, width = weight.shape
    longest = max(min(features, _LEAST_FEATURES), min(width, 4 * _LEAST_FEATURES))
    return _TILE[weight.device.type] // longest


def _tile_memory(weight: Tensor, height: int) -> Tensor:
    features, most = weight.shape[0], _TILE[weight.device.type] // height
    return weight.new_empty(height, min(_even_step(features, most, 16), features))


def _maxima(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: Tensor, memory: Tensor
) -> list[Tensor]:
    """As `_select` of the product with all the features."""
    features, breadth, parts = weight.shape[0], memory.shape[1], []
    spare = features % _FEATURES_MULTIPLE[weight.device.type] if breadth < features else 0
    cuts = sorted({*range(0, features, breadth), features - spare, features})
    for some in itertools.starmap(slice, itertools.pairwise(cuts)):
        tile = _multiply(x, weight[some], None if bias is None else bias[some], memory)
        parts.append(_select(tile, groups))
    return [torch.cat(blocks, -1) for blocks in zip(*parts, strict=True)]


def _fill(
    input: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor, *results: Tensor, packs: bool
) -> None:
    (values, winners), count = results, int(mask.sum()) if packs else mask.numel()
    if count == 0:
        return
    height = min(_most_rows(weight), count)
    height = _even_step(count, height, 1) if packs else height
    memory = _tile_memory(weight, height)
    for x, owners, groups, numbers in (_packed if packs else _masked)(input, mask, height):
        best, local = _maxima(x, weight, bias, groups, memory)
        # A sample's rows may have begun in an earlier tile.
        wins = (local >= 0) & ((winners[owners] < 0) | (best > values[owners]) | best.isnan())
        torch.where(wins, best, values[owners], out=values[owners])
        torch.where(wins, numbers(local), winners[owners], out=winners[owners])


def _in_tiles(
    input: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The kernel, for both devices."""
    _check(input, weight, bias, mask)
    (*leading, rows, width), features = input.shape, weight.shape[0]
    samples, device = math.prod(leading), input.device.type
    height, count = samples * rows, samples * rows * features
    packs = mask is not None and count * width > _FEW_PRODUCTS[device]
    mask = input.new_ones(input.shape[:-1], dtype=torch.bool) if mask is None else mask
    with torch.no_grad():
        if count > 0 and not packs and (count <= _TILE[device] or height <= _most_rows(weight)):
            memory = _tile_memory(weight, height)
            values, winners = _maxima(input.flatten(0, -2), weight, bias, mask, memory)
            return values, winners.long()
        values = input.new_zeros([*leading, features])
        winners = torch.full_like(values, -1, dtype=torch.int64)
        if count > 0:
            input, mask = input.reshape(samples, rows, width), mask.reshape(samples, rows)
            results = (values.view(samples, -1), winners.view(samples, -1))
            _fill(input, weight, bias, mask, *results, packs=packs)
    return values, winners


def _max_shapes(input: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _check(input, weight, *others)
    values = input.new_empty([*input.shape[:-2], weight.shape[0]])
    return values, torch.empty_like(values, dtype=torch.int64)


def _input_shape(grad: Tensor, weight: Tensor, winners: Tensor, rows: int) -> Tensor:
    return grad.new_empty([*grad.shape[:-1], rows, weight.shape[1]])


def _weight_shape(grad: Tensor, input: Tensor, winners: Tensor) -> Tensor:
    return grad.new_empty([grad.shape[-1], input.shape[-1]])


def _by_bias(grad: Tensor, winners: Tensor) -> Tensor:
    """A bias is the weight of an input of ones."""
    ones = grad.new_ones([*grad.shape[:-1], 1, 1])
    return grad_weight(grad, ones, winners.clamp(max=0)).squeeze(1)


library.impl("linear_max", _in_tiles, "CPU")
linear_max = Op("linear_max", _max_shapes, "values winners", shared="weight bias")
products = Op("linear_gather", lambda x, _, winners: x.new_empty(winners.shape), shared="weight")
grad_input = Op("linear_gather_grad_input", _input_shape, shared="weight")
grad_weight = Op("linear_gather_grad_weight", _weight_shape, vmap=_vmap.looped)

_ROWS = size("input", -2)
linear_max.derive(
    selecting("input", products, grad_input, rows=_ROWS),
    Term("weight", "result", grad_weight),
    Term("result", "weight", products, at="weight"),
    selecting("bias", lambda tangent, winners: torch.where(winners >= 0, tangent, 0), _by_bias),
)
products.derive(linear("input", grad_input, rows=_ROWS), linear("weight", grad_weight))
grad_input.derive(linear("grad", products), linear("weight", grad_weight, at="input"))
grad_weight.derive(
    linear("grad", products, at="weight"), linear("input", grad_input, at="weight", rows=_ROWS)
)
