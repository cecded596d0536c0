"""Pooling over windows that the data decides: a mask, or groups of rows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Proxy

from poolgrad._core import _arguments, _inputs, _segments, _segments_linear
from poolgrad._core._arguments import Ints
from poolgrad._core._notes import noted


def parse_reduction(caller: str, reduction: Any) -> str:
    return _arguments.word(caller, "reduction", reduction, ("max", "min", "sum", "mean"))


def _check_input(caller: str, input: Tensor, reduction: str) -> None:
    _inputs.check_local(caller, "input", input)
    dtype = input.dtype
    _inputs.check_dtype(
        caller, "input", _inputs.WIDER.get(dtype, dtype) if reduction in ("max", "min") else dtype
    )


def _axis(caller: str, dim: Any, input: Tensor) -> int:
    axis = _arguments.integer(caller, "dim", dim)
    if not -input.dim() <= axis < input.dim():
        raise IndexError(
            f"{caller}: dim must be an axis of input, of shape {tuple(input.shape)}; got {axis}"
        )
    return axis % input.dim()


def _beside(caller: str, name: str, value: Any, input: Tensor) -> Tensor:
    """A tensor on the input's device. A list or an array is taken there."""
    if isinstance(value, list | tuple | range) or (
        not isinstance(value, Tensor) and hasattr(value, "__array__")
    ):
        try:
            if not isinstance(value, list | tuple | range):
                # Torch takes no array with negative strides, and warns of one that is read-only.
                value = (value if hasattr(value, "strides") else value.__array__()).copy()
            value = torch.as_tensor(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{caller}: {name} must be an array of numbers ({error})") from None
        return value.to(input.device)
    _inputs.check_local(caller, name, value)
    if value.device != input.device:
        raise RuntimeError(f"{caller}: {name} must be on {input.device}; got {value.device}")
    return value


def _fit_mask(caller: str, mask: Any, input: Tensor, axes: list[int], rank: int) -> Tensor:
    """As bools, with `rank` axes."""
    mask = _beside(caller, "mask", mask, input)
    while mask.dim() > rank and mask.dim() <= input.dim() and mask.shape[-1] == 1:
        mask = mask.squeeze(-1)
    fits = axes[-1] < mask.dim() <= rank
    if fits and not torch.jit.is_tracing():  # A trace's sizes are tensors.
        sizes = enumerate(zip(mask.shape, input.shape, strict=False))
        fits = all(own == size or (own == 1 and i not in axes) for i, (own, size) in sizes)
    if not fits:
        raise ValueError(
            f"{caller}: mask must have the leading axes of input up to dim, "
            f"{tuple(input.shape[: axes[-1] + 1])}, and may have more; those but dim may be 1. "
            f"Got shape {tuple(mask.shape)} for input of shape {tuple(input.shape)} and "
            f"dim={axes[0] if len(axes) == 1 else tuple(axes)}"
        )
    mask = mask if mask.dtype == torch.bool else mask != 0
    while mask.dim() < rank:
        mask = mask.unsqueeze(-1)
    return mask


def _rows_last(input: Tensor, axis: int) -> Tensor:
    """With the axes after this one as one axis of channels, before it."""
    flat = input.unsqueeze(-1) if axis == input.dim() - 1 else input.flatten(axis + 1)
    return flat.transpose(-1, -2)


def _axes(caller: str, dim: Any, input: Tensor) -> list[int]:
    dims = _arguments.listed(dim)
    axes = sorted(
        [_axis(caller, d, input) for d in (dims if isinstance(dims, tuple | list) else [dims])]
    )
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"{caller}: dim must name at least one axis, and none twice; got {dim}")
    return axes


def _merged(tensor: Tensor, axes: list[int]) -> Tensor:
    """With those axes as one, in the place of the first."""
    first, count = axes[0], len(axes)
    return tensor.movedim(axes, list(range(first, first + count))).flatten(first, first + count - 1)


@noted
def masked_pool(input: Tensor, mask: Tensor, reduction: str, dim: Ints = 1) -> Tensor:
    """The "max", "min", "sum" or "mean" over `dim`, of the entries where `mask` is not zero.

    `mask` has the input's leading axes, such as (batch, tokens) for (batch, tokens, channels); any
    but `dim` may be 1. A masked value never matters, and where all are masked the result is 0.
    `dim` may name several axes, such as (2, 3) for a region of an image.
    """
    caller = "masked_pool"
    if isinstance(input, Proxy):
        return _inputs.record_call(masked_pool, input, mask, reduction, dim)
    reduction = parse_reduction(caller, reduction)
    _check_input(caller, input, reduction)
    axes = _axes(caller, dim, input)
    mask, axis = _fit_mask(caller, mask, input, axes, input.dim()), axes[0]
    if len(axes) > 1:
        input, mask = _merged(input, axes), _merged(mask, axes)
    shape = [*input.shape[:axis], *input.shape[axis + 1 :]]
    # The channels are the axes along which the mask is the same: the last ones, or the one before.
    last = max([axis, *[i for i in range(axis, input.dim()) if mask.shape[i] != 1]])
    if last != axis:
        input, mask = input.movedim(axis, last), mask.movedim(axis, last)
    if last == input.dim() - 1 and last > 1 and mask.shape[-2] == 1:
        x, mask = input, mask.squeeze(-2)
    else:
        x, mask = _rows_last(input, last), mask.flatten(last)
    return _segments.pool(x, mask.expand(*x.shape[:-2], -1), "mask", 1, reduction).reshape(shape)


def _group_numbers(caller: str, name: str, value: Any, input: Tensor) -> Tensor:
    numbers = _beside(caller, name, value, input)
    inexact = numbers.is_floating_point() or numbers.is_complex() or numbers.dtype == torch.bool
    if inexact and numbers.numel() > 0:  # An empty list becomes floats.
        raise TypeError(f"{caller}: {name} must hold integers; got {numbers.dtype}")
    if numbers.dim() != 1:
        raise ValueError(f"{caller}: {name} must have one axis; got shape {tuple(numbers.shape)}")
    return numbers.long()


def _groups_in(index: Tensor) -> Any:
    if index.numel() == 0:
        return 0
    if torch.jit.is_tracing():
        return index.max() + 1
    last = index.max().clamp(min=0).item()
    if _arguments.surely(last >= _arguments.LIMIT):
        raise IndexError(f"segment_pool: index must be below {_arguments.LIMIT}; got {last}")
    return last + 1


def _pool_jagged(input: Any, reduction: str, dim: Any) -> Tensor:
    if input.layout != torch.jagged:
        raise NotImplementedError(
            "segment_pool: a nested input must have layout=torch.jagged; got torch.strided"
        )
    ragged = input._ragged_idx
    if _axis("segment_pool", dim, input) not in (0, ragged):
        raise ValueError(f"segment_pool: dim must be the ragged axis, {ragged}; got {dim}")
    values, offsets, lengths = input.values(), input.offsets(), input.lengths()
    if lengths is None:
        return segment_pool(values, reduction, offsets=offsets, dim=ragged - 1).movedim(
            ragged - 1, 0
        )
    # Each gap between two sequences is a group too, and is dropped.
    ends = torch.stack([offsets[:-1], offsets[:-1] + lengths], 1).flatten()
    pooled = segment_pool(values, reduction, offsets=F.pad(ends, (1, 0)), dim=ragged - 1)
    return pooled.movedim(ragged - 1, 0)[1::2].contiguous()


@noted
def segment_pool(
    input: Tensor,
    reduction: str,
    *,
    index: Tensor | None = None,
    offsets: Tensor | None = None,
    size: int | None = None,
    dim: int = 0,
) -> Tensor:
    """The "max", "min", "sum" or "mean" of each of `size` groups of rows, which lie along `dim`.

    `index` gives each row's group, sorted or not; without `size`, the largest is the last group. Or
    group `g` has the rows `offsets[g]:offsets[g + 1]`. A jagged nested tensor needs neither, and is
    pooled over its ragged axis. An empty group gives 0.
    """
    caller = "segment_pool"
    if isinstance(input, Proxy):
        groups = {"index": index, "offsets": offsets, "size": size, "dim": dim}
        return _inputs.record_call(segment_pool, input, reduction, **groups)
    reduction = parse_reduction(caller, reduction)
    if isinstance(input, Tensor) and input.is_nested:
        if index is not None or offsets is not None or size is not None:
            raise ValueError(f"{caller}: a nested input takes no index, offsets or size")
        return _pool_jagged(input, reduction, dim)
    _check_input(caller, input, reduction)
    axis = _axis(caller, dim, input)
    if (index is None) == (offsets is None):
        got = "neither" if index is None else "both"
        raise ValueError(f"{caller}: give one of index and offsets; got {got}")
    if size is not None:
        size = _arguments.bounded(caller, "size", size, 0, ValueError)
    by, checking = "offsets" if index is None else "index", not torch.jit.is_tracing()
    numbers = _group_numbers(caller, by, offsets if index is None else index, input)
    length = numbers.shape[0]
    if by == "offsets":
        if checking and (length == 0 or (size is not None and length != size + 1)):
            wanted = "at least 1" if size is None else size + 1
            raise ValueError(
                f"{caller}: offsets must have size + 1 entries, {wanted}; got {length}"
            )
        size = length - 1
    elif checking and length != input.shape[axis]:
        raise ValueError(
            f"{caller}: index must have an entry for each of the {input.shape[axis]} rows along "
            f"dim={axis} of input, of shape {tuple(input.shape)}; got {length}"
        )
    count = _groups_in(numbers) if size is None else size
    rows_last = axis == input.dim() - 1 and axis > 0
    x = input if rows_last else _rows_last(input, axis)
    pooled = _segments.pool(x, numbers.expand(*x.shape[:-2], -1), by, count, reduction)
    if rows_last:
        return pooled
    return pooled.transpose(-1, -2).reshape(*input.shape[:axis], count, *input.shape[axis + 1 :])


def _autocast(tensor: Tensor) -> Tensor:
    """As for `F.linear`."""
    device = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64 and device != "meta"
    if eligible and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def _parameter(caller: str, name: str, value: Any, input: Tensor, *shape: int | None) -> Tensor:
    _inputs.check_local(caller, name, value)
    tensor = _autocast(_beside(caller, name, value, input))
    fits = tensor.dim() == len(shape)
    if fits and not torch.jit.is_tracing():
        fits = shape[-1] == tensor.shape[-1]
    if not fits or tensor.dtype != input.dtype:
        wanted = ", ".join("features" if size is None else str(size) for size in shape)
        raise RuntimeError(
            f"{caller}: {name} must be {input.dtype} of shape ({wanted}); "
            f"got {tensor.dtype} of shape {tuple(tensor.shape)}"
        )
    return tensor


@noted
def linear_max_pool(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    dim: int = 1,
) -> Tensor:
    """`masked_pool(F.linear(input, weight, bias), mask, "max", dim)`, without the full product.

    Masked rows are left out of the product, and the backward visits only the winners.
    """
    caller = "linear_max_pool"
    if isinstance(input, Proxy):
        return _inputs.record_call(linear_max_pool, input, weight, bias, mask=mask, dim=dim)
    _inputs.check_local(caller, "input", input)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    axis = _axis(caller, dim, input)
    if axis == input.dim() - 1:
        raise ValueError(
            f"{caller}: dim must not be the last axis, which weight multiplies; "
            f"got dim={dim} for input of shape {tuple(input.shape)}"
        )
    input = _autocast(input)
    weight = _parameter(caller, "weight", weight, input, None, input.shape[-1])
    bias = None if bias is None else _parameter(caller, "bias", bias, input, weight.shape[0])
    if mask is not None:
        mask = _fit_mask(caller, mask, input, [axis], input.dim() - 1)
        mask = mask.expand(input.shape[:-1]).movedim(axis, -1)
    x = input.movedim(axis, -2)
    if _inputs.has_kernels(x):
        return _segments_linear.linear_max(x, weight, bias, mask)[0]
    if mask is None:
        mask = torch.ones_like(x[..., 0], dtype=torch.bool)
    scores = F.linear(x.masked_fill(~mask.unsqueeze(-1), 0), weight, bias)
    return _segments.pool(scores.transpose(-1, -2), mask, "mask", 1, "max").squeeze(-1)
