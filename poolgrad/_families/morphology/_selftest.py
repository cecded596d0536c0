"""Morphology."""

import torch

from poolgrad._core import _geometry
from poolgrad._core._native import run_kernel
from poolgrad._core._selftest.case import CPU, TUNED, Draw, Family, Results, sliding


def _morph(draw: Draw, windows: list[int], last: bool) -> Results:
    x, kernel = draw(_geometry.input_sizes(windows), 0), _geometry.kernel_sizes(windows)
    on = torch.ones(kernel, dtype=torch.bool, device=CPU)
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


def _constant(draw: Draw, windows: list[int], last: bool) -> Results:
    """Of more bytes than one launch takes."""
    values = draw((), shape=_geometry.input_sizes(windows))
    return {"copy": run_kernel("constant", values, values.cpu())}


FAMILIES: list[Family] = [
    ("constant", _constant, sliding([1000], 1, 1, 0), (torch.float32,)),
    ("footprint", _morph, sliding([4, 6], 7, 1, 3), (*TUNED, torch.float64, torch.uint8)),
    ("soft skeleton", _skeleton, sliding([3, 3, 4], 3, 1, 1), (torch.float32, torch.float64)),
]
