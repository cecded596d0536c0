"""Calls the ops without torch's dispatcher, wherever it would only pass the call on.

A trip through it takes longer than a small pool, and an op with derivatives makes two. Between two
large pools the caches lose this code, so each Python call on the way costs microseconds.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from poolgrad import _C, _ops, _torch_private
from poolgrad._torch_private import are_plain, is_differentiated

# The ops by name, without their derivatives.
Below: TypeAlias = Mapping[str, Callable[..., Any]]

_DISPATCHED: Below = {
    name: functools.partial(_torch_private.below_autograd, op) for name, op in _ops.BY_NAME.items()
}
# The stable ABI takes Python tensors from torch 2.14.
_ON_CPU: Below = _C.ops or _DISPATCHED
_ON_CUDA: Below = {name: _ops.with_out_of_memory_error(op) for name, op in _ON_CPU.items()}


def register(name: str, record: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Gives a quicker way to call an op, and makes `record(below, *args)` its Autograd kernel."""
    op = _ops.BY_NAME[name]
    if not _torch_private.AVAILABLE:
        return op
    is_profiled = _torch_private.is_profiled

    def unless_plain(general: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if torch.compiler.is_compiling() or not are_plain(args):
                return general(*args)
            below = _DISPATCHED if is_profiled() else _ON_CUDA if args[0].is_cuda else _ON_CPU
            if record and is_differentiated(args[0]):
                return record(below, *args)
            return below[name](*args)

        return call

    if record:
        _ops.library.impl(op, unless_plain(functools.partial(record, _DISPATCHED)), "Autograd")
    return unless_plain(op)
