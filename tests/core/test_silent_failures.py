"""The usual ways to give a custom op derivatives lose them without an error in these cases."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import poolgrad
import poolgrad.functional as P

pytestmark = pytest.mark.core


@pytest.fixture
def x(real_device):
    return torch.randn(1, 2, 4, 4, device=real_device, requires_grad=True)


def test_a_vectorized_jacobian_keeps_its_graph(x):
    """Lost by `setup_context` Functions that are called directly."""

    def second_derivative(pool):
        jacobian = torch.autograd.functional.jacobian(
            lambda x: pool(x, 2) ** 3, x, vectorize=True, create_graph=True
        )
        return torch.autograd.grad(jacobian.square().sum(), x)

    torch.testing.assert_close(second_derivative(P.max_pool2d), second_derivative(F.max_pool2d))


def test_an_exported_program_has_a_gradient(x):
    """Lost by Functions with `allow_in_graph`."""
    file = io.BytesIO()
    torch.export.save(torch.export.export(poolgrad.MaxPool2d(2), (x.detach(),)), file)
    file.seek(0)
    program = torch.export.load(file).module()
    torch.testing.assert_close(
        torch.autograd.grad(program(x).sum(), x), torch.autograd.grad(F.max_pool2d(x, 2).sum(), x)
    )


def test_jvp_is_not_zero(x):
    """Lost by `custom_op` with `register_autograd`."""
    ours, theirs = [
        torch.func.jvp(lambda x, pool=pool: pool(x, 2), (x,), (x.cos(),))
        for pool in (P.max_pool2d, F.max_pool2d)
    ]
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_tangents_survive_compile(x, name, backend):
    """Lost by skipping the Function when no dual level seems to be open."""

    def tangent(pool, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(pool(forward_ad.make_dual(x, x.cos()), 2)).tangent

    torch.compiler.reset()
    compiled = torch.compile(tangent, backend=backend, fullgraph=True)
    expected = tangent(getattr(F, name), x.detach())
    torch.testing.assert_close(compiled(getattr(P, name), x.detach()), expected)


def test_a_tensor_that_outlives_its_transform_keeps_its_gradient(x):
    """Lost by asking its wrapper whether it needs one."""
    leaked = []
    torch.func.jvp(lambda x: leaked.append(2 * x) or x, (x,), (x,))
    ours, theirs = [
        torch.autograd.grad(pool(leaked[0], 2).sum(), x, retain_graph=True)
        for pool in (P.max_pool2d, F.max_pool2d)
    ]
    torch.testing.assert_close(ours, theirs)


def test_nothing_is_recorded_below_autograd(x):
    """A dispatch mode that calls a pool must get what it would from one of torch's."""
    with torch._C._AutoDispatchBelowAutograd():
        assert P.max_pool2d(x, 2).grad_fn is None


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_an_inference_tensor_can_be_pooled_outside_inference_mode(x, name):
    with torch.inference_mode():
        y = x * 2
    torch.testing.assert_close(getattr(P, name)(y, 2), getattr(F, name)(y, 2))
