"""Pooling over boxes, and deformable convolution, with torchvision's signatures."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _inputs
from poolgrad._core._arguments import Ints
from poolgrad._core._plans import plan_cached
from poolgrad._core._shapes import wide
from poolgrad._core._views import flatten, unflatten
from poolgrad._families.pools import _primitives
from poolgrad._families.regions import _deform, _deform_ops, _ops, _portable

__all__ = ["deform_conv2d", "roi_align", "roi_pool"]

Boxes = Tensor | Sequence[Tensor]

_MOST_SAMPLES = 4096


def check_maps(caller: str, input: Tensor) -> None:
    _inputs.check_local(caller, "input", input)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    if input.dim() != 4 or (
        not torch.jit.is_tracing() and any(_arguments.holds(n == 0) for n in input.shape[2:])
    ):
        raise RuntimeError(
            f"{caller}: input must be (N, C, H, W), with H and W above 0; "
            f"got shape {tuple(input.shape)}"
        )


def _check_boxes(caller: str, name: str, boxes: Any, columns: int, input: Tensor) -> None:
    _inputs.check_beside(caller, name, boxes, input)
    if boxes.dim() != 2 or _inputs.differ(boxes.shape[1:], [columns]):
        raise RuntimeError(
            f"{caller}: boxes must be a (K, 5) tensor of (image, x1, y1, x2, y2), or a list with "
            f"an (L, 4) tensor for each image; got {name} of shape {tuple(boxes.shape)}"
        )
    if boxes.is_complex() or boxes.dtype == torch.bool:
        raise TypeError(f"{caller}: {name} must hold real numbers; got {boxes.dtype}")


def box_rows(caller: str, boxes: Boxes, input: Tensor) -> Tensor:
    """The boxes as `(K, 5)` in float32 or float64. bfloat16 could number only 256 images."""
    dtype = wide(input.dtype)
    if not isinstance(boxes, list | tuple):
        _check_boxes(caller, "boxes", boxes, 5, input)
        return boxes.detach().to(dtype)  # type: ignore[union-attr]
    rows = [] if boxes else [input.new_zeros((0, 5), dtype=dtype)]
    for image, corners in enumerate(boxes):
        _check_boxes(caller, f"boxes[{image}]", corners, 4, input)
        rows.append(F.pad(corners.detach().to(dtype), (1, 0), value=image))
    return torch.cat(rows)


def _parse(
    caller: str, input: Tensor, boxes: Boxes, output_size: Ints, spatial_scale: float
) -> tuple[Tensor, list[int], float]:
    check_maps(caller, input)
    bins = _arguments.positives(caller, "output_size", output_size, 2, RuntimeError)
    for name, sides in (("output_size", bins), ("a map of input", input.shape[2:])):
        if _arguments.surely(sides[0] * sides[1] > _portable.LIMIT):
            raise RuntimeError(f"{caller}: {name} may have up to 2**30 pixels; got {tuple(sides)}")
    scale = _arguments.real(caller, "spatial_scale", spatial_scale)
    if not abs(scale) < math.inf:
        raise ValueError(f"{caller}: spatial_scale must be finite; got {scale}")
    return box_rows(caller, boxes, input), bins, scale


def _layout(input: Tensor, bins: list[int]) -> tuple[list[int], bool]:
    return [input.shape[0], *input.shape[2:], *bins], _primitives.is_channels_last(input, 2)


def _in_format_of(input: Tensor, result: Tensor) -> Tensor:
    if torch.jit.is_tracing() or not _primitives.is_channels_last(input, 2):
        return result.contiguous()
    return result.movedim(1, -1).contiguous().movedim(-1, 1)  # vmap takes no memory format.


@plan_cached
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cuts each box into bins, and averages bilinear samples in each bin, as in Mask R-CNN.

    The signature is that of `torchvision.ops.roi_align`.

    Args:
        input: `(N, C, H, W)` feature maps, of floats.
        boxes: `(K, 5)` rows of `(image, x1, y1, x2, y2)`, or a list with an `(L, 4)` tensor of
            corners for each image. They get no gradient.
        output_size: The number of bins, `(H_out, W_out)`, or one int for both.
        spatial_scale: The factor from the boxes' coordinates to the input's, such as `1 / 16`.
        sampling_ratio: The samples per bin along each axis, up to 4096. If 0 or less, it is the
            bin's size, rounded up.
        aligned: Whether pixel `i` has its centre at `i + 0.5`, as in Detectron2. Otherwise the
            centre is at `i`, and a box counts as at least one pixel wide and high.

    Returns:
        `(K, C, H_out, W_out)` for `K` boxes in all, in the input's dtype.

    Example:
        >>> from poolgrad.functional import roi_align
        >>> x = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_align(x, [torch.tensor([[0.0, 0, 4, 4]])], 2, aligned=True)
        tensor([[[[ 2.5000,  4.5000],
                  [10.5000, 12.5000]]]])
    """
    caller = "roi_align"
    if not _inputs.is_dense(input):
        arguments = (output_size, spatial_scale, sampling_ratio, aligned)
        return _inputs.record_call(roi_align, input, boxes, *arguments)
    rows, bins, scale = _parse(caller, input, boxes, output_size, spatial_scale)
    ratio = max(_arguments.integer(caller, "sampling_ratio", sampling_ratio), 0)
    if ratio > _MOST_SAMPLES:
        raise ValueError(f"{caller}: sampling_ratio must be at most {_MOST_SAMPLES}; got {ratio}")
    settings = (scale, ratio, _arguments.flag(caller, "aligned", aligned))
    if _inputs.has_kernels(input):
        return _ops.align(input, rows, *_layout(input, bins), *settings)
    return _in_format_of(input, _portable.align(input, rows, bins, *settings))


@plan_cached
def roi_pool(input: Tensor, boxes: Boxes, output_size: Ints, spatial_scale: float = 1.0) -> Tensor:
    """Cuts each box into bins of whole pixels, and takes each bin's maximum, as in Fast R-CNN.

    The signature is that of `torchvision.ops.roi_pool`. A bin outside the input gives 0.

    Args:
        input: `(N, C, H, W)` feature maps, of floats.
        boxes: `(K, 5)` rows of `(image, x1, y1, x2, y2)`, or a list with an `(L, 4)` tensor of
            corners for each image. They get no gradient.
        output_size: The number of bins, `(H_out, W_out)`, or one int for both.
        spatial_scale: The factor from the boxes' coordinates to the input's, such as `1 / 16`.

    Returns:
        `(K, C, H_out, W_out)` for `K` boxes in all, in the input's dtype.

    Example:
        >>> from poolgrad.functional import roi_pool
        >>> x = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_pool(x, torch.tensor([[0.0, 0, 0, 3, 3]]), 2)
        tensor([[[[ 5.,  7.],
                  [13., 15.]]]])
    """
    if not _inputs.is_dense(input):
        return _inputs.record_call(roi_pool, input, boxes, output_size, spatial_scale)
    rows, bins, scale = _parse("roi_pool", input, boxes, output_size, spatial_scale)
    if _inputs.has_kernels(input):
        return _ops.pool(input, rows, *_layout(input, bins), scale)[0]
    return _in_format_of(input, _portable.pool(input, rows, bins, scale))


def paddings(caller: str, padding: Ints, error: type[Exception]) -> list[int]:
    sides = _arguments.per_axis(caller, "padding", padding, 2, error)
    return [_arguments.bounded(caller, "padding", side, 0, error) for side in sides]


def _check_operands(caller: str, input: Tensor, operands: dict[str, Any]) -> None:
    autocast = _deform.is_autocast(input)
    for name, tensor in operands.items():
        if tensor is None and name in ("bias", "mask"):
            continue
        _inputs.check_beside(caller, name, tensor, input)
        _inputs.check_dtype(caller, name, tensor.dtype, floating=True)
        if name in ("weight", "bias") and tensor.dtype != input.dtype and not autocast:
            raise RuntimeError(
                f"{caller}: {name} must have the input's dtype, {input.dtype}; got {tensor.dtype}"
            )
        rank = 1 if name == "bias" else 4
        if tensor.dim() != rank:
            raise RuntimeError(
                f"{caller}: {name} must have {rank} axes; got shape {tuple(tensor.shape)}"
            )


def _check_shapes(
    caller: str, input: Tensor, operands: dict[str, Any], steps: Sequence[list[int]]
) -> None:
    (batch, channels, *sizes), weight = input.shape, operands["weight"].shape
    if any(n == 0 for n in (channels, *weight)) or (
        channels % weight[1] or weight[0] % (channels // weight[1])
    ):
        raise RuntimeError(
            f"{caller}: weight must be (out_channels, {channels} // groups, height, width), not "
            f"empty, where groups divides both counts of channels; got shape {tuple(weight)}"
        )
    axes = zip(sizes, weight[2:], *steps, strict=True)
    outputs = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    if any(count < 1 for count in outputs):
        raise RuntimeError(
            f"{caller}: the kernel {tuple(weight[2:])}, with dilation {tuple(steps[2])}, does not "
            f"fit the input {tuple(sizes)}, with padding {tuple(steps[1])}"
        )
    taps, offsets = weight[2] * weight[3], operands["offset"].shape
    groups = offsets[1] // (2 * taps)
    if groups == 0 or offsets[1] % (2 * taps) or channels % groups:
        raise RuntimeError(
            f"{caller}: offset must have 2 * {taps} channels per offset group, and the number of "
            f"groups must divide the input's {channels} channels; got shape {tuple(offsets)}"
        )
    for name, shape in [
        ("offset", (batch, offsets[1], *outputs)),
        ("mask", (batch, groups * taps, *outputs)),
        ("bias", (weight[0],)),
    ]:
        if operands[name] is not None and _inputs.differ(operands[name].shape, shape):
            raise RuntimeError(
                f"{caller}: {name} must have shape {shape}; got {tuple(operands[name].shape)}"
            )


def _neighbours(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The cell before each position, in the padded plane, and its share and the next one's."""
    position = torch.where((position < -1) | (position > size), size, position)  # NaN stays.
    low = position.detach().floor()
    fraction = position - low
    cells = low.nan_to_num(0).long() + _deform.BEFORE
    return cells, torch.stack([1 - fraction, fraction], -2)


def _portable_samples(
    input: Tensor, offset: Tensor, kernel: Sequence[int], steps: Sequence[list[int]]
) -> tuple[Tensor, Tensor]:
    """The indices and shares of `_deform`, before any mask."""
    groups = offset.size(1) // (2 * kernel[0] * kernel[1])
    offsets = unflatten(offset, 1, [groups, kernel[0], kernel[1], 2]).unbind(4)
    sides = []
    for axis, (stride, padding, dilation) in enumerate(zip(*steps, strict=True)):
        taps = torch.arange(kernel[axis], device=input.device) * dilation
        starts = torch.arange(offset.size(2 + axis), device=input.device) * stride - padding
        grid = taps.view(-1, *[1] * (3 - axis)) + starts.view(-1, *[1] * (1 - axis))
        position = flatten(flatten(grid.to(offset.dtype) + offsets[axis], 4), 2, 3)
        sides.append(_neighbours(position, input.size(2 + axis)))
    (h, by_row), (w, by_column) = sides
    pitch = _deform.BEFORE + input.size(3) + _deform.AFTER
    return h * pitch + w, flatten(by_row.unsqueeze(4) * by_column.unsqueeze(3), 3, 4)


def _native_samples(
    input: Tensor, offset: Tensor, kernel: Sequence[int], steps: Sequence[list[int]]
) -> tuple[Tensor, Tensor]:
    """The same, by one op."""
    taps = kernel[0] * kernel[1]
    windows = [n for axis in zip(input.shape[2:], kernel, *steps, strict=True) for n in axis]
    offsets = unflatten(offset, 1, [offset.size(1) // (2 * taps), taps, 2])
    shares, indices = _deform_ops.shares(offsets, windows)
    return flatten(indices, 3), flatten(shares, 4)


@plan_cached
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose kernel positions are moved by offsets, and sampled bilinearly.

    The signature is that of `torchvision.ops.deform_conv2d`. Outside the input are zeros.

    Args:
        input: `(N, C, H, W)`, of floats.
        offset: `(N, 2 * G * kH * kW, H_out, W_out)`. For each of `G` groups of channels and each
            kernel position, the move down and then the move right, in pixels.
        weight: `(C_out, C // groups, kH, kW)`. Its shape sets the convolution's `groups`.
        bias: `(C_out,)`.
        stride: The step between outputs: one int, or one per axis.
        padding: The zeros on both sides of each axis.
        dilation: The step between kernel positions, before they are moved.
        mask: `(N, G * kH * kW, H_out, W_out)`: an optional factor for each sample.

    Returns:
        `(N, C_out, H_out, W_out)`, in the input's dtype. The sizes are those of `F.conv2d`.

    Example:
        >>> from poolgrad.functional import deform_conv2d
        >>> x = torch.tensor([[[[0.0, 2.0, 4.0]]]])
        >>> offset = torch.zeros(1, 2, 1, 3)
        >>> offset[:, 1] = 0.5  # half a pixel to the right
        >>> deform_conv2d(x, offset, weight=torch.ones(1, 1, 1, 1))
        tensor([[[[1., 3., 2.]]]])
    """
    caller = "deform_conv2d"
    if not _inputs.is_dense(input):
        arguments = (offset, weight, bias, stride, padding, dilation, mask)
        return _inputs.record_call(deform_conv2d, input, *arguments)
    check_maps(caller, input)
    operands = {"offset": offset, "weight": weight, "bias": bias, "mask": mask}
    _check_operands(caller, input, operands)
    steps = (
        _arguments.positives(caller, "stride", stride, 2, RuntimeError),
        paddings(caller, padding, RuntimeError),
        _arguments.positives(caller, "dilation", dilation, 2, RuntimeError),
    )
    if not torch.jit.is_tracing():
        _check_shapes(caller, input, operands, steps)

    dtype, native = wide(input.dtype), _inputs.has_kernels(input)
    samples = _native_samples if native else _portable_samples
    indices, shares = samples(input, offset.to(dtype), weight.shape[2:], steps)
    if mask is not None:
        shares = shares * mask.to(dtype).reshape(indices.shape).unsqueeze(3)
    # A GPU multiplies 16-bit matrices far quicker. Under autocast, torchvision's rule is float32.
    if native and input.is_cuda and not _deform.is_autocast(input):
        dtype = input.dtype
    channels, offset_groups = input.size(1), shares.size(1)
    planes = unflatten(input.to(dtype), 1, [offset_groups, channels // offset_groups])
    matrices = unflatten(flatten(weight.to(dtype), 2), 0, [channels // weight.size(1), -1])
    convolve = _deform.convolve if native else _deform.composed
    shape = (input.size(0), *offset.shape[2:], weight.size(0))
    result = convolve(indices, planes, shares, matrices).reshape(shape)
    if bias is not None:
        result = result + bias.to(dtype)
    return _in_format_of(input, result.to(input.dtype).movedim(3, 1))
