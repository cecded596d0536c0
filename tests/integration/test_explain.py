"""explain() names what served each call, and leaves everything as it was."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.operations import OPERATIONS, distinct
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _kernels, _notes
from poolgrad._integration import _explain

pytestmark = pytest.mark.core


@pytest.fixture
def x():
    return torch.randn(2, 4, 40, 40, requires_grad=True)


def network():
    layers = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2), nn.AvgPool2d(2)
    return nn.Sequential(nn.Dropout(inplace=True), *layers)


def kernels_of(calls):
    return [kernel for call in calls for kernel in call.kernels]


def kernels_run(function, x):
    with _kernels.recording() as labels:
        y = function(x.clone())
        torch.autograd.grad(y, x, y.detach())
    return labels


@pytest.mark.parametrize("way", ["install", "override", "convert"])
def test_each_way_in_shows_its_kernels(x, way):
    model = poolgrad.convert(network()) if way == "convert" else network()
    with nullcontext() if way == "convert" else getattr(poolgrad, way)():
        calls, expected = poolgrad.explain(model, x), kernels_run(model, x)
    assert [(c.name, c.backward, c.shape[-1], c.reason) for c in calls] == [
        ("max_pool2d", False, 40, ""),
        ("avg_pool2d", False, 19, ""),
        ("avg_pool2d", True, 9, ""),
        ("max_pool2d", True, 19, ""),
    ]
    assert kernels_of(calls) == expected
    assert str(calls).splitlines()[3].split() == [
        "max_pool2d",
        "backward",
        "2x4x19x19",
        expected[3],
    ]


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_every_kernel_that_ran_is_listed(operation):
    x = distinct(operation.shape, dtype=torch.float32)
    assert kernels_of(poolgrad.explain(operation.call, x)) == kernels_run(operation.call, x)


def test_a_kernel_that_gave_up_is_not_listed(x):
    pool = poolgrad.MaxPool2d(3, 2)
    usual = kernels_run(pool, x)
    x.detach()[0, 0, 5, 5] = torch.nan
    assert kernels_of(poolgrad.explain(pool, x)) == kernels_run(pool, x) != usual


def counting_flops(x):
    with FlopCounterMode(display=False):
        return F.max_pool2d(x, 2)


@pytest.mark.parametrize(
    ("context", "function", "words"),
    [
        (nullcontext, nn.MaxPool2d(2), "nothing routes it"),
        (nullcontext, nn.AdaptiveAvgPool2d(1), "nothing routes it"),
        (nullcontext, nn.Upsample(7), "nothing routes it"),
        (nullcontext, lambda x: P.max_pool2d(x.to_mkldnn(), 2).to_dense(), "not strided"),
        (nullcontext, lambda x: P.avg_pool2d(x[:0], 2), "no values"),
        (nullcontext, lambda x: P.roi_align(x, torch.empty(0, 5), 2), "no values"),
        (nullcontext, lambda x: P.roi_pool(x, [torch.empty(0, 4)] * 2, 2), "no values"),
        (nullcontext, lambda x: P.adaptive_max_pool2d(x, (0, 2), True), "no values"),
        (poolgrad.override, lambda x: F.interpolate(x.byte(), 5, mode="bilinear"), "torch.uint8"),
        (poolgrad.install, lambda x: F.avg_pool1d(x[0].double(), 2), "leaves torch.float64"),
        (poolgrad.install, nn.Upsample(scale_factor=1.01), "depends on torch's kernel"),
        (poolgrad.install, nn.FractionalMaxPool2d(2, 3), "only override() and convert()"),
        (poolgrad.install, counting_flops, "a dispatch mode"),
    ],
)
def test_torchs_calls_have_their_reason(x, context, function, words):
    with context():
        calls = poolgrad.explain(function, x)
    (forward,) = [call for call in calls if not call.backward]
    assert words in forward.reason
    assert f"torch: {forward.reason}" in str(calls)
    assert not kernels_of(calls)


def test_a_recomputation_is_a_forward(x):
    calls = poolgrad.explain(checkpoint, poolgrad.MaxPool2d(2), x, use_reentrant=False)
    assert [call.backward for call in calls] == [False, False, True]


def test_a_compiled_model_shows_its_kernels(x):
    model = poolgrad.convert(network())
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert kernels_of(poolgrad.explain(compiled, x)) == kernels_run(model, x)
    assert model[2].num_batches_tracked == 1


def test_so_does_one_whose_backward_has_run_before(x):
    """That backward may overwrite what was saved, and so refuses to keep the graph."""
    torch.compiler.reset()
    compiled = torch.compile(poolgrad.convert(network()), backend="aot_eager", fullgraph=True)
    expected = kernels_run(compiled, x)
    assert kernels_of(poolgrad.explain(compiled, x)) == expected


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x)])
def test_nothing_of_the_users_changes(x, wrap):
    model = poolgrad.convert(network())
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    assert len(poolgrad.explain(wrap(model), x)) == 4
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state()), before)
    assert all(leaf.grad is None for leaf in (x, *model.parameters()))


def test_a_graph_that_the_function_borrows_survives(x):
    features = x.sin()
    poolgrad.explain(lambda: P.max_pool2d(features, 2))
    assert torch.equal(torch.autograd.grad(features.sum(), x)[0], x.cos())


@pytest.mark.parametrize("earlier_nodes", [0, 1, 100])
def test_so_does_one_of_another_thread(x, earlier_nodes):
    def on_a_new_thread(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    features = on_a_new_thread(lambda: [x.sin() for _ in range(earlier_nodes + 1)][-1])
    on_a_new_thread(lambda: poolgrad.explain(lambda: P.max_pool2d(features, 2)))
    assert torch.equal(torch.autograd.grad(features.sum(), x)[0], x.cos())


def test_a_backward_on_its_own_thread_keeps_its_names(x):
    """As on a GPU, whose thread gives its ops the numbers that the forward's nodes have."""
    with _notes.listening(), torch.autograd.profiler.profile(record_shapes=True) as profile:
        P.avg_pool2d(P.max_pool2d(x, 2), 2).sum().backward()
    outermost = [event for event in profile.function_events if event.cpu_parent is None]
    nodes = [event for event in outermost if event.name.startswith(_explain._BACKWARD)]
    max_pools = nodes[2].sequence_nr  # after the sum's and the average's
    for event in (event for node in nodes for event in _explain._within(node)):
        event.thread += 1
        event.sequence_nr = max_pools if event.name.startswith("poolgrad::") else event.sequence_nr
    names = [call.name for call in _explain._calls(outermost, {}, None)]
    assert names == ["max_pool2d", "avg_pool2d", "avg_pool2d", "max_pool2d"]


def test_mistakes_are_named_and_leave_it_usable(x):
    with pytest.raises(TypeError, match="function must be callable; got Tensor"):
        poolgrad.explain(x)
    with torch.profiler.profile(), pytest.raises(RuntimeError, match="already running"):
        poolgrad.explain(P.max_pool2d, x, 2)
    with pytest.raises(RuntimeError, match="kernel_size"):
        poolgrad.explain(P.max_pool2d, x, 0)
    assert str(poolgrad.explain(torch.sin, x)) == "no pooling calls"
