"""Max and min pooling over sliding windows."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from poolgrad._core import _arguments, _borders, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._plans import plan_cached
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
    """Takes the maximum of each window of a signal, as `F.max_pool1d` does.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats, integers or bools.
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. With `return_indices`, a pair of that
        and the int64 positions along `L`.
    """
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
    """Takes the maximum of each window of an image, as `F.max_pool2d` does.

    The first maximum wins a tie, and gets all of the gradient. A NaN in the window gives NaN.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: One int or one per axis, each up to half the dilated window; a `(low, high)` pair
            per axis, of any size; `"same"` or `"same_lower"`, for `ceil(size / stride)` outputs
            with any odd padding at the end or at the start; or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: What the padding holds, as in `F.pad`: `"zeros"`, `"reflect"`, `"replicate"`
            or `"circular"`. With None, the padding is ignored.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. With `return_indices`,
        a pair of that and the int64 positions in the flattened `(H, W)`. A padded zero has index
        -1, and other padding that of the element that it repeats. An output size is `(size +
        total_padding - dilation * (kernel_size - 1) - 1) // stride + 1`, or with `ceil_mode` up to
        one more.

    Example:
        >>> from poolgrad.functional import max_pool2d
        >>> x = torch.tensor([[[1.0, 9.0, 2.0, 0.0], [3.0, 4.0, 5.0, 8.0]]])
        >>> max_pool2d(x, 2, return_indices=True)
        (tensor([[[9., 8.]]]), tensor([[[1, 7]]]))
        >>> max_pool2d(x, 3, stride=1, padding="same").shape
        torch.Size([1, 2, 4])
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
    """Takes the maximum of each window of a volume, as `F.max_pool3d` does.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. With
        `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.
    """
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
    """Takes the minimum of each window of a signal.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats, integers or bools.
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. With `return_indices`, a pair of that
        and the int64 positions along `L`.
    """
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
    """Takes the minimum of each window of an image.

    The first minimum wins a tie, and gets all of the gradient. A NaN in the window gives NaN.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. With `return_indices`,
        a pair of that and the int64 positions in the flattened `(H, W)`.
    """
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
    """Takes the minimum of each window of a volume.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. With
        `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.
    """
    arguments = (kernel_size, stride, padding, dilation)
    return _pool(min_pool3d, 3, True, input, arguments, ceil_mode, return_indices, padding_mode)
