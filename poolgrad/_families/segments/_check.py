"""Masks and segments. A sample's channels are its first axis, and its rows the last."""

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad._check.family import Family

_GROUPS, _FEATURES = 20, 96


def _mask(x: Tensor) -> tuple[Tensor, ...]:
    lengths = torch.randint(1, x.shape[2] + 1, (x.shape[0], 1, 1), device=x.device)
    return (torch.arange(x.shape[2], device=x.device) < lengths,)


def _index(x: Tensor) -> tuple[Tensor, ...]:
    return (torch.randperm(x.shape[2], device=x.device) % _GROUPS,)


def _segment_sum(x: Tensor, index: Tensor) -> Tensor:
    return x.new_zeros(*x.shape[:2], _GROUPS).index_add(2, index, x)


def _segment_max(x: Tensor, index: Tensor) -> Tensor:
    """Unlike `scatter_reduce`, gives all of a gradient to the first maximum."""
    return x[..., index.argsort(stable=True)].unflatten(2, (_GROUPS, -1)).max(3).values


def _weight(x: Tensor) -> tuple[Tensor, ...]:
    """It takes one channel from another, so that scores are exact in every dtype."""
    picks = torch.randint(x.shape[1], (2, _FEATURES), device=x.device)
    plus, minus = F.one_hot(picks, x.shape[1])
    return (plus - minus, *_mask(x))


def _linear_max(x: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
    scores = F.linear(x.mT, weight.to(x.dtype))
    return scores.masked_fill(~mask.mT, -torch.inf).max(1).values


FAMILIES = [
    Family(
        "masked max",
        (256, 128),
        lambda x, mask: P.masked_pool(x, mask, "max", 2),
        lambda x, mask: x.masked_fill(~mask, -torch.inf).max(2).values,
        rest=_mask,
    ),
    Family(
        "masked mean",
        (256, 128),
        lambda x, mask: P.masked_pool(x, mask, "mean", 2),
        lambda x, mask: (x * mask).sum(2) / mask.sum(2),
        rest=_mask,
    ),
    Family(
        "segment max",
        (64, 2000),
        lambda x, index: P.segment_pool(x, "max", index=index, size=_GROUPS, dim=2),
        _segment_max,
        rest=_index,
    ),
    Family(
        "segment sum",
        (64, 2000),
        lambda x, index: P.segment_pool(x, "sum", index=index, size=_GROUPS, dim=2),
        _segment_sum,
        rest=_index,
    ),
    Family(
        "linear max",
        (64, 128),
        lambda x, weight, mask: P.linear_max_pool(x.mT, weight.to(x.dtype), mask=mask.mT),
        _linear_max,
        2,
        _weight,
    ),
]
