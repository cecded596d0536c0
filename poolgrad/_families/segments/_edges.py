"""Pools of `input[source]`, as in message passing, without that tensor.

`input` is [..., rows, channels]. Edge e takes row `source[e]` to group `index[e]`. The sum is a
sparse matrix product, whose adjoint is the same op with the edges reversed. An extreme needs only
its winners, which `gather` then follows.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _derivatives, _native
from poolgrad._core._arguments import surely
from poolgrad._core._derivatives import Named, linear
from poolgrad._core._op import Op, library
from poolgrad._core._shapes import wide
from poolgrad._families.pools import _primitives
from poolgrad._families.segments import _ops

# The winners are found among this many elements of `input[source]` at a time.
_BLOCK = {"cpu": 2**22, "cuda": 2**25}
_ERRORS: dict[str, type[Exception]] = {
    "index is out of bounds": IndexError,
    "source is out of bounds": IndexError,
}


def _shape(input: Tensor, source: Tensor, index: Tensor, size: int) -> Tensor:
    fits = source.dim() == 1 and index.shape == source.shape and input.dim() >= 2
    if not fits or (source.dtype, index.dtype) != (torch.int64, torch.int64):
        raise RuntimeError(
            "poolgrad: input must have at least 2 axes, and source and index one axis of int64, of "
            f"one length; got shapes {[tuple(t.shape) for t in (input, source, index)]}, with "
            f"{source.dtype} and {index.dtype}"
        )
    return input.new_empty([*input.shape[:-2], size, input.shape[-1]])


def _winners_shape(*args: Any) -> Tensor:
    return torch.empty_like(_shape(*args[:4]), dtype=torch.int64)


def _by_group(input: Tensor, source: Tensor, index: Tensor, size: int) -> tuple[Tensor, ...]:
    """The input as (rows, all else), the sources in the order of their groups, and its offsets."""
    rows = input.shape[-2]
    if source.is_cpu and len(source):  # On a GPU, torch's ops assert it.
        least, most = source.aminmax()
        if least < 0 or most >= rows:
            raise RuntimeError(
                f"poolgrad: source is out of bounds: it must hold rows from 0 to {rows - 1}; "
                f"got {int(least if least < 0 else most)}"
            )
    counts = _native.run_kernel("segment_sum", index[None], index, "index", size, False, False)[1]
    order = index.int().sort(stable=True).indices  # Half the time of a sort in int64.
    table = input.movedim(-2, 0).reshape(rows, math.prod(input.shape[:-2]) * input.shape[-1])
    return table, source[order], F.pad(counts.cumsum(0), (1, 0))


def _filled(result: Tensor, table: Tensor) -> Tensor:
    """From (size, all else)."""
    if result.dim() == 2 and result.dtype == table.dtype:
        return table
    return result.copy_(table.view(result.movedim(-2, 0).shape).movedim(0, -2))


def _sums(input: Tensor, source: Tensor, index: Tensor, size: int) -> Tensor:
    result = _shape(input, source, index, size)
    table, source, offsets = _by_group(input, source, index, size)
    if not (result.numel() and len(source)):
        return result.zero_()
    return _filled(result, F.embedding_bag(source, table.contiguous(), offsets[:-1], mode="sum"))


def _winners(input: Tensor, source: Tensor, index: Tensor, size: int, minimum: bool) -> Tensor:
    """The rows of the input, or -1."""
    result = _winners_shape(input, source, index, size)
    table, source, offsets = _by_group(input, source, index, size)
    if not (result.numel() and len(source)):
        return result.fill_(-1)
    rows_of_edges, parts = F.pad(source, (0, 1), value=-1), []
    for block in table.split(max(_BLOCK[input.device.type] // len(source), 1), 1):
        messages = block.contiguous().index_select(0, source).T
        edges = _native.run_kernel(
            "segment_select", messages, offsets, "offsets", size, True, minimum
        )
        parts.append(rows_of_edges[edges[1].T])
    return _filled(result, torch.cat(parts, 1))


_ARGUMENTS = "Tensor input, Tensor source, Tensor index, SymInt size"
library.define(f"edge_sum({_ARGUMENTS}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
library.define(
    f"edge_winners({_ARGUMENTS}, bool minimum) -> Tensor", tags=torch.Tag.pt2_compliant_tag
)
library.impl("edge_sum", _sums, "CPU")
library.impl("edge_winners", _winners, "CPU")

total = Op("edge_sum", _shape, shared="source index", errors=_ERRORS)
winners = Op("edge_winners", _winners_shape, shared="source index", errors=_ERRORS)
_ROWS = _derivatives.size("input", -2)
total.derive(linear("input", total, source=Named("index"), index=Named("source"), size=_ROWS))


def pool(input: Tensor, source: Tensor, index: Tensor, size: int, reduction: str) -> Tensor:
    """For floats, on a device that has kernels."""
    if reduction in ("max", "min"):
        rows = winners(input.detach(), source, index, size, reduction == "min")
        if surely(input.shape[-2] > 0) and surely(size > 0):
            return _primitives.gather(input.mT, rows.mT, 1).mT
        # With a spare row on both sides, since `gather` takes no empty axis.
        input, rows = F.pad(input, (0, 0, 0, 1)), F.pad(rows, (0, 0, 0, 1), value=-1)
        return _primitives.gather(input.mT, rows.mT, 1).mT[..., :-1, :]
    sums = total(input.to(wide(input.dtype)), source, index, size)
    if reduction == "mean":
        counts = _ops.total(index.unsqueeze(0), index, "index", size, False, False)[1]
        sums = sums / counts.clamp(min=1).unsqueeze(-1)
    return sums.to(input.dtype)
