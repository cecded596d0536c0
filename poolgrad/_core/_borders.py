"""`padding_mode`: what the padding holds. The ops take "" for None, where it holds nothing."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _geometry
from poolgrad._core._geometry import Window

_MODES = ("zeros", "reflect", "replicate", "circular")


def parse(caller: str, padding_mode: Any) -> str:
    """Reads a mode in any letter case. `F.pad`'s "constant" means "zeros"."""
    if padding_mode is None:
        return ""
    mode = padding_mode.lower() if isinstance(padding_mode, str) else None
    if mode not in (*_MODES, "constant"):
        error = TypeError if mode is None else ValueError
        raise error(
            f"{caller}: padding_mode must be None or one of {', '.join(map(repr, _MODES))}; "
            f"got {padding_mode!r}"
        )
    return "zeros" if mode == "constant" else str(mode)


def sliding(caller: str, window: Window, shape: Sequence[int], mode: str) -> list[int]:
    """As `_geometry.sliding`, with the windows that an unpadded pool has on the padded input."""
    windows = _geometry.sliding(caller, window, shape)
    rank = len(window.kernel)
    # With a mode, padding counts as input, so the last window may start in it.
    for axis in range(rank if mode and window.ceil_mode else 0):
        whole = shape[axis - rank] + sum(_geometry.padding(window, axis, shape[axis - rank]))
        windows[7 * axis + 1] = _geometry.output_size(unpadded(window), axis, whole)
    return windows


def unpadded(window: Window) -> Window:
    """The same windows without their padding, for an input that `pad` has already padded."""
    none = [0 for _ in window.kernel]
    return Window(window.kernel, window.stride, window.dilation, none, none, "", window.ceil_mode)


def pad(input: Tensor, window: Window, mode: str, value: float = 0.0) -> Tensor:
    """`F.pad` by a window's padding, for any dtype and leading axes. TorchScript compiles it."""
    rank = len(window.kernel)
    for axis in range(rank):
        size = input.size(axis - rank)
        low, high = _geometry.padding(window, axis, size)
        if mode == "zeros":
            input = F.pad(input, [0] * (2 * (rank - 1 - axis)) + [low, high], value=value)
            continue
        positions = torch.arange(-low, size + high, device=input.device)
        sizes = torch.zeros_like(positions) + size  # ONNX takes no remainder by a symbolic int.
        if mode == "reflect":
            phases = positions.abs() % (2 * sizes - 2).clamp(min=1)
            positions = size - 1 - (size - 1 - phases).abs()
        elif mode == "replicate":
            positions = size - 1 - (size - 1 - positions.clamp(min=0)).clamp(min=0)
        else:
            positions = positions % sizes
        input = input.index_select(axis - rank, positions)
    return input


def padded(input: Tensor, window: Window, mode: str) -> tuple[Tensor, Window]:
    """The input and the windows to give to torch's ops, padded if there is a mode."""
    return (input, window) if mode == "" else (pad(input, window, mode), unpadded(window))


def unpadded_indices(indices: Tensor, input: Tensor, window: Window, mode: str) -> Tensor:
    """Flat indices into what `pad` gave, as indices into the input; -1 for a padded zero."""
    if mode == "":
        return indices
    rank = len(window.kernel)
    cells = torch.arange(input.flatten(-rank).size(-1), device=input.device)
    return pad(cells.view(input.shape[-rank:]), window, mode, -1.0).flatten()[indices]
