"""Which calls the installations cover.

An installation has some of three parts, and each route belongs to one of them.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from poolgrad._core import _inputs, _torch_private
from poolgrad._integration import _checkpoint

POOLS = "pools"  # ATen's pooling and upsampling
OPS = "ops"  # the other ops: reductions over channels, and torchvision's
LIBRARIES = "libraries"  # other libraries' Python

NOT_INSTALLED = {
    POOLS: "nothing routes it to poolgrad",
    OPS: "only install() routes it to poolgrad",
    LIBRARIES: "only install(libraries=True) routes it to poolgrad",
}
_MODE_WAITS = "a dispatch mode is waiting for its op"

Route = Callable[..., Any]  # takes a call's arguments; gives its results, or why it is not ours


class Holder(Protocol):
    """An installation."""

    parts: frozenset[str]

    def holds_here(self) -> bool:
        """Whether it serves this thread, outside the checkpoints that it was entered in."""

    def repeat_in(self, region: _checkpoint.Region, part: str) -> bool:
        """Has the part hold in the region's recomputation, if that can be done."""


class _Thread(threading.local):
    suspended = False
    compiling = False


thread = _Thread()
installations: tuple[Holder, ...] = ()


@contextlib.contextmanager
def _setting(name: str) -> Iterator[None]:
    before = getattr(thread, name)
    setattr(thread, name, True)
    try:
        yield
    finally:
        setattr(thread, name, before)


def suspended() -> contextlib.AbstractContextManager[None]:
    """A context in which this thread gets torch's own kernels, and each library's own code."""
    return _setting("suspended")


def compiling() -> contextlib.AbstractContextManager[None]:
    """A context in which traced tensors are served."""
    return _setting("compiling")


def _why_unwanted(part: str, input: Tensor) -> str:
    """Gives "" if an installation covers this call, and nothing is waiting to see torch's op."""
    if thread.compiling:
        return ""
    if _torch_private.handles_ops(torch.func.debug_unwrap(input)):
        return "a tensor subclass is waiting for its op"
    modes, region = _torch_private.count_dispatch_modes(), _checkpoint.current_region()
    holders = [holder for holder in installations if part in holder.parts]
    if region is not None:
        for holder in holders:
            if holder in region.entered:
                return "" if modes == region.entered[holder] else _MODE_WAITS
    if modes or _torch_private.traces_before_dispatch():
        return _MODE_WAITS
    for holder in holders:
        if holder.holds_here():
            repeated = region is None or holder.repeat_in(region, part)
            return "" if repeated else "install() did not hold in the forward"
    return NOT_INSTALLED[part]


def outcome(part: str, route: Route, input: Tensor, *args: Any) -> Any:
    """`route(*args)`, or why the call on this input is not ours."""
    thread.suspended = True  # What we hand to torch's ops must not come back.
    try:
        return _why_unwanted(part, input) or _inputs.why_no_kernels(input) or route(*args)
    finally:
        thread.suspended = False


def or_why_not(route: Route, *args: Any) -> Any:
    """For a route that leaves some checks to our function. What that refuses may still be valid."""
    try:
        return route(*args)
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        return f"poolgrad refuses it: {error}"
