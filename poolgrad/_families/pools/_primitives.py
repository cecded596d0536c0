"""The primitives on a caller's tensor: by the native ops if they take it, else by torch's.

All take any number of leading axes, and give a result in their input's layout.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _borders, _geometry, _inputs, _integers
from poolgrad._core._geometry import Window
from poolgrad._families.pools import _ops, _portable, _traced

FEW = 4096  # Torch adds up fewer numbers than this on one thread.


def is_channels_last(input: Tensor, rank: int) -> bool:
    return _geometry.is_channels_last(input.shape, _inputs.strides(input), rank)


def parse_pool(shape: Sequence[int], caller: str, rank: int, *arguments: Any) -> Window:
    """Checks a sliding pool's arguments, in the order of `parse_window`, and its input's shape."""
    window = _geometry.parse_window(caller, rank, *arguments)
    _inputs.check_shape(caller, shape, rank)
    return window


def _check_fit(caller: str, input: Tensor, window: Window, mode: str) -> None:
    if not torch.jit.is_tracing():  # A trace's sizes are tensors, and torch's ops check them.
        _borders.sliding(caller, window, input.shape, mode)


def _padded(input: Tensor, window: Window, mode: str) -> tuple[Tensor, Window]:
    if not mode:
        return input, window
    return _borders.pad(input, _traced.live_window(window), mode), _borders.unpadded(window)


def _repeats_only_its_taps(window: Window) -> bool:
    """Whether each window holds the border cells that it would replicate, and in their order."""
    sides = zip(window.kernel, window.low, window.high, strict=True)
    inside = all(low < kernel and high < kernel for kernel, low, high in sides)
    return inside and not window.ceil_mode and all(step == 1 for step in window.dilation)


def select_natively(
    input: Tensor,
    windows: list[int],
    channels_last: bool,
    minimum: bool,
    with_indices: bool,
    mode: str = "",
) -> Tensor | tuple[Tensor, Tensor]:
    op = _ops.select_with_indices if with_indices else _ops.select_values
    return op(input, windows, channels_last, minimum, mode)


def select(
    caller: str,
    input: Tensor,
    window: Window,
    minimum: bool,
    with_indices: bool = False,
    mode: str = "",
) -> Tensor | tuple[Tensor, Tensor]:
    """Each window's extreme, and its flat index if asked. `mode` says what the padding holds."""
    if _inputs.has_kernels(input):
        _inputs.check_dtype(caller, "input", input.dtype)
        mode = "" if mode == "replicate" and _repeats_only_its_taps(window) else mode
        windows = _borders.sliding(caller, window, input.shape, mode)
        layout = is_channels_last(input, len(window.kernel))
        return select_natively(input, windows, layout, minimum, with_indices, mode)
    _check_fit(caller, input, window, mode)
    form = _portable.select_with_indices if with_indices else _portable.select
    result = _traced.call(form, *_padded(input, window, mode), minimum, _inputs.exporting_to_onnx())
    if not with_indices:
        return result
    return result[0], _borders.unpadded_indices(result[1], input, _traced.live_window(window), mode)


def select_with_adjoint(
    caller: str, input: Tensor, window: Window, minimum: bool
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Each window's extreme, and the function that adds one value per window at the winners."""
    rank = len(window.kernel)
    if not _inputs.has_kernels(input):
        values, indices = _traced.call(_portable.select_with_indices, input, window, minimum, False)
        return values, lambda source: _portable.scatter(source, indices, list(input.shape[-rank:]))
    windows, layout = _geometry.sliding(caller, window, input.shape), is_channels_last(input, rank)
    values, code = _ops.select(input, windows, layout, minimum)
    return values, lambda source: _ops.scatter(source, code, windows, layout, True)


def resample(
    input: Tensor,
    windows: list[int],
    channels_last: bool,
    filter: str,
    scales: Sequence[float] | None = None,
    align_corners: bool = False,
    mode: str = "",
) -> Tensor:
    """The native op alone: each filter has its own counterpart in torch."""
    scales = [0.0] * len(_geometry.input_sizes(windows)) if scales is None else scales
    return _ops.resample(input, windows, channels_last, filter, scales, align_corners, False, mode)


def average(
    caller: str,
    input: Tensor,
    window: Window,
    count_padding: bool,
    divisor: int | None,
    mode: str = "",
) -> Tensor:
    """Each window's sum, over the divisor if there is one and else over its count of taps.

    Integers give int64 if there is a divisor, which may leave them a sum.
    """
    if not _inputs.has_kernels(input):
        _check_fit(caller, input, window, mode)
        return _traced.call(
            _portable.average, *_padded(input, window, mode), count_padding, divisor
        )
    _inputs.check_dtype(caller, "input", input.dtype)
    if input.dtype == torch.int64 and divisor != 1:  # The kernels would sum them in int64.
        return _average_of_longs(caller, input, window, count_padding, divisor, mode)
    if divisor is not None and not input.is_floating_point():
        input = input.long()
    windows = _borders.sliding(caller, window, input.shape, mode)
    layout = is_channels_last(input, len(window.kernel))
    filter, divisors = "mean_padded" if count_padding or mode else "mean", None
    if divisor is not None:
        filter, divisors = "sum", [1.0] * (len(window.kernel) - 1) + [float(divisor)]
    # Zeros add nothing to a sum.
    return resample(input, windows, layout, filter, divisors, mode="" if mode == "zeros" else mode)


def _average_of_longs(
    caller: str, input: Tensor, window: Window, count_padding: bool, divisor: int | None, mode: str
) -> Tensor:
    high, low = [average(caller, word, window, False, 1, mode) for word in _integers.split(input)]
    if divisor is not None:
        means = _integers.mean(high, low, input.new_full((), min(abs(divisor), 2**62)))
        return -means if divisor < 0 else means
    counts, rank = input.new_ones(()), len(window.kernel)
    for axis in range(rank):
        size = input.shape[axis - rank]
        before, after = _geometry.padding(window, axis, size)
        first, end = (-before, size + after) if count_padding or mode else (0, size)
        starts = torch.arange(high.shape[axis - rank], device=input.device) * window.stride[axis]
        taps_before = [
            ((edge + before - 1 - starts) // window.dilation[axis] + 1).clamp(
                0, window.kernel[axis]
            )
            for edge in (first, end)
        ]
        counts = counts.unsqueeze(-1) * (taps_before[1] - taps_before[0])
    return _integers.mean(high, low, counts.clamp(min=1))


def scatter(values: Tensor, indices: Tensor, size: list[int], last_wins: bool = False) -> Tensor:
    """Adds each value at its flat index, or with `last_wins`, keeps the last at each."""
    if not _inputs.has_kernels(values):
        indices = _portable.keep_last(indices, size) if last_wins else indices
        return _portable.scatter(values, indices, size)
    narrow = last_wins and _arguments.surely(math.prod(size) < 2**31)  # saves half the memory
    windows = _geometry.between(size, values.shape[-len(size) :], kernel=int(narrow))
    layout = is_channels_last(values, len(size))
    indices = _ops.keep_last(indices, windows, layout) if last_wins else indices
    return _ops.scatter(values, indices, windows, layout, last_wins)


def gather(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    """Reads each flat index."""
    if not _inputs.has_kernels(input):
        return _portable.gather(input, indices, rank)
    windows = _geometry.between(input.shape[-rank:], indices.shape[-rank:])
    return _ops.gather(input, indices, windows, is_channels_last(input, rank), False)


def total(values: Tensor) -> Tensor:
    """The sum of all. Torch's, of more than a few numbers, depends on the number of threads."""
    native = _inputs.is_local(values) and _inputs.has_kernels(values)
    if not native or _arguments.surely(values.numel() < FEW):
        return values.sum()
    if _arguments.is_symbolic(values.numel()):  # In a later call there may be none.
        values = torch.cat([values.flatten(), values.new_zeros(1)])
    windows = _geometry.between([values.numel()], [1])
    return resample(values.flatten(), windows, False, "sum", [1.0]).squeeze(0)
