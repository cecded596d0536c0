"""Samples of weighted windows and local statistics."""

import functools

import torch
from torch import Tensor

import poolgrad.functional as P
from poolgrad import losses
from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._samples import (
    IMAGE,
    LEADING,
    LINE,
    TUNED,
    WIDE,
    Draw,
    FirstUse,
    Results,
    Sample,
    Timed,
    quick,
    sliding,
)


def _pair(draw: Draw, windows: list[int]) -> list[torch.Tensor]:
    """Of two channels, which the tiles take in either layout."""
    shape = (1, *_geometry.input_sizes(windows), 2)
    return [draw(_geometry.input_sizes(windows), -4, 4, shape=shape) for _ in range(2)]


def _weights(x: torch.Tensor, windows: list[int]) -> torch.Tensor:
    """Equal weights. In float16 and bfloat16 they must be a power of two, for exact sums."""
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    weights = [1 / size for size in _geometry.kernel_sizes(windows) for _ in range(size)]
    return torch.tensor(weights, dtype=dtype, device="cpu").to(x.device)


def _pools(draw: Draw, windows: list[int], last: bool) -> Results:
    x, _ = _pair(draw, windows)
    arguments = (_weights(x, windows), windows, last)
    pooled = run_kernel("weighted_pool", x, *arguments, "reflect", False)
    return {
        "forward": pooled,
        "backward": run_kernel("weighted_pool", pooled, *arguments, "zeros", True),
        "folded backward": run_kernel("weighted_pool", pooled, *arguments, "reflect", True),
    }


def _pools_by_sample(draw: Draw, windows: list[int], last: bool) -> Results:
    sizes, count = _geometry.input_sizes(windows), sum(_geometry.kernel_sizes(windows))
    x, weights = draw(sizes, -4, 4), draw((), -1, 2, shape=(LEADING[0], count), dtype=torch.float32)
    return {"forward": run_kernel("weighted_pool", x, weights, windows, last, "reflect", False)}


def _moments(draw: Draw, windows: list[int], last: bool) -> Results:
    x, y = _pair(draw, windows)
    window = (_weights(x, windows), windows, last, "")
    mean, variance = run_kernel("local_variance", x, *window)
    pair, ssim = (x, y, window[0]), (*window[1:], "ssim", [1.0, 1.0], True, False)
    clipped = (windows, last, "inside", "lncc", [0.01], False)
    value, gradient, _ = run_kernel("local_similarity_gradients", *pair, variance, *ssim)
    return {
        "variance": variance,
        "correlation": run_kernel("local_similarity", x, y, *window, "lncc", [0.01], False),
        "clipped correlation": run_kernel("local_similarity", *pair, *clipped),
        "similarity": value,
        "gradient": gradient,
        "moments' gradient": run_kernel("local_moments_backward", mean, mean, mean, x, y, *window),
    }


def _lags(draw: Draw, windows: list[int], last: bool) -> Results:
    x, grad = draw(_geometry.input_sizes(windows), -4, 4), draw(_geometry.output_sizes(windows))
    return {"gradient": run_kernel("weighted_pool_lags", grad, x, windows, last, "reflect", 0)}


def _weighted_pool(x: Tensor) -> Tensor:
    """Its weights are made of the input, so that theirs is among its derivatives."""
    rows = (x.sum((0, 1, 2))[:3] / 19).cos(), (x.sum((0, 1, 3))[:2] / 19).sin()
    return P.weighted_pool(x, rows, (1, 2), 1, padding_mode="reflect")


def _local_moments(x: Tensor) -> Tensor:
    weights = [torch.arange(1, size + 1, device=x.device) for size in (2, 3)]
    own = P.local_moments(x, weights=weights, padding="same", padding_mode="replicate")
    joint = P.local_moments(x, x.flip(-1).sin(), weights=weights, padding="same")
    return torch.cat([*own, *joint], 1)


def _brighter(x: Tensor) -> tuple[Tensor]:
    return (x + 1 + x.flip(-1) / 2,)


def _ms_ssim(x: Tensor, y: Tensor) -> Tensor:
    return losses.ms_ssim(x, y, 8.0, 3, weights=(0.4, 0.6))


_similarity = functools.partial(
    quick, operands=_brighter, timed=Timed((3, 48, 48), 5, torch.float64)
)

SAMPLES = [
    Sample(
        "weighted_pool",
        (1, 1, 2, 3),
        _weighted_pool,
        first_use=[
            FirstUse("weighted image", _pools, sliding([9, 15], 2, 1, 1)),
            FirstUse("reflected image", _pools, sliding([9, 15], 3, 1, 1), TUNED[:1]),
            FirstUse("weighted strip", _pools, sliding([37, 41], 19, 1, 9), TUNED[:1]),
            FirstUse("weighted volume", _pools, sliding([2, 9, 15], 2, 1, 1), TUNED[:1]),
            FirstUse("weighted signal", _pools, sliding([20], 8, 1, 3), WIDE),
            FirstUse("weights of a pool", _lags, sliding([9], 3, 2, 1), WIDE),
        ],
    ),
    Sample("gaussian_blur", LINE, lambda x: P.gaussian_blur(x, (5,), 1.2)),
    Sample(
        "a sigma for each sample",
        LINE,
        lambda x: P.gaussian_blur(x, 3, x[:, 0, :1].sigmoid() + 0.5, spatial_dims=1),
        first_use=[
            FirstUse("weights of samples", _pools_by_sample, sliding([5, 6], 3, 1, 1), TUNED[:1])
        ],
    ),
    quick(
        "9x9 Gaussian", (2, 2, 6, 7), lambda x: P.gaussian_blur(x, 9, 2.0), timed=Timed((3, 64, 64))
    ),
    Sample(
        "local_moments",
        (1, 2, 3, 4),
        _local_moments,
        first_use=[
            FirstUse("moments of an image", _moments, sliding([9, 15], 2, 1, 1), TUNED[:2]),
            FirstUse("moments of strips", _moments, sliding([37, 35], 5, 1, 2), TUNED[:1]),
            FirstUse("moments of a volume", _moments, sliding([2, 9, 15], 2, 1, 1), TUNED[:1]),
            FirstUse("moments in stages", _moments, sliding([9, 7], 8, 1, 3), WIDE),
        ],
    ),
    Sample(
        "ssim",
        (2, 1, 3, 4),
        lambda x: losses.ssim(x, x.flip(-1).sin(), 30.0, 3, 1.0, "same", "reflect", "sample"),
    ),
    Sample("lncc", (1, 1, 2, 3, 3), lambda x: losses.lncc(x, x.cos(), 3, reduction="none")),
    _similarity(
        "11x11 SSIM", (1, 2, 12, 13), lambda x, y: losses.ssim(x, y, 8.0, reduction="none")
    ),
    _similarity("9x9 LNCC", IMAGE, lambda x, y: losses.lncc(x, y, reduction="none")),
    quick("ms_ssim", (1, 2, 8, 9), _ms_ssim, _brighter),
]
