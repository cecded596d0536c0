"""Real models agree with their originals, in outputs, gradients and a gradient penalty."""

from collections import Counter

import pytest
import torch
from networks import NETWORKS
from support import assert_vectorised

import poolgrad
from poolgrad._core import _kernels

pytest.importorskip("torchvision")
pytest.importorskip("timm")


def penalty_step(model, x):
    y = model(x)
    (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    first_weights = next(model.parameters())
    return y, slope, *torch.autograd.grad(slope.square().sum(), [x, first_weights])


# In float32, one rounding in an average can change a later winner, or the sign at a ReLU.
LIMITS = {torch.float64: (torch.inf, 1e-9), torch.float32: (2, 2e-3)}  # a norm, and its share
QUICK = ["resnet18", "squeezenet1_1", "segnet", "unet3d"]


@pytest.mark.parametrize("dtype", LIMITS, ids=str)
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.extended) for name in NETWORKS],
)
def test_a_converted_model_agrees(name, dtype):
    model = NETWORKS[name].make().to(dtype).eval()
    x = torch.randn(NETWORKS[name].smallest, dtype=dtype, requires_grad=True)
    expected = penalty_step(model, x)
    assert poolgrad.convert(model, reorder_relu=True) is model
    assert any(type(module).__module__ == "poolgrad.modules" for module in model.modules())
    with poolgrad.override(), _kernels.recording() as labels:
        results = penalty_step(model, x)
    if dtype == torch.float32:
        assert_vectorised(labels)
    order, share = LIMITS[dtype]
    for result, truth in zip(results, expected, strict=True):
        error, size = (t.double().flatten().norm(order) for t in (result - truth, truth))
        assert size > 0
        assert error <= share * size


def test_override_reaches_the_pools_that_convert_cannot():
    def our_calls(run):
        with torch.profiler.profile() as profile, torch.inference_mode():
            run(torch.randn(1, 3, 75, 75))
        return sum(
            n for op, n in Counter(e.name for e in profile.events()).items() if "poolgrad::" in op
        )

    model = poolgrad.convert(NETWORKS["inception_v3"].make().eval())
    assert our_calls(model) == 3
    with poolgrad.override():
        assert our_calls(model) == 14
