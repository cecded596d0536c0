"""select.running: running extremes of windows of stride 1, on rows packed as integer keys."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_same_bits, check_extremes, check_select, reaching
from support.reference import Pool

import poolgrad.functional as P

pytestmark = pytest.mark.kernels

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
HALVES = FLOATS[1:]
LAYOUTS = pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
# With the other seeds, `awkward` has NaNs or negative zeros, and other kernels do the work.
EXACT_SEEDS = [0, 1, 4, 5, 6, 7]


def stride_1(kernel, padding):
    return Pool(kernel, (1,) * len(kernel), padding, (1,) * len(kernel))


@LAYOUTS
@reaching("select.running")
def test_any_window_and_padding(instruction_set, last):
    rng = random.Random(0)
    for _ in range(60):
        kernel = (rng.choice([1, 2, 3, 4, 5, 9, 17]), rng.choice([2, 3, 4, 5, 7, 8, 16, 17]))
        dilation = tuple(rng.choice([1, 1, 2, 3] if k < 9 else [1, 1, 2]) for k in kernel)
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        padding = tuple((rng.randrange(span), rng.randrange(span)) for span in spans)
        size = (spans[0] + rng.randint(0, 20), spans[1] + rng.randint(2, 12 if last else 60))
        shape = (rng.choice([1, 2]), rng.choice([1, 3, 17, 33, 70][: 5 if last else 3]), *size)
        dtype, minimum = rng.choice([*FLOATS, torch.uint8]), rng.random() < 0.3
        pool = Pool(kernel, (1, 1), padding, dilation)
        check_select("cpu", pool, shape, dtype, last, minimum, rng.choice(EXACT_SEEDS))


CUTS = {
    "planes-abreast": ((4, 5), (1, 83, 21, 20), False),
    "segments": ((4, 9), (1, 1, 22, 1700), False),
    "bands": ((9, 6), (1, 1, 400, 130), False),
    "signal": ((1, 11), (1, 2, 1, 25001), False),
    "channel-blocks": ((5, 4), (1, 171, 12, 35), True),
    "narrow-cells": ((6, 6), (2, 3, 17, 600), True),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("name", CUTS)
@reaching("select.running")
def test_tiles_meet_without_a_seam(instruction_set, name, dtype):
    kernel, shape, last = CUTS[name]
    torch.set_num_threads(3)
    for dilation in (1, 1), (3, 2):
        check_select("cpu", Pool(kernel, (1, 1), "same", dilation), shape, dtype, last, False, 1)


@pytest.mark.parametrize("minimum", [False, True], ids=["max", "min"])
@pytest.mark.parametrize("dtype", HALVES)
@reaching("select.running")
def test_keys_have_the_order_of_every_half(instruction_set, dtype, minimum):
    """Each value meets its neighbours in size, and then random others."""
    x = torch.arange(-(2**15) + 1, 2**15, dtype=torch.int16).view(dtype)
    x = x[~x.isnan()].sort().values
    for row in x, x.flip(0), x[torch.randperm(len(x))]:
        check_extremes("cpu", stride_1((1, 4), "same"), row.view(1, 1, 1, -1), False, minimum)


@LAYOUTS
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_lone_nan_of_either_sign_wins(instruction_set, dtype, last):
    """The NaNs are those next to the infinities."""
    whole = torch.int32 if dtype == torch.float32 else torch.int16
    nans = (torch.tensor([math.inf, -math.inf], dtype=dtype).view(whole) + 1).view(dtype)
    for nan, h, w, minimum in itertools.product(nans, [0, 5, 8], [0, 17, 39], [False, True]):
        x = torch.randn(1, 3, 9, 40).to(dtype)
        x[0, w % 3, h, w] = nan
        check_extremes("cpu", stride_1((4, 4), "same"), x, last, minimum)


@LAYOUTS
@pytest.mark.parametrize("minimum", [False, True], ids=["max", "min"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_lone_pair_of_zeros_ties(instruction_set, dtype, minimum, last):
    for first, (h, w) in itertools.product([0.0, -0.0], [(0, 0), (3, 30), (7, 38)]):
        x = torch.full((1, 3, 9, 40), 1 if minimum else -1, dtype=dtype)
        x[0, 1, h, w], x[0, 1, h + 1, w + 1] = first, -first
        check_extremes("cpu", stride_1((4, 4), "same"), x, last, minimum)


@pytest.mark.parametrize("kernel", [(151, 217), (129, 256)], ids=["32767", "33024"])
def test_codes_on_both_sides_of_16_bits(instruction_set, kernel):
    """The winners lie anywhere in their windows, up to the last tap."""
    x = torch.rand(1, 1, kernel[0] + 1, kernel[1] + 70).to(torch.bfloat16)
    x[..., -1, -1], x[..., -2, kernel[1] - 1] = 3, 2
    y, indices = P.max_pool2d(x, kernel, 1, return_indices=True)
    expected, expected_indices = F.max_pool2d(x, kernel, 1, return_indices=True)
    assert_same_bits(y, expected)
    assert torch.equal(indices, expected_indices)


@pytest.mark.parametrize(("kernel", "stride"), [(16, 1), (21, 1), (33, 2)])
def test_long_windows_add_their_gradients_in_torchs_order(instruction_set, kernel, stride):
    """Rows are followed two at a time once they are twice as long as a window."""
    for width in (*range(2 * kernel - 5, 2 * kernel + 3), 151):
        x = torch.randn(1, 2, 2 * kernel, width, requires_grad=True)
        y, expected = (f.max_pool2d(x, kernel, stride, kernel // 2) for f in (P, F))
        grad = torch.randn_like(y)
        assert_same_bits(*(torch.autograd.grad(v, x, grad)[0] for v in (y, expected)))
