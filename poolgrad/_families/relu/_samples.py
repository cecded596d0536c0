"""Samples of the ReLU that saves bits."""

import torch

from poolgrad._core._native import run_kernel
from poolgrad._core._samples import FLOATS, IMAGE, Draw, FirstUse, Results, Timed, quick
from poolgrad._families.relu._function import relu


def _relu(draw: Draw, _: list[int], in_place: bool) -> Results:
    """It has no layout, so that flag picks the op. The last elements do not fill a byte."""
    x, grad = draw([], shape=(4203,)), draw([], shape=(4203,))
    if in_place:
        bits = run_kernel("relu_pack_in_place", x)
    else:
        x, bits = run_kernel("relu_pack", x)
    return {"forward": x, "bits": bits, "backward": run_kernel("relu_unpack", grad, bits)}


SAMPLES = [
    quick(
        "ReLU with bits",
        IMAGE,
        lambda x: relu(x, False),
        torchs=torch.relu,
        timed=Timed((64, 56, 56)),
        first_use=[FirstUse("ReLU", _relu, [], FLOATS)],
    ),
    quick("ReLU in place", (2, 3, 5, 7), lambda x: relu(x * 1, True)),
]
