"""Everything that poolgrad takes from torch's private names.

They let an `autograd.Function` be an op's Autograd kernel, at each level of a `torch.func`
transform. Where a torch lacks one, `AVAILABLE` is false and the layers compute with torch ops.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

try:
    from torch import _unpack_dual
    from torch._C import _are_functorch_transforms_active, _AutoDispatchBelowAutograd
    from torch._functorch.utils import enable_single_level_autograd_function
    from torch.autograd.forward_ad import _set_fwd_grad_enabled
    from torch.autograd.function import _SingleLevelFunction
except ImportError as error:
    AVAILABLE = False
    warnings.warn(
        f"poolgrad cannot use its kernels under torch {torch.__version__} ({error}), and will "
        "compute with torch ops. Upgrade poolgrad, or use torch 2.11 to 2.14.",
        stacklevel=2,
    )
else:
    AVAILABLE = True


def below_autograd(op: Callable[..., Any], *args: Any) -> Any:
    """Calls the op's kernel for the device; what each `Function.forward` does."""
    with _AutoDispatchBelowAutograd():
        if not _are_functorch_transforms_active():
            return op(*args)
        # Outer transforms must still record, or Hessians are silently wrong.
        with torch.enable_grad(), _set_fwd_grad_enabled(True):
            return op(*args)


def _is_constant(tensor: Tensor) -> bool:
    """Whether no derivative can be asked of it. Under a trace, where that may change, it can."""
    if type(tensor) is not Tensor or (tensor.requires_grad and torch.is_grad_enabled()):
        return False
    # The tensor is asked: compiled code opens a dual level without telling `forward_ad`.
    return tensor.layout is torch.strided and _unpack_dual(tensor, 0)[1] is None


def as_kernel(
    op: Callable[..., Any], function: type[torch.autograd.Function]
) -> Callable[..., Any]:
    """The Autograd kernel of an op that is differentiable in its first argument."""
    rules = {name: staticmethod(getattr(function, name)) for name in ("forward", "backward", "jvp")}
    single_level: Any = type(function.__name__, (_SingleLevelFunction,), rules)

    def kernel(*args: Any) -> Any:
        if _are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                return single_level.apply(*args)
        if not _is_constant(args[0]):
            return function.apply(*args)
        with _AutoDispatchBelowAutograd():  # A Function would double the cost of a small call.
            return op(*args)

    return kernel
