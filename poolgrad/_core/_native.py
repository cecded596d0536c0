"""Loads the native libraries, which registers the ops, and chooses their kernels."""

import math
import os
import re
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

# Torch is the one dependency, and neither it nor poolgrad needs NumPy.
warnings.filterwarnings("ignore", "Failed to initialize NumPy: No module named 'numpy'")

import torch  # noqa: E402 First: our library links against those that torch loads.

_PACKAGE = Path(__file__).parents[1]
_CPU_KEY = torch.DispatchKeySet(torch.DispatchKey.CPU)

if find_spec("poolgrad._C") is None:
    raise ImportError(
        f"poolgrad's native library is not built in {_PACKAGE}. Run `pip install -e .` in "
        f"{_PACKAGE.parent}, or run Python from another directory to use an installed copy."
    )

from poolgrad import _C  # noqa: E402


def _choose_instruction_set() -> None:
    name = os.environ.get("POOLGRAD_ISA", "").lower()
    if not name:
        return
    if name not in _C.instruction_sets():
        raise ValueError(
            f"POOLGRAD_ISA must be one of {_C.instruction_sets()} on this processor; got {name!r}"
        )
    _C.use_instruction_set(name)


def _load_cuda_kernels() -> str:
    """Gives the reason if it cannot."""
    if CUDA_IS_OFF:
        return "POOLGRAD_CUDA is 0"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not built for CUDA"
    library = next(_PACKAGE.glob("_cuda*.so"), None)
    if library is None:
        note = _PACKAGE / "_no_cuda.txt"  # from setup.py
        reason = f" ({note.read_text()})" if note.exists() else ""
        return (
            f"it was built without CUDA kernels{reason}. To get them, put the CUDA toolkit's nvcc "
            "on the PATH and install again with "
            "`POOLGRAD_CUDA=1 pip install --no-build-isolation --no-cache-dir .`"
        )
    try:
        _C.load_kernels(True, str(library))
    except RuntimeError as error:
        return f"its CUDA kernels could not be loaded: {error}"
    return ""


def _load_eager_library() -> ModuleType | None:
    """The library that is named for this torch, as in setup.py. Under another it could crash."""
    release = re.sub(r"\W", "_", torch.__version__.partition("+")[0])
    name = f"poolgrad._eager_{release}_{torch.version.git_version[:8]}"
    try:
        return import_module(name) if find_spec(name) else None
    except ImportError as error:
        warnings.warn(f"poolgrad could not load its C++ autograd: {error}", stacklevel=2)
        return None


def approve(gpu: int) -> None:
    """Lets calls reach a GPU that has passed its self-test without Python."""
    if EAGER:
        EAGER.approve(gpu)


def lacks_gpu_memory(error: BaseException) -> bool:
    """Outside torch's allocator, that is one of CUDA's errors: loading a kernel takes memory."""
    return isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error)


def run_kernel(name: str, *args: Any) -> Any:
    """Calls a native op and nothing else. One function, registered for the CPU, serves CUDA too.

    Through the stable ABI it can raise only a plain RuntimeError, but batch-size finders catch
    `torch.OutOfMemoryError`.
    """
    try:
        return getattr(torch.ops.poolgrad, name).default.redispatch(_CPU_KEY, *args)
    except RuntimeError as error:
        exhausted = str(error).startswith("poolgrad: out of memory") or lacks_gpu_memory(error)
        if exhausted and args[0].is_cuda:
            raise torch.OutOfMemoryError(f"CUDA out of memory. {error}") from None
        raise


def diagnose(gpu: int, sizes: list[int], item_bytes: int, sorting: bool) -> tuple[bool, str]:
    """For csrc/torch/tensors.h: whether an allocation or sort lacked memory, and the message."""
    device = torch.device("cuda", gpu) if gpu >= 0 else torch.device("cpu")
    try:
        memory = torch.empty(math.prod(sizes) * item_bytes, dtype=torch.uint8, device=device)
        if sorting:
            memory.view(torch.int64).view(sizes).sort(dim=1, stable=True)
    except RuntimeError as error:
        return lacks_gpu_memory(error) or "DefaultCPUAllocator" in str(error), str(error)
    return True, "Another thread or process has since freed enough."


def describe() -> str:
    """The build, on one line."""
    threads = f"{torch.get_num_threads()} threads" if _C.openmp else "1 thread (no OpenMP)"
    cuda = "CUDA kernels loaded" if HAS_CUDA else "no CUDA kernels"
    if HAS_CUDA and not torch.cuda.is_available():
        cuda += " (no GPU found)"
    kernels = f"{_C.cpu_kernels()} CPU kernels, {threads}, {cuda}"
    return f"torch {torch.__version__}, {kernels}, {'C++' if EAGER else 'Python'} autograd"


_choose_instruction_set()
CUDA_IS_OFF = os.environ.get("POOLGRAD_CUDA") == "0"
WHY_NO_CUDA = _load_cuda_kernels()
HAS_CUDA = not WHY_NO_CUDA
EAGER: Any = _load_eager_library()
