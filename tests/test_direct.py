"""Plain tensors go around the dispatcher. Whatever it would have done to others still happens."""

import pytest
import torch
import torch.nn.functional as F
from operations import OPERATIONS, distinct
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import poolgrad.functional as P

pytestmark = pytest.mark.core

pools = pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])


@pytest.fixture
def x(real_device):
    return distinct((1, 2, 4, 4), real_device)


class Recorder:
    def __init__(self):
        super().__init__()
        self.ops = []

    def record(self, function, types, args=(), kwargs=None):
        if str(function).startswith("poolgrad."):
            self.ops.append(str(function).split(".")[1])
        return function(*args, **kwargs or {})


class DispatchRecorder(Recorder, TorchDispatchMode):
    __torch_dispatch__ = Recorder.record


class FunctionRecorder(Recorder, TorchFunctionMode):
    __torch_function__ = Recorder.record


class Tagged(torch.Tensor):
    pass


@pytest.mark.skipif(torch.__version__ < "2.14", reason="older stable ABIs take no Python tensors")
@pools
def test_a_plain_step_never_enters_the_dispatcher(x, name, monkeypatch):
    def step(module):
        y = getattr(module, name)(torch.nn.Parameter(x.detach()), 2)
        with torch.inference_mode():
            inferred = getattr(module, name)(x * 2, 2)
        return y, inferred, torch.autograd.grad(getattr(module, name)(x, 2), x, y.detach())

    expected = step(F)
    monkeypatch.delattr(torch._ops.OpOverload, "__call__")
    torch.testing.assert_close(step(P), expected)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_both_routes_give_the_same_bits(real_device, operation):
    x = distinct(operation.shape, real_device, torch.float32)

    def step():
        y = operation.call(x)
        return y, *torch.autograd.grad(y, x, y.detach())

    with DispatchRecorder():
        dispatched = step()
    for ours, theirs in zip(step(), dispatched, strict=True):
        assert torch.equal(ours, theirs)
        assert ours.stride() == theirs.stride()


def test_a_dispatch_mode_sees_forward_and_backward(x):
    with DispatchRecorder() as mode:
        torch.autograd.grad(P.avg_pool2d(P.max_pool2d(x, 2), 2).sum(), x)
    assert mode.ops == ["select", "resample", "resample", "scatter"]


def test_a_function_mode_sees_the_op(x):
    with FunctionRecorder() as mode:
        P.avg_pool2d(x, 2)
    assert mode.ops == ["resample"]


def test_the_profiler_sees_each_op_once(x):
    with torch.autograd.profiler.profile() as profile:
        torch.autograd.grad(P.max_pool2d(x, 2).sum(), x)
    names = [event.name for event in profile.function_events if "poolgrad" in event.name]
    assert names == ["poolgrad::select", "poolgrad::scatter"]


@pools
def test_a_lazy_negation_is_resolved(x, name):
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    ours, theirs = getattr(P, name)(negated, 2), getattr(F, name)(-x, 2)
    torch.testing.assert_close(ours, theirs)
    grad = negated.detach()[..., :2, :2]
    torch.testing.assert_close(*[torch.autograd.grad(y, x, grad) for y in (ours, theirs)])


def test_either_tensor_can_take_the_call(x):
    indices = torch.tensor([[[[1, 2]], [[3, 0]]]], device=x.device)
    assert type(P.gather_indices(x.as_subclass(Tagged), indices)) is Tagged
    assert type(P.gather_indices(x, indices.as_subclass(Tagged))) is Tagged
    negated = torch._neg_view(-indices)
    assert torch.equal(P.gather_indices(x, negated), P.gather_indices(x, indices))


@pools
def test_a_gradient_keeps_its_tangent_without_a_graph(x, name):
    def tangent(module):
        y = getattr(module, name)(x, 2)
        with forward_ad.dual_level():
            (dx,) = torch.autograd.grad(y, x, forward_ad.make_dual(y.detach(), y.detach().cos()))
            return forward_ad.unpack_dual(dx).tangent

    expected = torch.autograd.grad(y := getattr(F, name)(x, 2), x, y.detach().cos())[0]
    torch.testing.assert_close(tangent(P), expected)
