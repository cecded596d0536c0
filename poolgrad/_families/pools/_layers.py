"""What each kind of module does, for any number of spatial dimensions.

A module reads its attributes at every call, since users change them. TorchScript cannot compile
our functions, so under it a module runs torch's own `forward` or the torch-op form. A `forward`
that may return indices has no return annotation: TorchScript must infer it from `return_indices`.
"""

import copy
import math
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, cast

import torch
from torch import Tensor, fx, nn

from poolgrad import functional
from poolgrad._core import _arguments, _borders, _geometry, _inputs, _torch_private
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._geometry import Window
from poolgrad._families.pools import _portable
from poolgrad._families.pools._blur import parse_blur
from poolgrad._families.pools._indices import parse_unpool
from poolgrad._integration import _origin
from poolgrad._integration._override import override
from poolgrad._integration._stand_in import stand_in

_FLAGS = ("return_indices", "ceil_mode", "count_include_pad")
_OPTIONAL_FLAGS = ("align_corners", "recompute_scale_factor")


class Layer(nn.Module):
    """A module that calls one of our functions. One that `convert` made stands in for torch's."""

    _function: ClassVar[Callable[..., Any]]
    _stand_in: ClassVar[Callable[..., Any]]
    _rank: ClassVar[int]
    _converted_from = cast(Any, None)

    if TYPE_CHECKING:  # Torch's classes declare these too, with fewer spellings than ours take.
        kernel_size: Any
        stride: Any
        padding: Any
        dilation: Any

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_function" in vars(cls):
            cls._stand_in = staticmethod(stand_in(cls._function))

    def __setattr__(self, name: str, value: Any) -> None:
        is_flag = name in _FLAGS or (name in _OPTIONAL_FLAGS and value is not None)
        if is_flag and self._converted_from is None:
            value = _arguments.flag(type(self).__name__, name, value)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases stored any value for a flag, and tested it for truth."""
        super().__setstate__(state)
        for name in (*_FLAGS, *_OPTIONAL_FLAGS) if self._converted_from is None else ():
            if name in state and (name in _FLAGS or state[name] is not None):
                setattr(self, name, bool(state[name]))

    def _run(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        """Runs `forward(*inputs)`. `args` and `kwargs` follow the input in our function's call."""
        input = inputs[0]
        if isinstance(input, fx.Proxy) and self._is_leaf_for(input):
            return self._record(*inputs)
        if self._converted_from is None:
            return self._function(input, *args, **kwargs)
        if not _torch_private.handles_functions(input):
            return self._stand_in(input, *args, **kwargs)
        if isinstance(input, fx.Proxy):
            return self._original_forward(*inputs)
        with override():
            return self._original_forward(*inputs)

    def _original_forward(self, *inputs: Any) -> Any:
        package, name = self._converted_from[:2]
        if package.startswith("torch."):
            return getattr(nn, name).forward(self, *inputs)
        original = copy.copy(self)
        _origin.restore(original)
        return original.forward(*inputs)

    def _is_leaf_for(self, input: fx.Proxy) -> bool:
        """Whether fx should record this module whole, like torch's, so that it can be scripted.

        By now it has traced any hooks and any subclass's forward, which would then run twice. And
        quantization keeps int8 only through the modules and functions that it knows.
        """
        tracer = input.tracer
        return (
            isinstance(tracer, fx.Tracer)
            and not type(tracer).__module__.startswith("torch.ao.")
            and type(self).__module__.startswith("poolgrad.")
            and not _torch_private.has_hooks(self)
            and self is not tracer.root
            and self in tracer.root.modules()
        )

    def _record(self, *inputs: Any) -> Any:
        tracer = inputs[0].tracer
        return tracer.create_proxy("call_module", tracer.path_of_module(self), inputs, {})

    def apply(self, fn: Callable[[nn.Module], None]) -> Any:
        # This is how DeepLift looks for the non-linear modules, which it knows by exact class.
        module = getattr(fn, "__module__", None) or ""
        ruled = isinstance(self, nn.ReLU | nn.MaxPool1d | nn.MaxPool2d | nn.MaxPool3d)
        if ruled and module.startswith("captum.") and "deep_lift" in module:
            warnings.warn(
                f"Captum's DeepLift has no rule for poolgrad's {type(self).__name__}, so these "
                "attributions will be wrong. Keep torch's modules (poolgrad.revert brings them "
                "back) and call poolgrad.install() instead.",
                stacklevel=2,
            )
        return super().apply(fn)


class Sliding(Layer):
    """A module with sliding windows, which are normalised for TorchScript just before it runs."""

    def _parse(self) -> Window:
        dilation = getattr(self, "dilation", 1)
        arguments = (self.kernel_size, self.stride, self.padding, dilation, self.ceil_mode)
        return _geometry.parse_window(type(self).__name__, self._rank, *arguments)

    def __prepare_scriptable__(self) -> nn.Module:
        self._window: Any = tuple(self._parse())
        return self


class Bordered(Sliding):
    """A sliding module that takes a `padding_mode`."""

    # Such defaults serve modules that were made without the attribute, by torch or by an earlier
    # release. They have no annotation, which TorchScript would try to compile.
    padding_mode = cast(Any, None)

    def _mode(self) -> str | None:
        """A converted pool ignores `padding_mode`, like torch's. Some code sets it everywhere."""
        return self.padding_mode if self._converted_from is None else None

    def __prepare_scriptable__(self) -> nn.Module:
        self._window = (tuple(self._parse()), _borders.parse(type(self).__name__, self._mode()))
        return self

    def _padded(self, input: Tensor) -> tuple[Tensor, Window]:
        return _borders.padded(input, Window(*self._window[0]), self._window[1])

    def _describe(self, *names: str) -> str:
        return _describe(self, *names, *(() if self._mode() is None else ("padding_mode",)))


class LikeTorch(Layer):
    """A module with only torch's arguments, which can lend TorchScript torch's `forward`."""

    if TYPE_CHECKING:
        _torch_forward: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in cls.__mro__:
            if not issubclass(base, Layer) and "forward" in vars(base):
                forward = vars(base)["forward"]  # TorchScript goes by a method's own name.
                twin = FunctionType(forward.__code__, forward.__globals__, "_torch_forward")
                twin.__annotations__ = forward.__annotations__
                setattr(cls, twin.__name__, twin)
                break


class Extreme(Bordered):
    __constants__ = ["return_indices", "_minimum"]
    _minimum = False

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        padding_mode: str | None = None,
    ) -> None:
        nn.Module.__init__(self)
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode
        self.padding_mode = padding_mode

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if not torch.jit.is_scripting():
            arguments = (self.kernel_size, self.stride, self.padding, self.dilation)
            result = self._run(
                (input,), *arguments, self.ceil_mode, self.return_indices, padding_mode=self._mode()
            )
        elif self.return_indices:
            padded, window = self._padded(input)
            values, indices = _portable.select_with_indices(padded, window, self._minimum, False)
            own, mode = self._window
            result = values, _borders.unpadded_indices(indices, input, Window(*own), mode)
        else:
            result = _portable.select(*self._padded(input), self._minimum, False)
        return result

    def extra_repr(self) -> str:
        return self._describe("kernel_size", "stride", "padding", "dilation", "ceil_mode")


class Sum(Bordered):
    __constants__ = ["_keeps_dtype"]
    dilation = cast(Any, 1)
    _keeps_dtype = True  # Integer sums keep their dtype in modules that were pickled without this.

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        *,
        dilation: Ints = 1,
        padding_mode: str | None = None,
    ) -> None:
        nn.Module.__init__(self)
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.dilation = dilation
        self.padding_mode = padding_mode
        self._keeps_dtype = False

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            sums = _portable.average(*self._padded(input), False, 1)
        else:
            arguments = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
            sums = self._run(
                (input,), *arguments, dilation=self.dilation, padding_mode=self._mode()
            )
        return self._as_stored(sums, input)

    def _as_stored(self, result: Tensor, input: Tensor) -> Tensor:
        if self._keeps_dtype and isinstance(result, Tensor) and result.dtype == torch.int64:
            return result.to(input.dtype)
        return result

    def extra_repr(self) -> str:
        dilation = () if self.dilation == 1 else ("dilation",)
        return self._describe("kernel_size", "stride", "padding", *dilation)


class Average(Sum):
    __constants__ = ["count_include_pad", "divisor_override", "_keeps_dtype"]
    divisor_override = cast(int | None, None)

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Ints = 1,
        padding_mode: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size, stride, padding, ceil_mode, dilation=dilation, padding_mode=padding_mode
        )
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            padded, window = self._padded(input)
            means = _portable.average(padded, window, self.count_include_pad, self.divisor_override)
        else:
            arguments = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
            divisor = () if self.divisor_override is None else (self.divisor_override,)
            means = self._run(
                (input,),
                *arguments,
                self.count_include_pad,
                *divisor,
                dilation=self.dilation,
                padding_mode=self._mode(),
            )
        return self._as_stored(means, input)


class Norm(Bordered):
    __constants__ = ["norm_type"]
    padding = cast(Any, 0)

    def __init__(
        self,
        norm_type: float | Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
        *,
        padding: Padding = 0,
        padding_mode: str | None = None,
    ) -> None:
        super().__init__(norm_type, kernel_size, stride, ceil_mode)
        self.padding = padding
        self.padding_mode = padding_mode

    def __prepare_scriptable__(self) -> nn.Module:
        if isinstance(self.norm_type, Tensor) and self._converted_from is None:
            raise TypeError(
                f"{type(self).__name__}: norm_type must be a number for torch.jit.script, which "
                "would lose its gradient; got a tensor. torch.jit.trace takes one."
            )
        return super().__prepare_scriptable__()

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            input, window = self._padded(input)
            p = float(self.norm_type)
            if math.isinf(p):
                return _portable.select(input.abs(), window, p < 0, False)
            means = _portable.average(_portable.powers(input, p), window, True, None)
            return _portable.norms(means, window, p).to(input.dtype)
        else:
            norm_type = self.norm_type
            if self._converted_from is not None:  # Torch's module, too, gives a tensor no gradient.
                norm_type = float(norm_type)
            arguments = (norm_type, self.kernel_size, self.stride, self.ceil_mode)
            return self._run((input,), *arguments, padding=self.padding, padding_mode=self._mode())

    def extra_repr(self) -> str:
        padding = () if self.padding == 0 else ("padding",)
        return self._describe("norm_type", "kernel_size", "stride", "ceil_mode", *padding)


class Blur(Sliding):
    def __init__(
        self, kernel_size: Ints = 3, stride: Ints = 2, padding_mode: str = "reflect"
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding_mode = padding_mode

    def _parse(self) -> Window:
        arguments = (self.kernel_size, self.stride, self.padding_mode)
        return parse_blur(type(self).__name__, self._rank, *arguments)[0]

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return _portable.blur(input, Window(*self._window), self.padding_mode.lower())
        else:
            blurred = self._run((input,), self.kernel_size, self.stride, self.padding_mode)
            if self._converted_from is None or not isinstance(blurred, Tensor):
                return blurred
            return _inputs.autocast_as_product(blurred)  # timm's is a convolution.

    def extra_repr(self) -> str:
        return _describe(self, "kernel_size", "stride", "padding_mode")


class AdaptiveAverage(LikeTorch):
    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._torch_forward(input)
        else:
            return self._run((input,), self.output_size)


class AdaptiveMaximum(LikeTorch):
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():
            return self._torch_forward(input)
        else:
            return self._run((input,), self.output_size, self.return_indices)


class Fractional(LikeTorch):
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():
            return self._torch_forward(input)
        else:
            sizes = (self.kernel_size, self.output_size, self.output_ratio)
            return self._run((input,), *sizes, self.return_indices, self._random_samples)


class Unpool(Sliding):
    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Padding = 0) -> None:
        super().__init__(kernel_size, stride)
        self.padding = (padding,) * self._rank if isinstance(padding, int) else padding

    def _parse(self) -> Window:
        arguments = (self.kernel_size, self.stride, self.padding)
        return parse_unpool(type(self).__name__, self._rank, *arguments)

    def forward(
        self, input: Tensor, indices: Tensor, output_size: list[int] | None = None
    ) -> Tensor:
        if torch.jit.is_scripting():
            size = _geometry.unpooled_size(Window(*self._window), list(input.shape))
            if output_size is not None:
                size = output_size[-len(size) :]
            return _portable.scatter(input, _portable.keep_last(indices, size), size)
        else:
            arguments = (self.kernel_size, self.stride, self.padding)
            return self._run((input, indices, output_size), indices, *arguments, output_size)


class Interpolation(LikeTorch):
    _function = staticmethod(functional.interpolate)

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._torch_forward(input)
        else:
            arguments = (self.size, self.scale_factor, self.mode, self.align_corners)
            return self._run((input,), *arguments, self.recompute_scale_factor)


def _describe(module: nn.Module, *names: str) -> str:
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)
