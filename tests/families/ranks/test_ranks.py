"""Each kernel of `quantile` against a naive reference, and its raw ops on arbitrary arguments."""

import math
import os
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import EMULATED, GPU
from families.ranks.helpers import QUANTILE_KERNELS as KERNELS
from support import FLOATS, INTEGERS, assert_same_bits, awkward, channels_last, is_channels_last

import poolgrad.functional as P
from poolgrad._core import _kernels

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))
DTYPES = [*FLOATS, *INTEGERS, torch.uint16, torch.uint32, torch.bool]
MODES = [None, "zeros", "reflect", "replicate", "circular"]
NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
ZERO, UNCOUNTED = -1, -2
FIXED, SORTING = ["quantile.fixed"], {"quantile.sliding", "quantile.masks"}


def sources_of(windows, mode, footprint):
    """The flat index of each window's taps. `windows` is as the ops take it."""
    axes = [windows[i : i + 7] for i in range(0, len(windows), 7)]
    sizes, outputs = [a[0] for a in axes], [a[1] for a in axes]
    sources, pads = np.arange(math.prod(sizes)).reshape(sizes), [a[5:] for a in axes]
    if mode in NUMPY_MODES:
        sources = np.pad(sources, pads, NUMPY_MODES[mode])
    else:
        sources = np.pad(sources, pads, constant_values=ZERO if mode else UNCOUNTED)
    sources = np.pad(sources, [(0, 1)] * len(axes), constant_values=UNCOUNTED)
    for i, (_, count, kernel, stride, dilation, *_) in enumerate(axes):
        positions = np.arange(count)[:, None] * stride + np.arange(kernel) * dilation
        sources = np.moveaxis(sources.take(positions, i, mode="clip"), i + 1, -1)
    sources = sources.reshape(math.prod(outputs), -1)
    if footprint is not None:
        sources = np.where(footprint.flatten().numpy(), sources, UNCOUNTED)
    return sources


def naive(x, q, windows, mode, footprint):
    """Values and indices, by sorting every window."""
    sizes, outputs, sources = windows[::7], windows[1::7], sources_of(windows, mode, footprint)
    exact = x.double() if x.is_floating_point() else x.long()
    planes = F.pad(exact.reshape(-1, math.prod(sizes)), (0, 2)).numpy()
    taps, counts = planes[:, sources], sources != UNCOUNTED
    highest = np.inf if x.is_floating_point() else 2**63 - 1
    ranks = np.floor(q * np.maximum(counts.sum(-1) - 1, 0)).astype(int)
    each = np.arange(len(sources))
    values = np.sort(np.where(counts, taps, highest))[:, each, ranks]
    nans = taps != taps
    holds = np.where(nans.any(-1, keepdims=True), nans, counts & (taps == values[..., None]))
    indices = np.maximum(sources[each, holds.argmax(-1)], -1)
    shape = (*x.shape[: -len(sizes)], *outputs)
    values = torch.from_numpy(np.take_along_axis(planes, indices, -1)).to(x.dtype)
    return values.view(shape), torch.from_numpy(indices).view(shape)


def values_for(shape, dtype, seed):
    """Full of ties, extremes, NaNs and zeros of both signs, or else nearly all distinct."""
    if dtype.is_floating_point:
        x = awkward(shape, dtype, seed)
        return -x if seed % 5 == 0 else x
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    limits = torch.iinfo(dtype)
    x = torch.randint(limits.min, limits.max, shape)
    picks = torch.tensor([limits.min, limits.max, 0, 1, limits.max])
    return (x if seed % 2 else picks[x % 5]).to(dtype)


def sliding(sizes, kernel, stride=1, dilation=1, pads=None):
    """By default with padding that keeps the size."""
    windows = []
    for i, size in enumerate(sizes):
        k, s, d = [n if isinstance(n, int) else n[i] for n in (kernel, stride, dilation)]
        reach = d * (k - 1)
        low, high = pads[i] if pads else (reach // 2, reach - reach // 2)
        windows += [size, (size + low + high - reach - 1) // s + 1, k, s, d, low, high]
    return windows


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    if actual.is_floating_point():
        assert_same_bits(actual, expected)
    else:
        assert torch.equal(actual.cpu().long(), expected.long())


def check(device, x, q, windows, mode=None, footprint=None, last=False, only=KERNELS):
    """With each of the device's kernels forced in turn. Gives those that ran."""
    rank = len(windows) // 7
    values, indices = naive(x, q, windows, mode, footprint)
    x = (channels_last(x, rank) if last else x).to(device)
    footprint = None if footprint is None else footprint.to(device)
    reached = set()
    for name in set(only) & set(_kernels.names(device.type == "cuda")):
        with _kernels.choosing(name), _kernels.recording() as labels:
            assert_same(ops.quantile_values(x, footprint, windows, last, q, mode or ""), values)
        if not labels[0].startswith(name):
            continue
        reached.add(name)
        with _kernels.choosing(name):
            y, code = ops.quantile(x, footprint, windows, last, q, mode or "")
        assert_same(y, values)
        assert torch.equal(ops.locate(code, windows, last, False, mode or "").cpu(), indices), name
        assert is_channels_last(y, rank) if last else y.is_contiguous()
    return reached


def is_emulated(request):
    return "emulator" in request.node.name


def drawn(rng, longest):
    """Sizes, windows, a mode and a footprint."""
    rank, mode = rng.randint(1, 3), rng.choice([None, *MODES])
    sizes = [rng.randint(1, longest[rank]) for _ in range(rank)]
    kernel = [rng.randint(1, [0, 40, 8, 4][rank]) for _ in sizes]
    stride, dilation = [[rng.choice([1, 1, 1, 1, 2, 3]) for _ in sizes] for _ in range(2)]
    pads = []
    for i, size in enumerate(sizes):
        reach = dilation[i] * (kernel[i] - 1)
        most = {"reflect": size - 1, "circular": size}.get(mode, reach + 1)
        pads.append(
            [min(rng.choice([0, reach // 2, rng.randint(0, reach + 1)]), most) for _ in "lh"]
        )
        sizes[i] = max(size, reach + 1 - sum(pads[i]))
    windows = sliding(sizes, kernel, stride, dilation, pads)
    for i, size in enumerate(sizes):  # as with ceil_mode
        windows[7 * i + 1] += rng.random() < 0.3 and windows[7 * i + 1] * stride[i] < size
    footprint = torch.rand(kernel) < rng.choice([0.3, 0.8]) if rng.random() < 0.4 else None
    if footprint is not None:
        footprint.view(-1)[rng.randrange(footprint.numel())] = True
    return sizes, windows, mode, footprint


def test_each_kernel_on_drawn_windows(device, request):
    emulated, reached = is_emulated(request), set()
    for seed in range(13 if emulated else EXAMPLES):
        rng = random.Random(seed)
        sizes, windows, mode, footprint = drawn(rng, [0, 40, 7, 4] if emulated else [0, 150, 22, 8])
        leading = rng.choice([(1, 1), (2, 2)] if emulated else [(1, 1), (1, 3), (5, 1), (2, 5)])
        x = values_for((*leading, *sizes), DTYPES[seed % len(DTYPES)], rng.randrange(60))
        q = rng.choice([0.5, 0.5, 0, 1, rng.random()])
        # A block for each window takes long on the emulator.
        slow = emulated and math.prod([*leading, *windows[1::7]]) > 30
        only = set(KERNELS) - {"quantile.reduction"} if slow else KERNELS
        reached |= check(device, x, q, windows, mode, footprint, rng.random() < 0.4, only)
    missing = set(KERNELS) & set(_kernels.names(device.type == "cuda")) - {"quantile.fixed"}
    assert reached >= ({"quantile.any"} if "emulator-wide" in request.node.name else missing)


@pytest.mark.parametrize("side", [3, 5])
def test_square_medians(device, request, side):
    reached = set()
    for seed in range(0, 60, 7 if is_emulated(request) else 1):
        rng, mode = random.Random(seed), MODES[seed % 5 if seed < 45 else 0]
        sizes = [rng.randint(side, 11), rng.choice([side, 7, 9, 16, 33, 70])]
        pads = [[rng.choice([side // 2, rng.randrange(side)]) for _ in "lh"] for _ in sizes]
        x = values_for((2, rng.choice([1, 3, 9]), *sizes), DTYPES[seed % 12], seed // 4 + seed)
        windows, last = sliding(sizes, side, pads=pads), rng.random() < 0.4
        reached |= check(device, x, 0.5, windows, mode, None, last, FIXED)
    has_one = "quantile.fixed" in _kernels.names(device.type == "cuda")
    assert bool(reached) == (has_one and "emulator-wide" not in request.node.name)


@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (7, 7), (3, 3, 3)], ids=str)
def test_the_median_tiles_of_a_gpu_meet(device, request, kernel):
    dtypes = [dtype for dtype in DTYPES if dtype.itemsize <= 4]
    for seed in range(12):
        rng = random.Random(f"{request.node.name} {seed}")
        plane = rng.choice([(37, 70), (9, 11)] if len(kernel) == 2 else [(7, 10, 35), (3, 4, 5)])
        leading = (1, 1) if plane[-1] > 11 else (2, rng.choice([3, 9, 19]))
        pads = [[rng.choice([k // 2, rng.randrange(k)]) for _ in "lh"] for k in kernel]
        x = values_for((*leading, *plane), rng.choice([torch.float32] * 6 + dtypes), seed)
        windows, last = sliding(plane, kernel, pads=pads), rng.random() < 0.5
        assert check(device, x, 0.5, windows, rng.choice([None, *MODES]), None, last, FIXED)


@pytest.mark.parametrize(("side", "height"), [(3, 6), (5, 5)])
def test_the_compiled_networks_select_from_zeros_and_ones(instruction_set, side, height):
    """A network that is right on all such inputs is right on any. For 3x3, all are tried."""
    bits = torch.arange(2**18)[:, None] >> torch.arange(18) & 1
    x = bits.view(-1, height, 3) if side == 3 else torch.randint(2, (2**14, 8, 5))
    x = x.to(torch.uint8).permute(1, 2, 0).contiguous().permute(2, 0, 1)
    expected = x.unfold(1, side, 1).sum((2, 3), dtype=torch.uint8) > side * side // 2
    assert torch.equal(P.median_pool2d(x, side, 1)[..., 0].bool(), expected)


@pytest.mark.parametrize(
    ("shape", "kernel", "dtype", "last"),
    [
        ((1, 1, 135, 9), 5, torch.float32, False),  # bands of rows
        ((1, 1, 6, 1100), 3, torch.float32, False),  # segments of columns
        ((1, 70, 6, 35), 3, torch.float32, True),
        ((1, 70, 5, 6), 4, torch.uint8, True),  # more channels than lanes
        ((1, 1, 60, 70), 9, torch.float16, False),  # several sorted tiles
        ((1, 1, 2500), 101, torch.float32, False),
        ((1, 1, 18, 5, 19), (5, 3, 5), torch.int16, False),
        ((1, 1, 24, 20), 17, torch.float64, False),  # int32 codes
        ((1, 1, 19, 21), 17, torch.uint8, False),  # more taps than a lane can count
    ],
)
def test_tiles_meet(instruction_set, shape, kernel, dtype, last):
    for seed, mode in [(0, None), (11, "reflect")]:
        x = values_for(shape, dtype, seed)
        assert check(instruction_set, x, 0.5, sliding(shape[2:], kernel), mode, None, last)


@pytest.mark.parametrize(
    ("sizes", "kernel"), [((1100,), 21), ((36, 33), 5), ((12, 8, 11), 3), ((19, 18), 17)]
)
def test_sorted_tiles_meet_on_every_device(device, request, sizes, kernel):
    x, windows = values_for((1, *sizes), torch.float16, 11), sliding(sizes, kernel)
    reached = check(device, x, 0.5, windows, "reflect", only=SORTING)
    offered = SORTING & set(_kernels.names(device.type == "cuda"))
    assert reached == (set() if "emulator-wide" in request.node.name else offered)


@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
@pytest.mark.parametrize(
    ("kernel", "stride", "dtype"),
    [(45, 3, torch.float32), (32, 2, torch.float64), (9, 1, torch.int32)],
    ids=str,
)
def test_the_largest_sorted_tiles_of_a_gpu(device, kernel, stride, dtype):
    """In int32, taps tie with the key of the cells that do not count."""
    x = values_for((1, 40, 47), dtype, 10)
    windows = sliding((40, 47), kernel, stride)
    for footprint in (None, torch.rand(kernel, kernel) < 0.7):
        assert check(device, x, 0.9, windows, None, footprint, only=SORTING)


@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
def test_a_long_window_leaves_a_gpu_room_for_few_masks(device):
    x = values_for((1, 2400), torch.float32, 0)
    assert check(device, x, 0.3, sliding((2400,), 2048, pads=[(0, 9)]), only=SORTING)


@pytest.mark.parametrize("other", [1.0, -0.0, math.nan])
def test_the_first_of_thousands_of_ties_wins(instruction_set, other):
    x = torch.zeros(1, 60, 50)
    x[:, 10:30, 20:], x[:, 45, 3] = other, other
    assert check(instruction_set, x, 0.5, sliding((60, 50), 7), only=["quantile.sliding"])


@pytest.mark.parametrize(
    ("mode", "masked"), [(None, False), (None, True), ("zeros", True), ("replicate", False)]
)
def test_windows_larger_than_the_input(device, mode, masked):
    """Their codes leave out the taps that never reach it."""
    x, footprint = values_for((1, 2, 3), torch.float32, 1), torch.rand(21, 19) < 0.6
    windows = sliding((2, 3), (21, 19), dilation=(1, 2))
    assert check(device, x, 0.4, windows, mode, footprint if masked else None)


@pytest.mark.parametrize("mode", [None, "circular"])
def test_a_long_window_leaps_between_two_values(instruction_set, mode):
    """The ranks in between belong to other windows, and fill whole pages of the set."""
    x = (torch.arange(30_000) % 2 * 5.0).view(1, -1)
    x[0, 29_000] = math.nan
    with _kernels.recording() as labels:
        y, indices = P.median_pool1d(x, 6001, 1, 3000, return_indices=True, padding_mode=mode)
    assert labels[0].startswith("quantile.sliding")
    padded = F.pad(
        torch.arange(30_000).view(1, 1, -1), (3000, 3000), mode or "constant", None if mode else -1
    )
    for o in [*range(0, 30_000, 997), 29_999]:
        cells = padded[0, 0, o : o + 6001]
        taps = x[0, cells[cells >= 0]]
        first = (taps.isnan() | (taps == taps.median())).nonzero()[0, 0]
        assert indices[0, o] == cells[cells >= 0][first]
        assert_same_bits(y[0, o], taps.median())


@pytest.mark.parametrize("name", ["fixed", "network", "sliding", "reference"])
def test_threads_change_nothing(name):
    x, results = awkward((1, 1, 230, 290), torch.float32, 11), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with _kernels.choosing(f"quantile.{name}"):
            results.append(P.median_pool2d(x, 3, 1, 1, return_indices=True))
    assert_same_bits(results[0][0], results[1][0])
    assert torch.equal(results[0][1], results[1][1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": 1.5}, "q must be from 0 to 1"),
        ({"q": math.nan}, "q must be from 0 to 1"),
        ({"footprint": torch.zeros(3, dtype=torch.bool)}, "footprint must have a tap"),
        ({"footprint": torch.ones(3)}, "footprint must be Bool"),
        ({"footprint": torch.ones(2, dtype=torch.bool)}, r"kernel's shape \(3\)"),
        ({"footprint": torch.ones(3, dtype=torch.bool, device="meta")}, "footprint must be on cpu"),
        ({"input": torch.ones(6)}, "input must have shape"),
        ({"input": torch.ones(5, dtype=torch.complex64)}, "input must be floating-point"),
        ({"windows": [5, 2, 0, 1, 1, 0, 0]}, "needs sliding windows"),
        ({"padding_mode": "mirror"}, "padding_mode must be"),
    ],
)
def test_the_raw_ops_refuse(change, message):
    arguments = {"input": torch.ones(5), "footprint": None, "windows": [5, 3, 3, 1, 1, 0, 0]}
    arguments |= {"channels_last": False, "q": 0.5, "padding_mode": "reflect"}
    for op in (ops.quantile, ops.quantile_values):
        with pytest.raises(RuntimeError, match=message):
            op(*(arguments | change).values())


def test_the_raw_ops_are_safe_with_any_windows(device, request):
    """Every kernel gives the same, and the values are those that the codes name."""
    served, wild = 0, [1, 1, 2, 3, 5, 2**31 - 1]
    names = sorted(set(KERNELS) & set(_kernels.names(device.type == "cuda")))
    for seed in range(50 if is_emulated(request) else 3 * EXAMPLES):
        rng = random.Random(seed)
        mode, windows = rng.choice(["", "", *MODES[1:]]), []
        for _ in range(rng.randint(1, 3)):
            kernel = rng.choice([1, 2, 3, 5, 17, 2**20 if not mode else 4])
            pads = [rng.choice([0, 0, 1, 2, 9, 3 if mode else 2**31 - 1]) for _ in "lh"]
            windows += [
                rng.randint(1, 5),
                rng.randint(0, 4),
                kernel,
                *rng.choices(wild, k=2),
                *pads,
            ]
        x = torch.randn(2, *windows[::7], 2).to(device).movedim(-1, 0)[:, ::2]
        kernel = windows[2::7]
        masked = math.prod(kernel) < 5000 and rng.random() < 0.4
        footprint = (
            (torch.rand(kernel[::-1]) < 0.7).to(device).permute(*range(len(kernel))[::-1])
            if masked
            else None
        )
        settings, results = (windows, rng.random() < 0.5), []
        try:
            for name in names:
                with _kernels.choosing(name):
                    results.append(ops.quantile(x, footprint, *settings, 0.3, mode))
        except RuntimeError as error:
            assert str(error).startswith("poolgrad: ")  # noqa: PT017
            continue
        served += 1
        for y, code in results:
            assert torch.equal(code, results[0][1])
            assert torch.equal(y, ops.gather(x, code, *settings, False, mode))
    assert served > 10
