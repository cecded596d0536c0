"""Puts our routes behind other people's ops, in torch's dispatcher.

Whatever records a program, be it a trace or an export, sees the op before its kernel runs, and so
records the op. No class and no public function changes.
"""

import collections
import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import DispatchKey, Tensor

from poolgrad._core import _inputs, _notes, _torch_private
from poolgrad._integration import _scope
from poolgrad._integration._scope import Route, thread

_Kernel = Callable[..., Any]

# Inference mode skips the autograd keys. BackendSelect serves it on both devices: a kernel for CPU
# or CUDA would also stop torch from decomposing the composite ops when it traces them.
_KEYS = (DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA, DispatchKey.BackendSelect)

# A thread may have been dispatched to a kernel, and be waiting for the GIL, when it is removed.
_retired: collections.deque[list[object]] = collections.deque(maxlen=96)


def _may_serve(key: DispatchKey, input: Tensor) -> bool:
    if thread.suspended or not (input.is_cpu or input.is_cuda) or not _inputs.is_dense(input):
        return False
    if key == DispatchKey.BackendSelect:  # Any other call has been declined once already.
        return torch.is_inference_mode_enabled() or input.is_inference()
    return True


def _torchs_kernel(op: Any, key: DispatchKey) -> _Kernel:
    """What the dispatcher calls now, before ours takes its place."""
    if key == DispatchKey.BackendSelect:
        backends = _torch_private.keys_after(key)
        return lambda keys, *args: op.redispatch(keys & backends, *args)
    native, alias = torch.library.get_kernel(op, key), _torch_private.resolve_key(op, key)

    def kernel(keys: Any, *args: Any) -> Any:
        # Tracing prefers these forms in Python, which keep sizes symbolic.
        if keys.has(DispatchKey.PythonDispatcher) and alias in op.py_kernels:
            return op.py_kernels[alias](*args)
        return native.call_boxed(keys, *args)

    return kernel


def _above_autograd(part: str, op: Any, route: Route, key: DispatchKey) -> _Kernel:
    torchs, name = _torchs_kernel(op, key), op.__name__.removesuffix(".default")

    def kernel(keys: Any, input: Tensor, *args: Any) -> Any:
        if not _may_serve(key, input):
            return torchs(keys, input, *args)
        outcome = _scope.outcome(part, route, input, input, *args)
        if not isinstance(outcome, str):
            return outcome
        if not _notes.listeners:
            return torchs(keys, input, *args)
        with _notes.around(name, input, outcome):
            return torchs(keys, input, *args)

    return _torch_private.hidden_from_dynamo(kernel)


def _below_autograd(op: Any, route: Route, least: int) -> _Kernel:
    torchs = torch.library.get_kernel(op, DispatchKey.CPU).call_boxed
    name = op.overloadpacket.__name__

    def kernel(keys: Any, input: Tensor, *args: Any) -> Any:
        if input.numel() < least or thread.suspended:
            return torchs(keys, input, *args)
        outcome = route(input, *args)
        if not isinstance(outcome, str):
            return outcome
        with _notes.around(name, input, outcome) if outcome else contextlib.nullcontext():
            return torchs(keys, input, *args)

    return _torch_private.hidden_from_dynamo(kernel)


def decomposition(name: str, route: Route, torchs: Any) -> Callable[..., Any]:
    """Stands in for a function that torch calls on a GPU in place of a pooling op."""

    def ours(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args[0].is_cuda or not _may_serve(DispatchKey.AutogradCUDA, args[0]):
            return torchs(*args, **kwargs)
        with _notes.around(name, args[0], ""):
            outcome = _scope.outcome(_scope.POOLS, route, args[0], *args)
            if not isinstance(outcome, str):
                return outcome
            with _notes.around(name, args[0], outcome):
                return torchs(*args)

    return _torch_private.hidden_from_dynamo(ours)


def _register(stack: contextlib.ExitStack, kernels: dict[tuple[Any, DispatchKey], _Kernel]) -> None:
    (namespace,) = {op.namespace for op, _ in kernels}
    library = torch.library.Library(namespace, "IMPL")

    @stack.callback
    def remove() -> None:
        _retired.append([torch.library.get_kernel(op, key) for op, key in kernels])
        _torch_private.remove_kernels(library)
        for op, _ in kernels:
            _torch_private.forget_kernels(op)

    for (op, key), kernel in kernels.items():
        library.impl(op, kernel, key.name, with_keyset=True)
        _torch_private.forget_kernels(op)


def serve(stack: contextlib.ExitStack, part: str, routes: Mapping[Any, Route]) -> None:
    """Until the stack closes, these ops of one namespace are routed, with their derivatives."""
    pairs = [(op, key) for op in routes for key in _KEYS]
    _register(stack, {(op, key): _above_autograd(part, op, routes[op], key) for op, key in pairs})


def serve_on_cpu(stack: contextlib.ExitStack, routes: Mapping[Any, Route], least: int) -> None:
    """Routes the CPU kernels alone, for inputs of `least` elements or more.

    Torch's autograd records such a call, so modes and checkpoints cannot tell the difference.
    """
    kernels = {(op, DispatchKey.CPU): _below_autograd(op, routes[op], least) for op in routes}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _register(stack, kernels)
