"""Calls that would take minutes: they heed a signal, and their scratch stays small."""

import signal
import sys
from functools import partial

import pytest
import torch
from support import python

import poolgrad.functional as P
from poolgrad import morphology
from poolgrad._core import _kernels


def image(side):
    return torch.rand(1, side, side)


def holes(side):
    return torch.rand(side, side) > 0.5


# Each makes the inputs, and gives the call.
CALLS = {
    "dilation": lambda: partial(morphology.dilation, image(2000), holes(301), weight=image(301)[0]),
    "shared tiles": lambda: partial(morphology.erosion, image(1500), holes(901)),
    "median": lambda: partial(P.median_pool2d, image(1500), None, 1, "same", footprint=holes(301)),
    "blur": lambda: partial(P.weighted_pool, image(1500), [torch.rand(200_001)], 1, "same"),
    "skeleton": lambda: partial(morphology.soft_skeleton, torch.rand(1, 1, 99, 20_000), 20_000),
    "padded pool": lambda: partial(
        P.max_pool2d, image(3000).double(), 2001, 1, "same", 2, padding_mode="reflect"
    ),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CALLS)
def test_a_signals_handler_ends_a_call(name, threads):
    """The timer counts the process's CPU time, and a call that ends by itself is recorded."""
    call = CALLS[name]()
    torch.set_num_threads(threads)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with _kernels.recording() as finished, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            call()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert {label.partition(".")[0] for label in finished} <= {"pad"}
    assert P.median_pool1d(torch.arange(5.0)[None], 5).item() == 2


@pytest.mark.extended
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_balls_scratch_grows_with_neither_its_chords_nor_the_threads():
    result = python(
        "import torch\n"
        "from poolgrad.morphology import ball, dilation\n"
        "def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
        "torch.set_num_threads(8)\n"
        "x, footprint = torch.zeros(128, 128, 128), ball(40)\n"
        "x[50, 60, 70] = 1\n"
        "before = peak()\n"
        "y = dilation(x, footprint)\n"
        "print((peak() - before) // 1024)\n"
        "assert torch.equal(y[10:91, 20:101, 30:111], footprint.float())\n"
        "assert y.sum() == footprint.sum()"
    )
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 128
