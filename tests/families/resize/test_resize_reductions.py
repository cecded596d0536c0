"""The Dice loss, the binary cross-entropy and the maximum of resized scores."""

import math

import pytest
import torch
import torch.nn.functional as F
from families.resize.helpers import assert_argmax, resized
from support import FLOATS, assert_near, assert_same_bits, channels_last
from torch.autograd import gradcheck, gradgradcheck

import poolgrad.functional as P
from poolgrad._core import _kernels
from poolgrad._families.resize import _binary
from poolgrad._integration._measure import SavedBytes
from poolgrad.losses import InterpolateBCEWithLogitsLoss, InterpolateDiceLoss

X = torch.linspace(0, 500, 2 * 3 * 4 * 5).sin().view(2, 3, 4, 5)
TARGET = (torch.arange(2 * 7 * 9) % 7 % 3).view(2, 7, 9)
MASKS = torch.arange(2 * 3 * 7 * 9).view(2, 3, 7, 9) % 5 < 2
binary = P.interpolate_binary_cross_entropy_with_logits
CALLS = {
    "dice": lambda x: P.interpolate_dice_loss(x, TARGET, "bilinear", cross_entropy_weight=0.5),
    "binary": lambda x: binary(x, MASKS, "bilinear", weight=X[0, :, :1, :1], pos_weight=TARGET[0]),
    "max": lambda x: P.interpolate_max(x, (7, 9), "bilinear").values,
    "confidence": lambda x: P.interpolate_max(x, (7, 9), "bilinear", softmax=True).values,
}
SHAPES = [
    ((2, 21, 5, 11), (19, 45), ("linear", "linear")),
    ((2, 3, 9), (70,), ("nearest-exact",)),
    ((2, 9, 3, 4, 5), (5, 9, 4), ("linear", "nearest", "linear")),
    ((1, 5, 6, 7), (4, 13), ("area", "cubic")),
]


def step(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    grad = (torch.arange(y.numel()) % 5 - 1.0).view(y.shape).to(y)
    return y.detach(), torch.autograd.grad(y, x, grad)[0]


def assert_same_step(ours, theirs, x, device="cpu"):
    wide = torch.promote_types(x.dtype, torch.float32)
    for result, answer in zip(step(ours, x.to(device)), step(theirs, x.to(wide)), strict=True):
        assert result.dtype == x.dtype
        assert_near(result, answer)


def scores(shape, dtype, last):
    x = torch.randn(shape).to(dtype)
    return channels_last(x, len(shape) - 2) if last else x


def dice(scores, target):
    """For each sample and class, where -1 is ignored."""
    hits = F.one_hot(target.flatten(1) + 1, scores.shape[1] + 1)[..., 1:].mT
    p = scores.softmax(1).flatten(2) * hits.sum(1, keepdim=True)
    return 1 - (2 * (p * hits).sum(2) + 1e-5) / ((p + hits).sum(2) + 1e-5)


@pytest.mark.kernels
@pytest.mark.forced
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_kernels(device, dtype, last):
    for shape, size, words in SHAPES:
        x, target = scores(shape, dtype, last), torch.randint(-1, shape[1] - 1, (shape[0], *size))
        check_kernels(device, x, target, size, words)


def check_kernels(device, x, target, size, words):
    options = {"ignore_index": -1, "reduction": "none"}
    assert_same_step(
        lambda x: P.interpolate_dice_loss(x, target.to(device), words, **options),
        lambda x: dice(resized(x, size, words), target),
        x,
        device,
    )
    indices = P.interpolate_max(x.to(device), size, words).indices.cpu()
    assert_argmax(indices, resized(x, size, words), 1e-5)
    assert_same_step(
        lambda x: P.interpolate_max(x, size, words).values,
        lambda x: resized(x, size, words).gather(1, indices[:, None])[:, 0],
        x,
        device,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"include_background": False, "reduction": "none"},
        {"batch": True, "reduction": "none"},
        {"smooth_nr": 0, "smooth_dr": 1, "reduction": "sum"},
    ],
    ids=str,
)
def test_the_dice_loss_is_monais(options):
    peer = pytest.importorskip("monai.losses").DiceLoss(to_onehot_y=True, softmax=True, **options)
    x = 4 * X - torch.tensor([0, 0, 20]).view(3, 1, 1)  # The last class is all but absent.
    for target in (TARGET[:, None], TARGET[:, None] % 2):
        assert_same_step(
            lambda x, t=target: InterpolateDiceLoss("bilinear", True, **options)(x, t.byte()),
            lambda x, t=target: peer(resized(x, (7, 9), ["linear"] * 2, True), t).squeeze(),
            x,
        )


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_cross_entropy_adds_no_pass(reduction):
    target, options = TARGET - 1, {"ignore_index": -1, "reduction": reduction}

    def ours(x, share=0.25):
        return P.interpolate_dice_loss(x, target, "bilinear", cross_entropy_weight=share, **options)

    def theirs(x):
        y = resized(x, (7, 9), ["linear"] * 2)
        return getattr(dice(y, target), reduction)() + F.cross_entropy(y, target, **options) / 4

    assert_same_step(ours, theirs, X)
    with _kernels.recording() as both:
        step(ours, X)
    with _kernels.recording() as alone:
        step(lambda x: ours(x, 0), X)
    assert both == alone


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("piece", [1, 300, 1 << 18])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_binary_loss_is_torchs_in_pieces_of_any_size(
    real_device, dtype, piece, last, monkeypatch
):
    monkeypatch.setitem(_binary._PIECE, real_device.type, piece)
    cases = [*SHAPES[1:], ((3, 37, 2, 3), (5, 4), ("linear", "linear"))]
    kinds = [torch.bool, torch.int64, torch.float16, torch.float32]
    for (shape, size, words), kind in zip(cases, kinds, strict=True):
        target = (torch.rand(*shape[:2], *size) * 1.5).floor_divide(0.5).div(2).to(kind)
        weights = {
            "weight": torch.rand(shape[0], 1, *size),
            "pos_weight": 3 * torch.rand(shape[1], *[1] * len(size)),
        }
        for reduction, given in (("mean", {}), ("sum", weights), ("none", weights)):
            ours = InterpolateBCEWithLogitsLoss(words, reduction=reduction, **given).to(real_device)
            peer = torch.nn.BCEWithLogitsLoss(reduction=reduction, **given).double()
            assert_same_step(
                lambda x, f=ours, t=target: f(x, t.to(real_device)),
                lambda x, f=peer, t=target, s=size, w=words: f(resized(x, s, w), t.double()),
                scores(shape, dtype, last),
                real_device,
            )


@pytest.mark.kernels
@pytest.mark.parametrize("score", [-1e4, -40.0, -17.0, -1e-3, 0.0, 0.7, 17.0, 40.0, 1e4, math.nan])
def test_a_small_binary_loss_keeps_its_digits(device, score):
    x = torch.full((1, 1, 2, 5), score)
    for target in (torch.zeros(1, 1, 2, 20), torch.ones(1, 1, 2, 20)):
        sign = 1 - 2 * float(target.max())
        results = step(lambda x, t=target: binary(x, t.to(device)), x.to(device))
        answers = step(lambda x, s=sign: F.softplus(s * x, threshold=100).mean(), x.double())
        for result, answer in zip(results, answers, strict=True):
            torch.testing.assert_close(
                result.cpu().double(), answer, rtol=1e-5, atol=0, equal_nan=True
            )


def test_a_soft_target_gets_its_gradient():
    y = F.interpolate(X, (7, 9), mode="bilinear")
    assert_same_step(
        lambda t: binary(X, t, "bilinear"),
        lambda t: F.binary_cross_entropy_with_logits(y, t),
        MASKS.float(),
    )


def test_the_confidence_is_torchs(real_device):
    assert_same_step(
        CALLS["confidence"],
        lambda x: F.interpolate(x, (7, 9), mode="bilinear").softmax(1).amax(1),
        X,
        real_device,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_maximum_of_extreme_scores(device, dtype):
    x = X.to(dtype, copy=True)
    x[0, 1, 1, 1], x[0, 2, 3, 3], x[1, :, 2, 2], x[1, :, 0, 0] = math.nan, math.inf, -math.inf, 1
    result = P.interpolate_max(x.to(device), (8, 35))
    answer = F.interpolate(x, (8, 35)).max(1)
    torch.testing.assert_close(result.values.cpu(), answer.values, rtol=0, atol=0, equal_nan=True)
    assert result.indices.cpu().equal(answer.indices)


@pytest.mark.parametrize("name", CALLS)
def test_derivatives_and_transforms(name):
    f, x = CALLS[name], X.double().requires_grad_()
    assert gradcheck(f, x, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(f, x, check_fwd_over_rev=True, fast_mode=True)
    batch = torch.stack([X, X.flip(2)])
    gradient = torch.func.grad(lambda x: f(x).sum())
    torch.testing.assert_close(torch.vmap(gradient)(batch), torch.stack([*map(gradient, batch)]))
    with SavedBytes() as saved:
        f(x)
    assert saved.total < 8 * (X.numel() + 5 * TARGET.numel())


class Everything(torch.nn.Module):
    def forward(self, x, target, masks):
        total = P.interpolate_dice_loss(x, target, "bilinear", cross_entropy_weight=0.5)
        total = total + binary(x, masks, "bilinear")
        for softmax in (False, True):
            values, indices = P.interpolate_max(x, target.shape[1:], "bilinear", softmax=softmax)
            total = total + (values * indices).mean()
        return total


@pytest.mark.extended
@pytest.mark.parametrize("way", ["compile", "export", "trace", "fx"])
def test_a_graph_gives_the_same(way):
    module, arguments = Everything(), (X, TARGET, MASKS)
    graph = {
        "compile": lambda: torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True),
        "export": lambda: torch.export.export(module, arguments).module(),
        "trace": lambda: torch.jit.trace(module, arguments),
        "fx": lambda: torch.fx.symbolic_trace(module),
    }[way]()
    assert_same_step(lambda x: graph(x, TARGET, MASKS), lambda x: module(x, TARGET, MASKS), X)


def test_threads_change_no_bit():
    x, target = torch.randn(1, 7, 50, 40), torch.randint(7, (1, 231, 171))
    masks, results = torch.rand(1, 7, 231, 171), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(step(lambda x: P.interpolate_dice_loss(x, target, "bilinear"), x))
        results[-1] += step(lambda x: binary(x, masks, "bilinear"), x)
    for a, b in zip(*results, strict=True):
        assert_same_bits(a, b)


def test_nothing_to_count():
    assert P.interpolate_dice_loss(X[:0], TARGET[:0], reduction="none").shape == (0, 3)
    assert binary(X[:0], MASKS[:0], reduction="sum") == 0
    assert P.interpolate_max(X[:0], 6).values.shape == (0, 6, 6)
    loss, gradient = step(lambda x: P.interpolate_dice_loss(x, 0 * TARGET - 100), X)
    assert loss == 0
    assert not gradient.any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: P.interpolate_dice_loss(X, TARGET + 1), IndexError, "target is out of bounds"),
        (lambda: P.interpolate_dice_loss(X, TARGET.float()), TypeError, "as integers"),
        (lambda: P.interpolate_dice_loss(X, MASKS), ValueError, "no axis of classes"),
        (lambda: P.interpolate_dice_loss(X[:, :1], 0 * TARGET), ValueError, "two classes"),
        (lambda: P.interpolate_dice_loss(X, TARGET, smooth_dr=-1), ValueError, "smooth_dr"),
        (lambda: P.interpolate_dice_loss(X, TARGET, batch=1), TypeError, "batch must be a bool"),
        (
            lambda: P.interpolate_dice_loss(X, TARGET, cross_entropy_weight=1, reduction="none"),
            ValueError,
            "'mean' or 'sum'",
        ),
        (lambda: binary(X, TARGET), ValueError, "batch and channels"),
        (lambda: binary(X, 255 * MASKS.byte()), ValueError, "got values from 0 to 255"),
        (lambda: binary(X, 2.0 * MASKS - 1, reduction="none"), ValueError, "from -1 to 1"),
        (lambda: binary(X, MASKS, reduction="all"), ValueError, "reduction"),
        (lambda: binary(X, MASKS, pos_weight=torch.ones(3)), ValueError, r"\(3, 1, 1\)"),
        (lambda: binary(X, MASKS, weight=torch.ones(2, 2)), RuntimeError, "weight must be real"),
        (lambda: step(lambda w: binary(X, MASKS, weight=w), X[0, 0, 0, 0]), RuntimeError, "detach"),
        (lambda: P.interpolate_max(X.long(), 6, softmax=True), NotImplementedError, "floating"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
