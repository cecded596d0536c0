"""Weighted windows by their definitions, in float64. Moments take two passes over each window."""

import functools

import numpy as np
import torch
import torch.nn.functional as F

NUMPYS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}

KERNELS = [
    *[
        f"{op}.{kind}"
        for op in ("weighted_pool", "local_moments", "local_gradient")
        for kind in ("tiles", "any", "reference")
    ],
    "weighted_pool.direct",
    "local_moments.shifted",
    "local_gradient.shifted",
    "weighted_lags.direct",
    "weighted_lags.any",
    "weighted_lags.reference",
    "weighted_scales.any",
    "weighted_scales.reference",
]


def padded(x, padding, mode):
    """By a (low, high) pair for each axis. NumPy reflects and wraps as often as is needed."""
    x, rank = x.double(), len(padding)
    if mode in (None, "zeros", "inside"):
        return F.pad(x, [side for pair in reversed(padding) for side in pair])
    for axis, pair in enumerate(padding, -rank):
        sources = np.pad(np.arange(x.shape[axis]), pair, NUMPYS[mode])
        x = x.index_select(axis, torch.from_numpy(sources))
    return x


def windows(x, kernel, padding, mode):
    """With the taps on one more axis."""
    x = padded(x, padding, mode)
    for size in kernel:
        x = x.unfold(-len(kernel), size, 1)
    return x.flatten(-len(kernel))


def outer(rows):
    return functools.reduce(lambda a, b: a[..., None] * b, [r.double() for r in rows]).flatten()


def pool(x, rows, padding, mode=None, stride=None, dilation=None):
    x, ones = padded(x, padding, mode), [1] * len(rows)
    for axis, row, s, d in zip(
        range(-len(rows), 0), rows, stride or ones, dilation or ones, strict=True
    ):
        x = x.unfold(axis, (len(row) - 1) * d + 1, s)[..., ::d] @ row.double()
    return x


def counted(x, rows, padding, mode):
    """For each tap of each window, 1 if it counts. With "inside", those in the padding do not."""
    ones, kernel = torch.ones(x.shape[-len(rows) :]), [len(row) for row in rows]
    return windows(ones, kernel, padding, "zeros" if mode == "inside" else "replicate")


def moments(x, y, rows, padding, mode=None):
    """Both means, both variances, and the covariance."""
    weights = outer(rows) * counted(x, rows, padding, mode)
    weights = weights / weights.sum(-1, keepdim=True)
    border = "replicate" if mode == "inside" else mode
    x, y = [windows(t, [len(row) for row in rows], padding, border) for t in (x, y)]
    # Less one of its own taps, a flat window is exactly zero.
    dx, dy = [t - t[..., :1].detach() for t in (x, y)]
    dx, dy = [d - (d * weights).sum(-1, keepdim=True) for d in (dx, dy)]
    return [(t * weights).sum(-1) for t in (x, y, dx * dx, dy * dy, dx * dy)]


def ssim(x, y, rows, padding, mode=None, c1=1e-4, c2=9e-4, means=True):
    mx, my, vx, vy, cross = moments(x, y, rows, padding, mode)
    luminance = (2 * mx * my + c1) / (mx * mx + my * my + c1) if means else 1
    return luminance * (2 * cross + c2) / (vx + vy + c2)


def lncc(x, y, rows, padding, mode=None, least=1e-8):
    _, _, vx, vy, cross = moments(x, y, rows, padding, mode)
    least = least / (counted(x, rows, padding, mode) @ (outer(rows) / outer(rows).sum()))
    return cross * cross / (vx.clamp(min=least) * vy.clamp(min=least))


def gaussian(size, sigma):
    weights = torch.exp(-((torch.arange(size).double() - size // 2) ** 2) / (2 * sigma**2))
    return weights / weights.sum()
