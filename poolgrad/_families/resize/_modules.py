"""The loss on resized scores."""

from typing import Any

from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core._arguments import optional_flag
from poolgrad._families.pools._interpolate import Mode

__all__ = ["InterpolateCrossEntropyLoss"]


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
