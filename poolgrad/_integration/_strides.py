"""The strides of torch's results, for the routes that stand in for torch.

Our functions keep any channels-last input's format, which saves a copy and which callers rely on.
Torch keeps it only for some operations, and only where the batch axis agrees. A program written
for torch may `view` the result, so it must get torch's strides.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from poolgrad._core import _arguments, _inputs
from poolgrad._core._plans import plan_cached

_F = TypeVar("_F", bound=Callable[..., Any])
# The flags that torch only tests for truth, so that a program written for it may pass any value.
_TESTED = ("return_indices", "recompute_scale_factor", "antialias")


def with_torch_strides(function: _F) -> _F:
    """One of our functions that torch has too, giving results with the strides of torch's.

    Wrap once and keep the wrapper. It copies only a result whose strides differ.
    """
    name = function.__name__
    places = list(inspect.signature(function).parameters)[1:]
    tested = [at for at, parameter in enumerate(places) if parameter in _TESTED]

    @plan_cached
    @functools.wraps(function)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        args = tuple(bool(arg) if at in tested else arg for at, arg in enumerate(args))
        kwargs = {key: bool(arg) if key in _TESTED else arg for key, arg in kwargs.items()}
        result = function(input, *args, **kwargs)
        if not _inputs.is_dense(input) or input.is_mkldnn or torch.jit.is_tracing():
            return result
        if name == "interpolate":
            area = (args[2] if len(args) > 2 else kwargs.get("mode")) == "area"
            kind, rank = "adaptive_avg_pool" if area else name, input.dim() - 2
        else:
            kind, rank = name[:-2], int(name[-2])
        if isinstance(result, tuple):
            last = _keeps_channels_last(kind, rank, input, result[0], True)
            return tuple(_laid_out(tensor, rank, last) for tensor in result)
        return _laid_out(result, rank, _keeps_channels_last(kind, rank, input, result, False))

    return cast(_F, call)


def _keeps_channels_last(
    kind: str, rank: int, input: Tensor, result: Tensor, with_indices: bool
) -> bool:
    """Whether torch's result is channels-last."""
    shape, strides = list(input.shape), list(_inputs.strides(input))
    if len(shape) != rank + 2:
        # Of the unbatched inputs, only a volume's maxima keep its format.
        if (kind, rank) != ("max_pool", 3) or input.is_contiguous():
            return False
        return input.movedim(0, -1).is_contiguous()
    if kind == "fractional_max_pool" or (kind == "max_unpool" and not input.is_cpu):
        return False
    if rank == 1:
        recorded = input.requires_grad and torch.is_grad_enabled()
        own_kernel = kind == "max_pool" and input.is_cpu and not (with_indices or recorded)
        if own_kernel or kind == "interpolate":
            return False
        # The others work on an image of one column, or of one row.
        axis, stride = (3, 1) if kind == "max_unpool" else (2, shape[2] * strides[2])
        shape.insert(axis, 1)
        strides.insert(axis, stride)
    if rank == 3 and kind not in ("max_pool", "interpolate"):
        is_mean = kind == "adaptive_avg_pool" and _is_one_cell(result, rank)
        return is_mean and _suggests_channels_last(shape, strides)
    if kind == "lp_pool":
        # Elementwise ops come before and after, and each writes a dense tensor afresh.
        if input.is_contiguous() or result.is_contiguous():
            return False
        if rank == 2 and input.is_contiguous(memory_format=torch.channels_last):
            return True
        if strides[0] == 0:
            strides[0] = shape[2] * strides[2]
    return _suggests_channels_last(shape, strides)


def _is_one_cell(tensor: Tensor, rank: int) -> bool:
    return all(_arguments.surely(size == 1) for size in tensor.shape[-rank:])


def _suggests_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """ATen's `suggest_memory_format`, for a batch of images or volumes."""
    least = strides[1]
    if least == 0:
        return False
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[0] >= least and least != strides[1] and shape[0] != 0)


def _laid_out(tensor: Tensor, rank: int, channels_last: bool) -> Tensor:
    order = list(range(tensor.dim()))
    if channels_last:
        order.append(order.pop(-rank - 1))
    # Axes of length 1 count too: by their strides, the next convolution picks its format.
    step, strides = 1, _inputs.strides(tensor)
    for axis in reversed(order):
        if _arguments.surely(strides[axis] != step):
            break
        step *= tensor.shape[axis]
    else:
        return tensor
    if not channels_last:
        return tensor.clone(memory_format=torch.contiguous_format)
    dense = tensor.movedim(-rank - 1, -1).clone(memory_format=torch.contiguous_format)
    return dense.movedim(-1, -rank - 1)
