"""The benchmark's tables, files and verdicts."""

import argparse
import contextlib
import dataclasses
import json
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("rich")

import contenders
import programs
import run as benchmark
import targets
import workloads
from report import Result, Run
from support import run

ROOT = Path(__file__).parents[2]


@pytest.mark.extended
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


@pytest.mark.extended
def test_a_row_that_fails_leaves_the_others(tmp_path, monkeypatch):
    def faulty(case, peers):
        assert case.layout == "last", "disagrees with torch"
        return contenders.contenders(case, peers)

    path = tmp_path / "r.json"
    options = f"overhead --seconds=0 --mode backward --peers eager --json={path}"
    monkeypatch.setattr(benchmark, "contenders", faulty)
    monkeypatch.setattr(sys, "argv", ["run.py", *options.split()])
    with pytest.raises(SystemExit, match="overhead first"):
        benchmark.main()
    kept = Run.load(path)
    assert (kept.planned, kept.failed) == (2, ["overhead first float32 backward"])
    assert [result.layout for result in kept.results] == ["last"]


def test_a_gpu_gets_a_batch_of_one_and_the_large_window(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run.py", "--device=cuda"])
    names = {case.workload.name for case in benchmark.choose_cases(benchmark.parse_arguments())}
    assert {"resnet-stem-b1", "morphology"} <= names


def test_the_pools_targets_are_judged():
    def row(name, mode="backward", **peers):
        return Result(name, "first", "float32", mode, {"poolgrad": 2, **peers})

    rows = [
        row("vgg", eager=4, compiled=8, floor=2),
        row("mnist", eager=2, compiled=2, floor=2),
        row("blur", eager=1.7, compiled=0.1, floor=0.25),
        row("vgg", "forward", eager=0.1, compiled=0.1, floor=0.1),
    ]
    assert list(targets.verdicts(Run("", "", 4, rows))) == [
        "MISSED 80% of a copy's bandwidth: 50% over 3 rows",
        "met    1.5x torch.compile on max pooling: 2.00x over 2 rows",
        "MISSED none slower than torch: 1 of 3 rows are; lowest: blur first float32 0.05x",
    ]


def test_the_jobs_targets_are_judged():
    def row(name, target, **peers):
        form = {"layout": "first", "dtype": "float32"}
        return {"job": name, **form, "target": target, "milliseconds": {"poolgrad": 2, **peers}}

    rows = [row("loss", 10, eager=30, compiled=18), row("argmax", 3, eager=6), row("alone", 1)]
    assert list(targets.job_verdicts([*rows, row("roi", 1, eager=4, compiled=1.9)])) == [
        "MISSED none slower than torch: 1 of 3 rows are; lowest: roi first float32 0.95x",
        "MISSED 10x on loss first float32: 9.00x",
        "met    3x on argmax first float32: 3.00x",
    ]


@pytest.mark.parametrize("wrong", [False, True])
def test_a_gpus_rows_are_not_judged_by_torchs_channels_last_kernels(wrong):
    def torchs(x):
        padding_counts = not x.is_contiguous()  # as torch's are wrong on a GPU
        return torch.nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=padding_counts)

    poolformer = next(workload for workload in workloads.FAMILY if workload.name == "poolformer")
    workload = dataclasses.replace(poolformer, shape=(3, 4, 6, 6), torch=torchs)
    if wrong:  # Both agree, in float32.
        workload = dataclasses.replace(workload, torch=lambda x: torchs(x) * x.itemsize / 4)
    case = contenders.Case(workload, "last", "float32", "backward", "cpu:0")  # not the word "cpu"
    with pytest.raises(AssertionError, match="disagrees") if wrong else contextlib.nullcontext():
        assert set(contenders.contenders(case, ["eager"])) == {"poolgrad", "eager"}


@pytest.mark.extended
@pytest.mark.parametrize("name", [name for name in programs.PROGRAMS if name != "mask_rcnn"])
def test_a_program_gives_the_same_plain_installed_and_edited(name):
    for library in ("kornia", "monai", "pytorch_msssim", "transformers"):
        pytest.importorskip(library)
    options = argparse.Namespace(device="cpu", threads=1, side=48, rounds=1)
    assert list(programs.measure(programs.PROGRAMS[name], options)) == list(programs.WAYS)
