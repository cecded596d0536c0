"""The pools and resizes."""

from torch import nn

from poolgrad import functional
from poolgrad._core._arguments import Ints, Padding
from poolgrad._families.pools import _layers

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BlurPool1d",
    "BlurPool2d",
    "BlurPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "MinPool1d",
    "MinPool2d",
    "MinPool3d",
    "SumPool1d",
    "SumPool2d",
    "SumPool3d",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
]


class MaxPool1d(_layers.Extreme, nn.MaxPool1d):
    """`torch.nn.MaxPool1d`, with the padding of `functional.max_pool1d`."""

    _function, _rank = staticmethod(functional.max_pool1d), 1


class MaxPool2d(_layers.Extreme, nn.MaxPool2d):
    """`torch.nn.MaxPool2d`, with the padding of `functional.max_pool2d`."""

    _function, _rank = staticmethod(functional.max_pool2d), 2


class MaxPool3d(_layers.Extreme, nn.MaxPool3d):
    """`torch.nn.MaxPool3d`, with the padding of `functional.max_pool3d`."""

    _function, _rank = staticmethod(functional.max_pool3d), 3


class MinPool1d(_layers.Extreme):
    """The minimum of each window, with the arguments of `MaxPool1d`."""

    _minimum = True
    _function, _rank = staticmethod(functional.min_pool1d), 1


class MinPool2d(_layers.Extreme):
    """The minimum of each window, with the arguments of `MaxPool2d`."""

    _minimum = True
    _function, _rank = staticmethod(functional.min_pool2d), 2


class MinPool3d(_layers.Extreme):
    """The minimum of each window, with the arguments of `MaxPool3d`."""

    _minimum = True
    _function, _rank = staticmethod(functional.min_pool3d), 3


class AvgPool1d(_layers.Average, nn.AvgPool1d):
    """`torch.nn.AvgPool1d`, with the padding and dilation of `functional.avg_pool1d`."""

    _function, _rank = staticmethod(functional.avg_pool1d), 1

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        dilation: Ints = 1,
        padding_mode: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size,
            stride,
            padding,
            ceil_mode,
            count_include_pad,
            dilation=dilation,
            padding_mode=padding_mode,
        )


class AvgPool2d(_layers.Average, nn.AvgPool2d):
    """`torch.nn.AvgPool2d`, with the padding and dilation of `functional.avg_pool2d`."""

    _function, _rank = staticmethod(functional.avg_pool2d), 2


class AvgPool3d(_layers.Average, nn.AvgPool3d):
    """`torch.nn.AvgPool3d`, with the padding and dilation of `functional.avg_pool3d`."""

    _function, _rank = staticmethod(functional.avg_pool3d), 3


class SumPool1d(_layers.Sum):
    """The sum of each window; see `functional.sum_pool1d`."""

    _function, _rank = staticmethod(functional.sum_pool1d), 1


class SumPool2d(_layers.Sum):
    """The sum of each window; see `functional.sum_pool2d`."""

    _function, _rank = staticmethod(functional.sum_pool2d), 2


class SumPool3d(_layers.Sum):
    """The sum of each window; see `functional.sum_pool3d`."""

    _function, _rank = staticmethod(functional.sum_pool3d), 3


class LPPool1d(_layers.Norm, nn.LPPool1d):
    """`torch.nn.LPPool1d`, with the padding of `functional.lp_pool1d`."""

    _function, _rank = staticmethod(functional.lp_pool1d), 1


class LPPool2d(_layers.Norm, nn.LPPool2d):
    """`torch.nn.LPPool2d`, with the padding of `functional.lp_pool2d`."""

    _function, _rank = staticmethod(functional.lp_pool2d), 2


class LPPool3d(_layers.Norm, nn.LPPool3d):
    """`torch.nn.LPPool3d`, with the padding of `functional.lp_pool3d`."""

    _function, _rank = staticmethod(functional.lp_pool3d), 3


class BlurPool1d(_layers.Blur):
    """Anti-aliased downsampling; see `functional.blur_pool1d`."""

    _function, _rank = staticmethod(functional.blur_pool1d), 1


class BlurPool2d(_layers.Blur):
    """Anti-aliased downsampling; see `functional.blur_pool2d`."""

    _function, _rank = staticmethod(functional.blur_pool2d), 2


class BlurPool3d(_layers.Blur):
    """Anti-aliased downsampling; see `functional.blur_pool3d`."""

    _function, _rank = staticmethod(functional.blur_pool3d), 3


class AdaptiveAvgPool1d(_layers.AdaptiveAverage, nn.AdaptiveAvgPool1d):
    """`torch.nn.AdaptiveAvgPool1d`, on our kernels."""

    _function, _rank = staticmethod(functional.adaptive_avg_pool1d), 1


class AdaptiveAvgPool2d(_layers.AdaptiveAverage, nn.AdaptiveAvgPool2d):
    """`torch.nn.AdaptiveAvgPool2d`, on our kernels."""

    _function, _rank = staticmethod(functional.adaptive_avg_pool2d), 2


class AdaptiveAvgPool3d(_layers.AdaptiveAverage, nn.AdaptiveAvgPool3d):
    """`torch.nn.AdaptiveAvgPool3d`, on our kernels."""

    _function, _rank = staticmethod(functional.adaptive_avg_pool3d), 3


class AdaptiveMaxPool1d(_layers.AdaptiveMaximum, nn.AdaptiveMaxPool1d):
    """`torch.nn.AdaptiveMaxPool1d`, on our kernels."""

    _function, _rank = staticmethod(functional.adaptive_max_pool1d), 1


class AdaptiveMaxPool2d(_layers.AdaptiveMaximum, nn.AdaptiveMaxPool2d):
    """`torch.nn.AdaptiveMaxPool2d`, on our kernels."""

    _function, _rank = staticmethod(functional.adaptive_max_pool2d), 2


class AdaptiveMaxPool3d(_layers.AdaptiveMaximum, nn.AdaptiveMaxPool3d):
    """`torch.nn.AdaptiveMaxPool3d`, on our kernels."""

    _function, _rank = staticmethod(functional.adaptive_max_pool3d), 3


class FractionalMaxPool2d(_layers.Fractional, nn.FractionalMaxPool2d):
    """`torch.nn.FractionalMaxPool2d`, on our kernels."""

    _function, _rank = staticmethod(functional.fractional_max_pool2d), 2


class FractionalMaxPool3d(_layers.Fractional, nn.FractionalMaxPool3d):
    """`torch.nn.FractionalMaxPool3d`, on our kernels."""

    _function, _rank = staticmethod(functional.fractional_max_pool3d), 3


class MaxUnpool1d(_layers.Unpool, nn.MaxUnpool1d):
    """`torch.nn.MaxUnpool1d`. Where indices repeat, only the last gets gradient."""

    _function, _rank = staticmethod(functional.max_unpool1d), 1


class MaxUnpool2d(_layers.Unpool, nn.MaxUnpool2d):
    """`torch.nn.MaxUnpool2d`. Where indices repeat, only the last gets gradient."""

    _function, _rank = staticmethod(functional.max_unpool2d), 2


class MaxUnpool3d(_layers.Unpool, nn.MaxUnpool3d):
    """`torch.nn.MaxUnpool3d`. Where indices repeat, only the last gets gradient."""

    _function, _rank = staticmethod(functional.max_unpool3d), 3


class Upsample(_layers.Interpolation, nn.Upsample):
    """`torch.nn.Upsample`, on our kernels."""


class UpsamplingNearest2d(_layers.Interpolation, nn.UpsamplingNearest2d):
    """`torch.nn.UpsamplingNearest2d`, on our kernels."""


class UpsamplingBilinear2d(_layers.Interpolation, nn.UpsamplingBilinear2d):
    """`torch.nn.UpsamplingBilinear2d`, on our kernels."""
