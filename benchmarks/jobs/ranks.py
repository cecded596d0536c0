"""Medians and quantiles."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import poolgrad.functional as P
from jobs.job import Function, Job, by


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


JOBS = [
    _median("median-3", (4, 3, 512, 512), 3, 4),
    _median("median-3-odd", (3, 5, 419, 533), 3, 4),
    _median("median-5", (4, 3, 512, 512), 5, 8),
    _median("median-5-odd", (3, 5, 419, 533), 5, 8),
]
