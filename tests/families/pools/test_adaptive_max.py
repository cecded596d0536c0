"""Adaptive and fractional max pooling against torch, bit for bit."""

import math
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    assert_same_bits,
    awkward,
    channels_last,
    ours,
    reference,
    saved_bytes,
    seeds,
    shapes,
    torchs,
)
from support.operations import distinct
from support.routes import as_if_on_cuda

import poolgrad.functional as P

pytestmark = pytest.mark.kernels


def check(device, function, expected_function, x, rank, last):
    values, indices = expected_function(x)
    mine = (channels_last(x, rank) if last else x).to(device).requires_grad_()
    y, got = function(mine, True)
    assert_same_bits(y, values)
    assert_same_bits(function(mine.detach(), False), values)
    assert torch.equal(got.cpu(), indices)
    grad = torch.randn(y.shape).to(x.dtype)
    expected = reference.scatter(grad, indices, x.shape[-rank:])
    assert_same_bits(torch.autograd.grad(y, mine, grad.to(device))[0], expected)


@given(st.integers(1, 3), st.data(), st.sampled_from(FLOATS), st.booleans(), seeds)
def test_adaptive_max_matches_torch(device, rank, data, dtype, last, seed):
    shape = data.draw(shapes(rank))
    entries = st.integers(1, 3) | st.integers(1, 20) | st.none()
    size = data.draw(st.just((1,) * rank) | st.tuples(*[entries] * rank))
    full = [s or n for s, n in zip(size, shape[-rank:], strict=True)]
    function = lambda x, indices: ours("adaptive_max_pool", rank)(x, size, indices)  # noqa: E731
    expected = lambda x: torchs("adaptive_max_pool", rank)(x, full, True)  # noqa: E731
    check(device, function, expected, awkward(shape, dtype, seed), rank, last)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("size", [(1, 2), (2, 4), (3, 5)])
@pytest.mark.parametrize(("seed", "dtype"), [(1, torch.float32), (10, torch.bfloat16)])
def test_wide_adaptive_windows_of_many_channels(device, last, size, seed, dtype):
    """With ties everywhere, windows that share an input often both choose it."""
    torch.set_num_threads(3)
    function = lambda x, indices: P.adaptive_max_pool2d(x, size, indices)  # noqa: E731
    expected = lambda x: torchs("adaptive_max_pool", 2)(x, size, True)  # noqa: E731
    check(device, function, expected, awkward((1, 139, 14, 44), dtype, seed), 2, last)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("size", [(12, 60), (6, 30), (4, 20), (12, 1), (3, 7), (5, 12)])
def test_adaptive_windows_that_divide_an_axis(device, last, size):
    function = lambda x, indices: P.adaptive_max_pool2d(x, size, indices)  # noqa: E731
    expected = lambda x: torchs("adaptive_max_pool", 2)(x, size, True)  # noqa: E731
    check(device, function, expected, awkward((2, 11, 12, 60), torch.float32, 3), 2, last)


def test_adaptive_windows_are_placed_with_64_bit_products(device):
    x = torch.arange(100_000.0, device=device).view(1, 1, -1)
    ends = -(-torch.arange(1, 70_001) * 100_000 // 70_000)
    assert torch.equal(P.adaptive_max_pool1d(x, 70_000).flatten().long().cpu(), ends - 1)
    starts = torch.arange(70_000) * 100_000 // 70_000
    assert torch.equal(P.adaptive_avg_pool1d(x, 70_000).flatten().cpu(), (starts + ends - 1) / 2)


def check_fractional(device, x, kernel, size, samples, last):
    """Against torch on the CPU. ATen's CUDA kernel differs from it only in widening halves."""
    rank = len(kernel)

    def function(x, indices):
        return ours("fractional_max_pool", rank)(x, kernel, size, None, indices, samples.to(device))

    def expected(x):
        on_cuda = samples.to(device).is_cuda
        wide = torch.promote_types(x.dtype, torch.float32) if on_cuda else x.dtype
        pool = torchs("fractional_max_pool", rank)
        values, indices = pool(x.to(wide), kernel, size, None, True, samples.to(wide))
        return values.to(x.dtype), indices

    for rules in (nullcontext, as_if_on_cuda) if device.type == "cpu" else [nullcontext]:
        with rules():
            check(device, function, expected, x.detach(), rank, last)
    return function


@given(st.integers(2, 3), st.data(), st.sampled_from(FLOATS), st.booleans(), seeds)
def test_fractional_matches_torch(device, rank, data, dtype, last, seed):
    kernel = data.draw(st.tuples(*[st.integers(1, 3)] * rank))
    shape = data.draw(shapes(rank, [k + 1 for k in kernel]))
    size = [data.draw(st.integers(1, n - k)) for n, k in zip(shape[-rank:], kernel, strict=True)]
    # Torch's coordinates can leave the input when they round in a half type.
    samples = torch.rand(shape[0] if len(shape) == rank + 2 else 1, shape[-rank - 1], rank)
    samples = (samples * (1 if dtype.itemsize > 2 else 0.4)).to(dtype)
    check_fractional(device, awkward(shape, dtype, seed), kernel, size, samples, last)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("seed", range(0, 12, 3))
@pytest.mark.parametrize(
    ("kernel", "size"),
    [((2, 2), (3, 3)), ((3, 2), (2, 5)), ((1, 3), (30, 1)), ((2, 1, 3), (2, 3, 2))],
)
def test_a_few_fractional_windows_cost_only_their_own_memory(device, kernel, size, seed, last):
    rank = len(kernel)
    x, samples = (
        awkward((2, 3, *[9] * (rank - 2), 40, 40), FLOATS[seed % 4], seed),
        torch.rand(2, 3, rank),
    )
    function = check_fractional(device, x, kernel, size, (0.4 * samples).to(x.dtype), last)
    x = x.detach().to(device).requires_grad_()
    assert saved_bytes(lambda: function(x, False)) == 8 * 6 * math.prod(size)


def test_a_few_fractional_windows_have_every_derivative(real_device):
    x = distinct((1, 2, 10, 11), real_device)
    samples = torch.rand(1, 2, 2).to(x)

    def cubes(x):
        return P.fractional_max_pool2d(x, 2, 2, _random_samples=samples) ** 3

    assert torch.autograd.gradcheck(cubes, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(cubes, x, check_fwd_over_rev=True, fast_mode=True)
    batch = torch.stack([x, -x])
    assert torch.equal(torch.vmap(cubes)(batch), torch.stack([cubes(x), cubes(-x)]))
    assert torch.equal(torch.compile(cubes, backend="aot_eager", fullgraph=True)(x), cubes(x))


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_draws_the_samples_that_torch_draws(real_device, rank):
    x = torch.randn(2, 3, *[11] * rank, device=real_device)
    results = []
    for function in (ours, torchs):
        torch.manual_seed(1)
        pool = function("fractional_max_pool", rank)  # A second call is planned, and draws anew.
        results.append(torch.stack([pool(x, 2, output_ratio=[0.6] * rank) for _ in range(3)]))
    assert torch.equal(*results)
    assert not torch.equal(*results[0][1:])


@pytest.mark.parametrize("sample", [math.nan, math.inf, -1e30, -0.5, 7.0])
def test_a_wild_sample_keeps_its_windows_inside(device, sample):
    x = torch.arange(2 * 90.0, device=device).view(1, 2, 9, 10)
    y, indices = P.fractional_max_pool2d(x, 2, 5, None, True, x.new_full((1, 2, 2), sample))
    assert ((indices // 10 >= 1) & (indices % 10 >= 1) & (indices < 90)).all()
    assert torch.equal(y[0, 1], indices[0, 1] + 90.0)


@pytest.mark.parametrize(
    ("samples", "kernel", "message"),
    [
        (torch.zeros(3, 2), 2, r"samples must have shape \(3, 1\); got \(3, 2\)"),
        (torch.zeros(3, 1).long(), 2, "must be floating-point; got Float and Long"),
        (torch.zeros(3, 1), 6, "from 1 to the input's size"),
        (torch.zeros(3, 1), 0, "from 1 to the input's size"),
    ],
)
def test_the_raw_fractional_op_refuses(samples, kernel, message):
    with pytest.raises(RuntimeError, match=message):
        torch.ops.poolgrad.fractional(torch.zeros(3, 5), samples, [5, 2, kernel, 1, 1, 0, 0], False)


def test_fractional_takes_float32_samples_under_autocast():
    x, samples = torch.randn(2, 3, 9, 9).bfloat16(), torch.rand(2, 3, 2)
    with torch.autocast("cpu"):
        results = [
            f("fractional_max_pool", 2)(x, 2, 5, None, False, samples) for f in (ours, torchs)
        ]
    assert_same_bits(*results)
