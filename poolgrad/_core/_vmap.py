"""The usual rules for vmap. Each is made for an op, and takes what `register_vmap` passes."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor

Rule = Callable[..., tuple[Any, Any]]


def _with_batch_axes(result: Any) -> tuple[Any, Any]:
    return result, 0 if isinstance(result, Tensor) else (0,) * len(result)


def looped(op: Callable[..., Any]) -> Rule:
    """Makes a call for each sample."""

    def rule(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        def sample(i: int) -> list[Any]:
            pairs = zip(args, dims, strict=True)
            return [arg.select(dim, i) if isinstance(dim, int) else arg for arg, dim in pairs]

        results = [op(*sample(i)) for i in range(info.batch_size)]
        if isinstance(results[0], Tensor):
            return _with_batch_axes(torch.stack(results))
        return _with_batch_axes(tuple(map(torch.stack, zip(*results, strict=True))))

    return rule


def batched(op: Callable[..., Any], shared: Container[int]) -> Rule:
    """The op takes any number of leading axes, so the batch is one more.

    All samples of a call share the arguments at `shared`, so a batch of those takes a call each.
    """

    def rule(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        def batch_first(i: int) -> Any:
            arg, dim = args[i], dims[i]
            if i in shared or not isinstance(arg, Tensor):
                return arg
            return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

        if any(dim is not None and i in shared for i, dim in enumerate(dims)):
            return looped(op)(info, dims, *args)
        return _with_batch_axes(op(*map(batch_first, range(len(args)))))

    return rule
