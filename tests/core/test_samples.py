"""The samples reach everything, and agree with peers that use none of our kernels."""

import inspect
import sys

import pytest
import torch
from support import assert_near
from support.operations import SAMPLES, distinct
from torch.utils._python_dispatch import TorchDispatchMode

from poolgrad import functional, losses, morphology
from poolgrad._core import _kernels, _samples, _selftest


def step(function, x, *operands):
    y = function(x, *operands)
    return (y, *torch.autograd.grad(y.pow(3).sum(), x)) if y.requires_grad else (y.double(),)


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_a_sample_agrees_with_its_fallback_and_with_torch(sample):
    x = distinct(sample.shape)
    for _ in range(3):  # Then there is a plan, which the peers must not use.
        results = step(sample.call, x)
    for peer in filter(None, (sample.fallback, sample.torchs)):
        operands = sample.operands(x)
        with _kernels.recording() as labels:
            answers = step(peer, x, *operands)
        assert labels == []
        for answer, result in zip(answers, results, strict=True):
            assert_near(answer, result)


def test_names_do_not_repeat():
    assert len(SAMPLES) == len(_samples.collect())
    assert len(set(map(str, _selftest.CASES))) == len(_selftest.CASES)


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.add(op.name())
        return op(*args, **kwargs or {})


def test_every_op_is_reached():
    with Ops() as reached:
        for sample in SAMPLES.values():
            x = distinct(sample.shape)
            sample.call(x.detach())
            if (y := sample.call(x)).requires_grad:
                grad = y.detach().requires_grad_()
                (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
                torch.autograd.grad(dx, grad, x)
                step(sample.call, x)
    ours = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("poolgrad::")}
    # Only a GPU needs the first. The others run inside other ops, where no mode sees them.
    unseen = ["constant", "resize_binary", "deform_sample", "deform_spread", "deform_dots"]
    assert ours - reached.names == {f"poolgrad::{name}" for name in unseen}


def test_every_public_function_is_reached():
    public = [getattr(m, name) for m in (functional, losses, morphology) for name in m.__all__]
    unreached = {inspect.unwrap(f).__code__: f.__name__ for f in public if not inspect.isclass(f)}
    previous = sys.getprofile()
    sys.setprofile(lambda frame, *_: unreached.pop(frame.f_code, None))
    try:
        with torch.overrides.BaseTorchFunctionMode():  # A cached plan would skip the function.
            for sample in SAMPLES.values():
                sample.call(distinct(sample.shape))
    finally:
        sys.setprofile(previous)
    assert list(unreached.values()) == []
