"""The families' sample calls, for the tests that hold for all of them."""

import torch

from poolgrad._core import _samples

SAMPLES = {sample.name: sample for sample in _samples.collect()}
OPERATIONS = {name: sample for name, sample in SAMPLES.items() if sample.thorough}


def distinct(shape, device="cpu", dtype=torch.float64):
    """Values so far apart that no finite difference changes a winner."""
    count = torch.Size(shape).numel()
    values = (torch.randperm(count) + 0.37) * (3 / count) - 1.5
    return values.view(shape).to(device, dtype).requires_grad_()
