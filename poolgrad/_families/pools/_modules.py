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
    """Takes the maximum of each window of a signal. A subclass of `torch.nn.MaxPool1d`.

    Args:
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`. With `return_indices`, a pair of that and int64
            indices of the same shape.
    """

    _function, _rank = staticmethod(functional.max_pool1d), 1


class MaxPool2d(_layers.Extreme, nn.MaxPool2d):
    """Takes the maximum of each window of an image. A subclass of `torch.nn.MaxPool2d`.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`, a pair of that
            and int64 indices of the same shape.

    Example:
        >>> import poolgrad
        >>> poolgrad.MaxPool2d(3, stride=2, padding="same")(torch.zeros(8, 3, 15, 15)).shape
        torch.Size([8, 3, 8, 8])
    """

    _function, _rank = staticmethod(functional.max_pool2d), 2


class MaxPool3d(_layers.Extreme, nn.MaxPool3d):
    """Takes the maximum of each window of a volume. A subclass of `torch.nn.MaxPool3d`.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.max_pool3d), 3


class MinPool1d(_layers.Extreme):
    """Takes the minimum of each window of a signal.

    Args:
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`. With `return_indices`, a pair of that and int64
            indices of the same shape.
    """

    _minimum = True
    _function, _rank = staticmethod(functional.min_pool1d), 1


class MinPool2d(_layers.Extreme):
    """Takes the minimum of each window of an image.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`, a pair of that
            and int64 indices of the same shape.
    """

    _minimum = True
    _function, _rank = staticmethod(functional.min_pool2d), 2


class MinPool3d(_layers.Extreme):
    """Takes the minimum of each window of a volume.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _minimum = True
    _function, _rank = staticmethod(functional.min_pool3d), 3


class AvgPool1d(_layers.Average, nn.AvgPool1d):
    """Takes the mean of each window of a signal. A subclass of `torch.nn.AvgPool1d`.

    Args:
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        count_include_pad: Whether padding counts in the divisor.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With any of them,
            padding counts in the divisor. With None, it adds nothing to the sum.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`.
    """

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
    """Takes the mean of each window of an image. A subclass of `torch.nn.AvgPool2d`.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        count_include_pad: Whether padding counts in the divisor.
        divisor_override: A divisor to use in place of the number of elements.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With any of them,
            padding counts in the divisor. With None, it adds nothing to the sum.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.avg_pool2d), 2


class AvgPool3d(_layers.Average, nn.AvgPool3d):
    """Takes the mean of each window of a volume. A subclass of `torch.nn.AvgPool3d`.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        count_include_pad: Whether padding counts in the divisor.
        divisor_override: A divisor to use in place of the number of elements.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. With any of them,
            padding counts in the divisor. With None, it adds nothing to the sum.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.avg_pool3d), 3


class SumPool1d(_layers.Sum):
    """Adds up each window of a signal. Integers and bools give int64.

    Args:
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`.
    """

    _function, _rank = staticmethod(functional.sum_pool1d), 1


class SumPool2d(_layers.Sum):
    """Adds up each window of an image. Integers and bools give int64.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.sum_pool2d), 2


class SumPool3d(_layers.Sum):
    """Adds up each window of a volume. Integers and bools give int64.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        ceil_mode: Whether a last window may hang over the end.
        dilation: The step between the elements of a window.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None pads with zeros.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.sum_pool3d), 3


class LPPool1d(_layers.Norm, nn.LPPool1d):
    """Computes `sum(x ** p) ** (1 / p)` over each window. A subclass of `torch.nn.LPPool1d`.

    Args:
        norm_type: The power `p`: a non-zero number, or a tensor. An `nn.Parameter` is learned.
        kernel_size: The size of the window.
        stride: The step between windows; by default `kernel_size`.
        ceil_mode: Whether a last window may hang over the end.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`.
    """

    _function, _rank = staticmethod(functional.lp_pool1d), 1


class LPPool2d(_layers.Norm, nn.LPPool2d):
    """Computes `sum(x ** p) ** (1 / p)` over each window. A subclass of `torch.nn.LPPool2d`.

    Args:
        norm_type: The power `p`: a non-zero number, or a tensor. An `nn.Parameter` is learned.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        ceil_mode: Whether a last window may hang over the end.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.lp_pool2d), 2


class LPPool3d(_layers.Norm, nn.LPPool3d):
    """Computes `sum(x ** p) ** (1 / p)` over each window. A subclass of `torch.nn.LPPool3d`.

    Args:
        norm_type: The power `p`: a non-zero number, or a tensor. An `nn.Parameter` is learned.
        kernel_size: The size of the window: one int, or one per axis.
        stride: The step between windows; by default `kernel_size`.
        ceil_mode: Whether a last window may hang over the end.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.lp_pool3d), 3


class BlurPool1d(_layers.Blur):
    """Blurs a signal and downsamples it, which reduces aliasing.

    Args:
        kernel_size: The width of the binomial filter, up to 64.
        stride: The step between outputs.
        padding_mode: `"reflect"`, `"replicate"` or `"zeros"`. Each side is padded by
            `(kernel_size + stride - 2) // 2`.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`.
    """

    _function, _rank = staticmethod(functional.blur_pool1d), 1


class BlurPool2d(_layers.Blur):
    """Blurs an image and downsamples it, which reduces aliasing, as timm's `BlurPool2d` does.

    Args:
        kernel_size: The width of the binomial filter, up to 64: one int, or one per axis.
        stride: The step between outputs.
        padding_mode: `"reflect"`, `"replicate"` or `"zeros"`. Each side is padded by
            `(kernel_size + stride - 2) // 2`.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.blur_pool2d), 2


class BlurPool3d(_layers.Blur):
    """Blurs a volume and downsamples it, which reduces aliasing.

    Args:
        kernel_size: The width of the binomial filter, up to 64: one int, or one per axis.
        stride: The step between outputs.
        padding_mode: `"reflect"`, `"replicate"` or `"zeros"`. Each side is padded by
            `(kernel_size + stride - 2) // 2`.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.blur_pool3d), 3


class AdaptiveAvgPool1d(_layers.AdaptiveAverage, nn.AdaptiveAvgPool1d):
    """Averages a signal to a given size. A subclass of `torch.nn.AdaptiveAvgPool1d`.

    Args:
        output_size: `L_out`. None keeps the input's size.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`.
    """

    _function, _rank = staticmethod(functional.adaptive_avg_pool1d), 1


class AdaptiveAvgPool2d(_layers.AdaptiveAverage, nn.AdaptiveAvgPool2d):
    """Averages an image to a given size. A subclass of `torch.nn.AdaptiveAvgPool2d`.

    Args:
        output_size: `(H_out, W_out)`, or one int for both. None keeps the input's size.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.adaptive_avg_pool2d), 2


class AdaptiveAvgPool3d(_layers.AdaptiveAverage, nn.AdaptiveAvgPool3d):
    """Averages a volume to a given size. A subclass of `torch.nn.AdaptiveAvgPool3d`.

    Args:
        output_size: `(D_out, H_out, W_out)`, or one int for all. None keeps the input's size.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.adaptive_avg_pool3d), 3


class AdaptiveMaxPool1d(_layers.AdaptiveMaximum, nn.AdaptiveMaxPool1d):
    """Max-pools a signal to a given size. A subclass of `torch.nn.AdaptiveMaxPool1d`.

    Args:
        output_size: `L_out`. None keeps the input's size.
        return_indices: Whether to also return where each value came from.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`. With `return_indices`, a pair of that and int64
            indices of the same shape.
    """

    _function, _rank = staticmethod(functional.adaptive_max_pool1d), 1


class AdaptiveMaxPool2d(_layers.AdaptiveMaximum, nn.AdaptiveMaxPool2d):
    """Max-pools an image to a given size. A subclass of `torch.nn.AdaptiveMaxPool2d`.

    Args:
        output_size: `(H_out, W_out)`, or one int for both. None keeps the input's size.
        return_indices: Whether to also return where each value came from.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`, a pair of that
            and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.adaptive_max_pool2d), 2


class AdaptiveMaxPool3d(_layers.AdaptiveMaximum, nn.AdaptiveMaxPool3d):
    """Max-pools a volume to a given size. A subclass of `torch.nn.AdaptiveMaxPool3d`.

    Args:
        output_size: `(D_out, H_out, W_out)`, or one int for all. None keeps the input's size.
        return_indices: Whether to also return where each value came from.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.adaptive_max_pool3d), 3


class FractionalMaxPool2d(_layers.Fractional, nn.FractionalMaxPool2d):
    """Max-pools with windows at random steps. A subclass of `torch.nn.FractionalMaxPool2d`.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        output_size: `(H_out, W_out)`, or one int for every axis.
        output_ratio: The output's size as a fraction of the input's, in place of `output_size`.
        return_indices: Whether to also return where each value came from.
        _random_samples: `(N, C, 2)` numbers from [0, 1) that place the windows, in the input's
            dtype. By default they are drawn at each call.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`, a pair of that
            and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.fractional_max_pool2d), 2


class FractionalMaxPool3d(_layers.Fractional, nn.FractionalMaxPool3d):
    """Max-pools with windows at random steps. A subclass of `torch.nn.FractionalMaxPool3d`.

    Args:
        kernel_size: The size of the window: one int, or one per axis.
        output_size: `(D_out, H_out, W_out)`, or one int for every axis.
        output_ratio: The output's size as a fraction of the input's, in place of `output_size`.
        return_indices: Whether to also return where each value came from.
        _random_samples: `(N, C, 3)` numbers from [0, 1) that place the windows, in the input's
            dtype. By default they are drawn at each call.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.fractional_max_pool3d), 3


class MaxUnpool1d(_layers.Unpool, nn.MaxUnpool1d):
    """Puts each value back where `MaxPool1d` found it, in a tensor of zeros.

    A subclass of `torch.nn.MaxUnpool1d`. Where indices repeat, the last value wins, and only it
    gets a gradient.

    Args:
        kernel_size: The window size of the pool that is undone.
        stride: That pool's stride; by default `kernel_size`.
        padding: That pool's padding.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        indices: int64, of the input's shape.
        output_size: `(L_out,)`, or the whole shape. It is optional: by default a size is
            `(size - 1) * stride + kernel_size - total_padding`.
        output: `(N, C, L_out)` or `(C, L_out)`.
    """

    _function, _rank = staticmethod(functional.max_unpool1d), 1


class MaxUnpool2d(_layers.Unpool, nn.MaxUnpool2d):
    """Puts each value back where `MaxPool2d` found it, in a tensor of zeros.

    A subclass of `torch.nn.MaxUnpool2d`. Where indices repeat, the last value wins, and only it
    gets a gradient.

    Args:
        kernel_size: The window size of the pool that is undone.
        stride: That pool's stride; by default `kernel_size`.
        padding: That pool's padding.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        indices: int64, of the input's shape.
        output_size: `(H_out, W_out)`, or the whole shape. It is optional: by default a size is
            `(size - 1) * stride + kernel_size - total_padding`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.max_unpool2d), 2


class MaxUnpool3d(_layers.Unpool, nn.MaxUnpool3d):
    """Puts each value back where `MaxPool3d` found it, in a tensor of zeros.

    A subclass of `torch.nn.MaxUnpool3d`. Where indices repeat, the last value wins, and only it
    gets a gradient.

    Args:
        kernel_size: The window size of the pool that is undone.
        stride: That pool's stride; by default `kernel_size`.
        padding: That pool's padding.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        indices: int64, of the input's shape.
        output_size: `(D_out, H_out, W_out)`, or the whole shape. It is optional: by default a size
            is `(size - 1) * stride + kernel_size - total_padding`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`.
    """

    _function, _rank = staticmethod(functional.max_unpool3d), 3


class Upsample(_layers.Interpolation, nn.Upsample):
    """Resizes a signal, an image or a volume. A subclass of `torch.nn.Upsample`.

    Args:
        size: The output's spatial size: one int, or one per axis.
        scale_factor: In place of `size`, a factor for the input's sizes: one, or one per axis.
        mode: `"nearest"`, `"nearest-exact"`, `"linear"`, `"bilinear"`, `"trilinear"`, `"bicubic"`
            or `"area"`. Or a sequence with one of `"nearest"`, `"nearest-exact"`, `"area"`,
            `"linear"` and `"cubic"` for each axis.
        align_corners: For linear and cubic modes: whether to line up the centres of the corner
            pixels, in place of their outer edges.
        recompute_scale_factor: Whether to sample by the ratio of the output's size, once rounded
            down, to the input's, and not by `scale_factor` itself.

    Shape:
        input: `(N, C, *spatial)`, with 1 to 3 spatial dimensions.
        output: `(N, C, *size)`.
    """


class UpsamplingNearest2d(_layers.Interpolation, nn.UpsamplingNearest2d):
    """Resizes an image by repeating pixels. A subclass of `torch.nn.UpsamplingNearest2d`.

    Args:
        size: The output's spatial size: one int, or one per axis.
        scale_factor: In place of `size`, a factor for the input's sizes: one, or one per axis.

    Shape:
        input: `(N, C, H, W)`.
        output: `(N, C, H_out, W_out)`.
    """


class UpsamplingBilinear2d(_layers.Interpolation, nn.UpsamplingBilinear2d):
    """Resizes an image bilinearly, with `align_corners=True`.

    A subclass of `torch.nn.UpsamplingBilinear2d`.

    Args:
        size: The output's spatial size: one int, or one per axis.
        scale_factor: In place of `size`, a factor for the input's sizes: one, or one per axis.

    Shape:
        input: `(N, C, H, W)`.
        output: `(N, C, H_out, W_out)`.
    """
