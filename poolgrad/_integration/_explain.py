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
from poolgrad._core import _native, _notes, _torch_private
from poolgrad._integration import _advice, _channels, _install, _isolation, _scope, libraries

_TORCHS = re.compile(r"aten::\w*(pool\dd|upsample_)\w*")
_TORCHVISIONS = re.compile(r"torchvision::_?(roi_align|roi_pool|deform_conv2d)(_backward)?")
_BACKWARD = "autograd::engine::evaluate_function"

# One of autograd's nodes: the thread that made it, and its number among that thread's. A GPU's
# backward has a thread of its own, which counts from 0 again.
_Node = tuple[int, int]


@dataclass(frozen=True)
class Call:
    """One pooling call that `explain` saw, or its backward.

    Attributes:
        name: The function's, such as `"max_pool2d"`.
        backward: Whether this is its backward.
        shape: The shape of the input, or of the incoming gradient.
        kernels: Those that served it, such as `"select.fixed/avx2"`; none if torch did.
        reason: Why torch served it, or `""`.
    """

    name: str
    backward: bool
    shape: tuple[int, ...]
    kernels: tuple[str, ...]
    reason: str


class Explanation(list[Call]):
    """The calls that `explain` saw, in their order. Print it for a table.

    Attributes:
        remarks: The edits that would help, and the libraries' functions that poolgrad does not
            recognise.
    """

    remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "\n".join([self._table(), *[""] * bool(self.remarks), *self.remarks])

    def _table(self) -> str:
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
    if event.name.startswith("poolgrad::"):
        return _notes.NO_VALUES
    # Where install() declines, its note follows that of the route that it asked.
    notes = [note for inner in _within(event) if (note := _notes.read(inner.name))]
    if notes:
        return notes[-1].reason
    if "backward" in event.name:
        return "it ran the forward"
    if "unpool" in event.name or "fractional" in event.name:
        return "only override() and convert() route it to poolgrad"
    if _is_over_channels(event):
        return f"{_scope.NOT_INSTALLED[_scope.OPS]}, and only on the CPU"
    return _scope.NOT_INSTALLED[_scope.POOLS if _TORCHS.fullmatch(event.name) else _scope.OPS]


def _is_over_channels(event: Any) -> bool:
    if event.name not in ("aten::argmax", "aten::max") or len(event.concrete_inputs) != 3:
        return False
    return _channels.is_over_channels(event.input_shapes[0], event.concrete_inputs[1])


def _is_a_call(event: Any) -> bool:
    if event.name.startswith("poolgrad::") or _notes.read(event.name) or _is_over_channels(event):
        return True
    return bool(_TORCHS.fullmatch(event.name) or _TORCHVISIONS.fullmatch(event.name))


def _forward(events: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """The name and the input's shape of each outermost op or call."""
    for event in events:
        if note := _notes.read(event.name):
            yield note.name, note.shape
        elif event.name.startswith("aten::") and event.input_shapes:
            yield event.name, event.input_shapes[0]
        elif not event.name.startswith(_BACKWARD):
            yield from _forward(event.cpu_children)


def _calls(events: Iterable[Any], makers: dict[_Node, str], node: _Node | None) -> Iterator[Call]:
    """`makers` names the call that made each of autograd's nodes, and `node` is being run."""
    for event in events:
        note, is_op = _notes.read(event.name), event.name.startswith("poolgrad::")
        if not _is_a_call(event):
            runs_a_node = event.name.startswith(_BACKWARD)
            inner = (event.fwd_thread, event.sequence_nr) if runs_a_node else node
            yield from _calls(event.cpu_children, makers, inner)
            continue
        name = note.name if note else event.name.removeprefix("aten::")
        if match := _TORCHVISIONS.fullmatch(name):
            name = "".join(match.groups(""))
        # A checkpoint's recomputation is a forward, though a node runs it.
        backward = node is not None and (is_op or "backward" in name)
        if backward and node in makers:
            name = makers[node]
        numbered = [e for e in _within(event) if e.sequence_nr >= 0]
        makers.update(((e.thread, e.sequence_nr), name) for e in numbered)
        shape = note.shape if note else event.input_shapes[0]
        known = {*_C.kernels(False), *(_C.kernels(True) if _native.HAS_CUDA else [])}
        kernels = tuple(_kernels(event, known))
        reason = "" if kernels else _reason(event)
        yield Call(name.removesuffix("_backward"), backward, tuple(shape), kernels, reason)


def _must_free(nodes: list[Any], made_here: range) -> bool:
    """Some nodes may be the caller's, so the graph is kept. But a compiled one may refuse that."""
    inner = [node for node in nodes if not hasattr(node, "variable")]
    compiled = any(node.name() == "CompiledFunctionBackward" for node in inner)
    return compiled and all(_torch_private.sequence_number(node) in made_here for node in inner)


def _differentiate(outputs: Any, made_here: range) -> None:
    """Runs the backward to every leaf, and leaves no `.grad` there."""
    roots = [output for output in _isolation.tensors(outputs) if output.requires_grad]
    nodes = _isolation.graph_of(roots)
    if leaves := [GradientEdge(node, 0) for node in nodes if hasattr(node, "variable")]:
        grads, keep = [root.detach() for root in roots], not _must_free(nodes, made_here)
        torch.autograd.grad(roots, leaves, grads, retain_graph=keep, allow_unused=True)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Runs `function(*args, **kwargs)` and its backward, and lists the pooling calls made.

    Those of the libraries that `install` knows are listed too, installed or not. The arguments,
    gradients, modules' buffers and torch's random state are left as they were.

        print(poolgrad.explain(model, images))

    Args:
        function: A module, or any other callable.
        *args: Its arguments.
        **kwargs: Its keyword arguments.

    Returns:
        A list of `Call`s, each with the kernels that served it, or the reason that none did. Its
        `remarks` name the functions of poolgrad that would help, but need an edit.
    """
    if not callable(function):
        raise TypeError(f"explain: function must be callable; got {type(function).__name__}")
    if _torch_private.profiler_is_running():
        raise RuntimeError("explain: it needs torch's profiler, which is already running")
    first_node = _torch_private.next_sequence_number()  # The copies' nodes are ours too.
    args, kwargs = _isolation.own_copy((args, kwargs))
    with (
        _isolation.same_random_numbers(),
        _isolation.same_buffers(function),
        _notes.listening(),
        _install.idle(_scope.LIBRARIES),
        torch.autograd.profiler.profile(record_shapes=True) as profile,
    ):
        outputs = function(*args, **kwargs)
        _differentiate(outputs, range(first_node, _torch_private.next_sequence_number()))
        strangers = sorted(libraries.unrecognised)
    outermost = [event for event in profile.function_events if event.cpu_parent is None]
    explanation = Explanation(_calls(outermost, {}, None))
    explanation.remarks = (
        *dict.fromkeys(_advice.advice(_forward(outermost))),
        *(
            f"{name} is not the code that poolgrad knows, so it is left alone."
            for name in strangers
        ),
    )
    return explanation
