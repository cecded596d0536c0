"""Modules in place of torchvision's, with its arguments, state and contiguous results."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core import _arguments
from poolgrad._core._arguments import Ints
from poolgrad._families.regions import _pyramid
from poolgrad._families.regions._functional import paddings

__all__ = ["DeformConv2d", "MultiScaleRoIAlign", "RoIAlign", "RoIPool"]


def _settings(module: nn.Module, *names: str) -> str:
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)


def _name(module: nn.Module) -> str:
    return type(module).__name__


class _BoxPool(nn.Module):
    if TYPE_CHECKING:  # TorchScript would go by these.
        output_size: Ints
        spatial_scale: float

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript takes only one spelling of each setting."""
        sides = _arguments.positives(_name(self), "output_size", self.output_size, 2, ValueError)
        self.output_size = self.output_size if type(self.output_size) is int else tuple(sides)
        self.spatial_scale = _arguments.real(_name(self), "spatial_scale", self.spatial_scale)
        return self


class RoIAlign(_BoxPool):
    """See `functional.roi_align`."""

    def __init__(
        self, output_size: Ints, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio = _arguments.integer("RoIAlign", "sampling_ratio", sampling_ratio)
        self.aligned = _arguments.flag("RoIAlign", "aligned", aligned)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        settings = (self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)
        return functional.roi_align(input, rois, *settings).contiguous()

    def extra_repr(self) -> str:
        return _settings(self, "output_size", "spatial_scale", "sampling_ratio", "aligned")


class RoIPool(_BoxPool):
    """See `functional.roi_pool`."""

    def __init__(self, output_size: Ints, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return functional.roi_pool(input, rois, self.output_size, self.spatial_scale).contiguous()

    def extra_repr(self) -> str:
        return _settings(self, "output_size", "spatial_scale")


class MultiScaleRoIAlign(nn.Module):
    """`roi_align` of each box at the level of a feature pyramid that suits its size.

    A box whose area is `canonical_scale` squared goes to the map of scale `2 ** -canonical_level`,
    and one with twice the sides to the next. As in torchvision, the first call settles `scales`,
    unless they have been set: each map's size over that of the padded images, as a power of two.
    """

    scales: list[float] | None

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
        self.scales = None

    def __prepare_scriptable__(self) -> nn.Module:
        self.featmap_names = list(self.featmap_names)
        self.sampling_ratio = _arguments.integer(_name(self), "sampling_ratio", self.sampling_ratio)
        return self

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        """Takes the maps, finest first, and each image's boxes and `(height, width)`."""
        maps, scales = _pyramid.chosen_maps(x, self.featmap_names), self.scales
        if scales is None:
            scales = _pyramid.scales_of(maps, image_shapes)
            self.scales = scales
        canonical = (float(self.canonical_scale), float(self.canonical_level))
        settings = (scales, self.output_size, self.sampling_ratio)
        return _pyramid.align(maps, boxes, *settings, *canonical)

    def extra_repr(self) -> str:
        return _settings(self, "featmap_names", "output_size", "sampling_ratio")


class DeformConv2d(nn.Module):
    """See `functional.deform_conv2d`. The parameters start as those of `torch.nn.Conv2d` do."""

    if TYPE_CHECKING:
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
        bias = _arguments.flag(caller, "bias", bias)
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
