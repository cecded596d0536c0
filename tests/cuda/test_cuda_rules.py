"""Where torch's CUDA kernels give other results than its CPU ones, CUDA tensors get those.

The expected values follow the arithmetic of ATen's CUDA sources. Our rules run on CPU tensors.
"""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._decomp import decompositions
from torch._subclasses import FakeTensorMode

import poolgrad.functional as P
from poolgrad._core import _devices
from poolgrad._families.pools import _fractional, _interpolate, _primitives
from poolgrad._families.pools import _ops as _pool_ops
from poolgrad._integration._strides import with_torch_strides

pytestmark = pytest.mark.core


def as_on_cuda(x, mode, size=None, scale=None, antialias=False):
    plan = _interpolate._plan(x, True, size, scale, mode, None, None, antialias)
    return _primitives.resample(x, *plan)


@pytest.fixture
def fake_cuda():
    with mock.patch.object(_devices, "has_kernels", return_value=True), FakeTensorMode():
        yield lambda *shape, **options: torch.empty(shape, device="cuda", **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_fractional_windows_are_placed_in_float32(dtype):
    samples, last, count = torch.rand(50, 1).to(dtype), 224 - 2, 158
    u, alpha = samples.float().numpy(), np.float32(last) / np.float32(count - 1)
    expected = ((np.arange(count, dtype=np.float32) + u) * alpha).astype(int)
    expected -= (u * alpha).astype(int)
    expected[:, -1] = last
    x = torch.zeros(50, 224, dtype=dtype)  # Each window's first tap wins.
    with mock.patch.object(torch.Tensor, "is_cuda", True), mock.patch.object(_pool_ops, "gather"):
        starts = _fractional._pool_at(x, samples, [224, count, 2, 1, 1, 0, 0], False, True)[1]
    assert starts.tolist() == expected.tolist()


def test_a_cuda_tensor_gets_the_cuda_rules(fake_cuda):
    x = fake_cuda(1, 2, 10, 10, dtype=torch.bfloat16)
    with mock.patch.object(_pool_ops, "fractional", wraps=_pool_ops.fractional) as fractional:
        P.fractional_max_pool2d(x, 2, (5, 4))
    assert fractional.call_args.args[1].dtype == torch.float32
    with mock.patch.object(_primitives, "resample", wraps=_primitives.resample) as resample:
        for input in (x, x.cpu(), x):  # No plan may be cached for the other device.
            P.interpolate(input, scale_factor=2.05)
    filters = [call.args[3] for call in resample.call_args_list]
    assert filters == ["nearest/cuda", "nearest", "nearest/cuda"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("mode", "shift"), [("nearest", 0), ("nearest-exact", 0.5)])
def test_nearest_rounds_in_float32_and_always_takes_the_scale(device, mode, shift, dtype):
    cases = [(2, 41, None), (26, 22, None), (14, 46, None), (2, 98, None), (10, None, 2.05)]
    for n, size, scale in cases:
        ratio = np.float32(1 / scale) if scale else np.float32(n) / np.float32(size)
        places = np.arange(size or int(n * scale), dtype=np.float32) + np.float32(shift)
        expected = np.minimum(np.floor(places * ratio), n - 1).tolist()
        for rank in (1, 2, 3):
            x = torch.arange(n, dtype=dtype, device=device).expand(1, 1, *[2] * (rank - 1), n)
            assert as_on_cuda(x, mode, size, scale).flatten(0, -2)[0].tolist() == expected


@pytest.mark.parametrize(
    ("mode", "rank", "copied"),
    [
        *[("nearest-exact", rank, rank == 2) for rank in (1, 2, 3)],
        ("linear", 1, True),
        ("bilinear", 2, True),
        ("bicubic", 2, True),
        ("trilinear", 3, True),
    ],
)
def test_which_kernels_copy_an_input_that_keeps_every_size(device, mode, rank, copied):
    x = torch.randn(1, 2, *[10] * rank, device=device)
    assert torch.equal(as_on_cuda(x, mode, scale=1.09), x) == copied


SCALED = {
    "nearest": lambda x, size, scale: decompositions.upsample_nearest2d(x, size, scale, scale),
    "nearest-exact": lambda x, size, s: decompositions._upsample_nearest_exact2d(x, size, s, s),
    "bilinear": lambda x, size, s: decompositions.upsample_bilinear2d(x, size, False, s, s),
    "bicubic": lambda x, size, s: decompositions.upsample_bicubic2d_default(x, size, False, s, s),
}


@pytest.mark.parametrize("mode", SCALED)
@pytest.mark.parametrize(("side", "scale"), [(4, 1.2), (4, 2.2), (100, 1.009), (100, 2.009)])
def test_a_scale_is_dropped_for_a_kept_size_and_not_for_a_doubled_one(device, side, scale, mode):
    x, size = torch.randn(1, 2, side, side), int(side * scale)
    expected = x if size == side else SCALED[mode](x, [size] * 2, scale)
    result = as_on_cuda(x.to(device), mode, scale=scale)
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=1e-4)


def cuda_backward(grad, inputs, shift):
    """ATen's, which finds the outputs of each input by a ratio of its own and one rounding."""
    ratio = float(np.float32(len(grad)) / np.float32(inputs))
    edges = np.ceil((np.arange(inputs + 1) * ratio - shift).astype(np.float32)).astype(int)
    return torch.stack([grad[begin:end].sum() for begin, end in itertools.pairwise(edges)])


@pytest.mark.parametrize(
    ("mode", "shift", "inputs", "outputs", "torch_is_adjoint"),
    [
        ("nearest", 0, 27, 54, True),
        ("nearest", 0, 26, 22, False),
        ("nearest-exact", 0.5, 27, 54, True),
        ("nearest-exact", 0.5, 36, 6, False),
    ],
)
def test_a_nearest_gradient_is_the_adjoint_even_where_torchs_is_not(
    device, mode, shift, inputs, outputs, torch_is_adjoint
):
    ratio = np.float32(inputs) / np.float32(outputs)
    cells = torch.tensor(np.floor((np.arange(outputs, dtype=np.float32) + shift) * ratio)).long()
    grad = torch.arange(1.0, outputs + 1)
    adjoint = torch.zeros(inputs).index_add(0, cells, grad)
    x = torch.arange(float(inputs), device=device, requires_grad=True)
    y = as_on_cuda(x[None, None], mode, outputs)[0, 0]
    assert y.tolist() == cells.tolist()
    assert torch.equal(torch.autograd.grad(y, x, grad.to(device))[0].cpu(), adjoint)
    torchs = cuda_backward(grad, inputs, shift)
    assert torch.equal(torchs, adjoint) == torch_is_adjoint


@pytest.mark.parametrize("antialias", [False, True])
def test_a_blend_scales_an_axis_that_keeps_its_size_beside_one_that_does_not(device, antialias):
    ramp = torch.arange(10.0, device=device).expand(1, 1, 3, 10)
    expected = ((torch.arange(10.0, device=device) + 0.5) / 1.09 - 0.5).clamp(min=0)
    result = as_on_cuda(ramp, "bilinear", scale=(2.0, 1.09), antialias=antialias)
    torch.testing.assert_close(result, expected.expand(1, 1, 6, 10))


CALLS = {
    "lp": lambda f, x: f.lp_pool2d(x, 2, 2),
    "lp of a tensor": lambda f, x: f.lp_pool2d(x, x.new_ones(()), 2),
    "max": lambda f, x: f.max_pool3d(x, 2),
    "avg": lambda f, x: f.avg_pool3d(x, 2),
    "global": lambda f, x: f.adaptive_avg_pool2d(x, 1),
    "fractional": lambda f, x: f.fractional_max_pool2d(x, 2, 2),
    "unpool": lambda f, x: f.max_unpool2d(x, x.long(), 2),
    "nearest": lambda f, x: f.interpolate(x, 3),
    "antialias": lambda f, x: f.interpolate(x, 3, mode="bicubic", antialias=True),
    "area": lambda f, x: f.interpolate(x, 3, mode="area"),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_cuda_autocast_gives_torchs_dtype(fake_cuda, call):
    x = fake_cuda(2, 4, 4, 4, dtype=torch.float16)
    torch.set_autocast_enabled("cuda", True)  # The context manager asks for a GPU.
    try:
        assert call(P, x).dtype == call(F, x).dtype
        assert P.lp_pool2d(x, 2, 2).dtype == torch.float32
        assert P.lp_pool2d(x, torch.inf, 2).dtype == torch.float16
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_unpooling_on_cuda_is_contiguous(fake_cuda):
    x = fake_cuda(2, 3, 4, 4, memory_format=torch.channels_last)
    assert with_torch_strides(P.max_unpool2d)(x, x.long(), 2).is_contiguous()
