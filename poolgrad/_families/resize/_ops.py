"""The ops that resize class scores and reduce them at once, and the loss's derivative rules.

The classes are the axis before those of `windows`, and `filters` names one filter per axis, with
commas between them. The loss and its gradient are native, and save only their arguments. All other
derivatives are made of `resample`, and do hold the resized scores.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry
from poolgrad._core._derivatives import refusing
from poolgrad._core._op import Op, fuse
from poolgrad._core._shapes import inputs, outputs, wide
from poolgrad._families.pools import _ops as _pool_ops


def _pixels(input: Tensor, windows: list[int], dtype: torch.dtype) -> Tensor:
    sizes = _geometry.output_sizes(windows)
    return input.new_empty([*input.shape[: -len(sizes) - 1], *sizes], dtype=dtype)


def _loss_shapes(
    input: Tensor, target: Tensor, weight: Tensor, windows: list[int], *_: Any
) -> tuple[Tensor, Tensor]:
    losses = _pixels(input, windows, wide(input.dtype))
    return losses, torch.empty_like(losses)


def _gradient_shape(
    grad: Tensor, input: Tensor, target: Tensor, weight: Tensor, *rest: Any
) -> Tensor:
    return inputs(input, *rest[:2])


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


_BAD_TARGET: dict[str, type[Exception]] = {"target is out of bounds": IndexError}
_BY_WEIGHT = (
    "interpolate_cross_entropy: as in torch, there is no derivative by weight; pass weight.detach()"
)

argmax = Op("resize_argmax", lambda input, windows, *rest: _pixels(input, windows, rest[-1]))
threshold = Op(
    "resize_threshold", lambda x, windows, last, *_: outputs(x, windows, last, torch.bool)
)
# Each pixel's loss, and the weight that it has in a mean.
loss = Op("resize_loss", _loss_shapes, "losses weights", shared="weight", errors=_BAD_TARGET)
loss_backward = Op("resize_loss_backward", _gradient_shape, shared="weight")

fuse(loss, loss_backward, _Derivatives, *refusing("weight", "result", _BY_WEIGHT))
