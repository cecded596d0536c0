"""What TorchScript compiles in place of the functions on regions.

As with torchvision's, a scripted call is an op of the package. The forms in torch's ops would hold
every tap of every box.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import torch
from torch import Tensor

from poolgrad._core._script import define, in_place_of
from poolgrad._families.regions import _functional, _pyramid

if TYPE_CHECKING:
    _T = TypeVar("_T")
    BroadcastingList2: TypeAlias = _T | tuple[_T, _T]
else:  # TorchScript knows it by this very name.
    from torch.jit.annotations import BroadcastingList2


def _with_either_boxes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, rows, corners, *rest: function(
        input, corners if rows is None else rows, *rest
    )


define(
    "roi_align(Tensor input, Tensor? rows, Tensor[] corners, int[] output_size, "
    "float spatial_scale, int sampling_ratio, bool aligned) -> Tensor",
    _with_either_boxes(_functional.roi_align),
)
define(
    "roi_pool(Tensor input, Tensor? rows, Tensor[] corners, int[] output_size, "
    "float spatial_scale) -> Tensor",
    _with_either_boxes(_functional.roi_pool),
)
define(
    "deform_conv2d(Tensor input, Tensor offset, Tensor weight, Tensor? bias, int[] stride, "
    "int[] padding, int[] dilation, Tensor? mask) -> Tensor",
    _functional.deform_conv2d,
)
define(
    "pyramid_scales(Tensor[] maps, int[] heights, int[] widths) -> float[]",
    lambda maps, *sides: _pyramid.scales_of(maps, list(zip(*sides, strict=True))),
)
define(
    "pyramid_align(Tensor[] maps, Tensor[] boxes, float[] scales, int[] output_size, "
    "int sampling_ratio, float canonical_scale, float canonical_level) -> Tensor",
    _pyramid.align,
)


def _either(boxes: Tensor | list[Tensor]) -> tuple[Tensor | None, list[Tensor]]:
    """A schema has no unions."""
    rows: Tensor | None = None
    corners: list[Tensor] = []
    if isinstance(boxes, Tensor):
        rows = boxes
    else:
        corners = boxes
    return rows, corners


@in_place_of(_functional.roi_align)
def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    rows, corners = _either(boxes)
    return torch.ops.poolgrad_script.roi_align(
        input, rows, corners, output_size, spatial_scale, sampling_ratio, aligned
    )


@in_place_of(_functional.roi_pool)
def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    rows, corners = _either(boxes)
    return torch.ops.poolgrad_script.roi_pool(input, rows, corners, output_size, spatial_scale)


@in_place_of(_functional.deform_conv2d)
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: BroadcastingList2[int] = 1,
    padding: BroadcastingList2[int] = 0,
    dilation: BroadcastingList2[int] = 1,
    mask: Tensor | None = None,
) -> Tensor:
    return torch.ops.poolgrad_script.deform_conv2d(
        input, offset, weight, bias, stride, padding, dilation, mask
    )


@in_place_of(_pyramid.chosen_maps)
def chosen_maps(x: dict[str, Tensor], names: list[str]) -> list[Tensor]:
    maps: list[Tensor] = []
    for name, level in x.items():
        if name in names:
            maps.append(level)
    assert len(maps) > 0, "MultiScaleRoIAlign: x must have some of the maps of featmap_names"
    return maps


@in_place_of(_pyramid.scales_of)
def scales_of(maps: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    heights, widths = [shape[0] for shape in image_shapes], [shape[1] for shape in image_shapes]
    return torch.ops.poolgrad_script.pyramid_scales(maps, heights, widths)


@in_place_of(_pyramid.align)
def align(
    maps: list[Tensor],
    boxes: list[Tensor],
    scales: list[float],
    output_size: BroadcastingList2[int],
    sampling_ratio: int,
    canonical_scale: float,
    canonical_level: float,
) -> Tensor:
    return torch.ops.poolgrad_script.pyramid_align(
        maps, boxes, scales, output_size, sampling_ratio, canonical_scale, canonical_level
    )
