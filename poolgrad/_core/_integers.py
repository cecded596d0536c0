"""Means of int64, whose sums do not fit it. It keeps to what TorchScript compiles."""

import torch
from torch import Tensor


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode="trunc")


def split(input: Tensor) -> tuple[Tensor, Tensor]:
    """High and low words, for `high * 2**32 + low`. The sums of 2**31 - 1 of either fit."""
    word = input.new_full([], 4294967296)
    high = _quotient(input, word)
    return high, input - high * word


def mean(high: Tensor, low: Tensor, count: Tensor) -> Tensor:
    """From the sums of the two words, their exact quotient by a positive count, truncated."""
    word = high.new_full([], 4294967296)
    upper = _quotient(high, count)
    carried = high - upper * count
    # `carried * word` need not fit, so its quotient is estimated, and then corrected by the rest.
    lower = (carried.float() / count.float() * word).long()
    rest = carried * word - lower * count + low
    correction = _quotient(rest, count)
    whole, rest = upper * word + (lower + correction), rest - correction * count
    return whole - ((whole > 0) & (rest < 0)).long() + ((whole < 0) & (rest > 0)).long()
