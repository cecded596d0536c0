"""Changes a module's class, and records what it was.

Pickled models hold the record, so its form must stay readable. The class goes by name, so that they
load without the package that it came from.
"""

import importlib
from typing import Any

from torch import nn


def change(module: nn.Module, new_class: type[nn.Module], settings: dict[str, Any]) -> None:
    state, old_class = vars(module), type(module)
    old = {name: state[name] for name in settings if name in state}
    state["_converted_from"] = (old_class.__module__, old_class.__name__, list(settings), old)
    state.update(settings)
    module.__class__ = new_class


def restore(module: nn.Module) -> None:
    state = vars(module)
    package, name, changed, old = state["_converted_from"]
    module.__class__ = getattr(importlib.import_module(package), name)
    for attribute in [*changed, "_converted_from", "_window"]:
        state.pop(attribute, None)
    state.update(old)


def is_converted(module: nn.Module) -> bool:
    return "_converted_from" in vars(module)
