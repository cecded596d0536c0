"""The fixed kernels: the common square windows. 2x2 has others, and gets the same cases."""

import itertools
import random
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support import assert_same_bits, channels_last, check_select, reaching
from support.reference import Pool

import poolgrad.functional as P

pytestmark = pytest.mark.kernels
squares = pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (3, 1), (5, 1), (2, 2)])

# Those for which `awkward` gives no NaN, at which these kernels would decline.
SEEDS = [0, 1, 4, 5, 6, 8, 9]


@pytest.fixture
def own_kernel(kernel):
    with reaching("select.fixed") if kernel > 2 else nullcontext():
        yield


@squares
def test_every_padding_at_widths_around_a_vector(instruction_set, own_kernel, kernel, stride):
    rng = random.Random(0)
    pads = list(itertools.product(range(kernel), repeat=2))
    layouts = [(2, False), (3, True), (11, True), (19, True), (32, True)]
    for pad, (channels, last) in itertools.product(pads, layouts):
        for width in rng.sample(range(kernel, 40 if last else 80), 3 if last else 5):
            pool = Pool(
                (kernel,) * 2, (stride,) * 2, (rng.choice(pads), pad), (1, 1), width % 3 == 0
            )
            shape = (2, channels, rng.randrange(kernel, 12), width)
            dtype = rng.choice([torch.float32, torch.float16, torch.bfloat16, torch.uint8])
            check_select("cpu", pool, shape, dtype, last, False, rng.choice(SEEDS))


@squares
@pytest.mark.parametrize(
    ("depth", "step", "pad"), [(1, 1, 0), (1, 2, 0), (2, 1, 1), (2, 3, 0), (3, 2, 1), (3, 1, 1)]
)
def test_any_window_along_the_depth(instruction_set, own_kernel, kernel, stride, depth, step, pad):
    """The planes are tall enough to be cut into bands, which three threads share."""
    torch.set_num_threads(3)
    pool = Pool((depth, kernel, kernel), (step, stride, stride), (pad, 1, 1), (1, 1, 1))
    check_select("cpu", pool, (1, 2, 6, 65, 83), torch.bfloat16, False, False, 1)
    check_select("cpu", pool, (1, 9, 6, 23, 41), torch.float32, True, False, 0)
    check_select("cpu", pool, (1, 16, 6, 23, 41), torch.float16, True, False, 1)


@squares
@pytest.mark.parametrize("outputs", [9, 12, 15])
def test_layers_of_one_row_that_is_narrower_than_a_vector(
    instruction_set, own_kernel, kernel, stride, outputs
):
    """A store past the row would spoil another thread's layer, or pass the tensor's end."""
    torch.set_num_threads(3)
    pool = Pool((2, kernel, kernel), (1, stride, stride), (0, 0, 0), (1, 1, 1))
    shape = (1, 7, 301, kernel, (outputs - 1) * stride + kernel)
    check_select("cpu", pool, shape, torch.float32, False, False, 1)


@squares
@pytest.mark.parametrize("width", [5, 6, 19, 35])
@pytest.mark.parametrize(("channels", "last"), [(2, False), (7, True), (9, True), (16, True)])
def test_a_lone_nan_wins_wherever_it_lies(instruction_set, kernel, stride, width, channels, last):
    for h, w, padding in itertools.product(range(5), range(width), (0, 1)):
        x = torch.randn(1, channels, 5, width)
        x[0, (h + w) % channels, h, w] = torch.nan
        y = P.max_pool2d(channels_last(x, 2) if last else x, kernel, stride, padding)
        assert_same_bits(y, F.max_pool2d(x, kernel, stride, padding))


@squares
@pytest.mark.parametrize("channels", [16, 72, 260])
def test_gradients_are_summed_in_torchs_order(instruction_set, kernel, stride, channels):
    """Channels-last, the kernel depends on the number of channels."""
    x = torch.randn(2, channels, 9, 29, requires_grad=True)
    expected = F.max_pool2d(x, kernel, stride, 1)
    grad = torch.randn_like(expected)
    y = P.max_pool2d(channels_last(x, 2), kernel, stride, 1)
    assert_same_bits(torch.autograd.grad(y, x, grad)[0], torch.autograd.grad(expected, x, grad)[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels", [127, 250, 512, 515])
@reaching("select.fixed")
def test_long_cells_of_halves(instruction_set, channels, dtype):
    for kernel, stride in (3, 1), (3, 2), (5, 1):
        pool = Pool((kernel,) * 2, (stride,) * 2, "same", (1, 1))
        check_select("cpu", pool, (1, channels, 5, 19), dtype, True, False, 1)
