"""The flattened kernels: windows of stride 1 that keep the size of small planes."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_same_bits, channels_last, check_select, reaching
from support.reference import Pool

import poolgrad.functional as P
from poolgrad._core import _kernels

pytestmark = pytest.mark.kernels

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.uint8]


def same_size_pool(rng, rank):
    """The padding is split in any way between the two ends."""
    kernel = [rng.choice([1, 2, 3, 3, 4, 5, 7, 13][: 8 if rank < 3 else 4]) for _ in range(rank)]
    dilation = [rng.choice([1, 1, 1, 2, 3]) for _ in range(rank)]
    reaches = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    padding = [(low := rng.randint(0, reach), reach - low) for reach in reaches]
    return Pool(tuple(kernel), (1,) * rank, tuple(padding), tuple(dilation))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("last", [False, True])
@reaching("select.flattened")
def test_no_tap_reaches_into_the_next_row_or_plane(instruction_set, rank, last):
    rng = random.Random(rank)
    for seed in range(60):
        size = [rng.randint(1, [300, 26, 7][rank - 1]) for _ in range(rank)]
        shape = (rng.choice([1, 2, 9]), rng.choice([1, 3, 5, 17]), *size)
        pool, dtype = same_size_pool(rng, rank), rng.choice(DTYPES)
        check_select("cpu", pool, shape, dtype, last, rng.random() < 0.3, seed)


@pytest.mark.parametrize("size", [(7, 7), (23, 21), (64, 64)])
@reaching("select.flattened")
def test_threads_share_groups_of_planes_and_the_last_is_short(instruction_set, size):
    torch.set_num_threads(3)
    shape = (1, 60_000 // math.prod(size) + 1, *size)
    for pool in Pool((3, 3), (1, 1), (1, 1), (1, 1)), Pool((2, 4), (1, 1), "same", (2, 1)):
        check_select("cpu", pool, shape, torch.float32, False, False, 1)


def test_a_plane_too_large_to_flatten(instruction_set):
    with _kernels.choosing("select.flattened"):
        check_select(
            "cpu",
            Pool((3, 3), (1, 1), (1, 1), (1, 1)),
            (1, 15, 65, 64),
            torch.float32,
            False,
            False,
            1,
        )


@pytest.mark.parametrize("last", [False, True])
def test_a_lone_nan_wins_wherever_it_lies(instruction_set, last):
    for cell, kernel in itertools.product(range(2 * 3 * 5 * 7), [(3, 3), (1, 7)]):
        x = torch.randn(2, 3, 5, 7)
        x.view(-1)[cell] = torch.nan
        arguments = (kernel, 1, [k // 2 for k in kernel])
        y = P.max_pool2d(channels_last(x, 2) if last else x, *arguments)
        assert_same_bits(y, F.max_pool2d(x, *arguments))
