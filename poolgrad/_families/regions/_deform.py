"""Deformable convolution, given the cells that each tap blends. With any leading axes before them:

    input     (N, groups of offsets, channels of such a group, H, W)
    indices   (N, groups of offsets, taps, outputs): the top left of four cells, in a padded plane
    shares    (N, groups of offsets, taps, 4, outputs): what each of those counts for; never 16 bits
    weight    (groups, out channels of a group, in channels of a group, taps)
    result    (N, outputs, groups, out channels of a group)

`composed` defines it. That needs an index for every channel, and autograd keeps five copies of the
input for each tap. So where ops of ours can run, `partials` moves whole rows of channels instead.

The sum of the result times a `grad` is linear in each of four factors: that grad, the input, the
shares and the weight. Its derivative by the first is the convolution, and those by the others are
the backward. A derivative of any of them is another, with one factor replaced. So one op serves
every order.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _shapes
from poolgrad._core._derivatives import Term
from poolgrad._core._op import Op, library
from poolgrad._core._views import flatten, unflatten
from poolgrad._families.pools import _primitives
from poolgrad._families.regions import _deform_ops

# The zeros before and after each axis of a plane, so that no sample needs a test of its bounds.
BEFORE, AFTER = 1, 2
# Taps are processed in groups of about this many samples, with at least one tap to a group.
# The CPU's stay in its cache, and a GPU's take few launches.
_CPU_SAMPLES, _GPU_SAMPLES = 1 << 20, 1 << 27
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def is_autocast(like: Tensor) -> bool:
    device = like.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def _without_autocast(like: Tensor) -> contextlib.AbstractContextManager[Any]:
    if is_autocast(like):
        return torch.autocast(like.device.type, enabled=False)
    return contextlib.nullcontext()


def _corners(indices: Tensor, width: int) -> Tensor:
    """The indices of the four cells around each sample, in a new last axis."""
    below = indices + (BEFORE + width + AFTER)
    return torch.stack([indices, indices + 1, below, below + 1], -1)


def composed(indices: Tensor, input: Tensor, shares: Tensor, weight: Tensor) -> Tensor:
    """By `gather_indices`, and a matrix product for each tap."""
    result: Any = 0
    planes = flatten(F.pad(input, [BEFORE, AFTER] * 2), 3)
    indices = _corners(indices, input.size(4)).transpose(3, 4)
    taps = indices.unbind(2), shares.unbind(2), weight.unbind(3)
    for index, share, matrix in zip(*taps, strict=True):
        index = flatten(index, 2).unsqueeze(2).expand(-1, -1, input.size(2), -1)
        corners = unflatten(_primitives.gather(planes, index, 1), 3, [4, share.size(3)])
        samples = (corners * share.unsqueeze(2)).sum(3)
        samples = samples.reshape(input.size(0), weight.size(0), weight.size(2), share.size(3))
        with _without_autocast(input):
            result = result + matrix @ samples
    return result.permute(0, 3, 1, 2)


def convolve(indices: Tensor, input: Tensor, shares: Tensor, weight: Tensor) -> Tensor:
    shape = (input.size(0), indices.size(3), *weight.shape[:2])
    unread = input.new_zeros(()).expand(shape)
    return partials(indices, unread, input, shares, weight, [True, False, False, False])[0]


def _empty_partials(indices: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """Allocates a result like each factor. One that is not wanted has no elements."""
    grad, input, shares, weight, wanted = arguments
    _shapes.check_devices(input, indices=indices, grad=grad, shares=shares, weight=weight)
    factors, shapes = arguments[:4], [tuple(t.shape) for t in (indices, *arguments[:4])]
    fits = indices.dim() >= 4 and weight.dim() == indices.dim()
    if fits:
        *leading, batch, groups, taps, outputs = indices.shape
        fits = (
            grad.shape == (*leading, batch, outputs, *weight.shape[-4:-2])
            and input.shape[:-3] == (*leading, batch, groups)
            and shares.shape == (*leading, batch, groups, taps, 4, outputs)
            and (*weight.shape[:-4], weight.size(-1)) == (*leading, taps)
            and weight.size(-4) * weight.size(-2) == groups * input.size(-3)
        )
    if not fits or len(wanted) != 4:
        raise RuntimeError(
            "poolgrad: indices, grad, input, shares and weight must be of one convolution, with a "
            f"flag in wanted for the last four; got shapes {shapes} and {len(wanted)} flags"
        )
    dtypes = [t.dtype for t in (indices, *factors)]
    if dtypes not in [[torch.int64, own, own, _shapes.wide(own), own] for own in _FLOATS]:
        raise RuntimeError(
            "poolgrad: indices must be int64, and the rest of one floating-point dtype, but for "
            f"float32 shares beside float16 or bfloat16; got {dtypes}"
        )
    pairs = zip(factors, wanted, strict=True)
    return tuple(torch.empty_like(t) if flag else t.new_empty(0) for t, flag in pairs)


def _plus(total: Tensor | None, term: Tensor) -> Tensor:
    return term if total is None else total.to(_shapes.wide(term.dtype)).add_(term)


def _assign(result: Tensor, value: Tensor) -> None:
    """Takes the value's memory, if it is laid out as the result is."""
    axes = zip(result.shape, result.stride(), value.stride(), strict=True)
    if value.dtype == result.dtype and all(n == 1 or own == its for n, own, its in axes):
        result.set_(value.untyped_storage(), value.storage_offset(), result.shape, result.stride())
    else:
        result.copy_(value)


def _fill(results: Sequence[Tensor], indices: Tensor, *arguments: Any) -> None:
    grad, input, shares, weight, wanted = arguments
    indices, shares = indices.flatten(0, -4), shares.flatten(0, -5)
    rows = input.flatten(0, -5).permute(0, 3, 4, 1, 2)
    rows = rows.contiguous() if wanted[0] or wanted[2] or wanted[3] else rows
    grads = grad.flatten(-4, -3).transpose(-3, -2)  # (groups, N * outputs, out channels)
    grads = grads.contiguous() if any(wanted[1:]) else grads
    output = by_rows = None
    by_shares = []

    most = _GPU_SAMPLES if input.is_cuda else _CPU_SAMPLES
    step = max(most // (indices[:, :, 0].numel() * rows.size(4)), 1)
    for first in range(0, weight.size(-1), step):
        taps = slice(first, first + step)
        picks, blend = indices[:, :, taps].contiguous(), shares[:, :, taps].contiguous()
        own = weight[..., taps].mT  # (groups, out channels, taps, in channels)
        matrix = own.flatten(-2).contiguous()
        if wanted[0] or wanted[3]:
            columns = _deform_ops.sample(rows, blend, picks)
            columns = columns.view(*own.shape[:-4], grads.size(-2), -1, own.size(-4), own.size(-1))
            columns = columns.movedim(-2, -4).flatten(-2).contiguous()
            if wanted[0]:
                output = _plus(output, columns @ matrix.mT)
            if wanted[3]:
                results[3][..., taps].mT.copy_((grads.mT @ columns).view(own.shape))
            del columns
        if wanted[1] or wanted[2]:
            samples = (grads @ matrix).unflatten(-1, own.shape[-2:]).movedim(-4, -2).contiguous()
            samples = samples.view(len(rows), picks.size(3), -1, *rows.shape[3:])
            if wanted[1]:
                by_rows = _plus(by_rows, _deform_ops.spread(samples, blend, picks, rows.shape[1:3]))
            if wanted[2]:
                by_shares.append(_deform_ops.dots(rows, samples, picks))
            del samples
    if output is not None:
        _assign(results[0], output.transpose(-3, -2).unflatten(-3, grad.shape[-4:-2]))
    if by_rows is not None:
        _assign(results[1], by_rows.permute(0, 3, 4, 1, 2).unflatten(0, input.shape[:-4]))
    if by_shares:
        joined = torch.cat(by_shares, 2) if len(by_shares) > 1 else by_shares[0]
        _assign(results[2], joined.view(results[2].shape))


def _kernel(indices: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    results = _empty_partials(indices, *arguments)
    if not all(factor.numel() for factor in arguments[:4]):
        return tuple(result.zero_() for result in results)
    with _without_autocast(indices):
        _fill(results, indices, *arguments)
    return results


def _hessian_times(
    directions: Sequence[Tensor | None], tensors: Sequence[Tensor], wanted: Sequence[bool]
) -> tuple[Any, ...]:
    """The Hessian is symmetric, so this serves both modes."""
    indices, *factors = tensors
    totals: list[Any] = [None] * 4
    for at, direction in enumerate(directions):
        others = [flag and i != at for i, flag in enumerate(wanted)]
        if direction is not None and any(others):
            parts = partials(indices, *factors[:at], direction, *factors[at + 1 :], others)
            for i in [i for i in range(4) if others[i]]:
                totals[i] = parts[i] if totals[i] is None else totals[i] + parts[i]
    return tuple(totals)


def _backward(a: Any, b: Any, c: Any, d: Any, *arguments: Any) -> tuple[Any, ...]:
    """Of four seeds, the tensors, `wanted`, and which factors need a gradient."""
    seeds = [seed if flag else None for seed, flag in zip((a, b, c, d), arguments[5], strict=True)]
    return _hessian_times(seeds, arguments[:5], arguments[6:])


def _forward(a: Any, b: Any, c: Any, d: Any, *arguments: Any) -> tuple[Any, ...]:
    return _hessian_times((a, b, c, d), arguments[:5], arguments[5])


library.define(
    "deform_partials(Tensor indices, Tensor grad, Tensor input, Tensor shares, Tensor weight, "
    "bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
library.impl("deform_partials", _kernel, "CompositeExplicitAutograd")
_FACTORS, _PARTIALS = "grad input shares weight", "by_grad by_input by_shares by_weight"
partials = Op("deform_partials", _empty_partials, _PARTIALS)

_NEEDS = [f"needs_{factor}" for factor in _FACTORS.split()]
partials.derive(
    Term(_FACTORS, _PARTIALS, _backward, given={"arguments": [*partials.arguments, *_NEEDS]}),
    Term(_PARTIALS, _FACTORS, _forward, given={"arguments": partials.arguments}),
)
