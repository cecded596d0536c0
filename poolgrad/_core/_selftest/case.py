"""One case of the self-test, and what its families share."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad._core import _geometry

LEADING = (2, 8)  # The tuned channels-last kernels take eight channels at a time.
TUNED = (torch.float32, torch.bfloat16, torch.float16)
CPU = torch.device("cpu")

# Whole numbers from [low, high), with these spatial sizes, or without them, in a given `shape`.
# They add up exactly in any order.
Draw = Callable[..., Tensor]
Results = dict[str, Tensor]
Calls = Callable[[Draw, list[int], bool], Results]
# A name, the calls, their windows, and the dtypes to try in both layouts.
Family = tuple[str, Calls, list[int], Sequence[torch.dtype]]


class Case(NamedTuple):
    family: str
    calls: Calls
    windows: list[int]
    dtype: torch.dtype
    channels_last: bool

    def __str__(self) -> str:
        layout = "channels-last" if self.channels_last else "channels-first"
        return f"{self.family} ({str(self.dtype).removeprefix('torch.')}, {layout})"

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


def sliding(sizes: list[int], kernel: int, stride: int, pad: int, dilation: int = 1) -> list[int]:
    window = _geometry.parse_window("self-test", len(sizes), kernel, stride, pad, dilation, False)
    return _geometry.sliding("self-test", window, sizes)


def resized(side: int, output: int, rank: int = 2) -> list[int]:
    return _geometry.between([side] * rank, [output] * rank)
