"""The soft skeleton and the clDice loss, as users call them."""

import math
import pickle
from unittest import mock

import pytest
import torch
from families.morphology import helpers as reference
from support import assert_near, assert_same_bits, channels_last, reaching, saved_bytes
from support.operations import distinct

from poolgrad._core import _inputs
from poolgrad._families.morphology import _skeleton_ops
from poolgrad.losses import ClDiceLoss, cldice
from poolgrad.morphology import SoftSkeleton, soft_skeleton

X = torch.linspace(0, 500, 2 * 3 * 6 * 7).sin().view(2, 3, 6, 7).abs()
MASK = X.flip(-1) > 0.3


def assert_same_step(ours, theirs, *leaves):
    results = [function(*leaves) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    slope = torch.randn_like(results[0])
    torch.testing.assert_close(*[torch.autograd.grad(y, leaves, slope) for y in results])


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("shape", [(2, 3, 15, 21), (2, 2, 8, 9, 10)], ids=["2d", "3d"])
@pytest.mark.extended
def test_values_and_gradients_are_monais(real_device, shape):
    monai = pytest.importorskip("monai.losses.cldice")
    x, target = torch.rand(2, *shape, dtype=torch.float64, device=real_device).requires_grad_()
    for n in (0, 1, 4):
        assert_same_step(SoftSkeleton(n), lambda x, n=n: monai.soft_skel(x, n), x)
        for image in (x.float(), (x > 0.1).float()):
            assert torch.equal(soft_skeleton(image, n), monai.soft_skel(image, n))
    for options in (
        {"reduction": "mean"},
        {"reduction": "sum"},
        {"reduction": "none", "include_background": False},
    ):
        assert_same_step(
            ClDiceLoss(eps=1e-4, **options), monai.SoftclDiceLoss(**options), x, target
        )


@pytest.mark.core
def test_the_skeleton_of_a_bar_is_its_centre_line(real_device):
    bar, line = torch.zeros(2, 1, 1, 9, 12, device=real_device)
    bar[..., 2:7, :], line[..., 4, :] = 1, 1
    assert not soft_skeleton(bar, 1).any()
    assert torch.equal(soft_skeleton(bar.bool(), 2), line)
    assert cldice(bar, bar.bool()) == 0
    # The line lies in the bar, and the half covers 6 of the 12 cells of the bar's skeleton.
    line[..., 6:] = 0
    assert cldice(line, bar, smooth=0).item() == pytest.approx(1 - 2 * 0.5 / 1.5)


def test_the_loss_is_the_papers_over_the_whole_batch(real_device):
    def paper(input, target):
        skeletons = [reference.skeleton(x.cpu(), 2).to(x) for x in (input, target)]
        precision = ((skeletons[0] * target).sum() + 0.5) / (skeletons[0].sum() + 0.5)
        sensitivity = ((skeletons[1] * input).sum() + 0.5) / (skeletons[1].sum() + 0.5)
        return 1 - 2 * precision * sensitivity / (precision + sensitivity)

    pair = torch.rand(2, 3, 2, 7, 8, dtype=torch.float64, device=real_device).requires_grad_()
    assert_same_step(ClDiceLoss(2, 0.5), paper, *pair)


@pytest.mark.core
@pytest.mark.parametrize("kernels", [True, False], ids=["native", "portable"])
def test_the_loss_takes_only_probabilities(kernels):
    with mock.patch.object(_inputs, "has_kernels", return_value=kernels):
        for name, pair in (
            ("target", (X, 255 * MASK.byte())),
            ("input", (X.logit(0.01).requires_grad_(), MASK)),
            ("input", (X.index_fill(-1, torch.tensor(6), 1.001), MASK)),
            ("target", (X, -MASK.double() / 100)),
        ):
            with pytest.raises(RuntimeError, match=f"cldice: {name} must hold probabilities"):
                cldice(*pair)
        for rounded in (MASK * 1.000002 - 1e-6, MASK.bfloat16() * (1 + 2**-7)):
            assert cldice(X, rounded).item() == pytest.approx(cldice(X, MASK).item(), abs=0.01)
        assert cldice(X.where(MASK, math.nan), MASK).isnan()


@pytest.mark.emulator
@pytest.mark.parametrize("device", ["emulator-forward"], indirect=True)
@pytest.mark.parametrize("kernel", ["skeleton.levels", "skeleton.tiles"])
def test_the_cuda_kernels_assert_that_as_they_read(device, kernel):
    with reaching(kernel):
        assert cldice(X, MASK).isfinite()
        for row in range(X.size(-2)):
            with pytest.raises(Exception, match=r"input and target must hold probabilities.*255"):
                cldice(X, MASK.float().index_fill(-2, torch.tensor(row), 255))


@pytest.mark.extended
def test_the_compiled_loss_takes_both_layouts_and_checks_its_values():
    def loss(x):
        return cldice(x.sigmoid(), x)

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    for x in (X, channels_last(X, 2)):
        torch.testing.assert_close(compiled(x), loss(x))
    with pytest.raises(RuntimeError, match="target must hold probabilities"):
        compiled(2 * X)


def test_the_loss_does_not_depend_on_the_threads():
    x, target = torch.rand(2, 1, 1, 300, 400).requires_grad_()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        loss = cldice(x, target, 1)
        results.append([loss, *torch.autograd.grad(loss, x)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_are_worked_in_float32(real_device, dtype):
    x, mask = X.to(real_device, dtype), MASK.to(real_device)
    assert_same_bits(soft_skeleton(x, 2), soft_skeleton(x.float(), 2).to(dtype))
    loss = cldice(x.float(), mask)
    assert_same_bits(cldice(x, mask), loss.to(dtype))
    with torch.autocast(real_device.type, dtype):
        assert_same_bits(cldice(x, mask), loss)


def test_higher_derivatives_hold_on_a_mask():
    """There are ties, and ridges of exactly 1."""
    x = torch.tensor([0, 0.5, 1]).double()[torch.randint(3, (1, 2, 7, 8))].requires_grad_()
    results = []
    for function in (soft_skeleton, reference.skeleton):
        (slope,) = torch.autograd.grad(function(x, 2).square().sum(), x, create_graph=True)
        results.append([slope, *torch.autograd.grad(slope.square().sum(), x)])
    for ours, theirs in zip(*results, strict=True):
        assert_near(ours, theirs)


def test_only_the_input_is_saved():
    x = X.clone().requires_grad_()
    assert saved_bytes(lambda: soft_skeleton(x, 10)) == x.nbytes


@pytest.mark.core
@pytest.mark.extended
def test_opcheck(real_device):
    x = distinct((2, 2, 4, 5), real_device)
    torch.library.opcheck(_skeleton_ops.skeleton.overload, (x, 2, True, 1))
    torch.library.opcheck(_skeleton_ops.skeleton_backward.overload, (x.detach(), x, 1, False, 0))


def test_modules_pickle_and_trace():
    for module, inputs in ((SoftSkeleton(2), [X]), (ClDiceLoss(2, reduction="None"), [X, MASK])):
        assert "iterations=2" in repr(module)
        for copy in (pickle.loads(pickle.dumps(module)), torch.fx.symbolic_trace(module)):
            assert torch.equal(copy(*inputs), module(*inputs))


@pytest.mark.core
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: soft_skeleton(X[0, 0], 1), ValueError, r"input must be \(N, C, ...\)"),
        (lambda: soft_skeleton(X[:, :, :0], 1), RuntimeError, "axes that are not empty"),
        (lambda: soft_skeleton(X, -1), ValueError, "iterations must be from 0"),
        (lambda: soft_skeleton(X, 2.5), TypeError, "iterations must be made of ints"),
        (lambda: soft_skeleton(X.cfloat(), 1), NotImplementedError, "got torch.complex64"),
        (lambda: cldice(X, MASK[:, :1]), ValueError, r"target must have the input's shape"),
        (lambda: cldice(X, MASK.numpy()), TypeError, "target must be a Tensor"),
        (lambda: cldice(X, MASK.to("meta")), RuntimeError, "target must be on cpu"),
        (lambda: cldice(X, MASK, smooth=math.nan), ValueError, "smooth must be finite"),
        (lambda: ClDiceLoss(include_background=0), TypeError, "include_background must be a bool"),
        (lambda: cldice(X, MASK, eps="1"), TypeError, "eps must be a number"),
        (lambda: cldice(X, MASK, reduction="all"), ValueError, "must be one of 'batch'"),
        (lambda: cldice(X[:, :1], X[:, :1], include_background=False), ValueError, "2 channels"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
