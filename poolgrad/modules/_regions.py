"""Modules in place of torchvision's, with its arguments, state and contiguous results."""

import itertools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core import _arguments
from poolgrad._core._arguments import Ints
from poolgrad.functional._regions import Boxes, box_rows, check_maps, paddings


def _settings(module: nn.Module, *names: str) -> str:
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)


class RoIAlign(nn.Module):
    """See `functional.roi_align`."""

    def __init__(
        self, output_size: Ints, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        settings = (self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)
        return functional.roi_align(input, rois, *settings).contiguous()

    def extra_repr(self) -> str:
        return _settings(self, "output_size", "spatial_scale", "sampling_ratio", "aligned")


class RoIPool(nn.Module):
    """See `functional.roi_pool`."""

    def __init__(self, output_size: Ints, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return functional.roi_pool(input, rois, self.output_size, self.spatial_scale).contiguous()

    def extra_repr(self) -> str:
        return _settings(self, "output_size", "spatial_scale")


class MultiScaleRoIAlign(nn.Module):
    """`roi_align` of each box at the level of a feature pyramid that suits its size.

    A box whose area is `canonical_scale` squared goes to the map of scale `2 ** -canonical_level`,
    and one with twice the sides to the next. As in torchvision, the first call settles `scales`.
    """

    def __init__(
        self,
        featmap_names: list[str],
        output_size: Ints,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        sides = _arguments.positives(
            "MultiScaleRoIAlign", "output_size", output_size, 2, ValueError
        )
        self.featmap_names, self.output_size = featmap_names, tuple(sides)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None

    def forward(
        self,
        x: Mapping[str, Tensor],
        boxes: Sequence[Tensor],
        image_shapes: Sequence[tuple[int, int]],
    ) -> Tensor:
        """Takes the maps, finest first, and each image's boxes and `(height, width)`."""
        caller = "MultiScaleRoIAlign"
        maps = self._maps(x)
        if len(image_shapes) == 0:
            raise ValueError(f"{caller}: image_shapes must have an entry for each image; got none")
        if self.scales is None:
            height = max(int(shape[0]) for shape in image_shapes)
            self.scales = [2.0 ** round(math.log2(int(level.size(2)) / height)) for level in maps]
        rows, settings = box_rows(caller, boxes, maps[0]), (self.output_size, self.scales[0])
        if len(maps) == 1:
            return functional.roi_align(maps[0], rows, *settings, self.sampling_ratio).contiguous()

        levels = self._levels(rows[:, 1:], self.scales)
        chosen = [(levels == number).nonzero()[:, 0] for number in range(len(maps))]
        parts = [
            functional.roi_align(level, rows[own], self.output_size, scale, self.sampling_ratio)
            for level, own, scale in zip(maps, chosen, self.scales, strict=True)
        ]
        result = maps[0].new_zeros((rows.size(0), maps[0].size(1), *self.output_size))
        return result.index_put_((torch.cat(chosen),), torch.cat(parts).to(result.dtype))

    def _maps(self, x: Mapping[str, Tensor]) -> list[Tensor]:
        caller = "MultiScaleRoIAlign"
        if not isinstance(x, Mapping):
            raise TypeError(f"{caller}: x must be a dict of maps by name; got {type(x).__name__}")
        maps = [level for name, level in x.items() if name in self.featmap_names]
        if not maps or (self.scales is not None and len(maps) != len(self.scales)):
            raise ValueError(
                f"{caller}: x must have some of the maps {self.featmap_names}, and the same ones "
                f"in every call; got {list(x)}"
            )
        for level in maps:
            check_maps(caller, level)
        if not torch.jit.is_tracing() and any(
            a.shape[:2] != b.shape[:2] or a.size(2) < b.size(2) for a, b in itertools.pairwise(maps)
        ):
            raise ValueError(
                f"{caller}: the maps of x must come finest first, and agree in batch and channels; "
                f"got shapes {[tuple(level.shape) for level in maps]}"
            )
        return maps

    def _levels(self, corners: Tensor, scales: list[float]) -> Tensor:
        """Counted from the first map. A box of negative area has none, and gives zeros."""
        side = ((corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])).sqrt()
        levels = (self.canonical_level + (side / self.canonical_scale).log2() + 1e-6).floor()
        finest, coarsest = -math.log2(scales[0]), -math.log2(scales[-1])
        # A box that is not finite must reach `roi_align`, which refuses it.
        return torch.where(corners.isfinite().all(1), levels.clamp(finest, coarsest) - finest, 0)

    def extra_repr(self) -> str:
        return _settings(self, "featmap_names", "output_size", "sampling_ratio")


class DeformConv2d(nn.Module):
    """See `functional.deform_conv2d`. The parameters start as those of `torch.nn.Conv2d` do."""

    bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        caller = "DeformConv2d"
        if (
            min(in_channels, out_channels, groups) < 1
            or in_channels % groups
            or out_channels % groups
        ):
            raise ValueError(
                f"{caller}: in_channels and out_channels must be positive multiples of groups; "
                f"got {in_channels} and {out_channels}, with groups={groups}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = [
            tuple(_arguments.positives(caller, name, value, 2, ValueError))
            for name, value in [
                ("kernel_size", kernel_size),
                ("stride", stride),
                ("dilation", dilation),
            ]
        ]
        self.padding = tuple(paddings(caller, padding, ValueError))
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        settings = (self.bias, self.stride, self.padding, self.dilation, mask)
        return functional.deform_conv2d(input, offset, self.weight, *settings).contiguous()

    def extra_repr(self) -> str:
        settings = _settings(self, "kernel_size", "stride", "padding", "dilation", "groups")
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"
