"""Resizing class scores and reducing them at once, without the resized tensor."""

import math
import numbers
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _inputs, _shapes
from poolgrad._core._arguments import Ints
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives
from poolgrad._families.pools._interpolate import (
    Mode,
    autocast_per_axis,
    interpolate,
    plan_per_axis,
)
from poolgrad._families.resize import _ops

__all__ = [
    "interpolate_argmax",
    "interpolate_cross_entropy",
    "interpolate_max",
    "interpolate_threshold",
]

_LABELS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# Unsigned dtypes that the kernels lack, each with the dtype that takes its place.
_UNSIGNED = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}


def is_native(input: Tensor) -> bool:
    return _inputs.is_local(input) and input.is_floating_point() and _inputs.has_kernels(input)


def _fuses(input: Tensor, filters: str) -> bool:
    """With more than two taps to an axis, a GPU is many times quicker if it resizes first."""
    return not input.is_cuda or not ("cubic" in filters or "mean" in filters)


def scores_for(caller: str, input: Tensor, *arguments: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """The first argument of an op that reduces the classes, and its settings for the resize."""
    resizing = plan_per_axis(caller, input, *arguments)
    if _fuses(input, resizing[2]):
        return input, resizing
    scores = _ops.resized(input, *resizing)
    return scores, plan_per_axis(caller, scores, scores.shape[2:], "nearest", None)


@plan_cached
def interpolate_argmax(
    input: Tensor,
    size: Ints,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    dtype: torch.dtype = torch.int64,
) -> Tensor:
    """Resizes class scores and picks each pixel's best class, without storing the resized scores.

    This is `interpolate(input, size, ...).argmax(1)`. It has no gradient.

    Args:
        input: `(N, C, *spatial)` scores for `C` classes, with 1 to 3 spatial dimensions.
        size: The spatial size to resize to: one int, or one per axis.
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        dtype: The result's dtype: any integer dtype that holds `C - 1`.

    Returns:
        `(N, *size)` class numbers, in `dtype`.

    Example:
        >>> from poolgrad.functional import interpolate_argmax
        >>> scores = torch.tensor([[[3.0, 0.0], [0.0, 1.0]]])  # two classes at two positions
        >>> interpolate_argmax(scores, 6, "linear")
        tensor([[0, 0, 0, 0, 1, 1]])
    """
    caller = "interpolate_argmax"
    if not _inputs.is_dense(input):
        return _inputs.record_call(interpolate_argmax, input, size, mode, align_corners, dtype)
    _inputs.check_batch(caller, input)
    if dtype not in _LABELS and dtype not in _UNSIGNED:
        raise TypeError(f"{caller}: dtype must be a torch dtype of integers; got {dtype!r}")
    if not torch.jit.is_tracing() and input.shape[1] - 1 > min(torch.iinfo(dtype).max, 2**62):
        raise ValueError(
            f"{caller}: dtype must hold the classes 0 to {input.shape[1] - 1}; got {dtype}"
        )
    input = input.detach()
    if not is_native(input):
        return interpolate(input, size, None, mode, align_corners).argmax(1).to(dtype)
    input, resizing = scores_for(caller, input, size, mode, align_corners)
    return _ops.argmax(input, *resizing, _UNSIGNED.get(dtype, dtype)).to(dtype)


@plan_cached
def interpolate_max(
    input: Tensor,
    size: Ints,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    *,
    softmax: bool = False,
) -> torch.return_types.max:
    """Resizes class scores and gives each pixel's best score and its class.

    This is `interpolate(input, size, ...).max(1)`, but neither the forward nor the backward stores
    the resized scores.

    Args:
        input: `(N, C, *spatial)` scores for `C` classes, with 1 to 3 spatial dimensions.
        size: The spatial size to resize to: one int, or one per axis.
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        softmax: Whether to give the best class's probability in place of its score.

    Returns:
        The named pair of `values`, in the input's dtype, and int64 `indices`. Both are
        `(N, *size)`.

    Example:
        >>> from poolgrad.functional import interpolate_max
        >>> scores = torch.tensor([[[3.0, 0.0], [0.0, 1.0]]])  # two classes at two positions
        >>> confidence, labels = interpolate_max(scores, 4, "linear", softmax=True)
        >>> confidence, labels
        (tensor([[0.9526, 0.8808, 0.5000, 0.7311]]), tensor([[0, 0, 0, 1]]))
    """
    caller = "interpolate_max"
    if not _inputs.is_dense(input):
        arguments = (size, mode, align_corners)
        return _inputs.record_call(interpolate_max, input, *arguments, softmax=softmax)
    _inputs.check_batch(caller, input)
    if softmax := _arguments.flag(caller, "softmax", softmax):
        _inputs.check_dtype(caller, "input", input.dtype, floating=True)
        input = _inputs.autocast_to_float32(input, "cuda")
    if not is_native(input):
        resized = interpolate(input, size, None, mode, align_corners)
        values, indices = resized.max(1)
        return torch.return_types.max(
            (resized.softmax(1).max(1)[0] if softmax else values, indices)
        )
    input = autocast_per_axis(caller, input, mode)
    scores, resizing = scores_for(caller, input, size, mode, align_corners)
    if softmax:
        indices = _ops.argmax(scores.detach(), *resizing, torch.int64)
        values = (
            _ops.loss(scores, indices, equal_weights(scores), *resizing, -1, 0.0)[0].neg().exp()
        )
    else:
        values, indices = _ops.maximum(scores, *resizing)
    return torch.return_types.max((values.to(input.dtype), indices))


def _number(caller: str, threshold: Any) -> Any:
    """The threshold as a number. An int or a fraction stays exact, as a float might round it."""
    if isinstance(threshold, Tensor) and threshold.numel() == 1 and not threshold.is_complex():
        threshold = threshold.item()
    if isinstance(threshold, numbers.Rational):
        return int(threshold) if isinstance(threshold, numbers.Integral) else threshold
    return _arguments.real(caller, "threshold", threshold)


def _for_floats(threshold: Any, dtype: torch.dtype) -> float:
    """Keeps a large threshold from rounding to infinity, which an infinite value must exceed."""
    most = torch.finfo(dtype).max
    if threshold < -most:
        return -math.inf
    return most if most < threshold < math.inf else float(threshold)


def _above(values: Tensor, threshold: Any) -> Tensor:
    """`values > threshold`, exactly. Torch would wrap the threshold, or round both to float32."""
    if values.is_floating_point():
        return values > _for_floats(threshold, values.dtype)
    if values.is_quantized or values.is_complex():
        return values > threshold
    shift = 2**63 if values.dtype == torch.uint64 else 0
    values = values.to(_UNSIGNED.get(values.dtype, _inputs.WIDER.get(values.dtype, values.dtype)))
    least, most = torch.iinfo(values.dtype).min, torch.iinfo(values.dtype).max
    if threshold < least + shift:
        return torch.ones_like(values, dtype=torch.bool)
    if not threshold < most + shift:  # or it is NaN
        return torch.zeros_like(values, dtype=torch.bool)
    return (values ^ least if shift else values) > math.floor(threshold) - shift


@plan_cached
def interpolate_threshold(
    input: Tensor,
    size: Ints,
    threshold: float,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes scores and compares them with a threshold, without storing the resized scores.

    This is `interpolate(input, size, ...) > threshold`. It has no gradient.

    Args:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions. `C` may be 0.
        size: The spatial size to resize to: one int, or one per axis.
        threshold: A number, which may lie outside the range of the input's dtype.
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.

    Returns:
        `(N, C, *size)` bools.

    Example:
        >>> from poolgrad.functional import interpolate_threshold
        >>> interpolate_threshold(torch.tensor([[[0.0, 4.0]]]), 4, 0.5, "linear")
        tensor([[[False,  True,  True,  True]]])
    """
    caller = "interpolate_threshold"
    if not _inputs.is_dense(input):
        arguments = (size, threshold, mode, align_corners)
        return _inputs.record_call(interpolate_threshold, input, *arguments)
    _inputs.check_batch(caller, input, no_channels=True)
    input = input.detach()
    if torch.jit.is_tracing() and isinstance(threshold, Tensor) and input.is_floating_point():
        return interpolate(input, size, None, mode, align_corners) > threshold
    number = _number(caller, threshold)
    if not is_native(input):
        return _above(interpolate(input, size, None, mode, align_corners), number)
    input = autocast_per_axis(caller, input, mode)
    resizing = plan_per_axis(caller, input, size, mode, align_corners)
    return _ops.threshold(input, *resizing, _for_floats(number, input.dtype))


def check_loss(caller: str, input: Tensor, target: Tensor, weight: Tensor | None) -> None:
    _inputs.check_batch(caller, input)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    _inputs.check_beside(caller, "target", target, input)
    if target.dtype not in (*_LABELS, *_UNSIGNED, torch.bool):
        raise TypeError(f"{caller}: target must hold classes, as integers; got {target.dtype}")
    if target.dim() != input.dim() - 1 or _inputs.differ(target.shape[:1], input.shape[:1]):
        raise ValueError(
            f"{caller}: target must have the input's batch and {input.dim() - 2} spatial axes, and "
            f"no axis of classes; got shape {tuple(target.shape)} for input of shape "
            f"{tuple(input.shape)}"
        )
    if weight is None:
        return
    _inputs.check_beside(caller, "weight", weight, input)
    if _inputs.differ(weight.shape, input.shape[1:2]) or weight.is_complex():
        raise RuntimeError(
            f"{caller}: weight must have one real number for each of {input.shape[1]} classes; "
            f"got {weight.dtype} of shape {tuple(weight.shape)}"
        )


def equal_weights(input: Tensor) -> Tensor:
    return torch.ones(input.shape[1], dtype=_shapes.wide(input.dtype), device=input.device)


def as_labels(target: Tensor) -> Tensor:
    """In a dtype that the kernels take."""
    return (
        target if target.dtype in _LABELS else target.to(_UNSIGNED.get(target.dtype, torch.uint8))
    )


def loss_dtype(input: Tensor) -> torch.dtype:
    device = input.device.type
    autocast = device != "meta" and torch.is_autocast_enabled(device)
    return _shapes.wide(input.dtype) if autocast else input.dtype


def _beside(input: Any, tensor: Any) -> Any:
    """A plain tensor beside a DTensor counts as replicated."""
    if _inputs.is_local(input) or not _inputs.is_local(tensor):
        return tensor
    return type(input).from_local(tensor, input.device_mesh, run_check=False)


@plan_cached
def interpolate_cross_entropy(
    input: Tensor,
    target: Tensor,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of class scores that are first resized to the target's size.

    This is `F.cross_entropy(interpolate(input, target.shape[1:], ...), target, ...)`, but neither
    the forward nor the backward stores the resized scores.

    Args:
        input: `(N, C, *spatial)` logits for `C` classes, with 1 to 3 spatial dimensions.
        target: `(N, *size)` class numbers, in any integer dtype. One that is neither a class nor
            `ignore_index` is an error.
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        weight: `(C,)`: a weight for each class. It gets no gradient.
        ignore_index: A target value that adds nothing to the loss.
        label_smoothing: From 0 to 1: the share of each target that is spread over all classes.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Returns:
        A scalar, or `(N, *size)` with `reduction="none"`. It has the input's dtype, or at least
        float32 under autocast.

    Example:
        >>> from poolgrad.functional import interpolate_cross_entropy
        >>> logits = torch.zeros(1, 2, 4, 4)  # two classes, equally likely
        >>> target = torch.ones(1, 16, 16, dtype=torch.uint8)
        >>> interpolate_cross_entropy(logits, target, "bilinear")
        tensor(0.6931)
    """
    caller = "interpolate_cross_entropy"
    if not _inputs.is_dense(input):
        arguments = (target, mode, align_corners, weight, ignore_index, label_smoothing, reduction)
        return _inputs.record_call(interpolate_cross_entropy, input, *arguments)
    check_loss(caller, input, target, weight)
    ignore_index = _arguments.integer(caller, "ignore_index", ignore_index)
    smoothing = _arguments.real(caller, "label_smoothing", label_smoothing)
    if not 0 <= smoothing <= 1:
        raise RuntimeError(f"{caller}: label_smoothing must be from 0 to 1; got {smoothing}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{caller}: reduction must be 'mean', 'sum' or 'none'; got {reduction!r}")
    size, wide, dtype = target.shape[1:], _shapes.wide(input.dtype), loss_dtype(input)
    weight = None if weight is None else weight.to(wide)
    if not is_native(input):
        scores = interpolate(input.to(wide), size, None, mode, align_corners)
        options = (None, ignore_index, None, reduction, smoothing)
        target, weight = _beside(input, target.long()), _beside(input, weight)
        return F.cross_entropy(scores, target, weight, *options).to(dtype)

    input, resizing = scores_for(caller, input, tuple(size), mode, align_corners)
    weight, target = equal_weights(input) if weight is None else weight, as_labels(target)
    losses, cell_weights = _ops.loss(input, target, weight, *resizing, ignore_index, smoothing)
    if reduction != "none":
        losses = _primitives.total(losses)
    if reduction == "mean":
        losses = losses / _primitives.total(cell_weights)
    return losses.to(dtype)
