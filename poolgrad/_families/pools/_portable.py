"""The primitives in torch's own ops.

They serve devices without kernels, quantized tensors, TorchScript and ONNX, and so keep to what
TorchScript compiles. Where torch has the very pool, it is called.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _borders, _integers
from poolgrad._core._geometry import Window, extent, output_size, padding
from poolgrad._core._views import flatten


def pads(input: Tensor, window: Window, overhang: bool) -> list[int]:
    """`F.pad`'s argument. With `overhang`, it also holds what `ceil_mode` adds or drops."""
    rank = len(window.kernel)
    amounts: list[int] = []
    for axis in range(rank):
        size = input.size(axis - rank)
        low, high = padding(window, axis, size)
        if overhang and window.ceil_mode:
            last = (output_size(window, axis, size) - 1) * window.stride[axis]
            high = last + extent(window, axis) - size - low
        amounts = [low, high] + amounts  # noqa: RUF005
    return amounts


def _filled(input: Tensor, window: Window, value: float) -> Tensor:
    """The input, padded or cut so that it holds exactly the windows."""
    amounts = pads(input, window, True)
    if not window.ceil_mode:
        return F.pad(input, amounts, value=value)
    # A cut can reach into the low padding, and `F.pad` would make it first.
    grown = F.pad(input, [(n + abs(n)) // 2 for n in amounts], value=value)
    return F.pad(grown, [(n - abs(n)) // 2 for n in amounts])


def taps(padded: Tensor, window: Window, axis: int) -> list[Tensor]:
    """For each tap along one axis, a view of what it reads in every window."""
    views: list[Tensor] = []
    for tap in range(window.kernel[axis]):
        start = tap * window.dilation[axis]
        left_over = extent(window, axis) - 1 - start
        end = -left_over if left_over > 0 else 9223372036854775807
        dim = padded.dim() + axis - len(window.kernel)
        views.append(torch.ops.aten.slice(padded, dim, start, end, window.stride[axis]))
    return views


def _torch_takes(input: Tensor, window: Window) -> bool:
    leading = input.dim() - len(window.kernel)
    return (input.is_floating_point() or input.is_quantized) and leading >= 1 and leading <= 2


def _torch_pads(window: Window) -> bool:
    legal = window.same == ""
    for axis, low in enumerate(window.low):
        legal = legal and low == window.high[axis] and low <= window.kernel[axis] // 2
    return legal


def _max_pool(input: Tensor, window: Window, pad: list[int], ceil_mode: bool) -> Tensor:
    if len(pad) == 1:
        return F.max_pool1d(input, window.kernel, window.stride, pad, window.dilation, ceil_mode)
    if len(pad) == 2:
        return F.max_pool2d(input, window.kernel, window.stride, pad, window.dilation, ceil_mode)
    return F.max_pool3d(input, window.kernel, window.stride, pad, window.dilation, ceil_mode)


def _avg_pool(
    input: Tensor, window: Window, pad: list[int], ceil_mode: bool, count_padding: bool
) -> Tensor:
    if len(pad) == 1:
        return F.avg_pool1d(input, window.kernel, window.stride, pad, ceil_mode, count_padding)
    if len(pad) == 2:
        return F.avg_pool2d(input, window.kernel, window.stride, pad, ceil_mode, count_padding)
    return F.avg_pool3d(input, window.kernel, window.stride, pad, ceil_mode, count_padding)


def _mirrored(input: Tensor, minimum: bool) -> Tensor:
    """Turns minima into maxima, and back."""
    if not minimum:
        return input
    return -input if input.is_floating_point() else ~input


def _lowest(like: Tensor) -> Tensor:
    if like.is_floating_point():
        return like.new_full([], float("-inf"))
    if like.dtype == torch.uint8 or like.dtype == torch.bool:
        return like.new_zeros([])
    return like.new_ones([]) << (8 * like.element_size() - 1)


def select(input: Tensor, window: Window, minimum: bool, exporting: bool) -> Tensor:
    """Each window's extreme. With `exporting`, no gradient will be asked of the result."""
    undilated = max(window.dilation) == 1
    if not _torch_takes(input, window):
        return select_with_indices(input, window, minimum, exporting)[0]
    if _torch_has_max_pool(window, exporting or input.is_quantized):
        pooled = _max_pool(_mirrored(input, minimum), window, window.low, window.ceil_mode)
        return _mirrored(pooled, minimum)
    if exporting or input.is_quantized:
        padded = _filled(_mirrored(input, minimum), window, float("-inf"))
    elif undilated and max(max(window.low), max(window.high)) < min(window.kernel):
        # A copy of the border passes its gradient on, even where it wins among all -inf.
        padded = F.pad(_mirrored(input, minimum), pads(input, window, True), mode="replicate")
    else:
        return select_with_indices(input, window, minimum, exporting)[0]
    return _mirrored(_max_pool(padded, window, [0 for _ in window.low], False), minimum)


def _torch_has_max_pool(window: Window, forward_only: bool) -> bool:
    # A dilated window can step over the whole input, and torch's backward then leaves its buffer.
    return _torch_pads(window) and (
        forward_only or max(window.dilation) == 1 or max(window.low) == 0
    )


def select_with_indices(
    input: Tensor, window: Window, minimum: bool, exporting: bool
) -> tuple[Tensor, Tensor]:
    """Each window's extreme, and its flat index."""
    rank = len(window.kernel)
    values = _mirrored(input, minimum)
    if _torch_takes(input, window) and _torch_has_max_pool(window, exporting):
        k, s, p, d = window.kernel, window.stride, window.low, window.dilation
        if rank == 1:
            values, indices = F.max_pool1d_with_indices(values, k, s, p, d, window.ceil_mode)
        elif rank == 2:
            values, indices = F.max_pool2d_with_indices(values, k, s, p, d, window.ceil_mode)
        else:
            values, indices = F.max_pool3d_with_indices(values, k, s, p, d, window.ceil_mode)
        return _mirrored(values, minimum), indices

    cells = torch.arange(flatten(input, -rank).size(-1), device=input.device)
    indices = _filled(cells.view(input.shape[-rank:]), window, -1.0)
    values = _filled(values.detach(), window, 0.0)
    for axis in range(rank - 1, -1, -1):  # The other order would break ties column by column.
        tap_values, tap_indices = taps(values, window, axis), taps(indices, window, axis)
        values, indices = tap_values[0], tap_indices[0].expand_as(tap_values[0])
        for value, index in zip(tap_values[1:], tap_indices[1:]):  # noqa: B905
            wins = (index >= 0) & ((indices < 0) | (value > values) | (value != value))
            values, indices = torch.where(wins, value, values), torch.where(wins, index, indices)
    identity = _mirrored(_lowest(input), minimum)
    return torch.where(indices >= 0, gather(input, indices, rank), identity), indices


def gather(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    """Reads flat indices. Each plane gets a zero in front, for -1."""
    planes = F.pad(flatten(input, -rank), [1, 0])
    return planes.gather(-1, flatten(indices, -rank) + 1).view_as(indices)


def scatter(values: Tensor, indices: Tensor, size: list[int]) -> Tensor:
    """Adds at flat indices. Each plane gets a spare cell in front, for -1."""
    cells = 1
    for length in size:
        cells = cells * length
    flat = flatten(widened(values), -len(size))
    planes = flat.new_zeros(list(flat.shape[:-1]) + [cells + 1])  # noqa: RUF005
    planes = planes.scatter_add(-1, flatten(indices, -len(size)) + 1, flat)
    return planes[..., 1:].reshape(list(flat.shape[:-1]) + size).to(values.dtype)


def keep_last(indices: Tensor, size: list[int]) -> Tensor:
    """The indices, with -1 for each that comes again later in its plane."""
    flat = flatten(indices, -len(size)) + 1
    order = torch.arange(flat.size(-1), device=flat.device).expand_as(flat)
    cells = F.pad(flatten(indices.new_zeros(list(flat.shape[:-1]) + size), -len(size)), [1, 0])
    last = cells.scatter_reduce(-1, flat, order, "amax").gather(-1, flat)
    return torch.where((last == order).view_as(indices), indices, -1)


def widened(input: Tensor) -> Tensor:
    """Casts float16 and bfloat16 to float32, in which they are summed."""
    half = input.dtype == torch.float16 or input.dtype == torch.bfloat16
    return input.float() if half else input


def _sums(padded: Tensor, window: Window) -> Tensor:
    if _torch_takes(padded, window) and max(window.dilation) == 1:
        sums = _avg_pool(padded, window, [0 for _ in window.low], False, True)
        for kernel in window.kernel:
            sums = sums * kernel
        return sums
    for axis in range(len(window.kernel)):
        padded = torch.stack(taps(padded, window, axis)).sum(0)
    return padded


def average(input: Tensor, window: Window, count_padding: bool, divisor: int | None) -> Tensor:
    """Each window's sum, over the divisor if there is one and else over its count of taps.

    Integers give int64 if there is a divisor, which may leave them a sum.
    """
    plain = _torch_takes(input, window) and _torch_pads(window) and max(window.dilation) == 1
    if len(window.kernel) == 3 and not input.is_quantized:
        # In 3-D, torch refuses an input that is smaller than the window.
        plain = plain and max(window.low) == 0 and not window.ceil_mode
    if plain and divisor is None:
        return _avg_pool(input, window, window.low, window.ceil_mode, count_padding)
    if input.is_quantized:
        result = _divided_sums(input.dequantize(), window, count_padding, divisor)
        return torch.quantize_per_tensor(result, input.q_scale(), input.q_zero_point(), input.dtype)
    return _divided_sums(input, window, count_padding, divisor)


def _divided_sums(
    input: Tensor, window: Window, count_padding: bool, divisor: int | None
) -> Tensor:
    wide = widened(input) if input.is_floating_point() else input.long()
    if divisor is None:
        counted = wide.new_ones([1, 1] + list(input.shape[-len(window.kernel) :]))  # noqa: RUF005
        own, full = pads(input, window, False), pads(input, window, True)
        counted = F.pad(counted, own, value=1.0 if count_padding else 0.0)
        counted = F.pad(counted, [full[i] - own[i] for i in range(len(own))])
        counts = _sums(counted, window)[0][0].clamp(min=1)
    else:
        counts = wide.new_full([], divisor)
    padded = _filled(wide, window, 0.0)
    if input.is_floating_point():
        return (_sums(padded, window) / counts).to(input.dtype)
    if divisor is not None and divisor == 1:
        return _sums(padded, window)
    high, low = _integers.split(padded)
    means = _integers.mean(_sums(high, window), _sums(low, window), counts.abs())
    if divisor is None:
        return means.to(input.dtype)
    return -means if divisor < 0 else means


def _reflects_once(input: Tensor, window: Window) -> bool:
    """Whether `F.pad` can reflect it. A trace may later meet an input that is too short."""
    once = not torch.jit.is_tracing()
    for axis, low in enumerate(window.low):
        once = once and low < input.size(axis - len(window.low))
    return once


def blur(input: Tensor, window: Window, border: str) -> Tensor:
    """A binomial filter; `border` is "reflect", "replicate" or "zeros"."""
    if border == "reflect" and not _reflects_once(input, window):
        result = _borders.pad(widened(input), window, border)
    else:
        mode = "constant" if border == "zeros" else border
        result = F.pad(widened(input), pads(input, window, False), mode=mode)
    for axis, kernel in enumerate(window.kernel):
        views = taps(result, window, axis)
        weight = 0.5 ** (kernel - 1)
        result = views[0] * weight
        for tap in range(1, kernel):
            weight = weight * (kernel - tap) / tap
            result = result + views[tap] * weight
    return result.to(input.dtype)


def product(input: Tensor, window: Window) -> Tensor:
    """Each window's product. Plain multiplications have exact derivatives, at zeros too."""
    result = F.pad(input, pads(input, window, False), value=1.0)
    for axis in range(len(window.kernel)):
        views = taps(result, window, axis)
        result = views[0]
        for view in views[1:]:
            result = result * view
    return result


def windows(input: Tensor, window: Window, fill: Tensor | None) -> Tensor:
    """Every window, flattened row-major into a new last axis. Padding needs a `fill`."""
    if fill is not None:
        amounts = pads(input, window, False)
        inside = F.pad(torch.ones_like(input, dtype=torch.bool), amounts)
        input = torch.where(inside, F.pad(input, amounts), fill)
    result = input.unsqueeze(0)
    for axis in range(len(window.kernel) - 1, -1, -1):
        if window.kernel[axis] <= 256:  # One op per tap: unfold's backward has no vmap rule.
            result = torch.cat(taps(result, window, axis))
        else:
            spans = result.unfold(axis + 1, extent(window, axis), window.stride[axis])
            result = flatten(
                spans[..., :: window.dilation[axis]].movedim(spans.dim() - 1, 0), 0, 1
            ).clone()
    return result.movedim(0, result.dim() - 1)


def powers(input: Tensor, p: float) -> Tensor:
    """The first half of Lp pooling; the means of these go to `norms`."""
    return _power(widened(input), p)


def norms(means: Tensor, window: Window, p: float) -> Tensor:
    """As in torch, a window that `ceil_mode` cuts short is scaled up to a whole one."""
    count = 1
    for kernel in window.kernel:
        count *= kernel
    return _power(means * count, 1 / p)


def power_by_tensor(input: Tensor, exponent: Tensor) -> Tensor:
    """As `_power`, and differentiable in the exponent."""
    zero = (input == 0) & (exponent > 0) & (exponent % 1 != 0)
    return torch.where(zero, 0.0, torch.where(zero, 1.0, input).pow(exponent))


def _power(input: Tensor, exponent: float) -> Tensor:
    """A power whose derivatives are all finite at zero, where a fractional one's are taken as 0."""
    if exponent < 0 or exponent == float(int(exponent)):
        return input.pow(exponent)
    zero = input == 0
    return torch.where(zero, 0.0, torch.where(zero, 1.0, input).pow(exponent))
