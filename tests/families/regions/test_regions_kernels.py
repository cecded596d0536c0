"""Each kernel of the regions family against the form in torch's ops, and its raw ops.

tests/families/regions/test_regions_torchvision.py holds both to torchvision's results.
"""

import math
import os
import random
from functools import partial

import pytest
import torch
from families.regions.helpers import KERNELS, random_boxes, step
from support import (
    FLOATS,
    INTEGERS,
    assert_near,
    assert_same_bits,
    awkward,
    channels_last,
    is_served,
)

import poolgrad.functional as P
from poolgrad._core import _kernels
from poolgrad._families.regions import _portable as _regions_portable

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad
EXAMPLES = int(os.environ.get("POOLGRAD_EXAMPLES", 100))


def wide(dtype):
    return torch.promote_types(dtype, torch.float32)


def forcing_each(device, ops_named, call):
    """Gives the results with each kernel of some ops forced, and the kernels that ran."""
    results, reached = [], set()
    for name in _kernels.names(device.type == "cuda"):
        if name.partition(".")[0] in ops_named:
            with _kernels.choosing(name), _kernels.recording() as labels:
                results.append(call())
            reached |= {label.partition("/")[0] for label in labels}
    return results, reached


def check(device, shape, count, bins, dtype, last, seed):
    rng = random.Random(seed)
    scale, sampling = rng.choice([1.0, 0.25, 0.3]), (rng.choice([0, 0, 1, 2, 5]), seed % 3 == 0)
    boxes = random_boxes(count, shape, wide(dtype), scale)
    # Whole numbers add up exactly. A gradient comes in any layout.
    grad = torch.randint(-4, 5, (count, shape[1], *bins)).to(dtype)
    grad = rng.choice([grad, channels_last(grad, 2), grad[:, :1].expand_as(grad)])
    grad = grad.mT.contiguous().mT if seed % 5 == 4 else grad
    reached = set()
    for x, names, ours, portable, settings, compare in [
        (
            torch.randn(shape).to(dtype),
            ("roi_align", "roi_align_transposed"),
            P.roi_align,
            _regions_portable.align,
            (bins, scale, *sampling),
            assert_near,
        ),
        (
            awkward(shape, dtype, seed),
            ("roi_pool", "roi_scatter", "roi_gather"),
            P.roi_pool,
            _regions_portable.pool,
            (bins, scale),
            assert_same_bits,
        ),
    ]:

        def call(function, boxes, x, settings=settings):
            return function(x, boxes, *settings)

        answers = step(partial(call, portable, boxes), x, grad)
        x = (channels_last(x, 2) if last else x).to(device)
        run = partial(step, partial(call, ours, boxes.to(device)), x, grad)
        results, ran = forcing_each(device, names, run)
        reached |= ran
        for orders in results:
            for result, answer in zip(orders, answers, strict=True):
                compare(result, answer)
    return reached


def test_each_kernel_gives_the_results_of_torchs_ops(device, request):
    reached = set()
    for seed in range(max(EXAMPLES // 4, 24)):
        rng = random.Random(seed)
        channels = [1, 3, 8, 11, 16, 21, 37][seed % 7]
        shape = (rng.randint(1, 3), channels, rng.randint(1, 13), rng.randint(1, 21))
        bins = [rng.randint(1, 4), rng.randint(1, 5)]
        count, last = rng.choice([1, 6, 6, 35]), seed // 4 % 2 == 1
        reached |= check(device, shape, count, bins, FLOATS[seed % 4], last, seed)
    names = {name for name in _kernels.names(device.type == "cuda") if name.startswith("roi_")}
    beyond_32_bits = "emulator-wide" in request.node.name
    assert reached == {name for name in names if not (beyond_32_bits and name.endswith(".lists"))}
    assert names <= set(KERNELS)


@pytest.mark.parametrize(
    ("shape", "count", "bins", "dtype"),
    [
        ((2, 8, 5, 7), 140, (2, 2), torch.bfloat16),  # more boxes than a pack has bits
        ((2, 268, 3, 7), 3, (2, 3), torch.float32),  # more channels than a warp takes
        ((1, 67, 9, 8), 2, (5, 13), torch.float16),  # more bins and channels than a tile holds
    ],
)
@pytest.mark.parametrize("last", [False, True])
def test_lists_of_taps_span_several_blocks(device, shape, count, bins, dtype, last):
    x, boxes = torch.randn(shape).to(dtype), random_boxes(count, shape)
    grad = torch.randn(count, shape[1], *bins)
    answers = step(lambda x: _regions_portable.align(x, boxes, bins, 1.0, 0, False), x, grad)
    x = (channels_last(x, 2) if last else x).to(device)
    results = step(lambda x: P.roi_align(x, boxes.to(device), bins), x, grad)
    for result, answer in zip(results, answers, strict=True):
        assert_near(result, answer)


@pytest.mark.parametrize(
    ("shape", "last"),
    [((1, 5, 30, 700), False), ((1, 1, 70, 2000), False), ((1, 290, 9, 120), True)],
)
def test_strips_and_blocks_meet(instruction_set, shape, last):
    boxes = random_boxes(12, shape)
    x, grad = torch.randn(shape), torch.randn(12, shape[1], 3, 4)
    x = channels_last(x, 2) if last else x
    for function, names in [
        (partial(P.roi_align, sampling_ratio=2), ("roi_align", "roi_align_transposed")),
        (P.roi_pool, ("roi_pool", "roi_scatter")),
    ]:
        function = partial(function, boxes=boxes, output_size=(3, 4))
        results = forcing_each(instruction_set, names, partial(step, function, x, grad))[0]
        # The adjoint's identity, for a weight on each row.
        probe = torch.rand(shape[2], 1) * x if function.func is P.roi_align else x
        expected = (grad * function(probe)).double().sum((0, 2, 3))
        for y, dx, _ in results:
            assert_near(y, results[0][0])
            by_channel = (dx * probe).double().sum((0, 2, 3))
            torch.testing.assert_close(by_channel, expected, rtol=0, atol=1e-4)


def test_a_ramp_is_sampled_at_the_centres_of_its_bins(device):
    x = (10 * torch.arange(8.0)[:, None] + torch.arange(8.0)).expand(1, 4, 8, 8).to(device)
    box = torch.tensor([[0.0, 1, 2, 7, 6]], device=device)
    expected = torch.tensor([[32.0, 34, 36], [52, 54, 56]], device=device).expand(1, 4, 2, 3)
    for ratio in (0, 1, 2):
        assert torch.equal(P.roi_align(x, box, (2, 3), 1.0, ratio), expected)
        assert torch.equal(P.roi_align(x, box, (2, 3), 1.0, ratio, True), expected - 5.5)
    assert P.roi_pool(x, box, (2, 3))[0, 0].tolist() == [[43, 45, 47], [63, 65, 67]]


def test_a_cell_of_no_weight_is_not_read(device):
    x = torch.full((1, 4, 3, 3), math.nan, device=device)
    x[..., 1, 1] = math.inf
    boxes = torch.tensor([[0.0, 1, 1, 2, 2], [0, 9, 9, 12, 12]], device=device)
    assert P.roi_align(x, boxes, 1, aligned=True)[:, 0].flatten().tolist() == [math.inf, 0]


@pytest.mark.parametrize("reach", [2.0**10, 2.0**29])
def test_a_box_far_larger_than_the_map_costs_what_the_map_costs(device, reach):
    x = torch.ones(1, 4, 6, 6, dtype=torch.float64, device=device)
    box = torch.tensor([[0, -reach, -reach, reach, reach]], device=device)
    # A sample at each half from -0.5 to 5.5 reads a 1.
    for function in (
        P.roi_align,
        partial(_regions_portable.align, scale=1.0, ratio=0, aligned=False),
    ):
        y, dx, _ = step(lambda x, f=function: f(x, box.double(), [1, 1]), x, torch.ones(1, 4, 1, 1))
        assert (y * (2 * reach) ** 2).flatten().tolist() == [49] * 4
        assert dx.sum() == y.sum()
    y, dx, _ = step(lambda x: P.roi_pool(x, box, 3), x.float())
    assert y.sum() == dx.sum() == 4
    y, dx, _ = step(lambda x: P.roi_align(x, box, 3), x.float(), torch.ones(1, 4, 3, 3))
    torch.testing.assert_close(y.sum(), dx.sum(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("last", [False, True])
def test_threads_change_no_bit_where_boxes_overlap(instruction_set, dtype, last):
    x = torch.randn(1, 20, 30, 40, dtype=dtype)
    x, boxes = channels_last(x, 2) if last else x, random_boxes(60, x.shape)
    for function in (P.roi_align, P.roi_pool):
        results = []
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(step(lambda x, f=function: f(x, boxes, 5), x))
        for other in results[1:]:
            for a, b in zip(other, results[0], strict=True):
                assert_same_bits(a, b)


@pytest.mark.parametrize("last", [False, True])
def test_a_code_outside_its_bin_counts_as_none(device, last):
    x, values = torch.randn(1, 9, 4, 4, device=device), torch.ones(1, 9, 1, 1, device=device)
    box, settings = x.new_tensor([[0, 1, 1, 2, 2]]), ([1, 4, 4, 1, 1], last, 1.0)
    code = [6, 9, 0, 7, 13, 16, -1, -(2**31), 2**31 - 1]
    code = torch.tensor(code, dtype=torch.int32, device=device).view(1, 9, 1, 1)
    hits = torch.zeros_like(x)
    hits[0, 0, 1, 2] = hits[0, 1, 2, 1] = 1
    scatter = partial(ops.roi_scatter, values, box, code, *settings)
    for result in forcing_each(device, ["roi_scatter"], scatter)[0]:
        assert torch.equal(result, hits)
    assert torch.equal(ops.roi_gather(x, box, code, *settings), (x * hits).sum((2, 3), True))


def test_raw_ops_refuse_or_give_their_fakes_shape(device):
    """A valid call, with up to one argument spoilt. The sanitizers watch the memory."""
    if device.type == "cuda":
        pytest.skip("a bad box is a device-side assertion, which ends the context")
    wild = [math.nan, math.inf, -math.inf, -1, 0.5, 3, 1e-40, 2**30, -(2**30), 2**31, 1e38]
    verdicts = []
    for seed in range(3 * EXAMPLES):
        rng = random.Random(seed)
        shape = [
            rng.randint(1, 2),
            rng.choice([0, 1, 3, 9, 17]),
            rng.randint(1, 6),
            rng.randint(1, 9),
        ]
        bins, count = [rng.randint(1, 4), rng.randint(1, 4)], rng.choice([0, 1, 5, 5])
        dtype, binned = rng.choice(FLOATS), (count, shape[1], *bins)
        a = {
            "input": torch.randn(shape).to(dtype),
            "values": torch.randn(binned).to(dtype),
            "boxes": random_boxes(count, shape, wide(dtype)),
            "code": torch.randint(-9, 99, binned, dtype=torch.int32) * rng.choice([1, 2**24]),
            "sizes": [shape[0], *shape[2:], *bins],
            "channels_last": rng.random() < 0.5,
            "spatial_scale": 1.0,
            "sampling_ratio": rng.choice([-1, 0, 2, 7]),
            "aligned": rng.random() < 0.5,
        }
        name = rng.choice([*a, "corner", "corner", "corner"])
        if name == "corner":
            for _ in range(rng.randint(1, 2) if count else 0):
                a["boxes"][rng.randrange(count), rng.randrange(5)] = rng.choice(wild)
        elif isinstance(t := a[name], torch.Tensor):
            wrong = [
                t[None],
                t[..., :-1],
                t[:-1],
                t.to(rng.choice([*FLOATS, *INTEGERS, torch.bool])),
            ]
            a[name] = rng.choice([*wrong, t[..., :1].expand_as(t), t.mT.contiguous().mT, t.sum()])
        elif name == "sizes":
            at = rng.randrange(5)
            a[name][at] = rng.choice([-1, 0, 1, 9, 2**62, 2**31 if at else 2**63 - 1])
            a[name] = rng.choice([a[name]] * 3 + [a[name][:4], []])
        else:
            spoilt = {"spatial_scale": [0.0, *wild], "sampling_ratio": [-(2**63), 4097, 2**62]}
            a[name] = rng.choice(spoilt.get(name, [a[name]]))
        for op in ("align", "align_transposed", "pool", "gather", "scatter"):
            verdicts.append(is_served(getattr(ops, f"roi_{op}").default, a))
    assert min(verdicts.count(True), verdicts.count(False)) > EXAMPLES


def test_the_raw_deformable_convolution_refuses_or_stays_in_bounds():
    shapes = [(2, 3, 1, 2), (2, 1, 2, 2, 3), (2, 1, 1, 4, 3), (1, 2, 2, 1)]
    factors, wanted = [torch.ones(shape) for shape in shapes], [True] * 4
    indices = torch.ones(2, 1, 1, 3, dtype=torch.int64)
    # All four cells are inside, then one, then none.
    for index, total in [(7, 96), (0, 24), (-(2**63), 24), (30, 0), (2**63 - 1, 0)]:
        parts = ops.deform_partials(index * indices, *factors, wanted)
        assert [part.sum() for part in parts] == [total] * 4
    tensors = [indices, *factors]
    for at, t in enumerate(tensors):
        # The input's planes may have any size.
        longer = [torch.cat([t, t], axis) for axis in range(3 if at == 2 else t.dim())]
        for wrong in (t[None], t[0], t.sum(), t.half(), t.double(), t.to("meta"), *longer):
            with pytest.raises(RuntimeError, match=r"poolgrad: .* must"):
                ops.deform_partials(*tensors[:at], wrong, *tensors[at + 1 :], wanted)


def test_a_freed_storage_is_refused():
    for freed in range(3):
        tensors = [torch.ones(2, 3, 2, 2), torch.zeros(2, 5), torch.ones(2, 3, 2, 2).int()]
        tensors[freed].untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="storage must hold"):
            ops.roi_scatter(*tensors, [1, 4, 4, 2, 2], False, 1.0)
