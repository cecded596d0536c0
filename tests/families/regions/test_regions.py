"""Boxes and deformable convolution: arguments, errors, transforms, and cases with known results."""

import io
import math
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from families.regions.helpers import random_boxes
from support import assert_near, channels_last, is_channels_last, saved_bytes
from support.operations import distinct
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, vmap

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _inputs, _kernels
from poolgrad._families.regions import _deform, _pyramid
from poolgrad._families.regions import _ops as _regions_ops

X, BOX = torch.arange(240.0).view(2, 3, 5, 8).sin(), torch.tensor([[1.0, 1, 0, 6, 4]])
OFFSET, WEIGHT = torch.zeros(2, 8, 4, 7), torch.ones(6, 3, 2, 2)
PYRAMID = {"a": X, "b": X[..., ::2, ::2]}

both_pools = pytest.mark.parametrize("pool", [P.roi_align, P.roi_pool])


@pytest.fixture(params=["kernels", "torch's ops"])
def either_form(request):
    without = mock.patch.object(_inputs, "has_kernels", return_value=False)
    with nullcontext() if request.param == "kernels" else without:
        yield


@both_pools
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        *[(0, image, "one of the input's 2 images") for image in (2, -1, 0.5, math.nan, 1e20)],
        *[(at, bad, "finite corners") for at, bad in enumerate([math.nan, math.inf, -1e10], 2)],
    ],
)
def test_a_bad_box_is_named(either_form, pool, column, value, words):
    boxes = BOX.repeat(3, 1)
    boxes[1, column] = value
    with pytest.raises(RuntimeError, match=f"boxes must .*{words}.* for box 1$"):
        pool(X, boxes, 2)


@pytest.mark.parametrize(
    ("maps", "corner", "shapes", "error", "words"),
    [
        (PYRAMID, math.nan, [(20, 32)], RuntimeError, "finite corners"),
        ({"c": X}, 1, [(20, 32)], ValueError, "some of the maps"),
        (X, 1, [(20, 32)], TypeError, "x must be a dict"),
        ({"a": X}, 1, [(20, 32)], ValueError, "the same ones in every call"),
        (dict(reversed(PYRAMID.items())), 1, [(20, 32)], ValueError, "finest first"),
        ({"a": X, "b": X[:, :2]}, 1, [(20, 32)], ValueError, "agree in batch and channels"),
    ],
)
def test_a_pyramid_names_the_cause_of_an_error(maps, corner, shapes, error, words):
    pyramid = poolgrad.MultiScaleRoIAlign(["a", "b"], 2, 2)
    pyramid(PYRAMID, [BOX[:, 1:]], torch.tensor([[20, 32]]))
    with pytest.raises(error, match=words):
        pyramid(maps, [torch.tensor([[0, 0, corner, 1]])], shapes)


@pytest.mark.parametrize("shapes", [[], [(0, 32)], [(3, 20, 32)]], ids=str)
def test_scales_are_not_taken_from_what_is_no_images_shape(shapes):
    with pytest.raises(ValueError, match="image_shapes must"):
        poolgrad.MultiScaleRoIAlign(["a", "b"], 2, 2)(PYRAMID, [BOX[:, 1:]], shapes)


@pytest.mark.parametrize(
    ("image", "sides"),
    [
        ((10, 200), [(8, 56), (4, 28)]),
        ((200, 10), [(56, 8), (28, 4)]),
        ((40, 40), [(16, 16), (8, 8)]),  # padded along both axes
        ((33, 9), [(16, 8), (8, 4)]),
        ((33, 9), [(9, 3), (5, 2)]),  # not padded
        ((299, 299), [(71, 71), (35, 35)]),  # by convolutions without padding
        ((300, 1024), [(256, 256), (128, 128)]),  # padded to a square
    ],
)
def test_the_scales_are_those_of_the_strides(image, sides):
    pyramid = poolgrad.MultiScaleRoIAlign(["a", "b"], 2, 2)
    maps = {name: torch.randn(1, 1, *side) for name, side in zip("ab", sides, strict=True)}
    y = pyramid(maps, [BOX[:, 1:]], [image])
    assert pyramid.scales == [0.25, 0.125]
    assert torch.equal(y, P.roi_align(maps["a"], [BOX[:, 1:]], 2, 0.25, 2))


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_a_pyramid_that_must_not_count_its_boxes_gives_the_same(monkeypatch, sampling_ratio):
    pyramid = poolgrad.MultiScaleRoIAlign(["a", "b"], 2, sampling_ratio, canonical_scale=32)
    maps = {name: level.clone().requires_grad_() for name, level in PYRAMID.items()}
    boxes = [random_boxes(9, (1, 1, 20, 32))[:, 1:], torch.tensor([[0, 0, 30, 20], [0, 0, 3, 3]])]

    def results():
        y = pyramid(maps, boxes, [(20, 32)])
        return y, *torch.autograd.grad(y, list(maps.values()), y.detach())

    expected = results()
    monkeypatch.setattr(_pyramid, "_may_count", lambda _: False)
    torch.testing.assert_close(results(), expected)
    boxes[0][0, 0] = math.nan
    with pytest.raises(RuntimeError, match="finite corners"):
        results()


class Scriptable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.align = poolgrad.RoIAlign(np.array([2, 2]), 1, np.int64(2), np.True_)
        self.pool = poolgrad.RoIPool(2, 0.5)
        self.pyramid = poolgrad.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=8)
        self.conv = poolgrad.DeformConv2d(3, 3, 2)
        self.plain = poolgrad.DeformConv2d(3, 3, 2, bias=False)

    def forward(self, x, coarse, offset, rows):
        corners = [rows[:, 1:], rows[:0, 1:]]
        return (
            self.align(x, rows),
            self.pool(x, corners),
            self.pyramid({"a": x, "b": coarse, "c": x}, corners, [(20, 32), (18, 30)]),
            self.conv(x, offset, offset[:, :4].sigmoid()) + self.plain(x, offset),
            P.roi_align(x, corners, (1, 2)) + P.roi_pool(x, rows, 1),
            P.deform_conv2d(x, offset, self.conv.weight, stride=1),
        )


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
def test_modules_and_functions_script_and_keep_their_kernels():
    model, file = Scriptable(), io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    scripted, x = torch.jit.load(file), X.clone().requires_grad_()
    for count in (5, 0, 3):  # The third call is the first that TorchScript has optimised.
        inputs = (x, PYRAMID["b"], torch.randn_like(OFFSET), random_boxes(count, X.shape))
        with _kernels.recording() as labels:
            results = scripted(*inputs), model(*inputs)
        torch.testing.assert_close(*results, rtol=0, atol=0)
        losses = [sum(y.square().sum() for y in each) for each in results]
        torch.testing.assert_close(*[torch.autograd.grad(loss, x) for loss in losses])
        assert labels[: len(labels) // 2] == labels[len(labels) // 2 :]
    assert scripted.pyramid.scales == [0.25, 0.125]
    with pytest.raises(RuntimeError, match="boxes must be a"):
        scripted.align(X, BOX[:, 1:])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: P.roi_align(X[0], BOX, 2), RuntimeError, r"must be \(N, C, H, W\)"),
        (lambda: P.roi_align(X[..., :0], BOX, 2), RuntimeError, "H and W above 0"),
        (lambda: P.roi_align(X[:0], BOX, 2), RuntimeError, "no images"),
        (lambda: P.roi_align(X.long(), BOX, 2), NotImplementedError, "floating-point"),
        (lambda: P.roi_align(X, BOX[:, 1:], 2), RuntimeError, r"got boxes of shape \(1, 4\)"),
        (lambda: P.roi_align(X, [BOX], 2), RuntimeError, r"got boxes\[0\] of shape \(1, 5\)"),
        (lambda: P.roi_align(X, [BOX[:, 1:]] * 3, 2), RuntimeError, "2 images.* for box 2"),
        (lambda: P.roi_align(X, BOX.tolist(), 2), TypeError, r"boxes\[0\] must be a Tensor"),
        (lambda: P.roi_align(X, BOX.numpy(), 2), TypeError, "boxes must be a Tensor"),
        (lambda: P.roi_align(X, BOX.to("meta"), 2), RuntimeError, "boxes must be on cpu"),
        (lambda: P.roi_align(X, BOX.bool(), 2), TypeError, "real numbers"),
        (lambda: P.roi_align(X, BOX, 0), RuntimeError, "output_size must be from 1"),
        (lambda: P.roi_pool(X, BOX, (2, 2, 2)), RuntimeError, "each of 2 axes"),
        (lambda: P.roi_pool(X, BOX, 2**16), RuntimeError, r"up to 2\*\*30 pixels"),
        (lambda: P.roi_pool(X, BOX, 2, math.nan), ValueError, "spatial_scale must be finite"),
        (lambda: P.roi_pool(X, BOX, 2, (1, 1)), TypeError, "spatial_scale must be one number"),
        (lambda: P.roi_align(X, BOX, 2, 1, 4097), ValueError, "at most 4096"),
        (lambda: P.roi_align(X, BOX, 2, 1, True), TypeError, "sampling_ratio must be"),
        (lambda: P.deform_conv2d(X, OFFSET[:, :6], WEIGHT), RuntimeError, r"2 \* 4 channels"),
        (lambda: P.deform_conv2d(X, OFFSET[:1], WEIGHT), RuntimeError, "offset must have shape"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT[:, :2]), RuntimeError, "weight must be"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT[0]), RuntimeError, "must have 4 axes"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT.double()), RuntimeError, "input's dtype"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT, X[0, 0, 0]), RuntimeError, "bias must have"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT, mask=OFFSET), RuntimeError, "mask must have"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT, dilation=5), RuntimeError, "does not fit"),
        (lambda: P.deform_conv2d(X, OFFSET, WEIGHT, padding=-1), RuntimeError, "padding must be"),
        (lambda: P.deform_conv2d(X, None, WEIGHT), TypeError, "offset must be a Tensor"),
        (lambda: poolgrad.RoIAlign(2, 1, 2, 4), TypeError, "aligned must be a bool"),
        (lambda: poolgrad.DeformConv2d(4, 6, 3, 1, 0, 1, 1, 2), TypeError, "bias must be a bool"),
        (lambda: poolgrad.DeformConv2d(4, 6, 3, groups=4), ValueError, "multiples of groups"),
        (lambda: poolgrad.DeformConv2d(4, 6, 3, padding="same"), TypeError, "padding must be"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@both_pools
def test_boxes_come_in_any_spelling(either_form, pool):
    expected, corners = pool(X, BOX, (2, 2), 0.5), BOX[:, 1:]
    for boxes in (
        [corners[:0], corners],
        (corners[:0].long(), corners.half()),
        BOX.long(),
        BOX.double().requires_grad_(),
        BOX.repeat_interleave(2, 1)[:, ::2],
    ):
        y = pool(X, boxes, np.array([2, 2]), np.float32(0.5))
        assert torch.equal(y, expected)
        assert not y.requires_grad


@both_pools
def test_no_boxes_give_nothing_and_a_gradient_of_zeros(either_form, pool):
    for boxes in ([], BOX[:0]):
        x = X.clone().requires_grad_()
        y = pool(x, boxes, (2, 3))
        assert y.shape == (0, 3, 2, 3)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.zeros_like(X))


@both_pools
def test_halves_keep_their_boxes_exact_under_autocast(pool):
    x = torch.randn(300, 1, 1, 400).bfloat16()
    boxes = [BOX[:0, 1:]] * 299 + [torch.tensor([[301.0, 0, 303, 0]])]
    with torch.autocast("cpu"):
        assert torch.equal(pool(x, boxes, 1), pool(x[-1:].float(), boxes[-1:], 1).bfloat16())


def test_functions_keep_the_format_and_modules_are_contiguous(either_form):
    x, conv = channels_last(X, 2), poolgrad.DeformConv2d(3, 6, 2)
    for y, by_module in [
        (P.roi_align(x, BOX, 2, 0.5, 1, True), poolgrad.RoIAlign(2, 0.5, 1, True)(x, BOX)),
        (P.roi_pool(x, BOX, 2, 0.5), poolgrad.RoIPool(2, 0.5)(x, BOX)),
        (P.deform_conv2d(x, OFFSET, conv.weight, conv.bias), conv(x, OFFSET)),
    ]:
        assert is_channels_last(y, 2)
        assert by_module.is_contiguous()
        assert torch.equal(y, by_module)


@both_pools
def test_vmap_over_boxes(real_device, pool):
    x = distinct((3, *X.shape), real_device).detach()
    boxes = random_boxes(12, X.shape).view(3, 4, 5).to(real_device)
    gradient = grad(lambda x, boxes: pool(x, boxes, 2).pow(3).sum())
    expected = torch.stack([gradient(*pair) for pair in zip(x, boxes, strict=True)])
    torch.testing.assert_close(vmap(gradient)(x, boxes), expected)
    expected = torch.stack([gradient(x[0], own) for own in boxes])
    torch.testing.assert_close(vmap(gradient, (None, 1))(x[0], boxes.transpose(0, 1)), expected)


@pytest.mark.extended
def test_opcheck(real_device):
    x, boxes = distinct(X.shape, real_device), random_boxes(3, X.shape).to(real_device).double()
    settings = ([2, 5, 8, 2, 3], True, 0.5)
    y, code = _regions_ops.pool(x.detach(), boxes, *settings)
    shapes = [(1, 3, 1, 2), (1, 1, 3, 2, 5), (1, 1, 1, 4, 3), (1, 2, 3, 1)]
    factors = [distinct(shape, real_device) for shape in shapes]
    indices = torch.tensor([[[[9, 0, 18]]]], device=real_device)
    for op, arguments in [
        (_regions_ops.align, (x, boxes, *settings, 2, True)),
        (_regions_ops.align_transposed, (y.requires_grad_(), boxes, *settings, 0, False)),
        (_regions_ops.pool, (x, boxes, *settings)),
        (_regions_ops.gather, (x, boxes, code, *settings)),
        (_regions_ops.scatter, (y, boxes, code, *settings)),
        (_deform.partials, (indices, *factors, [True, False, True, True])),
    ]:
        # Every operation is compiled elsewhere.
        cheap = ("test_schema", "test_autograd_registration", "test_faketensor")
        torch.library.opcheck(op.overload, arguments, test_utils=cheap)


class Head(torch.nn.Module):
    def forward(self, x, boxes, offset):
        x = P.deform_conv2d(x, offset, WEIGHT[..., :1, :1])
        return P.roi_align(x, boxes, 2, 0.5) + P.roi_pool(x, boxes, 2, 0.5)


def head_inputs(count, height, width):
    x = torch.randn(2, 3, height, width)
    return x, random_boxes(count, x.shape, scale=0.5), torch.randn(2, 2, height, width)


@pytest.mark.extended
def test_one_exported_program_serves_any_boxes_and_maps():
    auto = torch.export.Dim.DYNAMIC
    shapes = ({2: auto, 3: auto}, {0: auto}, {2: auto, 3: auto})
    program = torch.export.export(Head(), head_inputs(4, 5, 7), dynamic_shapes=shapes)
    inputs = head_inputs(9, 11, 6)
    assert torch.equal(program.module()(*inputs), Head()(*inputs))


def test_traces_serve_other_boxes_and_maps():
    inputs = head_inputs(9, 31, 26)
    traced = torch.jit.trace(Head(), head_inputs(2, 3, 4))
    assert "poolgrad::" not in str(traced.inlined_graph)
    assert_near(traced(*inputs), Head()(*inputs))
    assert torch.equal(torch.fx.symbolic_trace(Head())(*inputs), Head()(*inputs))
    inputs[1][0, 0] = -1
    with pytest.raises(RuntimeError, match="out of bounds"):
        traced(*inputs)


@pytest.mark.extended
def test_onnx_gets_standard_nodes(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path, names, inputs = tmp_path / "head.onnx", ["x", "boxes", "offset"], head_inputs(3, 5, 7)
    torch.onnx.export(Head(), head_inputs(3, 5, 7), path, input_names=names, dynamo=False)
    feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
    (y,) = onnxruntime.InferenceSession(path).run(None, feed)
    assert_near(torch.from_numpy(y), Head()(*inputs))


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_whole_offsets_are_a_convolution_of_the_shifted_input(real_device, groups):
    x, weight, bias = [
        torch.randn(shape, device=real_device, dtype=torch.float64)
        for shape in [(2, 4, 9, 8), (8, 4 // groups, 3, 2), (8,)]
    ]
    expected = F.conv2d(F.pad(x, (4, 0, 0, 2)), weight, bias, (2, 1), 0, (1, 2), groups)
    offset = x.new_tensor([1, -2]).repeat(12).view(1, 24, 1, 1).expand(2, -1, *expected.shape[2:])
    assert_near(P.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 2), (1, 2)), expected)


@pytest.mark.parametrize("samples", [1, 2000, 10**6])
@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3), (6, 2)])
def test_rows_of_channels_give_the_composition_however_many_taps_go_at_once(
    real_device, monkeypatch, samples, groups, offset_groups
):
    for name in ("_CPU_SAMPLES", "_GPU_SAMPLES"):
        monkeypatch.setattr(_deform, name, samples)
    shapes = [(2, 6, 5, 7), (2, 18 * offset_groups, 5, 7), (6, 6 // groups, 3, 3)]
    tensors = [(3 * torch.randn(shape, device=real_device)).requires_grad_() for shape in shapes]

    def results():
        y = P.deform_conv2d(*tensors, padding=1)
        return y, *torch.autograd.grad(y, tensors, y.detach().sign())

    with mock.patch.object(_deform, "convolve", _deform.composed):
        answers = results()
    for result, answer in zip(results(), answers, strict=True):
        assert_near(result, answer)


def test_vmap_over_the_weight_of_a_deformable_convolution(real_device):
    x, offset = X.to(real_device), torch.randn_like(OFFSET, device=real_device)
    weights = torch.randn(4, *WEIGHT.shape, device=real_device)
    gradients = grad(lambda *tensors: P.deform_conv2d(*tensors).square().sum(), (0, 1, 2))
    looped = zip(*[gradients(x, offset, weight) for weight in weights], strict=True)
    for result, each in zip(
        vmap(gradients, (None, None, 0))(x, offset, weights), looped, strict=True
    ):
        assert_near(result, torch.stack(each))


def test_an_infinite_offset_reads_zeros_and_nan_gives_nan():
    offset = torch.tensor([[math.inf, -1e30, math.nan, 0], [0, 0, 0, -0.5]]).view(1, 2, 1, 4)
    y = P.deform_conv2d(torch.arange(4.0).view(1, 1, 1, 4), offset, torch.ones(1, 1, 1, 1))
    torch.testing.assert_close(y.flatten(), torch.tensor([0, 0, math.nan, 2.5]), equal_nan=True)


def test_a_deformable_convolution_has_three_orders_in_every_argument(real_device):
    shapes = [(1, 4, 3, 3), (1, 8, 3, 2), (2, 2, 1, 2), (2,), (1, 4, 3, 2)]
    tensors = [distinct(shape, real_device) for shape in shapes]

    def function(x, offset, weight, bias, mask):
        return P.deform_conv2d(x, offset, weight, bias, mask=mask)

    def gradients(*tensors):
        return torch.autograd.grad(function(*tensors).pow(3).sum(), tensors, create_graph=True)

    assert gradcheck(function, tensors, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, tensors, fast_mode=True, check_fwd_over_rev=True)
    assert gradgradcheck(gradients, tensors, fast_mode=True)
    for at, expected in enumerate(gradients(*tensors)):
        alone = [tensor if i == at else tensor.detach() for i, tensor in enumerate(tensors)]
        assert_near(torch.autograd.grad(function(*alone).pow(3).sum(), alone[at])[0], expected)


def test_a_deformable_convolution_saves_nothing_that_grows_with_the_channels():
    def saved(channels):
        shapes = [(1, channels, 6, 6), (1, 18, 4, 4), (2, channels, 3, 3)]
        tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
        return saved_bytes(lambda: P.deform_conv2d(*tensors), tensors)

    assert saved(2) == saved(64)
