"""Routes calls of `torch.nn.functional` to ours."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from poolgrad import functional
from poolgrad._core import _public
from poolgrad._integration import _checkpoint
from poolgrad._integration._stand_in import stand_in


def _with_indices(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{**kwargs, "return_indices": True})

    return call


def _routes() -> dict[Callable[..., Any], Callable[..., Any]]:
    routes = {}
    for name in filter(vars(F).__contains__, _public.names(functional)):
        routes[getattr(F, name)] = ours = stand_in(getattr(functional, name))
        # With return_indices=True, torch's functions pass the call to these, which a mode sees.
        if hasattr(F, f"{name}_with_indices"):
            routes[getattr(F, f"{name}_with_indices")] = _with_indices(ours)
        if name.startswith("max_pool"):
            routes[getattr(torch, name)] = ours
    return routes


ROUTES = _routes()


class override(TorchFunctionMode):
    """A context in which `torch.nn.functional`'s pools and `interpolate` run on poolgrad's kernels.

    Torch's modules call those functions, so they are covered too. Nothing is patched. The context
    holds on the current thread until it is left, and again when a checkpoint that was taken inside
    it is recomputed. To cover the whole process, use `install`.

    Example:
        >>> import poolgrad
        >>> pool = torch.nn.MaxPool1d(2)
        >>> with poolgrad.override():
        ...     y = pool(torch.tensor([[1.0, 5.0, 7.0, 2.0]]))
        >>> y
        tensor([[5., 7.]])
    """

    def __enter__(self) -> "override":
        if not is_dynamo_compiling():
            _checkpoint.note_entry(self)
        return super().__enter__()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # Asked at every call: the pools of a compiled function do not come here when it runs.
        holds = is_dynamo_compiling() or self._holds_in_every_run()
        if not holds or func not in ROUTES or "out" in kwargs:
            return func(*args, **kwargs)
        subclasses = [cls for cls in types if cls is not Tensor]
        if not subclasses:
            return ROUTES[func](*args, **kwargs)
        input: Any = args[0] if args else kwargs.get("input")
        if not is_dynamo_compiling() and subclasses == [type(input)]:
            # The subclass goes first. Most pass the call on, and it then comes here again.
            with override():
                result = input.__torch_function__(func, types, args, kwargs)
            if result is not NotImplemented:
                return result
        return func(*args, **kwargs)

    def _holds_in_every_run(self) -> bool:
        region = _checkpoint.current_region()
        return region is None or self in region.entered or region.repeat(override)
