"""The forms in torch's ops, for windows that `torch.jit.trace` must follow.

A trace records arithmetic on sizes, but neither the branches nor the loops that depend on them. It
does keep those of a scripted function, so such windows reach `_portable` through one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _geometry
from poolgrad._core._arguments import TracedInt
from poolgrad._core._geometry import Window
from poolgrad._families.pools import _portable

_scripted: Callable[[Callable[..., Any]], Callable[..., Any]] = torch.jit.script_if_tracing


def follows(window: Window, *numbers: int | None) -> bool:
    """Whether the window, or one of the numbers, was made from a traced size."""
    if not torch.jit.is_tracing():
        return False
    return any(isinstance(n, TracedInt) for entries in (*window[:5], numbers) for n in entries)


def live(number: Any) -> Any:
    """The tensor behind a traced number, on which a trace records arithmetic."""
    return number.tensor if isinstance(number, TracedInt) else number


def live_window(window: Window) -> Window:
    """For the uses of a window that are arithmetic alone."""
    if not follows(window):
        return window
    k, s, d, low, high = [[live(n) for n in entries] for entries in window[:5]]
    return Window(k, s, d, low, high, window.same, window.ceil_mode)


def stacked(numbers: Sequence[Any], dtype: torch.dtype = torch.int64) -> Tensor:
    entries = [
        n if isinstance(n, Tensor) else torch.full((), n, dtype=dtype) for n in map(live, numbers)
    ]
    return torch.stack([entry.to("cpu", dtype).reshape(()) for entry in entries])


def call(form: Callable[..., Any], input: Tensor, window: Window, *arguments: Any) -> Any:
    """`form(input, window, *arguments)`, for a function of `_portable`."""
    if not follows(window, *arguments):
        return form(input, window, *arguments)
    table = torch.stack([stacked(entries) for entries in window[:5]])
    if form is _portable.average and arguments[1] is not None:
        arguments = (arguments[0], stacked(arguments[1:]))
    return _FORMS[form](input, table, window.same, window.ceil_mode, *arguments)


def interpolate(input: Tensor, scales: Sequence[Any], *arguments: Any) -> Tensor:
    """`F.interpolate`, which on its own takes traced scale factors for constants."""
    return _interpolate(input, stacked(scales, torch.float64), *arguments)


def _window(table: Tensor, same: str, ceil_mode: bool) -> Window:
    rows: list[list[int]] = table.tolist()
    return Window(rows[0], rows[1], rows[2], rows[3], rows[4], same, ceil_mode)


@_scripted
def _select(
    input: Tensor, table: Tensor, same: str, ceil_mode: bool, minimum: bool, exporting: bool
) -> Tensor:
    return _portable.select(input, _window(table, same, ceil_mode), minimum, exporting)


@_scripted
def _select_with_indices(
    input: Tensor, table: Tensor, same: str, ceil_mode: bool, minimum: bool, exporting: bool
) -> tuple[Tensor, Tensor]:
    return _portable.select_with_indices(input, _window(table, same, ceil_mode), minimum, exporting)


@_scripted
def _average(
    input: Tensor, table: Tensor, same: str, ceil_mode: bool, padded: bool, divisor: Tensor | None
) -> Tensor:
    window = _window(table, same, ceil_mode)
    if divisor is None:
        return _portable.average(input, window, padded, None)
    return _portable.average(input, window, padded, int(divisor))


@_scripted
def _blur(input: Tensor, table: Tensor, same: str, ceil_mode: bool, border: str) -> Tensor:
    window = _window(table, same, ceil_mode)
    return _portable.blur(input, _geometry.blur_window(window.kernel, window.stride), border)


@_scripted
def _product(input: Tensor, table: Tensor, same: str, ceil_mode: bool) -> Tensor:
    return _portable.product(input, _window(table, same, ceil_mode))


@_scripted
def _windows(
    input: Tensor, table: Tensor, same: str, ceil_mode: bool, fill: Tensor | None
) -> Tensor:
    return _portable.windows(input, _window(table, same, ceil_mode), fill)


@_scripted
def _interpolate(
    input: Tensor,
    scales: Tensor,
    mode: str,
    align_corners: bool | None,
    recompute: bool | None,
    antialias: bool,
) -> Tensor:
    factors: list[float] = scales.tolist()
    return F.interpolate(input, None, factors, mode, align_corners, recompute, antialias)


_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {
    _portable.select: _select,
    _portable.select_with_indices: _select_with_indices,
    _portable.average: _average,
    _portable.blur: _blur,
    _portable.product: _product,
    _portable.windows: _windows,
}
