"""Sums of integers are int64, and their means do not overflow."""

import pickle
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from support import INTEGERS, assert_same_bits

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _inputs

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")


@pytest.fixture(params=["kernels", "torch's ops", "script"])
def form(request, monkeypatch):
    """Gives a module in one of its forms."""
    if request.param == "torch's ops":
        monkeypatch.setattr(_inputs, "has_kernels", lambda _: False)
    return torch.jit.script if request.param == "script" else lambda module: module


@pytest.mark.parametrize("dtype", [*INTEGERS[:4], torch.bool], ids=str)
def test_a_sum_is_int64(real_device, form, dtype):
    most = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    x = torch.full((1, 1, 15, 20), most, dtype=dtype, device=real_device)
    assert_same_bits(form(poolgrad.SumPool2d((15, 20)))(x), torch.tensor([[[[300 * most]]]]))
    if dtype != torch.bool:
        halved = form(poolgrad.AvgPool2d((15, 20), divisor_override=2))(x)
        assert_same_bits(halved, torch.tensor([[[[150 * most]]]]))
        assert_same_bits(form(poolgrad.AvgPool2d((15, 20)))(x), x[..., :1, :1])
        added = P.scatter_indices(x, torch.zeros_like(x, dtype=torch.int64), (1, 1))
        assert_same_bits(added, torch.tensor([[[[300 * most]]]]))


def test_reduce_window_keeps_xlas_type(form):
    sums = P.reduce_window(torch.ones(300, dtype=torch.uint8), "sum", 300)
    assert_same_bits(sums, torch.tensor([44], dtype=torch.uint8))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"padding": 1, "ceil_mode": True},
        {"padding": "same", "count_include_pad": False, "dilation": (2, 1)},
        {"padding": ((4, 0), (1, 5)), "count_include_pad": False},
        {"padding": 1, "ceil_mode": True, "count_include_pad": False, "padding_mode": "reflect"},
        {"padding": 1, "count_include_pad": False, "padding_mode": "zeros"},
        {"divisor_override": -7},
        {"divisor_override": 2**40 + 1},
    ],
    ids=str,
)
def test_a_mean_of_int64_is_exact(real_device, form, settings):
    pool = poolgrad.AvgPool2d((3, 2), 2, **settings)
    x = torch.randint(-(2**63), 2**63 - 1, (3, 1, 6, 7))
    x[0], x[1] = 2**63 - 1, -(2**63)
    # The pool's matrix, from its result for each cell alone.
    shares = pool(torch.eye(42, dtype=torch.float64).view(42, 1, 6, 7)).flatten(1).T.tolist()
    shares = [[Fraction(share).limit_denominator(2**41) for share in row] for row in shares]
    expected = [
        [int(sum(share * n for share, n in zip(row, plane, strict=True))) for row in shares]
        for plane in x.flatten(1).tolist()
    ]
    assert form(pool)(x.to(real_device)).flatten(1).tolist() == expected


def test_a_mean_of_small_int64_is_torchs_in_either_layout():
    x = torch.randint(-99, 99, (2, 3, 7, 8))
    for same in (x, x.contiguous(memory_format=torch.channels_last)):
        results = [f.avg_pool2d(same, 3, 2, 1, True, False) for f in (P, F)]
        torch.testing.assert_close(*results, check_stride=True)


def test_a_sum_that_an_earlier_release_stored_keeps_its_dtype(form):
    for pool in (poolgrad.SumPool2d((15, 20)), poolgrad.AvgPool2d((15, 20), divisor_override=1)):
        del pool._keeps_dtype
        y = form(pickle.loads(pickle.dumps(pool)))(torch.ones(1, 15, 20, dtype=torch.uint8))
        assert_same_bits(y, torch.tensor([[[44]]], dtype=torch.uint8))
