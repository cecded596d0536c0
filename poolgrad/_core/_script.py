"""Lets TorchScript call a function that it cannot compile, as one op that runs it in Python."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_F = TypeVar("_F", bound=Callable[..., Any])

# Scripted files hold these schemas, so one may only gain trailing arguments with defaults.
_library = torch.library.Library("poolgrad_script", "DEF")


def define(schema: str, function: Callable[..., Any]) -> None:
    """Makes it an op of `torch.ops.poolgrad_script`. Autograd sees the ops that it calls."""
    _library.impl(_library.define(schema), function, "CompositeImplicitAutograd")


def in_place_of(function: Callable[..., Any]) -> Callable[[_F], _F]:
    """Decorates what TorchScript is to compile wherever it meets `function`."""

    def register(scriptable: _F) -> _F:
        function.__prepare_scriptable__ = lambda: scriptable  # type: ignore[attr-defined]
        return scriptable

    return register
