"""Calls `poolgrad.install()` once torch has been imported.

`python -m poolgrad run` puts this folder on PYTHONPATH, so Python runs this file at the start of
the script and of every worker. Waiting lets a script set its environment before torch reads it, and
spares the processes that never need torch.
"""

import importlib
import importlib.util
import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Watcher:
    """Finds nothing itself, but hears when the first of the two packages has loaded."""

    searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in ("torch", "poolgrad") or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.origin is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            if self not in sys.meta_path:
                return execute(module)
            sys.meta_path.remove(self)  # poolgrad imports torch, and must finish first.
            execute(module)
            _install()

        spec.loader.exec_module = execute_and_install
        return spec


def _install() -> None:
    try:
        import poolgrad
    except ImportError as error:  # A worker may belong to another environment.
        warnings.warn(f"{sys.executable} runs without poolgrad: {error}", stacklevel=1)
    else:
        poolgrad.install(libraries=os.environ.get("POOLGRAD_RUN_LIBRARIES") == "1")


def _run_the_hidden_sitecustomize() -> None:
    others = [path for path in sys.path if path != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _Watcher())
_run_the_hidden_sitecustomize()
