"""Times each job and takes its peak memory, beside the peer's code, eager and compiled."""

import argparse
import itertools
import json
import traceback
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from jobs import Function, Job
from peaks import resident_peak
from rich.console import Console
from rich.table import Table
from torch import Tensor

from poolgrad._model._measure import Step, clock_for, take_turns


@dataclass(frozen=True)
class Row:
    job: str
    layout: str
    dtype: str
    milliseconds: dict[str, float]
    megabytes: dict[str, float]
    rival_milliseconds: dict[str, float]


def _step(job: Job, function: Function, inputs: Sequence[Tensor]) -> Step:
    x = inputs[0].detach().requires_grad_(job.backward)

    def step() -> list[Tensor]:
        y = function(x, *inputs[1:])
        return [y.detach(), *torch.autograd.grad(y.sum(), x)] if job.backward else [y]

    return step


def _check_agreement(job: Job, inputs: Sequence[Tensor]) -> None:
    """With the peer in float32. A few labels may differ, where candidates are within rounding."""
    wide = [t.float() if t.is_floating_point() else t for t in inputs]
    tolerance = 2e-2 if inputs[0].element_size() == 2 else job.tolerance
    steps = _step(job, job.ours, inputs), _step(job, job.peer(), wide)
    for ours, theirs in zip(*[step() for step in steps], strict=True):
        if theirs.is_floating_point():
            error = float((ours - theirs).abs().max() / theirs.abs().max())
        else:
            error = int(torch.count_nonzero(ours != theirs)) / theirs.numel()
        if not error <= tolerance:
            raise AssertionError(f"{job.name} differs from its peer by {error:.1e}")


def _rival_times(job: Job, inputs: Sequence[Tensor], seconds: float) -> dict[str, float]:
    ours = _step(replace(job, backward=job.rivals_differentiate), job.ours, inputs)
    steps = {"poolgrad": ours, **{name: make(*inputs) for name, make in job.rivals.items()}}
    times = take_turns(steps, max(seconds, 1), clock_for(inputs[0].device))
    return {name: 1000 * time for name, time in times.items()}


def measure(
    job: Job, layout: str, dtype: str, device: str, peers: Collection[str], seconds: float
) -> Row:
    def converted(t: Tensor) -> Tensor:
        if t.dtype != torch.float32:
            return t.to(device)
        t = t.to(device, getattr(torch, dtype))
        return (
            t.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "last" and t.dim() > 2 else t
        )

    torch.manual_seed(0)
    inputs = [converted(t) for t in job.inputs()]
    _check_agreement(job, inputs)
    steps = {"poolgrad": _step(job, job.ours, inputs)}
    if "eager" in peers:
        steps["eager"] = _step(job, job.peer(), inputs)
    if "compiled" in peers:
        torch.compiler.reset()
        steps["compiled"] = _step(job, torch.compile(job.peer(), dynamic=False), inputs)
    times = {name: 1000 * t for name, t in take_turns(steps, seconds, clock_for(device)).items()}
    peaks = {name: resident_peak(step, device) / 1e6 for name, step in steps.items()}
    has_rivals = job.rivals and (device, layout, dtype) == ("cpu", "first", "float32")
    rivals = _rival_times(job, inputs, seconds) if has_rivals else {}
    return Row(job.name, layout, dtype, times, peaks, rivals)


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
    rows, failed = [], []
    for job, layout, dtype in itertools.product(jobs, args.layout, args.dtype):
        try:
            row = measure(job, layout, dtype, args.device, args.peers, args.seconds)
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            failed.append(f"{job.name} {layout} {dtype}")
            continue
        cells = [job.name, job.description, layout, dtype]
        targets = job.targets if job.targets and args.device == "cpu" else (None, None)
        for figures, target in zip((row.milliseconds, row.megabytes), targets, strict=True):
            cells += [" / ".join(f"{figures[name]:.1f}" for name in names), gain(figures, target)]
        rivals = [f"{name} {time:.1f}" for name, time in row.rival_milliseconds.items()]
        table.add_row(*cells, ", ".join(rivals))
        rows.append(asdict(row))
        if args.json:
            args.json.write_text(json.dumps({"build": build, "jobs": rows}, indent=1))
    Console(width=None if Console().is_terminal else 220).print(table)
    return failed
