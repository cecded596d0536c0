"""Morphology."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from jobs.job import PLAIN, Function, Job, by, for_gpu
from poolgrad import morphology


def _distinct(shape: tuple[int, ...]) -> Tensor:
    """Uniform in [0, 1), without ties, which the peers break in other ways."""
    count = math.prod(shape)
    return torch.randperm(count).view(shape) / count


def _kornia() -> Function:
    from kornia.morphology import dilation

    return lambda x, footprint: dilation(x, footprint.to(x.dtype))


def _opencv(x: Tensor, footprint: Tensor) -> Callable[[], object]:
    import cv2

    planes, kernel = x.flatten(0, 1).numpy(), footprint.to(torch.uint8).numpy()
    return lambda: [cv2.dilate(plane, kernel) for plane in planes]


def _cupy(x: Tensor, footprint: Tensor) -> Callable[[], object]:
    import cupy
    from cupyx.scipy.ndimage import grey_dilation

    marks = cupy.asarray(footprint[None, None].cpu().numpy())
    return partial(grey_dilation, cupy.from_dlpack(x), footprint=marks)


def _dilation(name: str, shape: tuple[int, ...], radius: int) -> Job:
    return Job(
        name,
        f"kornia's dilation, a disk {2 * radius + 1} wide, {by(shape)}",
        lambda: [_distinct(shape), morphology.disk(radius)],
        morphology.dilation,
        _kornia,
        targets=(50, 20),
        rivals={"OpenCV": _opencv},
    )


def _monai(iterations: int) -> Function:
    from monai.losses.cldice import soft_skel

    return partial(soft_skel, iter_=iterations)


def _skeleton(name: str, shape: tuple[int, ...], iterations: int) -> Job:
    return Job(
        name,
        f"MONAI's soft_skel, {iterations} iterations, {by(shape)}",
        lambda: [_distinct(shape)],
        partial(morphology.soft_skeleton, iterations=iterations),
        partial(_monai, iterations),
        targets=(20, 3),
    )


def _scipy() -> Function:
    from scipy.ndimage import distance_transform_edt

    def transform(mask: Tensor) -> Tensor:
        distances = torch.from_numpy(distance_transform_edt(mask.cpu().numpy()))
        return distances.to(mask.device, torch.float32)

    return transform


def _all_pairs(mask: Tensor) -> Tensor:
    """The distance transform that stays on a GPU: each axis tries every pair on its lines."""
    squares = torch.where(mask, torch.inf, 0.0)
    for size in mask.shape:
        places = torch.arange(size, device=mask.device)
        lines = squares.movedim(0, -1).unsqueeze(-2)
        squares = (lines + (places[:, None] - places).square()).amin(-1)
    return squares.sqrt()


def _blobs(shape: tuple[int, ...]) -> list[Tensor]:
    return [F.interpolate(torch.rand(1, 1, 6, 6, 6), shape, mode="trilinear")[0, 0] > 0.5]


def _distance(name: str, shape: tuple[int, ...]) -> Job:
    return Job(
        name,
        f"SciPy's distance_transform_edt, {by(shape)}",
        partial(_blobs, shape),
        partial(morphology.distance_transform, spatial_dims=3),
        _scipy,
        targets=(8, 3),
        backward=False,
        forms=(PLAIN,),
    )


JOBS = [
    _dilation("disk-dilation", (4, 3, 512, 512), 3),
    _dilation("disk-dilation-odd", (3, 2, 479, 641), 4),
    _dilation("disk-dilation-wide", (1, 3, 384, 384), 7),
    _skeleton("skeleton", (1, 1, 96, 96, 96), 10),
    _skeleton("skeleton-odd", (1, 2, 67, 83, 79), 9),
    _distance("distance", (128, 128, 128)),
    _distance("distance-odd", (91, 149, 133)),
]

_GPU_DILATIONS = [
    _dilation("dilation-7", (8, 3, 1024, 1024), 3),
    _dilation("dilation-21", (1, 3, 1024, 1024), 10),
]

# Among this many values of float32, a few do tie.
SHORTLIST = ["dilation-7"]
GPU_JOBS = [
    *(for_gpu(job, rivals={"CuPy": _cupy}, tolerance=5e-3) for job in _GPU_DILATIONS),
    for_gpu(_skeleton("skeleton-3d", (2, 1, 128, 128, 128), 10), tolerance=5e-3),
    for_gpu(_skeleton("skeleton-2d", (16, 1, 512, 512), 10), tolerance=5e-3),
    for_gpu(
        _distance("distance", (128, 128, 128)),
        description="distance transform by all pairs along each axis, 128x128x128",
        peer=lambda: _all_pairs,
    ),
]
