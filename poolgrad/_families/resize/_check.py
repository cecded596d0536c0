"""The fused ops on resized scores."""

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._check.family import Family


def _fourfold(x: Tensor) -> list[int]:
    return [4 * size for size in x.shape[2:]]


def _enlarged(x: Tensor) -> Tensor:
    return F.interpolate(x, _fourfold(x), mode="bilinear")


def _classes(x: Tensor) -> tuple[Tensor, ...]:
    return (torch.randint(x.shape[1], (x.shape[0], *_fourfold(x)), device=x.device),)


FAMILIES = [
    Family(
        "resize argmax",
        (21, 48, 48),
        lambda x: P.interpolate_argmax(x, _fourfold(x), "bilinear"),
        lambda x: _enlarged(x).argmax(1),
        16,
    ),
    Family(
        "resize masks",
        (21, 48, 48),
        lambda x: P.interpolate_threshold(x, _fourfold(x), 0.5, "bilinear"),
        lambda x: _enlarged(x) > 0.5,
        16,
    ),
    Family(
        "resize loss",
        (21, 48, 48),
        lambda x, target: P.interpolate_cross_entropy(x, target, "bilinear", reduction="none"),
        lambda x, target: F.cross_entropy(_enlarged(x), target, reduction="none"),
        16,
        _classes,
    ),
]
