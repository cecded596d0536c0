"""Torch's private names, which any release may change, are all in one file."""

import ast
import collections
import re
from pathlib import Path

import pytest
import torch
from torch._decomp import decompositions

import poolgrad

PACKAGE = Path(poolgrad.__file__).parent
PATHS = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "_core/_torch_private.py"})
# Python's own, and a documented argument of fractional pooling.
ALLOWED = {*dir(collections.namedtuple("Tuple", [])), "_random_samples"}


def is_private(name):
    return re.fullmatch(r"_+[A-Za-z]\w*", name) and not name.endswith("__") and name not in ALLOWED


def private_names(*owners):
    return {name for owner in owners for name in dir(owner) if is_private(name)}


MEMBERS = private_names(torch.Tensor, torch.nn.Module(), torch.ops.aten.relu.default)
TORCHS = MEMBERS | private_names(torch, torch._C, torch.nn.modules.module, decompositions)
TORCHS |= {name.partition("::")[2] for name in torch._C._dispatch_get_all_op_names()}
TORCHS -= {"_C", "_backward"}  # The name of our own library, and the ending of many ops.


def defined_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
                yield name


def torchs_in(tree, ours):
    """The line and the text of each use. An attribute is torch's unless the package defines it."""
    imported, prose = set(), set()
    for node in ast.walk(tree):  # Outer nodes come first.
        names = []
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    if path[0] == "torch":
                        imported.add(alias.asname or alias.name.partition(".")[0])
                        names += path
            case ast.Attribute(attr=name) if is_private(name):
                from_torch = ast.unparse(node).partition(".")[0] in imported
                names = [name] if from_torch or name in MEMBERS or name not in ours else []
            case ast.ClassDef(bases=[_, *_]):
                names = MEMBERS & {getattr(member, "name", "") for member in node.body}
            case ast.keyword(arg=name):
                names = TORCHS & {name}
            case ast.Expr(value=ast.Constant()):
                prose.add(node.value)
            case ast.JoinedStr(values=[ast.Constant(value=start), *_]) if is_private(start):
                names = [start] if any(name.startswith(start) for name in TORCHS) else []
            case ast.Constant(value=str(text)) if node not in prose:
                names = [name for name in re.findall(r"\w+", text) if name in TORCHS]
                names += " ".join(re.findall(r"\btorch\.[\w.]+", text)).replace(".", " ").split()
        yield from ((node.lineno, name) for name in names if is_private(name))


@pytest.fixture(scope="module")
def trees():
    return {path: ast.parse(path.read_text()) for path in PATHS}


@pytest.fixture(scope="module")
def ours(trees):
    return {name for tree in trees.values() for name in defined_in(tree)}


def test_no_other_file_uses_one(trees, ours):
    assert [(path, *use) for path, tree in trees.items() for use in torchs_in(tree, ours)] == []


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("import torch._dynamo", "_dynamo"),
        ("from torch._C import DispatchKey", "_C"),
        ("def f():\n    from torch.autograd.function import _SingleLevel", "_SingleLevel"),
        ("import torch\ntorch._C.DispatchKey", "_C"),
        ("import torch.nn.functional as F\nF._run", "_run"),  # Ours has a method of that name.
        ("x._is_view()", "_is_view"),
        ("self._schema = op._schema", "_schema"),
        ("node._in_no_release_yet()", "_in_no_release_yet"),
        ("f._dynamo_marked_constant = True", "_dynamo_marked_constant"),
        ("_torch_private._set_fwd_grad_enabled(True)", "_set_fwd_grad_enabled"),
        ("getattr(module, '_forward_hooks')", "_forward_hooks"),
        ("vars(module).update(_forward_hooks={})", "_forward_hooks"),
        ("sys.modules['torch._inductor.config']", "_inductor"),
        ("getattr(aten, f'_upsample_{mode}2d_aa')", "_upsample_"),
        ("class Pool(Module):\n    def _apply(self, f): ...", "_apply"),
    ],
)
def test_a_planted_use_is_found(ours, code, name):
    tree = ast.parse(code)
    assert {found for _, found in torchs_in(tree, ours | set(defined_in(tree)))} == {name}
