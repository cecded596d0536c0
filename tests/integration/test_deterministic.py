"""In deterministic mode, torch keeps some calls on a GPU from ATen's ops. install() serves them."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import GPU
from support import channels_last
from support.routes import as_if_on_cuda, our_ops, step
from torch._decomp import decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import poolgrad
from poolgrad._integration import _scope

pytestmark = pytest.mark.core


@pytest.fixture(params=["as if on cuda", *GPU])
def gpu(request):
    torch.use_deterministic_algorithms(True)
    with contextlib.nullcontext() if request.param == "cuda" else as_if_on_cuda():
        yield torch.device("cuda" if request.param == "cuda" else "cpu")
    torch.use_deterministic_algorithms(False)


def bilinear(x):
    return F.interpolate(x, scale_factor=4, mode="bilinear")


# The number of spatial axes, and the call.
CALLS = {
    "bilinear": (2, bilinear),
    "corners": (2, lambda x: F.interpolate(x, (9, np.int64(4)), mode="bilinear", align_corners=1)),
    "trilinear": (3, torch.nn.Upsample(scale_factor=(1, 1.5, 2), mode="trilinear")),
    "max": (3, lambda x: torch.mul(*F.max_pool3d(x, 3, 2, 1, return_indices=True))),
    "max module": (3, lambda x: torch.nn.MaxPool3d((1, 2, 2), None, 0, 1, True, True)(x)[0]),
}


@pytest.mark.parametrize(("channels", "last"), [(3, False), (3, True), (16, True)])
@pytest.mark.parametrize(("rank", "call"), CALLS.values(), ids=CALLS)
def test_the_results_are_the_decompositions(gpu, rank, call, channels, last):
    x = torch.randn(2, channels, *[4, 6, 7][:rank], device=gpu)
    x = channels_last(x, rank) if last else x
    expected = step(call, x)
    with poolgrad.install():
        assert sum(our_ops(lambda: step(call, x)).values()) >= 2
        got = step(call, x)
    assert not our_ops(lambda: step(call, x))
    for ours, theirs in zip(got, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5 * theirs.abs().max().item())
    if gpu.type == "cuda" or channels >= 16 or not last:  # Torch asks for the real device here.
        assert got[0].stride() == expected[0].stride()
    calls_the_op = rank == 3 and not hasattr(decompositions, "max_pool3d_with_indices")  # in 2.11
    assert (
        got[0].is_contiguous()
        or channels >= 16
        or (calls_the_op and got[0].stride() == expected[0].stride())
    )


def test_autocast_keeps_the_dtype_as_in_torch(gpu, monkeypatch):
    x = torch.randn(1, 2, 4, 4, device=gpu).bfloat16()
    if gpu.type == "cpu":  # whose autocast then stands for CUDA's
        cast = poolgrad._core._inputs.autocast_to_float32
        monkeypatch.setattr("poolgrad._core._inputs.autocast_to_float32", lambda x, _: cast(x))
    with torch.autocast(gpu.type, torch.bfloat16):
        expected = bilinear(x)
        with poolgrad.install():
            assert our_ops(lambda: bilinear(x))
            torch.testing.assert_close(bilinear(x), expected, rtol=0.01, atol=0.01)


def test_what_is_torchs_stays_with_torch(gpu):
    x = torch.randn(1, 2, 4, 4, 4, device=gpu)
    before = dict(vars(decompositions))
    graphs = [make_fx(bilinear, pre_dispatch=early)(x[0]).code for early in (False, True)]
    with poolgrad.install():
        assert [make_fx(bilinear, pre_dispatch=e)(x[0]).code for e in (False, True)] == graphs
        assert not our_ops(lambda: bilinear(x[0].double()))
        with pytest.raises(TypeError):
            F.max_pool3d(x, 2, padding="same", return_indices=True)
    assert vars(decompositions) == before


def test_a_checkpoint_recomputes_on_the_same_kernels(gpu):
    x = torch.randn(1, 2, 4, 4, device=gpu, requires_grad=True)
    with poolgrad.install():
        y = checkpoint(lambda x: bilinear(x.sin()).square(), x, use_reentrant=False)
    expected = torch.autograd.grad(bilinear(x.sin()).square().sum(), x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected, rtol=1e-4, atol=1e-4)


def test_explain_names_them(gpu):
    x = torch.randn(1, 2, 4, 4, device=gpu, requires_grad=True)
    with poolgrad.install():
        calls = poolgrad.explain(lambda x: (bilinear(x), bilinear(x.double())), x)
    assert [(call.name, call.backward, bool(call.kernels)) for call in calls] == [
        ("interpolate", False, True),
        ("interpolate", False, False),
        ("interpolate", True, True),
    ]
    assert "leaves torch.float64 to torch" in calls[1].reason


@pytest.mark.parametrize(("rank", "call"), CALLS.values(), ids=CALLS)
def test_a_call_that_inductors_pass_has_marked_is_traced_as_our_op(gpu, rank, call):
    x = torch.randn(2, 3, *[4, 6, 7][:rank], device=gpu)
    with poolgrad.install(), _scope.compiling():
        graph = make_fx(lambda x: call(x), tracing_mode="symbolic")(x)
    assert "poolgrad" in graph.code
    torch.testing.assert_close(graph(x), call(x))


def test_a_compiled_function_has_one_graph(gpu):
    x = torch.randn(1, 2, 4, 4, device=gpu)
    torch.compiler.reset()
    with poolgrad.install():
        compiled = torch.compile(lambda x: bilinear(x), backend="eager", fullgraph=True)
        torch.testing.assert_close(compiled(x), bilinear(x))
