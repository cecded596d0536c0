"""Loads the native libraries, which registers the ops, and chooses their kernels."""

import os
import re
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch  # First: our library links against those that torch loads.

_PACKAGE = Path(__file__).parent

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


def _load_cuda_kernels() -> bool:
    library = next(_PACKAGE.glob("_cuda*.so"), None)
    if library is None or torch.version.cuda is None:
        return False
    try:
        _C.load_kernels(True, str(library))
    except RuntimeError as error:
        warnings.warn(f"poolgrad could not load its CUDA kernels: {error}", stacklevel=2)
        return False
    return True


def _load_eager_library() -> ModuleType | None:
    """The library that is named for this torch, as in setup.py. Under another it could crash."""
    release = re.sub(r"\W", "_", torch.__version__.partition("+")[0])
    name = f"poolgrad._eager_{release}_{torch.version.git_version[:8]}"
    try:
        return import_module(name) if find_spec(name) else None
    except ImportError as error:
        warnings.warn(f"poolgrad could not load its C++ autograd: {error}", stacklevel=2)
        return None


def describe() -> str:
    """The build, on one line."""
    threads = f"{torch.get_num_threads()} threads" if _C.openmp else "1 thread (no OpenMP)"
    cuda = "CUDA kernels loaded" if HAS_CUDA else "no CUDA kernels"
    if HAS_CUDA and not torch.cuda.is_available():
        cuda += " (no GPU found)"
    kernels = f"{_C.cpu_kernels()} CPU kernels, {threads}, {cuda}"
    return f"torch {torch.__version__}, {kernels}, {'C++' if EAGER else 'Python'} autograd"


_choose_instruction_set()
HAS_CUDA = _load_cuda_kernels()
EAGER = _load_eager_library()
