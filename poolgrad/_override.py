"""Routes calls of `torch.nn.functional` to ours."""

from collections.abc import Callable, Sequence
from typing import Any

import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from poolgrad import functional

_ROUTES: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(F, name): getattr(functional, name) for name in functional.__all__ if hasattr(F, name)
}
# With return_indices=True, torch's functions pass the call to these, which is what a mode sees.
_WITH_INDICES: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(F, f"{name}_with_indices"): getattr(functional, name)
    for name in functional.__all__
    if hasattr(F, f"{name}_with_indices")
}


class override(TorchFunctionMode):
    """A context in which `torch.nn.functional`'s pooling and `interpolate` run on our kernels.

    Torch's modules call those functions, so they are covered too. Nothing is patched: the context
    holds for the current thread, and until it is left.

        with poolgrad.override():
            loss = model(images).sum()
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _WITH_INDICES:
            return _WITH_INDICES[func](*args, **{**kwargs, "return_indices": True})
        if func in _ROUTES and "out" not in kwargs:
            return _ROUTES[func](*args, **kwargs)
        return func(*args, **kwargs)
