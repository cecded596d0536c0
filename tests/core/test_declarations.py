"""An op is declared once, and the declaration serves Python and C++ alike."""

import pytest
import torch
from support import saved_bytes
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import poolgrad.functional as P
from poolgrad import losses, morphology
from poolgrad._core import _native, _op

pytestmark = pytest.mark.core


class Dispatched(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def test_every_op_is_declared():
    names = [name.split("::") for name in torch._C._dispatch_get_all_op_names()]
    defined = {name for space, name in names if space == "poolgrad"}
    assert defined - set(_op.OPS) == {"relu_pack_in_place"}  # It alone changes its argument.


@pytest.mark.skipif(not _native.EAGER, reason="poolgrad was built with another torch")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: P.median_pool2d(x, 3),
        lambda x: P.gaussian_blur(x, 3),
        lambda x: losses.ssim(x, x.detach().cos(), kernel_size=3),
        lambda x: P.interpolate_cross_entropy(x, torch.ones(1, 8, 8).long(), "bilinear"),
        lambda x: P.masked_pool(x, torch.tensor([[True, False]]), "mean"),
        lambda x: morphology.dilation(x, morphology.disk(1)),
        lambda x: morphology.soft_skeleton(x, 1),
        lambda x: P.roi_align(x, torch.tensor([[0.0, 0, 0, 3, 3]]), 2),
    ],
)
def test_every_familys_plain_step_needs_no_function_in_python(call, monkeypatch):
    x = torch.rand(1, 2, 4, 4, requires_grad=True)
    with Dispatched():
        expected = torch.autograd.grad(call(x).sum(), x)
    monkeypatch.delattr(torch.autograd.Function, "apply")
    torch.testing.assert_close(torch.autograd.grad(call(x).sum(), x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.enable_grad, Dispatched], ids=["plain", "dispatched"])
def test_only_what_a_needed_term_reads_is_saved(mode):
    x, row = torch.rand(1, 2, 50, requires_grad=True), torch.rand(3)
    with mode():
        assert saved_bytes(lambda: P.weighted_pool(x, row)) == row.nbytes
        row.requires_grad_()
        assert saved_bytes(lambda: P.weighted_pool(x, row)) == row.nbytes + x.nbytes


@pytest.mark.parametrize("trains", [False, True])
def test_a_similarity_follows_a_tangent_that_a_compiled_graph_made(trains):
    def tangent(x):
        with forward_ad.dual_level():
            value = losses.ssim(forward_ad.make_dual(x, x.cos()), x.sin(), kernel_size=3)
            return forward_ad.unpack_dual(value).tangent

    x = torch.rand(1, 1, 4, 4, requires_grad=trains)
    assert tangent(x) != 0
    torch.testing.assert_close(
        torch.compile(tangent, backend="eager", fullgraph=True)(x), tangent(x)
    )
