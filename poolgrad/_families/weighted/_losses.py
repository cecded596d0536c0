"""SSIM and LNCC as modules, which are best at 0."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from poolgrad._core import _axes, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._families.pools._primitives import total
from poolgrad._families.weighted import _given
from poolgrad._families.weighted._given import Sigma
from poolgrad._families.weighted._similarities import (
    SCALE_WEIGHTS,
    check_settings,
    lncc,
    ms_ssim,
    ssim,
)

__all__ = ["LNCCLoss", "MSSSIMLoss", "SSIMLoss"]


class _Dissimilarity(_axes.Batched):
    """One minus a similarity, whose settings are the attributes."""

    reduction: str

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        check_settings(type(self).__name__, settings)
        self._names = tuple(name for name in settings if name != "spatial_dims")
        for name, value in settings.items():
            setattr(self, name, value)

    def _one_minus(self, similarity: Any, input: Tensor, target: Tensor) -> Tensor:
        settings = {name: getattr(self, name) for name in self._names}
        settings["spatial_dims"] = self._spatial_dims_of(input)
        if self._counts_axes and _inputs.is_local(input):  # It also compares integers with floats.
            input, target = _given.alike(similarity.__name__, input, "target", target)
        if self.reduction.lower() != "sum":
            return 1 - similarity(input, target, **settings)
        return total(1 - similarity(input, target, **{**settings, "reduction": "none"}))

    def extra_repr(self) -> str:
        names = (*self._names, "spatial_dims")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class SSIMLoss(_Dissimilarity):
    """One minus the structural similarity (SSIM) of two images: a loss to minimise. 0 is best.

    Args:
        data_range: The span of the possible values. By default it is 1 for floats and bools, and
            the dtype's range for unsigned integers. Signed integers need it.
        kernel_size: The window's odd size: one int, or one per axis.
        sigma: The Gaussian window's standard deviation, or None for a box window.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.
        reduction: `"mean"` or `"sum"` over all windows, `"sample"` for the mean of each sample, or
            `"none"`.
        k1: `(k1 * data_range) ** 2` is added to the terms that compare means.
        k2: `(k2 * data_range) ** 2` is added to the terms that compare variances.
        correction: 1 for sample variances, as in scikit-image; 0 for population variances.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Shape:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions.
        target: The input's shape.
        output: A scalar; `(N,)` with `reduction="sample"`; or `(N, C, *spatial_out)` with `"none"`.

    Example:
        >>> from poolgrad.losses import SSIMLoss
        >>> x = torch.linspace(0, 1, 256).view(1, 1, 16, 16)
        >>> SSIMLoss()(x / 2, x)
        tensor(0.3479)
    """

    def __init__(
        self,
        data_range: float | None = None,
        kernel_size: Ints = 11,
        sigma: Sigma | None = 1.5,
        padding: Padding = "valid",
        padding_mode: str | None = None,
        reduction: str = "mean",
        *,
        k1: float = 0.01,
        k2: float = 0.03,
        correction: int = 0,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__(
            data_range=data_range,
            kernel_size=kernel_size,
            sigma=sigma,
            padding=padding,
            padding_mode=padding_mode,
            reduction=reduction,
            k1=k1,
            k2=k2,
            correction=correction,
            spatial_dims=spatial_dims,
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(ssim, input, target)


class MSSSIMLoss(_Dissimilarity):
    """One minus the multi-scale structural similarity of two images. 0 is best.

    Args:
        data_range: The span of the possible values. By default it is 1 for floats and bools, and
            the dtype's range for unsigned integers. Signed integers need it.
        kernel_size: The window's odd size: one int, or one per axis.
        sigma: The Gaussian window's standard deviation, or None for a box window.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.
        reduction: `"mean"` or `"sum"` over samples and channels, `"sample"` for the mean of each
            sample, or `"none"`.
        weights: A positive exponent for each scale, the finest first. Each scale halves the images.
        k1: `(k1 * data_range) ** 2` is added to the terms that compare means.
        k2: `(k2 * data_range) ** 2` is added to the terms that compare variances.
        convention: `"pytorch-msssim"`, or `"torchmetrics"`, which drops the last pixel of an odd
            axis, pads only the last scale, and averages the channels at each scale.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Shape:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions. The default settings need at
            least 161 pixels along each.
        target: The input's shape.
        output: A scalar; `(N,)` with `reduction="sample"`; or `(N, C)` with `"none"`, which is
            `(N, 1)` in the `"torchmetrics"` convention.
    """

    def __init__(
        self,
        data_range: float | None = None,
        kernel_size: Ints = 11,
        sigma: Sigma | None = 1.5,
        padding: Padding = "valid",
        padding_mode: str | None = None,
        reduction: str = "mean",
        *,
        weights: Sequence[float] = SCALE_WEIGHTS,
        k1: float = 0.01,
        k2: float = 0.03,
        convention: str = "pytorch-msssim",
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__(
            data_range=data_range,
            kernel_size=kernel_size,
            sigma=sigma,
            padding=padding,
            padding_mode=padding_mode,
            reduction=reduction,
            weights=weights,
            k1=k1,
            k2=k2,
            convention=convention,
            spatial_dims=spatial_dims,
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(ms_ssim, input, target)


class LNCCLoss(_Dissimilarity):
    """One minus the squared local correlation of two images: a loss for registration. 0 is best.

    With `padding_mode="zeros"`, it is MONAI's `LocalNormalizedCrossCorrelationLoss` plus 1.

    Args:
        kernel_size: The box window's odd size: one int, or one per axis.
        eps: The least that a window's sum of squared deviations counts as.
        reduction: `"mean"` or `"sum"` over all windows, `"sample"` for the mean of each sample, or
            `"none"`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Shape:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions.
        target: The input's shape.
        output: A scalar; `(N,)` with `reduction="sample"`; or `(N, C, *spatial_out)` with `"none"`.
    """

    padding_mode: str | None

    def __init__(
        self,
        kernel_size: Ints = 9,
        eps: float = 1e-5,
        reduction: str = "mean",
        *,
        padding: Padding = "same",
        padding_mode: str | None = None,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            eps=eps,
            reduction=reduction,
            padding=padding,
            padding_mode=padding_mode,
            spatial_dims=spatial_dims,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A module that was pickled without `spatial_dims` pads with zeros if it has no mode."""
        super().__setstate__(state)
        if "spatial_dims" not in state:
            self.padding_mode = self.padding_mode or "zeros"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(lncc, input, target)
