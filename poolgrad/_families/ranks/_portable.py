"""Quantile and mode pooling in torch's own ops, for other devices, TorchScript and ONNX."""

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _borders
from poolgrad._core._geometry import Window
from poolgrad._families.pools import _portable, _traced


def _sources(input: Tensor, window: Window, mode: str, footprint: Tensor | None) -> Tensor:
    """The flat index of each window's taps: -1 for a padded zero, -2 if it does not count."""
    rank = len(window.kernel)
    cells = torch.arange(input.flatten(-rank).size(-1), device=input.device)
    cells = cells.view(input.shape[-rank:])
    if mode != "":
        cells, window = _borders.pad(cells, window, mode, -1.0), _borders.unpadded(window)
    sources = _portable.windows(_portable._filled(cells, window, -2.0), window, None)
    return sources if footprint is None else torch.where(footprint.flatten(), sources, -2)


def _taps(input: Tensor, sources: Tensor, rank: int) -> Tensor:
    planes = F.pad(input.detach().flatten(-rank), [2, 0])
    shape = list(planes.shape[:-1]) + list(sources.shape)
    return planes.index_select(-1, sources.flatten() + 2).view(shape)


def _first(input: Tensor, sources: Tensor, holds: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Each window's first tap that `holds` marks, and its flat index."""
    first = holds.to(torch.int32).argmax(-1, keepdim=True)
    indices = sources.clamp(min=-1).expand_as(holds).gather(-1, first).squeeze(-1)
    return _portable.gather(input, indices, rank), indices


def quantile(
    input: Tensor, window: Window, q: float, mode: str, footprint: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each window's quantile, and its flat index."""
    rank = len(window.kernel)
    sources = _sources(input, window, mode, footprint)
    counts = sources > -2
    taps = _taps(input, sources, rank)
    # Not every device has float64.
    ranks = (torch.arange(-1, sources.size(-1), dtype=torch.float64).clamp(min=0) * q).long()
    ranks = ranks.to(input.device)[counts.sum(-1, keepdim=True)].expand_as(taps[..., :1])

    is_nan = taps != taps
    numbers = taps.masked_fill(is_nan, 0)
    ordered = torch.where(counts, numbers, numbers.amax(-1, keepdim=True)).sort(-1)[0]
    has_nan = is_nan.any(-1, keepdim=True)
    holds = is_nan | (~has_nan & counts & (taps == ordered.gather(-1, ranks)))
    return _first(input, sources, holds, rank)


@_traced._scripted
def _followed(
    input: Tensor,
    table: Tensor,
    same: str,
    ceil_mode: bool,
    q: float,
    mode: str,
    footprint: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return quantile(input, _traced._window(table, same, ceil_mode), q, mode, footprint)


def traceable_quantile(
    input: Tensor, window: Window, q: float, mode: str, footprint: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The same, also for windows that `torch.jit.trace` must follow."""
    if not _traced.follows(window):
        return quantile(input, window, q, mode, footprint)
    table = torch.stack([_traced.stacked(entries) for entries in window[:5]])
    return _followed(input, table, window.same, window.ceil_mode, q, mode, footprint)


def commonest(
    input: Tensor, window: Window, ignored: int | None, mode: str, footprint: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each window's commonest value, and its flat index."""
    rank = len(window.kernel)
    sources = _sources(input, window, mode, footprint)
    counts = sources > -2
    taps = _taps(input, sources, rank)
    is_nan = taps != taps
    numbers = taps.masked_fill(is_nan, 0)
    ordered, order = numbers.sort(-1)
    voters = counts.expand_as(taps).long().gather(-1, order)
    if ignored is not None:  # In the input's dtype, it might wrap around or be rounded.
        whole = ordered.long()
        voters = voters.masked_fill((whole == ignored) & (whole.to(taps.dtype) == ordered), 0)
    previous = torch.cat([ordered[..., :1], ordered[..., :-1]], -1)
    runs = (ordered != previous).long().cumsum(-1)
    votes = torch.zeros_like(runs).scatter_add(-1, runs, voters).gather(-1, runs)
    winner = ordered.gather(-1, votes.argmax(-1, keepdim=True))
    elected = (taps == winner) | (voters.sum(-1, keepdim=True) == 0)
    holds = is_nan | (~is_nan.any(-1, keepdim=True) & counts & elected)
    return _first(input, sources, holds, rank)


@_traced._scripted
def _followed_commonest(
    input: Tensor,
    table: Tensor,
    same: str,
    ceil_mode: bool,
    ignored: int | None,
    mode: str,
    footprint: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return commonest(input, _traced._window(table, same, ceil_mode), ignored, mode, footprint)


def traceable_commonest(
    input: Tensor, window: Window, ignored: int | None, mode: str, footprint: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The same, also for windows that `torch.jit.trace` must follow."""
    if not _traced.follows(window):
        return commonest(input, window, ignored, mode, footprint)
    table = torch.stack([_traced.stacked(entries) for entries in window[:5]])
    settings = (window.same, window.ceil_mode, ignored, mode, footprint)
    return _followed_commonest(input, table, *settings)
