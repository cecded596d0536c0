"""The operators as layers."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from poolgrad._core import _arguments, _axes, _borders, _footprints, _torch_private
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
        """A module that was pickled without `spatial_dims` skips the channels-last check."""
        footprint = _torch_private.pickled_buffers(state)["footprint"]
        super().__setstate__({"spatial_dims": footprint.dim(), **state})

    def _call(self, function: Callable[..., Tensor], input: Tensor) -> Tensor:
        options = {"padding_mode": self.padding_mode, "spatial_dims": self.spatial_dims}
        return function(input, self.footprint, weight=self.weight, **options)

    def extra_repr(self) -> str:
        size, weighted = tuple(self.footprint.shape), self.weight is not None
        return f"size={size}, weighted={weighted}, padding_mode={self.padding_mode!r}"


class Dilation(_Operator):
    """Replaces each element with the maximum of its neighbourhood, which grows bright regions.

    Args:
        footprint: The neighbourhood, such as `disk(2)`: a mask with 1 to 3 axes, kept as a buffer.
        weight: Heights of the footprint's shape. They are learned if an `nn.Parameter`, and are
            otherwise kept as a buffer.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        spatial_dims: Pass `footprint.dim()` to accept an input that looks channels-last.

    Shape:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint.
        output: The input's shape.
    """

    def forward(self, input: Tensor) -> Tensor:
        return self._call(dilation, input)


class Erosion(_Operator):
    """Replaces each element with the minimum of its neighbourhood, which shrinks bright regions.

    Args:
        footprint: The neighbourhood, such as `disk(2)`: a mask with 1 to 3 axes, kept as a buffer.
        weight: Heights of the footprint's shape. They are learned if an `nn.Parameter`, and are
            otherwise kept as a buffer.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        spatial_dims: Pass `footprint.dim()` to accept an input that looks channels-last.

    Shape:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint.
        output: The input's shape.
    """

    def forward(self, input: Tensor) -> Tensor:
        return self._call(erosion, input)


class Opening(_Operator):
    """Erodes and then dilates, which removes bright details smaller than the footprint.

    Args:
        footprint: The neighbourhood, such as `disk(2)`: a mask with 1 to 3 axes, kept as a buffer.
        weight: Heights of the footprint's shape. They are learned if an `nn.Parameter`, and are
            otherwise kept as a buffer.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        spatial_dims: Pass `footprint.dim()` to accept an input that looks channels-last.

    Shape:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint.
        output: The input's shape.
    """

    def forward(self, input: Tensor) -> Tensor:
        return self._call(opening, input)


class Closing(_Operator):
    """Dilates and then erodes, which fills dark details smaller than the footprint.

    Args:
        footprint: The neighbourhood, such as `disk(2)`: a mask with 1 to 3 axes, kept as a buffer.
        weight: Heights of the footprint's shape. They are learned if an `nn.Parameter`, and are
            otherwise kept as a buffer.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        spatial_dims: Pass `footprint.dim()` to accept an input that looks channels-last.

    Shape:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint.
        output: The input's shape.
    """

    def forward(self, input: Tensor) -> Tensor:
        return self._call(closing, input)


class SoftSkeleton(_axes.Batched):
    """Thins each channel's shapes to their centre lines, differentiably, as Shit et al. do.

    Args:
        iterations: The number of erosions; at least the radius of the thickest structure.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Shape:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions.
        output: The input's shape.
    """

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
