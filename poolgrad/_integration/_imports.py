"""Acts on a module when the program imports it, and never imports it for the program."""

import contextlib
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """Finds a module as the other finders do, and hears when it has been run."""

    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name, self._act = name, act

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                self._act(module)

        spec.loader.exec_module = execute_and_act
        return spec

    def stop(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def when_imported(
    stack: contextlib.ExitStack, name: str, act: Callable[[ModuleType], None]
) -> None:
    """Calls `act(module)` now, or when the module is imported before the stack closes."""
    if name in sys.modules:
        act(import_module(name))  # That waits for another thread that is still importing it.
    else:
        sys.meta_path.insert(0, watcher := _Watcher(name, act))
        stack.callback(watcher.stop)
