"""The ops of separable weighted windows, and the derivative rules of the pool.

`weights` holds those of each axis in turn, and the `settings` after it begin with the windows, the
layout and the padding mode. `pool` and `lags` are closed under differentiation.

Without a mode, padding is zeros. The other ops also take "inside", in which it does not count.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from poolgrad._core import _geometry, _shapes
from poolgrad._core._rules import added, differentiate, keep, primals
from poolgrad._core._shapes import wide
from poolgrad._core._torch_private import below_autograd

_OPS = torch.ops.poolgrad
pool: Callable[..., Tensor] = _OPS.weighted_pool.default
lags: Callable[..., Tensor] = _OPS.weighted_pool_lags.default
variance: Callable[..., tuple[Tensor, ...]] = _OPS.local_variance.default
covariance: Callable[..., tuple[Tensor, ...]] = _OPS.local_covariance.default
moments_backward: Callable[..., Tensor] = _OPS.local_moments_backward.default
similarity: Callable[..., Tensor] = _OPS.local_similarity.default
gradients: Callable[..., tuple[Tensor, ...]] = _OPS.local_similarity_gradients.default


def _fake_pool(input: Tensor, weights: Tensor, windows: list[int], *settings: Any) -> Tensor:
    _shapes.check_devices(input, weights=weights)
    sizes = _geometry.input_sizes(windows) if settings[2] else _geometry.output_sizes(windows)
    return _shapes.empty(input, sizes, settings[0])


def _fake_lags(grad: Tensor, input: Tensor, windows: list[int], *settings: Any) -> Tensor:
    _shapes.check_devices(input, grad=grad)
    return input.new_empty([_geometry.kernel_sizes(windows)[settings[2]]])


def _fake_variance(
    input: Tensor, weights: Tensor, windows: list[int], last: bool, _: str, count: int = 2
) -> tuple[Tensor, ...]:
    _shapes.check_devices(input, weights=weights)
    sizes = _geometry.output_sizes(windows)
    return tuple(_shapes.empty(input, sizes, last, wide(input.dtype)) for _ in range(count))


def _fake_covariance(input: Tensor, other: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    _shapes.check_devices(input, other=other)
    return _fake_variance(input, *arguments, count=5)  # type: ignore[misc]


def _fake_moments_backward(*args: Any) -> Tensor:
    by_mean, by_input, by_other, input, other, weights, windows, last, _ = args
    slopes = {"by_mean": by_mean, "by_input": by_input, "by_other": by_other}
    _shapes.check_devices(input, other=other, weights=weights, **slopes)
    return _shapes.empty(input, _geometry.input_sizes(windows), last)


def _fake_similarity(
    input: Tensor, target: Tensor, weights: Tensor, windows: list[int], last: bool, *settings: Any
) -> Tensor:
    _shapes.check_devices(input, target=target, weights=weights)
    sizes = _geometry.output_sizes(windows)
    return _shapes.empty(
        input, [1] * len(sizes) if settings[-1] else sizes, last, wide(input.dtype)
    )


def _fake_gradients(*args: Any) -> tuple[Tensor, ...]:
    input, target, weights, grad, windows, last, *_, by_input, by_target = args
    _shapes.check_devices(input, grad=input if grad is None else grad)
    means = _fake_similarity(input, target, weights, windows, last, True)
    sizes = _geometry.input_sizes(windows)
    shapes = [sizes if wanted else [0] * len(sizes) for wanted in (by_input, by_target)]
    return means, *[_shapes.empty(input, shape, last, means.dtype) for shape in shapes]


_shapes.register(pool, _fake_pool, _shapes.batched(pool, 1))
_shapes.register(lags, _fake_lags, _shapes.looped(lags))
_shapes.register(variance, _fake_variance, _shapes.batched(variance, 1))
_shapes.register(covariance, _fake_covariance, _shapes.batched(covariance, 2))
_shapes.register(moments_backward, _fake_moments_backward, _shapes.batched(moments_backward, 5))
_shapes.register(similarity, _fake_similarity, _shapes.batched(similarity, 2))
_shapes.register(gradients, _fake_gradients, _shapes.batched(gradients, 2))


def is_differentiated(tensor: Tensor) -> bool:
    """Whether autograd records it, in either mode."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor)


def has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _only(windows: Sequence[int], axes: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """The windows of some axes. The others keep these sizes."""
    kept = _geometry.between(sizes, sizes, kernel=1)
    return [(windows if i // 7 in axes else kept)[i] for i in range(len(windows))]


def _per_axis(weights: Tensor, windows: Sequence[int]) -> list[Tensor]:
    return list(weights.split(list(_geometry.kernel_sizes(windows))))


def _by_weights(grad: Tensor, input: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    """Of the sum of `grad` times the pool. Each axis sees the input pooled along the others."""
    windows, *layout = settings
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


class Pool(Function):
    """Linear in the input, and in the weights of each axis. Its adjoint is itself, transposed."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weights: Tensor, *settings: Any) -> Any:
        keep(ctx, (input, weights), settings)
        ctx.save_for_backward(input if ctx.needs_input_grad[1] else None, weights)
        return below_autograd(pool, input, weights, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        (input, weights), (*settings, transposed) = ctx.saved_tensors, ctx.settings
        by_input = by_weights = None
        if grad is not None and ctx.needs_input_grad[0]:
            by_input = pool(grad, weights, *settings, not transposed)
        if grad is not None and ctx.needs_input_grad[1]:
            pooled, whole = (input, grad) if transposed else (grad, input)
            by_weights = _by_weights(pooled, whole, weights, *settings)
        return by_input, by_weights, *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, weights_tangent: Tensor | None, *_: Any) -> Any:
        with primals(ctx.saved_tensors) as (input, weights):
            parts = [] if tangent is None else [pool(tangent, weights, *ctx.settings)]
            if weights_tangent is not None:
                rows = _per_axis(weights, ctx.settings[0])
                for axis, row in enumerate(_per_axis(weights_tangent, ctx.settings[0])):
                    changed = torch.cat([*rows[:axis], row, *rows[axis + 1 :]])
                    parts.append(pool(input, changed, *ctx.settings))
            return added(parts)


class Lags(Function):
    """Is linear in both arguments, and its adjoints are pools along its axis."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, input: Tensor, *settings: Any) -> Any:
        keep(ctx, (grad, input), settings)
        return below_autograd(lags, grad, input, *settings)

    @staticmethod
    def backward(ctx: Any, row: Tensor | None) -> Any:
        if row is None:
            return (None,) * 6
        (grad, input), (*settings, axis) = ctx.saved_tensors, ctx.settings
        after = len(_geometry.kernel_sizes(settings[0])) - axis - 1
        weights = torch.cat([row.new_ones(axis), row, row.new_ones(after)])
        by_grad = pool(input, weights, *settings, False) if ctx.needs_input_grad[0] else None
        by_input = pool(grad, weights, *settings, True) if ctx.needs_input_grad[1] else None
        return by_grad, by_input, *[None] * 4

    @staticmethod
    def jvp(ctx: Any, grad_tangent: Tensor | None, tangent: Tensor | None, *_: Any) -> Any:
        with primals(ctx.saved_tensors) as (grad, input):
            pairs = [(grad_tangent, input), (grad, tangent)]
            return added(
                [lags(g, x, *ctx.settings) for g, x in pairs if g is not None and x is not None]
            )


differentiate(pool, Pool)
differentiate(lags, Lags)
