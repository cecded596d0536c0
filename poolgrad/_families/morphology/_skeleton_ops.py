"""The soft skeleton: its ops, their derivative rules, and the same in torch's ops.

The skeleton and its gradient are native, and save only their arguments: finding the winners again
is quicker than following saved codes. All other derivatives are made of the primitives.
csrc/core/morphology_skeleton.h has the definition.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _geometry, _shapes
from poolgrad._core._rules import added, differentiate, keep, primals
from poolgrad._core._torch_private import below_autograd
from poolgrad._families.morphology import _ops
from poolgrad._families.pools import _ops as _pool_ops
from poolgrad._families.pools import _portable

skeleton: Callable[..., Tensor] = torch.ops.poolgrad.skeleton.default
skeleton_backward: Callable[..., Tensor] = torch.ops.poolgrad.skeleton_backward.default


def _fake_skeleton(input: Tensor, rank: int, channels_last: bool, *_: Any) -> Tensor:
    return _shapes.empty(input, input.shape[-rank:], channels_last)


def _fake_skeleton_backward(grad: Tensor, input: Tensor, *settings: Any) -> Tensor:
    _shapes.check_devices(input, grad=grad)
    return _fake_skeleton(input, *settings)


_shapes.register(skeleton, _fake_skeleton)
_shapes.register(skeleton_backward, _fake_skeleton_backward)


def cross(radius: int, rank: int, device: Any) -> Tensor:
    """The cells that are off the centre along at most one axis."""
    side = torch.ones(radius, dtype=torch.uint8, device=device)
    off = torch.cat([side, side.new_zeros(1), side])
    return functools.reduce(lambda a, b: a.unsqueeze(-1) + b, [off] * rank) <= 1


def _gain(before: Tensor | None, ridge: Tensor) -> Tensor:
    return ridge if before is None else (ridge - before * ridge).relu()


def portable(input: Tensor, rank: int, iterations: int) -> Tensor:
    """`skeleton` in torch's ops, for input of shape (N, C, ...)."""
    window, footprint = _ops.centred([3] * rank), cross(1, rank, input.device)
    result = None
    for _ in range(iterations + 1):
        eroded = _ops.portable(input, footprint, None, window, True, "")
        gain = _gain(result, (input - _portable.select(eroded, window, False, False)).relu())
        result, input = gain if result is None else result + gain, eroded
    assert result is not None
    return result


class _Derivatives:
    """Near an input, the ridges that gain are a linear map of it, and the others 0. One minus the
    skeleton is then the product of (1 - ridge).
    """

    def __init__(self, input: Tensor, rank: int, channels_last: bool, iterations: int) -> None:
        windows = _geometry.sliding("soft_skeleton", _ops.centred([3] * rank), input.shape)
        footprint = cross(1, rank, input.device)
        self.settings = (windows, channels_last, True)
        self.stages: list[tuple[Tensor, Tensor, Tensor]] = []
        self.ridges: list[Tensor] = []
        total = None
        for _ in range(min(iterations, sum(input.shape[-rank:])) + 1):
            eroded, by_cross = _ops.morph(input, footprint, None, windows, channels_last, True, "")
            opened, by_box = _pool_ops.select(eroded, windows, channels_last, False)
            ridge = input - opened
            gain = _gain(total, ridge.detach().relu())
            self.stages.append((by_cross, by_box, gain != 0))
            self.ridges.append(ridge.where(gain != 0, 0))
            total, input = gain if total is None else total + gain, eroded

    def ridges_along(self, direction: Tensor) -> list[Tensor]:
        changes = []
        for by_cross, by_box, gains in self.stages:
            eroded = _pool_ops.gather(direction, by_cross, *self.settings)
            opened = _pool_ops.gather(eroded, by_box, *self.settings)
            changes.append((direction - opened).where(gains, 0))
            direction = eroded
        return changes

    def transposed(self, slopes: Sequence[Tensor]) -> Tensor:
        """The adjoint of `ridges_along`."""
        total = torch.zeros_like(slopes[0])
        for (by_cross, by_box, gains), slope in zip(self.stages[::-1], slopes[::-1], strict=True):
            slope = slope.where(gains, 0)
            by_eroded = total - _pool_ops.scatter(slope, by_box, *self.settings)
            total = slope + _pool_ops.scatter(by_eroded, by_cross, *self.settings)
        return total

    @staticmethod
    def products(ridges: Sequence[Tensor], changes: Sequence[Tensor]) -> list[tuple[Any, Any]]:
        """Of (1 - ridge) over the first 0, 1, 2, ... ridges, each with its change."""
        products: list[tuple[Any, Any]] = [(1, 0)]
        for ridge, change in zip(ridges, changes, strict=True):
            product, moved = products[-1]
            products.append((product * (1 - ridge), moved * (1 - ridge) - product * change))
        return products

    def along(self, direction: Tensor) -> Tensor:
        return -self.products(self.ridges, self.ridges_along(direction))[-1][1]

    def hessian_times(self, direction: Tensor, grad: Tensor) -> Tensor:
        """For the sum of the skeleton times `grad`."""
        changes = self.ridges_along(direction)
        before = self.products(self.ridges[:-1], changes[:-1])
        after = self.products(self.ridges[:0:-1], changes[:0:-1])[::-1]
        pairs = zip(before, after, strict=True)
        return self.transposed([grad * (a * db + da * b) for (a, da), (b, db) in pairs])


class Skeleton(Function):
    """The soft skeleton of each plane."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, *settings: Any) -> Any:
        keep(ctx, [input], settings[:3])  # The others are for the check of its values.
        return below_autograd(skeleton, input, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        slope = None if grad is None else skeleton_backward(grad, *ctx.saved_tensors, *ctx.settings)
        return slope, *[None] * (len(ctx.needs_input_grad) - 1)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        with primals(ctx.saved_tensors) as (input,):
            return _Derivatives(input, *ctx.settings).along(tangent)


class SkeletonBackward(Function):
    """The gradient of the skeleton times `grad`. It is linear in `grad`."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        keep(ctx, args[:2], args[2:])
        return below_autograd(skeleton_backward, *args)

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None) -> Any:
        if direction is None:
            return (None,) * 5
        grad, input = ctx.saved_tensors
        derivatives = _Derivatives(input, *ctx.settings)
        by_grad = derivatives.along(direction) if ctx.needs_input_grad[0] else None
        by_input = derivatives.hessian_times(direction, grad) if ctx.needs_input_grad[1] else None
        return by_grad, by_input, None, None, None

    @staticmethod
    def jvp(ctx: Any, grad_tangent: Tensor | None, tangent: Tensor | None, *_: Any) -> Any:
        parts = []
        with primals(ctx.saved_tensors) as (grad, input):
            if grad_tangent is not None:
                parts.append(skeleton_backward(grad_tangent, input, *ctx.settings))
            if tangent is not None:
                parts.append(_Derivatives(input, *ctx.settings).hessian_times(tangent, grad))
            return added(parts)


differentiate(skeleton, Skeleton)
differentiate(skeleton_backward, SkeletonBackward)
