"""The native ops, and what torch must know of them beside their derivatives.

`windows` has seven numbers per axis: input size, output size, kernel (0 for adaptive windows),
stride, dilation, low and high padding. `channels_last` is the layout of the result, and the one
that the kernels read. It is an argument because strides do not survive every transform.
`trusted` says that a code comes from `select` or `keep_last`: it is then not checked, and flat
indices are taken not to repeat. With windows of one tap, `keep_last` gives int32 where that fits.
A last argument, `padding_mode`, says what the padding holds. Torch drops it where it is "".
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _devices, _geometry, _native

select: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.select.default
select_values: Callable[..., Tensor] = torch.ops.poolgrad.select_values.default
scatter: Callable[..., Tensor] = torch.ops.poolgrad.scatter.default
gather: Callable[..., Tensor] = torch.ops.poolgrad.gather.default
locate: Callable[..., Tensor] = torch.ops.poolgrad.locate.default
keep_last: Callable[..., Tensor] = torch.ops.poolgrad.keep_last.default
fractional: Callable[..., Tensor] = torch.ops.poolgrad.fractional.default
resample: Callable[..., Tensor] = torch.ops.poolgrad.resample.default

library = torch.library.Library("poolgrad", "IMPL")


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of this one are made in."""
    return torch.promote_types(dtype, torch.float32)


def empty(
    like: Tensor, sizes: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    shape = [*like.shape[: like.dim() - len(sizes)], *sizes]
    order = list(range(len(shape)))
    if channels_last and len(shape) > len(sizes):
        order.append(order.pop(-len(sizes) - 1))
    return torch.empty_permuted(shape, order, dtype=dtype or like.dtype, device=like.device)


def _fake_select_values(input: Tensor, windows: list[int], channels_last: bool, *_: Any) -> Tensor:
    return empty(input, _geometry.output_sizes(windows), channels_last)


def _fake_select(
    input: Tensor, windows: list[int], channels_last: bool, *_: Any
) -> tuple[Tensor, Tensor]:
    dtype = torch.uint8 if 0 < math.prod(_geometry.kernel_sizes(windows)) <= 255 else torch.int32
    sizes = _geometry.output_sizes(windows)
    return empty(input, sizes, channels_last), empty(input, sizes, channels_last, dtype)


def check_devices(tensor: Tensor, **others: Tensor) -> None:
    # One meta tensor is enough to get here, and would give an unwritten result on a real device.
    for name, other in others.items():
        if other.device != tensor.device:
            raise RuntimeError(f"poolgrad: {name} must be on {tensor.device}; got {other.device}")


def _fake_scatter(
    values: Tensor, code: Tensor, windows: list[int], channels_last: bool, *_: Any
) -> Tensor:
    check_devices(values, code=code)
    return empty(values, _geometry.input_sizes(windows), channels_last)


def _fake_gather(
    input: Tensor, code: Tensor, windows: list[int], channels_last: bool, *_: Any
) -> Tensor:
    check_devices(input, code=code)
    return empty(input, _geometry.output_sizes(windows), channels_last)


def _fake_locate(code: Tensor, windows: list[int], channels_last: bool, *_: Any) -> Tensor:
    return empty(code, _geometry.output_sizes(windows), channels_last, torch.int64)


def _fake_keep_last(indices: Tensor, windows: list[int], channels_last: bool) -> Tensor:
    one_tap = math.prod(_geometry.kernel_sizes(windows)) == 1
    narrow = one_tap and math.prod(_geometry.input_sizes(windows)) < 2**31
    dtype = torch.int32 if narrow else torch.int64
    return empty(indices, _geometry.output_sizes(windows), channels_last, dtype)


def _fake_fractional(
    input: Tensor, samples: Tensor, windows: list[int], channels_last: bool
) -> Tensor:
    check_devices(input, samples=samples)
    return empty(input, _geometry.output_sizes(windows), channels_last, torch.int64)


def _fake_resample(input: Tensor, windows: list[int], channels_last: bool, *bands: Any) -> Tensor:
    transposed = bands[3]
    sizes = _geometry.input_sizes(windows) if transposed else _geometry.output_sizes(windows)
    return empty(input, sizes, channels_last)


def _with_batch_axes(result: Any) -> tuple[Any, Any]:
    return result, 0 if isinstance(result, Tensor) else (0,) * len(result)


def looped(op: Callable[..., Any]) -> Callable[..., Any]:
    """The vmap rule that makes a call for each sample."""

    def rule(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        def sample(i: int) -> list[Any]:
            pairs = zip(args, dims, strict=True)
            return [arg.select(dim, i) if isinstance(dim, int) else arg for arg, dim in pairs]

        results = [op(*sample(i)) for i in range(info.batch_size)]
        if isinstance(results[0], Tensor):
            return _with_batch_axes(torch.stack(results))
        return _with_batch_axes(tuple(map(torch.stack, zip(*results, strict=True))))

    return rule


def batched(op: Callable[..., Any], *shared: int) -> Callable[..., Any]:
    """The usual vmap rule: an op takes any number of leading axes, so the batch is one more.

    All samples of a call share the arguments at `shared`, so a batch of those takes a call each.
    """

    def rule(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        def batch_first(i: int) -> Any:
            arg, dim = args[i], dims[i]
            if i in shared or not isinstance(arg, Tensor):
                return arg
            return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

        if any(dims[i] is not None for i in shared):
            return looped(op)(info, dims, *args)
        return _with_batch_axes(op(*map(batch_first, range(len(args)))))

    return rule


def _on_cuda(name: str, *args: Any) -> Any:
    """The CUDA kernel. Exported programs also come here for a GPU that our kernels do not serve."""
    first = args[0]
    if not first.is_cuda or _devices.has_kernels(first.device):
        return _native.run_kernel(name, *args)
    named = zip(BY_NAME[name]._schema.arguments, args, strict=False)
    check_devices(first, **{its.name: arg for its, arg in named if isinstance(arg, Tensor)})
    on_the_host = [arg.cpu() if isinstance(arg, Tensor) else arg for arg in args]
    result = _native.run_kernel(name, *on_the_host)
    if isinstance(result, tuple):
        return tuple(part.to(first.device) for part in result)
    return result.to(first.device)


def register(op: Any, fake: Callable[..., Any], vmap: Callable[..., Any] | None = None) -> None:
    """Gives an op its rules for shapes and for vmap, and lets CUDA tensors reach it."""
    name = op.name().removeprefix("poolgrad::")
    BY_NAME[name] = op
    torch.library.register_fake(op, fake, lib=library)
    torch.library.register_vmap(op, vmap or batched(op), lib=library)
    library.impl(op, functools.partial(_on_cuda, name), "CUDA")


BY_NAME: dict[str, Any] = {}

register(select, _fake_select)
register(select_values, _fake_select_values)
register(scatter, _fake_scatter)
register(gather, _fake_gather)
register(locate, _fake_locate)
register(keep_last, _fake_keep_last)
register(fractional, _fake_fractional)
register(resample, _fake_resample)
