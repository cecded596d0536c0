"""The memory floor of a workload: the time only to read its inputs and write its results."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from poolgrad._integration._measure import Step, clock_for, take_turns

_Passes = list[tuple[list[Tensor], list[int]]]


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(__file__).with_name("floor.cpp"), f"{folder}/floor.so"
        flags = ["-O2", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", target], check=True)
        return ctypes.CDLL(target)


def _move(reads: list[Tensor], writes: list[int], ahead: int) -> list[Tensor]:
    results = [torch.empty(size, dtype=torch.uint8) for size in writes]
    fields = [n for tensor in reads + results for n in (tensor.data_ptr(), tensor.nbytes)]
    buffers = (ctypes.c_int64 * len(fields))(*fields)
    _library().move_bytes(buffers, len(reads), len(fields) // 2, torch.get_num_threads(), ahead)
    return results


def _quickest(passes: _Passes) -> Step:
    """Prefetching helps where the bytes come from memory, and hinders where they are cached."""

    def step(ahead: int) -> Step:
        return lambda: [_move(reads, writes, ahead) for reads, writes in passes]

    steps = {"plain": step(0), "prefetched": step(7680)}
    times = take_turns(steps, 0.2, clock_for("cpu"))
    return steps[min(times, key=times.__getitem__)]


def floor(passes: _Passes) -> Step:
    """Each pass reads some tensors, and allocates and writes results of some sizes in bytes.

    On a GPU, the floor is a plain copy that moves as many bytes in all.
    """
    device = passes[0][0][0].device
    if device.type == "cpu":
        return _quickest(passes)
    total = sum(sum(tensor.nbytes for tensor in reads) + sum(writes) for reads, writes in passes)
    source = torch.randint(2**31, (total // 16,), device=device)
    return source.clone
