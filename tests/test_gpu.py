"""What only a GPU can show: streams, graphs, devices and CUDA's errors."""

import pytest
import torch
from operations import OPERATIONS, distinct
from support import python

import poolgrad.functional as P
from poolgrad import _native

pytestmark = pytest.mark.skipif(
    not (_native.HAS_CUDA and torch.cuda.is_available()), reason="needs the CUDA kernels and a GPU"
)


def step(function, x):
    y = function(x)
    return y.detach(), *torch.autograd.grad(y, x, y.detach())


def stem(x):
    return P.max_pool2d(x, 3, 2, 1)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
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


@pytest.mark.parametrize("call", ["scatter_indices(x, i, [4])", "gather_indices(x, i)"])
def test_an_index_out_of_range_is_a_device_side_assertion(call):
    result = python(
        "import torch, poolgrad\n"
        "x, i = torch.ones(1, 1, 4).cuda(), torch.tensor([[[0, 1, 2, 4]]]).cuda()\n"
        f"poolgrad.functional.{call}.cpu()"
    )
    assert result.returncode != 0
    assert "indices must be inside the plane" in result.stdout + result.stderr
