"""A call like two earlier ones skips the checks. One that only looks alike must not."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from support.operations import OPERATIONS, distinct

import poolgrad
import poolgrad.functional as P
from poolgrad import losses, morphology
from poolgrad._core import _inputs, _native
from poolgrad._integration import _aten, _strides

pytestmark = pytest.mark.core
in_cpp = pytest.mark.skipif(not _native.EAGER, reason="poolgrad was built with another torch")


def twice(call, *args):
    """The second call leaves a plan."""
    return [call(*args) for _ in range(2)][1]


def by_its_plan():
    return mock.patch.object(_inputs, "has_kernels", side_effect=AssertionError)


@pytest.fixture
def x(real_device):
    return distinct((2, 3, 6, 6), real_device, torch.float32)


@in_cpp
@pytest.mark.parametrize(
    "call",
    [
        lambda x: P.max_pool2d(x, 3, [2, 1], [(1, 0), (0, 1)]),
        lambda x: P.avg_pool2d(x, 2, padding="same", divisor_override=3),
        lambda x: P.adaptive_avg_pool2d(x, (None, 4)),
        lambda x: P.adaptive_max_pool2d(x, 1),
        lambda x: P.max_pool2d(x, 2, return_indices=True)[0],
        lambda x: P.blur_pool2d(x),
        lambda x: P.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: P.interpolate(x, x.shape[:2]),
    ],
)
def test_a_repeated_call_checks_nothing(x, call):
    first = twice(call, x)
    with by_its_plan():
        assert torch.equal(call(x * 2), first * 2)


def labels(x):
    return (x.detach().repeat(1, 1, 2, 2)[:, 0] * 997).long() % 3


def boxes(x):
    return F.pad(x.detach().flatten()[:8].view(2, 4).sin().abs().cumsum(1) * 2, (1, 0))


FAMILIES = {
    "median": lambda x: P.median_pool2d(x, 3, 1, "same", padding_mode="reflect"),
    "blur": lambda x: P.gaussian_blur(x, 5),
    "blur inside": lambda x: P.gaussian_blur(x, 3, padding_mode=None),
    "ssim": lambda x: losses.ssim(x, x.cos(), kernel_size=3),
    "lncc": lambda x: losses.lncc(x, x.detach().cos(), 3),
    "loss": lambda x: P.interpolate_cross_entropy(x, labels(x), "bilinear"),
    "masked max": lambda x: P.masked_pool(x, x.detach()[..., 0, 0].sin() > 0, "max"),
    "masked mean": lambda x: P.masked_pool(x, x.detach()[..., 0, 0].sin() > 0, "mean"),
    "dilation": lambda x: morphology.dilation(
        x, x.detach().flatten()[:9].cpu().view(3, 3).sin() > 0
    ),
    "cldice": lambda x: losses.cldice(x.sigmoid(), x.cos().abs()),
    "roi_align": lambda x: P.roi_align(x, boxes(x), 2),
    "roi_align of lists": lambda x: P.roi_align(x, [*boxes(x)[:, None, 1:]], 2),
    "fractional": lambda x: P.fractional_max_pool2d(x, 2, 3),
}


@in_cpp
@pytest.mark.parametrize("call", FAMILIES.values(), ids=FAMILIES)
def test_every_family_has_plans_that_follow_all_its_tensors(x, call):
    def step(input):
        torch.manual_seed(1)
        y = call(input)
        return y, *torch.autograd.grad(y, input, y.detach())

    other = torch.randn_like(x, requires_grad=True)
    expected = step(other)
    step(x)
    with by_its_plan():
        torch.testing.assert_close(step(other), expected, rtol=0, atol=0)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_plan_gives_the_bits_of_the_function(real_device, operation):
    def step(input):
        y = operation.call(input)
        return y, *torch.autograd.grad(y, input, y.detach())

    x = distinct(operation.shape, real_device, torch.float32)
    expected = step(x)
    twice(step, x.detach().flip(-1).requires_grad_())
    torch.testing.assert_close(step(x), expected, rtol=0, atol=0, check_stride=True)


def test_values_that_python_reads_are_read_again(x):
    for sigma in (1.0, 1.0, 1.0, 2.0):
        ours = P.gaussian_blur(x, 3, torch.tensor(sigma))
        torch.testing.assert_close(ours, P.gaussian_blur(x, 3, sigma))
    for count in (2, 2, 2, 5):
        index = torch.tensor([0, count - 1], device=x.device)
        assert len(P.segment_pool(x, "sum", index=index)) == count
    for q in (0.0, 0.0, 0.0, 1.0):
        ours = P.quantile_pool2d(x, torch.tensor(q), 2)
        assert torch.equal(ours, (P.max_pool2d if q else P.min_pool2d)(x, 2))


def test_a_users_function_is_called_again(x):
    factors = []

    def scaled(taps, axis):
        return taps.sum(axis) * factors[-1]

    for factor in (1, 1, 1, 3):
        factors.append(factor)
        assert P.reduce_window(torch.ones(1, 2), scaled, (1, 2)).item() == 2 * factor


def test_a_plan_fails_in_the_words_of_its_function():
    x, good, bad = torch.randn(1, 3, 2, 2), torch.zeros(1, 4, 4).long(), torch.full((1, 4, 4), 3)
    twice(P.interpolate_cross_entropy, x, good)
    with pytest.raises(IndexError, match="target is out of bounds"):
        P.interpolate_cross_entropy(x, bad)
    twice(morphology.dilation, x, torch.ones(3, 3, dtype=torch.bool))
    with pytest.raises(ValueError, match="footprint must have an element"):
        morphology.dilation(x, torch.zeros(3, 3, dtype=torch.bool))


def test_one_tensor_given_twice_is_not_two(x):
    twice(losses.lncc, x, x, 3)
    other = x.cos()
    assert losses.lncc(x, other, 3) < losses.lncc(x, x, 3) - 0.01


def test_the_dtype_of_autocast_is_asked_again():
    x, weight = torch.randn(2, 3, 4), torch.randn(5, 4)
    for dtype in [torch.bfloat16] * 3 + [torch.float16]:
        with torch.autocast("cpu", dtype):
            assert P.linear_max_pool(x, weight).dtype == dtype


def test_a_repeated_call_finds_its_own_indices(x):
    for input in (x, x * 2, -x, x.flip(-1)):
        for name, size in (("max_pool2d", 3), ("adaptive_max_pool2d", 4)):
            ours, theirs = (getattr(m, name)(input, size, return_indices=True) for m in (P, F))
            torch.testing.assert_close(ours, theirs)
            torch.testing.assert_close(
                *[torch.autograd.grad(y.sum(), x, retain_graph=True) for y, _ in (ours, theirs)]
            )


@in_cpp
def test_a_repeated_call_under_install_is_not_judged_again(x):
    with poolgrad.install():
        first = twice(F.max_pool2d, x, 3)
        with mock.patch.object(_aten, "_window", side_effect=AssertionError):
            assert torch.equal(F.max_pool2d(x * 2, 3), first * 2)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_call_first_seen_in_inference_has_a_gradient(real_device, operation):
    x = distinct(operation.shape, real_device)
    with torch.no_grad():
        twice(operation.call, x.detach().flip(-1))
    y = operation.call(x)
    expected, pullback = torch.func.vjp(operation.call, x.detach())
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(torch.autograd.grad(y, x, expected), pullback(expected))


def test_each_kind_of_input_gets_its_own_plan(x):
    last = x.contiguous(memory_format=torch.channels_last)
    for _ in range(3):
        for input in (x, last, x[..., :5], x[:1], x[0], x.double()):
            ours, theirs = P.avg_pool2d(input, 2), F.avg_pool2d(input, 2)
            torch.testing.assert_close(ours, theirs, check_stride=True)
    with pytest.raises(NotImplementedError, match="input must have"):
        P.avg_pool2d(x.bool(), 2)


def test_each_setting_gets_its_own_plan(x):
    for _ in range(3):
        for arguments in [(3,), (3, 2), ((3, 2),), (3, 2, 1), (3, 2, 0, 2), (3, 2, 0, 1, True)]:
            assert torch.equal(P.max_pool2d(x, *arguments), F.max_pool2d(x, *arguments))
            assert torch.equal(P.min_pool2d(x, *arguments), -F.max_pool2d(-x, *arguments))
        for mode in ("nearest", "bicubic"):
            for scale in (1.5, 1.6):
                ours, theirs = (m.interpolate(x, None, scale, mode) for m in (P, F))
                torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("kernel", [1.0, True, (1.0, 1), [True, 1]], ids=repr)
def test_an_equal_value_of_another_type_is_still_refused(x, kernel):
    for good in (1, (1, 1), [1, 1]):
        twice(P.max_pool2d, x, good)
    with pytest.raises(TypeError, match="kernel_size must be made of ints"):
        P.max_pool2d(x, kernel)


def test_arguments_that_change_in_place_are_read_again(x):
    for kernel in ([2, 2], [torch.tensor(2), 2]):
        twice(P.max_pool2d, x, kernel)
        kernel[0] += 1
        assert torch.equal(P.max_pool2d(x, kernel), F.max_pool2d(x, (3, 2)))


def test_arguments_without_bounds_are_refused(x):
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="kernel_size must be made of ints"):
        P.max_pool2d(x, endless)
    with pytest.raises(RuntimeError, match="kernel_size must be from"):
        P.max_pool2d(x, 2**64 + 2)


def test_autocast_is_asked_again():
    x = torch.randn(1, 2, 4, 4, 4).bfloat16()
    for enabled in [False, True] * 3:
        with torch.autocast("cpu", enabled=enabled):
            assert P.max_pool3d(x, 2).dtype == F.max_pool3d(x, 2).dtype


def test_no_tensor_is_kept(real_device):
    x = torch.randn(1, 1, 11, 17, device=real_device)
    storages = [weakref.ref(t.untyped_storage()) for t in (x, twice(P.max_pool2d, x, (5, 3)))]
    del x
    gc.collect()
    assert [storage() for storage in storages] == [None, None]


@in_cpp
@pytest.mark.parametrize("known", [False, True], ids=["new", "known to the function"])
def test_torchs_strides_cost_nothing_where_they_are_ours(x, known):
    pool, kernel = _strides.with_torch_strides(P.max_pool2d), (5, 1 + known)
    first = twice(P.max_pool2d if known else F.max_pool2d, x, kernel)
    twice(pool, x, kernel)
    with mock.patch.object(_strides, "_laid_out", side_effect=AssertionError):
        assert torch.equal(pool(x * 2, kernel), first * 2)


def test_strides_that_depend_on_autograd_are_asked_again():
    pool = _strides.with_torch_strides(P.max_pool1d)
    x = torch.rand(2, 8, 3).transpose(1, 2).requires_grad_()
    for enabled in [True, False] * 3:
        with torch.set_grad_enabled(enabled):
            assert pool(x, 2).stride() == F.max_pool1d(x, 2).stride()


def test_threads_can_outgrow_the_table(real_device):
    x = torch.randn(1, 2, 800, device=real_device)

    def agrees(length):
        return torch.equal(*(m.max_pool1d(x[..., :length], 3) for m in (P, F)))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(agrees, [n for n in range(3, 800) for _ in range(3)]))
