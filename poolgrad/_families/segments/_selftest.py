"""Masks and segments. Of the windows, only the numbers of rows and of groups count."""

import functools

import torch

from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import LEADING, TUNED, Draw, Family, Results, resized

_ALL = (*TUNED, torch.float64)


def _grouped(by: str, draw: Draw, windows: list[int], last: bool) -> Results:
    (rows, size), samples = windows[:2], LEADING[0]
    x, values = draw([rows], -8, 8), draw([size])
    if by == "offsets":  # Sorted on the host.
        drawn = draw((), 0, rows + 1, shape=(samples, size + 1), dtype=torch.int64)
        groups = drawn.cpu().sort().values.to(x.device)
    else:
        high, dtype = (2, torch.bool) if by == "mask" else (size, torch.int64)
        groups = draw((), 0, high, shape=(samples, rows), dtype=dtype)
    extremes, winners = run_kernel("segment_select", x, groups, by, size, last, by == "index")
    sums, counts = run_kernel("segment_sum", x, groups, by, size, last, by == "mask")
    return {
        "extremes": extremes,
        "winners": winners,
        "sums": sums,
        "counts": counts,
        "spread": run_kernel("segment_spread", values, groups, by, rows, last),
        "scatter": run_kernel("segment_scatter", values, winners, rows, last),
        "gather": run_kernel("segment_gather", x, winners, last),
    }


def _mask(draw: Draw, windows: list[int], last: bool) -> Results:
    return {"bools": run_kernel("segment_mask", draw(windows[:1], 0, 2))}


def _linear(draw: Draw, windows: list[int], last: bool) -> Results:
    """There is one layout, so the other case has the many samples that take a second launch."""
    samples, rows, features = (33, 2, 2) if last else (2, *windows[:2])
    shapes = (samples, features), (samples, rows, 5), (features, 5)
    grad, x, weight = [draw((), -3, 4, shape=shape) for shape in shapes]
    winners = draw((), -1, rows, shape=shapes[0], dtype=torch.int64)
    return {
        "products": run_kernel("linear_gather", x, weight, winners),
        "input's gradient": run_kernel("linear_gather_grad_input", grad, weight, winners, rows),
        "weight's gradient": run_kernel("linear_gather_grad_weight", grad, x, winners),
    }


FAMILIES: list[Family] = [
    ("mask", _mask, resized(20, 1, 1), (torch.float32, torch.int64)),
    ("masked pool", functools.partial(_grouped, "mask"), resized(70, 1, 1), _ALL),
    ("pool by index", functools.partial(_grouped, "index"), resized(20, 3, 1), TUNED[:2]),
    ("pool by offsets", functools.partial(_grouped, "offsets"), resized(20, 3, 1), (torch.int64,)),
    ("linear max pool", _linear, resized(2, 32, 1), _ALL),
]
