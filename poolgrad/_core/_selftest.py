"""The test of a GPU on its first use: the samples' native calls, against the CPU kernels.

The cases call the kernels themselves, and need no autograd, no kernel of torch's on the device, and
none of the caller's random numbers.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad._core import _samples
from poolgrad._core._native import lacks_gpu_memory
from poolgrad._core._samples import LEADING, Calls, Results

CPU = torch.device("cpu")


class Case(NamedTuple):
    name: str
    calls: Calls
    windows: list[int]
    dtype: torch.dtype
    channels_last: bool

    def __str__(self) -> str:
        layout = "channels-last" if self.channels_last else "channels-first"
        return f"{self.name} ({str(self.dtype).removeprefix('torch.')}, {layout})"

    def results(self, device: torch.device) -> Results:
        """What the device's kernels give, on the CPU."""
        # With a seed of its own, a case cannot pass on what another has left in memory.
        generator = torch.Generator().manual_seed(zlib.crc32(str(self).encode()))

        def draw(sizes: Sequence[int], low: int = -100, high: int = 100, **options: Any) -> Tensor:
            shape = options.pop("shape", (LEADING[0], *sizes, LEADING[1]))
            options = {"dtype": self.dtype, "device": CPU, "generator": generator, **options}
            if not sizes:
                return torch.randint(low, high, shape, **options).to(device)
            x = torch.randint(low, high, shape, **options).movedim(-1, 1)
            return (x if self.channels_last else x.contiguous()).to(device)

        results = self.calls(draw, self.windows, self.channels_last)
        return {name: result.cpu() for name, result in results.items()}

    def mistake(self, results: Results, answers: Results) -> str:
        """The first result that is not its answer, up to rounding, or ""."""
        for name, answer in answers.items():
            rounding = torch.finfo(answer.dtype).eps if answer.is_floating_point() else 0
            wrong = ~torch.isclose(results[name], answer, rtol=rounding, atol=0.005)
            if wrong.any():
                got, expected = results[name][wrong][0].item(), answer[wrong][0].item()
                return f"the {name} of the {self} gave {got:g} for {expected:g}"
        return ""


CASES = [
    Case(name, calls, windows, dtype, channels_last)
    for sample in _samples.collect()
    for name, calls, windows, dtypes in sample.first_use
    for dtype in dtypes
    for channels_last in (False, True)
]


def faults(device: torch.device) -> Iterator[str]:
    """What goes wrong on a device, case by case. A lack of memory is raised."""
    for case in CASES:
        try:
            results = case.results(device)
        except RuntimeError as error:
            if lacks_gpu_memory(error):
                raise
            yield f"the {case} failed ({str(error).strip()})"
        else:
            if mistake := case.mistake(results, case.results(CPU)):
                yield mistake
