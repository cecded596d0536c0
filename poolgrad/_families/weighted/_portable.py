"""Weighted windows in torch's ops, for other devices and traces, and the similarities' formulas.

They add up slices, since a convolution may be computed in TF32, or by autocast in halves.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _borders, _geometry
from poolgrad._core._derivatives import added
from poolgrad._core._geometry import Window
from poolgrad._core._shapes import wide

# Of one input, its mean and variance. Of two, both means, both variances and the covariance.
Moments = Callable[..., tuple[Tensor, ...]]


def _taps(x: Tensor, window: Window, axis: int) -> list[Tensor]:
    """What each tap reads of a padded tensor, along one of the window's axes."""
    step, stride = window.dilation[axis], window.stride[axis]
    reach, after = (window.kernel[axis] - 1) * step, [slice(None)] * (len(window.kernel) - axis - 1)
    return [
        x[(..., slice(first, first - reach or None, stride), *after)]
        for first in range(0, reach + 1, step)
    ]


def _dot(weights: Sequence[Tensor], terms: Iterable[Tensor]) -> Tensor:
    return added(map(torch.mul, terms, weights))


def _inside(row: Tensor, size: int, window: Window, axis: int) -> list[Tensor]:
    """Each tap's weight in each window along an axis, where only the taps inside count."""
    marks = F.pad(row.new_ones([size]), _geometry.padding(window, axis, size))
    marks = marks.view(-1, *[1] * (len(window.kernel) - axis - 1))
    weights = list(map(torch.mul, _taps(marks, window, axis), row.unbind()))
    total = added(weights)
    return [weight / total for weight in weights]


def pool(input: Tensor, rows: Sequence[Tensor], window: Window, mode: str) -> Tensor:
    """In the weights' dtype. Rows of two axes have weights for each sample."""
    x = _borders.pad(input.to(rows[0].dtype), window, mode or "zeros")
    for axis, row in enumerate(rows):
        taps = row if row.dim() == 1 else row.t()[(..., *[None] * (x.dim() - 1))]
        x = _dot(taps.unbind(), _taps(x, window, axis))
    return x


def moments(
    inputs: Sequence[Tensor], rows: Sequence[Tensor], window: Window, mode: str
) -> tuple[Tensor, ...]:
    """As in the kernels, a mean is a pivot and a small offset, and only differences are squared."""
    border = "replicate" if mode == "inside" else mode or "zeros"
    pivots = [_borders.pad(x.to(rows[0].dtype), window, border) for x in inputs]
    pairs = [(0, 0)] if len(inputs) == 1 else [(0, 0), (1, 1), (0, 1)]
    offsets = [torch.zeros_like(pivot) for pivot in pivots]
    seconds = [offsets[0] for _ in pairs]
    for axis, row in enumerate(rows):
        size, differences = inputs[0].size(axis - len(rows)), []
        weights = _inside(row, size, window, axis) if mode == "inside" else row.unbind()
        for i in range(len(inputs)):
            taps = _taps(pivots[i], window, axis)
            pivots[i] = _dot(weights, taps).detach()
            rest = _taps(offsets[i], window, axis)
            differences.append([t - pivots[i] + r for t, r in zip(taps, rest, strict=True)])
            offsets[i] = _dot(weights, differences[i])
        centred = [[d - offsets[i] for d in differences[i]] for i in range(len(inputs))]
        for n, (i, j) in enumerate(pairs):
            within = _taps(seconds[n], window, axis)
            seconds[n] = _dot(weights, map(torch.addcmul, within, centred[i], centred[j]))
    return *map(torch.add, pivots, offsets), *seconds


def similarity_of(
    moments: Moments, input: Tensor, target: Tensor, measure: str, constants: Sequence[Any]
) -> Tensor:
    """Each window's "lncc", "ssim" or "contrast", as in csrc/families/weighted/rules.h.

    LNCC's constant may be a tensor, with one for each window.
    """
    x, y = input.to(wide(input.dtype)), target.to(wide(input.dtype))
    if measure == "lncc":
        _, _, x_variance, y_variance, cross = moments(x, y)
        least = constants[0]
        value = (cross / x_variance.clamp(min=least)) * (cross / y_variance.clamp(min=least))
        return value - (value.detach() - 1).clamp(min=0)
    (level, spread), (apart, unlike) = moments(x + y), moments(x - y)
    contrast = 1 - 2 * unlike / (spread + unlike + 2 * constants[1])
    if measure == "contrast":
        return contrast
    return contrast * (1 - 2 * apart * apart / (level * level + apart * apart + 2 * constants[0]))
