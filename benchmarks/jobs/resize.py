"""Resized class scores."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from jobs.job import HALF_LAST, Function, Job, by, for_gpu


def _scores(*shape: int) -> Callable[[], list[Tensor]]:
    return lambda: [torch.randn(shape)]


def _scores_and_target(shape: tuple[int, ...], size: tuple[int, ...]) -> Callable[[], list[Tensor]]:
    return lambda: [torch.randn(shape), torch.randint(shape[1], (shape[0], *size))]


def _argmax(name: str, shape: tuple[int, ...], size: tuple[int, ...], mode: str) -> Job:
    return Job(
        name,
        f"{mode} {by(shape)} to {by(size)}, argmax",
        _scores(*shape),
        partial(P.interpolate_argmax, size=size, mode=mode),
        lambda: lambda x: F.interpolate(x, size, mode=mode).argmax(1),
        targets=(20, 12),
        backward=False,
    )


def _cross_entropy(name: str, shape: tuple[int, ...], size: tuple[int, ...], mode: str) -> Job:
    return Job(
        name,
        f"{mode} {by(shape)} to {by(size)}, cross_entropy",
        _scores_and_target(shape, size),
        partial(P.interpolate_cross_entropy, mode=mode),
        lambda: lambda x, target: F.cross_entropy(F.interpolate(x, size, mode=mode), target),
        targets=(8, 10),
    )


def _dice(name: str, shape: tuple[int, ...], size: tuple[int, ...], mode: str) -> Job:
    def monai() -> Function:
        from monai.losses.dice import DiceLoss

        loss = DiceLoss(to_onehot_y=True, softmax=True)
        return lambda x, target: loss(F.interpolate(x, size, mode=mode), target.unsqueeze(1))

    return Job(
        name,
        f"{mode} {by(shape)} to {by(size)}, MONAI's DiceLoss",
        _scores_and_target(shape, size),
        partial(P.interpolate_dice_loss, mode=mode),
        monai,
        targets=(6, 8),
    )


def _binary(name: str, shape: tuple[int, ...], size: tuple[int, ...], mode: str) -> Job:
    def torchs(x: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(F.interpolate(x, size, mode=mode), target)

    return Job(
        name,
        f"{mode} {by(shape)} to {by(size)}, binary_cross_entropy_with_logits",
        lambda: [torch.randn(shape), torch.rand(*shape[:2], *size).round_()],
        partial(P.interpolate_binary_cross_entropy_with_logits, mode=mode),
        lambda: torchs,
        targets=(3, 8),
    )


def _confidence(name: str, shape: tuple[int, ...], size: tuple[int, ...], mode: str) -> Job:
    return Job(
        name,
        f"{mode} {by(shape)} to {by(size)}, softmax, max",
        _scores(*shape),
        lambda x: P.interpolate_max(x, size, mode, softmax=True).values,
        lambda: lambda x: F.interpolate(x, size, mode=mode).softmax(1).max(1).values,
        targets=(6, 8),
        backward=False,
    )


_THRESHOLD = Job(
    "resize-threshold",
    "bilinear 1x100x160x160 to 1080x1920, > 0",
    _scores(1, 100, 160, 160),
    partial(P.interpolate_threshold, size=(1080, 1920), threshold=0, mode="bilinear"),
    lambda: lambda x: F.interpolate(x, (1080, 1920), mode="bilinear") > 0,
    backward=False,
)

JOBS = [
    _argmax("resize-argmax", (1, 50, 64, 64, 64), (160, 160, 160), "trilinear"),
    _argmax("resize-argmax-odd", (1, 37, 53, 61, 47), (131, 149, 157), "trilinear"),
    _cross_entropy("resize-cross-entropy", (4, 150, 128, 128), (512, 512), "bilinear"),
    _cross_entropy("resize-cross-entropy-odd", (3, 171, 97, 129), (385, 513), "bilinear"),
    _dice("resize-dice", (4, 150, 128, 128), (512, 512), "bilinear"),
    _binary("resize-binary-cross-entropy", (4, 150, 128, 128), (512, 512), "bilinear"),
    _confidence("resize-max", (4, 150, 128, 128), (512, 512), "bilinear"),
    _THRESHOLD,
]

_ADE = (16, 150, 128, 128), (512, 512), "bilinear"

SHORTLIST = ["loss-ade", "argmax-2d", "threshold"]
GPU_JOBS = [
    for_gpu(_argmax("argmax-3d", (1, 118, 96, 96, 96), (224, 224, 224), "trilinear"), faster=3),
    for_gpu(_argmax("argmax-2d", *_ADE), faster=3),
    for_gpu(_THRESHOLD, name="threshold"),
    for_gpu(_cross_entropy("loss-ade", *_ADE), faster=10),
    for_gpu(_cross_entropy("loss-ade-half-last", *_ADE), HALF_LAST, faster=10),
    for_gpu(
        _cross_entropy("loss-cityscapes", (8, 19, 128, 256), (1024, 2048), "bilinear"), faster=10
    ),
    for_gpu(_cross_entropy("loss-3d", (2, 14, 64, 64, 64), (128,) * 3, "trilinear"), faster=10),
    for_gpu(_dice("dice-ade", *_ADE)),
    for_gpu(_binary("binary-loss", (4, 150, 128, 128), (512, 512), "bilinear")),
    for_gpu(_confidence("confidence-ade", *_ADE)),
]
