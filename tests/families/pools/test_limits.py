"""Sizes at and beyond the limits, and tensors that are not dense."""

import math

import pytest
import torch

import poolgrad.functional as P

MOST = 2**31 - 1
X = torch.ones(2, 3, 9, 11)
INDICES = torch.zeros(X.shape, dtype=torch.int64)

REFUSED = [
    (lambda: P.max_pool2d(X, MOST + 1), "kernel_size must be from 1 to 2147483647"),
    (lambda: P.sum_pool2d(X, MOST, 1, "same", dilation=7), "padding must be from 0 to 2147483647"),
    (lambda: P.max_pool2d(X, MOST, 10**9, [(MOST, MOST)]), "up to 2147483647 taps"),
    (lambda: P.adaptive_avg_pool2d(X, MOST), r"at most 2\^59"),
    (lambda: P.interpolate(X, scale_factor=1e10), "output size must be from 1 to 2147483647"),
    (lambda: P.interpolate(X, 10**8, mode="bicubic"), "out of memory for a Float tensor"),
    (lambda: P.adaptive_max_pool2d(X, 10**8, True), "out of memory for a Int tensor"),
    (lambda: P.max_unpool2d(X, INDICES, 10**7), "out of memory for .* bytes of scratch"),
]


@pytest.mark.parametrize(("call", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_a_size_beyond_the_limits_is_refused(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize(
    ("reduction", "of_all"),
    [("max", torch.amax), ("sum", torch.sum), ("mean", torch.mean), ("prod", torch.prod)],
)
def test_a_window_far_larger_than_the_input_reduces_all_that_it_reaches(
    real_device, reduction, of_all, dilation
):
    x = (torch.rand(5, 4, dtype=torch.float64, device=real_device) + 0.5).requires_grad_()
    y = P.reduce_window(x, reduction, 2 * 10**9 + 1, 1, "same", dilation)
    reached = [
        x[i % dilation :: dilation, j % dilation :: dilation] for i in range(5) for j in range(4)
    ]
    expected = torch.stack([of_all(part) for part in reached]).view_as(x)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(*(torch.autograd.grad(r.sum(), x) for r in (y, expected)))


@pytest.mark.parametrize("stride", [1, 2, 7])
@pytest.mark.parametrize("dilation", [1, 3])
@pytest.mark.parametrize("padding", [(40, 0), (0, 41), (23, 29), (70, 70)])
def test_a_product_that_is_mostly_padding_is_the_sum_of_logarithms(stride, dilation, padding):
    x = torch.rand(3, dtype=torch.float64) + 0.5
    geometry = (14, stride, [padding], dilation)
    expected = P.reduce_window(x.log(), "sum", *geometry).exp()
    torch.testing.assert_close(P.reduce_window(x, "prod", *geometry), expected)


def test_a_callable_takes_a_window_of_a_million_taps():
    x = torch.tensor([1.0, 2, 3])
    y = P.reduce_window(x, torch.logsumexp, 10**6, 1, "same", init=-math.inf)
    torch.testing.assert_close(y, x.logsumexp(0).expand(3))


def test_a_callable_gets_a_long_window_row_major():
    x = torch.randn(700, 5)
    windows = P.reduce_window(x, lambda windows, dim: windows, (300, 2), (50, 3), dilation=(2, 1))
    assert windows.shape == (3, 2, 600)
    assert torch.equal(windows[2, 1], x[100:700:2, 3:5].flatten())


NOT_DENSE = {
    "layout torch.sparse_coo": lambda x: x.to_sparse(),
    "a nested one": lambda x: torch.nested.nested_tensor(list(x)),
}
CALLS = {
    "max_pool2d": lambda f, spoil: f(spoil(X), 2),
    "avg_pool2d": lambda f, spoil: f(spoil(X), 2),
    "lp_pool2d": lambda f, spoil: f(spoil(X), 2, 2),
    "adaptive_avg_pool2d": lambda f, spoil: f(spoil(X), 2),
    "adaptive_max_pool2d": lambda f, spoil: f(spoil(X), 2),
    "fractional_max_pool2d": lambda f, spoil: f(spoil(X), 2, 2),
    "blur_pool2d": lambda f, spoil: f(spoil(X)),
    "interpolate": lambda f, spoil: f(spoil(X), 2),
    "max_unpool2d": lambda f, spoil: f(spoil(X), INDICES, 2),
    "scatter_indices": lambda f, spoil: f(spoil(X), INDICES, 2),
    "gather_indices": lambda f, spoil: f(X, spoil(INDICES)),
    "reduce_window": lambda f, spoil: f(spoil(X), "max", 2),
    "select_and_scatter": lambda f, spoil: f(X, spoil(X), "max", 2, 1, "same"),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("kind", NOT_DENSE)
@pytest.mark.parametrize("name", CALLS)
def test_sparse_and_nested_tensors_are_refused_by_name(name, kind):
    with pytest.raises(
        NotImplementedError, match=rf"{name}: \w+ must be a dense tensor; got {kind}"
    ):
        CALLS[name](getattr(P, name), NOT_DENSE[kind])
