"""Holds results of `run.py --json` and `models.py --json` against the targets for a GPU.

python benchmarks/targets.py eager.json compiled.json
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import workloads
from report import Result, Run


def _ratios(results: list[Result], *peers: str) -> dict[str, float]:
    rows = {f"{r.name} {r.layout} {r.dtype}": r.ratio(*peers) for r in results}
    return {name: ratio for name, ratio in rows.items() if ratio}


def _verdict(figure: float, target: float) -> str:
    return "met   " if figure >= target else "MISSED"


def verdicts(run: Run) -> Iterator[str]:
    """A line for each target whose peer was timed. All are for a forward and backward."""
    results = [result for result in run.results if result.mode == "backward"]
    max_pools = [r for r in results if r.name in {workload.name for workload in workloads.MAX}]
    if shares := _ratios(results, "floor"):
        mean = statistics.geometric_mean(shares.values())
        yield f"{_verdict(mean, 0.8)} 80% of a copy's bandwidth: {mean:.0%} over {len(shares)} rows"
    if gains := _ratios(max_pools, "compiled"):
        mean = statistics.geometric_mean(gains.values())
        figure = f"{mean:.2f}x over {len(gains)} rows"
        yield f"{_verdict(mean, 1.5)} 1.5x torch.compile on max pooling: {figure}"
    if gains := _ratios(results, "eager", "compiled"):
        yield _none_slower(gains)


def _none_slower(gains: dict[str, float]) -> str:
    worst, *_ = order = sorted(gains, key=gains.__getitem__)
    below = [name for name in order if gains[name] < 1]
    figures = ", ".join(f"{name} {gains[name]:.2f}x" for name in below[:8] or [worst])
    count = f"{len(below)} of {len(gains)} rows are; lowest: {figures}"
    return f"{_verdict(gains[worst], 1)} none slower than torch: {count}"


def job_verdicts(rows: list[dict[str, Any]]) -> Iterator[str]:
    """For all the jobs or models together, and for each that has a higher target."""
    gains: dict[str, float] = {}
    targets: dict[str, float] = {}
    for row in rows:
        result = Result(row["job"], row["layout"], row["dtype"], "backward", row["milliseconds"])
        gains |= (own := _ratios([result], "eager", "compiled"))
        targets |= dict.fromkeys(own, row["target"] or 1)
    if gains:
        yield _none_slower(gains)
    for name, target in targets.items():
        if target > 1:
            yield f"{_verdict(gains[name], target)} {target:g}x on {name}: {gains[name]:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    for path in parser.parse_args().files:
        fields = json.loads(path.read_text())
        if "jobs" in fields:
            print(f"{path.name}: {len(fields['jobs'])} rows; {fields['build']}")
            lines = job_verdicts(fields["jobs"])
        else:
            run = Run.load(path)
            rows = f"{len(run.results)} of {run.planned} rows, by {run.clock}"
            print(f"{path.name}: {rows}; {run.build}")
            lines = verdicts(run)
        for line in [*lines, *(f"FAILED {row}" for row in fields["failed"][:8])]:
            print(f"  {line}")


if __name__ == "__main__":
    main()
