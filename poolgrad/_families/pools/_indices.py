"""The operations that take flat indices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _geometry, _inputs
from poolgrad._core._arguments import Error, Ints, Padding
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _primitives, _traced

__all__ = ["gather_indices", "max_unpool1d", "max_unpool2d", "max_unpool3d", "scatter_indices"]


def _check_indices(
    caller: str, indices: Tensor, name: str, beside: Tensor, free_axes: int, error: Error
) -> None:
    """Checks that the indices match a tensor, but for the sizes of the last `free_axes` axes."""
    if not _inputs.is_local(indices):
        _inputs.refuse(caller, "indices", indices)
    _inputs.check_dtype(caller, name, beside.dtype)
    if indices.dtype != torch.int64:
        raise error(f"{caller}: indices must be int64; got {indices.dtype}")
    if indices.device != beside.device:
        raise error(
            f"{caller}: indices must be on the device of {name}, {beside.device}; "
            f"got {indices.device}"
        )
    fixed = beside.dim() - free_axes
    if torch.jit.is_tracing():
        return
    if indices.dim() != beside.dim() or indices.shape[:fixed] != beside.shape[:fixed]:
        but = f" but for its last {free_axes} axes" if free_axes else ""
        raise error(
            f"{caller}: indices must have the shape of {name}, {tuple(beside.shape)}{but}; "
            f"got {tuple(indices.shape)}"
        )


def _sizes(caller: str, name: str, size: Any) -> list[int]:
    size = _arguments.listed(size)
    entries = list(size) if isinstance(size, tuple | list) else [size]
    if torch.jit.is_tracing():
        return entries
    sizes = [_arguments.integer(caller, name, entry) for entry in entries]
    if any(length < 1 or _arguments.surely(length >= 2**59) for length in sizes):
        raise ValueError(f"{caller}: {name} must be positive, and below 2**59; got {size}")
    return sizes


@plan_cached
def scatter_indices(values: Tensor, indices: Tensor, size: Ints) -> Tensor:
    """Adds each value at its flat index, in a tensor of zeros.

    Given the gradient of a max pool's output and the pool's indices, this is the gradient of its
    input. Values are added in a fixed order. The adjoint is `gather_indices`.

    Args:
        values: `(*leading, *spatial)`, with `len(size)` spatial dimensions.
        indices: int64, of the shape of `values`. Each is a position in the flattened `size`, or -1
            to drop the value.
        size: The result's 1 to 3 spatial sizes.

    Returns:
        `(*leading, *size)`, in the dtype of `values`, or int64 for integers.

    Example:
        >>> from poolgrad.functional import scatter_indices
        >>> scatter_indices(torch.tensor([[1.0, 2.0, 4.0]]), torch.tensor([[3, 0, 3]]), size=4)
        tensor([[2., 0., 0., 5.]])
    """
    if not _inputs.is_local(values):
        return _inputs.record_call(scatter_indices, values, indices, size)
    caller = "scatter_indices"
    sizes = _sizes(caller, "size", size)
    if not 1 <= len(sizes) <= min(3, values.dim()):
        raise ValueError(
            f"{caller}: size must have 1 to 3 entries, and no more than values has axes; "
            f"got size {size} and values of shape {tuple(values.shape)}"
        )
    _check_indices(caller, indices, "values", values, 0, ValueError)
    return _primitives.scatter(
        values if values.is_floating_point() else values.long(), indices, sizes
    )


@plan_cached
def gather_indices(input: Tensor, indices: Tensor, rank: int | None = None) -> Tensor:
    """Reads the input at flat indices, such as a max pool's. The adjoint is `scatter_indices`.

    Args:
        input: `(*leading, *spatial)`.
        indices: int64, with the same leading axes and as many spatial dimensions, of any sizes.
            Each is a position in the input's flattened `spatial`, or -1 for a 0.
        rank: The number of spatial dimensions, 1 to 3; by default `input.dim() - 2`.

    Returns:
        A tensor of the shape of `indices`, in the input's dtype.

    Example:
        >>> from poolgrad.functional import gather_indices
        >>> gather_indices(torch.tensor([[[10, 20, 30]]]), torch.tensor([[[2, -1]]]))
        tensor([[[30,  0]]])
    """
    if not _inputs.is_local(input):
        return _inputs.record_call(gather_indices, input, indices, rank)
    caller = "gather_indices"
    rank = input.dim() - 2 if rank is None else _arguments.integer(caller, "rank", rank)
    if not 1 <= rank <= min(3, input.dim()):
        raise ValueError(
            f"{caller}: rank must be 1 to 3, and no more than input has axes; "
            f"got rank {rank} and input of shape {tuple(input.shape)}"
        )
    _sizes(caller, "the spatial shape of input", input.shape[-rank:])
    _check_indices(caller, indices, "input", input, rank, ValueError)
    return _primitives.gather(input, indices, rank)


def parse_unpool(caller: str, rank: int, kernel_size: Any, stride: Any, padding: Any) -> Window:
    """The windows of the pool that is undone, without its dilation, which is not known."""
    # Ints become pairs, which may exceed half the window, as a dilated pool's padding may.
    if not isinstance(padding, str):
        entries = _arguments.per_axis(caller, "padding", padding, rank, RuntimeError)
        padding = [entry if isinstance(entry, tuple | list) else [entry] * 2 for entry in entries]
    return _geometry.parse_window(caller, rank, kernel_size, stride, padding, 1, False)


def _check_output_size(caller: str, window: Window, natural: list[int], sizes: list[int]) -> None:
    for size, default, kernel, stride in zip(
        sizes, natural, window.kernel, window.stride, strict=True
    ):
        # Each step of the pool's dilation, which is not known here, adds kernel - 1.
        excess = size - default + stride - 1
        if excess < 0 or (excess % (kernel - 1) if kernel > 1 else excess) > 2 * stride - 2:
            raise ValueError(
                f"{caller}: output_size must be less than a stride from {tuple(natural)}, or from "
                f"that size for some dilation; got {tuple(sizes)} with stride "
                f"{tuple(window.stride)}"
            )


def _unpooled_sizes(
    shape: Sequence[int], caller: str, rank: int, output_size: Any, *arguments: Any
) -> list[int]:
    window = parse_unpool(caller, rank, *arguments)
    _inputs.check_shape(caller, shape, rank)
    natural = _geometry.unpooled_size(_traced.live_window(window), list(shape))
    if output_size is None:
        return _sizes(caller, "the output size", natural)
    output_size = _arguments.listed(output_size)
    if not isinstance(output_size, tuple | list):
        raise TypeError(f"{caller}: output_size must be a sequence; got {output_size!r}")
    if len(output_size) not in (rank, rank + 2, len(shape)):
        raise ValueError(
            f"{caller}: output_size must have {rank} entries, or one per axis of the output; "
            f"got {output_size}"
        )
    sizes = _sizes(caller, "output_size", output_size[-rank:])
    if not torch.jit.is_tracing():
        _check_output_size(caller, window, natural, sizes)
    return sizes


@plan_cached
def _unpool(
    function: Callable[..., Tensor],
    rank: int,
    input: Tensor,
    indices: Tensor,
    arguments: tuple[Any, Any, Any],
    output_size: Sequence[int] | None,
) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(function, input, indices, *arguments, output_size)
    caller = function.__name__
    sizes = _unpooled_sizes(input.shape, caller, rank, output_size, *arguments)
    _check_indices(caller, indices, "input", input, 0, RuntimeError)
    return _primitives.scatter(_inputs.autocast_to_float32(input), indices, sizes, last_wins=True)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each value back where `max_pool1d` found it, in a tensor of zeros.

    Where indices repeat, the last value wins, and only it gets a gradient.

    Args:
        input: `(N, C, L)` or `(C, L)`: the pooled values.
        indices: int64, of the input's shape, from `max_pool1d`.
        kernel_size: The window size of the pool that is undone.
        stride: That pool's stride; by default `kernel_size`.
        padding: That pool's padding.
        output_size: `(L_out,)`, or the whole shape. By default a size is
            `(size - 1) * stride + kernel_size - total_padding`.

    Returns:
        `(N, C, L_out)` or `(C, L_out)`, in the input's dtype.

    Example:
        >>> from poolgrad.functional import max_pool1d, max_unpool1d
        >>> values, indices = max_pool1d(torch.tensor([[1.0, 5, 7, 2]]), 2, return_indices=True)
        >>> max_unpool1d(values, indices, 2)
        tensor([[0., 5., 7., 0.]])
    """
    return _unpool(max_unpool1d, 1, input, indices, (kernel_size, stride, padding), output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each value back where `max_pool2d` found it, in a tensor of zeros.

    Where indices repeat, the last value wins, and only it gets a gradient.

    Args:
        input: `(N, C, H, W)` or `(C, H, W)`: the pooled values.
        indices: int64, of the input's shape, from `max_pool2d`.
        kernel_size: The window size of the pool that is undone.
        stride: That pool's stride; by default `kernel_size`.
        padding: That pool's padding.
        output_size: `(H_out, W_out)`, or the whole shape. By default a size is
            `(size - 1) * stride + kernel_size - total_padding`.

    Returns:
        `(N, C, H_out, W_out)` or `(C, H_out, W_out)`, in the input's dtype.
    """
    return _unpool(max_unpool2d, 2, input, indices, (kernel_size, stride, padding), output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each value back where `max_pool3d` found it, in a tensor of zeros.

    Where indices repeat, the last value wins, and only it gets a gradient.

    Args:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`: the pooled values.
        indices: int64, of the input's shape, from `max_pool3d`.
        kernel_size: The window size of the pool that is undone.
        stride: That pool's stride; by default `kernel_size`.
        padding: That pool's padding.
        output_size: `(D_out, H_out, W_out)`, or the whole shape. By default a size is
            `(size - 1) * stride + kernel_size - total_padding`.

    Returns:
        `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`, in the input's dtype.
    """
    return _unpool(max_unpool3d, 3, input, indices, (kernel_size, stride, padding), output_size)
