"""`roi_align` on the levels of a feature pyramid, for `MultiScaleRoIAlign`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _inputs
from poolgrad._core._arguments import surely
from poolgrad._core._derivatives import added
from poolgrad._families.regions._functional import Boxes, box_rows, check_maps, roi_align

_CALLER = "MultiScaleRoIAlign"
_PADDED_TO = 32  # as torchvision's detectors pad a batch of images


def chosen_maps(x: Mapping[str, Tensor], names: Sequence[str]) -> list[Tensor]:
    if not isinstance(x, Mapping):
        raise TypeError(f"{_CALLER}: x must be a dict of maps by name; got {type(x).__name__}")
    maps = [level for name, level in x.items() if name in names]
    if not maps:
        raise ValueError(f"{_CALLER}: x must have some of the maps {names}; got {list(x)}")
    return maps


def _check(maps: Sequence[Tensor]) -> None:
    for level in maps:
        check_maps(_CALLER, level)
    if not torch.jit.is_tracing() and any(
        a.shape[:2] != b.shape[:2] or surely(a.size(2) < b.size(2)) or surely(a.size(3) < b.size(3))
        for a, b in itertools.pairwise(maps)
    ):
        raise ValueError(
            f"{_CALLER}: the maps of x must come finest first, and agree in batch and channels; "
            f"got shapes {[tuple(level.shape) for level in maps]}"
        )


def _in_this_call(size: Any) -> int:
    """A size as a plain int, with no guard: the scales hold for every size that may follow."""
    number: Any = size.node.hint if isinstance(size, torch.SymInt) else size
    return int(number)


def _strides(sides: Sequence[Sequence[int]], frame: Sequence[int]) -> list[float]:
    """Each map's stride, from the axis with the least padding, since padding lengthens a map."""
    return [2.0 ** round(math.log2(max(frame[0] / h, frame[1] / w))) for h, w in sides]


def scales_of(maps: Sequence[Tensor], image_shapes: Sequence[Sequence[int]]) -> list[float]:
    """The powers of two at which the maps are exactly the images, padded or not, or the nearest."""
    _check(maps)
    shapes = [[_in_this_call(size) for size in shape] for shape in image_shapes]
    if not shapes or any(len(shape) != 2 or min(shape) < 1 for shape in shapes):
        raise ValueError(
            f"{_CALLER}: image_shapes must have a positive (height, width) for each image; "
            f"got {shapes}"
        )
    sides = [[_in_this_call(size) for size in level.shape[2:]] for level in maps]
    largest = [max([shape[axis] for shape in shapes]) for axis in range(2)]
    for frame in (largest, [math.ceil(size / _PADDED_TO) * _PADDED_TO for size in largest]):
        strides = _strides(sides, frame)
        if sides == [[math.ceil(size / stride) for size in frame] for stride in strides]:
            return [1 / stride for stride in strides]
    return [1 / stride for stride in _strides(sides, largest)]


def _levels(corners: Tensor, scales: Sequence[float], unit: float, unit_level: float) -> Tensor:
    """Each box's level, from 0 for the first map. A box of negative area has none."""
    x1, y1, x2, y2 = corners.unbind(1)
    levels = (unit_level + (((x2 - x1) * (y2 - y1)).sqrt() / unit).log2() + 1e-6).floor()
    finest, coarsest = -math.log2(scales[0]), -math.log2(scales[-1])
    # A box that is not finite must reach `roi_align`, which refuses it.
    finite = x1.isfinite() & y1.isfinite() & x2.isfinite() & y2.isfinite()
    return torch.where(finite, levels.clamp(finest, coarsest) - finest, 0)


def _may_count(like: Tensor) -> bool:
    """Whether to count each level's boxes. For that, the host would wait for a GPU."""
    return like.is_cpu or not _inputs.has_kernels(like)


def align(
    maps: Sequence[Tensor],
    boxes: Boxes,
    scales: Sequence[float],
    output_size: Sequence[int],
    sampling_ratio: int,
    canonical_scale: float,
    canonical_level: float,
) -> Tensor:
    _check(maps)
    if len(maps) != len(scales):
        raise ValueError(
            f"{_CALLER}: x must have a map for each of the scales {scales}, and so the same ones "
            f"in every call; got {len(maps)}"
        )
    rows = box_rows(_CALLER, boxes, maps[0])

    def pooled(number: int, own: Tensor) -> Tensor:
        result = roi_align(maps[number], own, output_size, scales[number], sampling_ratio)
        return result.to(maps[0].dtype)

    if len(maps) == 1:
        return pooled(0, rows).contiguous()
    levels = _levels(rows[:, 1:], scales, canonical_scale, canonical_level)
    if not _may_count(maps[0]):
        # At the other levels, a box lies outside the map, and reads nothing.
        moved = [
            torch.cat([rows[:, :1], rows[:, 1:].masked_fill(levels[:, None] != n, -8 / scale)], 1)
            for n, scale in enumerate(scales)
        ]
        return added(pooled(number, own) for number, own in enumerate(moved)).contiguous()
    chosen = [(levels == number).nonzero()[:, 0] for number in range(len(maps))]
    parts = [pooled(number, rows.index_select(0, own)) for number, own in enumerate(chosen)]
    result = maps[0].new_zeros((rows.size(0), maps[0].size(1), *output_size))
    return result.index_put_((torch.cat(chosen),), torch.cat(parts))
