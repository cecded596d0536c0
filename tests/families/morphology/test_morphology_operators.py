"""Dilation and its siblings, as users call them."""

import math
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from families.morphology import helpers as reference
from support import INTEGERS, assert_same_bits, awkward, channels_last, saved_bytes
from support.operations import distinct
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, vmap

import poolgrad
from poolgrad import morphology
from poolgrad._core import _inputs
from poolgrad._families.morphology import _ops as _morphology_ops
from poolgrad.morphology import ball, cross, dilation, disk, erosion

NAMES = ["dilation", "erosion", "opening", "closing"]
SCIPY_MODES = {"zeros": "constant", "reflect": "mirror", "replicate": "nearest", "circular": "wrap"}
UNEVEN = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [0, 0, 1, 0]]).bool()
X = torch.linspace(0, 500, 2 * 3 * 6 * 7).sin().view(2, 3, 6, 7)


def lopsided(size):
    footprint = torch.rand(size) < 0.6
    footprint[tuple(k // 2 for k in size)] = True
    return footprint


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [(5,), (4,), (3, 5), (4, 2), (2, 3, 4), (15, 23)], ids=str)
def test_values_are_scipys(real_device, name, size):
    theirs = getattr(pytest.importorskip("scipy.ndimage"), f"grey_{name}")
    x, footprint = torch.randn(2, 5, 6, 9, dtype=torch.float64), lopsided(size)
    axes = tuple(range(-len(size), 0))
    for weight in (None, torch.randn(size, dtype=x.dtype)):
        structure = None if weight is None else weight.numpy()
        for mode, its_mode in SCIPY_MODES.items():
            expected = theirs(
                x.numpy(), None, footprint.numpy(), structure, mode=its_mode, axes=axes
            )
            y = getattr(morphology, name)(
                x.to(real_device), footprint, weight=structure, padding_mode=mode
            )
            torch.testing.assert_close(y.cpu(), torch.from_numpy(expected), rtol=0, atol=0)
        if name in ("dilation", "erosion"):
            edge = {"mode": "constant", "cval": math.inf if name == "erosion" else -math.inf}
            expected = theirs(x.numpy(), None, footprint.numpy(), structure, axes=axes, **edge)
            y = getattr(morphology, name)(x.to(real_device), footprint, weight=structure)
            assert_same_bits(y, torch.from_numpy(expected))


@pytest.mark.parametrize("name", NAMES)
def test_masks_are_scipys(real_device, name):
    theirs = getattr(pytest.importorskip("scipy.ndimage"), f"binary_{name}")
    mask = torch.rand(9, 10, 11) < (0.1 if name in ("dilation", "closing") else 0.9)
    y = getattr(morphology, name)(mask.to(real_device), ball(1), padding_mode="zeros")
    assert y.dtype == torch.bool
    assert y.tolist() == theirs(mask.numpy(), ball(1).numpy()).tolist()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.extended
def test_values_and_gradients_are_kornias(name):
    theirs = getattr(pytest.importorskip("kornia.morphology"), name)
    x, footprint = distinct((2, 3, 9, 12)), lopsided((4, 5))
    weight = torch.randn(4, 5, dtype=x.dtype, requires_grad=True)
    for addend, leaves in ((None, [x]), (weight, [x, weight])):
        y = getattr(morphology, name)(x, footprint, weight=addend)
        expected = theirs(x, footprint.to(x.dtype), addend, engine="unfold")
        torch.testing.assert_close(y, expected)
        slope = torch.randn_like(y)
        torch.testing.assert_close(*[torch.autograd.grad(t, leaves, slope) for t in (y, expected)])


def test_values_are_opencvs():
    cv2 = pytest.importorskip("cv2")
    image = torch.randint(256, (20, 70, 3), dtype=torch.uint8)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 5))
    for ours, theirs in ((dilation, cv2.dilate), (erosion, cv2.erode)):
        y = ours(image.permute(2, 0, 1), kernel).permute(1, 2, 0)
        assert y.is_contiguous()
        assert y.tolist() == theirs(image.numpy(), kernel).tolist()
    plane, footprint = image[..., 0].contiguous(), lopsided((3, 5)).byte()
    expected = cv2.dilate(plane.numpy(), footprint.numpy())
    assert dilation(plane, footprint.flip(0, 1)).tolist() == expected.tolist()


def test_the_footprints_are_those_of_scikit_image_and_scipy():
    shapes = pytest.importorskip("skimage.morphology")
    connected = pytest.importorskip("scipy.ndimage").generate_binary_structure
    for radius in (0, 1, 2, 5):
        assert disk(radius).tolist() == shapes.disk(radius).tolist()
        assert ball(radius).tolist() == shapes.ball(radius).tolist()
    for rank in (1, 2, 3):
        assert cross(rank=rank).tolist() == connected(rank, 1).tolist()
    assert cross(2).sum(0).tolist() == [1, 1, 5, 1, 1]


@pytest.mark.core
def test_a_dilated_point_is_the_footprint_about_its_origin(real_device):
    point = torch.zeros(3, 4, device=real_device)
    point[1, 2] = 1
    assert torch.equal(dilation(point, UNEVEN).cpu() == 1, UNEVEN)
    assert torch.equal(erosion(UNEVEN.to(point), UNEVEN, padding_mode="zeros"), point)


@pytest.mark.parametrize("kernels", [True, False], ids=["native", "portable"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.uint32, *INTEGERS], ids=str)
def test_integers_keep_their_type_and_saturate(real_device, dtype, kernels):
    x = X > 0 if dtype == torch.bool else awkward(X.shape, torch.int64, 0).to(dtype)
    x = awkward(X.shape, dtype, 0) if dtype in INTEGERS else x
    corner = torch.zeros(3, 3, dtype=torch.bool)
    corner[0, 0] = True  # Some windows have no tap.
    weight = None if dtype == torch.bool else torch.randint(-300, 300, UNEVEN.shape)
    for footprint, addend in ((UNEVEN, None), (corner, None), (UNEVEN, weight)):
        for function, mode in ((dilation, "zeros"), (dilation, None), (erosion, None)):
            expected = reference.extreme(x, footprint, addend, mode, function is erosion)[0]
            with mock.patch.object(_inputs, "has_kernels", return_value=kernels):
                y = function(
                    x.to(real_device),
                    footprint,
                    weight=None if addend is None else addend.tolist(),
                    padding_mode=mode,
                )
            assert (y.dtype, y.tolist()) == (dtype, expected.tolist())


@pytest.mark.parametrize(
    "size", [(5, 5), [3], np.array([5, 5]), torch.tensor([1, 5]), np.ones(2) * 3, range(2, 4)]
)
def test_a_size_is_no_footprint(size):
    for call in (
        lambda: dilation(X, size),
        lambda: morphology.Opening(size),
        lambda: poolgrad.functional.median_pool1d(X[0], footprint=size),
        lambda: poolgrad.QuantilePool2d(0.3, footprint=size),
    ):
        with pytest.raises(ValueError, match="footprint must be a mask, not a size"):
            call()


def test_a_float_weight_makes_integers_float():
    x, weight = (9 * X).to(torch.int8), torch.rand(3, 4)
    assert_same_bits(dilation(x, UNEVEN, weight=weight), dilation(x.float(), UNEVEN, weight=weight))


@pytest.mark.parametrize("seed", range(0, 12, 3))
def test_torchs_ops_pick_the_same_taps(seed):
    x = awkward(X.shape, torch.float32, seed).requires_grad_()
    weight = awkward(UNEVEN.shape, torch.float32, 1).requires_grad_()
    slope = torch.randint(-2, 3, X.shape).float()
    for function, mode in ((dilation, None), (erosion, None), (erosion, "reflect")):
        for leaves in ([x], [x, weight]):
            results = []
            for kernels in (True, False):
                with mock.patch.object(_inputs, "has_kernels", return_value=kernels):
                    y = function(x, UNEVEN, weight=[*leaves, None][1], padding_mode=mode)
                results.append([y, *torch.autograd.grad(y, leaves, slope)])
            torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("size", [(3, 4), (17, 16)], ids=["byte codes", "int32 codes"])
def test_the_weight_has_derivatives_of_its_own(real_device, size):
    x, footprint = distinct((2, 3, 4), real_device), lopsided(size)
    weight = torch.randn(size).to(x).requires_grad_()

    def function(x, weight):
        return morphology.opening(x, footprint, weight=weight) ** 2

    assert gradcheck(function, (x, weight), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, (x, weight), check_fwd_over_rev=True, fast_mode=True)
    assert gradcheck(lambda weight: function(x.detach(), weight), weight, fast_mode=True)


def test_vmap_takes_weights_footprints_and_gradients_per_sample():
    weights, footprints = torch.randn(2, 3, 4), torch.stack([UNEVEN, ~UNEVEN])
    slope = grad(lambda weight, x: dilation(x, UNEVEN, weight=weight).square().sum())
    for function, batch in [
        (lambda weight: erosion(X, UNEVEN, weight=weight), weights),
        (lambda footprint: dilation(X, footprint), footprints),
        (lambda x: slope(weights[0], x), X),
    ]:
        torch.testing.assert_close(vmap(function)(batch), torch.stack([*map(function, batch)]))


@pytest.mark.core
@pytest.mark.extended
def test_opcheck(real_device):
    x, footprint = distinct((2, 3, 4, 5), real_device), UNEVEN.to(real_device)
    weight = distinct(UNEVEN.shape, real_device)
    windows = [4, 4, 3, 1, 1, 1, 1, 5, 5, 4, 1, 1, 2, 1]
    code = _morphology_ops.morph(x, footprint, None, windows, True, False, "")[1]
    for op, arguments in [
        (_morphology_ops.morph, (x, footprint, weight, windows, True, False, "")),
        (_morphology_ops.morph_values, (x, footprint, None, windows, False, True, "reflect")),
        (_morphology_ops.tap_sums, (x, code, windows, True, "")),
    ]:
        torch.library.opcheck(op.overload, arguments)


def test_a_byte_is_saved_for_each_element():
    x, weight = X.clone().requires_grad_(), torch.randn(7, 7, requires_grad=True)
    assert saved_bytes(lambda: dilation(x, disk(3), weight=weight)) == X.numel()


def test_arguments_may_be_spelled_as_users_do():
    weight = torch.randn(3, 4)
    expected = dilation(X, UNEVEN, weight=weight, padding_mode="reflect")
    for footprint in (UNEVEN.tolist(), UNEVEN.numpy(), -0.5 * UNEVEN, UNEVEN.t().contiguous().t()):
        for addend in (weight.tolist(), weight.double(), weight.numpy()):
            y = dilation(X, footprint, weight=addend, padding_mode="Reflect")
            assert torch.equal(y, expected)
    assert torch.equal(disk(np.int64(2)), disk(2))
    expected = dilation(X, UNEVEN)
    for view in (lambda x: x[0, 0], lambda x: x[None, None], lambda x: x[:, ::2], lambda x: x[:0]):
        assert torch.equal(dilation(view(X), UNEVEN), view(expected))
    assert dilation(channels_last(X, 2), UNEVEN).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.core
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: dilation(X, torch.zeros(3, 3)), ValueError, "footprint must have an element that"),
        (lambda: dilation(X, torch.ones(0, 3)), ValueError, r"got none in shape \(0, 3\)"),
        (lambda: morphology.Erosion([0, 0]), ValueError, "Erosion: footprint must have an element"),
        (lambda: dilation(X, 3), ValueError, "footprint must have 1 to 3 axes"),
        (lambda: dilation(X, torch.ones(1, 1, 3, 3)), ValueError, r"got shape \(1, 1, 3, 3\)"),
        (lambda: dilation(X, "disk"), TypeError, "footprint must be a tensor, an array or"),
        (lambda: dilation(X, [[1], [1, 1]]), TypeError, "footprint must be a tensor, an array or"),
        (lambda: dilation(X, disk(1).to_sparse()), TypeError, "footprint must be neither sparse"),
        (lambda: dilation(X[0, 0], ball(1)), ValueError, "input must end in 3 axes"),
        (lambda: dilation(X[..., :0], disk(1)), ValueError, "axes that are not empty"),
        (lambda: dilation(X.numpy(), disk(1)), TypeError, "input must be a Tensor; got ndarray"),
        (lambda: dilation(X.cfloat(), disk(1)), NotImplementedError, "got torch.complex64"),
        (lambda: dilation(X, [1, 1], weight=[1]), ValueError, r"footprint's shape, \(2,\); got"),
        (lambda: dilation(X, [1], weight=[True]), TypeError, "weight must hold numbers"),
        (lambda: dilation(X, [1], weight=[1j]), TypeError, "weight must be real"),
        (
            lambda: dilation(X, [1], weight=X[0, 0, 0, :1].to("meta")),
            RuntimeError,
            "must be on cpu",
        ),
        (lambda: dilation(X, [1], padding_mode="wrap"), ValueError, "padding_mode must be None or"),
        (lambda: erosion(X, disk(1), spatial_dims=3), ValueError, "number of axes, 2; got 3"),
        (lambda: dilation(X, (3, 3)), ValueError, r"not a size.*torch.ones\(\(3, 3\)\)"),
        (lambda: ball(645), ValueError, "ball: radius must be at most 644; got 645"),
        (lambda: disk(-1), ValueError, "disk: radius must be from 0"),
        (lambda: ball(1.5), TypeError, "ball: radius must be made of ints"),
        (lambda: cross(1, 4), ValueError, "cross: rank must be 1, 2 or 3; got 4"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("name", NAMES)
def test_a_module_is_its_function(name):
    weight = nn.Parameter(torch.randn(3, 4))
    module = getattr(morphology, name.title())(UNEVEN, weight=weight, padding_mode="circular")
    expected = getattr(morphology, name)(X, UNEVEN, weight=weight, padding_mode="circular")
    assert [*module.parameters()] == [weight]
    assert set(module.state_dict()) == {"footprint", "weight"}
    assert "size=(3, 4), weighted=True, padding_mode='circular'" in repr(module)
    for copy in (module, pickle.loads(pickle.dumps(module)), torch.fx.symbolic_trace(module)):
        assert torch.equal(copy(X), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(module(X), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.extended
def test_traced_and_exported_modules_serve_other_sizes():
    model = nn.Sequential(
        morphology.Closing(UNEVEN, weight=nn.Parameter(torch.randn(3, 4)), padding_mode="reflect"),
        morphology.Erosion(disk(1)),
        morphology.SoftSkeleton(1),
    )
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (X,), dynamic_shapes=(sizes,))
    other = torch.rand(4, 3, 9, 8)
    for copy in (program.module(), torch.jit.trace(model, X)):
        torch.testing.assert_close(copy(other), model(other))
