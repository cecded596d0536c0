"""Our functions as they stand in for torch's, whose callers may `view` a result or a gradient."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry, _inputs
from poolgrad._integration import _strides


def stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with torch's strides for its results, and torch's format for its gradient.

    Our gradient has the format that the kernels read. So where torch would pool a contiguous copy
    of a channels-last input, we do too.
    """
    ours = _strides.with_torch_strides(function)

    @functools.wraps(function)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        recorded = _inputs.is_dense(input) and input.requires_grad and torch.is_grad_enabled()
        if recorded and not input.is_contiguous():
            name = function.__name__
            if name == "interpolate" and "area" in (*args[2:3], kwargs.get("mode")):
                name = f"adaptive_avg_pool{input.dim() - 2}d"
            input = input.contiguous() if _torch_copies(name, input) else input
        return ours(input, *args, **kwargs)

    return call


def _torch_copies(name: str, input: Tensor) -> bool:
    if torch.jit.is_tracing():
        return False
    kind, rank = (name, input.dim() - 2) if name == "interpolate" else (name[:-2], int(name[-2]))
    if rank < 1 or not _geometry.is_channels_last(input.shape, input.stride(), rank):
        return False
    if (kind, rank) == ("adaptive_avg_pool", 3):  # Mostly global, which torch does in place.
        kind = "interpolate"
    return not _strides._keeps_channels_last(kind, rank, input, input, True)
