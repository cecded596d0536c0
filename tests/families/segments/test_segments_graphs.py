"""Pools of sources, the softmax of groups, and ColBERT's scores."""

import math

import pytest
import torch
from support import assert_near, awkward, saved_bytes

import poolgrad.functional as P
from poolgrad._families.segments import _edges

GROUPS = {
    "index": {"index": torch.tensor([3, 0, 0, 3, 1, 3, 0, 3, 1]), "size": 5},
    "offsets": {"offsets": [0, 4, 4, 9]},
    "some rows": {"offsets": [2, 3, 7], "size": 2},
}
SOURCE = [5, 0, 2, 2, 1, 0, 3, 5, 1]
groupings = pytest.mark.parametrize("groups", GROUPS.values(), ids=GROUPS)


def step(function, *tensors):
    tensors = [t.detach().requires_grad_() for t in tensors]
    y = function(*tensors)
    grad = torch.arange(y.numel(), device=y.device).view(y.shape) % 5 - 2
    return y, *torch.autograd.grad(y, tensors, grad.to(y.dtype))


def on(device, groups):
    return {key: v.to(device) if torch.is_tensor(v) else v for key, v in groups.items()}


@groupings
@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(
    ("shape", "dim"), [((6,), 0), ((6, 5, 2), 0), ((2, 6, 3), 1), ((3, 6), -1)]
)
def test_sources_are_pooled_as_their_rows_are(
    real_device, groups, reduction, shape, dim, monkeypatch
):
    monkeypatch.setitem(_edges._BLOCK, real_device.type, 36)
    options, source = {**on(real_device, groups), "dim": dim}, torch.tensor(SOURCE).to(real_device)
    for seed, dtype in enumerate([torch.float32, torch.bfloat16, torch.float64, torch.float32]):
        x = awkward(shape, dtype, seed).to(real_device)
        ours = step(lambda x: P.segment_pool(x, reduction, source=SOURCE, **options), x)
        answers = step(
            lambda x: P.segment_pool(x.index_select(dim, source), reduction, **options), x.double()
        )
        for result, answer in zip(ours, answers, strict=True):
            torch.testing.assert_close(result, answer.to(dtype), equal_nan=True)


def test_sources_of_integers_and_of_nothing():
    x = torch.full((2, 1), 200, dtype=torch.uint8)
    assert P.segment_pool(x, "sum", source=[1, 1, 0], offsets=[0, 3]).item() == 600
    for reduction in ("mean", "max"):
        for rows, size, channels in [(3, 2, 4), (0, 2, 4), (3, 0, 4), (3, 2, 0)]:
            y, dx = step(
                lambda x: P.segment_pool(x, reduction, source=[], index=[], size=size),  # noqa: B023
                torch.ones(rows, channels),
            )
            assert (y.shape, y.any(), dx.any()) == ((size, channels), False, False)


def test_the_rows_of_the_edges_are_not_saved():
    x, (source, index) = torch.randn(10, 64, requires_grad=True), torch.randint(10, (2, 1000))
    for reduction in ("sum", "max"):
        pool = lambda: P.segment_pool(x, reduction, source=source, index=index)  # noqa: B023, E731
        assert saved_bytes(pool) <= source.nbytes + index.nbytes


@pytest.mark.parametrize("reduction", ["sum", "max"])
@pytest.mark.parametrize(
    ("groups", "error", "words"),
    [
        ({"source": [0, 3], "index": [0, 0]}, IndexError, "source .* from 0 to 2; got 3"),
        ({"source": [0, -1], "index": [0, 0]}, IndexError, "source .* got -1"),
        ({"source": [0, 1], "index": [0, 2], "size": 2}, IndexError, "index is out of bounds"),
        ({"source": [0, 1], "index": [0, 0, 0]}, ValueError, "each of the 2 rows"),
        ({"source": [0, 1], "offsets": [0, 1]}, ValueError, "offsets must run"),
        ({"source": [0.0, 1], "index": [0, 0]}, TypeError, "source must hold integers"),
    ],
)
def test_bad_edges_are_refused(reduction, groups, error, words):
    with pytest.raises(error, match=words):
        P.segment_pool(torch.ones(3, 2), reduction, **groups)


@groupings
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
@pytest.mark.parametrize("dim", [0, 1])
def test_each_group_has_its_own_softmax(real_device, groups, dtype, dim):
    if "index" in groups:
        members = [(groups["index"] == g).nonzero()[:, 0] for g in range(groups["size"])]
    else:
        members = list(map(torch.arange, groups["offsets"][:-1], groups["offsets"][1:]))

    def by_a_loop(x):
        y = torch.zeros_like(x)
        for rows in members:
            y = y.index_copy(dim, rows, x.index_select(dim, rows).softmax(dim))
        return y

    x = torch.randn(9, 9, 2).add(500).to(dtype)
    x[0, 0] = -math.inf
    options = {**on(real_device, groups), "dim": dim}
    ours = step(lambda x: P.segment_softmax(x, **options), x.to(real_device))
    for result, answer in zip(ours, step(by_a_loop, x.double()), strict=True):
        assert result.dtype == dtype
        assert_near(result, answer)


def test_a_softmax_takes_no_rows_and_no_integers():
    assert P.segment_softmax(torch.ones(0, 3), index=[]).shape == (0, 3)
    with pytest.raises(NotImplementedError, match="input must have a floating-point dtype"):
        P.segment_softmax(torch.ones(2).long(), index=[0, 0])


@pytest.mark.parametrize("pairs", [False, True])
def test_maxsim_sums_the_best_products_of_the_tokens_that_count(real_device, pairs):
    queries, documents = torch.randn(3, 4, 5), torch.randn(3, 6, 5)
    asked, kept = (
        torch.arange(4) < torch.tensor([[4], [1], [2]]),
        torch.arange(6) < torch.tensor([[2], [0], [6]]),
    )

    def by_einsum(q, d):
        products = torch.einsum("qic,djc->qdij", q, d).masked_fill(~kept[:, None], -math.inf)
        counts = asked[:, None] & kept.any(1)[:, None]
        scores = products.max(3).values.where(counts, 0).sum(2)
        return scores.diagonal() if pairs else scores

    masks = {"query_mask": asked.tolist(), "document_mask": kept.long().to(real_device)}
    spoilt = [
        x.masked_fill(~m[..., None], math.nan) for x, m in ((queries, asked), (documents, kept))
    ]
    ours = step(
        lambda q, d: P.maxsim(q, d, pairs=pairs, **masks), *[x.to(real_device) for x in spoilt]
    )
    for result, answer in zip(ours, step(by_einsum, queries, documents), strict=True):
        assert_near(result, answer)


def test_maxsim_follows_autocast_and_takes_no_documents():
    with torch.autocast("cpu"):
        assert P.maxsim(torch.ones(2, 3, 4), torch.ones(5, 3, 4).bfloat16()).dtype == torch.bfloat16
    assert P.maxsim(torch.ones(2, 3, 4), torch.ones(0, 3, 4)).shape == (2, 0)
    assert P.maxsim(torch.ones(0, 3, 4), torch.ones(2, 3, 4)).shape == (0, 2)


@pytest.mark.parametrize(
    ("documents", "options", "words"),
    [
        (torch.ones(5, 4), {}, r"got documents of shape \(5, 4\)"),
        (torch.ones(5, 3, 6), {}, r"for queries of \(2, 3, 4\)"),
        (torch.ones(5, 3, 4).double(), {}, "documents must be torch.float32"),
        (torch.ones(5, 3, 4), {"pairs": True}, "a document for each of 2 queries; got 5"),
        (torch.ones(5, 3, 4), {"document_mask": torch.ones(2, 3)}, "for documents: mask must have"),
    ],
)
def test_maxsim_says_what_does_not_fit(documents, options, words):
    with pytest.raises((ValueError, RuntimeError), match=words):
        P.maxsim(torch.ones(2, 3, 4), documents, **options)
