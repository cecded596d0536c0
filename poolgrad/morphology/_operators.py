"""Dilation, erosion, opening and closing."""

from collections.abc import Callable

import torch
from torch import Tensor

from poolgrad._core import _borders, _inputs, _morphology, _primitives
from poolgrad._core._notes import noted
from poolgrad._core._ops import wide
from poolgrad.morphology._footprints import Array, as_footprint, as_weight

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}


def _extreme(
    caller: str, input: Tensor, footprint: Tensor, weight: Tensor | None, minimum: bool, mode: str
) -> Tensor:
    """An erosion, or else a dilation, in one of the kernels' types."""
    rank = footprint.dim()
    if not minimum:
        footprint = footprint.flip(list(range(rank)))
    if weight is not None:
        weight = -weight if minimum else weight.flip(list(range(rank)))
    window = _morphology.centred([int(size) for size in footprint.shape], flipped=not minimum)
    windows = [] if torch.jit.is_tracing() else _borders.sliding(caller, window, input.shape, mode)
    if not _inputs.has_kernels(input) or not (weight is None or input.is_floating_point()):
        return _morphology.portable(input, footprint, weight, window, minimum, mode)
    layout = _primitives.is_channels_last(input, rank)
    return _morphology.morph_values(input, footprint, weight, windows, layout, minimum, mode)


def _of_masks(caller: str, input: Tensor, footprint: Tensor, minimum: bool, mode: str) -> Tensor:
    """For the types that no kernel has. An empty erosion gives their own largest value."""
    if input.dtype == torch.bool and _inputs.has_kernels(input):
        result = _extreme(caller, input.view(torch.uint8), footprint, None, minimum, mode)
        return (result.clamp(max=1) if minimum else result).view(torch.bool)
    if input.dtype in _SIGNED and mode != "zeros" and _inputs.has_kernels(input):
        signed = _SIGNED[input.dtype]
        sign = torch.iinfo(signed).min  # With this bit flipped, signed numbers have the same order.
        result = _extreme(caller, input.view(signed) ^ sign, footprint, None, minimum, mode)
        return result.bitwise_xor_(sign).view(input.dtype)
    result = _extreme(caller, input.to(_inputs.WIDER[input.dtype]), footprint, None, minimum, mode)
    most = 1 if input.dtype == torch.bool else torch.iinfo(input.dtype).max
    return result.clamp(0, most).to(input.dtype)


def _of_integers(
    caller: str, input: Tensor, footprint: Tensor, weight: Tensor, minimum: bool, mode: str
) -> Tensor:
    """With whole weights. Sums stop at the type's limits, and floats hold all the rest exactly."""
    limits = torch.iinfo(input.dtype)
    exact = torch.float32 if limits.bits <= 16 else torch.float64
    if limits.bits == 64 or not _inputs.has_kernels(input):
        exact = torch.int64
    most = min(2**limits.bits, 2**63 - 1)
    weight = weight.long().clamp(-most, most).to(exact)
    result = _extreme(caller, input.to(exact), footprint, weight, minimum, mode)
    return result.clamp(limits.min, limits.max).to(input.dtype)


def _apply(
    function: Callable[..., Tensor],
    minima: tuple[bool, ...],
    input: Tensor,
    footprint: Array,
    weight: Array | None,
    padding_mode: str | None,
) -> Tensor:
    """Erodes for each of `minima` that is true, and dilates for the others."""
    if not _inputs.is_local(input):
        return _inputs.record_local_call(
            function, input, footprint, weight=weight, padding_mode=padding_mode
        )
    caller = function.__name__
    mode = _borders.parse(caller, padding_mode)
    _inputs.check_dtype(caller, "input", _inputs.WIDER.get(input.dtype, input.dtype))
    footprint = as_footprint(caller, footprint).to(input.device)
    rank = footprint.dim()
    if input.dim() < rank or (not torch.jit.is_tracing() and 0 in input.shape[-rank:]):
        raise ValueError(
            f"{caller}: input must end in {rank} axes that are not empty, one for each of the "
            f"footprint's; got shape {tuple(input.shape)}"
        )
    if weight is not None:
        if isinstance(weight, Tensor) and weight.device != input.device:
            raise RuntimeError(f"{caller}: weight must be on {input.device}; got {weight.device}")
        precision = wide(input.dtype) if input.is_floating_point() else None
        weight = as_weight(caller, weight, footprint, precision).to(input.device)
        if precision is None and (weight.is_floating_point() or input.dtype == torch.bool):
            _inputs.check_dtype(caller, "weight", weight.dtype)
            input = input.to(weight.dtype)
    for minimum in minima:
        if weight is None and input.dtype in _inputs.WIDER:
            input = _of_masks(caller, input, footprint, minimum, mode)
        elif weight is None:
            input = _extreme(caller, input, footprint, None, minimum, mode)
        elif input.is_floating_point():
            input = _extreme(caller, input, footprint, weight.to(wide(input.dtype)), minimum, mode)
        else:
            input = _of_integers(caller, input, footprint, weight, minimum, mode)
    return input


@noted
def dilation(
    input: Tensor, footprint: Array, *, weight: Array | None = None, padding_mode: str | None = None
) -> Tensor:
    """The maximum of `input[p - s] + weight[s]` over the offsets `s` where `footprint` is not zero.

    This is `scipy.ndimage.grey_dilation` on the last `footprint.dim()` axes, with `weight` as its
    `structure`. Offsets count from entry `size // 2` of each axis. With no `padding_mode`, taps
    outside the input do not count. The gradient goes to the winning tap, and to its weight.
    """
    return _apply(dilation, (False,), input, footprint, weight, padding_mode)


@noted
def erosion(
    input: Tensor, footprint: Array, *, weight: Array | None = None, padding_mode: str | None = None
) -> Tensor:
    """The minimum of `input[p + s] - weight[s]`: `scipy.ndimage.grey_erosion`. See `dilation`."""
    return _apply(erosion, (True,), input, footprint, weight, padding_mode)


@noted
def opening(
    input: Tensor, footprint: Array, *, weight: Array | None = None, padding_mode: str | None = None
) -> Tensor:
    """An erosion and then a dilation, which removes bright details. See `dilation`."""
    return _apply(opening, (True, False), input, footprint, weight, padding_mode)


@noted
def closing(
    input: Tensor, footprint: Array, *, weight: Array | None = None, padding_mode: str | None = None
) -> Tensor:
    """A dilation and then an erosion, which fills dark details. See `dilation`."""
    return _apply(closing, (False, True), input, footprint, weight, padding_mode)
