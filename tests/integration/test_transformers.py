"""transformers' segmenters give the same losses and maps without the resized scores."""

import importlib
import types

import numpy as np
import pytest
import torch
from support.libraries import check, raises
from support.routes import our_ops

import poolgrad
from poolgrad._integration.libraries import _patch

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("transformers")


VIT = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 1, "intermediate_size": 8}
VIT |= {"image_size": 32, "patch_size": 8, "use_auxiliary_head": True}
PYRAMID = {"out_indices": [1, 2, 3, 4], "auxiliary_channels": 4, "pool_scales": [1, 2], **VIT}
STAGES = {"depths": [1] * 4, "hidden_sizes": [4] * 4}
# The settings of a tiny model, and how many resizes it fuses.
MODELS = {
    "Segformer": ({**STAGES, "num_attention_heads": [1] * 4, "decoder_hidden_size": 4}, 1),
    "Beit": (PYRAMID, 2),
    "Data2VecVision": (PYRAMID, 2),
    "DPT": (
        {
            **VIT,
            "backbone_out_indices": [0, 1, 2, 3],
            "neck_hidden_sizes": [4] * 4,
            "fusion_hidden_size": 4,
        },
        2,
    ),
    "MobileNetV2": ({"depth_multiplier": 0.05, "output_stride": 8}, 1),
    "MobileViT": (
        {"hidden_sizes": [4] * 3, "neck_hidden_sizes": [4] * 7, "aspp_out_channels": 4},
        1,
    ),
    "MobileViTV2": (
        {"width_multiplier": 0.125, "output_stride": 8, "aspp_out_channels": 4},
        1,
    ),
    "UperNet": ({"hidden_size": 4, "auxiliary_in_channels": 4, "auxiliary_channels": 4}, 1),
}


def segmenter(library, name, classes=5):
    settings = dict(MODELS[name][0], num_labels=classes)
    if name == "UperNet":
        settings["backbone_config"] = library.ConvNextConfig(**STAGES, out_indices=[1, 2, 3, 4])
    config = getattr(library, f"{name}Config")(**settings)
    return getattr(library, f"{name}ForSemanticSegmentation")(config).eval()


def batch(side=32):
    labels = torch.randint(5, (2, side, side))
    labels[0, :9] = 255
    return torch.randn(2, 3, 32, 32), labels


def with_head_gradients(model):
    """Those of the deep layers of a random network are mostly rounding."""

    def step(x, labels):
        outputs = model(x, labels=labels)
        (by_logits,) = torch.autograd.grad(outputs.loss, outputs.logits, retain_graph=True)
        last = torch.autograd.grad(outputs.loss, list(model.parameters())[-1])
        return outputs.loss.detach(), outputs.logits.detach(), by_logits.flatten(), last

    return step


@pytest.mark.parametrize("name", MODELS)
def test_the_loss(library, name):
    model, (x, labels) = segmenter(library, name), batch(99 if name == "DPT" else 32)
    check(with_head_gradients(model), x, labels, tolerance=1e-4)
    with poolgrad.install(libraries=True):
        assert our_ops(lambda: model(x, labels=labels))["resize_loss"] == MODELS[name][1]
        assert type(model(x, return_dict=False)[0]) is torch.Tensor


def test_other_losses_and_mistakes_are_the_librarys(library, monkeypatch):
    model, (x, labels) = segmenter(library, "Segformer"), batch()
    step = with_head_gradients(model)
    with torch.autocast("cpu"):
        check(step, x, labels, tolerance=0.05)
    check(with_head_gradients(segmenter(library, "Segformer", 1)), x, labels % 2, served=False)
    for wrong in (labels + 1, labels.int(), labels[:1], labels[:, None], torch.rand(2, 5, 32, 32)):
        raises(step, x, wrong)

    def own_loss(**_):
        return lambda scores, labels: scores.square().mean()

    with poolgrad.install(libraries=True):
        monkeypatch.setattr(f"{type(model).__module__}.CrossEntropyLoss", own_loss)
        check(step, x, labels, served=False)


def test_the_shared_loss_takes_the_number_of_items_and_lets_the_scores_be_overwritten(library):
    loss = importlib.import_module("transformers.loss.loss_utils").ForSemanticSegmentationLoss

    def step(scores, labels):
        scores = scores.clone()
        return loss(scores, labels, num_items_in_batch=7), scores.neg_()

    check(step, torch.randn(2, 5, 8, 8, requires_grad=True), batch()[1])


def test_an_export_stays_stock_and_compare_sees_the_loss(library):
    model, (x, labels) = segmenter(library, "Segformer"), batch()
    with poolgrad.install(libraries=True):
        code = torch.export.export(model, (x, labels)).graph_module.code
    assert "cross_entropy" in code
    assert "poolgrad" not in code
    report = poolgrad.compare(model, x, labels=labels, seconds=0)
    assert report.layers[-1].name == "(transformers.SegformerForSemanticSegmentation.forward)"
    assert report.layers[-1].poolgrad_saved_bytes < report.layers[-1].torch_saved_bytes / 2


@pytest.mark.parametrize("place", [place for place in _patch.PATCHES if "post_process" in place])
def test_the_post_processing(library, place):
    patch = _patch.PATCHES[place]
    processor = getattr(importlib.import_module(patch.module), patch.name.partition(".")[0])()
    scores, masks = torch.randn(2, 3, 5), torch.randn(2, 3, 6, 7)
    outputs = types.SimpleNamespace(
        logits=scores if "Detr" in place else masks,
        class_queries_logits=scores,
        masks_queries_logits=masks,
        pred_masks=masks,
    )
    process, sizes = processor.post_process_semantic_segmentation, [(13, 9), [np.int64(5), 20]]
    check(process, outputs, sizes)
    check(process, outputs, sizes, return_segmentation_scores=True, served=False)
    check(process, outputs, served=False)
    check(process, outputs, torch.tensor(sizes), served=None)
    raises(process, outputs, sizes[:1])
    raises(process, outputs, [(0, 3), (1, 2, 3)])
