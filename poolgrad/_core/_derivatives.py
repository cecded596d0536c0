"""An op's derivatives, as data. One description serves both modes, and both Python and C++.

A derivative is a sum of *terms*. A term calls an op or a function on a *seed*, and adds what comes
back to a *target*. In the backward, the seed is the gradient of a result and the target is an
argument; in forward mode, the seed is the tangent of an argument and the target is a result. The
callee's other parameters are filled by name, from the op's arguments and results. Only those that
a needed term reads are saved. Terms call ops that have terms, so every order follows.

A rule's Function runs only as its op's Autograd kernel. The usual routes give wrong numbers without
an error: see tests/core/test_silent_failures.py. Plain tensors in reverse mode take a shorter way,
csrc/torch/eager/op.h, to the same results.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from poolgrad._core import _torch_private

_CONSTANT, _NOT, _SIZE, _NEEDED = range(4)  # as in op.h


class Extra(NamedTuple):
    """An operand that is no argument or result, but may be made of the one at `place`."""

    kind: int
    place: Any  # a name, until the rule is resolved
    value: Any = 0


class Named(str):
    """An argument or a result, whose name is not that of the parameter which it fills."""


def negated(flag: str) -> Extra:
    return Extra(_NOT, flag)


def size(tensor: str, axis: int) -> Extra:
    return Extra(_SIZE, tensor, axis)


class Term(NamedTuple):
    """Names are separated by spaces, and "result" is the first result's.

    The seeds fill the callee's first parameters, or the one named `at`. Another takes what is
    `given` for it; or if it is called `needs_x`, whether x gets a gradient. A starred one takes the
    op's arguments that are not tensors, or else those whose names are given as "arguments".
    """

    targets: str
    seeds: str
    callee: Any  # None stands for the op itself
    at: str = ""
    given: dict[str, Any] = {}  # noqa: RUF012


def linear(argument: str, adjoint: Any, at: str = "", **given: Any) -> list[Term]:
    """The op is linear in this argument."""
    return [Term(argument, "result", adjoint, at, given), Term("result", argument, None, argument)]


def selecting(argument: str, gather: Any, scatter: Any, **given: Any) -> list[Term]:
    """Near this argument, the op is `gather` with the winners that it found."""
    return [
        Term(argument, "result", scatter, "", given),
        Term("result", argument, gather, "", given),
    ]


def refusing(argument: str, results: str, message: str) -> list[Term]:
    """There is no derivative by this argument."""

    def refuse(seed: Any) -> None:
        raise RuntimeError(message)

    return [Term(argument, results, refuse), Term(results, argument, refuse)]


def added(parts: Iterable[Tensor]) -> Tensor:
    return functools.reduce(torch.add, parts)


def has_tangent(tensor: Tensor) -> bool:
    """It misses one that a compiled graph has made, so an op must have terms for that too."""
    return forward_ad.unpack_dual(tensor).tangent is not None


def is_differentiated(value: Any) -> bool:
    """Whether it is a tensor that autograd records, in either mode."""
    if not isinstance(value, Tensor):
        return False
    return (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value)


@contextlib.contextmanager
def _primals(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """For terms that call torch's ops, which an outer `jvp` would otherwise not see."""
    with _torch_private.forward_ad_enabled():
        yield [forward_ad.unpack_dual(t, level=0).primal for t in tensors]


class Resolved(NamedTuple):
    """A term, by places in the *frame*: the op's arguments, then its results, then the extras."""

    targets: list[int]
    seeds: list[int]
    operands: list[int]  # ~place stands for the seed at that place
    callee: Any


def _parameters(callee: Any) -> dict[str, Any]:
    """With their defaults. A function's `*settings` has its star."""
    if schema := _torch_private.schema_of(getattr(callee, "overload", callee)):
        arguments = schema.arguments
        return {a.name: a.default_value if a.has_default_value() else None for a in arguments}
    parameters = inspect.signature(callee).parameters.values()
    return {"*" * (p.kind == p.VAR_POSITIONAL) + p.name: None for p in parameters}


class Rule:
    """The terms of an op."""

    def __init__(self, op: Any, results: Sequence[str], terms: Iterable[Term]) -> None:
        self.op, self.defaults = op, list(_parameters(op).values())
        self.names, self.first_result = [*_parameters(op), *results], len(self.defaults)
        self.extras: list[Extra] = []
        resolved = list(map(self._resolve, terms))
        self.ends = {place for term in resolved for place in (*term.targets, *term.seeds)}
        self.backward_terms = [term for term in resolved if term.targets[0] < self.first_result]
        self.forward_terms = [term for term in resolved if term.seeds[0] < self.first_result]

    def _place(self, name: str) -> int:
        return self.first_result if name == "result" else self.names.index(name)

    def _operand(self, value: Any) -> int:
        if isinstance(value, Named):
            return self._place(value)
        extra = value if isinstance(value, Extra) else Extra(_CONSTANT, "result", value)
        self.extras.append(extra._replace(place=self._place(extra.place)))
        return len(self.names) + len(self.extras) - 1

    def _resolve(self, term: Term) -> Resolved:
        callee = term.callee or self.op
        parameters = _parameters(callee)
        targets, seeds = [[*map(self._place, names.split())] for names in term[:2]]
        seeded = dict(zip([term.at] if term.at else parameters, seeds, strict=False))
        names = [name for name in parameters if not name.startswith("*")]
        if len(names) < len(parameters):
            settings = [a.name for a in self.op.schema.arguments if "Tensor" not in str(a.type)]
            names += term.given.get("arguments", settings)
        operands = []
        for name in names:
            if name in seeded:
                operands.append(~seeded.pop(name))
            elif name in term.given:
                operands.append(self._operand(term.given[name]))
            elif name.startswith("needs_"):
                operands.append(self._operand(Extra(_NEEDED, name.removeprefix("needs_"))))
            else:
                known = name in self.names or parameters[name] is None
                operands.append(self._operand(Named(name) if known else parameters[name]))
        return Resolved(targets, seeds, operands, callee)

    def function(self) -> type[Function]:
        name = self.op.name.title().replace("_", "")
        methods = {  # Compiled autograd takes no bound method.
            "forward": lambda ctx, *args: self._forward(ctx, *args),
            "backward": lambda ctx, *grads: self._backward(ctx, *grads),
            "jvp": lambda ctx, *tangents: self._jvp(ctx, *tangents),
        }
        return type(name, (Function,), {key: staticmethod(f) for key, f in methods.items()})

    def _frame(self, args: Sequence[Any], outputs: Sequence[Tensor], needed: Sequence[bool]) -> Any:
        frame = [*args, *self.defaults[len(args) :], *outputs]
        for kind, place, value in self.extras:
            if kind == _SIZE:
                value = frame[place].shape[value]
            elif kind != _CONSTANT:
                value = not frame[place] if kind == _NOT else place < len(needed) and needed[place]
            frame.append(value)
        return frame

    def tangent(self, place: int, tangent: Tensor, *args: Any) -> Tensor:
        """Of the first result, for that of one argument. It calls the op again."""
        outputs = self.op(*[arg.detach() if isinstance(arg, Tensor) else arg for arg in args])
        totals = _totals(self.forward_terms, {place: tangent}, self._frame(args, outputs, []))
        return totals[self.first_result]

    def _forward(self, ctx: Any, *args: Any) -> Any:
        results = _torch_private.below_autograd(self.op.overload, *args)
        outputs = results if isinstance(results, tuple) else (results,)
        frame = self._frame(args, outputs, ctx.needs_input_grad)
        needed = set(itertools.compress(itertools.count(), ctx.needs_input_grad))

        def tensors(terms: Iterable[Resolved]) -> list[int]:
            read = {place for term in terms for place in term.operands}
            return [i for i, value in enumerate(frame) if i in read and isinstance(value, Tensor)]

        ctx.terms = [t for t in self.backward_terms if needed.intersection(t.targets)]
        ctx.for_backward, ctx.for_forward = tensors(ctx.terms), tensors(self.forward_terms)
        ctx.save_for_backward(*[frame[place] for place in ctx.for_backward])
        ctx.save_for_forward(*[frame[place] for place in ctx.for_forward])
        ctx.settings = [None if isinstance(value, Tensor) else value for value in frame]
        ctx.results = [(output.shape, output.dtype) for output in outputs]
        ctx.set_materialize_grads(False)
        numbered = enumerate(outputs, self.first_result)
        ctx.mark_non_differentiable(*[t for place, t in numbered if place not in self.ends])
        return results

    def _backward(self, ctx: Any, *grads: Tensor | None) -> Any:
        seeds = dict(enumerate(grads, self.first_result))
        totals = _totals(
            ctx.terms, seeds, _merged(ctx.settings, ctx.for_backward, ctx.saved_tensors)
        )
        return tuple(totals.get(i) if need else None for i, need in enumerate(ctx.needs_input_grad))

    def _jvp(self, ctx: Any, *tangents: Tensor | None) -> Any:
        with _primals(ctx.saved_tensors) as tensors:
            frame = _merged(ctx.settings, ctx.for_forward, tensors)
            totals = _totals(self.forward_terms, dict(enumerate(tangents)), frame)
            like = next(tangent for tangent in tangents if tangent is not None)
            results: list[Tensor | None] = []
            for place, (shape, dtype) in enumerate(ctx.results, self.first_result):
                if place in totals:
                    results.append(totals[place].to(dtype))
                else:  # Torch takes no None for a result that has derivatives.
                    results.append(
                        like.new_zeros(shape, dtype=dtype) if place in self.ends else None
                    )
        return tuple(results) if len(results) > 1 else results[0]


def _merged(settings: list[Any], places: Sequence[int], tensors: Sequence[Tensor]) -> list[Any]:
    saved = dict(zip(places, tensors, strict=True))
    return [saved.get(place, value) for place, value in enumerate(settings)]


def _totals(
    terms: Iterable[Resolved], seeds: dict[int, Any], frame: list[Any]
) -> dict[int, Tensor]:
    """By target. A term whose seeds are all undefined adds nothing."""
    totals: dict[int, Tensor] = {}
    for targets, own, operands, callee in terms:
        if all(seeds.get(place) is None for place in own):
            continue
        parts = callee(*[frame[place] if place >= 0 else seeds.get(~place) for place in operands])
        for place, part in zip(
            targets, parts if isinstance(parts, tuple) else [parts], strict=False
        ):
            if part is not None:
                totals[place] = totals[place] + part if place in totals else part
    return totals
