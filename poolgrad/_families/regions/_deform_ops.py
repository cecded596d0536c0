"""The native ops of deformable convolution.

`shares` turns offsets of `(..., taps, 2, H_out, W_out)` into the four shares and the index of each
sample. The shares add up to the fractions that they are made of, so their derivatives need only
them. `sample`, `spread` and `dots` are the steps of `_deform.partials`, which has the derivatives.
csrc/families/regions/deform.h gives their axes.
"""

import torch
from torch import Tensor

from poolgrad._core import _vmap
from poolgrad._core._derivatives import Term
from poolgrad._core._op import Op
from poolgrad._core._shapes import wide


def _with_parts(like: Tensor, parts: int) -> Tensor:
    return like.new_empty((*like.shape[:-3], parts, *like.shape[-2:]))


def _shares(offset: Tensor, windows: list[int]) -> tuple[Tensor, Tensor]:
    shape = (*offset.shape[:-3], *offset.shape[-2:])
    return _with_parts(offset, 4), offset.new_empty(shape, dtype=torch.int64)


def _samples(input: Tensor, shares: Tensor, indices: Tensor) -> Tensor:
    return input.new_empty((indices.size(0), indices.size(3), indices.size(2), *input.shape[3:]))


def _cells(samples: Tensor, shares: Tensor, indices: Tensor, sides: list[int]) -> Tensor:
    return shares.new_empty((indices.size(0), *sides, *samples.shape[3:]))


def _dots(input: Tensor, samples: Tensor, indices: Tensor) -> Tensor:
    return input.new_empty((*indices.shape[:3], 4, indices.size(3)), dtype=wide(input.dtype))


def _along(direction: Tensor, shares: Tensor) -> Tensor:
    """How the shares change as the offsets move."""
    (down, across), (a, b, c, d) = direction.unbind(-3), shares.unbind(-3)
    left, right, top, bottom = down * (a + c), down * (b + d), across * (a + b), across * (c + d)
    return torch.stack([-left - top, top - right, left - bottom, right + bottom], -3)


def _by_shares(direction: Tensor, grad: Tensor) -> Tensor:
    """The gradient of `grad` times `_along`."""
    (down, across), (a, b, c, d) = direction.unbind(-3), grad.unbind(-3)
    left, right, top, bottom = down * (c - a), down * (d - b), across * (b - a), across * (d - c)
    return torch.stack([left + top, right + top, left + bottom, right + bottom], -3)


shares = Op("deform_shares", _shares, "shares indices")
shares_backward = Op("deform_shares_backward", lambda grad, shares: _with_parts(shares, 2))
sample = Op("deform_sample", _samples, vmap=_vmap.looped)
spread = Op("deform_spread", _cells, vmap=_vmap.looped)
dots = Op("deform_dots", _dots, vmap=_vmap.looped)

shares.derive(Term("offset", "shares", shares_backward), Term("shares", "offset", _along))
shares_backward.derive(
    Term("grad", "result", _along),
    Term("shares", "result", _by_shares),
    Term("result", "grad", None, "grad"),
    Term("result", "shares", None, "shares"),
)
