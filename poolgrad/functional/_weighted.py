"""Weighted windows and local statistics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import (
    _arguments,
    _borders,
    _geometry,
    _inputs,
    _weighted,
    _weighted_moments,
    _weighted_portable,
)
from poolgrad._core import _weighted_arguments as _given
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._geometry import Window
from poolgrad._core._notes import noted
from poolgrad._core._ops import wide
from poolgrad._core._weighted_arguments import Sigma, Weights


def _pool(input: Tensor, rows: Sequence[Tensor], window: Window, settings: Sequence[Any]) -> Tensor:
    if _inputs.has_kernels(input):
        return _weighted.pool(input, torch.cat(list(rows)), *settings, False)
    pooled = _weighted_portable.pool(input, rows, window, settings[2])
    return (pooled if input.is_floating_point() else pooled.round()).to(input.dtype)


def _window(
    caller: str, input: Tensor, rows: Sequence[Tensor], stride: Any, padding: Any, dilation: Any
) -> Window:
    _given.check_axes(caller, input, len(rows))
    kernel = [_given.length(row) for row in rows]
    return _geometry.parse_window(
        caller, len(rows), kernel, stride, padding, dilation, False, ValueError, "weights"
    )


@noted
def weighted_pool(
    input: Tensor,
    weights: Weights,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    *,
    padding_mode: str | None = None,
) -> Tensor:
    """Correlates each of the last 1 to 3 axes with its own 1-D tensor of `weights`.

    That is a depthwise convolution with their outer product. The weights are used as they are, and
    get gradients. Without a `padding_mode`, padding adds nothing.
    """
    caller = "weighted_pool"
    if not _inputs.is_local(input):
        arguments = (weights, stride, padding, dilation)
        return _inputs.record_local_call(
            weighted_pool, input, *arguments, padding_mode=padding_mode
        )
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    dtype = wide(input.dtype)
    rows = [row.to(input.device, dtype) for row in _given.rows_of(caller, weights, dtype)]
    window = _window(caller, input, rows, stride, padding, dilation)
    settings = _given.settings(caller, input, window, _borders.parse(caller, padding_mode))
    return _pool(input, rows, window, settings)


def parse_gaussian(
    caller: str, kernel_size: Any, sigma: Any
) -> tuple[list[int], list[float | Tensor]]:
    """The size and the width for each axis."""
    sizes = _arguments.listed(kernel_size)
    if isinstance(sizes, tuple | list):
        rank = len(sizes)
    else:
        rank = max(len(sigma), 2) if _given.has_axes(sigma) else 2
    if not 1 <= rank <= 3:
        raise ValueError(
            f"{caller}: kernel_size and sigma must be for 1 to 3 axes; "
            f"got {kernel_size!r} and {sigma!r}"
        )
    sizes = _given.odd_sizes(caller, sizes, rank)
    if sigma is None:
        return sizes, [0.15 * size + 0.35 for size in sizes]
    return sizes, _given.sigmas(caller, sigma, rank)


@noted
def gaussian_blur(
    input: Tensor,
    kernel_size: Ints,
    sigma: Sigma | None = None,
    padding_mode: str | None = "reflect",
) -> Tensor:
    """Torchvision's blur, on the last 1 to 3 axes, whose sizes it keeps.

    `kernel_size` is odd. A tuple has an entry for each axis, in the order of the tensor's, where
    torchvision's has the width first; an int means two axes. `sigma` is by default torchvision's,
    and as a tensor gets a gradient. Integers are rounded.
    """
    caller = "gaussian_blur"
    if not _inputs.is_local(input):
        return _inputs.record_local_call(gaussian_blur, input, kernel_size, sigma, padding_mode)
    sizes, widths = parse_gaussian(caller, kernel_size, sigma)
    _given.check_axes(caller, input, len(sizes))
    if input.dtype == torch.bool:
        _inputs.check_dtype(caller, "input", input.dtype)
    x, window = _given.in_floats(caller, "input", input), _given.centred(sizes)
    settings = _given.settings(caller, x, window, _borders.parse(caller, padding_mode))
    rows = _given.gaussians(sizes, widths, wide(x.dtype), x.device)
    if input.is_floating_point():
        return _pool(x, rows, window, settings)
    blurred = _pool(x, [row.detach() for row in rows], window, settings)
    if x.dtype == input.dtype:
        return blurred
    most = torch.iinfo(
        input.dtype
    ).max  # As a double, the largest of 64 bits would be one too large.
    return blurred.round().clamp(max=float(most - (most >> 53))).to(input.dtype)


def _normalised(caller: str, row: Tensor) -> Tensor:
    shares = row / row.sum()
    if not _given.can_read(row):
        return shares.where(row >= 0, torch.nan)
    if not (row.min() >= 0 and shares.max() > 0):
        raise ValueError(
            f"{caller}: weights must be finite, none negative and not all zero; "
            f"got weights from {float(row.detach().min()):g} to {float(row.detach().max()):g}"
        )
    return shares


@noted
def local_moments(
    input: Tensor,
    other: Tensor | None = None,
    *,
    weights: Weights,
    padding: Padding = 0,
    padding_mode: str | None = None,
) -> tuple[Tensor, ...]:
    """Each window's `(mean, variance)`. With `other`: both means, both variances, the covariance.

    `weights` is a 1-D tensor for each of the last 1 to 3 axes, and is divided by its sum. Results
    are in float32, or float64 for that. A variance is never negative, is 0 where the window is
    flat, and loses no digits to a large mean. Without a `padding_mode`, padding counts as zeros.
    """
    caller = "local_moments"
    if not _inputs.is_local(input):
        options = {"weights": weights, "padding": padding, "padding_mode": padding_mode}
        return _inputs.record_local_call(local_moments, input, other, **options)
    inputs: Sequence[Tensor] = (
        [_given.in_floats(caller, "input", input)]
        if other is None
        else _given.alike(caller, input, "other", other)
    )
    dtype, mode = wide(inputs[0].dtype), _borders.parse(caller, padding_mode)
    rows = _given.rows_of(caller, weights, dtype)
    rows = [_normalised(caller, row.to(dtype)).to(input.device) for row in rows]
    window = _window(caller, input, rows, 1, padding, 1)
    settings = _given.settings(caller, input, window, mode)
    if not _inputs.has_kernels(input) or any(_weighted.is_differentiated(row) for row in rows):
        return _weighted_portable.moments(inputs, rows, window, mode)
    op = _weighted_moments.variance if other is None else _weighted_moments.covariance
    return op(*inputs, torch.cat(rows), *settings)
