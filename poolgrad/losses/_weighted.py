"""SSIM and LNCC as modules, which are best at 0."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._weighted_arguments import Sigma
from poolgrad.losses._weighted_similarities import (
    SCALE_WEIGHTS,
    check_settings,
    lncc,
    ms_ssim,
    ssim,
    total,
)


class _Dissimilarity(nn.Module):
    """One minus a similarity, whose settings are the attributes."""

    reduction: str

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        check_settings(type(self).__name__, settings)
        self._names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _one_minus(self, similarity: Any, input: Tensor, target: Tensor) -> Tensor:
        settings = {name: getattr(self, name) for name in self._names}
        if self.reduction.lower() != "sum":
            return 1 - similarity(input, target, **settings)
        return total(1 - similarity(input, target, **{**settings, "reduction": "none"}))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._names)


class SSIMLoss(_Dissimilarity):
    """`1 - ssim(input, target, ...)`, to be minimised."""

    def __init__(
        self,
        data_range: float = 1.0,
        kernel_size: Ints = 11,
        sigma: Sigma | None = 1.5,
        padding: Padding = "valid",
        padding_mode: str | None = None,
        reduction: str = "mean",
        *,
        k1: float = 0.01,
        k2: float = 0.03,
        correction: int = 0,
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
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(ssim, input, target)


class MSSSIMLoss(_Dissimilarity):
    """`1 - ms_ssim(input, target, ...)`, to be minimised."""

    def __init__(
        self,
        data_range: float = 1.0,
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
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(ms_ssim, input, target)


class LNCCLoss(_Dissimilarity):
    """`1 - lncc(input, target, ...)`, to be minimised. Its mean is MONAI's loss plus 1."""

    def __init__(
        self,
        kernel_size: Ints = 9,
        eps: float = 1e-5,
        reduction: str = "mean",
        *,
        padding: Padding = "same",
        padding_mode: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            eps=eps,
            reduction=reduction,
            padding=padding,
            padding_mode=padding_mode,
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._one_minus(lncc, input, target)
