"""The CUDA tiles of weighted windows, on planes of several strips and bands."""

import contextlib

import pytest
import torch
from families.weighted import helpers as exact
from support import assert_near, assert_same_bits, channels_last

import poolgrad.functional as P
from poolgrad import losses
from poolgrad._core import _kernels, _native

GPU = ["cuda"] * (_native.HAS_CUDA and torch.cuda.is_available())
EMULATED = [
    pytest.param(f"emulator-{order}", marks=pytest.mark.emulator)
    for order in ("forward", "reverse")
]
pytestmark = [
    pytest.mark.kernels,
    pytest.mark.forced,
    pytest.mark.parametrize("device", [*GPU, *EMULATED], indirect=True),
]
FIRST, LAST = False, True


@contextlib.contextmanager
def served_by(kind):
    with _kernels.recording() as labels:
        yield
    ops = ("weighted_pool.", "local_")
    assert {label.split("/")[0].split(".")[1] for label in labels if label.startswith(ops)} == {
        kind
    }


def drawn(shape, last=FIRST, dtype=torch.float32):
    x = torch.randn(shape).to(dtype)
    return channels_last(x, len(shape) - 2) if last else x


def step(function, *inputs):
    """The result and its gradients, for one of its own that every dtype holds."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    grad = (torch.arange(y.numel()).view(y.shape) * 7 % 11 - 5) / 4
    return [y, *torch.autograd.grad(y, leaves, grad.to(y))]


def compare(device, ours, definition, *inputs):
    with served_by("tiles"):
        results = step(ours, *[x.to(device) for x in inputs])
    expected = step(definition, *[x.double() for x in inputs])
    for result, answer in zip(results, expected, strict=True):
        assert_near(result, answer)


def same(kernel):
    return [(size // 2,) * 2 for size in kernel]


@pytest.mark.parametrize(
    ("shape", "last", "dtype", "kernel", "mode"),
    [
        ((1, 1, 83, 150), FIRST, torch.float32, (5, 23), "reflect"),
        ((1, 1, 50, 131), FIRST, torch.bfloat16, (35, 3), "replicate"),
        ((1, 1, 17, 129), FIRST, torch.float16, (17, 33), "circular"),
        ((1, 1, 40, 100), FIRST, torch.float32, (101, 75), "zeros"),  # It needs a narrower strip,
        ((1, 8, 20, 20), LAST, torch.float32, (39, 39), "reflect"),  # and this fewer channels.
        ((2, 3, 35, 37), LAST, torch.float32, (7, 7), "reflect"),
        ((1, 11, 18, 19), LAST, torch.bfloat16, (3, 5), "replicate"),
        ((3, 3, 7, 7), FIRST, torch.float32, (3, 3), "reflect"),
        ((1, 5, 19, 30), FIRST, torch.float32, (1, 9), "zeros"),
        ((2, 1, 70, 4, 5), FIRST, torch.float16, (19, 3, 3), "reflect"),
        ((2, 3, 18, 5, 34), LAST, torch.float32, (3, 5, 3), "circular"),
    ],
)
def test_pools(device, shape, last, dtype, kernel, mode):
    rows, padding = [torch.randn(size) / size**0.5 for size in kernel], same(kernel)
    options = {"padding_mode": mode, "spatial_dims": len(kernel)}
    compare(
        device,
        lambda x: P.weighted_pool(x, rows, 1, padding, **options),
        lambda x: exact.pool(x, rows, padding, mode),
        drawn(shape, last, dtype),
    )


@pytest.mark.parametrize(
    ("shape", "padding", "dilation", "mode"),
    [
        ((1, 1, 140, 21), [(0, 0), (0, 0)], (2, 3), None),
        ((1, 1, 9, 270), [(7, 0), (1, 9)], (1, 2), "zeros"),
        ((1, 2, 9, 12, 20), [(4, 2), (3, 0), (1, 5)], (3, 1, 2), "circular"),
    ],
)
def test_dilated_pools_with_uneven_padding(device, shape, padding, dilation, mode):
    rows = [torch.randn(size) for size in (3, 4, 4)[: len(padding)]]
    compare(
        device,
        lambda x: P.weighted_pool(x, rows, 1, padding, dilation, padding_mode=mode),
        lambda x: exact.pool(x, rows, padding, mode, None, dilation),
        drawn(shape),
    )


CASES = pytest.mark.parametrize(
    ("shape", "last", "dtype", "kernel", "mode"),
    [
        ((1, 1, 70, 37), FIRST, torch.float32, (5, 11), "inside"),
        ((1, 1, 24, 35), FIRST, torch.float32, (33, 21), "reflect"),  # in narrower strips
        ((1, 3, 19, 13), LAST, torch.bfloat16, (7, 3), "replicate"),
        ((1, 1, 9, 34), FIRST, torch.float16, (3, 9), "circular"),
        ((1, 1, 67, 8, 8), FIRST, torch.float32, (5, 3, 3), "inside"),
        ((2, 2, 5, 8, 9), LAST, torch.bfloat16, (3, 5, 3), "zeros"),
        ((1, 1, 6, 2, 35), FIRST, torch.float32, (7, 3, 5), "reflect"),
    ],
)


@CASES
def test_moments(device, shape, last, dtype, kernel, mode):
    """The heaviest taps, and so the pivots, are anywhere."""
    rows, padding = [torch.rand(size) ** 2 + 0.05 for size in kernel], same(kernel)
    options = {"weights": rows, "padding": padding, "spatial_dims": len(kernel)}
    options["padding_mode"] = None if mode == "inside" else mode
    x, y = drawn(shape, last, dtype), drawn(shape, last, dtype)
    compare(
        device,
        lambda x: torch.stack(P.local_moments(x, **options)),
        lambda x: torch.stack(exact.moments(x, x, rows, padding, mode)[0:3:2]),
        x,
    )
    compare(
        device,
        lambda x, y: torch.stack(P.local_moments(x, y, **options)),
        lambda x, y: torch.stack(exact.moments(x, y, rows, padding, mode)),
        x,
        y,
    )


@CASES
def test_similarities(device, shape, last, dtype, kernel, mode):
    x, y = drawn(shape, last, dtype), drawn(shape, last, dtype)
    given, rank = None if mode == "inside" else mode, {"spatial_dims": len(kernel)}
    boxes, least = [torch.ones(size) for size in kernel], 0.5
    eps = least * torch.tensor(kernel).prod().item()
    compare(
        device,
        lambda x, y: losses.lncc(x, y, kernel, eps, "none", padding_mode=given, **rank),
        lambda x, y: exact.lncc(x, y, boxes, same(kernel), mode, least),
        x,
        y,
    )
    rows = [exact.gaussian(size, 2.0) for size in kernel]
    padding = same(kernel) if given else [(0, 0)] * len(kernel)
    compare(
        device,
        lambda x, y: losses.ssim(x, y, 10, kernel, 2.0, padding, given, "sum", **rank),
        lambda x, y: exact.ssim(x, y, rows, padding, given, 0.1**2, 0.3**2).sum(),
        x,
        y,
    )


def test_a_planes_mean_does_not_depend_on_its_batch(device):
    x, y = torch.rand(2, 4, 1, 150, 9, device=device)
    with served_by("tiles"):
        whole, alone = [losses.ssim(x[:n], y[:n], 1, 3, reduction="sample") for n in (4, 1)]
    assert_same_bits(whole[:1], alone)


@pytest.mark.slow
def test_rows_that_lie_too_far_apart_go_to_the_general_kernel(device):
    memory = torch.empty(2**30 + 20, dtype=torch.uint8, device=device)
    x = memory.as_strided((1, 2, 20), (0, 2**30, 1)).random_()
    with served_by("any"):
        result = P.gaussian_blur(x, 3)
    assert (result - P.gaussian_blur(x.float(), 3)).abs().max() <= 0.501
