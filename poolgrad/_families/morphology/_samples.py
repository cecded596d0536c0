"""Samples of morphology."""

import torch
from torch import Tensor

from poolgrad import losses, morphology
from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._samples import (
    FLOATS,
    IMAGE,
    LINE,
    TUNED,
    VOLUME,
    WIDE,
    Draw,
    FirstUse,
    Results,
    Sample,
    Timed,
    integers,
    quick,
    sliding,
)

_UNEVEN = [[1, 0, 1, 1], [0, 1, 0, 0]]


def _morph(draw: Draw, windows: list[int], last: bool) -> Results:
    x, kernel = draw(_geometry.input_sizes(windows), 0), _geometry.kernel_sizes(windows)
    on = torch.ones(kernel, dtype=torch.bool, device="cpu")
    on[0, 1] = False
    footprint = on.to(x.device)
    results = {"erosion": run_kernel("morph_values", x, footprint, None, windows, last, True, "")}
    if not x.is_floating_point():
        return results
    weight = draw((), -20, 20, shape=kernel, dtype=torch.promote_types(x.dtype, torch.float32))
    settings = (windows, last, False, "reflect")
    for name, addend in (("flat", None), ("weighted", weight)):
        values, code = run_kernel("morph", x, footprint, addend, *settings)
        results |= {f"{name} dilation": values, f"{name} code": code}
    return {**results, "sums": run_kernel("morph_tap_sums", x, code, windows, last, "reflect")}


def _skeleton(draw: Draw, windows: list[int], last: bool) -> Results:
    sizes = _geometry.input_sizes(windows)
    x, grad = draw(sizes, 0, 4), draw(sizes, -4, 4)
    x = (x.cpu() / 4).to(x.device)
    settings = (len(sizes), last, 2)
    return {
        "skeleton": run_kernel("skeleton", x, *settings),
        "gradient": run_kernel("skeleton_backward", grad, x, *settings),
    }


def _distance(draw: Draw, windows: list[int], last: bool) -> Results:
    sizes = _geometry.input_sizes(windows)
    x, spacing = draw(sizes, 0, 40, shape=(1, *sizes, 2)), [3.0, 1.0, 2.0][: len(sizes)]
    return {"distance": run_kernel("distance", x, spacing, last)}


def _constant(draw: Draw, windows: list[int], last: bool) -> Results:
    """Of more bytes than one launch takes."""
    values = draw((), shape=_geometry.input_sizes(windows))
    return {"copy": run_kernel("constant", values, values.cpu())}


def _weighted_closing(x: Tensor) -> Tensor:
    """The weights come from the input, so that they are differentiated with it."""
    weight = 0.37 * x.flatten(0, 1)[:1, :2, :4].sum(0).sin()
    return morphology.closing(x, _UNEVEN, weight=weight, padding_mode="reflect")


def _cldice(x: Tensor) -> Tensor:
    target = (0.7 * x.flip(-1)).sigmoid()
    return losses.cldice(x.sigmoid(), target, 1, reduction="none", spatial_dims=1)


_TIMED = Timed((4, 64, 64), 16)

SAMPLES = [
    Sample(
        "dilation",
        IMAGE,
        morphology.dilation,
        lambda x: (morphology.disk(2),),
        timed=_TIMED,
        first_use=[
            FirstUse("constant", _constant, sliding([1000], 1, 1), TUNED[:1]),
            FirstUse("footprint", _morph, sliding([4, 6], 7, 1, 3), (*FLOATS, torch.uint8)),
            FirstUse("wide footprint", _morph, sliding([2, 20], 19, 1, 9), TUNED[:1]),
            FirstUse("footprint on single rows", _morph, sliding([2, 1, 3], 7, 1, 3), TUNED[:1]),
        ],
    ),
    quick(
        "grey dilation",
        IMAGE,
        lambda x, footprint, weight: morphology.dilation(x, footprint, weight=weight),
        lambda x: (morphology.disk(2, device=x.device), integers(-8, 8, (5, 5), x) / 8),
        timed=_TIMED,
    ),
    quick("erosion", VOLUME, lambda x: morphology.erosion(x, morphology.ball(1))),
    quick("opening", IMAGE, lambda x: morphology.opening(x, morphology.cross())),
    Sample("weighted_closing", IMAGE, _weighted_closing),
    Sample(
        "soft_skeleton",
        VOLUME,
        lambda x: morphology.soft_skeleton(torch.sigmoid(2 * x), 2),
        first_use=[
            FirstUse("soft skeleton", _skeleton, sliding([3, 3, 4], 3, 1, 1), WIDE),
            FirstUse("soft skeleton of planes", _skeleton, sliding([8, 17], 3, 1, 1), TUNED[:1]),
        ],
    ),
    quick("2-D soft skeleton", IMAGE, lambda x: morphology.soft_skeleton(x / 8, 2), timed=_TIMED),
    Sample("cldice", LINE, _cldice),
    quick(
        "distance_transform",
        VOLUME,
        lambda x: morphology.distance_transform(x > -1.2, (2, 1, 3)).square().round().clamp(max=99),
        first_use=[
            FirstUse("distance", _distance, sliding([2, 9, 35], 1, 1), (torch.uint8, *FLOATS[::2])),
            FirstUse("distance on long lines", _distance, sliding([1025, 1], 1, 1), WIDE[1:]),
        ],
    ),
]
