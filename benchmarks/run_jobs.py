"""Times each job and takes its peak memory, beside the peer's code, eager and compiled."""

import argparse
import contextlib
import itertools
import json
import traceback
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from jobs.job import PLAIN, Form, Function, Job
from peaks import resident_peak
from rich.console import Console
from rich.table import Table
from torch import Tensor

from poolgrad._integration._measure import Step, clock_for, take_turns


@dataclass(frozen=True)
class Row:
    job: str
    layout: str
    dtype: str
    milliseconds: dict[str, float]
    megabytes: dict[str, float]
    rival_milliseconds: dict[str, float]
    target: float | None  # for the speed-up


def _step(job: Job, function: Function, inputs: Sequence[Tensor]) -> Step:
    learning = job.sources if job.backward else ()
    inputs = [tensor.detach().requires_grad_(i in learning) for i, tensor in enumerate(inputs)]
    sources = [inputs[i] for i in learning]

    def step() -> list[Tensor]:
        y = function(*inputs)
        if not sources:
            return [y]
        root, grad = (y, y.detach()) if job.dense_gradient else (y.sum(), None)
        return [y.detach(), *torch.autograd.grad(root, sources, grad)]

    return step


def _error(ours: Tensor, theirs: Tensor) -> float:
    """A few labels may differ, where candidates are within rounding."""
    if not theirs.is_floating_point():
        return int(torch.count_nonzero(ours != theirs)) / theirs.numel()
    order = 2 if ours.is_cuda else torch.inf  # At a GPU's sizes, so may a few winners.
    theirs = theirs.float()
    gap, size = (torch.linalg.vector_norm(t, order) for t in (ours - theirs, theirs))
    return float((gap / size).nan_to_num(torch.inf))


def _check_agreement(job: Job, inputs: Sequence[Tensor]) -> None:
    """With the peer in float32, or else in the row's dtype, in which other candidates tie."""
    half = inputs[0].element_size() == 2
    wide = [t.float() if t.is_floating_point() else t for t in inputs]
    results: Any = _step(job, job.ours, inputs)()
    for given in (wide, inputs) if half else (wide,):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            answers: Any = _step(job, job.peer(), given)()
        error = max(_error(*pair) for pair in zip(results, answers, strict=True))
        if error <= (2e-2 if half else job.tolerance):
            return
    raise AssertionError(f"{job.name} differs from its peer by {error:.1e}")


def _rival_times(job: Job, inputs: Sequence[Tensor], seconds: float) -> dict[str, float]:
    steps = {}
    for name, make in job.rivals.items():
        with contextlib.suppress(ModuleNotFoundError):
            steps[name] = make(*inputs)
    if not steps:
        return {}
    ours = _step(replace(job, backward=job.rivals_differentiate), job.ours, inputs)
    seconds = max(seconds, 0 if inputs[0].is_cuda else 1)
    times = take_turns({"poolgrad": ours, **steps}, seconds, clock_for(inputs[0].device))
    return {name: 1000 * time for name, time in times.items()}


def tensors(job: Job, layout: str, dtype: str, device: str) -> list[Tensor]:
    def converted(t: Tensor) -> Tensor:
        if t.dtype != torch.float32:
            return t.to(device)
        t = t.to(device, getattr(torch, dtype))
        return (
            t.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "last" and t.dim() > 2 else t
        )

    torch.manual_seed(0)
    with torch.device(device):
        return [converted(t) for t in job.inputs()]


def measure(
    job: Job, layout: str, dtype: str, device: str, peers: Collection[str], seconds: float
) -> Row:
    inputs = tensors(job, layout, dtype, device)
    _check_agreement(job, inputs)
    steps = {"poolgrad": _step(job, job.ours, inputs)}
    if "eager" in peers:
        steps["eager"] = _step(job, job.peer(), inputs)
    if "compiled" in peers:
        torch.compiler.reset()
        steps["compiled"] = _step(job, torch.compile(job.peer(), dynamic=False), inputs)
    times = {name: 1000 * t for name, t in take_turns(steps, seconds, clock_for(device)).items()}
    peaks = {name: resident_peak(step, device) / 1e6 for name, step in steps.items()}
    rivals = _rival_times(job, inputs, seconds) if (layout, dtype) == PLAIN else {}
    return Row(job.name, layout, dtype, times, peaks, rivals, job.targets and job.targets[0])


def _forms(job: Job, args: argparse.Namespace) -> list[Form]:
    """The job's own, with whichever of their parts the command line gives."""
    forms = [
        itertools.product(args.layout or [layout], args.dtype or [dtype])
        for layout, dtype in job.forms
    ]
    return list(dict.fromkeys(itertools.chain(*forms)))


def _figure(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}"


def gain(figures: dict[str, float], target: float | None) -> str:
    """Over the best peer."""
    peers = [figure for name, figure in figures.items() if name != "poolgrad"]
    if not peers or figures["poolgrad"] <= 0:
        return ""
    ratio = min(peers) / figures["poolgrad"]
    verdict = "" if target is None else f" ({'met' if ratio >= target else 'MISSED'} {target:g}x)"
    return f"{ratio:.1f}x{verdict}"


def run(jobs: Sequence[Job], args: argparse.Namespace, build: str) -> list[str]:
    """Prints a table, and gives the rows that failed."""
    names = ["poolgrad", *[peer for peer in ("eager", "compiled") if peer in args.peers]]
    order = " / ".join(names)
    table = Table("job", "work", "layout", "dtype", title=build)
    for heading in (f"ms, {order}", "faster", f"peak MB, {order}", "leaner"):
        table.add_column(heading, justify="right")
    table.add_column("ms beside other libraries")
    rows: list[dict[str, Any]] = []
    failed: list[str] = []

    def save() -> None:
        if args.json:
            fields = {"build": build, "jobs": rows, "failed": failed}
            args.json.write_text(json.dumps(fields, indent=1))

    planned = [(job, *form) for job in jobs for form in _forms(job, args)]
    for job, layout, dtype in planned:
        try:
            row = measure(job, layout, dtype, args.device, args.peers, args.seconds)
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            failed.append(f"{job.name} {layout} {dtype}")
            save()
            continue
        cells = [job.name, job.description, layout, dtype]
        targets = job.targets or (None, None)
        for figures, target in zip((row.milliseconds, row.megabytes), targets, strict=True):
            cells += [" / ".join(_figure(figures[name]) for name in names), gain(figures, target)]
        rivals = [f"{name} {_figure(time)}" for name, time in row.rival_milliseconds.items()]
        table.add_row(*cells, ", ".join(rivals))
        rows.append(asdict(row))
        save()
    Console(width=None if Console().is_terminal else 220).print(table)
    return failed
