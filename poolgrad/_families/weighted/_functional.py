"""Weighted windows and local statistics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _axes, _borders, _geometry, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._constants import beside
from poolgrad._core._derivatives import is_differentiated
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._core._shapes import wide
from poolgrad._families.weighted import _given, _moments_ops, _ops, _portable
from poolgrad._families.weighted._given import Sigma, Weights

__all__ = ["gaussian_blur", "local_moments", "weighted_pool"]


def pool(caller: str, input: Tensor, rows: Sequence[Tensor], window: Window, mode: str) -> Tensor:
    """A row of two axes has weights for each sample along the input's first axis."""
    windows, last, _ = _given.settings(caller, input, window, mode)
    if _inputs.has_kernels(input):
        last = last and input.dim() >= len(rows) + rows[0].dim()  # Samples are not channels.
        return _ops.pool(input, torch.cat(list(rows), -1), windows, last, mode, False)
    pooled = _portable.pool(input, rows, window, mode)
    return (pooled if input.is_floating_point() else pooled.round()).to(input.dtype)


def window_of(
    caller: str, rows: Sequence[Tensor], stride: Any, padding: Any, dilation: Any
) -> Window:
    kernel = [_given.length(row) for row in rows]
    return _geometry.parse_window(
        caller, len(rows), kernel, stride, padding, dilation, False, ValueError, "weights"
    )


@plan_cached
def weighted_pool(
    input: Tensor,
    weights: Weights,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    *,
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> Tensor:
    """Takes a weighted sum of each window, with one row of weights for each spatial dimension.

    This is a depthwise convolution whose kernel is the outer product of the rows. As in `F.conv2d`,
    the kernel is not flipped.

    Args:
        input: `(..., *spatial)`, with a spatial dimension for each row of `weights`. Floats.
        weights: One 1-D tensor or list for each of the 1 to 3 spatial dimensions. They are not
            normalised, and get gradients. A square list of lists could be a 2-D kernel, and is
            refused.
        stride: The step between windows: one int, or one per axis.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Returns:
        `(..., *spatial_out)`, in the input's dtype. The sizes are those of a convolution.

    Example:
        >>> from poolgrad.functional import weighted_pool
        >>> ramp = torch.arange(4.0).expand(3, 4)
        >>> weighted_pool(ramp, (torch.tensor([1, 2, 1]), torch.tensor([-1, 0, 1])))  # Sobel
        tensor([[8., 8.]])
    """
    caller = "weighted_pool"
    if not _inputs.is_local(input):
        arguments = (weights, stride, padding, dilation)
        return _inputs.record_local_call(
            weighted_pool, input, *arguments, padding_mode=padding_mode, spatial_dims=spatial_dims
        )
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    dtype = wide(input.dtype)
    rows = [beside(row.to(dtype), input) for row in _given.rows_of(caller, weights, dtype, "cpu")]
    _axes.check_window(caller, input, len(rows), spatial_dims)
    window = window_of(caller, rows, stride, padding, dilation)
    return pool(caller, input, rows, window, _borders.parse(caller, padding_mode))


def _check_sigmas_have_sizes(caller: str, kernel_size: Any, sigma: Any) -> None:
    """Refuses several sigmas with one size, unless they are two equal numbers."""
    if not _given.has_axes(sigma) or len(sigma) < 2:
        return
    numbers = not isinstance(sigma, Tensor) and not any(isinstance(s, Tensor) for s in sigma)
    if not (numbers and len(sigma) == 2 and sigma[0] == sigma[1]):
        raise ValueError(
            f"{caller}: a sigma for each axis needs a kernel_size for each axis; got "
            f"kernel_size={kernel_size!r} and sigma={sigma!r}. For one sigma along each axis, give "
            "as many sizes. For a random sigma from a range, as in torchvision's transform, draw "
            "one and pass it: sigma=random.uniform(low, high)"
        )


def parse_gaussian(
    caller: str, kernel_size: Any, sigma: Any, spatial_dims: Any
) -> tuple[list[int], list[float | Tensor]]:
    """The kernel size and the sigma for each axis."""
    sizes = _arguments.listed(kernel_size)
    rank = _axes.parse(caller, spatial_dims)
    if rank is None:
        rank = len(sizes) if isinstance(sizes, tuple | list) else 2
    if not 1 <= rank <= 3:
        raise ValueError(f"{caller}: kernel_size must be for 1 to 3 axes; got {kernel_size!r}")
    if _given.is_per_sample(sigma := _given.as_table(caller, sigma)):
        return _given.odd_sizes(caller, sizes, rank), _given.sigmas_of_samples(caller, sigma, rank)
    if not isinstance(sizes, tuple | list) or len(sizes) == 1:
        _check_sigmas_have_sizes(caller, kernel_size, sigma)
    sizes = _given.odd_sizes(caller, sizes, rank)
    if sigma is None:
        return sizes, [0.15 * size + 0.35 for size in sizes]
    return sizes, _given.sigmas(caller, sigma, rank)


def _blurred(caller: str, x: Tensor, rows: Sequence[Tensor], window: Window, mode: str) -> Tensor:
    if mode:
        return pool(caller, x, rows, window, mode)
    # The weights of the elements inside are to add up to 1.
    lead = [x.shape[0], *[1] * (x.dim() - len(rows) - 1)] if rows[0].dim() == 2 else []
    ones = torch.ones([*lead, *x.shape[-len(rows) :]], dtype=rows[0].dtype, device=x.device)
    sums, shares = [pool(caller, t, rows, window, "zeros") for t in (x.to(ones.dtype), ones)]
    means = sums / shares
    return (means if x.is_floating_point() else means.round()).to(x.dtype)


def _for_samples(caller: str, x: Tensor, rows: Sequence[Tensor]) -> list[Tensor]:
    """Rows with weights for each sample. If they have one for all, that one."""
    if _arguments.surely(rows[0].shape[0] == 1):
        return [row.squeeze(0) for row in rows]
    if x.dim() <= len(rows) or (
        _inputs.differ(x.shape[:1], rows[0].shape[:1]) and _inputs.differ(rows[0].shape[:1], [1])
    ):
        raise ValueError(
            f"{caller}: sigma must have a row for each sample along the first axis of input, or "
            f"one for all; got {rows[0].shape[0]} rows for input of shape {tuple(x.shape)}"
        )
    return [row.expand(x.shape[0], -1) for row in rows]


@plan_cached
def gaussian_blur(
    input: Tensor,
    kernel_size: Ints,
    sigma: Sigma | None = None,
    padding_mode: str | None = "reflect",
    *,
    spatial_dims: int | None = None,
) -> Tensor:
    """Blurs a signal, an image or a volume with a Gaussian filter.

    On images, it gives the values of torchvision's `gaussian_blur`.

    Args:
        input: `(..., *spatial)`, with 1 to 3 spatial dimensions. Floats or integers.
        kernel_size: Odd sizes: one int, or one per axis in the tensor's order, such as
            `(height, width)`. torchvision has the width first.
        sigma: The standard deviation: one number, or one per axis if `kernel_size` has one per
            axis. By default it is torchvision's, `0.15 * kernel_size + 0.35`. A tensor gets a
            gradient. A tensor of shape `(N, axes)` gives each sample its own, as in kornia.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: The number of last axes to blur; by default `len(kernel_size)`, or 2 for an
            int. An input that looks channels-last, such as `(H, W, 3)`, is refused without it.

    Returns:
        A tensor of the input's shape and dtype. Integers are rounded to the nearest.

    Example:
        >>> from poolgrad.functional import gaussian_blur
        >>> x = torch.zeros(3, 3)
        >>> x[1, 1] = 1
        >>> gaussian_blur(x, 3, sigma=1.0, padding_mode="zeros")
        tensor([[0.0751, 0.1238, 0.0751],
                [0.1238, 0.2042, 0.1238],
                [0.0751, 0.1238, 0.0751]])
    """
    caller = "gaussian_blur"
    if not _inputs.is_local(input):
        arguments = (kernel_size, sigma, padding_mode)
        return _inputs.record_local_call(
            gaussian_blur, input, *arguments, spatial_dims=spatial_dims
        )
    sizes, widths = parse_gaussian(caller, kernel_size, sigma, spatial_dims)
    if len(sizes) == 1 and input.dim() >= 4 and spatial_dims is None:
        raise ValueError(
            f"{caller}: a kernel_size with one entry is ambiguous for input of shape "
            f"{tuple(input.shape)}; got {kernel_size!r}. Pass spatial_dims=2 to blur images, as "
            "torchvision does, or spatial_dims=1 to blur only along the last axis"
        )
    _axes.check_window(caller, input, len(sizes), spatial_dims)
    if input.dtype == torch.bool:
        _inputs.check_dtype(caller, "input", input.dtype)
    x, window = _given.in_floats(caller, "input", input), _given.centred(sizes)
    mode = _borders.parse(caller, padding_mode)
    rows = _given.gaussians(sizes, widths, wide(x.dtype), x)
    rows = _for_samples(caller, x, rows) if rows[0].dim() == 2 else rows
    if input.is_floating_point():
        return _blurred(caller, x, rows, window, mode)
    blurred = _blurred(caller, x, [row.detach() for row in rows], window, mode)
    if x.dtype == input.dtype:
        return blurred
    most = torch.iinfo(
        input.dtype
    ).max  # As a double, the largest of 64 bits would be one too large.
    return blurred.round().clamp(max=float(most - (most >> 53))).to(input.dtype)


def _normalised(caller: str, row: Tensor) -> Tensor:
    shares = row / row.sum()
    if not _inputs.can_read(row):
        return shares.where(row >= 0, torch.nan)
    if not (row.min() >= 0 and shares.max() > 0):
        raise ValueError(
            f"{caller}: weights must be finite, none negative and not all zero; "
            f"got weights from {float(row.detach().min()):g} to {float(row.detach().max()):g}"
        )
    return shares


@plan_cached
def local_moments(
    input: Tensor,
    other: Tensor | None = None,
    *,
    weights: Weights,
    padding: Padding = 0,
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> tuple[Tensor, ...]:
    """Computes each window's weighted mean and variance, and for two inputs their covariance.

    A variance is never negative, is exactly 0 where the window is flat, and loses no digits to a
    large mean.

    Args:
        input: `(..., *spatial)`, with a spatial dimension for each row of `weights`.
        other: An optional second tensor of the same shape.
        weights: One 1-D tensor or list for each of the 1 to 3 spatial dimensions. Each is divided
            by its sum, and no weight may be negative.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Returns:
        `(mean, variance)`, or with `other`,
        `(mean, other_mean, variance, other_variance, covariance)`. Each is `(..., *spatial_out)`,
        with the sizes of a convolution at stride 1. They are float32, or float64 if an input is
        float64 or has integers of 32 bits or more.

    Example:
        >>> from poolgrad.functional import local_moments
        >>> local_moments(torch.tensor([1.0, 3.0, 3.0, 7.0]), weights=[1, 1])
        (tensor([2., 3., 5.]), tensor([1., 0., 4.]))
    """
    caller = "local_moments"
    if not _inputs.is_local(input):
        options = {"weights": weights, "padding": padding, "padding_mode": padding_mode}
        return _inputs.record_local_call(
            local_moments, input, other, **options, spatial_dims=spatial_dims
        )
    inputs: Sequence[Tensor] = (
        [_given.in_floats(caller, "input", input)]
        if other is None
        else _given.alike(caller, input, "other", other)
    )
    dtype = wide(inputs[0].dtype)
    rows = _given.rows_of(caller, weights, dtype, "cpu")
    rows = [beside(_normalised(caller, row.to(dtype)), input) for row in rows]
    _axes.check_window(caller, input, len(rows), spatial_dims)
    window = window_of(caller, rows, 1, padding, 1)
    mode = _given.mode_of_statistics(caller, window, padding_mode)
    settings = _given.settings(caller, input, window, mode)
    if not _inputs.has_kernels(input) or any(is_differentiated(row) for row in rows):
        return _portable.moments(inputs, rows, window, mode)
    op = _moments_ops.variance if other is None else _moments_ops.covariance
    return op(*inputs, torch.cat(rows), *settings)
