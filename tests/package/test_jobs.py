"""The jobs suite, and the example that trains a segmentation model."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("rich")

import jobs
import run as benchmark
import run_jobs

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")


def test_a_peak_is_that_of_one_call():
    """In a new process, as a benchmark is: other tests make allocations fail."""
    script = """if True:
        import peaks, torch
        for megabytes in (160, 40, 20, 20):
            print(peaks.resident_peak(lambda: torch.ones(megabytes * 250_000), "cpu") / 1e6)
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "benchmarks")
    assert list(map(float, output.split())) == pytest.approx([160, 40, 20, 20], abs=5)


def test_a_gain_is_over_the_better_peer():
    figures = {"poolgrad": 2, "eager": 30, "compiled": 18}
    assert run_jobs.gain(figures, 8) == "9.0x (met 8x)"
    assert run_jobs.gain(figures, 10) == "9.0x (MISSED 10x)"


def test_a_job_that_disagrees_fails_and_leaves_the_others(tmp_path, monkeypatch, capsys):
    labels = jobs.resize._argmax("labels", (1, 5, 6, 7), (20, 21), "bilinear")
    loss = jobs.resize._cross_entropy("loss", (1, 5, 6, 7), (20, 21), "bilinear")
    wrong = [
        dataclasses.replace(job, name=f"wrong-{job.name}", ours=lambda *xs, f=job.ours: 2 * f(*xs))
        for job in (labels, loss)
    ]
    monkeypatch.setattr(benchmark, "JOBS", [*wrong, labels, loss])
    options = f"--suite jobs --seconds=0 --layout last --peers eager --json={tmp_path}/r.json"
    monkeypatch.setattr(sys, "argv", ["run.py", *options.split()])
    with pytest.raises(SystemExit, match=r"wrong-labels last float32, wrong-loss last float32$"):
        benchmark.main()
    rows = json.loads((tmp_path / "r.json").read_text())["jobs"]
    assert [row["job"] for row in rows] == ["labels", "loss"]
    assert set(rows[0]["milliseconds"]) == set(rows[0]["megabytes"]) == {"poolgrad", "eager"}
    assert "bilinear 1x5x6x7 to 20x21, argmax" in capsys.readouterr().out


def test_a_gpu_has_its_own_jobs_and_each_its_own_row(monkeypatch):
    def rows(options):
        monkeypatch.setattr(sys, "argv", ["run.py", "--device=cuda", *options.split()])
        args = benchmark.parse_arguments()
        return [(j.targets[0], *run_jobs._forms(j, args)) for j in benchmark.choose_jobs(args)]

    assert rows("loss-ade*") == [(10, ("first", "float32")), (10, ("last", "bfloat16"))]
    assert rows("argmax-2d --dtype float16") == [(3, ("first", "float16"))]
    assert len(rows("--suite jobs --shortlist")) == len(jobs.SHORTLIST)
    assert len(rows("--suite jobs")) == len({job.name for job in jobs.GPU_JOBS}) >= 52


def test_a_rival_that_is_not_installed_is_left_out():
    job = jobs.ranks._gpu_median("median", (1, 2, 5, 6, 7), 3)
    missing = {"missing": lambda x: __import__("no_such_library")}
    job = dataclasses.replace(job, rivals=missing | {"present": lambda x: x.sum})
    row = run_jobs.measure(job, "first", "float32", "cpu", ["eager"], 0)
    assert set(row.rival_milliseconds) == {"poolgrad", "present"}


@pytest.mark.parametrize("family", jobs._FAMILIES, ids=lambda family: family.__name__)
def test_a_family_shortlists_some_of_its_own_jobs(family):
    assert set() < set(family.SHORTLIST) <= {job.name for job in family.GPU_JOBS}


@pytest.mark.extended
@pytest.mark.parametrize("job", jobs.GPU_JOBS, ids=lambda job: job.name)
def test_a_gpus_job_and_its_peer_give_the_same_shapes(job):
    inputs = run_jobs.tensors(job, *job.forms[0], "meta")
    ours, theirs = [run_jobs._step(job, f, inputs)() for f in (job.ours, job.peer())]
    assert [(t.shape, t.dtype) for t in ours] == [(t.shape, t.dtype) for t in theirs]


@pytest.mark.extended
def test_the_example_learns_alike_each_way():
    pytest.importorskip("torchvision")
    command = [sys.executable, ROOT / "examples/segmentation.py", "--steps=2", "--size=64"]
    output = subprocess.check_output(command, text=True)
    theirs, *ours = [list(map(float, row.split())) for row in re.findall("losses: (.*)", output)]
    assert ours == [pytest.approx(theirs, abs=5e-3)] * 2
    assert theirs[1] < theirs[0]


@pytest.mark.slow
def test_118_classes_of_a_large_volume_take_under_2_gb():
    output = subprocess.check_output([sys.executable, ROOT / "benchmarks/volume.py"], text=True)
    assert float(re.search(r"peaked at (\S+) GB", output)[1]) < 2
