"""The soft skeleton."""

import torch
from torch import Tensor

from poolgrad._core import _arguments, _axes, _inputs
from poolgrad._core._notes import noted
from poolgrad._core._shapes import wide
from poolgrad._families.morphology import _skeleton_ops
from poolgrad._families.pools import _primitives

__all__ = ["soft_skeleton"]


def check_dtype(caller: str, name: str, tensor: Tensor) -> None:
    _inputs.check_dtype(caller, name, _inputs.WIDER.get(tensor.dtype, tensor.dtype))


def skeleton_of(planes: Tensor, iterations: int, name: str = "", slack: float = 0.0) -> Tensor:
    """Of `(N, C, ...)` in float32 or float64. Planes with a `name` must hold probabilities."""
    rank = planes.dim() - 2
    if _inputs.has_kernels(planes):
        layout = _primitives.is_channels_last(planes, rank)
        return _skeleton_ops.skeleton(planes, rank, layout, iterations, name, slack)
    if name and not torch.jit.is_tracing() and not _inputs.exporting_to_onnx():
        outside = (planes < -slack) | (planes > 1 + slack)
        torch._assert_async(~outside.any(), f"{name} must hold probabilities, from 0 to 1")
    return _skeleton_ops.portable(planes, rank, iterations)


@noted
def soft_skeleton(input: Tensor, iterations: int, *, spatial_dims: int | None = None) -> Tensor:
    """The differentiable skeleton of Shit et al., for each plane of `(N, C, ...)`.

    `iterations` should be at least the radius of the thickest structure. Only the input is saved
    for the backward. A mask of bools or integers gives float32. `spatial_dims` is the number of
    spatial axes; signals need it, and so does an input without `N`, or without `N` and `C`.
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
