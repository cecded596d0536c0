"""scatter_indices, gather_indices and unpooling."""

import math
import re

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
    ours,
    pools,
    reference,
    saved_bytes,
    seeds,
    shapes,
    torchs,
)

import poolgrad.functional as P

pytestmark = pytest.mark.kernels


@st.composite
def scatters(draw):
    rank = draw(st.integers(1, 3))
    return draw(shapes(rank)), tuple(draw(st.integers(1, 9)) for _ in range(rank))


@pytest.mark.core
@given(scatters(), st.sampled_from(FLOATS + INTEGERS), st.booleans(), seeds)
def test_scatter_and_gather_match_the_reference(device, case, dtype, last, seed):
    shape, size = case
    values = awkward(shape, dtype, seed)
    indices = torch.randint(-1, math.prod(size), shape)
    moved = (channels_last(values, len(size)) if last else values).to(device)
    sums = P.scatter_indices(moved, indices.to(device), size)
    wide = values if dtype.is_floating_point else values.long()
    assert_same_bits(sums, reference.scatter(wide, indices, size))
    picked = P.gather_indices(sums, indices.to(device), len(size))
    assert_same_bits(picked, reference.gather(sums, indices, len(size)))


@given(pools(), st.booleans())
def test_scatter_is_max_poolings_gradient(device, case, last):
    pool, shape = case
    x = torch.randn(shape, device=device).relu()
    x = (channels_last(x, pool.rank) if last else x).requires_grad_()
    y, indices = ours("max_pool", pool.rank)(x, *pool.arguments, True)
    grad = torch.randn_like(y)
    scattered = P.scatter_indices(grad, indices, x.shape[-pool.rank :])
    assert torch.equal(scattered, torch.autograd.grad(y, x, grad)[0])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_derivative_of_scatter_is_gather(device, rank):
    indices = torch.randint(-1, 4**rank, (2, 3, *[3] * rank), device=device)
    values = torch.randn(indices.shape, device=device, requires_grad=True)
    weights = torch.randn(2, 3, *[4] * rank, device=device)
    (P.scatter_indices(values, indices, [4] * rank) * weights).sum().backward()
    assert_same_bits(values.grad, reference.gather(weights, indices, rank))
    assert torch.equal(values.grad, P.gather_indices(weights, indices))


def test_no_values_scatter_to_zeros(device):
    indices = torch.empty(2, 3, 0, dtype=torch.int64, device=device)
    assert torch.equal(P.scatter_indices(indices.float(), indices, [4]).cpu(), torch.zeros(2, 3, 4))
    assert P.gather_indices(torch.ones(2, 3, 4, device=device), indices).shape == (2, 3, 0)


@pytest.mark.parametrize("index", [-2, 6, 2**40, -(2**63), 2**63 - 1])
def test_an_index_out_of_range_is_an_error(device, index, request):
    if device.type == "cuda":
        pytest.skip("a device-side assertion ends the process; see test_gpu.py")
    indices = torch.zeros(64, 64, 2, 6, dtype=torch.int64)  # Enough for several threads.
    indices[-1, -1, 1, 2] = index
    torch.set_num_threads(2)
    words = f"from 0 to 5, or -1 for none; got {index}"
    if request.node.get_closest_marker("emulator"):  # A device-side assertion is a literal.
        words = f"from 0 to the size of a plane - 1, or -1 for none; got {index:.17g}"
    for call in (
        lambda: P.scatter_indices(indices.float(), indices, (2, 3)),
        lambda: P.gather_indices(torch.ones(64, 64, 2, 3), indices),
        lambda: P.max_unpool2d(torch.ones(64, 64, 2, 3), indices[..., :3], 1),
    ):
        with pytest.raises(RuntimeError, match=re.escape(words)):
            call()


def test_changing_saved_indices_is_an_error(device):
    values = torch.ones(1, 1, 2, device=device, requires_grad=True)
    indices = torch.tensor([[[0, 1]]], device=device)
    result = P.scatter_indices(values, indices, [3])
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@given(pools(), st.sampled_from(FLOATS), st.booleans())
def test_unpool_keeps_the_last_value_at_each_index(device, case, dtype, last):
    pool, shape = case
    rank, size = pool.rank, shape[-pool.rank :]
    if pool.ceil_mode and not isinstance(pool.padding, str):
        pool.padding = "same"  # With a wide pair, ceil_mode can drop a whole window.
    x = torch.randn(shape).to(dtype)
    _, indices = ours("max_pool", rank)(x, *pool.arguments, True)
    values = torch.randn(indices.shape).to(dtype)
    moved = (channels_last(values, rank) if last else values).to(device)
    result = ours("max_unpool", rank)(moved, indices.to(device), *pool.arguments[:3], size)
    expected = torch.zeros(*shape[:-rank], math.prod(size) + 1, dtype=dtype)
    for value, index in zip(values.flatten(-rank).unbind(-1), indices.flatten(-rank).unbind(-1)):  # noqa: B905
        expected.scatter_(-1, index[..., None] + 1, value[..., None])
    assert torch.equal(result.cpu(), expected[..., 1:].view(shape))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpool_has_torchs_default_size_and_gradient(device, rank):
    y, indices = torchs("max_pool", rank)(torch.randn(2, 3, *[10] * rank), 3, 3, 1, 1, False, True)
    expected = torchs("max_unpool", rank)(y.requires_grad_(), indices, 3, 3, 1)
    result = ours("max_unpool", rank)(y.to(device), indices.to(device), 3, 3, 1).cpu()
    grad = torch.randn_like(expected)
    assert torch.equal(result, expected)
    assert torch.equal(*[torch.autograd.grad(z, y, grad)[0] for z in (result, expected)])


def test_only_the_last_of_repeated_indices_gets_gradient(device):
    values = torch.tensor([[[1.0, 2, 3]]], device=device, requires_grad=True)
    result = P.max_unpool1d(values, torch.tensor([[[1, 1, 4]]], device=device), 2)
    result.backward(torch.arange(10.0, 16, device=device).view(1, 1, 6))
    assert result.flatten().tolist() == [0, 2, 0, 0, 3, 0]
    assert values.grad.flatten().tolist() == [0, 11, 14]


def test_unpool_saves_a_narrow_copy_of_the_indices(device):
    values = torch.tensor([[[1.0, 2, 3]]], device=device, requires_grad=True)
    indices = torch.tensor([[[1, -1, 4]]], device=device)
    assert saved_bytes(lambda: P.max_unpool1d(values, indices, 2)) == 4 * 3
    result = P.max_unpool1d(values, indices, 2)
    indices.zero_()
    result.backward(torch.arange(10.0, 16, device=device).view(1, 1, 6))
    assert values.grad.flatten().tolist() == [11, 0, 14]


def test_unpool_keeps_wide_indices_for_a_plane_beyond_int32():
    values = torch.ones(1, 1, 1, device="meta", requires_grad=True)
    for length, dtype in ((2**31 - 1, torch.int32), (2**31, torch.int64)):
        result = P.max_unpool1d(values, values.long(), 2**31 - 1, output_size=[length])
        assert result.grad_fn.saved_tensors[0].dtype == dtype


def test_pooling_then_unpooling_counts_a_shared_peak_once(device):
    x = torch.tensor([[[0.0, 0, 9, 0, 0]]], device=device, requires_grad=True)
    P.max_unpool1d(*P.max_pool1d(x, 3, 1, return_indices=True), 3, 1).sum().backward()
    assert x.grad.flatten().tolist() == [0, 0, 1, 0, 0]


def test_a_dilated_pool_is_undone_in_deterministic_mode(device):
    x = torch.tensor([[[0.0, 7, 1, 7, 5]]], device=device)
    torch.use_deterministic_algorithms(True)
    try:
        y, indices = P.max_pool1d(x, 3, 1, 0, 2, return_indices=True)
        unpooled = P.max_unpool1d(y, indices, 3, 1, output_size=(5,))
        scattered = P.scatter_indices(y, indices, (5,))
    finally:
        torch.use_deterministic_algorithms(False)
    assert unpooled.flatten().tolist() == scattered.flatten().tolist() == [0, 0, 0, 0, 5]


SIDE_BY_SIDE = [(2, 3, 9001), (3, 2, 13, 14), (1, 5, 90, 93), (2, 17, 5, 6, 11)]


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("shape", SIDE_BY_SIDE, ids=str)
def test_one_stray_among_the_indices_of_side_by_side_windows(instruction_set, shape, last):
    """A kernel may take such indices for distinct, once it has checked every one."""
    torch.set_num_threads(2)
    rank, size = len(shape) - 2, shape[2:]
    for ceil_mode in (False, True):
        values, good = torchs("max_pool", rank)(torch.randn(shape), 2, 2, 0, 1, ceil_mode, True)
        values = channels_last(values, rank) if last else values

        def unpool(indices, values=values):
            return ours("max_unpool", rank)(values, indices, 2, output_size=size)

        assert_same_bits(unpool(good), reference.scatter(values, good, size))
        cells = good[0, 0].numel()
        for cell in (1, 15, 16, cells // 2, cells - 1):
            repeated, dropped, beyond = good.clone(), good.clone(), good.clone()
            plane = repeated[-1, -1].view(-1)
            plane[cell] = plane[cell - 1]
            dropped.copy_(repeated)[-1, -1].view(-1)[cell - 1] = -1
            x = values.detach().requires_grad_()
            result = unpool(repeated, x)
            assert_same_bits(result, reference.scatter(values, dropped, size))
            assert torch.equal(torch.autograd.grad(result.sum(), x)[0], (dropped >= 0).float())
            beyond[-1, -1].view(-1)[cell] += 2**32
            with pytest.raises(RuntimeError, match="indices must be from 0 to"):
                unpool(beyond)
