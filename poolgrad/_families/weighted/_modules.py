"""Weighted windows and local statistics."""

from typing import Any

from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core import _arguments, _axes, _borders
from poolgrad._core._arguments import Ints, Padding
from poolgrad._families.weighted import _given
from poolgrad._families.weighted._functional import parse_gaussian
from poolgrad._families.weighted._given import Sigma, Weights

__all__ = ["GaussianBlur", "LocalMoments", "WeightedPool"]


class _WithWeights(nn.Module):
    """Holds a row for each axis, as `weight0` and so on: a buffer, unless it is a parameter."""

    def __init__(
        self, weights: Weights, padding: Padding, padding_mode: str | None, spatial_dims: int | None
    ) -> None:
        super().__init__()
        rows = _given.rows_of(type(self).__name__, weights)
        _borders.parse(type(self).__name__, padding_mode)
        self.rank, self.padding, self.padding_mode = len(rows), padding, padding_mode
        self.spatial_dims = _axes.parse_for(type(self).__name__, spatial_dims, self.rank)
        for axis, row in enumerate(rows):
            if isinstance(row, nn.Parameter):
                self.register_parameter(f"weight{axis}", row)
            elif row.requires_grad:
                raise ValueError(
                    f"{type(self).__name__}: weights to be learned must be of type nn.Parameter; "
                    "got a plain tensor that requires grad"
                )
            else:
                self.register_buffer(f"weight{axis}", row.clone())

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A module pickled without `spatial_dims` takes any shape, and by default pads zeros."""
        if "spatial_dims" not in state:
            mode = state["padding_mode"] or "zeros"
            state = {**state, "spatial_dims": state["rank"], "padding_mode": mode}
        super().__setstate__(state)

    @property
    def weights(self) -> list[Tensor]:
        return [getattr(self, f"weight{axis}") for axis in range(self.rank)]

    def extra_repr(self) -> str:
        sizes = tuple(len(row) for row in self.weights)
        return f"kernel_size={sizes}, padding={self.padding!r}, padding_mode={self.padding_mode!r}"


class WeightedPool(_WithWeights):
    """Takes a weighted sum of each window: a depthwise convolution with a separable kernel.

    Args:
        weights: One 1-D tensor or list for each of the 1 to 3 spatial dimensions. Those of type
            `nn.Parameter` are learned, and the others are kept as buffers.
        stride: The step between windows: one int, or one per axis.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Shape:
        input: `(..., *spatial)`, with a spatial dimension for each row of `weights`.
        output: `(..., *spatial_out)`, with the sizes of a convolution.
    """

    def __init__(
        self,
        weights: Weights,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        *,
        padding_mode: str | None = None,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__(weights, padding, padding_mode, spatial_dims)
        self.stride, self.dilation = stride, dilation

    def forward(self, input: Tensor) -> Tensor:
        steps = (self.stride, self.padding, self.dilation)
        return functional.weighted_pool(
            input,
            self.weights,
            *steps,
            padding_mode=self.padding_mode,
            spatial_dims=self.spatial_dims,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, stride={self.stride}, dilation={self.dilation}"


class LocalMoments(_WithWeights):
    """Computes each window's weighted mean and variance, and for two inputs their covariance.

    Args:
        weights: One 1-D tensor or list for each of the 1 to 3 spatial dimensions. Each is divided
            by its sum, and no weight may be negative. Those of type `nn.Parameter` are learned, and
            the others are kept as buffers.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Shape:
        input: `(..., *spatial)`, with a spatial dimension for each row of `weights`.
        other: An optional second tensor of the same shape.
        output: `(mean, variance)`, or with `other`,
            `(mean, other_mean, variance, other_variance, covariance)`. Each is
            `(..., *spatial_out)`, with the sizes of a convolution at stride 1.
    """

    def __init__(
        self,
        weights: Weights,
        padding: Padding = 0,
        padding_mode: str | None = None,
        *,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__(weights, padding, padding_mode, spatial_dims)

    def forward(self, input: Tensor, other: Tensor | None = None) -> tuple[Tensor, ...]:
        return functional.local_moments(
            input,
            other,
            weights=self.weights,
            padding=self.padding,
            padding_mode=self.padding_mode,
            spatial_dims=self.spatial_dims,
        )


class GaussianBlur(nn.Module):
    """Blurs a signal, an image or a volume with a Gaussian filter.

    Unlike torchvision's transform, it draws no random sigma: a pair is one sigma for each axis.

    Args:
        kernel_size: Odd sizes: one int, or one per axis in the tensor's order, such as
            `(height, width)`. torchvision has the width first.
        sigma: The standard deviation: one number, or one per axis if `kernel_size` has one per
            axis. By default it is torchvision's, `0.15 * kernel_size + 0.35`. An `nn.Parameter` is
            learned.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: The number of last axes to blur; by default `len(kernel_size)`, or 2 for an
            int. An input that looks channels-last, such as `(H, W, 3)`, is refused without it.

    Shape:
        input: `(..., *spatial)`, with 1 to 3 spatial dimensions.
        output: The input's shape.
    """

    def __init__(
        self,
        kernel_size: Ints,
        sigma: Sigma | None = None,
        padding_mode: str | None = "reflect",
        *,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__()
        parse_gaussian("GaussianBlur", kernel_size, sigma, spatial_dims)
        _borders.parse("GaussianBlur", padding_mode)
        self.kernel_size, self.sigma, self.padding_mode = kernel_size, sigma, padding_mode
        self.spatial_dims = spatial_dims

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A module pickled without `spatial_dims` keeps its axes, and with no mode pads zeros."""
        super().__setstate__(state)
        if "spatial_dims" in state:
            return
        sizes = _arguments.listed(self.kernel_size)
        if not isinstance(sizes, tuple | list):
            sigmas: Any = self.sigma
            sizes = (sizes,) * (max(len(sigmas), 2) if _given.has_axes(sigmas) else 2)
        self.kernel_size, self.spatial_dims = sizes, len(sizes)
        self.padding_mode = self.padding_mode or "zeros"

    def forward(self, input: Tensor) -> Tensor:
        return functional.gaussian_blur(
            input, self.kernel_size, self.sigma, self.padding_mode, spatial_dims=self.spatial_dims
        )

    def extra_repr(self) -> str:
        sigma = self.sigma.detach() if isinstance(self.sigma, Tensor) else self.sigma
        return (
            f"kernel_size={self.kernel_size}, sigma={sigma}, padding_mode={self.padding_mode!r}, "
            f"spatial_dims={self.spatial_dims}"
        )
