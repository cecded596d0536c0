"""The soft skeleton."""

import torch
from torch import Tensor

from poolgrad._core import _arguments, _axes, _inputs, _torch_private
from poolgrad._core._plans import plan_cached
from poolgrad._core._shapes import wide
from poolgrad._families.morphology import _skeleton_ops
from poolgrad._families.pools import _primitives

__all__ = ["soft_skeleton"]


def check_dtype(caller: str, name: str, tensor: Tensor) -> None:
    _inputs.check_dtype(caller, name, _inputs.WIDER.get(tensor.dtype, tensor.dtype))


def skeleton_of(planes: Tensor, iterations: int, name: str = "", slack: float = 0.0) -> Tensor:
    """The skeleton of `(N, C, ...)` in float32 or float64. A `name` turns on the range check."""
    rank = planes.dim() - 2
    if _inputs.has_kernels(planes):
        layout = _primitives.is_channels_last(planes, rank)
        return _skeleton_ops.skeleton(planes, rank, layout, iterations, name, slack)
    if name and not torch.jit.is_tracing() and not _inputs.exporting_to_onnx():
        outside = (planes < -slack) | (planes > 1 + slack)
        _torch_private.assert_async(~outside.any(), f"{name} must hold probabilities, from 0 to 1")
    return _skeleton_ops.portable(planes, rank, iterations)


@plan_cached
def soft_skeleton(input: Tensor, iterations: int, *, spatial_dims: int | None = None) -> Tensor:
    """Thins each channel's shapes to their centre lines, differentiably, as Shit et al. do.

    Only the input is saved for the backward.

    Args:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions. Usually probabilities, or a mask.
        iterations: The number of erosions; at least the radius of the thickest structure.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Returns:
        A tensor of the input's shape and dtype, or float32 for bools and integers.

    Example:
        >>> from poolgrad.morphology import soft_skeleton
        >>> bar = torch.tensor([0.0, 1, 1, 1, 1, 1, 0])
        >>> soft_skeleton(bar, 3, spatial_dims=1)
        tensor([0., 0., 0., 1., 0., 0., 0.])
    """
    caller = "soft_skeleton"
    if not _inputs.is_local(input):
        return _inputs.record_local_call(
            soft_skeleton, input, iterations, spatial_dims=spatial_dims
        )
    missing = _axes.missing_from_batch(caller, input, spatial_dims)
    check_dtype(caller, "input", input)
    iterations = _arguments.bounded(caller, "iterations", iterations, 0, ValueError)
    dtype = input.dtype if input.is_floating_point() else torch.float32
    planes = _axes.with_leading(input, missing).to(wide(dtype))
    return _axes.without_leading(skeleton_of(planes, iterations), missing).to(dtype)
