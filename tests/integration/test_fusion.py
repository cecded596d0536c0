"""In a compiled graph, a resize and its only reader become one op."""

import pytest
import torch
import torch.nn.functional as F
from support import channels_last
from support.libraries import observe
from support.routes import our_ops

import poolgrad

X = torch.randn(2, 5, 6, 7, generator=torch.Generator().manual_seed(0))
Y = torch.arange(2 * 12 * 14).view(2, 12, 14) % 5


def up(x):
    return F.interpolate(x, Y.shape[1:], mode="bilinear")


def written_in_between(x):
    x = x.clone()
    resized = up(x)
    x.neg_()
    return F.cross_entropy(resized, Y), x


def resized_without_gradient(x):
    with torch.no_grad():
        resized = up(x)
    return F.cross_entropy(resized, Y)


def read_twice(x):
    resized = up(x)
    return F.cross_entropy(resized, Y), resized.argmax(1)


def at_the_threshold(x):
    levels = x.round()
    resized = [F.interpolate(levels, scale_factor=2) for _ in range(6)]
    return (
        resized[0] >= 1,
        resized[1].le(-1),
        torch.lt(resized[2], 1),
        resized[3] >= 0.0,
        resized[4] <= 0,
        resized[5] > 0,
    )


LOSS, ARGMAX, THRESHOLD, APART = "resize_loss", "resize_argmax", "resize_threshold", "resample"
PROGRAMS = {
    "loss": (
        LOSS,
        lambda x: F.cross_entropy(
            up(x), Y, X[0, :, 0, 0].abs(), ignore_index=3, label_smoothing=0.1
        ),
    ),
    "each pixel's loss": (LOSS, lambda x: F.cross_entropy(up(x), Y, reduction="none")),
    "all ignored": (LOSS, lambda x: F.cross_entropy(up(x), Y * 0 - 100)),
    "write": (LOSS, written_in_between),
    "no gradient": (LOSS, resized_without_gradient),
    "argmax": (ARGMAX, lambda x: up(x).argmax(dim=-3, keepdim=True)),
    "channels-last mask": (THRESHOLD, lambda x: up(channels_last(x, 2)) > 0.3),
    "comparisons": (THRESHOLD, at_the_threshold),
    "two readers": (APART, read_twice),
    "probabilities": (
        APART,
        lambda x: F.cross_entropy(up(x), F.one_hot(Y, 5).movedim(-1, 1).float()),
    ),
    "another axis": (APART, lambda x: up(x).argmax(2)),
    "a tensor's values": (APART, lambda x: up(x) > Y[:, None]),
    "fractional scale": (APART, lambda x: F.interpolate(x, None, 1.7, "bilinear").argmax(1)),
}


def with_our_pass(graph, _):
    """Runs what Inductor would trace, and spares the time of its code generation."""
    from torch._inductor import config

    config.pre_grad_custom_pass(graph.graph)
    graph.recompile()
    return graph


def assert_same(compiled, program):
    x = X.clone().requires_grad_()
    got, expected = observe(compiled, [x], {}), observe(program, [x], {})
    assert expected[0], expected[2]
    assert got[0], got[2]
    torch.testing.assert_close(got[0], expected[0], check_stride=True, equal_nan=True)
    torch.testing.assert_close(got[1], expected[1])
    return x


@pytest.mark.core
@pytest.mark.parametrize(("op", "program"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_pass_keeps_the_result(op, program):
    with poolgrad.install():
        compiled = torch.compile(program, backend=with_our_pass, fullgraph=True)
        ops = our_ops(lambda: compiled(X.clone().requires_grad_()))
    assert_same(compiled, program)
    assert set(ops) & {LOSS, ARGMAX, THRESHOLD} == {op} - {APART}
    assert op in ops


@pytest.mark.extended
def test_inductor_fuses_for_any_size():
    criterion = torch.nn.CrossEntropyLoss()

    def step(x, y):
        resized = [F.interpolate(x, y.shape[1:], mode="bilinear") for _ in range(3)]
        return criterion(resized[0], y), resized[1].argmax(1), resized[2] > 0

    x, y = torch.randn(3, 4, 8, 9, requires_grad=True), torch.randint(4, (3, 19, 17))
    expected = observe(step, [x, y], {})[:2]
    with poolgrad.install():
        compiled = torch.compile(step, fullgraph=True, dynamic=True)
        compiled(X.clone().requires_grad_(), Y)
        with torch.compiler.set_stance("fail_on_recompile"):
            torch.testing.assert_close(observe(compiled, [x, y], {})[:2], expected)
            assert {LOSS, ARGMAX, THRESHOLD} <= set(our_ops(lambda: compiled(x, y)))


def test_explain_names_the_call_where_nothing_can_fuse():
    def step(x):
        return F.cross_entropy(up(x), Y), up(x[:1])[0].argmax(0), up(x).sigmoid() > 0.5

    with poolgrad.install():
        installed = poolgrad.explain(step, X)
    for explanation in (installed, poolgrad.explain(step, X)):
        loss, argmax = explanation.remarks
        assert "2x5x6x7 feeds cross_entropy" in loss
        assert "poolgrad.functional.interpolate_cross_entropy" in loss
        assert "interpolate_argmax" in argmax
        assert str(explanation).endswith(argmax)
