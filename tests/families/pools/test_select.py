"""Max and min pooling against torch and the naive reference, bit for bit."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    INTEGERS,
    assert_same_bits,
    awkward,
    channels_last,
    check_select,
    ours,
    pools,
    reference,
    saved_bytes,
    seeds,
    torchs,
)
from support.reference import Pool

import poolgrad.functional as P

pytestmark = pytest.mark.kernels


@pytest.mark.core
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@given(pools(), st.sampled_from([torch.float32, *FLOATS]), st.booleans(), st.integers(1, 2), seeds)
def test_floats_match_the_reference(device, last, case, dtype, minimum, threads, seed):
    torch.set_num_threads(threads)
    check_select(device, *case, dtype, last, minimum, seed)


@given(pools(), st.sampled_from([torch.uint8, *INTEGERS]), st.booleans(), st.booleans(), seeds)
def test_integers_match_the_reference(device, case, dtype, last, minimum, seed):
    check_select(device, *case, dtype, last, minimum, seed)


@given(pools(), st.booleans(), st.integers(1, 2), seeds)
def test_float32_is_bitwise_equal_to_torch(device, case, last, threads, seed):
    pool, shape = case
    if not pool.torch_takes(shape[-pool.rank :]):
        pool.padding, shape = (0,) * pool.rank, (*shape[: -pool.rank], *[19] * pool.rank)
    torch.set_num_threads(threads)
    x = awkward(shape, torch.float32, seed).requires_grad_()
    mine = (channels_last(x, pool.rank) if last else x).to(device)
    expected, expected_indices = torchs("max_pool", pool.rank)(x, *pool.arguments, True)
    y, indices = ours("max_pool", pool.rank)(mine, *pool.arguments, True)
    assert_same_bits(y, expected)
    assert torch.equal(indices.cpu(), expected_indices)
    grad = torch.randn_like(expected)
    assert_same_bits(
        torch.autograd.grad(y, mine, grad.to(device))[0], torch.autograd.grad(expected, x, grad)[0]
    )


# Each is large enough to be cut into tiles and shared between threads.
LARGE = {
    "stem": (Pool((3, 3), (2, 2), (1, 1), (1, 1)), (2, 5, 113, 111)),
    "one-plane": (Pool((5, 5), (1, 1), (2, 2), (1, 1)), (1, 1, 90, 1100)),
    "wide-stride-2": (Pool((3, 3), (2, 2), "same", (1, 1), True), (1, 2, 21, 4099)),
    "many-channels": (Pool((5, 5), (1, 1), (2, 2), (1, 1)), (2, 72, 20, 20)),
    "ragged-channels": (Pool((3, 2), (2, 1), (1, 1), (1, 1)), (1, 133, 15, 18)),
    "many-small-planes": (Pool((2, 2), (2, 2), (0, 0), (1, 1), True), (9, 50, 13, 14)),
    "long-rows": (Pool((2, 3), (1, 2), (1, 1), (1, 2)), (1, 11, 2, 4301)),
    "byte-code-limit": (Pool((15, 17), (1, 1), (7, 8), (1, 1)), (1, 3, 60, 70)),
    "int32-code": (Pool((16, 16), (1, 2), "same", (1, 1)), (1, 35, 30, 40)),
    "morphology": (Pool((31, 31), (1, 1), (15, 15), (1, 1)), (1, 1, 200, 170)),
    "long-dilated": (Pool((9, 11), (2, 1), (8, 15), (2, 3)), (1, 2, 100, 120)),
    "non-overlapping": (Pool((9, 12), (9, 12), (0, 0), (1, 1), True), (2, 9, 50, 77)),
    "global": (Pool((17, 19), (1, 1), (0, 0), (1, 1)), (4, 33, 17, 19)),
    "one-window": (Pool((21, 20), (1, 1), (0, 0), (1, 1)), (1, 139, 21, 20)),
    "mostly-padding": (Pool((7, 7, 7), (7, 7, 7), (3, 3, 3), (1, 1, 1)), (7, 7, 9, 9, 9)),
    "stride-5": (Pool((5, 6), (5, 5), (2, 3), (1, 1), True), (1, 3, 52, 303)),
    "stride-13": (Pool((11,), (13,), (4,), (2,), True), (1, 2, 20011)),
    "audio": (Pool((4,), (4,), (0,), (1,)), (2, 3, 20001)),
    "stride-3": (Pool((3,), (3,), (1,), (1,)), (1, 2, 30001)),
    "long-kernel": (Pool((301,), (1,), (150,), (1,)), (1, 2, 17000)),
    "video": (Pool((3, 3, 3), (2, 2, 2), (1, 1, 1), (1, 1, 1)), (1, 4, 13, 40, 41)),
    "odd-volume": (Pool((2, 2, 2), (2, 2, 2), (0, 0, 0), (1, 1, 1)), (1, 9, 5, 21, 37)),
    "cube": (Pool((7, 5, 6), (1, 1, 1), "same_lower", (1, 1, 1)), (1, 2, 30, 24, 26)),
}


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("name", LARGE)
def test_large_inputs_match_the_reference(device, name, last):
    for seed, dtype in [(0, torch.float32), (3, torch.bfloat16), (4, torch.float32)]:
        torch.set_num_threads(1 + seed)
        check_select(device, *LARGE[name], dtype, last, seed == 3, seed)


WINDOWS = [(2, 2), (3, 2), (3, 1), (9, 1), (9, 9), (72, 1)]


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(("kernel", "stride"), WINDOWS)
def test_a_lone_nan_wins_wherever_it_lies(device, kernel, stride, last):
    """A kernel may look for NaNs first, and take a slower route for all that lies near one."""
    x = torch.randn(41, 41, 72)
    for channel in range(41):
        x[channel, channel, 7 * channel % 72] = torch.nan
    for sample in x.split(1):
        mine = (channels_last(sample, 1) if last else sample).to(device)
        expected = torchs("max_pool", 1)(sample, kernel, stride, return_indices=True)[0]
        assert_same_bits(P.max_pool1d(mine, kernel, stride), expected)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(("kernel", "stride"), WINDOWS)
def test_a_zero_has_the_sign_of_the_first_in_its_window(device, kernel, stride, last):
    x = torch.tensor([-1, -1, 0.0, -0.0])[torch.randint(4, (2, 41, 72))]
    expected = torchs("max_pool", 1)(x, kernel, stride, return_indices=True)[0]
    mine = (channels_last(x, 1) if last else x).to(device)
    assert_same_bits(P.max_pool1d(mine, kernel, stride), expected)


VIEWS = {
    "sliced": lambda x: x.repeat(1, 2, 2, 2)[:, ::2, 1::2, ::2],
    "transposed": lambda x: x.mT.contiguous().mT,
    "expanded": lambda x: x[:1, :, :1].expand_as(x),
    "constant": lambda x: x[0, 0, 0, 0].expand_as(x),
    "offset": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x),
    "offset-last": lambda x: VIEWS["offset"](x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
    "channel-slice": lambda x: channels_last(x.repeat(1, 2, 1, 1), 2)[:, : x.shape[1]],
    "negated": lambda x: torch._neg_view(x),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_work_as_input_and_as_gradient(device, view, dtype):
    pool = Pool((3, 3), (2, 2), (1, 1), (1, 1))
    x = view(torch.randn(2, 16, 12, 32).to(device, dtype)).requires_grad_()
    values, indices = reference.select(x.resolve_neg(), pool)
    y = P.max_pool2d(x, *pool.arguments)
    grad = view(torch.randn(y.shape).to(device, dtype))
    assert_same_bits(y, values)
    expected = reference.scatter(grad.resolve_neg(), indices, (12, 32))
    assert_same_bits(torch.autograd.grad(y, x, grad)[0], expected)


def test_data_that_is_not_aligned_to_its_elements_works():
    x = torch.randn(1, 3, 9, 17)
    odd = torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=x.dtype, offset=1)
    assert torch.equal(P.max_pool2d(odd.view_as(x), 2), torchs("max_pool", 2)(x, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_every_half_passes_through_and_sums_round_to_nearest_even(device, dtype, last):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 16, -1)
    layout = (lambda x: channels_last(x, 1)) if last else (lambda x: x)
    assert_same_bits(P.max_pool1d(layout(every).to(device), 1), every)
    # Each peak is chosen by two windows, and so gets the sum of two values.
    peaks = torch.tensor([0, 1], dtype=dtype).repeat(1, 16, 4096)
    for other in (every.roll(1), every.roll(3 << 7), every.roll(11 << 10)):
        grad = torch.stack([every, other], -1).flatten(-2)
        x = layout(peaks).to(device).requires_grad_()
        (dx,) = torch.autograd.grad(P.max_pool1d(x, 2, 1, ((0, 1),)), x, grad.to(device))
        assert_same_bits(dx[..., 1::2], (0.0 + every.float() + other.float()).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("kernel", [2, 7, 28])
def test_a_gradient_of_minus_zero_arrives_as_plus_zero(device, dtype, last, kernel):
    """As in torch, whose sums start from +0, even where an input has one window."""
    x = torch.randn(2, 9, 28, 28).to(device, dtype)
    x = (channels_last(x, 2) if last else x).requires_grad_()
    y = P.max_pool2d(x, kernel)
    assert not torch.autograd.grad(y, x, torch.full_like(y, -0.0))[0].signbit().any()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_an_empty_batch_works_at_every_order(device, rank):
    x = torch.empty(0, 3, *[6] * rank, device=device, requires_grad=True)
    y, indices = ours("max_pool", rank)(x, 3, 2, return_indices=True)
    (dx,) = torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)
    (ddx,) = torch.autograd.grad(dx.pow(2).sum(), x)
    assert y.shape == indices.shape == (0, 3, *[2] * rank)
    assert dx.shape == ddx.shape == x.shape


@pytest.mark.parametrize("shape", [(2, 1, 6, 6), (2, 4, 6, 6), (2, 4, 2, 2), (1, 4, 2, 6)])
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_the_output_has_torchs_strides(real_device, shape, format):
    x = torch.empty(shape, memory_format=format).normal_()
    assert P.max_pool2d(x.to(real_device), 2).stride() == torchs("max_pool", 2)(x, 2).stride()


@pytest.mark.parametrize(("kernel", "size"), [(3, 1), ((15, 17), 1), (16, 4)])
@pytest.mark.parametrize("return_indices", [False, True])
def test_autograd_saves_only_the_code(real_device, kernel, size, return_indices):
    x = torch.randn(2, 3, 32, 32, device=real_device, requires_grad=True)
    saved = saved_bytes(lambda: P.max_pool2d(x, kernel, 2, "same", return_indices=return_indices))
    assert saved == size * 2 * 3 * 16 * 16


def test_a_window_far_larger_than_the_input_pools_all_of_it(device):
    x = torch.randn(2, 3, 9, 11, device=device, requires_grad=True)
    y = P.max_pool2d(x, 2 * 10**9 + 1, 1, 10**9)
    assert torch.equal(y, x.amax((2, 3), keepdim=True).expand_as(x))
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], (x == y) * 99.0)
