"""The primitives on a caller's tensor: by the native ops if they take it, else by torch's.

All take any number of leading axes, and give a result in their input's layout.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from poolgrad import _autograd, _geometry, _inputs, _ops, _portable  # noqa: F401
from poolgrad._geometry import Window


def is_channels_last(input: Tensor, rank: int) -> bool:
    return _geometry.is_channels_last(input.shape, input.stride(), rank)


def _check_fit(caller: str, input: Tensor, window: Window) -> None:
    if not torch.jit.is_tracing():  # A trace's sizes are tensors, and torch's ops check them.
        _geometry.sliding(caller, window, input.shape)


def select_natively(
    input: Tensor, windows: list[int], channels_last: bool, minimum: bool, with_indices: bool
) -> Tensor | tuple[Tensor, Tensor]:
    if not with_indices:
        return _ops.select_values(input, windows, channels_last, minimum)
    values, code = _ops.select(input, windows, channels_last, minimum)
    return values, _ops.locate(code, windows, channels_last, True)


def select(
    caller: str,
    input: Tensor,
    window: Window,
    minimum: bool,
    with_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Each window's extreme, and its flat index if asked."""
    if _inputs.has_kernels(input):
        _inputs.check_dtype(caller, "input", input.dtype)
        windows = _geometry.sliding(caller, window, input.shape)
        layout = is_channels_last(input, len(window.kernel))
        return select_natively(input, windows, layout, minimum, with_indices)
    _check_fit(caller, input, window)
    if with_indices:
        return _portable.select_with_indices(input, window, minimum, _inputs.exporting_to_onnx())
    return _portable.select(input, window, minimum, _inputs.exporting_to_onnx())


def select_with_adjoint(
    caller: str, input: Tensor, window: Window, minimum: bool
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Each window's extreme, and the function that adds one value per window at the winners."""
    rank = len(window.kernel)
    if not _inputs.has_kernels(input):
        values, indices = _portable.select_with_indices(input, window, minimum, False)
        return values, lambda source: _portable.scatter(source, indices, list(input.shape[-rank:]))
    windows, layout = _geometry.sliding(caller, window, input.shape), is_channels_last(input, rank)
    values, code = _ops.select(input, windows, layout, minimum)
    return values, lambda source: _ops.scatter(source, code, windows, layout, True)


def resample(
    input: Tensor,
    windows: list[int],
    filter: str,
    scales: Sequence[float] | None = None,
    align_corners: bool = False,
) -> Tensor:
    """The native op alone: each filter has its own counterpart in torch."""
    rank = len(_geometry.input_sizes(windows))
    layout = is_channels_last(input, rank)
    scales = [0.0] * rank if scales is None else scales
    return _ops.resample(input, windows, layout, filter, scales, align_corners, False)


def average(
    caller: str,
    input: Tensor,
    window: Window,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    """Each window's sum, over the divisor if there is one and else over its count of taps."""
    if not _inputs.has_kernels(input):
        _check_fit(caller, input, window)
        return _portable.average(input, window, count_padding, divisor)
    _inputs.check_dtype(caller, "input", input.dtype)
    windows = _geometry.sliding(caller, window, input.shape)
    if divisor is None:
        return resample(input, windows, "mean_padded" if count_padding else "mean")
    return resample(input, windows, "sum", [1.0] * (len(window.kernel) - 1) + [float(divisor)])


def scatter(values: Tensor, indices: Tensor, size: list[int], last_wins: bool = False) -> Tensor:
    """Adds each value at its flat index, or with `last_wins`, keeps the last at each."""
    if not _inputs.has_kernels(values):
        indices = _portable.keep_last(indices, size) if last_wins else indices
        return _portable.scatter(values, indices, size)
    windows = _geometry.between(size, values.shape[-len(size) :])
    layout = is_channels_last(values, len(size))
    indices = _ops.keep_last(indices, windows, layout) if last_wins else indices
    return _ops.scatter(values, indices, windows, layout, last_wins)


def gather(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    """Reads each flat index."""
    if not _inputs.has_kernels(input):
        return _portable.gather(input, indices, rank)
    windows = _geometry.between(input.shape[-rank:], indices.shape[-rank:])
    return _ops.gather(input, indices, windows, is_channels_last(input, rank), False)
