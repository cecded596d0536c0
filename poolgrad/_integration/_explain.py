"""Says what served each pooling call of a step.

It reads the profiler's trace, since any mode that could watch the calls would change their way.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from poolgrad import _C
from poolgrad._core import _native, _notes
from poolgrad._integration import _isolation

_TORCHS = re.compile(r"aten::\w*(pool\dd|upsample_)\w*")
_BACKWARD = "autograd::engine::evaluate_function"

# One of autograd's nodes: the thread that made it, and its number among that thread's. A GPU's
# backward has a thread of its own, which counts from 0 again.
_Node = tuple[int, int]


@dataclass(frozen=True)
class Call:
    """One pooling call, or its backward."""

    name: str
    backward: bool
    shape: tuple[int, ...]
    """That of the input, or of the incoming gradient."""
    kernels: tuple[str, ...]
    """Those that served it, such as `"select.fixed/avx2"`; none if torch did."""
    reason: str
    """Why torch served it, or `""`."""


class Explanation(list[Call]):
    """The calls that `explain` saw, in their order. Print it for a table."""

    def __repr__(self) -> str:
        if not self:
            return "no pooling calls"
        rows = [
            (
                call.name + " backward" * call.backward,
                "x".join(map(str, call.shape)),
                ", ".join(call.kernels) or f"torch: {call.reason}",
            )
            for call in self
        ]
        left, middle = (max(len(row[column]) for row in rows) for column in (0, 1))
        return "\n".join(f"{name:{left}}  {shape:{middle}}  {by}" for name, shape, by in rows)


def _within(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _within(child)


def _kernels(event: Any, known: Container[str]) -> Iterator[str]:
    # A kernel that gives up, at a NaN say, is followed by another for the same op.
    names = [child.name for child in event.cpu_children if child.name in known]
    yield from {name.partition(".")[0]: name for name in names}.values()
    for child in event.cpu_children:
        yield from _kernels(child, known)


def _reason(event: Any) -> str:
    # Where install() declines, its note follows that of the route that it asked.
    notes = [note for inner in _within(event) if (note := _notes.read(inner.name))]
    if notes:
        return notes[-1].reason
    if "backward" in event.name:
        return "it ran the forward"
    if "unpool" in event.name or "fractional" in event.name:
        return "only override() and convert() route it to poolgrad"
    return "nothing routes it to poolgrad"


def _calls(events: Iterable[Any], makers: dict[_Node, str], node: _Node | None) -> Iterator[Call]:
    """`makers` names the call that made each of autograd's nodes, and `node` is being run."""
    for event in events:
        note, is_op = _notes.read(event.name), event.name.startswith("poolgrad::")
        if not (note or is_op or _TORCHS.fullmatch(event.name)):
            runs_a_node = event.name.startswith(_BACKWARD)
            inner = (event.fwd_thread, event.sequence_nr) if runs_a_node else node
            yield from _calls(event.cpu_children, makers, inner)
            continue
        name = note.name if note else event.name.removeprefix("aten::")
        # A checkpoint's recomputation is a forward, though a node runs it.
        backward = node is not None and (is_op or "backward" in name)
        if backward and node in makers:
            name = makers[node]
        numbered = [e for e in _within(event) if e.sequence_nr >= 0]
        makers.update(((e.thread, e.sequence_nr), name) for e in numbered)
        shape = note.shape if note else event.input_shapes[0]
        known = {*_C.kernels(False), *(_C.kernels(True) if _native.HAS_CUDA else [])}
        kernels = tuple(_kernels(event, known))
        reason = "" if kernels else _notes.NO_VALUES if is_op else _reason(event)
        yield Call(name.removesuffix("_backward"), backward, tuple(shape), kernels, reason)


def _must_free(nodes: list[Any], made_here: range) -> bool:
    """Some nodes may be the caller's, so the graph is kept. But a compiled one may refuse that."""
    inner = [node for node in nodes if not hasattr(node, "variable")]
    compiled = any(node.name() == "CompiledFunctionBackward" for node in inner)
    return compiled and all(node._sequence_nr() in made_here for node in inner)


def _differentiate(outputs: Any, made_here: range) -> None:
    """Runs the backward to every leaf, and leaves no `.grad` there."""
    roots = [output for output in _isolation.tensors(outputs) if output.requires_grad]
    nodes: list[Any] = list({root.grad_fn for root in roots} - {None})
    seen = set(nodes)
    for node in nodes:
        fresh = {following for following, _ in node.next_functions} - seen - {None}
        seen |= fresh
        nodes += fresh
    if leaves := [GradientEdge(node, 0) for node in nodes if hasattr(node, "variable")]:
        grads, keep = [root.detach() for root in roots], not _must_free(nodes, made_here)
        torch.autograd.grad(roots, leaves, grads, retain_graph=keep, allow_unused=True)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Runs `function(*args, **kwargs)` and its backward, and lists the pooling calls made.

    Each has the kernels that served it, or the reason that torch did. The arguments, gradients,
    modules' buffers and torch's random state are left as they were.

        print(poolgrad.explain(model, images))
    """
    if not callable(function):
        raise TypeError(f"explain: function must be callable; got {type(function).__name__}")
    if torch.autograd._profiler_enabled():
        raise RuntimeError("explain: it needs torch's profiler, which is already running")
    args, kwargs = _isolation.own_copy((args, kwargs))
    with (
        _isolation.same_random_numbers(),
        _isolation.same_buffers(function),
        _notes.listening(),
        torch.autograd.profiler.profile(record_shapes=True) as profile,
    ):
        first_node = torch.autograd._get_sequence_nr()
        outputs = function(*args, **kwargs)
        _differentiate(outputs, range(first_node, torch.autograd._get_sequence_nr()))
    outermost = [event for event in profile.function_events if event.cpu_parent is None]
    return Explanation(_calls(outermost, {}, None))
