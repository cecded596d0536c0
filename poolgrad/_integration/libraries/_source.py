"""Reads a library's function, tells whether it is code that we know, and compiles it again."""

import ast
import functools
import hashlib
import inspect
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

# The subpackages that hold a library's checks and shims, which vary with the version of torch.
_PLUMBING = ("core", "utils", "utilities")
_IGNORED = ("annotation", "returns", "type_comment", "kind", "ctx")


def definition(function: FunctionType) -> ast.FunctionDef:
    """With the lines and columns that it has in its file."""
    code = function.__code__
    first, whole = code.co_firstlineno, linecache.getlines(code.co_filename, function.__globals__)
    if len(whole) < first:
        raise OSError(f"there is no source for {function.__qualname__}")
    lines = inspect.getblock(whole[first - 1 :])
    indented = lines[0].startswith((" ", "\t"))
    top = ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + "".join(lines)).body[0]
    node = top.body[0] if isinstance(top, ast.If) else top
    if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
        raise OSError(f"{function.__qualname__} is not where its code says")
    return node


def compiled(node: ast.FunctionDef, like: CodeType) -> CodeType:
    """The function's code. It keeps its place in the file, so TorchScript reads the original."""
    module = ast.fix_missing_locations(ast.Module([node], []))
    constants = compile(module, like.co_filename, "exec", dont_inherit=True).co_consts
    code = next(c for c in constants if isinstance(c, CodeType) and c.co_name == node.name)
    names = {"co_qualname": like.co_qualname} if hasattr(like, "co_qualname") else {}
    return code.replace(**names)  # type: ignore[arg-type]


def _words(node: Any) -> Iterator[str]:
    """The same on every version of Python, and whatever the comments, docstrings and layout."""
    if isinstance(node, list):
        for entry in node:
            yield from _words(entry)
    elif not isinstance(node, ast.AST):
        yield repr(node)
    elif isinstance(node, ast.JoinedStr):  # a message
        yield "text"
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        yield f"({type(node).__name__}"
        for name, value in ast.iter_fields(node):
            if name not in _IGNORED and value is not None and value != []:
                yield from (name, *_words(value))
        yield ")"


@functools.cache
def _read(function: FunctionType) -> tuple[list[str], list[str]]:
    """Its words, and the names that it uses."""
    node = definition(function)
    names = {n.id for line in node.body for n in ast.walk(line) if isinstance(n, ast.Name)}
    return list(_words([node.args, node.body])), sorted(names)


class Identity(NamedTuple):
    fingerprint: str
    bindings: list[tuple[dict[str, Any], str, Any]]  # each global that is called, and its value


def identify(function: FunctionType, helpers: bool) -> Identity:
    """By its source. With `helpers`, also by that of the library's functions that it reaches."""
    package = function.__globals__["__name__"].partition(".")[0]
    functions, words, bindings = [function], [], []
    for current in functions:
        own, names = _read(current)
        words += own
        for name in names if helpers else ():
            value = current.__globals__.get(name)
            if isinstance(value, type):
                words.append(f"{value.__module__.partition('.')[0]}.{value.__name__}")
            elif isinstance(value, FunctionType):
                home, subpackage = f"{value.__globals__.get('__name__')}.".split(".")[:2]
                if home == package and subpackage not in _PLUMBING and value not in functions:
                    functions.append(value)
            if callable(value):
                bindings.append((current.__globals__, name, value))
    return Identity(hashlib.sha256(" ".join(words).encode()).hexdigest()[:10], bindings)
