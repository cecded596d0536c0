"""What the weighted windows and the similarities take, give and refuse."""

import copy
import math
from unittest import mock

import numpy as np
import pytest
import torch
from families.weighted import helpers as exact
from support import (
    INTEGERS,
    assert_near,
    assert_same_bits,
    channels_last,
    is_channels_last,
    saved_bytes,
)
from torch import nn

import poolgrad
import poolgrad.functional as P
from poolgrad import losses
from poolgrad._core import _inputs

pytestmark = pytest.mark.core
GAUSSIAN, BOX = [exact.gaussian(11, 1.5)] * 2, [torch.ones(9)] * 2
# Each loss's map, and its definition.
MAPS = {
    "ssim": (
        lambda x, y, extent: losses.ssim(x, y, extent, reduction="none"),
        lambda x, y, extent: exact.ssim(
            x, y, GAUSSIAN, [(0, 0)] * 2, None, (0.01 * extent) ** 2, (0.03 * extent) ** 2
        ),
    ),
    "lncc": (
        lambda x, y, _: losses.lncc(x, y, reduction="none"),
        lambda x, y, _: exact.lncc(x, y, BOX, [(4, 4)] * 2, "inside", 1e-5 / 81),
    ),
}


def scans(dtype):
    """Soft tissue at about 1000, and flat regions that only partly overlap."""
    x = 1000 + 20 * torch.randn(1, 1, 36, 60)
    y = x + 10 * torch.randn(x.shape)
    x[..., :30], y[..., :18, :] = -1000, 1024
    return x.to(dtype), y.to(dtype)


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("extent", [1.0, 4096.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_scans_stay_close_to_float64_and_in_range(real_device, name, extent, dtype):
    ours, definition = MAPS[name]
    narrow = [x.to(real_device).requires_grad_() for x in scans(dtype)]
    wide = [x.detach().cpu().double().requires_grad_() for x in narrow]
    values, expected = ours(*narrow, extent), definition(*wide, extent)
    assert values.dtype == torch.float32
    assert -(name == "ssim") <= values.min() <= values.max() <= 1
    torch.testing.assert_close(values.cpu().double(), expected, rtol=0, atol=3e-4)
    gradients = torch.autograd.grad(values.sum(), narrow)
    for gradient, answer in zip(gradients, torch.autograd.grad(expected.sum(), wide), strict=True):
        error = (gradient.cpu() - answer).abs().max() / answer.abs().max()
        assert error < max(torch.finfo(dtype).eps, 1e-3)


@pytest.mark.parametrize("level", [0.0, 0.1, 1000.1])
def test_flat_images(real_device, level):
    x = torch.full((1, 1, 24, 24), level, device=real_device, requires_grad=True)
    assert not P.local_moments(x, weights=GAUSSIAN)[1].any()
    for value, expected in (
        (losses.ssim(x, x.detach()), 1),
        (losses.ms_ssim(x, x.detach(), weights=(0.5, 0.5)), 1),
        (losses.lncc(x, x.detach(), padding_mode="replicate"), 0),
    ):
        assert value == expected
        assert not torch.autograd.grad(value, x)[0].any()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.bool], ids=str)
def test_the_data_range_is_by_default_that_of_the_type(dtype):
    most = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    x, y = (most * torch.rand(2, 1, 2, 24, 24)).round()
    y = torch.maximum(x, y)
    for similarity in (losses.ssim, losses.SSIMLoss(), losses.MSSSIMLoss(weights=(0.5, 0.5))):
        assert_near(similarity(x.to(dtype), y.to(dtype)), similarity(x / most, y / most))
    assert_near(losses.ssim(x / most, y / most), losses.ssim(x.int(), y.int(), most))


def test_independent_scans_do_not_correlate_at_their_borders(real_device):
    x, y = 1000 + torch.randn(2, 1, 1, 24, 24, 24, device=real_device)
    assert losses.lncc(x, y) < 0.005 < 0.5 < losses.lncc(x, y, padding_mode="zeros")
    assert losses.LNCCLoss()(x, y) > 0.995
    mean, variance = P.local_moments(x, weights=[torch.ones(9)] * 3, padding="same")
    assert_near(mean[0, 0, 0, 0, -1], x[..., :5, :5, -5:].double().mean())
    assert_near(variance[0, 0, 0, 0, -1], x[..., :5, :5, -5:].double().var(correction=0))


@pytest.mark.parametrize("route", ["kernels", "recorded", "portable"])
def test_eps_bounds_the_sum_over_the_cells_inside(route):
    x, y = torch.randn(2, 1, 1, 7, 9).double().requires_grad_()
    expected = exact.lncc(x, y, [torch.ones(5)] * 2, [(2, 2)] * 2, "inside", 12 / 25)
    with mock.patch.object(_inputs, "has_kernels", return_value=route != "portable"):
        values = losses.lncc(x, y, 5, 12.0, "none")
        (gradient,) = torch.autograd.grad(values.sum(), x, create_graph=route == "recorded")
    corners = torch.stack([x[0, 0, :3, :3], y[0, 0, :3, :3]]).flatten(1)
    sums = 8 * corners.cov()
    assert_near(values[0, 0, 0, 0], sums[0, 1] ** 2 / sums.diag().clamp(min=12).prod())
    assert_near(values, expected)
    assert_near(gradient, *torch.autograd.grad(expected.sum(), x))


def test_a_blur_without_a_mode_averages_the_cells_inside():
    x = torch.randint(256, (2, 6, 9), dtype=torch.uint8)
    expected = exact.moments(x, x, [exact.gaussian(5, 2.0)] * 2, [(2, 2)] * 2, "inside")[0]
    for dtype in (torch.float32, torch.float16):
        assert_near(P.gaussian_blur(x.to(dtype), 5, 2.0, None), expected)
    assert torch.equal(P.gaussian_blur(x, 5, 2.0, None), expected.round().byte())


def test_spatial_dims_says_how_many_axes_a_blur_has():
    x = torch.rand(2, 3, 6, 7)
    for rank in (1, 2, 3):
        expected = exact.pool(x, [exact.gaussian(5, 2.0)] * rank, [(2, 2)] * rank, "reflect")
        assert_near(P.gaussian_blur(x, [5], [2.0], spatial_dims=rank), expected)
        assert_near(poolgrad.GaussianBlur(5, 2.0, spatial_dims=rank)(x), expected)


def test_opposite_images_have_an_ms_ssim_of_zero_with_a_finite_gradient():
    x = torch.rand(1, 1, 24, 24, requires_grad=True)
    value = losses.ms_ssim(x, 1 - x, weights=(0.5, 0.5))
    assert value == 0
    assert not torch.autograd.grad(value, x)[0].any()


def test_a_nan_shows_in_its_own_sample_alone():
    x, y = torch.rand(2, 2, 1, 24, 24)
    x[0, 0, 12, 13] = math.nan
    two_scales = {"weights": (0.5, 0.5)}
    for loss, options in ((losses.ssim, {}), (losses.lncc, {}), (losses.ms_ssim, two_scales)):
        assert loss(x, y, reduction="sample", **options).isnan().tolist() == [True, False]


@pytest.mark.parametrize(
    ("function", "module"), [(losses.ssim, losses.SSIMLoss), (losses.lncc, losses.LNCCLoss)]
)
def test_reductions_and_modules(function, module):
    x, y = torch.rand(2, 2, 3, 14, 15)
    values = function(x, y, reduction="none").double()
    for name, reduce in {
        "none": lambda t: t,
        "MEAN": torch.mean,
        "sum": torch.sum,
        "sample": lambda t: t.mean((1, 2, 3)),
    }.items():
        assert_near(function(x, y, reduction=name), reduce(values))
        assert_near(module(reduction=name)(x, y), reduce(1 - values))


def test_ms_ssim_is_a_product_over_scales():
    x, y = torch.rand(2, 2, 3, 12, 16).double()
    y, window = (x + y) / 2, ([exact.gaussian(5, 1.0)] * 2, [(0, 0)] * 2)
    fine = exact.ssim(x, y, *window, means=False).mean((2, 3))
    coarse = exact.ssim(*[nn.AvgPool2d(2)(t) for t in (x, y)], *window).mean((2, 3))
    options = {"kernel_size": 5, "sigma": 1.0, "weights": (0.3, 0.7)}
    assert_near(losses.ms_ssim(x, y, reduction="none", **options), fine**0.3 * coarse**0.7)
    assert_near(losses.MSSSIMLoss(**options)(x, y), 1 - (fine**0.3 * coarse**0.7).mean())


def test_modules_hold_and_learn_their_weights():
    x, row = torch.rand(2, 3, 9, 10), nn.Parameter(torch.rand(3) + 0.1)
    pool = poolgrad.WeightedPool([row, [0.5, 0.5]], 2, "same", padding_mode="reflect")
    moments = poolgrad.LocalMoments([row, row])
    blur = poolgrad.GaussianBlur(5, nn.Parameter(torch.tensor(1.2)))
    assert list(pool.state_dict()) == ["weight0", "weight1"]
    wide, sigma = (
        row.detach().double().requires_grad_(),
        torch.tensor(1.2).double().requires_grad_(),
    )
    for module, result, expected, leaf in (
        (
            pool,
            pool(x),
            exact.pool(x, [wide, torch.full((2,), 0.5)], [(1, 1), (0, 0)], "reflect", [2, 2]),
            wide,
        ),
        (moments, moments(x)[1], exact.moments(x, x, [wide] * 2, [(0, 0)] * 2)[2], wide),
        (
            blur,
            blur(x),
            exact.pool(x, [exact.gaussian(5, sigma)] * 2, [(2, 2)] * 2, "reflect"),
            sigma,
        ),
    ):
        assert_near(result, expected)
        (ours,) = torch.autograd.grad(result.square().sum(), list(module.parameters()))
        (answer,) = torch.autograd.grad(expected.square().sum(), leaf)
        torch.testing.assert_close(ours.double(), answer, rtol=1e-3, atol=0)
        assert repr(copy.deepcopy(module)) == repr(module)


def test_arguments_as_users_give_them():
    x, y = torch.rand(2, 1, 2, 12, 13)
    expected = P.gaussian_blur(x, 5, 1.5)
    for size, sigma in (
        ([5, 5], [1.5]),
        (5, (1.5, 1.5)),
        (5, [1.5]),
        (5, torch.tensor([1.5])),
        (np.int64(5), np.float32(1.5)),
        (np.array([5, 5]), np.array([1.5, 1.5])),
        (torch.tensor([5, 5]), torch.tensor(1.5)),
    ):
        assert_near(P.gaussian_blur(x, size, sigma, "REFLECT"), expected)
    expected = P.weighted_pool(x, [torch.tensor([1.0, 2.0])] * 2)
    for weights in (
        [[1, 2], (torch.tensor(1.0), 2.0)],
        [np.array([1, 2])] * 2,
        [torch.tensor([1, 2])] * 2,
    ):
        assert_same_bits(P.weighted_pool(x, weights), expected)
    assert_near(losses.ssim(x, y.double(), np.float32(1), 5).float(), losses.ssim(x, y, 1, 5))
    assert_near(losses.lncc(x > 0.5, y, 3), losses.lncc((x > 0.5).float(), y, 3))
    assert_near(losses.lncc((999 * x).short(), y, 3), losses.lncc((999 * x).floor(), y, 3))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_blur_of_the_largest_integers_does_not_wrap(dtype):
    x = torch.full((4, 4), torch.iinfo(dtype).max, dtype=dtype)
    torch.testing.assert_close(P.gaussian_blur(x, 3).double(), x.double(), rtol=1e-15, atol=0)


def test_empty_batches():
    x = torch.rand(0, 2, 24, 24, requires_grad=True)
    results = [
        P.gaussian_blur(x, 3),
        P.weighted_pool(x, [[1, 2]]),
        *P.local_moments(x, x, weights=BOX),
    ]
    results += [losses.ssim(x, x, reduction="sample"), losses.lncc(x, x, reduction="none")]
    results += [losses.ms_ssim(x, x, reduction="sample", weights=(1, 1))]
    for result in results:
        assert len(result) == 0
        assert torch.autograd.grad(result.sum(), x, retain_graph=True)[0].shape == x.shape
    assert losses.ssim(x, x, reduction="sum") == 0


def test_results_keep_the_layout_and_autocast_changes_nothing():
    x, y = [channels_last(t, 2) for t in torch.rand(2, 2, 3, 14, 15)]
    for call in (
        lambda: P.gaussian_blur(x, 5),
        lambda: P.local_moments(x, y, weights=BOX)[4],
        lambda: losses.ssim(x, y, reduction="none"),
    ):
        with torch.autocast("cpu"):
            result = call()
        assert is_channels_last(result, 2)
        assert_same_bits(result, call())


def test_little_is_saved():
    x, y = torch.rand(2, 1, 2, 40, 40)
    x.requires_grad_()
    assert saved_bytes(lambda: P.gaussian_blur(x, 5)) <= 40
    assert saved_bytes(lambda: losses.lncc(x, y, reduction="none"), [x, y]) <= 72
    assert saved_bytes(lambda: losses.ssim(x, y), [x, y]) <= x.nbytes + 88


class Objective(nn.Module):
    def forward(self, x, y):
        structure = losses.ms_ssim(x, y, 1.0, 3, weights=(0.4, 0.6))
        return structure + losses.lncc(P.gaussian_blur(x, 3), y, 3)


@pytest.mark.extended
@pytest.mark.parametrize("route", ["compile", "export", "vmap"])
def test_the_losses_are_traced_whole(route):
    x, y = torch.rand(2, 1, 2, 9, 12)
    y = (x + y) / 2
    traced = {
        "compile": lambda: torch.compile(Objective(), backend="aot_eager", fullgraph=True),
        "export": lambda: torch.export.export(Objective(), (x, y)).module(),
        "vmap": lambda: lambda x, y: torch.vmap(Objective(), (0, None))(x[None], y)[0],
    }[route]()
    inputs = (x.requires_grad_(), y.requires_grad_())
    values = [function(*inputs) for function in (traced, Objective())]
    torch.testing.assert_close(*[(value, torch.autograd.grad(value, inputs)) for value in values])


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_tracing_sees_the_shapes_and_strides_of_the_kernels(last):
    def results(device):
        x, weights = torch.ones(2, 3, 5, 6, device=device).half(), torch.ones(5, device=device)
        window, ops = (
            (weights, [5, 3, 3, 1, 1, 0, 0, 6, 6, 2, 1, 1, 0, 1], last, ""),
            torch.ops.poolgrad,
        )
        moments, measure = ops.local_covariance(x, x, *window), ("lncc", [0.1])
        tensors = [
            *moments,
            *ops.local_variance(x, *window),
            ops.weighted_pool(moments[0], *window, True),
            ops.local_moments_backward(*moments[:3], x, x, *window),
            *[ops.local_similarity(x, x, *window, *measure, mean) for mean in (False, True)],
            *ops.local_similarity_gradients(
                x, x, weights, None, *window[1:], *measure, True, False
            )[:2],
        ]
        return [(t.shape, t.stride(), t.dtype) for t in tensors]

    assert results("meta") == results("cpu")


X = torch.rand(1, 2, 20, 24)
SOBEL = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]
REFUSED = [
    (
        lambda: losses.ssim(X, X[:, :1]),
        r"ssim: target must have the shape of input, \(1, 2, 20, 24\); got \(1, 1,",
    ),
    (lambda: losses.lncc(X, X.mT), "lncc: target must have the shape"),
    (lambda: P.local_moments(X, X[0], weights=BOX), "other must have the shape"),
    (lambda: losses.ssim(X, X.numpy()), "target must be a Tensor; got ndarray"),
    (lambda: losses.ssim(X, X.to("meta")), "target must be on cpu; got meta"),
    (lambda: losses.ssim(X[0, 0], X[0, 0]), r"must be \(N, C, \.\.\.\).*got shape \(20, 24\)"),
    (lambda: losses.ssim(X[..., :9], X[..., :9]), r"ssim: the window \(11 wide.*9 wide"),
    (lambda: losses.ssim(X.byte(), X), "both be floating-point or both be integers"),
    (lambda: losses.ms_ssim(X, X.byte(), 255), "got torch.float32 and torch.uint8"),
    (lambda: losses.SSIMLoss()(X.short(), X.short()), "data_range must be given for .*int16"),
    (lambda: losses.ssim(X.byte(), X.to(torch.uint16)), "data_range must be given"),
    (lambda: losses.lncc(X, X, 3, padding=[(3, 0)] * 2), r"less than the window .*got \(3, 0\)"),
    (lambda: P.weighted_pool(X, SOBEL), "square list of lists.*ambiguous"),
    (lambda: P.local_moments(X, weights=((1, 1), (1, 1))), "square list of lists"),
    (lambda: poolgrad.WeightedPool([[1] * 5] * 5), "WeightedPool: .*square list of lists"),
    (lambda: poolgrad.GaussianBlur(23, (0.1, 2.0)), "each axis.*random sigma"),
    (lambda: P.gaussian_blur(X, [5], torch.ones(2), spatial_dims=2), "each axis.*random sigma"),
    (lambda: P.gaussian_blur(X, 3, np.array([1, 1, 2])), "needs a kernel_size for each axis"),
    (lambda: P.gaussian_blur(X, [5], [2.0]), "one entry is ambiguous.*spatial_dims=2"),
    (lambda: poolgrad.GaussianBlur([5])(X), "one entry is ambiguous"),
    (lambda: P.gaussian_blur(X, (3, 3), spatial_dims=3), "one for each of 3 axes"),
    (lambda: P.weighted_pool(X, [torch.ones(25)]), r"weighted_pool: the window \(25 wide"),
    (lambda: losses.ms_ssim(X, X), "5 scales .* need at least 161 along axis 2"),
    (lambda: losses.ms_ssim(X, X, weights=()), "weights must have a number for each scale"),
    (lambda: losses.ms_ssim(X, X, convention="piq"), "convention must be one of"),
    (lambda: P.gaussian_blur(X, 3, 0), "sigma must be positive and finite; got 0"),
    (
        lambda: P.gaussian_blur(X, (3, 3), (1, math.nan)),
        "sigma must be positive and finite; got nan",
    ),
    (lambda: P.gaussian_blur(X, 3, torch.tensor(-1.0)), "sigma must be positive"),
    (
        lambda: P.gaussian_blur(X, (3, 3), (1, 1, 1)),
        "sigma must be one value, or one for each of 2",
    ),
    (lambda: P.gaussian_blur(X, 3, "wide"), "sigma must be a number"),
    (lambda: losses.ssim(X, X, sigma=-1.5), "ssim: sigma must be positive"),
    (lambda: poolgrad.GaussianBlur(3, -1), "GaussianBlur: sigma must be positive"),
    (lambda: losses.SSIMLoss(sigma=0), "SSIMLoss: sigma must be positive"),
    (lambda: losses.MSSSIMLoss(weights=(1, -1)), "MSSSIMLoss: each of weights must be positive"),
    (lambda: losses.LNCCLoss(8), "LNCCLoss: kernel_size must be odd"),
    (lambda: P.gaussian_blur(X, 4), "kernel_size must be odd.*got 4"),
    (lambda: P.gaussian_blur(X, (3,) * 4), "must be for 1 to 3 axes"),
    (lambda: P.gaussian_blur(X[0, 0, 0], 3), "input must end in 2 axes"),
    (lambda: P.gaussian_blur(X > 0, 3), "input must have a .* dtype; got torch.bool"),
    (lambda: P.gaussian_blur(X, 3, 1, "mirror"), "padding_mode must be"),
    (lambda: losses.ssim(X, X, 0), "data_range must be positive"),
    (lambda: losses.ssim(X, X, 1e-20), r"\(k1 \* data_range\) \*\* 2 must be from"),
    (lambda: losses.ssim(X, X, reduction="max"), "reduction must be one of"),
    (lambda: losses.lncc(X, X, eps=0), "eps must be positive"),
    (lambda: P.weighted_pool(X, torch.ones(3, 3)), r"one 1-D tensor .* of shape \(3, 3\)"),
    (lambda: P.weighted_pool(X, []), "weights must be one 1-D tensor"),
    (lambda: P.weighted_pool(X, 3), "weights must be one 1-D tensor"),
    (lambda: P.weighted_pool(X.long(), [1, 1]), "floating-point dtype; got torch.int64"),
    (lambda: P.local_moments(X, weights=[1, -0.5]), "none negative"),
    (lambda: P.local_moments(X, weights=[0, 0]), "not all zero"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=range(len(REFUSED)))
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()
