"""What a new user meets: the demo, the docs' code, the example, the benchmark and the set-up."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import python

import poolgrad
from poolgrad import _C

ROOT = Path(__file__).parents[1]


def run(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.core
def test_the_demo_shows_the_build_and_agrees(tmp_path):
    output = run("-m", "poolgrad", cwd=tmp_path, env=os.environ | {"POOLGRAD_ISA": "baseline"})
    assert re.search(r"torch 2\.\d+.*baseline CPU kernels, \d+ thread.*CUDA", output)
    assert re.search(r"whole step( +[\d.]+){2} +[\d.]+x( +[\d.]+ MB){2}", output)
    assert "poolgrad agrees with torch" in output


def test_an_unknown_instruction_set_is_refused():
    result = python("import poolgrad", env=os.environ | {"POOLGRAD_ISA": "mmx"})
    assert f"POOLGRAD_ISA must be one of {_C.instruction_sets()}" in result.stderr


def test_an_unbuilt_tree_says_what_to_run(tmp_path):
    source = Path(poolgrad.__file__).parent
    shutil.copytree(source, tmp_path / "poolgrad", ignore=shutil.ignore_patterns("*.so"))
    # An editable install would lend the copy its library.
    hide_finders = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in repr(f)]"
    )
    result = python(f"{hide_finders}\nimport poolgrad", cwd=tmp_path)
    assert f"Run `pip install -e .` in {tmp_path}" in result.stderr


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if "```python" in page.read_text()
    ],
    ids=lambda page: page.name,
)
def test_the_docs_code_runs(page):
    pytest.importorskip("torchvision")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert "poolgrad" in names


def test_the_reference_names_all_that_is_public():
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for name in [*poolgrad.__all__, *poolgrad.functional.__all__]:
        assert re.sub(r"[123]d$", "", name) in text


def test_the_example_agrees_on_a_photograph():
    pytest.importorskip("skimage")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the pretrained weights cannot be fetched: {error}")
    output = run(ROOT / "examples/gradient_penalty.py")
    theirs, ours = re.findall(r"top class: (.*?) +penalty", output)
    assert theirs == ours
    assert "cat" in ours
    assert float(re.search(r"largest gradient difference: (\S+)", output)[1]) < 1e-6


def test_the_benchmarks_run(tmp_path):
    pytest.importorskip("matplotlib")
    quick = [ROOT / "benchmarks/run.py", "overhead", "--seconds=0", "--peers", "eager", "floor"]
    table = run(*quick, "--json=r.json", "--plot=r.png", cwd=tmp_path)
    run(*quick, "--layout=first", "--profile=trace.json", cwd=tmp_path)
    rows = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [set(row["milliseconds"]) for row in rows] == [{"poolgrad", "eager", "floor"}] * 4
    assert table.count("overhead") == 4
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    assert "poolgrad::scatter" in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize("wanted", ["", "1"])
@pytest.mark.parametrize("toolkit", ["missing", "mismatched"])
def test_an_unusable_toolkit_gives_a_cpu_build_unless_cuda_is_demanded(tmp_path, toolkit, wanted):
    reason = "there is no nvcc"
    if toolkit == "mismatched":
        nvcc, reason = tmp_path / "bin/nvcc", "is CUDA 9, but torch"
        nvcc.parent.mkdir()
        nvcc.write_text("#!/bin/sh\necho '#$ _HERE_=/a/bin\n-D__CUDACC_VER_MAJOR__=9' >&2")
        nvcc.chmod(0o755)
    environment = os.environ | {"CUDA_HOME": str(tmp_path), "POOLGRAD_CUDA": wanted}
    command = [sys.executable, "setup.py", "--name"]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (reason if torch.version.cuda else "is not a CUDA build") in result.stderr
    assert (result.returncode == 0) == (wanted == "")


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
