"""Which calls of ATen's ops `install` takes over, and with which of our functions.

A call stays with torch if torch would refuse it, so that the error is torch's, and if our kernels
would gain nothing. Fractional pooling always stays, for its speed, and so does unpooling, whose
gradient at repeated indices is not ours. The 1-D averages and adaptive pools and Lp pooling are
compositions of the ops here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad import functional
from poolgrad._core import _geometry, _torch_private
from poolgrad._core._arguments import surely
from poolgrad._core._plans import plan_cached
from poolgrad._integration._scope import Route
from poolgrad._integration._stand_in import stand_in

# The types with tuned kernels. On the others, torch is about as fast.
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_BYTES = (torch.uint8, torch.int8)

REFUSED = "the arguments are for torch to refuse"

_Arguments = tuple[Any, ...] | str  # those of our function after the input, or why torch serves


class _Input(NamedTuple):
    """What a choice may know of a tensor. Symbolic sizes count only where they are `surely` so."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    rank: int

    @property
    def sizes(self) -> Sequence[int]:
        return self.shape[-self.rank :]

    @property
    def is_channels_last(self) -> bool:
        several = not surely(self.shape[-self.rank - 1] == 1)
        return several and _geometry.is_channels_last(self.shape, self.strides, self.rank)


def _untuned(x: _Input) -> str:
    return f"install() leaves {x.dtype} to torch here"


def _window(x: _Input, *arguments: Any) -> _geometry.Window | None:
    try:
        window = _geometry.parse_window("", x.rank, *arguments)
        _geometry.sliding("", window, x.shape)
    except RuntimeError:
        return None
    too_padded = any(low > k // 2 for low, k in zip(window.low, window.kernel, strict=True))
    return None if too_padded else window


def _maximum(
    x: _Input,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> _Arguments:
    if x.dtype not in _FLOATS and (x.dtype not in _BYTES or x.rank == 1 or x.is_channels_last):
        return _untuned(x)
    arguments = (kernel, stride, padding, dilation, ceil_mode)
    return REFUSED if _window(x, *arguments) is None else arguments


def _maximum_with_indices(x: _Input, *arguments: Any) -> _Arguments:
    ours = _maximum(x, *arguments)
    return ours if isinstance(ours, str) else (*ours, True)


def _average(
    x: _Input,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> _Arguments:
    if x.dtype not in _FLOATS:
        return _untuned(x)
    window = _window(x, kernel, stride, padding, 1, ceil_mode)
    if window is None or divisor == 0:
        return REFUSED
    if x.rank == 3 and any(surely(n < k) for n, k in zip(x.sizes, window.kernel, strict=True)):
        return REFUSED
    return kernel, stride, padding, ceil_mode, count_include_pad, divisor


def _is_size(x: _Input, size: Sequence[int]) -> bool:
    return len(size) == x.rank and not any(surely(n < 1) for n in size)


def _adaptive_average(x: _Input, size: Sequence[int]) -> _Arguments:
    if x.dtype not in _FLOATS:
        return _untuned(x)
    return (size,) if _is_size(x, size) else REFUSED


def _adaptive_maximum(x: _Input, size: Sequence[int]) -> _Arguments:
    if x.dtype not in _FLOATS:
        return _untuned(x)
    return (size, True) if _is_size(x, size) else REFUSED


def _resize(x: _Input, mode: str, antialias: bool, size: Any, *rest: Any) -> _Arguments:
    align_corners, scales = rest if len(rest) == 2 else (None, *rest)
    if x.dtype not in _FLOATS:
        return _untuned(x)
    if len(x.shape) != x.rank + 2 or (size is None) == (scales is None):
        return REFUSED
    outputs = size
    if scales is not None:
        if len(scales) != x.rank or not all(type(s) is float and 0 < s < math.inf for s in scales):
            return "the scale is symbolic, or for torch to refuse"
        outputs = [torch.sym_int(n * scale) for n, scale in zip(x.sizes, scales, strict=True)]
        # Whether a fractional scale that keeps or doubles a size counts depends on torch's kernel.
        for n, m, scale in zip(x.sizes, outputs, scales, strict=True):
            if scale % 1 and (surely(m == n) or surely(m == 2 * n)):
                return "at this scale, the result depends on torch's kernel"
    if not _is_size(x, outputs):
        return REFUSED
    shrinks = surely(math.prod(outputs) < math.prod(x.sizes))
    if mode.startswith("nearest") and shrinks and x.is_channels_last:
        return "it is as fast at shrinking channels-last, where it only copies cells"
    return size, scales, mode, align_corners, None, antialias


def _route(name: str, rank: int, choose: Callable[..., _Arguments], *settings: Any) -> Route:
    function = stand_in(getattr(functional, name))

    @plan_cached
    def route(input: Tensor, *given: Any) -> Any:
        if input.dim() - rank not in (1, 2):
            return REFUSED
        if any(surely(size == 0) for size in input.shape):
            return "the input is empty"
        arguments = choose(
            _Input(input.shape, input.stride(), input.dtype, rank), *settings, *given
        )
        return arguments if isinstance(arguments, str) else function(input, *arguments)

    return route


def _routes() -> dict[Any, Route]:
    pools = {"max_pool1d": _route("max_pool1d", 1, _maximum)}
    for rank in (2, 3):
        for name, choose in (
            (f"max_pool{rank}d", _maximum),
            (f"max_pool{rank}d_with_indices", _maximum_with_indices),
            (f"avg_pool{rank}d", _average),
            (f"adaptive_max_pool{rank}d", _adaptive_maximum),
            (f"adaptive_avg_pool{rank}d", _adaptive_average),
        ):
            pools[name] = _route(name.removesuffix("_with_indices"), rank, choose)
    routes = {getattr(torch.ops.aten, name).default: route for name, route in pools.items()}

    resizes = [("upsample_bicubic2d", 2, "bicubic", False), *_torch_private.RESIZES]
    for rank, mode in enumerate(("linear", "bilinear", "trilinear"), 1):
        resizes.append((f"upsample_{mode}{rank}d", rank, mode, False))
        resizes.append((f"upsample_nearest{rank}d", rank, "nearest", False))
    for name, rank, *settings in resizes:
        routes[getattr(torch.ops.aten, name).vec] = _route("interpolate", rank, _resize, *settings)
    return routes


ROUTES = _routes()
