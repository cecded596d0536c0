"""Moves a ReLU behind the max pool that it feeds.

The two commute exactly, in values and gradients. But a ReLU saves its output, and so, in front of a
pool, keeps alive the large tensor that the pool's code replaces.
"""

import operator
from collections import Counter

import torch
from torch import Tensor, fx, nn

from poolgrad import _dataflow, modules

_POOLS = (modules.MaxPool1d, modules.MaxPool2d, modules.MaxPool3d)
_JOINS = (torch.cat, torch.concat, torch.concatenate)
# These give a new tensor, and leave their inputs alone.
_FRESH_FUNCTIONS = (*_JOINS, operator.add, operator.sub, operator.mul, torch.add, torch.mul)
_FRESH_MODULES = (
    nn.modules.conv._ConvNd,
    nn.modules.batchnorm._NormBase,
    nn.GroupNorm,
    nn.LayerNorm,
    nn.Linear,
    *_POOLS,
)


class DeferredReLU(nn.ReLU):
    """A ReLU that the following max pool applies. Pickled models refer to it by this name."""

    def forward(self, input: Tensor) -> Tensor:
        return input


def _is_plain_pool(pool: nn.Module) -> bool:
    """Whether it gives no indices, which would change at ties, and no window can be empty."""
    if type(pool) not in _POOLS or pool.return_indices or pool._rectify:
        return False
    window = pool._parse()  # type: ignore[operator]
    if max(window.dilation) > 1:
        return not window.same and not any(window.low + window.high)
    return all(
        max(sides) < k for k, *sides in zip(window.kernel, window.low, window.high, strict=True)
    )


class _Flow:
    """Questions about one trace of a model."""

    def __init__(self, model: nn.Module, trace: _dataflow.Trace) -> None:
        self.escaped = trace.escaped
        self.modules = {
            node: model.get_submodule(node.target)
            for node in trace.graph.nodes
            if node.op == "call_module"
        }

    def passes_on(self, node: fx.Node) -> bool:
        """Whether the node gives the same result with a ReLU before it as after it."""
        module = self.modules.get(node)
        if module is not None:
            return type(module) is nn.Identity and not _dataflow.has_hooks(module)
        return node.target in _JOINS and "out" not in node.kwargs

    def only_feeds(self, node: fx.Node, pools: set[nn.Module]) -> bool:
        return node not in self.escaped and all(
            self.modules.get(user) in pools
            or (self.passes_on(user) and self.only_feeds(user, pools))
            for user in node.users
        )

    def only_fed_by(self, node: fx.Node, relus: set[nn.Module]) -> bool:
        return all(
            self.modules.get(source) in relus
            or (self.passes_on(source) and self.only_fed_by(source, relus))
            for source in node.all_input_nodes
        )

    def is_fresh(self, node: fx.Node) -> bool:
        if node in self.modules:
            module = self.modules[node]
            return isinstance(module, _FRESH_MODULES) and not _dataflow.has_hooks(module)
        return node.target in _FRESH_FUNCTIONS and "out" not in node.kwargs

    def has_private_input(self, node: fx.Node) -> bool:
        """Whether nothing else could see what the node writes into its first input."""
        source = node.all_input_nodes[0]
        if len(source.users) > 1 or source in self.escaped:
            return False
        same_tensor = source.target in _dataflow.IN_PLACE_OPERATORS or self.passes_on(source)
        return self.is_fresh(source) or (same_tensor and self.has_private_input(source))

    def is_overwritten(self, node: fx.Node) -> bool:
        """Whether the result, or a view of it, is written to. A ReLU's backward needs it whole."""
        pending, seen = [node], {node}
        while pending:
            value = pending.pop()
            for user in value.users:
                name = str(getattr(user.target, "__name__", user.target))
                in_place = (
                    getattr(self.modules.get(user), "inplace", user.kwargs.get("inplace"))
                    or user.target in (*_dataflow.IN_PLACE_OPERATORS, operator.setitem)
                    or (user not in self.modules and name.endswith("_"))
                )
                if in_place and user.all_input_nodes[0] is value:
                    return True
                if not in_place and not self.is_fresh(user) and user not in seen:
                    seen.add(user)
                    pending.append(user)
        return False

    def allows(self, node: fx.Node, relus: set[nn.Module], pools: set[nn.Module]) -> bool:
        module = self.modules[node]
        if module in pools:
            return self.only_fed_by(node, relus) and not self.is_overwritten(node)
        feeds = bool(node.users) and self.only_feeds(node, pools)
        return feeds and (not module.inplace or self.has_private_input(node))


def _reorder_within(model: nn.Module, shared: set[nn.Module]) -> None:
    if not any(type(module) in _POOLS for module in model.modules()):
        return
    traces = _dataflow.traces(model)
    if traces is None:
        for child in _dataflow.children_called_whole(model):
            _reorder_within(child, shared)
        return
    flows = [_Flow(model, trace) for trace in traces]
    called = {module for flow in flows for module in flow.modules.values()}
    free = {module for module in called - shared if not _dataflow.has_hooks(module)}
    relus: set[nn.Module] = {module for module in free if type(module) is nn.ReLU}
    pools = {module for module in free if _is_plain_pool(module)}
    # A module changes for all its calls or for none, and each that drops out can take others along.
    while unproven := {
        module
        for flow in flows
        for node, module in flow.modules.items()
        if (module in relus or module in pools) and not flow.allows(node, relus, pools)
    }:
        relus -= unproven
        pools -= unproven
    for relu in relus:
        relu.__class__ = DeferredReLU
    for pool in pools:
        vars(pool)["_rectify"] = True


def pool_first(model: nn.Module) -> None:
    """Reorders every ReLU and pool of a converted model for which that is provably the same."""
    # A module that is registered in several places may be called from one that no trace enters.
    places = Counter(module for _, module in model.named_modules(remove_duplicate=False))
    _reorder_within(model, {module for module, count in places.items() if count > 1})


def undo(module: nn.Module) -> None:
    if type(module) is DeferredReLU:
        module.__class__ = nn.ReLU  # type: ignore[assignment]
    elif type(module) in _POOLS:
        vars(module).pop("_rectify", None)
