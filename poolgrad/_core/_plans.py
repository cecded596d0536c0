"""Skips a function's Python where an earlier call has shown which ops it comes to.

Checking the arguments takes longer than a small pool, and than most kernels on a GPU. Between two
large pools the caches lose this code, so each Python call on the way costs microseconds.
csrc/torch/eager/plan.h records the plans, and runs them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch.compiler import is_compiling

from poolgrad._core import _native, _notes, _torch_private

_F = TypeVar("_F", bound=Callable[..., Any])

# Torch's ops that a plan may hold. None lets Python see a tensor's values or changes a tensor, and
# the shapes of their results follow from those of their arguments.
_REPEATABLE = """
    alias detach expand flatten movedim narrow permute reshape select slice squeeze transpose
    unflatten unsqueeze view cat clone contiguous flip pad stack to full new_ones new_zeros ones
    rand zeros add any clamp div le masked_fill mean mul ne neg pow round rsub sub sum
"""
if _native.EAGER:
    _names = [*_REPEATABLE.split(), _torch_private.ASSERT_OP]
    _native.EAGER.set_repeatable({f"aten::{name}" for name in _names})

CACHES: list[Any] = []


def plan_cached(function: _F) -> _F:
    """From its third call on tensors of one kind, only the function's ops are run.

    It may depend on its tensors' shapes, strides, dtypes and devices, on whether autograd records
    them, on its other arguments, on autocast and on the default dtype. If it reads a tensor's
    values it gets no plan. It must have no other effect than its result, or an error.
    """
    cache = _native.EAGER and _native.EAGER.PlanCache(function)
    CACHES.extend([cache] if cache else [])
    planned = cache.call if cache else lambda args, kwargs: function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        if _notes.listeners:
            return _notes.run(function, args, kwargs)
        return planned(args, kwargs)

    return cast(_F, call)
