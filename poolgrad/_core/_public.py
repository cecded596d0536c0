"""A public module's names are those that it imports from the families."""

from types import ModuleType
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Pickles and FX graphs name each by its module, which must be the public one."""
    namespace["__all__"] = sorted(name for name in namespace if not name.startswith("_"))
    for name in namespace["__all__"]:
        namespace[name].__module__ = namespace["__name__"]


def names(module: ModuleType) -> list[str]:
    """Its `__all__`. Type checkers would hide the names if they saw that being computed."""
    return vars(module)["__all__"]
