"""Builds the native library. The package's metadata is in pyproject.toml."""

import os
import sys
from glob import glob

import pybind11
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, include_paths, library_paths

# Only torch's stable C ABI, as of 2.10, is used: the binary loads under every later torch.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# Apple's compiler has no OpenMP; the kernels then run on one thread.
OPENMP = [] if sys.platform == "darwin" else ["-fopenmp"]
WARNINGS = ["-Wall", "-Wextra"] + (["-Werror"] if os.environ.get("POOLGRAD_WERROR") == "1" else [])


def cpu_library() -> Extension:
    """The ops, the CPU kernels and the Python module."""
    # Ours comes first: torch bundles a pybind11 too.
    headers = [pybind11.get_include(), *include_paths()]
    return Extension(
        "poolgrad._C",
        sources=sorted(glob("csrc/*.cpp") + glob("csrc/cpu/*.cpp")),
        depends=sorted(glob("csrc/*.h") + glob("csrc/cpu/*.h")),
        language="c++",
        library_dirs=library_paths(),
        libraries=["torch_cpu"],
        extra_compile_args=[
            *("-std=c++17", "-O3", "-g0", "-fvisibility=hidden", STABLE_ABI, *OPENMP, *WARNINGS),
            *(f"-isystem{path}" for path in headers),
        ],
        extra_link_args=OPENMP,
    )


setup(ext_modules=[cpu_library()], cmdclass={"build_ext": BuildExtension})
