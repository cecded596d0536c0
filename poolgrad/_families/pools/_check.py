"""The pools and resizes, and the ReLU in front of a pool."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._check.family import Family, Function
from poolgrad._families.relu._function import relu


def _both(op: str, *args: Any, **kwargs: Any) -> tuple[Function, Function]:
    ours, torchs = getattr(P, op), getattr(F, op)
    return lambda *xs: ours(*xs, *args, **kwargs), lambda *xs: torchs(*xs, *args, **kwargs)


def _blur_weight(x: Tensor) -> tuple[Tensor, ...]:
    taps = x.new_tensor([0.25, 0.5, 0.25])
    return (torch.outer(taps, taps).repeat(x.shape[1], 1, 1, 1),)


def _blur(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(F.pad(x, [1] * 4, mode="reflect"), weight.to(x), stride=2, groups=x.shape[1])


def _winners(x: Tensor) -> tuple[Tensor, ...]:
    larger = F.interpolate(x.float(), scale_factor=2)
    return (F.max_pool2d(torch.rand_like(larger), 2, return_indices=True)[1],)


def _any_indices(x: Tensor) -> tuple[Tensor, ...]:
    return (torch.randint_like(x, x[0, 0].numel(), dtype=torch.int64),)


def _scatter(x: Tensor, indices: Tensor) -> Tensor:
    planes = x.flatten(2)
    return torch.zeros_like(planes).scatter_add(2, indices.flatten(2), planes).view(x.shape)


FAMILIES = [
    Family("max 2x2/2", (64, 112, 112), *_both("max_pool2d", 2)),
    Family("max 3x3/2", (64, 112, 112), *_both("max_pool2d", 3, 2, 1)),
    Family("max 3x3/1", (256, 28, 28), *_both("max_pool2d", 3, 1, 1)),
    Family("max 5x5/1", (256, 20, 20), *_both("max_pool2d", 5, 1, 2), 2),
    Family("max 9x9/1", (256, 20, 20), *_both("max_pool2d", 9, 1, 4), 4),
    Family("max 1-D 4/4", (128, 4000), *_both("max_pool1d", 4)),
    Family("max 3-D 2/2", (32, 32, 32, 32), *_both("max_pool3d", 2)),
    Family("max dilated", (64, 56, 56), *_both("max_pool2d", 3, 2, 0, 2)),
    Family(
        "max reflected",
        (64, 56, 56),
        lambda x: P.max_pool2d(x, 3, 2, 1, padding_mode="reflect"),
        lambda x: F.max_pool2d(F.pad(x, [1] * 4, mode="reflect"), 3, 2),
    ),
    Family("max global", (256, 28, 28), *_both("adaptive_max_pool2d", 1)),
    Family("average 2x2/2", (128, 56, 56), *_both("avg_pool2d", 2)),
    Family("average 3x3/1", (64, 56, 56), *_both("avg_pool2d", 3, 1, 1, count_include_pad=False)),
    Family("average 60 to 6", (256, 60, 60), *_both("adaptive_avg_pool2d", 6)),
    Family("average global", (2048, 7, 7), *_both("adaptive_avg_pool2d", 1)),
    Family(
        "blur", (64, 56, 56), lambda x, _: P.blur_pool2d(x), _blur, 1, _blur_weight, torch.float64
    ),
    Family("nearest x2", (64, 50, 50), *_both("interpolate", None, 2), 4),
    Family("bilinear x2", (64, 64, 64), *_both("interpolate", None, 2, "bilinear"), 4),
    Family("bicubic x1.5", (64, 32, 32), *_both("interpolate", None, 1.5, "bicubic"), 4),
    Family("unpool 2x2/2", (64, 56, 56), *_both("max_unpool2d", 2), 4, _winners),
    Family(
        "scatter_indices",
        (64, 28, 28),
        lambda x, indices: P.scatter_indices(x, indices, x.shape[2:]),
        _scatter,
        4,
        _any_indices,
    ),
    Family("ReLU with bits", (64, 56, 56), lambda x: relu(x, False), torch.relu),
]
