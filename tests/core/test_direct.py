"""Plain tensors go around the dispatcher. Whatever it would have done to others still happens."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support import python
from support.operations import OPERATIONS, distinct
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import poolgrad.functional as P
from poolgrad import losses
from poolgrad._core import _native

pytestmark = pytest.mark.core

pools = pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
in_cpp = pytest.mark.skipif(not _native.EAGER, reason="poolgrad was built with another torch")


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


@in_cpp
@pools
def test_a_plain_step_never_enters_the_dispatcher_or_a_function(x, name, monkeypatch):
    def step(module):
        y = getattr(module, name)(torch.nn.Parameter(x.detach()), 2)
        with torch.inference_mode():
            inferred = getattr(module, name)(x * 2, 2)
        return y, inferred, torch.autograd.grad(getattr(module, name)(x, 2), x, y.detach())

    expected = step(F)
    monkeypatch.delattr(torch._ops.OpOverload, "__call__")
    monkeypatch.delattr(torch.autograd.Function, "apply")
    torch.testing.assert_close(step(P), expected)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_both_routes_give_the_same_bits(real_device, operation):
    x = distinct(operation.shape, real_device, torch.float32)

    def step():
        y = operation.call(x)
        grad = y.detach().requires_grad_()
        (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
        return y, dx, *torch.autograd.grad(dx, grad, x)

    with DispatchRecorder():
        dispatched = step()
    for ours, theirs in zip(step(), dispatched, strict=True):
        assert torch.equal(ours, theirs)
        assert ours.stride() == theirs.stride()


class Blocked(torch.autograd.Function):
    """Passes an undefined gradient back."""

    forward = staticmethod(lambda ctx, y: y.clone())
    backward = staticmethod(lambda ctx, grad: None)


@pytest.mark.parametrize("route", [nullcontext, DispatchRecorder], ids=["plain", "dispatched"])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "gather_indices", "scatter_indices"])
def test_an_undefined_gradient_stays_undefined_at_each_order(real_device, name, route):
    x = distinct(OPERATIONS[name].shape, real_device)
    with route():
        y = OPERATIONS[name].call(x)
        grad = y.detach().requires_grad_()
        (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
        for result, source in ((dx, grad), (y, x)):
            (slope,) = torch.autograd.grad(Blocked.apply(result).sum(), source, allow_unused=True)
            assert slope is None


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
    names = [event.name for event in profile.function_events if event.name.startswith("poolgrad")]
    if _native.EAGER:
        assert names == ["poolgrad::select", "poolgrad::scatter"]
    else:  # Each passes the dispatcher above autograd, and again below.
        assert names == ["poolgrad::select_values", "poolgrad::select", *["poolgrad::scatter"] * 2]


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


@pools
def test_a_mode_that_starts_after_the_forward_sees_the_backward(x, name):
    y = getattr(P, name)(x, 2)
    with DispatchRecorder() as mode:
        ours = torch.autograd.grad(y, x, y.detach())
    assert mode.ops == ["scatter" if name == "max_pool2d" else "resample"]
    torch.testing.assert_close(ours, torch.autograd.grad(getattr(F, name)(x, 2), x, y.detach()))


@pools
def test_a_batch_of_gradients_follows_a_plain_forward(x, name):
    def jacobian(module):
        y = getattr(module, name)(x, 2)
        basis = torch.eye(y.numel(), dtype=y.dtype, device=y.device).view(-1, *y.shape)
        return torch.func.vmap(lambda row: torch.autograd.grad(y, x, row))(basis)

    torch.testing.assert_close(jacobian(P), jacobian(F))


@pytest.mark.parametrize("route", [nullcontext, DispatchRecorder], ids=["plain", "dispatched"])
def test_compiled_autograd_follows_either_forward(x, route):
    def gradient(module, kernel):
        with route():
            y = module.interpolate(x, scale_factor=2.5, mode="bilinear")
            y = module.max_pool2d(y, kernel, 2)
            y = module.max_unpool2d(*module.max_pool2d(y, 2, return_indices=True), 2)
            loss = module.avg_pool2d(y, 2).square().sum()
        with torch._dynamo.compiled_autograd._enable(compiler) if module is P else nullcontext():
            return torch.autograd.grad(loss, x)

    torch.compiler.reset()
    compiler = torch.compile(backend="aot_eager", fullgraph=True)
    for kernel in (3, 4):  # The shapes are the same, so only the windows tell the graphs apart.
        torch.testing.assert_close(gradient(P, kernel), gradient(F, kernel))


@pytest.mark.parametrize("route", [nullcontext, DispatchRecorder], ids=["plain", "dispatched"])
def test_compiled_autograd_follows_the_other_families(x, route):
    row = torch.rand(3, dtype=x.dtype, device=x.device, requires_grad=True)
    target = torch.ones(1, 8, 8, dtype=torch.int64, device=x.device)

    def loss():
        with route():
            y = P.weighted_pool(P.median_pool2d(x, 3, 1, 1), row, padding="same")
            mean = P.masked_pool(y, [[True, False]], "mean").sum()
            return P.interpolate_cross_entropy(y, target) + losses.ssim(y, x, kernel_size=3) + mean

    expected, again = torch.autograd.grad(loss(), (x, row)), loss()
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(
        torch.compile(backend="aot_eager", fullgraph=True)
    ):
        torch.testing.assert_close(torch.autograd.grad(again, (x, row)), expected)


def test_a_strided_input_gets_its_gradient_once(x):
    """The op copies it, which autograd must not record."""
    ours, theirs = [
        torch.autograd.grad(m.max_pool2d(x.transpose(2, 3), 2).square().sum(), x) for m in (P, F)
    ]
    torch.testing.assert_close(ours, theirs)


def test_the_code_is_freed_by_the_backward(x):
    y = P.max_pool2d(x, 2).sum()
    y.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()


def test_indices_that_changed_are_noticed(x):
    indices = torch.zeros(1, 2, 1, 1, dtype=torch.int64, device=x.device)
    y = P.gather_indices(x, indices)
    indices += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pools
def test_a_result_can_be_changed_in_place(x, name):
    ours, theirs = [
        torch.autograd.grad(getattr(m, name)(x, 2).mul_(3).sigmoid_().sum(), x) for m in (P, F)
    ]
    torch.testing.assert_close(ours, theirs)


def test_an_error_in_a_hook_keeps_its_type(x):
    def refuse(_):
        raise KeyError("offloaded")

    with torch.autograd.graph.saved_tensors_hooks(refuse, lambda t: t), pytest.raises(KeyError):
        P.max_pool2d(x, 2)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, refuse):
        y = P.max_pool2d(x, 2)
    with pytest.raises(KeyError):
        y.sum().backward()


def test_the_library_of_another_torch_is_left_alone():
    result = python("""
import torch
torch.version.git_version = "0" * 40
import poolgrad
x = torch.tensor([[[1.0, 3, 2, 0]]], requires_grad=True)
poolgrad.MaxPool1d(2)(x).sum().backward()
print(poolgrad._core._native.describe(), x.grad.flatten().tolist())
""")
    assert "Python autograd [0.0, 1.0, 1.0, 0.0]" in result.stdout, result.stderr
