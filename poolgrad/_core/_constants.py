"""Brings footprints, weights and the like from the host to the input's device.

`Tensor.to` makes the host wait for a GPU, and cannot be captured in a graph. The op passes the
values as the arguments of a launch. A graph then owns them, as they were when it was captured.
"""

import torch
from torch import Tensor

from poolgrad._core import _devices, _inputs, _native, _vmap
from poolgrad._core._derivatives import linear
from poolgrad._core._op import Op


def beside(values: Tensor, input: Tensor) -> Tensor:
    """The values, on the input's device."""
    if values.is_cpu and input.is_cuda and _inputs.has_kernels(input):
        return constant(torch.zeros(0, device=input.device), values.flatten()).view(values.shape)
    return values.to(input.device)


def _on_cuda(like: Tensor, values: Tensor) -> Tensor:
    """An exported program may have been moved, or may run on a GPU that is not served."""
    if values.is_cpu and _devices.has_kernels(like.device):
        return _native.run_kernel("constant", like, values)
    return values.to(like.device, copy=True)


def _shape(like: Tensor, values: Tensor) -> Tensor:
    return like.new_empty(values.shape, dtype=values.dtype)


def _unless_moved(like: Tensor, values: Tensor) -> Tensor:
    return values.to(like.device, copy=True) if values.is_cuda else constant.by_rule(like, values)


constant = Op("constant", _shape, vmap=_vmap.looped, on_cuda=_on_cuda)
constant.derive(linear("values", lambda grad, values: grad.to(values.device)))  # That waits.
constant.choose(_unless_moved)
