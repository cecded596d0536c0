"""The primitives."""

import functools
import math

import torch
from torch import Tensor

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
    sliding,
)


def _extremes(draw: Draw, windows: list[int], last: bool) -> Results:
    x = draw(_geometry.input_sizes(windows))
    values, code = run_kernel("select", x, windows, last, False)
    return {
        "forward": values,
        "indices": run_kernel("locate", code, windows, last, True),
        "minimum": run_kernel("select_values", x, windows, last, True),
        **_follow(draw, code, windows, last, True),
    }


def _follow(draw: Draw, code: Tensor, windows: list[int], last: bool, trusted: bool) -> Results:
    inputs, outputs = draw(_geometry.input_sizes(windows)), draw(_geometry.output_sizes(windows))
    return {
        "scatter": run_kernel("scatter", outputs, code, windows, last, trusted),
        "gather": run_kernel("gather", inputs, code, windows, last, trusted),
    }


def _resample(filter: str, draw: Draw, windows: list[int], last: bool) -> Results:
    inputs, outputs = draw(_geometry.input_sizes(windows)), draw(_geometry.output_sizes(windows))
    bands = (windows, last, filter, [0.0] * (inputs.dim() - len(LEADING)), False)
    return {
        "forward": run_kernel("resample", inputs, *bands, False),
        "backward": run_kernel("resample", outputs, *bands, True),
    }


def _filter(name: str) -> Calls:
    return functools.partial(_resample, name)


def _padded(mode: str, draw: Draw, windows: list[int], last: bool) -> Results:
    inputs, outputs = draw(_geometry.input_sizes(windows)), draw(_geometry.output_sizes(windows))
    values, code = run_kernel("select", inputs, windows, last, False, mode)
    return {
        "forward": values,
        "indices": run_kernel("locate", code, windows, last, True, mode),
        "scatter": run_kernel("scatter", outputs, code, windows, last, True, mode),
    }


def _fractional(draw: Draw, windows: list[int], last: bool) -> Results:
    samples = draw((), 0, 2, shape=(*LEADING, 2), dtype=torch.float32)
    x = draw(_geometry.input_sizes(windows))
    return {"indices": run_kernel("fractional", x, samples, windows, last)}


def _any_indices(draw: Draw, windows: list[int]) -> Tensor:
    cells = math.prod(_geometry.input_sizes(windows))
    return draw(_geometry.output_sizes(windows), -1, cells, dtype=torch.int64)


def _unpool(draw: Draw, indices: Tensor, windows: list[int], last: bool) -> Results:
    sides = _geometry.between(_geometry.input_sizes(windows), _geometry.output_sizes(windows), 1)
    kept = run_kernel("keep_last", indices, sides, last)
    return {"indices": kept, **_follow(draw, kept, sides, last, True)}


def _unpool_pooled(draw: Draw, windows: list[int], last: bool) -> Results:
    code = run_kernel("select", draw(_geometry.input_sizes(windows)), windows, last, False)[1]
    return _unpool(draw, run_kernel("locate", code, windows, last, True), windows, last)


def _unpool_repeated(draw: Draw, windows: list[int], last: bool) -> Results:
    return _unpool(draw, _any_indices(draw, windows), windows, last)


def _scatter_indices(draw: Draw, windows: list[int], last: bool) -> Results:
    return _follow(draw, _any_indices(draw, windows), windows, last, False)


FAMILIES: list[Family] = [
    ("2x2 max pool", _extremes, sliding([8, 16], 2, 2, 0), TUNED),
    ("3x3 max pool with stride 2", _extremes, sliding([10, 16], 3, 2, 1), TUNED),
    ("3x3 max pool of odd rows", _extremes, sliding([9, 13], 3, 2, 1), TUNED),
    ("3x3 max pool with stride 1", _extremes, sliding([6, 16], 3, 1, 1), TUNED),
    ("5x5 max pool", _extremes, sliding([6, 16], 5, 1, 2), TUNED),
    ("9x9 max pool", _extremes, sliding([12, 16], 9, 1, 4), TUNED),
    ("1-D max pool", _extremes, sliding([64], 4, 4, 0), TUNED),
    ("2x2x2 max pool", _extremes, sliding([4, 4, 16], 2, 2, 0), TUNED),
    ("3x3x3 max pool", _extremes, sliding([4, 6, 16], 3, 2, 1), TUNED),
    ("dilated max pool", _extremes, sliding([9, 11], 3, 2, 1, 2), (*TUNED, torch.float64)),
    ("reflected max pool", functools.partial(_padded, "reflect"), sliding([6, 7], 3, 1, 1), TUNED),
    ("fractional max pool", _fractional, _geometry.between([9, 10], [6, 5], 2), TUNED),
    ("global max pool of 7x7", _extremes, resized(7, 1), TUNED),
    ("global max pool of 28x28", _extremes, resized(28, 1), TUNED),
    ("2x2 average", _filter("mean_padded"), sliding([8, 16], 2, 2, 0), TUNED),
    ("3x3 average", _filter("mean"), sliding([6, 16], 3, 1, 1), TUNED),
    ("3x3 average with stride 2", _filter("mean_padded"), sliding([10, 16], 3, 2, 1), TUNED),
    ("average from 20x20 to 2x2", _filter("mean"), resized(20, 2), TUNED),
    ("global average of 7x7", _filter("mean"), resized(7, 1), TUNED),
    ("global average of 28x28", _filter("mean"), resized(28, 1), TUNED),
    ("blur pool", _filter("blur_reflect"), sliding([10, 16], 3, 2, 1), TUNED),
    ("nearest doubling", _filter("nearest"), resized(8, 16), TUNED),
    ("bilinear doubling", _filter("linear"), resized(8, 16), TUNED),
    ("bicubic resize", _filter("cubic"), resized(6, 9), (*TUNED, torch.float64)),
    ("antialiased shrink", _filter("linear_antialias"), resized(21, 8), TUNED),
    ("max unpool", _unpool_pooled, sliding([8, 16], 2, 2, 0), TUNED),
    ("max unpool with repeated indices", _unpool_repeated, resized(8, 6), TUNED),
    ("sum at flat indices", _scatter_indices, resized(5, 7), (*TUNED, torch.float64)),
]
