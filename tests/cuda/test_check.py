"""`python -m poolgrad --check`."""

import dataclasses
import math
import re

import pytest
import torch

from poolgrad import _check
from poolgrad._core import _devices

ROWS = 6  # of a sample: two layouts and three dtypes


@pytest.fixture(autouse=True)
def _two_channels(monkeypatch):
    small = [(s, timed._replace(shape=(2, *timed.shape[1:]))) for s, timed in _check._SAMPLES]
    monkeypatch.setattr(_check, "_SAMPLES", small)
    monkeypatch.setattr(_check, "_ELEMENTS", {"cpu": 1, "cuda": 1})


@pytest.mark.core
def test_every_sample_agrees(capsys):
    _check.check(0)
    assert capsys.readouterr().out.count("| ok ") == ROWS * len(_check._SAMPLES)


def test_the_table_has_both_times_and_their_ratio(monkeypatch, capsys):
    del _check._SAMPLES[1:]
    times = {"torch": 0.003, "poolgrad": 0.002}
    monkeypatch.setattr(_check, "take_turns", lambda steps, *_: {n: times[n] for n in steps})
    _check.check(1)
    table = capsys.readouterr().out
    assert re.search(r"torch ms \| poolgrad ms \| speed-up", table)
    assert len(re.findall(r"3\.000 \| +2\.000 \| +1\.50x", table)) == ROWS


def cannot_launch(y):
    raise RuntimeError("no kernel image\nand more")


@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        (lambda y: y.detach() * 0.05 + y, "WRONG"),
        (lambda y: (y - y.detach()) * 0.05 + y, "WRONG"),  # only the derivatives
        (lambda y: y * math.nan, "WRONG"),
        (cannot_launch, "FAILED: no kernel image |"),
    ],
)
def test_a_bad_sample_is_named_and_fails_the_check(capsys, spoil, verdict):
    (bad, size), (good, _) = [row for row in _check._SAMPLES if "max pool" in row[0].name][:2]
    spoiled = dataclasses.replace(bad, function=lambda x: spoil(bad.function(x)))
    _check._SAMPLES[:] = [(spoiled, size), (good, size)]
    with pytest.raises(SystemExit, match="DISAGREES"):
        _check.check(0)
    lines = capsys.readouterr().out.splitlines()
    assert sum(bad.name in line and verdict in line for line in lines) == ROWS
    assert sum(good.name in line and "| ok " in line for line in lines) == ROWS


def test_a_gpu_that_is_not_served_is_reported_and_fails_the_check(monkeypatch, capsys):
    del _check._SAMPLES[1:]
    monkeypatch.setattr(_devices, "_faults", {0: "the driver is too old"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    with pytest.raises(SystemExit, match="DOES NOT SERVE the GPU"):
        _check.check(0)
    assert "Tesla T4 (sm_75) gets torch's ops, because the driver" in capsys.readouterr().out
