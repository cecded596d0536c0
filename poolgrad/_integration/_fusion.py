"""A call of `F.interpolate` together with its only reader, as one of our fused functions.

Each function here takes the arguments of torch's, with a `Resize` for the tensor, and gives the
result, or why the two are to stay apart.
"""

import math
import numbers
import struct
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad import functional
from poolgrad._core._arguments import surely
from poolgrad._integration import _strides

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")
_UNFUSED = "no fused function takes these arguments"


class Resize(NamedTuple):
    input: Tensor
    size: tuple[int, ...]
    mode: str
    align_corners: bool | None


def _per_axis(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value] * rank


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Resize | str:
    if input.dtype not in _FLOATS:
        return f"install() leaves {input.dtype} to torch here"
    rank = input.dim() - 2
    if not 1 <= rank <= 3 or mode not in _MODES or antialias:
        return _UNFUSED
    if any(surely(n == 0) for n in input.shape):
        return "the input is empty"
    if size is None:  # With any other factor, the sizes alone do not give the coordinates.
        scales = _per_axis(scale_factor, rank)
        if len(scales) != rank or not all(type(s) in (int, float) and s % 1 == 0 for s in scales):
            return _UNFUSED
        size = [n * int(scale) for n, scale in zip(input.shape[2:], scales, strict=True)]
    sizes = _per_axis(size, rank)
    whole = all(isinstance(n, numbers.Integral | torch.SymInt) for n in sizes)
    if len(sizes) != rank or not whole or any(surely(n < 1) for n in sizes):
        return _UNFUSED
    return Resize(input, tuple(sizes), mode, align_corners)


def cross_entropy(
    resize: Resize,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    input = resize.input
    if target.dtype != torch.int64 or tuple(target.shape) != (input.shape[0], *resize.size):
        return "the target does not hold one int64 class for each pixel"
    odd_weight = weight is not None and (weight.requires_grad or weight.dtype != input.dtype)
    if odd_weight or size_average is not None or reduce is not None:
        return _UNFUSED
    if input.is_cpu and surely(math.prod(resize.size) < 2 * math.prod(input.shape[2:])):
        return "it is as fast where the scores are hardly enlarged"
    settings = (resize.mode, resize.align_corners, weight, ignore_index, label_smoothing, reduction)
    return functional.interpolate_cross_entropy(input, target, *settings)


def argmax(resize: Resize, dim: Any = None, keepdim: bool = False) -> Any:
    if type(dim) is not int or dim % resize.input.dim() != 1:
        return "it is not over the channels"
    winners = functional.interpolate_argmax(*resize)
    return winners.unsqueeze(1) if keepdim else winners


def _float32_below(value: float) -> float:
    """The greatest float32 that is less than this value's."""
    (bits,) = struct.unpack("i", struct.pack("f", value))
    below = bits - 1 if bits > 0 else (bits or -(2**31)) + 1  # Zero counts as -0.
    return struct.unpack("f", struct.pack("i", below))[0]


def compared(resize: Resize, other: Any, *, less: bool, or_equal: bool) -> Any:
    """Negation is exact, and commutes with a resize."""
    input, size, mode, corners = resize
    if type(other) not in (int, float) or not abs(other) < 1e38:
        return _UNFUSED
    if input.dtype != torch.float32:  # Torch compares rounded scores with a rounded number.
        return f"install() leaves {input.dtype} to torch here"
    if not input.is_cpu:
        return "on a GPU, the compiler's own kernel is faster"
    limit = -other if less else other
    limit = _float32_below(limit) if or_equal else limit
    mask = functional.interpolate_threshold(-input if less else input, size, limit, mode, corners)
    last = _strides._keeps_channels_last("interpolate", len(size), input, mask, False)
    return _strides._laid_out(mask, len(size), last)
