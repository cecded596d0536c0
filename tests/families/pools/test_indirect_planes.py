"""The indirect_planes kernels: many small planes, transposed so that each has a lane."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, assert_same_bits, awkward, check_select, reaching
from support.reference import Pool

import poolgrad.functional as P

pytestmark = pytest.mark.kernels

CASES = {
    "one-output": (Pool((2, 2), (2, 2), (0, 0), (1, 1)), (2, 3)),
    "last-of-vgg": (Pool((2, 2), (2, 2), (0, 0), (1, 1)), (14, 14)),
    "last-of-alexnet": (Pool((3, 3), (2, 2), (0, 0), (1, 1)), (13, 13)),
    "overlapping": (Pool((3, 3), (1, 1), (1, 1), (1, 1)), (7, 7)),
    "dilated": (Pool((3, 2), (2, 3), ((0, 2), (1, 0)), (2, 3), True), (9, 11)),
    "volume": (Pool((3, 2, 3), (2, 1, 2), (1, 0, 1), (1, 1, 1)), (5, 4, 6)),
    "signal": (Pool((5,), (3,), (2,), (1,)), (100,)),
}


@pytest.mark.parametrize("name", CASES)
@reaching("select.indirect_planes")
def test_whole_blocks_and_the_planes_left_over(instruction_set, name):
    rng = random.Random(0)
    pool, size = CASES[name]
    torch.set_num_threads(3)
    dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.uint8]
    for seed, (planes, dtype) in enumerate(itertools.product([32, 33, 287], dtypes)):
        check_select("cpu", pool, (1, planes, *size), dtype, False, rng.random() < 0.5, seed)


def test_a_lone_nan_wins_wherever_it_lies(instruction_set):
    for plane, cell in zip(itertools.cycle(range(37)), range(49 * 3)):
        x = torch.randn(1, 37, 7, 7)
        x[0, plane].view(-1)[cell % 49] = torch.nan
        assert_same_bits(P.max_pool2d(x, 3, 2), F.max_pool2d(x, 3, 2))


@pytest.mark.parametrize("size", [1, 4, (3, 9)])
@reaching("select.indirect_planes")
def test_adaptive_windows(instruction_set, size):
    x = awkward((2, 35, 10, 7), torch.float32, 1).requires_grad_()
    ours, theirs = [module.adaptive_max_pool2d(x, size, True) for module in (P, F)]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    grad = torch.randn_like(theirs[0])
    assert_same_bits(*[torch.autograd.grad(y, x, grad)[0] for y, _ in (ours, theirs)])


@pytest.mark.parametrize("size", [(1, 3), (2, 2), (2, 4), (7, 7), (15, 17), (16, 16), (1, 257)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_global_average_depends_on_its_own_plane_alone(instruction_set, size, dtype):
    torch.set_num_threads(3)
    x = torch.randn(1, 1003, *size).to(dtype)
    y = P.adaptive_avg_pool2d(x, 1)
    assert_near(y, x.double().mean((2, 3), keepdim=True))
    x[:, 1::2] = torch.nan
    for planes in range(1, 18):
        part = P.adaptive_avg_pool2d(x[:, 2 : 2 + planes], 1)
        assert_same_bits(part[:, ::2], y[:, 2 : 2 + planes : 2])
        assert part[:, 1::2].isnan().all()
