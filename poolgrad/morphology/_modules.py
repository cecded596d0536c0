"""The operators as layers."""

from torch import Tensor, nn

from poolgrad._core import _arguments, _borders
from poolgrad.morphology._footprints import Array, as_footprint, as_weight
from poolgrad.morphology._operators import closing, dilation, erosion, opening
from poolgrad.morphology._skeleton import soft_skeleton


class _Operator(nn.Module):
    footprint: Tensor
    weight: Tensor | None

    def __init__(
        self, footprint: Array, *, weight: Array | None = None, padding_mode: str | None = None
    ) -> None:
        super().__init__()
        caller = type(self).__name__
        self.padding_mode = _borders.parse(caller, padding_mode) or None
        self.register_buffer("footprint", as_footprint(caller, footprint).clone())
        weight = None if weight is None else as_weight(caller, weight, self.footprint, None)
        if isinstance(weight, nn.Parameter):
            self.weight = weight
        else:
            self.register_buffer("weight", weight)

    def extra_repr(self) -> str:
        size, weighted = tuple(self.footprint.shape), self.weight is not None
        return f"size={size}, weighted={weighted}, padding_mode={self.padding_mode!r}"


class Dilation(_Operator):
    """See `dilation`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return dilation(input, self.footprint, weight=self.weight, padding_mode=self.padding_mode)


class Erosion(_Operator):
    """See `erosion`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return erosion(input, self.footprint, weight=self.weight, padding_mode=self.padding_mode)


class Opening(_Operator):
    """See `opening`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return opening(input, self.footprint, weight=self.weight, padding_mode=self.padding_mode)


class Closing(_Operator):
    """See `closing`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return closing(input, self.footprint, weight=self.weight, padding_mode=self.padding_mode)


class SoftSkeleton(nn.Module):
    """See `soft_skeleton`."""

    def __init__(self, iterations: int) -> None:
        super().__init__()
        self.iterations = _arguments.bounded(
            "SoftSkeleton", "iterations", iterations, 0, ValueError
        )

    def forward(self, input: Tensor) -> Tensor:
        return soft_skeleton(input, self.iterations)

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}"
