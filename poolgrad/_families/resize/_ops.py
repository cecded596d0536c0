"""The ops that resize class scores and reduce them at once, and their derivative rules.

The classes are the axis before those of `windows`, and `filters` names one filter per axis, with
commas between them. The ops and their gradients are native, and save nothing as large as the
resized scores. All other derivatives are made of `resample`, and do hold those.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry
from poolgrad._core._derivatives import Term, refusing
from poolgrad._core._native import run_kernel
from poolgrad._core._op import Op, fuse, library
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


def transposed(y: Tensor, *resizing: Any) -> Tensor:
    """The adjoint of the resize."""
    for settings in reversed(_passes(*resizing)):
        y = _pool_ops.resample(y, *settings, True)
    return y


def plane_sums(x: Tensor, rank: int, channels_last: bool) -> Tensor:
    """For a kernel. Torch's sums depend on the number of threads."""
    windows = _geometry.between(x.shape[-rank:], [1] * rank)
    sums = run_kernel("resample", x, windows, channels_last, "sum", [1.0] * rank, False, False, "")
    return sums.flatten(-rank - 1)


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

    def centred(self, x: Tensor) -> Tensor:
        return x - self.total(self.p * x)

    def along(self, direction: Tensor) -> Tensor:
        """Each loss's derivative in a direction of the input."""
        slope = self.p * self.total(self.q) - self.q
        return (slope * resized(direction, *self.resizing)).sum(self.axis)

    def hessian_times(self, direction: Tensor, grad: Tensor) -> Tensor:
        """For the sum of the losses times `grad`."""
        u = resized(direction, *self.resizing)
        scale = grad.unsqueeze(self.axis).where(self.counted, 0) * self.total(self.q)
        y = scale * self.p * self.centred(u)
        return transposed(y, *self.resizing).to(self.dtype)


def _softmax_kernel(
    input: Tensor, target: Tensor, weight: Tensor, windows: list[int], last: bool, *rest: Any
) -> tuple[Tensor, Tensor]:
    """An unweighted loss's slope is p less the one-hot target, and the adjoint keeps its sum."""
    settings = (windows, last, *rest, 0.0)
    losses = run_kernel("resize_loss", input, target, weight, *settings)[0]
    arguments = (torch.ones_like(losses), input.detach().to(losses.dtype), target)
    slopes = run_kernel("resize_loss_backward", *arguments, torch.ones_like(weight), *settings)
    return losses, plane_sums(slopes, len(_geometry.input_sizes(windows)), last)


def _softmax_shapes(
    input: Tensor, target: Tensor, weight: Tensor, windows: list[int], *_: Any
) -> tuple[Tensor, Tensor]:
    losses = _pixels(input, windows, wide(input.dtype))
    return losses, losses.new_empty(input.shape[: -len(_geometry.input_sizes(windows))])


def _softmax_gradient(
    grad: Tensor | None,
    class_grad: Tensor | None,
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    *settings: Any,
) -> Tensor:
    if grad is None:
        grad = weight.new_zeros(target.shape)
    if class_grad is None:
        class_grad = weight.new_zeros(input.shape[: -len(_geometry.input_sizes(settings[0]))])
    return softmax_backward(grad, class_grad, input, target, weight, *settings)


def _softmax_along(
    direction: Tensor, input: Tensor, target: Tensor, weight: Tensor, *settings: Any
) -> tuple[Tensor, Tensor]:
    near = _Derivatives(input, target, weight, *settings, 0.0)
    change = near.p * near.centred(resized(direction, *near.resizing)) * near.counted
    return near.along(direction), change.sum(list(range(near.axis + 1, 0)))


def _softmax_hessian_times(
    direction: Tensor,
    grad: Tensor,
    class_grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    *settings: Any,
) -> Tensor:
    near = _Derivatives(input, target, weight, *settings, 0.0)
    by_class = class_grad.reshape([*class_grad.shape, *[1] * (-near.axis - 1)])
    product = near.centred(resized(direction, *near.resizing)) * near.centred(by_class)
    y = transposed(near.p * near.centred(product) * near.counted, *near.resizing)
    return near.hessian_times(direction, grad) + y.to(input.dtype)


def _maximum_gradient(grad: Tensor, input: Tensor, indices: Tensor, *resizing: Any) -> Tensor:
    """Beside one more class that takes all the probability, a loss's slope is -1 at the label."""
    windows, last, *rest = resizing
    rank = len(_geometry.input_sizes(windows))
    classes = input.shape[-rank - 1]
    scores = input.new_full(input.shape, -1e4, dtype=grad.dtype)
    scores = torch.constant_pad_nd(scores, [0, 0] * rank + [0, 1])
    weight = torch.ones(classes + 1, dtype=grad.dtype, device=grad.device)
    last = last and classes > 3  # From four channels on, that layout rounds "nearest" otherwise.
    slopes = loss_backward(-grad, scores, indices, weight, windows, last, *rest, -1, 0.0)
    return slopes.narrow(-rank - 1, 0, classes).to(input.dtype)


def _maximum_along(direction: Tensor, indices: Tensor, *resizing: Any) -> Tensor:
    axis = -len(_geometry.input_sizes(resizing[0])) - 1
    return resized(direction, *resizing).gather(axis, indices.unsqueeze(axis)).squeeze(axis)


def _maximum_shapes(input: Tensor, windows: list[int], *_: Any) -> tuple[Tensor, Tensor]:
    return _pixels(input, windows, wide(input.dtype)), _pixels(input, windows, torch.int64)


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

maximum = Op("resize_max", _maximum_shapes, "values indices")
maximum.derive(Term("input", "result", _maximum_gradient), Term("result", "input", _maximum_along))

# Each pixel's loss, and each class's surplus: the sum of its probabilities over the pixels that
# count, less the number of pixels that have it as their label.
library.impl("resize_softmax", _softmax_kernel, "CPU")
softmax = Op("resize_softmax", _softmax_shapes, "losses surplus", "weight", errors=_BAD_TARGET)
softmax_backward = Op(
    "resize_softmax_backward", lambda grad, _, *rest: _gradient_shape(grad, *rest), shared="weight"
)
softmax.derive(
    Term("input", "losses surplus", _softmax_gradient),
    Term("losses surplus", "input", _softmax_along),
    refusing("weight", "result", _BY_WEIGHT),
)
softmax_backward.derive(
    Term("grad class_grad", "result", _softmax_along),
    Term("result", "grad class_grad", _softmax_gradient),
    Term("input", "result", _softmax_hessian_times),
    Term("result", "input", _softmax_hessian_times),
    refusing("weight", "result", _BY_WEIGHT),
)
