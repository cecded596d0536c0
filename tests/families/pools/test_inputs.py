"""Inputs and arguments beyond floats and ints: masks, arrays of sizes, a learnt exponent."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import poolgrad.functional as P

pytestmark = pytest.mark.core

MASKS = [torch.bool, torch.uint16, torch.uint32]


def mask(dtype, device):
    most = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    return torch.randint(most + 1, (2, 3, 6, 7), device=device).to(dtype)


@pytest.mark.parametrize("dtype", MASKS, ids=str)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: P.max_pool2d(x, 2, 1, 1),
        lambda x: P.min_pool2d(x, 2, 1, "same", return_indices=True),
        lambda x: P.min_pool3d(x, (1, 1, 2)),
        lambda x: P.adaptive_max_pool2d(x, 4, return_indices=True),
        lambda x: P.reduce_window(x, "min", (1, 2, 1, 2)),
        lambda x: P.reduce_window(x, "max", (1, 2, 1, 1), init=0),
    ],
)
def test_the_extremes_of_a_mask_are_those_of_its_numbers(real_device, call, dtype):
    x = mask(dtype, real_device)
    ours, expected = call(x), call(x.double())
    if isinstance(ours, tuple):
        assert torch.equal(ours[1], expected[1])
        ours, expected = ours[0], expected[0]
    assert ours.dtype == dtype
    assert torch.equal(ours.double(), expected)


@pytest.mark.parametrize(("dtype", "most"), [(torch.bool, 1), (torch.uint16, 65535)], ids=str)
def test_a_window_beside_a_mask_gives_the_identity(dtype, most):
    x = torch.ones(1, 1, 1).to(dtype)
    assert P.max_pool1d(x, 1, 1, [(1, 0)]).long().flatten().tolist() == [0, 1]
    assert P.min_pool1d(x, 1, 1, [(1, 0)]).long().flatten().tolist() == [most, 1]


def test_a_mask_has_no_sum_but_takes_a_callable_and_chooses_winners():
    x = torch.tensor([False, True, False, False])
    assert P.reduce_window(x, torch.any, 2).tolist() == [True, True, False]
    assert P.select_and_scatter(x, torch.ones(3), "max", 2).tolist() == [0, 2, 1, 0]
    with pytest.raises(NotImplementedError, match=r"dtype; got torch\.bool"):
        P.reduce_window(x, "sum", 2)


@pytest.mark.parametrize(
    ("reduction", "expected"),
    [(torch.median, [2, 2, 4]), (torch.max, [5, 4, 4]), (torch.mode, [1, 1, 4])],
)
def test_a_reduction_with_indices_gives_its_values(reduction, expected):
    assert P.reduce_window(torch.tensor([5.0, 1, 2, 4, 4]), reduction, 3).tolist() == expected


def _unpool(x, sizes):
    return P.max_unpool2d(
        x[..., :2, :2], torch.arange(4).view(2, 2).expand(1, 2, 2, 2), 2, None, 0, sizes
    )


SIZED = {
    "adaptive average": lambda x, sizes: P.adaptive_avg_pool2d(x, sizes),
    "adaptive maximum": lambda x, sizes: P.adaptive_max_pool2d(x, sizes),
    "fractional": lambda x, s: P.fractional_max_pool2d(x, s, s, None, False, x[..., 0, :2]),
    "unpool": _unpool,
    "interpolate": lambda x, sizes: P.interpolate(x, sizes),
    "scale": lambda x, sizes: P.interpolate(x, None, sizes),
    "bytes": lambda x, sizes: P.interpolate((x * 255).byte(), sizes),
    "window": lambda x, sizes: P.max_pool2d(x, sizes, sizes, 1),
    "pairs": lambda x, sizes: P.avg_pool2d(x, 2, 1, [sizes, sizes]),
    "blur": lambda x, sizes: P.blur_pool2d(x, sizes, sizes),
    "scatter": lambda x, sizes: P.scatter_indices(x, (x * 12).long(), sizes),
    "reduce": lambda x, sizes: P.reduce_window(x[0, 0], "sum", sizes, sizes),
}


@pytest.mark.parametrize("call", SIZED.values(), ids=SIZED)
def test_sizes_may_be_an_array_a_tensor_or_a_range(call):
    x = torch.rand(1, 2, 9, 9)
    for sizes in (np.array([3, 4]), torch.tensor([3, 4], dtype=torch.int32), range(3, 5)):
        assert torch.equal(call(x, sizes), call(x, (3, 4)))


def test_an_array_of_sizes_is_checked_as_a_list_is():
    x = torch.rand(1, 2, 9, 9)
    assert P.adaptive_avg_pool2d(x, torch.tensor([3])).shape == (1, 2, 3, 3)
    with pytest.raises(TypeError, match=r"output_size must be made of ints; got 3\.0"):
        P.adaptive_avg_pool2d(x, np.array([3.0, 4]))
    with pytest.raises(RuntimeError, match="output_size must be one int, or have 2 entries"):
        P.adaptive_avg_pool2d(x, torch.tensor([1, 2, 3]))


def test_a_learnt_exponent_gets_its_gradient():
    p = torch.nn.Parameter(torch.tensor(2.0))
    y = P.lp_pool1d(torch.tensor([[[3.0, 4]]]), p, 2)
    y.backward()
    assert y.item() == pytest.approx(5)
    assert p.grad.item() == pytest.approx(-0.817, abs=1e-3)


@pytest.mark.parametrize("exponent", [3.0, 2.5, [1.5], [[[1.5]], [[2.0]], [[3.0]]]], ids=str)
def test_a_tensor_exponent_matches_torch_on_rectified_inputs(real_device, exponent):
    x = torch.randn(2, 3, 5, 6, device=real_device).relu().requires_grad_()
    p = torch.tensor(exponent, device=real_device, requires_grad=True)
    ours, theirs = (f.lp_pool2d(x, p, 2, ceil_mode=True) for f in (P, F))
    assert (theirs == 0).any()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), (x, p)) for y in (ours, theirs)])
    assert P.lp_pool2d(x.half(), p, 2).dtype == F.lp_pool2d(x.half(), p, 2).dtype


def test_a_tensor_exponent_has_second_derivatives():
    x = torch.rand(1, 2, 4, dtype=torch.float64).add(0.5).requires_grad_()
    p = torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x, p: P.lp_pool1d(x, p, 2), (x, p))


@pytest.mark.parametrize("norm_type", [2, 2.0])
def test_a_norm_of_integers_is_torchs(norm_type):
    x = torch.arange(16).view(1, 4, 4)
    for name in ("lp_pool1d", "lp_pool2d"):
        torch.testing.assert_close(*(getattr(f, name)(x, norm_type, 2) for f in (P, F)))


def test_masks_labels_and_exponents_compile_and_batch():
    def function(labels, p):
        resized = P.interpolate(labels, scale_factor=1.5)
        return resized, P.max_pool2d(resized > 3, 2), P.lp_pool2d(resized.float(), p, 2)

    labels, p = torch.randint(9, (2, 2, 3, 4, 6)), torch.tensor(2.5)
    expected = function(labels[1], p)
    compiled = torch.compile(function, backend="eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(labels[1], p), expected)
    batched = torch.vmap(function, (0, None))(labels, p)
    torch.testing.assert_close([result[1] for result in batched], expected)
