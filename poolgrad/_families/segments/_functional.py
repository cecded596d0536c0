"""Pooling over windows that the data decides: a mask, or groups of rows."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Proxy

from poolgrad._core import _arguments, _constants, _inputs, _torch_private
from poolgrad._core._arguments import Ints
from poolgrad._core._plans import plan_cached
from poolgrad._core._views import flatten, unflatten
from poolgrad._families.segments import _edges, _linear, _ops

__all__ = ["linear_max_pool", "masked_pool", "maxsim", "segment_pool", "segment_softmax"]


def parse_reduction(caller: str, reduction: Any) -> str:
    return _arguments.word(caller, "reduction", reduction, ("max", "min", "sum", "mean"))


def _check_input(caller: str, input: Tensor, reduction: str) -> None:
    _inputs.check_local(caller, "input", input)
    dtype = input.dtype
    _inputs.check_dtype(
        caller, "input", dtype if reduction == "mean" else _inputs.WIDER.get(dtype, dtype)
    )


def _axis(caller: str, dim: Any, input: Tensor) -> int:
    axis = _arguments.integer(caller, "dim", dim)
    if not -input.dim() <= axis < input.dim():
        raise IndexError(
            f"{caller}: dim must be an axis of input, of shape {tuple(input.shape)}; got {axis}"
        )
    return axis % input.dim()


def _beside(caller: str, name: str, value: Any, input: Tensor) -> Tensor:
    """A tensor on the input's device. A list or an array is taken there."""
    if isinstance(value, list | tuple | range) or (
        not isinstance(value, Tensor) and hasattr(value, "__array__")
    ):
        try:
            if not isinstance(value, list | tuple | range):
                # Torch takes no array with negative strides, and warns of one that is read-only.
                value = (value if hasattr(value, "strides") else value.__array__()).copy()
            value = torch.as_tensor(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{caller}: {name} must be an array of numbers ({error})") from None
        return _constants.beside(value, input)
    _inputs.check_local(caller, name, value)
    if value.device != input.device:
        raise RuntimeError(f"{caller}: {name} must be on {input.device}; got {value.device}")
    return value


def _fit_mask(caller: str, mask: Any, input: Tensor, axes: list[int], rank: int) -> Tensor:
    """Checks the mask against the input, and returns it as bools with up to `rank` axes."""
    mask = _beside(caller, "mask", mask, input)
    while mask.dim() > rank and mask.dim() <= input.dim() and _arguments.holds(mask.shape[-1] == 1):
        mask = mask.squeeze(-1)
    fits = axes[-1] < mask.dim() <= rank
    if fits and not torch.jit.is_tracing():  # A trace's sizes are tensors.
        sizes = enumerate(zip(mask.shape, input.shape, strict=False))
        fits = all(
            (i not in axes and _arguments.surely(own == 1)) or not _arguments.holds(own != size)
            for i, (own, size) in sizes
        )
    if not fits:
        raise ValueError(
            f"{caller}: mask must have the leading axes of input up to dim, "
            f"{tuple(input.shape[: axes[-1] + 1])}, and may have more; any but dim may have "
            f"size 1. Got shape {tuple(mask.shape)} for input of shape {tuple(input.shape)} and "
            f"dim={axes[0] if len(axes) == 1 else tuple(axes)}"
        )
    if mask.is_complex():
        raise TypeError(f"{caller}: mask must hold bools or real numbers; got {mask.dtype}")
    return _ops.as_bools(mask)


def _for_each_sample(groups: Tensor, x: Tensor) -> Tensor:
    """Gives a mask, an index or offsets the leading axes of `(..., channels, rows)`."""
    fits = groups.dim() == x.dim() - 1 and all(
        _arguments.surely(groups.shape[i] == x.shape[i]) for i in range(x.dim() - 2)
    )
    return groups if fits else groups.expand(*x.shape[:-2], -1)


def _rows_last(input: Tensor, axis: int) -> Tensor:
    """Reshapes to `(..., channels, rows)`: the axes after `axis` are merged into the channels."""
    flat = input.unsqueeze(-1) if axis == input.dim() - 1 else flatten(input, axis + 1)
    return flat.transpose(axis, axis + 1)


def _channels_as(pooled: Tensor, sizes: Sequence[int]) -> Tensor:
    """Splits the last axis back into the axes that `_rows_last` merged."""
    return unflatten(pooled, -1, list(sizes)) if len(sizes) else pooled.squeeze(pooled.dim() - 1)


def _axes(caller: str, dim: Any, input: Tensor) -> list[int]:
    dims = _arguments.listed(dim)
    axes = sorted(
        [_axis(caller, d, input) for d in (dims if isinstance(dims, tuple | list) else [dims])]
    )
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"{caller}: dim must name at least one axis, and none twice; got {dim}")
    return axes


def _merged(tensor: Tensor, axes: list[int]) -> Tensor:
    """Merges the axes into one, which takes the place of the first."""
    first, count = axes[0], len(axes)
    return flatten(
        tensor.movedim(axes, list(range(first, first + count))), first, first + count - 1
    )


@plan_cached
def masked_pool(input: Tensor, mask: Tensor, reduction: str, dim: Ints = 1) -> Tensor:
    """Reduces an axis over the elements that a mask keeps, such as the real tokens of a sentence.

    A masked value never affects the result, even a NaN. Where everything is masked, the result is
    0.

    Args:
        input: Any shape, such as `(B, T, C)`. Floats, integers or bools, but bools have no mean.
        mask: Non-zero where an element counts. It has the input's leading axes, at least up to
            `dim`, such as `(B, T)`. Any of them but `dim` may have size 1. It holds bools, floats
            that are 0 or 1, or integers that are not negative, so weights and additive masks are
            refused.
        reduction: `"max"`, `"min"`, `"sum"` or `"mean"`.
        dim: The axis to reduce, or several, such as `(2, 3)` for a region of an image.

    Returns:
        The input's shape without `dim`, such as `(B, C)`. It has the input's dtype, but a sum of
        integers or bools is int64.

    Example:
        >>> from poolgrad.functional import masked_pool
        >>> tokens = torch.tensor([[[1.0, 10.0], [3.0, 30.0], [99.0, 99.0]]])
        >>> masked_pool(tokens, torch.tensor([[1, 1, 0]]), "mean")
        tensor([[ 2., 20.]])
    """
    caller = "masked_pool"
    if isinstance(input, Proxy):
        return _inputs.record_call(masked_pool, input, mask, reduction, dim)
    reduction = parse_reduction(caller, reduction)
    _check_input(caller, input, reduction)
    axes = _axes(caller, dim, input)
    mask, axis = _fit_mask(caller, mask, input, axes, input.dim()), axes[0]
    if len(axes) > 1:
        input, mask = _merged(input, axes), _merged(mask, axes)
    # The channels are the axes along which the mask is the same: the last ones, or the one before.
    last = max(
        [axis, *[i for i in range(axis, mask.dim()) if not _arguments.holds(mask.shape[i] == 1)]]
    )
    if last != axis:
        input, mask = input.movedim(axis, last), mask.movedim(axis, last)
    rows_last = last == input.dim() - 1 and last > 1 and _arguments.holds(mask.shape[-2] == 1)
    if rows_last:
        x, mask = input, mask.squeeze(-2)
    else:
        firsts: Any = (..., *[0] * (mask.dim() - last - 1))
        x, mask = _rows_last(input, last), mask[firsts] if len(firsts) > 1 else mask
    pooled = _ops.pool(x, _for_each_sample(mask, x), "mask", 1, reduction)
    if rows_last or input.dim() == last + 2:
        return pooled.squeeze(pooled.dim() - 1)
    return pooled.reshape([*input.shape[:last], *input.shape[last + 1 :]])


def _group_numbers(caller: str, name: str, value: Any, input: Tensor) -> Tensor:
    numbers = _beside(caller, name, value, input)
    inexact = numbers.is_floating_point() or numbers.is_complex() or numbers.dtype == torch.bool
    if inexact and numbers.numel() > 0:  # An empty list becomes floats.
        raise TypeError(f"{caller}: {name} must hold integers; got {numbers.dtype}")
    if numbers.dim() != 1:
        raise ValueError(f"{caller}: {name} must have one axis; got shape {tuple(numbers.shape)}")
    return numbers.long()


def _groups_in(index: Tensor) -> Any:
    if not _arguments.surely(index.shape[0] >= 1) or torch.compiler.is_compiling():
        index = torch.cat([index, index.new_full((1,), -1)])  # There may be no rows.
    if torch.jit.is_tracing():
        return index.max() + 1
    last = index.max().clamp(min=-1).item()
    if _arguments.surely(last >= _arguments.LIMIT):
        raise IndexError(f"segment_pool: index must be below {_arguments.LIMIT}; got {last}")
    return last + 1


def _groups_between(offsets: int) -> Any:
    """`offsets - 1`. Export would assume that it is at least 2, unless it comes from a tensor."""
    if torch.compiler.is_exporting() and _arguments.is_symbolic(offsets):
        return torch.full((), offsets - 1, device="cpu").item()
    return offsets - 1


def _groups(
    caller: str, input: Tensor, rows: int, index: Any, offsets: Any, size: Any, is_sorted: Any
) -> tuple[Tensor, str, int, bool]:
    """The index or the offsets, which of them it is, the size, and whether all rows must count."""
    if (index is None) == (offsets is None):
        got = "neither" if index is None else "both"
        raise ValueError(f"{caller}: give one of index and offsets; got {got}")
    if size is not None:
        size = _arguments.bounded(caller, "size", size, 0, ValueError)
    by, checking = "offsets" if index is None else "index", not torch.jit.is_tracing()
    numbers = _group_numbers(caller, by, offsets if index is None else index, input)
    length, covering = numbers.shape[0], by == "offsets" and size is None
    if by == "offsets":
        if checking and _arguments.holds(length == 0 if size is None else length != size + 1):
            wanted = "at least 1" if size is None else size + 1
            raise ValueError(
                f"{caller}: offsets must have size + 1 entries, {wanted}; got {length}"
            )
        size = _groups_between(length) if size is None else size
    elif checking and _arguments.holds(length != rows):
        raise ValueError(
            f"{caller}: index must have an entry for each of the {rows} rows to be grouped; "
            f"got {length} for input of shape {tuple(input.shape)}"
        )
    if _arguments.flag(caller, "is_sorted", is_sorted) and by == "index":
        by = "sorted index"
    return numbers, by, _groups_in(numbers) if size is None else size, covering


def _pool_edges(input: Tensor, reduction: str, axis: int, source: Any, *grouping: Any) -> Tensor:
    """`segment_pool` of `input.index_select(axis, source)`."""
    caller = "segment_pool"
    source = _group_numbers(caller, "source", source, input)
    if not (input.is_floating_point() and _inputs.has_kernels(input)):
        groups = dict(zip(("index", "offsets", "size", "is_sorted"), grouping, strict=True))
        return segment_pool(input.index_select(axis, source), reduction, dim=axis, **groups)
    numbers, by, size, covering = _groups(caller, input, source.shape[0], *grouping)
    x = _rows_last(input, axis).mT
    if by == "index":
        pooled = _edges.pool(x, source, numbers, size, reduction)
    else:  # This checks their order. A spare first group takes the edges that are in none.
        edges = source.unsqueeze(0)
        labels = torch.ones_like(_ops.pool(edges, numbers, by, size, "sum", covering)).cumsum(1)
        index = _ops.spread_to(edges, labels, numbers, by).squeeze(0)
        pooled = _edges.pool(x, source, index, size + 1, reduction)[..., 1:, :]
    return _channels_as(pooled, input.shape[axis + 1 :])


def _pool_jagged(input: Any, reduction: str, dim: Any) -> Tensor:
    if input.layout != torch.jagged:
        raise NotImplementedError(
            "segment_pool: a nested input must have layout=torch.jagged; got torch.strided"
        )
    ragged = _torch_private.ragged_axis(input)
    if _axis("segment_pool", dim, input) not in (0, ragged):
        raise ValueError(f"segment_pool: dim must be the ragged axis, {ragged}; got {dim}")
    values, offsets, lengths = input.values(), input.offsets(), input.lengths()
    if lengths is not None:  # Each gap between two sequences is a group too, and is dropped.
        offsets = F.pad(torch.stack([offsets[:-1], offsets[:-1] + lengths], 1).flatten(), (1, 0))
    size = offsets.shape[0] - 1
    pooled = segment_pool(values, reduction, offsets=offsets, size=size, dim=ragged - 1)
    pooled = pooled.movedim(ragged - 1, 0)
    return pooled if lengths is None else pooled[1::2].contiguous()


@plan_cached
def segment_pool(
    input: Tensor,
    reduction: str,
    *,
    index: Tensor | None = None,
    offsets: Tensor | None = None,
    size: int | None = None,
    dim: int = 0,
    source: Tensor | None = None,
    is_sorted: bool = False,
) -> Tensor:
    """Reduces each group of rows, such as the nodes of each graph in a batch.

    An empty group gives 0.

    Args:
        input: `(rows, ...)`, or with the rows along another `dim`. Floats, integers or bools, but
            bools have no mean. A jagged nested tensor is pooled over its ragged axis, and takes no
            `index`, `offsets` or `size`.
        reduction: `"max"`, `"min"`, `"sum"` or `"mean"`.
        index: `(rows,)` integers: each row's group, sorted or not.
        offsets: In place of `index`, `(size + 1,)` integers that do not decrease. Group `g` is the
            rows `offsets[g]:offsets[g + 1]`. Unless `size` is given, they must run from 0 to
            `rows`.
        size: The number of groups. By default it is the largest index plus one, or
            `len(offsets) - 1`.
        dim: The axis of the rows.
        source: `(edges,)` integers. The rows to pool are then `input[source]`, which for floats is
            never made, and `index` or `offsets` groups the edges.
        is_sorted: Whether `index` is known not to decrease, which saves launches on a GPU. It is an
            error if the index then does decrease.

    Returns:
        The input's shape with `size` in place of `rows`; for a nested input, a dense tensor without
        the ragged axis. It has the input's dtype, but a sum of integers or bools is int64.

    Example:
        >>> from poolgrad.functional import segment_pool
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0])
        >>> segment_pool(x, "max", index=torch.tensor([2, 0, 0, 2]))
        tensor([3., 0., 4.])
        >>> segment_pool(x, "sum", offsets=[0, 1, 4])
        tensor([1., 9.])
    """
    caller = "segment_pool"
    if isinstance(input, Proxy):
        groups = {"index": index, "offsets": offsets, "size": size, "dim": dim, "source": source}
        return _inputs.record_call(segment_pool, input, reduction, **groups, is_sorted=is_sorted)
    reduction = parse_reduction(caller, reduction)
    if isinstance(input, Tensor) and input.is_nested:
        if any(given is not None for given in (index, offsets, size, source)):
            raise ValueError(
                f"{caller}: a nested input takes no index, offsets or size, nor source"
            )
        return _pool_jagged(input, reduction, dim)
    _check_input(caller, input, reduction)
    axis = _axis(caller, dim, input)
    grouping = (index, offsets, size, is_sorted)
    if source is not None:
        return _pool_edges(input, reduction, axis, source, *grouping)
    numbers, by, count, covering = _groups(caller, input, input.shape[axis], *grouping)
    rows_last = axis == input.dim() - 1 and axis > 0
    x = input if rows_last else _rows_last(input, axis)
    pooled = _ops.pool(x, _for_each_sample(numbers, x), by, count, reduction, covering)
    if rows_last:
        return pooled
    return _channels_as(pooled.transpose(axis, axis + 1), input.shape[axis + 1 :])


@plan_cached
def segment_softmax(
    input: Tensor,
    *,
    index: Tensor | None = None,
    offsets: Tensor | None = None,
    size: int | None = None,
    dim: int = 0,
    is_sorted: bool = False,
) -> Tensor:
    """Takes the softmax within each group of rows, as for attention over a node's edges.

    Args:
        input: `(rows, ...)` floats, or with the rows along another `dim`.
        index: `(rows,)` integers: each row's group, sorted or not.
        offsets: In place of `index`, `(size + 1,)` integers, as for `segment_pool`. A row that is
            in no group gives 0.
        size: The number of groups. By default it is the largest index plus one, or
            `len(offsets) - 1`.
        dim: The axis of the rows.
        is_sorted: Whether `index` is known not to decrease, as for `segment_pool`.

    Returns:
        A tensor of the input's shape and dtype, in which each group adds up to 1.

    Example:
        >>> from poolgrad.functional import segment_softmax
        >>> segment_softmax(torch.tensor([1.0, 5.0, 1.0]), index=[0, 1, 0])
        tensor([0.5000, 1.0000, 0.5000])
    """
    caller = "segment_softmax"
    if isinstance(input, Proxy):
        options = {"index": index, "offsets": offsets, "size": size, "dim": dim}
        return _inputs.record_call(segment_softmax, input, **options, is_sorted=is_sorted)
    _inputs.check_local(caller, "input", input)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    axis = _axis(caller, dim, input)
    grouping = (index, offsets, size, is_sorted)
    numbers, by, size, covering = _groups(caller, input, input.shape[axis], *grouping)
    x = _rows_last(_inputs.autocast_to_float32(input, "cuda"), axis)
    shares = _ops.softmax(x, _for_each_sample(numbers, x), by, size, covering)
    return _channels_as(shares.transpose(axis, axis + 1), input.shape[axis + 1 :])


def _parameter(caller: str, name: str, value: Any, input: Tensor, *shape: int | None) -> Tensor:
    _inputs.check_local(caller, name, value)
    tensor = _inputs.autocast_as_product(_beside(caller, name, value, input))
    fits = tensor.dim() == len(shape)
    if fits and not torch.jit.is_tracing():
        fits = shape[-1] == tensor.shape[-1]
    if not fits or tensor.dtype != input.dtype:
        wanted = ", ".join("features" if size is None else str(size) for size in shape)
        raise RuntimeError(
            f"{caller}: {name} must be {input.dtype} of shape ({wanted}); "
            f"got {tensor.dtype} of shape {tuple(tensor.shape)}"
        )
    return tensor


@plan_cached
def linear_max_pool(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    dim: int = 1,
) -> Tensor:
    """Applies a linear layer and takes the maximum over rows, without storing the whole product.

    This is `masked_pool(F.linear(input, weight, bias), mask, "max", dim)`, as in SPLADE and
    PointNet. The backward visits only the winning rows.

    Args:
        input: `(B, T, in_features)`, or any shape that ends in `in_features`.
        weight: `(out_features, in_features)`, in the input's floating-point dtype.
        bias: `(out_features,)`.
        mask: `(B, T)`, non-zero where a row counts. Without it, all rows count.
        dim: The axis of the rows, which must not be the last.

    Returns:
        `(B, out_features)`: the product's shape without `dim`, in the dtype that `F.linear` gives.
        Where all rows are masked, it is 0.

    Example:
        >>> from poolgrad.functional import linear_max_pool
        >>> tokens = torch.tensor([[[1.0, 2.0], [4.0, 0.0]]])
        >>> linear_max_pool(tokens, torch.tensor([[1.0, 1.0], [-1.0, 1.0]]))
        tensor([[4., 1.]])
    """
    caller = "linear_max_pool"
    if isinstance(input, Proxy):
        return _inputs.record_call(linear_max_pool, input, weight, bias, mask=mask, dim=dim)
    _inputs.check_local(caller, "input", input)
    _inputs.check_dtype(caller, "input", input.dtype, floating=True)
    axis = _axis(caller, dim, input)
    if axis == input.dim() - 1:
        raise ValueError(
            f"{caller}: dim must not be the last axis, which weight multiplies; "
            f"got dim={dim} for input of shape {tuple(input.shape)}"
        )
    input = _inputs.autocast_as_product(input)
    weight = _parameter(caller, "weight", weight, input, None, input.shape[-1])
    bias = None if bias is None else _parameter(caller, "bias", bias, input, weight.shape[0])
    if mask is not None:
        mask = _fit_mask(caller, mask, input, [axis], input.dim() - 1)
        while mask.dim() < input.dim() - 1:
            mask = mask.unsqueeze(-1)
        mask = mask.expand(input.shape[:-1]).movedim(axis, -1)
    x = input.movedim(axis, -2)
    if _inputs.has_kernels(x):
        return _linear.linear_max(x, weight, bias, mask)[0]
    if mask is None:
        mask = torch.ones_like(x[..., 0], dtype=torch.bool)
    scores = F.linear(x.masked_fill(~mask.unsqueeze(-1), 0), weight, bias)
    return _ops.pool(scores.transpose(-1, -2), mask, "mask", 1, "max").squeeze(-1)


def _tokens(caller: str, name: str, tokens: Any, mask: Any, first: Tensor) -> tuple[Tensor, Tensor]:
    """As autocast has them for a product, and their mask as bools."""
    _inputs.check_local(caller, name, tokens)
    _inputs.check_beside(caller, name, tokens, first)
    _inputs.check_dtype(caller, name, tokens.dtype, floating=True)
    if tokens.dim() != 3 or _inputs.differ(tokens.shape[2:], first.shape[2:]):
        raise ValueError(
            f"{caller}: queries must be (Q, I, C) and documents (D, J, C); got {name} of shape "
            f"{tuple(tokens.shape)}"
            + f" for queries of {tuple(first.shape)}"
            * (tokens is not first)
        )
    if mask is None:
        mask = tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
    mask = _fit_mask(f"{caller}, for {name}", mask, tokens, [1], 2).expand(tokens.shape[:2])
    return _inputs.autocast_as_product(tokens), mask


@plan_cached
def maxsim(
    queries: Tensor,
    documents: Tensor,
    *,
    query_mask: Tensor | None = None,
    document_mask: Tensor | None = None,
    pairs: bool = False,
) -> Tensor:
    """ColBERT's scores: the sum, over a query's tokens, of the largest dot product in a document.

    The products are never all held, and the backward visits only the winners.

    Args:
        queries: `(Q, I, C)` floats.
        documents: `(D, J, C)`, of the same dtype.
        query_mask: `(Q, I)`, non-zero where a token counts. Without it, all count.
        document_mask: `(D, J)`, likewise. A document in which none counts scores 0.
        pairs: Whether to score only query `n` with document `n`. `Q` must then equal `D`.

    Returns:
        `(Q, D)` scores, or `(Q,)` with `pairs`, in the dtype of a product of the two.

    Example:
        >>> from poolgrad.functional import maxsim
        >>> queries = torch.tensor([[[1.0, 0.0], [0.0, 1.0]]])
        >>> maxsim(queries, torch.tensor([[[2.0, 0.0], [1.0, 3.0]], [[1.0, 1.0], [0.0, 0.0]]]))
        tensor([[5., 2.]])
    """
    caller = "maxsim"
    if isinstance(queries, Proxy):
        options = {"query_mask": query_mask, "document_mask": document_mask, "pairs": pairs}
        return _inputs.record_call(maxsim, queries, documents, **options)
    asked, query_mask = _tokens(caller, "queries", queries, query_mask, queries)
    documents, document_mask = _tokens(caller, "documents", documents, document_mask, queries)
    if documents.dtype != asked.dtype:
        raise RuntimeError(f"{caller}: documents must be {asked.dtype}; got {documents.dtype}")
    asked = asked.masked_fill(~query_mask.unsqueeze(2), 0)  # or its NaN would reach a gradient
    if not _arguments.flag(caller, "pairs", pairs):
        best = linear_max_pool(documents, flatten(asked, 0, 1), mask=document_mask)
        best = unflatten(best.T, 0, list(asked.shape[:2]))
    elif _inputs.differ(documents.shape[:1], asked.shape[:1]):
        raise ValueError(
            f"{caller}: with pairs, there must be a document for each of {asked.shape[0]} queries; "
            f"got {documents.shape[0]}"
        )
    else:
        products = documents.masked_fill(~document_mask.unsqueeze(2), 0) @ asked.mT
        best = masked_pool(products, document_mask, "max")
    return masked_pool(best, query_mask, "sum")
