"""`masked_pool`, `segment_pool` and `linear_max_pool` as users call them."""

import copy
import math
import pickle
from fractions import Fraction
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from families.segments.helpers import REDUCTIONS, assert_same_step, by_filling, by_masks
from support import FLOATS, assert_near, assert_same_bits, awkward, saved_bytes
from support.operations import distinct
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev, vmap

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _inputs
from poolgrad._families.segments import _linear

every_reduction = pytest.mark.parametrize("reduction", REDUCTIONS)


@pytest.fixture(params=["kernels", "torch's ops"])
def route(request, monkeypatch):
    if request.param != "kernels":
        monkeypatch.setattr(_inputs, "has_kernels", lambda _: False)


@every_reduction
@pytest.mark.parametrize(
    ("shape", "mask_shape", "dim"),
    [
        ((3, 6, 9), (3, 6), 1),
        ((3, 6, 9), (3, 6, 1), -2),
        ((3, 6, 9), (1, 6), 1),
        ((3, 6, 9), (3, 6, 9), 1),
        ((3, 6, 9), (3, 6), 0),
        ((3, 9, 6), (3, 1, 6), 2),
        ((2, 6, 3, 4), (2, 6), 1),
        ((2, 6, 3, 4), (2, 6, 3), 1),
        ((2, 3, 6, 4), (2, 1, 6), 2),
        ((3, 6), (3, 6), 1),
        ((1, 1, 1), (1, 1), 1),
        ((6,), (6,), 0),
    ],
)
def test_masked_values_never_matter(real_device, route, reduction, shape, mask_shape, dim):
    mask = torch.rand(mask_shape, device=real_device) < 0.5
    x = distinct(shape, real_device)
    spoiled = x.where(mask.view(*mask_shape, *[1] * (x.dim() - mask.dim())), math.nan).detach()
    ours = P.masked_pool(spoiled + (x - x.detach()), mask, reduction, dim)
    assert_same_step(ours, by_filling(x, mask, reduction, dim), x)


@pytest.mark.parametrize("reduction", ["max", "mean"])
def test_several_axes_are_pooled_at_once(real_device, reduction):
    x = distinct((2, 9, 4, 5), real_device)
    region = torch.rand(2, 1, 4, 5, device=real_device) < 0.5
    expected = by_filling(x.flatten(2), region.flatten(2), reduction, 2)
    for input, mask, dim in (
        (x, region, (2, 3)),
        (x.contiguous(memory_format=torch.channels_last), region, [-1, -2]),
        (x.movedim(1, -1), region[:, 0], np.array([1, 2])),
        (x.transpose(1, 2), region.transpose(1, 2), (1, 3)),
    ):
        assert_same_step(P.masked_pool(input, mask, reduction, dim), expected, x)


@every_reduction
@pytest.mark.parametrize(
    ("shape", "dim"), [((11,), 0), ((11, 3, 4), 0), ((2, 11, 9), 1), ((9, 11), 1)]
)
def test_an_index_and_offsets_give_the_groups(real_device, route, reduction, shape, dim):
    x = distinct(shape, real_device)
    index = torch.tensor([4, 0, 2, 2, 0, 4, 4, 2, 0, 0, 5], device=real_device)
    for size in (None, 8):
        ours = P.segment_pool(x, reduction, index=index, size=size, dim=dim)
        assert_same_step(ours, by_masks(x, index, size or 6, reduction, dim), x)
    index = index.sort().values
    ours = poolgrad.SegmentPool(reduction, dim)(x, index, is_sorted=True)
    assert_same_step(ours, by_masks(x, index, 6, reduction, dim), x)
    index = torch.tensor([-1, 0, 0, 0, 2, 3, 3, 3, 3, -1, -1], device=real_device)
    ours = P.segment_pool(x, reduction, offsets=[1, 4, 4, 5, 9], size=4, dim=dim)
    assert_same_step(ours, by_masks(x, index, 4, reduction, dim), x)


def test_edges_and_a_softmax_take_a_sorted_index_too(route):
    x, index, source = distinct((4, 3)), torch.tensor([0, 0, 2, 2]), [3, 1, 1, 0]
    for call in (
        lambda **groups: P.segment_pool(x, "mean", source=source, **groups),
        lambda **groups: P.segment_softmax(x, **groups),
    ):
        assert_same_step(call(index=index, is_sorted=True), call(index=index), x)
        with pytest.raises(ValueError, match="must not decrease"):
            call(index=index.flip(0), is_sorted=True)


@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (3, 0), (2, 1, 9), (2, 9, 1), (2, 4, 9)])
def test_a_contiguous_input_gives_a_contiguous_result(shape):
    for dim, rows in enumerate(shape):
        y = P.segment_pool(torch.ones(shape), "max", index=[1] * rows, size=2, dim=dim)
        assert y.is_contiguous()


def test_the_first_extreme_and_the_last_nan_get_all_of_the_gradient(route):
    inf, nan = math.inf, math.nan
    rows = [[9, 2, 5, 5], [9, -inf, -inf, -inf], [nan, nan, nan, 1], [9, -0.0, 0, -1], [1, 2, 3, 4]]
    mask = torch.tensor([[0, 1, 1, 1]] * 4 + [[0, 0, 0, 0]])
    for reduction, sign in (("max", 1), ("min", -1)):
        x = (sign * torch.tensor(rows)).requires_grad_()
        y = P.masked_pool(x, mask, reduction)
        assert_same_bits(y, torch.tensor([*(sign * v for v in (5, -inf, nan, -0.0)), 0]))
        (dx,) = torch.autograd.grad(y, x, torch.tensor([1, 2, inf, 4, nan]))
        assert dx.tolist() == [[0, 0, 1, 0], [0, 2, 0, 0], [0, 0, inf, 0], [0, 4, 0, 0], [0] * 4]


def test_integer_sums_are_int64_and_means_truncate(route):
    x, groups = torch.tensor([-128, 7, 127, 127, -4, -3], dtype=torch.int8), [0, 0, 1, 1, 3, 3]
    answers = [7, 127, 0, -3], [-128, 127, 0, -4], [-121, 254, 0, -7], [-60, 127, 0, -3]
    for reduction, answer in zip(REDUCTIONS, answers, strict=True):
        expected = torch.tensor(answer, dtype=torch.int64 if reduction == "sum" else torch.int8)
        assert_same_bits(P.segment_pool(x, reduction, index=groups), expected)
    assert P.segment_pool(x > 0, "min", index=groups).tolist() == [False, True, False, False]
    for dtype in (torch.uint8, torch.bool, torch.uint16):
        ones = torch.ones(300, dtype=dtype)
        assert_same_bits(P.masked_pool(ones, ones, "sum", 0), torch.tensor(300))


def test_the_mean_of_int64_is_exact(real_device, route):
    most, now = 2**63 - 1, 1_700_000_000_123_456_789
    groups = [[now + 7 * i for i in range(6)], [most] * 5, [-most - 1] * 3, [most, -most - 1], []]
    groups += [[2**32, -1, -1], [-(2**32), 1, 1], [most, most - 1], [-3, 0]]
    groups += torch.randint(-most, most, (20, 7)).tolist()
    x = torch.tensor([n for group in groups for n in group], device=real_device)
    index = [g for g, group in enumerate(groups) for _ in group]
    expected = [int(Fraction(sum(group), max(len(group), 1))) for group in groups]
    assert P.segment_pool(x, "mean", index=index).tolist() == expected
    assert P.masked_pool(x, [g == 0 for g in index], "mean", 0).item() == now + 17


def test_modules_that_an_earlier_release_stored_keep_its_rules():
    def stored(module):
        del module._strict
        return pickle.loads(pickle.dumps(module))

    x, soft = torch.full((1, 3, 1), 100, dtype=torch.uint8), torch.tensor([[0.5, -2, 1]])
    for mask in (soft, soft.tolist(), soft.numpy()):
        assert_same_bits(stored(poolgrad.MaskedPool("sum"))(x, mask), torch.tensor([[44]]).byte())
    assert stored(poolgrad.SegmentPool("sum"))(x[0], offsets=[0, 2]).item() == 200
    head = stored(poolgrad.LinearMaxPool(1, 2))
    assert torch.equal(head(x.float(), soft), head(x.float()))
    assert copy.deepcopy(poolgrad.MaskedPool("sum"))(x, soft != 0).item() == 300


def test_the_mean_of_many_halves_has_a_gradient(route):
    x = torch.ones(1, 70_000, dtype=torch.float16, requires_grad=True)
    y = P.masked_pool(x, x.detach(), "mean")
    assert (y.item(), y.dtype) == (1, torch.float16)
    assert_near(torch.autograd.grad(y, x, y * 700)[0], torch.full(x.shape, 0.01))


def test_arguments_may_come_as_users_have_them():
    x, mask = torch.randn(2, 3, 9), torch.tensor([[True, False, True], [False, True, True]])
    expected = P.masked_pool(x, mask, "mean")
    floats = (mask * 1.0).requires_grad_()
    for same in (
        mask.long(),
        mask * 255,
        mask.byte() * 255,
        mask.to(torch.float8_e5m2),
        floats,
        mask.tolist(),
        mask.flip(1).numpy()[:, ::-1],
        mask.T.contiguous().T,
    ):
        assert torch.equal(P.masked_pool(x, same, "Mean", np.int64(1)), expected)
    expected = P.segment_pool(x[0], "max", index=torch.tensor([1, 0, 1]))
    for same in ([1, 0, 1], np.array([1, 0, 1], np.uint16), torch.tensor([1, 0, 1]).byte()):
        assert torch.equal(P.segment_pool(x[0], "MAX", index=same, size=np.int32(2)), expected)
    assert torch.equal(P.segment_pool(x[0], "sum", offsets=range(4), size=torch.tensor(3)), x[0])
    column = SimpleNamespace(__array__=lambda: np.array([1, 0, 1]))  # as pandas'
    assert torch.equal(P.segment_pool(x[0], "max", index=column), expected)
    assert P.segment_pool(x[0, :0], "sum", index=[]).shape == (0, 9)


@pytest.mark.core
@every_reduction
def test_a_jagged_tensor_is_pooled_over_its_ragged_axis(real_device, reduction):
    x, lengths = distinct((3, 5, 9), real_device), torch.tensor([2, 0, 4], device=real_device)
    mask = torch.arange(5, device=real_device) < lengths[:, None]
    offsets = F.pad(lengths.cumsum(0), (1, 0))
    for make in (
        lambda: torch.nested.nested_tensor_from_jagged(x[mask], offsets),
        lambda: torch.nested.nested_tensor_from_jagged(x[mask], offsets).transpose(1, 2),
        lambda: torch.nested.narrow(x, 1, 0, lengths, layout=torch.jagged),
    ):
        assert_same_step(P.segment_pool(make(), reduction), by_filling(x, mask, reduction), x)


X, MASK, WEIGHT = torch.ones(2, 3, 4), torch.ones(2, 3), torch.ones(5, 4)
JAGGED = torch.nested.nested_tensor_from_jagged(X[0], torch.tensor([0, 1, 3]))


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, r"\(2, 3\).*Got shape \(2, 4\)", lambda: P.masked_pool(X, X[:, 0], "max")),
        (ValueError, r"Got shape \(3, 2\)", lambda: P.masked_pool(X, MASK.T, "max")),
        (ValueError, r"Got shape \(2,\)", lambda: P.masked_pool(X, MASK[:, 0], "max")),
        (ValueError, r"Got shape \(2, 1\)", lambda: P.masked_pool(X, MASK[:, :1], "sum")),
        (ValueError, r"Got shape \(2, 3, 4, 1\)", lambda: P.masked_pool(X, X[..., None], "max")),
        (TypeError, "mask must be a Tensor; got NoneType", lambda: P.masked_pool(X, None, "max")),
        (TypeError, "mask must be an array", lambda: P.masked_pool(X, [[1], [1, 1]], "max")),
        (RuntimeError, "mask must be on cpu", lambda: P.masked_pool(X, MASK.to("meta"), "max")),
        (ValueError, "reduction must be .* got 'avg'", lambda: P.masked_pool(X, MASK, "avg")),
        (ValueError, "reduction must be .* got 'avg'", lambda: poolgrad.MaskedPool("avg")),
        (IndexError, "dim must be .* got 3", lambda: P.masked_pool(X, MASK, "max", 3)),
        (ValueError, "none twice", lambda: P.masked_pool(X, MASK, "max", (1, -2))),
        (ValueError, "at least one axis", lambda: P.masked_pool(X, MASK, "max", ())),
        (ValueError, r"dim=\(1, 2\)", lambda: P.masked_pool(X, MASK, "max", (1, 2))),
        (NotImplementedError, "got torch.bool", lambda: P.masked_pool(X > 0, MASK, "mean")),
        (ValueError, "got -10000. .* == 0", lambda: P.masked_pool(X[0], [0, 0, -1e4], "max", 0)),
        (ValueError, "mask must hold 1 .* got -1", lambda: P.masked_pool(X, -MASK.long(), "max")),
        (ValueError, "mask must hold 1 .* got 0.5", lambda: P.masked_pool(X, MASK / 2, "mean")),
        (ValueError, "got 0.5", lambda: P.linear_max_pool(X, WEIGHT, mask=MASK / 2)),
        (TypeError, "real numbers", lambda: P.masked_pool(X, MASK.cfloat(), "max")),
        (TypeError, "bias must be a bool", lambda: poolgrad.LinearMaxPool(4, 5, "cpu")),
        (ValueError, "rows, 2; .* give size", lambda: P.segment_pool(X, "sum", offsets=[0, 1])),
        (ValueError, "must run from 0", lambda: P.segment_pool(X, "max", offsets=[1, 2])),
        (ValueError, "must run from 0", lambda: P.segment_pool(X, "max", offsets=[0])),
        (NotImplementedError, "nested", lambda: P.masked_pool(JAGGED, MASK, "sum")),
        (IndexError, "0 to 1; got 2", lambda: P.segment_pool(X, "max", index=[0, 2], size=2)),
        (IndexError, "out of bounds.*got -1", lambda: P.segment_pool(X, "sum", index=[-1, 0])),
        (IndexError, "out of bounds", lambda: P.segment_pool(X, "sum", index=[0, 0], size=0)),
        (IndexError, f"got {2**40}", lambda: P.segment_pool(X, "sum", index=[0, 2**40])),
        (ValueError, "must not decrease", lambda: P.segment_pool(X, "max", offsets=[0, 2, 1])),
        (ValueError, "number of rows, 2", lambda: P.segment_pool(X, "mean", offsets=[0, 3])),
        (ValueError, "at least 1; got 0", lambda: P.segment_pool(X, "max", offsets=[])),
        (ValueError, "entries, 3; got 2", lambda: P.segment_pool(X, "max", offsets=[0, 2], size=2)),
        (ValueError, "each of the 2 rows", lambda: P.segment_pool(X, "max", index=[0, 0, 0])),
        (ValueError, "one axis", lambda: P.segment_pool(X, "max", index=X.long())),
        (TypeError, "must hold integers", lambda: P.segment_pool(X, "max", index=[0.0, 1.0])),
        (ValueError, "size must be", lambda: P.segment_pool(X, "max", index=[0, 0], size=-1)),
        (
            ValueError,
            "got 0 for row 1",
            lambda: P.segment_pool(X, "sum", index=[1, 0], is_sorted=True),
        ),
        (IndexError, "got -1", lambda: P.segment_pool(X, "max", index=[-1, 0], is_sorted=True)),
        (
            TypeError,
            "is_sorted must be",
            lambda: P.segment_pool(X, "max", index=[0, 0], is_sorted=1),
        ),
        (ValueError, "got neither", lambda: P.segment_pool(X, "max")),
        (ValueError, "got both", lambda: P.segment_pool(X, "max", index=[0, 0], offsets=[0, 2])),
        (ValueError, "got a Tensor", lambda: P.segment_pool(X, MASK)),
        (ValueError, "takes no index", lambda: P.segment_pool(JAGGED, "max", size=2)),
        (ValueError, "ragged axis, 1; got 2", lambda: P.segment_pool(JAGGED, "max", dim=2)),
        (RuntimeError, r"\(features, 4\); got", lambda: P.linear_max_pool(X, WEIGHT.T)),
        (RuntimeError, "got torch.float64", lambda: P.linear_max_pool(X, WEIGHT.double())),
        (RuntimeError, r"bias must .* \(5\)", lambda: P.linear_max_pool(X, WEIGHT, WEIGHT[0])),
        (ValueError, "mask must have", lambda: P.linear_max_pool(X, WEIGHT, mask=X)),
        (ValueError, "not be the last axis", lambda: P.linear_max_pool(X[0], WEIGHT)),
    ],
)
def test_bad_input_is_named(route, error, words, call):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.core
def test_bad_groups_raise_the_same_errors_in_inference_mode():
    with torch.inference_mode():
        with pytest.raises(IndexError, match="0 to 1; got 2"):
            P.segment_pool(X, "max", index=[0, 2], size=2)
        with pytest.raises(ValueError, match="must not decrease"):
            P.segment_pool(X, "sum", offsets=[0, 2, 1])


@pytest.mark.core
def test_a_result_may_be_changed_in_place():
    x, weight = distinct((2, 3, 4)), distinct((5, 4))
    assert_same_step(P.masked_pool(x, MASK, "mean").relu_(), x.mean(1).relu(), x)
    assert_same_step(P.segment_pool(x, "max", index=[0, 0]).relu_()[0], x.amax(0).relu(), x)
    assert_same_step(P.linear_max_pool(x, weight).relu_(), (x @ weight.T).amax(1).relu(), x, weight)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("height", [7, 40, 90])
@pytest.mark.parametrize("few", [0, math.inf], ids=["packed", "masked"])
def test_tiles_give_the_maximum_of_the_whole_product(real_device, monkeypatch, dtype, few, height):
    """Whole numbers make products exact, and tie often, within tiles and across them."""
    monkeypatch.setattr(_linear, "_TILE", {real_device.type: height * 16})
    monkeypatch.setattr(_linear, "_LEAST_FEATURES", 16)
    monkeypatch.setattr(_linear, "_FEATURES_MULTIPLE", {real_device.type: 4})
    monkeypatch.setattr(_linear, "_FEW_PRODUCTS", {real_device.type: few})
    shapes = (5, 18, 3), (37, 3), (37,), (5, 37)
    x, weight, bias, direction = [torch.randint(-2, 3, s).to(real_device, dtype) for s in shapes]
    x[1, [2, 16], 0], bias[3] = math.nan, -math.inf
    holes = torch.rand(5, 17, device=real_device) < 0.6
    holes[1], holes[2] = True, False
    for input, mask in (
        (x[:, 1:], holes),
        (x[:, 1:].contiguous(), holes),
        (x[:, 1:], None),
        (x, None),
    ):
        tensors = [t.detach().requires_grad_() for t in (input, weight, bias)]
        counted = torch.ones_like(input[..., 0]) if mask is None else mask
        ys = (
            P.linear_max_pool(*tensors, mask=mask),
            P.masked_pool(F.linear(*tensors), counted, "max"),
        )
        assert_same_bits(*[y + 0 for y in ys])
        slopes = [torch.autograd.grad(y, tensors[::2], direction) for y in ys]
        torch.testing.assert_close(*slopes, rtol=0, atol=0)


def test_masked_rows_are_left_out_of_the_product(monkeypatch):
    monkeypatch.setattr(_linear, "_FEW_PRODUCTS", {"cpu": 0})
    x, weight = torch.randn(4, 10, 6), torch.randn(7, 6)
    with mock.patch.object(torch, "mm", wraps=torch.mm) as mm:
        P.linear_max_pool(x, weight, mask=torch.arange(40).view(4, 10) % 8 == 0)
        assert not P.linear_max_pool(x, weight, mask=torch.zeros(4, 10)).any()
    assert [call.args[0].shape for call in mm.call_args_list] == [(5, 6)]


@pytest.mark.parametrize(
    ("shape", "mask_shape", "dim"),
    [
        ((3, 6, 4), (3, 6), 1),
        ((6, 4), (6,), 0),
        ((2, 3, 6, 4), (2, 3, 6), 2),
        ((2, 6, 3, 4), (2, 6), 1),
    ],
)
@pytest.mark.parametrize("few", [0, 2**24], ids=["packed", "whole"])
def test_input_weight_and_bias_get_gradients(
    real_device, route, monkeypatch, few, shape, mask_shape, dim
):
    monkeypatch.setattr(_linear, "_FEW_PRODUCTS", {real_device.type: few})
    x, weight, bias = [distinct(s, real_device) for s in (shape, (5, 4), (5,))]
    mask = torch.rand(mask_shape, device=real_device) < 0.4
    spoiled = x.where(mask.view(*mask_shape, *[1] * (x.dim() - mask.dim())), math.nan).detach()
    ours = P.linear_max_pool(spoiled + (x - x.detach()), weight, bias, mask=mask, dim=dim)
    assert_same_step(ours, by_filling(F.linear(x, weight, bias), mask, "max", dim), x, weight, bias)


@pytest.mark.core
def test_the_layer_has_derivatives_in_all_its_arguments(real_device):
    tensors = [
        torch.randn(s).to(real_device).double().requires_grad_() for s in ((2, 3, 2), (3, 2), (3,))
    ]
    mask = torch.tensor([[1, 0, 1], [0, 0, 0]], device=real_device) > 0

    def ours(*tensors):
        return P.linear_max_pool(*tensors, mask=mask)

    def loss(layer):
        return lambda *tensors: layer(*tensors).pow(3).sum()

    def theirs(*tensors):
        return by_filling(F.linear(*tensors), mask, "max")

    assert gradcheck(ours, tensors, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(ours, tensors, check_fwd_over_rev=True, check_batched_grad=True)
    every = (0, 1, 2)
    expected = jacrev(jacrev(grad(loss(theirs), 1), every), 0)(*tensors)
    for outer, inner in ((jacfwd, jacfwd), (jacrev, jacrev)):
        result = outer(inner(grad(loss(ours), 1), every), 0)(*tensors)
        torch.testing.assert_close(result, expected)
    torch.testing.assert_close(
        *[jacfwd(jacfwd(loss(f), every), every)(*tensors) for f in (ours, theirs)]
    )


@pytest.mark.core
def test_vmap_goes_over_masks_indices_and_layers():
    x, masks = torch.randn(2, 5, 3), torch.rand(4, 2, 5) < 0.6
    weights, indices = torch.randn(4, 6, 3), torch.randint(3, (4, 5))
    for function, batch in (
        (lambda mask: P.masked_pool(x, mask, "mean"), masks.float()),
        (lambda index: P.segment_pool(x[0], "max", index=index, size=3), indices),
        (
            lambda offsets: P.segment_pool(x[0], "sum", offsets=offsets, size=4),
            indices.sort().values,
        ),
        (lambda mask: P.linear_max_pool(x, weights[0], mask=mask), masks),
        (lambda weight: P.linear_max_pool(x, weight, weight[:, 0]), weights),
        (lambda x: grad(lambda w: P.linear_max_pool(x, w, dim=0).sum())(weights[0]), x),
    ):
        torch.testing.assert_close(vmap(function)(batch), torch.stack(list(map(function, batch))))


def test_only_the_winners_or_the_counts_are_saved():
    x, weight = torch.randn(2, 50, 8, requires_grad=True), torch.randn(30, 8)
    mask = torch.rand(2, 50) < 0.5
    assert saved_bytes(lambda: P.masked_pool(x, mask, "max")) == 2 * 8 * 4
    assert saved_bytes(lambda: P.masked_pool(x, mask, "mean"), [mask]) == 2 * 4
    assert saved_bytes(lambda: P.linear_max_pool(x, weight, mask=mask), [x, weight]) == 2 * 30 * 8


def test_autocast_treats_the_layer_as_a_linear_one(real_device, route):
    x = awkward((2, 5, 3), torch.float32, 1).to(real_device).requires_grad_()
    layer = poolgrad.LinearMaxPool(3, 4, device=real_device)
    with torch.autocast(real_device.type, torch.bfloat16):
        ours, theirs = layer(x), F.linear(x, layer.weight, layer.bias).max(1).values
        assert P.masked_pool(x, x[..., 0] > 0, "mean").dtype == torch.float32
    torch.testing.assert_close(ours, theirs)
    assert torch.autograd.grad(ours.sum(), layer.weight)[0].dtype == torch.float32
