"""The mode pools, against SciPy and against counting."""

import collections
import math
import random

import pytest
import torch
from families.ranks.helpers import MODE_KERNELS
from families.ranks.test_ranks import (
    DTYPES,
    UNCOUNTED,
    assert_same,
    drawn,
    sliding,
    sources_of,
    values_for,
)
from support import channels_last, is_channels_last

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _kernels, _samples

ops = torch.ops.poolgrad


def naive(x, windows, ignored, mode, footprint):
    """Values and indices, a window at a time."""
    rank, sources = len(windows) // 7, sources_of(windows, mode, footprint).tolist()
    exact = (x.double() if x.is_floating_point() else x.long()).flatten(-rank)
    values, indices = [], []
    for plane in exact.flatten(0, -2).tolist():
        plane.append(0)  # A padded zero has index -1.
        for window in sources:
            taps = [i for i in window if i != UNCOUNTED]
            votes = collections.Counter(plane[i] for i in taps if plane[i] != ignored)
            nans = [i for i in taps if plane[i] != plane[i]]
            winners = nans or sorted(taps, key=lambda i: (-votes[plane[i]], plane[i])) or [-1]
            values.append(plane[winners[0]])
            indices.append(winners[0])
    shape = (*x.shape[:-rank], *windows[1::7])
    values = torch.tensor(values, dtype=exact.dtype).to(x.dtype)
    return values.view(shape), torch.tensor(indices).view(shape)


def check(device, x, windows, ignored=None, mode=None, footprint=None, last=False):
    """With each of the device's kernels forced in turn. Gives those that ran."""
    rank, reached = len(windows) // 7, set()
    values, indices = naive(x, windows, ignored, mode, footprint)
    x = (channels_last(x, rank) if last else x).to(device)
    marks = None if footprint is None else footprint.to(device)
    call = (x, marks, windows, last, ignored, mode or "")
    for name in set(MODE_KERNELS) & set(_kernels.names(device.type == "cuda")):
        with _kernels.choosing(name), _kernels.recording() as labels:
            assert_same(ops.mode_values(*call), values)
            y, code = ops.mode(*call)
        reached.add(labels[-1].partition("/")[0])
        assert_same(y, values)
        assert torch.equal(ops.locate(code, windows, last, False, mode or "").cpu(), indices), name
        assert is_channels_last(y, rank) if last else y.is_contiguous()
    return reached


@pytest.mark.kernels
@pytest.mark.forced
def test_each_kernel_on_drawn_windows(device, request):
    reached = set()
    for seed in range(5 * len(DTYPES)):
        rng, dtype = random.Random(seed), DTYPES[seed % len(DTYPES)]
        sizes, windows, mode, footprint = drawn(rng, [0, 70, 11, 5])
        shape = (*rng.choice([(1, 1), (1, 3), (2, 2)]), *sizes)
        labels = torch.randint(-1, 4, shape).to(dtype)
        x = values_for(shape, dtype, rng.randrange(60)) if seed % 5 < 2 else labels
        ignored = rng.choice([None, None, 0, 1, -1, 255])
        reached |= check(device, x, windows, ignored, mode, footprint, rng.random() < 0.4)
    offered = set(MODE_KERNELS) & set(_kernels.names(device.type == "cuda"))
    assert reached == ({"mode.any"} if "emulator-wide" in request.node.name else offered)


@pytest.mark.kernels
def test_wide_rows_and_large_windows(device):
    x = torch.randint(4, (1, 3, 3, 150))
    for last in (False, True):
        check(device, x, sliding([3, 150], 3), 0, "reflect", last=last)
        check(device, x, sliding([3, 150], 2, [1, 3], [1, 50]), last=last)
    check(device, x, sliding([3, 150], [9, 201], [2, 70]), 3)
    check(device, x, sliding([3, 150], [3, 85], [3, 40]), None, "zeros")


@pytest.mark.kernels
def test_a_majority_gives_way_only_to_a_nan(device):
    x = torch.where(torch.rand(1, 2, 6, 40) < 0.9, 3.0, 1.0)
    x[0, 1, 4, 20] = math.nan
    for ignored in (None, 3):
        check(device, x, sliding([6, 40], 3), ignored, "replicate")


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float64], ids=str)
def test_values_at_the_edges_of_32_bits(device, dtype):
    most = 2**31 - 1
    edges = [0, 1, 2**30 - 1, 2**30, -(2**30) - 1, most - 255, most - 190, most, -most - 1]
    edges += [] if dtype == torch.int32 else [2**32, 2**32 + 1]
    x = torch.tensor(edges, dtype=dtype)[torch.randint(len(edges), (1, 2, 8, 9))]
    x[0, 1] = torch.randint(2, (8, 9))
    for side, ignored in [(2, 2**32), (2, most - 190), (4, 1), (8, None)]:
        check(device, x, sliding([8, 9], side), ignored)


def test_scipys_mode(real_device):
    stats = pytest.importorskip("scipy.stats")
    torch.set_num_threads(2)
    x = torch.randint(6, (2, 1, 70, 150))
    for stride in (1, 5):
        taps = x.unfold(2, 5, stride).unfold(3, 5, stride).flatten(-2)
        expected = torch.from_numpy(stats.mode(taps.numpy(), -1).mode)
        assert torch.equal(P.mode_pool2d(x.to(real_device), 5, stride).cpu(), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_torchs_ops_agree(dtype):
    for seed, ignored in enumerate([None, 0, 1, -1, 255, None]):

        def pool(x, ignored=ignored, mode=[None, "zeros", "reflect"][seed % 3]):
            options = {"ignore_index": ignored, "padding_mode": mode, "return_indices": True}
            return P.mode_pool2d(x, None, 1, (1, 2), footprint=[[1, 0, 0, 0, 1]] * 2, **options)

        x = values_for((1, 2, 4, 5), dtype, 2 * seed)
        theirs = _samples.Sample("", (), pool).fallback(x)
        for ours, expected in zip(pool(x), theirs, strict=True):
            assert_same(ours, expected)


@pytest.mark.parametrize(
    ("dtype", "value", "ignored"),
    [(torch.uint8, 156, -100), (torch.bfloat16, 256, 257), (torch.float16, math.inf, 2**20)],
)
def test_a_value_that_the_dtype_lacks_ignores_nothing(dtype, value, ignored):
    x = torch.tensor([[value, 1, value]], dtype=dtype)
    layer = poolgrad.ModePool1d(3, ignore_index=ignored)
    assert layer(x).item() == torch.jit.script(layer)(x).item() == value


def test_the_first_holder_gets_the_gradient():
    x = torch.tensor([[9.0, 4, 2, 4, 2, 9, 9, 9, 9, 9]], requires_grad=True)
    layer = poolgrad.ModePool1d(5, ignore_index=9)
    assert "ignore_index=9" in repr(layer)
    for form in (layer, torch.jit.script(layer), torch.jit.trace(layer, x)):
        assert (y := form(x)).tolist() == [[2, 9]]
        assert torch.autograd.grad(y.sum(), x)[0].nonzero()[:, 1].tolist() == [2, 5]


def test_bad_input():
    x = torch.zeros(1, 4, 4)
    with pytest.raises(TypeError, match="mode_pool2d: ignore_index must be made of ints"):
        P.mode_pool2d(x, 2, ignore_index=0.5)
    with pytest.raises(ValueError, match="ModePool3d: ignore_index must fit in int64"):
        poolgrad.ModePool3d(2, ignore_index=2**63)
    with pytest.raises(RuntimeError, match="mode_pool2d: input must have 3 axes"):
        P.mode_pool2d(x[0], 2)
    with pytest.raises(NotImplementedError, match="mode_pool2d: input must have a"):
        P.mode_pool2d(x.cfloat(), 2)
    assert P.mode_pool2d(x[:0], 2).shape == (0, 2, 2)
