"""Measures what our kernels would change in a model's step."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from poolgrad._core import _torch_private
from poolgrad._integration import _channels, _install, _measure, _scope, _vision, libraries
from poolgrad._integration._convert import convert, revert
from poolgrad._integration._isolation import (
    graph_of,
    own_copy,
    same_buffers,
    same_random_numbers,
    tensors,
)
from poolgrad._integration._origin import is_converted
from poolgrad._integration._override import ROUTES, override

_Loss = Callable[..., Tensor]
_Call = tuple[Sequence[Any], Mapping[str, Any]]
_Forward = Callable[..., Any]

_REDUCTIONS = (torch.argmax, torch.max, Tensor.argmax, Tensor.max)


@dataclass(frozen=True)
class Measurement:
    """One forward and backward, with torch's layers and with ours.

    Attributes:
        name: The layer's or the function's, or `"whole step"`.
        torch_seconds: The median time with torch's.
        poolgrad_seconds: The median time with poolgrad's.
        torch_saved_bytes: What autograd keeps for the backward with torch's.
        poolgrad_saved_bytes: What it keeps with poolgrad's.
        difference: The largest absolute difference, over the outputs and the gradients.
    """

    name: str
    torch_seconds: float
    poolgrad_seconds: float
    torch_saved_bytes: int
    poolgrad_saved_bytes: int
    difference: float


@dataclass(frozen=True, repr=False)
class Report:
    """What `compare` found. Print it for a table.

    Attributes:
        layers: Each call of a pooling module or function on its own, in the order of the calls.
        step: The whole model. Parameters do not count as saved.
    """

    layers: tuple[Measurement, ...]
    step: Measurement

    def __repr__(self) -> str:
        headings = ("torch ms", "poolgrad ms", "speed-up", "torch saves", "poolgrad saves")
        rows = [("", *headings, "difference"), *map(_cells, (*self.layers, self.step))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in rows
        )


def _cells(m: Measurement) -> tuple[str, ...]:
    def size(count: int) -> str:
        return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"

    times = (f"{1000 * m.torch_seconds:.2f}", f"{1000 * m.poolgrad_seconds:.2f}")
    sizes = (size(m.torch_saved_bytes), size(m.poolgrad_saved_bytes))
    speedup = f"{m.torch_seconds / m.poolgrad_seconds:.2f}x"
    return (m.name, *times, speedup, *sizes, f"{m.difference:.1e}")


class _Side(NamedTuple):
    forward: _Forward
    parameters: list[Tensor]
    borrows: bool = False  # whether its graph may hold nodes of the caller's

    @classmethod
    def of(cls, layer: _Forward) -> "_Side":
        return cls(layer, list(layer.parameters()) if isinstance(layer, nn.Module) else [])


def _step(side: _Side, call: _Call, is_ours: bool) -> list[Tensor]:
    """The outputs and the gradients of one forward and backward."""
    sources = [t for t in (*tensors(call), *side.parameters) if t.requires_grad]
    with nullcontext() if is_ours else _scope.suspended():
        outputs = list(tensors(side.forward(*call[0], **call[1])))
        roots = [output for output in outputs if output.requires_grad]
        if not roots or not sources:
            return outputs
        # Each output serves as its own gradient, which is dense and varied at no cost.
        own = [root.detach() for root in roots]
        grads = torch.autograd.grad(roots, sources, own, side.borrows, allow_unused=True)
    return [*outputs, *tensors(grads)]


def _difference(first: Tensor, second: Tensor) -> float:
    first, second = first.detach().cpu().double(), second.detach().cpu().double()
    same = (first == second) | (first.isnan() & second.isnan())
    gaps = (first - second).abs().nan_to_num(nan=torch.inf, posinf=torch.inf).masked_fill(same, 0)
    return float(gaps.max()) if gaps.numel() else 0.0


def _measure_both(
    name: str, theirs: _Side, ours: _Side, call: _Call, seconds: float, overwrites: bool
) -> Measurement:
    sides = {"torch": theirs, "poolgrad": ours}
    results, saved = {}, {}
    for key, side in sides.items():
        inputs = own_copy(call)
        with same_random_numbers(), _measure.SavedBytes(but=side.parameters) as counter:
            results[key] = _step(side, inputs, side is ours)
        saved[key] = counter.total
    pairs = zip(results["torch"], results["poolgrad"], strict=True)
    difference = max((_difference(*pair) for pair in pairs), default=0.0)
    devices = {tensor.device for tensor in tensors((call, theirs.parameters, results))}
    results.clear()

    def timed(side: _Side) -> object:
        # A pool leaves its input alone, and a copy would cost about as much as the pooling.
        return _step(side, own_copy(call) if overwrites else call, side is ours)

    steps = {key: functools.partial(timed, side) for key, side in sides.items()}
    times = _measure.take_turns(steps, seconds, _measure.clock_for(*devices))
    return Measurement(
        name, times["torch"], times["poolgrad"], saved["torch"], saved["poolgrad"], difference
    )


class _Recorder(TorchFunctionMode):
    """Lists the pooling calls of a forward: a label, torch's form, ours, and the arguments."""

    def __init__(self, model: _Forward, pools: set[str]) -> None:
        super().__init__()
        self.calls: list[tuple[str, _Forward, _Forward, _Call]] = []
        self._pools = pools
        self._running: list[str] = []
        self._outside = "loss" if isinstance(model, nn.Module) else ""
        self._ops = {form for op in _vision.routes() for form in (op, op.overloadpacket)}
        for name, module in _modules(model):
            if not isinstance(module, torch.jit.ScriptModule):  # Those take no hooks.
                enter = functools.partial(self._enter, name)
                module.register_forward_pre_hook(enter, with_kwargs=True)
                module.register_forward_hook(self._leave, always_call=True)

    def _enter(self, name: str, module: nn.Module, *call: Any) -> None:
        self._running.append(name)
        if name in self._pools:
            layer = _without_hooks(module)
            label = f"{name} ({type(module).__name__})".lstrip()
            self.calls.append((label, layer, convert(layer), own_copy(call)))

    def _leave(self, *_: Any) -> None:
        self._running.pop()

    def __torch_function__(
        self,
        func: _Forward,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        is_ours = func in ROUTES or func in self._ops or _is_over_channels(func, args, kwargs)
        if is_ours and not _scope.thread.suspended and self._pools.isdisjoint(self._running):
            self.add(func.__name__, func, (args, kwargs))
        return func(*args, **kwargs)

    def add(self, name: str, function: _Forward, call: _Call) -> None:
        place = self._running[-1] if self._running else self._outside
        label = f"{place} ({name})".lstrip()
        self.calls.append((label, function, ROUTES.get(function, function), own_copy(call)))


def _is_over_channels(function: _Forward, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if function not in _REDUCTIONS or not args or not args[0].is_cpu or "out" in kwargs:
        return False
    dim = args[1] if len(args) > 1 else kwargs.get("dim")
    return _channels.is_over_channels(args[0].shape, dim)


def _modules(model: _Forward) -> list[tuple[str, nn.Module]]:
    return list(model.named_modules()) if isinstance(model, nn.Module) else []


def _leaves_used(forward: _Forward, call: _Call) -> list[Tensor]:
    """Those that a plain function reaches by itself, such as a model's parameters."""
    args, kwargs = own_copy(call)
    nodes = graph_of(tensors(forward(*args, **kwargs)))
    given = set(graph_of(tensors((args, kwargs))))
    return [node.variable for node in nodes if hasattr(node, "variable") and node not in given]


def _without_hooks(module: nn.Module) -> nn.Module:
    bare = copy.copy(module)
    _torch_private.drop_forward_hooks(bare)
    return bare


def compare(
    model: _Forward,
    *inputs: Any,
    reorder_relu: bool = False,
    loss: _Loss | None = None,
    seconds: float = 2.0,
    **keywords: Any,
) -> Report:
    """Measures a training step as it is, and with everything that poolgrad can serve.

    Modules, calls of `torch.nn.functional` and the libraries that `install` knows all count, in
    `loss` too.

    Args:
        model: A function, or a module that `copy.deepcopy` can copy, converted or not. A module is
            not changed, and neither are the gradients and buffers of those that a function calls.
        *inputs: The arguments of one call of the model. They are not changed.
        reorder_relu: As in `convert`. It needs a module.
        loss: `loss(model, *inputs, **keywords)` gives the tensor to differentiate; by default the
            outputs are.
        seconds: About how long to time the whole step for; the layers share as much again.
        **keywords: More arguments of that call.

    Returns:
        A `Report` of times, saved bytes and differences, which prints as a table.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            f"compare: model must be a torch.nn.Module or a function; got {type(model).__name__}"
        )
    theirs = ours = model
    if isinstance(model, nn.Module):
        theirs = revert(copy.deepcopy(model))
        ours = convert(copy.deepcopy(theirs), reorder_relu=reorder_relu)
    elif reorder_relu:
        raise TypeError(
            f"compare: reorder_relu needs a torch.nn.Module; got {type(model).__name__}"
        )
    pools = {name for name, module in _modules(ours) if is_converted(module)}
    call = (inputs, keywords)

    def whole(model: _Forward, context: Callable[[], AbstractContextManager[Any]]) -> _Side:
        def forward(*args: Any, **kwargs: Any) -> Any:
            with context():
                return loss(model, *args, **kwargs) if loss else model(*args, **kwargs)

        return _Side(forward, _Side.of(model).parameters)

    # override() serves the pools, so torch's side does not pay for install()'s way through Python.
    with same_random_numbers(), _install.on_this_thread(_scope.OPS, _scope.LIBRARIES):
        sides = [whole(theirs, nullcontext), whole(ours, override)]
        with nullcontext() if isinstance(model, nn.Module) else same_buffers(model):
            if not isinstance(model, nn.Module):
                leaves = _leaves_used(sides[0].forward, call)
                sides = [_Side(side.forward, leaves, True) for side in sides]
            step = _measure_both("whole step", sides[0], sides[1], call, seconds, True)
            recorder = _Recorder(theirs, pools)
            with libraries.recording(recorder.add):
                args, kwargs = own_copy(call)
                whole(theirs, lambda: recorder).forward(*args, **kwargs)
        share = seconds / max(len(recorder.calls), 1)
        layers = tuple(
            _measure_both(label, _Side.of(torchs), _Side.of(mine), call, share, False)
            for label, torchs, mine, call in recorder.calls
        )
    return Report(layers, step)
