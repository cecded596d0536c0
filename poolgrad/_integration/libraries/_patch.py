"""Changes the code of a library's function in place, where that code is known.

The function stays the same object. So a name that was imported earlier is patched too, and pickles
still find it. Its own statements stay, and run for every call that is not ours.
"""

import ast
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from tokenize import TokenError
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from poolgrad._core import _notes, _torch_private
from poolgrad._integration import _imports, _scope
from poolgrad._integration._scope import Route
from poolgrad._integration.libraries import _source

_Route = TypeVar("_Route", bound=Route)

PATCHES: dict[str, "Patch"] = {}
unrecognised: set[str] = set()  # the imported functions that no patch was written for


class _Thread(threading.local):
    listener: Callable[..., None] | None = None


_thread = _Thread()


@contextlib.contextmanager
def recording(listener: Callable[..., None]) -> Iterator[None]:
    """Calls `listener(name, function, (args, kwargs))` for each call served on this thread."""
    _thread.listener = listener
    try:
        yield
    finally:
        _thread.listener = None


class Patch:
    """For the function at `module:name`, while its source has one of these fingerprints."""

    part = _scope.LIBRARIES
    helpers = True  # whether the functions that it calls must be known too
    subclass = ""  # the name of a class of tensors that its route deals with

    def __init__(self, place: str, fingerprints: str) -> None:
        self.place, self.fingerprints = place, fingerprints.split()
        self.module, _, self.name = place.partition(":")
        self.label = f"{self.module.partition('.')[0]}.{self.name}"
        self._codes: dict[CodeType, CodeType] = {}
        PATCHES[place] = self

    def edit(self, node: ast.FunctionDef) -> None:
        raise NotImplementedError

    def find(self, module: ModuleType) -> Any:
        """The function itself, beneath its decorators."""
        found: Any = module
        for name in self.name.split("."):
            found = getattr(found, name, None)
        return inspect.unwrap(found)

    def _recognises(self, function: Any) -> bool:
        if not isinstance(function, FunctionType) or function.__closure__:
            return False
        try:
            self._identity = _source.identify(function, self.helpers)
        except (OSError, SyntaxError, TokenError):  # There is no source, as in a frozen program.
            return False
        return self._identity.fingerprint in self.fingerprints

    def apply(self, stack: contextlib.ExitStack, module: ModuleType) -> None:
        self.function = function = self.find(module)
        if not self._recognises(function):
            unrecognised.add(self.label)
            stack.callback(unrecognised.discard, self.label)
            return
        theirs = function.__code__
        if theirs not in self._codes:  # Compiled graphs stay valid from one install to the next.
            self.edit(node := _source.definition(function))
            self._codes[theirs] = _source.compiled(node, theirs)
        stack.callback(setattr, function, "__code__", theirs)
        function.__code__ = self._codes[theirs]

    def is_intact(self) -> bool:
        """Whether nobody has since put another helper in the place of one that was recognised."""
        return all(names.get(name) is value for names, name, value in self._identity.bindings)

    def _why_not(self, tensors: list[Tensor]) -> str:
        for tensor in tensors:
            if (
                type(tensor) not in (Tensor, nn.Parameter)
                and type(tensor).__name__ != self.subclass
            ):
                return "a tensor subclass is waiting for the library's calls"
            if tensor.layout is not torch.strided or tensor.is_nested or not tensor.numel():
                return "a tensor is empty, or not dense"
            wrapped = torch.func.debug_unwrap(tensor) is not tensor
            if wrapped or forward_ad.unpack_dual(tensor).tangent is not None:
                return "transforms and forward mode keep the library's code"
        return "" if self.is_intact() else "a function that it calls has been replaced"

    def attempt(self, route: Route, again: Callable[..., Any], *args: Any) -> Any:
        """`route(*args)`, or None. `again(*args)` is the whole call, whoever serves it."""
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        if _scope.thread.suspended or not tensors:
            return None

        def checked() -> Any:
            return self._why_not(tensors) or _scope.or_why_not(route, *args)

        with _notes.around(self.label, tensors[0], ""):
            outcome = _scope.outcome(self.part, checked, tensors[0])
            if isinstance(outcome, str):
                with _notes.around(self.label, tensors[0], outcome):
                    return None
        if _thread.listener is not None:
            _thread.listener(self.label, again, (args, {}))
        return outcome


_torch_private.hidden_from_dynamo(Patch.attempt)


def statements(text: str, at: ast.AST) -> list[ast.stmt]:
    """Parsed, and placed where another node is."""
    module = ast.parse(text)
    for node in ast.walk(module):
        ast.copy_location(node, at)
        node.end_lineno, node.end_col_offset = at.lineno, at.col_offset  # type: ignore[attr-defined]
    return module.body


def prepend(node: ast.FunctionDef, text: str) -> None:
    start = int(ast.get_docstring(node) is not None)
    node.body[start:start] = statements(text, node)


class Replacement(Patch):
    """As a decorator, it takes the route that the function is to try before its own statements."""

    def __call__(self, route: _Route) -> _Route:
        self.route: Route = route
        return route

    def concerns_us(self, *args: Any) -> bool:
        """If not, `explain` does not list the call either."""
        return True

    def edit(self, node: ast.FunctionDef) -> None:
        names = ", ".join(argument.arg for argument in node.args.args)
        prepend(
            node,
            f"from {__name__} import serve as _poolgrad\n"
            f"_poolgrad = _poolgrad({self.place!r}, {names})\n"
            "if _poolgrad is not None: return _poolgrad",
        )


def serve(place: str, *args: Any) -> Any:
    """What a patched function calls first. Compilers and exporters get the library's code."""
    if torch.compiler.is_compiling():
        return None
    patch: Any = PATCHES[place]
    return patch.attempt(patch.route, patch.function, *args) if patch.concerns_us(*args) else None


def apply(stack: contextlib.ExitStack, part: str) -> None:
    """Until the stack closes, this part's patches hold in the modules that the program imports."""
    for patch in PATCHES.values():
        if patch.part == part:
            _imports.when_imported(stack, patch.module, functools.partial(patch.apply, stack))
