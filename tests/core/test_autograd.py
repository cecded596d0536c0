"""Derivatives of every order, in both modes, and under torch.func."""

import itertools

import pytest
import torch
from support import assert_near, assert_vectorised, channels_last, ours
from support.operations import OPERATIONS, distinct
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import poolgrad.functional as P
from poolgrad._core import _geometry, _kernels

ops = torch.ops.poolgrad

# A slow vmap fallback is only a warning.
pytestmark = pytest.mark.filterwarnings("error:.*performance drop")

every_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def check_three_orders(function, x):
    options = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert gradcheck(function, x, check_batched_grad=True, fast_mode=x.numel() > 50, **options)
    options = {"check_fwd_over_rev": True, "check_batched_grad": True, "fast_mode": True}
    assert gradgradcheck(function, x, **options)

    def first_derivative(x):
        return torch.autograd.grad(function(x).pow(4).sum(), x, create_graph=True)[0]

    assert gradgradcheck(first_derivative, x, fast_mode=True)


@every_operation
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_gradcheck_to_third_order(real_device, operation, last):
    x = distinct(operation.shape, real_device)
    check_three_orders(operation.call, channels_last(x, x.dim() - 2) if last else x)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_float32_has_the_derivatives_of_float64(instruction_set, name, last):
    """Gradcheck needs float64, which no vector kernel takes."""

    def three_orders(x):
        y = OPERATIONS[name].call(x)
        results = [y, jvp(OPERATIONS[name].call, (x,), (x.cos(),))[1]]
        for _ in range(3):
            (y,) = torch.autograd.grad((y * y / 2).sum() + y.sum(), x, create_graph=True)
            results.append(y)
        return results

    batch, _, *sizes = OPERATIONS[name].shape
    x = distinct((batch, 19, *sizes), dtype=torch.float32)
    x = channels_last(x, len(sizes)) if last else x
    with _kernels.recording() as labels:
        results = three_orders(x)
    if OPERATIONS[name].vectorised:
        assert_vectorised(labels)
    for result, expected in zip(results, three_orders(x.double()), strict=True):
        assert_near(result, expected)


WINDOWS = [
    pytest.param(rank, *options, id=f"{rank}d-" + "-".join(map(str, options)))
    for rank in (1, 2, 3)
    for options in itertools.product(
        [0, 1, "same", "same_lower", "valid", ((0, 1),)], [1, 2], [False, True]
    )
]


@pytest.mark.extended
@pytest.mark.parametrize(("rank", "padding", "dilation", "ceil_mode"), WINDOWS)
def test_max_pooling_passes_every_check(real_device, rank, padding, dilation, ceil_mode):
    x = distinct((1, 2, *(3, 4, 5)[-rank:]), real_device)
    check_three_orders(lambda x: ours("max_pool", rank)(x, 2, 2, padding, dilation, ceil_mode), x)

    window = _geometry.parse_window("test", rank, 2, 2, padding, dilation, ceil_mode)
    settings = (_geometry.sliding("test", window, x.shape), ceil_mode)  # Either layout will do.
    y, code = ops.select(x, *settings, False)
    cheap = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(ops.select, (x, *settings, False))
    torch.library.opcheck(ops.gather, (x, code, *settings, False), test_utils=cheap)
    values = y.detach().requires_grad_()
    torch.library.opcheck(ops.scatter, (values, code, *settings, False), test_utils=cheap)


@pytest.mark.core
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("kernel", [2, 16, 0], ids=["byte", "int32", "adaptive"])
def test_opcheck(real_device, kernel, last):
    x = distinct((2, 3, 4, 5), real_device)
    settings = ([4, 3, kernel, 1, 1, 0, 14, 5, 2, kernel, 2, 1, 1, 14], last)
    y, code = ops.select(x.detach(), *settings, False)
    y.requires_grad_()
    indices = ops.locate(code, *settings, False)
    for op, arguments in [
        (ops.select, (x, *settings, True)),
        (ops.select_values, (x, *settings, False)),
        (ops.scatter, (y, code, *settings, False)),
        (ops.gather, (x, indices, *settings, False)),
        (ops.locate, (code, *settings, True)),
        (ops.keep_last, (indices, *settings)),
        (ops.keep_last, (indices, _geometry.between([4, 5], [3, 2], kernel=1), last)),
        (ops.resample, (x, *settings, "mean", [0.0, 0.0], False, False)),
        (ops.resample, (y, *settings, "cubic", [0.0, 0.5], True, True)),
    ]:
        torch.library.opcheck(op, arguments)


@pytest.mark.core
@every_operation
def test_torch_func_agrees_with_autograd(real_device, operation):
    x = distinct(operation.shape, real_device)

    def loss(x):
        return operation.call(x).pow(3).sum()

    jacobian = torch.autograd.functional.jacobian(operation.call, x)
    torch.testing.assert_close(jacrev(operation.call)(x), jacobian)
    torch.testing.assert_close(jacfwd(operation.call)(x), jacobian)
    expected = torch.autograd.functional.hessian(loss, x)
    assert expected.abs().sum() > 0
    for second in (hessian(loss), jacrev(jacrev(loss)), jacfwd(jacfwd(loss)), jacrev(jacfwd(loss))):
        torch.testing.assert_close(second(x), expected)

    batch = torch.stack([x, -x, x.flip(-1)], -1)
    for function in (operation.call, grad(loss)):
        looped = torch.stack([function(sample) for sample in batch.unbind(-1)])
        torch.testing.assert_close(vmap(function, -1)(batch), looped)
    through_vmap = grad(lambda batch: vmap(loss, -1)(batch).sum())(batch)
    torch.testing.assert_close(through_vmap.movedim(-1, 0), looped)


def test_vmap_over_indices_alone(real_device):
    values = torch.randn(2, 3, 4, device=real_device)
    indices = torch.randint(-1, 4, (5, 2, 3, 4), device=real_device)
    for function in (
        lambda i: P.scatter_indices(values, i, [6]),
        lambda i: P.gather_indices(values, i),
        lambda i: P.max_unpool1d(values, i, 2),
    ):
        assert torch.equal(vmap(function)(indices), torch.stack([function(i) for i in indices]))


def test_a_tangent_survives_no_grad(real_device):
    x, tangent = torch.randn(2, 1, 2, 6, device=real_device)
    expected = jvp(
        lambda x: torch.nn.functional.max_pool1d(x, 2, return_indices=True)[0], (x,), (tangent,)
    )
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        dual = P.max_pool1d(torch.autograd.forward_ad.make_dual(x, tangent), 2)
        torch.testing.assert_close(tuple(torch.autograd.forward_ad.unpack_dual(dual)), expected)


@every_operation
def test_meta_inference_mode_and_empty_batches(operation):
    x = distinct(operation.shape)
    for layout in (x, channels_last(x, x.dim() - 2)):
        y, meta = operation.call(layout), operation.call(layout.to("meta"))
        assert (meta.shape, meta.dtype, meta.stride()) == (y.shape, y.dtype, y.stride())
        assert meta.requires_grad
    with torch.inference_mode():
        assert torch.equal(operation.call(layout), y)

    empty = x[:0].detach().requires_grad_()
    result = operation.call(empty)
    assert result.shape == (0, *y.shape[1:])
    for _ in range(2):
        (result,) = torch.autograd.grad(result.pow(3).sum(), empty, create_graph=True)
        assert result.shape == empty.shape
