"""Medians and quantiles of sliding windows."""

import fractions
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _axes, _borders, _footprints, _geometry, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._constants import beside
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives
from poolgrad._families.ranks import _ops
from poolgrad._families.ranks._portable import traceable_quantile

__all__ = [
    "median_pool1d",
    "median_pool2d",
    "median_pool3d",
    "quantile_pool1d",
    "quantile_pool2d",
    "quantile_pool3d",
]


def _meant(number: float, eps: float) -> float:
    """The short decimal or simple fraction that was rounded to this number, if there is one.

    In float32, 0.7 is a little less, and so would give the rank below.
    """
    guesses = [round(number, digits) for digits in range(1, 5)]
    guesses.append(float(fractions.Fraction(number).limit_denominator(1000)))
    return next((guess for guess in guesses if abs(guess - number) <= number * eps / 2), number)


def parse_q(caller: str, q: Any) -> float:
    is_number = isinstance(q, numbers.Real | torch.SymFloat) or getattr(q, "ndim", None) == 0
    if isinstance(q, bool | str) or not is_number:
        raise TypeError(f"{caller}: q must be one number; got {q!r}")
    number = float(q)
    if not 0 <= number <= 1:
        raise ValueError(f"{caller}: q must be from 0 to 1; got {q!r}")
    if isinstance(q, float | int | torch.SymFloat):
        return number
    name = str(getattr(q, "dtype", "")).removeprefix("torch.")
    narrow = name in ("float32", "float16", "bfloat16")
    return _meant(number, torch.finfo(getattr(torch, name)).eps) if narrow else number


def parse_footprint(caller: str, rank: int, footprint: Any) -> Tensor | None:
    return None if footprint is None else _footprints.parse(caller, footprint, rank)


def parse_window(
    caller: str, rank: int, footprint: Tensor | None, kernel_size: Any, *arguments: Any
) -> Window:
    if kernel_size is None and footprint is None:
        raise TypeError(f"{caller}: give kernel_size or footprint; got neither")
    shape = [] if footprint is None else [int(size) for size in footprint.shape]
    kernel = shape if kernel_size is None else kernel_size
    stride, padding, dilation, ceil_mode = arguments
    window = _geometry.parse_window(
        caller, rank, kernel, stride, padding, dilation, ceil_mode, ValueError
    )
    if footprint is not None and window.kernel != shape:
        raise ValueError(
            f"{caller}: footprint must have the shape of kernel_size, {tuple(window.kernel)}; "
            f"got {tuple(shape)}"
        )
    return window


def parse_call(
    caller: str,
    rank: int,
    input: Tensor,
    arguments: tuple[Any, ...],
    padding_mode: Any,
    footprint: Any,
    spatial_dims: Any,
) -> tuple[Window, list[int], str, Tensor | None]:
    """Gives the window, its form for the ops, the padding mode and the footprint."""
    mode = _borders.parse(caller, padding_mode)
    footprint = parse_footprint(caller, rank, footprint)
    window = parse_window(caller, rank, footprint, *arguments)
    _inputs.check_shape(caller, input.shape, rank, no_channels=True)
    _axes.check_window(caller, input, rank, spatial_dims)
    if _inputs.WIDER.get(input.dtype, input.dtype) not in _inputs._DTYPES:
        raise NotImplementedError(
            f"{caller}: input must have a floating-point dtype of 16 bits or more, bool, or an "
            f"integer dtype other than uint64; got {input.dtype}"
        )
    footprint = None if footprint is None else beside(footprint, input)
    # A trace's sizes are tensors, and torch's ops check them.
    windows = [] if torch.jit.is_tracing() else _borders.sliding(caller, window, input.shape, mode)
    return window, windows, mode, footprint


@plan_cached
def _pool(
    function: Callable[..., Any],
    rank: int,
    input: Tensor,
    q: tuple[Any, ...],  # empty for a median
    arguments: tuple[Any, ...],
    return_indices: bool,
    padding_mode: Any,
    footprint: Any,
    spatial_dims: Any,
) -> Any:
    if not _inputs.is_local(input):
        options = {
            "padding_mode": padding_mode,
            "footprint": footprint,
            "spatial_dims": spatial_dims,
        }
        return _inputs.record_call(function, input, *q, *arguments, return_indices, **options)
    caller = function.__name__
    share = parse_q(caller, q[0]) if q else 0.5
    return_indices = _arguments.flag(caller, "return_indices", return_indices)
    window, windows, mode, footprint = parse_call(
        caller, rank, input, arguments, padding_mode, footprint, spatial_dims
    )
    if _inputs.has_kernels(input):
        call = (input, footprint, windows, _primitives.is_channels_last(input, rank), share, mode)
        if return_indices:
            return _ops.with_indices(_ops.quantile, *call)
        return _ops.quantile_values(*call)
    wide = _inputs.WIDER.get(input.dtype, input.dtype)
    values, indices = traceable_quantile(input.to(wide), window, share, mode, footprint)
    return (values.to(input.dtype), indices) if return_indices else values.to(input.dtype)


def median_pool1d(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes the median of each window of a signal. Of two middle values, it is the lower.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats, integers or bools.
        kernel_size: The size of the window; by default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 1 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. With `return_indices`, a pair of that
        and the int64 positions along `L`.

    Example:
        >>> from poolgrad.functional import median_pool1d
        >>> x = torch.tensor([[1.0, 2, 90, 4, 5]])
        >>> median_pool1d(x, 3, stride=1, padding="same", padding_mode="replicate")
        tensor([[1., 2., 4., 5., 5.]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(median_pool1d, 1, input, (), window, *options)


def median_pool2d(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes the median of each window of an image. Of two middle values, it is the lower.

    A NaN in the window gives NaN. The gradient goes to the first element that holds the median. For
    a median filter, which keeps the size, pass `stride=1, padding="same"`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: One int or one per axis, each up to half the dilated window; a `(low, high)` pair
            per axis, of any size; `"same"` or `"same_lower"`, for `ceil(size / stride)` outputs
            with any odd padding at the end or at the start; or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: What the padding holds, as in `F.pad`: `"zeros"`, `"reflect"`, `"replicate"`
            or `"circular"`. With None, the padding is ignored.
        footprint: A tensor, array or nested list of the window's shape. Only its non-zero positions
            count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused. Pass 2 if
            its last two axes really are the spatial ones.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. With `return_indices`,
        a pair of that and the int64 positions in the flattened `(H, W)`. A padded zero has index
        -1. An output size is `(size + total_padding - dilation * (kernel_size - 1) - 1) // stride +
        1`, or with `ceil_mode` up to one more.

    Example:
        >>> from poolgrad.functional import median_pool2d
        >>> median_pool2d(torch.tensor([[[1, 2, 3], [4, 99, 6], [7, 8, 9]]]), 3)
        tensor([[[6]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(median_pool2d, 2, input, (), window, *options)


def median_pool3d(
    input: Tensor,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes the median of each window of a volume. Of two middle values, it is the lower.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 3 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. With
        `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(median_pool3d, 3, input, (), window, *options)


def quantile_pool1d(
    input: Tensor,
    q: float,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes a quantile of each window of a signal, by `numpy.quantile`'s method `"lower"`.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats, integers or bools.
        q: The quantile, from 0 to 1.
        kernel_size: The size of the window; by default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 1 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. With `return_indices`, a pair of that
        and the int64 positions along `L`.
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(quantile_pool1d, 1, input, (q,), window, *options)


def quantile_pool2d(
    input: Tensor,
    q: float,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes a quantile of each window of an image.

    Of the `n` elements that count, sorted, the result is number `floor(q * (n - 1))`, counted from
    0. That is `numpy.quantile` with `method="lower"`. NaNs and gradients are as in `median_pool2d`.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats, integers or bools.
        q: The quantile, from 0 to 1.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 2 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. With `return_indices`,
        a pair of that and the int64 positions in the flattened `(H, W)`.

    Example:
        >>> from poolgrad.functional import quantile_pool2d
        >>> quantile_pool2d(torch.arange(9.0).view(1, 3, 3), 0.25, 3)
        tensor([[[2.]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(quantile_pool2d, 2, input, (q,), window, *options)


def quantile_pool3d(
    input: Tensor,
    q: float,
    kernel_size: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    padding_mode: str | None = None,
    footprint: Any = None,
    spatial_dims: int | None = None,
) -> Any:
    """Takes a quantile of each window of a volume, by `numpy.quantile`'s method `"lower"`.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats, integers or bools.
        q: The quantile, from 0 to 1.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to also return where each value came from.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape. Only its non-zero positions count.
        spatial_dims: Pass 3 to accept an input that is refused for looking channels-last.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. With
        `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(quantile_pool3d, 3, input, (q,), window, *options)
