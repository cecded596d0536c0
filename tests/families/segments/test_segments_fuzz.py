"""The raw ops of the segments family, on arbitrary arguments."""

import contextlib
import math
import os
import random

import pytest
import torch
from families.segments.helpers import is_cuda_code
from support import FLOATS

from poolgrad._families.segments import _linear

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        (by, [0, bad, 1, 1])
        for by in ("index", "sorted index")
        for bad in (-1, 2, 2**32, 2**63 - 1, -(2**63))
    ]
    + [("offsets", bad) for bad in ([0, 3, 2], [-1, 2, 4], [0, 2, 5], [0, 2**63 - 1, -(2**63)])],
)
def test_bad_groups_are_refused_by_every_op(device, by, groups):
    if device.type == "cuda":
        pytest.skip("an assertion would spoil the GPU's context")
    x, groups = torch.ones(8, 4), torch.tensor(groups)
    for call in (
        lambda: ops.segment_select(x, groups, by, 2, True, False),
        lambda: ops.segment_sum(x, groups, by, 2, False, False),
        lambda: ops.segment_spread(x[:, :2], groups, by, 4, True),
    ):
        with pytest.raises(RuntimeError, match=r"must .* got -?\d"):
            call()


@pytest.mark.parametrize("counts", [None, torch.ones(3).int(), torch.ones(2).long()], ids=str)
def test_the_spread_of_a_mean_checks_its_counts(counts):
    with pytest.raises(RuntimeError, match="counts must"):
        ops.segment_spread(torch.ones(8, 2), torch.tensor([0, 1]), "index", 2, True, True, counts)


def test_raw_ops_give_an_error_or_the_right_values(device, monkeypatch):
    if device.type == "cuda":
        pytest.skip("an assertion would spoil the GPU's context")
    served = 0
    for seed in range(EXAMPLES // (4 if is_cuda_code(device) else 1)):
        rng = random.Random(seed)
        monkeypatch.setattr(_linear, "_FEW_PRODUCTS", {"cpu": seed % 2 * 2**24})

        def mostly(usual, *others, rng=rng):
            return rng.choice(others) if rng.random() < 0.05 else usual

        def tensor(shape, dtype, low=-3, high=4, ascending=False, rng=rng):
            shape = mostly(shape, shape[1:], (*shape, 1), (*shape[:-1], shape[-1] + 1), ())
            t = torch.randint(low, max(high, low + 1), shape)
            t = t.sort().values if ascending else t
            t = t * mostly(1, -1, 2**31 - 1, 2**40) if not dtype.is_floating_point else t
            t = t.to(mostly(dtype, torch.int8, torch.bool, torch.float64, torch.complex64))
            turned = rng.random() < 0.5
            if t.dim() and rng.random() < 0.3:
                return torch.stack([t, t], -1)[..., 1]
            return t.movedim(0, -1).contiguous().movedim(-1, 0) if t.dim() and turned else t

        lead = rng.choice([(), (2,), (2, 1), (2, 2), (0,)])
        channels, rows, last = rng.choice([0, 1, 4, 9]), rng.choice([0, 1, 6]), rng.random() < 0.5
        by, dtype = rng.choice(["mask", "index", "offsets"]), rng.choice(FLOATS)
        size = 1 if by == "mask" else rng.choice([0, 1, 3])
        x, values = [tensor((*lead, channels, n), dtype) for n in (rows, size)]
        groups = {
            "mask": tensor((*lead, rows), torch.bool, 0, 2),
            "index": tensor((*lead, rows), torch.int64, 0, size),
            "offsets": tensor((*lead, size + 1), torch.int64, 0, rows + 1, True),
        }[by]
        winners = tensor((*lead, channels, size), torch.int32, -2, rows + 2)
        grad, weight = tensor((*lead, size), dtype), tensor((size, rows), dtype)
        chosen = tensor((*lead, size), torch.int64, -2, channels + 2)
        bias, mask = tensor((size,), dtype), tensor((*lead, channels), torch.bool, 0, 2)
        by, wild = mostly(by, "", "Mask"), (-1, 2**31, 2**62)
        size, count = mostly(size, size + 1, *wild), mostly(rows, rows + 1, *wild)
        for op, arguments in [
            (ops.segment_select, (x, groups, by, size, last, False)),
            (ops.segment_sum, (x, groups, by, size, last, False)),
            (ops.segment_spread, (values, groups, by, count, last)),
            (ops.segment_scatter, (values, winners, count, last)),
            (ops.segment_gather, (x, winners, last)),
            (ops.linear_max, (x, weight, bias, mask)),
            (ops.linear_gather, (x, weight, chosen)),
            (ops.linear_gather_grad_input, (grad, weight, chosen, mostly(channels, *wild))),
            (ops.linear_gather_grad_weight, (grad, x, chosen)),
        ]:
            with contextlib.suppress(Refused):
                result = refusing(op, arguments)
                served += 1
                # Small whole numbers add up exactly, so a poisoned or stray element shows.
                assert torch.equal(result, naive(op, *arguments).to(result.dtype))
    assert served > 3 * seed


class Refused(Exception):
    pass


def refusing(op, arguments):
    try:
        result = op(*arguments)
    except RuntimeError as error:
        if not str(error).startswith("poolgrad: "):
            raise
        raise Refused from None
    if op is ops.segment_scatter:  # Which of several values a row keeps is unspecified.
        hits = arguments[1][..., None] == torch.arange(result.shape[-1])
        kept = (hits & (arguments[0][..., None] == result[..., None, :])).any(-2)
        return (kept | (~hits.any(-2) & (result == 0))).double()
    return result[0] if isinstance(result, tuple) else result


def naive(op, first, second, *rest):
    """In float64, by matrices of who belongs to whom."""

    def hits(numbers, count):
        return (numbers[..., None] == torch.arange(count)).double()

    def members(size, rows):
        if rest[0] != "offsets":
            return hits(second.long() - int(rest[0] == "mask"), size)
        row = torch.arange(rows)[:, None]
        return ((second[..., None, :-1] <= row) & (row < second[..., None, 1:])).double()

    def largest(terms, counted):
        padded = torch.nn.functional.pad(terms.where(counted, -math.inf), (0, 0, 0, 1), value=-1e9)
        return padded.amax(-2).where(counted.any(-2), 0)

    x = first.double()
    if op is ops.segment_select:
        return largest(x[..., None], members(rest[1], x.shape[-1])[..., None, :, :] > 0)
    if op is ops.segment_sum:
        return x @ members(rest[1], x.shape[-1])
    if op is ops.segment_spread:
        return x @ members(x.shape[-1], rest[1]).mT
    if op is ops.segment_scatter:
        return torch.ones(*x.shape[:-1], rest[0])
    if op is ops.segment_gather:
        return (hits(second, x.shape[-1]) * x[..., None, :]).sum(-1)
    if op is ops.linear_max:
        return largest(x @ second.double().T + rest[0], rest[1][..., None])
    if op is ops.linear_gather:
        return (hits(rest[0], x.shape[-2]) @ x * second).sum(-1)
    if op is ops.linear_gather_grad_input:
        return hits(rest[0], rest[1]).mT @ (x[..., None] * second)
    rows = hits(rest[0], second.shape[-2]) @ second.double() * x[..., None]
    return rows[None].flatten(0, -3).sum(0)
