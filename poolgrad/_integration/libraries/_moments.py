"""SSIM's two maps, for the libraries' functions that return both."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad import functional


def _weights(size: int, sigma: float | None) -> Tensor:
    steps = torch.arange(size, dtype=torch.float32, device="cpu") - size // 2
    return torch.ones_like(steps) if sigma is None else (steps / sigma).square().div(-2).exp()


def ssim_and_contrast(
    images: Sequence[Tensor],
    sizes: Sequence[int],
    sigmas: Sequence[float] | None,
    constants: Sequence[Any],
    **padding: Any,
) -> tuple[Tensor, Tensor]:
    """Without `sigmas`, the window is a box. `constants` are C1 and C2."""
    rows = [_weights(size, sigmas[axis] if sigmas else None) for axis, size in enumerate(sizes)]
    mean_x, mean_y, variance_x, variance_y, covariance = functional.local_moments(
        *images, weights=rows, spatial_dims=len(rows), **padding
    )
    c1, c2 = constants
    contrast = (2 * covariance + c2) / (variance_x + variance_y + c2)
    luminance = (2 * mean_x * mean_y + c1) / (mean_x.square() + mean_y.square() + c1)
    return luminance * contrast, contrast
