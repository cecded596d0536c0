"""Medians, quantiles and modes."""

from typing import Any

import torch
from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core import _arguments, _axes, _borders, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._geometry import Window
from poolgrad._families.pools import _layers
from poolgrad._families.ranks import _portable
from poolgrad._families.ranks._functional import parse_footprint, parse_q, parse_window
from poolgrad._families.ranks._mode import parse_ignored

__all__ = [
    "MedianPool1d",
    "MedianPool2d",
    "MedianPool3d",
    "ModePool1d",
    "ModePool2d",
    "ModePool3d",
    "QuantilePool1d",
    "QuantilePool2d",
    "QuantilePool3d",
]


class _Median(_layers.Layer):
    __constants__ = ["return_indices"]  # noqa: RUF012

    def __init__(
        self,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        padding_mode: str | None = None,
        footprint: Any = None,
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__()
        marks = parse_footprint(type(self).__name__, self._rank, footprint)
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = _arguments.flag(type(self).__name__, "return_indices", return_indices)
        self.ceil_mode = ceil_mode
        self.padding_mode = padding_mode
        self.register_buffer("footprint", None if marks is None else marks.clone())
        self.spatial_dims = _axes.parse_for(type(self).__name__, spatial_dims, self._rank)
        self._parse()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A module that was pickled without `spatial_dims` skips the channels-last check."""
        own = {} if "_converted_from" in state else {"spatial_dims": self._rank}
        super().__setstate__(own | state)

    def _q(self) -> tuple[float, ...]:
        """The arguments between the input and the window: `(q,)`, or none for a median."""
        return ()

    def _options(self) -> dict[str, Any]:
        """The keywords that the median lacks."""
        return {}

    def _mode(self) -> str | None:
        """A module converted from timm's always reflects, even if code sets `padding_mode`."""
        return self.padding_mode if self._converted_from is None else "reflect"

    def _arguments(self) -> tuple[Any, ...]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode

    def _parse(self) -> tuple[tuple[Any, ...], float, str]:
        name = type(self).__name__
        footprint = parse_footprint(name, self._rank, self.footprint)
        window = parse_window(name, self._rank, footprint, *self._arguments())
        q = parse_q(name, *self._q() or (0.5,))
        return tuple(window), q, _borders.parse(name, self._mode())

    def __prepare_scriptable__(self) -> nn.Module:
        self._window: Any = self._parse()
        return self

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if not torch.jit.is_scripting():
            result = self._eager(input)
        elif self.return_indices:
            result = self._scripted(input)
        else:
            result = self._scripted(input)[0]
        return result

    def _eager(self, input: Tensor) -> Any:
        # Timm's takes inputs of any shape.
        dims = self.spatial_dims if self._converted_from is None else self._rank
        arguments = (*self._q(), *self._arguments(), self.return_indices)
        options = {"padding_mode": self._mode(), "footprint": self.footprint, "spatial_dims": dims}
        return self._run((input,), *arguments, **options, **self._options())

    def _scripted(self, input: Tensor) -> tuple[Tensor, Tensor]:
        window, q, mode = self._window
        return _portable.quantile(input, Window(*window), q, mode, self.footprint)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "padding_mode")
        shape = "" if self.footprint is None else f", footprint of {tuple(self.footprint.shape)}"
        return _layers._describe(self, *["q" for _ in self._q()], *names, *self._options()) + shape


class _Quantile(_Median):
    def __init__(
        self,
        q: float,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        padding_mode: str | None = None,
        footprint: Any = None,
        spatial_dims: int | None = None,
    ) -> None:
        self.q = parse_q(type(self).__name__, q)
        arguments = (kernel_size, stride, padding, dilation, return_indices, ceil_mode)
        super().__init__(
            *arguments, padding_mode=padding_mode, footprint=footprint, spatial_dims=spatial_dims
        )

    def _q(self) -> tuple[float, ...]:
        return (self.q,)


class _Mode(_Median):
    def __init__(
        self,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        ignore_index: int | None = None,
        padding_mode: str | None = None,
        footprint: Any = None,
        spatial_dims: int | None = None,
    ) -> None:
        arguments = (kernel_size, stride, padding, dilation, return_indices, ceil_mode)
        super().__init__(
            *arguments, padding_mode=padding_mode, footprint=footprint, spatial_dims=spatial_dims
        )
        self.ignore_index = parse_ignored(type(self).__name__, ignore_index)

    def _options(self) -> dict[str, Any]:
        return {"ignore_index": self.ignore_index}

    def _scripted(self, input: Tensor) -> tuple[Tensor, Tensor]:
        window, _, mode = self._window
        return _portable.commonest(input, Window(*window), self.ignore_index, mode, self.footprint)


def _like_timm(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Timm's result is contiguous, and under autocast on the CPU, its padding makes it float32."""
    if _inputs.is_dense(input):
        input = _inputs.autocast_to_float32(input).contiguous()
    return functional.median_pool2d(input, *args, **kwargs)


class MedianPool1d(_Median):
    """Takes the median of each window of a signal. Of two middle values, it is the lower.

    Args:
        kernel_size: The size of the window; by default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 1 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`. With `return_indices`, a pair of that and int64
            indices of the same shape.
    """

    _function, _rank = staticmethod(functional.median_pool1d), 1


class MedianPool2d(_Median):
    """Takes the median of each window of an image. Of two middle values, it is the lower.

    Args:
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 2 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`, a pair of that
            and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.median_pool2d), 2


class MedianPool3d(_Median):
    """Takes the median of each window of a volume. Of two middle values, it is the lower.

    Args:
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 3 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.median_pool3d), 3


class QuantilePool1d(_Quantile):
    """Takes a quantile of each window of a signal, by `numpy.quantile`'s method `"lower"`.

    Args:
        q: The quantile, from 0 to 1.
        kernel_size: The size of the window; by default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 1 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`. With `return_indices`, a pair of that and int64
            indices of the same shape.
    """

    _function, _rank = staticmethod(functional.quantile_pool1d), 1


class QuantilePool2d(_Quantile):
    """Takes a quantile of each window of an image, by `numpy.quantile`'s method `"lower"`.

    Args:
        q: The quantile, from 0 to 1.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 2 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`, a pair of that
            and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.quantile_pool2d), 2


class QuantilePool3d(_Quantile):
    """Takes a quantile of each window of a volume, by `numpy.quantile`'s method `"lower"`.

    Args:
        q: The quantile, from 0 to 1.
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 3 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.quantile_pool3d), 3


MedianPool2d._stand_in = staticmethod(_like_timm)


class ModePool1d(_Mode):
    """Takes the commonest value of each window of a signal, and the least of any that tie.

    Args:
        kernel_size: The size of the window; by default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        ignore_index: A value that gets no votes. A window that holds nothing else keeps it.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 1 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, L)` or `(C, L)`.
        output: `(N, C, L_out)` or `(C, L_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.mode_pool1d), 1


class ModePool2d(_Mode):
    """Takes the commonest value of each window of an image, and the least of any that tie.

    Args:
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        ignore_index: A value that gets no votes. A window that holds nothing else keeps it.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 2 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, H, W)` or `(C, H, W)`.
        output: `(N, C, H_out, W_out)` or `(C, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.mode_pool2d), 2


class ModePool3d(_Mode):
    """Takes the commonest value of each window of a volume, and the least of any that tie.

    Args:
        kernel_size: The size of the window: one int, or one per axis. By default the footprint's.
        stride: The step between windows; by default `kernel_size`.
        padding: An int, a `(low, high)` pair per axis, `"same"`, `"same_lower"` or `"valid"`.
        dilation: The step between the elements of a window.
        return_indices: Whether to also return where each value came from.
        ceil_mode: Whether a last window may hang over the end.
        ignore_index: A value that gets no votes. A window that holds nothing else keeps it.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`. None ignores padding.
        footprint: A mask of the window's shape, kept as a buffer. Only non-zero positions count.
        spatial_dims: Pass 3 to accept an input that is refused for looking channels-last.

    Shape:
        input: `(N, C, D, H, W)` or `(C, D, H, W)`.
        output: `(N, C, D_out, H_out, W_out)` or `(C, D_out, H_out, W_out)`. With `return_indices`,
            a pair of that and int64 indices of the same shape.
    """

    _function, _rank = staticmethod(functional.mode_pool3d), 3
