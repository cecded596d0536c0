"""Average, sum and Lp pooling over sliding windows."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _borders, _inputs, _notes
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._constants import beside
from poolgrad._core._direct import plan_cached
from poolgrad._core._geometry import Window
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


@_notes.noted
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
    if mode == "zeros" and (isinstance(p, Tensor) or p < 0):  # The power of a zero may not be zero.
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
    """The mean of each window of an `(N, C, L)` or unbatched input, as in torch.

    `padding`, `dilation` and `padding_mode` are as in `max_pool2d`. Autograd saves no tensor.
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
    """The mean of each window of an `(N, C, H, W)` or unbatched input, as in torch.

    `padding`, `dilation` and `padding_mode` are as in `max_pool2d`. Autograd saves no tensor.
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
    """The mean of each window of an `(N, C, D, H, W)` or unbatched input, as in torch.

    `padding`, `dilation` and `padding_mode` are as in `max_pool2d`. Autograd saves no tensor.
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
    """The sum of each window, in int64 for integers and bools; otherwise as `avg_pool1d`."""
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
    """The sum of each window, in int64 for integers and bools; otherwise as `avg_pool2d`."""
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
    """The sum of each window, in int64 for integers and bools; otherwise as `avg_pool3d`."""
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
    """`sum(x ** p) ** (1 / p)` over each window of an `(N, C, L)` input, as in torch.

    Halves are computed in float32, and every derivative is 0 on a window of zeros. A tensor
    `norm_type` broadcasts against the input, and gets a gradient.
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
    """`sum(x ** p) ** (1 / p)` over each window of an `(N, C, H, W)` input, as in torch.

    Halves are computed in float32, and every derivative is 0 on a window of zeros. A tensor
    `norm_type` broadcasts against the input, and gets a gradient.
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
    """`sum(x ** p) ** (1 / p)` over each window of an `(N, C, D, H, W)` input, as in torch.

    Halves are computed in float32, and every derivative is 0 on a window of zeros. A tensor
    `norm_type` broadcasts against the input, and gets a gradient.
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
