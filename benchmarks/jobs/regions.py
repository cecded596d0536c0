"""Boxes and deformable convolution, beside torchvision."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import poolgrad.functional as P
from jobs.job import LAST, Function, Job, by, for_gpu


def _proposals(shape: tuple[int, ...], count: int) -> list[Tensor]:
    """Boxes of 4 cells to half the map a side, in sixteenths of a cell.

    They are integers, since the suite would round floats to its dtype.
    """
    extent = torch.tensor([shape[3], shape[2]])
    sides = 4 + torch.rand(count, 2) * (extent / 2 - 4)
    low = torch.rand(count, 2) * (extent - sides)
    corners = (16 * torch.cat([low, low + sides], 1)).long()
    return [torch.randn(shape), torch.cat([torch.randint(shape[0], (count, 1)), corners], 1)]


def _torchvision(name: str) -> Function:
    return getattr(import_module("torchvision.ops"), name)


def _boxes(job: str, shape: tuple[int, ...], count: int, size: int, **settings: Any) -> Job:
    name = "roi_align" if job.startswith("roi-align") else "roi_pool"

    def calling(function: Function, own_type: bool) -> Function:
        return lambda x, boxes: function(
            x, boxes.to(x.dtype if own_type else torch.float32), size, 1 / 16, **settings
        )

    return Job(
        job,
        f"{name}, {count} boxes to {size}x{size}, {by(shape)}",
        partial(_proposals, shape, count),
        calling(getattr(P, name), False),
        lambda: calling(_torchvision(name), True),
        targets=(8, 0.9) if name == "roi_align" else None,
    )


def _deformable(job: str, shape: tuple[int, ...]) -> Job:
    def inputs() -> list[Tensor]:
        batch, channels, *sizes = shape
        weight = torch.randn(channels, channels, 3, 3) / channels
        offset, mask = torch.randn(batch, 18, *sizes), torch.rand(batch, 9, *sizes)
        return [torch.randn(shape), offset, weight, mask]

    def training(function: Function) -> Callable[..., Tensor]:
        """The suite asks for the first input's gradient alone, so the others depend on that."""

        def call(x: Tensor, *others: Tensor) -> Tensor:
            offset, weight, mask = [tensor + 0 * x[0, 0, 0, 0] for tensor in others]
            return function(x, offset, weight, padding=1, mask=mask)

        return call

    return Job(
        job,
        f"deform_conv2d, 3x3 with a mask, {by(shape)}",
        inputs,
        training(P.deform_conv2d),
        lambda: training(_torchvision("deform_conv2d")),
    )


JOBS = [
    _boxes("roi-align", (2, 256, 128, 128), 512, 7, sampling_ratio=2),
    _boxes("roi-align-odd", (3, 171, 101, 149), 391, 9, sampling_ratio=2, aligned=True),
    _boxes("roi-pool", (2, 256, 64, 64), 512, 7),
    _deformable("deform-conv", (2, 128, 64, 64)),
]

_FEATURES = (2, 256, 200, 304)

SHORTLIST = ["roi-align-7"]
GPU_JOBS = [
    for_gpu(_boxes("roi-align-7", _FEATURES, 1024, 7, sampling_ratio=2)),
    for_gpu(_boxes("roi-align-14", _FEATURES, 256, 14, sampling_ratio=2)),
    for_gpu(_boxes("roi-align-7-last", _FEATURES, 1024, 7, sampling_ratio=2), LAST),
    for_gpu(_deformable("deform", (8, 256, 64, 64))),
]
