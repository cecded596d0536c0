"""The Euclidean distance transform."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _axes, _inputs, _shapes
from poolgrad._core._op import Op
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives

__all__ = ["distance_transform"]

_CALLER = "distance_transform"
_MOST_RATIO = 1e9  # of two spacings, as in distance.h


def _shape(input: Tensor, spacing: list[float], channels_last: bool) -> Tensor:
    return _shapes.empty(input, input.shape[-len(spacing) :], channels_last, torch.float32)


_distance = Op("distance", _shape)


def _lowered(squares: Tensor, weight: float) -> Tensor:
    """Along the last axis, the least of `squares[j] + weight * (i - j)**2` for each `i`."""
    places = torch.arange(squares.size(-1), device=squares.device).float()
    if torch.jit.is_tracing() or torch.compiler.is_compiling():  # A loop would fix the size.
        offsets = places.unsqueeze(-1) - places
        return (squares.unsqueeze(-2) + weight * offsets * offsets).amin(-1)
    least = squares
    for j in range(squares.size(-1)):
        least = least.minimum(squares[..., j : j + 1] + weight * (places - j).square())
    return least


def _portable(input: Tensor, spacing: list[float]) -> Tensor:
    """The op in torch's ops."""
    unit = min(spacing)
    squares = torch.zeros_like(input, dtype=torch.float32).masked_fill(input != 0, math.inf)
    for axis in range(-1, -len(spacing) - 1, -1):
        weight = (spacing[axis] / unit) ** 2
        squares = _lowered(squares.transpose(axis, -1), weight).transpose(axis, -1)
    return squares.sqrt() * unit


def _rank(input: Tensor, spatial_dims: Any) -> int:
    rank = _axes.parse(_CALLER, spatial_dims)
    if rank is not None:
        return rank
    if input.dim() in (1, 2):
        return input.dim()
    return input.dim() + _axes.missing_from_batch(_CALLER, input, None) - 2


def _parse_spacing(input: Tensor, spacing: Any, spatial_dims: Any) -> list[float]:
    """One for each spatial axis."""
    given = 1.0 if spacing is None else _arguments.listed(spacing)
    entries = given if isinstance(given, tuple | list) else [given] * _rank(input, spatial_dims)
    if not 1 <= len(entries) <= 3:
        raise ValueError(
            f"{_CALLER}: spacing must be one number, or one for each of 1 to 3 axes; "
            f"got {spacing!r}"
        )
    if _axes.parse(_CALLER, spatial_dims) not in (None, len(entries)):
        raise ValueError(
            f"{_CALLER}: with spatial_dims={spatial_dims}, spacing must be one number, or have "
            f"that many; got {spacing!r}"
        )
    steps = [_arguments.real(_CALLER, "spacing", entry) for entry in entries]
    if not all(0 < step < math.inf for step in steps) or max(steps) / min(steps) > _MOST_RATIO:
        raise ValueError(
            f"{_CALLER}: each spacing must be positive, finite, and at most {_MOST_RATIO:.0e} "
            f"times the least; got {spacing!r}"
        )
    return steps


@plan_cached
def distance_transform(
    input: Tensor,
    spacing: float | Sequence[float] | None = None,
    *,
    spatial_dims: int | None = None,
) -> Tensor:
    """Gives the Euclidean distance from each element to the nearest zero in its channel.

    It is SciPy's `distance_transform_edt` on the last axes, and has no gradient.

    Args:
        input: A mask of bools, integers or floats. Unless `spacing` or `spatial_dims` says which
            axes are spatial, it is `(N, C, H, W)`, `(N, C, D, H, W)`, `(H, W)` or `(L,)`.
        spacing: The distance between neighbours; by default 1. One number serves all spatial axes.
            A sequence has one for each, and so says how many there are.
        spatial_dims: How many of the last axes are spatial, from 1 to 3. It also accepts an input
            that is refused for looking channels-last.

    Returns:
        A float32 tensor of the input's shape. A channel without a zero is infinite throughout.

    Example:
        >>> from poolgrad.morphology import distance_transform
        >>> distance_transform(torch.tensor([[0, 1], [1, 1]]), spacing=(3, 4))
        tensor([[0., 4.],
                [3., 5.]])
    """
    if not _inputs.is_local(input):
        return _inputs.record_local_call(
            distance_transform, input, spacing, spatial_dims=spatial_dims
        )
    steps = _parse_spacing(input, spacing, spatial_dims)
    rank = len(steps)
    if input.dim() < rank:
        raise ValueError(
            f"{_CALLER}: input must have the {rank} spatial axes that spacing or spatial_dims "
            f"gives it; got shape {tuple(input.shape)}"
        )
    _axes.check_not_empty(_CALLER, input, rank)
    if spatial_dims is None:
        _axes.refuse_channels_last(_CALLER, input, rank)
    wide = torch.int64 if input.dtype == torch.uint64 else _inputs.WIDER.get(input.dtype)
    _inputs.check_dtype(_CALLER, "input", wide or input.dtype)
    if not _inputs.has_kernels(input):
        return _portable(input.detach().to(wide or input.dtype), steps)
    return _distance(input.detach(), steps, _primitives.is_channels_last(input, rank))
