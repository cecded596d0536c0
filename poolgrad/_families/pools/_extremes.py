"""Max and min pooling over sliding windows."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from poolgrad._core import _arguments, _borders, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._direct import plan_cached
from poolgrad._families.pools import _primitives

__all__ = ["max_pool1d", "max_pool2d", "max_pool3d", "min_pool1d", "min_pool2d", "min_pool3d"]


@plan_cached
def _pool(
    function: Callable[..., Any],
    rank: int,
    minimum: bool,
    input: Tensor,
    arguments: tuple[Any, Any, Any, Any],
    ceil_mode: bool,
    return_indices: bool,
    padding_mode: str | None,
) -> Any:
    if not _inputs.is_local(input):
        return _inputs.record_call(
            function, input, *arguments, ceil_mode, return_indices, padding_mode=padding_mode
        )
    caller = function.__name__
    return_indices = _arguments.flag(caller, "return_indices", return_indices)
    if input.dtype in _inputs.WIDER:
        wide = input.to(_inputs.WIDER[input.dtype])
        return _inputs.narrowed(
            function(wide, *arguments, ceil_mode, return_indices, padding_mode=padding_mode),
            input.dtype,
        )
    if rank == 3 and not return_indices:
        input = _inputs.autocast_to_float32(input)
    window = _primitives.parse_pool(input.shape, caller, rank, *arguments, ceil_mode)
    mode = _borders.parse(caller, padding_mode)
    return _primitives.select(caller, input, window, minimum, return_indices, mode)


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
) -> Any:
    """The maximum of each window of an `(N, C, L)` or `(C, L)` input; see `max_pool2d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(max_pool1d, 1, False, input, arguments, ceil_mode, return_indices, padding_mode)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
) -> Any:
    """The maximum of each window of an `(N, C, H, W)` or `(C, H, W)` input, as in torch.

    Args:
        input: A floating-point, integer or bool tensor. The result has its memory format.
        kernel_size: The window's taps: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: Ints of up to half the window, a `(low, high)` pair per axis, `"same"`,
            `"same_lower"` or `"valid"`. Without a `padding_mode`, padding never wins.
        dilation: The step between taps.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to return `(values, indices)`, with int64 indices that are flat
            within each plane.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`, for the result of
            `F.pad` and an unpadded pool. An index then names the input cell that the winner
            repeats, or is -1 for a padded zero.
    """
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(max_pool2d, 2, False, input, arguments, ceil_mode, return_indices, padding_mode)


def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
) -> Any:
    """The maximum of each window of an `(N, C, D, H, W)` or unbatched input; see `max_pool2d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(max_pool3d, 3, False, input, arguments, ceil_mode, return_indices, padding_mode)


def min_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
) -> Any:
    """The minimum of each window; otherwise as `max_pool1d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool1d, 1, True, input, arguments, ceil_mode, return_indices, padding_mode)


def min_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
) -> Any:
    """The minimum of each window; otherwise as `max_pool2d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool2d, 2, True, input, arguments, ceil_mode, return_indices, padding_mode)


def min_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
) -> Any:
    """The minimum of each window; otherwise as `max_pool3d`."""
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool3d, 3, True, input, arguments, ceil_mode, return_indices, padding_mode)
