"""The fused ops on resized scores."""

import functools

import torch

from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import (
    LEADING,
    TUNED,
    Calls,
    Draw,
    Family,
    Results,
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
    return {
        "argmax": run_kernel("resize_argmax", x, *resizing, torch.uint8),
        "threshold": run_kernel("resize_threshold", x, *resizing, 0.25),
        "loss": losses,
        "weights": cell_weights,
        "gradient": run_kernel("resize_loss_backward", grad, *loss),
    }


def _scores(filters: str, smoothing: float = 0.125) -> Calls:
    return functools.partial(_resize, filters, smoothing)


FAMILIES: list[Family] = [
    ("bilinear class scores", _scores("linear,linear", 0.0), resized(3, 12), TUNED),
    ("trilinear class scores", _scores("linear,linear,linear"), resized(2, 4, 3), TUNED),
    ("mixed class scores", _scores("nearest,linear"), resized(3, 6), (*TUNED, torch.float64)),
]
