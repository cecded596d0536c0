"""Writes the files of the second release: each family's modules and programs. See `stored.py`.

Some of these calls mean something else today, or are refused. That is why they are here.
"""

from pathlib import Path

import torch
from stored import outcome, without_paths, write_signatures
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import poolgrad
import poolgrad.functional as P
from poolgrad import losses, morphology

torch.manual_seed(0)
X, Y = [x.clone().requires_grad_() for x in torch.rand(2, 2, 2, 7, 9)]
LINES = tuple(x.clone().requires_grad_() for x in torch.rand(2, 2, 2, 12))
VOLUMES = tuple(torch.rand(2, 1, 1, 5, 5, 6))
BYTES = tuple(torch.randint(256, (2, 1, 1, 7, 9), dtype=torch.uint8))
NARROW = tuple(torch.randint(256, (2, 1, 16, 16, 3), dtype=torch.uint8))  # as if channels-last
ROWS = torch.randn(2, 6, 3, requires_grad=True)
MASK = torch.tensor([[1, 1, 0, 1, 0, 0], [0, 1, 1, 1, 1, 1]]).bool()
INDEX = torch.tensor([2, 0, 0, 3, 2, 2])
BOXES = torch.tensor([[0, 0.5, 1, 6, 5], [1, 2, 0, 8.5, 6]])
LABELS = torch.randint(2, (2, 12, 15))
CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]


def pyramid(height, width, strides):
    """The arguments of `MultiScaleRoIAlign`, for an image that is padded to a multiple of 32."""
    sides = [-(-side // 32) * 32 for side in (height, width)]
    maps = {str(s): torch.randn(1, 1, sides[0] // s, sides[1] // s) for s in strides}
    return maps, [torch.tensor([[1.0, 1, 9, 8], [0, 0, width, height]])], [(height, width)]


def used(module, inputs):
    module(*inputs)
    return module


def modules():
    """Each module, and the inputs of some calls."""
    pairs, padded, plain = (
        [(X, Y), LINES, VOLUMES],
        pyramid(10, 200, (4, 8)),
        pyramid(60, 64, (4, 8)),
    )
    similar, same = [*pairs, BYTES, (BYTES[0], BYTES[1].float()), NARROW], {"padding": "same"}
    images, weight = [(X,), NARROW[:1]], nn.Parameter(torch.randn(3, 3) / 9)
    return {
        "WeightedPool": (
            poolgrad.WeightedPool([[1, 2], [-1, 1]], (2, 1), "same"),
            [(X,), (NARROW[0].half(),)],
        ),
        "LocalMoments": (poolgrad.LocalMoments([[1, 2, 1], [1, 1]], "same"), [(X, Y), (X,)]),
        "LocalMoments, narrow": (poolgrad.LocalMoments([[1] * 15, [1] * 3]), [NARROW]),
        "GaussianBlur": (poolgrad.GaussianBlur(3), images),
        "GaussianBlur, two sigmas": (poolgrad.GaussianBlur(5, (0.1, 2.0)), [(X,)]),
        "GaussianBlur, three sigmas": (poolgrad.GaussianBlur(3, (0.5, 1, 2)), [VOLUMES[:1]]),
        "GaussianBlur, learned": (poolgrad.GaussianBlur(3, nn.Parameter(torch.rand(2))), [(X,)]),
        "GaussianBlur, one axis": (poolgrad.GaussianBlur([5], [2.0]), [(X,), LINES[:1]]),
        "GaussianBlur, no mode": (poolgrad.GaussianBlur(3, 1.0, None), [(X,)]),
        "SSIMLoss": (losses.SSIMLoss(kernel_size=3), similar),
        "SSIMLoss, same": (losses.SSIMLoss(kernel_size=5, **same, reduction="sum"), pairs),
        "MSSSIMLoss": (
            losses.MSSSIMLoss(kernel_size=3, **same, weights=(0.4, 0.6)),
            [tuple(torch.maximum(x, pair[0]).detach() for x in pair) for pair in similar],
        ),
        "LNCCLoss": (losses.LNCCLoss(5), similar),
        "LNCCLoss, reflected": (losses.LNCCLoss(3, padding_mode="reflect"), pairs),
        "Dilation": (morphology.Dilation(morphology.disk(1)), images),
        "Erosion": (morphology.Erosion([1, 0, 1], padding_mode="zeros"), images),
        "Opening": (morphology.Opening(CROSS, weight=weight), [(X,)]),
        "Closing": (morphology.Closing(morphology.ball(1), padding_mode="reflect"), [VOLUMES[:1]]),
        "SoftSkeleton": (morphology.SoftSkeleton(2), [(X,), LINES[:1], (NARROW[0] > 99,)]),
        "ClDiceLoss": (losses.ClDiceLoss(2), [*pairs, tuple(x > 99 for x in NARROW)]),
        "MedianPool1d": (poolgrad.MedianPool1d(4, 2, return_indices=True), [LINES[:1]]),
        "MedianPool2d": (poolgrad.MedianPool2d(3, 1, "same", padding_mode="reflect"), images),
        "QuantilePool1d": (poolgrad.QuantilePool1d(torch.tensor(0.7), 11), [LINES[:1]]),
        "QuantilePool2d": (poolgrad.QuantilePool2d(0.3, stride=1, footprint=CROSS), images),
        "QuantilePool3d": (poolgrad.QuantilePool3d(0.8, 2), [VOLUMES[:1]]),
        "MaskedPool": (poolgrad.MaskedPool("mean"), [(ROWS, MASK), (ROWS, MASK.float())]),
        "SegmentPool": (poolgrad.SegmentPool("max", 1), [(ROWS, INDEX)]),
        "SegmentPool, integers": (poolgrad.SegmentPool("sum"), [(BYTES[0][0, 0, :6], INDEX)]),
        "LinearMaxPool": (poolgrad.LinearMaxPool(3, 4), [(ROWS, MASK), (ROWS,)]),
        "RoIAlign": (poolgrad.RoIAlign(2, 1.0, -1, True), [(X, BOXES)]),
        "RoIPool": (poolgrad.RoIPool((2, 3), 0.5), [(X, BOXES)]),
        "DeformConv2d": (poolgrad.DeformConv2d(2, 2, 2, 3), [(X, torch.randn(2, 8, 2, 3))]),
        "MultiScaleRoIAlign": (poolgrad.MultiScaleRoIAlign(["4", "8"], 2, 2), [plain]),
        "MultiScaleRoIAlign, used": (
            used(poolgrad.MultiScaleRoIAlign(["4", "8"], 2, 2), padded),
            [padded],
        ),
        "InterpolateCrossEntropyLoss": (
            losses.InterpolateCrossEntropyLoss("bilinear", False, torch.tensor([1.0, 3.0])),
            [(X, LABELS)],
        ),
    }


def weighted(x, y):
    return (
        P.weighted_pool(x, ([1, 2, 1], [-1, 1]), 2, 1),
        P.gaussian_blur(x, 3, (0.5, 2.0), None),
        P.local_moments(x, y, weights=([1, 2, 1], [1, 1]), padding="same")[4],
        losses.ssim(x, y, kernel_size=3),
        losses.lncc(x, y, 5),
    )


def morphs(x, y):
    return morphology.erosion(x, CROSS, padding_mode="reflect"), losses.cldice(x, y, 2)


def ranks(x):
    quantiles = P.quantile_pool2d(x, 0.3, stride=2, footprint=CROSS)
    return quantiles, *P.median_pool2d(x, 3, 2, 1, return_indices=True, padding_mode="zeros")


def segments(rows, mask, index):
    return (
        P.masked_pool(rows, mask, "max"),
        P.segment_pool(rows, "mean", index=index, size=5, dim=1),
        P.linear_max_pool(rows, rows[0, :2].cos(), mask=mask),
    )


def integer_segments(rows, index):
    return tuple(P.segment_pool(rows, kind, index=index, size=4) for kind in ("sum", "mean"))


def regions(x, boxes, offset):
    deformed = P.deform_conv2d(x, offset, x[:, :, :2, :2].cos(), stride=3)
    return P.roi_align(x, boxes, 2), P.roi_pool(x, boxes, 2), deformed


def resize(x, labels):
    return (
        P.interpolate_cross_entropy(x, labels, "bilinear"),
        P.interpolate_argmax(x, (9, 10), "bilinear", dtype=torch.uint8),
        P.interpolate_threshold(x, (9, 10), 0.5, "bilinear"),
    )


def losses_and_gradients(x, y, labels):
    """Its graph holds the ops of the backward."""
    x = x.detach().requires_grad_()
    fused = P.interpolate_cross_entropy(x, labels, "bilinear", label_smoothing=0.1)
    others = losses.lncc(x, y, 3) + losses.cldice(x, y, 1)
    return fused.detach(), torch.autograd.grad(fused, x)[0], torch.autograd.grad(others, x)[0]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def programs():
    """Each function, and its inputs."""
    constants = (X.detach(), Y.detach(), LABELS)
    graph = make_fx(losses_and_gradients)(*constants)
    return {
        "weighted": (weighted, (X, Y)),
        "morphology": (morphs, (X, Y)),
        "ranks": (ranks, (X,)),
        "segments": (segments, (ROWS, MASK, INDEX)),
        "integer_segments": (integer_segments, (BYTES[0][0, 0, :6].clone(), INDEX)),
        "regions": (regions, (X, BOXES, torch.randn(2, 8, 2, 3))),
        "resize": (resize, (X, LABELS)),
        "backward": (graph, constants),
    }


def main(folder):
    folder.mkdir()
    cases, calls = modules(), {}
    torch.save({name: module for name, (module, _) in cases.items()}, folder / "modules.pt")
    for name, (module, inputs) in cases.items():
        calls[name] = [(given, outcome(module, given)) for given in inputs]
    for name, (function, inputs) in programs().items():
        program = without_paths(torch.export.export(Calling(function), inputs))
        program.example_inputs = None
        torch.export.save(program, folder / f"{name}.pt2")
        calls[f"{name}.pt2"] = [(inputs, outcome(program.module(), inputs))]
    torch.save(calls, folder / "calls.pt")
    write_signatures(folder)


if __name__ == "__main__":
    main(Path(__file__).with_name("7b31966"))
