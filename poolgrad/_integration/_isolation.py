"""Runs a user's step, and leaves what is theirs as it was."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from poolgrad._core import _torch_private


def tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from tensors(entry)


def own_copy(value: Any) -> Any:
    """Tensors that a model may overwrite, and that no gradient flows back from."""
    if isinstance(value, Tensor):
        return value.detach().requires_grad_(value.requires_grad).clone()
    if type(value) in (tuple, list):
        return type(value)(map(own_copy, value))
    return {key: own_copy(entry) for key, entry in value.items()} if type(value) is dict else value


def graph_of(roots: Iterable[Tensor]) -> list[Any]:
    """The nodes that a backward from these would run. Those of leaves have a `variable`."""
    roots = list(roots)  # In torch 2.11, a Function's node works only while its result lives.
    nodes: list[Any] = list(dict.fromkeys(r.grad_fn for r in roots if r.grad_fn is not None))
    seen = {None, *nodes}
    for node in nodes:
        for following, _ in node.next_functions:
            if following not in seen:
                seen.add(following)
                nodes.append(following)
    return nodes


def same_random_numbers() -> contextlib.AbstractContextManager[None]:
    return torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized()))


@contextlib.contextmanager
def same_buffers(function: Any) -> Iterator[None]:
    """Restores the buffers, such as running statistics, of the modules that a function calls."""
    saved: dict[nn.Module, list[tuple[str, Tensor, Tensor]]] = {}
    thread = threading.get_ident()

    def save(root: Any, _: Any = None) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != thread:
            return
        for module in root.modules() if isinstance(root, nn.Module) and root not in saved else ():
            if module not in saved:
                buffers = module.named_buffers(recurse=False)
                saved[module] = [(n, b, b.clone()) for n, b in buffers if not is_lazy(b)]

    save(getattr(function, "__self__", function))
    try:
        with nn.modules.module.register_module_forward_pre_hook(save), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*global hooks on modules")  # from torch.compile
            yield
    finally:
        for module, buffers in reversed(saved.items()):
            for name, buffer, before in buffers:
                _torch_private.put_buffer(module, name, buffer)
                if buffer.layout is torch.strided and not torch.equal(buffer, before):
                    buffer.data.copy_(before.detach())
