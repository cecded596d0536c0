"""What the tests of install, override and convert share."""

import collections
import contextlib
from unittest import mock

import torch

import poolgrad
from poolgrad._core import _devices, _notes

ROUTES = ["install", "override", "convert"]


def _is_inside(event, name):
    """A call through the dispatcher may show a second time, inside itself."""
    parent = event.cpu_parent
    return parent is not None and (parent.name == name or _is_inside(parent, name))


def ops_run(run):
    """How often each op runs, on this thread."""
    with torch.autograd.profiler.profile() as profile:
        run()
    return collections.Counter(
        event.name for event in profile.function_events if not _is_inside(event, event.name)
    )


def our_ops(run):
    ops = ops_run(run).items()
    return {op.removeprefix("poolgrad::"): n for op, n in ops if op.startswith("poolgrad::")}


def is_ours(y):
    in_python = type(y.grad_fn).__module__ == "torch.autograd.function"
    return in_python or "poolgrad" in y.grad_fn.name()


def step(function, x):
    """The output and the input's gradient."""
    x = x.detach().requires_grad_()
    y = function(x)
    return y, *torch.autograd.grad(y.square().sum(), x)


@contextlib.contextmanager
def as_if_on_cuda():
    """Python takes CPU tensors for a GPU's, and so gives them CUDA's rules. No plan is cached."""
    torch.overrides.get_overridable_functions()  # Dynamo could not list them under the mock.
    with (
        mock.patch.multiple(torch.Tensor, is_cpu=False, is_cuda=True),
        mock.patch.dict(_devices._faults, {None: ""}),  # the CPU's index
        _notes.listening(),
    ):
        yield


def through(route, module):
    """The module as a function that takes one of the ways in."""
    if route == "convert":
        return poolgrad.convert(module)

    def call(x):
        with getattr(poolgrad, route)():
            return module(x)

    return call
