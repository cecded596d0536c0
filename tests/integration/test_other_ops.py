"""install() serves reductions over channels and torchvision's region ops, with their results."""

import pytest
import torch
from support.libraries import check, raises, with_holes, with_ties
from support.routes import as_if_on_cuda, our_ops
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import poolgrad
from poolgrad._core import _kernels
from poolgrad._integration import _scope


@pytest.fixture
def ops():
    return pytest.importorskip("torchvision").ops


@pytest.fixture
def maps():
    return torch.randn(2, 52, 13, 19, requires_grad=True)


# Inside, across the border, far outside, inverted, and of an image whose number is not whole.
BOXES = torch.tensor(
    [[0, 1, 2, 9.5, 8], [1, -4, 3, 30, 20], [0, 90, 90, 99, 99], [1, 9, 7, 8, 6], [1.5, 0, 0, 5, 5]]
)


@pytest.mark.core
@pytest.mark.parametrize("reduce", [torch.argmax, torch.max])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "dim", "keepdim"),
    [((2, 35, 31, 33), 1, False), ((70, 31, 33), -3, True), ((2, 3, 11, 2, 1, 501), 2, False)],
)
def test_the_first_maximum_or_nan_over_channels_wins(reduce, dtype, shape, dim, keepdim):
    x = with_holes(with_ties(*shape, levels=30).to(dtype))
    x.select(dim, 4).mT[..., 0, :] = torch.nan
    check(reduce, x.requires_grad_(), dim, keepdim, patches=False, tolerance=0)
    with poolgrad.install(), torch.inference_mode(), _kernels.recording() as kernels:
        reduce(x, dim)
    assert kernels


@pytest.mark.core
@pytest.mark.filterwarnings("error")
def test_other_reductions_stay_with_torch():
    x = torch.randn(2, 35, 31, 33)
    last = x.contiguous(memory_format=torch.channels_last)
    for input, dim in [(x, 3), (x, None), (x[:, :9], 1), (x.double(), 1), (last, 1)]:
        check(torch.argmax, input, dim, patches=False, served=False)
    raises(torch.argmax, x, 4, patches=False)
    assert not our_ops(lambda: x.argmax(1))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_roi_align(ops, maps, aligned, ratio, layout):
    x = maps.contiguous(memory_format=layout)
    check(ops.roi_align, x, BOXES, (3, 2), 0.5, ratio, aligned, patches=False)
    check(ops.roi_align, x, BOXES[:0], 1, patches=False, served=None)


@pytest.mark.parametrize("width", [1, 16, 17])
def test_roi_pool_gives_torchvisions_positions_and_skips_nan(ops, width):
    x = with_ties(2, 52, 13, width)
    odd = with_holes(x)
    odd[0, 1], odd[1, 2] = -torch.inf, torch.nan
    for input in (x, odd):
        arguments = (input.requires_grad_(), BOXES, 0.7, 3, 2)
        check(torch.ops.torchvision.roi_pool, *arguments, patches=False, tolerance=0)


@pytest.mark.parametrize("spread", [0, 3])
@pytest.mark.parametrize("masked", [False, True])
def test_deform_conv2d(ops, spread, masked):
    """Offsets start at zero, where the samples lie on pixels and on the border."""
    shapes = [(2, 32, 14, 45), (2, 36, 14, 22), (4, 16, 3, 3), (4,), (2, 18, 14, 22)]
    x, offset, weight, bias, mask = [torch.randn(shape) for shape in shapes]
    tensors = [t.requires_grad_() for t in (x, offset * spread, weight, bias)]
    arguments = (*tensors, (1, 2), 1, (1, 2), mask.requires_grad_() if masked else None)
    check(ops.deform_conv2d, *arguments, patches=False, served=None)
    with poolgrad.install():
        calls = poolgrad.explain(ops.deform_conv2d, *arguments)
    assert {call.name for call in calls} == {"deform_conv2d"}
    assert [(call.backward, {k.partition(".")[0] for k in call.kernels}) for call in calls] == [
        (False, {"deform_shares", "deform_sample"}),
        (True, {"deform_sample", "deform_spread", "deform_dots"}),
        (True, {"deform_shares_backward"}),
    ]
    raises(ops.deform_conv2d, x, offset[..., 1:], *arguments[2:], patches=False)


def test_what_torchvision_refuses_rounds_or_does_as_fast_stays_with_it(ops, maps):
    raises(ops.roi_align, maps, BOXES.double(), 2, patches=False)
    raises(ops.roi_pool, maps, BOXES.long(), 2, patches=False)
    check(ops.roi_align, maps.half(), BOXES.half(), 2, patches=False, served=False)
    check(ops.roi_align, maps, BOXES.clone().requires_grad_(), 2, patches=False, served=False)
    check(ops.roi_pool, maps[:, :3], BOXES, 2, patches=False, served=False)
    with torch.autocast("cpu"):
        check(ops.roi_align, maps.bfloat16(), BOXES, 2, patches=False)


def test_a_corner_that_is_not_a_number_spoils_only_its_own_box(ops, maps):
    boxes = BOXES.clone()
    boxes[0, 3], boxes[1, 2] = torch.nan, torch.inf
    with poolgrad.install():
        got = ops.roi_align(maps, boxes, 2, sampling_ratio=2)
    torch.testing.assert_close(got[2:], ops.roi_align(maps, BOXES[2:], 2, sampling_ratio=2))


def test_a_gpu_is_served_in_deterministic_mode_only(ops, maps):
    expected = ops.roi_align(maps, [BOXES[:1, 1:], BOXES[1:2, 1:]], 3, 0.5)
    with poolgrad.install(), as_if_on_cuda():
        assert not our_ops(lambda: ops.roi_align(maps, BOXES, 3))
        torch.use_deterministic_algorithms(True)
        try:
            got = ops.roi_align(maps, [BOXES[:1, 1:], BOXES[1:2, 1:]], 3, 0.5)
            assert our_ops(lambda: ops.roi_align(maps, BOXES, 3)) == {"roi_align": 1}
            assert our_ops(lambda: ops.roi_pool(maps, BOXES, 3)) == {"roi_pool": 1}
        finally:
            torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(got, expected)


def test_a_checkpoint_outlasts_the_installation(ops, maps):
    def pooled(x):
        return ops.roi_pool(x.sin(), BOXES, 2).square().sum()

    with poolgrad.install():
        loss = checkpoint(pooled, maps, use_reentrant=False)
    torch.testing.assert_close(*[torch.autograd.grad(y, maps) for y in (loss, pooled(maps))])


def test_records_stay_stock_and_compiled_graphs_are_served(ops, maps):
    def record():
        def pooled(x, boxes):
            return ops.roi_align(x, boxes, 2) + ops.roi_pool(x, boxes, 2)

        return make_fx(pooled, tracing_mode="fake")(maps, BOXES)

    expected = record()
    with poolgrad.install():
        assert record().code == expected.code
        with _scope.compiling():
            graph = record()
    assert graph.code.count("poolgrad.roi_") == 2
    torch.testing.assert_close(graph(maps, BOXES), expected(maps, BOXES))


def test_explain_and_compare_see_them(ops, maps):
    def step(x, *, scores):
        return ops.roi_align(x, BOXES, 2), scores.argmax(1)

    scores = torch.randn(1, 70, 31, 33)
    names = [("roi_align", False), ("argmax", False), ("roi_align", True)]
    calls = poolgrad.explain(step, maps, scores=scores)
    assert [(call.name, call.backward) for call in calls] == names
    assert all("only install() routes it" in call.reason for call in calls[:2])
    with poolgrad.install():
        calls = poolgrad.explain(step, maps, scores=scores)
    assert [(call.name, call.backward) for call in calls if call.kernels] == names

    report = poolgrad.compare(step, maps, scores=scores, seconds=0)
    assert [layer.name for layer in report.layers] == ["(roi_align)", "(argmax)"]
    assert 0 < report.step.difference < 1e-4
