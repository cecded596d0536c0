"""Which calls of torchvision's region ops `install` takes over."""

from typing import Any

import torch
from torch import Tensor

from poolgrad import functional
from poolgrad._core import _torch_private
from poolgrad._core._arguments import surely
from poolgrad._core._plans import plan_cached
from poolgrad._integration import _scope, _strides
from poolgrad._integration._aten import REFUSED

_LOWEST = torch.finfo(torch.float32).min
_FARTHEST = 2.0**29  # Our kernels take corners of up to twice that.
# On the CPU, channels take the lanes of our vectors, and a call has a fixed cost.
_LEAST_CHANNELS = 16
_LEAST_CROPS = 256  # boxes times channels
_LEAST_SAMPLES = 2**17  # of a deformable convolution
_TOO_SMALL = "it is as fast with so few channels, or so little to do"


def _why_not(input: Tensor, *others: Tensor) -> str:
    if input.dtype != torch.float32:  # torchvision would round the coordinates to it.
        return f"install() leaves {input.dtype} to torchvision"
    if input.dim() != 4 or any((t.dtype, t.device) != (input.dtype, input.device) for t in others):
        return REFUSED
    if input.is_cuda and not torch.are_deterministic_algorithms_enabled():
        return "on a GPU, install() serves it only in deterministic mode"
    return "the input is empty" if any(surely(size == 0) for size in input.shape) else ""


def _boxes(input: Tensor, rois: Tensor, scale: float) -> Tensor | str:
    """torchvision truncates an image's number, and lets any corner pass."""
    if reason := _why_not(input, rois):
        return reason
    if rois.dim() != 2 or not surely(rois.shape[1] == 5):
        return REFUSED
    if rois.requires_grad and torch.is_grad_enabled():
        return "the boxes require a gradient"
    channels, crops = input.shape[1], input.shape[1] * rois.shape[0]
    if input.is_cpu and (surely(channels < _LEAST_CHANNELS) or surely(crops < _LEAST_CROPS)):
        return _TOO_SMALL
    reach = _FARTHEST / max(abs(scale), 1.0)
    boxes = rois.detach().nan_to_num(0.0).clamp(-reach, reach)
    boxes[:, 0].trunc_()
    return boxes


def _contiguous(result: Tensor) -> Tensor:
    return _strides._laid_out(result, 2, False)


def roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Any:
    boxes = _boxes(input, rois, scale)
    if isinstance(boxes, str):
        return boxes
    settings = ((height, width), scale, ratio, aligned)
    return _contiguous(functional.roi_align(input.contiguous(), boxes, *settings))


@plan_cached
def _roi_pool(input: Tensor, boxes: Tensor, bins: list[int], scale: float) -> Any:
    """The values, and the winners' positions, which the public function does not give."""
    sizes = [input.shape[0], *input.shape[2:], *bins]
    values, codes = torch.ops.poolgrad.roi_pool(input.contiguous(), boxes, sizes, False, scale)
    # A code is -1, or has the row above as many bits as a column needs.
    width = input.shape[3]
    bits = (width - 1).bit_length()
    return values, codes.add((codes >> bits).clamp_(min=0), alpha=width - 2**bits)


def roi_pool(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> Any:
    boxes = _boxes(input, rois, scale)
    if isinstance(boxes, str):
        return boxes
    if type(input.shape[3]) is not int:
        return "the width is symbolic"
    if input.is_cpu and not _scope.thread.compiling and torch.func.debug_unwrap(input) is input:
        values, winners = _roi_pool(input, boxes, [height, width], scale)
        if not values.numel() or values.detach().min() > _LOWEST:
            return values, winners
    # torchvision starts from the lowest float, and so never picks a NaN or -inf.
    numbers = input.masked_fill(input.isnan(), _LOWEST)
    values, winners = _roi_pool(numbers, boxes, [height, width], scale)
    unseen = values <= _LOWEST
    return values.masked_fill(unseen, _LOWEST), winners.masked_fill(unseen, -1)


def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Any:
    *steps, groups, offset_groups, use_mask = settings
    if reason := _why_not(input, weight, offset, mask, bias):
        return reason
    if torch.is_autocast_enabled(input.device.type):
        return "autocast changes torchvision's own products"
    if weight.dim() != 4 or offset.dim() != 4 or (mask.requires_grad and not use_mask):
        return REFUSED
    taps = weight.shape[2] * weight.shape[3]
    if input.shape[1] != groups * weight.shape[1] or offset.shape[1] != 2 * taps * offset_groups:
        return REFUSED
    channels, samples = input.shape[1] // offset_groups, offset.numel() // 2
    is_small = surely(channels < _LEAST_CHANNELS) or surely(samples * channels < _LEAST_SAMPLES)
    if input.is_cpu and is_small:
        return _TOO_SMALL
    arguments = (bias, steps[:2], steps[2:4], steps[4:], mask if use_mask else None)
    return _contiguous(functional.deform_conv2d(input.contiguous(), offset, weight, *arguments))


_BOXES = "input rois spatial_scale pooled_height pooled_width"
# Each op's route, and the arguments that it was written for.
_KNOWN = {
    roi_align: f"{_BOXES} sampling_ratio aligned",
    roi_pool: _BOXES,
    deform_conv2d: "input weight offset mask bias stride_h stride_w pad_h pad_w dilation_h "
    "dilation_w groups offset_groups use_mask",
}


def routes() -> dict[Any, _scope.Route]:
    """Those of the ops that torchvision has defined by now."""
    found: dict[Any, _scope.Route] = {}
    for route, names in _KNOWN.items():
        op = getattr(getattr(torch.ops.torchvision, route.__name__, None), "default", None)
        schema = _torch_private.schema_of(op)
        if schema is not None and [argument.name for argument in schema.arguments] == names.split():
            found[op] = lambda *args, route=route: _scope.or_why_not(route, *args)
    return found
