"""A call like an earlier one skips the checks. One that only looks alike must not."""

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
from poolgrad._core import _inputs, _native
from poolgrad._integration import _aten, _strides

pytestmark = pytest.mark.core


@pytest.fixture
def x(real_device):
    return distinct((2, 3, 6, 6), real_device, torch.float32)


@pytest.mark.skipif(not _native.EAGER, reason="poolgrad was built with another torch")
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
    first = call(x)
    with mock.patch.object(_inputs, "has_kernels", side_effect=AssertionError):
        assert torch.equal(call(x * 2), first * 2)


def test_a_repeated_call_finds_its_own_indices(x):
    for input in (x, -x, x.flip(-1)):
        for name, size in (("max_pool2d", 3), ("adaptive_max_pool2d", 4)):
            ours, theirs = (getattr(m, name)(input, size, return_indices=True) for m in (P, F))
            torch.testing.assert_close(ours, theirs)
            torch.testing.assert_close(
                *[torch.autograd.grad(y.sum(), x, retain_graph=True) for y, _ in (ours, theirs)]
            )


@pytest.mark.skipif(not _native.EAGER, reason="poolgrad was built with another torch")
def test_a_repeated_call_under_install_is_not_judged_again(x):
    with poolgrad.install():
        first = F.max_pool2d(x, 3)
        with mock.patch.object(_aten, "_window", side_effect=AssertionError):
            assert torch.equal(F.max_pool2d(x * 2, 3), first * 2)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_call_first_seen_in_inference_has_a_gradient(real_device, operation):
    x = distinct(operation.shape, real_device)
    with torch.no_grad():
        operation.call(x.detach().flip(-1))
    y = operation.call(x)
    expected, pullback = torch.func.vjp(operation.call, x.detach())
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(torch.autograd.grad(y, x, expected), pullback(expected))


def test_each_kind_of_input_gets_its_own_plan(x):
    last = x.contiguous(memory_format=torch.channels_last)
    for _ in range(2):
        for input in (x, last, x[..., :5], x[:1], x[0], x.double()):
            ours, theirs = P.avg_pool2d(input, 2), F.avg_pool2d(input, 2)
            torch.testing.assert_close(ours, theirs, check_stride=True)
    with pytest.raises(NotImplementedError, match="input must have"):
        P.avg_pool2d(x.bool(), 2)


def test_each_setting_gets_its_own_plan(x):
    for _ in range(2):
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
        P.max_pool2d(x, good)
    with pytest.raises(TypeError, match="kernel_size must be made of ints"):
        P.max_pool2d(x, kernel)


def test_arguments_that_change_in_place_are_read_again(x):
    for kernel in ([2, 2], [torch.tensor(2), 2]):
        P.max_pool2d(x, kernel)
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
    for enabled in (False, True, False, True):
        with torch.autocast("cpu", enabled=enabled):
            assert P.max_pool3d(x, 2).dtype == F.max_pool3d(x, 2).dtype


def test_no_tensor_is_kept(real_device):
    x = torch.randn(1, 1, 11, 17, device=real_device)
    storages = [weakref.ref(t.untyped_storage()) for t in (x, P.max_pool2d(x, (5, 3)))]
    del x
    gc.collect()
    assert [storage() for storage in storages] == [None, None]


@pytest.mark.skipif(not _native.EAGER, reason="poolgrad was built with another torch")
@pytest.mark.parametrize("known", [False, True], ids=["new", "known to the function"])
def test_torchs_strides_cost_nothing_where_they_are_ours(x, known):
    pool, kernel = _strides.with_torch_strides(P.max_pool2d), (5, 1 + known)
    first = P.max_pool2d(x, kernel) if known else F.max_pool2d(x, kernel)
    pool(x, kernel)
    with mock.patch.object(_strides, "_laid_out", side_effect=AssertionError):
        assert torch.equal(pool(x * 2, kernel), first * 2)


def test_strides_that_depend_on_autograd_are_asked_again():
    pool = _strides.with_torch_strides(P.max_pool1d)
    x = torch.rand(2, 8, 3).transpose(1, 2).requires_grad_()
    for enabled in (True, False, True, False):
        with torch.set_grad_enabled(enabled):
            assert pool(x, 2).stride() == F.max_pool1d(x, 2).stride()


def test_threads_can_outgrow_the_table(real_device):
    x = torch.randn(1, 2, 800, device=real_device)

    def agrees(length):
        return torch.equal(*(m.max_pool1d(x[..., :length], 3) for m in (P, F)))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(agrees, [n for n in range(3, 800) for _ in range(3)]))
