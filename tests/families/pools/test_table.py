"""Every kernel of every table is forced on each drawn case that it supports, through the raw ops,
and held to the reference.
"""

import contextlib
import math
import os
import random
from importlib import import_module
from pathlib import Path

import pytest
import torch
from conftest import EMULATED, GPU, kernels_named
from support import assert_same_bits, awkward, channels_last

from poolgrad import _C
from poolgrad._core import _kernels

ops = torch.ops.poolgrad
pytestmark = [pytest.mark.kernels, pytest.mark.forced]

EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))
TUNED = [torch.float32, torch.bfloat16, torch.float16]
DTYPES = [*TUNED, torch.float64, *TUNED, torch.uint8, torch.float32, torch.int16, torch.int64]
ONE_TAP = [1, 1, 1, 0, 0]

using = contextlib.contextmanager(kernels_named)


def clamp(n, low, high):
    return max(low, min(n, high))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_same_sums(actual, expected):
    """Up to the rounding of the result, and of sums in float32 or float64."""
    limits = torch.finfo(actual.dtype)
    size = max(float(expected.double().nan_to_num(0, 0, 0).abs().max()), 1)
    atol = (1e-13 if actual.dtype == torch.float64 else 4e-6) * size
    torch.testing.assert_close(actual, expected, rtol=limits.eps, atol=atol, equal_nan=True)


class Case:
    """Random tensors for some windows, in one layout and dtype, and the kernels that they reach."""

    def __init__(self, rng, backend, dtype, last, axes):
        self.rng, self.backend, self.dtype, self.last, self.axes = rng, backend, dtype, last, axes
        self.windows, self.rank = [n for axis in axes for n in axis], len(axes)
        cells = max(math.prod(axis[side] for axis in axes) for side in (0, 1))
        channels = rng.choice(
            [8, 16, 16, 24, 37, 64, 136, 3] if last else [1, 2, 3, 5, 19, 70, 130]
        )
        channels = min(channels, max(16 if last else 3, 60_000 // cells // 8 * 8))
        self.leading = [rng.randint(1, clamp(30_000 // (cells * channels), 1, 9)), channels]
        self.reached = set()

    def shape(self, side):
        return [*self.leading, *[axis[side] for axis in self.axes]]

    def tensor(self, side):
        return awkward(self.shape(side), self.dtype, self.rng.randrange(2**16))

    def placed(self, x):
        """In the layout, and at times off a pack's boundary, as a slice may be."""
        x = channels_last(x, self.rank) if self.last else x.contiguous()
        offset = self.rng.choice([0] * (12 if self.last else 2) + [1, 3])
        memory = x.new_empty(offset + x.numel(), device="cuda" if self.backend == "cuda" else "cpu")
        return memory.as_strided(x.shape, x.stride(), offset).copy_(x)

    def check(self, op, tensors, settings, compare=assert_same_bits):
        """Compares each kernel's results with the reference's, and gives the latter."""
        arguments = (self.windows, self.last, *settings)
        prefix = op.__name__.removesuffix("_values") + "."
        with _kernels.choosing(prefix + "reference"):
            expected = op(*tensors, *arguments)
        with using(self.backend):
            names = _kernels.names(self.backend == "cuda")
            for name in [name for name in names if name.startswith(prefix)]:
                print(name, self.windows, self.leading, self.dtype, settings)  # shown on failure
                torch.set_num_threads(self.rng.choice([1, 1, 3]))
                try:
                    with _kernels.choosing(name, names), _kernels.recording() as labels:
                        results = op(*map(self.placed, tensors), *arguments)
                except RuntimeError as error:
                    if "no kernel is left" not in str(error):
                        raise
                    continue
                self.reached.update(labels)
                for result, wanted in zip(*map(as_tuple, (results, expected)), strict=True):
                    compare(result.cpu(), wanted)
        return expected

    def check_adjoints(self, code):
        self.check(ops.scatter, [self.tensor(1), code], [True])
        self.check(ops.gather, [self.tensor(0), code], [True])

    def check_extremes(self):
        x, minimum = self.tensor(0), self.rng.random() < 0.3
        code = self.check(ops.select, [x], [minimum])[1]
        self.check(ops.select_values, [x], [minimum])
        if self.rng.random() < 0.3:  # Codes that no select would give, some of them for no tap.
            taps = math.prod(axis[2] for axis in self.axes)
            code = torch.randint(-2, taps + 2, code.shape).to(code.dtype)
        self.check(ops.locate, [code], [True])
        self.check_adjoints(code)

    def check_resample(self, *filters):
        filter, dtype = self.rng.choice(filters), self.dtype
        scales = [self.rng.choice([1.0, 3.0, -2.0]) * (filter == "sum") for _ in self.axes]
        for side in (0, 1):
            x = torch.randn(self.shape(side)).to(dtype if dtype.is_floating_point else torch.float)
            # An infinity must reach only the results whose bands hold it.
            if self.rng.random() < 0.3 and not filter.startswith(("linear", "cubic")):
                x.view(-1)[self.rng.randrange(x.numel())] = math.inf
            self.check(ops.resample, [x], [filter, scales, False, bool(side)], assert_same_sums)

    def check_unpool(self):
        sizes = self.shape(0)[2:]
        pool = getattr(torch.nn.functional, f"adaptive_max_pool{self.rank}d")
        indices = pool(torch.randn(self.shape(0)), self.shape(1)[2:], return_indices=True)[1]
        for _ in range(self.rng.choice([0, 0, 1, 40])):  # strays, repeats and gaps
            wild = self.rng.choice([-1, self.rng.randrange(math.prod(sizes))])
            indices.view(-1)[self.rng.randrange(indices.numel())] = wild
        self.check_adjoints(self.check(ops.keep_last, [indices], []))


def sizes(rng, rank, least=1):
    """Small planes, of which a tile holds many; or one long axis, which tiles cut."""
    longest = [[300], [30, 30], [7, 12, 14]][rank - 1]
    if rng.random() < 0.4:
        longest = [[20_000], [9, 9], [4, 6, 8]][rank - 1]
        longest[rng.randrange(rank)] = [20_000, 900, 160][rank - 1]
    return [least + rng.randrange(n) for n in longest]


def sliding(rng, size, kernel, stride):
    """Mostly the usual padding and output size."""
    low = rng.choice([0, kernel // 2, (kernel - 1) // 2, rng.randrange(kernel)])
    most = (size - 1 + low) // stride + 1
    usual = (size + 2 * low - kernel) // stride + 1
    output = min(max(rng.choice([usual, usual, most, rng.randint(1, most)]), 1), most)
    return [size, output, kernel, stride, 1, low, low]


def patches(rank, kernel, stride):
    def axes(rng):
        windows = [(rng.randint(2, 3), rng.randint(1, 4)), (kernel, stride), (kernel, stride)]
        return [sliding(rng, n, *w) for n, w in zip(sizes(rng, rank), windows[-rank:], strict=True)]

    return axes


def large_windows(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    kernels = [[7, 50, 301, 2500], [1, 7, 9, 13, 31, 70], [1, 7, 8]][rank - 1]
    return [sliding(rng, n, rng.choice(kernels), 1) for n in sizes(rng, rank, 8)]


def whole_planes(rng):
    plane = rng.choice([sizes(rng, rng.randint(1, 3)), [8 * rng.randint(1, 15), 4], [7, 7]])
    return [[n, 1, n, 1, 1, 0, 0] for n in plane]


def long_planes(rng):
    length = rng.choice([70_001, 80_003])
    return [[length, 1, length, 1, 1, 0, 0]]


def side_by_side(rng):
    rank = rng.randint(1, 3)
    kernels = [rng.choice([1, 3, 4, 10 if rank < 3 else 2]) for _ in range(rank)]
    counts = [n // k + 1 for n, k in zip(sizes(rng, rank), kernels, strict=True)]
    return [[n * k, n, k, k, 1, 0, 0] for n, k in zip(counts, kernels, strict=True)]


def stencil(kernel, stride):
    return lambda rng: [sliding(rng, n, kernel, stride) for n in sizes(rng, 2, 10)]


def blur(rng):
    stride = rng.randint(1, 2)
    return [[n, (n - 1) // stride + 1, 3, stride, 1, 1, 1] for n in sizes(rng, 2, 10)]


def doubled(rng):
    return [[n, 2 * n, 0, 1, 1, 0, 0] for n in sizes(rng, 2, 5)]


def unpooled(rng):
    stride = rng.choice([1, 2, 2, 2, 3])
    plane = rng.choice([sizes(rng, rng.randint(1, 3), stride), [90, 120]])
    return [[n, (n + rng.randrange(stride)) // stride, *ONE_TAP] for n in plane]


def any_windows(rng):
    """Strides, dilations and adaptive windows, on small planes."""
    rank = rng.randint(1, 3)
    axes = []
    for size in [rng.randint(1, [120, 18, 8][rank - 1]) for _ in range(rank)]:
        kernel, stride, dilation = (rng.choice([1, 2, 3, 4, 6][: 6 - rank]) for _ in range(3))
        low = rng.randrange(kernel)
        output = max((size + 2 * low - dilation * (kernel - 1) - 1) // stride + 1, 1)
        axes.append([size, output, kernel, stride, dilation, low, low])
    return axes


def adaptive(rng):
    return [[n, rng.randint(1, n + 3), 0, 1, 1, 0, 0] for n in sizes(rng, rng.randint(1, 3))]


def long_signals(rng):
    size = rng.randint(4096, 40_000)
    if rng.random() < 0.5:
        return [[size, rng.choice([3, 300, size // 8 + 3, size + 5]), 0, 1, 1, 0, 0]]
    return [sliding(rng, size, rng.choice([3, 40, 300]), rng.choice([40, 250, 5000]))]


def size_kept(rng):
    kernel, rank = rng.choice([2, 3, 3, 5]), rng.randint(1, 3)
    plane = [rng.randint(2, [60, 14, 6][rank - 1]) for _ in range(rank)]
    return [[n, n, kernel, 1, 1, kernel // 2, kernel // 2] for n in plane]


def abutting(rng):
    kernel, plane = rng.choice([2, 2, 4]), sizes(rng, rng.randint(1, 3), 4)
    return [[n, n // kernel, kernel, kernel, 1, 0, 0] for n in plane]


def averages(case):
    case.check_resample("sum", "mean", "mean_padded")


def everything(case):
    case.check_extremes()
    averages(case)


def resizes(case):
    filters = ["nearest", "nearest_exact", "linear", "cubic", "linear_antialias", "cubic_antialias"]
    case.check_resample(*filters)


def blurs(case):
    case.check_resample("blur_zeros", "blur_reflect", "blur_replicate")


def doubles(case):
    case.check_resample("nearest", "nearest_exact", "linear", "linear")


PATCHES = [(rank, *window) for rank in (1, 2, 3) for window in [(2, 2), (3, 2), (3, 1)]]
ON_CUDA = "select.fixed/cuda scatter.fixed/cuda"

# The windows, the check, and the kernels that must be reached wherever a table has them.
FAMILIES = {
    **{
        f"{rank}-D {kernel} by {stride}": (patches(rank, kernel, stride), everything, ON_CUDA)
        for rank, kernel, stride in [*PATCHES, (1, 4, 4), (2, 5, 1)]
    },
    "stem": (
        patches(2, 3, 2),
        Case.check_extremes,
        "select.fixed scatter.fixed gather.fixed "
        "select.tiles scatter.tiles gather.tiles select.channels scatter.channels gather.channels",
    ),
    **{
        f"stencils of {kernel} by {stride}": (stencil(kernel, stride), averages, "resample.fixed")
        for kernel, stride in [(2, 2), (3, 2), (3, 1)]
    },
    "blurs": (blur, blurs, "resample.fixed resample.planes resample.channels"),
    "doubling": (doubled, doubles, "resample.fixed"),
    "resizing": (adaptive, resizes, "resample.signals resample.separable resample.any"),
    "adaptive": (adaptive, everything, "select.lanes select.any scatter.any gather.any"),
    "long signals": (long_signals, averages, "resample.any"),
    "abutting": (abutting, everything, "select.disjoint scatter.disjoint resample.disjoint"),
    "side by side": (side_by_side, averages, "resample.disjoint/cuda"),
    "any windows": (
        any_windows,
        everything,
        "select.indirect_planes scatter.indirect_planes select.indirect_channels scatter.sparse "
        "resample.indirect_planes resample.plane_stencil locate.any",
    ),
    "size kept": (size_kept, everything, "select.flattened scatter.flattened gather.flattened"),
    "large": (large_windows, Case.check_extremes, "select.running scatter.winners scatter.columns"),
    "global": (
        whole_planes,
        everything,
        "select.reduction resample.reduction scatter.broadcast resample.broadcast",
    ),
    "long global": (long_planes, everything, "select.reduction/cuda"),
    "unpool": (
        unpooled,
        Case.check_unpool,
        "keep_last.unpool keep_last.flat scatter.unpool scatter.flat gather.unpool",
    ),
}
BACKENDS = [*_C.instruction_sets(), *EMULATED[:2], *GPU]


def labels_of(backend):
    """The kernels that were compiled for it. A narrower instruction set has its own turn."""
    target = backend if backend in _C.instruction_sets() else "cuda"
    with using(backend):
        return {label for label in _C.kernels(backend == "cuda") if label.endswith(f"/{target}")}


def is_named(label, names):
    return not {label, label.partition("/")[0]}.isdisjoint(names.split())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_kernel_gives_the_references_results(family, backend):
    axes, check, names = FAMILIES[family]
    missing = {label for label in labels_of(backend) if is_named(label, names)}
    count = max(EXAMPLES // (40 if family == "long global" else 8), 2)
    count *= 1 if backend.startswith("emulator") else 3
    for seed in range(count + 100):
        if seed >= count and not missing:
            break
        rng = random.Random(f"{family} {backend} {seed}")
        case = Case(rng, backend, DTYPES[seed % len(DTYPES)], seed % 2 == 1, axes(rng))
        check(case)
        missing -= case.reached
    assert not missing


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_kernel_has_a_family_that_must_reach_it(backend):
    named = " ".join(names for _, _, names in FAMILIES.values())
    for helpers in Path(__file__).parents[1].glob("*/helpers.py"):  # Their own tests reach these.
        named += " " + " ".join(import_module(f"families.{helpers.parent.name}.helpers").KERNELS)
    assert not [label for label in labels_of(backend) if not is_named(label, named)]


def test_a_kernel_that_is_left_out_gives_way_to_the_next():
    x = torch.randn(2, 16, 32, 32).to(memory_format=torch.channels_last)
    arguments = (x, [32, 16, 2, 2, 1, 0, 0] * 2, True, False)
    served = []
    while not served or served[-1] != "select.reference":
        with _kernels.choosing(without=served), _kernels.recording() as labels:
            assert torch.equal(ops.select_values(*arguments), torch.max_pool2d(x, 2))
        served += [label.partition("/")[0] for label in labels]
    assert len(served) == len(set(served)) > 1
    with _kernels.choosing(without=served), pytest.raises(RuntimeError, match="no kernel is left"):
        ops.select_values(*arguments)


def test_the_profiler_shows_the_kernels():
    x = torch.randn(2, 4, 32, 32, requires_grad=True)
    with torch.profiler.profile() as profile, _kernels.recording() as labels:
        ops.select_values(x, [32, 16, 3, 2, 1, 1, 1] * 2, False, False).sum().backward()
    assert [label.partition(".")[0] for label in labels] == ["select", "scatter"]
    assert set(labels) <= {event.name for event in profile.events()}
