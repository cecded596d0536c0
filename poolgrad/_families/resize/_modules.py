"""The losses on resized scores."""

from typing import Any

from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core._arguments import optional_flag
from poolgrad._families.pools._interpolate import Mode

__all__ = ["InterpolateBCEWithLogitsLoss", "InterpolateCrossEntropyLoss", "InterpolateDiceLoss"]


class InterpolateCrossEntropyLoss(nn.Module):
    """The cross-entropy of class scores that are first resized to the target's size.

    It equals `nn.CrossEntropyLoss` after `interpolate`, but does not store the resized scores.

    Args:
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        weight: `(C,)`: a weight for each class, kept as a buffer.
        ignore_index: A target value that adds nothing to the loss.
        label_smoothing: From 0 to 1: the share of each target that is spread over all classes.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Shape:
        input: `(N, C, *spatial)` logits for `C` classes, with 1 to 3 spatial dimensions.
        target: `(N, *size)` class numbers, in any integer dtype.
        output: A scalar, or `(N, *size)` with `reduction="none"`.
    """

    weight: Tensor | None

    def __init__(
        self,
        mode: Mode = "nearest",
        align_corners: bool | None = None,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.mode = mode
        self.align_corners = optional_flag(type(self).__name__, "align_corners", align_corners)
        self.register_buffer("weight", weight)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.reduction = reduction

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release stored any value for the flag, and tested it for truth."""
        super().__setstate__(state)
        self.align_corners = None if self.align_corners is None else bool(self.align_corners)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        options = (self.weight, self.ignore_index, self.label_smoothing, self.reduction)
        return functional.interpolate_cross_entropy(
            input, target, self.mode, self.align_corners, *options
        )

    def extra_repr(self) -> str:
        names = ("mode", "align_corners", "ignore_index", "label_smoothing", "reduction")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class InterpolateDiceLoss(nn.Module):
    """The Dice loss of class scores that are first resized to the target's size.

    It equals MONAI's `DiceLoss(to_onehot_y=True, softmax=True)` after `interpolate`, but does not
    store the resized scores.

    Args:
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

    Shape:
        input: `(N, C, *spatial)` logits for at least two classes, with 1 to 3 spatial dimensions.
        target: `(N, *size)` or `(N, 1, *size)` class numbers, in any integer dtype.
        output: A scalar. With `reduction="none"` it is `(N, C)`, or `(C,)` with `batch`, less
            class 0 if that is left out.
    """

    def __init__(
        self,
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
    ) -> None:
        super().__init__()
        self.mode = mode
        self.align_corners = optional_flag(type(self).__name__, "align_corners", align_corners)
        self.ignore_index, self.include_background = ignore_index, include_background
        self.batch, self.cross_entropy_weight = batch, cross_entropy_weight
        self.smooth_nr, self.smooth_dr, self.reduction = smooth_nr, smooth_dr, reduction

    def _settings(self) -> dict[str, Any]:
        names = ["mode", "align_corners", "ignore_index", "include_background", "batch"]
        names += ["cross_entropy_weight", "smooth_nr", "smooth_dr", "reduction"]
        return {name: getattr(self, name) for name in names}

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.interpolate_dice_loss(input, target, **self._settings())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())


class InterpolateBCEWithLogitsLoss(nn.Module):
    """The binary cross-entropy of logits that are first resized to the target's size.

    It equals `nn.BCEWithLogitsLoss` after `interpolate`, but holds only a few channels of the
    resized logits at a time. The weights are kept as buffers.

    Args:
        mode: A mode of `interpolate`, or one per axis. Most models want `"bilinear"`.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        weight: A factor for each loss, which broadcasts to the target's shape.
        pos_weight: Likewise, a factor for the positive term. For images, `(C, 1, 1)` gives each
            class its own.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Shape:
        input: `(N, C, *spatial)` logits, with 1 to 3 spatial dimensions.
        target: `(N, C, *size)` masks or probabilities: bools, integers or floats.
        output: A scalar, or `(N, C, *size)` with `reduction="none"`.
    """

    weight: Tensor | None
    pos_weight: Tensor | None

    def __init__(
        self,
        mode: Mode = "nearest",
        align_corners: bool | None = None,
        *,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.mode, self.reduction = mode, reduction
        self.align_corners = optional_flag(type(self).__name__, "align_corners", align_corners)
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.interpolate_binary_cross_entropy_with_logits(
            input,
            target,
            self.mode,
            self.align_corners,
            weight=self.weight,
            pos_weight=self.pos_weight,
            reduction=self.reduction,
        )

    def extra_repr(self) -> str:
        names = ("mode", "align_corners", "reduction")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
