"""A checkpoint's recomputation runs the kernels that its forward ran, wherever contexts end."""

import itertools
import sys
from contextlib import nullcontext

import pytest
import torch
from support.routes import our_ops, step
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import poolgrad
from poolgrad._core import _torch_private

X = torch.randn(2, 4, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=[poolgrad.install, poolgrad.override], ids=["install", "override"])
def context(request):
    return request.param


@pytest.fixture(params=[nn.AvgPool2d, nn.MaxPool2d], ids=["average", "max"])
def block(request):
    return nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), request.param(3, 1, 1), nn.ReLU())


def checkpointed(function, **options):
    return lambda x: checkpoint(function, x, **{"use_reentrant": False, **options})


def gradient(function, forward, backward):
    """The input's gradient, and the number of our ops that the backward ran."""
    x = X.clone().requires_grad_()
    with forward():
        loss = function(x).square().sum()
    with backward():
        ops = our_ops(loss.backward)
    return x.grad, sum(ops.get(op, 0) for op in ("select", "scatter", "resample"))


@pytest.mark.core
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("around", ["forward", "backward", "both"])
def test_the_context_may_hold_for_either_pass(context, block, around, reentrant):
    forward = nullcontext if around == "backward" else context
    backward = nullcontext if around == "forward" else context
    grad, ours = gradient(checkpointed(block, use_reentrant=reentrant), forward, backward)
    torch.testing.assert_close(grad, step(block, X)[1])
    if not reentrant:
        assert ours == (0 if around == "backward" else 2)
    assert not our_ops(lambda: block(X))


@pytest.mark.core
@pytest.mark.parametrize("outside", [False, True])
def test_the_context_may_cover_part_of_the_function(context, block, outside):
    def function(x):
        x = block(x)
        with context():
            x = block(x)
        return block(x)

    grad, ours = gradient(checkpointed(function), context if outside else nullcontext, nullcontext)
    torch.testing.assert_close(grad, step(lambda x: block(block(block(x))), X)[1])
    assert ours == (6 if outside else 2)


@pytest.mark.core
def test_nested_checkpoints_and_a_second_derivative(context, block):
    def penalty(function, context):
        x = X.clone().requires_grad_()
        with context():
            y = function(x)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    nested = checkpointed(lambda x: block(checkpointed(block)(block(x))))
    expected = penalty(lambda x: block(block(block(x))), nullcontext)
    torch.testing.assert_close(penalty(nested, context), expected)


@pytest.mark.parametrize("counted", ["forward", "backward"])
def test_a_dispatch_mode_may_watch_one_pass(context, block, counted):
    def counter(name):
        return lambda: FlopCounterMode(display=False) if name == counted else nullcontext()

    with context():
        grad, _ = gradient(checkpointed(block), counter("forward"), counter("backward"))
    torch.testing.assert_close(grad, step(block, X)[1])


def test_selective_checkpointing(context, block):
    def contexts():
        return create_selective_checkpoint_contexts([torch.ops.aten.convolution.default])

    grad, _ = gradient(checkpointed(block, context_fn=contexts), context, nullcontext)
    torch.testing.assert_close(grad, step(block, X)[1])


def _renamed_hook(monkeypatch, name):
    module = sys.modules[checkpoint.__module__]

    class Renamed(getattr(module, name)):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.pack_hook.__module__ = "torch.utils._elsewhere"

    monkeypatch.setattr(module, name, Renamed)


CHANGES_OF_TORCH = {
    "moved hook": lambda patch: _renamed_hook(patch, "_checkpoint_hook"),
    "later release": lambda patch: patch.setattr(torch, "__version__", "2.99.0"),
    "no way to ask": lambda patch: patch.setattr(_torch_private, "pack_hook", lambda: None.hooks),
}


@pytest.mark.core
@pytest.mark.parametrize("around", ["forward", "backward", "both", "inside"])
@pytest.mark.parametrize("change", CHANGES_OF_TORCH.values(), ids=CHANGES_OF_TORCH)
def test_a_checkpoint_that_is_not_known_stays_with_torch(
    monkeypatch, context, block, change, around
):
    def where(*places):
        return context if around in places else nullcontext

    def function(x):
        with where("inside")():
            return block(x)

    expected = step(block, X)[1]
    checkpointed(block)(X)  # Torch's lazy imports read its version.
    change(monkeypatch)
    passes = where("forward", "both"), where("backward", "both")
    grad, ours = gradient(checkpointed(function), *passes)
    assert torch.equal(grad, expected)
    assert ours == 0


@pytest.mark.core
def test_a_known_forward_is_repeated_whatever_the_recomputations_hook(monkeypatch, context, block):
    _renamed_hook(monkeypatch, "_recomputation_hook")
    grad, ours = gradient(checkpointed(block), context, nullcontext)
    torch.testing.assert_close(grad, step(block, X)[1])
    assert ours == 2


@pytest.mark.core
def test_another_librarys_checkpoint_stays_with_torch(context, block):
    def recomputed(x):
        places, saved = itertools.count(), []

        def unpack(place):
            if not saved:
                with torch.enable_grad(), saved_tensors_hooks(saved.append, lambda _: None):
                    block(x)
            return saved[place]

        with saved_tensors_hooks(lambda _: next(places), unpack):
            return block(x)

    for passes in [(context, nullcontext), (nullcontext, context)]:
        assert torch.equal(gradient(recomputed, *passes)[0], step(block, X)[1])


@pytest.mark.core
def test_tensors_saved_on_the_cpu_are_no_checkpoint(context, block):
    with context(), torch.autograd.graph.save_on_cpu():
        assert our_ops(lambda: block(X))


@pytest.mark.parametrize("compiled", ["function", "checkpoint"])
@pytest.mark.extended
def test_compiled_code(context, block, compiled):
    torch.compiler.reset()
    if compiled == "function":
        function = checkpointed(torch.compile(block, backend="aot_eager"))
    else:
        function = torch.compile(checkpointed(block), backend="aot_eager")
    torch.testing.assert_close(gradient(function, context, nullcontext)[0], step(block, X)[1])


@pytest.mark.extended
def test_timms_checkpointing(context):
    model = pytest.importorskip("timm").create_model("resnet10t").eval()
    x = torch.randn(1, 3, 32, 32)
    expected = step(model, x)
    model.set_grad_checkpointing()
    with context():
        torch.testing.assert_close(step(model, x), expected)
