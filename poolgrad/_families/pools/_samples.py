"""Samples of the pools and resizes."""

import functools
import math
from typing import Any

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
    LINE,
    TUNED,
    VOLUME,
    Calls,
    Draw,
    FirstUse,
    Function,
    Results,
    Sample,
    Timed,
    integers,
    quick,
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


def _both(op: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A call that poolgrad and torch spell alike."""
    return {
        "function": lambda *xs: getattr(P, op)(*xs, *args, **kwargs),
        "torchs": lambda *xs: getattr(F, op)(*xs, *args, **kwargs),
    }


def _case(
    name: str, calls: Calls, windows: list[int], dtypes: Any = TUNED, **fields: Any
) -> Sample:
    """A sample whose input has the sizes of its first use."""
    shape = (2, 2, *_geometry.input_sizes(windows))
    return quick(name, shape, first_use=[FirstUse(name, calls, windows, dtypes)], **fields)


def _max(name: str, sizes: list[int], *window: int, **fields: Any) -> Sample:
    call = _both(f"max_pool{len(sizes)}d", *window)
    return _case(name, _extremes, sliding(sizes, *window), **call, **fields)


def _padded_max(name: str, mode: str, sizes: list[int], side: int = 3, **fields: Any) -> Sample:
    pad = side // 2
    fields["function"] = lambda x: P.max_pool2d(x, side, 1, pad, padding_mode=mode)
    fields["torchs"] = lambda x: F.max_pool2d(F.pad(x, [pad] * 4, mode), side, 1)
    return _case(name, functools.partial(_padded, mode), sliding(sizes, side, 1, pad), **fields)


def _average(name: str, filter: str, sizes: list[int], *window: int, **fields: Any) -> Sample:
    call = _both("avg_pool2d", *window, count_include_pad=filter == "mean_padded")
    return _case(name, _filter(filter), sliding(sizes, *window), **call, **fields)


def _scaled(name: str, filter: str, side: int, output: int, **fields: Any) -> Sample:
    """An adaptive pool or a resize, which shrinks or grows every input in that ratio."""
    modes = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
    if mode := modes.get(filter.removesuffix("_antialias")):
        fields |= _both("interpolate", mode=mode, antialias=filter.endswith("_antialias"))
    else:
        fields |= _both("adaptive_max_pool2d" if filter == "max" else "adaptive_avg_pool2d")
    fields["operands"] = lambda x: (x.shape[-1] * output // side,)
    calls = _extremes if filter == "max" else _filter(filter)
    return _case(name, calls, resized(side, output), **fields)


def _winners(x: Tensor) -> tuple[Tensor]:
    larger = integers(0, 100, (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), x)
    return (F.max_pool2d(larger.float(), 2, return_indices=True)[1],)


def _indices(x: Tensor, cells: int) -> Tensor:
    """Some repeat, and some are -1."""
    count = x.shape[-2] * x.shape[-1]
    return (torch.arange(count, device=x.device) * 5 % cells - 1).view(x.shape[-2:]).expand_as(x)


def _fractional_pool(x: Tensor) -> Tensor:
    samples = torch.full((*x.shape[:2], x.dim() - 2), 0.375, dtype=x.dtype, device=x.device)
    function = P.fractional_max_pool2d if x.dim() == 4 else P.fractional_max_pool3d
    return function(x, 2, 2, _random_samples=samples)


def _select_and_scatter(source: Tensor) -> Tensor:
    x = torch.arange(source.numel() * 4.0, device=source.device).sin()
    x = x.view(source.shape[0], 2 * source.shape[1], source.shape[2], 2 * source.shape[3])
    return P.select_and_scatter(x, source, "max", (1, 3, 1, 3), (1, 2, 1, 2), "same", init=1.5)


def _reduce(reduction: Any, **options: Any) -> Function:
    return lambda x: P.reduce_window(x, reduction, (1, 2, 1, 3), (1, 1, 1, 2), "same", **options)


def _base_dilated(x: Tensor) -> Tensor:
    padding = (0, 0, (-1, 0), (1, -3))
    return P.reduce_window(x, "max", (1, 1, 2, 3), 1, padding, base_dilation=(1, 1, 1, 2))


def _pooled_and_unpooled(x: Tensor) -> Tensor:
    pool, unpool = [getattr(P, f"max_{op}{x.dim() - 2}d") for op in ("pool", "unpool")]
    kernel = 3 if x.dim() == 3 else 2
    return unpool(*pool(x, kernel, 1, return_indices=True), kernel, 1)


_pool = functools.partial(Sample, sharded=True)
# These follow flat indices, or leave the reduction to torch.
_scalar = functools.partial(Sample, vectorised=False)

SAMPLES = [
    _max("2x2 max pool", [8, 16], 2, 2, timed=Timed((64, 112, 112))),
    _max("3x3 max pool with stride 2", [10, 16], 3, 2, 1, timed=Timed((64, 112, 112))),
    _max("3x3 max pool of odd rows", [9, 13], 3, 2, 1),
    _max("3x3 max pool with stride 1", [6, 16], 3, 1, 1, timed=Timed((256, 28, 28))),
    _max("5x5 max pool", [6, 16], 5, 1, 2, timed=Timed((256, 20, 20), 2)),
    _max("9x9 max pool", [12, 16], 9, 1, 4, timed=Timed((256, 20, 20), 4)),
    _max("1-D max pool", [64], 4, 4, timed=Timed((128, 4000))),
    _max("2x2x2 max pool", [4, 4, 16], 2, 2, timed=Timed((32, 32, 32, 32))),
    _max("3x3x3 max pool", [4, 6, 16], 3, 2, 1),
    _max("dilated max pool", [9, 11], 3, 2, 1, 2, dtypes=FLOATS, timed=Timed((64, 56, 56))),
    _padded_max("reflected max pool", "reflect", [6, 7], timed=Timed((64, 56, 56))),
    _padded_max("wrapped max pool", "circular", [4, 16]),
    _padded_max("17x17 max pool", "replicate", [4, 16], 17, dtypes=TUNED[:1]),
    _scaled("global max pool of 7x7", "max", 7, 1),
    _scaled("global max pool of 28x28", "max", 28, 1, timed=Timed((256, 28, 28))),
    _average("2x2 average", "mean_padded", [8, 16], 2, 2, timed=Timed((128, 56, 56))),
    _average("3x3 average", "mean", [6, 16], 3, 1, 1, timed=Timed((64, 56, 56))),
    _average("3x3 average with stride 2", "mean_padded", [10, 16], 3, 2, 1),
    _scaled("average from 20x20 to 2x2", "mean", 20, 2, timed=Timed((256, 60, 60))),
    _scaled("global average of 7x7", "mean", 7, 1, timed=Timed((2048, 7, 7))),
    _scaled("global average of 28x28", "mean", 28, 1),
    _scaled("nearest doubling", "nearest", 8, 16, timed=Timed((64, 50, 50), 4)),
    _scaled("bilinear doubling", "linear", 8, 16, timed=Timed((64, 64, 64), 4)),
    _scaled("bicubic resize", "cubic", 6, 9, dtypes=FLOATS, timed=Timed((64, 32, 32), 4)),
    _scaled("antialiased shrink", "linear_antialias", 21, 8),
    _case(
        "max unpool",
        _unpool_pooled,
        sliding([8, 16], 2, 2),
        operands=_winners,
        timed=Timed((64, 56, 56), 4),
        **_both("max_unpool2d", 2),
    ),
    _case(
        "sum at flat indices",
        _scatter_indices,
        resized(5, 7),
        FLOATS,
        function=lambda x, indices: P.scatter_indices(x, indices, x.shape[2:]),
        operands=lambda x: (integers(0, x[0, 0].numel(), x.shape, x),),
        timed=Timed((64, 28, 28), 4),
    ),
    _pool("max_pool1d", LINE, lambda x: P.max_pool1d(x, 3, 2, 1, ceil_mode=True)),
    _pool("max_pool2d", IMAGE, lambda x: P.max_pool2d(x, 3, 2, "same")),
    _pool("max_pool3d", VOLUME, lambda x: P.max_pool3d(x, 2, 1, return_indices=True)[0]),
    _pool("max_reflect", IMAGE, lambda x: P.max_pool2d(x, 3, 2, 1, padding_mode="reflect")),
    _pool("min_pool2d", IMAGE, lambda x: P.min_pool2d(x, 2, 1, ((0, 1), (1, 0)), 2)),
    _scalar("scatter_indices", IMAGE, lambda x: P.scatter_indices(x, _indices(x, 7), (2, 3))),
    _scalar("gather_indices", IMAGE, lambda x: P.gather_indices(x, _indices(x, 15))),
    _pool("max_unpool1d", LINE, _pooled_and_unpooled),
    _scalar(
        "max_unpool2d",
        IMAGE,
        lambda x: P.max_unpool2d(x, _indices(x, 13), 2, 1),
        first_use=[FirstUse("max unpool with repeated indices", _unpool_repeated, resized(8, 6))],
    ),
    _pool("max_unpool3d", VOLUME, _pooled_and_unpooled),
    _pool("avg_pool1d", LINE, lambda x: P.avg_pool1d(x, 2, 2, "same", dilation=2)),
    _pool("avg_pool2d", IMAGE, lambda x: P.avg_pool2d(x, 3, 2, 1, True, False)),
    _pool("avg_pool3d", VOLUME, lambda x: P.avg_pool3d(x, 2, 1, divisor_override=3)),
    _pool("avg_circular", LINE, lambda x: P.avg_pool1d(x, 3, 1, "same", padding_mode="circular")),
    _pool("sum_pool2d", IMAGE, lambda x: P.sum_pool2d(x, 2, 1, "same_lower")),
    _pool("lp_pool2d", IMAGE, lambda x: P.lp_pool2d(x, 2, 2, padding=1)),
    _pool("adaptive_avg_pool1d", LINE, lambda x: P.adaptive_avg_pool1d(x, 9)),
    _pool("adaptive_avg_pool2d", IMAGE, lambda x: P.adaptive_avg_pool2d(x, 1)),
    _pool("adaptive_max_pool2d", IMAGE, lambda x: P.adaptive_max_pool2d(x, (None, 3))),
    _pool("adaptive_max_pool3d", VOLUME, lambda x: P.adaptive_max_pool3d(x, 1)),
    _scalar(
        "fractional_max_pool2d",
        IMAGE,
        _fractional_pool,
        first_use=[
            FirstUse("fractional max pool", _fractional, _geometry.between([9, 10], [6, 5], 2))
        ],
        sharded=True,
    ),
    _scalar("fractional_max_pool3d", (2, 1, 4, 4, 4), _fractional_pool, sharded=True),
    _pool(
        "blur_pool2d",
        IMAGE,
        P.blur_pool2d,
        timed=Timed((64, 56, 56), wide=torch.float64),
        first_use=[FirstUse("blur pool", _filter("blur_reflect"), sliding([10, 16], 3, 2, 1))],
    ),
    _pool("blur_pool3d", VOLUME, lambda x: P.blur_pool3d(x, 4, 2, "replicate")),
    _pool("nearest", LINE, lambda x: P.interpolate(x, scale_factor=1.5)),
    _pool("bilinear", IMAGE, lambda x: P.interpolate(x, None, 2, "bilinear")),
    _pool("bicubic", IMAGE, lambda x: P.interpolate(x, 3, None, "bicubic", antialias=True)),
    _pool("trilinear", VOLUME, lambda x: P.interpolate(x, 2, None, "trilinear", True)),
    _pool("mode_per_axis", IMAGE, lambda x: P.interpolate(x, 6, mode=("nearest", "linear"))),
    _pool("reduce_max", IMAGE, _reduce("max", init=-0.3)),
    _pool("reduce_mean", IMAGE, _reduce("mean")),
    _scalar("reduce_prod", IMAGE, _reduce("prod", init=2), sharded=True),
    _scalar("reduce_callable", IMAGE, _reduce(torch.logsumexp, init=-1.0), sharded=True),
    _pool("reduce_base_dilated", IMAGE, _base_dilated),
    Sample("select_and_scatter", (2, 2, 2, 3), _select_and_scatter),
    quick("min_pool1d", LINE, lambda x: P.min_pool1d(x, 3, 2)),
    quick("min_pool3d", VOLUME, lambda x: P.min_pool3d(x, 2, 1)),
    quick("sum_pool1d", LINE, lambda x: P.sum_pool1d(x, 3, 2)),
    quick("sum_pool3d", VOLUME, lambda x: P.sum_pool3d(x, 2, 1)),
    quick("blur_pool1d", LINE, P.blur_pool1d),
    quick("lp_pool1d", LINE, **_both("lp_pool1d", 2, 3)),
    quick("lp_pool3d", VOLUME, **_both("lp_pool3d", 2, 2)),
    quick("adaptive_max_pool1d", LINE, **_both("adaptive_max_pool1d", 3)),
    quick("adaptive_avg_pool3d", VOLUME, **_both("adaptive_avg_pool3d", 2)),
]
