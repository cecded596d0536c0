"""Morphology."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad import morphology
from poolgrad._check.family import Family


def _disk(x: Tensor) -> tuple[Tensor, ...]:
    return (morphology.disk(2, device=x.device),)


def _disk_and_weight(x: Tensor) -> tuple[Tensor, ...]:
    return *_disk(x), torch.randint(-8, 8, (5, 5), device=x.device) / 8


def _dilation(x: Tensor, footprint: Tensor, weight: Tensor | None = None) -> Tensor:
    """For odd sizes. As in poolgrad, `max` takes the first of equal taps."""
    height, width = footprint.shape
    padded = F.pad(x, [width // 2] * 2 + [height // 2] * 2, value=-math.inf)
    addend = torch.where(footprint, 0 if weight is None else weight, -math.inf).flip(0, 1)
    taps = padded.unfold(2, height, 1).unfold(3, width, 1) + addend
    return taps.flatten(-2).max(-1).values


def _skeleton(x: Tensor) -> Tensor:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    cross, skeleton = morphology.cross(device=x.device), torch.zeros_like(x)
    for _ in range(3):
        eroded = -_dilation(-x, cross)
        ridge = (x - F.max_pool2d(eroded, 3, 1, 1)).relu()
        x, skeleton = eroded, skeleton + (ridge - skeleton * ridge).relu()
    return skeleton


FAMILIES = [
    Family("disk dilation", (4, 64, 64), morphology.dilation, _dilation, 16, _disk),
    Family(
        "grey dilation",
        (4, 64, 64),
        lambda x, footprint, weight: morphology.dilation(x, footprint, weight=weight),
        _dilation,
        16,
        _disk_and_weight,
    ),
    Family(
        "soft skeleton",
        (4, 64, 64),
        lambda x: morphology.soft_skeleton(x / 8, 2),
        lambda x: _skeleton(x / 8),
        16,
    ),
]
