"""An exported program serves other sizes than its example's, and counts of zero."""

import io

import pytest
import torch

import poolgrad
import poolgrad.functional as P

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore")]

WEIGHT = torch.randn(4, 3, 3, 2, generator=torch.Generator().manual_seed(0))


def images(count, height, width):
    return {"x": torch.randn(count, 3, height, width)}


def some_images(count, height, width):
    """For compositions of torch's ops, which export takes to have more than one element."""
    return images(count + 2, height, width)


def labelled(count, height, width):
    target = torch.randint(3, (count, 2 * height + 1, 3 * width))
    return {**images(count, height, width), "target": target}


def deformed(count, height, width):
    shape = (count, 6, height, width + 1)
    offset = 2 * torch.randn(count, 12, *shape[2:])
    return {**images(count, height, width), "offset": offset, "taps": torch.rand(shape)}


def boxed(count, height, width):
    """The boxes of the example go to both levels, and a single one leaves a level with none."""
    corners = torch.rand(count, 1) * 4 + torch.tensor([0, 1, 5, 6])
    corners[1::2, 2:] *= 4
    coarse = torch.randn(1, 3, (height + 1) // 2, (width + 1) // 2)
    return {**images(1, height, width), "coarse": coarse, "corners": corners}


def masks(count, height, width):
    return {"masks": torch.randn(1, count, height, width)}


def tokens(count, height, width):
    """There may be no samples, and no rows."""
    count, rows = (height, 0) if count == 1 else (count, width)
    return {"tokens": torch.randn(count, rows, 3), "mask": (torch.rand(count, rows) < 0.6).float()}


def nodes(count, height, width):
    rows = height * count
    index = torch.randint(width, (rows,))
    offsets = torch.searchsorted(index.sort().values, torch.arange(width * (count > 0) + 1))
    offsets = offsets[[0, -1]] if count == 1 else offsets
    return {"nodes": torch.randn(rows, 3), "index": index, "offsets": offsets}


# The axes of each input whose sizes change.
AXES = {
    "x": (0, 2, 3),
    "target": (0, 1, 2),
    "offset": (0, 2, 3),
    "taps": (0, 2, 3),
    "coarse": (2, 3),
    "corners": (0,),
    "masks": (1, 2, 3),
    "tokens": (0, 1),
    "mask": (0, 1),
    "nodes": (0,),
    "index": (0,),
    "offsets": (0,),
}


def _unpooled(x):
    values, indices = P.max_pool2d(x, 3, 2, 1, return_indices=True)
    return indices, P.scatter_indices(values, indices, x.shape[2:]), P.gather_indices(x, indices)


def _pyramid(x, coarse, corners):
    pyramid = poolgrad.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=32)
    return pyramid({"a": x, "b": coarse}, [corners], [(4 * x.shape[2], 4 * x.shape[3])])


CASES = {
    "extremes": (
        images,
        lambda x: (
            P.max_pool2d(x, 3, 2, "same"),
            P.min_pool2d(x, 2, 2, ceil_mode=True),
            P.max_pool2d(x, 2, 3, ((0, 1), (2, 0)), 2, True),
            P.max_pool2d(x, 3, 2, 1, padding_mode="reflect"),
        ),
    ),
    "averages": (
        images,
        lambda x: (
            P.avg_pool2d(x, 3, 2, "same", count_include_pad=False),
            P.avg_pool2d(x, 3, 2, 1, True),
            P.sum_pool2d(x, 2, 3, dilation=2, ceil_mode=True),
            P.avg_pool2d(x, 3, 2, "same_lower", padding_mode="replicate"),
            P.lp_pool2d(x, 2, 3, 2),
            P.blur_pool2d(x, 4),
        ),
    ),
    "indices": (images, _unpooled),
    "global": (images, lambda x: (P.adaptive_avg_pool2d(x, 1), P.adaptive_max_pool2d(x, 1))),
    "windows": (
        images,
        lambda x: (
            P.reduce_window(x, "max", (1, 2, 3, 1), (1, 1, 2, 1), "same"),
            P.reduce_window(x, "mean", (1, 1, 2, 3), (1, 1, 2, 2), "same"),
        ),
    ),
    "composed windows": (
        some_images,
        lambda x: (
            P.reduce_window(x, "prod", (1, 1, 2, 2), (1, 1, 1, 2), "same"),
            P.reduce_window(x, torch.amax, (1, 1, 2, 3), 1, "same", init=-9),
            P.reduce_window(
                x, "sum", (1, 1, 3, 2), 1, (0, 0, (-1, 2), 1), base_dilation=(1, 1, 2, 1)
            ),
        ),
    ),
    "resize": (
        images,
        lambda x: (
            P.interpolate(x, scale_factor=2),
            P.interpolate(x, (9, 31), mode="bilinear"),
            P.interpolate(x, (2 * x.shape[2] + 1, x.shape[3]), mode="bicubic", align_corners=True),
            P.interpolate(x, scale_factor=2, mode=("nearest", "linear")),
            P.interpolate(x, scale_factor=2, mode=("cubic", "nearest")),
            P.interpolate((x * 9).long(), scale_factor=2),
        ),
    ),
    "scores": (
        labelled,
        lambda x, target: (
            P.interpolate_argmax(x, target.shape[1:], "bilinear"),
            P.interpolate_threshold(x, (9, 31), 0.5, "bilinear"),
            P.interpolate_cross_entropy(x, target, "bilinear", reduction="sum"),
        ),
    ),
    "masks": (
        masks,
        lambda masks: (
            P.interpolate(masks, (9, 31), mode="bilinear"),
            P.interpolate(masks > 0, scale_factor=2),
            P.interpolate_threshold(masks, (9, 31), 0.5, "bilinear"),
        ),
    ),
    "masked": (
        tokens,
        lambda tokens, mask: (
            P.masked_pool(tokens, mask, "max"),
            P.masked_pool(tokens, mask, "mean"),
            P.linear_max_pool(tokens, WEIGHT[..., 0, 0], mask=mask),
        ),
    ),
    "segments": (
        nodes,
        lambda nodes, index, offsets: (
            P.segment_pool(nodes, "min", index=index),
            P.segment_pool(nodes, "mean", index=index, size=30),
            P.segment_pool(nodes, "max", offsets=offsets),
            P.segment_pool(nodes, "sum", offsets=offsets),
        ),
    ),
    "boxes": (
        boxed,
        lambda x, coarse, corners: (
            P.roi_align(x, [corners], 2, 0.25),
            P.roi_align(coarse, [corners], (1, 3), 0.125, 2, True),
            P.roi_pool(x, [corners], 2, 0.25),
        ),
    ),
    "pyramid": (boxed, lambda *inputs: (_pyramid(*inputs),)),
    "deformable": (
        deformed,
        lambda x, offset, taps: (P.deform_conv2d(x, offset, WEIGHT, padding=1, mask=taps),),
    ),
}


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _axes(example):
    return [[a for a in AXES[name] if x.shape[a] > 1] for name, x in example.items()]


def _shapes(example):
    return (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in _axes(example)),)


def by_export(model, example):
    return torch.export.export(
        model, (*example.values(),), dynamic_shapes=_shapes(example)
    ).module()


def by_trace(model, example):
    return torch.jit.trace(model, (*example.values(),), check_trace=False)


def _session(stored, names):
    session = pytest.importorskip("onnxruntime").InferenceSession(stored)
    used = {input.name for input in session.get_inputs()}

    def run(*inputs):
        feed = {name: x.numpy() for name, x in zip(names, inputs, strict=True) if name in used}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    return run


def by_onnx_trace(model, example):
    file, names = io.BytesIO(), list(example)
    axes = {
        name: {axis: f"{name}{axis}" for axis in own}
        for name, own in zip(names, _axes(example), strict=True)
    }
    inputs = (*example.values(),)
    torch.onnx.export(model, inputs, file, input_names=names, dynamic_axes=axes, dynamo=False)
    return _session(file.getvalue(), names)


def by_onnx_dynamo(model, example):
    options = {"input_names": list(example), "dynamic_shapes": _shapes(example), "verbose": False}
    program = torch.onnx.export(model, (*example.values(),), **options)
    return _session(program.model_proto.SerializeToString(), list(example))


# What cannot be empty, through no fault of the program. On an empty batch, onnxruntime's loss
# fails, as does a Reshape into which its optimiser has put a -1. Torch's resize needs a channel.
NEVER_EMPTY = [
    ("scores", by_onnx_trace),
    ("scores", by_onnx_dynamo),
    ("indices", by_onnx_trace),
    ("deformable", by_onnx_trace),
    ("masks", by_trace),
]
SLOW = [(name, by_onnx_dynamo) for name in ("extremes", "averages", "boxes", "deformable")]
EXPORTS = [
    pytest.param(name, way, marks=[pytest.mark.slow] if (name, way) in SLOW else [])
    for name in CASES
    for way in (by_export, by_trace, by_onnx_trace, by_onnx_dynamo)
]


@pytest.mark.parametrize(("name", "way"), EXPORTS)
def test_other_sizes_and_nothing_to_pool(name, way):
    draw, function = CASES[name]
    model = Calling(function).eval()
    program = way(model, draw(4, 12, 14))
    for sizes in [(3, 17, 21), (1, 9, 8), (2 if (name, way) in NEVER_EMPTY else 0, 10, 11)]:
        inputs = draw(*sizes).values()
        expected = model(*inputs)
        with torch.jit.optimized_execution(False):
            results = program(*inputs)
        torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
