"""The derivative rules. Each calls only the ops, whose rules these are, so every order follows.

A Function is its op's Autograd kernel, and runs only where the dispatcher would run it. The usual
routes give wrong numbers without an error: see tests/core/test_silent_failures.py. Plain tensors in
reverse mode take a shorter way, csrc/torch/eager/linear.h, to the same results.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _shapes
from poolgrad._core._direct import register, unless_plain
from poolgrad._core._rules import adjoint, keep
from poolgrad._core._torch_private import as_kernel, below_autograd


class Select(Function):
    """Takes each window's extreme. Near the input, that is Gather with the winners' code."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, windows: list[int], channels_last: bool, minimum: bool, *mode: str
    ) -> tuple[Tensor, Tensor]:
        values, code = below_autograd(_shapes.select, input, windows, channels_last, minimum, *mode)
        keep(ctx, [code], (windows, channels_last, True, *mode))
        return values, code

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        return adjoint(ctx, scatter, grad), *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        return gather(tangent, *ctx.saved_tensors, *ctx.settings), None


class SelectValues(Function):
    """Select where no backward will follow. It makes a code only if a tangent turns up."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, *settings: Any) -> Any:
        ctx.save_for_forward(input)
        ctx.settings = settings
        return below_autograd(_shapes.select_values, input, *settings)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        code = select(ctx.saved_tensors[0].detach(), *ctx.settings)[1]
        windows, channels_last, _, *mode = ctx.settings
        return gather(tangent, code, windows, channels_last, True, *mode)


class Scatter(Function):
    """Adds each value to the input position that its code names. Its adjoint is Gather."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, code: Tensor, *settings: Any) -> Any:
        keep(ctx, [code], settings)
        return below_autograd(_shapes.scatter, values, code, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        return adjoint(ctx, gather, grad), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        return scatter(tangent, *ctx.saved_tensors, *ctx.settings)


class Gather(Function):
    """Reads the input position that each code names. Its adjoint is Scatter."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, code: Tensor, *settings: Any) -> Any:
        keep(ctx, [code], settings)
        return below_autograd(_shapes.gather, input, code, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        return adjoint(ctx, scatter, grad), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        return gather(tangent, *ctx.saved_tensors, *ctx.settings)


class Resample(Function):
    """Applies one banded matrix per axis. Its adjoint is itself, with the bands transposed."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, *settings: Any) -> Any:
        ctx.bands, ctx.transposed, ctx.mode = settings[:5], settings[5], settings[6:]
        ctx.set_materialize_grads(False)
        return below_autograd(_shapes.resample, input, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        slope = None if grad is None else resample(grad, *ctx.bands, not ctx.transposed, *ctx.mode)
        return slope, *[None] * 7

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        return resample(tangent, *ctx.bands, ctx.transposed, *ctx.mode)


def _record_values(input: Tensor, *settings: Any) -> Tensor:
    if input.requires_grad and torch.is_grad_enabled():
        return _with_code(input, *settings)[0]
    return _without_code(input, *settings)


def _select_and_locate(
    input: Tensor, windows: list[int], channels_last: bool, minimum: bool, *mode: str
) -> tuple[Tensor, Tensor]:
    values, code = select(input, windows, channels_last, minimum, *mode)
    return values, locate(code, windows, channels_last, True, *mode)


_with_code, _without_code = as_kernel(Select), as_kernel(SelectValues)
select = register("select", _with_code)
select_values = register("select_values", _record_values)
scatter = register("scatter", as_kernel(Scatter))
gather = register("gather", as_kernel(Gather))
resample = register("resample", as_kernel(Resample))
locate = register("locate")
keep_last = register("keep_last")
select_with_indices = unless_plain("select_with_indices", _select_and_locate)
