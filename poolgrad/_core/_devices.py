"""Whether our kernels serve a GPU. Each has to pass the self-test, when it is first used."""

import contextlib
import ctypes
import os
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future

import torch

from poolgrad._core import _native, _torch_private

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED

_faults: dict[int, str] = {}  # for each GPU that has been used; "" if it passed
_lock = threading.Lock()


def has_kernels(device: torch.device) -> bool:
    """Whether the native ops take tensors on this CUDA device; if not, torch's ops do."""
    return not fault(device.index)


def fault(gpu: int) -> str:
    """Why the kernels do not serve a GPU, or "". The first time, that is also a warning."""
    if gpu in _faults:
        return _faults[gpu]
    with _lock:
        if gpu not in _faults:
            _decide(gpu)
    return _faults[gpu]


_torch_private.make_constant_to_dynamo(fault)


def _decide(gpu: int) -> None:
    if _native.HAS_CUDA and gpu >= torch.cuda.device_count():
        _faults[gpu] = ""  # Only fake tensors can be there.
        return
    cause = _test(gpu) if _native.HAS_CUDA else _native.WHY_NO_CUDA
    news = cause not in _faults.values()
    if not cause:
        _native.approve(gpu)
    _faults[gpu] = cause
    if cause and news and not _native.CUDA_IS_OFF:
        warnings.warn(
            f"poolgrad pools CUDA tensors with torch's ops, because {cause}", stacklevel=2
        )


def _test(gpu: int) -> str:
    """Runs on a new thread, which has none of the caller's modes, transforms, hooks or streams."""
    if os.environ.get("POOLGRAD_SELF_TEST") == "0":
        return ""
    outcome: Future[str] = Future()

    def run() -> None:
        try:
            from poolgrad._core import _selftest  # Only now, since it imports every sample.

            with _own_stream(gpu) as device:
                found = next(_selftest.faults(device), "")
        except Exception as error:
            if _native.lacks_gpu_memory(error):  # That decides nothing: the next call tries again.
                outcome.set_exception(torch.OutOfMemoryError(str(error)))
            else:
                outcome.set_result(f"the self-test could not run ({error!r})")
        else:
            outcome.set_result(found)

    threading.Thread(target=run, name="poolgrad-self-test").start()
    found = outcome.result()
    return found and f"its kernels do not work on cuda:{gpu}: {found}"


@contextlib.contextmanager
def _own_stream(gpu: int) -> Iterator[torch.device]:
    """Lets a new thread allocate and wait on a GPU, even while another captures a graph."""
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))
    torch.cuda.set_device(gpu)
    # Torch hands out the same few streams in turn; those of high priority are seldom asked for.
    torch.cuda.set_stream(torch.cuda.Stream(priority=-1))
    while torch.cuda.is_current_stream_capturing():
        torch.cuda.set_stream(torch.cuda.Stream(priority=-1))
    # This mode is the whole process's, and would refuse the copies.
    if debug_mode := torch.cuda.get_sync_debug_mode():
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield torch.device("cuda", gpu)
    finally:
        if debug_mode:
            torch.cuda.set_sync_debug_mode(debug_mode)
