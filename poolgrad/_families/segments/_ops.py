"""The ops on groups of rows, and their derivative rules.

A tensor is [..., channels, rows] or [..., channels, size]. `groups` has the same leading axes, and
`by` says what its last one holds: a "mask" or an "index" for each row, or size + 1 "offsets". As
for windows, `select` gives the winners, which `scatter` and `gather` follow; `total` and `spread`
are each other's adjoints. With a last argument, `covering`, offsets must leave no row out.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _arguments, _inputs, _integers, _shapes, _torch_private
from poolgrad._core._rules import keep
from poolgrad._core._shapes import wide
from poolgrad._core._torch_private import as_kernel, below_autograd
from poolgrad._families.segments import _portable

read_mask: Callable[..., Tensor] = torch.ops.poolgrad.segment_mask.default
select: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.segment_select.default
total: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.segment_sum.default
spread: Callable[..., Tensor] = torch.ops.poolgrad.segment_spread.default
scatter: Callable[..., Tensor] = torch.ops.poolgrad.segment_scatter.default
gather: Callable[..., Tensor] = torch.ops.poolgrad.segment_gather.default


def _fake_spread(values: Tensor, groups: Tensor, by: str, rows: int, channels_last: bool) -> Tensor:
    _shapes.check_devices(values, groups=groups)
    return _shapes.empty(values, [rows], channels_last)


def _fake_select(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    values = _fake_spread(input, *arguments[:4])
    # With `empty_like`, an exported program would need more than one group.
    return values, _shapes.empty(input, [arguments[2]], arguments[3], torch.int32)


def _fake_total(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    values = _fake_spread(input, *arguments[:4])
    return values, values.new_empty([*values.shape[:-2], values.shape[-1]], dtype=torch.int32)


def _fake_scatter(values: Tensor, winners: Tensor, rows: int, channels_last: bool) -> Tensor:
    _shapes.check_devices(values, winners=winners)
    return _shapes.empty(values, [rows], channels_last)


def _fake_gather(input: Tensor, winners: Tensor, channels_last: bool) -> Tensor:
    return _fake_scatter(input, winners, winners.shape[-1], channels_last)


_shapes.register(read_mask, lambda mask: mask.new_empty(mask.shape, dtype=torch.bool))
_shapes.register(select, _fake_select)
_shapes.register(total, _fake_total)
_shapes.register(spread, _fake_spread)
_shapes.register(scatter, _fake_scatter)
_shapes.register(gather, _fake_gather)


class Select(Function):
    """Takes each group's extreme. Near the input, that is Gather with the winners."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, groups: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
        values, winners = below_autograd(select, input, groups, *settings)
        keep(ctx, [winners], (input.shape[-1], settings[2]))
        return values, winners

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        slope = None if grad is None else scatter(grad, *ctx.saved_tensors, *ctx.settings)
        return slope, *[None] * 6

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return gather(tangent, *ctx.saved_tensors, ctx.settings[1]), None


class Scatter(Function):
    """Puts each value in its winner's row, among zeros. Its adjoint is Gather."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, winners: Tensor, *settings: Any) -> Any:
        keep(ctx, [winners], settings)
        return below_autograd(scatter, values, winners, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        slope = None if grad is None else gather(grad, *ctx.saved_tensors, ctx.settings[1])
        return slope, *[None] * 3

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return scatter(tangent, *ctx.saved_tensors, *ctx.settings)


class Gather(Function):
    """Reads each winner's row. Its adjoint is Scatter."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, winners: Tensor, channels_last: bool) -> Any:
        values = below_autograd(gather, input, winners, channels_last)
        keep(ctx, [winners], (input.shape[-1], channels_last))
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        slope = None if grad is None else scatter(grad, *ctx.saved_tensors, *ctx.settings)
        return slope, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return gather(tangent, *ctx.saved_tensors, ctx.settings[1])


class Total(Function):
    """Each group's sum or mean, and its number of rows. The sum's adjoint is Spread."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, groups: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
        values, counts = below_autograd(total, input, groups, *settings)
        keep(ctx, [groups, counts], settings[:4])
        ctx.rows = input.shape[-1]
        return values, counts

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 7
        (groups, counts), (by, _size, channels_last, mean) = ctx.saved_tensors, ctx.settings
        if mean:
            grad = (grad / counts.clamp(min=1).unsqueeze(-2).to(wide(grad.dtype))).to(grad.dtype)
        return spread(grad, groups, by, ctx.rows, channels_last), *[None] * 6

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return total(tangent, ctx.saved_tensors[0], *ctx.settings)[0], None


class Spread(Function):
    """Gives each row its group's value, or 0. Its adjoint is the sum."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, groups: Tensor, *settings: Any) -> Any:
        result = below_autograd(spread, values, groups, *settings)
        keep(ctx, [groups], settings)
        ctx.adjoint = (settings[0], values.shape[-1], settings[2], False)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        slope = None if grad is None else total(grad, *ctx.saved_tensors, *ctx.adjoint)[0]
        return slope, *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return spread(tangent, *ctx.saved_tensors, *ctx.settings)


if _torch_private.AVAILABLE:
    _shapes.library.impl(select, as_kernel(Select), "Autograd")
    _shapes.library.impl(total, as_kernel(Total), "Autograd")
    _shapes.library.impl(spread, as_kernel(Spread), "Autograd")
    _shapes.library.impl(scatter, as_kernel(Scatter), "Autograd")
    _shapes.library.impl(gather, as_kernel(Gather), "Autograd")


def _natively(op: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return op(*arguments)
    except RuntimeError as error:  # The stable ABI has no other type.
        if str(error).startswith("poolgrad: index is out of bounds"):
            raise IndexError(str(error)) from None
        if re.match("poolgrad: (offsets must (not decrease|run)|mask must hold)", str(error)):
            raise ValueError(str(error)) from None
        raise


def as_bools(mask: Tensor) -> Tensor:
    """Which entries count. It is an error if the numbers are weights, or terms to add."""
    if not mask.dtype.is_signed:
        return mask if mask.dtype == torch.bool else mask != 0
    mask = mask.detach()
    mask = mask.float() if mask.is_floating_point() and mask.dtype.itemsize == 1 else mask
    if not _inputs.has_kernels(mask):
        return _portable.as_bools(mask)
    return _natively(read_mask, mask)


def pool(
    input: Tensor, groups: Tensor, by: str, size: int, reduction: str, covering: bool = False
) -> Tensor:
    """By the native ops if they take the tensor, else by torch's. Integers are reduced as int64."""

    def reduced(x: Tensor, reduction: str) -> Tensor:
        if not _inputs.has_kernels(x):
            return _portable.pool(x, groups, by, size, reduction, covering)
        op = select if reduction in ("max", "min") else total
        channels_last = not _arguments.holds(_inputs.strides(x)[-1] == 1)
        settings = (by, size, channels_last, reduction in ("min", "mean"), covering)
        return _natively(op, x, groups, *settings)[0]

    if input.is_floating_point():
        return reduced(input, reduction)
    if input.dtype == torch.int64 and reduction == "mean":
        high, low = [reduced(word, "sum") for word in _integers.split(input)]
        counts = reduced(input.new_ones([*input.shape[:-2], 1, input.shape[-1]]), "sum")
        return _integers.mean(high, low, counts.clamp(min=1))
    result = reduced(input.long(), reduction)
    return result if reduction == "sum" else result.to(input.dtype)
