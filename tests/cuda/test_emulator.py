"""The emulator finds the faults that it is trusted to find, and runs a real model's pools."""

import copy
import ctypes

import pytest
import torch
import torch.nn.functional as F
from support import emulator

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _selftest

pytestmark = pytest.mark.emulator

X = torch.arange(260, dtype=torch.int32)
RIGHT = [*range(4, 256, 4), 252]
# The kernels that resize, after those that fill their tables.
RESIZES = ["TabulateStrips", "TabulateIntervals", "BestClass", "Above", "AcrossThenDown"]
RESIZES += ["DownThenAcross", "CellLosses", "CellSlopes"]
RESIZES += [f"SumSlopes<(resize::PerClass){kind}>" for kind in range(3)]


def run_faulty(fault, mode="forward", counting=False):
    emulator.library().configure(mode == "reverse", False, counting)
    y = torch.zeros(64, dtype=torch.int32)
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (X, y)]
    return emulator.library().run_faulty(fault.encode(), *pointers).decode(), y.tolist()


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("early return", "not all threads reach the barrier"),
        ("two barriers", "not all threads reach the barrier"),
        ("lone shuffle", "not all threads reach the shuffle"),
        ("misaligned", "a misaligned access of 16 bytes"),
    ],
)
def test_a_kernel_that_would_hang_or_trap_is_an_error(fault, complaint):
    assert complaint in run_faulty(fault)[0]
    assert run_faulty("none") == ("", RIGHT)


def test_a_missing_barrier_shows_in_one_order_of_threads():
    assert run_faulty("no barrier", "reverse") == ("", RIGHT)
    assert run_faulty("no barrier", "forward")[1] != RIGHT


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_copy_arrives_only_when_it_is_awaited(mode):
    assert run_faulty("late await", mode)[1] != RIGHT


def test_sectors_are_counted_for_each_request():
    """Two warps each fetch 512 bytes in a row, and store 128."""
    run_faulty("none", counting=True)
    assert emulator.launches()[-1][1:] == (2 * (16 + 4), 2 * (512 + 128))
    y = torch.zeros(65, dtype=torch.int32)[1:]  # Each store now straddles one more sector.
    emulator.library().run_faulty(
        b"none", ctypes.c_void_p(X.data_ptr()), ctypes.c_void_p(y.data_ptr())
    )
    assert emulator.launches()[-1][1:] == (2 * (16 + 5), 2 * (512 + 128))


@pytest.mark.parametrize("device", ["emulator-reverse"], indirect=True)
def test_the_self_test_reaches_every_family(device):
    for case in _selftest.CASES:
        case.results(device)
    launched = " ".join(launch.kernel for launch in emulator.launches())
    general = ["SelectAny", "ScatterAny", "ResampleAny", "Follow", "ScatterSorted", "PlaneMeans"]
    general += ["ScatterColumns", "CountInMasks", "JoinChords<float"]
    general += [f"TileMedians<{shape}>" for shape in ("3,1", "5,1", "7,1", "3,3")]
    general += ["FlatMorphTile", "WeightedMorphTile", "TileAdjoints", "SkeletonAdjoint"]
    general += ["PlaceEntries", "FindOffsets", "FillFromWinners", "InputGradient<Half,8>"]
    general += ["SearchOutwards", "LowerEnvelopes", "CountVotes", "SortBallots"]
    assert not [name for name in [*emulator.TUNED, *RESIZES, *general] if name not in launched]
    # Weighted pools, three kinds of moments and their gradient; each on slices, and through them.
    assert len({name for name in launched.split() if "weighted::March<" in name}) == 10


@pytest.mark.parametrize("device", ["emulator-forward"], indirect=True)
@pytest.mark.parametrize("layout", ["OnTiles", "OnChannels"])
def test_a_resnet_step_with_a_gradient_penalty_runs_on_the_tuned_kernels(device, layout):
    format = torch.contiguous_format if layout == "OnTiles" else torch.channels_last
    original = pytest.importorskip("torchvision").models.resnet18().to(memory_format=format)
    converted = poolgrad.convert(copy.deepcopy(original))
    x = torch.randn(4, 3, 64, 64).contiguous(memory_format=format).requires_grad_()
    for model in (original, converted):
        loss = torch.nn.functional.cross_entropy(model(x), torch.arange(4))
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        (loss + slope.square().sum()).backward()

    kernels = [launch.kernel for launch in emulator.launches()]
    assert all(map(emulator.is_tuned, kernels))
    for body in ("SelectPatch", "ScatterPatch", "GatherWindow"):
        assert any(f"{layout}<{body}" in kernel for kernel in kernels)
    for ours, theirs in zip(converted.parameters(), original.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()


@pytest.mark.parametrize("device", ["emulator-reverse"], indirect=True)
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_an_installed_segmentation_step_runs_on_the_tuned_kernels(device, format):
    """A ResNet-18, then ASPP, a decoder's resize, and the loss."""
    models = pytest.importorskip("torchvision").models
    resnet = models.resnet18()
    backbone = torch.nn.Sequential(*list(resnet.children())[:-2])
    aspp = models.segmentation.deeplabv3.ASPP(512, [2], 32)
    head = torch.nn.Conv2d(32, 21, 1)
    model = torch.nn.Sequential(backbone, aspp, head).to(memory_format=format).eval()
    x = torch.randn(2, 3, 130, 160).contiguous(memory_format=format)
    target = torch.randint(-1, 21, (2, 130, 160))

    def gradients(loss):
        scores = F.interpolate(model(x), (17, 20), mode="bilinear")
        return torch.autograd.grad(loss(scores), model.parameters())

    answers = gradients(
        lambda s: F.cross_entropy(
            F.interpolate(s, (130, 160), mode="bilinear"), target, ignore_index=-1
        )
    )
    with poolgrad.install():
        results = gradients(
            lambda s: P.interpolate_cross_entropy(s, target, "bilinear", ignore_index=-1)
        )

    kernels = [launch.kernel for launch in emulator.launches()]
    assert all(emulator.is_tuned(k) or any(name in k for name in RESIZES) for k in kernels)
    for name in ("SelectPatch", "ReducePlanes", "AcrossThenDown", "DownThenAcross", "SumSlopes"):
        assert any(name in kernel for kernel in kernels)
    for ours, theirs in zip(results, answers, strict=True):
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm()
