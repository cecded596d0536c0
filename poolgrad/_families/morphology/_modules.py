"""The operators as layers."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from poolgrad._core import _arguments, _axes, _borders, _footprints
from poolgrad._core._footprints import Array
from poolgrad._families.morphology._elements import as_weight
from poolgrad._families.morphology._operators import closing, dilation, erosion, opening
from poolgrad._families.morphology._skeleton import soft_skeleton

__all__ = ["Closing", "Dilation", "Erosion", "Opening", "SoftSkeleton"]


class _Operator(nn.Module):
    footprint: Tensor
    weight: Tensor | None

    def __init__(
        self,
        footprint: Array,
        *,
        weight: Array | None = None,
        padding_mode: str | None = None,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__()
        caller = type(self).__name__
        self.padding_mode = _borders.parse(caller, padding_mode) or None
        self.register_buffer("footprint", _footprints.parse(caller, footprint).clone())
        self.spatial_dims = _axes.parse_for(caller, spatial_dims, self.footprint.dim())
        weight = None if weight is None else as_weight(caller, weight, self.footprint, None)
        if isinstance(weight, nn.Parameter):
            self.weight = weight
        else:
            self.register_buffer("weight", weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """One stored without `spatial_dims` takes inputs of any shape."""
        super().__setstate__({"spatial_dims": state["_buffers"]["footprint"].dim(), **state})

    def _call(self, function: Callable[..., Tensor], input: Tensor) -> Tensor:
        options = {"padding_mode": self.padding_mode, "spatial_dims": self.spatial_dims}
        return function(input, self.footprint, weight=self.weight, **options)

    def extra_repr(self) -> str:
        size, weighted = tuple(self.footprint.shape), self.weight is not None
        return f"size={size}, weighted={weighted}, padding_mode={self.padding_mode!r}"


class Dilation(_Operator):
    """See `dilation`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(dilation, input)


class Erosion(_Operator):
    """See `erosion`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(erosion, input)


class Opening(_Operator):
    """See `opening`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(opening, input)


class Closing(_Operator):
    """See `closing`. The footprint is a buffer, and so is a weight that is no `nn.Parameter`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(closing, input)


class SoftSkeleton(_axes.Batched):
    """See `soft_skeleton`."""

    def __init__(self, iterations: int, *, spatial_dims: int | None = None) -> None:
        super().__init__()
        self.iterations = _arguments.bounded(
            "SoftSkeleton", "iterations", iterations, 0, ValueError
        )
        self.spatial_dims = _axes.parse("SoftSkeleton", spatial_dims)

    def forward(self, input: Tensor) -> Tensor:
        return soft_skeleton(input, self.iterations, spatial_dims=self._spatial_dims_of(input))

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, spatial_dims={self.spatial_dims}"
