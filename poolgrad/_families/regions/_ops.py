"""The ops that pool boxes into bins.

`sizes` is the count of images, a map's height and width, and a box's bins down and across. `boxes`
is `(K, 5)`, in float32, or float64 for float64, and gets no derivative. `align` and
`align_transposed` are each other's adjoints, and so are `gather` and `scatter`, which follow the
codes of `pool`. A code that names no cell of its own bin counts as none.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core._derivatives import linear, selecting
from poolgrad._core._op import Op


def _empty(like: Tensor, items: int, sides: Sequence[int], channels_last: bool) -> Tensor:
    shape, order = (items, like.shape[1], *sides), (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def _bins(input: Tensor, boxes: Tensor, sizes: list[int], last: bool, *_: Any) -> Tensor:
    return _empty(input, boxes.shape[0], sizes[3:], last)


def _maps(values: Tensor, boxes: Tensor, sizes: list[int], last: bool, *_: Any) -> Tensor:
    return _empty(values, sizes[0], sizes[1:3], last)


def _pool_shapes(*args: Any) -> tuple[Tensor, Tensor]:
    values = _bins(*args)
    return values, torch.empty_like(values, dtype=torch.int32)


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


align = Op("roi_align", _bins, vmap=_batched)
align_transposed = Op("roi_align_transposed", _maps, vmap=_batched)
pool = Op("roi_pool", _pool_shapes, "values code", vmap=_batched)
gather = Op("roi_gather", lambda x, boxes, code, *rest: _bins(x, boxes, *rest), vmap=_batched)
scatter = Op("roi_scatter", lambda x, boxes, code, *rest: _maps(x, boxes, *rest), vmap=_batched)

align.derive(linear("input", align_transposed))
align_transposed.derive(linear("values", align))
pool.derive(selecting("input", gather, scatter))
gather.derive(linear("input", scatter))
scatter.derive(linear("values", gather))
