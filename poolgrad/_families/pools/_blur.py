"""Anti-aliased downsampling."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _borders, _geometry, _inputs
from poolgrad._core._arguments import Ints
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _portable, _primitives, _traced

__all__ = ["blur_pool1d", "blur_pool2d", "blur_pool3d"]

_BORDERS = {"reflect": "reflect", "replicate": "replicate", "zeros": "zeros", "constant": "zeros"}
_MAX_KERNEL = 64


def parse_blur(
    caller: str, rank: int, kernel_size: Any, stride: Any, padding_mode: Any
) -> tuple[Window, str]:
    """The windows, with timm's padding, and the name of the border."""
    if not isinstance(padding_mode, str) or padding_mode.lower() not in _BORDERS:
        raise ValueError(
            f"{caller}: padding_mode must be 'reflect', 'replicate' or 'zeros'; "
            f"got {padding_mode!r}"
        )
    kernel = _arguments.positives(caller, "kernel_size", kernel_size, rank, ValueError)
    steps = _arguments.positives(caller, "stride", stride, rank, ValueError)
    if max(kernel) > _MAX_KERNEL:
        raise ValueError(f"{caller}: kernel_size must be at most {_MAX_KERNEL}; got {kernel_size}")
    return _geometry.blur_window(kernel, steps), _BORDERS[padding_mode.lower()]


def _turns_back(window: Window, shape: Sequence[int]) -> bool:
    """Whether reflection may make a window start before the previous one. No kernel takes that."""
    axes = zip(window.kernel, window.stride, window.low, shape[-len(window.low) :], strict=True)
    return any(stride > kernel + 1 and size <= low + 1 for kernel, stride, low, size in axes)


@plan_cached
def _blur(function: Callable[..., Tensor], rank: int, input: Tensor, *arguments: Any) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, *arguments)
    caller = function.__name__
    window, border = parse_blur(caller, rank, *arguments)
    _inputs.check_shape(caller, input.shape, rank)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    if not _inputs.has_kernels(input):
        if not torch.jit.is_tracing():
            _geometry.sliding(caller, window, input.shape)
        return _traced.call(_portable.blur, input, window, border)
    windows = _geometry.sliding(caller, window, input.shape)
    layout = _primitives.is_channels_last(input, rank)
    if border != "reflect" or not _turns_back(window, input.shape):
        return _primitives.resample(input, windows, layout, f"blur_{border}")
    padded, window = _borders.padded(_portable.widened(input), window, border)
    windows = _geometry.sliding(caller, window, padded.shape)
    return _primitives.resample(padded, windows, layout, "blur_zeros").to(input.dtype)


def blur_pool1d(
    input: Tensor, kernel_size: Ints = 3, stride: Ints = 2, padding_mode: str = "reflect"
) -> Tensor:
    """Blurs a signal and downsamples it, which reduces aliasing.

    Args:
        input: `(N, C, L)` or `(C, L)`, of floats.
        kernel_size: The width of the binomial filter, up to 64.
        stride: The step between outputs.
        padding_mode: `"reflect"`, `"replicate"` or `"zeros"`. Each side is padded by
            `(kernel_size + stride - 2) // 2`.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype. The defaults halve each size,
        rounding up.

    Example:
        >>> from poolgrad.functional import blur_pool1d
        >>> blur_pool1d(torch.tensor([[0.0, 0, 8, 8, 8, 8]]))
        tensor([[0., 6., 8.]])
    """
    return _blur(blur_pool1d, 1, input, kernel_size, stride, padding_mode)


def blur_pool2d(
    input: Tensor, kernel_size: Ints = 3, stride: Ints = 2, padding_mode: str = "reflect"
) -> Tensor:
    """Blurs an image and downsamples it, which reduces aliasing, as timm's `BlurPool2d` does.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats.
        kernel_size: The width of the binomial filter, up to 64: one int, or one per axis.
        stride: The step between outputs.
        padding_mode: `"reflect"`, `"replicate"` or `"zeros"`. Each side is padded by
            `(kernel_size + stride - 2) // 2`.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. The defaults halve each
        size, rounding up.
    """
    return _blur(blur_pool2d, 2, input, kernel_size, stride, padding_mode)


def blur_pool3d(
    input: Tensor, kernel_size: Ints = 3, stride: Ints = 2, padding_mode: str = "reflect"
) -> Tensor:
    """Blurs a volume and downsamples it, which reduces aliasing.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats.
        kernel_size: The width of the binomial filter, up to 64: one int, or one per axis.
        stride: The step between outputs.
        padding_mode: `"reflect"`, `"replicate"` or `"zeros"`. Each side is padded by
            `(kernel_size + stride - 2) // 2`.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. The
        defaults halve each size, rounding up.
    """
    return _blur(blur_pool3d, 3, input, kernel_size, stride, padding_mode)
