"""The ops of separable weighted windows.

`weights` holds those of each axis in turn, and the `settings` after it begin with the windows, the
layout and the padding mode. For `pool`, it may have such a row for each sample along the input's
first axis. `pool` and `lags` are closed under differentiation.

Without a mode, padding is zeros. The family's other ops also take "inside", in which it does
not count.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry, _vmap
from poolgrad._core._derivatives import Named, Term, added, linear, negated
from poolgrad._core._op import Op
from poolgrad._core._shapes import inputs, outputs


def _pool_shape(input: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    windows, channels_last, _, transposed = settings
    return (inputs if transposed else outputs)(input, windows, channels_last)


def _lags_shape(grad: Tensor, input: Tensor, windows: list[int], *settings: Any) -> Tensor:
    return input.new_empty([_geometry.kernel_sizes(windows)[settings[2]]])


def _pool_under_vmap(op: Any) -> _vmap.Rule:
    """A batch would take the first axis from samples that have weights of their own."""

    def rule(info: Any, dims: Sequence[Any], input: Tensor, weights: Tensor, *rest: Any) -> Any:
        usual = _vmap.looped(op) if weights.dim() > 1 else _vmap.batched(op, {1})
        return usual(info, dims, input, weights, *rest)

    return rule


pool = Op("weighted_pool", _pool_shape, vmap=_pool_under_vmap)
lags = Op("weighted_pool_lags", _lags_shape, vmap=_vmap.looped)


def _only(windows: Sequence[int], axes: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """The windows of some axes. The others keep these sizes."""
    kept = _geometry.between(sizes, sizes, kernel=1)
    return [(windows if i // 7 in axes else kept)[i] for i in range(len(windows))]


def _per_axis(weights: Tensor, windows: Sequence[int]) -> list[Tensor]:
    return list(weights.split(list(_geometry.kernel_sizes(windows)), -1))


def _by_weights(grad: Tensor, input: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    """Of the sum of `grad` times the pool. Each axis sees the input pooled along the others."""
    if weights.dim() == 2:
        samples = zip(grad.split(1), input.split(1), weights.unbind(), strict=False)
        each = [_by_weights(*sample, *settings) for sample in samples]
        return torch.stack(each) if each else torch.zeros_like(weights)
    windows, *layout, transposed = settings
    grad, input = (input, grad) if transposed else (grad, input)
    grad, input, parts = grad.to(weights.dtype), input.to(weights.dtype), []
    rows, one = _per_axis(weights, windows), weights.new_ones(1)
    for axis in range(len(rows)):
        others = [a for a in range(len(rows)) if a != axis]
        across = _only(windows, others, _geometry.input_sizes(windows))
        along = _only(windows, [axis], _geometry.output_sizes(windows))
        rest = torch.cat([*rows[:axis], one, *rows[axis + 1 :]])
        pooled = pool(input, rest, across, *layout, False) if others else input
        parts.append(lags(grad, pooled, along, *layout, axis))
    return torch.cat(parts)


def _along_weights(tangent: Tensor, input: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    """The pool is linear in the weights of each axis."""
    rows, changes = _per_axis(weights, settings[0]), enumerate(_per_axis(tangent, settings[0]))
    return added(
        pool(input, torch.cat([*rows[:i], r, *rows[i + 1 :]], -1), *settings) for i, r in changes
    )


def _pool_along_axis(row: Tensor, source: Tensor, transposed: bool, *settings: Any) -> Tensor:
    """The adjoints of `lags`."""
    *window, axis = settings
    after = len(_geometry.kernel_sizes(window[0])) - axis - 1
    return pool(
        source, torch.cat([row.new_ones(axis), row, row.new_ones(after)]), *window, transposed
    )


pool.derive(
    linear("input", pool, transposed=negated("transposed")),
    Term("weights", "result", _by_weights),
    Term("result", "weights", _along_weights),
)
lags.derive(
    linear("grad", _pool_along_axis, source=Named("input"), transposed=False),
    linear("input", _pool_along_axis, source=Named("grad"), transposed=True),
)
