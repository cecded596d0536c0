"""Everything that poolgrad takes from torch's private names. No other file may use one.

Those imported first let an `autograd.Function` be an op's Autograd kernel, at each level of a
`torch.func` transform. Where a torch lacks one, `AVAILABLE` is false and the layers compute with
torch ops. The rest are looked up when they are used, so that a missing one fails only its feature.
"""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import DispatchKey, Tensor, nn

try:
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


# Autograd and torch.func.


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


def forward_ad_enabled() -> AbstractContextManager[None]:
    return _set_fwd_grad_enabled(True)


def transforms_are_active() -> bool:
    return AVAILABLE and _are_functorch_transforms_active()


def next_sequence_number() -> int:
    """Autograd numbers its nodes in the order in which a thread makes them."""
    return torch.autograd._get_sequence_nr()


def sequence_number(node: Any) -> int:
    return node._sequence_nr()


CHECKPOINT_HOOKS = "torch.utils.checkpoint._checkpoint_hook."  # how their names begin


def pack_hook() -> Any:
    """The hook that a tensor saved now would go through, or None."""
    hooks: Any = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return None if hooks is None else hooks[0]


# Tensors.

MKLDNN: torch.layout = getattr(torch, "_mkldnn", torch.strided)
ASSERT_OP = "_assert_async"


def assert_async(condition: Tensor, message: str) -> None:
    """Asserts without waiting for the device, also in a graph."""
    torch._assert_async(condition, message)


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def is_legacy_batched(tensor: Tensor) -> bool:
    """Whether it belongs to the older vmap, which `is_grads_batched` uses."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def is_plain_fake(value: object) -> bool:
    """Whether it is what Dynamo traces in place of a tensor that is no subclass."""
    return type(value) is torch._subclasses.FakeTensor


def ragged_axis(nested: Any) -> int:
    return nested._ragged_idx


def handles_functions(input: object) -> bool:
    """Whether it is an fx proxy, or a tensor subclass that wants to see torch's functions."""
    passive = torch._C._disabled_torch_function_impl
    return (
        type(input) is not Tensor and getattr(input, "__torch_function__", passive) is not passive
    )


def handles_ops(tensor: Tensor) -> bool:
    """Whether it is a subclass that wants to see the dispatcher's ops."""
    return torch._C._dispatch_keys(tensor).has(DispatchKey.Python)


# Modules.


def has_hooks(module: nn.Module) -> bool:
    """Whether code other than its class's forward sees its inputs, outputs or gradients."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" in vars(module) or any(
        getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in kinds
    )


def drop_forward_hooks(module: nn.Module) -> None:
    """A module that it is a shallow copy of keeps its own."""
    vars(module).update(_forward_pre_hooks={}, _forward_hooks={})


def put_buffer(module: nn.Module, name: str, buffer: Tensor) -> None:
    """Unlike an assignment, it runs no hook."""
    module._buffers[name] = buffer


def pickled_buffers(state: dict[str, Any]) -> dict[str, Tensor]:
    return state["_buffers"]


# The dispatcher.

# ATen's resizes that have private names: each with its number of axes, mode, and antialiasing.
RESIZES = [(f"_upsample_{mode}2d_aa", 2, mode, True) for mode in ("bilinear", "bicubic")]
RESIZES += [(f"_upsample_nearest_exact{rank}d", rank, "nearest-exact", False) for rank in (1, 2, 3)]
LINEAR_DECOMPOSITION = "_upsample_linear_vec"


def decompositions() -> ModuleType:
    from torch._decomp import decompositions

    return decompositions


def schema_of(op: Any) -> Any:
    """None for what is no op."""
    return getattr(op, "_schema", None)


def keys_after(key: DispatchKey) -> torch.DispatchKeySet:
    return torch._C._dispatch_keyset_full_after(key)


def resolve_key(op: Any, key: DispatchKey) -> DispatchKey:
    """The key, perhaps an alias, whose kernel serves this one."""
    return torch._ops.resolve_key(op, key)


def remove_kernels(library: torch.library.Library) -> None:
    library._destroy()


def forget_kernels(op: Any) -> None:
    """The dispatcher in Python remembers which kernel each key had."""
    op._dispatch_cache.clear()


def count_dispatch_modes() -> int:
    return torch._C._len_torch_dispatch_stack()


def traces_before_dispatch() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PreDispatch)


def without_autocast() -> AbstractContextManager[None]:
    """On every device."""
    return torch._C._DisableAutocast()


# The profiler.


def profiler_is_running() -> bool:
    return torch.autograd._profiler_enabled()


def profiler_range(name: str) -> AbstractContextManager[None]:
    """Unlike `record_function`, it calls no op that a mode would see."""
    return torch._C._profiler._RecordFunctionFast(name)


# The compiler. Importing Dynamo takes as long as importing torch, so nothing here does.

INDUCTOR_CONFIG = "torch._inductor.config"


def make_constant_to_dynamo(function: Any) -> None:
    """Dynamo then calls it and keeps the answer, as with `assume_constant_result`."""
    function._dynamo_marked_constant = True


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would compile it as the user's code, and `torch.compiler.disable` shows in exports."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def pre_grad_pass_setting(config: Any) -> Any:
    """The entry of Inductor's config, whose `default` holds for all threads."""
    return config._config["pre_grad_custom_pass"]


def custom_graph_pass() -> ModuleType:
    """Only for when the program has imported Inductor."""
    from torch._inductor import custom_graph_pass

    return custom_graph_pass
