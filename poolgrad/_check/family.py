"""A row of the check."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Function = Callable[..., Tensor]


class Family(NamedTuple):
    name: str
    sample: tuple[int, ...]  # its shape
    ours: Function
    torchs: Function
    growth: int = 1
    # Further arguments, for an input.
    rest: Callable[[Tensor], tuple[Tensor, ...]] = lambda x: ()
    # What torch works in. It adds halves in halves, and may convolve float32 in less.
    wide: torch.dtype = torch.float32
