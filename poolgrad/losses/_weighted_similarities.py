"""Structural similarity and local correlation, which are best at 1."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad._core import (
    _arguments,
    _borders,
    _geometry,
    _inputs,
    _primitives,
    _weighted,
    _weighted_portable,
    _weighted_similarity,
)
from poolgrad._core import _weighted_arguments as _given
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._geometry import Window
from poolgrad._core._notes import noted
from poolgrad._core._ops import wide
from poolgrad._core._weighted_arguments import Sigma
from poolgrad.functional._averages import avg_pool1d, avg_pool2d, avg_pool3d

_REDUCTIONS = ("mean", "sum", "sample", "none")
_CONVENTIONS = ("pytorch-msssim", "torchmetrics")
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003


def _images(caller: str, input: Tensor, target: Any) -> tuple[Tensor, Tensor]:
    images = _given.alike(caller, input, "target", target)
    _inputs.check_batch(caller, input)
    return images


def _constant(caller: str, formula: str, value: float) -> float:
    """Within what float32 can divide by."""
    if not 1e-30 <= value <= 1e30:
        raise ValueError(f"{caller}: {formula} must be from 1e-30 to 1e30; got {value}")
    return value


class _Comparison(NamedTuple):
    """How two images are compared, window by window."""

    caller: str
    rows: list[Tensor]
    window: Window
    mode: str
    constants: list[float]

    def of(self, input: Tensor, target: Tensor, measure: str, mean: bool) -> Tensor:
        """The value of each window, or their mean for each sample and channel."""
        settings = _given.settings(self.caller, input, self.window, self.mode)
        learned = any(_weighted.is_differentiated(row) for row in self.rows)
        if _inputs.has_kernels(input) and not learned:
            arguments = (torch.cat(self.rows), *settings, measure, self.constants, mean)
            values = _weighted_similarity.similarity(input, target, *arguments)
            return values.flatten(1) if mean else values

        def moments(*inputs: Tensor) -> tuple[Tensor, ...]:
            return _weighted_portable.moments(inputs, self.rows, self.window, self.mode)

        values = _weighted_portable.similarity_of(moments, input, target, measure, self.constants)
        return values.flatten(2).mean(2) if mean else values

    def reduced(self, input: Tensor, target: Tensor, measure: str, reduction: str) -> Tensor:
        values = self.of(input, target, measure, reduction != "none")
        if reduction != "sum":
            return _reduced(values, reduction)
        sizes = enumerate(input.shape[2:])
        return total(values) * math.prod([_geometry.output_size(self.window, *s) for s in sizes])


def total(values: Tensor) -> Tensor:
    """Torch adds a few numbers on one thread, and more in an order that depends on the threads."""
    native = _inputs.is_local(values) and _inputs.has_kernels(values)
    few = _arguments.surely(values.numel() < 4096)
    return _primitives.total(values) if native and not few else values.sum()


def _reduced(values: Tensor, reduction: str) -> Tensor:
    """Of a value for each sample and channel."""
    if reduction == "none":
        return values
    if reduction == "sample":
        return values.mean(1)
    return total(values) / values.numel() if reduction == "mean" else total(values)


def _structure(
    caller: str,
    input: Tensor,
    data_range: Any,
    kernel_size: Any,
    sigma: Any,
    padding: Any,
    padding_mode: Any,
    k1: Any,
    k2: Any,
    correction: Any = 0,
) -> _Comparison:
    rank, dtype = input.dim() - 2, wide(input.dtype)
    sizes = _given.odd_sizes(caller, kernel_size, rank)
    window = _geometry.parse_window(caller, rank, sizes, 1, padding, 1, False, ValueError)
    mode = _borders.parse(caller, padding_mode)
    extent, taps = _given.positive(caller, "data_range", data_range), math.prod(sizes)
    correction = _arguments.integer(caller, "correction", correction)
    if not 0 <= correction < taps:
        raise ValueError(f"{caller}: correction must be from 0 to {taps - 1}; got {correction}")
    constants = []
    for name, k in (("k1", k1), ("k2", k2)):
        root = _given.positive(caller, name, k) * extent
        constants.append(_constant(caller, f"({name} * data_range) ** 2", root * root))
    # Larger variances beside C2 are the same as a smaller C2.
    constants[1] *= (taps - correction) / taps
    if sigma is None:
        rows = _given.boxes(sizes, dtype, input.device)
    else:
        rows = _given.gaussians(sizes, _given.sigmas(caller, sigma, rank), dtype, input.device)
    return _Comparison(caller, rows, window, mode, constants)


@noted
def ssim(
    input: Tensor,
    target: Tensor,
    data_range: float = 1.0,
    kernel_size: Ints = 11,
    sigma: Sigma | None = 1.5,
    padding: Padding = "valid",
    padding_mode: str | None = None,
    reduction: str = "mean",
    *,
    k1: float = 0.01,
    k2: float = 0.03,
    correction: int = 0,
) -> Tensor:
    """The structural similarity of two `(N, C, ...)` tensors with 1 to 3 spatial axes; 1 is best.

    The defaults give pytorch-msssim's values. `padding="same"` gives fused-ssim's, and with
    `padding_mode="reflect"` torchmetrics' and kornia's. `sigma=None` is a box window, and
    `correction=1` takes sample variances, as scikit-image does by default.

    `reduction` is "mean" or "sum" over all windows, "sample" for the mean of each sample, or "none"
    for the map. The result is float32, or float64 for that.
    """
    caller = "ssim"
    arguments = (data_range, kernel_size, sigma, padding, padding_mode)
    if not _inputs.is_local(input):
        options = {"k1": k1, "k2": k2, "correction": correction}
        return _inputs.record_local_call(ssim, input, target, *arguments, reduction, **options)
    input, target = _images(caller, input, target)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    comparison = _structure(caller, input, *arguments, k1, k2, correction)
    return comparison.reduced(input, target, "ssim", reduction)


def _exponents(caller: str, weights: Any) -> list[float]:
    entries = _arguments.listed(weights)
    if not isinstance(entries, tuple | list) or not entries:
        raise ValueError(f"{caller}: weights must have a number for each scale; got {weights!r}")
    return [_given.positive(caller, "each of weights", entry) for entry in entries]


def check_settings(caller: str, settings: dict[str, Any]) -> None:
    """What can be told of a module's, without the images."""
    for name, value in settings.items():
        entries = _arguments.listed(value)
        count = max(len(entries), 1) if isinstance(entries, tuple | list) else 1
        if name in ("data_range", "k1", "k2", "eps"):
            _given.positive(caller, name, value)
        elif name == "kernel_size":
            _given.odd_sizes(caller, value, count)
        elif name == "sigma" and value is not None:
            _given.sigmas(caller, value, count)
        elif name == "weights":
            _exponents(caller, value)
        elif name == "padding_mode":
            _borders.parse(caller, value)
        elif name in ("reduction", "convention"):
            _arguments.word(
                caller, name, value, _REDUCTIONS if name == "reduction" else _CONVENTIONS
            )


def _check_scales(caller: str, shape: Sequence[int], windows: Sequence[Window], up: bool) -> None:
    for axis in range(len(shape) - 2):
        least = 1
        for scale, window in enumerate(windows):
            needed = max(window.kernel[axis] - window.low[axis] - window.high[axis], 1)
            least = max(least, (needed - up) * 2**scale + up)
        if shape[axis + 2] < least:
            raise RuntimeError(
                f"{caller}: {len(windows)} scales with kernel_size={tuple(windows[0].kernel)} need "
                f"at least {least} along axis {axis + 2}; got input of shape {tuple(shape)}. Give "
                "fewer weights, or a smaller kernel_size."
            )


def _halved(x: Tensor, up: bool) -> Tensor:
    """An odd axis gains a zero at its start, or else loses its last cell."""
    pool = (avg_pool1d, avg_pool2d, avg_pool3d)[x.dim() - 3]
    return pool(x.to(wide(x.dtype)), 2, 2, "same_lower" if up else 0)


def _power(values: Tensor, exponent: float) -> Tensor:
    """Of the positive part, with a slope of 0 and not NaN where that is 0."""
    gone = values <= 0
    return values.masked_fill(gone, 1).pow(exponent).masked_fill(gone, 0)


@noted
def ms_ssim(
    input: Tensor,
    target: Tensor,
    data_range: float = 1.0,
    kernel_size: Ints = 11,
    sigma: Sigma | None = 1.5,
    padding: Padding = "valid",
    padding_mode: str | None = None,
    reduction: str = "mean",
    *,
    weights: Sequence[float] = SCALE_WEIGHTS,
    k1: float = 0.01,
    k2: float = 0.03,
    convention: str = "pytorch-msssim",
) -> Tensor:
    """Multi-scale `ssim`, with one positive exponent in `weights` for each scale; 1 is best.

    A scale whose similarity is negative counts as 0. `reduction="none"` gives `(N, C)`. The
    `convention` "torchmetrics" drops the last cell of an odd axis, pads only the last scale, and
    averages the channels at each scale, so that "none" gives `(N, 1)`.
    """
    caller = "ms_ssim"
    arguments = (data_range, kernel_size, sigma, padding, padding_mode)
    if not _inputs.is_local(input):
        options = {"weights": weights, "k1": k1, "k2": k2, "convention": convention}
        return _inputs.record_local_call(ms_ssim, input, target, *arguments, reduction, **options)
    input, target = _images(caller, input, target)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    usual = _arguments.word(caller, "convention", convention, _CONVENTIONS) == _CONVENTIONS[0]
    exponents = _exponents(caller, weights)
    last = _structure(caller, input, *arguments, k1, k2)
    finer = last if usual else last._replace(window=_borders.unpadded(last.window))
    scales = [*[finer] * (len(exponents) - 1), last]
    if not torch.jit.is_tracing():
        _check_scales(caller, input.shape, [scale.window for scale in scales], usual)

    terms = []
    for i, (scale, exponent) in enumerate(zip(scales, exponents, strict=True)):
        if i > 0:
            input, target = _halved(input, usual), _halved(target, usual)
        values = scale.of(input, target, "ssim" if i + 1 == len(scales) else "contrast", True)
        terms.append(_power(values if usual else values.mean(1, keepdim=True), exponent))
    return _reduced(math.prod(terms[1:], start=terms[0]), reduction)


@noted
def lncc(
    input: Tensor,
    target: Tensor,
    kernel_size: Ints = 9,
    eps: float = 1e-5,
    reduction: str = "mean",
    *,
    padding: Padding = "same",
    padding_mode: str | None = None,
) -> Tensor:
    """The squared correlation of two `(N, C, ...)` tensors in box windows; 1 is best.

    It is minus MONAI's `LocalNormalizedCrossCorrelationLoss`. As there, padding is zeros, and a
    window's sum of squared deviations counts as at least `eps`. A flat window gives 0. `reduction`
    and the result's dtype are as for `ssim`.
    """
    caller = "lncc"
    if not _inputs.is_local(input):
        options = {"padding": padding, "padding_mode": padding_mode}
        return _inputs.record_local_call(
            lncc, input, target, kernel_size, eps, reduction, **options
        )
    input, target = _images(caller, input, target)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    sizes = _given.odd_sizes(caller, kernel_size, input.dim() - 2)
    window = _geometry.parse_window(caller, len(sizes), sizes, 1, padding, 1, False, ValueError)
    least = _given.positive(caller, "eps", eps) / math.prod(sizes)
    constants = [_constant(caller, "eps over the window's size", least)]
    rows = _given.boxes(sizes, wide(input.dtype), input.device)
    comparison = _Comparison(caller, rows, window, _borders.parse(caller, padding_mode), constants)
    return comparison.reduced(input, target, "lncc", reduction)
