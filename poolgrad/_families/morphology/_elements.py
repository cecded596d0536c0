"""The usual footprints, and the weights that go with one."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.types import Device

from poolgrad._core import _arguments, _footprints
from poolgrad._families.morphology import _skeleton_ops

__all__ = ["ball", "cross", "disk"]


def _radius(caller: str, value: Any, rank: int) -> int:
    radius = _arguments.bounded(caller, "radius", value, 0, ValueError)
    most = (int(_arguments.LIMIT ** (1 / rank)) - 1) // 2  # Each entry needs an int32 code.
    if radius > most:
        raise ValueError(f"{caller}: radius must be at most {most}; got {radius}")
    return radius


def _round(caller: str, radius: int, rank: int, device: Device) -> Tensor:
    radius = _radius(caller, radius, rank)
    squares = torch.arange(-radius, radius + 1, device=device) ** 2
    room = functools.reduce(lambda a, b: a.unsqueeze(-1) + b, [squares] * (rank - 1))
    return squares <= radius**2 - room.unsqueeze(-1)


def disk(radius: int, *, device: Device = None) -> Tensor:
    """Makes a round 2-D footprint: the pixels within `radius` of the centre.

    Args:
        radius: An int, 0 or more.
        device: Where to make it.

    Returns:
        Bools of shape `(2 * radius + 1, 2 * radius + 1)`.

    Example:
        >>> from poolgrad.morphology import disk
        >>> disk(2).int()
        tensor([[0, 0, 1, 0, 0],
                [0, 1, 1, 1, 0],
                [1, 1, 1, 1, 1],
                [0, 1, 1, 1, 0],
                [0, 0, 1, 0, 0]], dtype=torch.int32)
    """
    return _round("disk", radius, 2, device)


def ball(radius: int, *, device: Device = None) -> Tensor:
    """Makes a round 3-D footprint: the voxels within `radius` of the centre.

    Args:
        radius: An int, 0 or more.
        device: Where to make it.

    Returns:
        Bools of shape `(2 * radius + 1,) * 3`.
    """
    return _round("ball", radius, 3, device)


def cross(radius: int = 1, rank: int = 2, *, device: Device = None) -> Tensor:
    """Makes a footprint in the shape of a plus sign: the axes through the centre.

    Args:
        radius: The length of each arm, not counting the centre.
        rank: The number of spatial dimensions, 1 to 3.
        device: Where to make it.

    Returns:
        Bools of shape `(2 * radius + 1,) * rank`.
    """
    rank = _arguments.integer("cross", "rank", rank)
    if not 1 <= rank <= 3:
        raise ValueError(f"cross: rank must be 1, 2 or 3; got {rank}")
    return _skeleton_ops.cross(_radius("cross", radius, rank), rank, device)


def as_weight(caller: str, value: Any, footprint: Tensor, dtype: torch.dtype | None) -> Tensor:
    weight = _footprints.as_tensor(caller, "weight", value, dtype)
    if weight.dtype == torch.bool:
        raise TypeError(f"{caller}: weight must hold numbers; got {weight.dtype}")
    if not torch.jit.is_tracing() and weight.shape != footprint.shape:
        raise ValueError(
            f"{caller}: weight must have the footprint's shape, {tuple(footprint.shape)}; "
            f"got {tuple(weight.shape)}"
        )
    return weight
