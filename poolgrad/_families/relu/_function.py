"""A ReLU that saves one bit per element, where torch's saves its output."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function, forward_ad

from poolgrad._core import _inputs, _torch_private
from poolgrad._families.relu import _ops

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def _flat(dense: Tensor) -> Tensor:
    """Its elements in the order of their memory, which is that of the bits."""
    return dense.as_strided((dense.numel(),), (1,))


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or torch.ops.aten.is_non_overlapping_and_dense(tensor)


def _is_plain(tensor: Tensor) -> bool:
    """Whether reverse mode is all that watches it. The Functions below have no other rules."""
    return (
        not torch.compiler.is_dynamo_compiling()
        and type(tensor) is Tensor
        and not torch.jit.is_tracing()
        and not _torch_private.transforms_are_active()
        and not _torch_private.is_legacy_batched(tensor)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and forward_ad.unpack_dual(tensor).tangent is None
    )


def _masked(grad: Tensor, bits: Tensor, strides: tuple[int, ...]) -> Tensor:
    if not _is_plain(grad):  # Torch's op has the rules for whatever else watches it.
        mask = bits[:, None] >> torch.arange(8, dtype=bits.dtype, device=bits.device) & 1
        mask = mask.to(grad.dtype).as_strided(grad.shape, strides)
        return torch.ops.aten.threshold_backward(grad, mask, 0)
    if torch.is_grad_enabled():
        return _Mask.apply(grad, bits, strides)
    if any(n > 1 and a != b for n, a, b in zip(grad.shape, grad.stride(), strides, strict=True)):
        grad = grad.new_empty_strided(grad.shape, strides).copy_(grad)
    return _ops.unpack(_flat(grad), bits).as_strided_(grad.shape, strides)


class _Mask(Function):
    """Clears the elements whose bit is 0. It is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, bits: Tensor, strides: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(bits)
        ctx.strides = strides
        return _masked(input, bits, strides)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _masked(grad, ctx.saved_tensors[0], ctx.strides), None, None


class _Rectify(Function):
    """Near the input, a ReLU is a mask."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, inplace: bool) -> Tensor:
        if inplace or not _is_dense(input):
            output = input if inplace else input.clone()
            bits = _ops.pack_in_place(_flat(output))
        else:
            output, bits = _ops.pack(_flat(input))
            if input.is_contiguous():  # Along an axis of one, torch gives the usual stride.
                output.resize_(input.shape)
            else:
                output.as_strided_(input.shape, input.stride())
        if inplace:
            ctx.mark_dirty(input)
        ctx.strides = output.stride()
        ctx.save_for_backward(bits)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _masked(grad, ctx.saved_tensors[0], ctx.strides), None


def relu(input: Tensor, inplace: bool) -> Tensor:
    if not _is_plain(input) or not (input.requires_grad and torch.is_grad_enabled()):
        return F.relu(input, inplace)
    # Torch refuses to overwrite some of these, and a Function would find that out too late.
    guarded = inplace and (input.is_leaf or _torch_private.is_view(input) or not _is_dense(input))
    served = input.dtype in _FLOATS and input.numel() and _inputs.has_kernels(input)
    if guarded or input.is_meta or not served:
        return F.relu(input, inplace)
    return _Rectify.apply(input, inplace)
