"""Inputs and comparisons that many tests share."""

import contextlib
import math
import subprocess
import sys
from pathlib import Path

import torch
from hypothesis import strategies as st
from support import reference
from support.reference import Pool

import poolgrad
from poolgrad import _C
from poolgrad._core import _kernels
from poolgrad._integration._measure import SavedBytes

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def ours(name, rank):
    return getattr(poolgrad.functional, f"{name}{rank}d")


def torchs(name, rank):
    return getattr(torch.nn.functional, f"{name}{rank}d")


def is_served(op, arguments):
    """Whether a raw op takes these, given by name. If so, it must give what its fake does."""
    args = [arguments[argument.name] for argument in op._schema.arguments]
    try:
        results = op(*args)
    except (RuntimeError, IndexError) as error:
        if not str(error).startswith("poolgrad: "):
            raise
        return False
    fakes = op(*[v.to("meta") if isinstance(v, torch.Tensor) else v for v in args])
    pairs = zip(results, fakes, strict=True) if isinstance(fakes, tuple) else [(results, fakes)]
    for result, fake in pairs:
        assert (result.shape, result.dtype) == (fake.shape, fake.dtype)
        assert result.numel() == 0 or result.stride() == fake.stride()
    return True


def channels_last(x, rank):
    return x.movedim(-rank - 1, -1).contiguous().movedim(-1, -rank - 1)


def is_channels_last(x, rank):
    return x.movedim(-rank - 1, -1).is_contiguous()


def assert_same_bits(actual, expected):
    """Equal, the sign of zero included. Any NaN equals any other."""
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.signbit() & (actual == 0), expected.signbit() & (expected == 0))


def assert_near(actual, expected):
    """Equal to a more precise result, up to the rounding of `actual`'s dtype at the data's size."""
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    # Terms of about 1 leave their rounding in a sum that cancels. That never excuses a zero.
    cancellation = min(1e-14 if actual.dtype == torch.float64 else 2e-6, scale / 4)
    atol = TOLERANCE[actual.dtype] * scale + cancellation
    torch.testing.assert_close(actual.cpu().double(), expected.cpu().double(), rtol=0, atol=atol)


@contextlib.contextmanager
def reaching(name):
    """Runs a kernel wherever it can, and fails if that is nowhere. It also decorates a test."""
    with _kernels.choosing(name), _kernels.recording() as labels:
        yield
    if name in _kernels.names() or _C.cpu_kernels() == "avx512":  # Narrower sets lack some.
        assert name in {label.partition("/")[0] for label in labels}


def assert_vectorised(labels):
    """Some kernel was a vector one, unless this is the baseline set, which has few."""
    kinds = {label.partition("/")[0].partition(".")[2] for label in labels}
    assert kinds - {"any", "reference"} or _C.cpu_kernels() == "baseline"


def awkward(shape, dtype, seed):
    """Values full of ties. The seed also decides how many are NaN, infinite or signed zeros."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(-3, 4, shape, generator=generator)
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.where(x == -3, limits.min, torch.where(x == 3, limits.max, x)).to(dtype)
    noise = torch.rand(shape, generator=generator)
    x = x * (1.0 if seed % 2 else noise)
    shares = [{}, {math.nan: 0.05, math.inf: 0.05, -math.inf: 0.2}, {-math.inf: 0.9}]
    shares += [{math.inf: 0.9}, {-0.0: 0.9}, {math.nan: 0.001}]
    for value, share in shares[seed // 2 % len(shares)].items():
        x[torch.rand(shape, generator=generator) < share] = value
    return x.to(dtype)


def check_extremes(device, pool, x, last, minimum):
    """Values and indices, against the reference. Gives the input as it was used, and those two."""
    function = ours("min_pool" if minimum else "max_pool", pool.rank)
    values, indices = reference.select(x, pool, minimum)
    x = (channels_last(x, pool.rank) if last else x).to(device)
    assert_same_bits(function(x, *pool.arguments), values)
    y, got = function(x.requires_grad_(x.is_floating_point()), *pool.arguments, True)
    assert_same_bits(y, values)
    assert torch.equal(got.cpu(), indices)
    if not x.is_contiguous():
        assert is_channels_last(y, pool.rank)
    return x, y, indices


def check_select(device, pool, shape, dtype, last, minimum, seed):
    """Values, indices, gradient and double backward, against the reference."""
    x, y, indices = check_extremes(device, pool, awkward(shape, dtype, seed), last, minimum)
    if not dtype.is_floating_point:
        return

    grad = awkward(y.shape, dtype, 12 * seed + 2 * (seed % 4 == 0)).to(device).requires_grad_()
    (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
    assert_same_bits(dx, reference.scatter(grad, indices, shape[-pool.rank :]))
    probe = torch.randn(shape).to(device, dtype)
    assert_same_bits(
        torch.autograd.grad(dx, grad, probe)[0], reference.gather(probe, indices, pool.rank)
    )


def saved_bytes(run, but=()):
    with SavedBytes(but) as counter:
        run()
    return counter.total


def run(*arguments, **options):
    """The output of a new interpreter, which must succeed."""
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def python(code, **options):
    """Runs code in a new interpreter, away from a source tree that may be unbuilt."""
    options.setdefault("cwd", Path(__file__).parents[1])
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


seeds = st.integers(0, 2**16)


@st.composite
def shapes(draw, rank, least=None):
    """Shapes on both sides of every vector width, with or without a batch."""
    longest = {1: [150], 2: [14, 70], 3: [6, 8, 36]}[rank]
    sizes = [draw(st.integers(n, n + more)) for n, more in zip(least or [1] * rank, longest)]  # noqa: B905
    channels = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 11, 16, 24, 37, 64]))
    return (*draw(st.sampled_from([(1,), (2,), (3,), ()])), channels, *sizes)


@st.composite
def pools(draw, rank=None, largest=7):
    """A pool, and an input shape that it fits."""
    rank = rank or draw(st.integers(1, 3))
    largest = largest if rank < 3 else min(largest, 4)

    def per_axis(values):
        return draw(values.map(lambda v: (v,) * rank) | st.tuples(*[values] * rank))

    common = draw(st.sampled_from([(2, 2), (3, 2), (3, 1), None, None]))
    kernel = (common[0],) * rank if common else per_axis(st.integers(1, largest))
    stride = (common[1],) * rank if common else per_axis(st.sampled_from([1, 1, 2, 2, 3, 4, 5, 9]))
    dilation = per_axis(st.sampled_from([1, 1, 1, 1, 1, 2, 3]))
    extents = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    symmetric = st.tuples(*[st.integers(0, e // 2) for e in extents])
    pairs = st.tuples(*[st.tuples(*[st.integers(0, e + 1)] * 2) for e in extents])
    words = st.sampled_from(["same", "same_lower", "valid"])
    padding = draw(draw(st.sampled_from([symmetric, symmetric, pairs, words])))
    pool = Pool(kernel, stride, padding, dilation, draw(st.booleans()))
    least = [next(n for n in range(1, 999) if pool.axis(a, n)[2] >= 1) for a in range(rank)]
    return pool, draw(shapes(rank, least))
