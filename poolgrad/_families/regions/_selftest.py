"""RoIAlign and RoIPool."""

import torch

from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import CPU, LEADING, TUNED, Draw, Family, Results, resized

# They overlap, and leave the map. Their bins have 1, 2 or 4 samples a side, so sums are exact.
_BOXES = [[1, 0, 1, 4, 5], [0, -2, 1, 6, 3], [1, 1.5, 2, 3.5, 10]]


def _boxes(draw: Draw, windows: list[int], last: bool) -> Results:
    x, grad = draw([6, 6], -8, 8), draw([2, 2], -8, 8, shape=(len(_BOXES), 2, 2, LEADING[1]))
    wide = torch.promote_types(x.dtype, torch.float32)
    boxes = torch.tensor(_BOXES, dtype=wide, device=CPU).to(x.device)
    settings = ([LEADING[0], 6, 6, 2, 2], last, 1.0)
    maxima, code = run_kernel("roi_pool", x, boxes, *settings)
    return {
        "means": run_kernel("roi_align", x, boxes, *settings, 0, True),
        "means' gradient": run_kernel("roi_align_transposed", grad, boxes, *settings, 0, True),
        "maxima": maxima,
        "gather": run_kernel("roi_gather", x, boxes, code, *settings),
        "maxima's gradient": run_kernel("roi_scatter", grad, boxes, code, *settings),
    }


FAMILIES: list[Family] = [("boxes", _boxes, resized(6, 2), (*TUNED, torch.float64))]
