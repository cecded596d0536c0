"""The ops that resize class scores and reduce them at once, and the loss's derivative rules.

The classes are the axis before those of `windows`, and `filters` names one filter per axis, with
commas between them. The loss and its gradient are native, and save only their arguments. All other
derivatives are made of `resample`, and do hold the resized scores.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _geometry, _shapes
from poolgrad._core._rules import added, differentiate, keep, primals
from poolgrad._core._shapes import wide
from poolgrad._core._torch_private import below_autograd
from poolgrad._families.pools import _ops as _pool_ops

argmax: Callable[..., Tensor] = torch.ops.poolgrad.resize_argmax.default
threshold: Callable[..., Tensor] = torch.ops.poolgrad.resize_threshold.default
loss: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.resize_loss.default
loss_backward: Callable[..., Tensor] = torch.ops.poolgrad.resize_loss_backward.default


def _empty_cells(input: Tensor, windows: list[int], dtype: torch.dtype) -> Tensor:
    sizes = _geometry.output_sizes(windows)
    return input.new_empty([*input.shape[: -len(sizes) - 1], *sizes], dtype=dtype)


def _fake_argmax(input: Tensor, windows: list[int], *settings: Any) -> Tensor:
    return _empty_cells(input, windows, settings[-1])


def _fake_threshold(input: Tensor, windows: list[int], channels_last: bool, *_: Any) -> Tensor:
    return _shapes.empty(input, _geometry.output_sizes(windows), channels_last, torch.bool)


def _fake_loss(
    input: Tensor, target: Tensor, weight: Tensor, windows: list[int], *_: Any
) -> tuple[Tensor, Tensor]:
    _shapes.check_devices(input, target=target, weight=weight)
    losses = _empty_cells(input, windows, wide(input.dtype))
    return losses, torch.empty_like(losses)


def _fake_loss_backward(
    grad: Tensor, input: Tensor, target: Tensor, weight: Tensor, windows: list[int], *settings: Any
) -> Tensor:
    _shapes.check_devices(input, grad=grad, target=target, weight=weight)
    return _shapes.empty(input, _geometry.input_sizes(windows), settings[0])


_shapes.register(argmax, _fake_argmax)
_shapes.register(threshold, _fake_threshold)
_shapes.register(loss, _fake_loss, _shapes.batched(loss, 2))
_shapes.register(loss_backward, _fake_loss_backward, _shapes.batched(loss_backward, 3))


def _passes(
    windows: list[int], channels_last: bool, filters: str, align_corners: bool
) -> list[tuple[Any, ...]]:
    """The settings of a `resample` for each filter, which keeps the sizes of the other axes."""
    listed, slash, origin = filters.partition("/")
    names, sizes = listed.split(","), _geometry.input_sizes(windows)
    passes = []
    for name in sorted(set(names), key=lambda name: (not name.startswith("nearest"), name)):
        wanted = zip(names, sizes, _geometry.output_sizes(windows), strict=True)
        outputs = [output if own == name else size for own, size, output in wanted]
        corners = align_corners and name in ("linear", "cubic")
        bands = (name + slash + origin, [0.0] * len(sizes), corners)
        passes.append((_geometry.between(sizes, outputs), channels_last, *bands))
        sizes = outputs
    return passes


def resized(input: Tensor, *resizing: Any) -> Tensor:
    """The scores that the ops reduce, in the type that they reduce them in."""
    start = input.to(wide(input.dtype))
    return functools.reduce(
        lambda y, p: _pool_ops.resample(y, *p, False), _passes(*resizing), start
    )


class _Derivatives:
    """Of the cells' losses, from the resized scores.

    With p their softmax and q the weighted, smoothed target, a loss's slope is p * sum(q) - q.
    """

    def __init__(self, input: Tensor, target: Tensor, weight: Tensor, *settings: Any) -> None:
        *resizing, ignore_index, smoothing = settings
        rank = len(_geometry.input_sizes(resizing[0]))
        self.resizing, self.axis, self.dtype = resizing, -rank - 1, input.dtype
        labels, per_class = target.long().unsqueeze(self.axis), [-1] + [1] * rank
        hits = labels == torch.arange(weight.shape[0], device=weight.device).view(per_class)
        shares = hits.to(weight.dtype) * (1 - smoothing) + smoothing / weight.shape[0]
        self.counted = labels != ignore_index
        self.q = shares * weight.view(per_class) * self.counted
        self.p = resized(input, *resizing).softmax(self.axis)

    def total(self, x: Tensor) -> Tensor:
        return x.sum(self.axis, keepdim=True)

    def along(self, direction: Tensor) -> Tensor:
        """Each loss's derivative in a direction of the input."""
        slope = self.p * self.total(self.q) - self.q
        return (slope * resized(direction, *self.resizing)).sum(self.axis)

    def hessian_times(self, direction: Tensor, grad: Tensor) -> Tensor:
        """For the sum of the losses times `grad`."""
        u = resized(direction, *self.resizing)
        scale = grad.unsqueeze(self.axis).where(self.counted, 0) * self.total(self.q)
        y = scale * self.p * (u - self.total(self.p * u))
        for settings in reversed(_passes(*self.resizing)):
            y = _pool_ops.resample(y, *settings, True)
        return y.to(self.dtype)


def _refuse_weight(differentiated: bool) -> None:
    if differentiated:
        raise RuntimeError(
            "interpolate_cross_entropy: as in torch, there is no derivative by weight; "
            "pass weight.detach()"
        )


class Loss(Function):
    """Each cell's loss, and the weight that it has in a mean."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor]:
        keep(ctx, args[:3], args[3:])
        try:
            losses, cell_weights = below_autograd(loss, *args)
        except RuntimeError as error:  # The stable ABI has no other type, but torch raises this.
            if str(error).startswith("poolgrad: target is out of bounds"):
                raise IndexError(str(error)) from None
            raise
        ctx.mark_non_differentiable(cell_weights)
        return losses, cell_weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        _refuse_weight(ctx.needs_input_grad[2])
        slope = None if grad is None else loss_backward(grad, *ctx.saved_tensors, *ctx.settings)
        return slope, *[None] * 8

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None, weight_tangent: Tensor | None, *__: Any) -> Any:
        _refuse_weight(weight_tangent is not None)
        with primals(ctx.saved_tensors) as arguments:
            return _Derivatives(*arguments, *ctx.settings).along(tangent), None


class LossBackward(Function):
    """The gradient of the losses times `grad`. It is linear in `grad`."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        keep(ctx, args[:4], args[4:])
        return below_autograd(loss_backward, *args)

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None) -> Any:
        _refuse_weight(ctx.needs_input_grad[3])
        if direction is None:
            return (None,) * 10
        grad, *arguments = ctx.saved_tensors
        derivatives = _Derivatives(*arguments, *ctx.settings)
        by_grad = derivatives.along(direction) if ctx.needs_input_grad[0] else None
        by_input = derivatives.hessian_times(direction, grad) if ctx.needs_input_grad[1] else None
        return by_grad, by_input, *[None] * 8

    @staticmethod
    def jvp(ctx: Any, grad_tangent: Tensor | None, tangent: Tensor | None, *others: Any) -> Any:
        _refuse_weight(others[1] is not None)
        parts = []
        with primals(ctx.saved_tensors) as (grad, *arguments):
            if grad_tangent is not None:
                parts.append(loss_backward(grad_tangent, *arguments, *ctx.settings))
            if tangent is not None:
                parts.append(_Derivatives(*arguments, *ctx.settings).hessian_times(tangent, grad))
            return added(parts)


differentiate(loss, Loss)
differentiate(loss_backward, LossBackward)
