"""Everything built on `resample`, against torch, timm and the reference."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from support import (
    FLOATS,
    INTEGERS,
    assert_near,
    channels_last,
    is_channels_last,
    ours,
    pools,
    reference,
    saved_bytes,
    shapes,
    torchs,
)
from support.reference import Pool

import poolgrad
import poolgrad.functional as P
from poolgrad import _C

pytestmark = pytest.mark.kernels

dtypes = st.sampled_from([torch.float32, torch.float32, *FLOATS])
ranks = st.integers(1, 3)


def check(device, function, expected_function, shape, rank, dtype, last, precise=torch.float64):
    """The result and the gradient, against a more precise function on the CPU."""
    x = torch.randn(shape).to(dtype)
    wide = x.to(precise).requires_grad_()
    mine = (channels_last(x, rank) if last else x).to(device).requires_grad_()
    y, expected = function(mine), expected_function(wide)
    assert y.dtype == dtype
    assert is_channels_last(y, rank) or mine.is_contiguous()
    assert_near(y, expected)
    grad = torch.randn(y.shape).to(dtype)
    assert_near(
        torch.autograd.grad(y, mine, grad.to(device))[0],
        torch.autograd.grad(expected, wide, grad.to(precise))[0],
    )


def average(pool, *arguments, name="avg_pool"):
    window = (pool.kernel, pool.stride, pool.padding, pool.ceil_mode)
    return lambda x: ours(name, pool.rank)(x, *window, *arguments, dilation=pool.dilation)


@pytest.mark.core
@given(pools(largest=5), dtypes, st.booleans(), st.sampled_from([True, False, "sum", 5, -3]))
def test_averages_and_sums_match_the_reference(device, case, dtype, last, divisor):
    pool, shape = case
    if isinstance(divisor, bool):
        function, settings = average(pool, divisor), (divisor, None)
    elif divisor == "sum" or pool.rank == 1:
        function, settings = average(pool, name="sum_pool"), (True, 1)
    else:
        function, settings = average(pool, True, divisor), (True, divisor)
    expected = lambda x: reference.average(x, pool, *settings)  # noqa: E731
    check(device, function, expected, shape, pool.rank, dtype, last)


@given(pools(), st.booleans(), st.booleans())
def test_averages_match_torch(device, case, last, count_include_pad):
    pool, shape = case
    pool.dilation = (1,) * pool.rank
    if not pool.torch_takes(shape[-pool.rank :]):
        pool.padding = tuple(k // 2 for k in pool.kernel)
    shape = (*shape[: -pool.rank], *map(max, shape[-pool.rank :], pool.kernel))
    arguments = (pool.kernel, pool.stride, pool.padding, pool.ceil_mode, count_include_pad)
    expected = lambda x: torchs("avg_pool", pool.rank)(x, *arguments)  # noqa: E731
    check(device, average(pool, count_include_pad), expected, shape, pool.rank, torch.float32, last)


@given(pools(largest=4), st.sampled_from(INTEGERS), st.booleans())
def test_integer_averages_truncate(device, case, dtype, last):
    pool, shape = case
    x = torch.randint(0 if dtype == torch.uint8 else -100, 100, shape, dtype=dtype)
    y = average(pool)((channels_last(x, pool.rank) if last else x).to(device))
    assert torch.equal(y.cpu(), reference.average(x, pool).trunc().to(dtype))


@given(ranks, st.data(), dtypes, st.booleans())
def test_adaptive_averages_match_torch(device, rank, data, dtype, last):
    shape = data.draw(shapes(rank))
    size = data.draw(st.just(1) | st.tuples(*[st.integers(1, 20) | st.none()] * rank))
    full = [
        s or n for s, n in zip([size] * rank if size == 1 else size, shape[-rank:], strict=True)
    ]
    function, expected = ours("adaptive_avg_pool", rank), torchs("adaptive_avg_pool", rank)
    check(
        device, lambda x: function(x, size), lambda x: expected(x, full), shape, rank, dtype, last
    )


@st.composite
def interpolations(draw):
    rank = draw(st.sampled_from([1, 2, 2, 3]))
    blends = [["linear"], ["bilinear", "bicubic"] * 2, ["trilinear"]][rank - 1]
    options = {"mode": draw(st.sampled_from(["nearest", "nearest-exact", "area", *blends]))}
    if options["mode"] in blends:
        options["align_corners"] = draw(st.sampled_from([None, False, True]))
        options["antialias"] = rank == 2 and draw(st.booleans())
    shape = (2, *draw(shapes(rank))[-rank - 1 :])
    if draw(st.booleans()):
        options["size"] = draw(st.tuples(*[st.integers(1, 40 // rank)] * rank))
    else:
        scales = draw(st.tuples(*[st.sampled_from([2.0, 0.5, 1.0, 1.7, 0.3, 3.0, 1.26])] * rank))
        assume(all(n * scale >= 1 for n, scale in zip(shape[2:], scales, strict=True)))
        # Where a scale leaves the size as it is, or doubles it, torch's own kernels disagree.
        kept = [int(n * s) in (n, 2 * n) and s % 1 for n, s in zip(shape[2:], scales, strict=True)]
        recompute = any(kept) or draw(st.sampled_from([None, False, True]))
        options.update(scale_factor=scales, recompute_scale_factor=recompute)
    return shape, options


@pytest.mark.core
@given(interpolations(), dtypes, st.booleans())
def test_interpolation_matches_torch(device, case, dtype, last):
    shape, options = case

    def expected(x):
        if options["mode"].startswith("nearest"):  # Torch's backward can round differently.
            cells = torch.arange(math.prod(shape[2:]), dtype=x.dtype).view(1, 1, *shape[2:])
            cells = F.interpolate(cells.to(device), **options).cpu()  # Devices round differently.
            return x.flatten(2)[..., cells[0, 0].long()]
        if options.get("antialias") and F.interpolate(x, **options).shape[-1] == 1:
            # Torch is wrong for a result one column wide, and right for one a row high.
            turned = {k: v[::-1] if isinstance(v, tuple) else v for k, v in options.items()}
            return F.interpolate(x.mT.contiguous(), **turned).mT
        return F.interpolate(x, **options)

    # Coordinates round in float32, in torch as here, unless the image is float64.
    precise = torch.promote_types(dtype, torch.float32)
    function = lambda x: P.interpolate(x, **options)  # noqa: E731
    check(device, function, expected, shape, len(shape) - 2, dtype, last, precise)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize(("size", "scale"), [(4, 1.2), (4, 2.2), (100, 1.009), (100, 2.009)])
def test_a_scale_that_happens_to_keep_or_double_the_size(device, size, scale, mode):
    x = torch.randn(1, 2, size, size, device=device)  # Each device has its own rule.
    assert_near(P.interpolate(x, None, scale, mode), F.interpolate(x, None, scale, mode))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("factor", [2, 8, 128])
@pytest.mark.parametrize("channels", [1, 3, 70])
def test_a_long_upsampling_keeps_its_borders(instruction_set, mode, factor, channels):
    """Its segments share one table of bands, but for the first and the last."""
    for width in range(8192 // factor - 1, 8192 // factor + 4):
        shape, options = (1, channels, 1, width), {"scale_factor": (1, factor), "mode": mode}
        calls = [lambda x, f=f, options=options: f.interpolate(x, **options) for f in (P, F)]
        check("cpu", *calls, shape, 2, torch.float32, True)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_far_coordinates_round_as_torchs_do(device, mode, antialias):
    """Near 5,000, one ulp of a coordinate moves a weight by 5e-4."""
    options = {"size": (2, 2473), "mode": mode, "antialias": antialias}
    calls = [lambda x, f=f: f.interpolate(x, **options) for f in (P, F)]
    check(device, *calls, (1, 2, 2, 4948), 2, torch.float32, False, torch.float32)


def test_antialiasing_to_one_column(device):
    x = torch.tensor([0.0, 8, 16], device=device).view(1, 1, 3, 1)
    assert_near(
        P.interpolate(x, (2, 1), None, "bilinear", antialias=True).flatten(),
        torch.tensor([3.0, 13]),
    )


def blur_by_convolution(x, rank, kernel, stride, mode):
    taps = torch.tensor([math.comb(kernel - 1, i) / 2 ** (kernel - 1) for i in range(kernel)])
    weight = taps.to(x)
    for _ in range(rank - 1):
        weight = weight[..., None] * taps.to(x)
    planes = x.reshape(-1, 1, *x.shape[-rank:])
    padded = F.pad(
        planes, [(kernel + stride - 2) // 2] * 2 * rank, mode.replace("zeros", "constant")
    )
    y = torchs("conv", rank)(padded, weight[None, None], stride=stride)
    return y.view(*x.shape[:-rank], *y.shape[2:])


borders = st.sampled_from(["reflect", "replicate", "zeros"])


@given(ranks, st.data(), st.integers(1, 6), st.integers(1, 4), borders, dtypes, st.booleans())
def test_blur_is_a_binomial_convolution(device, rank, data, kernel, stride, mode, dtype, last):
    shape = data.draw(shapes(rank, [(kernel + stride) // 2 + 1] * rank))
    function = lambda x: ours("blur_pool", rank)(x, kernel, stride, mode)  # noqa: E731
    expected = lambda x: blur_by_convolution(x, rank, kernel, stride, mode)  # noqa: E731
    check(device, function, expected, shape, rank, dtype, last)


@pytest.mark.parametrize("kernel", [1, 2, 3, 4, 7, 12])
def test_a_short_axis_is_reflected_as_often_as_is_needed(device, kernel):
    """With a stride far above the kernel, a later window may then lie before an earlier one."""
    taps = np.array([math.comb(kernel - 1, i) / 2 ** (kernel - 1) for i in range(kernel)])

    def matrix(size, stride):
        padded = np.pad(np.eye(size), [[(kernel + stride - 2) // 2] * 2, [0, 0]], "reflect")
        starts = range(0, len(padded) - kernel + 1, stride)
        return torch.tensor(np.array([taps @ padded[start : start + kernel] for start in starts]))

    for stride, size in itertools.product(range(1, kernel + 7), range(1, kernel + 4)):
        if size + (kernel + stride - 2) // 2 * 2 < kernel:
            continue
        down, across = matrix(size, stride), matrix(40, 2)
        function = lambda x: P.blur_pool2d(x, kernel, (stride, 2))  # noqa: B023, E731
        expected = lambda x: down.to(x) @ x @ across.to(x).T  # noqa: B023, E731
        check(device, function, expected, (1, 8, size, 40), 2, torch.float32, size % 2 == 0)
        function = lambda x: P.blur_pool1d(x, kernel, stride)  # noqa: B023, E731
        expected = lambda x: x @ down.to(x).T  # noqa: B023, E731
        check(device, function, expected, (1, 2, size), 1, torch.float32, False)


@pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
def test_a_scripted_or_traced_blur_reflects_as_often():
    blur, short = poolgrad.BlurPool2d(7), torch.randn(1, 2, 3, 40)
    for form in (torch.jit.script(blur), torch.jit.trace(blur, torch.randn(1, 2, 9, 9))):
        torch.testing.assert_close(form(short), blur(short))


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (2, 4), (5, 1), (2, 3), (6, 4)])
@pytest.mark.parametrize("mode", ["reflect", "replicate", "zeros"])
def test_a_long_blur_keeps_its_borders(instruction_set, kernel, stride, mode):
    """A segment of a long row reuses the bands of the one before, unless a border is near."""
    function = lambda x: P.blur_pool1d(x, kernel, stride, mode)  # noqa: E731
    expected = lambda x: blur_by_convolution(x, 1, kernel, stride, mode)  # noqa: E731
    for length in (*range(4077, 4081), 300 * 1024 + 2):  # The last ends in a segment of two.
        check("cpu", function, expected, (1, 2, length), 1, torch.float32, False)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (4, 2), (5, 1), (2, 3)])
@pytest.mark.parametrize("mode", ["reflect", "replicate", "constant"])
def test_blur_matches_timm(real_device, kernel, stride, mode):
    expected = pytest.importorskip("timm.layers").BlurPool2d(3, kernel, stride, mode).double()
    function = lambda x: P.blur_pool2d(x, kernel, stride, mode)  # noqa: E731
    check(real_device, function, expected, (2, 3, 11, 14), 2, torch.float32, False)


# Each is large enough to be cut into segments and shared between threads.
LARGE = {
    "long-average": ((2, 3, 40001), lambda f, x: f.avg_pool1d(x, 5, 2, 2)),
    "one-signal": ((1, 1, 70001), lambda f, x: f.avg_pool1d(x, 300, 7, 100, True, False)),
    "odd-stride": ((1, 2, 9001), lambda f, x: f.avg_pool1d(x, 7, 3, 3, True, False)),
    "long-stride": ((1, 5, 30011), lambda f, x: f.avg_pool1d(x, 2, 2500)),
    "few-per-segment": ((2, 20, 2100), lambda f, x: f.avg_pool1d(x, 120)),
    "long-windows": ((1, 2, 3, 50000), lambda f, x: f.adaptive_avg_pool2d(x, (2, 7))),
    "narrow-planes": ((40, 50, 7, 5), lambda f, x: f.avg_pool2d(x, 3, 2, 1)),
    "small-planes": ((7, 43, 14, 14), lambda f, x: f.avg_pool2d(x, 3, 1, 1, False, False)),
    "small-volumes": ((3, 21, 9, 8, 9), lambda f, x: f.avg_pool3d(x, 3, 1, 1, False, False)),
    "few-volumes": ((1, 3, 6, 9, 7), lambda f, x: f.avg_pool3d(x, 4, 1, 2)),
    "one-layer": ((2, 5, 1, 12, 13), lambda f, x: f.avg_pool3d(x, (1, 5, 5), 1, 0, False, True, 7)),
    "tall-overlap": ((7, 43, 19, 19), lambda f, x: f.avg_pool2d(x, 7, 2, 3, True)),
    "small-cells": ((45, 24, 9, 7), lambda f, x: f.avg_pool2d(x, 3, 2, 1)),
    "few-per-plane": ((7, 43, 15, 22), lambda f, x: f.avg_pool2d(x, 7)),
    "repeated-rows": ((3, 24, 61, 40), lambda f, x: f.avg_pool2d(x, 7, 7, 2)),
    "long-linear": ((1, 9, 4096), lambda f, x: f.interpolate(x, None, 4, "linear")),
    "many-linear": ((1, 70, 1024), lambda f, x: f.interpolate(x, None, 4, "linear")),
    "long-nearest": ((2, 3, 9000), lambda f, x: f.interpolate(x, None, 2)),
    "uneven-nearest": ((2, 3, 9000), lambda f, x: f.interpolate(x, 24000)),
    "uneven-linear": ((1, 9, 3072), lambda f, x: f.interpolate(x, 8192, None, "linear")),
    "long-decimated": ((1, 3, 40000), lambda f, x: f.interpolate(x, 2500, None, "linear")),
    "steep-linear": ((1, 2, 19), lambda f, x: f.interpolate(x, None, 2048, "linear")),
    "steep-nearest": ((3, 13, 10), lambda f, x: f.interpolate(x, 2560)),
    "thinned-nearest": ((1, 3, 45000), lambda f, x: f.interpolate(x, 20000)),
    "thinned-linear": ((1, 3, 45056), lambda f, x: f.interpolate(x, 16384, None, "linear")),
    "kept-linear": ((2, 3, 9001), lambda f, x: f.interpolate(x, 9001, None, "linear")),
    "many-channels": ((2, 300, 30, 41), lambda f, x: f.avg_pool2d(x, 3, 1, 1, False, False)),
    "global": ((3, 70, 59, 61), lambda f, x: f.adaptive_avg_pool2d(x, 1)),
    "one-global": ((1, 203, 17, 19), lambda f, x: f.adaptive_avg_pool2d(x, 1)),
    "long-global": ((1, 40, 65, 64), lambda f, x: f.adaptive_avg_pool2d(x, 1)),
    "pyramid": ((2, 40, 60, 600), lambda f, x: f.adaptive_avg_pool2d(x, 6)),
    "thumbnail": (
        (1, 3, 256, 1024),
        lambda f, x: f.interpolate(x, 8, None, "bicubic", antialias=True),
    ),
    "volume": ((1, 4, 16, 16, 32), lambda f, x: f.interpolate(x, None, 2, "trilinear")),
}


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("name", LARGE)
def test_large_inputs_match_torch_with_the_same_bits_on_any_threads(device, name, last):
    shape, call = LARGE[name]
    rank = len(shape) - 2
    check(device, lambda x: call(P, x), lambda x: call(F, x), shape, rank, torch.float32, last)
    x = torch.randn(shape, device=device)
    x = (channels_last(x, rank) if last else x).requires_grad_()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        y = call(P, x)
        results.append((y, *torch.autograd.grad(y, x, y.detach())))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.skipif("avx512" not in _C.instruction_sets(), reason="needs AVX-512")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", LARGE)
@pytest.mark.extended
def test_avx512_gives_the_bits_of_avx2(name, dtype):
    shape, call = LARGE[name]
    x = torch.randn(1, max(shape[1], 19), *shape[2:]).to(dtype)
    x = channels_last(x, len(shape) - 2).requires_grad_()
    results, default = [], _C.cpu_kernels()
    try:
        for kernels in ("avx2", "avx512"):
            _C.use_instruction_set(kernels)
            y = call(P, x)
            results.append((y, *torch.autograd.grad(y, x, y.detach())))
    finally:
        _C.use_instruction_set(default)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: P.avg_pool2d(x, 3, 2, 1),
        lambda x: P.sum_pool2d(x, 2, 1, dilation=3),
        lambda x: P.adaptive_avg_pool2d(x, (5, 7)),
        lambda x: P.blur_pool2d(x),
        lambda x: P.interpolate(x, scale_factor=2),
    ],
)
@pytest.mark.parametrize("width", [9, 19, 43])
def test_an_infinity_reaches_only_the_windows_that_hold_it(device, call, last, width):
    spike = torch.zeros(1, 5, 12, width, device=device)
    spike[0, 2, 6, 8] = 1
    spike = channels_last(spike, 2) if last else spike
    assert torch.equal(call(spike / (1 - spike)), torch.where(call(spike) > 0, math.inf, 0))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear"])
@pytest.mark.parametrize("size", [13, 23, 29, 50, 900])
def test_an_infinity_in_a_signal_reaches_only_its_neighbours(device, mode, size):
    """A signal per position of the infinity."""
    x = torch.zeros(1, 29, 29, device=device, requires_grad=True)
    y = P.interpolate(x, size, mode=mode)
    spikes = torch.eye(29, device=device)[None]
    weights = P.interpolate(spikes, size, mode=mode)[0]
    reached = P.interpolate(spikes / (1 - spikes), size, mode=mode)[0] == math.inf
    assert torch.equal(reached, weights > 0)
    for o in (0, size // 3, size - 1):
        grad = torch.zeros_like(y)
        grad[..., o] = math.inf
        (back,) = torch.autograd.grad(y, x, grad, retain_graph=True)
        assert torch.equal(back[0, 0] == math.inf, weights[:, o] > 0)


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("side", [7, 14, 28])
def test_a_small_planes_average_does_not_depend_on_its_batch(device, side, kernel):
    x = torch.randn(70, 13, side, side, device=device)
    together, alone = (P.avg_pool2d(v, kernel, 1, kernel // 2) for v in (x, x[-1:, -1:]))
    assert torch.equal(together[-1:, -1:], alone)


@pytest.mark.parametrize("kernel", [3, 7, 41, 47])
def test_the_average_of_ones_is_exactly_one(device, kernel):
    x = torch.ones(2, 9, 50, 50, device=device)
    for ones in (x, channels_last(x, 2)):
        assert P.avg_pool2d(ones, kernel, 2, kernel // 2, count_include_pad=False).eq(1).all()
        assert P.adaptive_avg_pool2d(ones[..., :kernel, :kernel], 1).eq(1).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_halves_are_summed_in_float32(device, dtype):
    x = torch.full((1, 2, 34, 17, 17), 30, dtype=dtype, device=device)
    assert P.adaptive_avg_pool3d(x, (2, 1, 1)).flatten().tolist() == [30] * 4
    assert P.avg_pool3d(x, 17).flatten().tolist() == [30] * 4


@pytest.mark.parametrize("shape", [(1, 1, 2048, 2048), (1, 1, 2049, 2050), (1, 2, 2048, 2048)])
def test_a_huge_window_keeps_its_precision(device, shape):
    x = channels_last(torch.rand(shape) + 1000, 2)
    expected = x[..., :2048, :2048].double().mean((2, 3), keepdim=True)
    assert (P.avg_pool2d(x.to(device), 2048).cpu() - expected).abs().max() < 0.005


def test_an_input_smaller_than_the_window_works_with_padding(device):
    x = torch.ones(1, 1, 2, 2, 2, device=device)
    assert_near(P.avg_pool3d(x, 3, 1, 1), torch.full(x.shape, 8 / 27))


@pytest.mark.parametrize(
    ("values", "arguments", "expected"),
    [
        ([1] * 9, (7, 3, 3, True, True), [4 / 7, 1, 6 / 7, 1 / 2]),
        ([1, 2, 3, 4, 5, 6], (3, 2, 1, True, True), [1, 3, 5, 3]),
        ([1, 2, 3, 4, 5, 6], (3, 2, 1, True, False), [1.5, 3, 5, 6]),
    ],
)
def test_the_overhang_of_ceil_mode_never_counts(device, values, arguments, expected):
    x = torch.tensor([[values]], dtype=torch.float32, device=device)
    assert_near(P.avg_pool1d(x, *arguments), torch.tensor([[expected]]))


def test_linear_operations_save_no_tensor(real_device):
    x = torch.randn(2, 3, 8, 8, device=real_device, requires_grad=True)
    calls = [P.avg_pool2d, P.sum_pool2d, P.adaptive_avg_pool2d, P.blur_pool2d, P.interpolate]
    assert saved_bytes(lambda: [call(x, 2) for call in calls]) == 0


def test_other_modes_and_integer_images_pass_to_torch():
    image = torch.randint(256, (1, 3, 8, 8), dtype=torch.uint8)
    options = {"size": 5, "mode": "bilinear", "antialias": True}
    assert torch.equal(P.interpolate(image, **options), F.interpolate(image, **options))
    with pytest.raises(NotImplementedError, match="got sideways"):
        P.interpolate(image.float(), 5, mode="sideways")


@given(pools(largest=4), st.sampled_from([1, 2, 3, 1.5, 0.5, -2]), st.booleans())
def test_lp_matches_torch(real_device, case, p, last):
    pool, shape = case
    arguments = (p, pool.kernel if pool.rank > 1 else pool.kernel[0], pool.stride, pool.ceil_mode)
    shape = (*shape[: -pool.rank], *map(max, shape[-pool.rank :], pool.kernel))
    function = lambda x: ours("lp_pool", pool.rank)(x.abs() + 0.1, *arguments)  # noqa: E731
    expected = lambda x: torchs("lp_pool", pool.rank)(x.abs() + 0.1, *arguments)  # noqa: E731
    check(real_device, function, expected, shape, pool.rank, torch.float64, last)


def test_lp_takes_padding_and_infinite_norms(real_device):
    x = torch.tensor([[[3.0, -4, 12]]], device=real_device)
    assert_near(P.lp_pool1d(x, 2, 2, padding="same"), torch.tensor([[[5.0, 12]]]))
    assert P.lp_pool1d(x, math.inf, 2, 1).flatten().tolist() == [4, 12]
    assert P.lp_pool1d(x, -math.inf, 2, 1).flatten().tolist() == [3, 4]


def test_lp_does_not_overflow_in_float16(real_device):
    x = torch.tensor([[[300, 1]]], dtype=torch.float16, device=real_device)
    assert P.lp_pool1d(x, 2, 2).item() == 300


@pytest.mark.parametrize("p", [2, 3, 1.5, 0.5])
def test_lp_has_zero_derivatives_on_a_window_of_zeros(real_device, p):
    x = torch.zeros(1, 1, 4, device=real_device, requires_grad=True)
    y = P.lp_pool1d(x, p, 2)
    for _ in range(3):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        assert y.flatten().tolist() == [0] * 4


def test_a_stride_above_the_window_leaves_inputs_without_gradient(device):
    pool = Pool((2, 1), (5, 9), ((4, 4), (0, 3)), (2, 1))
    expected = lambda x: reference.average(x, pool, False)  # noqa: E731
    check(device, average(pool, False), expected, (2, 8, 7, 30), 2, torch.float32, False)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(("kernel", "dilation"), [(3, 2), (2, 5000), (130, 3)])
def test_a_long_signal_with_a_dilated_window(device, kernel, dilation, last):
    pool = Pool((kernel,), (2,), (1,), (dilation,))
    expected = lambda x: reference.average(x, pool, False)  # noqa: E731
    check(device, average(pool, False), expected, (1, 2, 6001), 1, torch.float32, last)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_every_bfloat16_nan_stays_a_nan(device, last):
    bits = torch.cat([torch.arange(0x7F81, 0x8000), torch.arange(-0x7F, 0)]).to(torch.int16)
    x = bits.view(torch.bfloat16).repeat(1, 9, 1).to(device)
    assert P.avg_pool1d(channels_last(x, 1) if last else x, 3, 1, 1).isnan().all()
