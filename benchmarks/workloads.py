"""What the benchmark measures."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, dtype, float64

import poolgrad.functional as P


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    ours: Callable[..., Tensor]
    torch: Callable[..., Tensor]
    gpu_batch: int | None = None
    # A max pool's kernel, stride and padding, for the peers that have only that.
    window: tuple[int, int, int] | None = None
    # Whether a code is written for the backward.
    selects: bool = False
    # The input and any further arguments, from random activations of `shape`.
    prepare: Callable[[Tensor], tuple[Tensor, ...]] = lambda x: (x,)
    # What torch checks a GPU's results in. Coordinates that float32 rounds must be left to it.
    precise: dtype = float64


def _both(name: str, shape: tuple[int, ...], op: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The fields of a workload that calls the function of one name in each library."""
    ours, theirs = getattr(P, op), getattr(F, op)
    return {
        "name": name,
        "shape": shape,
        "ours": lambda *inputs: ours(*inputs, *args, **kwargs),
        "torch": lambda *inputs: theirs(*inputs, *args, **kwargs),
        "selects": "max_pool" in op,
    }


def _max(
    name: str, shape: tuple[int, ...], k: int, s: int, p: int, gpu_batch: int | None = None
) -> Workload:
    fields = _both(name, shape, f"max_pool{len(shape) - 2}d", k, s, p)
    return Workload(**fields, gpu_batch=gpu_batch, window=(k, s, p))


def _family(name: str, shape: tuple[int, ...], op: str, *args: Any, **kwargs: Any) -> Workload:
    return Workload(**_both(name, shape, op, *args, **kwargs), gpu_batch=16 * shape[0])


def _blur_by_convolution(x: Tensor) -> Tensor:
    # They are made on the device, since a copy from the host would have torch's step wait.
    taps = 0.5 - 0.25 * torch.arange(-1, 2, dtype=x.dtype, device=x.device).abs()
    weight = torch.outer(taps, taps).expand(x.shape[1], 1, 3, 3)
    return F.conv2d(F.pad(x, [1] * 4, mode="reflect"), weight, stride=2, groups=x.shape[1])


def _pooled(x: Tensor) -> tuple[Tensor, ...]:
    """Values of x's shape, and the indices of a 2 x 2 pool."""
    larger = F.interpolate(x, scale_factor=2)
    return tuple(F.max_pool2d(larger + torch.rand_like(larger), 2, return_indices=True))


MAX = [
    _max("resnet-stem", (32, 64, 112, 112), 3, 2, 1, 256),
    _max("resnet-stem-b1", (1, 64, 112, 112), 3, 2, 1),
    _max("vgg", (8, 64, 224, 224), 2, 2, 0, 64),
    _max("inception", (16, 256, 28, 28), 3, 1, 1, 256),
    _max("yolo-sppf", (16, 256, 20, 20), 5, 1, 2, 256),
    _max("unet3d", (2, 32, 64, 64, 64), 2, 2, 0, 16),
    _max("video", (2, 64, 16, 56, 56), 3, 2, 1, 32),
    _max("audio", (16, 128, 4000), 4, 4, 0, 256),
    _max("mnist", (64, 32, 26, 26), 2, 2, 0),
    _max("morphology", (2, 1, 512, 512), 31, 1, 15),
]

FAMILY = [
    _family("densenet-transition", (16, 128, 56, 56), "avg_pool2d", 2, 2, 0),
    _family("poolformer", (16, 64, 56, 56), "avg_pool2d", 3, 1, 1, count_include_pad=False),
    _family("head", (64, 2048, 7, 7), "adaptive_avg_pool2d", 1),
    _family("squeeze-excite", (16, 96, 56, 56), "adaptive_avg_pool2d", 1),
    _family("pspnet", (4, 512, 60, 60), "adaptive_avg_pool2d", 6),
    _family("cbam", (16, 256, 28, 28), "adaptive_max_pool2d", 1),
    Workload(
        **_both("segnet", (8, 64, 90, 120), "max_unpool2d", 2, 2), gpu_batch=32, prepare=_pooled
    ),
    Workload("blur", (16, 64, 56, 56), P.blur_pool2d, _blur_by_convolution, 256),
    _family("unet-up", (8, 64, 64, 64), "interpolate", scale_factor=2, mode="bilinear"),
    _family("fpn-up", (4, 256, 50, 50), "interpolate", scale_factor=2),
]

# The small planes of a network's last stages, and other layers that have a kernel of their own.
SMALL = [
    _max("googlenet-4a", (32, 480, 14, 14), 3, 1, 1),
    _max("googlenet-5a", (32, 832, 7, 7), 3, 1, 1),
    _max("googlenet-pool4", (32, 832, 14, 14), 3, 2, 1),
    _max("alexnet-pool5", (64, 256, 13, 13), 3, 2, 0),
    _max("vgg-pool5", (32, 512, 14, 14), 2, 2, 0),
    _max("cifar-pool3", (256, 64, 8, 8), 2, 2, 0),
    _max("cifar-quick", (256, 32, 16, 16), 3, 2, 1),
    _max("resnet9-head", (512, 512, 4, 4), 4, 4, 0),
    _max("lenet", (1024, 6, 24, 24), 2, 2, 0),
    _max("nasnet-cell", (64, 44, 14, 14), 3, 1, 1),
    _max("yolov4-spp", (16, 512, 13, 13), 13, 1, 6),
    _max("overfeat", (32, 96, 57, 57), 3, 3, 0),
    _max("c3d-pool5", (16, 512, 2, 7, 7), 2, 2, 0),
    _max("i3d-mixed", (4, 480, 8, 14, 14), 3, 1, 1),
    _max("ecg-stem", (64, 64, 2500), 3, 2, 1),
    _family("sppnet", (64, 256, 13, 13), "adaptive_max_pool2d", 4),
    _family("fast-rcnn", (8, 512, 38, 50), "adaptive_max_pool2d", 7),
    _family("fastai-head", (64, 2048, 7, 7), "adaptive_max_pool2d", 1),
    _family("inception3-7b", (32, 1280, 8, 8), "avg_pool2d", 3, 1, 1),
    _family("nasnet-average", (128, 44, 14, 14), "avg_pool2d", 3, 1, 1),
    _family("cifar-average", (256, 64, 8, 8), "avg_pool2d", 3, 2, 1),
    _family("inception3-aux", (32, 768, 17, 17), "avg_pool2d", 5, 3),
    _family("video-poolformer", (8, 320, 8, 14, 14), "avg_pool3d", 3, 1, 1),
    replace(
        _family("audio-resample", (1, 2, 441000), "interpolate", 160000, mode="linear"),
        precise=torch.float32,
    ),
]

# Shapes on which a general kernel must not fall off a cliff. Some are meant for other dtypes.
CLIFFS = [
    _family("long-dilation", (1, 16, 65536), "max_pool1d", 2, 1, dilation=4096),
    _family("long-average", (1, 1, 10**6), "avg_pool1d", 10000),
    _family("long-adaptive", (1, 1, 10**6), "adaptive_avg_pool1d", 300),
    _family("uneven-adaptive", (1, 2, 8 * 10**6), "adaptive_avg_pool1d", 1000003),
    _family("column", (1, 2, 2 * 10**6, 1), "avg_pool2d", (3, 1), (2, 1)),
    _max("any-max", (4, 64, 56, 56), 3, 2, 1),
    _family("any-average", (4, 64, 56, 56), "avg_pool2d", 3, 2, 1),
    _family("any-bilinear", (4, 64, 56, 56), "interpolate", scale_factor=2, mode="bilinear"),
    _family("any-nearest", (4, 64, 56, 56), "interpolate", scale_factor=2),
]

# How the time grows with the window and the batch, and what a call costs on its own.
SCALING = [
    *(_max(f"window-{k}", (2, 1, 512, 512), k, 1, k // 2) for k in (13, 31, 101)),
    _max("one-plane", (1, 1, 2048, 2048), 5, 1, 2),
    *(_max(f"batch-{n}", (n, 64, 112, 112), 3, 2, 1) for n in (12, 120)),
    _max("overhead", (1, 1, 4, 4), 2, 2, 0),
]


def _same_max_pool(rank: int, kernel: list[int], stride: int) -> Callable[[Tensor], Tensor]:
    """SAME padding as torch users write it."""

    def pool(x: Tensor) -> Tensor:
        pads: list[int] = []
        for size, k in zip(x.shape[2:], kernel, strict=True):
            total = max((math.ceil(size / stride) - 1) * stride + k - size, 0)
            pads = [total // 2, total - total // 2, *pads]
        padded = F.pad(x, pads, value=-math.inf)
        return getattr(F, f"max_pool{rank}d")(padded, kernel, stride)

    return pool


def sweep(count: int, seed: int) -> list[Workload]:
    """Random pools near the real ones, to find the shapes on which a kernel falls off a cliff."""
    rng = random.Random(seed)
    workloads = []
    for _ in range(count):
        rank = rng.choice([1, 2, 2, 2, 2, 3])
        sides = [[500, 1001, 4000, 16000], [7, 13, 14, 19, 27, 35, 55, 75, 109, 147], [9, 16, 31]]
        side = rng.choice(sides[rank - 1])
        channels = rng.choice([3, 16, 24, 50, 64, 96, 192, 512])
        batch = max(1, min(64, 2_000_000 // (channels * side**rank)))
        shape = (batch, channels, *[side] * rank)
        kernel = [rng.choice([2, 2, 3, 3, 3, 4, 5, 7][: 8 if rank < 3 else 6])] * rank
        if rng.random() < 0.2:
            kernel[0] = rng.choice([1, 2, 3])
        stride = rng.choice([1, 2, 2, kernel[-1]])
        op = f"{rng.choice(['max', 'max', 'avg'])}_pool{rank}d"
        twist = rng.choice(["", "", "ceil", "same", "dilated"][: 5 if "max" in op else 3])
        padded = rng.random() < 0.5
        options: dict[str, Any] = {"padding": [k // 2 * padded for k in kernel]}
        if twist == "dilated" and side > 2 * kernel[-1]:
            options["dilation"] = 2
        elif twist == "ceil":
            options["ceil_mode"] = True
        elif twist == "same":
            options["padding"] = "same"
        name = f"{op} {'x'.join(map(str, shape))} k{kernel} s{stride} {options}"
        fields = _both(name, shape, op, tuple(kernel), stride, **options)
        if twist == "same":
            fields["torch"] = _same_max_pool(rank, kernel, stride)
        workloads.append(Workload(**fields))
    return workloads
