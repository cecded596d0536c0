"""Keeps a checkpoint's recomputation on the kernels that its forward ran.

Non-reentrant checkpointing matches saved tensors by their order, and we save other tensors than
torch. A context that held in the forward need not hold in the backward, nor the other way round,
and the gradient would then be computed from the wrong tensors.

Any hook on saved tensors may be such a checkpoint's. So under one that is not known here, every
call stays with torch, whose kernels both runs can have.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch

from poolgrad._core import _torch_private

_Context = Callable[[], AbstractContextManager[Any]]

# The releases whose checkpoint has been tested with `_frame_of` and `Region`.
_TESTED = ("2.11.", "2.12.", "2.13.", "2.14.")
# The hooks of these give back the very tensors that were saved.
_KEEPERS = ("torch.autograd.graph.save_on_cpu.", "poolgrad.")


class Region:
    """One run of a checkpointed function: its forward, or a recomputation."""

    def __init__(self, frame: Any = None) -> None:
        """`frame` is torch's record of the checkpoint, if this is its forward."""
        self._repeated = None if frame is None else _repeated_by(frame)
        # The contexts that the function enters by itself, and so will enter in every run. With each
        # is the number of dispatch modes that were active then.
        self.entered: dict[object, int] = {}

    def repeat(self, context: _Context) -> bool:
        """Has the recomputation run inside `context()`. Only a known forward can."""
        if self._repeated is not None and context not in self._repeated:
            self._repeated.append(context)
        return self._repeated is not None


def _repeated_by(frame: Any) -> list[_Context]:
    """A list of contexts that each recomputation will enter."""
    recompute = frame.recompute_fn
    contexts: list[_Context] = []

    def recompute_inside(*args: Any, **kwargs: Any) -> None:
        _torch_private.pack_hook().poolgrad_region = Region()  # Torch makes a hook for each run.
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context())
            recompute(*args, **kwargs)

    frame.recompute_fn = recompute_inside
    return contexts


def _frame_of(pack: Any, name: str) -> Any:
    """Torch's record of the checkpoint whose forward has this hook, or None."""
    is_torchs = name.startswith(_torch_private.CHECKPOINT_HOOKS)
    if not is_torchs or not torch.__version__.startswith(_TESTED):
        return None
    cells = dict(zip(pack.__code__.co_freevars, pack.__closure__ or (), strict=True))
    frame = cells["frame"].cell_contents if "frame" in cells else None
    return frame if hasattr(frame, "recompute_fn") else None


def current_region() -> Region | None:
    """The region that tensors saved now would belong to, or None if surely there is none."""
    try:
        pack = _torch_private.pack_hook()
    except (AttributeError, TypeError):  # This torch does not tell.
        return Region()
    if pack is None or hasattr(pack, "poolgrad_region"):
        return None if pack is None else pack.poolgrad_region
    name = f"{getattr(pack, '__module__', '')}.{getattr(pack, '__qualname__', '')}"
    if name.startswith(_KEEPERS):
        return None
    frame = _frame_of(pack, name)
    if frame is None:
        return Region()  # It is not kept, so no context holds in it.
    pack.poolgrad_region = Region(frame)
    return pack.poolgrad_region


def note_entry(context: object) -> None:
    if region := current_region():
        region.entered[context] = _torch_private.count_dispatch_modes()
