"""Weighted windows and local statistics."""

import torch

from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import TUNED, Draw, Family, Results, sliding


def _pair(draw: Draw, windows: list[int]) -> list[torch.Tensor]:
    """Of two channels, which the tiles take in either layout."""
    shape = (1, *_geometry.input_sizes(windows), 2)
    return [draw(_geometry.input_sizes(windows), -4, 4, shape=shape) for _ in range(2)]


def _weights(x: torch.Tensor, windows: list[int]) -> torch.Tensor:
    """They are equal. In halves they must be a power of two, so that sums are exact."""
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


_FLOAT, _WIDE = TUNED[:1], (torch.float32, torch.float64)

FAMILIES: list[Family] = [
    ("weighted image", _pools, sliding([9, 15], 2, 1, 1), TUNED),
    ("reflected image", _pools, sliding([9, 15], 3, 1, 1), _FLOAT),
    ("weighted strip", _pools, sliding([37, 41], 19, 1, 9), _FLOAT),
    ("weighted volume", _pools, sliding([2, 9, 15], 2, 1, 1), _FLOAT),
    ("weighted signal", _pools, sliding([20], 8, 1, 3), _WIDE),
    ("moments of an image", _moments, sliding([9, 15], 2, 1, 1), TUNED[:2]),
    ("moments of strips", _moments, sliding([37, 35], 5, 1, 2), _FLOAT),
    ("moments of a volume", _moments, sliding([2, 9, 15], 2, 1, 1), _FLOAT),
    ("moments in stages", _moments, sliding([9, 7], 8, 1, 3), _WIDE),
    ("weights of a pool", _lags, sliding([9], 3, 2, 1), _WIDE),
]
