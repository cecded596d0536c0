"""The kernels of weighted windows, each forced, against the definitions in float64."""

import contextlib
import math
import random

import pytest
import torch
from families.weighted import helpers as exact
from families.weighted.helpers import KERNELS
from support import FLOATS, TOLERANCE, assert_near, assert_same_bits, channels_last, reaching

import poolgrad.functional as P
from poolgrad import _C, losses
from poolgrad._core import _kernels, _native
from poolgrad._families.weighted import _functional

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
MODES = [None, "zeros", "reflect", "replicate", "circular"]
TILES = [name for name in KERNELS if name.endswith((".tiles", ".shifted"))]


def on(*others):
    """The best instruction set, any GPU, and these. The baseline set adds only the reference."""
    best, gpu = (
        _C.instruction_sets()[0],
        ["cuda"] * (_native.HAS_CUDA and torch.cuda.is_available()),
    )
    marks = {
        name: pytest.mark.emulator if "emulator" in name else pytest.mark.extended
        for name in others
    }
    served = [n for n in others if "emulator" in n or n in _C.instruction_sets()[1:]]
    devices = [best, *gpu, *[pytest.param(name, marks=marks[name]) for name in served]]
    return pytest.mark.parametrize("device", devices, indirect=True)


def kernels_of(device, op):
    names = _kernels.names(device.type == "cuda")
    return [name for name in names if name in KERNELS and name.startswith(op)]


def each_kernel(device, op):
    """Yields while each of an op's kernels is forced."""
    for name in kernels_of(device, op):
        with _kernels.choosing(name):
            yield


@contextlib.contextmanager
def reaching_all(device, op):
    with _kernels.recording() as labels:
        yield
    assert {*kernels_of(device, op)} <= {label.partition("/")[0] for label in labels}


class Case:
    """A small call with awkward sizes. The seed goes through the ranks, types and borders."""

    def __init__(self, seed, device, dense):
        rng = random.Random(seed)
        self.rank, self.mode, self.device = seed % 3 + 1, MODES[seed % 5], device
        self.dtype = [torch.float32, *FLOATS][seed // 3 % 5]
        kernels = {1: [1, 2, 5, 13, 70], 2: [1, 2, 3, 8, 13], 3: [1, 2, 3, 7]}[self.rank]
        self.rows, self.padding, self.stride, self.dilation, sizes = [], [], [], [], []
        for most in {1: [90], 2: [19, 40], 3: [4, 5, 24]}[self.rank]:
            k = rng.choice(kernels)
            s, d = [1 if dense else rng.choice([1, 1, 1, 2, 3]) for _ in range(2)]
            pair = [rng.choice([0, k // 2, k // 2, rng.randint(0, k + 1)]) for _ in range(2)]
            least = max((k - 1) * d + 1 - sum(pair), 1)
            sizes.append(least + rng.choice([rng.randint(0, 2), *[rng.randint(0, most)] * 3]))
            row = torch.rand(k) ** 4 + 0.01 if rng.random() < 0.5 else torch.full((k,), 0.3)
            self.rows.append(row.double())
            self.padding.append(pair), self.stride.append(s), self.dilation.append(d)
        leading = rng.choice([(1, 1), (2, 3), (1, 8), (9, 1), (1, 27)][: 5 if self.rank < 3 else 3])
        while math.prod(leading) * math.prod(sizes) * math.prod(map(len, self.rows)) > 1e5:
            if leading == (1, 1):
                break
            leading = (1, max(leading[1] // 2, 1))
        self.shape, self.last = (*leading, *sizes), rng.random() < 0.5

    def leaving_out_the_padding(self):
        """The same, for the mode "inside", in which no window may be empty."""
        for row, pair in zip(self.rows, self.padding, strict=True):
            pair[:] = [min(side, len(row) - 1) for side in pair]
        sides = zip(self.shape[2:], self.rows, self.padding, strict=True)
        self.shape = (*self.shape[:2], *[max(n, len(row) - sum(pair)) for n, row, pair in sides])
        self.mode = "inside"
        return self

    def tensor(self, shape=None):
        x = torch.randn(shape or self.shape).to(self.dtype)
        return channels_last(x, self.rank) if self.last else x

    def ours(self, *tensors):
        return [t.to(self.device).detach().requires_grad_() for t in tensors]


def with_gradients(results, inputs, grads):
    """Each gradient is in its result's dtype, and so may be rounded."""
    grads = [g.to(r.device, r.dtype) for r, g in zip(results, grads, strict=True)]
    return [*results, *torch.autograd.grad(results, inputs, grads)]


def doubles(*tensors):
    return [t.detach().double().requires_grad_() for t in tensors]


def assert_all_near(results, expected):
    for result, answer in zip(results, expected, strict=True):
        assert_near(result, answer)


@on("avx2", "emulator-forward")
def test_pools_and_their_gradients(device):
    with reaching_all(device, ("weighted_pool", "weighted_lags")):
        for seed in range(45):
            c = Case(seed, device, dense=seed % 2 == 0)
            x, wide = c.tensor(), torch.promote_types(c.dtype, torch.float32)
            inputs = doubles(x, *c.rows)
            y = exact.pool(inputs[0], inputs[1:], c.padding, c.mode, c.stride, c.dilation)
            grad = c.tensor(y.shape)
            expected = with_gradients([y], inputs, [grad])
            for _ in each_kernel(device, "weighted_pool"):
                inputs = c.ours(x, *[row.to(wide) for row in c.rows])
                steps = (c.stride, c.padding, c.dilation)
                y = P.weighted_pool(
                    inputs[0], inputs[1:], *steps, padding_mode=c.mode, spatial_dims=c.rank
                )
                results = with_gradients([y], inputs, [grad])
                assert_all_near(results[:2], expected[:2])
                # A weight's gradient is a long sum that cancels.
                atol = TOLERANCE[wide] * float(y.detach().float().norm() + 1) * 3
                for result, answer in zip(results[2:], expected[2:], strict=True):
                    torch.testing.assert_close(result.cpu().double(), answer, rtol=1e-5, atol=atol)


@on("avx2", "emulator-forward")
def test_each_sample_may_have_its_own_weights(device):
    with reaching_all(device, ("weighted_pool.tiles", "weighted_pool.any", "weighted_pool.ref")):
        for seed in range(20):
            c = Case(seed, device, dense=seed % 4 > 0)
            x = c.tensor((3, min(c.shape[1], 9), *c.shape[2:]))
            rows = [row * torch.rand(3, len(row)) for row in c.rows]
            (wide,), steps = doubles(x), (c.padding, c.mode, c.stride, c.dilation)
            y = torch.stack([exact.pool(wide[i], [r[i] for r in rows], *steps) for i in range(3)])
            grad = c.tensor(y.shape)
            expected = with_gradients([y], [wide], [grad])
            window = _functional.window_of("pool", c.rows, c.stride, c.padding, c.dilation)
            rows = [row.to(device, torch.promote_types(c.dtype, torch.float32)) for row in rows]
            for _ in each_kernel(device, "weighted_pool"):
                inputs = c.ours(x)
                y = _functional.pool("pool", *inputs, rows, window, c.mode or "")
                assert_all_near(with_gradients([y], inputs, [grad]), expected)


@pytest.mark.parametrize(
    ("shape", "last", "dtype", "mode"),
    [
        ((3, 49, 5, 9), False, torch.float32, "reflect"),
        ((1, 17, 3, 4, 3), False, torch.bfloat16, "circular"),
        ((1, 20, 40), False, torch.float16, "replicate"),
        ((2, 75, 4, 5), True, torch.float32, None),
        ((1, 19, 3, 4, 5), True, torch.float16, "replicate"),
    ],
)
def test_feature_maps(instruction_set, shape, last, dtype, mode):
    """From a crop, and with a broadcast gradient, too."""
    rank, whole = len(shape) - 2, torch.randn(*shape[:-1], shape[-1] + 1).to(dtype)
    crop = (channels_last(whole, rank) if last else whole)[..., 1:]
    rows, padding, stride = torch.randn(rank, 3).unbind(), [(1, 2)] * rank, [1, 2, 1][-rank:]
    expected = exact.pool(*(wide := doubles(crop)), rows, padding, mode, stride)
    for x, grad in ((crop.clone(), torch.randn(expected.shape)), (crop, torch.ones(()))):
        grad = grad.to(dtype).expand(expected.shape)
        with reaching("weighted_pool.direct"):
            y = P.weighted_pool(x.requires_grad_(), rows, stride, padding, padding_mode=mode)
            assert_near(y, expected)
            (gradient,) = torch.autograd.grad(y, x, grad)
        assert_near(gradient, *torch.autograd.grad(expected, wide, grad, retain_graph=True))


@on("avx2")
@pytest.mark.parametrize("shape", [(83, 9, 7), (19, 30, 21), (1, 3, 4200), (17, 500, 2)])
def test_the_weights_gradient_is_the_same_on_any_threads(device, shape):
    x, rows = torch.randint(-4, 5, shape).float(), [torch.tensor([1.0, -2.0, 3.0])] * 2
    padding, mode = [(1, 1)] * 2, "reflect"
    expected = step(lambda *r: exact.pool(x, r, padding, mode, [1, 2]), *doubles(*rows))[1:]
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results += step(
            lambda *r: P.weighted_pool(x.to(device), r, (1, 2), 1, padding_mode=mode), *rows
        )[1:]
    assert_all_near(results[:2], expected)
    assert all(map(torch.equal, results[:2], results[2:]))


@on("avx2", "emulator-forward")
def test_moments_and_their_gradients(device):
    reached = ("local_moments.t", "local_moments.a", "local_moments.r", "weighted_scales")
    with reaching_all(device, reached):
        for seed in range(30):
            c = Case(seed, device, dense=True)
            c = c if c.mode else c.leaving_out_the_padding()
            tensors = [c.tensor() for _ in range(1 + seed % 2)]
            inputs = doubles(*tensors)
            moments = exact.moments(inputs[0], inputs[-1], c.rows, c.padding, c.mode)
            moments = moments if seed % 2 else moments[0:3:2]
            grads = [torch.randn(m.shape) for m in moments]
            expected = with_gradients(moments, inputs, grads)
            for _ in each_kernel(device, "local_moments"):
                inputs = c.ours(*tensors)
                options = {"weights": c.rows, "padding": c.padding, "spatial_dims": c.rank}
                mode = None if c.mode == "inside" else c.mode
                moments = P.local_moments(*inputs, **options, padding_mode=mode)
                assert_all_near(with_gradients(moments, inputs, grads), expected)


@on("avx2", "emulator-reverse")
def test_similarities_and_their_gradients(device):
    with reaching_all(device, "local_"):
        for seed in range(100, 142):
            c = Case(seed, device, dense=True)
            c = c if seed < 130 else c.leaving_out_the_padding()
            measure, mean = ["ssim", "lncc", "contrast", "lncc"][seed % 4], seed % 7 < 3
            rows, (x, y) = [row / row.sum() for row in c.rows], doubles(c.tensor(), c.tensor())
            window = (x, y, rows, c.padding, c.mode)
            constants = [0.05] if measure == "lncc" else [0.1, 0.2]
            if measure == "lncc":
                values = exact.lncc(*window, *constants)
            else:
                values = exact.ssim(*window, *constants, means=measure == "ssim")
            sizes = zip(c.shape[2:], values.shape[2:], rows, c.padding, strict=True)
            windows = [n for i, o, row, pair in sizes for n in (i, o, len(row), 1, 1, *pair)]
            values = values.mean(list(range(-c.rank, 0)), keepdim=True) if mean else values
            grad, wanted = torch.randn(values.shape), [[0], [1], [0, 1]][seed // 4 % 3]
            expected = with_gradients([values], [(x, y)[i] for i in wanted], [grad])
            weights = torch.cat(rows).to(device, torch.promote_types(c.dtype, torch.float32))
            for _ in each_kernel(device, "local_"):
                pair = [
                    t.detach().to(device, c.dtype).requires_grad_(i in wanted)
                    for i, t in enumerate((x, y))
                ]
                settings = (windows, c.last, c.mode or "", measure, constants, mean)
                values = ops.local_similarity(*pair, weights, *settings)
                results = with_gradients([values], [pair[i] for i in wanted], [grad])
                assert_all_near(results, expected)


def step(function, *inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    return with_gradients([y], leaves, [torch.arange(y.numel()).view(y.shape).cos()])


@pytest.mark.parametrize(
    ("shape", "kernel", "mode"),
    [
        ((1, 1, 3300), 71, "circular"),
        ((1, 1, 70, 500), 5, "reflect"),
        ((1, 1, 135, 270), 13, "circular"),
        ((1, 1, 19, 66, 21), 7, "replicate"),
        ((1, 1, 17, 30, 25), 13, None),
        ((1, 1, 3300), 9, None),
        ((1, 1, 70, 500), 5, None),
    ],
)
@on()
def test_tiles_join_and_threads_change_no_bit(device, shape, kernel, mode):
    sizes = (kernel,) * (len(shape) - 2)
    x, y = torch.randn(2, *shape, device=device)
    rank = {"spatial_dims": len(sizes)}
    for function in (
        lambda x, y: P.gaussian_blur(x * y, sizes, 3.0, mode),
        lambda x, y: losses.lncc(x, y, kernel, reduction="none", padding_mode=mode, **rank),
        lambda x, y: losses.ssim(x, y, 9.0, kernel, 2.0, "same", mode, "sum", **rank),
        lambda x, y: losses.ssim(x, y, 0.1, kernel, 2.0, "same", mode, "sum", k1=1, **rank),
    ):
        with _kernels.choosing(without=TILES):
            expected = step(function, x.double(), y.double())
        results = step(function, x, y)
        assert_all_near(results, expected)
        torch.set_num_threads(3)
        for result, alone in zip(step(function, x, y), results, strict=True):
            assert_same_bits(result, alone)
        torch.set_num_threads(1)


@on("emulator-reverse")
@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize(("shape", "kernel"), [((1, 1, 18, 35), 9), ((1, 1, 3, 4, 5), 5)])
def test_tiles_fold_the_gradient_of_their_padding(device, shape, kernel, mode):
    rows, padding = [torch.rand(kernel) for _ in shape[2:]], [(kernel // 2,) * 2] * len(shape[2:])
    x = torch.randn(shape)
    for kernel_name, ours, definition in (
        (
            "weighted_pool.tiles",
            lambda x: P.weighted_pool(x, rows, 1, padding, padding_mode=mode),
            lambda x: exact.pool(x, rows, padding, mode),
        ),
        (
            "local_gradient.tiles",
            lambda x: P.local_moments(x, weights=rows, padding=padding, padding_mode=mode)[1],
            lambda x: exact.moments(x, x, rows, padding, mode)[2],
        ),
    ):
        with _kernels.choosing(kernel_name), _kernels.recording() as labels:
            results = step(ours, x.to(device))
        assert labels[-1].startswith(kernel_name) or not kernels_of(device, kernel_name)
        assert_all_near(results, step(definition, x.double()))


@on("avx2", "emulator-forward")
@pytest.mark.parametrize("mode", ["reflect", "circular"])
@pytest.mark.parametrize("shape", [(1, 2, 3, 40), (1, 1, 37, 2), (1, 17, 1, 1), (1, 1, 2, 1, 21)])
def test_padding_repeats_as_often_as_is_needed(device, shape, mode):
    rows, padding = [torch.rand(7) + 0.1 for _ in shape[2:]], [(3, 3)] * len(shape[2:])
    x, options = torch.randn(shape), {"padding": padding, "padding_mode": mode}
    for op, ours, definition in (
        (
            "weighted_pool",
            lambda x: P.weighted_pool(x, rows, **options),
            lambda x: exact.pool(x, rows, padding, mode),
        ),
        (
            "local_gradient",
            lambda x: sum(P.local_moments(x, weights=rows, **options)),
            lambda x: sum(exact.moments(x, x, rows, padding, mode)[0:3:2]),
        ),
    ):
        expected = step(definition, x.double())
        for _ in each_kernel(device, op):
            assert_all_near(step(ours, x.to(device)), expected)


def scan(shape):
    """Bone at 1000 beside air at -1000, of which some is flat and some differs in its last bit."""
    x, width = 1000 + torch.randn(shape), shape[-1]
    x[..., : width // 2] = -1000
    x[..., : width // 6] += torch.randint(-1, 2, x[..., : width // 6].shape) * 2.0**-14
    return x


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        ((1, 1, 200), [torch.ones(65)]),
        ((1, 1, 200), [0.2 ** torch.arange(12.0)]),
        ((1, 1, 20, 90), [exact.gaussian(11, 1.5)] * 2),
        ((1, 1, 20, 90), [torch.ones(13)] * 2),
        ((1, 1, 8, 9, 60), [torch.ones(7)] * 3),
    ],
    ids=["signal", "lopsided", "gaussian", "box", "volume"],
)
@on("emulator-forward")
def test_every_variance_keeps_its_digits_beside_a_large_mean(device, shape, rows):
    x, y = scan(shape), scan(shape)
    expected = exact.moments(x, y, rows, [(0, 0)] * len(rows))
    scale = (expected[2] * expected[3]).sqrt()
    for _ in each_kernel(device, "local_moments"):
        moments = [
            m.cpu().double() for m in P.local_moments(x.to(device), y.to(device), weights=rows)
        ]
        torch.testing.assert_close(moments[:2], expected[:2], rtol=0, atol=1e-3)
        torch.testing.assert_close(moments[2:4], expected[2:4], rtol=2e-5, atol=0)
        assert ((moments[4] - expected[4]).abs() <= 2e-5 * scale).all()


@pytest.mark.parametrize(("shape", "kernel"), [((1, 1, 16, 90), 13), ((1, 1, 7, 8, 42), 7)])
@pytest.mark.parametrize(
    ("padding", "mode"), [("same", "reflect"), ("same", None), ("valid", None)]
)
@on("emulator-forward")
def test_the_gradients_keep_theirs(device, shape, kernel, padding, mode):
    """In each column, so that large gradients in the air hide no error in the bone."""
    x, y, rank = scan(shape), scan(shape), len(shape) - 2
    pairs, box = [(kernel // 2 * (padding == "same"),) * 2] * rank, [torch.ones(kernel)] * rank
    inputs = doubles(x, y)
    values = exact.lncc(*inputs, box, pairs, mode or "inside", 1e-5 / kernel**rank)
    expected = with_gradients([values], inputs, [torch.ones(values.shape)])
    for _ in each_kernel(device, "local_gradient"):
        inputs = [t.to(device).requires_grad_() for t in (x, y)]
        values = losses.lncc(*inputs, kernel, 1e-5, "none", padding=padding, padding_mode=mode)
        assert 0 <= values.min() <= values.max() <= 1
        results = with_gradients([values], inputs, [torch.ones(values.shape)])
        for result, answer in zip(results, expected, strict=True):
            error = (result.detach().cpu() - answer).abs().flatten(0, -2).amax(0)
            assert (error <= 1e-4 * answer.abs().flatten(0, -2).amax(0) + 1e-8).all()


@pytest.mark.parametrize("poison", [math.nan, math.inf, 1e30])
@on("emulator-forward")
def test_a_bad_value_harms_only_the_windows_that_hold_it(device, poison):
    x = torch.randn(1, 1, 40, 50)
    spoilt, box = x.clone(), [torch.ones(13)] * 2
    spoilt[..., 20, 25] = poison
    clear = exact.pool((x != spoilt).float(), box, [(0, 0)] * 2) == 0
    for function in (P.weighted_pool, lambda x, box: P.local_moments(x, weights=box)[1]):
        expected = function(x.to(device), box).cpu()
        for left_out in ([], TILES):
            with _kernels.choosing(without=left_out):
                result = function(spoilt.to(device), box).cpu()
            assert_near(result[clear], expected[clear])
            assert not (result[~clear].abs() < 1e20).any()


@on("avx2", "emulator-forward")
def test_bytes_round_and_saturate(device):
    x = torch.randint(256, (2, 3, 13, 37), dtype=torch.uint8)
    rows = [torch.tensor([-0.5, 1.25, 0.5]), torch.tensor([0.25, 0.75])]
    expected = exact.pool(x, rows, [(1, 1), (0, 1)]).round().clamp(0, 255).byte()
    windows = [13, 13, 3, 1, 1, 1, 1, 37, 37, 2, 1, 1, 0, 1]
    for _ in each_kernel(device, "weighted_pool"):
        for last in (False, True):
            result = ops.weighted_pool(
                x.to(device), torch.cat(rows).to(device), windows, last, "", False
            )
            assert torch.equal(result.cpu(), expected)


@on("emulator-forward")
def test_any_strides_give_the_same_bits(device):
    whole = torch.randn(2, 2, 3, 14, 50, device=device)
    for x in (
        whole[0, :, :, 3:, 1::2],
        whole[:, 0].transpose(-1, -2),
        whole[0].transpose(0, 1),
        whole[0, :1, :1, :1, :30].expand(2, 3, 12, 30),
        whole[0, :, :, :, :1].expand(2, 3, 14, 30),
    ):
        y = torch.randn(x.shape, device=device)
        for function in (
            lambda x: P.gaussian_blur(x, 5, 1.0),
            lambda x, y=y: losses.ssim(x, y, 4.0, 5),
        ):
            assert_same_bits(function(x), function(x.contiguous()))


@on("emulator-forward")
def test_windows_and_padding_far_larger_than_the_input(device):
    x, y = torch.randn(2, 1, 2, 3, 4)
    expected = exact.lncc(x, y, [torch.ones(161)] * 2, [(80, 80)] * 2, "inside")
    assert_near(losses.lncc(x.to(device), y.to(device), 161, reduction="none"), expected)
    for mode in MODES[1:]:
        expected = exact.lncc(x, y, [torch.ones(161)] * 2, [(80, 80)] * 2, mode)
        values = losses.lncc(x.to(device), y.to(device), 161, reduction="none", padding_mode=mode)
        assert_near(values, expected)
    far, x = 2**30, x.to(device).requires_grad_()
    pooled = P.weighted_pool(x, [[2.0, 3.0]], far, [(far, far)], far)
    assert torch.equal(pooled, torch.stack([3 * x[..., 0], 2 * x[..., 0]], -1))
    assert torch.autograd.grad(pooled.sum(), x)[0].flatten()[:4].tolist() == [5, 0, 0, 0]


def raw_calls(x, y, weights, windows, last, mode):
    window = (weights, windows, last, mode)
    yield lambda: ops.weighted_pool(x, *window, False)
    yield lambda: ops.weighted_pool(x, *window, True)
    yield lambda: ops.weighted_pool_lags(y, x, *window[1:], len(windows) // 7 - 1)
    yield lambda: ops.local_variance(x, *window)[1]
    yield lambda: ops.local_moments_backward(
        *ops.local_covariance(x, y, *window)[2:], x, y, *window
    )
    yield lambda: ops.local_moments_backward(y, y, y, x, x, *window)
    yield lambda: ops.local_similarity(x, y, *window, "lncc", [0.1], last)
    options = (*window[1:], "ssim", [0.1, 0.1], last, True)
    yield lambda: ops.local_similarity_gradients(x, y, weights, None, *options)[2]
    yield lambda: ops.local_similarity_gradients(x, x, weights, y, *options)[2]


@on("emulator-forward")
def test_wild_arguments_give_an_error_or_finite_numbers(device):
    outcomes = set()
    for seed in range(60):
        rng = random.Random(seed)
        x, y, weights = torch.rand(2, 5, 6), torch.rand(2, 5, 6), torch.full((6,), 1 / 3)
        windows = [5, 5, 3, 1, 1, 1, 1, 6, 6, 3, 1, 1, 1, 1]
        fault = seed % 6
        if fault < 2:
            windows[rng.randrange(14)] = rng.choice([-1, 0, 2, 7, 2**31 - 1, 2**40, 2**62])
        elif fault == 2:
            y = rng.choice([y[0], y[:1], y[..., :5], y.double(), y.half(), y.long(), y[:0]])
        elif fault == 3:
            weights = rng.choice(
                [weights[:5], weights.double(), weights[None], weights[:1].expand(6)]
            )
        elif fault == 4:
            x = y = rng.choice([x[0, 0], x[:0], x.int(), x.byte(), x.bool(), x.bfloat16(), x[0]])
        mode = rng.choice(["", "reflect", "circular", "replicate", "inside", "mirror"])
        tensors = [t.to(device) for t in (x, y, weights)]
        for call in raw_calls(*tensors, windows, rng.random() < 0.5, mode):
            try:
                outcome = bool(call().isfinite().all())
            except RuntimeError as error:
                outcome = str(error).partition(":")[0]
            outcomes.add(outcome)
    assert outcomes == {True, "poolgrad"}
