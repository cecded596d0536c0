"""`argmax` and `max` over the channels of a large CPU tensor.

Torch follows each pixel through the planes, and so misses the cache at every step. The kernel of
`interpolate_argmax` takes whole rows, and here it resizes nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad import functional
from poolgrad._core import _inputs

LEAST = 2**16  # elements, below which the way through Python costs more than the kernel gains
_LEAST_PIXELS = 256
_WIDTHS_FOR_MAX = range(32, 2**14)  # Torch's `max` is much faster than its `argmax`.
_MOST_PER_AXIS = 2**24  # Nearest coordinates are float32.
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def is_over_channels(shape: Sequence[int], dim: Any) -> bool:
    """Whether the axis is followed by one to three others, which hold many pixels."""
    if type(dim) is not int or not -len(shape) <= dim < len(shape):
        return False
    sizes = shape[dim % len(shape) + 1 :]
    pixels, is_large = torch.Size(sizes).numel(), torch.Size(shape).numel() >= LEAST
    return is_large and len(sizes) <= 3 and pixels >= _LEAST_PIXELS and shape[dim] > 1


def _argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or not is_over_channels(input.shape, dim):
        return ""  # It is no concern of ours, or of `explain`.
    if input.dtype not in _FLOATS:
        return f"install() leaves {input.dtype} to torch here"
    if reason := _inputs.why_no_kernels(input):
        return reason
    axis = dim % input.dim()
    before, sizes = input.shape[:axis], input.shape[axis + 1 :]
    if not input.is_contiguous() or max(sizes) > _MOST_PER_AXIS or any(getattr(input, "names", ())):
        return "it is as fast for this layout"
    winners = functional.interpolate_argmax(input.view(-1, *input.shape[axis:]), sizes)
    return winners.resize_(*before, *[1] * keepdim, *sizes)  # Unlike a view, it has no base.


def _max(input: Tensor, dim: int, keepdim: bool = False) -> Any:
    if is_over_channels(input.shape, dim) and input.shape[-1] not in _WIDTHS_FOR_MAX:
        return "it is as fast for rows of this length"
    indices = _argmax(input, dim, True)
    if isinstance(indices, str):
        return indices
    results = input.gather(dim, indices), indices
    return results if keepdim else tuple(result.squeeze_(dim) for result in results)


ROUTES = {torch.ops.aten.argmax.default: _argmax, torch.ops.aten.max.dim: _max}
