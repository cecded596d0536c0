"""Average, sum and Lp pooling over sliding windows."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _borders, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._constants import beside
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _portable, _primitives, _traced

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "sum_pool1d",
    "sum_pool2d",
    "sum_pool3d",
]


def _window_arguments(settings: dict[str, Any]) -> tuple[Any, ...]:
    sizes = (settings["kernel_size"], settings["stride"], settings["padding"])
    return (*sizes, settings.get("dilation", 1), settings["ceil_mode"])


@plan_cached
def _average(function: Callable[..., Tensor], rank: int, input: Tensor, **settings: Any) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, **settings)
    caller, arguments = function.__name__, _window_arguments(settings)
    input = _inputs.autocast_to_float32(input) if rank == 3 else input
    divisor = _divisor(caller, settings)
    if input.dtype in _inputs.WIDER and "count_include_pad" not in settings:
        input = input.long()
    window = _primitives.parse_pool(input.shape, caller, rank, *arguments)
    mode = _borders.parse(caller, settings["padding_mode"])
    return _primitives.average(caller, input, window, *divisor, mode)


def _divisor(caller: str, settings: dict[str, Any]) -> tuple[bool, int | None]:
    """Whether padding counts toward the divisor, and the divisor if it is fixed."""
    if "count_include_pad" not in settings:  # a sum
        return False, 1
    count_padding = _arguments.flag(caller, "count_include_pad", settings["count_include_pad"])
    divisor = settings.get("divisor_override")
    if divisor is not None:
        divisor = _arguments.integer(caller, "divisor_override", divisor)
        if divisor == 0:
            raise RuntimeError(f"{caller}: divisor_override must not be zero; got 0")
    return count_padding, divisor


@plan_cached
def _norm(function: Callable[..., Tensor], rank: int, input: Tensor, **settings: Any) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, **settings)
    caller, p = function.__name__, settings["norm_type"]
    window = _primitives.parse_pool(input.shape, caller, rank, *_window_arguments(settings))
    mode = _borders.parse(caller, settings["padding_mode"])
    if not isinstance(p, Tensor):
        p = _norm_type(caller, p)
    elif not _inputs.is_local(p):
        _inputs.refuse(caller, "norm_type", p)
    if not input.is_floating_point() and not (window.same or any(window.low + window.high)):
        # What torch gives for integers depends on whether `norm_type` is an int.
        kernel = window.kernel[0] if rank == 1 else window.kernel
        theirs = getattr(torch.nn.functional, caller)
        return theirs(input, settings["norm_type"], kernel, window.stride, window.ceil_mode)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    input = _inputs.autocast_to_float32(input) if rank == 3 else input
    if not isinstance(p, Tensor) and abs(p) == math.inf:
        return _primitives.select(caller, input.abs(), window, p < 0, mode=mode)  # type: ignore[return-value]
    input = _inputs.autocast_to_float32(input, "cuda")  # as for torch's `pow`
    if mode == "zeros" and (isinstance(p, Tensor) or p < 0):  # `0 ** p` may not be 0.
        input, window = _borders.padded(input, window, mode)
    if isinstance(p, Tensor):
        return _norm_by_tensor(caller, input, window, p, mode)
    means = _primitives.average(caller, _portable.powers(input, p), window, True, None, mode)
    return _portable.norms(means, _traced.live_window(window), p).to(input.dtype)


def _norm_type(caller: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | torch.SymInt | torch.SymFloat):
        raise TypeError(f"{caller}: norm_type must be a number or a tensor; got {value!r}")
    p = float(value)
    if p == 0 or p != p:
        raise ValueError(f"{caller}: norm_type must be a non-zero number; got {p}")
    return p


def _norm_by_tensor(caller: str, input: Tensor, window: Window, p: Tensor, mode: str) -> Tensor:
    """The values of `p` are not checked, which would wait for its device."""
    # As in torch's `pow`, a tensor without axes has no say in the dtype.
    dtype = torch.promote_types(input.dtype, p.dtype) if p.dim() else input.dtype
    wide = _portable.widened(input.to(dtype))
    p = beside(p.to(wide.dtype), wide)
    means = _primitives.average(
        caller, _portable.power_by_tensor(wide, p), window, True, None, mode
    )
    sums = means * math.prod(_traced.live_window(window).kernel)
    return _portable.power_by_tensor(sums, 1 / p).to(dtype)


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
) -> Tensor:
    """Takes the mean of each window of a signal, as `F.avg_pool1d` does.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats or integers.
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        count_include_pad: Whether padding counts in the divisor.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With any of them,
            padding counts in the divisor. With None, it adds nothing to the sum.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. A mean of integers is truncated.
    """
    return _average(
        avg_pool1d,
        1,
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        dilation=dilation,
        padding_mode=padding_mode,
    )


def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
) -> Tensor:
    """Takes the mean of each window of an image, as `F.avg_pool2d` does.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats or integers.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: One int or one per axis, each up to half the dilated window; a `(low, high)` pair
            per axis, of any size; `"same"` or `"same_lower"`, for `ceil(size / stride)` outputs
            with any odd padding at the end or at the start; or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        count_include_pad: Whether padding counts in the divisor.
        divisor_override: A divisor to use in place of the number of elements.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With any of them,
            padding counts in the divisor. With None, it adds nothing to the sum.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. A mean of integers is
        truncated, and is int64 with a `divisor_override`. An output size is `(size + total_padding
        - dilation * (kernel_size - 1) - 1) // stride + 1`, or with `ceil_mode` up to one more.

    Example:
        >>> from poolgrad.functional import avg_pool2d
        >>> avg_pool2d(torch.arange(16.0).view(1, 4, 4), 2)
        tensor([[[ 2.5000,  4.5000],
                 [10.5000, 12.5000]]])
    """
    return _average(
        avg_pool2d,
        2,
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
        dilation=dilation,
        padding_mode=padding_mode,
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
) -> Tensor:
    """Takes the mean of each window of a volume, as `F.avg_pool3d` does.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats or integers.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        count_include_pad: Whether padding counts in the divisor.
        divisor_override: A divisor to use in place of the number of elements.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With any of them,
            padding counts in the divisor. With None, it adds nothing to the sum.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. A mean of
        integers is truncated, and is int64 with a `divisor_override`.
    """
    return _average(
        avg_pool3d,
        3,
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
        dilation=dilation,
        padding_mode=padding_mode,
    )


def sum_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
) -> Tensor:
    """Adds up each window of a signal.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats, integers or bools.
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype, or int64 for integers and bools.

    Example:
        >>> from poolgrad.functional import sum_pool1d
        >>> sum_pool1d(torch.tensor([[True, True, False, True]]), 2)
        tensor([[2, 1]])
    """
    return _average(
        sum_pool1d,
        1,
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        dilation=dilation,
        padding_mode=padding_mode,
    )


def sum_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
) -> Tensor:
    """Adds up each window of an image.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype, or int64 for integers
        and bools.
    """
    return _average(
        sum_pool2d,
        2,
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        dilation=dilation,
        padding_mode=padding_mode,
    )


def sum_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    *,
    dilation: Ints = 1,
    padding_mode: str | None = None,
) -> Tensor:
    """Adds up each window of a volume.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats, integers or bools.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype, or int64
        for integers and bools.
    """
    return _average(
        sum_pool3d,
        3,
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        dilation=dilation,
        padding_mode=padding_mode,
    )


def lp_pool1d(
    input: Tensor,
    norm_type: float | Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    padding_mode: str | None = None,
) -> Tensor:
    """Computes `sum(x ** p) ** (1 / p)` over each window of a signal, as `F.lp_pool1d` does.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats.
        norm_type: The power `p`: a non-zero number, or a tensor, which gets a gradient.
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        ceil_mode: Whether a last window may hang over the end.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype.

    Example:
        >>> from poolgrad.functional import lp_pool1d
        >>> lp_pool1d(torch.tensor([[3.0, 4.0, 6.0, 8.0]]), 2, kernel_size=2)
        tensor([[ 5., 10.]])
    """
    return _norm(
        lp_pool1d,
        1,
        input,
        norm_type=norm_type,
        kernel_size=kernel_size,
        stride=stride,
        ceil_mode=ceil_mode,
        padding=padding,
        padding_mode=padding_mode,
    )


def lp_pool2d(
    input: Tensor,
    norm_type: float | Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    padding_mode: str | None = None,
) -> Tensor:
    """Computes `sum(x ** p) ** (1 / p)` over each window of an image, as `F.lp_pool2d` does.

    As in torch, no absolute value is taken unless `p` is infinite. float16 and bfloat16 are
    computed in float32. On a window of zeros, every derivative is 0. A tensor `norm_type`
    broadcasts against the input, and its values are not checked.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats.
        norm_type: The power `p`: a non-zero number, or a tensor, which gets a gradient.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        ceil_mode: Whether a last window may hang over the end.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype.
    """
    return _norm(
        lp_pool2d,
        2,
        input,
        norm_type=norm_type,
        kernel_size=kernel_size,
        stride=stride,
        ceil_mode=ceil_mode,
        padding=padding,
        padding_mode=padding_mode,
    )


def lp_pool3d(
    input: Tensor,
    norm_type: float | Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    padding_mode: str | None = None,
) -> Tensor:
    """Computes `sum(x ** p) ** (1 / p)` over each window of a volume, as `F.lp_pool3d` does.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats.
        norm_type: The power `p`: a non-zero number, or a tensor, which gets a gradient.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        ceil_mode: Whether a last window may hang over the end.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype.
    """
    return _norm(
        lp_pool3d,
        3,
        input,
        norm_type=norm_type,
        kernel_size=kernel_size,
        stride=stride,
        ceil_mode=ceil_mode,
        padding=padding,
        padding_mode=padding_mode,
    )
