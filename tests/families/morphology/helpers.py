"""Morphology as it is defined, with every tap spelled out."""

import itertools
import math

import torch

KERNELS = [
    "constant.any",
    "constant.reference",
    "distance.envelopes",
    "distance.reference",
    "distance.search",
    "morph.chords",
    "morph.reference",
    "morph.tiles",
    "morph_tap_sums.bins",
    "morph_tap_sums.reference",
    "skeleton.levels",
    "skeleton.reference",
    "skeleton.tiles",
    "skeleton_backward.levels",
    "skeleton_backward.reference",
    "skeleton_backward.tiles",
]


def _sources(size, shift, mode):
    """The input that each position plus a shift reads, or -1."""
    p = torch.arange(size) + shift
    if mode == "replicate":
        return p.clamp(0, size - 1)
    if mode == "circular":
        return p % size
    if mode == "reflect":
        return torch.tensor([*range(size), *range(size - 2, 0, -1)])[p % max(2 * size - 2, 1)]
    return torch.where((p < 0) | (p >= size), -1, p)


def extreme(x, footprint, weight, mode, minimum):
    """An erosion or else a dilation, and for each result the flat input and entry that won, or -1.

    Floats add in float32 or float64, and integers stop at their type's limits.
    """
    rank, floating = footprint.dim(), x.is_floating_point()
    sizes, entries = x.shape[-rank:], footprint.nonzero()
    numbers = footprint.flatten().nonzero()[:, 0]
    shifts = entries - torch.tensor(footprint.shape) // 2
    if not minimum:  # The taps are still met in the order of the input.
        shifts, numbers = -shifts.flip(0), numbers.flip(0)
    cells = torch.zeros((), dtype=torch.int64).expand(len(numbers), *[1] * rank)
    inside = torch.ones_like(cells, dtype=torch.bool)
    for axis, size in enumerate(sizes):
        shape = [len(numbers), *[size if a == axis else 1 for a in range(rank)]]
        sources = _sources(size, shifts[:, axis, None], mode).view(shape)
        cells, inside = cells * size + sources, inside & (sources >= 0)
    cells, inside = cells.flatten(1), inside.flatten(1)  # [tap, output]
    cells, counts = cells.where(inside, -1), inside | (mode is not None)

    planes = x.to(torch.promote_types(x.dtype, torch.float32) if floating else torch.int64)
    taps = planes.flatten(-rank)[..., cells].where(inside, 0)
    if weight is not None:
        addend = weight.flatten()[numbers, None].to(taps.dtype)
        taps = _plus(taps, -addend if minimum else addend)
    if floating:
        low, high = -math.inf, math.inf
    else:
        low, high = (0, 1) if x.dtype == torch.bool else _limits(x.dtype)
    identity = high if minimum else low
    others = taps.where(counts & (taps == taps), identity)
    best = others.amin(-2, True) if minimum else others.amax(-2, True)
    order = torch.arange(len(numbers))[:, None]
    first = order.where(counts & (others == best), len(numbers)).amin(-2, True)
    last_nan = order.where(counts & (taps != taps), -1).amax(-2, True)
    winner = last_nan.where(last_nan >= 0, first)
    none, winner = winner == len(numbers), winner.clamp(max=len(numbers) - 1)
    values = taps.gather(-2, winner).where(~none, identity)
    values = values if floating else values.clamp(low, high)
    indices = cells.expand_as(taps).gather(-2, winner).where(~none, -1)
    results = values.to(x.dtype), indices, numbers[winner].where(~none, -1)
    return [result.view(x.shape) for result in results]


def _plus(taps, addend):
    if taps.is_floating_point():
        return taps + addend + 0
    exact = taps.numpy().astype(object) + addend.numpy().astype(object)
    return torch.tensor(exact.clip(*_limits(torch.int64)).tolist())


def _limits(dtype):
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def sums_at(values, indices, count):
    """Along the last axis, in float64. An index of -1 gets nothing."""
    sums = torch.zeros(*values.shape[:-1], count + 1, dtype=torch.float64)
    return sums.scatter_add(-1, indices + 1, values.double())[..., 1:]


def skeleton(x, iterations):
    """With torch's derivatives, and each gradient going to the first of tied taps."""
    rank = x.dim() - 2
    box = torch.ones([3] * rank, dtype=torch.bool)
    offsets = itertools.product((-1, 0, 1), repeat=rank)
    cross = torch.tensor([sum(map(abs, offset)) <= 1 for offset in offsets]).view_as(box)

    def pick(x, footprint, minimum):
        indices = extreme(x.detach(), footprint, None, None, minimum)[1]
        return x.flatten(2).gather(2, indices.flatten(2)).view_as(x)

    result = None
    for _ in range(iterations + 1):
        eroded = pick(x, cross, True)
        ridge = (x - pick(eroded, box, False)).relu()
        x, result = eroded, ridge if result is None else result + (ridge - result * ridge).relu()
    return result
