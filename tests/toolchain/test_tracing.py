"""Sizes that a trace follows: those of `torch.jit.trace`, `make_fx` and `torch.export`."""

import pytest
import torch
import torch.nn.functional as F
from support.operations import OPERATIONS, distinct
from torch.fx.experimental.proxy_tensor import make_fx

import poolgrad.functional as P
from poolgrad._integration._strides import with_torch_strides

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")


@pytest.mark.core
def test_a_traced_global_pool_follows_the_inputs_size():
    traced = torch.jit.trace(lambda x: P.max_pool2d(x, x.shape[2:]), torch.zeros(1, 1, 2, 2))
    assert traced(torch.arange(1.0, 10).view(1, 1, 3, 3)).tolist() == [[[[9]]]]


def _unpool(x, n):
    y, indices = P.max_pool2d(x, n, n + 1, n // 2, return_indices=True)
    return P.max_unpool2d(y, indices, n + 1, n + 1)


def _fractional(x, *arguments):
    samples = torch.full_like(x[:, :, 0, :2], 0.3)
    return P.fractional_max_pool2d(x, *arguments, _random_samples=samples)


def _select_and_scatter(x, n):
    geometry = ((1, 1, n, 2), (1, 1, 1, n), "same")
    return P.select_and_scatter(x, P.reduce_window(x, "sum", *geometry), "max", *geometry, 1, n)


# Each takes an image, and a number that is 1 in the example and then 2 and 3.
TRACED = {
    "kernel": lambda x, n: P.max_pool2d(x, (n, 2)),
    "stride": lambda x, n: P.min_pool2d(x, 2, n, ceil_mode=True),
    "padding": lambda x, n: P.max_pool2d(x, 7, 2, n, return_indices=True)[1],
    "pairs": lambda x, n: P.max_pool2d(x, 3, 1, ((1, n), (n - 1, 0))),
    "dilation": lambda x, n: P.avg_pool2d(x, 2, 1, dilation=n),
    "same": lambda x, n: P.avg_pool2d(x, n, 1, "same", count_include_pad=False),
    "same stride": lambda x, n: P.max_pool2d(x, 2, n, "same_lower"),
    "divisor": lambda x, n: P.avg_pool2d(x, 2, divisor_override=n),
    "sum": lambda x, n: P.sum_pool2d(x, n),
    "norm": lambda x, n: P.lp_pool2d(x.abs(), n, n + 1),
    "norm's kernel": lambda x, n: P.lp_pool2d(x, 2, n),
    "blur": lambda x, n: P.blur_pool2d(x, n + 1, n),
    "adaptive average": lambda x, n: P.adaptive_avg_pool2d(x, n),
    "adaptive maximum": lambda x, n: P.adaptive_max_pool2d(x, (n, None)),
    "stacked sizes": lambda x, n: P.adaptive_avg_pool2d(x, torch.tensor([1, 2]) * n),
    "fractional": lambda x, n: _fractional(x, n, n + 1),
    "ratio": lambda x, n: _fractional(x, 2, None, 0.5),
    "unpool": _unpool,
    "scatter": lambda x, n: P.scatter_indices(x, (x > 0).long(), (2, n)),
    "size": lambda x, n: P.interpolate(x, n + 2, mode="bilinear"),
    "scale": lambda x, n: P.interpolate(x, scale_factor=(n, 1.5)),
    "labels": lambda x, n: P.interpolate((x * 9).long(), n + 2),
    "mask": lambda x, n: P.min_pool2d(x > -1, n),
    "reduce": lambda x, n: P.reduce_window(x, "max", (1, n, 1, 2), (1, 1, n, 1)),
    "product": lambda x, n: P.reduce_window(x, "prod", (1, 1, n, 2), 1, "same"),
    "callable": lambda x, n: P.reduce_window(x, torch.amin, (1, 1, n, 2), 1, "same", init=n),
    "select and scatter": _select_and_scatter,
    "overhang": lambda x, n: P.sum_pool2d(x, 2, 3, ((0, 1), (1, 0)), ceil_mode=True),
    "wide stride": lambda x, n: P.sum_pool2d(x, 2, 4, "same"),
}


@pytest.mark.filterwarnings("ignore:torch.tensor results are registered as constants")
@pytest.mark.filterwarnings("error:Converting a tensor to a Python")
@pytest.mark.parametrize("call", TRACED.values(), ids=TRACED)
def test_any_argument_may_be_a_traced_size(call):
    def function(x):
        return call(x, x.shape[0])

    traced = torch.jit.trace(function, distinct((1, 3, 8, 9)).detach(), check_trace=False)
    for shape in [(2, 3, 9, 10), (3, 3, 10, 11)]:
        x = distinct(shape).detach()
        with torch.jit.optimized_execution(False):
            torch.testing.assert_close(traced(x), function(x))


def test_a_traced_size_is_checked_as_any_other():
    with pytest.raises(RuntimeError, match=r"kernel_size must be from 1 .* got 0"):
        torch.jit.trace(lambda x: P.max_pool2d(x, x.shape[0] - 1), torch.zeros(1, 1, 2, 2))


@pytest.mark.parametrize(
    "name", ["max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "blur_pool2d", "bilinear"]
)
@pytest.mark.extended
def test_a_symbolic_gradient_serves_other_sizes(name):
    gradient = torch.func.grad(lambda x: OPERATIONS[name].call(x).square().sum())
    graph = make_fx(gradient, tracing_mode="symbolic")(distinct((2, 3, 6, 8)).detach())
    x = distinct((3, 2, 10, 12)).detach()
    torch.testing.assert_close(graph(x), gradient(x))


def test_a_symbolic_ceil_mode_takes_no_branch():
    graph = make_fx(lambda x: P.max_pool1d(x, 2, 3, 1, 1, True), tracing_mode="symbolic")
    graph = graph(torch.rand(2, 3, 7))
    for length in (8, 9, 10):
        x = torch.rand(2, 3, length)
        assert torch.equal(graph(x), F.max_pool1d(x, 2, 3, 1, 1, True))


def test_symbolic_strides_alone_are_not_hashed():
    def function(x):
        y, indices = P.max_pool1d(x[:1, :1, :4], 2, return_indices=True)
        return torch.func.grad(lambda x: P.max_unpool1d(x, indices, 2).square().sum())(y)

    x = distinct((2, 3, 6)).detach()
    torch.testing.assert_close(make_fx(function, tracing_mode="symbolic")(x)(x), function(x))


@pytest.mark.parametrize(("strict", "last"), [(False, False), (False, True), (True, False)])
@pytest.mark.extended
def test_an_export_adds_no_guard(strict, last):
    resize, pool = with_torch_strides(P.interpolate), with_torch_strides(P.max_pool2d)

    class Model(torch.nn.Module):
        def forward(self, x):
            return resize(x, scale_factor=1.5), resize(x, scale_factor=2.05), pool(x, 3, 2, 1)

    def image(*sizes):
        x = torch.rand(2, 4, *sizes)
        return x.contiguous(memory_format=torch.channels_last) if last else x

    sides = {axis: torch.export.Dim(f"side{axis}", min=4, max=64) for axis in (2, 3)}
    program = torch.export.export(Model(), (image(12, 14),), dynamic_shapes=(sides,), strict=strict)
    # At 2.05, torch drops the scale for the first size and not for the second.
    for x in (image(10, 10), image(10, 60)):
        expected = [F.interpolate(x, None, scale) for scale in (1.5, 2.05)]
        expected = (*expected, F.max_pool2d(x, 3, 2, 1))
        torch.testing.assert_close(program.module()(x), expected, check_stride=True)


# Each takes an image, and a tensor of one number.
FROM_VALUES = {
    "scale": lambda x, n: P.interpolate(x, None, (n / 4).item(), "bilinear", None, True),
    "area": lambda x, n: P.interpolate(x, scale_factor=(n / 4).item(), mode="area"),
    "whole scale": lambda x, n: P.interpolate(x, scale_factor=(n.item(), 1.5), mode="bicubic"),
    "labels": lambda x, n: P.interpolate((x * 9).long(), scale_factor=n.item()),
    "size": lambda x, n: P.interpolate(x, n.item(), mode="bilinear"),
    "adaptive": lambda x, n: P.adaptive_avg_pool2d(x, (n.item(), 2)),
    "groups": lambda x, n: P.segment_pool(
        x, "max", index=(x[:, 0, 0, 0] > 0).long(), size=n.item()
    ),
    "kept samples": lambda x, n: P.avg_pool2d(P.max_pool2d(x[torch.arange(2) + 3 < n], 2), 2),
    "kept masks": lambda x, n: P.interpolate(x[:, torch.arange(3) + 3 < n], 9, mode="bilinear"),
    "thresholds": lambda x, n: P.interpolate_threshold(x[:, torch.arange(3) + 3 < n], 9, 0.5),
    "kept boxes": lambda x, n: P.roi_align(x, [x[0, 0, :3, :4][torch.arange(3) + 3 < n]], 2),
    "kept rows": lambda x, n: _pooled_rows(x[0, 0][torch.arange(6) + 3 < n]),
}


def _pooled_rows(rows):
    mask = rows[:, 0] > 0
    return (
        P.segment_pool(rows, "mean", index=mask.long(), size=2)
        + P.masked_pool(rows, mask, "max", 0)
        + P.linear_max_pool(rows, torch.eye(8, dtype=rows.dtype), mask=mask, dim=0)
    )


@pytest.mark.parametrize("way", ["make_fx", "export", "compile"])
@pytest.mark.parametrize("call", FROM_VALUES.values(), ids=FROM_VALUES)
@pytest.mark.extended
def test_a_scale_or_a_count_may_come_from_a_tensors_values(call, way):
    class Model(torch.nn.Module):
        def forward(self, x, n):
            return call(x, n)

    x = distinct((2, 3, 6, 8)).detach()
    if way == "make_fx":
        graph = make_fx(call, tracing_mode="symbolic")(x, torch.tensor(7))
    elif way == "export":
        graph = torch.export.export(Model(), (x, torch.tensor(7))).module()
    else:
        torch.compiler.reset()
        graph = torch.compile(call, backend="aot_eager", fullgraph=True)
    for n in torch.tensor([7, 4, 3]):  # The last keeps nothing.
        torch.testing.assert_close(graph(x, n), call(x, n))


def test_a_traced_scale_that_the_kernel_would_need_is_refused():
    with pytest.raises(RuntimeError, match="needs recompute_scale_factor=True"):
        make_fx(lambda x: P.interpolate(x, None, x.max().item()), tracing_mode="symbolic")(
            torch.ones(1, 1, 2)
        )
