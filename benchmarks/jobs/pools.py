"""The pools and resizes at a GPU's sizes, and the ReLU that saves bits."""

from typing import Any

import torch
import torch.nn.functional as F

import poolgrad.functional as P
from jobs.job import HALF, HALF_LAST, Job, by, for_gpu
from poolgrad._families.relu import _function


def _same(name: str, shape: tuple[int, ...], op: str, *args: Any, **kwargs: Any) -> Job:
    """The function of one name in each library."""
    ours, theirs = getattr(P, op), getattr(F, op)
    settings = ", ".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])
    return Job(
        name,
        f"{op}({settings}), {by(shape)}",
        lambda: [torch.randn(shape)],
        lambda x: ours(x, *args, **kwargs),
        lambda: lambda x: theirs(x, *args, **kwargs),
    )


def _resize(name: str, shape: tuple[int, ...], size: int, mode: str, **options: bool) -> Job:
    return _same(name, shape, "interpolate", size, mode=mode, **options)


def _rectify(name: str, shape: tuple[int, ...]) -> Job:
    return Job(
        name,
        f"the ReLU of reorder_relu=True, {by(shape)}",
        lambda: [torch.randn(shape)],
        lambda x: _function.relu(x, False),
        lambda: torch.relu,
        targets=(1, None),
        dense_gradient=True,
    )


_STEM = (256, 64, 112, 112)

JOBS = [_rectify("relu", (32, 64, 112, 112)), _rectify("relu-odd", (7, 61, 113, 109))]

SHORTLIST = ["up-x4", "relu"]
GPU_JOBS = [
    for_gpu(_rectify("relu", _STEM)),
    for_gpu(_rectify("relu-half-last", _STEM), HALF_LAST),
    for_gpu(_same("stem", _STEM, "max_pool2d", 3, 2, 1)),
    for_gpu(_same("stem-half-last", _STEM, "max_pool2d", 3, 2, 1), HALF_LAST),
    for_gpu(_same("stem-half", _STEM, "max_pool2d", 3, 2, 1), HALF),
    for_gpu(_same("stem-b1", (1, 64, 112, 112), "max_pool2d", 3, 2, 1)),
    for_gpu(_same("sppf-half", (64, 512, 20, 20), "max_pool2d", 5, 1, 2), HALF),
    for_gpu(_same("unet3d-half", (2, 32, 128, 128, 128), "max_pool3d", 2), HALF),
    for_gpu(_resize("up-x2", (16, 128, 128, 128), 256, "bilinear")),
    for_gpu(_resize("up-x2-half-last", (16, 128, 128, 128), 256, "bilinear"), HALF_LAST),
    for_gpu(_resize("up-x4", (8, 150, 128, 128), 512, "bilinear")),
    for_gpu(_resize("up-x8-half", (8, 768, 16, 16), 128, "bilinear"), HALF),
    for_gpu(_resize("up-corners", (8, 256, 65, 65), 129, "bilinear", align_corners=True)),
    for_gpu(_resize("up-from-1", (16, 256, 1, 1), 65, "bilinear")),
    for_gpu(_resize("up-from-6", (16, 512, 6, 6), 64, "bilinear")),
    for_gpu(_resize("up-3d", (2, 32, 64, 64, 64), 128, "trilinear")),
    for_gpu(_resize("up-nearest-half-last", (16, 512, 64, 64), 128, "nearest"), HALF_LAST),
    for_gpu(_resize("up-bicubic", (1, 1024, 37, 37), 64, "bicubic")),
    for_gpu(_resize("down-antialias", (64, 3, 1024, 1024), 224, "bicubic", antialias=True)),
    for_gpu(_same("psp", (16, 2048, 64, 64), "adaptive_avg_pool2d", 6)),
    for_gpu(_same("head-half-last", (256, 2048, 7, 7), "adaptive_avg_pool2d", 1), HALF_LAST),
]
