"""The soft skeleton: its ops, their derivative rules, and the same in torch's ops.

The skeleton and its gradient are native, and save only their arguments: finding the winners again
is quicker than following saved codes. All other derivatives are made of the primitives.
csrc/families/morphology/skeleton.h has the definition.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry, _shapes
from poolgrad._core._op import Op, fuse
from poolgrad._families.morphology import _ops
from poolgrad._families.pools import _ops as _pool_ops
from poolgrad._families.pools import _portable


def _shape(input: Tensor, rank: int, channels_last: bool, *_: Any) -> Tensor:
    return _shapes.empty(input, input.shape[-rank:], channels_last)


def cross(radius: int, rank: int, device: Any) -> Tensor:
    """The cells that are off the centre along at most one axis."""
    side = torch.ones(radius, dtype=torch.uint8, device=device)
    off = torch.cat([side, side.new_zeros(1), side])
    return functools.reduce(lambda a, b: a.unsqueeze(-1) + b, [off] * rank) <= 1


def _gain(before: Tensor | None, ridge: Tensor) -> Tensor:
    return ridge if before is None else (ridge - before * ridge).relu()


def portable(input: Tensor, rank: int, iterations: int) -> Tensor:
    """`skeleton` in torch's ops, for input of shape (N, C, ...)."""
    window, footprint = _ops.centred([3] * rank), cross(1, rank, input.device)
    result = None
    for _ in range(iterations + 1):
        eroded = _ops.portable(input, footprint, None, window, True, "")
        gain = _gain(result, (input - _portable.select(eroded, window, False, False)).relu())
        result, input = gain if result is None else result + gain, eroded
    assert result is not None
    return result


class _Derivatives:
    """Near an input, the ridges that gain are a linear map of it, and the others 0. One minus the
    skeleton is then the product of (1 - ridge).
    """

    def __init__(self, input: Tensor, rank: int, channels_last: bool, iterations: int) -> None:
        windows = _geometry.sliding("soft_skeleton", _ops.centred([3] * rank), input.shape)
        footprint = cross(1, rank, input.device)
        self.settings = (windows, channels_last, True)
        self.stages: list[tuple[Tensor, Tensor, Tensor]] = []
        self.ridges: list[Tensor] = []
        total = None
        for _ in range(min(iterations, sum(input.shape[-rank:])) + 1):
            eroded, by_cross = _ops.morph(input, footprint, None, windows, channels_last, True, "")
            opened, by_box = _pool_ops.select(eroded, windows, channels_last, False)
            ridge = input - opened
            gain = _gain(total, ridge.detach().relu())
            self.stages.append((by_cross, by_box, gain != 0))
            self.ridges.append(ridge.where(gain != 0, 0))
            total, input = gain if total is None else total + gain, eroded

    def ridges_along(self, direction: Tensor) -> list[Tensor]:
        changes = []
        for by_cross, by_box, gains in self.stages:
            eroded = _pool_ops.gather(direction, by_cross, *self.settings)
            opened = _pool_ops.gather(eroded, by_box, *self.settings)
            changes.append((direction - opened).where(gains, 0))
            direction = eroded
        return changes

    def transposed(self, slopes: Sequence[Tensor]) -> Tensor:
        """The adjoint of `ridges_along`."""
        total = torch.zeros_like(slopes[0])
        for (by_cross, by_box, gains), slope in zip(self.stages[::-1], slopes[::-1], strict=True):
            slope = slope.where(gains, 0)
            by_eroded = total - _pool_ops.scatter(slope, by_box, *self.settings)
            total = slope + _pool_ops.scatter(by_eroded, by_cross, *self.settings)
        return total

    @staticmethod
    def products(ridges: Sequence[Tensor], changes: Sequence[Tensor]) -> list[tuple[Any, Any]]:
        """Of (1 - ridge) over the first 0, 1, 2, ... ridges, each with its change."""
        products: list[tuple[Any, Any]] = [(1, 0)]
        for ridge, change in zip(ridges, changes, strict=True):
            product, moved = products[-1]
            products.append((product * (1 - ridge), moved * (1 - ridge) - product * change))
        return products

    def along(self, direction: Tensor) -> Tensor:
        return -self.products(self.ridges, self.ridges_along(direction))[-1][1]

    def hessian_times(self, direction: Tensor, grad: Tensor) -> Tensor:
        """For the sum of the skeleton times `grad`."""
        changes = self.ridges_along(direction)
        before = self.products(self.ridges[:-1], changes[:-1])
        after = self.products(self.ridges[:0:-1], changes[:0:-1])[::-1]
        pairs = zip(before, after, strict=True)
        return self.transposed([grad * (a * db + da * b) for (a, da), (b, db) in pairs])


skeleton = Op("skeleton", _shape)
skeleton_backward = Op("skeleton_backward", lambda grad, *args: _shape(*args))

fuse(skeleton, skeleton_backward, _Derivatives)
