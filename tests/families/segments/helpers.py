"""What the tests of masks and segments share."""

import math

import torch
from support import assert_near

from poolgrad._core import _kernels

REDUCTIONS = ["max", "min", "sum", "mean"]

_KINDS = {
    "segment_mask": "reference any",
    "segment_select": "stream direct channels reference packs warps any",
    "segment_sum": "direct channels reference packs warps any",
    "segment_spread": "reference packs any",
    "segment_scatter": "reference rows any",
    "segment_gather": "reference any",
    "linear_gather": "rows reference any",
    "linear_gather_grad_input": "rows reference packs any",
    "linear_gather_grad_weight": "rows reference packs any",
}
KERNELS = [f"{op}.{kind}" for op, kinds in _KINDS.items() for kind in kinds.split()]


def names_on(device, prefix):
    names = _kernels.names(device.type == "cuda")
    return [name for name in names if name in KERNELS and name.startswith(prefix)]


def is_cuda_code(device):
    return "segment_sum.any" in names_on(device, "")


def by_filling(x, mask, reduction, dim=1):
    mask = mask.view(*mask.shape, *[1] * (x.dim() - mask.dim())).expand(x.shape)
    if reduction in ("sum", "mean"):
        sums = x.where(mask, 0).sum(dim)
        return sums / mask.sum(dim).clamp(min=1) if reduction == "mean" else sums
    filled = x.where(mask, -math.inf if reduction == "max" else math.inf)
    return getattr(filled, reduction)(dim).values.where(mask.any(dim), 0)


def by_masks(x, index, size, reduction, dim=0):
    masks = [(index == group).view(*[1] * dim, -1) for group in range(size)]
    return torch.stack([by_filling(x, mask, reduction, dim) for mask in masks], dim)


def assert_same_step(ours, theirs, *inputs):
    assert_near(ours, theirs)
    direction = torch.randn_like(ours)
    for a, b in zip(
        *[torch.autograd.grad(y, inputs, direction, retain_graph=True) for y in (ours, theirs)],
        strict=True,
    ):
        assert_near(a, b)
