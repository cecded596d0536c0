"""Batches of small channels-last planes, whose sliding maxima select.indirect_channels serves."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, assert_same_bits, channels_last, check_select, reaching
from support.reference import Pool

import poolgrad.functional as P

pytestmark = pytest.mark.kernels

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
POOLS = {
    "one-output": (Pool((3, 5), (3, 5), (0, 0), (1, 1)), (3, 7)),
    "side-by-side": (Pool((3, 3), (3, 3), (1, 1), (1, 1), True), (13, 14)),
    "overlapping": (Pool((4, 4), (2, 2), (1, 1), (1, 1)), (12, 11)),
    "stride-one": (Pool((2, 4), (1, 1), "same", (1, 1)), (7, 7)),
    "dilated": (Pool((3, 2), (2, 3), ((0, 2), (1, 0)), (2, 3), True), (9, 11)),
    "volume": (Pool((3, 3, 3), (2, 2, 2), (1, 1, 1), (1, 1, 1)), (7, 7, 9)),
    "signal": (Pool((5,), (7,), (2,), (1,)), (100,)),
}
LINEAR = {
    "average": lambda f, x: f.avg_pool2d(x, 3, 2, 1, True, False),
    "gaps": lambda f, x: f.avg_pool2d(x, (1, 2), 3, (0, 1)),
    "global": lambda f, x: f.adaptive_avg_pool2d(x, 1),
    "adaptive": lambda f, x: f.adaptive_avg_pool2d(x, (3, 4)),
    "bilinear": lambda f, x: f.interpolate(x, (12, 13), mode="bilinear"),
}


@pytest.mark.parametrize("name", POOLS)
@reaching("select.indirect_channels")
def test_groups_within_and_across_samples(instruction_set, name):
    rng = random.Random(0)
    pool, size = POOLS[name]
    cases = itertools.product([2, 3, 7, 8, 20, 50, 64], [*FLOATS, torch.uint8])
    for seed, (channels, dtype) in enumerate(cases):
        torch.set_num_threads(rng.choice([1, 3]))
        shape = (rng.choice([13, 14] if channels > 8 else [33, 35]), channels, *size)
        check_select("cpu", pool, shape, dtype, rng.random() < 0.8, rng.random() < 0.5, seed)


@pytest.mark.parametrize("channels", [3, 12])
def test_a_lone_nan_wins_wherever_it_lies(instruction_set, channels):
    x = channels_last(torch.randn(9, channels, 5, 5), 2)
    for sample, channel, cell in itertools.product(range(9), range(channels), range(0, 25, 6)):
        spoilt = x.clone()
        spoilt[sample, channel, cell // 5, cell % 5] = torch.nan
        assert_same_bits(P.max_pool2d(spoilt, 4, 2, 1), F.max_pool2d(spoilt, 4, 2, 1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_adaptive_maxima(instruction_set, dtype):
    x = channels_last(torch.randn(13, 10, 11, 13), 2).to(dtype).requires_grad_()
    wide = x.detach().double().requires_grad_()
    (y, indices), (expected, places) = (
        P.adaptive_max_pool2d(x, (3, 4), True),
        F.adaptive_max_pool2d(wide, (3, 4), True),
    )
    assert torch.equal(y.double(), expected)
    assert torch.equal(indices, places)
    assert_near(*torch.autograd.grad(y, x, y), *torch.autograd.grad(expected, wide, expected))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_result_depends_on_its_own_sample_alone(instruction_set, name, dtype):
    def run(module, x):
        y = LINEAR[name](module, x.requires_grad_())
        return y.detach(), *torch.autograd.grad(y, x, y.detach())

    torch.set_num_threads(3)
    for channels in (8, 11, 16, 24, 50, 64):
        x = channels_last(torch.randn(23, channels, 9, 10), 2).to(dtype)
        together = run(P, x.clone())
        for ours, theirs in zip(together, run(F, x.double()), strict=True):
            assert_near(ours, theirs)
        for sample in (0, 5, 22):
            for alone, whole in zip(run(P, x[sample, None].clone()), together, strict=True):
                assert_same_bits(alone[0], whole[sample])
