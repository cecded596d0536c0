"""Fractional max pooling: windows at pseudo-random places, which differ from plane to plane."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _geometry, _inputs
from poolgrad._core._arguments import Ints
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _ops, _portable, _primitives, _traced

__all__ = ["fractional_max_pool2d", "fractional_max_pool3d"]


def _scaled(size: Any, ratio: Any) -> Any:
    traced = isinstance(size, Tensor)
    return (size.double() * ratio).long() if traced else torch.sym_int(size * ratio)


def _output_sizes(caller: str, sizes: Sequence[int], output_size: Any, ratio: Any) -> list[int]:
    if output_size is None and ratio is None:
        raise ValueError(f"{caller}: one of output_size and output_ratio is needed; got neither")
    if output_size is None:
        ratios = _arguments.per_axis(caller, "output_ratio", ratio, len(sizes), ValueError)
        output_size = [_scaled(n, r) for n, r in zip(sizes, ratios, strict=True)]
    entries = _arguments.per_axis(caller, "output_size", output_size, len(sizes), RuntimeError)
    return [_arguments.bounded(caller, "output_size", n, 0, RuntimeError) for n in entries]


def _samples(caller: str, rank: int, input: Tensor, given: Tensor | None) -> Tensor:
    """One number from [0, 1) per plane and axis, with the input's leading axes."""
    batched = input.dim() == rank + 2
    shape = (input.shape[0] if batched else 1, input.shape[-rank - 1], rank)
    if given is None:
        given = torch.rand(shape, dtype=input.dtype, device=input.device)
    if not _inputs.is_local(given):
        _inputs.refuse(caller, "_random_samples", given)
    # Autocast casts both, so their dtypes need only agree after it.
    given, dtype = _inputs.autocast_to_float32(given), input.dtype
    if dtype != given.dtype or dtype.itemsize == 2:
        dtype = _inputs.autocast_to_float32(input[:0]).dtype
    fits = given.dim() == 3 and given.shape[0] >= shape[0] and given.shape[1:] == shape[1:]
    if not fits or given.dtype != dtype:
        raise RuntimeError(
            f"{caller}: _random_samples must be {dtype} of shape {shape}; "
            f"got {given.dtype} of shape {tuple(given.shape)}"
        )
    return given.detach()[: shape[0]] if batched else given.detach()[0]


def _pool_at(
    input: Tensor, samples: Tensor, windows: list[int], channels_last: bool, with_indices: bool
) -> Any:
    # Torch places the windows of float16 and bfloat16 in float32, but only on a GPU.
    samples = _portable.widened(samples) if samples.is_cuda else samples
    indices = _ops.fractional(input.detach(), samples, windows, channels_last)
    values = _ops.gather(input, indices, windows, channels_last, False)
    return (values, indices) if with_indices else values


@plan_cached
def _pool(function: Callable[..., Any], rank: int, input: Tensor, *arguments: Any) -> Any:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, *arguments)
    caller = function.__name__
    kernel_size, output_size, output_ratio, return_indices, samples = arguments
    return_indices = _arguments.flag(caller, "return_indices", return_indices)
    window = _geometry.parse_window(caller, rank, kernel_size, 1, 0, 1, False)
    _inputs.check_shape(caller, input.shape, rank)
    sizes = _output_sizes(caller, input.shape[-rank:], output_size, output_ratio)
    if not _inputs.has_kernels(input):
        kernel, sizes = [[_traced.live(n) for n in entries] for entries in (window.kernel, sizes)]
        theirs = getattr(torch.nn.functional, caller)
        return theirs(input, kernel, sizes, None, return_indices, samples)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    places = [input.shape[a - rank] - window.kernel[a] + 1 for a in range(rank)]
    if any(count > room for count, room in zip(sizes, places, strict=True)):
        raise RuntimeError(
            f"{caller}: output_size + kernel_size - 1 must not exceed the input's size; got "
            f"output_size {tuple(sizes)}, kernel_size {tuple(window.kernel)} and input of shape "
            f"{tuple(input.shape)}"
        )
    axes = zip(input.shape[-rank:], sizes, window.kernel, strict=True)
    windows = [n for axis in axes for n in (*axis, 1, 1, 0, 0)]
    settings = (windows, _primitives.is_channels_last(input, rank), return_indices)
    samples = _samples(caller, rank, input, samples)
    return _pool_at(_inputs.autocast_to_float32(input), samples, *settings)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Max-pools an image with windows at random steps, as `F.fractional_max_pool2d` does.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`, of floats.
        kernel_size: The size of the window: one int, or one per axis.
        output_size: `(H_out, W_out)`, or one int for every axis.
        output_ratio: The output's size as a fraction of the input's, in place of `output_size`.
        return_indices: Whether to also return where each value came from.
        _random_samples: `(N, C, 2)` numbers from [0, 1) that place the windows, in the input's
            dtype. By default they are drawn at each call.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype. With `return_indices`,
        a pair of that and the int64 positions in the flattened `(H, W)`.
    """
    arguments = (kernel_size, output_size, output_ratio, return_indices, _random_samples)
    return _pool(fractional_max_pool2d, 2, input, *arguments)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Max-pools a volume with windows at random steps, as `F.fractional_max_pool3d` does.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`, of floats.
        kernel_size: The size of the window: one int, or one per axis.
        output_size: `(D_out, H_out, W_out)`, or one int for every axis.
        output_ratio: The output's size as a fraction of the input's, in place of `output_size`.
        return_indices: Whether to also return where each value came from.
        _random_samples: `(N, C, 3)` numbers from [0, 1) that place the windows, in the input's
            dtype. By default they are drawn at each call.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype. With
        `return_indices`, a pair of that and the int64 positions in the flattened `(D, H, W)`.
    """
    arguments = (kernel_size, output_size, output_ratio, return_indices, _random_samples)
    return _pool(fractional_max_pool3d, 3, input, *arguments)
