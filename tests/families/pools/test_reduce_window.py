"""reduce_window and select_and_scatter, against JAX and on cases worked out on paper."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import channels_last, is_channels_last
from support.operations import distinct

import poolgrad.functional as P

A = torch.arange(1.0, 17).view(1, 4, 4, 1)
SAME = ((1, 3, 3, 1), (1, 2, 2, 1), "same")


@pytest.fixture(scope="module")
def jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    return jax


def jax_reduce(jax, x, reduction, window, stride, padding, dilation, base=None):
    lax = jax.lax
    padding = padding.upper() if isinstance(padding, str) else padding

    def reduce(x, identity, combine):
        return lax.reduce_window(x, identity, combine, window, stride, padding, base, dilation)

    if reduction == "mean":
        return reduce(x, 0.0, lax.add) / reduce(jax.numpy.ones_like(x), 0.0, lax.add).clip(1)
    monoids = {"max": (-np.inf, lax.max), "min": (np.inf, lax.min), "sum": (0.0, lax.add)}
    return reduce(x, *(monoids | {"prod": (1.0, lax.mul)})[reduction])


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 5))

    def per_axis(*values):
        return draw(st.tuples(*[st.sampled_from(values)] * rank))

    window, stride = per_axis(1, 2, 2, 3), per_axis(1, 1, 2, 4)
    dilation = draw(st.sampled_from([(1,) * rank, (1,) * rank, per_axis(1, 2)]))
    pairs = tuple(zip(*[[min(n, k - 1) for n, k in zip(per_axis(0, 1, 2), window)] for _ in "lh"]))  # noqa: B905
    padding = draw(st.sampled_from(["same", "same_lower", "valid", pairs]))
    spare = per_axis(1, 2, 3)
    shape = [d * (k - 1) + n for k, d, n in zip(window, dilation, spare, strict=True)]
    return shape, (window, stride, padding, dilation)


@settings(max_examples=60)
@given(windows(), st.sampled_from(["max", "min", "sum", "mean", "prod"]))
@pytest.mark.extended
def test_values_and_gradients_match_jax(jax, real_device, case, reduction):
    shape, geometry = case
    x = distinct(shape, real_device)
    y = P.reduce_window(x, reduction, *geometry)
    array = x.detach().cpu().numpy()

    def expected(x):
        return jax_reduce(jax, x, reduction, *geometry)

    np.testing.assert_allclose(y.detach().cpu(), expected(array), atol=1e-12)
    # JAX has no derivative of a product, and none of a dilated selection that can be transposed.
    if reduction in ("sum", "mean") or (reduction != "prod" and max(geometry[3]) == 1):
        grad = torch.randn_like(y)
        (dx,) = jax.vjp(expected, array)[1](grad.cpu().numpy())
        np.testing.assert_allclose(torch.autograd.grad(y, x, grad)[0].cpu(), dx, atol=1e-12)


@given(windows(), st.sampled_from(["max", "min"]))
def test_ties_break_row_major_and_select_and_scatter_is_the_gradient(real_device, case, select):
    shape, geometry = case
    x = torch.randint(3, shape, device=real_device).double().requires_grad_()
    scan = lambda windows, dim: getattr(windows, select)(dim).values  # noqa: E731
    expected = P.reduce_window(x, scan, *geometry, -math.inf if select == "max" else math.inf)
    source = torch.randn_like(expected)
    (dx,) = torch.autograd.grad(expected, x, source)
    y = P.reduce_window(x, select, *geometry)
    assert torch.equal(y, expected)
    torch.testing.assert_close(torch.autograd.grad(y, x, source)[0], dx)
    torch.testing.assert_close(P.select_and_scatter(x, source, select, *geometry, init=2), dx + 2)


@pytest.mark.parametrize(
    "geometry",
    [
        SAME,
        ((1, 4, 4, 1), (1, 1, 1, 1), "valid"),
        ((1, 5, 6, 1), (1, 2, 2, 1), "same"),
        ((1, 2, 2, 1), (1, 3, 3, 1), "same"),
        ((1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (2, 1), (0, 2), (0, 0))),
    ],
)
@pytest.mark.extended
def test_a_composition_matches_jax_to_second_order(jax, geometry):
    def theirs(x):
        return jax.numpy.sin(jax_reduce(jax, jax.numpy.cos(x), "max", *geometry, None)).sum()

    def mine(x):
        return P.reduce_window(x.cos(), "max", *geometry).sin().sum()

    x = A.double()
    np.testing.assert_allclose(mine(x), theirs(x.numpy()))
    np.testing.assert_allclose(torch.func.grad(mine)(x), jax.grad(theirs)(x.numpy()), atol=1e-12)
    expected = jax.hessian(theirs)(x.numpy())
    np.testing.assert_allclose(torch.func.hessian(mine)(x), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("reduction", "expected"),
    [("max", [11, 12, 15, 16]), ("min", [1, 3, 9, 11]), ("sum", [54, 45, 72, 54])],
)
def test_same_windows_of_a_grid(device, reduction, expected):
    x = A.to(device, copy=True).requires_grad_()
    y = P.reduce_window(x, reduction, *SAME)
    y.sum().backward()
    counts = torch.tensor([1.0, 1, 2, 1])
    gradient = counts.outer(counts) if reduction == "sum" else torch.isin(A, torch.tensor(expected))
    assert y.flatten().tolist() == expected
    assert x.grad.flatten().tolist() == gradient.flatten().tolist()


def test_select_and_scatter_puts_each_source_at_its_winner(device):
    source = torch.tensor([1.0, 2, 3, 4], device=device).view(1, 2, 2, 1)
    result = P.select_and_scatter(A.to(device), source, "max", *SAME)
    assert result.flatten().tolist() == [0] * 10 + [1, 2, 0, 0, 3, 4]


def test_init_wins_a_tie_and_need_not_be_the_identity(device):
    def pooled(x, init=0.0):
        return P.reduce_window(x, "max", (1, 2, 2), (1, 2, 2), "SAME", init=init).sum()

    ones = torch.ones(1, 28, 28, device=device)
    corners = torch.zeros_like(ones)
    corners[:, ::2, ::2] = 1
    gradients, values = torch.func.vmap(torch.func.grad_and_value(pooled))(
        torch.stack([ones, -ones])
    )
    assert values.tolist() == [196, 0]
    assert torch.equal(gradients, torch.stack([corners, 0 * ones]))
    to_x, to_init = torch.func.grad(pooled, (0, 1))(ones, torch.tensor(1.0, device=device))
    assert (to_x.abs().sum(), to_init) == (0, 196)


@pytest.mark.parametrize(
    ("reduction", "init", "expected"),
    [
        ("sum", 10, [11, 13, 15, 13]),
        ("prod", 10, [10, 20, 60, 30]),
        ("mean", None, [1, 1.5, 2.5, 3]),
        ("mean", 10, [11, 6.5, 7.5, 13]),
        ("min", 2, [1, 1, 2, 2]),
        (torch.sum, 10, [11, 3, 5, 13]),
    ],
)
def test_init_is_combined_once_and_padding_is_skipped(device, reduction, init, expected):
    for dtype in (torch.float32, torch.float16, *([] if reduction == "mean" else [torch.int64])):
        x = torch.tensor([1, 2, 3], dtype=dtype, device=device)
        y = P.reduce_window(x, reduction, 2, padding=((1, 1),), init=init)
        assert (y.dtype, y.tolist()) == (dtype, expected)


def test_the_products_gradient_is_right_at_zeros(real_device):
    x = torch.tensor([2.0, 0, 3, 0, 0, 5], device=real_device, requires_grad=True)
    P.reduce_window(x, "prod", 3, 3).sum().backward()
    assert x.grad.tolist() == [0, 6, 0, 0, 0, 0]


def test_a_window_of_ones_and_a_scalar_give_a_copy():
    for x, window in ((A, (1, 1, 1, 1)), (torch.tensor(3.0), ())):
        y = P.reduce_window(x, "max", window)
        assert torch.equal(y, x)
        assert y.data_ptr() != x.data_ptr()


@st.composite
def spread_windows(draw, bases=(1, 2, 2, 3, 4, 6)):
    """With holes, and padding that may crop anything up to the whole input."""
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        size, window, stride, dilation = [draw(st.integers(1, n)) for n in (6, 5, 4, 3)]
        base, low = draw(st.sampled_from(bases)), draw(st.integers(-7, 7))
        least = dilation * (window - 1) - (size - 1) * base - low
        high = least + draw(st.integers(0, 12))
        axes.append((size, window, stride, (low, high), dilation, base))
    shape, *geometry, base = zip(*axes, strict=True)
    return shape, geometry, base


def unsimplified(jax, function):
    """XLA's algebraic simplifier aborts the process on some windows of one tap that crop."""
    return jax.jit(function, compiler_options={"xla_disable_hlo_passes": "algsimp"})


def spread(x, pairs, bases, fill):
    """The input with its holes and padding written out."""
    for axis, ((low, high), base) in enumerate(zip(pairs, bases, strict=True)):
        cells = dict(zip(range(low, 999, base), x.unbind(axis), strict=False))
        hole = x.select(axis, 0).clamp(0, 0) + fill
        length = (x.shape[axis] - 1) * base + 1 + low + high
        x = torch.stack([cells.get(i, hole) for i in range(length)], axis)
    return x


@settings(max_examples=25)
@given(
    spread_windows(),
    st.sampled_from(["max", "min", "sum", "mean", "prod"]),
    st.sampled_from([None, None, None, "same", "same_lower"]),
)
@pytest.mark.extended
def test_crops_and_holes_match_jax(jax, real_device, case, reduction, word):
    shape, (window, stride, pairs, dilation), base = case
    geometry = (window, stride, word or pairs, dilation)
    x = distinct(shape, real_device)
    y = P.reduce_window(x, reduction, *geometry, base_dilation=base)
    array = x.detach().cpu().numpy()

    def expected(x):
        return jax_reduce(jax, x, reduction, *geometry, base)

    np.testing.assert_allclose(y.detach().cpu(), unsimplified(jax, expected)(array), atol=1e-12)
    if reduction != "prod":  # In forward mode, JAX has these derivatives with any dilation.
        tangent, grad = torch.randn_like(x).float().double(), torch.randn_like(y)
        array = array.astype(np.float32)  # Its selection packs a tangent beside each value.
        derivative = unsimplified(jax, lambda x, t: jax.jvp(expected, (x,), (t,))[1])
        along = derivative(array, tangent.float().cpu().numpy())
        (dx,) = torch.autograd.grad(y, x, grad)
        product = (np.asarray(along) * grad.cpu().numpy()).sum()
        np.testing.assert_allclose((dx * tangent).sum().item(), product, atol=1e-4)


@settings(max_examples=10)
@given(spread_windows(bases=[1]), st.sampled_from(["max", "min"]))
@pytest.mark.extended
def test_a_cropped_select_and_scatter_matches_jax(jax, real_device, case, select):
    """As the adjoint of a derivative: JAX's own slices its result wrongly where padding crops."""
    shape, (window, stride, pairs, _), _ = case
    x, tangent = distinct(shape, real_device).detach().float(), torch.randn(shape)
    source = torch.randn_like(P.reduce_window(x, select, window, stride, pairs))

    def derivative(*arrays):
        pool = partial(jax_reduce, jax, reduction=select, window=window, stride=stride)
        return jax.jvp(partial(pool, padding=pairs, dilation=None), arrays[:1], arrays[1:])[1]

    along = np.asarray(unsimplified(jax, derivative)(x.cpu().numpy(), tangent.numpy()))
    result = P.select_and_scatter(x, source, select, window, stride, pairs).cpu()
    expected = (along * source.cpu().numpy()).sum()
    np.testing.assert_allclose((result * tangent).sum(), expected, atol=1e-4)


@settings(max_examples=100)
@given(spread_windows(), st.sampled_from(["max", "min", "sum", "prod", torch.logsumexp]))
def test_crops_and_holes_are_those_of_the_spread_input(real_device, case, reduction):
    shape, (window, stride, pairs, dilation), base = case
    x = torch.randint(1, 4, shape, device=real_device).double().requires_grad_()  # with ties
    fill = {"max": -math.inf, "min": math.inf, "sum": 0, "prod": 1}.get(reduction, 0.5)
    expected = P.reduce_window(spread(x, pairs, base, fill), reduction, window, stride, 0, dilation)
    geometry = (window, stride, pairs, dilation)
    y = P.reduce_window(x, reduction, *geometry, fill if callable(reduction) else None, base)
    torch.testing.assert_close(y, expected)
    source = torch.rand_like(y)
    (dx,) = torch.autograd.grad(expected, x, source)
    torch.testing.assert_close(torch.autograd.grad(y, x, source)[0], dx)
    if reduction in ("max", "min") and max(base) == 1:
        torch.testing.assert_close(P.select_and_scatter(x, source, reduction, *geometry, 2), dx + 2)


def test_a_hole_neither_wins_nor_counts(device):
    x = torch.full((2,), -math.inf, device=device, requires_grad=True)
    P.reduce_window(x, "max", 2, base_dilation=3).sum().backward()
    assert x.grad.tolist() == [1, 1]
    x = torch.tensor([2, 4, 9], device=device)
    assert P.reduce_window(x.half(), "mean", 3, base_dilation=2).tolist() == [3, 4, 6.5]
    assert P.reduce_window(x, "min", 2, base_dilation=3).tolist() == [
        2,
        2**63 - 1,
        4,
        4,
        2**63 - 1,
        9,
    ]
    assert P.reduce_window(x, "sum", 2, 1, [(-1, 0)], 1, 10, 2).tolist() == [14, 14, 19]
    assert P.reduce_window(x, torch.sum, 1, padding=-1).tolist() == [4]


def test_holes_take_no_memory_and_keep_the_format():
    x, base = torch.arange(1.0, 1001), 2**30
    y = P.reduce_window(x, "sum", base + 1, base, base_dilation=base)
    assert torch.equal(y, x[1:] + x[:-1])
    y = P.reduce_window(x[:2], "sum", 2, base_dilation=10**6)
    assert (len(y), y[0], y[-1], y.sum()) == (10**6, 1, 2, 3)
    images = channels_last(torch.randn(2, 3, 4, 5), 2)
    y = P.reduce_window(images, "max", (1, 1, 2, 2), base_dilation=(1, 1, 2, 2))
    assert is_channels_last(y, 2)


def test_a_trace_of_crops_and_holes_serves_other_sizes():
    def function(x):
        geometry = ((2, 3), (1, 2), ((-1, 1), (2, -1)))
        scattered = P.select_and_scatter(x, P.reduce_window(x, "sum", *geometry), "max", *geometry)
        return P.reduce_window(scattered, "max", *geometry, base_dilation=(2, 3))

    x = torch.randn(7, 10)
    torch.testing.assert_close(torch.jit.trace(function, torch.randn(4, 5))(x), function(x))
    with pytest.raises(NotImplementedError, match="a trace cannot follow"):
        torch.jit.trace(lambda x: P.reduce_window(x, "sum", x.size(0), base_dilation=2), x)


@pytest.mark.extended
def test_holes_compile_with_symbolic_arguments():
    def function(x, window, base):
        return P.reduce_window(x, "sum", window, 2, "same", base_dilation=base)

    compiled, x = (
        torch.compile(function, backend="eager", fullgraph=True, dynamic=True),
        A.flatten(),
    )
    for arguments in ((3, 2), (4, 3)):
        assert torch.equal(compiled(x, *arguments), function(x, *arguments))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"base_dilation": 0}, "base_dilation must be from 1"),
        ({"base_dilation": (1, 2)}, "one for each of 1 axes"),
        ({"padding": [(-2, -1)]}, r"does not fit along axis 0.*padding=\(-2, -1\)"),
        ({"padding": [(-1, 0, 1)]}, r"must be \(low, high\)"),
        ({"base_dilation": 2}, "needs init"),
    ],
)
def test_errors_of_crops_and_holes(settings, words):
    with pytest.raises(ValueError, match=words):
        P.reduce_window(torch.ones(4), torch.sum, 2, **settings)
