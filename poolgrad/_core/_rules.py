"""What the derivative rules of all families share."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from poolgrad._core import _shapes, _torch_private


def keep(ctx: Any, tensors: Sequence[Tensor], settings: Sequence[Any]) -> None:
    """For both modes. An undefined gradient then arrives as None."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.settings = settings
    ctx.set_materialize_grads(False)


def adjoint(ctx: Any, op: Callable[..., Tensor], grad: Tensor | None) -> Tensor | None:
    """An op on the gradient and on what was kept. An undefined gradient stays undefined."""
    return None if grad is None else op(grad, *ctx.saved_tensors, *ctx.settings)


@contextlib.contextmanager
def primals(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """For a `jvp` rule that calls torch's ops, which an outer `jvp` would otherwise not see."""
    with _torch_private._set_fwd_grad_enabled(True):
        yield [forward_ad.unpack_dual(tensor).primal for tensor in tensors]


def added(parts: Iterable[Tensor]) -> Tensor:
    return functools.reduce(torch.add, parts)


def differentiate(op: Any, rule: type[Function] | Callable[..., Any]) -> None:
    """Makes a Function, or a choice among Functions, an op's Autograd kernel."""
    if _torch_private.AVAILABLE:
        kernel = _torch_private.as_kernel(rule) if isinstance(rule, type) else rule
        _shapes.library.impl(op, kernel, "Autograd")
