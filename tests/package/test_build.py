"""setup.py and the build backend."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import setuptools
import torch

ROOT = Path(__file__).parents[2]
needs_a_cuda_torch = pytest.mark.skipif(
    not torch.version.cuda, reason="needs a CUDA build of torch"
)

NVCC = """#!/bin/sh
case "$*" in
  *probe.cu*) printf '#$ _HERE_=%s\\n-D__CUDACC_VER_MAJOR__={major}\\n' "$(dirname "$0")" >&2 ;;
  --version) echo 'Cuda compilation tools, release {release}, V{release}.0' ;;
  --list-gpu-code) printf 'sm_%s\\n' 50 60 75 80 86 87 89 90 100 103 120 121 ;;
  *) echo "nvcc fatal   : Unsupported gpu architecture 'compute_70'" >&2; exit 1 ;;
esac
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds empty sources in place, with an nvcc that compiles only the probe."""
    project, nvcc = tmp_path / "project", tmp_path / "cuda/bin/nvcc"
    for name in [
        "csrc/torch/module.cpp",
        "csrc/torch/eager/module.cpp",
        "csrc/families/a/cuda/a.cu",
        "poolgrad/a.py",
    ]:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    shutil.copy(ROOT / "setup.py", project)
    shutil.copytree(ROOT / "tools", project / "tools")
    nvcc.parent.mkdir(parents=True)
    monkeypatch.chdir(project)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", None)
    setup = setuptools.setup
    monkeypatch.setattr(setuptools, "setup", lambda **given: setup(**given, packages=["poolgrad"]))
    theirs = {k: v for k, v in os.environ.items() if not k.startswith(("POOLGRAD", "TORCH_CUDA"))}
    search = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # for ninja

    def run(*command, major=None, release=torch.version.cuda, missing=False, **variables):
        """Gives the code that nvcc was asked for."""
        monkeypatch.setattr(sys, "argv", ["setup.py", *(command or ["build_ext", "--inplace"])])
        if not missing:
            nvcc.write_text(NVCC.format(major=major or torch.version.cuda[:2], release=release))
            nvcc.chmod(0o755)
        variables |= {"CUDA_HOME": str(nvcc.parents[1]), "PATH": search}
        with mock.patch.dict(os.environ, theirs | variables, clear=True):
            runpy.run_path("setup.py")
        rules = "".join(path.read_text() for path in Path().glob("build/*/*_cuda/build.ninja"))
        return set(re.findall(r",code=(\w+)", rules))

    return run


HOPPER = {"TORCH_CUDA_ARCH_LIST": "9.0"}
FAILURES = {
    "no nvcc": ({"missing": True}, "there is no nvcc"),
    "another CUDA": ({"major": 9}, "is CUDA 9, but torch"),
    "refused by torch": ({"release": "9.0", **HOPPER}, "mismatches"),
    "refused by nvcc": (HOPPER, "nvcc fatal   : Unsupported gpu architecture 'compute_70'"),
    "unknown GPU": ({"TORCH_CUDA_ARCH_LIST": "4.2"}, "Unknown CUDA arch"),
    "old GPU": ({"TORCH_CUDA_ARCH_LIST": "Pascal"}, "sm_70 or later; got sm_61"),
}


@needs_a_cuda_torch
@pytest.mark.parametrize(("options", "reason"), FAILURES.values(), ids=FAILURES)
@pytest.mark.extended
def test_a_failure_leaves_a_cpu_build_that_knows_why(build, capfd, options, reason):
    Path("poolgrad/_cuda.stale.so").touch()
    build(**options)
    assert sorted(path.name[:3] for path in Path("poolgrad").glob("*.so")) == ["_C.", "_ea"]
    assert reason in Path("poolgrad/_no_cuda.txt").read_text()
    assert reason in capfd.readouterr().err.partition("without CUDA kernels, because")[2]


@needs_a_cuda_torch
@pytest.mark.parametrize(("options", "reason"), FAILURES.values(), ids=FAILURES)
@pytest.mark.extended
def test_a_failure_stops_a_build_that_demands_the_kernels(build, options, reason):
    with pytest.raises(SystemExit, match=f"POOLGRAD_CUDA is 1, but .*{reason}"):
        build(**options, POOLGRAD_CUDA="1")


@pytest.mark.extended
def test_a_quick_build_has_the_reference_and_no_vector_kernel(build):
    sources = {
        "reference.cpp": 'const char* name = "the reference";',
        "vectors.cpp": "// Built for: avx2 neon\n#error",
    }
    (folder := Path("csrc/families/a/cpu")).mkdir()
    for name, text in sources.items():
        (folder / name).write_text(text)
    build(missing=True, POOLGRAD_QUICK_BUILD="1")
    assert b"the reference" in next(Path("poolgrad").glob("_C.*.so")).read_bytes()


@pytest.mark.extended
def test_a_failure_of_the_cpu_library_stops_the_build(build):
    Path("csrc/torch/module.cpp").write_text("#error")
    with pytest.raises(SystemExit, match=r"poolgrad\._C"):
        build(missing=True)


@pytest.fixture
def machine(monkeypatch):
    """Gives torch its architectures, and the machine its GPUs."""

    def equip(torchs, *gpus):
        monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: torchs)
        monkeypatch.setattr(torch.cuda, "get_arch_list", torchs.split)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)

    return equip


CUDA_12 = "sm_50 sm_60 sm_75 sm_80 sm_86 sm_90"
CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


@needs_a_cuda_torch
@pytest.mark.parametrize(
    ("torchs", "gpus", "built"),
    [
        (CUDA_13, [], "sm_75 sm_80 sm_90 sm_100 sm_120 compute_120"),
        (CUDA_12, [(8, 6)], "sm_75 sm_80 sm_90 compute_90"),
        ("sm_70 sm_86 sm_89 sm_90a sm_130", [], "sm_86 sm_90 compute_90"),
    ],
)
def test_a_wheel_is_for_all_that_torch_and_nvcc_support(build, machine, torchs, gpus, built):
    machine(torchs, *gpus)
    assert build("bdist_wheel") == set(built.split())


@needs_a_cuda_torch
@pytest.mark.parametrize(
    ("gpus", "variables", "built"),
    [
        ([(6, 1), (8, 6)], {}, "sm_86 compute_86"),
        ([], {"TORCH_CUDA_ARCH_LIST": "5.2 6.0 8.0 9.0+PTX"}, "sm_80 sm_90 compute_90"),
        ([], {}, ""),
    ],
)
def test_an_editable_install_is_for_this_machine(build, machine, gpus, variables, built):
    machine(CUDA_12, *gpus)
    assert build("editable_wheel", **variables) == set(built.split())
    assert ("had no GPU" in Path("poolgrad/_no_cuda.txt").read_text()) == (not built)


@needs_a_cuda_torch
@pytest.mark.extended
def test_kernels_that_are_demanded_without_a_gpu_are_for_all(build, machine):
    machine(CUDA_12)
    with pytest.raises(SystemExit, match="nvcc fatal"):
        build(POOLGRAD_CUDA="1")
    (rules,) = Path().glob("build/*/*_cuda/build.ninja")
    assert re.findall(r"code=sm_(\d+)", rules.read_text()) == ["75", "80", "90"]


@pytest.mark.extended
def test_a_second_install_compiles_only_what_has_changed(build, tmp_path, monkeypatch):
    """Each has its own copy of torch, as pip's isolated builds do."""
    for source in Path("csrc/torch").rglob("module.cpp"):
        source.write_text("#include <header_of_torch.h>\n")

    def install(name):
        (tmp_path / name / "include").mkdir(parents=True)
        (tmp_path / name / "include/header_of_torch.h").touch()
        monkeypatch.setattr(torch, "__file__", str(tmp_path / name / "__init__.py"))
        build("editable_wheel", f"--dist-dir={name}", missing=True)
        return {str(path): path.stat().st_mtime_ns for path in Path("build").glob("*/pool*/**/*.o")}

    first = install("first")
    assert len(first) == 2
    assert install("second") == first
    Path("csrc/torch/module.cpp").write_text('const char* name = "a change";')
    assert len(install("third").items() - first.items()) == 1
    assert b"a change" in next(Path("poolgrad").glob("_C.*.so")).read_bytes()


@pytest.mark.parametrize(
    ("installed", "wanted"),
    [
        ("2.11.0", "torch==2.11.0"),
        ("2.13.1+cpu", "torch==2.13.1"),
        *[(v, "torch>=2.11,<2.15") for v in (None, "2.10.0", "2.15.0", "2.14.0.dev20260101+cpu")],
    ],
)
def test_an_isolated_build_asks_for_the_installed_torch(tmp_path, monkeypatch, installed, wanted):
    if installed:
        (folder := tmp_path / f"torch-{installed}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: torch\nVersion: {installed}\n")
    monkeypatch.setattr("site.getsitepackages", lambda: [str(tmp_path)])
    monkeypatch.setattr("site.getusersitepackages", lambda: str(tmp_path))
    backend = runpy.run_path(str(ROOT / "tools/backend.py"))
    for target in ("wheel", "sdist", "editable"):
        assert backend[f"get_requires_for_build_{target}"]({}) == [wanted]
