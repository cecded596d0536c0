"""Measures the time of a step, and what autograd saves during it."""

import functools
import statistics
import time
import weakref
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

Step = Callable[[], object]
Clock = Callable[[Step], float]


def wall_clock(step: Step, devices: Iterable[torch.device]) -> float:
    """The seconds that a step takes, with the work that it leaves queued on these devices."""
    start = time.perf_counter()
    step()
    for device in devices:
        if device.type not in ("cpu", "meta"):
            torch.accelerator.synchronize(device)
    return time.perf_counter() - start


def clock_for(*devices: torch.device | str) -> Clock:
    return functools.partial(wall_clock, devices=set(map(torch.device, devices)))


def take_turns(steps: Mapping[str, Step], seconds: float, clock: Clock) -> dict[str, float]:
    """Each step's median time in seconds, over at least five rounds and about `seconds` in all.

    Taking turns lets drift in the machine's speed hit all steps alike. A turn starts with an
    untimed call, so that no step pays for the allocator and cache state that another left; steps of
    over 50 ms, for which that is small change, skip it.
    """
    first = {name: min(clock(step), clock(step)) for name, step in steps.items()}
    samples: dict[str, list[float]] = {name: [] for name in steps}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 5 or time.perf_counter() < deadline:
        for name, step in steps.items():
            if first[name] < 0.05:
                clock(step)
            repeats = max(1, min(20, int(0.02 / first[name])))
            samples[name] += [clock(step) for _ in range(repeats)]
        rounds += 1
    return {name: statistics.median(times) for name, times in samples.items()}


class SavedBytes(torch.autograd.graph.saved_tensors_hooks):
    """A context that counts what autograd saves in it: each storage once, but for those given."""

    def __init__(self, but: Iterable[Tensor] = ()) -> None:
        super().__init__(self._count, lambda tensor: tensor)
        self.total = 0
        # Weak, since an address can come again once its storage is freed.
        self._seen = weakref.WeakSet(tensor.untyped_storage() for tensor in but)

    def __enter__(self) -> "SavedBytes":  # type: ignore[override]
        super().__enter__()
        return self

    def _count(self, tensor: Tensor) -> Tensor:
        if tensor.layout is torch.strided and tensor.untyped_storage() not in self._seen:
            self._seen.add(tensor.untyped_storage())
            self.total += tensor.untyped_storage().nbytes()
        return tensor.detach()
