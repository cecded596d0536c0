"""The op for the binary cross-entropy of resized scores, summed over each plane.

Planes do not depend on each other, so the kernels take a few at a time. A native op gives their
pixels' losses or slopes, which `resample` adds up. `target`, `weight` and `pos_weight` have the
resized scores' shape.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _geometry, _inputs, _shapes, _torch_private
from poolgrad._core._derivatives import refusing
from poolgrad._core._native import run_kernel
from poolgrad._core._op import Op, fuse, library
from poolgrad._families.resize._ops import plane_sums, resized, transposed

_PIECE = {"cpu": 1 << 20, "cuda": 1 << 24}  # elements
_LEAST_CHANNELS_LAST = 16  # Fewer would use a part of each cache line.


def _rank(windows: list[int]) -> int:
    return len(_geometry.input_sizes(windows))


def _check(input: Tensor, windows: list[int], **others: Tensor | None) -> None:
    rank = _rank(windows)
    if not input.is_floating_point() or input.dim() <= rank:
        raise RuntimeError(
            f"poolgrad: input must be floating-point, with an axis of classes; got {input.dtype} "
            f"of shape {tuple(input.shape)}"
        )
    _shapes.check_devices(input, **others)
    for name, other in others.items():
        shape = (*input.shape[:-rank], *([] if name == "grad" else _geometry.output_sizes(windows)))
        if other is not None and other.shape != shape:
            raise RuntimeError(
                f"poolgrad: {name} must have shape {shape}; got {tuple(other.shape)}"
            )


def check_range(target: Tensor, dtype: torch.dtype) -> None:
    """Refuses a mask of 0 and 255, say. It was given in `dtype`."""
    if dtype == torch.bool or not _arguments.holds(target.numel() > 0):
        return
    rule = "interpolate_binary_cross_entropy_with_logits: target must be from 0 to 1"
    (least, most), slack = target.detach().aminmax(), _inputs.slack(dtype)
    outside = (least < -slack) | (most > 1 + slack)
    if not _inputs.can_read(outside):
        _torch_private.assert_async(~outside, rule)
    elif outside:
        raise ValueError(f"{rule}; got values from {float(least):g} to {float(most):g}")


def _pieces(target: Tensor, rank: int, channels_last: bool) -> Iterator[tuple[slice, ...]]:
    """Indices of the leading axes, which together cover them."""
    if target.numel() == 0:
        return
    shape, most, classes = target.shape, _PIECE[target.device.type], target.dim() - rank - 1
    axis = next((a for a in range(classes) if math.prod(shape[a + 1 :]) <= most), classes)
    step = max(most // math.prod(shape[axis + 1 :]), 1)
    if axis == classes and (channels_last or target.stride(axis) == 1):
        step = max(step, _LEAST_CHANNELS_LAST)
    counts = [*shape[:axis], max(shape[axis] // step, 1)]
    yield from itertools.product(
        *[
            [slice(i * size // count, (i + 1) * size // count) for i in range(count)]
            for size, count in zip(shape, counts, strict=False)
        ]
    )


def _operands(piece: Any, input: Tensor, target: Tensor, *weights: Tensor | None) -> list[Any]:
    """A piece of each, in the dtypes that the native op takes."""
    wide, own = _shapes.wide(input.dtype), target[piece]
    own = own.view(torch.uint8) if own.dtype in (torch.bool, torch.uint8) else own.to(wide)
    return [input[piece], own, *[None if t is None else t[piece].to(wide) for t in weights]]


@torch.no_grad()
def _loss_kernel(
    input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, *resizing: Any
) -> Tensor:
    sums = _loss_shape(input, target, weight, pos_weight, *resizing).zero_()
    rank = _rank(resizing[0])
    for piece in _pieces(target, rank, resizing[1]):
        scores, own, *weights = _operands(piece, input, target, weight, pos_weight)
        check_range(own, target.dtype)
        losses = run_kernel("resize_binary", scores, own, *weights, *resizing, False)
        sums[piece] = plane_sums(losses, rank, resizing[1])
    return sums


@torch.no_grad()
def _gradient_kernel(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    *resizing: Any,
) -> Tensor:
    result = _gradient_shape(grad, input, target, weight, pos_weight, *resizing).zero_()
    rank = _rank(resizing[0])
    grad = grad.reshape([*grad.shape, *[1] * rank])
    for piece in _pieces(target, rank, resizing[1]):
        operands = _operands(piece, input, target, weight, pos_weight)
        slopes = run_kernel("resize_binary", *operands, *resizing, True)
        result[piece] = transposed(slopes, *resizing).mul_(grad[piece])
    return result


def _terms_shape(input: Tensor, _target: Any, _weight: Any, _pos_weight: Any, *rest: Any) -> Tensor:
    return _shapes.outputs(input, rest[0], rest[1], _shapes.wide(input.dtype))


def _loss_shape(
    input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, *resizing: Any
) -> Tensor:
    _check(input, resizing[0], target=target, weight=weight, pos_weight=pos_weight)
    return input.new_empty(input.shape[: -_rank(resizing[0])], dtype=_shapes.wide(input.dtype))


def _gradient_shape(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    *resizing: Any,
) -> Tensor:
    _check(input, resizing[0], grad=grad, target=target, weight=weight, pos_weight=pos_weight)
    return _shapes.inputs(input, *resizing[:2])


class _Derivatives:
    """Of the planes' sums, from the resized scores."""

    def __init__(self, input: Tensor, *arguments: Any) -> None:
        self.resizing, self.dtype = arguments[3:], input.dtype
        self.rank, self.p = _rank(self.resizing[0]), resized(input, *self.resizing).sigmoid()
        self.operands: Any = [None if t is None else t.to(self.p.dtype) for t in arguments[:3]]

    def along(self, direction: Tensor) -> Tensor:
        p, (target, weight, pos_weight) = self.p, self.operands
        y = p - target if pos_weight is None else p * (1 - target) - (1 - p) * target * pos_weight
        y = y if weight is None else y * weight
        change = y * resized(direction, *self.resizing)
        return change.sum(list(range(-self.rank, 0)))

    def hessian_times(self, direction: Tensor, grad: Tensor) -> Tensor:
        target, weight, pos_weight = self.operands
        y = self.p * (1 - self.p) * resized(direction, *self.resizing)
        y = y if pos_weight is None else y * (1 + (pos_weight - 1) * target)
        y = y if weight is None else y * weight
        y = transposed(y, *self.resizing) * grad.reshape([*grad.shape, *[1] * self.rank])
        return y.to(self.dtype)


library.impl("resize_binary_loss", _loss_kernel, "CPU")
library.impl("resize_binary_loss_backward", _gradient_kernel, "CPU")
Op("resize_binary", _terms_shape)
loss = Op("resize_binary_loss", _loss_shape)
loss_backward = Op("resize_binary_loss_backward", _gradient_shape)

_REFUSAL = (
    "interpolate_binary_cross_entropy_with_logits: this call has no derivative by {0}; pass "
    "{0}.detach(), or reduction='none'"
)
_CONSTANTS = ("target", "weight", "pos_weight")
fuse(
    loss,
    loss_backward,
    _Derivatives,
    *[term for name in _CONSTANTS for term in refusing(name, "result", _REFUSAL.format(name))],
)
