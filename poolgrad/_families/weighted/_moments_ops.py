"""The ops of local moments. With `moments_backward` they are closed under differentiation.

A mean is linear, and a covariance is linear in each input. Against u, `moments_backward` is the sum
of by_mean * mean(u) + by_input * cov(u, input) + by_other * cov(u, other).
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from torch import Tensor

from poolgrad._core._derivatives import Named, Term, refusing
from poolgrad._core._op import Op
from poolgrad._core._shapes import inputs, outputs, wide

_Seed: TypeAlias = Tensor | None
BY_WEIGHTS = (
    "local_moments: inside a nested transform or an exported program, there is no "
    "derivative by the weights; detach them, or pass them to the inner transform"
)
_OF_ONE, _OF_TWO = "mean variance", "mean other_mean variance other_variance cross"


def _shapes(count: int, input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(outputs(input, rest[-3], rest[-2], wide(input.dtype)) for _ in range(count))


variance = Op("local_variance", lambda *args: _shapes(2, *args), _OF_ONE, shared="weights")
covariance = Op("local_covariance", lambda *args: _shapes(5, *args), _OF_TWO, shared="weights")
moments_backward = Op(
    "local_moments_backward", lambda *args: inputs(args[3], *args[-3:-1]), shared="weights"
)


def _spread(grads: Sequence[_Seed], input: Tensor, *arguments: Any) -> Tensor:
    """`moments_backward`, where a gradient that is None is zero."""
    given = next(grad for grad in grads if grad is not None)
    zeros = given.new_zeros(()).expand(given.shape)
    return moments_backward(*[zeros if grad is None else grad for grad in grads], input, *arguments)


def _by_input(
    by_mean: _Seed,
    by_variance: _Seed,
    by_cross: _Seed,
    input: Tensor,
    other: Tensor,
    weights: Tensor,
    *settings: Any,
) -> Tensor:
    doubled = None if by_variance is None else 2 * by_variance
    return _spread((by_mean, doubled, by_cross), input, other, weights, *settings)


def _along(tangent: Tensor, input: Tensor, weights: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    """Of the input's own mean and variance."""
    mean, *_, cross = covariance(tangent.to(input.dtype), input, weights, *settings)
    return mean, 2 * cross


def _cross(u: Tensor, other: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    return covariance(u.to(other.dtype), other, weights, *settings)[4]


def _mean_and_cross(
    u: Tensor, input: Tensor, weights: Tensor, *settings: Any
) -> tuple[Tensor, ...]:
    return covariance(u, input, weights, *settings)[::4]


def _by_factor(u: Tensor, by_cross: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    """A covariance is symmetric, so this is the term of both modes."""
    return _spread((None, by_cross, None), u, u, weights, *settings)


def _along_grads(
    by_mean: _Seed,
    by_input: _Seed,
    by_other: _Seed,
    input: Tensor,
    other: Tensor,
    weights: Tensor,
    *settings: Any,
) -> Tensor:
    return _spread((by_mean, by_input, by_other), input, other, weights, *settings)


_ALONE = {"by_cross": None, "other": Named("input")}
_SWAPPED = {"input": Named("other"), "other": Named("input")}

variance.derive(
    Term("input", _OF_ONE, _by_input, given=_ALONE),
    Term(_OF_ONE, "input", _along),
    refusing("weights", _OF_ONE, BY_WEIGHTS),
)
covariance.derive(
    Term("input", "mean variance cross", _by_input),
    Term("other", "other_mean other_variance cross", _by_input, given=_SWAPPED),
    Term("mean variance", "input", _along),
    Term("other_mean other_variance", "other", _along, given=_SWAPPED),
    Term("cross", "input", _cross),
    Term("cross", "other", _cross, given=_SWAPPED),
    refusing("weights", _OF_TWO, BY_WEIGHTS),
)
moments_backward.derive(
    Term("by_mean by_input", "result", _mean_and_cross),
    Term("by_other", "result", _cross),
    Term("result", "by_mean by_input by_other", _along_grads),
    [
        Term(*ends, _by_factor, given={"by_cross": Named(f"by_{name}")})
        for name in ("input", "other")
        for ends in ((name, "result"), ("result", name))
    ],
    refusing("weights", "result", BY_WEIGHTS),
)
