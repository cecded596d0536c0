"""Samples of RoIAlign, RoIPool and deformable convolution."""

import torch
from torch import Tensor

import poolgrad.functional as P
from poolgrad._core._native import run_kernel
from poolgrad._core._samples import (
    FLOATS,
    IMAGE,
    LEADING,
    Draw,
    FirstUse,
    Results,
    Sample,
    Timed,
    integers,
    quick,
    resized,
)

# They overlap, and leave the map. Their bins have 1, 2 or 4 samples a side, so sums are exact.
_BOXES = [[1, 0, 1, 4, 5], [0, -2, 1, 6, 3], [1, 1.5, 2, 3.5, 10]]


def _boxes(draw: Draw, windows: list[int], last: bool) -> Results:
    x, grad = draw([6, 6], -8, 8), draw([2, 2], -8, 8, shape=(len(_BOXES), 2, 2, LEADING[1]))
    wide = torch.promote_types(x.dtype, torch.float32)
    boxes = torch.tensor(_BOXES, dtype=wide, device="cpu").to(x.device)
    settings = ([LEADING[0], 6, 6, 2, 2], last, 1.0)
    maxima, code = run_kernel("roi_pool", x, boxes, *settings)
    odd = draw([], -8, 8, shape=(LEADING[0], 3, 6, 6)), draw([], -8, 8, shape=(3, 3, 2, 2))
    return {
        "means of 3 channels": run_kernel("roi_align", odd[0], boxes, *settings, 2, True),
        "gradient of 3 channels": run_kernel(
            "roi_align_transposed", odd[1], boxes, *settings, 2, True
        ),
        "means": run_kernel("roi_align", x, boxes, *settings, 0, True),
        "means' gradient": run_kernel("roi_align_transposed", grad, boxes, *settings, 0, True),
        "maxima": maxima,
        "gather": run_kernel("roi_gather", x, boxes, code, *settings),
        "maxima's gradient": run_kernel("roi_scatter", grad, boxes, code, *settings),
    }


def _taps(draw: Draw, windows: list[int], last: bool) -> Results:
    """Offsets of whole and half pixels, so sums are exact. The flag chooses whole packs or none."""
    channels = 16 if last else 3
    x = draw([], -4, 4, shape=(2, 4, 5, 2, channels))
    grad = draw([], -4, 4, shape=(2, 6, 2, 2, channels))
    wide = torch.promote_types(x.dtype, torch.float32)
    offset = (draw([], -6, 6, shape=(2, 2, 2, 2, 2, 3), dtype=wide).cpu() / 2).to(x.device)
    shares, indices = run_kernel("deform_shares", offset, [4, 1, 2, 0, 1, 5, 2, 2, 1, 2])
    flat = shares.flatten(4), indices.flatten(3)
    dots = run_kernel("deform_dots", x, grad, flat[1])
    return {
        "indices": indices,
        "samples": run_kernel("deform_sample", x, *flat),
        "input's gradient": run_kernel("deform_spread", grad, *flat, [4, 5]),
        "offsets' gradient": run_kernel("deform_shares_backward", dots.view(shares.shape), shares),
    }


def _pairs(x: Tensor) -> tuple[Tensor]:
    """Two boxes an image, which overlap and leave it. A CUDA graph could not copy them there."""
    box = torch.arange(2 * x.shape[0], device=x.device)
    k = box % 4
    return (torch.stack([box // 2, k * 0.7 - 1.2, k * 0.4, k * 0.3 + 3.1, k * 0.6 + 2.4], 1),)


def _deformed(x: Tensor) -> Tensor:
    """The offsets, the mask and the weight depend on the input too."""
    offset = x[:, :2, :, 1:].repeat(1, 2, 1, 1) * 0.1 + torch.arange(4, device=x.device) - 1.5
    weight = x[..., :1, :2].sum(0).cos().expand(2, -1, -1, -1) / x.shape[1]
    return P.deform_conv2d(x, offset, weight, mask=x[:, :2, :, :-1].sin())


def _offsets_and_weight(x: Tensor) -> tuple[Tensor, Tensor]:
    """In numbers that every dtype holds."""
    offsets = integers(-16, 16, (x.shape[0], 18, *x.shape[2:]), x) / 8
    return offsets, integers(-8, 8, (x.shape[1], x.shape[1], 3, 3), x).to(x.dtype) / 8


_MAPS = Timed((32, 40, 40), 4)

SAMPLES = [
    Sample(
        "roi_align",
        IMAGE,
        lambda x, boxes: P.roi_align(x, boxes, 2),
        _pairs,
        first_use=[FirstUse("boxes", _boxes, resized(6, 2), FLOATS)],
    ),
    Sample("roi_pool", IMAGE, lambda x, boxes: P.roi_pool(x, boxes, 2), _pairs),
    Sample(
        "deform_conv2d",
        (1, 2, 2, 5),
        _deformed,
        first_use=[FirstUse("deformed taps", _taps, [], FLOATS)],
        vectorised=False,
    ),
    quick("7x7 RoIAlign", IMAGE, lambda x, b: P.roi_align(x, b, 7, 9, aligned=True), _pairs, _MAPS),
    quick("4x4 RoIPool", IMAGE, lambda x, b: P.roi_pool(x, b, 4, 8), _pairs, _MAPS),
    quick(
        "deformable convolution",
        IMAGE,
        lambda x, offsets, weight: P.deform_conv2d(x, offsets, weight, padding=1),
        _offsets_and_weight,
        Timed((16, 12, 12), 64),
    ),
]
