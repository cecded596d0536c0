"""Pooling to a given output size."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _geometry, _inputs
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
]

OutputSize: TypeAlias = int | Sequence[int | None] | None


def _output_sizes(caller: str, rank: int, shape: Sequence[int], output_size: Any) -> list[int]:
    output_size = _arguments.listed_or_scalar(output_size)
    if isinstance(output_size, tuple | list) and len(output_size) != rank:
        raise RuntimeError(
            f"{caller}: output_size must be one int, or have {rank} entries; got {output_size}"
        )
    entries = _arguments.per_axis(caller, "output_size", output_size, rank, RuntimeError)
    if len(shape) <= rank or any(_arguments.holds(size == 0) for size in shape[-rank:]):
        checked_in_python = len(shape) <= rank > 1 and isinstance(output_size, tuple | list)
        raise (ValueError if checked_in_python else RuntimeError)(  # as torch does
            f"{caller}: input must have a channel axis and {rank} spatial ones that are not empty; "
            f"got shape {tuple(shape)}"
        )
    return [
        size if entry is None else _arguments.bounded(caller, "output_size", entry, 0, RuntimeError)
        for size, entry in zip(shape[-rank:], entries, strict=True)
    ]


def _for_torch(input: Tensor, rank: int, output_size: Any) -> Any:
    """An output size in the one spelling that all of torch's functions take."""
    entries = _arguments.listed_or_scalar(output_size)
    entries = entries if isinstance(entries, tuple | list) else [entries] * rank
    return [input.size(a - rank) if n is None else n for a, n in enumerate(entries)]


def _plan(
    input: Tensor, caller: str, rank: int, output_size: Any, average: bool
) -> tuple[list[int], bool]:
    shape = input.shape
    sizes = _output_sizes(caller, rank, shape, output_size)
    # Torch's global 2-D average is a mean, which takes any leading axes.
    if not average or (len(shape) > rank + 2 and sizes != [1, 1]):
        _inputs.check_shape(caller, shape, rank)
    _inputs.check_dtype(caller, "input", input.dtype, floating=average)
    return _geometry.between(shape[-rank:], sizes), _primitives.is_channels_last(input, rank)


@plan_cached
def _average(function: Callable[..., Tensor], rank: int, input: Tensor, output_size: Any) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, output_size)
    caller = function.__name__
    if not _inputs.has_kernels(input):
        return getattr(F, caller)(input, _for_torch(input, rank, output_size))
    input = _inputs.autocast_to_float32(input) if rank == 3 else input
    windows, layout = _plan(input, caller, rank, output_size, True)
    return _primitives.resample(input, windows, layout, "mean")


@plan_cached
def _maximum(
    function: Callable[..., Any], rank: int, input: Tensor, output_size: Any, return_indices: bool
) -> Any:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, output_size, return_indices)
    caller = function.__name__
    return_indices = _arguments.flag(caller, "return_indices", return_indices)
    if input.dtype in _inputs.WIDER:
        wide = input.to(_inputs.WIDER[input.dtype])
        return _inputs.narrowed(function(wide, output_size, return_indices), input.dtype)
    if not _inputs.has_kernels(input):
        sizes = _for_torch(input, rank, output_size)
        return getattr(F, caller)(input, sizes, return_indices=return_indices)
    input = _inputs.autocast_to_float32(input) if rank == 3 else input
    windows, layout = _plan(input, caller, rank, output_size, False)
    return _primitives.select_natively(input, windows, layout, False, return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Averages a signal to a given size, as `F.adaptive_avg_pool1d` does.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats.
        output_size: `L_out`. None keeps the input's size.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype.
    """
    return _average(adaptive_avg_pool1d, 1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Averages an image to a given size, as `F.adaptive_avg_pool2d` does.

    Along an axis of size `n` with `m` outputs, window `i` runs from `floor(i * n / m)` up to, but
    not including, `ceil((i + 1) * n / m)`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats.
        output_size: `(H_out, W_out)`, or one int for both. None keeps the input's size.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype.

    Example:
        >>> from poolgrad.functional import adaptive_avg_pool2d
        >>> adaptive_avg_pool2d(torch.arange(16.0).view(1, 4, 4), (1, None))
        tensor([[[6., 7., 8., 9.]]])
    """
    return _average(adaptive_avg_pool2d, 2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Averages a volume to a given size, as `F.adaptive_avg_pool3d` does.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats.
        output_size: `(D_out, H_out, W_out)`, or one int for all. None keeps the input's size.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype.
    """
    return _average(adaptive_avg_pool3d, 3, input, output_size)


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Max-pools a signal to a given size, as `F.adaptive_max_pool1d` does.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats, integers or bools.
        output_size: `L_out`. None keeps the input's size.
        return_indices: Whether to also return where each value came from.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. With `return_indices`, a pair of that
        and the int64 positions along `L`.
    """
    return _maximum(adaptive_max_pool1d, 1, input, output_size, return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Max-pools an image to a given size, as `F.adaptive_max_pool2d` does.

    Along an axis of size `n` with `m` outputs, window `i` runs from `floor(i * n / m)` up to, but
    not including, `ceil((i + 1) * n / m)`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats, integers or bools.
        output_size: `(H_out, W_out)`, or one int for both. None keeps the input's size.
        return_indices: Whether to also return where each value came from.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. With `return_indices`,
        a pair of that and the int64 positions in the flattened `(H, W)`.
    """
    return _maximum(adaptive_max_pool2d, 2, input, output_size, return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Max-pools a volume to a given size, as `F.adaptive_max_pool3d` does.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats, integers or bools.
        output_size: `(D_out, H_out, W_out)`, or one int for all. None keeps the input's size.
        return_indices: Whether to also return where each value came from.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. With
        `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.
    """
    return _maximum(adaptive_max_pool3d, 3, input, output_size, return_indices)
