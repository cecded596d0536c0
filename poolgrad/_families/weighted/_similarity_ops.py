"""The derivative rules of SSIM and LNCC.

A similarity is fused for its value and its plain gradient, and is made of the local moments for all
other derivatives.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _geometry, _torch_private
from poolgrad._core._rules import differentiate, keep
from poolgrad._core._torch_private import below_autograd
from poolgrad._families.pools import _primitives
from poolgrad._families.weighted._moments_ops import refuse_weights
from poolgrad._families.weighted._ops import (
    covariance,
    gradients,
    has_tangent,
    is_differentiated,
    pool,
    similarity,
    variance,
)
from poolgrad._families.weighted._portable import similarity_of


def _composed(input: Tensor, target: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    """`similarity`, made of the moments."""
    *window, measure, constants, mean = settings

    def moments(*inputs: Tensor) -> tuple[Tensor, ...]:
        return (variance if len(inputs) == 1 else covariance)(*inputs, weights, *window)

    if measure == "lncc" and window[2] == "inside":  # A clipped window has fewer cells.
        ones = torch.ones(
            list(_geometry.input_sizes(window[0])), dtype=weights.dtype, device=weights.device
        )
        constants = [constants[0] / pool(ones, weights.detach(), window[0], False, "", False)]
    values = similarity_of(moments, input, target, measure, constants)
    if not mean:
        return values
    sizes = _geometry.output_sizes(window[0])
    whole = _geometry.between(sizes, [1] * len(sizes))
    return _primitives.resample(values, whole, window[1], "sum", [1.0] * len(sizes)) / math.prod(
        sizes
    )


def _is_transformed(*tensors: Tensor) -> bool:
    return _torch_private._are_functorch_transforms_active() or any(map(has_tangent, tensors))


def _similarity_backward(ctx: Any, grad: Tensor | None) -> list[Tensor | None]:
    """By the input and the target. Autograd rounds them to their dtype."""
    refuse_weights(ctx.needs_input_grad[2])
    wanted = ctx.needs_input_grad[:2]
    if grad is None:
        return [None, None]
    input, target, weights, *saved = ctx.saved_tensors
    recorded = torch.is_grad_enabled()
    if recorded or _is_transformed(grad):
        with torch.enable_grad():
            inputs = [t.view_as(t) for t in (input, target)]  # One may be made of the other.
            values = _composed(*inputs, weights, *ctx.settings)
        roots = [t for t, w in zip(inputs, wanted, strict=True) if w]
        found = iter(torch.autograd.grad(values, roots, grad, create_graph=recorded))
        return [next(found) if w else None for w in wanted]
    if saved:
        return [grad * own if w else None for own, w in zip(saved, wanted, strict=True)]
    both = gradients(input, target, weights, grad, *ctx.settings[:-1], *wanted)[1:]
    return [own if w else None for own, w in zip(both, wanted, strict=True)]


class Similarities(Function):
    """Of each window. It saves only its arguments."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        keep(ctx, args[:3], args[3:])
        return below_autograd(similarity, *args)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        return *_similarity_backward(ctx, grad), *[None] * 7


class MeanSimilarity(Function):
    """Of each plane. Its gradient is known but for a factor, so it is taken along with it."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        means, *both = below_autograd(gradients, *args[:3], None, *args[3:])
        keep(ctx, (*args[:3], *both), (*args[3:-2], True))
        ctx.mark_non_differentiable(*both)
        return means, *both

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> Any:
        return *_similarity_backward(ctx, grad), *[None] * 8


def _record_similarity(*args: Any) -> Tensor:
    if _is_transformed(*args[:3]):
        return _composed(*args)
    needs = [is_differentiated(tensor) for tensor in args[:3]]
    if not any(needs):
        return below_autograd(similarity, *args)
    return (
        MeanSimilarity.apply(*args[:-1], *needs[:2])[0] if args[-1] else Similarities.apply(*args)
    )


def _record_gradients(*args: Any) -> tuple[Tensor, ...]:
    """A graph that was traced with autograd on holds this op, and may be differentiated again."""
    tensors, grad, settings, asked = args[:3], args[3], args[4:-2], args[-2:]
    needs = [is_differentiated(tensor) for tensor in tensors]
    if not any(needs) and (grad is None or not is_differentiated(grad)):
        return below_autograd(gradients, *args)
    if grad is not None or _is_transformed(*tensors) or any(map(operator.gt, needs, asked)):
        raise RuntimeError(
            "poolgrad: this graph holds a similarity's first gradients, and has no others; trace "
            "it under torch.no_grad(), or together with the derivatives that are wanted"
        )
    return MeanSimilarity.apply(*tensors, *settings, *asked)


differentiate(similarity, _record_similarity)
differentiate(gradients, _record_gradients)
