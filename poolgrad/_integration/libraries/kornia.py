"""kornia's median, separable filters, morphology and SSIM.

Its Gaussian and box blurs are patched where they have checked their arguments and made their
weights. Its openings, closings and the like are made of the dilation and the erosion.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from poolgrad import functional, losses, morphology
from poolgrad._families.weighted import _functional as _weighted
from poolgrad._integration.libraries import _checks
from poolgrad._integration.libraries._patch import Replacement

_BORDERS = {"constant": "zeros", **{word: word for word in ("reflect", "replicate", "circular")}}


def _why_not_images(input: Tensor, dtypes: Any, autocast: bool = False) -> str:
    reason = _checks.why_not_dtype(input, dtypes, autocast) or _checks.why_not_size(input)
    return reason or (_checks.why_not_layout(input) if input.dim() == 4 else _checks.UNUSUAL)


@Replacement("kornia.filters.median:median_blur", "047b9534d3")
def _median(input: Tensor, kernel_size: Any, border_type: Any) -> Any:
    sizes, mode = _checks.per_axis(kernel_size, 2), _BORDERS.get(str(border_type).lower())
    if reason := _checks.why_not_dtype(input, (*_checks.FLOATS, torch.uint8)):
        return reason
    if input.dim() != 4 or not _checks.are_sizes(sizes, 2) or max(sizes) == 1 or mode is None:
        return _checks.UNUSUAL

    def median(x: Tensor) -> Tensor:
        return functional.median_pool2d(x, sizes, 1, "same", padding_mode=mode, spatial_dims=2)

    input = input.contiguous()
    if not input.is_floating_point():
        return _checks.contiguous(median(input).float())
    if input.is_cpu and input.detach().sum(dtype=torch.float32).isfinite():
        return _checks.contiguous(median(input))
    # A window with an infinity gives NaN too, and no such window has a gradient.
    result = median(input + input.detach() * 0)
    return _checks.contiguous(result.masked_fill(result.isnan(), torch.nan))


@Replacement("kornia.filters.filter:filter2d_separable", "abfa80f8c6")
def _separable(
    input: Tensor,
    across: Any,
    down: Any,
    border: Any,
    normalized: Any = False,
    padding: Any = "same",
) -> Any:
    """Each of the kernels has one row, or a row for each sample."""
    if reason := _why_not_images(input, _checks.FLOAT32):
        return reason
    if not input.is_cpu:
        return "on a GPU, two convolutions are as fast"
    mode, padding = _BORDERS.get(str(border).lower()), str(padding).lower()
    fit = all(isinstance(k, Tensor) and k.dim() == 2 and k.is_cpu for k in (across, down))
    if not fit or mode is None or padding not in ("same", "valid") or normalized:
        return _checks.UNUSUAL
    if len(across) != len(down) or len(down) not in (1, len(input)):
        return _checks.UNUSUAL
    if _checks.is_recorded(across, down):
        return "it is as fast where the weights are learned"
    rows = [k.to(input.dtype).squeeze(0) for k in (down, across)]
    window = _weighted.window_of("filter2d_separable", (down[0], across[0]), 1, padding, 1)
    result = _weighted.pool("filter2d_separable", input.contiguous(), rows, window, mode)
    return _checks.contiguous(result)


Replacement("kornia.filters.gaussian:_gaussian_blur2d_cpu", "94b07ef595")(_separable)


@Replacement("kornia.filters.blur:_box_blur_pool", "12b67755cb")
def _box(input: Tensor, kernel_size: Any, border_type: Any, separable: Any) -> Any:
    sizes = _checks.per_axis(kernel_size, 2)
    if len(sizes) != 2 or not all(type(n) is int and n > 0 for n in sizes):
        return _checks.UNUSUAL
    down, across = [input.new_full((1, size), 1 / size) for size in sizes]
    return _separable(input, across, down, border_type)


def _morph(operator: Any, input: Tensor, kernel: Any, weight: Any, *settings: Any) -> Any:
    origin, border, border_value, _, engine = settings
    if reason := _why_not_images(input, _checks.FLOATS, autocast=True):
        return reason
    if (
        not isinstance(kernel, Tensor)
        or kernel.dim() != 2
        or engine not in ("auto", "unfold", "shift")
    ):
        return _checks.UNUSUAL
    addend = kernel if weight is None else weight
    if (
        torch.promote_types(addend.dtype, input.dtype) != input.dtype
        or addend.shape != kernel.shape
    ):
        return _checks.UNUSUAL
    if {kernel.device, addend.device} != {input.device} or not (
        weight is None or weight.is_floating_point()
    ):
        return _checks.UNUSUAL
    radii = [size // 2 for size in kernel.shape]
    fits = border not in ("reflect", "circular") or all(map(int.__lt__, radii, input.shape[2:]))
    known = border == "geodesic" or (
        border in _BORDERS and (border != "constant" or border_value == 0)
    )
    if not fits or not known or (origin is not None and list(origin) != radii):
        return "poolgrad has no such border or origin"

    recorded = _checks.is_recorded(input, weight)
    unfolds = engine == "unfold" or (
        engine == "auto" and (input.is_cuda or input.dtype == torch.float32)
    )
    if recorded and not unfolds:
        return "the library shares the gradient among tied pixels"
    marks = kernel != 0
    # Ours refuses an empty footprint, and on a GPU, that is an assertion.
    empty = None if input.is_cpu else ~marks.any()
    operands = [input, marks if empty is None else marks | empty, weight]
    if recorded:  # Of tied pixels, kornia picks the first by columns, and we do by rows.
        operands = [None if tensor is None else tensor.mT for tensor in operands]
    options = {"weight": operands[2], "padding_mode": _BORDERS.get(border), "spatial_dims": 2}
    result = operator(operands[0].contiguous(), operands[1], **options)
    result = _checks.contiguous(result.mT if recorded else result)
    if empty is None:
        return result
    return result.masked_fill(empty, torch.inf if operator is morphology.erosion else -torch.inf)


Replacement("kornia.morphology.morphology:dilation", "dfb87993c7")(
    functools.partial(_morph, morphology.dilation)
)
Replacement("kornia.morphology.morphology:erosion", "66010ee3ec")(
    functools.partial(_morph, morphology.erosion)
)


@Replacement("kornia.metrics.ssim:ssim", "d47e85111d")
def _ssim(first: Tensor, second: Tensor, size: Any, max_val: Any, eps: Any, padding: Any) -> Any:
    if reason := _checks.why_not_pair(first, second, [2], autocast=True):
        return reason
    if not _checks.are_sizes([size], 1) or not isinstance(max_val, float):
        return _checks.UNUSUAL
    if str(padding).lower() not in ("same", "valid") or not isinstance(eps, int | float):
        return _checks.UNUSUAL
    # kornia adds eps to a denominator of at least C1 * C2. Its variances round by more.
    if not 0 <= eps <= 1.2e-5 * (0.01 * 0.03 * max_val**2) ** 2:
        return "eps is too large to leave out"
    settings = (max_val, size, 1.5, str(padding).lower(), "reflect", "none")
    return _checks.why_not_layout(first, second) or _checks.contiguous(
        losses.ssim(first.contiguous(), second.contiguous(), *settings, spatial_dims=2)
    )
