"""How far a step raises the memory in use. On a GPU, both measures are the allocated memory."""

import ctypes
import itertools
import re
from pathlib import Path

import torch

from poolgrad._integration._measure import Step


def _gpu_peak(step: Step) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def resident_peak(step: Step, device: str) -> int:
    """In bytes of resident memory (Linux), which counts a kernel's scratch too.

    It can read low once an allocation has failed: glibc then moves the thread to another arena,
    whose top it does not trim.
    """
    if device == "cuda":
        return _gpu_peak(step)
    ctypes.CDLL(None).malloc_trim(0)  # Memory that the allocator has kept would come for free.
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    step()
    return resident("VmHWM") - before


def tensor_peak(step: Step, device: str) -> int:
    """In bytes that the step's tensors hold at once."""
    if device == "cuda":
        return _gpu_peak(step)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(itertools.accumulate(event.nbytes() for event in events)))
