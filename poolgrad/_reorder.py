"""Picks the ReLUs that should save a bit per element in place of their output.

In front of a max pool, a ReLU's saved output is the very tensor that the pool's code replaces.
Elsewhere the next layer saves it anyway. A trace makes the choice, and no result rests on it: a
wrong one costs 3% of a tensor.
"""

import copy
import inspect
import warnings

import torch
from torch import Tensor, fx, nn

from poolgrad._core import _torch_private
from poolgrad._families.pools import _layers
from poolgrad._families.relu import _function

_JOINS = (torch.cat, torch.concat, torch.concatenate)


class ReLU(_layers.Layer, nn.ReLU):
    """`torch.nn.ReLU`, saving one bit per element. Pickled models refer to it by this name."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return nn.functional.relu(input, self.inplace)
        else:
            if isinstance(input, fx.Proxy) and self._is_leaf_for(input):
                return self._record(input)
            return _function.relu(input, self.inplace)

    def extra_repr(self) -> str:
        return ", ".join(filter(None, (super().extra_repr(), "saves bits")))


# Older pickles hold this name. Their pools hold `_rectify`, which a true ReLU makes needless.
DeferredReLU = ReLU


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return _torch_private.has_hooks(module) or super().is_leaf_module(module, name)


def _trace(model: nn.Module) -> fx.Graph | None:
    """The forward in training, without its optional arguments; None if fx cannot follow it."""
    try:
        # A forward may change attributes and buffers, so a copy runs. It shares the parameters.
        twin = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        parameters = inspect.signature(model.forward).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _Tracer().trace(twin.train(), defaults)
    except Exception:  # Arbitrary code can fail on a proxy in arbitrary ways.
        return None


def save_bits(model: nn.Module) -> None:
    """Changes each `nn.ReLU` of a converted model that has a call which only max pools read."""
    if not any(isinstance(module, _layers.Extreme) for module in model.modules()):
        return
    graph = _trace(model)
    if graph is None:
        for child in model.children():
            save_bits(child)
        return
    named = dict(model.named_modules())
    called = {node: named.get(node.target) for node in graph.find_nodes(op="call_module")}

    def passes_on(node: fx.Node) -> bool:
        return node.target in _JOINS or type(called.get(node)) is nn.Identity

    def only_pooled(node: fx.Node) -> bool:
        return bool(node.users) and all(
            isinstance(called.get(user), _layers.Extreme) or (passes_on(user) and only_pooled(user))
            for user in node.users
        )

    for node, module in called.items():
        if type(module) is nn.ReLU and only_pooled(node):
            module.__class__ = ReLU


def undo(module: nn.Module) -> None:
    if type(module) is ReLU:
        module.__class__ = nn.ReLU  # type: ignore[assignment]
    vars(module).pop("_rectify", None)
