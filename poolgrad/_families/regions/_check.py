"""Boxes, against pools of crops, and deformable convolution, against dense products."""

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._check.family import Family

# The top and the left of squares in each image, which overlap.
_CORNERS, _SIDE = [(0, 0), (3, 9), (11, 5), (4, 4)], 28


def _boxes(x: Tensor) -> tuple[Tensor, ...]:
    rows = [[n, w, h, w + _SIDE, h + _SIDE] for h, w in _CORNERS for n in range(x.shape[0])]
    return (torch.tensor(rows, dtype=torch.float32, device=x.device),)


def _crops(x: Tensor, side: int) -> Tensor:
    return torch.cat([x[..., h : h + side, w : w + side] for h, w in _CORNERS])


def _offsets_and_weight(x: Tensor) -> tuple[Tensor, ...]:
    """In numbers that every dtype holds."""
    offsets = torch.randint(-16, 16, (x.shape[0], 18, *x.shape[2:]), device=x.device) / 8
    return offsets, torch.randint(-8, 8, (x.shape[1], x.shape[1], 3, 3), device=x.device) / 8


def _sampled(x: Tensor, offsets: Tensor, weight: Tensor) -> Tensor:
    """For squares: each tap weighs all the rows and all the columns."""
    cells = torch.arange(x.shape[2], device=x.device).to(x.dtype)
    result = torch.zeros_like(x)
    for tap, (down, across) in enumerate(
        offsets.to(x.dtype).unflatten(1, (9, 2)).permute(1, 2, 0, 3, 4)
    ):
        h, w = cells[:, None] + (tap // 3 - 1) + down, cells + (tap % 3 - 1) + across
        rows, columns = [(1 - (at[..., None] - cells).abs()).clamp(min=0) for at in (h, w)]
        taps = torch.einsum("ncyx,nijy,nijx->ncij", x, rows, columns)
        result = result + torch.einsum("oc,ncij->noij", weight.flatten(2)[..., tap].to(x), taps)
    return result


FAMILIES = [
    Family(
        "roi align",
        (32, 40, 40),
        lambda x, boxes: P.roi_align(x, boxes, 7, aligned=True),
        lambda x, _: F.avg_pool2d(_crops(x, _SIDE), 4),
        2,
        _boxes,
    ),
    Family(
        "roi pool",
        (32, 40, 40),
        lambda x, boxes: P.roi_pool(x, boxes, 4),
        lambda x, _: F.adaptive_max_pool2d(_crops(x, _SIDE + 1), 4),
        2,
        _boxes,
    ),
    Family(
        "deformable conv",
        (16, 12, 12),
        lambda x, offsets, weight: P.deform_conv2d(x, offsets, weight.to(x.dtype), padding=1),
        _sampled,
        64,
        _offsets_and_weight,
    ),
]
