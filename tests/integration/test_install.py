"""install() serves the whole process, and leaves to torch what is torch's."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support import python
from support.routes import is_ours, ops_run, our_ops, step
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import poolgrad
from poolgrad._integration import _aten

X = torch.randn(2, 4, 9, 10, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _uninstalled_afterwards():
    yield
    poolgrad.uninstall()


def network():
    return nn.Sequential(
        nn.Conv2d(4, 4, 1),
        nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2),
        nn.AvgPool2d(2),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.AdaptiveAvgPool2d(2),
    )


def pools_with_ours():
    return is_ours(F.max_pool2d(X.clone().requires_grad_(), 2))


SERVED = {
    "module": nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "torch.max_pool2d": lambda x: torch.max_pool2d(x, 2),
    "aten op": lambda x: torch.ops.aten.avg_pool2d(x, [3], [1], [1], False, False, None),
    "indices": lambda x: torch.mul(*F.max_pool2d(x, 2, return_indices=True)),
    "max 1-D": lambda x: F.max_pool1d(x[0], 3, 1, 1, 2),
    "max 3-D": nn.MaxPool3d(2),
    "average 1-D": lambda x: F.avg_pool1d(x[0], 2),
    "average 3-D": nn.AvgPool3d(2, divisor_override=3),
    "Lp": nn.LPPool2d(2, 2),
    "global": nn.AdaptiveAvgPool2d(1),
    "adaptive max": nn.AdaptiveMaxPool2d((None, 3)),
    "long dilation": lambda x: F.max_pool1d(last(x.flatten(2)), 2, 1, 0, 64),
    "one long signal": lambda x: F.avg_pool1d(x.view(1, 1, -1).repeat(1, 1, 16), 200),
    "one long adaptive signal": lambda x: F.adaptive_avg_pool1d(x.view(1, -1).repeat(1, 16), 300),
    "one long column": lambda x: F.avg_pool2d(x.view(1, -1, 1).repeat(1, 16, 1), (3, 1), (2, 1)),
    "interleaved signals": lambda x: F.avg_pool1d(last(x.view(1, 2, -1).repeat(1, 1, 32)), 200),
    "interleaved adaptive signals": lambda x: F.adaptive_avg_pool1d(
        last(x.view(1, 2, -1).repeat(1, 1, 32)), 300
    ),
    "area": lambda x: F.interpolate(x, 4, mode="area"),
    "nearest-exact": lambda x: F.interpolate(x[None], scale_factor=1.5, mode="nearest-exact"),
    "antialiased": lambda x: F.interpolate(x, 5, mode="bicubic", antialias=True),
}


@pytest.mark.core
@pytest.mark.parametrize("call", SERVED.values(), ids=SERVED)
def test_calls_are_served_in_training_and_inference(call, real_device):
    x = X.to(real_device)
    # On a GPU, torch's backward asserts: its table of columns does not fit in shared memory.
    place = "cpu" if call is SERVED["interleaved adaptive signals"] else real_device
    expected = [tensor.to(real_device) for tensor in step(call, x.to(place))]
    with poolgrad.install():
        torch.testing.assert_close(step(call, x), expected, check_stride=True)
        assert sum(our_ops(lambda: step(call, x)).values()) >= 2
        with torch.inference_mode():
            assert our_ops(lambda: call(x))
            torch.testing.assert_close(call(x), expected[0])
    assert not our_ops(lambda: step(call, x))


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


LEFT = {
    "float64": lambda: F.avg_pool2d(X.double(), 2),
    "int32": lambda: F.max_pool2d(X.int(), 2),
    "fractional": lambda: F.fractional_max_pool2d(X, 2, 3, _random_samples=X[..., 0, :2] * 0),
    "unpool": lambda: F.max_unpool2d(X, torch.ones_like(X, dtype=torch.int64), 2),
    "channels-last shrinking": lambda: F.interpolate(last(X), 4),
    "scale that keeps the size": lambda: F.interpolate(X, scale_factor=1.05),
    "byte image": lambda: F.interpolate(X.byte(), 5, mode="bilinear"),
    "empty batch": lambda: F.max_pool2d(X[:0], 2),
    "mkldnn": lambda: F.max_pool2d(X.to_mkldnn(), 2).to_dense(),
    "meta": lambda: torch.tensor(F.avg_pool2d(X.to("meta"), 2).shape),
    "our own fallback": lambda: poolgrad.functional.max_pool2d(X.to_mkldnn(), 2).to_dense(),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("call", LEFT.values(), ids=LEFT)
def test_what_we_serve_more_slowly_or_not_at_all_stays_with_torch(call, inference):
    expected = call()
    with poolgrad.install(), torch.inference_mode(inference):
        assert not our_ops(call)
        assert torch.equal(call(), expected)


def test_a_device_without_kernels_stays_with_torch(monkeypatch):
    monkeypatch.setattr("poolgrad._core._inputs.why_no_kernels", lambda _: "none")
    expected = step(lambda x: poolgrad.functional.adaptive_max_pool2d(x, 2), X)
    with poolgrad.install():
        assert not pools_with_ours()
        got = step(lambda x: poolgrad.functional.adaptive_max_pool2d(x, 2), X)
    torch.testing.assert_close(got, expected)


def test_a_call_that_our_function_hands_to_torch_does_not_come_back(monkeypatch):
    op = torch.ops.aten.max_pool2d.default
    monkeypatch.setitem(_aten.ROUTES, op, F.max_pool2d)
    with poolgrad.install():
        assert not pools_with_ours()


@pytest.mark.core
def test_nesting_restores_what_held_before():
    def registrations():
        return [torch._C._dispatch_dump(op.name()) for op in _aten.ROUTES]

    before = registrations()
    with poolgrad.install():
        with poolgrad.install():
            assert pools_with_ours()
        assert pools_with_ours()
    assert not pools_with_ours()
    poolgrad.install()
    poolgrad.install()
    with pytest.raises(KeyError), poolgrad.install():
        raise KeyError
    assert pools_with_ours()
    with poolgrad.install():
        poolgrad.uninstall()
        assert not pools_with_ours()
    poolgrad.uninstall()
    assert not pools_with_ours()
    assert registrations() == before


def test_every_thread_is_served_and_may_be_pooling_at_uninstall():
    expected, started = F.max_pool2d(X, 2), threading.Event()

    def pool_often():
        started.set()
        return all(torch.equal(F.max_pool2d(X, 2), expected) for _ in range(2000))

    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(pools_with_ours).result()
        with poolgrad.install():
            assert pool.submit(pools_with_ours).result()
            running = pool.submit(pool_often)
            started.wait()
        assert running.result()


@pytest.mark.core
def test_transforms_and_higher_derivatives():
    model, x = network(), X[:, :, :6, :6]

    def loss(x):
        return model(x).sin().sum()

    def results():
        x_ = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(loss(x_), x_, create_graph=True)
        return (
            torch.autograd.grad(slope.square().sum(), x_),
            torch.func.vmap(torch.func.grad(loss))(x[:, None]),
            torch.func.jvp(model, (x,), (x.cos(),)),
            torch.func.hessian(loss)(x[:1]),
            torch.func.functionalize(model)(x),
            torch.autograd.functional.jacobian(model, x, vectorize=True),
        )

    expected = results()
    with poolgrad.install():
        torch.testing.assert_close(results(), expected)
        assert our_ops(lambda: torch.func.vmap(torch.func.grad(loss))(x[:, None]))["scatter"]


@pytest.mark.parametrize("call", SERVED.values(), ids=SERVED)
def test_autocast_gives_torchs_dtype(call):
    x = X.bfloat16()
    with torch.autocast("cpu"):
        try:
            expected = call(x)
        except NotImplementedError:
            pytest.skip("torch has no such kernel")
        with poolgrad.install():
            torch.testing.assert_close(call(x), expected, atol=0.03, rtol=0.03)


def test_a_dispatch_mode_sees_torchs_ops():
    with poolgrad.install(), FlopCounterMode(display=False):
        assert not pools_with_ours()


def test_a_subclass_keeps_its_handler_and_gets_our_kernels():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    x = X.as_subclass(Watched)
    with poolgrad.install():
        assert our_ops(lambda: F.max_pool2d(x, 2)) == {"select_values": 1}
        assert seen == [F.max_pool2d]
        assert type(F.max_pool2d(x, 2)) is Watched


@pytest.mark.filterwarnings("ignore")
@pytest.mark.core
def test_exports_traces_and_pickles_stay_stock():
    model = network()
    sizes = [{2: torch.export.Dim.DYNAMIC}]

    def records():
        program = torch.export.export(model, (X,), dynamic_shapes=sizes)
        with torch.inference_mode():
            inferred = make_fx(model)(X).code
        return [
            program.graph_module.code,
            str(program.range_constraints),
            [
                (node.format_node(), node.meta.get("custom"))
                for node in program.run_decompositions().graph.nodes
            ],
            torch.export.export(model, (X,), strict=True).graph_module.code,
            make_fx(lambda x: step(model, x))(X).code,
            inferred,
            torch.fx.symbolic_trace(model).code,
            [node.kind() for node in torch.jit.trace(model, X).inlined_graph.nodes()],
            pickle.dumps(model[1:]),
        ]

    expected = records()
    with poolgrad.install():
        assert records() == expected


@pytest.mark.filterwarnings("ignore")
def test_torchscript_runs_on_our_kernels():
    model, file = network(), io.BytesIO()
    expected = step(model, X)
    with poolgrad.install():
        torch.jit.save(torch.jit.script(model), file)
        loaded = torch.jit.load(io.BytesIO(file.getvalue()))
        assert "poolgrad" not in str(loaded.inlined_graph)
        assert our_ops(lambda: loaded(X)) == {"select": 1, "resample": 4}
        torch.testing.assert_close(step(loaded, X), expected)


@pytest.mark.filterwarnings("ignore")
def test_quantization_stays_stock():
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    model = network().eval()

    def quantized():
        prepared = quantize_fx.prepare_fx(copy.deepcopy(model), get_default_qconfig_mapping(), (X,))
        prepared(X)
        return quantize_fx.convert_fx(prepared)

    expected = quantized()
    with poolgrad.install():
        got = quantized()
        assert got.code == expected.code
        assert ops_run(lambda: got(X))["aten::quantized_max_pool2d"]
        torch.testing.assert_close(got(X), expected(X), atol=1e-4, rtol=0)


@pytest.mark.extended
def test_compiled_graphs_are_served_on_any_thread_and_caches_keep_the_two_apart():
    def pools(x):
        return F.interpolate(F.avg_pool2d(torch.max_pool2d(x, 2), 2), scale_factor=2)

    def compile_and_run():
        torch.compiler.reset()
        compiled = torch.compile(pools, fullgraph=True, dynamic=True)
        torch.testing.assert_close(step(compiled, X), expected)
        with torch.compiler.set_stance("fail_on_recompile"):
            return our_ops(lambda: step(compiled, torch.randn(3, 5, 13, 18)))

    expected = step(pools, X)
    with poolgrad.install(), ThreadPoolExecutor(1) as pool:
        ops = pool.submit(compile_and_run).result()
        assert compile_and_run() == ops  # This thread has now seen the pass too.
    assert ops == {"select": 1, "scatter": 1, "resample": 4}
    assert not compile_and_run()


@pytest.mark.core
def test_dynamo_does_not_compile_our_kernel_when_an_eager_frame_calls_it():
    graphs = []
    pool = torch.compiler.disable(lambda x: torch.max_pool2d(x, 2), recursive=False)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: pool(x + 1), backend=lambda g, _: graphs.append(g) or g)
    with poolgrad.install():
        assert our_ops(lambda: compiled(X)) == {"select_values": 1}
    assert len(graphs) == 1


@pytest.mark.core
def test_inductor_is_imported_by_the_program_and_the_exit_is_quiet():
    result = python(
        "import ctypes, os, sys, torch, poolgrad\n"
        "finders = list(sys.meta_path)\n"
        "with poolgrad.install(): pass\n"
        "print(sys.meta_path == finders)\n"
        "poolgrad.install()\n"
        "torch.max_pool2d(torch.ones(1, 2, 2, requires_grad=True), 2).backward()\n"
        "lazy = ('torch._inductor', 'torch._dynamo', 'poolgrad._core._samples')\n"
        "print([name for name in sys.modules if name.startswith(lazy)])\n"
        "os.environ['TORCHINDUCTOR_MAX_AUTOTUNE'] = '1'\n"
        "from torch._inductor import config, custom_graph_pass\n"
        "ours = config.pre_grad_custom_pass\n"
        "print(config.max_autotune, isinstance(ours, custom_graph_pass.CustomGraphPass))\n"
        # A module that native code still holds at exit has its names cleared one by one.
        "for module in list(sys.modules.values()):\n"
        "    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))\n"
    )
    assert result.stdout.splitlines() == ["True", "[]", "True True"], result.stderr
    assert result.stderr == ""


@pytest.mark.extended
def test_compiled_inference_is_served():
    torch.compiler.reset()
    compiled = torch.compile(nn.Sequential(nn.MaxPool2d(2), nn.Upsample(size=7)), fullgraph=True)
    expected = F.interpolate(F.max_pool2d(X, 2), 7)
    with poolgrad.install(), torch.inference_mode():
        torch.testing.assert_close(compiled(X), expected)
        assert our_ops(lambda: compiled(X)) == {"select_values": 1, "resample": 1}
