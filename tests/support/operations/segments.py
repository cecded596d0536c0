import torch
from support.operations.operation import LINE, Operation

import poolgrad.functional as P


def _mask(x):
    """For (batch, 1, rows), with holes that differ between the samples."""
    samples, rows = [torch.arange(x.shape[i], device=x.device) for i in (0, 2)]
    return (rows + samples.view(-1, 1, 1)) % 3 != 0


def _index(x):
    """Unsorted, and the last of four groups is empty."""
    return torch.arange(x.shape[2], device=x.device) * 2 % 3


def _offsets(x):
    return torch.arange(3, device=x.device) * 2 + 1


def _linear(x):
    weight = torch.arange(3 * x.shape[1], device=x.device).view(3, -1).to(x.dtype).cos()
    return P.linear_max_pool(x.transpose(1, 2), weight, weight[:, 0], mask=_mask(x)[:, 0])


_CALLS = {
    "masked_max": lambda x: P.masked_pool(x, _mask(x).float(), "max", 2),
    "segment_mean": lambda x: P.segment_pool(x, "mean", index=_index(x), size=4, dim=2),
    "segment_min": lambda x: P.segment_pool(x, "min", offsets=_offsets(x), size=2, dim=2),
    "linear_max": _linear,
}
OPERATIONS = {name: Operation(LINE, call, sharded=False) for name, call in _CALLS.items()}

_KINDS = {
    "segment_mask": "reference any",
    "segment_select": "stream direct channels reference packs warps any",
    "segment_sum": "direct channels reference packs warps any",
    "segment_spread": "reference packs any",
    "segment_scatter": "reference any",
    "segment_gather": "reference any",
    "linear_gather": "rows reference any",
    "linear_gather_grad_input": "rows reference any",
    "linear_gather_grad_weight": "rows reference any",
}
KERNELS = [f"{op}.{kind}" for op, kinds in _KINDS.items() for kind in kinds.split()]
