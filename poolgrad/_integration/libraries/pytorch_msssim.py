"""pytorch-msssim's SSIM and MS-SSIM. Its modules call the two functions."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgrad import losses
from poolgrad._integration.libraries import _checks
from poolgrad._integration.libraries._patch import Replacement

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def _sigma_of(win: Any, images: Tensor) -> float | None:
    """The modules pass their weights, a row for each channel. None if those are no Gaussian's."""
    if not isinstance(win, Tensor) or not win.is_cpu or win.requires_grad:
        return None
    size, shape = win.shape[-1], (images.shape[1], *[1] * (images.dim() - 2))
    if win.shape[:-1] != shape or size < 3:
        return None
    rows = win.flatten(1).tolist()
    if not 0 < (ratio := rows[0][size // 2 - 1] / (rows[0][size // 2] or math.nan)) < 1:
        return None
    terms = [ratio ** ((i - size // 2) ** 2) for i in range(size)]
    total = math.fsum(terms)
    pairs = (pair for row in rows for pair in zip(row, terms, strict=True))
    is_gaussian = all(abs(weight - term / total) < 2e-7 for weight, term in pairs)
    return math.sqrt(-0.5 / math.log(ratio)) if is_gaussian else None


def _options(x: Tensor, y: Tensor, data_range: Any, size: Any, sigma: Any, win: Any, k: Any) -> Any:
    """The keywords for our function, or why the call is not ours."""
    if reason := _checks.why_not_pair(x, y, (2, 3)):
        return reason
    if win is not None:
        size, sigma = win.shape[-1], _sigma_of(win, x)
        if sigma is None:
            return "the window is not a Gaussian on the CPU"
    if not _checks.are_sizes([size], 1) or not _checks.are_positive(data_range, sigma, *k):
        return _checks.UNUSUAL
    if min(x.shape[2:]) < max(size, 2):
        return "the library skips an axis that is shorter than the window"
    k1, k2 = k
    window = {"kernel_size": size, "sigma": sigma, "spatial_dims": x.dim() - 2}
    return {"data_range": data_range, "k1": k1, "k2": k2, **window}


@Replacement("pytorch_msssim.ssim:ssim", "86c5f8a2e1")
def _ssim(x: Tensor, y: Tensor, data_range: Any, size_average: Any, *rest: Any) -> Any:
    *settings, nonnegative = rest
    options = _options(x, y, data_range, *settings)
    if isinstance(options, str):
        return options
    if not nonnegative:
        return losses.ssim(x, y, reduction="mean" if size_average else "sample", **options)
    first, second = [images.flatten(0, 1).unsqueeze(1) for images in (x, y)]
    values = torch.relu(losses.ssim(first, second, reduction="sample", **options)).view(x.shape[:2])
    return values.mean() if size_average else values.mean(1)


@Replacement("pytorch_msssim.ssim:ms_ssim", "7f828945c2")
def _ms_ssim(x: Tensor, y: Tensor, data_range: Any, size_average: Any, *rest: Any) -> Any:
    size, sigma, win, weights, k = rest
    options = _options(x, y, data_range, size, sigma, win, k)
    if isinstance(options, str):
        return options
    if min(x.shape[-2:]) <= (options["kernel_size"] - 1) * 16:  # however few the scales are
        return _checks.UNUSUAL
    options["weights"] = _SCALE_WEIGHTS if weights is None else weights
    return losses.ms_ssim(x, y, reduction="mean" if size_average else "sample", **options)
