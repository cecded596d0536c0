"""Medians, quantiles and modes."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from jobs.job import PLAIN, Function, Job, by, for_gpu


def _distinct(shape: tuple[int, ...]) -> list[Tensor]:
    """Where taps tie, timm gives the gradient to another of them."""
    count = math.prod(shape)
    return [((torch.randperm(count) - count // 2) * 2.0**-20).view(shape)]


def _timm(side: int) -> Function:
    from timm.layers.median_pool import MedianPool2d

    module: Function = MedianPool2d(side, same=True)
    return module


def _opencv(side: int, x: Tensor) -> Callable[[], object]:
    import cv2

    planes = list(x.flatten(0, 1).numpy())
    return lambda: [cv2.medianBlur(plane, side) for plane in planes]


def _median(name: str, shape: tuple[int, ...], side: int, leaner: float) -> Job:
    return Job(
        name,
        f"{side}x{side} median filter, {by(shape)}",
        partial(_distinct, shape),
        partial(
            P.median_pool2d, kernel_size=side, stride=1, padding="same", padding_mode="reflect"
        ),
        partial(_timm, side),
        targets=(30, leaner),
        rivals={"OpenCV": partial(_opencv, side)},
    )


def _unfolded(side: int, x: Tensor) -> Tensor:
    rank = x.dim() - 2
    x = F.pad(x, [side // 2] * 2 * rank, "reflect")
    for axis in range(2, 2 + rank):
        x = x.unfold(axis, side, 1)
    return x.flatten(-rank).median(-1).values


def _cupy(side: int, x: Tensor) -> Callable[[], object]:
    import cupy
    from cupyx.scipy.ndimage import median_filter

    size = (1, 1, *[side] * (x.dim() - 2))
    return partial(median_filter, cupy.from_dlpack(x), size, mode="mirror")


def _gpu_median(name: str, shape: tuple[int, ...], side: int, backward: bool = True) -> Job:
    rank = len(shape) - 2
    median = getattr(P, f"median_pool{rank}d")
    job = Job(
        name,
        f"{by((side,) * rank)} median filter, {by(shape)}",
        partial(_distinct, shape),
        partial(median, kernel_size=side, stride=1, padding="same", padding_mode="reflect"),
        lambda: partial(_unfolded, side),
        backward=backward,
        rivals={"CuPy": partial(_cupy, side)},
    )
    return for_gpu(job)


def _unfolded_mode(side: int, stride: int, x: Tensor) -> Tensor:
    return x.unfold(2, side, stride).unfold(3, side, stride).flatten(-2).mode(-1).values


def _labels(shape: tuple[int, ...]) -> list[Tensor]:
    """Patches of 19 classes, with a tenth of the pixels wrong."""
    patches = F.interpolate(torch.randint(19, (*shape[:2], 23, 23)).float(), shape[2:]).long()
    return [patches.where(torch.rand(shape) > 0.1, torch.randint(19, shape))]


def _mode(name: str, shape: tuple[int, ...], side: int, stride: int) -> Job:
    return Job(
        name,
        f"{side}x{side} mode of labels at stride {stride}, {by(shape)}",
        partial(_labels, shape),
        partial(P.mode_pool2d, kernel_size=side, stride=stride),
        lambda: partial(_unfolded_mode, side, stride),
        targets=(10, 4),
        backward=False,
        forms=(PLAIN,),
    )


JOBS = [
    _median("median-3", (4, 3, 512, 512), 3, 4),
    _median("median-3-odd", (3, 5, 419, 533), 3, 4),
    _median("median-5", (4, 3, 512, 512), 5, 8),
    _median("median-5-odd", (3, 5, 419, 533), 5, 8),
    _mode("mode-5", (4, 1, 512, 512), 5, 1),
    _mode("mode-5-odd", (3, 1, 419, 533), 5, 1),
]

SHORTLIST = ["median-3"]
GPU_JOBS = [
    _gpu_median("median-3", (8, 3, 1024, 1024), 3),
    _gpu_median("median-5", (8, 3, 1024, 1024), 5),
    _gpu_median("median-7", (2, 3, 1024, 1024), 7),
    _gpu_median("median-15", (1, 3, 1024, 1024), 15, backward=False),
    _gpu_median("median-3x3x3", (1, 1, 256, 256, 256), 3),
    for_gpu(_mode("mode-5", (8, 1, 1024, 1024), 5, 1)),
]
