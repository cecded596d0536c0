"""The commonest value of sliding windows."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from poolgrad._core import _arguments, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives
from poolgrad._families.ranks import _ops
from poolgrad._families.ranks._functional import parse_call
from poolgrad._families.ranks._portable import traceable_commonest

__all__ = ["mode_pool1d", "mode_pool2d", "mode_pool3d"]


def parse_ignored(caller: str, ignore_index: Any) -> int | None:
    if ignore_index is None:
        return None
    number = _arguments.integer(caller, "ignore_index", ignore_index)
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{caller}: ignore_index must fit in int64; got {number}")
    return number


@plan_cached
def _pool(
    function: Callable[..., Any],
    rank: int,
    input: Tensor,
    arguments: tuple[Any, ...],
    return_indices: bool,
    ignore_index: Any,
    padding_mode: Any,
    footprint: Any,
    spatial_dims: Any,
) -> Any:
    if not _inputs.is_local(input):
        options = {
            "ignore_index": ignore_index,
            "padding_mode": padding_mode,
            "footprint": footprint,
            "spatial_dims": spatial_dims,
        }
        return _inputs.record_call(function, input, *arguments, return_indices, **options)
    caller = function.__name__
    ignored = parse_ignored(caller, ignore_index)
    return_indices = _arguments.flag(caller, "return_indices", return_indices)
    window, windows, mode, footprint = parse_call(
        caller, rank, input, arguments, padding_mode, footprint, spatial_dims
    )
    if _inputs.has_kernels(input):
        call = (input, footprint, windows, _primitives.is_channels_last(input, rank), ignored, mode)
        return _ops.with_indices(_ops.mode, *call) if return_indices else _ops.mode_values(*call)
    wide = _inputs.WIDER.get(input.dtype, input.dtype)
    values, indices = traceable_commonest(input.to(wide), window, ignored, mode, footprint)
    return (values.to(input.dtype), indices) if return_indices else values.to(input.dtype)


def mode_pool1d(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    ignore_index: int | None = None,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes the commonest value of each window of a signal, and the least of any that tie.

    Args:
        input: `(N, C, L)` or `(C, L)`, of integers, bools or floats.
        kernel_size: The size of the window; by default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        ignore_index: A value that gets no votes. A window that holds nothing else keeps it.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 1 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype.
        With `return_indices`, a pair of that and the int64 positions along `L`.

    Example:
        >>> from poolgrad.functional import mode_pool1d
        >>> mode_pool1d(torch.tensor([[7, 2, 7, 255, 255, 4]]), 3, ignore_index=255)
        tensor([[7, 4]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, ignore_index, padding_mode, footprint, spatial_dims)
    return _pool(mode_pool1d, 1, input, window, *options)


def mode_pool2d(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    ignore_index: int | None = None,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes the commonest value of each window of an image, and the least of any that tie.

    It shrinks a map of labels, or with `stride=1, padding="same"` cleans one. A NaN in the window
    gives NaN. The gradient goes to the first element that holds the result.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of integers, bools or floats.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        ignore_index: A value that gets no votes. A window that holds nothing else keeps it.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 2 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype.
        With `return_indices`, a pair of that and the int64 positions in the flattened `(H, W)`.

    Example:
        >>> from poolgrad.functional import mode_pool2d
        >>> mode_pool2d(torch.tensor([[[5, 5, 9, 3], [1, 5, 3, 9]]]), 2)
        tensor([[[5, 3]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, ignore_index, padding_mode, footprint, spatial_dims)
    return _pool(mode_pool2d, 2, input, window, *options)


def mode_pool3d(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    ignore_index: int | None = None,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes the commonest value of each window of a volume, and the least of any that tie.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of integers, bools or floats.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        ignore_index: A value that gets no votes. A window that holds nothing else keeps it.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 3 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype.
        With `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.

    Example:
        >>> from poolgrad.functional import mode_pool3d
        >>> mode_pool3d(torch.tensor([4, 1, 4, 2, 3, 4, 1, 0]).view(1, 2, 2, 2), 2)
        tensor([[[[4]]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, ignore_index, padding_mode, footprint, spatial_dims)
    return _pool(mode_pool3d, 3, input, window, *options)
