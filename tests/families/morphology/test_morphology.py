"""Each kernel of morphology against the definition, and its raw ops on arbitrary arguments."""

import math
import os
import random

import pytest
import torch
from conftest import EMULATED, GPU
from families.morphology import helpers as reference
from families.morphology.helpers import KERNELS
from support import FLOATS, INTEGERS, assert_near, assert_same_bits, awkward, channels_last

from poolgrad import morphology
from poolgrad._core import _kernels

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))
MODES = [None, None, None, "zeros", "reflect", "replicate", "circular"]


@pytest.fixture
def rng(request):
    """Each backend draws other cases."""
    return random.Random(request.node.name)


def kernels(device, *prefixes):
    names = _kernels.names(device.type == "cuda")
    found = [name for name in names if name.partition(".")[0] in prefixes]
    assert found
    assert set(found) <= set(KERNELS)
    return found


def reachable(request, names):
    """Tiles have offsets of 32 bits."""
    return {n for n in names if "emulator-wide" not in request.node.name or "tiles" not in n}


def check(device, x, footprint, weight=None, mode=None, minimum=False, last=False):
    """With each of the device's kernels forced in turn. Gives those that ran."""
    rank, floating = footprint.dim(), x.is_floating_point()
    values, indices, entries = reference.extreme(x, footprint, weight, mode, minimum)
    grad = torch.randint(-2, 3, x.shape)  # Its sums are exact in any order.
    x = (channels_last(x, rank) if last else x).to(device).detach()
    weight = None if weight is None else weight.to(device).detach()
    function = morphology.erosion if minimum else morphology.dilation
    reached = set()
    for name in kernels(device, "morph"):
        with _kernels.choosing(name), _kernels.recording() as labels:
            y = function(x.detach(), footprint, weight=weight, padding_mode=mode)
            assert_same_bits(*[t if floating else t.long() for t in (y, values)])
            assert y.dtype == x.dtype
            if floating:
                leaves = [t.detach().requires_grad_() for t in (x, weight) if t is not None]
                own = leaves[1] if weight is not None else None
                y = function(leaves[0], footprint, weight=own, padding_mode=mode)
                assert_same_bits(y, values)
                dx, *dw = torch.autograd.grad(y, leaves, grad.to(y))
                cells = math.prod(x.shape[-rank:])
                sums = reference.sums_at(grad.flatten(-rank), indices.flatten(-rank), cells)
                assert torch.equal(dx.cpu(), sums.view(x.shape).to(x.dtype))
                if dw:
                    sums = reference.sums_at(grad.flatten(), entries.flatten(), footprint.numel())
                    assert torch.equal(dw[0].cpu().double().flatten(), -sums if minimum else sums)
        reached |= {label.partition("/")[0] for label in labels}
    return reached


def draw_footprint(rng, size):
    footprint = torch.rand(size) < rng.choice([0.15, 0.5, 0.9, 1])
    footprint.view(-1)[rng.randrange(footprint.numel())] = True
    return footprint


def test_drawn_footprints(device, request, rng):
    reached = set()
    for seed in range(max(EXAMPLES // 2, 50)):
        rank, mode = rng.randint(1, 3), rng.choice(MODES)
        sizes = [rng.randint(1, most) for most in ([150], [9, 40], [4, 5, 11])[rank - 1]]
        widest = [rng.choice([3, 7, most]) for most in ([300], [9, 37], [5, 6, 10])[rank - 1]]
        footprint = draw_footprint(rng, [rng.randint((k + 1) // 2, k) for k in widest])
        room = 100_000 // (math.prod(sizes) * footprint.numel())
        shape = (rng.randint(1, 2), min(rng.choice([1, 2, 3, 8, 19, 70]), max(room, 1)), *sizes)
        dtype = rng.choice([torch.float32] * 4 + FLOATS * 2 + INTEGERS)
        weight = None
        if dtype.is_floating_point and rng.random() < 0.35:
            wide = torch.promote_types(dtype, torch.float32)
            weight = awkward(footprint.shape, wide, rng.choice([0, 1, 1, 3, 5, 7, 9]))
        arguments = (footprint, weight, mode, rng.random() < 0.5, rng.random() < 0.5)
        reached |= check(device, awkward(shape, dtype, seed), *arguments)
    assert reached >= reachable(request, kernels(device, "morph", "morph_tap_sums"))


@pytest.mark.parametrize(
    ("shape", "footprint", "mode", "last"),
    [
        ((1, 1, 60, 620), morphology.disk(2), None, False),
        ((1, 3, 70, 130), morphology.cross(3), "circular", True),
        ((1, 1, 26, 30, 40), morphology.ball(1), "reflect", False),
        ((1, 1, 30_000), torch.tensor([1, 0, 1, 1, 1, 1, 1, 1]).bool(), "replicate", False),
    ],
    ids=["wide", "channels", "volume", "signal"],
)
def test_several_tiles(instruction_set, shape, footprint, mode, last):
    torch.set_num_threads(3)
    check(instruction_set, awkward(shape, torch.float32, 10), footprint, None, mode, last, last)


@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
@pytest.mark.parametrize(
    ("shape", "footprint", "mode", "last"),
    [
        ((1, 1, 70, 75), morphology.disk(3), None, False),
        ((1, 1, 35, 37), morphology.disk(10), "reflect", False),
        ((1, 11, 19, 13), morphology.disk(2), "circular", True),
        ((1, 1, 9, 11, 34), morphology.ball(1), "zeros", False),
    ],
    ids=["one table", "two tables", "channels", "volume"],
)
def test_the_tiles_of_a_gpu_meet(device, shape, footprint, mode, last):
    for seed, dtype in [(0, torch.float32), (11, torch.bfloat16)]:
        x = awkward(shape, dtype, seed)
        assert "morph.tiles" in check(device, x, footprint, None, mode, bool(seed), last)


@pytest.mark.parametrize(
    ("shape", "footprint", "mode"),
    [
        ((1, 1, 6, 33), morphology.disk(15), "zeros"),
        ((1, 1, 420), torch.arange(400) != 1, None),
        ((1, 2, 300, 1), torch.arange(9)[:, None] != 1, None),
    ],
    ids=["large disk", "long chord", "column"],
)
def test_tables_of_long_runs(device, shape, footprint, mode):
    check(device, awkward(shape, torch.float32, 10), footprint, None, mode)


@pytest.mark.parametrize("mode", [None, "reflect"])
def test_the_threads_share_a_large_tile(instruction_set, mode):
    torch.set_num_threads(3)
    footprint = torch.zeros(81, 81, 81, dtype=torch.bool)
    for length in (1, 3, 7, 16, 37):
        footprint[length, 2 * length, length : 2 * length] = True
    check(instruction_set, awkward((1, 1, 30, 30, 40), torch.float32, 10), footprint, None, mode)


def test_a_full_footprint_is_a_max_pool(instruction_set):
    x, footprint = awkward((2, 3, 9, 20), torch.float32, 3), torch.ones(4, 7, dtype=torch.bool)
    for mode in (None, "reflect"):
        reached = check(instruction_set, x, footprint, None, mode, minimum=mode is None)
        assert {name.partition(".")[0] for name in reached} & {"select", "morph"} == {"select"}
    for dtype in (torch.int16, torch.float64):  # Their max pools would visit every tap.
        reached = check(instruction_set, awkward(x.shape, dtype, 3), footprint)
        assert "morph.reference" in reached


@pytest.mark.parametrize("minimum", [False, True])
@pytest.mark.parametrize("size", [(9, 11), (21, 20)], ids=["byte codes", "int32 codes"])
def test_a_footprint_larger_than_the_input(device, size, minimum):
    x, footprint = awkward((2, 2, 3, 4), torch.float32, 3), draw_footprint(random.Random(1), size)
    for weight in (None, torch.randint(-2, 3, size).float()):
        for mode in MODES:
            check(device, x, footprint, weight, mode, minimum)
    footprint = torch.zeros(size, dtype=torch.bool)
    footprint[0, 0] = True  # No window has a tap.
    check(device, x, footprint, torch.ones(size), None, minimum)


def test_the_weights_gradient_does_not_depend_on_the_threads(device):
    x, weight = torch.randn(140_000, device=device), torch.randn(3, device=device).requires_grad_()
    y = morphology.dilation(x, [1, 1, 1], weight=weight)
    entries = reference.extreme(x.cpu(), torch.ones(3).bool(), weight.detach().cpu(), None, False)[
        2
    ]
    (alone,) = torch.autograd.grad(y, weight, x, retain_graph=True)
    assert_near(alone, reference.sums_at(x.cpu(), entries, 3))
    torch.set_num_threads(3)
    assert torch.equal(torch.autograd.grad(y, weight, x)[0], alone)


def check_skeleton(device, x, iterations, last=False):
    leaf, grad = x.clone().requires_grad_(), torch.randn_like(x)
    expected = reference.skeleton(leaf, iterations)
    (slope,) = torch.autograd.grad(expected, leaf, grad)
    x = (channels_last(x, x.dim() - 2) if last else x).to(device).requires_grad_()
    reached, gradients = set(), []
    for name in kernels(device, "skeleton"):
        with _kernels.recording() as labels:
            with _kernels.choosing(name):
                y = morphology.soft_skeleton(x, iterations, spatial_dims=x.dim() - 2)
            with _kernels.choosing(name.replace(".", "_backward.")):
                gradients += torch.autograd.grad(y, x, grad.to(device))
        assert_same_bits(y + 0, expected + 0)
        if x.isfinite().all():
            assert_near(gradients[-1], slope)
        reached |= {label.partition("/")[0] for label in labels}
    torch.testing.assert_close(gradients[0], gradients[-1], equal_nan=True)
    return reached


def test_drawn_skeletons(device, request, rng):
    reached = set()
    for seed in range(max(EXAMPLES // 5, 20)):
        sizes = [rng.randint(1, most) for most in rng.choice([[70], [12, 21], [6, 7, 11]])]
        shape, dtype = (rng.randint(1, 2), rng.randint(1, 3), *sizes), rng.choice(FLOATS[::3])
        x = torch.rand(shape, dtype=dtype)
        x = [
            x,
            (x * 5).floor() / 4,
            (x > 0.2).to(dtype),
            3 * x,
            awkward(shape, dtype, rng.randrange(12)),
        ]
        iterations = rng.choice([0, 1, 2, 3, 5])
        reached |= check_skeleton(device, x[seed % 5], iterations, rng.random() < 0.5)
    assert reached >= reachable(request, kernels(device, "skeleton", "skeleton_backward"))


@pytest.mark.parametrize(
    ("shape", "iterations"),
    [((1, 1, 40, 33, 38), 4), ((1, 1, 6, 3, 2800), 1), ((3, 7, 61, 90), 1), ((1, 1, 50_000), 2)],
    ids=["volume", "wide slices", "groups", "signal"],
)
def test_skeletons_on_several_threads(instruction_set, shape, iterations):
    x, grad = torch.rand(2, *shape)
    torch.set_num_threads(3)
    with _kernels.choosing("skeleton_backward.reference"):
        expected = ops.skeleton_backward(grad, x, len(shape) - 2, True, iterations)
    with _kernels.choosing("skeleton.reference"):
        values = ops.skeleton(x, len(shape) - 2, True, iterations)
    gradients = []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        assert_same_bits(ops.skeleton(x, len(shape) - 2, True, iterations), values)
        gradients.append(ops.skeleton_backward(grad, x, len(shape) - 2, True, iterations))
    assert_same_bits(*gradients)
    assert_near(gradients[0], expected)


@pytest.mark.parametrize("device", [*EMULATED[:2], *GPU], indirect=True)
@pytest.mark.parametrize(
    ("shape", "iterations", "last"),
    [((1, 1, 117, 66), 6, False), ((1, 2, 30, 70), 14, True), ((1, 1, 19, 4, 5), 2, False)],
    ids=["tiles", "three launches", "runs of slices"],
)
def test_the_skeletons_parts_on_a_gpu_meet(device, shape, iterations, last):
    """On ramps a value travels as far as it can, and noise gives every level ridges."""
    ramps = [(torch.arange(n) % 29 - 14).abs() / 14 for n in shape[-2:]]
    x = (ramps[0][:, None] + ramps[1] + 0.3 * torch.rand(shape)) / 2.3
    reached = check_skeleton(device, x, iterations, last)
    assert ("skeleton_backward.tiles" in reached) == (len(shape) == 4)


def test_a_nan_in_a_late_plane_is_not_lost(instruction_set):
    x = torch.rand(9, 1, 70, 70)
    x[-1, 0, 5, 5] = math.nan
    check_skeleton(instruction_set, x, 0)


def test_iterations_past_a_flat_plane_change_nothing(device):
    x = torch.rand(1, 2, 3, 4)
    check_skeleton(device, x, 12)
    endless = morphology.soft_skeleton(x.to(device), 2**31 - 1)
    assert_same_bits(endless, reference.skeleton(x, 12))


def test_wild_codes_count_for_no_tap(device):
    values = torch.randint(-5, 5, (3, 200)).float()
    for taps, code in [
        (5, torch.randint(256, (3, 200), dtype=torch.uint8)),
        (301, torch.randint(-400, 400, (3, 200), dtype=torch.int32) * 3),
    ]:
        windows = [200, 200, taps, 1, 1, taps // 2, taps // 2]
        sums = ops.morph_tap_sums(values.to(device), code.to(device), windows, False, "")
        entries = code.long().where((code >= 0) & (code < taps), -1).flatten()
        assert torch.equal(sums.cpu().double(), reference.sums_at(values.flatten(), entries, taps))


def test_raw_ops_refuse_or_are_right(device):
    """A sound call, with any origin and strides, and most often with one argument spoiled."""
    rng, outcomes = random.Random(0), set()
    tensors = [torch.ones(s, dtype=t) for s in [(), (0,), (3,), (3, 2), (2, 5, 7)] for t in FLOATS]
    tensors += [tensor.to(t) for tensor in tensors[::4] for t in (torch.bool, torch.int64)]
    tensors = [tensor.to(device) for tensor in tensors]
    numbers = [-(2**63), -1, 0, 1, 2, 4, 2**31 - 1, 2**40, 2**63 - 1]
    for _ in range(3 * EXAMPLES):
        x = torch.randn(7, 2, 10, device=device)[..., ::2].permute(1, 2, 0)
        footprint, weight = torch.rand(2, 3, device=device).t() < 0.6, torch.randn(3, 2).to(device)
        top, left = rng.randint(0, 2), rng.randint(0, 1)
        windows = [5, 5, 3, 1, 1, top, 2 - top, 7, 7, 2, 1, 1, left, 1 - left]
        code, last = torch.randint(256, x.shape, dtype=torch.uint8).to(device), rng.random() < 0.5
        op, arguments = rng.choice(
            [
                (ops.morph, [x, footprint, weight, windows, last, False, ""]),
                (ops.morph_values, [x, footprint, None, windows, last, True, "circular"]),
                (ops.morph_tap_sums, [x, code, windows, last, "zeros"]),
                (ops.skeleton, [x, 2, last, 3]),
                (ops.skeleton_backward, [x, x, 2, last, 3]),
            ]
        )
        at = rng.randrange(len(arguments))
        if sound := isinstance(arguments[at], bool):
            pass
        elif isinstance(arguments[at], list):
            windows[rng.randrange(14)] = rng.choice(numbers)
        else:
            choices = {int: numbers, str: ["wrap", "reflect"]}.get(type(arguments[at]), tensors)
            arguments[at] = rng.choice(choices)
        try:
            result = op(*arguments)
        except RuntimeError as error:
            assert not sound
            outcomes.add(str(error).partition(":")[0])
            continue
        outcomes.add("served")
        if sound and op is ops.morph:
            padded = torch.nn.functional.pad(x, [left, 1 - left, top, 2 - top], value=-math.inf)
            taps = padded.unfold(1, 3, 1).unfold(2, 2, 1) + weight.where(footprint, -math.inf)
            assert_same_bits(result[0], taps.amax((-2, -1)))
    assert outcomes == {"served", "poolgrad"}
