"""The ops that pool boxes into bins, and their derivative rules.

`sizes` is the count of images, a map's height and width, and a box's bins down and across. `boxes`
is `(K, 5)`, in float32, or float64 for float64, and gets no derivative. `align` and
`align_transposed` are each other's adjoints, and so are `gather` and `scatter`, which follow the
codes of `pool`. A code that names no cell of its own bin counts as none.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from poolgrad._core import _shapes
from poolgrad._core._rules import adjoint, differentiate, keep
from poolgrad._core._torch_private import below_autograd

align: Callable[..., Tensor] = torch.ops.poolgrad.roi_align.default
align_transposed: Callable[..., Tensor] = torch.ops.poolgrad.roi_align_transposed.default
pool: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.roi_pool.default
gather: Callable[..., Tensor] = torch.ops.poolgrad.roi_gather.default
scatter: Callable[..., Tensor] = torch.ops.poolgrad.roi_scatter.default


def _empty(like: Tensor, items: int, sides: Sequence[int], channels_last: bool) -> Tensor:
    shape, order = (items, like.shape[1], *sides), (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def _fake_bins(input: Tensor, boxes: Tensor, sizes: list[int], last: bool, *_: Any) -> Tensor:
    _shapes.check_devices(input, boxes=boxes)
    return _empty(input, boxes.shape[0], sizes[3:], last)


def _fake_maps(values: Tensor, boxes: Tensor, sizes: list[int], last: bool, *_: Any) -> Tensor:
    _shapes.check_devices(values, boxes=boxes)
    return _empty(values, sizes[0], sizes[1:3], last)


def _fake_pool(*args: Any) -> tuple[Tensor, Tensor]:
    values = _fake_bins(*args)
    return values, torch.empty_like(values, dtype=torch.int32)


def _with_code(fake: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def rule(source: Tensor, boxes: Tensor, code: Tensor, *settings: Any) -> Tensor:
        _shapes.check_devices(source, code=code)
        return fake(source, boxes, *settings)

    return rule


def _batched(op: Callable[..., Any]) -> Callable[..., Any]:
    """The vmap rule. A batch that shares its boxes is more channels; else each is a call."""

    def rule(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        def batch_second(arg: Any, dim: Any) -> Any:
            if dim is not None:
                return arg.movedim(dim, 1)
            return arg.unsqueeze(1).expand(-1, info.batch_size, *arg.shape[1:])

        def as_tuple(result: Any) -> tuple[Tensor, ...]:
            return result if isinstance(result, tuple) else (result,)

        count = sum(isinstance(arg, Tensor) for arg in args)
        tensors, settings = list(map(batch_second, args[:count], dims)), args[count:]
        if dims[1] is None or info.batch_size == 0:
            boxes = args[1] if dims[1] is None else tensors[1].sum(1)
            source, _, *code = [tensor.flatten(1, 2) for tensor in tensors]
            folded = as_tuple(op(source, boxes, *code, *settings))
            results = [part.unflatten(1, tensors[0].shape[1:3]) for part in folded]
        else:
            samples = zip(*[tensor.unbind(1) for tensor in tensors], strict=True)
            each = [as_tuple(op(*sample, *settings)) for sample in samples]
            results = [torch.stack(parts, 1) for parts in zip(*each, strict=True)]
        return (results[0], 1) if len(results) == 1 else (tuple(results), (1, 1))

    return rule


_shapes.register(align, _fake_bins, _batched(align))
_shapes.register(align_transposed, _fake_maps, _batched(align_transposed))
_shapes.register(pool, _fake_pool, _batched(pool))
_shapes.register(gather, _with_code(_fake_bins), _batched(gather))
_shapes.register(scatter, _with_code(_fake_maps), _batched(scatter))


def _linear(
    name: str, op: Callable[..., Tensor], transposed: Callable[..., Tensor]
) -> type[Function]:
    """The rules of an op that is linear in its first argument."""

    class Linear(Function):
        @staticmethod
        def forward(ctx: Any, source: Tensor, *others: Any) -> Any:
            count = sum(isinstance(other, Tensor) for other in others)
            keep(ctx, others[:count], others[count:])
            return below_autograd(op, source, *others)

        @staticmethod
        def backward(ctx: Any, grad: Tensor | None) -> Any:
            return adjoint(ctx, transposed, grad), *[None] * 6

        @staticmethod
        def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
            return op(tangent, *ctx.saved_tensors, *ctx.settings)

    return type(name, (Linear,), {})


class RoiPool(Function):
    """Takes each bin's maximum. Near the input, that is `gather` with the winners' code."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, boxes: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
        values, code = below_autograd(pool, input, boxes, *settings)
        keep(ctx, [boxes, code], settings)
        return values, code

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        return adjoint(ctx, scatter, grad), *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return gather(tangent, *ctx.saved_tensors, *ctx.settings), None


differentiate(pool, RoiPool)
differentiate(align, _linear("RoiAlign", align, align_transposed))
differentiate(align_transposed, _linear("RoiAlignTransposed", align_transposed, align))
differentiate(gather, _linear("RoiGather", gather, scatter))
differentiate(scatter, _linear("RoiScatter", scatter, gather))
