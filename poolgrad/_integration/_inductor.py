"""The pass that takes `install` into the graphs of `torch.compile`.

The dispatcher leaves traced tensors to torch, so that exports stay stock. This pass runs before
autograd is traced, and marks the pooling calls whose traced tensors it may serve after all. Being a
pass, it is also part of the keys of Inductor's caches, which other processes share.

Inductor reads its environment variables when it is imported, so that is left to the program.
"""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import fx
from torch._subclasses import FakeTensor

from poolgrad._integration import _aten, _imports, _override

_Context = Callable[[], contextlib.AbstractContextManager[None]]

_TARGETS = {*_override.ROUTES, *_aten.ROUTES, *(op.overloadpacket for op in _aten.ROUTES)}
_CONFIG = "torch._inductor.config"


def _setting(config: Any) -> Any:
    return config._config["pre_grad_custom_pass"]


def _is_installed() -> bool:
    """A thread that reads the setting keeps a copy of the pass, which outlasts `uninstall`."""
    return isinstance(_setting(sys.modules[_CONFIG]).default, _MarkPools)


def _inside(context: _Context, function: Callable[..., Any]) -> Callable[..., Any]:
    def pool(*args: Any, **kwargs: Any) -> Any:
        with context():
            return function(*args, **kwargs)

    return pool


class _MarkPools:
    """A `CustomGraphPass`."""

    def __init__(self, context: _Context) -> None:
        self._context = context

    def __call__(self, graph: fx.Graph) -> None:
        for node in graph.nodes if _is_installed() else ():
            # Only Dynamo's nodes have this value, so AOTInductor's exported ones stay as they are.
            is_plain = type(_input(node).get("example_value")) is FakeTensor
            if is_plain and node.op == "call_function" and node.target in _TARGETS:
                node.target = _inside(self._context, node.target)

    def uuid(self) -> bytes:
        from torch._inductor.custom_graph_pass import get_hash_for_files

        if not _is_installed():
            return b"poolgrad is not installed"
        sources = sorted(Path(__file__).parents[1].rglob("*.py"))
        return get_hash_for_files(tuple(map(str, sources)))


def _input(node: fx.Node) -> dict[str, Any]:
    return node.all_input_nodes[0].meta if node.all_input_nodes else {}


def mark_pools(stack: contextlib.ExitStack, context: _Context) -> None:
    """Until the stack closes, Inductor traces each pooling call inside `context()`."""

    def set_pass(config: Any) -> None:
        from torch._inductor.custom_graph_pass import CustomGraphPass

        CustomGraphPass.register(_MarkPools)
        # A value that is assigned holds for one thread. The default holds for all, and yields to a
        # pass of the user's.
        setting = _setting(config)
        stack.callback(setattr, setting, "default", setting.default)
        setting.default = _MarkPools(context)

    _imports.when_imported(stack, _CONFIG, set_pass)
