"""The torch-op form, which serves devices without kernels, against the kernels."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_bits, awkward, ours, pools, python, seeds
from torch.overrides import TorchFunctionMode

import poolgrad.functional as P
from poolgrad._core import _inputs


class NoKernels(TorchFunctionMode):
    """Under a mode no plan is cached, so each asks whether there are kernels."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert not str(function).startswith("poolgrad.")
        return function(*args, **kwargs or {})


def both(call):
    """The results with our kernels and without."""
    with mock.patch.object(_inputs, "has_kernels", return_value=False), NoKernels():
        portable = call()
    return portable, call()


@given(
    pools(largest=4),
    st.sampled_from([torch.float32, torch.int8, torch.uint8, torch.int64]),
    st.sampled_from(["max_pool", "min_pool"]),
    st.booleans(),
    seeds,
)
def test_selection_is_the_same(case, dtype, name, with_indices, seed):
    pool, shape = case
    x = awkward(shape, dtype, seed).requires_grad_(dtype.is_floating_point)

    def call():
        result = ours(name, pool.rank)(x, *pool.arguments, with_indices)
        y, *indices = result if with_indices else (result,)
        grad = torch.arange(y.numel()).view(y.shape).remainder(7).to(y)  # Exact in any order.
        grads = torch.autograd.grad(y, x, grad) if x.requires_grad else ()
        return y, *indices, *(dx + 0.0 for dx in grads)  # A minimum's zeros come back negated.

    for portable, native in zip(*both(call), strict=True):
        assert_same_bits(portable, native)


@given(pools(largest=4), st.booleans(), st.booleans())
def test_averages_are_the_same(case, count_include_pad, integers):
    pool, shape = case
    x = torch.randint(-50, 50, shape) if integers else torch.randn(shape)
    arguments = (pool.kernel, pool.stride, pool.padding, pool.ceil_mode, count_include_pad)
    portable, native = both(
        lambda: ours("avg_pool", pool.rank)(x, *arguments, dilation=pool.dilation)
    )
    torch.testing.assert_close(portable, native)


def test_ceil_mode_may_leave_only_a_window_of_padding():
    x, window = torch.ones(1, 1, 1), (1, 3, ((2, 0),))
    assert [y.item() for y in both(lambda: P.avg_pool1d(x, *window, True))] == [0, 0]
    assert [y.item() for y in both(lambda: P.max_pool1d(x, *window, 1, True))] == [-torch.inf] * 2


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantized_tensors_pass_to_torch():
    x = torch.quantize_per_tensor(torch.randn(1, 3, 8, 8), 0.05, 128, torch.quint8)
    for name, arguments in [
        ("max_pool2d", (3, 2, 1)),
        ("avg_pool2d", (2,)),
        ("adaptive_avg_pool2d", (3,)),
        ("interpolate", (5,)),
    ]:
        expected = getattr(torch.nn.functional, name)(x, *arguments)
        assert torch.equal(getattr(P, name)(x, *arguments).int_repr(), expected.int_repr())
    for function in (P.max_pool2d, P.avg_pool2d):
        result, expected = function(x, 3, 2, "same"), function(x.dequantize(), 3, 2, "same")
        torch.testing.assert_close(result.dequantize(), expected, atol=0.026, rtol=0)


def test_a_torch_without_the_private_names_warns_and_still_computes():
    result = python(
        "import torch, torch._dynamo, torch._functorch.utils as utils\n"
        "del utils.enable_single_level_autograd_function\n"
        "import poolgrad\n"
        "x = torch.tensor([[1.0, 3, 2]], requires_grad=True)\n"
        "poolgrad.MaxPool1d(2, 2, 'same')(x).sum().backward()\n"
        "print(x.grad.tolist())"
    )
    assert result.stdout == "[[0.0, 1.0, 1.0]]\n"
    assert result.stderr.count("poolgrad cannot use its kernels") == 1
