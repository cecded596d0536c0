"""RoIAlign and RoIPool in torch's own ops, for devices without kernels and for traces.

Every tap of every bin is gathered, and all bins have as many taps as the largest.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._families.pools import _portable

LIMIT = 2**30  # of a scaled coordinate, and of the cells in a map or in a box's output


def _boxes(input: Tensor, boxes: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Each box's image and scaled corners, after those of a spare one in image -1.

    With that, no tensor is empty, whatever a trace later meets. A trace cannot raise, so there a
    bad box gets an image that torch will miss.
    """
    boxes = torch.cat([boxes.new_zeros([1, 5]), boxes])
    image, corners, count = boxes[:, 0], boxes[:, 1:] * scale, input.size(0)
    spare = torch.arange(boxes.size(0), device=boxes.device) == 0
    named = (image >= 0) & (image < count) & (image == image.floor())
    good = spare | (named & (corners.abs() <= LIMIT).all(1))
    if not torch.jit.is_tracing() and not torch.compiler.is_compiling() and not good.all():
        k = int(good.logical_not().nonzero()[0])
        wanted = f"each begin with the number of one of the input's {count} images"
        if named[k]:
            wanted = f"have finite corners, within 2^30 of the origin once scaled by {scale:g}"
        got = ", ".join(f"{number:g}" for number in boxes[k].tolist())
        raise RuntimeError(f"poolgrad: boxes must {wanted}; got ({got}) for box {k - 1}")
    images = torch.where(good, image, 0).long() + good.logical_not() * (count + 1)
    return images - spare.long(), corners


def _steps(counts: Tensor) -> Tensor:
    """From 0 to the largest count, and at least to 1."""
    most: Any = F.pad(counts.flatten().float().nan_to_num(0), (1, 0), value=1).max().long()
    return torch.arange(most if torch.jit.is_tracing() else most.item(), device=counts.device)


def _divided(extent: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Each box's size of a bin, and the bins' numbers, for `(K, bins, taps)`."""
    size = extent / torch.full_like(extent, bins)  # Some devices invert a divisor that is a number.
    return size[:, None, None], torch.arange(bins, device=extent.device).to(extent.dtype)[:, None]


def _blended(
    low: Tensor, high: Tensor, bins: int, size: int, ratio: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads, or -1, and their weights."""
    low, high = (low - 0.5, high - 0.5) if aligned else (low, high)
    bin_size, numbers = _divided(high - low if aligned else (high - low).clamp(min=1), bins)
    starts = low[:, None, None] + numbers * bin_size
    if ratio > 0:
        samples, taken = torch.full_like(bin_size, ratio), torch.arange(ratio, device=low.device)
    else:  # They are more than half a cell apart, and those before the map are skipped.
        samples = bin_size.ceil()
        skipped = torch.where(samples > 1, (-3 - starts) * samples / bin_size, 0).clamp(min=0)
        taken = skipped.floor() + _steps(samples.clamp(max=2 * size + 12))
    position = starts + (taken.to(low.dtype) + 0.5) * bin_size / samples
    counts = (taken < samples) & (position >= -1) & (position <= size)
    position = torch.where(counts, position, 0).clamp(min=0).clamp(max=size - 1)
    cell = position.floor()
    weights = torch.cat([1 - (position - cell), position - cell], 2) / samples.clamp(min=1)
    weights = weights * torch.cat([counts, counts], 2)
    return torch.where(weights > 0, torch.cat([cell, cell + 1], 2).long(), -1), weights


def _covered(low: Tensor, high: Tensor, bins: int, size: int) -> Tensor:
    """Along one axis, the cells of each bin of RoIPool, and then -1."""
    # Ties round away from zero.
    first, last = [x.long() + (2 * (x - x.long())).long() for x in (low, high)]
    bin_size, numbers = _divided((last - first + 1).clamp(min=1).to(low.dtype), bins)
    edges = (numbers * bin_size).floor(), ((numbers + 1) * bin_size).ceil()
    begin, end = [(first[:, None, None] + e.long()).clamp(min=0).clamp(max=size) for e in edges]
    cells = begin + _steps(end - begin)
    return torch.where(cells < end, cells, -1)


def _rows(input: Tensor) -> Tensor:
    """A row of channels for each cell, after one of zeros."""
    return F.pad(input.permute(0, 2, 3, 1).flatten(0, 2), (0, 0, 1, 0))


def _pairs(down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
    """Views that broadcast to `(K, bins down, bins across, taps down, taps across)`."""
    return down[:, :, None, :, None], across[:, None, :, None, :]


def _taps(input: Tensor, images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Each bin's `_rows`, in row-major order."""
    h, w = _pairs(down, across)
    images = images.view(-1, 1, 1, 1, 1)
    rows = (images * input.size(2) + h.clamp(min=0)) * input.size(3) + w.clamp(min=0) + 1
    inside = (images >= 0) & (h >= 0) & (w >= 0)
    return torch.where(inside | (images >= input.size(0)), rows, 0).flatten(3)


def align(
    input: Tensor, boxes: Tensor, bins: list[int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    """The result is channels-last."""
    images, corners = _boxes(input, boxes, scale)
    x1, y1, x2, y2 = corners.unbind(1)
    down, by_row = _blended(y1, y2, bins[0], input.size(2), ratio, aligned)
    across, by_column = _blended(x1, x2, bins[1], input.size(3), ratio, aligned)
    weights = torch.mul(*_pairs(by_row, by_column)).flatten(3)
    values = _rows(_portable.widened(input))[_taps(input, images, down, across)]
    return (values * weights.unsqueeze(4)).sum(3).permute(0, 3, 1, 2).to(input.dtype)[1:]


def pool(input: Tensor, boxes: Tensor, bins: list[int], scale: float) -> Tensor:
    """The result is channels-last."""
    images, corners = _boxes(input, boxes, scale)
    x1, y1, x2, y2 = corners.unbind(1)
    down, across = (
        _covered(y1, y2, bins[0], input.size(2)),
        _covered(x1, x2, bins[1], input.size(3)),
    )
    rows, taps = _rows(_portable.widened(input)), _taps(input, images, down, across)
    values = torch.where(taps.unsqueeze(4) > 0, rows.detach()[taps], -torch.inf)
    numbers = torch.arange(taps.size(3), device=input.device).unsqueeze(1)
    last_nan = torch.where(values.isnan(), numbers, -1).amax(3)
    winners = taps.gather(3, torch.where(last_nan >= 0, last_nan, values.argmax(3)))
    result = rows.gather(0, winners.flatten(0, 2)).view_as(winners)
    return result.permute(0, 3, 1, 2).to(input.dtype)[1:]
