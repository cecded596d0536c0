"""The disjoint kernels: windows that lie side by side."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from support import (
    assert_near,
    assert_same_bits,
    channels_last,
    check_select,
    ours,
    reaching,
    torchs,
)
from support.reference import Pool

import poolgrad.functional as P

pytestmark = pytest.mark.kernels

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
kernels = pytest.mark.parametrize(
    "kernel", [(2,), (4,), (2, 2), (1, 2), (3, 2), (4, 4), (2, 2, 2), (2, 1, 2)], ids=str
)


def shapes(kernel, rng):
    """Rows and cells on both sides of each vector's width, with and without inputs left over."""
    first = [(3, outputs, False) for outputs in (3, 4, 7, 8, 9, 12, 15, 16, 17, 33)]
    last = [(channels, rng.randint(1, 5), True) for channels in (4, 7, 8, 16, 19, 48, 131)]
    for (channels, outputs, layout), spare in itertools.product(first + last, (0, 1)):
        counts = [*(rng.randint(1, 3) for _ in kernel[1:]), outputs]
        sizes = [n * k + spare * (k - 1) for n, k in zip(counts, kernel, strict=True)]
        yield (2, channels, *sizes), layout


def side_by_side(kernel):
    return Pool(kernel, kernel, (0,) * len(kernel), (1,) * len(kernel))


def check_average(kernel, shape, dtype, last, divisor=None):
    rank = len(kernel)
    options = {"divisor_override": divisor} if rank > 1 else {}
    x = torch.randn(shape).to(dtype)
    wide = x.double().requires_grad_()
    x = (channels_last(x, rank) if last else x).requires_grad_()
    y = ours("avg_pool", rank)(x, kernel, **options)
    expected = torchs("avg_pool", rank)(wide, kernel, **options)
    assert_near(y, expected)
    grad = torch.randn_like(y)
    slopes = torch.autograd.grad(y, x, grad) + torch.autograd.grad(expected, wide, grad.double())
    assert_near(*slopes)
    return slopes


@kernels
@reaching("select.disjoint")
def test_extremes(instruction_set, kernel):
    rng = random.Random(0)
    for seed, (shape, last) in enumerate(shapes(kernel, rng)):
        dtype, minimum = rng.choice([*FLOATS, torch.uint8]), rng.random() < 0.3
        check_select("cpu", side_by_side(kernel), shape, dtype, last, minimum, seed)


@kernels
@reaching("resample.disjoint")
def test_averages(instruction_set, kernel):
    rng = random.Random(0)
    for shape, last in shapes(kernel, rng):
        check_average(kernel, shape, rng.choice(FLOATS), last)


@kernels
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_upsampling_by_whole_factors(instruction_set, kernel, mode):
    """Whole numbers leave the gradient's sums no room for a difference."""
    rng = random.Random(0)
    for (n, channels, *sizes), last in shapes(kernel, rng):
        shape = (n, channels, *(size // k for size, k in zip(sizes, kernel, strict=True)))
        x = torch.randn(shape).to(rng.choice(FLOATS))
        x = (channels_last(x, len(kernel)) if last else x).requires_grad_()
        y, expected = (f.interpolate(x, scale_factor=kernel, mode=mode) for f in (P, F))
        assert_same_bits(y, expected)
        grad = torch.randint_like(y, 1, 9)
        assert_same_bits(*(torch.autograd.grad(v, x, grad)[0] for v in (y, expected)))


@reaching("resample.disjoint")
def test_nearest_doubling_is_the_transpose_of_a_sum(instruction_set):
    x = torch.randn(2, 3, 5, 33)
    assert_same_bits(*(f.interpolate(x, scale_factor=2) for f in (P, F)))


@pytest.mark.parametrize("factors", [(1.15, 2), (2, 2.04), (2.1, 2)], ids=str)
def test_a_scale_that_only_rounds_to_whole_sizes_is_kept(instruction_set, factors):
    x = torch.randn(1, 2, 6, 20)
    y, expected = (f.interpolate(x, scale_factor=factors, mode="nearest-exact") for f in (P, F))
    assert_same_bits(y, expected)


@pytest.mark.parametrize("divisor", [1, 3, -2, 7, 64])
@pytest.mark.parametrize("last", [False, True])
@reaching("resample.disjoint")
def test_any_divisor_is_divided_by(instruction_set, divisor, last):
    """A gradient here is one division, which leaves no room for a difference."""
    slope, expected = check_average((2, 2), (2, 16, 6, 36), torch.float32, last, divisor)
    assert_same_bits(slope, expected.float())


@pytest.mark.parametrize(
    ("shape", "last"),
    [((1, 1, 2, 30_011), False), ((1, 19, 2, 1601), True), ((1, 101, 27, 27), False)],
)
@reaching("select.disjoint")
def test_threads_share_long_rows_and_short_ones(instruction_set, shape, last):
    torch.set_num_threads(3)
    check_select("cpu", side_by_side((2, 2)), shape, torch.float32, last, False, 1)
    check_average((2, 2), shape, torch.float32, last)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("last", [False, True])
@reaching("select.disjoint")
def test_every_half_passes_through_a_maximum_and_its_gradient(instruction_set, dtype, last):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 16, 64, 64)
    for row, column in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        x = torch.full((1, 16, 128, 128), -torch.inf, dtype=dtype)
        x[..., row::2, column::2] = every
        x = (channels_last(x, 2) if last else x).requires_grad_()
        y, expected = ours("max_pool", 2)(x, 2), torchs("max_pool", 2)(x, 2)
        assert_same_bits(y, every)
        assert_same_bits(*[torch.autograd.grad(result, x, every)[0] for result in (y, expected)])
