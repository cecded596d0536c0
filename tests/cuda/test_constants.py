"""Footprints, weights and sigmas reach a GPU without a copy that the host would wait for."""

from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import poolgrad.functional as P
from poolgrad import losses, morphology
from poolgrad._core import _constants, _devices

CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
CALLS = {
    "disk": lambda x: morphology.dilation(x, morphology.disk(3)),
    "lists": lambda x: morphology.opening(x, CROSS, weight=[[0.5] * 3] * 3),
    "weight": lambda x: morphology.erosion(x, CROSS, weight=torch.ones(3, 3)),
    "whole weight": lambda x: morphology.erosion(x.byte(), CROSS, weight=CROSS),
    "median": lambda x: P.median_pool2d(x, footprint=CROSS),
    "rows": lambda x: P.weighted_pool(x, ([1, 2, 1], torch.ones(2))),
    "moments": lambda x: P.local_moments(x, weights=([1, 2, 1], [1, 1]), padding="same")[1],
    "sigmas": lambda x: P.gaussian_blur(x, (3, 5), torch.ones(2), None),
    "ssim": lambda x: losses.ssim(x, x, kernel_size=3, sigma=torch.tensor(1.0)),
    "norm_type": lambda x: P.lp_pool2d(x, torch.tensor(3.0), 2),
    "init": lambda x: P.reduce_window(x, "max", (1, 1, 2, 2), init=torch.tensor(0.5)),
}


class Watching(TorchDispatchMode):
    """Notes the ops that have tensors on both the host and a GPU, or that read a GPU's value."""

    def __init__(self):
        super().__init__()
        self.crossings = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        leaves = torch.utils._pytree.tree_leaves((args, kwargs, result))
        devices = {x.device.type for x in leaves if isinstance(x, torch.Tensor)}
        if len(devices) > 1 or (
            op is torch.ops.aten._local_scalar_dense.default and "cuda" in devices
        ):
            self.crossings.add(op)
        return result


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs fake CUDA tensors")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_only_a_launch_takes_values_to_the_gpu(call):
    served = mock.patch.object(_devices, "has_kernels", return_value=True)
    with served, FakeTensorMode(), Watching() as watching:
        assert call(torch.empty(1, 2, 8, 8, device="cuda")).is_cuda
    assert watching.crossings == {_constants.constant.overload}


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("count", [1, 3584, 9001])
def test_the_values_arrive(device, dtype, count):
    values = (torch.randn(2 * count) * 2).round().to(dtype)[::2]
    copy = _constants.constant(torch.empty(0, device=device), values)
    assert copy.device.type == device.type
    assert torch.equal(copy.cpu(), values)


def test_they_have_derivatives_and_a_batch(real_device):
    def copy(values):
        return _constants.constant(torch.empty(0, device=real_device), values).sin().cpu()

    values = torch.randn(3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(copy, values, check_forward_ad=True)
    torch.testing.assert_close(
        torch.func.hessian(lambda v: copy(v).sum())(values), -values.sin().diag()
    )
    torch.testing.assert_close(torch.vmap(copy)(values.expand(2, 3)), values.sin().expand(2, 3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_graph_keeps_the_values_that_it_captured(call):
    x, graph = torch.rand(1, 2, 8, 8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = call(x)
    x.copy_(9 * torch.rand_like(x))
    graph.replay()
    torch.testing.assert_close(y.cpu(), call(x.cpu()), rtol=1e-4, atol=1e-4)
