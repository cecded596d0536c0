"""What the ops' rules for shapes share. Those give unwritten results, for tracing."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of this one are made in."""
    return torch.promote_types(dtype, torch.float32)


def empty(
    like: Tensor, sizes: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """With the leading axes of `like`, and then these."""
    shape = [*like.shape[: like.dim() - len(sizes)], *sizes]
    order = list(range(len(shape)))
    if channels_last and len(shape) > len(sizes):
        order.append(order.pop(-len(sizes) - 1))
    return torch.empty_permuted(shape, order, dtype=dtype or like.dtype, device=like.device)


def outputs(
    like: Tensor, windows: list[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """An element for each window."""
    return empty(like, _geometry.output_sizes(windows), channels_last, dtype)


def inputs(
    like: Tensor, windows: list[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """What the windows slide over."""
    return empty(like, _geometry.input_sizes(windows), channels_last, dtype)


def selection(input: Tensor, windows: list[int], last: bool, *_: Any) -> tuple[Tensor, Tensor]:
    """Each window's winner, and its code."""
    dtype = torch.uint8 if 0 < math.prod(_geometry.kernel_sizes(windows)) <= 255 else torch.int32
    return outputs(input, windows, last), outputs(input, windows, last, dtype)


def check_devices(tensor: Tensor, **others: Any) -> None:
    # One meta tensor is enough to get here, and would give an unwritten result on a real device.
    for name, other in others.items():
        if isinstance(other, Tensor) and other.device != tensor.device:
            raise RuntimeError(f"poolgrad: {name} must be on {tensor.device}; got {other.device}")
