"""Samples of masks and segments. An input has its channels on axis 1, and its rows on axis 2."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._core._native import run_kernel
from poolgrad._core._samples import (
    FLOATS,
    LEADING,
    LINE,
    TUNED,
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
)


def _grouped(by: str, draw: Draw, windows: list[int], last: bool) -> Results:
    """Of the windows, only the numbers of rows and of groups count."""
    (rows, size), samples = windows[:2], LEADING[0]
    x, values = draw([rows], -8, 8), draw([size])
    if by in ("offsets", "sorted index"):  # Sorted on the host.
        high, count = (rows + 1, size + 1) if by == "offsets" else (size, rows)
        drawn = draw((), 0, high, shape=(samples, count), dtype=torch.int64)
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
        "shares": run_kernel("segment_spread", values, groups, by, rows, last, True, counts),
        "scatter": run_kernel("segment_scatter", values, winners, rows, last),
        "gather": run_kernel("segment_gather", x, winners, last),
    }


def _mask(draw: Draw, windows: list[int], last: bool) -> Results:
    return {"bools": run_kernel("segment_mask", draw(windows[:1], 0, 2))}


def _linear(width: int, draw: Draw, windows: list[int], last: bool) -> Results:
    """There is one layout, so the other case has the many samples that take a second launch."""
    samples, rows, features = (33, 2, 2) if last else (2, *windows[:2])
    shapes = (samples, features), (samples, rows, width), (features, width)
    grad, x, weight = [draw((), -3, 4, shape=shape) for shape in shapes]
    winners = draw((), -1, rows, shape=shapes[0], dtype=torch.int64)
    return {
        "products": run_kernel("linear_gather", x, weight, winners),
        "input's gradient": run_kernel("linear_gather_grad_input", grad, weight, winners, rows),
        "weight's gradient": run_kernel("linear_gather_grad_weight", grad, x, winners),
    }


def _by(by: str) -> Calls:
    return functools.partial(_grouped, by)


def _holes(x: Tensor) -> Tensor:
    """A mask that differs between the samples of the batch."""
    samples, rows = [torch.arange(x.shape[i], device=x.device) for i in (0, 2)]
    return (rows + samples.view(-1, 1, 1)) % 3 != 0


def _prefixes(x: Tensor) -> Tensor:
    lengths = integers(1, x.shape[2] + 1, (x.shape[0], 1, 1), x)
    return torch.arange(x.shape[2], device=x.device) < lengths


def _indexed(x: Tensor) -> tuple[Tensor, int]:
    """An unsorted index, and a number of groups of which the last is empty."""
    size = 4 if x.shape[2] < 100 else 20
    return torch.arange(x.shape[2], device=x.device) * 2 % (size - 1), size


def _by_index(reduction: str) -> Function:
    return lambda x, index, size: P.segment_pool(x, reduction, index=index, size=size, dim=2)


def _of_sources(reduction: str) -> Function:
    def pool(x: Tensor, index: Tensor, size: int) -> Tensor:
        source = torch.arange(x.shape[2], device=x.device).square() % x.shape[2]  # Some repeat.
        return P.segment_pool(x, reduction, index=index, size=size, dim=2, source=source)

    return pool


def _maxsim(x: Tensor) -> Tensor:
    """The one document depends on the input, so that it is differentiated with it."""
    return P.maxsim(x.mT, x.mT.sum(0, keepdim=True).cos(), query_mask=_holes(x)[:, 0])


def _linear_max(x: Tensor) -> Tensor:
    """The weight and the bias depend on the input, so that they are differentiated with it."""
    weight = (torch.arange(3 * x.shape[1], device=x.device).view(3, -1) + x[..., 0].sum(0)).cos()
    return P.linear_max_pool(x.transpose(1, 2), weight, weight[:, 0], mask=_holes(x)[:, 0])


def _differences(x: Tensor) -> Tensor:
    """A weight that takes one channel from another, so that scores are exact in every dtype."""
    plus, minus = F.one_hot(integers(0, x.shape[1], (2, 96), x), x.shape[1])
    return (plus - minus).to(x.dtype)


SAMPLES = [
    Sample(
        "masked_max",
        LINE,
        lambda x, mask: P.masked_pool(x, mask, "max", 2),
        lambda x: (_holes(x).float(),),
        Timed((256, 128)),
        lambda x, mask: x.masked_fill(mask == 0, -torch.inf).max(2).values,
        first_use=[
            FirstUse("mask", _mask, resized(20, 1, 1), (torch.float32, torch.int64)),
            FirstUse("masked pool", _by("mask"), resized(260, 1, 1), FLOATS),
        ],
    ),
    quick(
        "masked_mean",
        LINE,
        lambda x, mask: P.masked_pool(x, mask, "mean", 2),
        lambda x: (_prefixes(x),),
        Timed((256, 128)),
        lambda x, mask: (x * mask).sum(2) / mask.sum(2),
    ),
    Sample(
        "segment_mean",
        LINE,
        _by_index("mean"),
        _indexed,
        Timed((64, 2000)),
        first_use=[
            FirstUse("pool by index", _by("index"), resized(20, 3, 1), TUNED[:2]),
            FirstUse("pool into many groups", _by("index"), resized(40, 512, 1), TUNED[:1]),
            FirstUse("pool by sorted index", _by("sorted index"), resized(20, 3, 1), TUNED[:1]),
        ],
    ),
    quick("segment_max", LINE, _by_index("max"), _indexed, Timed((64, 2000))),
    Sample(
        "segment_min",
        LINE,
        lambda x, offsets: P.segment_pool(x, "min", offsets=offsets, size=2, dim=2),
        lambda x: (torch.arange(3, device=x.device) * 2 + 1,),
        first_use=[FirstUse("pool by offsets", _by("offsets"), resized(20, 3, 1), [torch.int64])],
    ),
    Sample("mean of sources", LINE, _of_sources("mean"), _indexed),
    Sample("max of sources", LINE, _of_sources("max"), _indexed),
    Sample(
        "segment_softmax",
        LINE,
        lambda x, index, size: P.segment_softmax(x, index=index, size=size, dim=2),
        _indexed,
    ),
    Sample("maxsim", LINE, _maxsim),
    Sample(
        "linear_max",
        LINE,
        _linear_max,
        first_use=[
            FirstUse("linear max pool", functools.partial(_linear, 5), resized(2, 32, 1), FLOATS),
            FirstUse("linear max pool in packs", functools.partial(_linear, 8), resized(2, 32, 1)),
        ],
    ),
    quick(
        "linear max of 96 features",
        LINE,
        lambda x, weight, mask: P.linear_max_pool(x.mT, weight, mask=mask),
        lambda x: (_differences(x), _prefixes(x).mT),
        Timed((64, 128), 2),
        lambda x, weight, mask: F.linear(x.mT, weight).masked_fill(~mask, -torch.inf).max(1).values,
    ),
]
