"""What is asked of an input tensor: whether it is valid, and whether the kernels can take it."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.overrides import handle_torch_function

from poolgrad._core import _arguments, _devices, _distributed, _torch_private

_T = TypeVar("_T")

_DENSE = (torch.strided, _torch_private.MKLDNN)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_DTYPES = (*_FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# Dtypes that have no kernels, each with a kernel dtype that holds all its values.
WIDER = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64}

kernels_are_off = False  # while a sample is compared with its form in torch's ops


def is_dense(value: Any) -> bool:
    """Whether it is a tensor, and neither sparse nor nested."""
    return isinstance(value, Tensor) and value.layout in _DENSE and not value.is_nested


def is_local(value: Any) -> bool:
    """Whether it is a dense tensor, and no DTensor."""
    return is_dense(value) and not hasattr(value, "placements")


def refuse(caller: str, name: str, value: Any) -> NoReturn:
    """Raises the error for a value that is not a dense, local tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{caller}: {name} must be a Tensor; got {type(value).__name__}")
    if is_dense(value):
        raise TypeError(f"{caller}: {name} may be a DTensor only if the first argument is one")
    kind = "a nested one" if value.is_nested else f"layout {value.layout}"
    raise NotImplementedError(f"{caller}: {name} must be a dense tensor; got {kind}")


def record_call(function: Callable[..., _T], input: Any, *args: Any, **kwargs: Any) -> _T:
    """Deals with an input that is not local: under `torch.fx`, the call becomes one node."""
    if is_dense(input):
        return _distributed.call_locally(function, input, *args, **kwargs)
    if not isinstance(input, Proxy):
        refuse(function.__name__, "input", input)
    return handle_torch_function(function, (input,), input, *args, **kwargs)


def check_local(caller: str, name: str, value: Any) -> None:
    """Checks for a dense tensor that is not a DTensor."""
    if not is_dense(value):
        refuse(caller, name, value)
    if not is_local(value):
        raise NotImplementedError(
            f"{caller}: {name} must not be a DTensor; pass its to_local() if each process can work "
            "on its own part, or else its full_tensor()"
        )


def record_local_call(function: Callable[..., _T], input: Any, *args: Any, **kwargs: Any) -> _T:
    """As `record_call`, for a function that takes no DTensor."""
    if is_dense(input):
        check_local(function.__name__, "input", input)
    return record_call(function, input, *args, **kwargs)


def exporting_to_onnx() -> bool:
    # Asked second, since that imports torch.onnx.
    tracing = torch.jit.is_tracing() or torch.compiler.is_compiling()
    return tracing and torch.onnx.is_in_onnx_export()


def strides(input: Tensor) -> Sequence[int]:
    """Dynamo fails on `input.stride()` once it has narrowed symbolic strides down to constants."""
    if torch.compiler.is_dynamo_compiling():
        return torch.ops.aten.sym_stride.default(input)
    return input.stride()


def why_no_kernels(input: Tensor) -> str:
    """Why the native ops do not take this tensor, or ""."""
    if input.is_quantized or input.layout is not torch.strided:
        return "the tensor is quantized" if input.is_quantized else "the tensor is not strided"
    if kernels_are_off:
        return "the kernels are switched off"
    if not _torch_private.AVAILABLE:
        return "poolgrad does not support this version of torch"
    if torch.jit.is_tracing() or (torch.compiler.is_compiling() and exporting_to_onnx()):
        return "a trace is to hold torch's ops"
    if input.is_cpu or input.is_meta:
        return ""
    if not input.is_cuda:
        return "poolgrad has no kernels for this device"
    return "" if _devices.has_kernels(input.device) else "poolgrad's kernels do not serve this GPU"


def has_kernels(input: Tensor) -> bool:
    """Whether the native ops take this tensor; if not, torch's ops do."""
    return not why_no_kernels(input)


def check_dtype(caller: str, name: str, dtype: torch.dtype, floating: bool = False) -> None:
    if dtype not in (_FLOATS if floating else _DTYPES):
        expected = "floating-point" if floating else "floating-point, uint8 or signed integer"
        raise NotImplementedError(f"{caller}: {name} must have a {expected} dtype; got {dtype}")


def check_shape(caller: str, shape: Sequence[int], rank: int, no_channels: bool = False) -> None:
    """Checks for `(N, C, ...)` or `(C, ...)`. N may be 0, and with `no_channels`, so may C."""
    if len(shape) != rank + 1 and len(shape) != rank + 2:
        raise RuntimeError(
            f"{caller}: input must have {rank + 1} axes, or {rank + 2} with a batch; "
            f"got shape {tuple(shape)}"
        )
    needed = shape[-rank:] if no_channels else shape[-rank - 1 :]
    if not torch.jit.is_tracing() and any(_arguments.holds(size == 0) for size in needed):
        axes = "batch and channel axes" if no_channels else "batch axis"
        raise RuntimeError(
            f"{caller}: only the {axes} of input may be empty; got shape {tuple(shape)}"
        )


def check_batch(caller: str, input: Tensor, no_channels: bool = False) -> None:
    """Checks for `(N, C, ...)`, where the number of axes says how many are spatial."""
    if not 3 <= input.dim() <= 5:
        raise ValueError(
            f"{caller}: input must be (N, C, ...) with 1 to 3 spatial axes; "
            f"got shape {tuple(input.shape)}"
        )
    check_shape(caller, input.shape, input.dim() - 2, no_channels)


def check_beside(caller: str, name: str, value: Any, input: Tensor) -> None:
    """Checks for a tensor that can be used together with the input."""
    if not is_dense(value) or (is_local(input) and not is_local(value)):
        refuse(caller, name, value)
    if value.device != input.device:
        raise RuntimeError(f"{caller}: {name} must be on {input.device}; got {value.device}")


def can_read(tensor: Tensor) -> bool:
    """Whether a check may look at its values, with no wait for a device and no harm to a trace."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not _torch_private.AVAILABLE:
        return False
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu
    return plain and not _torch_private.transforms_are_active()


def slack(dtype: torch.dtype) -> float:
    """How far rounding may have taken a probability past 0 or 1, as in a resized mask."""
    return max(2 * torch.finfo(dtype).eps, 1e-4) if dtype.is_floating_point else 0.0


def differ(a: Sequence[int], b: Sequence[int]) -> bool:
    return not torch.jit.is_tracing() and tuple(a) != tuple(b)  # A trace's sizes are tensors.


def narrowed(result: Any, dtype: torch.dtype) -> Any:
    """Casts a max or min pool's values back from `WIDER`, and keeps their indices if any."""
    return (result[0].to(dtype), result[1]) if isinstance(result, tuple) else result.to(dtype)


def autocast_to_float32(input: Tensor, device_type: str = "cpu") -> Tensor:
    """What autocast does for the ops that torch runs in float32 on that device."""
    if not torch.is_autocast_enabled(device_type) or input.device.type != device_type:
        return input
    return input.float() if input.dtype in (torch.float16, torch.bfloat16) else input


def autocast_as_product(input: Tensor) -> Tensor:
    """What autocast does for a matrix product or a convolution."""
    device = input.device.type
    eligible = input.is_floating_point() and input.dtype != torch.float64
    if eligible and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return input.to(torch.get_autocast_dtype(device))
    return input
