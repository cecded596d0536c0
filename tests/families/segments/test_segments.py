"""Each kernel of the segments family against a loop."""

import ctypes
import functools
import math
import mmap
import os
import random
import sys

import pytest
import torch
from families.segments.helpers import REDUCTIONS, is_cuda_code, names_on
from support import (
    FLOATS,
    INTEGERS,
    assert_near,
    assert_same_bits,
    awkward,
    channels_last,
    emulator,
    reaching,
)

import poolgrad.functional as P
from poolgrad._core import _kernels
from poolgrad._core._shapes import wide
from poolgrad._families.segments import _linear

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))


def draw_groups(rng, by, samples, rows, size):
    """What the ops take, and each row's group or -1. One group is often far the longest."""
    if by == "mask":
        mask = torch.rand(samples, rows) < rng.choice([0.05, 0.6, 0.97])
        return mask, mask.long() - 1
    if "index" in by:
        index = torch.randint(size, (samples, rows))
        index[torch.rand(samples, rows) < rng.choice([0, 0.5])] = rng.randrange(size)
        index = index.sort().values if rng.random() < 0.3 or by != "index" else index
        return index, index
    offsets = torch.randint(rows + 1, (samples, size + 1)).sort().values
    passed = (offsets[:, :, None] <= torch.arange(rows)).sum(1)
    return offsets, torch.where(passed > size, -1, passed - 1)


def each_group(x, owners, size):
    for sample, own in enumerate(owners):
        for group in range(size):
            rows = (own == group).nonzero()[:, 0]
            if len(rows):
                yield (sample, slice(None), group), rows, x[sample][:, rows]


def naive_select(x, owners, size, minimum):
    values = x.new_zeros(*x.shape[:2], size)
    winners = torch.full(values.shape, -1, dtype=torch.int32)
    for place, rows, members in each_group(x, owners, size):
        nans = members.isnan()
        last_nan = len(rows) - 1 - nans.flip(1).int().argmax(1)
        best = torch.where(
            nans.any(1), last_nan, members.argmin(1) if minimum else members.argmax(1)
        )
        values[place], winners[place] = members.gather(1, best[:, None])[:, 0], rows[best].int()
    return values, winners


def naive_sum(x, owners, size, mean):
    x = x.double() if x.is_floating_point() else x
    sums = x.new_zeros(*x.shape[:2], size)
    for place, rows, members in each_group(x, owners, size):
        rounding = None if x.is_floating_point() else "trunc"
        sums[place] = members.sum(1).div(len(rows) if mean else 1, rounding_mode=rounding)
    return sums, (owners[:, :, None] == torch.arange(size)).sum(1).int()


def taken(x, places):
    """Along the last axis, with 0 for -1."""
    return torch.cat([x.new_zeros(*x.shape[:2], 1), x], 2).gather(2, places.long() + 1)


def check_groups(device, seed, shape, size, by, dtype, last):
    """With each of the device's kernels forced in turn. Gives those that ran."""
    rng, size, (samples, channels, rows) = random.Random(seed), 1 if by == "mask" else size, shape
    groups, owners = draw_groups(rng, by, samples, rows, size)
    x, values = awkward(shape, dtype, seed), awkward((samples, channels, size), dtype, seed)
    terms = (torch.randn(shape) * 4).to(dtype)
    if dtype.is_floating_point:
        terms.masked_fill_(owners[:, None] < 0, math.nan)
    flag = rng.random() < 0.5
    extremes, winners = naive_select(x, owners, size, flag)
    sums, counts = naive_sum(terms, owners, size, flag)
    rounding = None if dtype.is_floating_point else "trunc"
    shares = sums.to(dtype).to(wide(dtype) if dtype.is_floating_point else dtype)
    shares = shares.div(counts[:, None].clamp(min=1), rounding_mode=rounding).to(dtype)
    scattered = x.new_zeros(samples, channels, rows + 1).scatter(2, winners.long() + 1, values)

    def laid(t):
        if rng.random() < 0.3:  # a slice, of samples that are not adjacent either
            whole = torch.cat([t, t[:, :, :1]], 2).repeat(1, 2, 1).roll(1, 2)
            return (channels_last(whole, 1) if last else whole).to(device)[:, :channels, 1:]
        return (channels_last(t, 1) if last else t).to(device)

    grouping, reached = (groups.to(device), by), set()
    for name in names_on(device, "segment"):
        with _kernels.choosing(name), _kernels.recording() as labels:
            if "mask" in name:
                assert torch.equal(ops.segment_mask(laid((x > 0).to(dtype))).cpu(), x > 0)
            elif "select" in name:
                got = ops.segment_select(laid(x), *grouping, size, last, flag)
                assert_same_bits(got[0], extremes)
                assert torch.equal(got[1].cpu(), winners)
            elif "sum" in name:
                got = ops.segment_sum(laid(terms), *grouping, size, last, flag)
                (assert_near if dtype.is_floating_point else assert_same_bits)(got[0], sums)
                assert torch.equal(got[1].cpu(), counts)
            elif "spread" in name:
                got = ops.segment_spread(laid(values), *grouping, rows, last)
                assert_same_bits(got, taken(values, owners[:, None].expand(shape)))
                got = ops.segment_spread(
                    laid(sums.to(dtype)), *grouping, rows, last, True, counts.to(device)
                )
                assert_same_bits(got, taken(shares, owners[:, None].expand(shape)))
            elif "scatter" in name:
                got = ops.segment_scatter(laid(values), laid(winners), rows, last)
                assert_same_bits(got, scattered[..., 1:])
            else:
                assert_same_bits(ops.segment_gather(laid(x), laid(winners), last), extremes)
        reached |= {label.partition("/")[0] for label in labels}
    return reached


def test_each_kernel_agrees_with_a_loop_over_the_groups(device, request):
    reached, dtypes = set(), [*FLOATS, torch.int64]
    for seed in range(30 if is_cuda_code(device) else max(EXAMPLES * 3 // 5, 30)):
        rng = random.Random(seed)
        channels = rng.choice([1, 3, 8, 16] if is_cuda_code(device) else [1, 3, 8, 13, 16, 37, 64])
        shape = (rng.randint(1, 2), channels, rng.choice([1, 7, 64, 65, 256, 257, 700]))
        by = ["mask", "index", "offsets"][seed % 3]
        size, dtype = rng.choice([1, 2, 5]), dtypes[seed % 5]
        reached |= check_groups(device, seed, shape, size, by, dtype, seed % 4 > 0)
    if request.node.callspec.params["device"] != "emulator-wide":  # which has no tuned kernels
        assert reached == set(names_on(device, "segment"))


@pytest.mark.parametrize("by", ["mask", "index", "sorted index", "offsets"])
def test_long_groups_and_wide_rows(device, by):
    check_groups(device, 2, (1, 4, 9000), 2, by, torch.float32, True)
    if not is_cuda_code(device):
        check_groups(device, 3, (1, 2011, 300), 2, by, torch.bfloat16, True)
        check_groups(device, 2, (1, 75, 600), 2, by, torch.float64, True)
        check_groups(device, 4, (1, 41, 300), 2, by, torch.int64, True)


@pytest.mark.parametrize(("rows", "size"), [(2100, 511), (1030, 512), (40, 2**18)])
def test_an_index_is_listed_in_order_with_any_number_of_digits(device, rows, size):
    """The samples are unsorted, sorted, and sorted but for one step where two tiles meet."""
    if size > 1000 and is_cuda_code(device) and device.type == "cpu":
        samples = slice(0, 1)  # The emulator takes long over so many groups.
    else:
        samples = slice(None)
    index = torch.randint(size, (rows // 4,)).repeat(3, 5)[:, :rows].clone()
    index[:, 0] = size - 1
    index[1] = index[1].sort().values
    index[2] = index[1].roll(1024)
    index = index[samples]
    x = torch.ones(len(index), 1, rows, device=device)
    # All rows tie, so each group's first must win.
    winners = ops.segment_select(x, index.to(device), "index", size, False, False)[1]
    firsts = torch.full((len(index), size), -1).scatter_reduce(
        1, index, torch.arange(rows).expand_as(index), "amin", include_self=False
    )
    assert torch.equal(winners[:, 0].cpu().long(), firsts)
    if size < 1000:
        terms = torch.randint(1000, x.shape)
        sums = ops.segment_sum(terms.to(device), index.to(device), "index", size, False, False)[0]
        assert torch.equal(sums[:, 0].cpu(), (firsts * 0).scatter_add(1, index, terms[:, 0]))


@pytest.mark.parametrize("at", [1, 150, 299])
def test_an_index_that_is_wrongly_said_to_be_sorted_is_refused(device, at):
    if device.type == "cuda":
        pytest.skip("an assertion would spoil the GPU's context")
    index = torch.arange(300).repeat(2, 1) + 2
    index[1, at] -= 2
    for name in names_on(device, "segment_se") + names_on(device, "segment_su"):
        op = getattr(ops, name.partition(".")[0])
        for channels in (1, 8):
            x = channels_last(torch.ones(2, channels, 300), 1)
            with _kernels.choosing(name), pytest.raises(RuntimeError, match="must not decrease"):
                op(x, index, "sorted index", 302, True, False)


@pytest.mark.emulator
@pytest.mark.parametrize("device", ["emulator-forward"], indirect=True)
def test_few_launches_serve_a_step(device):
    def launches(function, *tensors):
        tensors = [t.requires_grad_() for t in tensors]
        emulator.launches()
        torch.autograd.grad(function(*tensors).sum(), tensors)
        return len(emulator.launches())

    mask, index = (torch.rand(2, 300) < 0.5).long(), torch.arange(300) // 7
    for reduction in REDUCTIONS:
        pool = functools.partial(P.masked_pool, mask=mask, reduction=reduction)
        assert launches(pool, torch.randn(2, 300, 8)) == 4
    pool = functools.partial(P.segment_pool, reduction="mean", index=index, size=43)
    assert launches(pool, torch.randn(300, 8)) == 6
    assert launches(functools.partial(pool, is_sorted=True), torch.randn(300, 8)) == 4
    assert launches(P.linear_max_pool, torch.randn(2, 256, 8), torch.randn(16, 8)) == 6


@pytest.mark.parametrize("channels", [1, 4])
def test_long_groups_are_found_among_many_short_ones(device, channels):
    lengths = torch.tensor([0, 65, 63, 64, 129, *[1, 0] * 150, 4300, 2, 127, 65])
    index = torch.repeat_interleave(lengths)
    x = torch.randint(100, (len(index), channels)).float()
    sums = P.segment_pool(x.to(device), "sum", index=index.to(device), is_sorted=True)
    assert torch.equal(sums.cpu(), x.new_zeros(len(lengths), channels).index_add(0, index, x))


def test_a_long_mask_and_a_long_sorted_index_are_read_in_parts(instruction_set):
    rows, x = 50_001, torch.randint(-9, 9, (2, 1, 50_001))
    runs = (torch.rand(2, rows) < 0.02).cumsum(1)
    mask = (runs % 3 == 0) | ((runs % 3 == 1) & (torch.rand(2, rows) < 0.5))
    torch.set_num_threads(3)
    sums, counts = ops.segment_sum(x, mask, "mask", 1, False, False)
    assert torch.equal(sums[:, 0, 0], (x[:, 0] * mask).sum(1))
    assert torch.equal(counts[:, 0].long(), mask.sum(1))

    ascending = runs * 2 + 3  # with empty groups before, between and after
    size = int(ascending.max()) + 4
    falling = ascending.clone()
    falling[1, 16667:] -= 3  # where the second part starts
    with _kernels.choosing("segment_sum.reference"):
        for index in (ascending, falling):
            sums = ops.segment_sum(x, index, "index", size, False, False)[0]
            assert torch.equal(sums[:, 0], x.new_zeros(2, size).scatter_add(1, index, x[:, 0]))
        for bad in (ascending - 4, ascending + 4):
            with pytest.raises(RuntimeError, match="out of bounds"):
                ops.segment_sum(x, bad, "index", size, False, False)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_no_rows_give_zeros(device, reduction):
    x = torch.ones(0, 8, device=device, requires_grad=True)
    for groups in ({"index": [], "size": 2}, {"offsets": [0, 0, 0]}):
        y = P.segment_pool(x, reduction, **groups)
        assert y.tolist() == [[0] * 8] * 2
        assert torch.autograd.grad(y.sum(), x)[0].shape == (0, 8)
    assert P.masked_pool(x, x[:, 0], reduction, 0).tolist() == [0] * 8
    x = torch.ones(3, 8, device=device, requires_grad=True)
    assert not torch.autograd.grad(P.segment_pool(x, reduction, offsets=[1], size=0).sum(), x)[
        0
    ].any()


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS[1:]], ids=str)
def test_a_mask_of_other_numbers_is_refused(device, dtype):
    if device.type == "cuda":
        pytest.skip("an assertion would spoil the GPU's context")
    mask = (torch.arange(300) % 3 > 0).to(dtype)
    mask[0] = -0.0
    assert torch.equal(ops.segment_mask(mask), mask != 0)
    for at, wrong in [(0, -100), (171, 0.5), (299, 2), (9, math.nan), (9, -math.inf)]:
        if dtype.is_floating_point or wrong == -100:
            spoiled = mask.index_fill(0, torch.tensor(at), wrong)
            with pytest.raises(RuntimeError, match=f"mask must hold 1 .* got {wrong}"):
                ops.segment_mask(spoiled)


@pytest.mark.parametrize("offsets", [[0, 2, 3], [1, 2, 4], [0], [4]], ids=str)
def test_offsets_that_must_cover_the_rows_are_checked(device, offsets):
    if device.type == "cuda":
        pytest.skip("an assertion would spoil the GPU's context")
    x, settings = torch.ones(8, 4), ("offsets", len(offsets) - 1, False, False)
    for op in (ops.segment_select, ops.segment_sum):
        assert op(x, torch.tensor(offsets), *settings)[0].shape == (8, len(offsets) - 1)
        assert op(x, torch.tensor([0, 1, 4]), "offsets", 2, False, False, True)[0].all()
        with pytest.raises(RuntimeError, match="offsets must run from 0 to the number of rows"):
            op(x, torch.tensor(offsets), *settings, True)


def linear_derivatives(grad, x, weight, winners):
    hits = (winners[..., None] == torch.arange(x.shape[1])).double()
    grad, x, weight = grad.double(), x.double(), weight.double()
    return (
        torch.einsum("sfr,srk,fk->sf", hits, x, weight),
        torch.einsum("sfr,sf,fk->srk", hits, grad, weight),
        torch.einsum("sfr,sf,srk->fk", hits, grad, x),
    )


def test_each_kernel_of_the_winners_agrees_with_einsum(device):
    sizes = [(2, 2, 45, 33), (70, 2, 3, 2), (1, 9, 1, 1), (3, 5, 8, 7), (2, 5, 130, 3)]
    for i, (samples, rows, width, features) in enumerate(
        sizes * (1 if is_cuda_code(device) else 4)
    ):
        shapes = (samples, features), (samples, rows, width), (features, width)
        tensors = [torch.randn(shape).to(FLOATS[i % 4]) for shape in shapes]
        winners = torch.randint(-2, rows + 1, shapes[0])
        answers = linear_derivatives(*tensors, winners)
        grad, x, weight, winners = [t.to(device) for t in (*tensors, winners)]
        x = [x, channels_last(x, 1), torch.cat([x, x], 1)[:, rows:]][i % 3]
        for name in names_on(device, "linear"):
            with _kernels.choosing(name), _kernels.recording() as labels:
                if "input" in name:
                    assert_near(
                        ops.linear_gather_grad_input(grad, weight, winners, rows), answers[1]
                    )
                elif "weight" in name:
                    assert_near(ops.linear_gather_grad_weight(grad, x, winners), answers[2])
                else:
                    assert_near(ops.linear_gather(x, weight, winners), answers[0])
            stands_aside = "packs" in name or (x.dtype == torch.float64 and "rows" in name)
            assert labels[0].startswith(name) or stands_aside


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("sizes", [(2, 3, 264, 170), (37, 3, 8, 5), (1, 600, 16, 9)], ids=str)
def test_the_winners_gradients_agree_with_einsum_in_packs(device, dtype, sizes):
    if not is_cuda_code(device):
        pytest.skip("only CUDA has these kernels")
    samples, rows, width, features = sizes
    shapes = (samples, features), (samples, rows + 1, width), (features, width)
    grad, x, weight = [torch.randn(shape).to(dtype) for shape in shapes]
    winners = torch.randint(-1, rows + 1, shapes[0])
    answers = linear_derivatives(grad, x[:, 1:], weight, winners)
    grad[(winners < 0) | (winners == rows)] = math.nan
    grad, x, weight, winners = [t.to(device) for t in (grad, x, weight, winners)]
    with _kernels.recording() as labels:
        assert_near(ops.linear_gather_grad_input(grad, weight, winners, rows), answers[1])
        assert_near(ops.linear_gather_grad_weight(grad, x[:, 1:], winners), answers[2])
    assert len(labels) == 2
    assert all("packs" in label for label in labels)


def on_threads(function):
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(function())
    for others in results[1:]:
        assert all(map(torch.equal, others, results[0]))
    return results[0]


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("reduction", ["max", "mean"])
def test_one_huge_group_has_the_same_bits_on_any_threads_and_by_any_route(
    instruction_set, reduction, last
):
    rows, size = 70_000, 300
    index = torch.randint(size, (rows,)).masked_fill(torch.rand(rows) < 0.7, 17)
    x = torch.randn(rows, 9) if last else torch.randn(9, rows).T
    grad = torch.randn(size, 9)

    def step(x, **groups):
        x = x.detach().requires_grad_()
        y = P.segment_pool(x, reduction, **groups)
        return y, torch.autograd.grad(y, x, grad)[0]

    y, dx = on_threads(lambda: step(x, index=index, size=size))
    how = {"max": "amax", "mean": "mean"}[reduction]
    start, spread = torch.zeros(size, 9).double(), index[:, None].expand_as(x)
    assert_near(y, start.scatter_reduce(0, spread, x.double(), how, include_self=False))

    ascending, order = index.sort(stable=True)
    offsets = torch.searchsorted(ascending, torch.arange(size + 1))
    for groups in ({"index": ascending}, {"offsets": offsets}):
        assert all(map(torch.equal, step(x[order], **groups), (y, dx[order])))
    assert torch.equal(P.masked_pool(x, index == 17, reduction, 0), y[17])
    assert torch.equal(P.segment_pool(x[:, 4], reduction, index=index), y[:, 4])
    for name in names_on(instruction_set, "segment_s"):
        with _kernels.choosing(name):
            assert torch.equal(P.segment_pool(x, reduction, index=index), y)


@pytest.mark.parametrize("seed", [0, 2, 4, 8])
def test_streaming_finds_the_same_winners_however_the_rows_are_cut(instruction_set, seed):
    x = channels_last(awkward((2, 11, 4000), FLOATS[seed % 3], seed), 1)
    index = torch.randint(900, (2, 4000))
    answers = ops.segment_select(x, index, "index", 900, True, seed == 2)
    with reaching("segment_select.stream"):
        for threads in (1, 3, 5):
            torch.set_num_threads(threads)
            results = ops.segment_select(x, index, "index", 900, True, seed == 2)
            assert_same_bits(results[0], answers[0])
            assert torch.equal(results[1], answers[1])
        index[1, -1] = 900
        with pytest.raises(RuntimeError, match="got 900 for row 3999"):
            ops.segment_select(x, index, "index", 900, True, False)


def test_the_winners_derivatives_have_the_same_bits_on_any_threads(instruction_set):
    grad, x, weight = torch.randn(3, 700), torch.randn(3, 9, 107), torch.randn(700, 107)
    winners = torch.randint(9, grad.shape)
    results = on_threads(
        lambda: (
            ops.linear_gather(x, weight, winners),
            ops.linear_gather_grad_input(grad, weight, winners, 9),
            ops.linear_gather_grad_weight(grad, x, winners),
        )
    )
    for result, answer in zip(results, linear_derivatives(grad, x, weight, winners), strict=True):
        assert_near(result, answer)


def test_long_sums_keep_their_digits(device):
    rows = 5000 if is_cuda_code(device) else 1_000_000
    for dtype, value in ((torch.float32, 1000.25), (torch.float16, 30), (torch.bfloat16, 30)):
        x = torch.full((rows,), value, dtype=dtype, device=device)
        assert P.segment_pool(x, "mean", offsets=[0, rows]).item() == pytest.approx(value, rel=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_masked_rows_are_never_read(device, monkeypatch, last):
    """They lie in pages that cannot be read."""
    if device.type != "cpu":
        pytest.skip("the pages are the host's")
    monkeypatch.setattr(_linear, "_FEW_PRODUCTS", {"cpu": 0})
    per_page = mmap.PAGESIZE // 4
    memory = mmap.mmap(-1, 48 * mmap.PAGESIZE)
    pages = torch.frombuffer(memory, dtype=torch.float32).normal_().view(16, 3, per_page)
    x = pages.view(1, -1, 16) if last else pages.view(1, 16, -1).mT
    mask = torch.arange(3 * per_page) // (per_page // 16 if last else per_page) % 3 != 1
    x, mask = x[:, 1:].requires_grad_(), mask[None, 1:]
    weight = torch.randn(5, 16, requires_grad=True)

    def results():
        ys = [P.masked_pool(x, mask, reduction) for reduction in REDUCTIONS]
        ys.append(P.linear_max_pool(x, weight, mask=mask))
        return *ys, *torch.autograd.grad(sum(y.sum() for y in ys), (x, weight))

    def protect(access):
        for page in pages[:, 1]:
            address, length = ctypes.c_void_p(page.data_ptr()), ctypes.c_size_t(mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(address, length, access) == 0

    expected = results()
    protect(0)
    try:
        assert all(map(torch.equal, results(), expected))
    finally:
        protect(mmap.PROT_READ | mmap.PROT_WRITE)
