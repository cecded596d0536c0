"""Structural similarity and local correlation, which are best at 1."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad._core import _arguments, _axes, _borders, _geometry, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._derivatives import is_differentiated
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._core._shapes import wide
from poolgrad._families.pools import _primitives
from poolgrad._families.pools._primitives import FEW, total
from poolgrad._families.weighted import _given, _portable, _similarity_ops
from poolgrad._families.weighted._given import Sigma

__all__ = ["lncc", "ms_ssim", "ssim"]

_REDUCTIONS = ("mean", "sum", "sample", "none")
_CONVENTIONS = ("pytorch-msssim", "torchmetrics")
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003


def _images(
    caller: str, input: Tensor, target: Any, spatial_dims: Any
) -> tuple[Tensor, Tensor, int]:
    """Both images as `(N, C, ...)` in one dtype, and how many leading axes had to be added."""
    input, target = _given.alike(caller, input, "target", target)
    missing = _axes.missing_from_batch(caller, input, spatial_dims)
    return _axes.with_leading(input, missing), _axes.with_leading(target, missing), missing


def _unbatched(result: Tensor, reduction: str, missing: int) -> Tensor:
    count = missing if reduction == "none" else min(missing, 1) if reduction == "sample" else 0
    return _axes.without_leading(result, count)


def _range_of(dtype: torch.dtype) -> int | None:
    """The default `data_range` for a dtype, or None if it has none."""
    if dtype.is_floating_point or dtype == torch.bool:
        return 1
    return None if dtype.is_signed else torch.iinfo(dtype).max


def _data_range(caller: str, given: Any, first: torch.dtype, second: torch.dtype) -> Any:
    if torch.bool not in (first, second) and first.is_floating_point != second.is_floating_point:
        raise TypeError(
            f"{caller}: input and target must both be floating-point or both be integers, since "
            f"those are seldom on one scale; got {first} and {second}. Convert one, as with "
            "image / 255"
        )
    if given is None and (_range_of(first) is None or _range_of(first) != _range_of(second)):
        raise ValueError(
            f"{caller}: data_range must be given for input of {first} and target of {second}; got "
            "None. It is the span of the values that an image can hold, such as 4095 for 12 bits"
        )
    return _range_of(first) if given is None else given


def _constant(caller: str, formula: str, value: float) -> float:
    """Checks that float32 can safely divide by the value."""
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
        """The value of each window, or their mean for each sample and channel, with axes of one."""
        settings = _given.settings(self.caller, input, self.window, self.mode)
        learned = any(is_differentiated(row) for row in self.rows)
        if _inputs.has_kernels(input) and not learned:
            arguments = (torch.cat(self.rows), *settings, measure, self.constants, mean)
            return _similarity_ops.similarity(input, target, *arguments)

        def moments(*inputs: Tensor) -> tuple[Tensor, ...]:
            return _portable.moments(inputs, self.rows, self.window, self.mode)

        constants: list[Any] = self.constants
        if measure == "lncc" and self.mode == "inside":  # A clipped window has fewer cells.
            ones = self.rows[0].new_ones(input.shape[2:])
            constants = [constants[0] / _portable.pool(ones, self.rows, self.window, "")]
        values = _portable.similarity_of(moments, input, target, measure, constants)
        return values.mean(list(range(2, values.dim())), keepdim=True) if mean else values

    def reduced(self, input: Tensor, target: Tensor, measure: str, reduction: str) -> Tensor:
        values = self.of(input, target, measure, reduction != "none")
        if reduction != "sum":
            return _reduced(values, reduction)
        sizes = enumerate(input.shape[2:])
        return total(values) * math.prod([_geometry.output_size(self.window, *s) for s in sizes])


def _reduced(values: Tensor, reduction: str) -> Tensor:
    """Applies the reduction to `(N, C)` values."""
    if reduction == "none":
        return values
    if reduction == "sample":
        return values.flatten(1).mean(1)
    if reduction == "sum":
        return total(values)
    few = _arguments.surely(values.numel() < FEW)
    return values.mean() if few else total(values) / values.numel()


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
        rows = _given.gaussians(sizes, _given.sigmas(caller, sigma, rank), dtype, input)
    return _Comparison(caller, rows, window, mode, constants)


@plan_cached
def ssim(
    input: Tensor,
    target: Tensor,
    data_range: float | None = None,
    kernel_size: Ints = 11,
    sigma: Sigma | None = 1.5,
    padding: Padding = "valid",
    padding_mode: str | None = None,
    reduction: str = "mean",
    *,
    k1: float = 0.01,
    k2: float = 0.03,
    correction: int = 0,
    spatial_dims: int | None = None,
) -> Tensor:
    """The structural similarity (SSIM) of two images, from -1 to 1. 1 is best.

    The defaults give pytorch-msssim's values. `padding="same"` gives fused-ssim's, and with
    `padding_mode="reflect"` those of torchmetrics and kornia. Both images get gradients. For a loss
    to minimise, use `SSIMLoss`.

    Args:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions.
        target: A tensor of the same shape. Both must be floats, or both integers; bools go with
            either.
        data_range: The span of the possible values. By default it is 1 for floats and bools, and
            the dtype's range for unsigned integers. Signed integers need it.
        kernel_size: The window's odd size: one int, or one per axis.
        sigma: The Gaussian window's standard deviation, or None for a box window.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.
        reduction: `"mean"` or `"sum"` over all windows, `"sample"` for the mean of each sample, or
            `"none"`.
        k1: `(k1 * data_range) ** 2` is added to the terms that compare means.
        k2: `(k2 * data_range) ** 2` is added to the terms that compare variances.
        correction: 1 for sample variances, as in scikit-image; 0 for population variances.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Returns:
        A scalar; `(N,)` with `reduction="sample"`; or `(N, C, *spatial_out)` with `"none"`. It
        lacks `N` and `C` if the input does. It is float32, or float64 if an input is float64 or has
        integers of 32 bits or more.

    Example:
        >>> from poolgrad.losses import ssim
        >>> x = torch.linspace(0, 1, 256).view(1, 1, 16, 16)
        >>> ssim(x, x), ssim(x / 2, x)
        (tensor(1.), tensor(0.6521))
    """
    caller = "ssim"
    arguments = (data_range, kernel_size, sigma, padding, padding_mode)
    if not _inputs.is_local(input):
        options = {"k1": k1, "k2": k2, "correction": correction}
        return _inputs.record_local_call(
            ssim, input, target, *arguments, reduction, **options, spatial_dims=spatial_dims
        )
    x, y, missing = _images(caller, input, target, spatial_dims)
    extent = _data_range(caller, data_range, input.dtype, target.dtype)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    comparison = _structure(caller, x, extent, *arguments[1:], k1, k2, correction)
    return _unbatched(comparison.reduced(x, y, "ssim", reduction), reduction, missing)


def _exponents(caller: str, weights: Any) -> list[float]:
    entries = _arguments.listed(weights)
    if not isinstance(entries, tuple | list) or not entries:
        raise ValueError(f"{caller}: weights must have a number for each scale; got {weights!r}")
    return [_given.positive(caller, "each of weights", entry) for entry in entries]


def check_settings(caller: str, settings: dict[str, Any]) -> None:
    """Checks a module's settings, as far as that is possible without the images."""
    for name, value in settings.items():
        entries = _arguments.listed(value)
        count = max(len(entries), 1) if isinstance(entries, tuple | list) else 1
        if name in ("k1", "k2", "eps") or (name == "data_range" and value is not None):
            _given.positive(caller, name, value)
        elif name == "kernel_size":
            _given.odd_sizes(caller, value, count)
        elif name == "sigma" and value is not None:
            _given.sigmas(caller, value, count)
        elif name == "spatial_dims":
            _axes.parse(caller, value)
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
    window = _geometry.parse_window(
        "ms_ssim", x.dim() - 2, 2, 2, "same_lower" if up else 0, 1, False
    )
    return _primitives.average("ms_ssim", x.to(wide(x.dtype)), window, True, None)


def _power(values: Tensor, exponent: float) -> Tensor:
    """The power of the positive part. Where that is 0, the gradient is 0 and not NaN."""
    gone = values <= 0
    return values.masked_fill(gone, 1).pow(exponent).masked_fill(gone, 0)


@plan_cached
def ms_ssim(
    input: Tensor,
    target: Tensor,
    data_range: float | None = None,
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
    spatial_dims: int | None = None,
) -> Tensor:
    """The multi-scale structural similarity (MS-SSIM) of two images, from 0 to 1. 1 is best.

    A scale whose similarity is negative makes the result 0. Both images get gradients. For a loss
    to minimise, use `MSSSIMLoss`.

    Args:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions. The default settings need at
            least 161 pixels along each.
        target: A tensor of the same shape. Both must be floats, or both integers; bools go with
            either.
        data_range: The span of the possible values. By default it is 1 for floats and bools, and
            the dtype's range for unsigned integers. Signed integers need it.
        kernel_size: The window's odd size: one int, or one per axis.
        sigma: The Gaussian window's standard deviation, or None for a box window.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.
        reduction: `"mean"` or `"sum"` over samples and channels, `"sample"` for the mean of each
            sample, or `"none"`.
        weights: A positive exponent for each scale, the finest first. Each scale halves the images.
        k1: `(k1 * data_range) ** 2` is added to the terms that compare means.
        k2: `(k2 * data_range) ** 2` is added to the terms that compare variances.
        convention: `"pytorch-msssim"`, or `"torchmetrics"`, which drops the last pixel of an odd
            axis, pads only the last scale, and averages the channels at each scale.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Returns:
        A scalar; `(N,)` with `reduction="sample"`; or `(N, C)` with `"none"`, which is `(N, 1)` in
        the `"torchmetrics"` convention. It is float32, or float64 if an input is float64 or has
        integers of 32 bits or more.

    Example:
        >>> from poolgrad.losses import ms_ssim
        >>> x = torch.linspace(0, 1, 256).view(1, 1, 16, 16)
        >>> round(ms_ssim(x / 2, x, kernel_size=3, weights=(0.5, 0.5)).item(), 3)
        0.742
    """
    caller = "ms_ssim"
    arguments = (data_range, kernel_size, sigma, padding, padding_mode)
    if not _inputs.is_local(input):
        options = {"weights": weights, "k1": k1, "k2": k2, "convention": convention}
        return _inputs.record_local_call(
            ms_ssim, input, target, *arguments, reduction, **options, spatial_dims=spatial_dims
        )
    x, y, missing = _images(caller, input, target, spatial_dims)
    extent = _data_range(caller, data_range, input.dtype, target.dtype)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    usual = _arguments.word(caller, "convention", convention, _CONVENTIONS) == _CONVENTIONS[0]
    exponents = _exponents(caller, weights)
    last = _structure(caller, x, extent, *arguments[1:], k1, k2)
    finer = last if usual else last._replace(window=_borders.unpadded(last.window))
    scales = [*[finer] * (len(exponents) - 1), last]
    if not torch.jit.is_tracing():
        _check_scales(caller, x.shape, [scale.window for scale in scales], usual)

    terms = []
    for i, (scale, exponent) in enumerate(zip(scales, exponents, strict=True)):
        if i > 0:
            x, y = _halved(x, usual), _halved(y, usual)
        values = scale.of(x, y, "ssim" if i + 1 == len(scales) else "contrast", True).flatten(1)
        terms.append(_power(values if usual else values.mean(1, keepdim=True), exponent))
    return _unbatched(_reduced(math.prod(terms[1:], start=terms[0]), reduction), reduction, missing)


@plan_cached
def lncc(
    input: Tensor,
    target: Tensor,
    kernel_size: Ints = 9,
    eps: float = 1e-5,
    reduction: str = "mean",
    *,
    padding: Padding = "same",
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> Tensor:
    """The local normalised cross-correlation of two images, squared, from 0 to 1. 1 is best.

    A flat window gives 0. With `padding_mode="zeros"`, the result is MONAI's
    `LocalNormalizedCrossCorrelationLoss` negated. For a loss to minimise, use `LNCCLoss`.

    Args:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions.
        target: A tensor of the same shape. Both get gradients.
        kernel_size: The box window's odd size: one int, or one per axis.
        eps: The least that a window's sum of squared deviations counts as.
        reduction: `"mean"` or `"sum"` over all windows, `"sample"` for the mean of each sample, or
            `"none"`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Returns:
        A scalar; `(N,)` with `reduction="sample"`; or `(N, C, *spatial_out)` with `"none"`. It is
        float32, or float64 if an input is float64 or has integers of 32 bits or more.

    Example:
        >>> from poolgrad.losses import lncc
        >>> x = torch.linspace(0, 1, 256).view(1, 1, 16, 16)
        >>> round(lncc(x, 5 - 2 * x).item(), 4)  # Brightness and contrast do not matter.
        1.0
    """
    caller = "lncc"
    if not _inputs.is_local(input):
        options = {"padding": padding, "padding_mode": padding_mode}
        return _inputs.record_local_call(
            lncc, input, target, kernel_size, eps, reduction, **options, spatial_dims=spatial_dims
        )
    input, target, missing = _images(caller, input, target, spatial_dims)
    reduction = _arguments.word(caller, "reduction", reduction, _REDUCTIONS)
    sizes = _given.odd_sizes(caller, kernel_size, input.dim() - 2)
    window = _geometry.parse_window(caller, len(sizes), sizes, 1, padding, 1, False, ValueError)
    least = _given.positive(caller, "eps", eps) / math.prod(sizes)
    constants = [_constant(caller, "eps over the window's size", least)]
    rows = _given.boxes(sizes, wide(input.dtype), input.device)
    mode = _given.mode_of_statistics(caller, window, padding_mode)
    values = _Comparison(caller, rows, window, mode, constants).reduced(
        input, target, "lncc", reduction
    )
    return _unbatched(values, reduction, missing)
