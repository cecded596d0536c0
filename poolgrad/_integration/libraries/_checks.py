"""What the patches ask of a call. Each `why_not` function gives a reason, or ""."""

import math
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from poolgrad._integration import _strides

UNUSUAL = "the library is to judge these arguments"
LEAST = 2048  # elements
FLOAT32 = (torch.float32,)
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def are_sizes(values: Any, count: int) -> bool:
    """Whether it is a list or tuple of so many odd, positive ints."""
    is_listed = isinstance(values, tuple | list) and len(values) == count
    return is_listed and all(type(n) is int and n > 0 and n % 2 == 1 for n in values)


def are_positive(*values: Any) -> bool:
    return all(isinstance(value, int | float) and 0 < value < math.inf for value in values)


def per_axis(value: Any, rank: int) -> Any:
    return [value] * rank if isinstance(value, int | float) else value


def is_recorded(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def why_not_dtype(input: Any, dtypes: Container[torch.dtype], autocast: bool = False) -> str:
    """`autocast` says that the library's result does not depend on it."""
    if not isinstance(input, Tensor):
        return UNUSUAL
    if input.dtype not in dtypes:
        return f"install() leaves {input.dtype} to the library here"
    changes = not autocast and torch.is_autocast_enabled(input.device.type)
    return "autocast changes the library's convolutions" if changes else ""


def why_not_pair(first: Any, second: Any, ranks: Container[int], autocast: bool = False) -> str:
    """For two batches of float32 images, with one of these numbers of spatial axes."""
    reason = why_not_dtype(first, FLOAT32, autocast) or why_not_dtype(second, FLOAT32, autocast)
    return reason or ("" if first.shape == second.shape and first.dim() - 2 in ranks else UNUSUAL)


def why_not_layout(*batches: Tensor) -> str:
    """The layout that convolutions give for a channels-last batch depends on torch's backend."""
    for batch in batches:
        if batch.dim() > 3 and _strides._suggests_channels_last(batch.shape, batch.stride()):
            return "the library chooses the layout of a channels-last result"
    return ""


def why_not_size(input: Tensor) -> str:
    """For the filters, which are only a few ops in the library."""
    return "it is as fast on so small an input" if input.numel() < LEAST else ""


def private(input: Tensor, *others: Tensor) -> Tensor:
    """A copy for our backward to save, where the library's lets the program overwrite the input."""
    return input.clone() if is_recorded(input, *others) else input


def contiguous(result: Tensor) -> Tensor:
    """Along axes of length 1 too, by whose strides the next convolution picks its layout."""
    return _strides._laid_out(result, 0, False)
