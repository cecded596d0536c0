"""Masks and segments in torch's own ops, for devices without kernels and for traces.

A trace cannot raise, so there a bad value becomes an index that torch will miss.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core._shapes import wide


def _can_raise(values: Tensor) -> bool:
    return not (torch.jit.is_tracing() or torch.compiler.is_compiling() or values.is_meta)


def as_bools(mask: Tensor) -> Tensor:
    kept = mask != 0
    wrong = kept & (mask != 1) if mask.is_floating_point() else mask < 0
    if not _can_raise(mask):
        return torch.arange(2, device=mask.device)[kept.long() + wrong.long()] > 0
    if wrong.any():
        raise ValueError(
            "poolgrad: mask must hold 1 for what counts and 0 for the rest, and neither weights "
            f"nor terms to add; got {mask[wrong][0].item():.9g}. For an additive mask, pass "
            "mask == 0"
        )
    return kept


def _by_index(index: Tensor, size: int, is_sorted: bool) -> Tensor:
    wrong = (index < 0) | (index >= size)
    if _can_raise(index) and wrong.any():
        raise IndexError(
            f"poolgrad: index is out of bounds: it must hold groups from 0 to {size - 1}; "
            f"got {index[wrong][0].item()}"
        )
    if is_sorted:
        wrong = wrong | (index < F.pad(index, (1, 0))[..., :-1])
        if _can_raise(index) and wrong.any():
            raise ValueError(
                "poolgrad: index must not decrease if is_sorted is True; "
                f"got {index[wrong][0].item()} for row {wrong.nonzero()[0, -1].item()}"
            )
    return torch.where(wrong, size, index) + 1


def _by_offsets(offsets: Tensor, size: int, rows: int, covering: bool) -> Tensor:
    wrong = (offsets < F.pad(offsets, (1, 0))[..., :-1]) | (offsets > rows)
    if _can_raise(offsets) and wrong.any():
        raise ValueError(
            "poolgrad: offsets must not decrease, and must be from 0 to the number of rows, "
            f"{rows}; got {offsets}"
        )
    if covering:
        wrong = wrong | (offsets[..., -1:] - offsets[..., :1] != rows)
        if _can_raise(offsets) and wrong.any():
            raise ValueError(
                f"poolgrad: offsets must run from 0 to the number of rows, {rows}; got {offsets}. "
                "Add the last group's end, or give size too if rows are to be left out"
            )
    starts = offsets.new_zeros([*offsets.shape[:-1], rows + 1])
    places = torch.where(wrong, rows + 1, offsets)
    passed = starts.scatter_add(-1, places, torch.ones_like(offsets)).cumsum(-1)[..., :-1]
    return torch.where(passed > size, 0, passed)


def _with_spare_row(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_zeros([*x.shape[:-1], 1])], -1)


class _Groups:
    """Reduces rows to groups, and spreads groups to rows.

    A spare last row is in no group, and a spare first group takes such rows. So no reduction is
    ever empty, whatever sizes a trace later meets.
    """

    def __init__(self, groups: Tensor, by: str, size: int, rows: int, covering: bool) -> None:
        if by in ("index", "sorted index"):
            groups = _by_index(groups, size, by != "index")
        elif by == "offsets":
            groups = _by_offsets(groups, size, rows, covering)
        self.size, self.is_mask = size, by == "mask"
        self.groups = _with_spare_row(groups).unsqueeze(-2)

    def reduce(self, x: Tensor, how: str, identity: float) -> Tensor:
        if self.is_mask:
            return getattr(x.masked_fill(~self.groups, identity), how)(x.dim() - 1, keepdim=True)
        start, index = (
            x.new_full([*x.shape[:-1], self.size + 1], identity),
            self.groups.expand_as(x),
        )
        if how == "sum":
            return start.scatter_add(-1, index, x)
        # This gives the shape back to ONNX, whose TorchScript exporter loses it.
        return start.scatter_reduce(-1, index, x, how).view_as(start)

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        return values if self.is_mask else values.gather(-1, self.groups.expand_as(like))

    def without_spare(self, values: Tensor) -> Tensor:
        return values if self.is_mask else values[..., 1:]


def pool(
    input: Tensor, groups: Tensor, by: str, size: int, reduction: str, covering: bool
) -> Tensor:
    grouped, floating = (
        _Groups(groups, by, size, input.shape[-1], covering),
        input.is_floating_point(),
    )
    input = _with_spare_row(input)
    if reduction in ("sum", "mean"):
        sums = grouped.reduce(input.to(wide(input.dtype)) if floating else input, "sum", 0)
        if reduction == "mean":
            ones = torch.ones_like(grouped.groups, dtype=torch.int64)
            counts = grouped.reduce(ones, "sum", 0).clamp(min=1)
            sums = sums.div(counts, rounding_mode=None if floating else "trunc")
        return grouped.without_spare(sums).to(input.dtype, copy=True)
    x, rows = input.detach(), input.shape[-1]
    x = x if reduction == "max" else -x if floating else ~x
    top = grouped.reduce(x, "amax", -math.inf if floating else torch.iinfo(x.dtype).min)
    # The last NaN ranks highest, then the first of the largest.
    number = torch.arange(rows, device=x.device)
    rank = torch.where(x != x, rows + 1 + number, (x == grouped.spread(top, x)) * (rows - number))
    best = grouped.without_spare(grouped.reduce(rank, "amax", 0))
    # An empty group reads the spare row's zero.
    return input.gather(-1, torch.where(best > rows, best - rows - 1, rows - best.clamp(min=1)))


def spread(values: Tensor, groups: Tensor, by: str, like: Tensor) -> Tensor:
    """Each row's group's value, or 0, for an index or offsets."""
    grouped = _Groups(groups, by, values.shape[-1], like.shape[-1], False)
    return grouped.spread(F.pad(values, (1, 0)), _with_spare_row(like))[..., :-1]
