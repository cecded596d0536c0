"""The first use of a GPU. The CPU stands in for it, with faults put into its kernels."""

import contextlib
import math
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from support import emulator
from support.operations import SAMPLES
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import poolgrad
import poolgrad.functional as P
from poolgrad import _C
from poolgrad._core import _devices, _native, _selftest
from poolgrad._families.pools import _ops
from poolgrad._families.pools import _samples as pool_samples

CPU, FIRST, SECOND = torch.device("cpu"), torch.device("cuda", 0), torch.device("cuda", 1)
OWN_STREAM = _devices._own_stream
WINDOWS = [4, 2, 2, 2, 1, 0, 0]


@pytest.fixture
def gpus(monkeypatch):
    """Two unused GPUs. `faults[gpu](op, result)` gives what a kernel gives there."""
    state = types.SimpleNamespace(faults={}, tested=[], approved=[], fault=None)
    results = _selftest.Case.results

    @contextlib.contextmanager
    def own_stream(gpu):
        state.tested.append(gpu)
        yield torch.device("cpu", gpu)

    def results_on(case, device):
        state.fault = state.faults.get(device.index)
        return results(case, device)

    def run_kernel(op, *args):
        result = _native.run_kernel(op, *args)
        return state.fault(op, result) if state.fault else result

    monkeypatch.delenv("POOLGRAD_SELF_TEST", raising=False)
    monkeypatch.setattr(_devices, "_faults", {})
    monkeypatch.setattr(_devices, "_own_stream", own_stream)
    monkeypatch.setattr(_selftest.Case, "results", results_on)
    monkeypatch.setattr(pool_samples, "run_kernel", run_kernel)
    monkeypatch.setattr(_native, "HAS_CUDA", True)
    monkeypatch.setattr(_native, "CUDA_IS_OFF", False)
    monkeypatch.setattr(_native, "approve", state.approved.append)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    return state


def raising(error):
    def fault(*_, **__):
        raise error

    return fault


CANNOT_LAUNCH = raising(RuntimeError("poolgrad: CUDA error: no kernel image is available"))


def spoiling(target, dtype, change):
    """Changes the last element of one op's results."""

    def fault(op, result):
        values = result[0] if op == "select" else result
        if op == target and values.dtype == dtype:
            last = (-1,) * values.dim()
            values[last] = change(values[last])
        return result

    return fault


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.namespace)
        return func(*args, **(kwargs or {}))


def pooled_by_us(device):
    with FakeTensorMode():
        x = torch.empty(1, 2, 8, 8, device=device)
        with Recorder() as recorder:
            y = P.max_pool2d(x, 2)
    assert (y.device, y.shape) == (device, (1, 2, 4, 4))
    return "poolgrad" in recorder.seen


@pytest.mark.core
@pytest.mark.filterwarnings("error:poolgrad")
def test_a_sound_gpu_is_tested_once_and_served(gpus):
    assert [pooled_by_us(FIRST) for _ in range(3)] == [True] * 3
    assert gpus.tested == gpus.approved == [0]


@pytest.mark.kernels
def test_every_backend_gives_the_answers(device):
    """Otherwise a sound GPU would be turned down."""
    results = [case.results(device) for case in _selftest.CASES]
    _C.use_instruction_set(_C.instruction_sets()[-1])
    for case, result in zip(_selftest.CASES, results, strict=True):
        assert case.mistake(result, case.results(CPU)) == ""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (CANNOT_LAUNCH, "2x2 max pool (float32, channels-first) failed (poolgrad: CUDA error: no"),
        (spoiling("select", torch.float32, lambda v: v + 1), "forward of the 2x2 max pool"),
        (spoiling("select_values", torch.float16, lambda v: math.nan), "gave nan for"),
        (spoiling("locate", torch.int64, lambda v: v + 1), "indices of the 2x2 max pool"),
        (spoiling("scatter", torch.bfloat16, lambda v: v + 2), "(bfloat16, channels-first) gave"),
        (spoiling("gather", torch.float64, lambda v: v + 1), "gather of the dilated max pool"),
        (spoiling("resample", torch.float32, lambda v: v + 0.01), "forward of the 2x2 average"),
        (spoiling("keep_last", torch.int32, lambda v: -1), "indices of the max unpool"),
    ],
)
def test_a_faulty_gpu_gets_one_warning_and_torchs_ops(gpus, recwarn, fault, cause):
    gpus.faults[0] = fault
    assert [pooled_by_us(FIRST) for _ in range(3)] == [False] * 3
    (message,) = [str(w.message) for w in recwarn if "poolgrad" in str(w.message)]
    assert "torch's ops, because its kernels do not work on cuda:0" in message
    assert cause in message
    assert (gpus.tested, gpus.approved) == ([0], [])


@pytest.mark.parametrize("operation", SAMPLES.values(), ids=SAMPLES)
def test_no_operation_reaches_the_kernels_of_a_faulty_gpu(monkeypatch, operation):
    x = torch.randn(operation.shape, requires_grad=True)
    expected = operation.call(x)
    monkeypatch.setattr(_devices, "_faults", {None: "wrong numbers"})  # the CPU's index
    with mock.patch.multiple(torch.Tensor, is_cpu=False, is_cuda=True), Recorder() as recorder:
        result = operation.call(x)
    assert "poolgrad" not in recorder.seen
    torch.testing.assert_close(result, expected)


def test_each_gpu_has_its_own_verdict(gpus):
    gpus.faults[1] = CANNOT_LAUNCH
    with pytest.warns(UserWarning, match="cuda:1"):
        assert [pooled_by_us(gpu) for gpu in (FIRST, SECOND, FIRST)] == [True, False, True]
    assert (gpus.tested, gpus.approved) == ([0, 1], [0])


def test_the_test_can_be_skipped(gpus, monkeypatch):
    monkeypatch.setenv("POOLGRAD_SELF_TEST", "0")
    assert pooled_by_us(FIRST)
    assert (gpus.tested, gpus.approved) == ([], [0])


def test_a_missing_driver_is_a_fault(gpus, monkeypatch):
    monkeypatch.setattr(_devices, "_own_stream", raising(OSError("libcuda.so.1: not found")))
    with pytest.warns(UserWarning, match="could not run.*libcuda"):
        assert not pooled_by_us(FIRST)


LACKS = {
    "allocator": torch.OutOfMemoryError("CUDA out of memory"),
    "our launch": RuntimeError("poolgrad: CUDA error: out of memory"),
    "torch's call": torch.AcceleratorError("CUDA error: out of memory\nSearch for"),
}


@pytest.mark.parametrize("at_the_start", [False, True])
@pytest.mark.parametrize("error", LACKS.values(), ids=LACKS)
def test_a_lack_of_memory_is_raised_and_decides_nothing(gpus, error, at_the_start):
    gpus.faults[0] = raising(error)
    stream = raising(error) if at_the_start else _devices._own_stream
    with mock.patch.object(_devices, "_own_stream", stream), pytest.raises(torch.OutOfMemoryError):
        pooled_by_us(FIRST)
    gpus.faults.clear()
    assert pooled_by_us(FIRST)


@pytest.mark.parametrize(
    ("cause", "raised"), [("out of memory", torch.OutOfMemoryError), ("unknown", RuntimeError)]
)
def test_a_launch_that_lacks_memory_is_out_of_memory(monkeypatch, cause, raised):
    launch = raising(RuntimeError(f"poolgrad: CUDA error: {cause}"))
    monkeypatch.setattr(torch.ops.poolgrad.select_values.default, "redispatch", launch)
    with pytest.raises(RuntimeError, match=cause) as caught:
        _native.run_kernel("select_values", OnAGpu(torch.ones(1, 4)), WINDOWS, False, False)
    assert caught.type is raised


def test_a_warning_that_is_an_error_comes_once_too(gpus):
    gpus.faults[0] = CANNOT_LAUNCH
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "poolgrad")
        with pytest.raises(UserWarning):
            pooled_by_us(FIRST)
        assert not pooled_by_us(FIRST)


def test_fake_tensors_on_a_gpu_that_is_not_there_get_our_ops(gpus):
    assert _devices.has_kernels(torch.device("cuda", 2))
    assert gpus.tested == gpus.approved == []


@pytest.mark.parametrize("switched_off", [False, True])
def test_a_build_without_cuda_says_why_once(gpus, monkeypatch, tmp_path, recwarn, switched_off):
    (tmp_path / "_no_cuda.txt").write_text("nvcc fatal : Unsupported gpu architecture")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(_native, "_PACKAGE", tmp_path)
    monkeypatch.setattr(_native, "CUDA_IS_OFF", switched_off)
    monkeypatch.setattr(_native, "WHY_NO_CUDA", _native._load_cuda_kernels())
    monkeypatch.setattr(_native, "HAS_CUDA", False)
    assert not any(_devices.has_kernels(gpu) for gpu in (FIRST, SECOND, FIRST))
    messages = [str(warning.message) for warning in recwarn]
    assert len(messages) == (not switched_off)
    assert all("Unsupported gpu" in m and "POOLGRAD_CUDA=1 pip install" in m for m in messages)


def test_threads_that_come_together_share_one_test(gpus):
    barrier = threading.Barrier(4)

    def first_use(_):
        barrier.wait()
        return _devices.has_kernels(FIRST)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first_use, range(4))) == [True] * 4
    assert gpus.tested == [0]


def double_if_served(x):
    return x.sin() * (2 if _devices.has_kernels(FIRST) else 1)


@contextlib.contextmanager
def setting(setter, value, default):
    setter(value)
    try:
        yield
    finally:
        setter(default)


class RefusingFunctions(TorchFunctionMode):
    __torch_function__ = raising(AssertionError)


class RefusingOps(TorchDispatchMode):
    __torch_dispatch__ = raising(AssertionError)


CONTEXTS = {
    "function mode": RefusingFunctions,
    "dispatch mode": RefusingOps,
    "autocast": lambda: torch.autocast("cpu"),
    "inference mode": torch.inference_mode,
    "default device": lambda: torch.device("meta"),
    "default dtype": lambda: setting(torch.set_default_dtype, torch.float16, torch.float32),
    "deterministic": lambda: setting(torch.use_deterministic_algorithms, True, False),
    "dual level": torch.autograd.forward_ad.dual_level,
}


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
def test_the_callers_context_neither_sees_nor_sways_the_test(gpus, context):
    random_state = torch.get_rng_state()
    with context():
        assert _devices.has_kernels(FIRST)
    assert gpus.approved == [0]
    assert torch.equal(torch.get_rng_state(), random_state)


class Doubler(torch.nn.Module):
    def forward(self, x):
        return double_if_served(x)


def slope(function):
    return lambda x: torch.autograd.grad(function(x.requires_grad_()).sum(), x)[0]


SLOPES = {
    "vmap of grad": torch.vmap(torch.func.grad(double_if_served)),
    "checkpoint": slope(lambda x: checkpoint(double_if_served, x, use_reentrant=False)),
    "compile": slope(
        lambda x: torch.compile(double_if_served, backend="aot_eager", fullgraph=True)(x)
    ),
    "export": slope(lambda x: torch.export.export(Doubler(), (x,)).module()(x)),
    "strict export": slope(lambda x: torch.export.export(Doubler(), (x,), strict=True).module()(x)),
}


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:poolgrad")
@pytest.mark.parametrize("sound", [True, False])
@pytest.mark.parametrize("transformed", SLOPES.values(), ids=SLOPES)
def test_the_first_use_may_be_inside_a_transform(gpus, transformed, sound):
    torch.compiler.reset()
    gpus.faults[0] = None if sound else CANNOT_LAUNCH
    assert transformed(torch.zeros(3)).tolist() == [2 if sound else 1] * 3
    assert gpus.tested == [0]


def test_the_test_keeps_out_of_every_capture(gpus, monkeypatch):
    """Its thread is first exempted from the rules of captures, and then finds a free stream."""
    calls, threads = [], set()

    def call(name, value=None):
        calls.append((name, value))
        threads.add(threading.current_thread())

    def exchange(mode):
        call("capture mode", mode._obj.value)

    streams = iter(["captured", "free"])
    driver = types.SimpleNamespace(cuThreadExchangeStreamCaptureMode=exchange)
    monkeypatch.setattr(_devices, "_own_stream", OWN_STREAM)
    monkeypatch.setattr(_devices.ctypes, "CDLL", lambda _: driver)
    monkeypatch.setattr(_selftest, "faults", lambda device: iter(call("test", device) or ()))
    with mock.patch.multiple(
        torch.cuda,
        set_device=lambda gpu: call("device", gpu),
        Stream=lambda priority: next(streams),
        set_stream=lambda stream: call("stream", stream),
        is_current_stream_capturing=lambda: calls[-1] == ("stream", "captured"),
        get_sync_debug_mode=lambda: 2,
        set_sync_debug_mode=lambda mode: call("debug mode", mode),
    ):
        assert _devices.has_kernels(SECOND)
    assert calls == [
        ("capture mode", 2),
        ("device", 1),
        ("stream", "captured"),
        ("stream", "free"),
        ("debug mode", 0),
        ("test", SECOND),
        ("debug mode", 2),
    ]
    assert threading.current_thread() not in threads


class OnAGpu(torch.Tensor):
    """Says that it is on the first GPU, and keeps its values on the CPU."""

    @staticmethod
    def __new__(cls, host):
        tensor = cls._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=FIRST)
        tensor.host = host
        return tensor

    def cpu(self):
        return self.host

    __torch_function__ = torch._C._disabled_torch_function_impl
    __torch_dispatch__ = classmethod(raising(AssertionError))


def test_an_exported_programs_ops_run_on_the_host_of_a_faulty_gpu(gpus, monkeypatch):
    gpus.faults[0] = CANNOT_LAUNCH
    with pytest.warns(UserWarning, match="no kernel image"):
        _devices.has_kernels(FIRST)
    monkeypatch.setattr(torch.Tensor, "to", lambda host, _: OnAGpu(host))
    cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    x = OnAGpu(torch.tensor([[1.0, 3, 4, 2]]))
    values, code = torch.ops.poolgrad.select.default.redispatch(cuda, x, WINDOWS, False, False)
    result = torch.ops.poolgrad.scatter.default.redispatch(cuda, values, code, WINDOWS, False, True)
    assert (values.host.tolist(), result.host.tolist()) == ([[3, 4]], [[0, 3, 4, 0]])
    with pytest.raises(RuntimeError, match="code must be on cuda:0; got cpu"):
        torch.ops.poolgrad.scatter.default.redispatch(cuda, values, code.host, WINDOWS, False, True)


def empty_on_gpu(gpu):
    """A plain CUDA tensor with no elements, made without a call to CUDA."""
    device = torch.device("cuda", gpu)
    storage = torch._C._construct_storage_from_data_pointer(0, device, 0)
    layout = {"size": (0, 4), "stride": (4, 1), "storage_offset": 0, "dtype": torch.float32}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(
        {"nbytes": 0, "data_ptr": 0, "device": device, **layout}, storage
    )


@pytest.mark.skipif(not (_native.EAGER and torch.version.cuda), reason="needs C++ autograd, CUDA")
def test_only_a_gpu_that_has_passed_is_reached_without_python():
    """The plan cache takes the same tensors as these ops do."""
    passed, untested = empty_on_gpu(100), empty_on_gpu(101)
    _native.approve(100)
    run = _ops.select_values._direct.run
    assert run((untested, [], False, False)) is None
    with pytest.raises(RuntimeError, match="poolgrad: windows must have"):
        run((passed, [], False, False))


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
def test_compare_waits_for_the_devices_of_the_inputs(monkeypatch):
    waits = []
    monkeypatch.setattr(torch.accelerator, "synchronize", waits.append)
    model, x = torch.nn.MaxPool1d(2), torch.ones(1, 4)
    poolgrad.compare(model, x, seconds=0)
    assert waits == []
    unread = types.MappingProxyType({"tensor": empty_on_gpu(1)})  # It is not copied.
    poolgrad.compare(model, x, unread, loss=lambda model, x, _: model(x), seconds=0)
    assert set(waits) == {SECOND}


TOO_LARGE = (torch.ones(1, 4), [4, 2**50, 1, 1, 1, 0, 0], False, False)


@pytest.mark.parametrize(
    ("cause", "raised"),
    [
        (torch.OutOfMemoryError("Tried to allocate 4 PiB"), torch.OutOfMemoryError),
        (torch.AcceleratorError("CUDA error: out of memory"), torch.OutOfMemoryError),
        (RuntimeError("CUDA error: device-side assert triggered"), RuntimeError),
    ],
)
def test_only_a_lack_of_memory_is_out_of_memory(monkeypatch, cause, raised):
    monkeypatch.setattr(torch, "empty", raising(cause))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with pytest.raises(RuntimeError, match=f"a Float tensor of shape .*{cause}") as caught:
        _native.run_kernel("select_values", *TOO_LARGE)
    assert caught.type is raised
    assert ("out of memory" in str(caught.value)) == (raised is torch.OutOfMemoryError)


@pytest.mark.emulator
@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
@pytest.mark.parametrize("device", [f"emulator-{emulator.MODES[0]}"], indirect=True)
@pytest.mark.parametrize(
    ("cause", "words"),
    [(torch.OutOfMemoryError, "out of memory for"), (RuntimeError, "torch failed on")],
)
def test_a_failed_sort_is_out_of_memory_only_if_it_was(device, cause, words):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sort.stable", raising(cause("injected")), "CPU")
        with pytest.raises(RuntimeError, match=f"^poolgrad: {words} the sort of .*injected"):
            P.scatter_indices(torch.ones(1, 3), torch.tensor([[0, 1, 0]]), 2)


def test_the_cpus_lack_of_memory_stays_a_runtime_error_as_in_torch():
    with pytest.raises(RuntimeError, match="out of memory for a Float tensor") as caught:
        _native.run_kernel("select_values", *TOO_LARGE)
    assert caught.type is RuntimeError
