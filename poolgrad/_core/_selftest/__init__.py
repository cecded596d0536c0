"""Small calls that reach every family of CUDA kernels. The CPU kernels know their answers.

The cases call the kernels themselves, and need no autograd, no kernel of torch's on the device, and
none of the caller's random numbers.
"""

from collections.abc import Iterator

import torch

from poolgrad._core._native import lacks_gpu_memory
from poolgrad._core._selftest.case import CPU, Case
from poolgrad._families.morphology import _selftest as morphology
from poolgrad._families.pools import _selftest as pools
from poolgrad._families.ranks import _selftest as ranks
from poolgrad._families.regions import _selftest as regions
from poolgrad._families.relu import _selftest as relu
from poolgrad._families.resize import _selftest as resize
from poolgrad._families.segments import _selftest as segments
from poolgrad._families.weighted import _selftest as weighted

CASES = [
    Case(family, calls, windows, dtype, channels_last)
    for module in (pools, resize, ranks, morphology, weighted, segments, regions, relu)
    for family, calls, windows, dtypes in module.FAMILIES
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
