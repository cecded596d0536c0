"""Switches the routes on for the whole process, and off again."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from types import ModuleType

from poolgrad._core import _arguments
from poolgrad._integration import (
    _aten,
    _channels,
    _checkpoint,
    _deterministic,
    _dispatch,
    _imports,
    _inductor,
    _scope,
    _vision,
    libraries,
)
from poolgrad._integration._scope import LIBRARIES, OPS, POOLS


def _start_pools(stack: contextlib.ExitStack) -> None:
    _dispatch.serve(stack, POOLS, _aten.ROUTES)
    _deterministic.stand_in(stack, _dispatch.decomposition)
    _inductor.mark_pools(stack)


def _start_ops(stack: contextlib.ExitStack) -> None:
    def serve_torchvision(_: ModuleType) -> None:
        if routes := _vision.routes():
            _dispatch.serve(stack, OPS, routes)

    _dispatch.serve_on_cpu(stack, _channels.ROUTES, _channels.LEAST)
    _imports.when_imported(stack, "torchvision", serve_torchvision)
    libraries.apply(stack, OPS)


_STARTS: dict[str, Callable[[contextlib.ExitStack], None]] = {
    POOLS: _start_pools,
    OPS: _start_ops,
    LIBRARIES: lambda stack: libraries.apply(stack, LIBRARIES),
}

_lock = threading.RLock()
# They hold no generator, whose clean-up Python would run at exit, among half-cleared modules.
_started: dict[str, contextlib.ExitStack] = {}


def _keep(installations: tuple[_scope.Holder, ...]) -> None:
    """Each part is started while some installation has it."""
    try:
        for part, start in _STARTS.items():
            if part not in _started and any(part in one.parts for one in installations):
                start(_started.setdefault(part, contextlib.ExitStack()))
        _scope.installations = installations
    finally:
        for part in list(_started):
            if not any(part in one.parts for one in _scope.installations):
                _started.pop(part).close()


class Installation:
    """What `install` returns. As a context manager, it undoes that one call at its exit."""

    def __init__(self, parts: Iterable[str], holds_here: Callable[[], bool]) -> None:
        self.parts, self.holds_here = frozenset(parts), holds_here

    def repeat_in(self, region: _checkpoint.Region, part: str) -> bool:
        return region.repeat(_FOR_RECOMPUTATION[part])

    def __enter__(self) -> None:
        with _lock:
            if self not in _scope.installations:
                _keep((*_scope.installations, self))
                _checkpoint.note_entry(self)

    def __exit__(self, *_: object) -> None:
        with _lock:
            _keep(tuple(other for other in _scope.installations if other is not self))


def idle(*parts: str) -> Installation:
    """Once entered, it sees the calls of these parts, and serves only a checkpoint around it."""
    return Installation(parts, lambda: False)


def on_this_thread(*parts: str) -> Installation:
    owner = threading.get_ident()
    return Installation(parts, lambda: threading.get_ident() == owner)


_FOR_RECOMPUTATION = {part: functools.partial(idle, part) for part in _STARTS}


def install(*, libraries: bool = False) -> Installation:
    """Runs torch's pooling and `interpolate`, and torchvision's region ops, on poolgrad's kernels.

    That covers every thread, modules and functions alike, and graphs that `torch.compile` makes
    from now on. No class changes, so exports, traces and pickles stay as they were. A call that
    poolgrad does not serve, or serves more slowly, stays with its library.

        poolgrad.install()

    Args:
        libraries: Whether to also serve the blurs, medians, morphology, similarities and
            segmentation losses of torchvision, kornia, MONAI, pytorch-msssim, torchmetrics and
            transformers. None of them is imported, and they may be imported before or after.

    Returns:
        A context manager, which restores what held before:

            with poolgrad.install():
                model(images).sum().backward()
    """
    parts = [POOLS, OPS, *[LIBRARIES] * _arguments.flag("install", "libraries", libraries)]
    installation = Installation(parts, lambda: True)
    installation.__enter__()
    return installation


def uninstall() -> None:
    """Undoes every `install`. Results that were computed under one can still be differentiated."""
    with _lock:
        _keep(())
