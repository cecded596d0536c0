"""Everything that poolgrad takes from torch's private names.

They let an `autograd.Function` be an op's Autograd kernel, at each level of a `torch.func`
transform, and they tell what the dispatcher would do with a call. Where a torch lacks one,
`AVAILABLE` is false and the layers compute with torch ops.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch

from poolgrad import _native

_AUTOGRAD = torch.DispatchKey.AutogradFunctionality


def _other_keys() -> int:
    """The bits of all dispatch keys but those that an ordinary tensor with kernels has."""
    names = ["BackendSelect", "ADInplaceOrView"]
    for device in ("CPU", "CUDA") if _native.HAS_CUDA else ("CPU",):
        names += [device, f"Autograd{device}", f"Autocast{device}"]
    keys = [torch.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names]
    return ~functools.reduce(operator.or_, keys).raw_repr()


try:
    from torch import _unpack_dual
    from torch._C import (
        _are_functorch_transforms_active,
        _AutoDispatchBelowAutograd,
        _dispatch_keys,
        _dispatch_tls_is_dispatch_key_excluded,
        _dispatch_tls_local_include_set,
        _has_torch_function_unary,
    )
    from torch._C._autograd import _profiler_enabled
    from torch._functorch.utils import enable_single_level_autograd_function
    from torch.autograd.forward_ad import _set_fwd_grad_enabled
    from torch.autograd.function import _SingleLevelFunction

    _OTHER_KEYS = _other_keys()
except (ImportError, AttributeError) as error:
    AVAILABLE = False
    warnings.warn(
        f"poolgrad cannot use its kernels under torch {torch.__version__} ({error}), and will "
        "compute with torch ops. Upgrade poolgrad, or use torch 2.11 to 2.14.",
        stacklevel=2,
    )
else:
    AVAILABLE = True
    is_profiled = _profiler_enabled  # A profiler sees only the ops that go through the dispatcher.


def below_autograd(op: Callable[..., Any], *args: Any) -> Any:
    """Calls the op's kernel for the device, through the dispatcher."""
    with _AutoDispatchBelowAutograd():
        if not _are_functorch_transforms_active():
            return op(*args)
        # Outer transforms must still record, or Hessians are silently wrong.
        with torch.enable_grad(), _set_fwd_grad_enabled(True):
            return op(*args)


def as_kernel(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, in a form that also works inside the dispatcher under transforms."""
    if not AVAILABLE:
        return function.apply
    rules = {name: staticmethod(getattr(function, name)) for name in ("forward", "backward", "jvp")}
    single_level: Any = type(function.__name__, (_SingleLevelFunction,), rules)

    def kernel(*args: Any) -> Any:
        if not _are_functorch_transforms_active():
            return function.apply(*args)
        with enable_single_level_autograd_function():
            return single_level.apply(*args)

    return kernel


def are_plain(args: tuple[Any, ...]) -> bool:
    """Whether an op would meet nothing but autograd on the way to its native kernel.

    No transform, mode, subclass or lazy negation is at work. An op's arguments start with one or
    two tensors, and then its list of windows.
    """
    if _has_torch_function_unary(args[0]):
        return False
    keys = _dispatch_tls_local_include_set().raw_repr() | _dispatch_keys(args[0]).raw_repr()
    if type(args[1]) is not list:
        if _has_torch_function_unary(args[1]):
            return False
        keys |= _dispatch_keys(args[1]).raw_repr()
    return not keys & _OTHER_KEYS


def is_differentiated(tensor: torch.Tensor) -> bool:
    """Whether autograd, in either mode, follows what is done with a plain tensor."""
    if _dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD):  # as in inference mode
        return False
    # The tensor is asked for its tangent: under compile, `forward_ad` knows of no open level.
    return (tensor.requires_grad and torch.is_grad_enabled()) or (
        _unpack_dual(tensor, 0)[1] is not None
    )
