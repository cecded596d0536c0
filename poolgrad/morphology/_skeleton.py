"""The soft skeleton."""

import torch
from torch import Tensor

from poolgrad._core import _arguments, _inputs, _morphology_skeleton, _primitives
from poolgrad._core._notes import noted
from poolgrad._core._ops import wide


def check_planes(caller: str, name: str, tensor: Tensor) -> None:
    if not 3 <= tensor.dim() <= 5:
        raise ValueError(
            f"{caller}: {name} must be (N, C, ...) with 1 to 3 spatial axes; "
            f"got shape {tuple(tensor.shape)}"
        )
    _inputs.check_shape(caller, tensor.shape, tensor.dim() - 2)
    _inputs.check_dtype(caller, name, _inputs.WIDER.get(tensor.dtype, tensor.dtype))


@noted
def soft_skeleton(input: Tensor, iterations: int) -> Tensor:
    """The differentiable skeleton of Shit et al., for each plane of `(N, C, ...)`.

    `iterations` should be at least the radius of the thickest structure. Only the input is saved
    for the backward. A mask of bools or integers gives float32.
    """
    caller = "soft_skeleton"
    if not _inputs.is_local(input):
        return _inputs.record_local_call(soft_skeleton, input, iterations)
    check_planes(caller, "input", input)
    iterations = _arguments.bounded(caller, "iterations", iterations, 0, ValueError)
    dtype = input.dtype if input.is_floating_point() else torch.float32
    rank = input.dim() - 2
    if not _inputs.has_kernels(input):
        return _morphology_skeleton.portable(input.to(wide(dtype)), rank, iterations).to(dtype)
    layout = _primitives.is_channels_last(input, rank)
    return _morphology_skeleton.skeleton(input.to(wide(dtype)), rank, layout, iterations).to(dtype)
