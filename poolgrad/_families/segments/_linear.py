"""The maximum over the rows of a linear layer's output, a tile at a time, and its derivative rules.

`input` is [..., rows, width], `weight` [features, width], and `winners` [..., features]. Once the
winners are known, the sum of `grad * dot(input[winners], weight)` is linear in each of its three
arguments. Its three derivatives are native ops, and each one's own are the other two.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _native, _shapes
from poolgrad._core._rules import added, differentiate, keep, primals
from poolgrad._core._torch_private import below_autograd

linear_max: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.linear_max.default
products: Callable[..., Tensor] = torch.ops.poolgrad.linear_gather.default
grad_input: Callable[..., Tensor] = torch.ops.poolgrad.linear_gather_grad_input.default
grad_weight: Callable[..., Tensor] = torch.ops.poolgrad.linear_gather_grad_weight.default

# The elements of a tile. On the CPU it should fit the last-level cache, and on a GPU it should take
# longer than its launch.
_TILE = {"cpu": 2**21, "cuda": 2**24}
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
    tile = memory[: x.shape[0] * weight.shape[0]].view(x.shape[0], -1)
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


def _fill(
    input: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor, *results: Tensor, packs: bool
) -> None:
    (features, width), (values, winners) = weight.shape, results
    count, budget = int(mask.sum()) if packs else mask.numel(), _TILE[weight.device.type]
    if count == 0:
        return
    longest = max(min(features, _LEAST_FEATURES), min(width, 4 * _LEAST_FEATURES))
    height = min(budget // longest, count)
    height = _even_step(count, height, 1) if packs else height
    breadth = min(_even_step(features, budget // height, 16), features)
    memory = weight.new_empty(height * breadth)
    for x, owners, groups, numbers in (_packed if packs else _masked)(input, mask, height):
        parts = []
        for first in range(0, features, breadth):
            some = slice(first, first + breadth)
            tile = _multiply(x, weight[some], None if bias is None else bias[some], memory)
            parts.append(_select(tile, groups))
        best, local = [torch.cat(blocks, 1) for blocks in zip(*parts, strict=True)]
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
    values = input.new_zeros([*leading, features])
    winners = torch.full_like(values, -1, dtype=torch.int64)
    count = samples * rows * features
    if count == 0:
        return values, winners
    packs = mask is not None and count * width > _FEW_PRODUCTS[device]
    mask = input.new_ones(input.shape[:-1], dtype=torch.bool) if mask is None else mask
    with torch.no_grad():
        if count <= _TILE[device] and not packs:
            scores = _multiply(input.flatten(0, -2), weight, bias, weight.new_empty(count))
            best, local = _select(scores, mask)
            return values.copy_(best), winners.copy_(local)
        input, mask = input.reshape(samples, rows, width), mask.reshape(samples, rows)
        results = (values.view(samples, -1), winners.view(samples, -1))
        _fill(input, weight, bias, mask, *results, packs=packs)
    return values, winners


def _fake_linear_max(input: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _check(input, weight, *others)
    values = input.new_empty([*input.shape[:-2], weight.shape[0]])
    return values, torch.empty_like(values, dtype=torch.int64)


def _fake_products(input: Tensor, weight: Tensor, winners: Tensor) -> Tensor:
    _shapes.check_devices(input, weight=weight, winners=winners)
    return input.new_empty(winners.shape)


def _fake_grad_input(grad: Tensor, weight: Tensor, winners: Tensor, rows: int) -> Tensor:
    _shapes.check_devices(grad, weight=weight, winners=winners)
    return grad.new_empty([*grad.shape[:-1], rows, weight.shape[1]])


def _fake_grad_weight(grad: Tensor, input: Tensor, winners: Tensor) -> Tensor:
    _shapes.check_devices(grad, input=input, winners=winners)
    return grad.new_empty([grad.shape[-1], input.shape[-1]])


_shapes.library.impl(linear_max, _in_tiles, "CPU")
_shapes.register(linear_max, _fake_linear_max, _shapes.batched(linear_max, 1, 2))
_shapes.register(products, _fake_products, _shapes.batched(products, 1))
_shapes.register(grad_input, _fake_grad_input, _shapes.batched(grad_input, 1))
_shapes.register(grad_weight, _fake_grad_weight, _shapes.looped(grad_weight))

_GRAD, _INPUT, _WEIGHT = range(3)


def _derivative(by: int, given: dict[int, Tensor], winners: Tensor, rows: int) -> Tensor:
    """Of the trilinear sum by one of its arguments, at the other two."""
    if by == _GRAD:
        return products(given[_INPUT], given[_WEIGHT], winners)
    if by == _INPUT:
        return grad_input(given[_GRAD], given[_WEIGHT], winners, rows)
    return grad_weight(given[_GRAD], given[_INPUT], winners)


def _keep_pair(
    ctx: Any, by: int, first: Tensor, second: Tensor, winners: Tensor, rows: int
) -> None:
    keep(ctx, [first, second, winners], (by, [i for i in range(3) if i != by], rows))


def _pair_slopes(ctx: Any, saved: Sequence[Tensor], grad: Tensor) -> list[Tensor | None]:
    (*pair, winners), (by, others, rows) = saved, ctx.settings
    given = {**dict(zip(others, pair, strict=True)), by: grad}
    wanted = zip(others, ctx.needs_input_grad, strict=False)
    return [_derivative(i, given, winners, rows) if needed else None for i, needed in wanted]


def _pair_tangents(ctx: Any, saved: Sequence[Tensor], *tangents: Tensor | None) -> list[Tensor]:
    (*pair, winners), (by, others, rows) = saved, ctx.settings
    given = dict(zip(others, pair, strict=True))
    moved = [(i, t) for i, t in zip(others, tangents, strict=True) if t is not None]
    return [_derivative(by, {**given, i: tangent}, winners, rows) for i, tangent in moved]


def _rules(op: Callable[..., Tensor], by: int) -> type[Function]:
    class LinearGather(Function):
        """One derivative of the trilinear sum. It is linear in each of its first two arguments."""

        @staticmethod
        def forward(ctx: Any, first: Tensor, second: Tensor, winners: Tensor, *rows: int) -> Any:
            result = below_autograd(op, first, second, winners, *rows)
            _keep_pair(ctx, by, first, second, winners, (first, result, second)[by].shape[-2])
            return result

        @staticmethod
        def backward(ctx: Any, grad: Tensor | None) -> Any:
            if grad is None:
                return (None,) * 4
            return *_pair_slopes(ctx, ctx.saved_tensors, grad), None, None

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            with primals(ctx.saved_tensors) as saved:
                return added(_pair_tangents(ctx, saved, *tangents[:2]))

    return LinearGather


class LinearMax(Function):
    """Near its arguments, it is the winners' products, plus the bias where there is a winner."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        values, winners = below_autograd(linear_max, input, weight, *others)
        _keep_pair(ctx, _GRAD, input, weight, winners, input.shape[-2])
        return values, winners

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 4
        saved, by_bias = ctx.saved_tensors, None
        if ctx.needs_input_grad[2]:  # A bias is the weight of an input of ones.
            ones = grad.new_ones([*grad.shape[:-1], 1, 1])
            by_bias = grad_weight(grad, ones, saved[2].clamp(max=0)).squeeze(1)
        return *_pair_slopes(ctx, saved, grad), by_bias, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with primals(ctx.saved_tensors) as saved:
            parts = _pair_tangents(ctx, saved, *tangents[:2])
            if tangents[2] is not None:
                parts.append(torch.where(saved[2] >= 0, tangents[2], 0))
            return added(parts), None


differentiate(linear_max, LinearMax)
differentiate(products, _rules(products, _GRAD))
differentiate(grad_input, _rules(grad_input, _INPUT))
differentiate(grad_weight, _rules(grad_weight, _WEIGHT))
