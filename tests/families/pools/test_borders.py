"""`padding_mode`, against padding and an unpadded pool."""

import io
import math
import random

import pytest
import torch
import torch.nn.functional as F
from conftest import EMULATED, GPU
from families.weighted import helpers as weighted
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assert_near,
    assert_same_bits,
    awkward,
    channels_last,
    ours,
    pools,
    reference,
    saved_bytes,
    seeds,
)
from support.reference import Pool

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _kernels

MODES = ["zeros", "reflect", "replicate", "circular"]


def pad(x, sides, mode, value=0):
    if mode == "zeros":
        return F.pad(x, [n for pair in reversed(sides) for n in pair], value=value)
    return weighted.padded(x, sides, mode).to(x.dtype)


def sides_of(pool, shape):
    return [pool.axis(a, size)[:2] for a, size in enumerate(shape[-pool.rank :])]


def whole_numbers(like):
    """They add up exactly, in any order."""
    return torch.randint(-2, 3, like.shape).to(like.device, like.dtype)


def check(device, pool, x, mode, last, minimum=False):
    """Extremes with their indices, and averages; each with its backward and double backward."""
    rank, sides = pool.rank, sides_of(pool, x.shape)
    ceil_mode = pool.ceil_mode and not str(pool.padding).startswith("same")
    bare = Pool(pool.kernel, pool.stride, (0,) * rank, pool.dilation, ceil_mode)
    cells = torch.arange(x.shape[-rank:].numel(), dtype=torch.float64).view(1, *x.shape[-rank:])
    sources = pad(cells, sides, mode, -1).flatten().long()
    padded = pad(x.double(), sides, mode).to(x.dtype)
    values, indices = reference.select(padded, bare, minimum)

    x = (channels_last(x, rank) if last else x).to(device).requires_grad_(x.is_floating_point())
    extreme = ours("min_pool" if minimum else "max_pool", rank)
    y, got = extreme(x, *pool.arguments, True, padding_mode=mode)
    assert_same_bits(y, values)
    assert_same_bits(extreme(x.detach(), *pool.arguments, padding_mode=mode), values)
    assert torch.equal(got.cpu(), sources[indices])
    if not x.is_floating_point():
        return
    grad, probe = whole_numbers(y).requires_grad_(), whole_numbers(x)
    (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
    assert_near(dx, reference.scatter(grad.double(), sources[indices], x.shape[-rank:]))
    (back,) = torch.autograd.grad(dx, grad, probe)
    assert_same_bits(back, reference.gather(probe, sources[indices], rank))

    def average(x, pool, **options):
        window = (pool.kernel, pool.stride, pool.padding, pool.ceil_mode, False)
        return ours("avg_pool", rank)(x, *window, dilation=pool.dilation, **options)

    x = torch.empty_like(x).copy_(probe).requires_grad_()
    wide = x.detach().cpu().double().requires_grad_()
    y, expected = average(x, pool, padding_mode=mode), average(pad(wide, sides, mode), bare)
    assert_near(y, expected)
    grad = grad.detach().abs()
    assert_near(*[torch.autograd.grad(z, v, grad.to(z))[0] for z, v in ((y, x), (expected, wide))])


@pytest.mark.kernels
@pytest.mark.forced
@given(
    pools(largest=5),
    st.sampled_from(MODES),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.uint8]),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_a_pool_is_that_of_the_padded_input(device, case, mode, dtype, last, minimum, seed):
    pool, shape = case
    shape = (*(min(n, 9) for n in shape[: -pool.rank]), *shape[-pool.rank :])
    check(device, pool, awkward(shape, dtype, seed), mode, last, minimum)


LARGE = [
    ((40, 2, 100, 70), Pool((3, 3), (2, 2), (1, 1), (1, 1), True), False),  # many planes
    ((2, 9, 300, 200), Pool((3, 2), (1, 1), ((2, 1), (0, 3)), (2, 1), False), True),
    ((1, 1, 700_001), Pool((2,), (7,), ((5, 9),), (1,), True), False),  # gaps between windows
    (
        (1, 70, 30, 16, 16),
        Pool((3, 1, 2), (2, 1, 2), ((20, 25), (1, 0), (0, 1)), (1,) * 3, False),
        True,
    ),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "pool", "last"), LARGE)
def test_pieces_join_up(real_device, shape, pool, last, mode):
    with _kernels.recording() as labels:
        check(real_device, pool, awkward(shape, torch.float32, 1), mode, last)
    if real_device.type == "cpu":
        assert labels.count("pad.reference") >= 4


@pytest.mark.parametrize("mode", ["reflect", "circular"])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 3), (3, 9)], ids=str)
def test_padding_repeats_as_often_as_is_needed(device, sizes, mode):
    pool = Pool((7, 5), (1, 2), ((3, 8), (11, 2)), (1, 1), False)
    x = awkward((1, 2, *sizes), torch.float32, 1)
    check(device, pool, x, mode, sizes[0] == 2)
    module = poolgrad.MaxPool2d(*pool.arguments[:3], padding_mode=mode)
    for form in (torch.jit.script(module), torch.jit.trace(module, torch.ones(1, 2, 20, 20))):
        assert torch.equal(form(x), module(x))


@pytest.mark.parametrize("mode", ["reflect", "circular"])
def test_pieces_of_padding_that_repeats_often_join_up(real_device, mode):
    pool = Pool((2, 1), (1, 1), ((41, 50), (0, 0)), (1, 1), False)
    check(real_device, pool, awkward((1, 1, 6, 20_000), torch.float32, 1), mode, False)


@pytest.mark.emulator
@pytest.mark.parametrize("device", ["emulator-forward"], indirect=True)
def test_the_cuda_kernels_add_a_piece_of_padding_to_its_inputs(device):
    shape, pool, last = LARGE[2]
    check(device, pool, awkward(shape, torch.float32, 1), "reflect", last)


@pytest.mark.kernels
@pytest.mark.forced
@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
@pytest.mark.parametrize("mode", MODES)
def test_a_gpu_folds_the_padding_as_it_scatters(device, request, mode):
    """In ascending output order, but where a circular border wraps."""
    for seed in range(12):
        rng = random.Random(f"{request.node.name} {seed}")
        sizes = rng.choice([(70, 67), (5, 16), (19, 21), (10, 11, 17)])
        windows = []
        for size in sizes:
            kernel = rng.choice([1, 2, 3, 4] + [7, 17] * (len(sizes) == 2 and size > 17))
            low = rng.choice([kernel // 2, rng.randrange(kernel)])
            high = rng.randrange(kernel - low * (mode == "circular"))
            windows += [size, size + low + high - kernel + 1, kernel, 1, 1, low, high]
        taps, last = math.prod(windows[2::7]), rng.random() < 0.5
        shape = (
            rng.randint(1, 2),
            rng.choice([1, 3, 10]) if sizes[-1] == 16 else 1,
            *windows[1::7],
        )
        code = torch.randint(-1, taps + 1, shape).to(torch.uint8 if taps < 256 else torch.int32)
        grad = torch.randn(shape).to(rng.choice([torch.float32, torch.bfloat16, torch.float16]))
        grad = whole_numbers(grad) if mode == "circular" else grad
        settings = (windows, last, True, mode)
        with _kernels.recording() as labels:
            dx = torch.ops.poolgrad.scatter(grad.to(device), code.to(device), *settings)
        if sum(windows[5::7] + windows[6::7]):
            assert labels == ["padded_scatter.columns/cuda"]
        indices = torch.ops.poolgrad.locate(code.to(device), *settings).cpu().flatten(2)
        cells = math.prod(sizes)
        sums = torch.zeros(*shape[:2], cells + 1)
        sums.scatter_add_(2, indices.where(indices >= 0, cells), grad.float().flatten(2))
        assert_same_bits(dx.flatten(2), sums[..., :cells].to(grad.dtype))


@pytest.mark.kernels
@pytest.mark.forced
def test_raw_calls_give_an_error_or_a_pair_of_adjoints(device):
    rng, served = random.Random(0), 0
    for _ in range(300):
        rank, mode = rng.randint(1, 3), rng.choice([*MODES, "wrap"])
        ranges = [(1, 6), (0, 5), (0, 9), (1, 3), (1, 2), (0, 3), (0, 3)]
        windows = [rng.randint(*ends) for _ in range(rank) for ends in ranges]
        x, last = torch.randint(9, (2, 3, *windows[::7]), device=device).float(), rng.random() < 0.5
        try:
            y, code = torch.ops.poolgrad.select(x, windows, last, False, mode)
        except RuntimeError as error:
            assert "poolgrad: " in str(error)  # noqa: PT017
            continue
        served += 1
        code, grad = torch.randint_like(code, 0, 30), whole_numbers(y)
        gathered = torch.ops.poolgrad.gather(x, code, windows, last, True, mode)
        scattered = torch.ops.poolgrad.scatter(grad, code, windows, last, True, mode)
        assert (gathered * grad).sum() == (scattered * x).sum()
    assert served > 50


def test_nothing_of_the_inputs_size_is_saved_or_padded():
    x = torch.randn(4, 8, 400, 400, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        saved = saved_bytes(lambda: P.max_pool2d(x, 5, 4, 2, padding_mode="reflect"))
    assert saved == 4 * 8 * 100 * 100
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < x.nbytes / 4


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("p", [2, -1.0, torch.inf, torch.tensor(1.5)], ids=str)
def test_lp_pooling(mode, p):
    x = torch.rand(2, 3, 6, 7) + 0.5
    expected = P.lp_pool2d(pad(x, [(1, 1)] * 2, mode), p, 3, 2)
    torch.testing.assert_close(P.lp_pool2d(x, p, 3, 2, padding=1, padding_mode=mode), expected)


@pytest.mark.parametrize("mode", MODES)
def test_modules_script_trace_and_pickle(mode):
    x, options = torch.randn(2, 3, 6, 7), {"padding": 1, "padding_mode": mode.upper()}
    padded = pad(x, [(1, 1)] * 2, mode)
    for module, expected in [
        (poolgrad.MinPool2d(3, 2, **options), -F.max_pool2d(-padded, 3, 2)),
        (poolgrad.AvgPool2d(3, 2, **options), F.avg_pool2d(padded, 3, 2)),
        (poolgrad.SumPool2d(3, 2, **options), 9 * F.avg_pool2d(padded, 3, 2)),
        (poolgrad.LPPool2d(2, 3, 2, **options), F.lp_pool2d(padded, 2, 3, 2)),
        (indexed := poolgrad.MaxPool2d(3, 2, return_indices=True, **options), indexed(x)),
    ]:
        assert "padding_mode" in repr(module)
        torch.save(module, file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        for form in (loaded, torch.jit.script(module), torch.jit.trace(module, x[..., :4, :5])):
            torch.testing.assert_close(form(x), expected)


def test_a_converted_pool_ignores_the_attribute_as_torchs_does():
    x, pool = torch.randn(1, 2, 6, 6), poolgrad.convert(torch.nn.MaxPool2d(3, 1, 1))
    pool.padding_mode = "circular"
    for form in (pool, torch.jit.script(pool)):
        assert torch.equal(form(x), F.max_pool2d(x, 3, 1, 1))


def test_a_blurs_mode_may_be_in_any_case():
    x, blur = torch.randn(1, 2, 6, 6), poolgrad.BlurPool2d(padding_mode="Replicate")
    for form in (blur, torch.jit.script(blur)):
        torch.testing.assert_close(form(x), P.blur_pool2d(x, padding_mode="replicate"))


def test_bad_modes_are_refused():
    x = torch.randn(1, 1, 3, 8)
    with pytest.raises(ValueError, match=r"padding_mode must be None or one of .*; got 'wrap'"):
        P.max_pool2d(x, 3, padding_mode="wrap")
    with pytest.raises(TypeError, match=r"padding_mode must be .*; got 1"):
        P.avg_pool2d(x, 3, padding_mode=1)
