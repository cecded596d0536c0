"""The ops that take a quantile of each window, and their derivative rules.

`footprint` is None, or bool with the kernel's shape. The code is one of taps, as `select` gives, so
every derivative is a `scatter` or a `gather`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _shapes
from poolgrad._core._rules import adjoint, differentiate, keep
from poolgrad._core._torch_private import as_kernel, below_autograd
from poolgrad._families.pools import _ops as _pool_ops

quantile: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.quantile.default
quantile_values: Callable[..., Tensor] = torch.ops.poolgrad.quantile_values.default


def _fake(input: Tensor, footprint: Tensor | None, *settings: Any) -> tuple[Tensor, Tensor]:
    if footprint is not None:
        _shapes.check_devices(input, footprint=footprint)
    return _shapes._fake_select(input, *settings)


_shapes.register(quantile, _fake, _shapes.batched(quantile, 1))
_shapes.register(
    quantile_values, lambda *args: _fake(*args)[0], _shapes.batched(quantile_values, 1)
)


def _following(windows: list[int], channels_last: bool, _: float, mode: str) -> tuple[Any, ...]:
    """The settings of the ops that follow a code."""
    return windows, channels_last, True, mode


class Quantile(Function):
    """Takes each window's quantile. Near the input, that is Gather with the winners' code."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, footprint: Tensor | None, *settings: Any) -> Any:
        values, code = below_autograd(quantile, input, footprint, *settings)
        keep(ctx, [code], _following(*settings))
        return values, code

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        return adjoint(ctx, _pool_ops.scatter, grad), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        return _pool_ops.gather(tangent, *ctx.saved_tensors, *ctx.settings), None


class QuantileValues(Function):
    """Quantile where no backward will follow. It makes a code only if a tangent turns up."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, footprint: Tensor | None, *settings: Any) -> Any:
        ctx.save_for_forward(input, footprint)
        ctx.settings = settings
        return below_autograd(quantile_values, input, footprint, *settings)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *__: Any) -> Any:
        input, footprint = ctx.saved_tensors
        code = quantile(input.detach(), footprint, *ctx.settings)[1]
        return _pool_ops.gather(tangent, code, *_following(*ctx.settings))


def _record_values(input: Tensor, *others: Any) -> Tensor:
    if input.requires_grad and torch.is_grad_enabled():
        return _with_code(input, *others)[0]
    return _without_code(input, *others)


def quantile_with_indices(
    input: Tensor, footprint: Tensor | None, *settings: Any
) -> tuple[Tensor, Tensor]:
    values, code = quantile(input, footprint, *settings)
    return values, _pool_ops.locate(code, *_following(*settings))


_with_code, _without_code = as_kernel(Quantile), as_kernel(QuantileValues)
differentiate(quantile, _with_code)
differentiate(quantile_values, _record_values)
