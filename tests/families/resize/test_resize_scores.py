"""Resizing with an argmax, a threshold or a loss, and a mode per axis, as users call them."""

import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from families.resize.helpers import assert_argmax, resized
from support import FLOATS, INTEGERS, assert_near, channels_last, is_channels_last, python
from torch.autograd import gradcheck, gradgradcheck

import poolgrad.functional as P
from poolgrad._core import _geometry, _inputs
from poolgrad._integration._measure import SavedBytes
from poolgrad.losses import InterpolateCrossEntropyLoss

X = torch.linspace(0, 500, 2 * 3 * 4 * 5).sin().view(2, 3, 4, 5)
TARGET = (torch.arange(2 * 7 * 9) % 7 % 3).view(2, 7, 9)
WEIGHT = torch.tensor([0.5, 1.0, 2.0])


def torchs_loss(x, target, mode="nearest", align_corners=None, **options):
    # At some sizes, torch's backward takes other cells than its forward.
    if mode in ("nearest", "nearest-exact"):
        cells = torch.empty_like(x).copy_(torch.arange(x.numel()).view(x.shape))
        scores = x.flatten()[F.interpolate(cells, target.shape[1:], mode=mode).long()]
    else:
        scores = F.interpolate(x, target.shape[1:], None, mode, align_corners)
    return F.cross_entropy(scores, target, **options)


def assert_same_loss(x, target, *resizing, **options):
    x, results = x.detach().requires_grad_(), []
    for function in (P.interpolate_cross_entropy, torchs_loss):
        loss = function(x, target, *resizing, **options)
        results.append((loss, *torch.autograd.grad(loss.sum(), x)))
    torch.testing.assert_close(*results, equal_nan=True)


def everything(x, target):
    size = target.shape[1:]
    return (
        P.interpolate_cross_entropy(x, target, "bilinear", ignore_index=1, label_smoothing=0.1),
        P.interpolate_argmax(x, size, ("nearest", "linear"), dtype=torch.uint8),
        P.interpolate_threshold(x, size, 0.1, "bicubic"),
    )


class Everything(torch.nn.Module):
    def forward(self, x, target):
        return everything(x, target)


@pytest.mark.core
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        *itertools.product(["nearest", "nearest-exact", "area"], [1, 2, 3]),
        *[("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)],
    ],
)
def test_each_of_torchs_modes(real_device, mode, rank, last):
    x = torch.randn(2, 5, *[26, 2, 14][:rank], device=real_device)
    x, size = channels_last(x, rank) if last else x, [22, 41, 23][:rank]
    scores = F.interpolate(x, size, mode=mode)
    assert_argmax(P.interpolate_argmax(x, size, mode), scores.cpu(), 1e-5)
    above = P.interpolate_threshold(x, size, 0.5, mode)
    assert ((above == (scores > 0.5)) | ((scores - 0.5).abs() < 1e-5)).all()
    assert is_channels_last(above, rank) == last
    assert_same_loss(x, torch.randint(5, (2, *size), device=real_device), mode)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("smoothing", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("case", ["some ignored", "all ignored", "one class", "smaller", "empty"])
def test_the_loss_and_its_options(case, smoothing, weight, reduction):
    x, target = {
        "some ignored": (X, TARGET),
        "all ignored": (X, torch.ones_like(TARGET)),
        "one class": (X[:, :1], TARGET % 2),
        "smaller": (X, TARGET[:, :2, :3]),
        "empty": (X[:0], TARGET[:0]),
    }[case]
    weight = None if weight is None else weight[: x.shape[1]]
    options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
    assert_same_loss(x, target, "bilinear", True, ignore_index=1, **options)


def test_a_sure_prediction_has_no_gradient_at_all():
    for x, smoothing in [(X[:, :1], 0.3), (X + torch.tensor([1e4, 0, 0]).view(3, 1, 1), 0)]:
        loss = torch.func.grad(P.interpolate_cross_entropy)
        assert not loss(x, 0 * TARGET, "bilinear", label_smoothing=smoothing).any()


def test_an_empty_batch_and_one_class_have_labels():
    assert P.interpolate_argmax(X[:0], 6, "bilinear").shape == (0, 6, 6)
    assert P.interpolate_threshold(X[:0], 6, 0, "bilinear").shape == (0, 3, 6, 6)
    assert P.interpolate_argmax(X[:, :1], 6, "bilinear").equal(torch.zeros(2, 6, 6).long())


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.uint16, torch.uint32, torch.uint64])
def test_labels_of_any_integer_type(dtype):
    labels = P.interpolate_argmax(X, 9, "bilinear", dtype=dtype)
    assert labels.dtype == dtype
    assert labels.long().equal(F.interpolate(X, 9, mode="bilinear").argmax(1))
    loss = P.interpolate_cross_entropy(X, labels.mT, "bilinear")
    torch.testing.assert_close(loss, torchs_loss(X, labels.long().mT, "bilinear"))


def test_uint8_holds_256_classes_and_can_ignore_255():
    scores = torch.arange(256.0).view(1, 256, 1, 1)
    assert (P.interpolate_argmax(scores, 20, dtype=torch.uint8) == 255).all()
    target = TARGET.where(TARGET > 0, 255)
    loss = P.interpolate_cross_entropy(X, target.byte(), ignore_index=255)
    torch.testing.assert_close(loss, torchs_loss(X, target, ignore_index=255))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_threshold_is_compared_in_the_inputs_dtype(dtype):
    x = torch.tensor([[[0.29, 0.3, 0.31]]], dtype=dtype)
    assert P.interpolate_threshold(x, 3, 0.3).tolist() == (x > 0.3).tolist()


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, torch.uint16, torch.uint32, torch.uint64])
def test_a_threshold_on_integers_is_the_number_that_was_given(real_device, dtype):
    least, most = (
        (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )
    values = [least, least + 1, 0, 1, most - 1, most]
    x = torch.tensor([[values]], dtype=dtype, device=real_device)
    near = [least - 1, least, most - 1, most, most + 1, Fraction(2 * most - 1, 2), float(most)]
    for number in (*near, -1, 300, -0.5, 0.5, -1e30, 10**400, math.inf, -math.inf, math.nan):
        above = P.interpolate_threshold(x, 6, number)
        assert above.flatten().tolist() == [value > number for value in values], number
    for given in (
        np.int64(2**63 - 2),
        torch.tensor(2**63 - 2),
        np.float32(-1),
        torch.tensor([300]),
    ):
        above = P.interpolate_threshold(x, 6, given)
        assert above.flatten().tolist() == [value > given.item() for value in values], given


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_threshold_may_lie_beyond_the_largest_float(monkeypatch, real_device, dtype, kernels):
    monkeypatch.setattr(_inputs, "has_kernels", lambda _: kernels)
    values = [-math.inf, torch.finfo(dtype).min, 0, torch.finfo(dtype).max, math.inf, math.nan]
    x = torch.tensor([[values]], dtype=dtype, device=real_device)
    for number in (1e5, 1e300, 10**400, math.inf, math.nan, Fraction(1, 3)):
        for signed in (number, -number):
            above = P.interpolate_threshold(x, 6, signed)
            assert above.flatten().tolist() == [value > signed for value in values], signed


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_no_detections_give_no_masks(monkeypatch, real_device, dtype, kernels):
    monkeypatch.setattr(_inputs, "has_kernels", lambda _: kernels)
    for count, mode in itertools.product([0, 1], ["bilinear", ("nearest", "nearest-exact")]):
        x = torch.zeros(count, 0, 4, 5, dtype=dtype, device=real_device)
        masks = P.interpolate_threshold(x, (6, 7), 0, mode)
        assert (masks.shape, masks.dtype) == ((count, 0, 6, 7), torch.bool)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area", ("area", "linear")])
def test_a_threshold_is_compared_in_float32_where_autocast_resizes_in_it(
    monkeypatch, real_device, mode
):
    if real_device.type == "cpu":  # It is given the rule of a GPU.
        rule = _inputs.autocast_to_float32
        monkeypatch.setattr(_inputs, "autocast_to_float32", lambda x, _="cpu": rule(x))
    x = torch.full((1, 1, 2, 2), 0.3, dtype=torch.bfloat16, device=real_device)  # 0.3008
    with torch.autocast(real_device.type, torch.bfloat16):
        above = P.interpolate_threshold(x, 4, 0.3, mode)
        assert above.equal(P.interpolate(x, 4, mode=mode) > 0.3)
    assert above.all().item() == (mode != "area")


def test_the_loss_module_refuses_a_misplaced_flag_unless_it_was_stored():
    with pytest.raises(TypeError, match="align_corners must be a bool; got 255"):
        InterpolateCrossEntropyLoss("bilinear", 255)
    stored = InterpolateCrossEntropyLoss("bilinear", False)
    stored.align_corners = 255
    loss = pickle.loads(pickle.dumps(stored))(X, TARGET)
    torch.testing.assert_close(loss, torchs_loss(X, TARGET, "bilinear", True))


def test_a_mean_of_many_halves_neither_overflows_nor_drifts():
    x, target = torch.zeros(1, 9, 2, 2), torch.zeros(1, 1000, 1000, dtype=torch.uint8)
    assert_near(P.interpolate_cross_entropy(x, target), torch.tensor(math.log(9)))
    assert_near(P.interpolate_cross_entropy(x.half(), target), torch.tensor(math.log(9)))


def test_autocast_gives_torchs_dtype():
    x = X.bfloat16()
    with torch.autocast("cpu"):
        ours, theirs = P.interpolate_cross_entropy(x, TARGET), torchs_loss(x, TARGET)
    torch.testing.assert_close(ours, theirs)
    assert P.interpolate_cross_entropy(x, TARGET).dtype == torch.bfloat16


def test_arguments_as_users_give_them():
    labels = P.interpolate_argmax(X, np.array([7, 9]), ["linear", "linear"])
    assert labels.equal(P.interpolate_argmax(X, (7, 9), "bilinear"))
    for threshold in (np.float32(0.5), torch.tensor(0.5)):
        above = P.interpolate_threshold(X.mT, 7, threshold, np.array(["nearest"] * 2))
        assert above.equal(F.interpolate(X.mT, 7) > 0.5)


def loss_with(**options):
    return lambda: P.interpolate_cross_entropy(**{"input": X, "target": TARGET, **options})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (loss_with(target=TARGET + 1), IndexError, "classes from 0 to 2.*got 3"),
        (loss_with(target=TARGET - 1), IndexError, "got -1"),
        (loss_with(target=TARGET.float()), TypeError, "target must hold classes"),
        (loss_with(target=TARGET[:, None]), ValueError, "no axis of classes"),
        (loss_with(target=TARGET[:1]), ValueError, "the input's batch"),
        (loss_with(target=TARGET[:, :0]), RuntimeError, "output size must be from 1"),
        (loss_with(target=TARGET.tolist()), TypeError, "target must be a Tensor"),
        (loss_with(target=TARGET.to("meta")), RuntimeError, "target must be on cpu"),
        (loss_with(input=X.long()), NotImplementedError, "floating-point"),
        (loss_with(input=X[:, :0]), RuntimeError, "only the batch"),
        (loss_with(input=X[0, 0]), ValueError, "1 to 3 spatial axes"),
        (loss_with(weight=WEIGHT[:2]), RuntimeError, "each of 3 classes"),
        (loss_with(weight=[1, 2, 3]), TypeError, "weight must be a Tensor"),
        (loss_with(label_smoothing=-0.1), RuntimeError, "from 0 to 1; got -0.1"),
        (loss_with(ignore_index=0.5), TypeError, "ignore_index"),
        (loss_with(reduction="max"), ValueError, "reduction must be"),
        (loss_with(mode="Bilinear"), NotImplementedError, "mode must be one of.*'Bilinear'"),
        (loss_with(mode="trilinear"), NotImplementedError, "needs an input of 5 axes"),
        (loss_with(mode=["linear"] * 3), ValueError, "one entry per spatial axis"),
        (loss_with(align_corners=True), ValueError, "align_corners must be None"),
        (lambda: P.interpolate_argmax(X, 4, dtype=torch.float32), TypeError, "dtype of integers"),
        (
            lambda: P.interpolate_argmax(torch.zeros(1, 257, 2), 4, dtype=torch.uint8),
            ValueError,
            "classes 0 to 256; got torch.uint8",
        ),
        (lambda: P.interpolate_argmax(X, (4, 4, 4)), ValueError, "interpolate_argmax: size"),
        (lambda: P.interpolate_argmax(X.numpy(), 4), TypeError, "input must be a Tensor"),
        (lambda: P.interpolate_threshold(X, 4, "bilinear"), TypeError, "threshold must be one"),
        (lambda: P.interpolate_threshold(X, 4, WEIGHT), TypeError, r"got shape \(3,\)"),
        (lambda: P.interpolate(X, 4, mode=("area", "box")), NotImplementedError, "for each axis"),
        (lambda: P.interpolate(X, mode=("area", "linear")), ValueError, "exactly one of size"),
        (lambda: P.interpolate(X, 4, None, ["area"] * 2, True), ValueError, "align_corners"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_class_weights_have_no_derivative():
    loss = P.interpolate_cross_entropy(X, TARGET, weight=WEIGHT.clone().requires_grad_())
    with pytest.raises(RuntimeError, match="no derivative by weight"):
        loss.backward()


@pytest.mark.parametrize("mode", [("cubic", "nearest"), ("area", "linear")])
def test_derivatives_of_the_mean_to_the_third_order(mode):
    def loss(x):
        return P.interpolate_cross_entropy(x, TARGET, mode, True, WEIGHT, 0, 0.2)

    def gradient(x):
        return torch.autograd.grad(loss(x) ** 2, x, create_graph=True)[0]

    x = X[..., :2, :3].double().requires_grad_()
    assert gradcheck(loss, x, check_forward_ad=True)
    assert gradgradcheck(loss, x, check_fwd_over_rev=True, fast_mode=True)
    assert gradgradcheck(gradient, x, fast_mode=True)


def test_nested_transforms_give_torchs_third_derivative():
    x, forward, reverse = X[:1, :, :1, :2].double(), torch.func.jacfwd, torch.func.jacrev
    ours, theirs = [
        lambda x, f=f: f(x, TARGET[:1], "bilinear", label_smoothing=0.25) ** 2
        for f in (P.interpolate_cross_entropy, torchs_loss)
    ]
    answer = reverse(reverse(reverse(theirs)))(x)
    for a, b, c in itertools.product((forward, reverse), repeat=3):
        torch.testing.assert_close(a(b(c(ours)))(x), answer)


@pytest.mark.parametrize("dims", [(0, 0, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap_over_each_argument(dims):
    batches = [torch.stack([t, t.flip(-1)]) for t in (X, TARGET, WEIGHT)]
    args = [batch[0] if dim is None else batch for batch, dim in zip(batches, dims, strict=True)]
    ours, theirs = [
        torch.func.grad_and_value(lambda x, t, w, f=f: f(x, t, "bilinear", weight=w))
        for f in (P.interpolate_cross_entropy, torchs_loss)
    ]
    answers = [
        theirs(*[batch[0 if dim is None else i] for batch, dim in zip(batches, dims, strict=True)])
        for i in range(2)
    ]
    stacked = tuple(torch.stack(parts) for parts in zip(*answers, strict=True))
    torch.testing.assert_close(torch.vmap(ours, dims)(*args), stacked)


def test_vmap_of_labels():
    results = torch.vmap(everything, (0, None))(torch.stack([X, -X]), TARGET)
    torch.testing.assert_close([result[1] for result in results], everything(-X, TARGET))


def test_only_the_arguments_are_saved():
    x = X.clone().requires_grad_()
    with SavedBytes([x, TARGET, WEIGHT]) as saved:
        P.interpolate_cross_entropy(x, TARGET, "bilinear", weight=WEIGHT, reduction="sum")
    assert saved.total == 0


@pytest.mark.extended
def test_memory_does_not_grow_with_the_resized_scores():
    """They would take 315 MB."""
    result = python("""
import torch, poolgrad.functional as P
x, target = torch.randn(1, 300, 16, 16), torch.zeros(1, 512, 512, dtype=torch.uint8)
def run(target):
    torch.func.grad(lambda x: P.interpolate_cross_entropy(x, target, "bilinear"))(x)
    P.interpolate_argmax(x, target.shape[1:], "bilinear")
    return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
before = run(target[:, :16, :16])
print(run(target) - before)
""")
    assert int(result.stdout) < 50_000, result.stderr


def test_other_devices_get_the_same_from_torchs_ops(monkeypatch):
    native = everything(X, TARGET.byte())
    monkeypatch.setattr(_inputs, "has_kernels", lambda _: False)
    torch.testing.assert_close(everything(X, TARGET.byte()), native)


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tool", ["compile", "export", "fx", "jit"])
def test_traced_programs_follow_other_sizes(tool):
    if tool == "compile":
        program = torch.compile(Everything(), fullgraph=True, dynamic=True, backend="aot_eager")
    elif tool == "export":
        auto = torch.export.Dim.DYNAMIC
        shapes = ({0: auto, 2: auto, 3: auto}, {0: auto, 1: auto, 2: auto})
        program = torch.export.export(Everything(), (X, TARGET), dynamic_shapes=shapes).module()
    elif tool == "fx":
        program = torch.fx.symbolic_trace(Everything())
    else:
        program = torch.jit.trace(Everything(), (X, TARGET))
    for x, target in [(X, TARGET), (torch.randn(3, 3, 6, 4), torch.randint(3, (3, 11, 8)))]:
        x = x.clone().requires_grad_()
        results, answers = program(x, target), everything(x, target)
        torch.testing.assert_close(results, answers)
        torch.testing.assert_close(*[torch.autograd.grad(r[0], x) for r in (results, answers)])


@pytest.mark.extended
def test_opcheck():
    ops, x = torch.ops.poolgrad, channels_last(X, 2).requires_grad_()
    resizing = (_geometry.between([4, 5], [7, 9]), True, "linear,nearest", False)
    loss = (x, TARGET, WEIGHT, *resizing, 1, 0.1)
    torch.library.opcheck(ops.resize_argmax, (x, *resizing, torch.int16))
    torch.library.opcheck(ops.resize_threshold, (x, *resizing, 0.5))
    torch.library.opcheck(ops.resize_loss, loss)
    torch.library.opcheck(ops.resize_loss_backward, (torch.randn(TARGET.shape), *loss))


def test_the_module():
    options = {"weight": WEIGHT, "ignore_index": 0, "label_smoothing": 0.1, "reduction": "sum"}
    module = pickle.loads(pickle.dumps(InterpolateCrossEntropyLoss("bilinear", True, **options)))
    torch.testing.assert_close(
        module(X, TARGET), torchs_loss(X, TARGET, "bilinear", True, **options)
    )
    assert list(module.state_dict()) == ["weight"]
    assert "mode='bilinear'" in repr(module)


@pytest.mark.parametrize("last", [False, True])
def test_interpolate_with_a_mode_per_axis(last):
    x, size = torch.randn(2, 3, 3, 7, 5, dtype=torch.float64), (8, 4, 11)
    x = channels_last(x, 3) if last else x
    for words in itertools.product(["nearest", "area", "linear", "cubic"], repeat=3):
        corners = last if {"linear", "cubic"} & set(words) else None
        result = P.interpolate(x, size, None, words, corners)
        assert_near(result, resized(x, size, words, corners))
        assert is_channels_last(result, 3) == last


def test_thick_slices_are_resized_one_by_one():
    x, mode = torch.randn(1, 2, 3, 8, 6), ("nearest", "linear", "linear")
    for antialias in (False, True):
        slices = F.interpolate(x[0], None, (0.5, 1.7), "bilinear", antialias=antialias)
        result = P.interpolate(x, None, (2, 0.5, 1.7), mode, antialias=antialias)
        torch.testing.assert_close(result, slices[None].repeat_interleave(2, 2))


def test_a_mode_per_axis_rounds_halves_once_and_keeps_labels():
    x, mode = X.bfloat16(), ("area", "linear")
    assert P.interpolate(x, 3, mode=mode).equal(P.interpolate(x.float(), 3, mode=mode).bfloat16())
    labels = TARGET[:, None]
    assert P.interpolate(labels, 12, mode=("nearest", "nearest")).equal(P.interpolate(labels, 12))
