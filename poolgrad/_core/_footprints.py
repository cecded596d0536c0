"""Reads a caller's footprint, for morphology and for ranks."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from poolgrad._core import _arguments, _inputs, _torch_private

# Anything with a `tolist`, such as a numpy array, is accepted too.
Array: TypeAlias = Tensor | Sequence[Any]


def as_tensor(caller: str, name: str, value: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor as it is, or one on the CPU from an array. Its floats get `dtype`, if given."""
    if isinstance(value, Tensor):
        if not _inputs.is_local(value):
            raise TypeError(f"{caller}: {name} must be neither sparse, nested nor a DTensor")
        tensor = value
    else:
        # Torch takes no array with negative strides, and Dynamo lists no array of floats.
        entries = value if torch.compiler.is_dynamo_compiling() else _arguments.listed(value)
        try:
            tensor = torch.as_tensor(entries, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"{caller}: {name} must be a tensor, an array or nested lists of numbers; "
                f"got {type(value).__name__} ({error})"
            ) from None
        if tensor.is_floating_point() and dtype is not None:
            tensor = torch.as_tensor(entries, dtype=dtype, device="cpu")
    if tensor.is_complex():
        raise TypeError(f"{caller}: {name} must be real; got {tensor.dtype}")
    return tensor


def parse(caller: str, value: Any, rank: int | None = None) -> Tensor:
    """The footprint as bools, on its own device. Without a `rank`, it may have 1 to 3 axes."""
    footprint = as_tensor(caller, "footprint", value)
    shape = () if torch.jit.is_tracing() else tuple(footprint.shape)
    if len(shape) == 1 and 0 < shape[0] <= 3 and footprint.dtype != torch.bool:
        _refuse_a_size(caller, footprint.detach().float())
    if not (1 <= footprint.dim() <= 3 if rank is None else footprint.dim() == rank):
        raise ValueError(
            f"{caller}: footprint must have {rank or '1 to 3'} axes, such as torch.ones"
            f"({', '.join('3' * (rank or 2))}); got shape {tuple(footprint.shape)}"
        )
    marks = footprint.bool()
    rule = f"{caller}: footprint must have an element that is not zero"
    if 0 in shape:
        raise ValueError(f"{rule}; got none in shape {shape}")
    if shape:
        _require(marks.any(), rule, lambda: f"none in shape {shape}")
    return marks


def _refuse_a_size(caller: str, entries: Tensor) -> None:
    """Refuses a size such as `(5, 5)`, which SciPy would take in the footprint's place."""

    def got() -> str:
        size = tuple(entries.long().tolist())
        return f"{size}. For a box of that size, pass torch.ones({size})"

    is_mask = (entries <= 1).all() | (entries != entries.floor()).any()
    _require(is_mask, f"{caller}: footprint must be a mask, not a size", got)


def _require(condition: Tensor, rule: str, got: Callable[[], str]) -> None:
    """Raises if the condition is false. In a graph or on a GPU it asserts, so as not to wait."""
    if torch.compiler.is_compiling():
        if not _torch_private.transforms_are_active():
            _torch_private.assert_async(condition, rule)
        return
    try:
        # Unlike a branch on its value, a plan can hold this.
        _torch_private.assert_async(condition, rule)
    except RuntimeError:
        with contextlib.suppress(RuntimeError):  # Under vmap, there is no one answer.
            if not condition:
                raise ValueError(f"{rule}; got {got()}") from None
