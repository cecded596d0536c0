"""Sample calls of every operation, for the tests, `python -m poolgrad --check` and the first use
of a GPU. Each family lists its own as `SAMPLES`, in its `_samples.py`.
"""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import BaseTorchFunctionMode

from poolgrad import _families
from poolgrad._core import _geometry, _inputs

LINE, IMAGE, VOLUME = (2, 2, 7), (2, 2, 4, 5), (2, 1, 3, 4, 3)
LEADING = (2, 8)  # The tuned channels-last kernels take eight channels at a time.
TUNED = (torch.float32, torch.bfloat16, torch.float16)
FLOATS, WIDE = (*TUNED, torch.float64), (torch.float32, torch.float64)

Function = Callable[..., Tensor]
# Gives whole numbers from [low, high), which add up exactly in any order. The tensor has the
# LEADING axes and the given spatial sizes, or else a given `shape`.
Draw = Callable[..., Tensor]
Results = dict[str, Tensor]
Calls = Callable[[Draw, list[int], bool], Results]  # The flag says channels-last.


class FirstUse(NamedTuple):
    """The native ops of a sample and of its derivatives, at a size that reaches some CUDA kernel.

    They are called by `run_kernel`, since a GPU's first use has neither autograd nor a verdict yet.
    They may use torch's own ops only on the CPU.
    """

    name: str
    calls: Calls
    windows: list[int]
    dtypes: Sequence[torch.dtype] = TUNED  # Each is tried in both layouts.


class Timed(NamedTuple):
    """The size at which `--check` compares a sample with its peer, and times both."""

    shape: tuple[int, ...]  # without the batch
    growth: int = 1  # how many times the input's memory either of them needs
    # The dtype of the peer's answer. Torch may convolve float32 with less precision.
    wide: torch.dtype = torch.float32


@dataclasses.dataclass(frozen=True)
class Sample:
    name: str
    shape: tuple[int, ...]  # of the small input that the tests give it
    function: Function  # of the input and the operands
    # Further arguments, always the same for an input. Making them is not timed.
    operands: Callable[[Tensor], tuple[Any, ...]] = lambda x: ()
    timed: Timed | None = None
    torchs: Function | None = None  # torch's own way to the result, where it has one
    first_use: Sequence[FirstUse] = ()
    # Whether the slow tests take it too: derivatives to the third order, torch.func, compilation.
    thorough: bool = True
    vectorised: bool = True  # whether float32 reaches a vector kernel on the CPU
    sharded: bool = False  # whether it takes a DTensor

    def call(self, x: Tensor) -> Tensor:
        return self.function(x, *self.operands(x))

    def fallback(self, *arguments: Any) -> Tensor:
        """The function as it runs on a device without kernels, in torch's ops."""
        _inputs.kernels_are_off = True
        try:
            with BaseTorchFunctionMode():  # The plan cache serves no call under a mode.
                return self.function(*arguments)
        finally:
            _inputs.kernels_are_off = False


quick = functools.partial(Sample, thorough=False)


def collect() -> list[Sample]:
    """The samples of all families."""
    families = pkgutil.iter_modules(_families.__path__, f"{_families.__name__}.")
    modules = [importlib.import_module(f"{family.name}._samples") for family in families]
    return [sample for module in modules for sample in module.SAMPLES]


def integers(low: int, high: int, shape: Sequence[int], x: Tensor) -> Tensor:
    """Random numbers from [low, high) on x's device, the same each time."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(low, high, shape, generator=generator).to(x.device)


def sliding(
    sizes: list[int], kernel: int, stride: int, pad: int = 0, dilation: int = 1
) -> list[int]:
    window = _geometry.parse_window("sample", len(sizes), kernel, stride, pad, dilation, False)
    return _geometry.sliding("sample", window, sizes)


def resized(side: int, output: int, rank: int = 2) -> list[int]:
    return _geometry.between([side] * rank, [output] * rank)
