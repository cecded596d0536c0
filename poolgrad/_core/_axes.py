"""Which axes of a filter's input are spatial, which a caller can settle with `spatial_dims`."""

from typing import Any

import torch
from torch import Tensor, nn

from poolgrad._core import _arguments

_COLOURS = (1, 3, 4)
_LEAST_SIDE = 16  # the shortest side of what is taken for an image


def parse(caller: str, spatial_dims: Any) -> int | None:
    if spatial_dims is None:
        return None
    rank = _arguments.integer(caller, "spatial_dims", spatial_dims)
    if not 1 <= rank <= 3:
        raise ValueError(f"{caller}: spatial_dims must be 1, 2, 3 or None; got {rank}")
    return rank


def parse_for(caller: str, spatial_dims: Any, rank: int) -> int | None:
    """Parses `spatial_dims` for a window that already fixes the number of spatial dimensions."""
    given = parse(caller, spatial_dims)
    if given is not None and given != rank:
        raise ValueError(
            f"{caller}: spatial_dims must be None or the window's number of axes, {rank}; "
            f"got {given}"
        )
    return given


def _looks_channels_last(input: Tensor, rank: int) -> bool:
    """Whether a few colours follow the long sides of an image or a volume.

    Signals of a few steps are ordinary, so for one axis it takes an image of bytes.
    """
    if torch.jit.is_tracing() or input.dim() <= max(rank, 2):
        return False
    if rank == 1 and input.dtype != torch.uint8:
        return False
    *sides, last = input.shape[-max(rank, 2) - 1 :]
    if torch.compiler.is_exporting():  # A guard would narrow the sizes that the program serves.
        is_long = not any(_arguments.surely(side < _LEAST_SIDE) for side in sides)
        return is_long and any(_arguments.surely(last == count) for count in _COLOURS)
    is_long = all(_arguments.holds(side >= _LEAST_SIDE) for side in sides)
    return is_long and any(_arguments.holds(last == count) for count in _COLOURS)


def refuse_channels_last(caller: str, input: Tensor, rank: int, otherwise: str = "") -> None:
    if _looks_channels_last(input, rank):
        raise ValueError(
            f"{caller}: input must have its channels before its spatial axes; got shape "
            f"{tuple(input.shape)}, which looks channels-last. Pass input.movedim(-1, "
            f"{-max(rank, 2) - 1}), which copies nothing. If the last axis is a spatial one, pass "
            f"{otherwise}spatial_dims={rank}"
        )


def check_not_empty(
    caller: str, input: Tensor, rank: int, error: type[Exception] = RuntimeError
) -> None:
    """Checks that no spatial dimension is empty. The axes before them may be."""
    sizes = () if torch.jit.is_tracing() else input.shape[-rank:]
    if input.dim() < rank or any(_arguments.holds(size == 0) for size in sizes):
        raise error(
            f"{caller}: input must end in {rank} axes that are not empty, one for each axis of the "
            f"window; got shape {tuple(input.shape)}"
        )


def check_window(
    caller: str, input: Tensor, rank: int, spatial_dims: Any, error: type[Exception] = RuntimeError
) -> None:
    """Checks an input whose last `rank` axes the window slides along."""
    check_not_empty(caller, input, rank, error)
    if parse_for(caller, spatial_dims, rank) is None:
        refuse_channels_last(caller, input, rank)


def missing_from_batch(caller: str, input: Tensor, spatial_dims: Any) -> int:
    """How many of the leading axes of `(N, C, ...)` an input leaves out."""
    rank = parse(caller, spatial_dims)
    if rank is None:
        refuse_channels_last(
            caller, input, max(input.dim() - 2, 2), "a batch and " * (input.dim() == 3)
        )
        if input.dim() == 3:
            raise ValueError(
                f"{caller}: an input with three axes is ambiguous; got shape {tuple(input.shape)}. "
                "Pass spatial_dims=2 for one (C, H, W) image, spatial_dims=1 for (N, C, L) "
                "signals, or spatial_dims=3 for one (D, H, W) volume"
            )
        if input.dim() not in (4, 5):
            raise ValueError(
                f"{caller}: input must be (N, C, ...) with 2 or 3 spatial axes, unless "
                f"spatial_dims says how many it has; got shape {tuple(input.shape)}"
            )
        rank = input.dim() - 2
    elif not rank <= input.dim() <= rank + 2:
        raise ValueError(
            f"{caller}: with spatial_dims={rank}, input must have {rank} to {rank + 2} axes; "
            f"got shape {tuple(input.shape)}"
        )
    elif input.dim() == rank + 1:
        # This shape always needs `spatial_dims`, so passing it does not confirm the layout.
        refuse_channels_last(caller, input, rank, "a batch and ")
    check_not_empty(caller, input, rank)
    return rank + 2 - input.dim()


def with_leading(tensor: Tensor, count: int) -> Tensor:
    return tensor[(None,) * count] if count else tensor


def without_leading(tensor: Tensor, count: int) -> Tensor:
    return tensor[(0,) * count] if count else tensor


class Batched(nn.Module):
    """A module for `(N, C, ...)` inputs. One pickled without `spatial_dims` assumes that shape."""

    spatial_dims: int | None
    _counts_axes = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "spatial_dims" not in state:
            state = {**state, "spatial_dims": None, "_counts_axes": True}
        super().__setstate__(state)

    def _spatial_dims_of(self, input: Tensor) -> int | None:
        counts = self._counts_axes and self.spatial_dims is None
        return input.dim() - 2 if counts else self.spatial_dims
