"""Weighted windows and local statistics."""

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad import losses
from poolgrad._check.family import Family


def _filtered(x: Tensor, row: Tensor) -> Tensor:
    """Each plane of an image, down and across, without padding."""
    weights = (row / row.sum()).to(x).expand(x.shape[1], 1, 1, -1)
    return F.conv2d(F.conv2d(x, weights.mT, groups=x.shape[1]), weights, groups=x.shape[1])


def _gaussian(size: int, sigma: float) -> Tensor:
    return torch.signal.windows.gaussian(size, std=sigma, dtype=torch.float64)


def _moments(x: Tensor, y: Tensor, row: Tensor) -> tuple[Tensor, ...]:
    y = y.to(x.dtype)
    mx, my, xx, yy, xy = _filtered(torch.cat([x, y, x * x, y * y, x * y]), row).chunk(5)
    return mx, my, xx - mx * mx, yy - my * my, xy - mx * my


def _ssim(x: Tensor, y: Tensor) -> Tensor:
    mx, my, vx, vy, cross = _moments(x, y, _gaussian(11, 1.5))
    c1, c2 = 0.08**2, 0.24**2
    return (2 * mx * my + c1) / (mx * mx + my * my + c1) * (2 * cross + c2) / (vx + vy + c2)


def _lncc(x: Tensor, y: Tensor) -> Tensor:
    y = y.to(x.dtype)
    terms = torch.cat([x, y, x * x, y * y, x * y])
    sums = [
        _filtered(F.pad(t, [4] * 4), torch.ones(9).double())
        for t in (terms, torch.ones_like(x[:1]))
    ]
    mx, my, xx, yy, xy = (sums[0] / sums[1]).chunk(5)
    return (xy - mx * my) ** 2 / ((xx - mx * mx) * (yy - my * my))


def _brighter(x: Tensor) -> tuple[Tensor, ...]:
    return (x + 1 + x.flip(-1) / 2,)


FAMILIES = [
    Family(
        "gaussian blur",
        (3, 64, 64),
        lambda x: P.gaussian_blur(x, 9, 2.0),
        lambda x: _filtered(F.pad(x, [4] * 4, "reflect"), _gaussian(9, 2.0)),
        wide=torch.float64,
    ),
    Family(
        "ssim",
        (3, 48, 48),
        lambda x, y: losses.ssim(x, y, 8.0, reduction="none"),
        _ssim,
        5,
        _brighter,
        torch.float64,
    ),
    Family(
        "lncc",
        (3, 48, 48),
        lambda x, y: losses.lncc(x, y, reduction="none"),
        _lncc,
        5,
        _brighter,
        torch.float64,
    ),
]
