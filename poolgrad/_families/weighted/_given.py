"""Reads the tensors, weights and widths that the weighted windows take."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _borders, _geometry, _inputs
from poolgrad._core._constants import beside
from poolgrad._core._geometry import Window
from poolgrad._families.pools import _primitives

Weights: TypeAlias = Tensor | Sequence[Tensor | Sequence[float]] | Sequence[float]
Sigma: TypeAlias = float | Tensor | Sequence[float | Tensor]

_MAX_KERNEL = 2**24 - 1  # Each tap's weight is stored.


def in_floats(caller: str, name: str, tensor: Tensor) -> Tensor:
    """Casts integers to a float dtype that holds them, but uint8 and bool to uint8."""
    if tensor.is_floating_point() or tensor.is_complex() or tensor.is_quantized:
        _inputs.check_dtype(caller, name, tensor.dtype, floating=True)
        return tensor
    if tensor.dtype in (torch.uint8, torch.bool):
        return tensor.to(torch.uint8)
    return tensor.float() if tensor.element_size() <= 2 else tensor.double()


def alike(caller: str, input: Tensor, name: str, other: Any) -> tuple[Tensor, Tensor]:
    """Two tensors of one shape, in one dtype that the kernels take."""
    _inputs.check_beside(caller, name, other, input)
    if _inputs.differ(other.shape, input.shape):
        raise ValueError(
            f"{caller}: {name} must have the shape of input, {tuple(input.shape)}; "
            f"got {tuple(other.shape)}"
        )
    input, other = in_floats(caller, "input", input), in_floats(caller, name, other)
    dtype = torch.promote_types(input.dtype, other.dtype)
    return input.to(dtype), other.to(dtype)


def has_axes(value: Any) -> bool:
    """Whether it is a sequence, or an array or tensor that is no scalar."""
    if isinstance(value, int | float | tuple | list):
        return isinstance(value, tuple | list)
    return getattr(value, "ndim", 0) > 0


def _is_square(weights: Sequence[Any]) -> bool:
    """Whether they are written as the kernel of a 2-D convolution would be."""
    return len(weights) > 1 and all(
        isinstance(row, tuple | list)
        and len(row) == len(weights)
        and not any(isinstance(entry, Tensor) for entry in row)
        for row in weights
    )


def _stacked(entries: Sequence[Any], dtype: torch.dtype | None) -> Tensor:
    """Stacks numbers and tensors, on the device of the first tensor."""
    first = next(entry for entry in entries if isinstance(entry, Tensor))
    return torch.stack(
        [
            entry.to(dtype=dtype)
            if isinstance(entry, Tensor)
            else torch.full((), entry, dtype=dtype, device=first.device)
            for entry in entries
        ]
    )


def rows_of(
    caller: str, weights: Any, dtype: torch.dtype | None = None, device: str | None = None
) -> list[Tensor]:
    """A 1-D tensor for each axis; a lone row is one axis. `dtype` and `device` are for lists."""
    nested = isinstance(weights, tuple | list) and len(weights) > 0 and has_axes(weights[0])
    expected = f"{caller}: weights must be one 1-D tensor of real numbers for each of 1 to 3 axes"
    if nested and _is_square(weights):
        raise ValueError(
            f"{expected}; got a square list of lists, {weights!r}, which is ambiguous. If it is a "
            "2-D kernel, pass its two factors, such as ([1, 2, 1], [-1, 0, 1]) for Sobel's."
            " If it has a row for each axis, make each row a tensor"
        )
    rows = []
    for row in weights if nested else [weights]:
        if not isinstance(row, Tensor):
            entries = _arguments.listed(row)
            if not isinstance(entries, tuple | list):
                raise TypeError(f"{expected}; got {row!r}")
            if any(isinstance(entry, Tensor) for entry in entries):
                row = _stacked(entries, dtype)
            elif all(isinstance(entry, numbers.Real) for entry in entries):
                row = torch.tensor(entries, dtype=dtype or torch.get_default_dtype(), device=device)
            else:
                raise TypeError(f"{expected}; got {row!r}")
        if not _inputs.is_local(row):
            _inputs.refuse(caller, "weights", row)
        if row.dim() != 1 or row.is_complex() or (not torch.jit.is_tracing() and row.numel() == 0):
            raise ValueError(f"{expected}; got {row.dtype} of shape {tuple(row.shape)}")
        rows.append(row)
    if len(rows) > 3:
        raise ValueError(f"{expected}; got {len(rows)} of them")
    return rows


def length(row: Tensor) -> int:
    return len(row.unbind()) if torch.jit.is_tracing() else row.shape[0]


def positive(caller: str, name: str, value: Any) -> float:
    """A finite float above zero, from a number, or an array or tensor of one."""
    if isinstance(value, Tensor) and value.requires_grad:
        raise ValueError(f"{caller}: there is no derivative by {name}; pass {name}.detach()")
    number = _arguments.listed_or_scalar(value)
    if not isinstance(number, float | int | torch.SymFloat) and hasattr(number, "item"):
        number = number.item()
    if not isinstance(number, numbers.Real | torch.SymFloat) or isinstance(number, bool):
        raise TypeError(f"{caller}: {name} must be a number; got {value!r}")
    if not 0 < number < math.inf:  # type: ignore[operator]
        raise ValueError(f"{caller}: {name} must be positive and finite; got {number}")
    return float(number)


def odd_sizes(caller: str, kernel_size: Any, rank: int) -> list[int]:
    sizes = _arguments.positives(caller, "kernel_size", kernel_size, rank, ValueError)
    if any(size % 2 == 0 or size > _MAX_KERNEL for size in sizes):
        raise ValueError(
            f"{caller}: kernel_size must be odd, and at most {_MAX_KERNEL}; got {kernel_size}"
        )
    return sizes


def is_per_sample(sigma: Any) -> bool:
    return isinstance(sigma, Tensor) and sigma.dim() == 2


def as_table(caller: str, sigma: Any) -> Any:
    """Rows of numbers, in lists or an array, become a tensor. Any other sigma stays as it is."""
    if isinstance(sigma, Tensor) or not has_axes(sigma) or not len(sigma):
        return sigma
    if isinstance(sigma[0], Tensor) or not has_axes(sigma[0]):
        return sigma
    try:
        rows = [_arguments.listed(row) for row in sigma]
        return torch.tensor(rows, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{caller}: sigma must have equal rows of numbers ({error})") from None


def sigmas_of_samples(caller: str, sigma: Tensor, rank: int) -> list[float | Tensor]:
    """A column for each axis, which gives a row of weights for each sample."""
    if _inputs.differ(sigma.shape[1:], [rank]) or sigma.is_complex():
        raise ValueError(
            f"{caller}: a sigma for each sample must be real, of shape (N, {rank}) or (1, {rank}); "
            f"got {sigma.dtype} of shape {tuple(sigma.shape)}"
        )
    for extreme in sigma.detach().aminmax() if _inputs.can_read(sigma) and sigma.numel() else ():
        positive(caller, "sigma", extreme)
    return list(sigma.unsqueeze(2).unbind(1))


def sigmas(caller: str, sigma: Any, rank: int) -> list[float | Tensor]:
    """A sigma for each axis. A tensor stays a tensor, so that it can be learned."""
    entries = list(sigma.unbind()) if isinstance(sigma, Tensor) and sigma.dim() == 1 else sigma
    if isinstance(entries, tuple | list) and len(entries) not in (1, rank):
        raise ValueError(
            f"{caller}: sigma must be one value, or one for each of {rank} axes; got {sigma!r}"
        )
    widths: list[float | Tensor] = []
    for entry in _arguments.per_axis(caller, "sigma", entries, rank, ValueError):
        if isinstance(entry, Tensor) and _inputs.can_read(entry):
            positive(caller, "sigma", entry.detach())
        widths.append(entry if isinstance(entry, Tensor) else positive(caller, "sigma", entry))
    return widths


def _gaussian(size: int, sigma: float | Tensor, dtype: torch.dtype, input: Tensor) -> Tensor:
    """Weights that add up to 1. Tiny ones become 0, since subnormal products are slow."""
    if not isinstance(sigma, Tensor) and not torch.compiler.is_compiling():
        # One op in place of six, which take as long as the blur on a small image or on a GPU.
        terms = [
            math.exp(-0.5 * (i / max(sigma, 1e-3)) ** 2) for i in range(-(size // 2), size // 2 + 1)
        ]
        total = math.fsum(terms)
        weights = [term / total if term > 1e-20 * total else 0.0 for term in terms]
        return beside(torch.tensor(weights, dtype=dtype, device="cpu"), input)
    steps = torch.arange(-(size // 2), size // 2 + 1, dtype=dtype, device=input.device)
    if isinstance(sigma, Tensor):
        sigma = beside(sigma.to(dtype), steps)
        sigma = sigma.where(sigma > 0, math.nan)  # where it could not be checked
    elif sigma < 1e-3:
        sigma = 1e-3
    return F.threshold(((steps / sigma).square() * -0.5).softmax(-1), 1e-20, 0.0)


def gaussians(
    sizes: Sequence[int], widths: Sequence[float | Tensor], dtype: torch.dtype, input: Tensor
) -> list[Tensor]:
    """A row for each axis, made once for axes that are alike."""
    rows: list[Tensor] = []
    for i, (size, sigma) in enumerate(zip(sizes, widths, strict=True)):
        plain = not isinstance(sigma, Tensor) and not isinstance(widths[i - 1], Tensor)
        again = i > 0 and plain and size == sizes[i - 1] and sigma == widths[i - 1]
        rows.append(rows[-1] if again else _gaussian(size, sigma, dtype, input))
    return rows


def boxes(sizes: Sequence[int], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    return [torch.full((size,), 1 / size, dtype=dtype, device=device) for size in sizes]


def mode_of_statistics(caller: str, window: Window, padding_mode: Any) -> str:
    """The ops' mode for moments. Without a `padding_mode`, only the elements inside count."""
    mode = _borders.parse(caller, padding_mode)
    if mode or not (window.same or any(side > 0 for side in (*window.low, *window.high))):
        return mode
    for axis, taps in enumerate(window.kernel):
        if window.low[axis] >= taps or window.high[axis] >= taps:
            raise ValueError(
                f"{caller}: without a padding_mode, padding must be less than the window ({taps} "
                f"wide), or one would be empty; got {(window.low[axis], window.high[axis])}"
            )
    return "inside"


def settings(caller: str, input: Tensor, window: Window, mode: str) -> tuple[list[int], bool, str]:
    """The arguments that all the ops have, or an error if the window does not fit."""
    if torch.jit.is_tracing():  # A trace's sizes are tensors, and it has no ops of ours.
        return [], False, mode
    windows = _borders.sliding(caller, window, input.shape, mode)
    return windows, _primitives.is_channels_last(input, len(window.kernel)), mode


def centred(sizes: list[int]) -> Window:
    """Odd windows that keep the size."""
    ones, halves = [1 for _ in sizes], [size // 2 for size in sizes]
    return _geometry.Window(sizes, ones, ones, halves, halves, "", False)
