"""Builds the native libraries. The package's metadata is in pyproject.toml.

A wheel is for every machine. Any other build, an editable install included, is for this one.

POOLGRAD_CUDA=0 or 1     never, or always, build the CUDA kernels
POOLGRAD_QUICK_BUILD=1   of the CPU kernels, build only the reference
POOLGRAD_WERROR=1        warnings are errors
POOLGRAD_SANITIZE=1      build the CPU libraries with ASan and UBSan
"""

import copy
import itertools
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from glob import glob
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension, setup
from setuptools.errors import CompileError, LinkError
from torch.utils import cpp_extension

# The ops use only torch's stable C ABI, as of 2.10, and so load under every later torch.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# Apple's compiler has no OpenMP; the kernels then run on one thread.
OPENMP = [] if sys.platform == "darwin" else ["-fopenmp"]
STRICT = os.environ.get("POOLGRAD_WERROR") == "1"
SANITIZED = os.environ.get("POOLGRAD_SANITIZE") == "1"
WANTS_CUDA = os.environ.get("POOLGRAD_CUDA", "")
QUICK = os.environ.get("POOLGRAD_QUICK_BUILD") == "1"
OLDEST_GPU = 70  # The kernels take their arguments as __grid_constant__.
NO_CUDA = "_no_cuda.txt"  # Pip hides a build's output, so the package keeps the reason.
HOST_FLAGS = ["-fvisibility=hidden", "-Wall", "-Wextra", *(["-Werror"] if STRICT else [])]
VARIANTS = runpy.run_path("tools/variants.py")


def host_library(name: str, sources: list[str], flags: list[str], **options: Any) -> Extension:
    """A Python module that links against torch."""
    tuning, sanitizers = ["-O3", "-g0"], []
    if SANITIZED:
        # Python's own flags would make signed overflow defined, and so hide it.
        tuning, sanitizers = ["-Og", "-g1", "-fno-wrapv"], ["-fsanitize=address,undefined"]
        sanitizers += ["-fno-sanitize-recover=all"]
    return Extension(
        f"poolgrad.{name}",
        sources=sorted(sources),
        language="c++",
        include_dirs=[os.path.abspath("csrc")],
        library_dirs=cpp_extension.library_paths(),
        extra_compile_args=[*flags, *tuning, *sanitizers, *OPENMP, *HOST_FLAGS],
        extra_link_args=[*OPENMP, *sanitizers],
        **options,
    )


def cpu_library() -> Extension:
    """The ops and the CPU kernels. The build adds the vector kernels."""
    sources = glob("csrc/torch/*.cpp") + glob("csrc/families/*/*.cpp") + VARIANTS["plain_sources"]()
    return host_library("_C", sources, ["-std=c++17", STABLE_ABI], libraries=["torch_cpu"])


def lasting_headers(folder: str) -> list[str]:
    """Paths to torch's headers that are the same for every copy of this torch.

    Each isolated build has a copy in a new place, for which ninja would compile everything again.
    """
    package = Path(torch.__file__).parent
    link = Path(folder, f"torch-{torch.__version__}-{torch.version.git_version[:8]}").absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(package / "include")
    return [str(link), f"{link}/torch/csrc/api/include"]


def vector_kernels(folder: str, compiler: list[str], portable: bool) -> list[str]:
    """Their sources, once for each instruction set."""
    targets = ["avx512", "avx2", "sse2"] if platform.machine() == "x86_64" else ["neon"]
    wants_all = portable or (STRICT and not SANITIZED)  # A strict build looks for warnings in all.
    if not wants_all and torch.backends.cpu.get_cpu_capability() != "AVX512":
        targets = [target for target in targets if target != "avx512"]
    sources = VARIANTS["write_variants"](folder, [] if QUICK else targets)
    if sources:
        VARIANTS["precompile_prelude"](folder, compiler)
    return sources


def eager_library() -> Extension:
    """Autograd in C++. It is named for the one torch that can load it, and only saves time."""
    release = re.sub(r"\W", "_", torch.__version__.partition("+")[0])
    name = f"_eager_{release}_{torch.version.git_version[:8]}"
    links = ["c10", "torch_cpu", "torch_python"]
    sources = ["csrc/torch/eager/module.cpp"]
    return host_library(name, sources, ["-std=c++20"], libraries=links, optional=not STRICT)


class NoCuda(Exception):
    """Why the CUDA kernels cannot be built."""


def find_toolkit() -> Path:
    """The root of a CUDA toolkit that works here, and that matches torch."""
    if torch.version.cuda is None:
        raise NoCuda(f"torch {torch.__version__} is not a CUDA build")
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    search = f"{home}/bin" if home else f"{os.environ.get('PATH', '')}:/usr/local/cuda/bin"
    nvcc = shutil.which("nvcc", path=search)
    if nvcc is None:
        raise NoCuda(f"there is no nvcc in {home}/bin" if home else "there is no nvcc on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text("#include <cuda_bf16.h>\n__global__ void probe() {}\n")
        probe = subprocess.run(
            [nvcc, "--verbose", "-c", "probe.cu"], cwd=folder, capture_output=True, text=True
        )
    # The nvcc on the path may be a wrapper script, so it is asked where the real one is.
    here = re.search(r"^#\$ _HERE_=(.+)$", probe.stderr, re.MULTILINE)
    major = re.search(r"-D__CUDACC_VER_MAJOR__=(\d+)", probe.stderr)
    if probe.returncode != 0 or not here or not major:
        errors = [line for line in probe.stderr.splitlines() if not line.startswith("#")]
        raise NoCuda(f"{nvcc} cannot compile an empty kernel: {' '.join(errors)}")
    if major[1] != torch.version.cuda.split(".")[0]:
        raise NoCuda(
            f"{nvcc} is CUDA {major[1]}, but torch was built for CUDA {torch.version.cuda}"
        )
    return Path(here[1].strip()).resolve().parent


def every_architecture(toolkit: Path) -> str:
    """All that this torch runs on and nvcc builds for, as `TORCH_CUDA_ARCH_LIST`."""
    listed = subprocess.check_output([toolkit / "bin/nvcc", "--list-gpu-code"], text=True)
    # Before 2.14, torch.cuda.get_arch_list is empty without a GPU.
    torchs = re.findall(r"sm_(\d+)", torch._C._cuda_getArchFlags() or "")
    shared = sorted(int(n) for n in torchs if f"sm_{n}" in listed.split() and int(n) >= OLDEST_GPU)
    if not shared:
        raise NoCuda(f"{toolkit}/bin/nvcc builds for none of torch's architectures, {torchs}")
    # A binary also runs on the later GPUs of its major version, and PTX on all later ones.
    oldest = [next(same) for _, same in itertools.groupby(shared, lambda number: number // 10)]
    return ";".join(f"{number // 10}.{number % 10}" for number in oldest) + "+PTX"


def architecture_flags(toolkit: Path, portable: bool) -> list[str]:
    """For the GPUs in TORCH_CUDA_ARCH_LIST, or else for those that the build is to serve."""
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and (portable or not torch.cuda.is_available()):
        if not portable and WANTS_CUDA != "1":
            raise NoCuda("the machine had no GPU, and only a wheel is built for other machines")
        os.environ["TORCH_CUDA_ARCH_LIST"] = every_architecture(toolkit)
    try:
        asked = cpp_extension._get_cuda_arch_flags()
    except ValueError as error:
        raise NoCuda(f"TORCH_CUDA_ARCH_LIST is not valid: {error}") from error
    # Containers often name every GPU that their torch runs on.
    numbers = [int(re.findall(r"compute_(\d+)", flag)[0]) for flag in asked]
    if max(numbers) < OLDEST_GPU:
        raise NoCuda(f"they need a GPU of sm_{OLDEST_GPU} or later; got sm_{max(numbers)}")
    return [flag for flag, number in zip(asked, numbers, strict=True) if number >= OLDEST_GPU]


def cuda_library(toolkit: Path) -> Extension:
    """The CUDA kernels: a plain shared library, which is loaded only under a CUDA torch."""
    cpp_extension.CUDA_HOME = str(toolkit)
    flags = ["-std=c++17", "-O3", "--threads=0", f"-Xcompiler={','.join(HOST_FLAGS)}"]
    flags += ["-Xfatbin=-compress-all"]  # By itself, nvcc compresses only PTX.
    if STRICT:
        flags += ["-Werror=all-warnings"]
    by_compiler: Any = {"nvcc": flags, "cxx": ["-std=c++17", "-g0", *HOST_FLAGS]}
    return Extension(
        "poolgrad._cuda",
        sources=sorted(glob("csrc/**/cuda/**/*.c[up]*", recursive=True)),
        include_dirs=[os.path.abspath("csrc")],
        language="c++",
        library_dirs=[*cpp_extension.library_paths(), f"{toolkit}/lib64", f"{toolkit}/lib"],
        # A static runtime does not depend on the one that the user's torch brings.
        libraries=["torch_cuda", "cudart_static", "dl", "rt", "pthread"],
        extra_compile_args=by_compiler,
        optional=not STRICT,
    )


def libraries() -> tuple[list[Extension], str]:
    """The CPU libraries, and the CUDA one or else the reason for its absence."""
    on_the_host = [cpu_library(), eager_library()]
    if WANTS_CUDA not in ("", "0", "1"):
        raise SystemExit(f"poolgrad: POOLGRAD_CUDA must be 0 or 1; got {WANTS_CUDA!r}")
    try:
        if WANTS_CUDA == "0":
            raise NoCuda("POOLGRAD_CUDA is 0")
        return [*on_the_host, cuda_library(find_toolkit())], ""
    except NoCuda as reason:
        return on_the_host, do_without_cuda(str(reason))


def do_without_cuda(reason: str) -> str:
    if WANTS_CUDA == "1":
        raise SystemExit(f"poolgrad: POOLGRAD_CUDA is 1, but {reason}")
    print(f"poolgrad: building without CUDA kernels, because {reason}", file=sys.stderr)
    return reason


def first_error(folder: str) -> str:
    """What stops a ninja build. Torch lets that go to the terminal, so the failure is repeated."""
    output = subprocess.run(["ninja", "-j1"], cwd=folder, capture_output=True, text=True).stdout
    found = re.search(r"^.*\b(error|fatal)\b[^:\n]*:.*$", output, re.MULTILINE)
    return found[0] if found else output[-500:]


class Build(cpp_extension.BuildExtension):
    """Leaves it to ninja to say what is out of date, and no library of an earlier build behind."""

    def run(self) -> None:
        self.force, self.parallel = True, self.parallel or 3
        self.portable = "bdist_wheel" in self.distribution.commands
        headers = cpp_extension.include_paths()  # pybind11's too
        if self.editable_mode:  # Setuptools would discard the objects, which the next one needs.
            self.build_temp = f"build/editable-{sys.implementation.cache_tag}"
            headers = lasting_headers(self.build_temp)
        for ext in self.extensions:
            if ext.name != "poolgrad._cuda":
                ext.extra_compile_args += [f"-isystem{path}" for path in headers]
        self.no_cuda = WHY_NO_CUDA
        if not self.no_cuda:
            self.choose_gpus()
        folders = [Path(self.build_lib, "poolgrad"), *([Path("poolgrad")] if self.inplace else [])]
        for folder in folders:
            for pattern in ("_cuda*.so", "_eager_*.so", NO_CUDA):
                for stale in folder.glob(pattern):
                    stale.unlink()
        super().run()
        for folder in folders if self.no_cuda else []:
            (folder / NO_CUDA).write_text(self.no_cuda)

    def choose_gpus(self) -> None:
        library: Any = next(ext for ext in self.extensions if ext.name == "poolgrad._cuda")
        try:
            toolkit = Path(str(cpp_extension.CUDA_HOME))
            library.extra_compile_args["nvcc"] += architecture_flags(toolkit, self.portable)
        except NoCuda as reason:
            self.leave_out_cuda(str(reason))

    def leave_out_cuda(self, reason: str) -> None:
        self.no_cuda = do_without_cuda(reason)
        self.extensions = [ext for ext in self.extensions if ext.name != "poolgrad._cuda"]

    def build_extensions(self) -> None:
        try:
            super().build_extensions()
        except RuntimeError as error:  # Torch has refused the host compiler for this toolkit.
            if self.no_cuda:
                raise
            self.leave_out_cuda(str(error))
            super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        # With a ninja file each, the libraries can be built side by side.
        own = copy.copy(self)
        own.build_temp = os.path.join(self.build_temp, ext.name)
        if ext.name == "poolgrad._C":
            ext = copy.copy(ext)
            compiler = [*self.compiler.compiler_so, *ext.extra_compile_args]
            kernels = vector_kernels(f"{own.build_temp}/variants", compiler, self.portable)
            ext.sources = [*ext.sources, *kernels]
        try:
            super(Build, own).build_extension(ext)
        except (RuntimeError, CompileError, LinkError) as error:  # The first is ninja's failure.
            if ext.name == "poolgrad._cuda":
                by_ninja = isinstance(error, RuntimeError)
                cause = first_error(own.build_temp) if by_ninja else error
                self.no_cuda = do_without_cuda(f"they failed to build: {cause}")
            raise CompileError(f"{ext.name}: {error}") from error


LIBRARIES, WHY_NO_CUDA = libraries()
setup(ext_modules=LIBRARIES, cmdclass={"build_ext": Build})
