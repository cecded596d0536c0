"""The ops of SSIM and LNCC.

A similarity is fused for its value and its plain gradient, and is made of the local moments for all
other derivatives.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from poolgrad._core import _geometry, _torch_private
from poolgrad._core._derivatives import Named, Term, has_tangent, is_differentiated, refusing
from poolgrad._core._op import Op
from poolgrad._core._shapes import empty, wide
from poolgrad._families.pools import _primitives
from poolgrad._families.weighted._moments_ops import BY_WEIGHTS, covariance, variance
from poolgrad._families.weighted._ops import pool
from poolgrad._families.weighted._portable import similarity_of


def _shape(input: Tensor, target: Tensor, weights: Tensor, *settings: Any) -> Tensor:
    windows, last, *_, mean = settings
    sizes = _geometry.output_sizes(windows)
    return empty(input, [1] * len(sizes) if mean else sizes, last, wide(input.dtype))


def _gradients_shapes(*args: Any) -> tuple[Tensor, ...]:
    input, target, weights, _grad, windows, last, *_, by_input, by_target = args
    means, sizes = (
        _shape(input, target, weights, windows, last, True),
        _geometry.input_sizes(windows),
    )
    shapes = [sizes if wanted else [0] * len(sizes) for wanted in (by_input, by_target)]
    return means, *[empty(input, shape, last, means.dtype) for shape in shapes]


similarity = Op("local_similarity", _shape, shared="weights")
# A mean's gradient is known but for a factor, so it is taken along with it.
_RESULTS = "means input_gradient target_gradient"
gradients = Op("local_similarity_gradients", _gradients_shapes, _RESULTS, shared="weights")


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
    return _torch_private.transforms_are_active() or any(map(has_tangent, tensors))


def _pull_back(
    function: Callable[..., Any], grads: Any, images: Sequence[Tensor], needs: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """The gradients by the images that need one. Autograd rounds them to their dtype."""
    recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        images = [image.view_as(image) for image in images]  # One may be made of the other.
        values = function(*images)
    roots = list(itertools.compress(images, needs))
    found = iter(torch.autograd.grad(values, roots, grads, create_graph=recorded))
    return tuple(next(found) if need else None for need in needs)


def _by_images(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weights: Tensor,
    needs_input: bool,
    needs_target: bool,
    *settings: Any,
) -> tuple[Tensor | None, ...]:
    """Of each window's similarity."""
    needs = (needs_input, needs_target)
    if not (torch.is_grad_enabled() or _is_transformed(grad)):
        return gradients(input, target, weights, grad, *settings[:-1], *needs)[1:]
    return _pull_back(
        lambda *both: _composed(*both, weights, *settings), grad, (input, target), needs
    )


def _hessian_times(
    u: Tensor | None,
    v: Tensor | None,
    input: Tensor,
    target: Tensor,
    weights: Tensor,
    needs_input: bool,
    needs_target: bool,
    *settings: Any,
) -> tuple[Tensor | None, ...]:
    """Of the planes' means, in a direction for each image."""

    def first_gradients(*images: Tensor) -> Sequence[Tensor]:
        images = tuple(t if t.requires_grad else t.detach().requires_grad_() for t in images)
        roots = [image for image, seed in zip(images, (u, v), strict=True) if seed is not None]
        total = _composed(*images, weights, *settings[:-2], True).sum()
        return torch.autograd.grad(total, roots, create_graph=True)

    seeds = [seed for seed in (u, v) if seed is not None]
    return _pull_back(first_gradients, seeds, (input, target), (needs_input, needs_target))


def _along(
    u: Tensor | None,
    v: Tensor | None,
    input: Tensor,
    target: Tensor,
    weights: Tensor,
    *settings: Any,
) -> Tensor | None:
    """For the tangents that `_is_transformed` cannot see."""
    pairs = ((input, u), (target, v))
    duals = [x if t is None else forward_ad.make_dual(x, t, level=0) for x, t in pairs]
    return forward_ad.unpack_dual(_composed(*duals, weights, *settings), level=0).tangent


def _choose_similarity(*args: Any) -> Tensor:
    if _is_transformed(*args[:3]):
        return _composed(*args)
    needs = [is_differentiated(tensor) for tensor in args[:3]]
    if args[-1] and any(needs):
        return gradients.by_rule(*args[:3], None, *args[3:-1], *needs[:2])[0]
    return similarity.by_rule(*args)


def _choose_gradients(*args: Any) -> tuple[Tensor, ...]:
    """A graph that was traced with autograd on holds this op, and may be differentiated again."""
    tensors, grad, asked = args[:3], args[3], args[-2:]
    needs = [is_differentiated(tensor) for tensor in tensors]
    lacks = grad is not None or _is_transformed(*tensors) or any(map(operator.gt, needs, asked))
    if lacks and (any(needs) or is_differentiated(grad)):
        raise RuntimeError(
            "poolgrad: this graph holds a similarity's first gradients, and has no others; trace "
            "it under torch.no_grad(), or together with the derivatives that are wanted"
        )
    return gradients.by_rule(*args)


_IMAGES, _GRADIENTS = "input target", "input_gradient target_gradient"
_OF_MEANS = {"arguments": [*similarity.arguments[3:-1], "mean"], "mean": True}
_ASKED = {"needs_input": Named("by_input"), "needs_target": Named("by_target")}

similarity.derive(
    Term(_IMAGES, "result", _by_images),
    Term("result", _IMAGES, _along),
    refusing("weights", "result", BY_WEIGHTS),
)
similarity.choose(_choose_similarity)
gradients.derive(
    Term("input", "means", torch.ops.aten.mul.Tensor, given={"other": Named("input_gradient")}),
    Term("target", "means", torch.ops.aten.mul.Tensor, given={"other": Named("target_gradient")}),
    Term("means", _IMAGES, _along, given=_OF_MEANS),
    Term(_IMAGES, _GRADIENTS, _hessian_times),
    Term(_GRADIENTS, _IMAGES, _hessian_times, given=_ASKED),
    refusing("weights", _RESULTS, BY_WEIGHTS),
)
gradients.choose(_choose_gradients)
