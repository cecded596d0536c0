"""Shapes that keep changing must not fragment the heap."""

import ctypes
import gc
import subprocess
import sys

import pytest
import torch

import poolgrad.functional as P


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_a_new_shape_leaves_nothing_on_the_heap():
    """A small block that outlives its call would keep the tensors' blocks from merging."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    x, used = torch.zeros(1, 1, 2, 2000), []
    gc.collect()
    for width in range(2, 2000):
        P.avg_pool2d(x[..., :width], 2)
        if width > 1200 and width % 20 == 0:  # By now, the table has been full.
            used.append(mallinfo().used)
    assert max(used) - min(used) < 100_000


CHANGING_SHAPES = """
import random, sys, torch, poolgrad.functional
pool = sys.modules[sys.argv[1]].avg_pool2d
random.seed(0)
losses = []
for _ in range(6000):
    shape = [random.randint(*ends) for ends in [(1, 4), (8, 64), (8, 200), (8, 200)]]
    loss = pool(torch.ones(shape, requires_grad=True), 2).sum()
    loss.backward()
    losses.append(loss.detach())
print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))
"""


@pytest.mark.slow
def test_changing_shapes_take_no_more_memory_than_with_torch():
    ours, torchs = (
        int(subprocess.check_output([sys.executable, "-c", CHANGING_SHAPES, module]))
        for module in ("poolgrad.functional", "torch.nn.functional")
    )
    assert ours < 1.2 * torchs
