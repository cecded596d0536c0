"""What the writers of stored files and their tests share.

    PYTHONPATH=<a built checkout of the release> python tests/compat/write_<commit>.py

A folder is written once, by the release that it is named for.
"""

import importlib
import inspect
import json

import torch

PACKAGES = ["", ".functional", ".modules", ".losses", ".morphology"]


def without_paths(program):
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


def step(model, x):
    """The output, its gradient, and the gradient of a penalty on that."""
    x = x.clone().requires_grad_()
    y = model(x)
    (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return [y.detach(), slope.detach(), *torch.autograd.grad(slope.square().sum(), x)]


def outcome(model, inputs):
    """The outputs, and the gradients by the inputs that require them."""
    result = model(*inputs)
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    leaves = [x for x in torch.utils._pytree.tree_leaves(inputs) if getattr(x, "requires_grad", 0)]
    if leaves:
        total = sum(y.sin().sum() for y in outputs if y.requires_grad)
        outputs += torch.autograd.grad(total, leaves)
    return [y.detach() for y in outputs]


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures(packages=PACKAGES):
    return {
        f"{module.__name__}.{name}": parameters(getattr(module, name))
        for module in [importlib.import_module(f"poolgrad{package}") for package in packages]
        for name in module.__all__
        if callable(getattr(module, name))
    }


def write_signatures(folder, packages=PACKAGES):
    pairs = signatures(packages).items()
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in pairs]
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
