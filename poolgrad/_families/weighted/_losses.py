"""SSIM and LNCC as modules, which are best at 0."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from poolgrad._core import _axes, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._families.weighted import _given
from poolgrad._families.weighted._given import Sigma
from poolgrad._families.weighted._similarities import (
    SCALE_WEIGHTS,
    check_settings,
    lncc,
    ms_ssim,
    ssim,
    total,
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
    """`1 - ssim(input, target, ...)`, to be minimised."""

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
    """`1 - ms_ssim(input, target, ...)`, to be minimised."""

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
    """`1 - lncc(input, target, ...)`, to be minimised. With zero padding it is MONAI's plus 1."""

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
        """One stored without `spatial_dims` pads with zeros if it has no mode."""
        super().__setstate__(state)
        if "spatial_dims" not in state:
            self.padding_mode = self.padding_mode or "zeros"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(lncc, input, target)
