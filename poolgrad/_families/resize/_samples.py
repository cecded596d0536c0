"""Samples of the fused ops on resized scores."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._samples import (
    FLOATS,
    IMAGE,
    LEADING,
    Calls,
    Draw,
    FirstUse,
    Results,
    Sample,
    Timed,
    integers,
    quick,
    resized,
)


def _resize(filters: str, smoothing: float, draw: Draw, windows: list[int], last: bool) -> Results:
    """For ratios of two and four, whose scores are exact, so that no label rests on rounding."""
    x, classes = draw(_geometry.input_sizes(windows), -4, 4), LEADING[1]
    cells = (LEADING[0], *_geometry.output_sizes(windows))
    wide = torch.float64 if x.dtype == torch.float64 else torch.float32
    target = draw((), -1, classes, shape=cells, dtype=torch.int64)
    weight, grad = [draw((), 1, 4, shape=shape, dtype=wide) for shape in ((classes,), cells)]
    resizing = (windows, last, filters, False)
    loss = (x, target, weight, *resizing, -1, smoothing)
    losses, cell_weights = run_kernel("resize_loss", *loss)
    class_grad = draw((), -2, 3, shape=LEADING, dtype=wide)
    masks = draw(_geometry.output_sizes(windows), 0, 2, dtype=wide)
    return {
        "binary loss": run_kernel("resize_binary", x, masks, None, None, *resizing, False),
        "binary slope": run_kernel("resize_binary", x, masks, None, masks, *resizing, True),
        "maximum": run_kernel("resize_max", x, *resizing)[0],
        "argmax": run_kernel("resize_argmax", x, *resizing, torch.uint8),
        "threshold": run_kernel("resize_threshold", x, *resizing, 0.25),
        "loss": losses,
        "weights": cell_weights,
        "gradient": run_kernel("resize_loss_backward", grad, *loss),
        "Dice gradient": run_kernel("resize_softmax_backward", grad, class_grad, *loss[:-1]),
    }


def _scores(filters: str, smoothing: float = 0.125) -> Calls:
    return functools.partial(_resize, filters, smoothing)


def _fourfold(x: Tensor) -> list[int]:
    return [4 * size for size in x.shape[2:]]


def _enlarged(x: Tensor) -> Tensor:
    return F.interpolate(x, _fourfold(x), mode="bilinear")


def _weighted_loss(x: Tensor) -> Tensor:
    target = (torch.arange(x.shape[0] * 42, device=x.device) % 5 % 3).view(-1, 6, 7)
    weight = torch.arange(1, x.shape[1] + 1, dtype=x.dtype, device=x.device)
    return P.interpolate_cross_entropy(x, target, "bilinear", None, weight, 2, 0.1, "none")


def _dice(x: Tensor) -> Tensor:
    target = (torch.arange(x.shape[0] * 42, device=x.device) % 5 % 3).view(-1, 6, 7)
    loss = functools.partial(P.interpolate_dice_loss, x, target, "bilinear", ignore_index=2)
    return loss(reduction="none") + loss(cross_entropy_weight=0.5)


def _binary_loss(x: Tensor) -> Tensor:
    target = torch.arange(x.shape[0] * x.shape[1] * 42, device=x.device) % 5 < 2
    positive = torch.arange(1, x.shape[1] + 1, dtype=x.dtype, device=x.device).view(-1, 1, 1)
    loss = P.interpolate_binary_cross_entropy_with_logits(
        x, target.view(*x.shape[:2], 6, 7), "bilinear", pos_weight=positive
    )
    return loss.expand(x.shape[:1])


_timed = functools.partial(quick, timed=Timed((21, 48, 48), 16))

SAMPLES = [
    _timed(
        "resize argmax",
        IMAGE,
        lambda x: P.interpolate_argmax(x, _fourfold(x), "bilinear"),
        torchs=lambda x: _enlarged(x).argmax(1),
    ),
    _timed(
        "resize masks",
        IMAGE,
        lambda x: P.interpolate_threshold(x, _fourfold(x), 0.5, "bilinear"),
        torchs=lambda x: _enlarged(x) > 0.5,
    ),
    _timed(
        "resize loss",
        IMAGE,
        lambda x, target: P.interpolate_cross_entropy(x, target, "bilinear", reduction="none"),
        lambda x: (integers(0, x.shape[1], (x.shape[0], *_fourfold(x)), x),),
        torchs=lambda x, target: F.cross_entropy(_enlarged(x), target, reduction="none"),
        first_use=[
            FirstUse("bilinear class scores", _scores("linear,linear", 0.0), resized(3, 12)),
            FirstUse("trilinear class scores", _scores("linear,linear,linear"), resized(2, 4, 3)),
            FirstUse("mixed class scores", _scores("nearest,linear"), resized(3, 6), FLOATS),
        ],
    ),
    Sample("cross_entropy", IMAGE, _weighted_loss, sharded=True),
    Sample("dice", IMAGE, _dice),
    Sample("binary_cross_entropy", IMAGE, _binary_loss),
    quick("resize max", IMAGE, lambda x: P.interpolate_max(x, (7, 9), "bilinear").values),
]
