"""XLA's windowed operations, over any axes of a tensor."""

import numbers
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _distributed, _geometry, _inputs
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._constants import beside
from poolgrad._core._geometry import Window
from poolgrad._core._plans import plan_cached
from poolgrad._families.pools import _portable, _primitives, _stages, _traced

__all__ = ["reduce_window", "select_and_scatter"]

_REDUCTIONS = ("max", "min", "sum", "mean", "prod")
_GEOMETRY = ("window", "stride", "padding", "dilation", "base_dilation")


def _without_crops(caller: str, padding: Any, rank: int) -> tuple[Any, list[list[int]]]:
    """The padding with 0 for each negative amount, and each axis's pair of those amounts."""
    if isinstance(padding, str):
        return padding, [[0, 0]] * rank
    entries, crops = [], []
    for entry in _arguments.per_axis(caller, "padding", padding, rank, ValueError):
        is_pair = isinstance(entry, tuple | list)
        given = entry if is_pair else [entry, entry]
        sides = [
            _arguments.bounded(caller, "padding", n, -_arguments.LIMIT, ValueError) for n in given
        ]
        kept = [0 if side < 0 else side for side in sides]
        entries.append(kept if is_pair else kept[0])
        crops.append([side if side < 0 else 0 for side in sides])
    return entries, crops


def _parse(caller: str, input: Tensor, *arguments: Any) -> tuple[Window, list[int]]:
    """The window, whose padding may be negative, and each axis's base dilation."""
    window, stride, padding, dilation, base_dilation = arguments
    window, rank = _arguments.listed_or_scalar(window), input.dim()
    if isinstance(window, tuple | list) and len(window) != rank:
        raise ValueError(
            f"{caller}: window must have one entry per axis of input; got {window} for input of "
            f"shape {tuple(input.shape)}"
        )
    _inputs.check_dtype(caller, "input", _inputs.WIDER.get(input.dtype, input.dtype))
    if rank == 0:
        return Window([], [], [], [], [], "", False), []
    padding, crops = _without_crops(caller, padding, rank)
    whole = _geometry.parse_window(
        caller, rank, window, stride, padding, dilation, False, ValueError, "window"
    )
    bases = _arguments.positives(caller, "base_dilation", base_dilation, rank, ValueError)
    if whole.same and max(bases) > 1:  # As in JAX, it is worked out from the sizes without holes.
        pairs = [_geometry.padding(whole, axis, int(n)) for axis, n in enumerate(input.shape)]
    else:
        own = zip(crops, whole.low, whole.high, strict=True)
        pairs = [(crop[0] or low, crop[1] or high) for crop, low, high in own]
    if not whole.same or max(bases) > 1:
        whole = _geometry._with_pairs(whole, pairs)
    if _traced.follows(whole, *bases) and _stages.irregular(whole, bases):
        raise NotImplementedError(
            f"{caller}: with negative padding or base_dilation, a trace cannot follow windows that "
            "come from a tensor's size; pass them as ints"
        )
    for axis in [] if torch.jit.is_tracing() else _stages.irregular(whole, bases):
        size = _stages.spread_size(whole, axis, input.shape[axis], bases[axis])
        if input.shape[axis] == 0 or size < _geometry.extent(whole, axis):
            raise ValueError(
                f"{caller}: the window ({_geometry.extent(whole, axis)} wide, with its dilation) "
                f"does not fit along axis {axis}, which must not be empty; got input of shape "
                f"{tuple(input.shape)}, with base_dilation={bases[axis]} and "
                f"padding={pairs[axis]} on that axis"
            )
    return whole, bases


def _on_shards(
    function: Callable[..., Tensor], input: Tensor, own: dict[str, Any], **rest: Any
) -> Tensor:
    """For a DTensor. `call_locally` learns the changed axes from a plain window on just those."""
    whole, bases = _parse(function.__name__, input, *[own.get(name, 1) for name in _GEOMETRY])
    irregular = _stages.irregular(whole, bases)
    plain = [
        1 + (axis in irregular or _geometry.is_pooled(whole, axis)) for axis in range(input.dim())
    ]

    def call(input: Tensor, **settings: Any) -> Tensor:
        return function(input, **{**settings, **own})

    return _distributed.call_locally(
        call, input, window=plain, stride=1, padding=0, dilation=1, **rest
    )


def _initial(caller: str, init: Any, like: Tensor) -> Tensor:
    if isinstance(init, Tensor) and init.dim() == 0:
        return beside(init.to(like.dtype), like)
    if not isinstance(init, numbers.Real):
        raise TypeError(f"{caller}: init must be a number or a 0-d tensor; got {init!r}")
    if like.is_floating_point():  # The product overflows to infinity, where a fill would raise.
        return like.new_ones(()) * float(init)
    limits = None if like.dtype == torch.bool else torch.iinfo(like.dtype)
    least, most = (0, 1) if limits is None else (limits.min, limits.max)
    if not least <= init <= most or init != int(init):  # type: ignore[operator,call-overload]
        raise ValueError(f"{caller}: init must be a value of {like.dtype}; got {init}")
    return like.new_full((), int(init))  # type: ignore[call-overload]


def _product(input: Tensor, window: Window) -> Tensor:
    window = window if torch.jit.is_tracing() else _geometry.trimmed(window, input.shape)
    return _traced.call(_portable.product, input, window)


def _reduce_by(
    reduction: Any, input: Tensor, window: Window, bases: list[int], init: Tensor | None
) -> Tensor:
    padded = bool(window.same) or any(side > 0 for side in window.low + window.high)
    if init is None and (padded or any(base > 1 for base in bases)):
        raise ValueError(
            "reduce_window: a callable reduction with padding or base_dilation needs init; got None"
        )
    low, high = list(window.low), list(window.high)
    for axis in _stages.irregular(window, bases):  # A callable is handed the holes too.
        size, base = input.size(axis), bases[axis]
        places = (
            torch.arange(_stages.spread_size(window, axis, size, base), device=input.device)
            - low[axis]
        )
        cells = (places // base).clamp(min=0).clamp(max=size - 1)
        input, low[axis], high[axis] = input.index_select(axis, cells), 0, 0
        if init is not None:
            real = (cells * base == places).view(-1, *[1] * (input.dim() - axis - 1))
            input = torch.where(real, input, init)
    window = Window(*window[:3], low, high, window.same, False)
    fill = init if padded or _traced.follows(window) else None
    result = reduction(_traced.call(_portable.windows, input, window, fill), -1)
    # Functions such as `torch.median` also return positions within the flattened windows.
    return result.values if isinstance(result, tuple) and hasattr(result, "values") else result


def _extremes(
    input: Tensor, stages: list[_stages.Stage], minimum: bool, init: Tensor | None
) -> Tensor:
    wide = _widened_mask(input)
    result = _stages.through(
        wide, stages, lambda x, w: _primitives.select("reduce_window", x, w, minimum)
    )
    if init is not None:
        init = _widened_mask(init)
        wins = (result < init if minimum else result > init) | (result != result)
        result = torch.where(wins, result, init)
    return result.to(input.dtype)


def _widened_mask(input: Tensor) -> Tensor:
    return input.to(_inputs.WIDER[input.dtype]) if input.dtype in _inputs.WIDER else input


@plan_cached
def reduce_window(
    input: Tensor,
    reduction: str | Callable[[Tensor, int], Tensor],
    window: Ints,
    stride: Ints = 1,
    padding: Padding = "valid",
    dilation: Ints = 1,
    init: float | Tensor | None = None,
    base_dilation: Ints = 1,
) -> Tensor:
    """Reduces windows that slide along any axes of a tensor, as XLA's `ReduceWindow` does.

    Args:
        input: Floats or integers, of any shape. `"mean"` needs floats; `"max"`, `"min"` and a
            callable also take bools.
        reduction: `"max"`, `"min"`, `"sum"`, `"mean"` (of the elements inside the input), `"prod"`,
            or a callable `f(windows, dim)` such as `torch.logsumexp`. If a callable gives values
            and indices, as `torch.median` does, the values are kept.
        window: The size of the window: one int, or one per axis of `input`. A size and a stride of
            1 leave an axis alone.
        stride: The step between windows: one int, or one per axis.
        padding: `"valid"`, `"same"`, `"same_lower"`, or a `(low, high)` pair per axis. A negative
            amount crops.
        dilation: The step between the elements of a window: one int, or one per axis.
        init: A number or a 0-d tensor that is combined once with every window, as its first
            element. It need not be the identity. For a callable, it fills the padding instead.
        base_dilation: Spreads the input's elements this far apart before padding: one int, or one
            per axis. The holes between them count as padding.

    Returns:
        One value per window, in a shape with as many axes as the input. The dtype is the input's,
        so sums of integers wrap; for a callable, it is whatever that returns.

    Example:
        >>> from poolgrad.functional import reduce_window
        >>> x = torch.tensor([[1, 2, 3], [4, 5, 6]])
        >>> reduce_window(x, "sum", window=(2, 2))
        tensor([[12, 16]])
    """
    arguments = (window, stride, padding, dilation)
    if not _inputs.is_dense(input):
        return _inputs.record_call(reduce_window, input, reduction, *arguments, init, base_dilation)
    if not _inputs.is_local(input):
        own = dict(zip(_GEOMETRY, (*arguments, base_dilation), strict=True))
        return _on_shards(reduce_window, input, own, reduction=reduction, init=init)
    caller = "reduce_window"
    if not callable(reduction) and reduction not in _REDUCTIONS:
        raise ValueError(
            f"{caller}: reduction must be one of {_REDUCTIONS}, or a callable; got {reduction!r}"
        )
    whole, bases = _parse(caller, input, *arguments, base_dilation)
    cropped, kept, kept_bases = _stages.cropped(input, whole, bases)
    stages = _stages.plan(caller, cropped, kept, kept_bases)
    first = None if init is None else _initial(caller, init, input)
    if callable(reduction):
        return _reduce_by(reduction, input, whole, bases, first)
    input = cropped
    if reduction in ("max", "min"):
        return _extremes(input, stages, reduction == "min", first)

    def total(x: Tensor) -> Tensor:
        return _stages.through(x, stages, lambda x, w: _primitives.average(caller, x, w, False, 1))

    _inputs.check_dtype(caller, "input", input.dtype, floating=reduction == "mean")
    # float16 and bfloat16 are rounded once, at the end.
    one_step = len(stages) == 1 and first is None and reduction != "prod"
    wide = input if one_step else _portable.widened(input)
    if reduction == "prod":
        result = _stages.through(wide, stages, _product) * (1 if first is None else first)
    elif reduction == "sum":
        result = total(wide) if first is None else total(wide) + first
    elif first is None:
        result = _stages.through(
            wide, stages, lambda x, w: _primitives.average(caller, x, w, False, None)
        )
    else:
        result = (total(wide) + first) / total(torch.ones_like(wide)).clamp(min=1)
    return result.to(input.dtype)  # As in XLA, integers keep their type, and wrap.


@plan_cached
def select_and_scatter(
    input: Tensor,
    source: Tensor,
    select: str,
    window: Ints,
    stride: Ints = 1,
    padding: Padding = "valid",
    dilation: Ints = 1,
    init: float | Tensor = 0,
) -> Tensor:
    """Adds each source value at its window's maximum or minimum, as XLA's `SelectAndScatter` does.

    Args:
        input: The tensor whose windows are searched, of any shape. It gets no gradient.
        source: One value per window, in the shape that `reduce_window` gives.
        select: `"max"` or `"min"`.
        window: The size of the window: one int, or one per axis of `input`. A size and a stride of
            1 leave an axis alone.
        stride: The step between windows: one int, or one per axis.
        padding: `"valid"`, `"same"`, `"same_lower"`, or a `(low, high)` pair per axis. A negative
            amount crops.
        dilation: The step between the elements of a window: one int, or one per axis.
        init: The value that the sums start from: a number or a 0-d tensor.

    Returns:
        A tensor of the input's shape, in the dtype of `source`.

    Example:
        >>> from poolgrad.functional import select_and_scatter
        >>> x = torch.tensor([1.0, 9.0, 2.0, 3.0])
        >>> select_and_scatter(x, torch.tensor([10.0, 20.0, 30.0]), "max", window=2)
        tensor([ 0., 30.,  0., 30.])
    """
    arguments = (window, stride, padding, dilation)
    if not _inputs.is_dense(input):
        return _inputs.record_call(select_and_scatter, input, source, select, *arguments, init)
    if not _inputs.is_local(input):
        own = dict(zip(_GEOMETRY, arguments, strict=False))
        return _on_shards(select_and_scatter, input, own, source=source, select=select, init=init)
    caller = "select_and_scatter"
    if select not in ("max", "min"):
        raise ValueError(f"{caller}: select must be 'max' or 'min'; got {select!r}")
    if not _inputs.is_local(source):
        _inputs.refuse(caller, "source", source)
    _inputs.check_dtype(caller, "source", source.dtype)
    whole, bases = _parse(caller, input, *arguments, 1)
    cropped, kept, _ = _stages.cropped(input.detach(), whole, bases)
    stages = _stages.plan(caller, cropped, kept, bases)
    first = _initial(caller, init, source)

    adjoints = []
    pooled = _widened_mask(cropped)
    for stage in stages:
        values, adjoint = _primitives.select_with_adjoint(
            caller, stage.fold(pooled), stage.window, select == "min"
        )
        adjoints.append(adjoint)
        pooled = stage.unfold(values, pooled)
    if source.device != input.device or (
        not torch.jit.is_tracing() and source.shape != pooled.shape
    ):
        raise ValueError(
            f"{caller}: source must have one value per window, in shape {tuple(pooled.shape)} on "
            f"{input.device}; got shape {tuple(source.shape)} on {source.device}"
        )

    from_zero = isinstance(init, numbers.Real) and init == 0
    result = source if len(stages) == 1 and from_zero else _portable.widened(source)
    for stage, adjoint in zip(stages[::-1], adjoints[::-1], strict=True):
        result = stage.unfold(adjoint(stage.fold(result)), result)
    for axis in _stages.irregular(whole, bases):
        spare = input.size(axis) - cropped.size(axis)
        before = _geometry._lesser(max(-whole.low[axis], 0), spare)
        result = F.pad(result, [0, 0] * (input.dim() - axis - 1) + [before, spare - before])
    return (result if stages and from_zero else result + first).to(source.dtype)
