"""Calls the ops and their gradients in C++, wherever the dispatcher would only pass the call on.

A trip through it takes longer than a small pool, and so does an `autograd.Function`. Between two
large pools the caches lose this code, so each Python call on the way costs microseconds.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch.compiler import is_compiling

from poolgrad._core import _native, _notes, _shapes, _torch_private

_F = TypeVar("_F", bound=Callable[..., Any])


def unless_plain(name: str, general: Callable[..., Any]) -> Callable[..., Any]:
    """The C++ library's function of that name for plain tensors, and `general` for others."""
    if _native.EAGER is None:
        return general
    if_plain = getattr(_native.EAGER, name)

    def call(*args: Any) -> Any:
        result = None if is_compiling() else if_plain(*args)
        return general(*args) if result is None else result

    return call


def register(name: str, rule: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Gives the quickest way to call an op, and makes `rule` its Autograd kernel."""
    op = _shapes.BY_NAME[name]
    if not _torch_private.AVAILABLE:
        return op
    if rule:
        _shapes.library.impl(op, unless_plain(name, rule), "Autograd")
    return unless_plain(name, op)


def plan_cached(function: _F) -> _F:
    """Skips a function wherever it has been seen only to choose the settings of one op.

    Its choice may depend on its tensor's shape, strides, dtype and kind of device, on whether
    autograd records it, on its other arguments and on autocast, and on nothing else.
    """
    if _native.EAGER is None:
        return _notes.noted(function)
    cache = _native.EAGER.plan_cache(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        return _notes.run(function, args, kwargs) if _notes.listeners else cache(args, kwargs)

    return cast(_F, call)
