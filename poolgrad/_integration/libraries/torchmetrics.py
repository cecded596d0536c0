"""torchmetrics' SSIM and MS-SSIM, where its functions and its metrics get each sample's value."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from poolgrad import losses
from poolgrad._integration.libraries import _checks, _moments
from poolgrad._integration.libraries._patch import Replacement

_REFLECTED: dict[str, Any] = {"padding": "same", "padding_mode": "reflect"}


def _window(x: Tensor, y: Tensor, is_gaussian: Any, sigma: Any, kernel_size: Any) -> Any:
    """The sizes and sigmas, with None for those of a box; or why the call is not ours."""
    if reason := _checks.why_not_pair(x, y, (2, 3)):
        return reason
    rank = x.dim() - 2
    given, sigmas = _checks.per_axis(kernel_size, rank), _checks.per_axis(sigma, rank)
    if (
        not _checks.are_sizes(given, rank)
        or len(sigmas) != rank
        or not _checks.are_positive(*sigmas)
    ):
        return _checks.UNUSUAL
    sizes = [2 * int(3.5 * width + 0.5) + 1 for width in sigmas] if is_gaussian else list(given)
    fits = all(0 < size // 2 < n for size, n in zip(sizes, x.shape[2:], strict=True))
    if not fits or sizes[2:] != list(given[2:]):  # A volume's last axis is padded by kernel_size.
        return _checks.UNUSUAL
    return sizes, sigmas if is_gaussian else None


@Replacement("torchmetrics.functional.image.ssim:_ssim_update", "63cdc34caa")
def _ssim(x: Tensor, y: Tensor, *arguments: Any) -> Any:
    is_gaussian, sigma, kernel_size, extent, k1, k2, with_map, with_contrast = arguments
    window = _window(x, y, is_gaussian, sigma, kernel_size)
    if isinstance(window, str):
        return window
    sizes, sigmas = window
    if extent is None:  # It has a gradient, which a change of scale keeps.
        spread = max(x.max() - x.min(), y.max() - y.min())
        if not _checks.are_positive(spread.item()):
            return "the images are flat, or not finite"
        x, y, extent = x / spread, y / spread, 1.0
    elif isinstance(extent, tuple):
        low, high = extent
        x, y, extent = x.clamp(low, high), y.clamp(low, high), high - low
    else:
        y = _checks.private(y, x)
    if not _checks.are_positive(extent, k1, k2) or (with_map and with_contrast):
        return _checks.UNUSUAL

    if with_contrast:
        constants = [(k * extent) ** 2 for k in (k1, k2)]
        values, contrast = _moments.ssim_and_contrast(
            (x, y), sizes, sigmas, constants, **_REFLECTED
        )
        inside = F.pad(contrast, [-(size // 2) for size in reversed(sizes) for _ in range(2)])
        return values.flatten(1).mean(1), inside.flatten(1).mean(1)
    options = {"k1": k1, "k2": k2, "spatial_dims": x.dim() - 2, **_REFLECTED}
    if not with_map:
        return losses.ssim(x, y, extent, sizes, sigmas, reduction="sample", **options)
    if reason := _checks.why_not_layout(x, y):
        return reason
    values = _checks.contiguous(
        losses.ssim(x, y, extent, sizes, sigmas, reduction="none", **options)
    )
    return values.flatten(1).mean(1), values


@Replacement("torchmetrics.functional.image.ssim:_multiscale_ssim_update", "6cf6beb331")
def _ms_ssim(x: Tensor, y: Tensor, *arguments: Any) -> Any:
    is_gaussian, sigma, kernel_size, extent, k1, k2, betas, normalize = arguments
    window = _window(x, y, is_gaussian, sigma, kernel_size)
    if isinstance(window, str):
        return window
    sizes, sigmas = window
    if normalize != "relu" or not _checks.are_positive(extent, k1, k2):
        return "poolgrad serves each scale on its own here"
    # The library has its own rule for the least size, and fails if it cannot pad the last scale.
    given, scales = _checks.per_axis(kernel_size, 2), len(betas)
    sides = zip(x.shape[-2:], given, strict=False)
    passes = all(n >= 2**scales and n // max(1, scales - 1) ** 2 >= size for n, size in sides)
    smallest = [n >> (scales - 1) for n in x.shape[2:]]
    if not passes or any(
        n < max(size // 2 + 1, 2) for n, size in zip(smallest, sizes, strict=True)
    ):
        return _checks.UNUSUAL
    y = _checks.private(y, x)
    options = {"k1": k1, "k2": k2, "spatial_dims": x.dim() - 2, "weights": betas, **_REFLECTED}
    return losses.ms_ssim(
        x, y, extent, sizes, sigmas, reduction="sample", convention="torchmetrics", **options
    )
