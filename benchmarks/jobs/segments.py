"""Masks and segments."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from jobs.job import HALF, Job, by, for_gpu


def _padded(shape: tuple[int, int, int]) -> list[Tensor]:
    """Tokens and their mask. Lengths are spread from an eighth to the whole, so 56% count."""
    batch, tokens, _ = shape
    lengths = torch.linspace(tokens / 8, tokens, batch).round()[torch.randperm(batch)]
    return [torch.randn(shape), torch.arange(tokens) < lengths[:, None]]


def _fill_and_max(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_fill(~mask[..., None], -torch.inf).max(1).values


def _weigh_and_divide(x: Tensor, mask: Tensor) -> Tensor:
    weights = mask[..., None].to(x.dtype)
    return (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _masked(
    name: str,
    shape: tuple[int, int, int],
    reduction: str,
    peer: Callable[[Tensor, Tensor], Tensor],
    targets: tuple[float, float] | None = None,
) -> Job:
    return Job(
        name,
        f"{reduction} of {by(shape)}, 56% unmasked",
        lambda: _padded(shape),
        lambda x, mask: P.masked_pool(x, mask, reduction),
        lambda: peer,
        targets,
    )


def _segments(
    name: str,
    reduction: str,
    shape: tuple[int, int],
    size: int,
    targets: tuple[float, float] | None = None,
) -> Job:
    (rows, channels), how = shape, "amax" if reduction == "max" else reduction

    def inputs() -> list[Tensor]:
        # No ties in a column, where amax would split the gradient.
        x = torch.stack([torch.randperm(rows) for _ in range(channels)], 1) / rows
        return [x, torch.randint(size, (rows,))]

    def peer(x: Tensor, index: Tensor) -> Tensor:
        start = x.new_zeros(size, channels)
        return start.scatter_reduce(0, index[:, None].expand_as(x), x, how, include_self=False)

    return Job(
        name,
        f"scatter_reduce {how}, {by(shape)} into {size}, unsorted",
        inputs,
        lambda x, index: P.segment_pool(x, reduction, index=index, size=size),
        lambda: peer,
        targets,
    )


def _splade(name: str, shape: tuple[int, int, int], words: int) -> Job:
    def inputs() -> list[Tensor]:
        x, mask = _padded(shape)
        # Multiples of 1/64 give exact products, so that no winner rests on rounding.
        weight, bias = torch.randn(words, shape[2]), torch.randn(words)
        return [(x * 64).round() / 64, mask, (weight * 64).round() / 64, (bias * 64).round() / 64]

    return Job(
        name,
        f"linear of {by(shape)} to {words}, 56% unmasked, max; frozen weight",
        inputs,
        lambda x, mask, weight, bias: P.linear_max_pool(x, weight, bias, mask=mask),
        lambda: lambda x, mask, weight, bias: _fill_and_max(F.linear(x, weight, bias), mask),
        targets=(2.5, 8),
    )


def _messages(name: str, shape: tuple[int, int], edges: int) -> Job:
    def peer(x: Tensor, source: Tensor, index: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add(0, index, x[source])

    return Job(
        name,
        f"index_add of {edges} rows of {by(shape)}",
        lambda: [torch.randn(shape), *torch.randint(shape[0], (2, edges))],
        lambda x, source, index: P.segment_pool(x, "sum", index=index, size=len(x), source=source),
        lambda: peer,
        targets=(3, 4),
        dense_gradient=True,
    )


def _attention(name: str, shape: tuple[int, int], size: int) -> Job:
    def peer(x: Tensor, index: Tensor) -> Tensor:
        start, groups = x.new_zeros(size, shape[1]), index[:, None].expand_as(x)
        tops = start.scatter_reduce(0, groups, x.detach(), "amax", include_self=False)
        powers = (x - tops[index]).exp()
        return powers / start.index_add(0, index, powers)[index]

    return Job(
        name,
        f"softmax of {by(shape)} in {size} groups, unsorted",
        lambda: [torch.randn(shape), torch.randint(size, shape[:1])],
        lambda x, index: P.segment_softmax(x, index=index, size=size),
        lambda: peer,
        dense_gradient=True,
    )


def _maxsim(name: str, queries: tuple[int, int, int], documents: tuple[int, int, int]) -> Job:
    def peer(q: Tensor, d: Tensor) -> Tensor:
        return torch.einsum("qic,djc->qdij", q, d).max(3).values.sum(2)

    return Job(
        name,
        f"einsum, max and sum of {by(queries)} and {by(documents)}",
        # Multiples of 1/64 give exact products, so that no winner rests on rounding.
        lambda: [(torch.randn(shape) * 64).round() / 64 for shape in (queries, documents)],
        P.maxsim,
        lambda: peer,
        targets=(2.5, 4),
        sources=(0, 1),
    )


def _gpu_segments(
    name: str, reduction: str, shape: tuple[int, int], size: int, ordered: bool = True
) -> Job:
    job = _segments(name, reduction, shape, size)

    def inputs() -> list[Tensor]:
        x, index = job.inputs()
        return [x, index.sort().values if ordered else index]

    def added(x: Tensor, index: Tensor) -> Tensor:
        return x.new_zeros(size, shape[1]).index_add(0, index, x)

    def segment_reduce(x: Tensor, index: Tensor) -> Callable[[], object]:
        x, lengths = x.detach().requires_grad_(), index.bincount(minlength=size)
        reduce = partial(torch.segment_reduce, x, reduction, lengths=lengths, unsafe=True)
        return lambda: torch.autograd.grad(y := reduce(), x, y.detach())

    return for_gpu(
        job,
        description=f"{reduction} of {by(shape)} into {size}, {'un' * (not ordered)}sorted",
        inputs=inputs,
        peer=(lambda: added) if reduction == "sum" else job.peer,
        rivals={"segment_reduce": segment_reduce} if ordered else {},
        rivals_differentiate=True,
    )


JOBS = [
    _masked("masked-max", (64, 256, 768), "max", _fill_and_max, (2.5, 1.5)),
    _masked("masked-max-odd", (51, 311, 705), "max", _fill_and_max, (2.5, 1.5)),
    _masked("masked-mean", (64, 256, 768), "mean", _weigh_and_divide, (1, 0.9)),
    _masked("masked-mean-odd", (51, 311, 705), "mean", _weigh_and_divide, (1, 0.9)),
    _segments("segment-max", "max", (200_000, 64), 2000, (6, 1)),
    _segments("segment-max-odd", "max", (171_013, 75), 3001, (6, 1)),
    _segments("edge-max", "max", (1_000_000, 1), 50_000),
    _segments("voxel-mean", "mean", (300_000, 3), 20_000),
    _splade("splade-head", (8, 256, 384), 30522),
    _splade("splade-head-odd", (7, 301, 313), 28997),
    _messages("messages", (20_000, 128), 400_000),
    _attention("segment-softmax", (400_000, 8), 20_000),
    _maxsim("maxsim", (32, 32, 128), (256, 180, 128)),
]

SHORTLIST = ["masked-mean", "segment-sum", "splade"]
GPU_JOBS = [
    for_gpu(_masked("masked-max", (256, 512, 1024), "max", _fill_and_max), HALF),
    for_gpu(_masked("masked-mean", (256, 512, 1024), "mean", _weigh_and_divide), HALF),
    for_gpu(_masked("masked-mean-small", (32, 128, 384), "mean", _weigh_and_divide), HALF),
    _gpu_segments("segment-max", "max", (2_000_000, 128), 50_000),
    _gpu_segments("segment-sum", "sum", (2_000_000, 128), 50_000),
    _gpu_segments("segment-sum-unsorted", "sum", (2_000_000, 128), 170_000, ordered=False),
    _gpu_segments("segment-max-small", "max", (6000, 300), 256),
    for_gpu(
        _splade("splade", (64, 256, 768), 30522),
        HALF,
        description="linear of 64x256x768 to 30522, 56% unmasked, max; the weight learns",
        sources=(0, 2),
    ),
    for_gpu(_messages("messages", (200_000, 128), 4_000_000)),
    for_gpu(_attention("segment-softmax", (4_000_000, 8), 200_000)),
    for_gpu(_maxsim("maxsim", (32, 32, 128), (2048, 180, 128))),
]
