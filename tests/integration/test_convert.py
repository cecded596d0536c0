"""convert, revert, override and compare."""

import copy
import pickle
import threading
import warnings
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.routes import ROUTES, is_ours, our_ops, through
from torch import nn

import poolgrad

X = torch.randn(2, 4, 9, 10, generator=torch.Generator().manual_seed(0))


def types(model):
    return [type(module) for module in model.modules()]


TORCH_MODULES = [
    (nn.MaxPool1d(3, 2, 1), 1),
    (nn.MaxPool2d(2, ceil_mode=True, return_indices=True), 2),
    (nn.MaxPool3d(2, 1, dilation=2), 3),
    (nn.AvgPool1d(3, 2, 1, count_include_pad=False), 1),
    (nn.AvgPool2d(2, divisor_override=3), 2),
    (nn.AvgPool3d(2, ceil_mode=True), 3),
    (nn.LPPool1d(2, 3), 1),
    (nn.LPPool2d(4, (2, 3), 2, True), 2),
    (nn.AdaptiveAvgPool2d((None, 3)), 2),
    (nn.AdaptiveMaxPool3d(2, return_indices=True), 3),
    (nn.FractionalMaxPool2d(2, 3, _random_samples=torch.rand(2, 4, 2)), 2),
    (nn.Upsample(scale_factor=2, mode="linear"), 1),
    (nn.UpsamplingNearest2d(size=7), 2),
    (nn.UpsamplingBilinear2d(scale_factor=1.5), 2),
]


@pytest.mark.parametrize(("module", "rank"), TORCH_MODULES, ids=lambda m: type(m).__name__)
def test_each_of_torchs_modules_converts_and_reverts(module, rank):
    x = torch.randn(2, 4, *[7] * rank)
    converted = poolgrad.convert(module)
    assert type(converted) is getattr(poolgrad, type(module).__name__)
    assert type(module).__module__.startswith("torch.")
    torch.testing.assert_close(converted(x), module(x))
    if not isinstance(module, nn.AdaptiveAvgPool2d):  # Torch cannot script its own with a None.
        torch.testing.assert_close(torch.jit.script(converted)(x), module(x))
    reverted = poolgrad.revert(pickle.loads(pickle.dumps(converted)))
    assert type(reverted) is type(module)
    assert vars(reverted).keys() - {"__overloads__"} == vars(module).keys()  # TorchScript adds it.


def test_keys_hooks_modes_and_sharing_are_kept():
    shared = nn.MaxPool2d(2, 1).eval()
    model = nn.Sequential(nn.Conv2d(4, 4, 1), shared, nn.Sequential(shared, nn.BatchNorm2d(4)))
    calls = []
    handle = shared.register_forward_hook(lambda module, *_: calls.append(type(module)))
    keys = list(model.state_dict())
    assert poolgrad.convert(model) is model
    model(X)
    handle.remove()
    model(X)
    assert calls == [poolgrad.MaxPool2d] * 2
    assert model[1] is model[2][0]
    assert (model.training, model[1].training) == (True, False)
    assert list(model.state_dict()) == keys


def test_subclasses_are_left_alone_and_twice_is_once():
    class Mine(nn.MaxPool2d):
        pass

    model = nn.Sequential(
        Mine(2), poolgrad.MaxPool2d(1, padding="same"), nn.ReLU(), nn.MaxPool2d(2)
    )
    before = types(model)
    once = types(poolgrad.convert(model, reorder_relu=True))
    assert once[1] is Mine
    assert types(poolgrad.convert(model, reorder_relu=True)) == once
    assert types(poolgrad.revert(model)) == before


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MaxPool2dSame", (3, 2)),
        ("MaxPool2dSame", ((2, 3), 2, 0, 2, True)),
        ("AvgPool2dSame", (3, 2)),
        ("AvgPool2dSame", (2, 2, 0, True, False)),
        ("BlurPool2d", (4,)),
        ("BlurPool2d", (None, 4, 2, "constant")),
    ],
)
def test_timms_modules_convert_and_revert(name, arguments):
    module = getattr(
        pytest.importorskip("timm.layers." + ("blur_pool" if "Blur" in name else "pool2d_same")),
        name,
    )(*arguments)
    converted = poolgrad.convert(module)
    assert type(converted).__module__ == "poolgrad.modules"
    for form in (converted, torch.jit.script(converted), poolgrad.revert(converted)):
        torch.testing.assert_close(form(X), module(X))
    assert type(form) is type(module)
    assert repr(form) == repr(module)


@pytest.mark.parametrize("function", [poolgrad.convert, poolgrad.revert, poolgrad.compare])
def test_the_model_must_be_a_module(function):
    with pytest.raises(
        TypeError, match=r"model must be a torch\.nn\.Module( or a function)?; got type"
    ):
        function(nn.MaxPool2d)


CALLS = [
    lambda x: F.max_pool2d(x, kernel_size=3, stride=2),
    lambda x: F.max_pool2d(input=x, kernel_size=2, return_indices=True)[0],
    lambda x: F.max_pool1d(x[0], 2),
    lambda x: F.avg_pool1d(x[0], 2),
    lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    lambda x: F.adaptive_avg_pool2d(x, (1, 1)),
    lambda x: F.adaptive_max_pool2d(x, 2, return_indices=True)[0],
    lambda x: F.fractional_max_pool2d(x, 2, 3, None, True, x.new_zeros(2, 4, 2))[0],
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    nn.MaxPool3d(2),
    lambda x: torch.max_pool2d(x, 2),
]


@pytest.mark.parametrize("call", CALLS)
def test_override_routes_functional_calls_inside_it_only(call):
    x = X.clone().requires_grad_()
    with poolgrad.override():
        y = call(x)
    assert is_ours(y)
    assert not is_ours(call(x))
    torch.testing.assert_close(y, call(x))


def test_override_leaves_other_threads_and_torch_itself_alone():
    x, original, seen = X.clone().requires_grad_(), F.max_pool2d, []
    with poolgrad.override():
        thread = threading.Thread(target=lambda: seen.append(is_ours(F.max_pool2d(x, 2))))
        thread.start()
        thread.join()
        assert F.max_pool2d is original
        assert F.interpolate(torch.ones(1, 1, 2, 2, dtype=torch.uint8), 3).sum() == 9
    assert seen == [False]


def test_override_compiles():
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    torch.compiler.reset()
    function = torch.compile(
        lambda x: F.avg_pool2d(F.max_pool2d(x, 2), 2), backend=backend, fullgraph=True
    )
    with poolgrad.override():
        y = function(X)
    torch.testing.assert_close(y, F.avg_pool2d(F.max_pool2d(X, 2), 2))
    assert "poolgrad.select_values" in graphs[0]
    assert "poolgrad.resample" in graphs[0]


def test_compare_reports_each_layer_and_changes_nothing():
    model = nn.Sequential(
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 8, 1),
        nn.BatchNorm2d(8),
        nn.MaxPool2d(2),
        nn.Dropout(),
        nn.AvgPool2d(2),
    )
    x, before, random_state = X.clone(), copy.deepcopy(model), torch.get_rng_state()
    report = poolgrad.compare(model, x, seconds=0)

    assert [layer.name for layer in report.layers] == ["3 (MaxPool2d)", "5 (AvgPool2d)"]
    outputs, inputs = 2 * 8 * 4 * 5, 2 * 8 * 9 * 10
    assert report.layers[0].poolgrad_saved_bytes == outputs
    assert report.layers[0].torch_saved_bytes == 4 * inputs + 8 * outputs
    saving = report.step.torch_saved_bytes - report.step.poolgrad_saved_bytes
    assert saving == 4 * inputs + 7 * outputs + 4 * outputs
    assert report.layers[0].difference == 0
    assert report.step.difference < 1e-3
    assert all(word in str(report) for word in ("3 (MaxPool2d)", "whole step", "speed-up"))

    assert types(model) == types(before)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(x, X)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_compare_shows_a_difference(monkeypatch):
    wrong = staticmethod(lambda x, *_, **__: F.max_pool2d(x, 2) + 0.5)
    monkeypatch.setattr(poolgrad.MaxPool2d, "_stand_in", wrong)
    report = poolgrad.compare(nn.MaxPool2d(2), X, seconds=0)
    assert report.step.difference == report.layers[0].difference == pytest.approx(0.5)


def soft_skeleton(x):
    """The core of clDice, which calls nothing but functions."""
    skeleton = 0
    for _ in range(2):
        eroded = -F.max_pool2d(-x, 3, 1, 1)
        skeleton = skeleton + (x - F.max_pool2d(eroded, 3, 1, 1)).relu()
        x = eroded
    return skeleton


@pytest.mark.parametrize("installed", [False, True])
def test_compare_counts_functional_calls(installed):
    class Head(nn.Module):
        def forward(self, x):
            return F.avg_pool2d(x, 1)

    model = nn.Sequential(nn.Conv2d(4, 1, 1), nn.MaxPool2d(1), Head())
    with poolgrad.install() if installed else nullcontext():
        report = poolgrad.compare(model, X, loss=lambda m, x: soft_skeleton(m(x)).sum(), seconds=0)
    names = [layer.name for layer in report.layers]
    assert names == ["1 (MaxPool2d)", "2 (avg_pool2d)", *["loss (max_pool2d)"] * 4]
    cells = 2 * 9 * 10
    assert {(m.torch_saved_bytes, m.poolgrad_saved_bytes) for m in report.layers[2:]} == {
        (12 * cells, cells)
    }
    saving = report.step.torch_saved_bytes - report.step.poolgrad_saved_bytes
    assert saving == 5 * 11 * cells + 4 * cells
    assert report.step.difference < 1e-4


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return 2 * result if func in (F.max_pool2d, F.avg_pool2d, F.interpolate) else result


@pytest.mark.core
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("module", [nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Upsample(5)], ids=str)
def test_a_subclass_handles_torchs_function_and_then_gets_our_kernels(route, module):
    x = X.as_subclass(Doubling)
    y = through(route, module)(x)
    assert type(y) is Doubling
    torch.testing.assert_close(y.as_subclass(torch.Tensor), 2 * module(X))
    assert our_ops(lambda: through(route, module)(x))


@pytest.mark.parametrize("route", ["override", "convert"])
def test_a_subclass_is_handled_when_compiled(route):
    torch.compiler.reset()
    y = torch.compile(through(route, nn.MaxPool2d(2)), backend="eager")(X.as_subclass(Doubling))
    torch.testing.assert_close(y.as_subclass(torch.Tensor), 2 * F.max_pool2d(X, 2))


def test_a_subclass_handles_the_function_that_timms_module_calls():
    module = pytest.importorskip("timm.layers.pool2d_same").MaxPool2dSame(3, 2)
    y = poolgrad.convert(module)(X.as_subclass(Doubling))
    torch.testing.assert_close(y.as_subclass(torch.Tensor), 2 * module(X))


def test_override_is_entered_inside_a_compiled_function():
    torch.compiler.reset()
    compiled = torch.compile(through("override", nn.MaxPool2d(2)), backend="eager", fullgraph=True)
    assert torch.equal(compiled(X), F.max_pool2d(X, 2))
    assert our_ops(lambda: compiled(X)) == {"select_values": 1}


@pytest.mark.parametrize("route", ROUTES)
def test_deeplift_is_right_or_warns(route):
    attr = pytest.importorskip("captum.attr")
    model = nn.Sequential(nn.MaxPool2d(2), nn.Flatten())
    x, baseline = torch.tensor([[[[3.0, 0], [0, 0]]]]), torch.tensor([[[[0, 2.0], [0, 0]]]])

    def total():
        return attr.DeepLift(model).attribute(x.requires_grad_(), baseline, target=0).sum()

    if route == "convert":
        poolgrad.convert(model)
        with pytest.warns(UserWarning, match=r"MaxPool2d.*poolgrad\.install\(\)"):
            total()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            model.apply(lambda _: None)
    else:
        with getattr(poolgrad, route)():
            assert total() == 1
