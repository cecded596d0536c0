"""Nearest resizing reads the very cells that torch's kernel for the same call does."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import poolgrad.functional as P

MODES = ["nearest", "nearest-exact"]
# Pairs of sizes on which torch's kernels disagree with each other, or with exact arithmetic.
AWKWARD = [(2, 41), (2, 47), (4, 82), (2, 166), (6, 141), (26, 22), (14, 46), (2, 98), (39, 33)]

fused = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() == "DEFAULT", reason="torch rounds without FMA here"
)


def numbered(channels, sizes, dtype, layout):
    """Each cell holds its number, which is small enough for any dtype."""
    cells = torch.arange(math.prod(sizes)).view(1, *sizes, 1) % 251
    wide = cells.expand(1, *sizes, channels + (layout == "gaps")).to(dtype).contiguous()
    image = wide[..., :channels].movedim(-1, 1)
    return image.contiguous() if layout == "first" else image


@fused
@pytest.mark.core
def test_nearest_exact_of_two_cells_to_41():
    x = torch.tensor([[[0.0, 1]]], requires_grad=True)
    y = P.interpolate(x, 41, mode="nearest-exact")
    assert y.flatten().tolist() == [0] * 20 + [1] * 21
    assert torch.autograd.grad(y.sum(), x)[0].flatten().tolist() == [20, 21]


@fused
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_every_small_pair_of_sizes(mode, dtype):
    for n in range(1, 31):
        x = numbered(1, [n], dtype, "first")
        for m in range(1, 150):
            assert torch.equal(*(f.interpolate(x, m, mode=mode) for f in (P, F))), (n, m)


@fused
@pytest.mark.parametrize("layout", ["first", "last", "gaps"])
@pytest.mark.parametrize("mode", MODES)
def test_every_rank_dtype_and_layout(instruction_set, mode, layout):
    dtypes = [torch.float32, torch.float64, torch.bfloat16]
    calls = [(n, {"size": m}) for n, m in AWKWARD]
    calls += [(n, {"scale_factor": s}) for n, s in [(10, 2.05), (10, 1.05), (30, 0.7), (2, 20.5)]]
    for (n, options), dtype, channels in itertools.product(calls, dtypes, (3, 4)):
        ((name, value),) = options.items()
        # The other axes keep their size, which makes the image small or large.
        for others in ([], [2], [130], [2, 2]):
            x = numbered(channels, [*others, n], dtype, layout)
            kept = others if name == "size" else [1.0] * len(others)
            ours, theirs = (f.interpolate(x, mode=mode, **{name: [*kept, value]}) for f in (P, F))
            assert torch.equal(ours, theirs), (n, options, dtype, channels, others)


@fused
def test_a_signal_too_long_for_halves_in_float32():
    x = torch.arange(2.0**23 + 5000)[None, None]
    assert torch.equal(*(f.interpolate(x, 77777, mode="nearest-exact") for f in (P, F)))


@fused
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_labels_get_the_cells_that_their_image_gets(mode, dtype):
    for layout, sizes in itertools.product(["first", "last"], [[2], [3, 2], [130, 2], [2, 3, 2]]):
        labels = numbered(4, sizes, dtype, layout)
        for options in ({"size": [*sizes[:-1], 41]}, {"scale_factor": 2.05}):
            ours = P.interpolate(labels, mode=mode, **options)
            assert torch.equal(ours, F.interpolate(labels.float(), mode=mode, **options).to(dtype))
            assert (ours.movedim(1, -1) if layout == "last" else ours).is_contiguous()


@pytest.mark.core
def test_labels_keep_every_bit():
    labels = torch.tensor([[[2**62 + 1, -(2**53) - 1]]])
    assert torch.equal(P.interpolate(labels, scale_factor=2), labels.repeat_interleave(2, -1))
    with pytest.raises(NotImplementedError, match="needs an input of 3 or 4 or 5 axes"):
        P.interpolate(labels[0], 4)
