"""One small call of every operation, for the tests that hold for all of them."""

import torch
from families.resize import helpers as resize
from support.operations import borders, morphology, pools, ranks, regions, segments, weighted

OPERATIONS = {
    name: operation
    for family in (pools, borders, ranks, morphology, weighted, segments, regions)
    for name, operation in family.OPERATIONS.items()
}
# The kernels that each family's own tests must reach.
KERNELS = [
    name
    for family in (resize, borders, ranks, morphology, weighted, segments, regions)
    for name in family.KERNELS
]
KERNELS += [f"relu_{op}.{name}" for op in ("pack", "unpack") for name in ("words", "any")]


def distinct(shape, device="cpu", dtype=torch.float64):
    """Values so far apart that no finite difference changes a winner."""
    count = torch.Size(shape).numel()
    values = (torch.randperm(count) + 0.37) * (3 / count) - 1.5
    return values.view(shape).to(device, dtype).requires_grad_()
