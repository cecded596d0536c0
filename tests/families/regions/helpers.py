"""Boxes to test with."""

import torch

KERNELS = [
    *[f"roi_{op}.{kind}" for op in ("align", "pool") for kind in ("planes", "bins")],
    *[f"roi_{op}.{kind}" for op in ("align_transposed", "scatter") for kind in ("strips", "cells")],
    *[f"roi_{op}.reference" for op in ("align", "align_transposed", "pool", "scatter", "gather")],
    *[f"roi_{op}.lists" for op in ("align", "align_transposed")],
    "roi_gather.bins",
    *[f"deform_{op}.{k}" for op in ("sample", "spread", "dots") for k in ("reference", "packs")],
    *[f"deform_{op}.{k}" for op in ("shares", "shares_backward") for k in ("reference", "any")],
]


def random_boxes(count, shape, dtype=torch.float32, scale=1.0):
    """Large and small, on and off the map, on whole and half cells, and a few turned over."""
    images, _, height, width = shape
    extent = torch.tensor([width, height])
    low = (torch.rand(count, 2) * 1.4 - 0.3) * extent
    sides = torch.rand(count, 2) ** 2 * 1.5 * extent
    sides[3::7] *= -1
    corners = torch.cat([low, low + sides], 1)
    corners[::3] = (2 * corners[::3]).round() / 2
    return torch.cat([torch.randint(images, (count, 1)), corners / scale], 1).to(dtype)


def step(function, x, grad=None):
    """The result, the gradient, and the double backward, which reads the flipped input."""
    x = x.detach().requires_grad_()
    y = function(x)
    grad = (y if grad is None else grad.to(y)).detach().requires_grad_()
    (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
    return y.detach(), dx.detach(), torch.autograd.grad(dx, grad, x.detach().flip(1))[0]
