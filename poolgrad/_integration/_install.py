"""Puts our kernels behind ATen's own ops, in torch's dispatcher.

Whatever records a program, be it a trace or an export, sees the op before its kernel runs, and so
records torch's. No class and no public function changes.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import resolve_key

from poolgrad._core import _inputs, _notes
from poolgrad._integration import _aten, _checkpoint, _deterministic, _inductor

# Inference mode skips the autograd keys. BackendSelect serves it on both devices: a kernel for CPU
# or CUDA would also stop torch from decomposing the composite ops when it traces them.
_KEYS = (DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA, DispatchKey.BackendSelect)
_BACKENDS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_MODE_WAITS = "a dispatch mode is waiting for its op"


class _Thread(threading.local):
    suspended = False
    compiling = False


_thread = _Thread()
_lock = threading.RLock()
_installations: tuple["Installation", ...] = ()
# It holds no generator, whose clean-up Python would run at exit, among half-cleared modules.
_registrations = contextlib.ExitStack()
# A thread may have been dispatched to a kernel, and be waiting for the GIL, when it is removed.
_retired: collections.deque[list[object]] = collections.deque(maxlen=32)


@contextlib.contextmanager
def _setting(name: str) -> Iterator[None]:
    before = getattr(_thread, name)
    setattr(_thread, name, True)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def suspended() -> contextlib.AbstractContextManager[None]:
    """A context in which this thread gets torch's own kernels."""
    return _setting("suspended")


def _compiling() -> contextlib.AbstractContextManager[None]:
    return _setting("compiling")


def _may_serve(key: DispatchKey, input: Tensor) -> bool:
    if _thread.suspended or not (input.is_cpu or input.is_cuda) or not _inputs.is_dense(input):
        return False
    if key == DispatchKey.BackendSelect:  # Any other call has been declined once already.
        return torch.is_inference_mode_enabled() or input.is_inference()
    return True


def _why_unwanted(input: Tensor) -> str:
    """Gives "" if an installation covers this call, and nothing is waiting to see torch's op."""
    if _thread.compiling:
        return ""
    if torch._C._dispatch_keys(torch.func.debug_unwrap(input)).has(DispatchKey.Python):
        return "a tensor subclass is waiting for its op"
    modes, region = torch._C._len_torch_dispatch_stack(), _checkpoint.current_region()
    if region is not None:
        for installation in _installations:
            if installation in region.entered:
                return "" if modes == region.entered[installation] else _MODE_WAITS
    if modes or torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PreDispatch):
        return _MODE_WAITS
    everywhere = any(installation._everywhere for installation in _installations)
    if everywhere and (region is None or region.repeat(_for_recomputation)):
        return ""
    return "install() did not hold in the forward"


def _torchs_kernel(op: Any, key: DispatchKey) -> Callable[..., Any]:
    """What the dispatcher calls now, before ours takes its place."""
    if key == DispatchKey.BackendSelect:
        return lambda keys, *args: op.redispatch(keys & _BACKENDS, *args)
    native, alias = torch.library.get_kernel(op, key), resolve_key(op, key)

    def kernel(keys: Any, *args: Any) -> Any:
        # Tracing prefers these forms in Python, which keep sizes symbolic.
        if keys.has(DispatchKey.PythonDispatcher) and alias in op.py_kernels:
            return op.py_kernels[alias](*args)
        return native.call_boxed(keys, *args)

    return kernel


def _outcome(route: _aten.Route, input: Tensor, args: tuple[Any, ...]) -> Any:
    """Our results, or why torch is to serve the call."""
    _thread.suspended = True  # What we hand to torch's ops must not come back.
    try:
        return _why_unwanted(input) or _inputs.why_no_kernels(input) or route(input, *args)
    finally:
        _thread.suspended = False


def _hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would compile it as the user's code, and `torch.compiler.disable` shows in exports."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def _our_kernel(op: Any, key: DispatchKey) -> Callable[..., Any]:
    route, torchs = _aten.ROUTES[op], _torchs_kernel(op, key)

    def kernel(keys: Any, input: Tensor, *args: Any) -> Any:
        if not _may_serve(key, input):
            return torchs(keys, input, *args)
        outcome = _outcome(route, input, args)
        if not isinstance(outcome, str):
            return outcome
        if not _notes.listeners:
            return torchs(keys, input, *args)
        with _notes.around(op.__name__, input, outcome):
            return torchs(keys, input, *args)

    return _hidden_from_dynamo(kernel)


def _our_decomposition(name: str, route: _aten.Route, torchs: Any) -> Callable[..., Any]:
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args[0].is_cuda or not _may_serve(DispatchKey.AutogradCUDA, args[0]):
            return torchs(*args, **kwargs)
        with _notes.around(name, args[0], ""):
            outcome = _outcome(route, args[0], args[1:])
            if not isinstance(outcome, str):
                return outcome
            with _notes.around(name, args[0], outcome):
                return torchs(*args)

    return _hidden_from_dynamo(decomposition)


def _register(stack: contextlib.ExitStack) -> None:
    kernels = {(op, key): _our_kernel(op, key) for op in _aten.ROUTES for key in _KEYS}
    library = torch.library.Library("aten", "IMPL")

    @stack.callback
    def remove() -> None:
        _retired.append([torch.library.get_kernel(op, key) for op, key in kernels])
        library._destroy()
        for op in _aten.ROUTES:
            op._dispatch_cache.clear()

    for (op, key), kernel in kernels.items():
        library.impl(op, kernel, key.name, with_keyset=True)
        op._dispatch_cache.clear()


def _keep(installations: tuple["Installation", ...]) -> None:
    global _installations
    if installations and not _installations:
        try:
            _register(_registrations)
            _deterministic.stand_in(_registrations, _our_decomposition)
            _inductor.mark_pools(_registrations, _compiling)
        except BaseException:
            _registrations.close()
            raise
    _installations = installations
    if not installations:
        _registrations.close()


class Installation:
    """What `install` returns. As a context manager, it undoes that one call at its exit."""

    def __init__(self, everywhere: bool) -> None:
        self._everywhere = everywhere
        self.__enter__()

    def __enter__(self) -> None:
        with _lock:
            if self not in _installations:
                _keep((*_installations, self))
                _checkpoint.note_entry(self)

    def __exit__(self, *_: object) -> None:
        with _lock:
            _keep(tuple(other for other in _installations if other is not self))


def _for_recomputation() -> Installation:
    return Installation(everywhere=False)


def install() -> Installation:
    """Runs torch's own pooling and `interpolate` on our kernels, in the whole process.

    That covers every thread, modules and functions alike, and graphs that `torch.compile` makes
    from now on. No class changes, so exports, traces and pickles stay torch's own. Calls that we do
    not serve, or serve more slowly, stay with torch.

        poolgrad.install()

    As a context manager, it restores what held before:

        with poolgrad.install():
            model(images).sum().backward()
    """
    return Installation(everywhere=True)


def uninstall() -> None:
    """Undoes every `install`. Results that were computed under one can still be differentiated."""
    with _lock:
        _keep(())
