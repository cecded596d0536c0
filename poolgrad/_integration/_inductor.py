"""The pass that takes `install` into the graphs of `torch.compile`.

The dispatcher leaves traced tensors to torch, so that exports stay stock. This pass runs before
autograd is traced, and marks the pooling calls whose traced tensors it may serve after all. Being a
pass, it is also part of the keys of Inductor's caches, which other processes share. Since a graph
shows every reader of a resize, the pass also fuses a resize with its only reader.

Inductor reads its environment variables when it is imported, so that is left to the program.
"""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from poolgrad._core import _inputs, _torch_private
from poolgrad._integration import _aten, _fusion, _imports, _override, _scope, _vision


def _readers() -> dict[Any, Callable[..., Any]]:
    """The fused form of each function, and of each method by its name."""
    readers: dict[Any, Callable[..., Any]] = {F.cross_entropy: _fusion.cross_entropy}
    readers |= dict.fromkeys((torch.argmax, "argmax"), _fusion.argmax)
    for name in ("gt", "ge", "lt", "le"):
        compared = functools.partial(_fusion.compared, less=name[0] == "l", or_equal=name[1] == "e")
        readers |= dict.fromkeys((getattr(operator, name), getattr(torch, name), name), compared)
    return readers


_READERS = _readers()


def _is_installed() -> bool:
    """A thread that reads the setting keeps a copy of the pass, which outlasts `uninstall`."""
    config = sys.modules[_torch_private.INDUCTOR_CONFIG]
    return isinstance(_torch_private.pre_grad_pass_setting(config).default, _MarkPools)


def _marked(function: Callable[..., Any]) -> Callable[..., Any]:
    def pool(*args: Any, **kwargs: Any) -> Any:
        with _scope.compiling():
            return function(*args, **kwargs)

    return pool


def _fused(target: Any, dtype: torch.dtype) -> Callable[..., Any]:
    """The reader, taking the resize's arguments in place of its result, which has this dtype."""

    def fused(resizing: tuple[Any, ...], options: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        resize = _inputs.why_no_kernels(resizing[0]) or _fusion.interpolate(*resizing, **options)
        if not isinstance(resize, str):
            result = _scope.or_why_not(lambda: _READERS[target](resize, *args, **kwargs))
            if not isinstance(result, str):
                return result
        resized = _marked(F.interpolate)(*resizing, **options).to(dtype)
        reader = getattr(Tensor, target) if isinstance(target, str) else target
        return reader(resized, *args, **kwargs)

    return fused


def _fuse(graph: fx.Graph, resize: fx.Node) -> bool:
    """Moves a resize into its reader, if it has just one, of a kind that may be fused."""
    if len(resize.users) != 1 or not resize.args:
        return False
    (reader,) = resize.users
    if reader.op not in ("call_function", "call_method") or reader.target not in _READERS:
        return False
    others: list[fx.Node] = []
    fx.node.map_arg((reader.args[1:], reader.kwargs), others.append)
    values = [node.meta.get("example_value") for node in others]
    has_subclass = any(
        isinstance(v, Tensor) and not _torch_private.is_plain_fake(v) for v in values
    )
    if resize in others or has_subclass:
        return False
    # The copy is made under the resize's autocast and grad mode, and before any later write to the
    # input. Inductor drops it where nothing depends on that.
    dtype = resize.meta["example_value"].dtype
    with graph.inserting_before(resize):
        held = graph.call_method("to", (resize.args[0], dtype), {"copy": True})
    reader.args = ((held, *resize.args[1:]), dict(resize.kwargs), *reader.args[1:])
    reader.op, reader.target = "call_function", _fused(reader.target, dtype)
    graph.erase_node(resize)
    return True


class _MarkPools:
    """A `CustomGraphPass`."""

    def __call__(self, graph: fx.Graph) -> None:
        ops = [*_aten.ROUTES, *_vision.routes()]
        targets = {*_override.ROUTES, *ops, *(op.overloadpacket for op in ops)}
        for node in list(graph.nodes) if _is_installed() else ():
            # Only Dynamo's nodes have this value, so AOTInductor's exported ones stay as they are.
            is_plain = _torch_private.is_plain_fake(_input(node).get("example_value"))
            if not is_plain or node.op != "call_function" or node.target not in targets:
                continue
            if node.target is not F.interpolate or not _fuse(graph, node):
                node.target = _marked(node.target)

    def uuid(self) -> bytes:
        if not _is_installed():
            return b"poolgrad is not installed"
        sources = sorted(Path(__file__).parents[1].rglob("*.py"))
        return _torch_private.custom_graph_pass().get_hash_for_files(tuple(map(str, sources)))


def _input(node: fx.Node) -> dict[str, Any]:
    return node.all_input_nodes[0].meta if node.all_input_nodes else {}


def mark_pools(stack: contextlib.ExitStack) -> None:
    """Until the stack closes, Inductor traces each pooling call as ours."""

    def set_pass(config: Any) -> None:
        _torch_private.custom_graph_pass().CustomGraphPass.register(_MarkPools)
        # A value that is assigned holds for one thread. The default holds for all, and yields to a
        # pass of the user's.
        setting = _torch_private.pre_grad_pass_setting(config)
        stack.callback(setattr, setting, "default", setting.default)
        setting.default = _MarkPools()

    _imports.when_imported(stack, _torch_private.INDUCTOR_CONFIG, set_pass)
