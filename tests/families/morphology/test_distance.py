"""The distance transform, against SciPy and against its definition."""

import math
import random

import numpy as np
import pytest
import torch
from support import FLOATS, INTEGERS, channels_last, is_channels_last, is_served

from poolgrad._core import _kernels
from poolgrad._families.morphology._distance import _portable
from poolgrad.morphology import distance_transform

DTYPES = [*FLOATS, *INTEGERS, torch.bool, torch.uint16, torch.uint32, torch.uint64]


def naive(x, spacing):
    """From every element to every zero."""
    sizes = x.shape[-len(spacing) :]
    places = torch.ones(sizes).nonzero() * torch.tensor(spacing, dtype=torch.float64)
    apart = (places[:, None] - places).norm(dim=-1)
    zeros = x.double().reshape(-1, 1, len(places)) == 0
    return apart.where(zeros, math.inf).amin(-1).view(x.shape).float()


def assert_close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=4e-7, atol=0)


def each_kernel(device):
    for name in _kernels.names(device.type == "cuda"):
        if name.startswith("distance."):
            with _kernels.choosing(name):
                yield


@pytest.mark.kernels
@pytest.mark.forced
def test_each_kernel_on_drawn_masks(device):
    reached = set()
    for seed in range(2 * len(DTYPES)):
        rng, rank = random.Random(seed), seed % 3 + 1
        sizes = [rng.randint(1, n) for n in [[150], [19, 40], [10, 10, 5]][rank - 1]]
        shape = (*rng.choice([(1, 1), (2, 1), (1, 3)]), *sizes)
        spacing = [rng.choice([1, 1, 0.3, 2.5, 700]) for _ in sizes]
        share = rng.choice([0.003, 0.02, 0.2, 0.8])
        x = (torch.randint(1, 9, shape) * (torch.rand(shape) > share)).to(DTYPES[seed // 2])
        expected, last = naive(x, spacing), seed % 2 == 1
        assert_close(_portable(x.double(), spacing), expected)
        x = (channels_last(x, rank) if last else x).to(device)
        for _ in each_kernel(device):
            with _kernels.recording() as labels:
                y = distance_transform(x, spacing, spatial_dims=rank)
            assert_close(y, expected)
            assert is_channels_last(y, rank) if last else y.is_contiguous()
            reached.update(labels)
    assert reached


@pytest.mark.kernels
def test_zeros_of_either_sign_and_nothing_else(device):
    for dtype in FLOATS:
        tiny = torch.finfo(dtype).smallest_normal / 4
        x = torch.tensor([-0.0, math.nan, tiny, -math.inf, -1, 0], dtype=dtype, device=device)
        assert distance_transform(x).tolist() == [0, 1, 2, 2, 1, 0]
    for dtype in INTEGERS[1:]:
        x = torch.tensor([0, torch.iinfo(dtype).min], dtype=dtype, device=device)
        assert distance_transform(x).tolist() == [0, 1]
    planes = torch.tensor([1, 0], device=device).view(2, 1, 1, 1).expand(2, 1, 3, 4)
    assert distance_transform(planes).flatten().tolist() == [math.inf] * 12 + [0] * 12


@pytest.mark.parametrize("shape", [(300, 200), (1500, 9), (40, 50, 45), (100_000,)])
def test_scipys_values_to_the_last_bit(real_device, shape):
    scipys = pytest.importorskip("scipy.ndimage").distance_transform_edt
    torch.set_num_threads(2)
    for share in (0.001, 0.3):
        x, rank = torch.rand(shape) > share, len(shape)
        y = distance_transform(x.to(real_device), spatial_dims=rank)
        assert torch.equal(y.cpu(), torch.from_numpy(scipys(x)).float())
        spacing = np.array([2.5, 0.7, 0.9][:rank])
        y = distance_transform(x.to(real_device), spacing)
        assert_close(y, torch.from_numpy(scipys(x, spacing)).float())


def test_which_axes_are_spatial():
    x = torch.rand(2, 2, 3, 4, 5) > 0.2
    assert_close(distance_transform(x), naive(x, [1] * 3))
    assert_close(distance_transform(x[0], 0.5), naive(x[0], [0.5] * 2))
    assert_close(distance_transform(x, 2, spatial_dims=1), naive(x, [2]))
    assert_close(distance_transform(x.mT, torch.tensor([2.0, 3])), naive(x.mT, [2, 3]))
    assert distance_transform(x[:0]).shape == (0, 2, 3, 4, 5)
    assert distance_transform(torch.zeros(16, 16, 3), spatial_dims=2).sum() == 0


@pytest.mark.parametrize(
    ("shape", "options", "error", "words"),
    [
        ((3, 4, 5), {}, ValueError, "ambiguous.*spatial_dims=3"),
        ((2, 16, 16, 3), {}, ValueError, "channels-last"),
        ((16, 16, 3), {"spacing": (1, 1)}, ValueError, "channels-last"),
        ((4, 0), {}, RuntimeError, "not empty"),
        ((), {}, ValueError, "input must be"),
        ((4, 5), {"spacing": (1, 1, 1)}, ValueError, "must have the 3 spatial axes"),
        ((4, 5), {"spacing": ()}, ValueError, "1 to 3 axes"),
        ((4, 5), {"spacing": (1, 1), "spatial_dims": 1}, ValueError, "with spatial_dims=1"),
        ((4, 5), {"spacing": "1"}, TypeError, "spacing must be one number"),
        *[((4, 5), {"spacing": (1, s)}, ValueError, "positive") for s in (0, math.nan, 1e10)],
    ],
)
def test_bad_input(shape, options, error, words):
    with pytest.raises(error, match=f"distance_transform: .*{words}"):
        distance_transform(torch.ones(shape), **options)


def test_the_raw_op_refuses_what_it_cannot_do():
    op, x = torch.ops.poolgrad.distance.default, torch.ones(2, 3, 4)
    call = {"input": x, "spacing": [1.0, 2.0], "channels_last": True}
    assert is_served(op, call)
    for spacing in ([], [1.0] * 4, [0.0], [1.0, math.nan], [math.inf], [1.0, -1.0]):
        assert not is_served(op, call | {"spacing": spacing})
    for input in (x[0, 0], x[..., :0], x.cfloat(), x[0, :, :1].expand(3, 2**31)):
        assert not is_served(op, call | {"input": input})


class Model(torch.nn.Module):
    def forward(self, x):
        return x * distance_transform(x.relu(), (1.5, 1)).clamp(max=9)


def test_it_is_a_constant_to_every_transform():
    x = torch.randn(3, 2, 6, 7)
    weights = naive(x.relu(), [1.5, 1]).clamp(max=9)
    assert not distance_transform(x.clone().requires_grad_()).requires_grad
    assert_close(torch.func.vmap(torch.func.grad(lambda x: Model()(x).sum()), 1, 1)(x), weights)
    assert_close(torch.func.jvp(Model(), (x,), (torch.ones_like(x),))[1], weights)


@pytest.mark.extended
def test_it_compiles_exports_and_traces_for_any_size():
    x, other = torch.randn(2, 2, 6, 7), torch.randn(2, 2, 9, 5)
    sizes = {2: torch.export.Dim("h"), 3: torch.export.Dim("w")}
    for program in (
        torch.compile(Model(), backend="aot_eager", fullgraph=True, dynamic=True),
        torch.export.export(Model(), (x,), dynamic_shapes=(sizes,)).module(),
        torch.jit.trace(Model(), x),
        torch.fx.symbolic_trace(Model()),
    ):
        assert_close(program(other), Model()(other))
