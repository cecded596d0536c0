"""The derivative rules of local moments. With `moments_backward` they are a closed set."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core._rules import added, differentiate, keep, primals
from poolgrad._core._torch_private import below_autograd
from poolgrad._families.weighted._ops import covariance, moments_backward, variance


def refuse_weights(differentiated: bool) -> None:
    if differentiated:
        raise RuntimeError(
            "local_moments: inside a nested transform or an exported program, there is no "
            "derivative by the weights; detach them, or pass them to the inner transform"
        )


def _spread(slopes: Sequence[Tensor | None], input: Tensor, *arguments: Any) -> Tensor | None:
    """`moments_backward`, where a slope that is None is zero."""
    given = [slope for slope in slopes if slope is not None]
    if not given:
        return None
    zeros = given[0].new_zeros(()).expand(given[0].shape)
    return moments_backward(*[zeros if s is None else s for s in slopes], input, *arguments)


def _doubled(grad: Tensor | None) -> Tensor | None:
    return None if grad is None else 2 * grad


class Variance(Function):
    """The mean, and the covariance of the input with itself."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        keep(ctx, args[:2], args[2:])
        return below_autograd(variance, *args)

    @staticmethod
    def backward(ctx: Any, by_mean: Tensor | None, by_variance: Tensor | None) -> Any:
        refuse_weights(ctx.needs_input_grad[1])
        x, weights = ctx.saved_tensors
        slopes = (by_mean, _doubled(by_variance), None)
        return _spread(slopes, x, x, weights, *ctx.settings), *[None] * 4

    @staticmethod
    def jvp(ctx: Any, dx: Tensor, weights_tangent: Tensor | None, *_: Any) -> Any:
        refuse_weights(weights_tangent is not None)
        with primals(ctx.saved_tensors) as (x, weights):
            mean, *_others, cross = covariance(dx.to(x.dtype), x, weights, *ctx.settings)
            return mean, 2 * cross


class Covariance(Function):
    """A mean is linear, and a covariance is linear in each input."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        keep(ctx, args[:3], args[3:])
        return below_autograd(covariance, *args)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        refuse_weights(ctx.needs_input_grad[2])
        *inputs, weights = ctx.saved_tensors

        def by(i: int) -> Tensor | None:
            slopes = (grads[i], _doubled(grads[2 + i]), grads[4])
            return _spread(slopes, inputs[i], inputs[1 - i], weights, *ctx.settings)

        return *[by(i) if ctx.needs_input_grad[i] else None for i in range(2)], *[None] * 4

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        refuse_weights(tangents[2] is not None)
        with primals(ctx.saved_tensors) as (x, y, weights):

            def along(tangent: Tensor | None, own: Tensor, other: Tensor) -> list[Tensor]:
                direction = torch.zeros_like(own) if tangent is None else tangent.to(own.dtype)
                mean, *_, with_own = covariance(direction, own, weights, *ctx.settings)
                cross = covariance(direction, other, weights, *ctx.settings)[4]
                return [mean, 2 * with_own, cross]

            by_x, by_y = along(tangents[0], x, y), along(tangents[1], y, x)
            return by_x[0], by_y[0], by_x[1], by_y[1], by_x[2] + by_y[2]


class MomentsBackward(Function):
    """Against u, it is the sum of by_mean * mean(u) + by_x * cov(u, x) + by_y * cov(u, y)."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        keep(ctx, args[1:6], args[6:])
        return below_autograd(moments_backward, *args)

    @staticmethod
    def backward(ctx: Any, u: Tensor | None) -> Any:
        needs = ctx.needs_input_grad
        refuse_weights(needs[5])
        grads: list[Tensor | None] = [None] * 9
        if u is None:
            return tuple(grads)
        by_x, by_y, x, y, weights = ctx.saved_tensors
        window = (weights, *ctx.settings)
        if needs[0] or needs[1]:
            grads[0], *_, grads[1] = covariance(u, x, *window)
        if needs[2]:
            grads[2] = covariance(u, y, *window)[4]
        for i, slope in ((3, by_x), (4, by_y)):
            if needs[i]:
                grads[i] = _spread((None, slope, None), u, u, *window)
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        refuse_weights(tangents[5] is not None)
        with primals(ctx.saved_tensors) as (by_x, by_y, x, y, weights):
            parts = [_spread(tangents[:3], x, y, weights, *ctx.settings)]
            for slope, tangent in ((by_x, tangents[3]), (by_y, tangents[4])):
                if tangent is not None:
                    d = tangent.to(x.dtype)
                    parts.append(_spread((None, slope, None), d, d, weights, *ctx.settings))
            return added([part for part in parts if part is not None])


differentiate(variance, Variance)
differentiate(covariance, Covariance)
differentiate(moments_backward, MomentsBackward)
