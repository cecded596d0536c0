"""The loss on resized scores."""

from typing import Any

from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core._arguments import optional_flag
from poolgrad._families.pools._interpolate import Mode

__all__ = ["InterpolateCrossEntropyLoss"]


class InterpolateCrossEntropyLoss(nn.Module):
    """`torch.nn.CrossEntropyLoss` of scores that are first resized to the target.

    See `functional.interpolate_cross_entropy`. As in torch's module, `weight` is a buffer.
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
