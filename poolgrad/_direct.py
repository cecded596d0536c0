"""Calls the ops without torch's dispatcher, wherever it would only pass the call on.

A trip through it takes longer than a small pool, and an op with derivatives makes two.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from poolgrad import _C, _ops, _torch_private
from poolgrad._torch_private import are_plain, is_differentiated, is_profiled

_T = TypeVar("_T")


def _native(op: Any) -> Callable[..., Any]:
    """The op's kernel for plain tensors, with nothing recorded."""
    dispatched = functools.partial(_torch_private.below_autograd, op)
    if not _C.ops:  # before torch 2.14
        return dispatched
    function = _C.ops[op.name().removeprefix("poolgrad::")]
    on_cuda = _ops.with_out_of_memory_error(function)

    def call(tensor: Tensor, *args: Any) -> Any:
        if is_profiled():
            return dispatched(tensor, *args)
        return (on_cuda if tensor.is_cuda else function)(tensor, *args)

    return call


def _native_or(general: Callable[..., _T], op: Callable[..., _T]) -> Callable[..., _T]:
    native = _native(op)
    return lambda *args: (native if are_plain(args) else general)(*args)


def below_autograd(op: Callable[..., _T]) -> Callable[..., _T]:
    """The op without its derivatives; what each `Function.forward` calls."""
    return _native_or(functools.partial(_torch_private.below_autograd, op), op)


def on_integers(op: Callable[..., _T]) -> Callable[..., _T]:
    """A quicker way to call an op that has no derivatives."""
    return _native_or(op, op)


def register(op: Callable[..., _T], record: Callable[..., _T]) -> Callable[..., _T]:
    """Makes `record` give the op its derivatives, and returns a quicker way to call the op."""
    if not _torch_private.AVAILABLE:
        return op
    native = _native(op)

    def unless_plain(general: Callable[..., _T]) -> Callable[..., _T]:
        def call(*args: Any) -> _T:
            if not are_plain(args):
                return general(*args)
            return record(*args) if is_differentiated(args[0]) else native(*args)

        return call

    _ops.library.impl(op, unless_plain(record), "Autograd")
    return unless_plain(op)
