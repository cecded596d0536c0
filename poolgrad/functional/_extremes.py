"""Max and min pooling over sliding windows."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgrad import _arguments, _geometry, _inputs, _primitives
from poolgrad._arguments import Ints, Padding


@functools.lru_cache(maxsize=512)
def _layout(
    caller: str,
    rank: int,
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    arguments: tuple[Any, Any, Any, Any],
    ceil_mode: bool,
) -> tuple[list[int], bool]:
    """What the ops need, remembered: on a small input, the checks cost more than the pooling."""
    window = _geometry.parse_window(caller, rank, *arguments, ceil_mode)
    _inputs.check_shape(caller, shape, rank)
    _inputs.check_dtype(caller, "input", dtype)
    windows = _geometry.sliding(caller, window, shape)
    return windows, _geometry.is_channels_last(shape, strides, rank)


def _pool(
    function: Callable[..., Any],
    rank: int,
    minimum: bool,
    input: Tensor,
    arguments: tuple[Any, Any, Any, Any],
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    if not isinstance(input, Tensor):
        return _inputs.record_call(function, input, *arguments, ceil_mode, return_indices)
    caller = function.__name__
    if rank == 3 and not return_indices:
        input = _inputs.autocast_to_float32(input)
    eager = not torch.compiler.is_compiling() and type(input) is Tensor
    if eager and type(ceil_mode) is bool and _arguments.is_plain(arguments):  # noqa: SIM102
        if _inputs.has_kernels(input):
            key = (caller, rank, input.shape, input.stride(), input.dtype, arguments, ceil_mode)
            return _primitives.select_natively(input, *_layout(*key), minimum, return_indices)
    window = _geometry.parse_window(caller, rank, *arguments, ceil_mode)
    _inputs.check_shape(caller, input.shape, rank)
    return _primitives.select(caller, input, window, minimum, return_indices)


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of an `(N, C, L)` or `(C, L)` input; see `max_pool2d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(max_pool1d, 1, False, input, arguments, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of an `(N, C, H, W)` or `(C, H, W)` input, as in torch.

    Args:
        input: A floating-point or integer tensor. The result has its memory format.
        kernel_size: The window's taps: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: Ints of up to half the window, a `(low, high)` pair per axis, `"same"`,
            `"same_lower"` or `"valid"`. Padding never wins.
        dilation: The step between taps.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to return `(values, indices)`, with int64 indices that are flat
            within each plane.
    """
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(max_pool2d, 2, False, input, arguments, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of an `(N, C, D, H, W)` or unbatched input; see `max_pool2d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(max_pool3d, 3, False, input, arguments, ceil_mode, return_indices)


def min_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The minimum of each window; otherwise as `max_pool1d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool1d, 1, True, input, arguments, ceil_mode, return_indices)


def min_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The minimum of each window; otherwise as `max_pool2d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool2d, 2, True, input, arguments, ceil_mode, return_indices)


def min_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The minimum of each window; otherwise as `max_pool3d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool3d, 3, True, input, arguments, ceil_mode, return_indices)
