"""Runs a function on each process's part of a DTensor.

A window never spans the batch or the channels, so shards of those need no communication. An input
that is sharded along another axis, or holds partial sums, is gathered first.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _arguments, _geometry


def call_locally(function: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Any:
    """`function(input, ...)` for a DTensor. A plain tensor beside it counts as replicated."""
    # Slow to import, but already loaded if there is a DTensor.
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    names = list(inspect.signature(function).parameters)[1:]
    settings = {**dict(zip(names, args, strict=False)), **kwargs}
    mesh, pooled = input.device_mesh, _pooled_axes(function.__name__, input.dim(), settings)
    axes = _sharded_axes(input, pooled)
    whole = [Replicate()] * mesh.ndim

    def local(tensor: Any, offset: int = 0, broadcast: bool = False) -> Tensor:
        """The part of a tensor whose axis `a + offset` goes with the input's axis `a`."""
        if not isinstance(tensor, DTensor):
            tensor = DTensor.from_local(tensor, mesh, whole, run_check=False)
        parts: list[Any] = []
        gradients: list[Any] = []
        for axis in axes:
            shared = axis is None or (
                broadcast and (axis + offset < 0 or tensor.shape[axis + offset] == 1)
            )
            parts.append(Replicate() if axis is None or shared else Shard(axis + offset))
            gradients.append(Partial() if shared and axis is not None else parts[-1])
        return tensor.redistribute(mesh, parts).to_local(grad_placements=gradients)

    for name in ("indices", "source"):
        if isinstance(settings.get(name), Tensor):
            settings[name] = local(settings[name])
    for name in ("norm_type", "init"):
        if isinstance(settings.get(name), Tensor):
            settings[name] = local(settings[name], settings[name].dim() - input.dim(), True)
    if "_random_samples" in settings:
        leading, samples = input.shape[: pooled[0]], settings["_random_samples"]
        if samples is None:  # One process draws them, or the replicas would differ.
            shape = (*(1, *leading)[-2:], len(pooled))
            samples = torch.rand(shape, dtype=input.dtype, device=input.device)
            samples = distribute_tensor(samples, mesh, whole)
        settings["_random_samples"] = local(samples, 2 - len(leading))

    def joined(part: Tensor) -> Tensor:
        shape = [input.shape[a] if a in axes else size for a, size in enumerate(part.shape)]
        placements = [Replicate() if axis is None else Shard(axis) for axis in axes]
        strides = _strides_like(part, shape)
        return DTensor.from_local(part, mesh, placements, shape=torch.Size(shape), stride=strides)

    result = function(local(input), **settings)
    return tuple(joined(part) for part in result) if isinstance(result, tuple) else joined(result)


def _pooled_axes(name: str, dim: int, settings: dict[str, Any]) -> list[int]:
    if "window" in settings:
        k, s, p, d = [settings[key] for key in ("window", "stride", "padding", "dilation")]
        window = _geometry.parse_window(name, dim, k, s, p, d, False, ValueError, "window")
        return [axis for axis in range(dim) if _geometry.is_pooled(window, axis)]
    if name == "scatter_indices":
        size = _arguments.listed(settings["size"])
        rank = len(size) if isinstance(size, tuple | list) else 1
    elif name in ("interpolate", "gather_indices"):
        rank = settings.get("rank") or dim - 2
    else:
        rank = int(name[-2])
    return list(range(dim - rank, dim))


def _sharded_axes(input: Any, pooled: Sequence[int]) -> list[int | None]:
    """For each axis of the mesh, the input's axis that stays sharded over it, if any."""
    from torch.distributed.tensor import Shard

    axes = [p.dim % input.dim() if type(p) is Shard else None for p in input.placements]

    def stays(axis: int) -> bool:
        if axis in pooled:
            return False
        shards = math.prod([input.device_mesh.size(i) for i, a in enumerate(axes) if a == axis])
        is_batch = axis == 0 and 1 not in pooled
        # A process may have no sample, but must have a channel.
        return is_batch or input.shape[axis] % shards == 0 or input.shape[axis] > (shards - 1) ** 2

    return [axis if axis is not None and stays(axis) else None for axis in axes]


def _strides_like(part: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a dense tensor whose axes lie in the same order as this one's."""
    strides, step = [1] * len(shape), 1
    order = list(range(len(shape))) if part.is_contiguous() else list(part.dim_order())
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)
