"""Boxes and deformable convolution against torchvision, alone and inside its Mask R-CNN."""

import copy
import inspect
import random
from functools import partial

import pytest
import torch
from families.regions.helpers import random_boxes
from support import assert_near, assert_vectorised

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _kernels
from poolgrad._families.regions import _portable as _regions_portable

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def torchvision():
    return pytest.importorskip("torchvision")


def with_gradients(function, tensors, device="cpu"):
    tensors = [tensor.detach().to(device).requires_grad_() for tensor in tensors]
    y = function(*tensors)
    grad = torch.arange(y.numel()).cos().view(y.shape).to(y)
    return y.detach(), *torch.autograd.grad(y, tensors, grad)


def assert_all_near(results, answers):
    for result, answer in zip(results, answers, strict=True):
        assert result.dtype == answer.dtype
        assert_near(result, answer)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_boxes_give_torchvisions_results(torchvision, device, dtype):
    for seed in range(24):
        rng = random.Random(seed)
        x = torch.randn(2, rng.choice([1, 9]), rng.randint(1, 30), rng.randint(1, 30), dtype=dtype)
        bins, scale = [rng.randint(1, 7), rng.randint(1, 7)], rng.choice([1.0, 0.25, 0.3])
        sampling = (rng.choice([-1, -1, 1, 2, 3]), seed % 2 == 0)
        boxes = random_boxes(20, x.shape, dtype, scale)
        if sampling == (-1, True):  # Torchvision asks for a negative count of samples.
            boxes = boxes[(boxes[:, 3:] >= boxes[:, 1:3]).all(1)]
        for name, settings in [("align", (bins, scale, *sampling)), ("pool", (bins, scale))]:

            def call(function, x, boxes=boxes, settings=settings):
                return function(x, boxes.to(x.device), *settings)

            answers = with_gradients(partial(call, getattr(torchvision.ops, f"roi_{name}")), [x])
            for function in (getattr(P, f"roi_{name}"), getattr(_regions_portable, name)):
                assert_all_near(with_gradients(partial(call, function), [x], device), answers)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("offsets", ["zero", "whole", "any"])
def test_deformable_convolution_gives_torchvisions_results(
    torchvision, real_device, offsets, dtype
):
    """Offsets start at zero, where each sample is at a kink."""
    for seed in range(12):
        rng = random.Random(seed)
        groups, offset_groups = rng.choice([1, 2, 6]), rng.choice([1, 3, 6])
        kernel, stride, dilation = [(rng.randint(1, n), rng.randint(1, n)) for n in (3, 2, 2)]
        steps = (stride, (rng.randint(0, 3), rng.randint(0, 1)), dilation)
        x, weight = torch.randn(2, 6, 7, 6), torch.randn(6, 6 // groups, *kernel)
        sizes = torch.conv2d(x, weight, None, *steps, groups).shape[2:]
        mask = torch.rand(2, offset_groups * kernel[0] * kernel[1], *sizes)
        offset = 2 * torch.randn(2, 2 * mask.shape[1], *sizes)
        offset = {"zero": 0 * offset, "whole": offset.round(), "any": offset}[offsets]
        tensors = [t.to(dtype) for t in (x, offset, weight, torch.randn(6), mask)[: 3 + seed % 3]]

        def call(function, x, offset, weight, bias=None, mask=None, steps=steps):
            return function(x, offset, weight, bias, *steps, mask)

        assert_all_near(
            with_gradients(partial(call, P.deform_conv2d), tensors, real_device),
            with_gradients(partial(call, torchvision.ops.deform_conv2d), tensors),
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_autocast_computes_in_float32_and_keeps_the_inputs_dtype(torchvision, dtype):
    """That is torchvision's rule, though on the CPU it has it only for `roi_align`."""
    x, boxes = torch.randn(2, 4, 9, 9).to(dtype), random_boxes(8, (2, 4, 9, 9))
    offset, weight = torch.randn(2, 18, 7, 7), torch.randn(5, 4, 3, 3)
    for call in (
        lambda ops, x: ops.roi_align(x, boxes, 3),
        lambda ops, x: ops.roi_pool(x, boxes, 3),
        lambda ops, x: ops.deform_conv2d(x, offset, weight),
    ):
        with torch.autocast("cpu"):
            ours = with_gradients(partial(call, P), [x])
        theirs = with_gradients(lambda x, f=call: f(torchvision.ops, x.float()).to(dtype), [x])
        assert_all_near(ours, theirs)


def test_signatures_are_torchvisions(torchvision):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    for name in ("roi_align", "roi_pool", "deform_conv2d"):
        assert described(getattr(P, name)) == described(getattr(torchvision.ops, name))
    for name in ("RoIAlign", "RoIPool", "MultiScaleRoIAlign", "DeformConv2d"):
        ours, theirs = getattr(poolgrad, name), getattr(torchvision.ops, name)
        assert described(ours) == described(theirs)
        assert described(ours.forward) == described(theirs.forward)


@pytest.mark.parametrize("bias", [False, True])
def test_the_module_starts_as_torchvisions_and_loads_its_state(torchvision, bias):
    modules = []
    for package in (poolgrad, torchvision.ops):
        torch.manual_seed(0)
        modules.append(package.DeformConv2d(4, 6, (3, 2), 2, 1, 1, 2, bias))
    ours, theirs = modules
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    theirs.reset_parameters()
    ours.load_state_dict(theirs.state_dict())
    inputs = torch.randn(1, 4, 7, 7), torch.randn(1, 12, 4, 4), torch.rand(1, 6, 4, 4)
    assert_near(ours(*inputs), theirs(*inputs))


@pytest.mark.parametrize("names", [["1"], ["0", "2"], ["0", "1", "2", "3"]])
def test_each_box_goes_to_torchvisions_level(torchvision, names):
    maps = [torch.randn(2, 3, -(-100 // stride), 128 // stride) for stride in (4, 8, 16, 32)]
    boxes = [random_boxes(40, (1, 1, 100, 128))[:, 1:] for _ in range(2)]
    boxes[0][:3] = torch.tensor([[0, 0, 16, 16], [9, 0, 1, 5], [5, 5, 5, 5]])

    def call(package, *maps):
        pyramid = package.MultiScaleRoIAlign(names, (3, 2), 2, canonical_scale=32)
        named = {str(number): level for number, level in enumerate(maps)}
        return pyramid(named, boxes, [(100, 90), (80, 128)]) + sum(m.mean() for m in maps)

    assert_all_near(*[with_gradients(partial(call, p), maps) for p in (poolgrad, torchvision.ops)])


def test_mask_rcnn_gives_the_same_detections_losses_and_gradients(torchvision):
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
    )
    names, sizes = ["0", "1", "2", "3"], {"box_roi_pool": 7, "mask_roi_pool": 14}
    # Boxes of small images reach every level.
    theirs = detection.MaskRCNN(
        backbone,
        min_size=64,
        max_size=96,
        rpn_post_nms_top_n_train=24,
        rpn_post_nms_top_n_test=24,
        box_batch_size_per_image=16,
        box_detections_per_img=3,
        mask_head=detection.mask_rcnn.MaskRCNNHeads(256, (16,), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(16, 16, 3),
        box_head=detection.faster_rcnn.TwoMLPHead(256 * 49, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
        **{
            name: torchvision.ops.MultiScaleRoIAlign(names, size, 2, canonical_scale=32)
            for name, size in sizes.items()
        },
    )
    ours = copy.deepcopy(theirs)
    for name, size in sizes.items():
        pyramid = poolgrad.MultiScaleRoIAlign(names, size, 2, canonical_scale=32)
        setattr(ours.roi_heads, name, pyramid)
    images = [torch.rand(3, 64, width) for width in (96, 80)]
    boxes = torch.tensor([[4, 6, 70, 60], [30, 20, 42, 33], [10, 9, 35, 30]]).float()
    targets = [
        {"boxes": boxes, "labels": torch.tensor([1, 2, 1]), "masks": (image > 0.5).byte()}
        for image in images
    ]

    def results(model):
        torch.manual_seed(1)
        losses = model.train()(images, targets)
        gradients = torch.autograd.grad(sum(losses.values()), list(model.parameters()))
        with torch.no_grad():
            return losses, gradients, model.eval()(images)

    expected = results(theirs)
    with _kernels.recording() as labels:
        torch.testing.assert_close(results(ours), expected, rtol=1e-4, atol=1e-4)
    assert {label.partition(".")[0] for label in labels} == {"roi_align", "roi_align_transposed"}
    assert_vectorised(labels)
    assert all(len(found["masks"]) == 3 for found in expected[2])
    assert all(loss > 0 for loss in expected[0].values())
    with torch.no_grad(), torch.jit.optimized_execution(False):
        found = torch.jit.script(ours)(images)[1]
        torch.testing.assert_close(found, ours(images), rtol=1e-4, atol=1e-4)
