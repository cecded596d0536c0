"""One test body serves every backend, through the `device` fixture."""

import ctypes
import os
import zlib

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import emulator

from poolgrad import _C
from poolgrad._core import _native, _plans

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("POOLGRAD_EXAMPLES", 100)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The quick set has the best instruction set alone, but for the tests of the table.
BEST, *NARROWER = _C.instruction_sets()
INSTRUCTION_SETS = [BEST, *(pytest.param(name, marks=pytest.mark.extended) for name in NARROWER)]
GPU = ["cuda"] if _native.HAS_CUDA and torch.cuda.is_available() else []
EMULATED = [pytest.param(f"emulator-{mode}", marks=pytest.mark.emulator) for mode in emulator.MODES]


def is_another_modes_turn(item):
    """The emulator is slow, so its modes share out the cases of a test that has several."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    backend = str(given.get("device"))
    if not backend.startswith("emulator-") or len(given) == 1 or item.get_closest_marker("forced"):
        return False
    turn = zlib.crc32(item.name.replace(backend, "").encode()) % len(emulator.MODES)
    return backend != f"emulator-{emulator.MODES[turn]}"


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("emulator"):
            item.add_marker("extended")
        if is_another_modes_turn(item):
            item.add_marker("slow")


def poison_new_memory(byte):
    """With glibc, an element that no kernel writes then cannot pass for a zero. 0 turns it off."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(-6, byte)  # M_PERTURB


def kernels_named(name):
    default = _C.cpu_kernels()
    if name.startswith("emulator-"):
        emulator.load(name.removeprefix("emulator-"))
    elif name != "cuda":
        _C.use_instruction_set(name)
    poison_new_memory(0x84)
    try:
        yield torch.device("cuda" if name == "cuda" else "cpu")
    finally:
        poison_new_memory(0)
        _C.use_instruction_set(default)


@pytest.fixture(params=[*INSTRUCTION_SETS, *EMULATED, *GPU])
def device(request):
    """A device, for each set of kernels that this machine can run."""
    yield from kernels_named(request.param)


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request):
    """Each set of CPU kernels, for tests of routes that only they have."""
    yield from kernels_named(request.param)


@pytest.fixture(params=["cpu", *GPU])
def real_device(request):
    """Each device once, for tests of what lies above the kernels."""
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    for cache in _plans.CACHES:  # A plan would get past what a test patches.
        cache.clear()
    torch.set_num_threads(1)  # Test workers share the cores. A test of threads sets its own count.
