"""Measures what converting a model would change."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from poolgrad import _measure
from poolgrad._convert import convert, is_converted, revert

_Loss = Callable[..., Tensor]
_Call = tuple[Sequence[Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Measurement:
    """One forward and backward, with torch's layers and with ours."""

    name: str
    torch_seconds: float
    poolgrad_seconds: float
    torch_saved_bytes: int
    poolgrad_saved_bytes: int
    difference: float
    """The largest absolute difference, over the outputs and the gradients."""


@dataclass(frozen=True, repr=False)
class Report:
    """What `compare` found. Print it for a table."""

    layers: tuple[Measurement, ...]
    """Each call of a pooling layer on its own, in the order of the calls."""
    step: Measurement
    """The whole model. Parameters do not count as saved."""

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


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(entry)


def _own_copy(value: Any) -> Any:
    """Tensors that a model may overwrite, and that no gradient flows back from."""
    if isinstance(value, Tensor):
        return value.detach().requires_grad_(value.requires_grad).clone()
    if type(value) in (tuple, list):
        return type(value)(map(_own_copy, value))
    return {key: _own_copy(entry) for key, entry in value.items()} if type(value) is dict else value


def _step(model: nn.Module, call: _Call, loss: _Loss | None) -> list[Tensor]:
    """The outputs and the gradients of one forward and backward."""
    args, kwargs = call
    sources = [t for t in (*_tensors(call), *model.parameters()) if t.requires_grad]
    outputs = list(_tensors(loss(model, *args) if loss else model(*args, **kwargs)))
    roots = [output for output in outputs if output.requires_grad]
    if not roots or not sources:
        return outputs
    # Each output serves as its own gradient, which is dense and varied at no cost.
    grads = torch.autograd.grad(
        roots, sources, [root.detach() for root in roots], allow_unused=True
    )
    return [*outputs, *_tensors(grads)]


def _difference(first: Tensor, second: Tensor) -> float:
    first, second = first.detach().cpu().double(), second.detach().cpu().double()
    same = (first == second) | (first.isnan() & second.isnan())
    gaps = (first - second).abs().nan_to_num(nan=torch.inf, posinf=torch.inf).masked_fill(same, 0)
    return float(gaps.max()) if gaps.numel() else 0.0


def _same_random_numbers() -> AbstractContextManager[None]:
    return torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized()))


def _measure_both(
    name: str, theirs: nn.Module, ours: nn.Module, call: _Call, loss: _Loss | None, seconds: float
) -> Measurement:
    models = {"torch": theirs, "poolgrad": ours}
    results, saved = {}, {}
    for side, model in models.items():
        inputs = _own_copy(call)
        with _same_random_numbers(), _measure.SavedBytes(but=model.parameters()) as counter:
            results[side] = _step(model, inputs, loss)
        saved[side] = counter.total
    pairs = zip(results["torch"], results["poolgrad"], strict=True)
    difference = max((_difference(*pair) for pair in pairs), default=0.0)
    results.clear()

    def timed(model: nn.Module) -> object:
        # A pool leaves its input alone, and a copy would cost about as much as the pooling.
        return _step(model, call if is_converted(ours) else _own_copy(call), loss)

    steps = {side: functools.partial(timed, model) for side, model in models.items()}
    times = _measure.take_turns(steps, seconds)
    return Measurement(
        name, times["torch"], times["poolgrad"], saved["torch"], saved["poolgrad"], difference
    )


def _layer_calls(
    model: nn.Module, names: list[str], run: Callable[[], object]
) -> list[tuple[str, _Call]]:
    calls: list[tuple[str, _Call]] = []

    def record(name: str, _: nn.Module, *call: Any) -> None:
        calls.append((name, _own_copy(call)))

    handles = [
        model.get_submodule(name).register_forward_pre_hook(
            functools.partial(record, name), with_kwargs=True
        )
        for name in names
    ]
    run()
    for handle in handles:
        handle.remove()
    return calls


def compare(
    model: nn.Module,
    *inputs: Any,
    reorder_relu: bool = False,
    loss: _Loss | None = None,
    seconds: float = 2.0,
) -> Report:
    """Measures a training step with torch's pooling modules and with ours, on copies of the model.

    Args:
        model: Any module that `copy.deepcopy` can copy, converted or not. It is not changed.
        *inputs: The arguments of one call of the model. They are not changed.
        reorder_relu: As in `convert`.
        loss: `loss(model, *inputs)` gives the tensor to differentiate; by default the outputs are.
        seconds: About how long to time the whole step for; the layers share as much again.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"compare: model must be a torch.nn.Module; got {type(model).__name__}")
    theirs = revert(copy.deepcopy(model))
    ours = convert(copy.deepcopy(theirs), reorder_relu=reorder_relu)
    names = [name for name, module in ours.named_modules() if is_converted(module)]
    layers = []
    with _same_random_numbers():
        call: _Call = (_own_copy(inputs), {})
        step = _measure_both("whole step", theirs, ours, call, loss, seconds)
        calls = _layer_calls(theirs, names, lambda: _step(theirs, _own_copy(call), loss))
        for name, layer_call in calls:
            layer = theirs.get_submodule(name)
            label = f"{name} ({type(layer).__name__})".lstrip()
            share = seconds / len(calls)
            layers.append(_measure_both(label, layer, convert(layer), layer_call, None, share))
    return Report(tuple(layers), step)
