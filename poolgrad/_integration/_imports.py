"""Acts on a module when the program imports it, and never imports it for the program."""

import contextlib
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Act = Callable[[ModuleType], None]

_waiting: dict[str, list[_Act]] = {}


def _has_run(name: str) -> None:
    for act in list(_waiting.get(name, ())) if name in sys.modules else ():
        _forget(name, act)
        act(sys.modules[name])


def _forget(name: str, act: _Act) -> None:
    if act in _waiting.get(name, ()):
        _waiting[name].remove(act)
        if not _waiting[name]:
            del _waiting[name]


def _listen(spec: Any) -> None:
    """Python marks a module's spec while it runs the module, and takes a failed one back."""

    def set_attribute(self: Any, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = plain
            _has_run(self.name)

    plain = type(spec)
    if plain.__module__ != __name__:
        members = {"__setattr__": set_attribute, "__module__": __name__}
        spec.__class__ = type(plain.__name__, (plain,), members)


class _Finder:
    """Finds the awaited modules as the other finders do."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # Another finder may ask all the rest in turn.

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None:
            _listen(spec)
        return spec


_finder = _Finder()


def _stop(name: str, act: _Act) -> None:
    _forget(name, act)
    if not _waiting:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _finder]


def when_imported(stack: contextlib.ExitStack, name: str, act: _Act) -> None:
    """Calls `act(module)` now, or when the module has been imported before the stack closes."""
    if sys.modules.get(name) is not None:
        module = import_module(name)  # That waits for another thread that is still importing it.
        if not getattr(module.__spec__, "_initializing", False):
            return act(module)
        _listen(module.__spec__)  # Its own import of torch is what has installed us.
    _waiting.setdefault(name, []).append(act)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    stack.callback(_stop, name, act)
    return None
