"""The derivative rules. Each calls only the ops, whose rules these are, so every order follows.

A Function is its op's Autograd kernel, and runs only where the dispatcher would run it. The usual
routes give wrong numbers without an error: see tests/test_silent_failures.py.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad import _ops
from poolgrad._direct import below_autograd, on_integers, register
from poolgrad._torch_private import as_kernel

_select = below_autograd(_ops.select)
_select_values = below_autograd(_ops.select_values)
_scatter = below_autograd(_ops.scatter)
_gather = below_autograd(_ops.gather)
_resample = below_autograd(_ops.resample)


def _keep(ctx: Any, code: Tensor, *settings: Any) -> None:
    ctx.save_for_backward(code)
    ctx.save_for_forward(code)
    ctx.settings = settings


class Select(Function):
    """Takes each window's extreme. Near the input, that is Gather with the winners' code."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, windows: list[int], channels_last: bool, minimum: bool
    ) -> tuple[Tensor, Tensor]:
        values, code = _select(input, windows, channels_last, minimum)
        _keep(ctx, code, windows, channels_last, True)
        ctx.set_materialize_grads(False)  # The code would get a tensor of zeros.
        return values, code

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return None, None, None, None
        return scatter(grad, *ctx.saved_tensors, *ctx.settings), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        return gather(tangent, *ctx.saved_tensors, *ctx.settings), None


class SelectValues(Function):
    """Select where no backward will follow. It makes a code only if a tangent turns up."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, *settings: Any) -> Any:
        ctx.save_for_forward(input)
        ctx.settings = settings
        return _select_values(input, *settings)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        code = select(ctx.saved_tensors[0].detach(), *ctx.settings)[1]
        windows, channels_last = ctx.settings[:2]
        return gather(tangent, code, windows, channels_last, True)


class Scatter(Function):
    """Adds each value to the input position that its code names. Its adjoint is Gather."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, code: Tensor, *settings: Any) -> Any:
        _keep(ctx, code, *settings)
        return _scatter(values, code, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return gather(grad, *ctx.saved_tensors, *ctx.settings), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return scatter(tangent, *ctx.saved_tensors, *ctx.settings)


class Gather(Function):
    """Reads the input position that each code names. Its adjoint is Scatter."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, code: Tensor, *settings: Any) -> Any:
        _keep(ctx, code, *settings)
        return _gather(input, code, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return scatter(grad, *ctx.saved_tensors, *ctx.settings), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return gather(tangent, *ctx.saved_tensors, *ctx.settings)


class Resample(Function):
    """Applies one banded matrix per axis. Its adjoint is itself, with the bands transposed."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, *settings: Any) -> Any:
        *ctx.bands, ctx.transposed = settings
        return _resample(input, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return resample(grad, *ctx.bands, not ctx.transposed), *[None] * 6

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        return resample(tangent, *ctx.bands, ctx.transposed)


def _record_values(input: Tensor, *settings: Any) -> Tensor:
    if input.requires_grad and torch.is_grad_enabled():
        return _with_code(input, *settings)[0]
    return _without_code(input, *settings)


_with_code, _without_code = as_kernel(Select), as_kernel(SelectValues)
select = register(_ops.select, _with_code)
select_values = register(_ops.select_values, _record_values)
scatter = register(_ops.scatter, as_kernel(Scatter))
gather = register(_ops.gather, as_kernel(Gather))
resample = register(_ops.resample, as_kernel(Resample))
locate = on_integers(_ops.locate)
keep_last = on_integers(_ops.keep_last)
