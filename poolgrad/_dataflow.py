"""Finds out what a model's forward does with its tensors, without changing the model."""

import ast
import copy
import inspect
import operator
import textwrap
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx, nn

IN_PLACE_OPERATORS = (operator.iadd, operator.isub, operator.imul, operator.itruediv)
_REFLECTION = {"children", "named_children", "modules", "named_modules", "_modules"}
_REFLECTION |= {"get_submodule", "getattr"}


class Trace(NamedTuple):
    graph: fx.Graph
    escaped: set[fx.Node]  # values that the forward stored somewhere, which no graph shows


def has_hooks(module: nn.Module) -> bool:
    """Whether code other than its class's forward sees its inputs, outputs or gradients."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" in vars(module) or any(getattr(module, kind) for kind in kinds)


class _Proxy(fx.Proxy):
    """Records `x += y` as it is; fx's own makes it `x = x + y`."""


def _record(function: Any) -> Any:
    return lambda self, other: self.tracer.create_proxy(
        "call_function", function, (self, other), {}
    )


for _function in IN_PLACE_OPERATORS:
    setattr(_Proxy, f"__{_function.__name__}__", _record(_function))


class _Tracer(fx.Tracer):
    def __init__(self) -> None:
        super().__init__()
        self.proxies: list[weakref.ref[fx.Proxy]] = []

    def proxy(self, node: fx.Node) -> fx.Proxy:
        proxy = _Proxy(node, self)
        self.proxies.append(weakref.ref(proxy))
        return proxy

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        ours = type(module).__module__.startswith("poolgrad.")
        return ours or has_hooks(module) or super().is_leaf_module(module, name)


def _trace(model: nn.Module, training: bool | None, arguments: dict[str, Any]) -> Trace:
    # A forward may change attributes and buffers, so a copy runs. It shares the parameters.
    twin = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    if training is not None:
        twin.train(training)
    tracer = _Tracer()
    graph = tracer.trace(twin, arguments)
    alive = [proxy() for proxy in tracer.proxies]
    return Trace(graph, {proxy.node for proxy in alive if proxy is not None})


def traces(model: nn.Module) -> list[Trace] | None:
    """The forward in each mode, with and without its optional arguments; None if fx cannot tell."""
    if "forward" in vars(model):
        return None
    try:
        parameters = inspect.signature(model.forward).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [
                _trace(model, training, arguments)
                for training in (None, True, False)
                for arguments in ([{}, defaults] if defaults else [{}])
            ]
    except Exception:  # Arbitrary code can fail on a proxy in arbitrary ways.
        return None


def _methods(model: nn.Module) -> Iterator[ast.AST]:
    for cls in type(model).__mro__:
        if cls.__module__.startswith("torch.nn.") or cls is object:
            continue
        for name, member in vars(cls).items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and name != "__init__":
                yield ast.parse(textwrap.dedent(inspect.getsource(function)))


def children_called_whole(model: nn.Module) -> list[nn.Module]:
    """The children that the model's source only ever calls, and never reaches into."""
    try:
        nodes = [node for method in _methods(model) for node in ast.walk(method)]
    except (OSError, SyntaxError):
        return []
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    names = {node.attr for node in attributes} | {n.id for n in nodes if isinstance(n, ast.Name)}
    if names & _REFLECTION or "forward" in vars(model):
        return []
    reached = {node.attr for node in attributes if node not in called}
    return [child for name, child in model.named_children() if name not in reached]
