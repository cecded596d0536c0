"""Medians and quantiles."""

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._check.family import Family


def _unfolded(x: Tensor, q: float, side: int, stride: int) -> Tensor:
    """With a reflected border. Of the taps that tie, torch's own selections may take any."""
    padded = F.pad(x, [side // 2] * 4, "reflect")
    taps = padded.unfold(2, side, stride).unfold(3, side, stride).flatten(-2)
    values = taps.detach().kthvalue(int(q * (side * side - 1)) + 1, keepdim=True).values
    return taps.gather(-1, (taps == values).to(torch.uint8).argmax(-1, keepdim=True)).squeeze(-1)


def _family(name: str, q: float, side: int, stride: int) -> Family:
    return Family(
        name,
        (3, 48, 48),
        lambda x: P.quantile_pool2d(x, q, side, stride, side // 2, padding_mode="reflect"),
        lambda x: _unfolded(x, q, side, stride),
        side * side // stride**2,
    )


FAMILIES = [
    _family("median 3x3", 0.5, 3, 1),
    _family("quantile 7x7", 0.25, 7, 1),
    _family("median 3x3/2", 0.5, 3, 2),
]
