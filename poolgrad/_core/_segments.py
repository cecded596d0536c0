"""The ops on groups of rows, their derivative rules, and their form in torch's ops.

A tensor is [..., channels, rows] or [..., channels, size]. `groups` has the same leading axes, and
`by` says what its last one holds: a "mask" or an "index" for each row, or size + 1 "offsets". As
for windows, `select` gives the winners, which `scatter` and `gather` follow; `total` and `spread`
are each other's adjoints.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _arguments, _inputs, _ops, _torch_private
from poolgrad._core._ops import wide
from poolgrad._core._rules import keep
from poolgrad._core._torch_private import as_kernel, below_autograd

select: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.segment_select.default
total: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.segment_sum.default
spread: Callable[..., Tensor] = torch.ops.poolgrad.segment_spread.default
scatter: Callable[..., Tensor] = torch.ops.poolgrad.segment_scatter.default
gather: Callable[..., Tensor] = torch.ops.poolgrad.segment_gather.default


def _fake_spread(values: Tensor, groups: Tensor, by: str, rows: int, channels_last: bool) -> Tensor:
    _ops.check_devices(values, groups=groups)
    return _ops.empty(values, [rows], channels_last)


def _fake_select(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    values = _fake_spread(input, *arguments[:4])
    return values, torch.empty_like(values, dtype=torch.int32)


def _fake_total(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    values = _fake_spread(input, *arguments[:4])
    return values, values.new_empty([*values.shape[:-2], values.shape[-1]], dtype=torch.int32)


def _fake_scatter(values: Tensor, winners: Tensor, rows: int, channels_last: bool) -> Tensor:
    _ops.check_devices(values, winners=winners)
    return _ops.empty(values, [rows], channels_last)


def _fake_gather(input: Tensor, winners: Tensor, channels_last: bool) -> Tensor:
    return _fake_scatter(input, winners, winners.shape[-1], channels_last)


_ops.register(select, _fake_select)
_ops.register(total, _fake_total)
_ops.register(spread, _fake_spread)
_ops.register(scatter, _fake_scatter)
_ops.register(gather, _fake_gather)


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
        return slope, *[None] * 5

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
        keep(ctx, [groups, counts], settings)
        ctx.rows = input.shape[-1]
        return values, counts

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 6
        (groups, counts), (by, _size, channels_last, mean) = ctx.saved_tensors, ctx.settings
        if mean:
            grad = (grad / counts.clamp(min=1).unsqueeze(-2).to(wide(grad.dtype))).to(grad.dtype)
        return spread(grad, groups, by, ctx.rows, channels_last), *[None] * 5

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
    _ops.library.impl(select, as_kernel(Select), "Autograd")
    _ops.library.impl(total, as_kernel(Total), "Autograd")
    _ops.library.impl(spread, as_kernel(Spread), "Autograd")
    _ops.library.impl(scatter, as_kernel(Scatter), "Autograd")
    _ops.library.impl(gather, as_kernel(Gather), "Autograd")


class _PortableGroups:
    """Reduces rows to groups, and spreads groups to rows, with torch's ops."""

    def __init__(self, groups: Tensor, by: str, size: int, rows: int) -> None:
        self.size, self.index, self.kept = size, None, None
        if by != "mask" and not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
            self._check(groups, by, size, rows)
        if by == "mask":
            self.kept = groups.unsqueeze(-2)
        elif by == "index":
            self.index = groups.unsqueeze(-2)
        else:
            starts = groups.new_zeros([*groups.shape[:-1], rows + 1])
            passed = starts.scatter_add(-1, groups, torch.ones_like(groups)).cumsum(-1)
            passed = passed[..., :-1].unsqueeze(-2)
            self.kept, self.index = (passed > 0) & (passed <= size), (passed - 1).clamp(0, size - 1)

    @staticmethod
    def _check(groups: Tensor, by: str, size: int, rows: int) -> None:
        if groups.is_meta or groups.numel() == 0:
            return
        least, most = int(groups.min()), int(groups.max())
        if by == "index" and (least < 0 or most >= size):
            raise IndexError(
                f"poolgrad: index is out of bounds: it must hold groups from 0 to {size - 1}; "
                f"got {least if least < 0 else most}"
            )
        if by == "offsets" and (least < 0 or most > rows or (groups.diff() < 0).any()):
            raise ValueError(
                "poolgrad: offsets must not decrease, and must be from 0 to the number of rows, "
                f"{rows}; got {groups}"
            )

    def reduce(self, x: Tensor, how: str, identity: float) -> Tensor:
        x = x if self.kept is None else x.masked_fill(~self.kept, identity)
        if self.index is None:
            return getattr(x, how)(-1, keepdim=True)
        start = x.new_full([*x.shape[:-1], self.size], identity)
        if how == "sum":
            return start.scatter_add(-1, self.index.expand_as(x), x)
        # The view gives the shape back to ONNX, whose TorchScript exporter loses it.
        return start.scatter_reduce(-1, self.index.expand_as(x), x, how).view_as(start)

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        return values if self.index is None else values.gather(-1, self.index.expand_as(like))


def _portable(input: Tensor, groups: Tensor, by: str, size: int, reduction: str) -> Tensor:
    rows, floating = input.shape[-1], input.is_floating_point()
    portable = _PortableGroups(groups, by, size, rows)
    if not torch.jit.is_tracing() and (rows == 0 or size == 0):
        return input[..., :0].sum(-1, keepdim=True).expand(*input.shape[:-1], size).clone()
    if reduction in ("sum", "mean"):
        sums = portable.reduce(input.to(wide(input.dtype)) if floating else input, "sum", 0)
        if reduction == "mean":
            ones = torch.ones_like(input[..., :1, :], dtype=torch.int64)
            counts = portable.reduce(ones, "sum", 0).clamp(min=1)
            sums = sums.div(counts, rounding_mode=None if floating else "trunc")
        return sums.to(input.dtype)
    x = input.detach()
    x = x if reduction == "max" else -x if floating else ~x
    top = portable.reduce(x, "amax", -math.inf if floating else torch.iinfo(x.dtype).min)
    # The last NaN ranks highest, then the first of the largest.
    number = torch.arange(rows, device=x.device)
    rank = torch.where(x != x, rows + 1 + number, (x == portable.spread(top, x)) * (rows - number))
    best = portable.reduce(rank, "amax", 0)
    winners = torch.where(best > rows, best - rows - 1, rows - best.clamp(min=1))
    return input.gather(-1, winners).masked_fill(best == 0, 0)


def pool(input: Tensor, groups: Tensor, by: str, size: int, reduction: str) -> Tensor:
    """By the native ops if they take the tensor, else by torch's. Integers are reduced as int64."""
    if not input.is_floating_point() and input.dtype != torch.int64:
        return pool(input.long(), groups, by, size, reduction).to(input.dtype)
    if not _inputs.has_kernels(input):
        return _portable(input, groups, by, size, reduction)
    op = select if reduction in ("max", "min") else total
    channels_last = not _arguments.holds(_inputs.strides(input)[-1] == 1)
    try:
        return op(input, groups, by, size, channels_last, reduction in ("min", "mean"))[0]
    except RuntimeError as error:  # The stable ABI has no other type.
        if str(error).startswith("poolgrad: index is out of bounds"):
            raise IndexError(str(error)) from None
        if str(error).startswith("poolgrad: offsets must not decrease"):
            raise ValueError(str(error)) from None
        raise
