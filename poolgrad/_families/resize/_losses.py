"""The Dice loss and the binary cross-entropy of resized scores."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _inputs, _shapes, _torch_private
from poolgrad._core._derivatives import is_differentiated
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives
from poolgrad._families.pools._interpolate import Mode, interpolate, plan_per_axis
from poolgrad._families.resize import _binary, _ops
from poolgrad._families.resize._functional import (
    as_labels,
    check_loss,
    equal_weights,
    is_native,
    loss_dtype,
    scores_for,
)
from poolgrad._families.segments import _ops as _segment_ops

__all__ = ["interpolate_binary_cross_entropy_with_logits", "interpolate_dice_loss"]

_REDUCTIONS = ("mean", "sum", "none")


def _not_negative(caller: str, name: str, value: Any) -> float:
    number = _arguments.real(caller, name, value)
    if not 0 <= number < math.inf:
        raise ValueError(f"{caller}: {name} must be finite and at least 0; got {number}")
    return number


def _dice_sums(
    caller: str, input: Tensor, target: Tensor, ignore_index: int, *resize: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The pixels' cross-entropies, and three sums for each sample and class.

    They are of its probability where it is the label, of that everywhere, and of its labels.
    """
    classes, wide = input.shape[1], _shapes.wide(input.dtype)
    labels = target.flatten(1).long()
    if not is_native(input):
        scores = interpolate(input.to(wide), target.shape[1:], None, *resize).flatten(2)
        losses = F.cross_entropy(scores, labels, ignore_index=ignore_index, reduction="none")
        counted = (labels != ignore_index).unsqueeze(1)
        hits = labels.unsqueeze(1) == torch.arange(classes, device=input.device).unsqueeze(1)
        p, hits = scores.softmax(1) * counted.to(wide), (hits & counted).to(wide)
        return losses, (p * hits).sum(2), p.sum(2), hits.sum(2)

    input, resizing = scores_for(caller, input, tuple(target.shape[1:]), *resize)
    arguments = (as_labels(target), equal_weights(input), *resizing, ignore_index)
    losses, surplus = _ops.softmax(input, *arguments)
    own = losses.flatten(1).unsqueeze(1).neg().exp()
    groups = labels.masked_fill(labels == ignore_index, classes)
    overlap, counts = _segment_ops.total(own, groups, "index", classes + 1, False, False, False)
    counts = counts[:, :-1].to(wide)
    return losses, overlap[:, 0, :-1], surplus + counts, counts


@plan_cached
def interpolate_dice_loss(
    input: Tensor,
    target: Tensor,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    *,
    ignore_index: int = -100,
    include_background: bool = True,
    batch: bool = False,
    cross_entropy_weight: float = 0.0,
    smooth_nr: float = 1e-5,
    smooth_dr: float = 1e-5,
    reduction: str = "mean",
) -> Tensor:
    """The Dice loss of class scores that are first resized to the target's size.

    This is MONAI's `DiceLoss(to_onehot_y=True, softmax=True)` after `interpolate`, but neither the
    forward nor the backward stores the resized scores. With `p` a class's probabilities and `t` its
    mask, its loss is `1 - (2 * sum(p * t) + smooth_nr) / (sum(p) + sum(t) + smooth_dr)`.

    Args:
        input: `(N, C, *spatial)` logits for at least two classes, with 1 to 3 spatial dimensions.
        target: `(N, *size)` or `(N, 1, *size)` class numbers, in any integer dtype. One that is
            neither a class nor `ignore_index` is an error.
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        ignore_index: A target value whose pixels add nothing to the loss.
        include_background: Whether class 0 has a Dice term.
        batch: Whether each class's sums run over the whole batch, in place of each sample.
        cross_entropy_weight: How much of the cross-entropy to add, with the same `reduction`. It
            takes no further pass over the scores.
        smooth_nr: Added to the numerator.
        smooth_dr: Added to the denominator.
        reduction: `"mean"`, `"sum"` or `"none"`, over the samples and classes.

    Returns:
        A scalar. With `reduction="none"` it is `(N, C)`, or `(C,)` with `batch`, less class 0 if
        that is left out. It has the input's dtype, or at least float32 under autocast.

    Example:
        >>> from poolgrad.functional import interpolate_dice_loss
        >>> logits = torch.zeros(1, 2, 4, 4)  # two classes, equally likely
        >>> target = torch.ones(1, 16, 16, dtype=torch.uint8)
        >>> interpolate_dice_loss(logits, target, "bilinear", reduction="none")
        tensor([[1.0000, 0.3333]])
    """
    caller = "interpolate_dice_loss"
    if not _inputs.is_local(input):
        return _inputs.record_local_call(
            interpolate_dice_loss,
            input,
            target,
            mode,
            align_corners,
            ignore_index=ignore_index,
            include_background=include_background,
            batch=batch,
            cross_entropy_weight=cross_entropy_weight,
            smooth_nr=smooth_nr,
            smooth_dr=smooth_dr,
            reduction=reduction,
        )
    _inputs.check_batch(caller, input)
    _inputs.check_beside(caller, "target", target, input)
    if target.dim() == input.dim() and not _inputs.differ(target.shape[1:2], [1]):
        target = target.squeeze(1)
    check_loss(caller, input, target, None)
    if not torch.jit.is_tracing() and input.shape[1] < 2:
        raise ValueError(
            f"{caller}: input must have at least two classes, for the softmax; got shape "
            f"{tuple(input.shape)}"
        )
    ignore_index = _arguments.integer(caller, "ignore_index", ignore_index)
    first = 0 if _arguments.flag(caller, "include_background", include_background) else 1
    batch = _arguments.flag(caller, "batch", batch)
    share = _not_negative(caller, "cross_entropy_weight", cross_entropy_weight)
    smooth_nr = _not_negative(caller, "smooth_nr", smooth_nr)
    smooth_dr = _not_negative(caller, "smooth_dr", smooth_dr)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    if share != 0 and reduction == "none":
        raise ValueError(
            f"{caller}: with a cross_entropy_weight, reduction must be 'mean' or 'sum'; got 'none'"
        )

    losses, overlap, predicted, counts = _dice_sums(
        caller, input, target, ignore_index, mode, align_corners
    )
    above, below = 2 * overlap[:, first:], (predicted + counts)[:, first:]
    if batch:
        above, below = above.sum(0), below.sum(0)
    loss = 1 - (above + smooth_nr) / (below + smooth_dr)
    if reduction != "none":
        loss = _primitives.total(loss) / (loss.numel() if reduction == "mean" else 1)
    if share != 0:
        divisor = _primitives.total(counts) if reduction == "mean" else 1
        # Forward mode would take the product of a scalar and a float to float64.
        loss = loss.add(_primitives.total(losses) / divisor, alpha=share)
    return loss.to(loss_dtype(input))


def _factor(caller: str, name: str, value: Any, input: Tensor, target: Tensor) -> Tensor | None:
    """A weight, in the dtype of the sums and the target's shape."""
    if value is None:
        return None
    _inputs.check_beside(caller, name, value, input)
    if not torch.jit.is_tracing():
        shape, classes = tuple(value.shape), target.shape[1]
        if len(shape) == 1 and shape[0] == classes and classes > 1:
            per_class = (classes, *[1] * (target.dim() - 2))
            raise ValueError(
                f"{caller}: {name} of shape {shape} could be meant for the classes, but would "
                f"broadcast along the last axis; give it shape {per_class} for the one, or "
                f"{(1, classes)} for the other"
            )
        pairs = zip(reversed(shape), reversed(target.shape), strict=False)
        if (
            value.is_complex()
            or len(shape) > target.dim()
            or any(a != 1 and a != b for a, b in pairs)
        ):
            raise RuntimeError(
                f"{caller}: {name} must be real, and broadcast to the target's shape "
                f"{tuple(target.shape)}; got {value.dtype} of shape {shape}"
            )
    return value.to(_shapes.wide(input.dtype)).expand(target.shape)


@plan_cached
def interpolate_binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    *,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits that are first resized to the target's size.

    This is `F.binary_cross_entropy_with_logits(interpolate(input, target.shape[2:], ...), target)`,
    but only a few channels of the resized logits are held at a time. With `reduction="none"`, or a
    target that needs a gradient, all are.

    Args:
        input: `(N, C, *spatial)` logits, with 1 to 3 spatial dimensions.
        target: `(N, C, *size)` masks or probabilities: bools, integers or floats. A value outside
            [0, 1] by more than rounding is an error.
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        weight: A factor for each loss, which broadcasts to the target's shape.
        pos_weight: Likewise, a factor for the positive term. For images, `(C, 1, 1)` gives each
            class its own.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Returns:
        A scalar, or `(N, C, *size)` with `reduction="none"`. It has the input's dtype, or at least
        float32 under autocast.

    Example:
        >>> from poolgrad.functional import interpolate_binary_cross_entropy_with_logits
        >>> logits, masks = torch.zeros(1, 3, 4, 4), torch.ones(1, 3, 16, 16, dtype=torch.bool)
        >>> interpolate_binary_cross_entropy_with_logits(logits, masks, "bilinear")
        tensor(0.6931)
    """
    caller = "interpolate_binary_cross_entropy_with_logits"
    if not _inputs.is_local(input):
        return _inputs.record_local_call(
            interpolate_binary_cross_entropy_with_logits,
            input,
            target,
            mode,
            align_corners,
            weight=weight,
            pos_weight=pos_weight,
            reduction=reduction,
        )
    _inputs.check_batch(caller, input)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    _inputs.check_beside(caller, "target", target, input)
    if target.is_complex():
        raise TypeError(f"{caller}: target must be real; got {target.dtype}")
    if target.dim() != input.dim() or _inputs.differ(target.shape[:2], input.shape[:2]):
        raise ValueError(
            f"{caller}: target must have the input's batch and channels, and {input.dim() - 2} "
            f"spatial axes; got shape {tuple(target.shape)} for input of shape {tuple(input.shape)}"
        )
    weight = _factor(caller, "weight", weight, input, target)
    pos_weight = _factor(caller, "pos_weight", pos_weight, input, target)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    size, wide = target.shape[2:], _shapes.wide(input.dtype)
    if is_native(input) and reduction != "none" and not is_differentiated(target):
        resizing = plan_per_axis(caller, input, tuple(size), mode, align_corners)
        loss = _binary.loss(input, target, weight, pos_weight, *resizing)
    else:
        scores = interpolate(input.to(wide), size, None, mode, align_corners)
        options = (weight, None, None, "none", pos_weight)
        traced, floats = torch.jit.is_tracing() or _inputs.exporting_to_onnx(), target.to(wide)
        if not traced and not _torch_private.transforms_are_active():
            _binary.check_range(floats, target.dtype)
        loss = F.binary_cross_entropy_with_logits(scores, floats, *options)
    if reduction != "none":
        loss = _primitives.total(loss) / (target.numel() if reduction == "mean" else 1)
    return loss.to(loss_dtype(input))
