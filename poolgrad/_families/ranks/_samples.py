"""Samples of the medians, quantiles and modes."""

import functools
from typing import Any

import torch

import poolgrad.functional as P
from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._samples import (
    IMAGE,
    LINE,
    VOLUME,
    Draw,
    FirstUse,
    Results,
    Sample,
    Timed,
    quick,
    sliding,
)

# Each is read and written in a way of its own.
_WIDTHS = (torch.int8, torch.bfloat16, torch.float32, torch.float64)
_CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]


def _quantile(q: float, mode: str, draw: Draw, windows: list[int], last: bool) -> Results:
    sizes = _geometry.input_sizes(windows)
    x = draw(sizes, shape=(1, *sizes, 2))
    values, code = run_kernel("quantile", x, None, windows, last, q, mode)
    return {"forward": values, "code": code}


def _with_footprint(draw: Draw, windows: list[int], last: bool) -> Results:
    sizes = _geometry.input_sizes(windows)
    x = draw(sizes, shape=(1, *sizes, 2))
    footprint = torch.tensor(_CROSS, dtype=torch.bool, device="cpu").to(x.device)
    values, code = run_kernel("quantile", x, footprint, windows, last, 0.5, "")
    return {"forward": values, "code": code}


def _mode(draw: Draw, windows: list[int], last: bool) -> Results:
    sizes = _geometry.input_sizes(windows)
    x = draw(sizes, -2, 3, shape=(1, *sizes, 2))
    values, code = run_kernel("mode", x, None, windows, last, 1, "")
    return {"forward": values, "code": code}


def _case(
    name: str, q: float, sizes: list[int], window: Any, dtypes: Any, mode: str = "", **fields: Any
) -> Sample:
    """The window is a kernel size, a stride and a padding."""
    pool, calls = getattr(P, f"quantile_pool{len(sizes)}d"), functools.partial(_quantile, q, mode)
    fields["first_use"] = [FirstUse(name, calls, sliding(sizes, *window), dtypes)]
    return quick(
        name, (1, 2, *sizes), lambda x: pool(x, q, *window, padding_mode=mode or None), **fields
    )


_pool, _RGB = functools.partial(Sample, sharded=True), (3, 48, 48)

SAMPLES = [
    _case("3x3 median", 0.5, [6, 7], (3, 1, 1), _WIDTHS[:3], timed=Timed(_RGB, 9)),
    _case("5x5 median", 0.5, [6, 7], (5, 1, 2), _WIDTHS[:3], "reflect"),
    _case("7x7 median", 0.5, [8, 9], (7, 1, 3), _WIDTHS[2:3]),
    _case("3x3x3 median", 0.5, [3, 5, 4], (3, 1, 1), _WIDTHS[2:3]),
    _case("7x7 quantile", 0.25, [8, 9], (7, 1, 3), _WIDTHS, timed=Timed(_RGB, 49)),
    _case("strided quantile", 0.75, [6, 7], (3, 2, 1), _WIDTHS, "zeros", timed=Timed(_RGB, 2)),
    _case("global median", 0.5, [15, 15], (15, 1, 0), _WIDTHS),
    _pool(
        "median_pool1d",
        LINE,
        lambda x: P.median_pool1d(x, 4, 2, 1, ceil_mode=True, return_indices=True)[0],
    ),
    _pool(
        "median_pool2d", IMAGE, lambda x: P.median_pool2d(x, 3, 1, "same", padding_mode="reflect")
    ),
    quick("median_pool3d", VOLUME, lambda x: P.median_pool3d(x, 2)),
    quick("quantile_pool1d", LINE, lambda x: P.quantile_pool1d(x, 0.3, 4, 1)),
    _pool(
        "quantile_pool2d",
        IMAGE,
        lambda x: P.quantile_pool2d(x, 0.3, 3, 1, 1, padding_mode="zeros", footprint=_CROSS),
        first_use=[
            FirstUse("median of a cross", _with_footprint, sliding([8, 9], 3, 1, 1), _WIDTHS[2:3])
        ],
    ),
    _pool("quantile_pool3d", VOLUME, lambda x: P.quantile_pool3d(x, 0.75, 2, 1, "same")),
    quick("mode_pool1d", LINE, lambda x: P.mode_pool1d(x, 3, 2, return_indices=True)[0]),
    _pool(
        "mode_pool2d",
        IMAGE,
        lambda x: P.mode_pool2d(x, 3, 1, 1, ignore_index=0, padding_mode="zeros"),
        first_use=[
            FirstUse("mode", _mode, sliding([5, 6], 3, 1, 1), _WIDTHS),
            *[
                FirstUse(
                    f"{k}x{k} mode", _mode, sliding([9, 10], k, 2, 1), (torch.int8, torch.int64)
                )
                for k in (5, 7, 9)
            ],
        ],
    ),
    quick("mode_pool3d", VOLUME, lambda x: P.mode_pool3d(x, 2)),
]
