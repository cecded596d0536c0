"""torchvision's Gaussian blurs, and the RoIAlign that it has in Python for deterministic mode."""

from typing import Any

import torch
from torch import Tensor

from poolgrad import functional
from poolgrad._integration import _scope, _vision
from poolgrad._integration.libraries import _checks
from poolgrad._integration.libraries._patch import Replacement

_LEAST_TAPS_ON_GPU = 81  # Below that, one 2-D convolution is as fast as two passes.


@Replacement("torchvision.transforms.v2.functional._misc:gaussian_blur_image", "b5b2b75062")
def _blur(image: Tensor, kernel_size: Any, sigma: Any) -> Any:
    dtypes = (*_checks.FLOATS, torch.uint8)
    if reason := _checks.why_not_dtype(image, dtypes) or _checks.why_not_size(image):
        return reason
    sizes = _checks.per_axis(kernel_size, 2)
    if not _checks.are_sizes(sizes, 2) or image.dim() < 3:
        return _checks.UNUSUAL
    sigmas = [n * 0.15 + 0.35 for n in sizes] if sigma is None else _checks.per_axis(sigma, 2)
    fits = sizes[0] // 2 < image.shape[-1] and sizes[1] // 2 < image.shape[-2]
    if not fits or not isinstance(sigmas, tuple | list) or not _checks.are_positive(*sigmas):
        return _checks.UNUSUAL
    if image.is_cuda and sizes[0] * sizes[1] < _LEAST_TAPS_ON_GPU:
        return "on a GPU, it is as fast for so small a window"
    batch = image.unsqueeze(0) if image.dim() == 3 else image.flatten(0, -4)
    return _checks.why_not_layout(batch) or _checks.contiguous(
        functional.gaussian_blur(image.contiguous(), sizes[::-1], sigmas[::-1], spatial_dims=2)
    )


@Replacement("torchvision.transforms._functional_tensor:gaussian_blur", "779a7f54e6")
def _first_blur(image: Tensor, kernel_size: Any, sigma: Any) -> Any:
    """That of the first API, whose caller has made lists of the sizes and sigmas."""
    listed = all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in (kernel_size, sigma))
    return _blur(image, kernel_size, sigma) if listed and image.dim() <= 4 else _checks.UNUSUAL


class _WhereTheOpIsAvoided(Replacement):
    """It gives the op's result, so the helpers that imitate the op do not matter."""

    part, helpers = _scope.OPS, False

    def concerns_us(self, *args: Any) -> bool:
        is_on_gpu = isinstance(args[0], Tensor) and args[0].is_cuda
        return is_on_gpu and torch.are_deterministic_algorithms_enabled()


@_WhereTheOpIsAvoided("torchvision.ops.roi_align:roi_align", "3494910172 0c463ac408")
def _roi_align(input: Tensor, boxes: Any, output_size: Any, scale: float, *settings: Any) -> Any:
    from torchvision.ops._utils import check_roi_boxes_shape, convert_boxes_to_roi_format

    check_roi_boxes_shape(boxes)
    rois = boxes if isinstance(boxes, Tensor) else convert_boxes_to_roi_format(boxes)
    maps, bins = input, _checks.per_axis(output_size, 2)
    if torch.is_autocast_enabled(input.device.type) and {input.dtype, rois.dtype} <= {
        *_checks.FLOATS
    }:
        maps, rois = input.float(), rois.float()
    result = _vision.roi_align(maps, rois, scale, *bins, *settings)
    return result if isinstance(result, str) else result.to(input.dtype)
