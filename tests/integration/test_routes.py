"""What our functions accept and get right, they do through each way in."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.routes import ROUTES, our_ops, through
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import poolgrad

pytestmark = pytest.mark.parametrize("route", ROUTES)

X = torch.randn(2, 4, 9, 10, generator=torch.Generator().manual_seed(0))


@pytest.mark.core
def test_a_result_and_a_gradient_can_be_viewed_wherever_torchs_can(route):
    def flat(pool, x):
        x = x.detach().requires_grad_()
        return pool(x).view(1, -1), torch.autograd.grad(pool(x).sum(), x)[0].view(1, -1)

    signal, image = torch.rand(1, 4, 2).transpose(1, 2), torch.rand(6, 6, 3).permute(2, 0, 1)[None]
    pool = nn.MaxPool1d(2)
    assert torch.equal(through(route, pool)(signal).view(1, -1), pool(signal).view(1, -1))
    area = nn.Upsample(3, mode="area")
    torch.testing.assert_close(
        *[f(signal.requires_grad_()) for f in (through(route, area), area)], check_stride=True
    )
    for pool in (nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Upsample(7)):
        torch.testing.assert_close(flat(through(route, pool), image), flat(pool, image))


@pytest.mark.core
def test_a_norm_type_can_be_learnt(route):
    p, x = nn.Parameter(torch.tensor(2.0)), torch.tensor([[3.0, 4.0]])
    if route == "convert":
        y = poolgrad.convert(nn.Sequential(poolgrad.LPPool1d(p, 2)))(x)
        with pytest.raises(TypeError, match="norm_type must be a number for"):
            torch.jit.script(poolgrad.LPPool1d(p, 2))
    else:
        y = through(route, lambda x: F.lp_pool1d(x, p, 2))(x)
    y.backward()
    assert y.item() == pytest.approx(5)
    assert p.grad.item() == pytest.approx(-0.817, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("kind", [torch.clone, nn.Parameter])
def test_torchs_module_takes_a_tensor_norm_type_as_a_number(route, kind):
    pool, x = nn.LPPool2d(kind(torch.tensor(3.0)), 2), X.abs()
    y = through(route, pool)(x)
    torch.testing.assert_close(y, pool(x))
    assert y.requires_grad == pool(x).requires_grad


@pytest.mark.parametrize("size", [np.array([3, 2]), torch.tensor([3, 2])], ids=["numpy", "tensor"])
@pytest.mark.parametrize("kind", [nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d])
def test_an_output_size_can_be_an_array(route, kind, size):
    torch.testing.assert_close(through(route, kind(size))(X), kind((3, 2))(X))


def test_nearest_exact_picks_torchs_cell(route):
    resize, x = nn.Upsample(41, mode="nearest-exact"), torch.tensor([[[0.0, 1.0]]])
    assert through(route, resize)(x)[0, 0, 20] == 1
    assert our_ops(lambda: through(route, resize)(x))


class Through(nn.Module):
    def __init__(self, route, module):
        super().__init__()
        self.route = route
        self.module = poolgrad.convert(copy.deepcopy(module)) if route == "convert" else module

    def forward(self, x):
        return (through("override", self.module) if self.route == "override" else self.module)(x)


@pytest.fixture
def model(route):
    """Makes a module that takes the route, for tools that want one."""
    if route == "install":
        poolgrad.install()
    yield lambda module: Through(route, module)
    poolgrad.uninstall()


class GlobalMax(nn.Module):
    def forward(self, x):
        return F.max_pool2d(x, x.shape[2:])


@pytest.mark.filterwarnings("ignore")
def test_a_trace_follows_a_kernel_of_the_inputs_size(model):
    traced = torch.jit.trace(model(GlobalMax()), torch.ones(1, 1, 2, 2))
    assert traced(torch.arange(1.0, 10).view(1, 1, 3, 3)).item() == 9


def test_an_export_of_a_fractional_scale_adds_no_guard(model):
    resize, sizes = nn.Upsample(scale_factor=1.5), [{2: torch.export.Dim("h", min=4, max=64)}]
    program = torch.export.export(model(resize), (X,), dynamic_shapes=sizes).module()
    for height in (4, 33, 64):
        x = torch.randn(2, 4, height, 10)
        assert torch.equal(program(x), resize(x))


def test_a_gradient_is_traced_with_symbolic_sizes(model):
    def gradient(pool):
        return torch.func.grad(lambda x: pool(x).square().sum())

    graph = make_fx(gradient(model(nn.MaxPool2d(2))), tracing_mode="symbolic")(X)
    x = torch.randn(3, 5, 12, 14)
    assert torch.equal(graph(x), gradient(nn.MaxPool2d(2))(x))


@pytest.fixture
def mesh():
    from torch.distributed.tensor import init_device_mesh

    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


def test_a_dtensor_is_pooled(route, mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    pool, x = nn.MaxPool2d(2), X.clone().requires_grad_()
    (expected,) = torch.autograd.grad(pool(x).sum(), x)
    for placement in (Replicate(), Shard(0), Shard(1)):
        spread = distribute_tensor(X, mesh, [placement]).requires_grad_()
        y = through(route, pool)(spread).full_tensor()
        assert torch.equal(y, pool(X))
        assert torch.equal(torch.autograd.grad(y.sum(), spread)[0].full_tensor(), expected)
