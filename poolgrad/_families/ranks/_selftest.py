"""Medians and quantiles."""

import functools

import torch

from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import Calls, Draw, Family, Results, sliding

# Each is read and written in a way of its own.
_WIDTHS = (torch.int8, torch.bfloat16, torch.float32, torch.float64)


def _quantile(q: float, mode: str, draw: Draw, windows: list[int], last: bool) -> Results:
    sizes = _geometry.input_sizes(windows)
    x = draw(sizes, shape=(1, *sizes, 2))
    values, code = run_kernel("quantile", x, None, windows, last, q, mode)
    return {"forward": values, "code": code}


def _at(q: float, mode: str = "") -> Calls:
    return functools.partial(_quantile, q, mode)


FAMILIES: list[Family] = [
    ("3x3 median", _at(0.5), sliding([6, 7], 3, 1, 1), _WIDTHS[:3]),
    ("5x5 median", _at(0.5, "reflect"), sliding([6, 7], 5, 1, 2), _WIDTHS[:3]),
    ("7x7 quantile", _at(0.25), sliding([8, 9], 7, 1, 3), _WIDTHS),
    ("strided quantile", _at(0.75, "zeros"), sliding([6, 7], 3, 2, 1), _WIDTHS),
    ("global median", _at(0.5), sliding([15, 15], 15, 1, 0), _WIDTHS),
]
