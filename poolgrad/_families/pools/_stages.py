"""Windows over any axes, as stages of the primitives, which take up to three adjacent axes.

Every reduction here is separable, so each stage pools a view. The last axes go first, which keeps
ties row-major. Negative padding is cropped first. An axis with base dilation is a stage of its own.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgrad._core import _arguments, _geometry
from poolgrad._core._geometry import Window
from poolgrad._core._views import flatten, unflatten
from poolgrad._families.pools import _primitives

Pool = Callable[[Tensor, Window], Any]


class Stage(NamedTuple):
    """Windows on the adjacent axes from `first` on."""

    first: int
    window: Window
    base: int = 1  # the base dilation of its one axis

    def fold(self, input: Tensor) -> Tensor:
        """A view with the stage's axes last. The axes after them become channels-last channels."""
        end = self.first + len(self.window.kernel)
        return input if end == input.dim() else flatten(input, end).movedim(end, self.first)

    def unfold(self, result: Tensor, like: Tensor) -> Tensor:
        """Undoes `fold(like)`."""
        end = self.first + len(self.window.kernel)
        if end == like.dim():
            return result
        return unflatten(result.movedim(self.first, end), end, list(like.shape[end:]))


def irregular(window: Window, bases: list[int]) -> list[int]:
    """The axes that have holes or are cropped."""
    axes = enumerate(zip(bases, window.low, window.high, strict=True))
    return [axis for axis, (base, low, high) in axes if base > 1 or low < 0 or high < 0]


def spread_size(window: Window, axis: int, size: int, base: int) -> int:
    """The size of an axis with its holes and padding."""
    return (size - 1) * base + 1 + window.low[axis] + window.high[axis]


def cropped(input: Tensor, window: Window, bases: list[int]) -> tuple[Tensor, Window, list[int]]:
    """The same windows on a view, with no negative padding."""
    if not irregular(window, bases):
        return input, window, bases
    k, s, d, low, high, kept_bases = [list(entries) for entries in (*window[:5], bases)]
    for axis in irregular(window, bases):
        size, base = input.size(axis), bases[axis]
        before, after = [max(-(side // base), 0) for side in (low[axis], high[axis])]
        if torch.jit.is_tracing() or before + after < size:
            input = input.narrow(axis, before, size - before - after)
            low[axis], high[axis] = low[axis] + before * base, high[axis] + after * base
        else:  # Only padding is left. One cell stays, which all the windows miss.
            room = spread_size(window, axis, size, base) - _geometry.extent(window, axis)
            input, low[axis] = input.narrow(axis, 0, 1), room // s[axis] * 2 + 1
            k[axis], s[axis], d[axis], high[axis], kept_bases[axis] = 1, 2, 1, 0, 1
    return input, Window(k, s, d, low, high, "", False), kept_bases


def plan(caller: str, input: Tensor, window: Window, bases: list[int]) -> list[Stage]:
    def part(begin: int, end: int) -> Window:
        k, s, d, low, high = [values[begin:end] for values in window[:5]]
        return Window(k, s, d, low, high, window.same, False)

    pooled = [_geometry.is_pooled(window, axis) and base == 1 for axis, base in enumerate(bases)]
    stages = []
    end = input.dim()
    while end > 0:
        begin = end - 1
        if bases[begin] > 1:
            stages.append(Stage(begin, part(begin, end), bases[begin]))
        elif pooled[begin]:
            while begin > 0 and pooled[begin - 1] and end - begin < 3:
                begin -= 1
            stages.append(Stage(begin, part(begin, end)))
        end = begin
    for first, stage_window, base in [] if torch.jit.is_tracing() else stages:
        shape = input.shape[: first + len(stage_window.kernel)]
        if any(size == 0 for size in shape[first:]):
            raise ValueError(
                f"{caller}: an axis with a window must not be empty; got input of shape "
                f"{tuple(input.shape)} and window {tuple(window.kernel)}"
            )
        if base == 1:
            _geometry.sliding(caller, stage_window, shape, ValueError)
    return stages


def _solve(step: int, target: int, modulus: int) -> int:
    """The least `x` from 0 on for which `step * x - target` is a multiple of `modulus`, or -1."""
    common = math.gcd(step, modulus)
    if target % common:
        return -1
    return target // common * pow(step // common, -1, modulus // common) % (modulus // common)


def _in_phases(input: Tensor, stage: Stage, pool: Pool) -> Tensor:
    """Pools an axis with base dilation, by polyphase decomposition.

    Outputs a period apart meet the holes alike. So each phase is plain windows on the input, of the
    taps that land on it, and a hole is neither stored nor read.
    """
    axis, size = stage.first, input.size(stage.first)
    # The phases depend on these numbers, so a compiled graph may not keep them symbolic.
    steps = [stage.base, *[entries[0] for entries in stage.window[:5]]]
    base, kernel, stride, dilation, low, high = [operator.index(n) for n in steps]
    room = spread_size(stage.window, 0, size, base) - _geometry.extent(stage.window, 0)
    outputs, period = room // stride + 1, base // math.gcd(stride, base)
    step, tap_step = period * stride // base, base // math.gcd(dilation, base)
    rounds = (outputs + period - 1) // period
    width = outputs if _arguments.surely(outputs < period) else period

    def pooled(x: Tensor, *window: int) -> Tensor:
        k, s, d, before, after = [[n] for n in window]
        return stage.unfold(pool(stage.fold(x), Window(k, s, d, before, after, "", False)), x)

    def only_padding(phases: int) -> Tensor:
        one = pooled(input.narrow(axis, 0, 1), 1, 2, 1, 1, 0).unsqueeze(axis)
        return one.expand(*one.shape[:axis], rounds, phases, *one.shape[axis + 2 :])

    phases = list(range(min(width, kernel)))
    if kernel < width:  # Each tap lands on the input in one phase at most.
        phases = sorted({_solve(stride, low - tap * dilation, base) for tap in phases})
    parts, done = [], 0
    for phase in phases:
        first = _solve(dilation, low - phase * stride, base)
        if not (0 <= phase < width and 0 <= first < kernel):
            continue
        start = (phase * stride - low + first * dilation) // base
        # No window can start past 0, so earlier ones are added.
        skipped = max(-(-start // step), 0)
        taps = (kernel - 1 - first) // tap_step + 1
        sides = skipped * step - start, (high + phase * stride) // base
        part = pooled(input, taps, step, tap_step * dilation // base, *sides)
        parts += [only_padding(phase - done)] if phase > done else []
        parts.append(part.narrow(axis, skipped, rounds).unsqueeze(axis + 1))
        done = phase + 1
    parts += [only_padding(width - done)] if width > done else []
    result = torch.cat(parts, axis + 1).flatten(axis, axis + 1).narrow(axis, 0, outputs)
    if input.dim() in (4, 5) and _primitives.is_channels_last(input, input.dim() - 2):
        return result.movedim(1, -1).contiguous().movedim(-1, 1)
    return result.contiguous()


def through(input: Tensor, stages: list[Stage], pool: Pool) -> Tensor:
    if not stages:
        return input.clone()
    for stage in stages:
        if stage.base > 1:
            input = _in_phases(input, stage, pool)
        else:
            input = stage.unfold(pool(stage.fold(input), stage.window), input)
    return input
