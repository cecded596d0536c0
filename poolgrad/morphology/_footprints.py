"""Footprints: the usual ones, and what is asked of a caller's."""

import contextlib
import functools
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.types import Device

from poolgrad._core import _arguments, _inputs, _morphology_skeleton, _torch_private

# Anything with a `tolist`, such as a numpy array, does too.
Array: TypeAlias = Tensor | Sequence[Any]


def _radius(caller: str, value: Any, rank: int) -> int:
    radius = _arguments.bounded(caller, "radius", value, 0, ValueError)
    most = (int(_arguments.LIMIT ** (1 / rank)) - 1) // 2  # A code must number the entries.
    if radius > most:
        raise ValueError(f"{caller}: radius must be at most {most}; got {radius}")
    return radius


def _round(caller: str, radius: int, rank: int, device: Device) -> Tensor:
    radius = _radius(caller, radius, rank)
    squares = torch.arange(-radius, radius + 1, device=device) ** 2
    room = functools.reduce(lambda a, b: a.unsqueeze(-1) + b, [squares] * (rank - 1))
    return squares <= radius**2 - room.unsqueeze(-1)


def disk(radius: int, *, device: Device = None) -> Tensor:
    """The pixels within `radius` of the centre, in a bool square `2 * radius + 1` wide."""
    return _round("disk", radius, 2, device)


def ball(radius: int, *, device: Device = None) -> Tensor:
    """The voxels within `radius` of the centre, in a bool cube `2 * radius + 1` wide."""
    return _round("ball", radius, 3, device)


def cross(radius: int = 1, rank: int = 2, *, device: Device = None) -> Tensor:
    """The centre, and `radius` cells to each side of it along each of `rank` axes."""
    rank = _arguments.integer("cross", "rank", rank)
    if not 1 <= rank <= 3:
        raise ValueError(f"cross: rank must be 1, 2 or 3; got {rank}")
    return _morphology_skeleton.cross(_radius("cross", radius, rank), rank, device)


def as_tensor(caller: str, name: str, value: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor as it is, or one on the CPU from an array. Its floats get `dtype`, if given."""
    if isinstance(value, Tensor):
        if not _inputs.is_local(value):
            raise TypeError(f"{caller}: {name} must be neither sparse, nested nor a DTensor")
        tensor = value
    else:
        entries = _arguments.listed(value)
        try:
            tensor = torch.tensor(entries, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"{caller}: {name} must be a tensor, an array or nested lists of numbers; "
                f"got {type(value).__name__} ({error})"
            ) from None
        if tensor.is_floating_point() and dtype is not None:
            tensor = torch.tensor(entries, dtype=dtype, device="cpu")
    if tensor.is_complex():
        raise TypeError(f"{caller}: {name} must be real; got {tensor.dtype}")
    return tensor


def as_footprint(caller: str, value: Any) -> Tensor:
    """Of bools, on the device that it came on."""
    footprint = as_tensor(caller, "footprint", value)
    if not 1 <= footprint.dim() <= 3:
        raise ValueError(
            f"{caller}: footprint must have 1 to 3 axes, such as torch.ones(3, 3) or disk(1); "
            f"got shape {tuple(footprint.shape)}"
        )
    if isinstance(value, tuple | list) and len(value) <= 3 and _is_size(value):
        raise ValueError(
            f"{caller}: footprint must be a mask, not a size; got {value!r}. "
            f"For a box of that size, pass torch.ones({value!r})"
        )
    footprint = footprint.bool()
    if not torch.jit.is_tracing():
        _check_not_empty(caller, footprint)
    return footprint


def _is_size(entries: Sequence[Any]) -> bool:
    """Scipy takes one in the footprint's place."""
    whole = all(isinstance(entry, numbers.Integral) for entry in entries)
    return whole and any(entry > 1 for entry in entries)


def _check_not_empty(caller: str, footprint: Tensor) -> None:
    """In a graph, or on a GPU that the host would have to wait for, it is an assertion."""
    message = f"{caller}: footprint must have an entry that is not zero"
    empty = footprint.numel() == 0
    if not empty and (torch.compiler.is_compiling() or footprint.device.type == "cuda"):
        if not (_torch_private.AVAILABLE and _torch_private._are_functorch_transforms_active()):
            torch._assert_async(footprint.any(), message)
    elif not empty and type(footprint) is Tensor:
        with contextlib.suppress(RuntimeError):  # A meta or a batched tensor has no one answer.
            empty = not footprint.any()
    if empty:
        raise ValueError(f"{message}; got none in shape {tuple(footprint.shape)}")


def as_weight(caller: str, value: Any, footprint: Tensor, dtype: torch.dtype | None) -> Tensor:
    weight = as_tensor(caller, "weight", value, dtype)
    if weight.dtype == torch.bool:
        raise TypeError(f"{caller}: weight must hold numbers; got {weight.dtype}")
    if not torch.jit.is_tracing() and weight.shape != footprint.shape:
        raise ValueError(
            f"{caller}: weight must have the footprint's shape, {tuple(footprint.shape)}; "
            f"got {tuple(weight.shape)}"
        )
    return weight
