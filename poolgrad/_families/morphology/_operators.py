"""Dilation, erosion, opening and closing."""

from collections.abc import Callable

import torch
from torch import Tensor

from poolgrad._core import _axes, _borders, _footprints, _inputs
from poolgrad._core._constants import beside
from poolgrad._core._footprints import Array
from poolgrad._core._plans import plan_cached
from poolgrad._core._shapes import wide
from poolgrad._families.morphology import _ops
from poolgrad._families.morphology._elements import as_weight
from poolgrad._families.pools import _primitives

__all__ = ["closing", "dilation", "erosion", "opening"]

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
    footprint, weight = beside(footprint, input), None if weight is None else beside(weight, input)
    window = _ops.centred([int(size) for size in footprint.shape], flipped=not minimum)
    windows = [] if torch.jit.is_tracing() else _borders.sliding(caller, window, input.shape, mode)
    if not _inputs.has_kernels(input) or not (weight is None or input.is_floating_point()):
        return _ops.portable(input, footprint, weight, window, minimum, mode)
    layout = _primitives.is_channels_last(input, rank)
    return _ops.morph_values(input, footprint, weight, windows, layout, minimum, mode)


def _of_masks(caller: str, input: Tensor, footprint: Tensor, minimum: bool, mode: str) -> Tensor:
    """Erodes or dilates a dtype that has no kernels. An empty erosion gives its largest value."""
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
    """Erodes or dilates integers with integer weights, exactly. Sums saturate at the limits."""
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
    spatial_dims: int | None,
) -> Tensor:
    """Erodes for each of `minima` that is true, and dilates for the others."""
    if not _inputs.is_local(input):
        options = {"weight": weight, "padding_mode": padding_mode, "spatial_dims": spatial_dims}
        return _inputs.record_local_call(function, input, footprint, **options)
    caller = function.__name__
    mode = _borders.parse(caller, padding_mode)
    _inputs.check_dtype(caller, "input", _inputs.WIDER.get(input.dtype, input.dtype))
    footprint = _footprints.parse(caller, footprint)
    _axes.check_window(caller, input, footprint.dim(), spatial_dims, ValueError)
    if weight is not None:
        if isinstance(weight, Tensor) and not weight.is_cpu:
            _inputs.check_beside(caller, "weight", weight, input)
        precision = wide(input.dtype) if input.is_floating_point() else None
        weight = as_weight(caller, weight, footprint, precision)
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


@plan_cached
def dilation(
    input: Tensor,
    footprint: Array,
    *,
    weight: Array | None = None,
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> Tensor:
    """Replaces each element with the maximum of its neighbourhood, which grows bright regions.

    At position `p`, the result is the maximum of `input[p - s] + weight[s]` over the footprint's
    offsets `s`, as in `scipy.ndimage.grey_dilation`. The gradient goes to the winning element and
    its weight.

    Args:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint. Floats,
            integers or bools.
        footprint: The neighbourhood, such as `disk(2)`: a tensor, array or nested list with 1 to 3
            axes, whose non-zero entries count. Its centre is entry `size // 2` of each axis.
        weight: Heights of the footprint's shape, as SciPy's `structure`. They get a gradient.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Returns:
        A tensor of the input's shape and dtype. But integers with a floating-point `weight`, and
        bools with any, take the weight's dtype.

    Example:
        >>> from poolgrad.morphology import cross, dilation
        >>> x = torch.tensor([[0, 0, 0, 0], [0, 7, 0, 0], [0, 0, 0, 0]])
        >>> dilation(x, cross())
        tensor([[0, 7, 0, 0],
                [7, 7, 7, 0],
                [0, 7, 0, 0]])
    """
    return _apply(dilation, (False,), input, footprint, weight, padding_mode, spatial_dims)


@plan_cached
def erosion(
    input: Tensor,
    footprint: Array,
    *,
    weight: Array | None = None,
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> Tensor:
    """Replaces each element with the minimum of its neighbourhood, which shrinks bright regions.

    At position `p`, the result is the minimum of `input[p + s] - weight[s]` over the footprint's
    offsets `s`, as in `scipy.ndimage.grey_erosion`. The gradient goes to the winning element and
    its weight.

    Args:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint. Floats,
            integers or bools.
        footprint: The neighbourhood, such as `disk(2)`: a tensor, array or nested list with 1 to 3
            axes, whose non-zero entries count. Its centre is entry `size // 2` of each axis.
        weight: Heights of the footprint's shape, as SciPy's `structure`. They get a gradient.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Returns:
        A tensor of the input's shape and dtype. But integers with a floating-point `weight`, and
        bools with any, take the weight's dtype.

    Example:
        >>> from poolgrad.morphology import erosion
        >>> erosion(torch.tensor([0, 5, 6, 7, 0]), [1, 1, 1])
        tensor([0, 0, 5, 0, 0])
    """
    return _apply(erosion, (True,), input, footprint, weight, padding_mode, spatial_dims)


@plan_cached
def opening(
    input: Tensor,
    footprint: Array,
    *,
    weight: Array | None = None,
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> Tensor:
    """Erodes and then dilates, which removes bright details smaller than the footprint.

    Args:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint. Floats,
            integers or bools.
        footprint: The neighbourhood, such as `disk(2)`: a tensor, array or nested list with 1 to 3
            axes, whose non-zero entries count. Its centre is entry `size // 2` of each axis.
        weight: Heights of the footprint's shape, as SciPy's `structure`. They get a gradient.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Returns:
        A tensor of the input's shape and dtype. But integers with a floating-point `weight`, and
        bools with any, take the weight's dtype.

    Example:
        >>> from poolgrad.morphology import opening
        >>> opening(torch.tensor([0, 9, 0, 5, 5, 5, 0]), [1, 1, 1])
        tensor([0, 0, 0, 5, 5, 5, 0])
    """
    return _apply(opening, (True, False), input, footprint, weight, padding_mode, spatial_dims)


@plan_cached
def closing(
    input: Tensor,
    footprint: Array,
    *,
    weight: Array | None = None,
    padding_mode: str | None = None,
    spatial_dims: int | None = None,
) -> Tensor:
    """Dilates and then erodes, which fills dark details smaller than the footprint.

    Args:
        input: `(..., *spatial)`, with a spatial dimension for each axis of the footprint. Floats,
            integers or bools.
        footprint: The neighbourhood, such as `disk(2)`: a tensor, array or nested list with 1 to 3
            axes, whose non-zero entries count. Its centre is entry `size // 2` of each axis.
        weight: Heights of the footprint's shape, as SciPy's `structure`. They get a gradient.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With None, only the
            elements inside the input count.
        spatial_dims: An input that looks channels-last, such as `(H, W, 3)`, is refused unless this
            repeats the number of spatial dimensions.

    Returns:
        A tensor of the input's shape and dtype. But integers with a floating-point `weight`, and
        bools with any, take the weight's dtype.

    Example:
        >>> from poolgrad.morphology import closing
        >>> closing(torch.tensor([True, True, False, True, True]), [1, 1, 1])
        tensor([True, True, True, True, True])
    """
    return _apply(closing, (False, True), input, footprint, weight, padding_mode, spatial_dims)
