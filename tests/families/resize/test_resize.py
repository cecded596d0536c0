"""Each kernel of the resize family against torch's ops, and its raw ops on arbitrary arguments."""

import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from conftest import EMULATED, GPU
from families.resize.helpers import KERNELS, assert_argmax, resized
from support import FLOATS, INTEGERS, assert_near, assert_same_bits, channels_last, is_served

import poolgrad.functional as P
from poolgrad._core import _geometry, _kernels

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))
WORDS = ["linear"] * 5 + ["nearest", "nearest-exact", "cubic", "area"]


def loss_and_gradient(function, x, grad=None):
    x = x.detach().requires_grad_()
    loss = function(x)
    grad = torch.ones_like(loss) if grad is None else grad.to(loss)
    return loss.detach(), torch.autograd.grad(loss, x, grad)[0]


def check_binary(x, size, words, corners, rng):
    target = torch.rand(*x.shape[:2], *size)
    target = rng.choice([target, target > 0.5])
    shapes = {"weight": (len(x), 1, *size), "pos_weight": (x.shape[1], *[1] * len(size))}
    weights = {name: 2 * torch.rand(shape) for name, shape in shapes.items() if rng.random() < 0.5}
    answers = loss_and_gradient(
        lambda x: F.binary_cross_entropy_with_logits(
            resized(x, size, words, corners),
            target.double(),
            **{name: weight.double() for name, weight in weights.items()},
        ),
        x.to("cpu", torch.promote_types(x.dtype, torch.float32)),
        torch.tensor(512.0),  # float16 has few digits for small gradients.
    )
    own = {name: weight.to(x.device) for name, weight in weights.items()}
    results = loss_and_gradient(
        lambda x: P.interpolate_binary_cross_entropy_with_logits(
            x, target.to(x.device), words, corners, **own
        ),
        x,
        torch.tensor(512.0),
    )
    for result, answer in zip(results, answers, strict=True):
        assert_near(result, answer)


def check(device, shape, size, words, corners, dtype, last, rng):
    """With each of the device's kernels forced in turn. Gives those that ran."""
    x = torch.randn(shape).to(dtype)
    target = torch.randint(-1, min(shape[1], 127), (shape[0], *size))
    weight = rng.choice([None, torch.rand(shape[1], dtype=torch.float64) + 0.5])
    options = {"ignore_index": -1, "label_smoothing": rng.choice([0, 0.2]), "reduction": "none"}
    grad = torch.randn(target.shape).to(dtype)
    scores = resized(x, size, words, corners)
    dense = set(words) - {"nearest", "nearest-exact"}
    slack = 1e-12 if dtype == torch.float64 or not dense else 1e-4
    answers = loss_and_gradient(
        lambda x: F.cross_entropy(resized(x, size, words, corners), target, weight, **options),
        x.to(torch.promote_types(dtype, torch.float32)),
        grad,
    )
    x = (channels_last(x, len(size)) if last else x).to(device)
    target = target.to(device, rng.choice(INTEGERS[1:]))
    weight = None if weight is None else weight.to(device)
    label_type = rng.choice([t for t in INTEGERS if torch.iinfo(t).max >= shape[1] - 1])
    reached = set()
    names = [name for name in _kernels.names(device.type == "cuda") if name in KERNELS]
    for name in names:
        with _kernels.choosing(name), _kernels.recording() as labels:
            if "argmax" in name:
                winners = P.interpolate_argmax(x, size, words, corners, label_type)
                assert winners.dtype == label_type
                assert_argmax(winners, scores, slack)
            elif "threshold" in name:
                above = P.interpolate_threshold(x, size, 0.25, words, corners).cpu()
                assert ((above == (scores > 0.25)) | ((scores - 0.25).abs() < slack)).all()
            elif "binary" in name:
                check_binary(x, size, words, corners, random.Random(sum(shape)))
            else:
                results = loss_and_gradient(
                    lambda x: P.interpolate_cross_entropy(
                        x, target, words, corners, weight, **options
                    ),
                    x,
                    grad,
                )
                for result, answer in zip(results, answers, strict=True):
                    assert_near(result, answer)
        reached |= {label.partition("/")[0] for label in labels}
    return set(names), reached


def test_each_kernel_gives_torchs_results(device, request):
    missing = None
    for seed in range(max(EXAMPLES // 3, 16)):
        rng, rank = random.Random(seed), 1 + seed % 3
        words = ["linear"] * rank if seed < 6 else [rng.choice(WORDS) for _ in range(rank)]
        most = [0, 70, 19, 7][rank]
        shape = [rng.randint(1, 2), rng.choice([1, 2, 5, 8, 11, 19])]
        shape += [rng.randint(1, most) for _ in range(rank)]
        size = [rng.choice([n, 2 * n, rng.randint(1, most + 9)]) for n in shape[2:]]
        corners = rng.random() < 0.4 if {"linear", "cubic"} & set(words) else None
        dtype, last = FLOATS[seed % 4], rng.random() < 0.5
        names, reached = check(device, shape, size, words, corners, dtype, last, rng)
        missing = (names if missing is None else missing) - reached
    assert len(names) == 10
    beyond_32_bits = "emulator-wide" in request.node.name
    assert missing == {name for name in names if beyond_32_bits and not name.endswith(".any")}


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("shape", "size", "words"),
    [
        ((1, 300, 9, 27), (5, 101), ("linear", "linear")),
        ((1, 3, 45, 9), (140, 20), ("cubic", "linear")),
        ((1, 2, 19, 3, 9), (70, 4, 17), ("linear", "nearest", "linear")),
        ((1, 9, 2), (2300,), ("linear",)),
        ((1, 3, 2500), (70,), ("linear",)),
        ((1, 3, 40, 40), (2, 3), ("area", "area")),
    ],
)
def test_segments_and_tiles_meet(instruction_set, shape, size, words, last):
    check(instruction_set, shape, size, words, None, torch.float64, last, random.Random(0))
    check(instruction_set, shape, size, words, None, torch.float32, last, random.Random(1))


@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
@pytest.mark.parametrize(
    ("shape", "size", "words", "corners", "last"),
    [
        ((2, 150, 7, 19), (28, 76), ("linear", "linear"), False, False),  # batches of classes
        ((1, 150, 6, 9), (21, 33), ("linear", "linear"), True, True),
        ((2, 19, 9, 70), (72, 300), ("linear", "linear"), False, False),  # tiles of columns
        ((1, 3, 3, 4), (100, 37), ("linear", "linear"), False, True),  # long intervals
        ((1, 5, 90, 200), (13, 31), ("linear", "nearest"), False, False),  # empty ones
        ((2, 6, 5, 9, 11), (9, 20, 22), ("linear", "nearest-exact", "linear"), True, False),
        ((2, 9, 700), (2300,), ("linear",), False, True),
    ],
)
def test_blocks_meet(device, shape, size, words, corners, last):
    dtype = torch.bfloat16 if last else torch.float32
    names, reached = check(device, shape, size, words, corners, dtype, last, random.Random(size[0]))
    assert names <= reached


@pytest.mark.parametrize("device", ["emulator-forward"], indirect=True)
@pytest.mark.emulator
@pytest.mark.parametrize("words", [("cubic", "cubic"), ("area", "linear")])
def test_resizing_first_as_a_gpu_does_gives_the_same(device, words, monkeypatch):
    monkeypatch.setattr("poolgrad._families.resize._functional._fuses", lambda *_: False)
    arguments = ((2, 11, 19, 7), (12, 23), words, True, torch.bfloat16, False, random.Random(0))
    names, reached = check(device, *arguments)
    assert names | {"resample.separable"} <= reached


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(
    ("mode", "corners", "size"),
    [
        ("nearest", None, (10, 36)),
        ("bilinear", False, (20, 36)),
        ("bilinear", True, (9, 33)),
        ("bilinear", False, (2, 4)),
    ],
)
@pytest.mark.parametrize("kind", ["large", "masked", "inf", "nan", "ties"])
def test_extreme_scores_give_what_torch_gives(device, kind, mode, corners, size, smoothing, dtype):
    x = torch.randint(-8, 8, (2, 5, 5, 9)).to(dtype) / 4
    target = torch.randint(1, 5, (2, *size))
    target[:, 0] = -100
    if kind == "large":
        x += 1e4 * torch.randn_like(x).sign()
    elif kind == "masked":
        x[:, 0] = -math.inf
    elif kind == "ties":
        x[:, 3:] = x[:, :2]
    else:
        x[0, 2, 2, 4] = x[0, 4, 2, 4] = x[1, 0, 1, 1] = float(kind)
    scores = F.interpolate(x, size, None, mode, corners)
    if kind != "large" or size != (2, 4):  # The others' scores are exact.
        labels = P.interpolate_argmax(x.to(device), size, mode, corners)
        assert torch.equal(labels.cpu(), scores.argmax(1))
    above = P.interpolate_threshold(x.to(device), size, 0.3, mode, corners)
    assert torch.equal(above.cpu(), scores > 0.3)
    options = {"label_smoothing": smoothing, "reduction": "none"}
    answers = loss_and_gradient(
        lambda x: F.cross_entropy(F.interpolate(x, size, None, mode, corners), target, **options), x
    )
    results = loss_and_gradient(
        lambda x: P.interpolate_cross_entropy(x, target.to(device), mode, corners, **options),
        x.to(device),
    )
    atol = 5e-3 if kind == "large" else 1e-4  # An ulp of 1e4 is 1e-3.
    for result, answer in zip(results, answers, strict=True):
        torch.testing.assert_close(result.cpu(), answer, rtol=1e-5, atol=atol, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_threads_change_no_bit(instruction_set, dtype):
    x, target = torch.randn(1, 7, 50, 40, dtype=dtype), torch.randint(7, (1, 230, 170))
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        loss = loss_and_gradient(lambda x: P.interpolate_cross_entropy(x, target, "bilinear"), x)
        results.append([*loss, P.interpolate_argmax(x, (230, 170), "bilinear")])
    for other in results[1:]:
        for a, b in zip(other, results[0], strict=True):
            assert_same_bits(a, b)


def test_raw_ops_refuse_or_give_their_fakes_shape(device):
    """A valid call, with up to one argument spoilt. The sanitizers watch the memory."""
    if device.type == "cuda":
        pytest.skip("a bad class is a device-side assertion, which ends the context")
    filters = ["nearest", "nearest_exact", "linear", "cubic", "mean"]
    verdicts = []
    for seed in range(4 * EXAMPLES):
        rng = random.Random(seed)
        rank, classes = rng.randint(1, 3), rng.choice([1, 3, 9])
        batch = rng.choice([[], [0], [2], [2, 1]])
        sizes, outputs = [[rng.randint(low, 6) for _ in range(rank)] for low in (1, 0)]
        dtype = rng.choice(FLOATS)
        wide = torch.promote_types(dtype, torch.float32)
        a = {
            "input": torch.randn(*batch, classes, *sizes).to(dtype),
            "target": torch.randint(classes, (*batch, *outputs)).to(rng.choice(INTEGERS)),
            "weight": torch.rand(classes, dtype=wide),
            "grad": torch.randn(*batch, *outputs, dtype=wide),
            "class_grad": torch.randn(*batch, classes, dtype=wide),
            "windows": _geometry.between(sizes, outputs),
            "channels_last": rng.random() < 0.5,
            "filters": ",".join(rng.choices(filters, k=rank)) + rng.choice(["", "/cuda"]),
            "align_corners": rng.random() < 0.5,
            "dtype": rng.choice(INTEGERS),
            "threshold": rng.choice([0.0, math.nan, 1e300]),
            "ignore_index": rng.choice([0, -(2**63), 2**63 - 1]),
            "label_smoothing": rng.choice([0.0, 1.0]),
        }
        name = rng.choice(list(a))
        if isinstance(t := a[name], torch.Tensor):
            wrong = [t[None], t[..., :-1], t.to(rng.choice([*FLOATS, *INTEGERS, torch.bool]))]
            a[name] = rng.choice([*wrong, t + 100, t - 100, t[..., :1].expand_as(t), t.sum()])
        elif name == "windows":
            a[name][rng.randrange(7 * rank)] = rng.choice([-1, 0, 1, 2, 9, 2**62])
        else:
            spoilt = {
                "filters": ["", ",", "sum", "linear," * 4, "linear_antialias", "linear/"],
                "dtype": [torch.float32, torch.bool, torch.complex64],
                "label_smoothing": [-1.0, 2.0, math.nan],
            }
            a[name] = rng.choice(spoilt.get(name, [a[name]]))
        for op in ("argmax", "threshold", "loss", "loss_backward", "max", "softmax_backward"):
            verdicts.append(is_served(getattr(ops, f"resize_{op}").default, a))
    assert min(verdicts.count(True), verdicts.count(False)) > EXAMPLES


def test_a_freed_storage_is_refused():
    resizing = (_geometry.between([4], [8]), False, "linear", False, -100, 0.0)
    for freed in range(4):
        tensors = [torch.ones(2, 8), torch.ones(2, 3, 4), torch.ones(2, 8).long(), torch.ones(3)]
        tensors[freed].untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="storage must hold"):
            ops.resize_loss_backward(*tensors, *resizing)


def test_the_raw_argmax_refuses_a_narrow_dtype():
    resizing = (_geometry.between([1], [2]), False, "linear", False)
    scores = torch.arange(129.0).view(129, 1)
    assert ops.resize_argmax(scores[:128], *resizing, torch.int8).tolist() == [127, 127]
    with pytest.raises(RuntimeError, match="dtype must hold 129 classes"):
        ops.resize_argmax(scores, *resizing, torch.int8)
