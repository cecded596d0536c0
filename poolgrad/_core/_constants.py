"""Brings footprints, weights and the like from the host to the input's device.

`Tensor.to` makes the host wait for a GPU, and cannot be captured in a graph. The op passes the
values as the arguments of a launch. A graph then owns them, as they were when it was captured.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _devices, _inputs, _native, _shapes
from poolgrad._core._rules import differentiate
from poolgrad._core._torch_private import below_autograd

constant: Any = torch.ops.poolgrad.constant.default


def beside(values: Tensor, input: Tensor) -> Tensor:
    """The values, on the input's device."""
    if values.is_cpu and input.is_cuda and _inputs.has_kernels(input):
        return _on(input.device, values.flatten()).view(values.shape)
    return values.to(input.device)


def _on(device: torch.device, values: Tensor) -> Tensor:
    result: Tensor = constant(torch.empty(0, device=device), values)
    return result


def _on_cuda(like: Tensor, values: Tensor) -> Tensor:
    """An exported program may have been moved, or may run on a GPU that is not served."""
    if values.is_cpu and _devices.has_kernels(like.device):
        result: Tensor = _native.run_kernel("constant", like, values)
        return result
    return values.to(like.device, copy=True)


class Constant(Function):
    """Its gradient goes to the host, which has to wait for that."""

    @staticmethod
    def forward(ctx: Any, like: Tensor, values: Tensor) -> Any:
        ctx.devices = like.device, values.device
        return below_autograd(constant, like, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, grad.to(ctx.devices[1])

    @staticmethod
    def jvp(ctx: Any, _: Tensor | None, tangent: Tensor) -> Any:
        return _on(ctx.devices[0], tangent)


def _fake(like: Tensor, values: Tensor) -> Tensor:
    return like.new_empty(values.shape, dtype=values.dtype)


# Unlike the other ops, it takes tensors on two devices.
torch.library.register_fake(constant, _fake, lib=_shapes.library)
torch.library.register_vmap(constant, _shapes.looped(constant), lib=_shapes.library)
_shapes.library.impl(constant, _on_cuda, "CUDA")
differentiate(constant, Constant)
