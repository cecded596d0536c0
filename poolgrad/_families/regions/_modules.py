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
    """Cuts each box into bins, and averages bilinear samples in each bin, as in Mask R-CNN.

    Args:
        output_size: The number of bins, `(H_out, W_out)`, or one int for both.
        spatial_scale: The factor from the boxes' coordinates to the input's, such as `1 / 16`.
        sampling_ratio: The samples per bin along each axis, up to 4096. If 0 or less, it is the
            bin's size, rounded up.
        aligned: Whether pixel `i` has its centre at `i + 0.5`, as in Detectron2. Otherwise the
            centre is at `i`, and a box counts as at least one pixel wide and high.

    Shape:
        input: `(N, C, H, W)`.
        rois: `(K, 5)` rows of `(image, x1, y1, x2, y2)`, or a list with an `(L, 4)` tensor of
            corners for each image.
        output: `(K, C, H_out, W_out)` for `K` boxes in all.
    """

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
    """Cuts each box into bins of whole pixels, and takes each bin's maximum, as in Fast R-CNN.

    Args:
        output_size: The number of bins, `(H_out, W_out)`, or one int for both.
        spatial_scale: The factor from the boxes' coordinates to the input's, such as `1 / 16`.

    Shape:
        input: `(N, C, H, W)`.
        rois: `(K, 5)` rows of `(image, x1, y1, x2, y2)`, or a list with an `(L, 4)` tensor of
            corners for each image.
        output: `(K, C, H_out, W_out)` for `K` boxes in all.
    """

    def __init__(self, output_size: Ints, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return functional.roi_pool(input, rois, self.output_size, self.spatial_scale).contiguous()

    def extra_repr(self) -> str:
        return _settings(self, "output_size", "spatial_scale")


class MultiScaleRoIAlign(nn.Module):
    """Applies `roi_align` to each box at the level of a feature pyramid that suits the box's size.

    As in torchvision, the first call sets the attribute `scales`, unless you have set it. A map's
    scale is its size divided by that of the padded images, as a power of two.

    Args:
        featmap_names: The keys of the feature maps to use.
        output_size: The number of bins, `(H_out, W_out)`, or one int for both.
        sampling_ratio: The samples per bin along each axis, up to 4096. If 0 or less, it is the
            bin's size, rounded up.
        canonical_scale: The side of a square box that goes to `canonical_level`. A box with twice
            the side goes to the next coarser map.
        canonical_level: That box's level: the map whose scale is `2 ** -canonical_level`.

    Shape:
        x: A dict of `(N, C, H, W)` feature maps, the finest first.
        boxes: For each image, `(L, 4)` rows of `(x1, y1, x2, y2)`, in the image's pixels.
        image_shapes: Each image's `(height, width)`.
        output: `(K, C, H_out, W_out)` for `K` boxes in all.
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
    """A convolution whose kernel positions are moved by offsets, and sampled bilinearly.

    It loads the state dict of torchvision's `DeformConv2d`. The parameters are initialised as those
    of `nn.Conv2d` are.

    Args:
        in_channels: `C`, the input's channels.
        out_channels: `C_out`, the output's channels.
        kernel_size: `(kH, kW)`, or one int for both.
        stride: The step between outputs: one int, or one per axis.
        padding: The zeros on both sides of each axis.
        dilation: The step between kernel positions, before they are moved.
        groups: The groups of channels that are convolved separately, as in `nn.Conv2d`.
        bias: Whether to learn a bias.

    Shape:
        input: `(N, C, H, W)`.
        offset: `(N, 2 * G * kH * kW, H_out, W_out)`. For each of `G` groups of channels and each
            kernel position, the move down and then the move right, in pixels.
        mask: `(N, G * kH * kW, H_out, W_out)`: an optional factor for each sample.
        output: `(N, C_out, H_out, W_out)`, with the sizes of `nn.Conv2d`.
    """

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
