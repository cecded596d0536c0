"""The ReLU that saves bits."""

import torch

from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import TUNED, Draw, Family, Results


def _relu(draw: Draw, _: list[int], in_place: bool) -> Results:
    """It has no layout, so that flag picks the op. The last elements do not fill a byte."""
    x, grad = draw([], shape=(4203,)), draw([], shape=(4203,))
    if in_place:
        bits = run_kernel("relu_pack_in_place", x)
    else:
        x, bits = run_kernel("relu_pack", x)
    return {"forward": x, "bits": bits, "backward": run_kernel("relu_unpack", grad, bits)}


FAMILIES: list[Family] = [("ReLU", _relu, [], (*TUNED, torch.float64))]
