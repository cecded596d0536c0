"""Small calls that reach every family of CUDA kernels. The CPU kernels know their answers.

The cases call the kernels themselves, and need no autograd, no kernel of torch's on the device, and
none of the caller's random numbers.
"""

from collections.abc import Iterator

import torch

from poolgrad._core._native import lacks_gpu_memory
from poolgrad._core._selftest import (
    morphology,
    pools,
    ranks,
    regions,
    relu,
    resize,
    segments,
    weighted,
)
from poolgrad._core._selftest.case import CPU, Case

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
