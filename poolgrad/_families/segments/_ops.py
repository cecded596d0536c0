"""The ops on groups of rows.

A tensor is [..., channels, rows] or [..., channels, size]. `groups` has the same leading axes, and
`by` says what its last one holds: a "mask", an "index" or a "sorted index" for each row, or
size + 1 "offsets". As for windows, `select` gives the winners, which `scatter` and `gather` follow.
`total` and `spread` are each other's adjoints; for a mean, `spread` takes the counts that `total`
gave. With `covering`, offsets must leave no row out.
"""

from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _inputs, _integers
from poolgrad._core._derivatives import linear, selecting, size
from poolgrad._core._op import Op
from poolgrad._core._shapes import empty, wide
from poolgrad._families.segments import _portable

_ERRORS: dict[str, type[Exception]] = {
    "index is out of bounds": IndexError,
    "index must not decrease": ValueError,
    "offsets must not decrease": ValueError,
    "offsets must run": ValueError,
    "mask must hold": ValueError,
}


def _shape(input: Tensor, groups: Tensor, by: str, count: int, last: bool, *_: Any) -> Tensor:
    return empty(input, [count], last)


def _select_shapes(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    # With `empty_like`, an exported program would need more than one group.
    return _shape(input, *arguments), empty(input, [arguments[2]], arguments[3], torch.int32)


def _total_shapes(*args: Any) -> tuple[Tensor, Tensor]:
    values = _shape(*args)
    return values, values.new_empty([*values.shape[:-2], values.shape[-1]], dtype=torch.int32)


read_mask = Op("segment_mask", lambda m: m.new_empty(m.shape, dtype=torch.bool), errors=_ERRORS)
select = Op("segment_select", _select_shapes, "values winners", errors=_ERRORS)
total = Op("segment_sum", _total_shapes, "values counts", errors=_ERRORS)
spread = Op("segment_spread", _shape)
scatter = Op("segment_scatter", lambda values, winners, rows, last: empty(values, [rows], last))
gather = Op("segment_gather", lambda input, winners, last: empty(input, winners.shape[-1:], last))

_ROWS = size("input", -1)
select.derive(selecting("input", gather, scatter, rows=_ROWS))
scatter.derive(linear("values", gather))
gather.derive(linear("input", scatter, rows=_ROWS))
total.derive(linear("input", spread, rows=_ROWS))
spread.derive(linear("values", total, size=size("values", -1)))


def as_bools(mask: Tensor) -> Tensor:
    """Which entries count. It is an error if the numbers are weights, or terms to add."""
    if not mask.dtype.is_signed:
        return mask if mask.dtype == torch.bool else mask != 0
    mask = mask.detach()
    mask = mask.float() if mask.is_floating_point() and mask.dtype.itemsize == 1 else mask
    if not _inputs.has_kernels(mask):
        return _portable.as_bools(mask)
    return read_mask(mask)


def pool(
    input: Tensor, groups: Tensor, by: str, size: int, reduction: str, covering: bool = False
) -> Tensor:
    """By the native ops if they take the tensor, else by torch's. Integers are reduced as int64."""

    def reduced(x: Tensor, reduction: str) -> Tensor:
        if not _inputs.has_kernels(x):
            return _portable.pool(x, groups, by, size, reduction, covering)
        op = select if reduction in ("max", "min") else total
        channels_last = not _arguments.holds(_inputs.strides(x)[-1] == 1)
        settings = (by, size, channels_last, reduction in ("min", "mean"), covering)
        return op(x, groups, *settings)[0]

    if input.is_floating_point():
        return reduced(input, reduction)
    if input.dtype == torch.int64 and reduction == "mean":
        high, low = [reduced(word, "sum") for word in _integers.split(input)]
        counts = reduced(input.new_ones([*input.shape[:-2], 1, input.shape[-1]]), "sum")
        return _integers.mean(high, low, counts.clamp(min=1))
    result = reduced(input.long(), reduction)
    return result if reduction == "sum" else result.to(input.dtype)


def spread_to(like: Tensor, values: Tensor, groups: Tensor, by: str) -> Tensor:
    """Gives each row of `like` its group's value, or 0."""
    if not _inputs.has_kernels(like):
        return _portable.spread(values, groups, by, like)
    channels_last = not _arguments.holds(_inputs.strides(like)[-1] == 1)
    return spread(values, groups, by, like.shape[-1], channels_last)


def softmax(input: Tensor, groups: Tensor, by: str, size: int, covering: bool) -> Tensor:
    """A row that is in no group gives 0."""
    x = input.to(wide(input.dtype))
    tops = pool(x.detach(), groups, by, size, "max", covering)
    x, outside = x - spread_to(x, tops, groups, by), None
    if by == "offsets" and not covering:
        ones = torch.ones_like(tops[..., :1, :])
        outside = spread_to(x[..., :1, :], ones, groups, by) == 0
        x = x.masked_fill(outside, -torch.inf)
    powers = x.exp()
    sums = spread_to(x, pool(powers, groups, by, size, "sum"), groups, by)
    return (powers / (sums if outside is None else sums + outside)).to(input.dtype)
