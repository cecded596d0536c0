"""From a caller's arguments to the windows that the native ops take.

Output sizes are worked out here alone. The ops are told them, and are safe with any.
`Window` and the functions before `parse_window` keep to what TorchScript compiles.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from poolgrad._core import _arguments
from poolgrad._core._arguments import Error, TracedInt

_SAME = {"same": "upper", "same_upper": "upper", "same_lower": "lower"}
_FOLLOWED = (torch.Tensor, torch.SymInt)  # the sizes of a trace


class Window(NamedTuple):
    """Sliding windows, for an input of any size. The lists have one entry per axis."""

    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    low: list[int]
    high: list[int]
    same: str  # "upper" or "lower" where the padding depends on the size, else ""
    ceil_mode: bool


def greater(a: int, b: int) -> int:
    """The larger of two sizes, without a branch that a trace would fix to one side."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this very form.)
        if isinstance(a, _FOLLOWED) or isinstance(b, _FOLLOWED):
            return _followed(a, b, True)
    return max(a, b)


def _lesser(a: int, b: int) -> int:
    if not torch.jit.is_scripting():  # noqa: SIM102
        if isinstance(a, _FOLLOWED) or isinstance(b, _FOLLOWED):
            return _followed(a, b, False)
    return min(a, b)


def _followed(a: Any, b: Any, maximum: bool) -> Any:
    if torch.jit.is_tracing():
        return (a + b + (abs(a - b) if maximum else -abs(a - b))) // 2
    return torch.sym_max(a, b) if maximum else torch.sym_min(a, b)


def extent(window: Window, axis: int) -> int:
    """A window's length along an axis, with its dilation."""
    return window.dilation[axis] * (window.kernel[axis] - 1) + 1


def padding(window: Window, axis: int, size: int) -> tuple[int, int]:
    """The low and high padding of an axis."""
    if window.same == "":
        return window.low[axis], window.high[axis]
    total = extent(window, axis) - 1 - (size - 1) % window.stride[axis]
    if extent(window, axis) < window.stride[axis]:  # Spares symbolic sizes a needless `max`.
        total = greater(total, 0)
    half = total // 2
    return (half, total - half) if window.same == "upper" else (total - half, half)


def output_size(window: Window, axis: int, size: int) -> int:
    """The number of windows along an axis; below 1 if none fits."""
    stride = window.stride[axis]
    if window.same != "":
        return (size + stride - 1) // stride
    low, high = padding(window, axis, size)
    room = size + low + high - extent(window, axis)
    if not window.ceil_mode:
        return room // stride + 1
    count = (room + stride - 1) // stride + 1
    if high + stride > extent(window, axis):  # Only then can the last window start past the input.
        count = _lesser(count, greater(count - 1, (size + low + stride - 1) // stride))
    return count


def unpooled_size(window: Window, shape: list[int]) -> list[int]:
    """The input size that gives a result of this shape with nothing to spare."""
    sizes: list[int] = []
    for axis, stride in enumerate(window.stride):
        count = shape[axis - len(window.stride)]
        spare = extent(window, axis) - stride - window.low[axis] - window.high[axis]
        sizes.append(count * stride + (spare if window.same == "" else 0))
    return sizes


def blur_window(kernel: list[int], stride: list[int]) -> Window:
    """The windows of a blur, with timm's padding."""
    sides = [(kernel[axis] + stride[axis] - 2) // 2 for axis in range(len(kernel))]
    return Window(kernel, stride, [1 for _ in kernel], sides, sides, "", False)


def parse_window(
    caller: str,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    error: Error = RuntimeError,
    kernel_name: str = "kernel_size",
) -> Window:
    """Checks and normalises the arguments of a sliding pool."""
    kernel = _arguments.positives(caller, kernel_name, kernel_size, rank, error)
    stride = _arguments.listed(stride)
    omitted = stride is None or (isinstance(stride, tuple | list) and len(stride) == 0)
    window = Window(
        kernel,
        kernel if omitted else _arguments.positives(caller, "stride", stride, rank, error),
        _arguments.positives(caller, "dilation", dilation, rank, error),
        [0] * rank,
        [0] * rank,
        "",
        _arguments.flag(caller, "ceil_mode", ceil_mode),
    )
    if isinstance(padding, str):
        return _with_named_padding(caller, window, padding)
    entries = _arguments.per_axis(caller, "padding", padding, rank, error)
    pairs = [_pair(caller, entries[axis], extent(window, axis), error) for axis in range(rank)]
    return _with_pairs(window, pairs)


def _with_pairs(window: Window, pairs: list[tuple[int, int]]) -> Window:
    low, high = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return Window(window.kernel, window.stride, window.dilation, low, high, "", window.ceil_mode)


def _with_named_padding(caller: str, window: Window, name: str) -> Window:
    if name.lower() == "valid":
        return window
    if name.lower() not in _SAME:
        raise ValueError(
            f"{caller}: padding must be 'same', 'same_lower', 'valid', ints or (low, high) pairs; "
            f"got {name!r}"
        )
    same = Window(*window[:5], _SAME[name.lower()], False)
    steps = (*window.kernel, *window.stride, *window.dilation)
    if any(stride > 1 for stride in window.stride) or any(isinstance(n, TracedInt) for n in steps):
        return same
    return _with_pairs(same, [padding(same, axis, 1) for axis in range(len(window.kernel))])


def _pair(caller: str, entry: Any, extent: int, error: Error) -> tuple[int, int]:
    if isinstance(entry, tuple | list):
        if len(entry) != 2:
            raise ValueError(f"{caller}: a padding pair must be (low, high); got {entry!r}")
        low, high = [_arguments.bounded(caller, "padding", side, 0, ValueError) for side in entry]
        return low, high
    amount = _arguments.bounded(caller, "padding", entry, 0, error)
    if amount > extent // 2:
        raise error(
            f"{caller}: padding must be at most half of the window ({extent} wide, with its "
            f"dilation); got {amount}. A (low, high) pair may be larger."
        )
    return amount, amount


def sliding(
    caller: str, window: Window, shape: Sequence[int], error: Error = RuntimeError
) -> list[int]:
    """The ops' `windows` argument, for sliding windows on the last axes of `shape`."""
    rank = len(window.kernel)
    windows = []
    for axis in range(rank):
        size = shape[axis - rank]
        low, high = padding(window, axis, size)
        count = output_size(window, axis, size)
        if count < 1:
            raise error(
                f"{caller}: the window ({extent(window, axis)} wide, with dilation "
                f"{window.dilation[axis]}) does not fit the padded input ({size + low + high} "
                f"wide) along axis {axis - rank}; got input of shape {tuple(shape)}, "
                f"kernel_size={tuple(window.kernel)}, padding=({low}, {high}) on that axis"
            )
        steps = (window.kernel[axis], window.stride[axis], window.dilation[axis])
        windows += [size, count, *steps, low, high]
    return windows


def is_pooled(window: Window, axis: int) -> bool:
    """Whether the windows change an axis, or may do so in a later run of a trace."""
    k, s, low, high = window.kernel[axis], window.stride[axis], window.low[axis], window.high[axis]
    traced = any(isinstance(n, TracedInt) for n in (k, s, low, high))
    return traced or k > 1 or s > 1 or low + high > 0


def trimmed(window: Window, shape: Sequence[int]) -> Window:
    """Windows far larger than the input, without the taps at each end that never reach it."""
    sizes = shape[-len(window.kernel) :]
    if all(extent(window, axis) <= 2 * size for axis, size in enumerate(sizes)):
        return window
    kernel, pairs = [], []
    for axis, size in enumerate(sizes):
        taps, step = window.kernel[axis], window.dilation[axis]
        low, high = padding(window, axis, size)
        last = (output_size(window, axis, size) - 1) * window.stride[axis]
        before = min(max((low - last) // step, 0), taps - 1)
        after = min(max((extent(window, axis) - low - size) // step, 0), taps - 1 - before)
        kernel.append(taps - before - after)
        pairs.append((low - before * step, high - after * step))
    return _with_pairs(Window(kernel, *window[1:]), pairs)


def between(inputs: Sequence[int], outputs: Sequence[int], kernel: int = 0) -> list[int]:
    """The ops' `windows` argument where only the sizes count, as for adaptive windows."""
    return [n for sizes in zip(inputs, outputs, strict=True) for n in (*sizes, kernel, 1, 1, 0, 0)]


def input_sizes(windows: Sequence[int]) -> Sequence[int]:
    return windows[0::7]


def output_sizes(windows: Sequence[int]) -> Sequence[int]:
    return windows[1::7]


def kernel_sizes(windows: Sequence[int]) -> Sequence[int]:
    return windows[2::7]


def is_channels_last(shape: Sequence[int], strides: Sequence[int], rank: int) -> bool:
    """Whether the axis before the last `rank` is the innermost, gaps or not."""
    holds = _arguments.holds
    if len(shape) <= rank or holds(strides[-rank - 1] == 0):
        return False
    cell = strides[-rank - 1] * shape[-rank - 1]
    steps = [strides[axis] for axis in range(-rank, 0) if not holds(shape[axis] <= 1)]
    if not steps:
        return holds(strides[-1] > strides[-rank - 1])
    # The last axis comes first: for a contiguous tensor it settles the matter without a guard.
    return all(holds(step >= cell) for step in steps[::-1])
