"""Resizing by interpolation."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Proxy

from poolgrad._core import _arguments, _geometry, _inputs
from poolgrad._core._arguments import Ints
from poolgrad._core._plans import plan_cached
from poolgrad._core._views import flatten, unflatten
from poolgrad._families.pools import _primitives, _traced

__all__ = ["interpolate"]

# For each mode, the native filter and the numbers of spatial axes that it takes.
_MODES = {
    "nearest": ("nearest", (1, 2, 3)),
    "nearest-exact": ("nearest_exact", (1, 2, 3)),
    "area": ("mean", (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
}
_NEAREST = ("nearest", "nearest-exact")
# The native filter of each mode that a single axis may have.
_WORDS = {**{mode: name for mode, (name, _) in _MODES.items()}, "cubic": "cubic"}

Mode: TypeAlias = str | Sequence[str]


def _filter(
    caller: str, shape: Sequence[int], mode: str, align_corners: bool | None, antialias: bool
) -> str:
    name, ranks = _MODES[mode]
    blends = name in ("linear", "cubic")
    if align_corners is not None and not blends:
        raise ValueError(
            f"{caller}: align_corners must be None with mode {mode!r}; got {align_corners}"
        )
    if antialias and not (blends and ranks == (2,) and len(shape) == 4):
        raise ValueError(
            "interpolate: antialias needs mode 'bilinear' or 'bicubic' and an input of 4 axes; "
            f"got mode {mode!r} and shape {tuple(shape)}"
        )
    if len(shape) - 2 not in ranks:
        raise NotImplementedError(
            f"{caller}: mode {mode!r} needs an input of "
            f"{' or '.join(str(rank + 2) for rank in ranks)} axes; got shape {tuple(shape)}"
        )
    return f"{name}_antialias" if antialias else name


def _one_per_axis(caller: str, name: str, value: Any, shape: Sequence[int]) -> list[Any]:
    rank = len(shape) - 2
    value = _arguments.listed_or_scalar(value)
    if not isinstance(value, tuple | list):
        return [value] * rank
    if len(value) != rank:
        raise ValueError(
            f"{caller}: {name} must have one entry per spatial axis; got {value} for input of "
            f"shape {tuple(shape)}"
        )
    return list(value)


def _scale(value: Any, for_size_only: bool) -> Any:
    """The factor as a float. A symbolic one stays so if it only determines the output size."""
    if not isinstance(value, numbers.Real | torch.SymFloat | torch.SymInt | Tensor):
        raise TypeError(f"interpolate: scale_factor must be made of numbers; got {value!r}")
    if _arguments.is_symbolic(value):
        if for_size_only or isinstance(value, int | torch.SymInt):
            return value
        factor: Any = value
        if not _arguments.holds(factor > 0) and not _arguments.holds(factor <= 0):
            raise RuntimeError(
                "interpolate: to be traced, a float scale_factor that comes from a tensor's value "
                "needs recompute_scale_factor=True, as in torch"
            )
    scale = float(value)
    if not 0 < scale < math.inf:
        raise RuntimeError(f"interpolate: scale_factor must be positive and finite; got {scale}")
    return scale


def _scaled(size: int, scale: Any) -> Any:
    if not _arguments.is_symbolic(scale) and scale == int(scale):
        scale = int(scale)  # This keeps a symbolic size an integer expression.
    return size * scale if isinstance(scale, int | torch.SymInt) else torch.sym_int(size * scale)


def _has_many_channels(shape: Sequence[int]) -> bool:
    """Whether torch has another nearest kernel for it, if it is contiguous channels-last."""
    return len(shape) > 3 and not _arguments.surely(shape[1] <= 3)


def _has_gaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a channels-last tensor is other than contiguous in that format."""
    step = 1
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if _arguments.surely(shape[axis] != 1) and _arguments.surely(strides[axis] != step):
            return True
        step *= shape[axis]
    return False


def _origin(shape: Sequence[int], strides: Sequence[int], on_cuda: bool, nearest: bool) -> str:
    """Tells an op which of torch's kernels to follow: see csrc/torch/interpolation.h."""
    if on_cuda:
        return "/cuda"
    last = nearest and _geometry.is_channels_last(shape, strides, len(shape) - 2)
    return (
        "/noncontiguous" if last and _has_many_channels(shape) and _has_gaps(shape, strides) else ""
    )


def _axis_filters(
    caller: str, shape: Sequence[int], mode: Mode, align_corners: bool | None
) -> list[str]:
    """The native filter of each axis, from one of torch's modes or from a word per axis."""
    if isinstance(mode, str) and mode in _MODES:
        return [_filter(caller, shape, mode, align_corners, False)] * (len(shape) - 2)
    words = _arguments.listed(mode)
    if not isinstance(words, tuple | list) or not all(word in tuple(_WORDS) for word in words):
        raise NotImplementedError(
            f"{caller}: mode must be one of {', '.join(_MODES)}, or for each axis one of nearest, "
            f"nearest-exact, area, linear, cubic; got {mode!r}"
        )
    filters = [_WORDS[word] for word in _one_per_axis(caller, "mode", words, shape)]
    if align_corners is not None and "linear" not in filters and "cubic" not in filters:
        raise ValueError(
            f"{caller}: align_corners must be None with mode {mode!r}; got {align_corners}"
        )
    return filters


def autocast_per_axis(caller: str, input: Tensor, mode: Mode) -> Tensor:
    """The input in the dtype that `interpolate` gives under autocast."""
    if set(_axis_filters(caller, input.shape, mode, None)) != {"mean"}:
        return _inputs.autocast_to_float32(input, "cuda")
    return _inputs.autocast_to_float32(input) if input.dim() == 5 else input


def plan_per_axis(
    caller: str, input: Tensor, size: Any, mode: Mode, align_corners: bool | None
) -> tuple[list[int], bool, str, bool]:
    """The `windows`, `channels_last`, `filters` and `align_corners` of the resize ops."""
    shape, strides, dtype, on_cuda = input.shape, _inputs.strides(input), input.dtype, input.is_cuda
    align_corners = _arguments.optional_flag(caller, "align_corners", align_corners)
    filters = _axis_filters(caller, shape, mode, align_corners)
    outputs = [
        _arguments.bounded(caller, "the output size", entry, 1, RuntimeError)
        for entry in _one_per_axis(caller, "size", size, shape)
    ]
    _inputs.check_dtype(caller, "input", dtype, floating=True)
    layout = _geometry.is_channels_last(shape, strides, len(outputs))
    origin = _origin(shape, strides, on_cuda, "nearest" in filters or "nearest_exact" in filters)
    windows = _geometry.between(shape[2:], outputs)
    return windows, layout, ",".join(filters) + origin, bool(align_corners)


def _plan(
    input: Tensor, on_cuda: bool, *arguments: Any
) -> tuple[list[int], bool, str, list[float] | None, bool]:
    shape, strides, dtype = input.shape, _inputs.strides(input), input.dtype
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias = arguments
    filter = _filter("interpolate", shape, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError(
            "interpolate: exactly one of size and scale_factor is needed; "
            f"got size={size} and scale_factor={scale_factor}"
        )
    if size is not None and recompute_scale_factor:
        raise ValueError(f"interpolate: recompute_scale_factor needs no size; got size={size}")
    sizes, scales = shape[2:], None
    if size is None:
        scales = [
            _scale(entry, recompute_scale_factor or mode == "area")
            for entry in _one_per_axis("interpolate", "scale_factor", scale_factor, shape)
        ]
        entries = [_scaled(n, scale) for n, scale in zip(sizes, scales, strict=True)]
    else:
        entries = _one_per_axis("interpolate", "size", size, shape)
    least = 0 if mode == "area" else 1
    outputs = [
        _arguments.bounded("interpolate", "the output size", entry, least, RuntimeError)
        for entry in entries
    ]
    _inputs.check_shape("interpolate", shape, len(sizes), no_channels=True)
    _inputs.check_dtype("interpolate", "input", dtype, floating=True)
    if scales is not None:  # With a scale of 0, the kernel takes the ratio of the sizes.
        scales = [0.0 if recompute_scale_factor or _arguments.is_symbolic(s) else s for s in scales]
    layout = _geometry.is_channels_last(shape, strides, len(sizes))
    filter += _origin(shape, strides, on_cuda and mode != "area", mode in _NEAREST)
    return _geometry.between(sizes, outputs), layout, filter, scales, bool(align_corners)


def _by_torch(input: Tensor, size: Any, scale_factor: Any, *options: Any) -> Tensor:
    size, scale_factor = [_arguments.listed_or_scalar(value) for value in (size, scale_factor)]
    if torch.jit.is_tracing() and size is None and not _inputs.exporting_to_onnx():
        scales = _one_per_axis("interpolate", "scale_factor", scale_factor, input.shape)
        if any(isinstance(scale, Tensor) for scale in scales):
            return _traced.interpolate(input, scales, *options)
    if not torch.jit.is_tracing() and input.dim() > 2 and _arguments.holds(input.shape[1] == 0):
        planes = input.flatten(0, 1).unsqueeze(1)  # Torch lets only the batch be empty.
        planes = F.interpolate(planes, size, scale_factor, *options)
        return planes.reshape(*input.shape[:2], *planes.shape[2:])
    return F.interpolate(input, size, scale_factor, *options)


def _are_labels(input: Tensor) -> bool:
    """Whether it has one of the dtypes of integers or masks that torch does not resize."""
    others = input.is_floating_point() or input.is_complex() or input.is_quantized
    return not others and input.dtype != torch.uint8


def _resize_labels(input: Tensor, mode: str, arguments: tuple[Any, ...]) -> Tensor:
    """Picks the same pixels as a float32 image would get, by resizing their coordinates."""
    _filter("interpolate", input.shape, mode, None, False)
    sizes, rank = input.shape[2:], input.dim() - 2
    exact = torch.jit.is_tracing() or not any(_arguments.surely(n > 2**24) for n in sizes)
    dtype = torch.float32 if exact else torch.float64
    ranges = [torch.arange(n, dtype=dtype, device=input.device) for n in sizes]
    grids = torch.meshgrid(ranges, indexing="ij")
    shape, strides = input.shape, _inputs.strides(input)
    last = not torch.jit.is_tracing() and _geometry.is_channels_last(shape, strides, rank)
    if last and _has_many_channels(shape) and not _has_gaps(shape, strides):
        coordinates = torch.stack([*grids, *[grids[0]] * (4 - rank)], -1)[None].movedim(-1, 1)
    else:
        coordinates = torch.stack(grids)[None]
    cells: Any = _interpolate(coordinates, mode, arguments)[0].long().unbind()[:rank]
    if _inputs.exporting_to_onnx():  # Its form of the indexing below fails on an empty input.
        for axis, own in enumerate(cells):
            line = own[tuple(slice(None) if other == axis else 0 for other in range(rank))]
            input = input.index_select(2 + axis, line)
        return input
    if last:
        return input.movedim(1, -1)[(slice(None), *cells)].movedim(-1, 1)
    return input[(..., *cells)].contiguous()


@plan_cached
def _interpolate(input: Tensor, mode: str, arguments: tuple[Any, ...]) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(interpolate, input, *arguments)
    if mode in _NEAREST and _are_labels(input):
        return _resize_labels(input, mode, arguments)
    if mode not in _MODES or not input.is_floating_point() or not _inputs.has_kernels(input):
        return _by_torch(input, *arguments)
    if mode != "area":
        input = _inputs.autocast_to_float32(input, "cuda")
    elif input.dim() == 5:
        input = _inputs.autocast_to_float32(input)
    return _primitives.resample(input, *_plan(input, input.is_cuda, *arguments))


def _resize_axes(
    input: Tensor, axes: Sequence[int], filter: str, arguments: tuple[Any, ...]
) -> Tensor:
    """Resizes some spatial axes by one of torch's modes, and leaves the others as they are."""
    sizes, scales, _, align_corners, recompute, antialias = arguments
    blends = filter in ("linear", "cubic")
    antialias, rank = antialias and blends, input.dim() - 2

    def resized(x: Tensor, which: Sequence[int | None]) -> Tensor:
        """Each spatial axis of x is one of the input's that is resized, or None."""
        size = sizes and [x.shape[2 + i] if a is None else sizes[a] for i, a in enumerate(which)]
        scale = scales and [1.0 if a is None else scales[a] for a in which]
        modes = [m for m, (name, ranks) in _MODES.items() if name == filter and len(which) in ranks]
        corners = align_corners if blends else None
        return interpolate(x, size, scale, modes[0], corners, recompute, antialias)

    if filter != "cubic" and not antialias:
        return resized(input, [axis if axis in axes else None for axis in range(rank)])
    if len(axes) == 3:  # Torch has these filters only for images.
        planes = _resize_axes(input, axes[1:], filter, arguments)
        return _resize_axes(planes, axes[:1], filter, arguments)
    places, ends = [2 + axis for axis in axes], list(range(input.dim() - len(axes), input.dim()))
    moved = input.movedim(places, ends)
    images = flatten(moved, 1, -len(axes) - 1)
    if len(axes) == 2:
        images = resized(images, axes)
    else:
        images = resized(images.unsqueeze(2), [None, *axes]).squeeze(2)
    return unflatten(images, 1, list(moved.shape[1 : -len(axes)])).movedim(ends, places)


def _interpolate_per_axis(input: Tensor, arguments: tuple[Any, ...]) -> Tensor:
    if not _inputs.is_local(input):
        return _inputs.record_call(interpolate, input, *arguments)
    size, scale_factor, mode, align_corners, recompute, antialias = arguments
    shape, rank = input.shape, input.dim() - 2
    if not 1 <= rank <= 3:
        raise NotImplementedError(
            f"interpolate: input must have 3, 4 or 5 axes; got shape {tuple(shape)}"
        )
    filters = _axis_filters("interpolate", shape, mode, align_corners)
    blending = [filter for filter in filters if filter in ("linear", "cubic")]
    if antialias and not blending:
        raise ValueError(f"interpolate: antialias needs a linear or cubic axis; got mode {mode!r}")
    if size is not None:
        size = _one_per_axis("interpolate", "size", size, shape)
    if scale_factor is not None:
        scale_factor = _one_per_axis("interpolate", "scale_factor", scale_factor, shape)
    arguments = (size, scale_factor, mode, align_corners, recompute, antialias)
    # float16 and bfloat16 must be rounded only once, so several summing passes run in float32.
    adding = {filter for filter in filters if not filter.startswith("nearest")}
    passes = len(adding) + (len(blending) == 3 and (antialias or "cubic" in blending))
    if blending:
        input = _inputs.autocast_to_float32(input, "cuda")
    widens = passes > 1 and input.dtype in (torch.float16, torch.bfloat16)
    result = input.float() if widens else input
    for filter in ("nearest", "nearest_exact", "mean", "linear", "cubic"):
        if axes := [axis for axis in range(rank) if filters[axis] == filter]:
            result = _resize_axes(result, axes, filter, arguments)
    result = result.to(input.dtype) if widens else result
    if not torch.jit.is_tracing() and _primitives.is_channels_last(input, rank):
        return result.movedim(1, -1).contiguous().movedim(-1, 1)
    return result.contiguous()


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes a signal, an image or a volume, as `F.interpolate` does.

    uint8 input, and a mode that is not listed here, are passed to torch.

    Args:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions. Floats; the nearest modes also
            take integer labels and bool masks.
        size: The output's spatial size: one int, or one per axis.
        scale_factor: In place of `size`, a factor for the input's sizes: one, or one per axis.
        mode: `"nearest"`, `"nearest-exact"`, `"linear"`, `"bilinear"`, `"trilinear"`, `"bicubic"`
            or `"area"`. Or a sequence with one of `"nearest"`, `"nearest-exact"`, `"area"`,
            `"linear"` and `"cubic"` for each axis.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        recompute_scale_factor: Whether to sample by the ratio of the output's size, once rounded
            down, to the input's, and not by `scale_factor` itself.
        antialias: Whether to widen the filter when shrinking. For `"bilinear"` and `"bicubic"`, or
            the linear and cubic axes of a sequence of modes.

    Returns:
        `(N, C, *size)`, in the input's dtype.

    Example:
        >>> from poolgrad.functional import interpolate
        >>> interpolate(torch.tensor([[[0.0, 4.0]]]), scale_factor=2, mode="linear")
        tensor([[[0., 1., 3., 4.]]])
        >>> volume = torch.zeros(1, 1, 5, 16, 16)
        >>> interpolate(volume, (10, 40, 40), mode=("nearest", "linear", "linear")).shape
        torch.Size([1, 1, 10, 40, 40])
    """
    if not isinstance(input, Proxy):  # If the input is a proxy, a flag may be one too.
        caller = "interpolate"
        align_corners = _arguments.optional_flag(caller, "align_corners", align_corners)
        recompute_scale_factor = _arguments.optional_flag(
            caller, "recompute_scale_factor", recompute_scale_factor
        )
        antialias = _arguments.flag(caller, "antialias", antialias)
    arguments = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if not isinstance(mode, str):
        return _interpolate_per_axis(input, arguments)
    return _interpolate(input, mode, arguments)
