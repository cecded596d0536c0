"""What only a GPU can show: streams, graphs, devices and CUDA's errors."""

import os

import pytest
import torch
from support import python
from support.operations import OPERATIONS, SAMPLES, distinct

import poolgrad.functional as P
from poolgrad._core import _devices, _native, _selftest

pytestmark = pytest.mark.skipif(
    not (_native.HAS_CUDA and torch.cuda.is_available()), reason="needs the CUDA kernels and a GPU"
)


def step(function, x):
    y = function(x)
    return y.detach(), *torch.autograd.grad(y, x, y.detach())


def stem(x):
    return P.max_pool2d(x, 3, 2, 1)


def test_the_kernels_serve_this_gpu():
    """Otherwise, the tests on it have only compared torch with torch."""
    assert list(_selftest.faults(torch.device("cuda", 0))) == []
    assert _devices.fault(0) == ""


FIRST_USES = {
    "captured": "with torch.cuda.graph(graph): y = pool(x)\ngraph.replay()",
    "beside a capture": (
        "with torch.cuda.graph(graph):\n"
        "    with ThreadPoolExecutor() as other: other.submit(has_kernels, x.device).result()\n"
        "    y = pool(x)\n"
        "graph.replay()"
    ),
    "compiled": "y = torch.compile(pool, backend='aot_eager', fullgraph=True)(x)",
    "without waits": (
        "torch.cuda.set_sync_debug_mode(2)\ny = pool(x)\ntorch.cuda.set_sync_debug_mode(0)"
    ),
    "exported": "y = torch.ops.poolgrad.select_values(x, [4, 2, 2, 2, 1, 0, 0], False, False)",
}


@pytest.mark.parametrize("first_use", FIRST_USES.values(), ids=FIRST_USES)
def test_the_first_use_disturbs_nothing(first_use):
    result = python(
        "import torch, poolgrad\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from poolgrad._core._devices import _faults, has_kernels\n"
        "x, pool = torch.tensor([[1.0, 3, 4, 2]]).cuda(), poolgrad.MaxPool1d(2)\n"
        "graph, random_state = torch.cuda.CUDAGraph(), torch.cuda.get_rng_state()\n"
        f"{first_use}\n"
        "print(y.tolist(), _faults, torch.equal(torch.cuda.get_rng_state(), random_state))",
        env=os.environ | {"POOLGRAD_SELF_TEST": "1"},
    )
    assert result.stdout == "[[3.0, 4.0]] {0: ''} True\n", result.stderr


CAPTURED = OPERATIONS | {"relu": SAMPLES["ReLU in place"]}


@pytest.mark.parametrize("operation", CAPTURED.values(), ids=CAPTURED)
def test_a_step_is_captured_in_a_graph(operation):
    """Capture fails on a host synchronisation, and misses work on any other stream."""
    x = distinct(operation.shape, "cuda", torch.float32)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(operation.call, x)
    with torch.cuda.graph(graph, stream=side):
        captured = step(operation.call, x)
    x.detach().copy_(distinct(operation.shape, "cuda", torch.float32))
    graph.replay()
    torch.testing.assert_close(captured, step(operation.call, x), rtol=0, atol=0)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_deterministic_mode_gives_the_cpus_results(operation):
    x = distinct(operation.shape, "cpu", torch.float32)
    torch.use_deterministic_algorithms(True)
    try:
        results = step(operation.call, x.cuda())
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(results, step(operation.call, x), check_device=False)


def test_every_run_gives_the_same_bits():
    x = torch.randn(32, 64, 56, 56, device="cuda").relu().requires_grad_()
    indices = torch.randint(50, x.shape, device="cuda")
    for function in (stem, lambda x: P.scatter_indices(x, indices, (5, 10))):
        first = step(function, x)
        for _ in range(5):
            torch.testing.assert_close(step(function, x), first, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_tensors_device_is_used():
    x = torch.randn(2, 8, 16, 16, requires_grad=True)
    torch.testing.assert_close(step(stem, x.to("cuda:1")), step(stem, x), check_device=False)
    assert torch.cuda.current_device() == 0


def test_running_out_of_memory_has_torchs_type():
    with pytest.raises(torch.OutOfMemoryError):
        P.interpolate(torch.ones(1, 1, 1, 1, device="cuda"), (2**20, 2**20))


def test_an_allocation_on_a_dead_gpu_is_not_out_of_memory():
    result = python(
        "import contextlib, torch, poolgrad\n"
        "x = torch.ones(1, 1, 1, 1).cuda()\n"
        "poolgrad.functional.interpolate(x, 2)\n"
        "with contextlib.suppress(RuntimeError): torch._assert_async(x == 0), x.cpu()\n"
        "poolgrad.functional.interpolate(x, 8192)"
    )
    assert "_interpolate.py" in result.stderr
    assert "out of memory" not in result.stderr


@pytest.mark.parametrize("call", ["scatter_indices(x, i, [4])", "gather_indices(x, i)"])
def test_an_index_out_of_range_is_a_device_side_assertion(call):
    result = python(
        "import torch, poolgrad\n"
        "x, i = torch.ones(1, 1, 4).cuda(), torch.tensor([[[0, 1, 2, 4]]]).cuda()\n"
        f"poolgrad.functional.{call}.cpu()"
    )
    assert result.returncode != 0
    assert "indices must be from 0 to" in result.stdout + result.stderr
