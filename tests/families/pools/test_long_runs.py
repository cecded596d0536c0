"""Threads, memory over many steps, and tensors beyond 2^31 elements."""

import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import python

import poolgrad.functional as P

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def step(x):
    x = x.detach().requires_grad_()
    y = P.avg_pool2d(P.max_pool2d(x, 3, 2, "same"), 2, 1, "same")
    return y, *torch.autograd.grad(y, x, y)


def test_eight_threads_give_the_serial_results(real_device):
    torch.set_num_threads(2)
    inputs = [torch.randn(2, 8, 60 + i, 70, device=real_device) for i in range(8)] * 10
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(step, inputs))
    torch.testing.assert_close(results, [step(x) for x in inputs], rtol=0, atol=0)


def test_kernels_release_the_gil():
    x, ticks, done = torch.randn(8, 16, 256, 256, dtype=torch.float64), [], threading.Event()

    def tick():
        while not done.wait(0.0005):
            ticks.append(None)

    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    P.max_pool2d(x[:1, :1], 5, 1)
    sys.setswitchinterval(1000)  # Now a thread keeps the GIL until it gives it up.
    try:
        ticker.start()
        P.max_pool2d(x, 5, 1)
        during = len(ticks)
    finally:
        done.set()
        sys.setswitchinterval(interval)
        ticker.join()
    assert during >= 10


@linux
def test_the_thread_count_is_obeyed_in_a_new_python_thread():
    """It counts new ids, since a thread that was joined may not have exited yet."""
    result = python(
        "import os, threading, torch, poolgrad\n"
        "def extra_threads(count):\n"
        "    torch.set_num_threads(count)\n"
        "    x = torch.empty(4, 16, 128, 128)\n"
        "    def run():\n"
        "        before = set(os.listdir('/proc/self/task'))\n"
        "        poolgrad.functional.max_pool2d(x, 2)\n"
        "        print(len(set(os.listdir('/proc/self/task')) - before))\n"
        "    thread = threading.Thread(target=run)\n"
        "    thread.start(), thread.join()\n"
        "extra_threads(1), extra_threads(3)"
    )
    assert result.stdout.split() == ["0", "2"], result.stderr


@linux
@pytest.mark.extended
def test_memory_stays_flat_over_ten_thousand_changing_steps():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    rng = random.Random(0)
    for count in range(12_000):
        if count == 2_000:
            settled = resident()
        step(
            torch.empty(
                rng.randint(1, 2), rng.randint(1, 9), rng.randint(1, 40), rng.randint(1, 40)
            )
        )
    assert resident() - settled < 2**21


@pytest.mark.slow
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((1, 8, 16386, 16400), 3), ((1, 1, 46400, 46400), 2)],
    ids=["one-sample", "one-plane"],
)
def test_a_tensor_beyond_two_to_the_31_elements(real_device, shape, kernel, last):
    layout = torch.channels_last if last else torch.contiguous_format
    x = torch.empty(shape, dtype=torch.bfloat16, device=real_device, memory_format=layout).zero_()
    assert x.numel() > 2**31
    corner = (..., slice(-12, None), slice(-12, None))
    x[corner] = torch.rand(shape[1], 12, 12) + 1
    small = x[corner].contiguous().requires_grad_()
    x.requires_grad_()
    for function in (P.max_pool2d, P.avg_pool2d):
        y, expected = function(x, kernel, 2), function(small, kernel, 2)
        count = expected.shape[-1]
        grad = torch.zeros_like(y)
        grad[..., -count:, -count:] = 1
        (dx,) = torch.autograd.grad(y, x, grad)
        assert torch.equal(y[..., -count:, -count:], expected)
        assert torch.equal(dx[corner], torch.autograd.grad(expected.sum(), small)[0])
        assert dx.count_nonzero() == dx[corner].count_nonzero()
        del y, dx, grad
