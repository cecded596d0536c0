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
from poolgrad._core._notes import noted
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


@noted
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
    mode = _borders.parse(caller, padding_mode)
    footprint = parse_footprint(caller, rank, footprint)
    window = parse_window(caller, rank, footprint, *arguments)
    return_indices = _arguments.flag(caller, "return_indices", return_indices)
    _inputs.check_shape(caller, input.shape, rank, no_channels=True)
    _axes.check_window(caller, input, rank, spatial_dims)
    wide = _inputs.WIDER.get(input.dtype, input.dtype)
    if wide not in _inputs._DTYPES:
        raise NotImplementedError(
            f"{caller}: input must have a floating-point dtype of 16 bits or more, bool, or an "
            f"integer dtype other than uint64; got {input.dtype}"
        )
    footprint = None if footprint is None else beside(footprint, input)
    # A trace's sizes are tensors, and torch's ops check them.
    windows = [] if torch.jit.is_tracing() else _borders.sliding(caller, window, input.shape, mode)
    if _inputs.has_kernels(input):
        op = _ops.quantile_with_indices if return_indices else _ops.quantile_values
        return op(input, footprint, windows, _primitives.is_channels_last(input, rank), share, mode)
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
    """The median of each window of an `(N, C, L)` or `(C, L)` input; see `median_pool2d`."""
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
    """The median of each window of an `(N, C, H, W)` or `(C, H, W)` input.

    As in `torch.median`, it is the lower of two middle values, and a NaN gives NaN. The gradient
    goes to the first tap that holds the value. A median filter is `stride=1, padding="same"`.

    Args:
        input: A floating-point, integer or bool tensor. The result has its memory format.
        kernel_size: The window's taps: one int, or one per axis. By default the footprint's shape.
        stride: The step between windows; by default `kernel_size`.
        padding: Ints of up to half the window, a `(low, high)` pair per axis, `"same"`,
            `"same_lower"` or `"valid"`.
        dilation: The step between taps.
        ceil_mode: Whether a last window may hang over the end.
        return_indices: Whether to return `(values, indices)`, with int64 indices that are flat
            within each plane, and -1 for a padded zero.
        padding_mode: What the padding holds: `"zeros"`, `"reflect"`, `"replicate"` or
            `"circular"`, as in `F.pad`. With None, its taps do not count.
        footprint: A tensor, array or nested list of the window's shape. Only the taps where it is
            not zero count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            is 2, which says that its last two axes are the spatial ones.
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
    """The median of each window of an `(N, C, D, H, W)` or unbatched input; see `median_pool2d`."""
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
    """A quantile of each window of an `(N, C, L)` or `(C, L)` input; see `quantile_pool2d`."""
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
    """A quantile of each window of an `(N, C, H, W)` or `(C, H, W)` input.

    Of the `n` taps that count, it is the one of rank `floor(q * (n - 1))`, for a `q` from 0 to 1:
    `numpy.quantile`'s method `"lower"`. All else is as in `median_pool2d`.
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
    """A quantile of each window of a volume, batched or not; see `quantile_pool2d`."""
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    options = (return_indices, padding_mode, footprint, spatial_dims)
    return _pool(quantile_pool3d, 3, input, (q,), window, *options)
