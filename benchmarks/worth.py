"""What each CPU kernel is worth: the time of a pass without it, over the time with it.

python benchmarks/worth.py                  the best workload or job of every kernel
python benchmarks/worth.py "scatter.*" -v   every workload that some kernels serve

A kernel earns its place by gaining 1.3 times on a real workload.
"""

import argparse
import fnmatch
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator

import torch
import workloads
from contenders import Case, tensors, without
from jobs import JOBS, Job

from poolgrad._core import _kernels
from poolgrad._integration._measure import Step, take_turns


def processor_time(step: Step) -> float:
    """On one thread, this is steadier than the wall clock of a shared machine."""
    start = time.thread_time()
    step()
    return time.thread_time() - start


def passes(case: Case) -> dict[str, Step]:
    """Each on its own. The double backward of a linear operation is its forward."""
    (x, *rest), grad = tensors(case)
    function, x, grad = case.workload.ours, x.requires_grad_(), grad.requires_grad_()
    y = function(x, *rest)
    (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
    steps: dict[str, Step] = {
        "forward": lambda: function(x, *rest),
        "backward": lambda: torch.autograd.grad(y, x, grad, retain_graph=True),
        "double backward": lambda: torch.autograd.grad(dx, grad, x, retain_graph=True),
    }
    return steps if case.workload.selects else {kind: steps[kind] for kind in list(steps)[:2]}


def job_passes(job: Job) -> dict[str, Step]:
    x, *rest = job.inputs()
    y = job.ours(x.requires_grad_(job.backward), *rest)
    steps: dict[str, Step] = {"forward": lambda: job.ours(x, *rest)}
    if job.backward:
        grad = torch.randn_like(y)
        steps["backward"] = lambda: torch.autograd.grad(y, x, grad, retain_graph=True)
    return steps


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def every_pass(patterns: list[str], dtype: str | None) -> Iterator[tuple[str, Step]]:
    """Each with its name."""
    every = [*workloads.MAX, *workloads.FAMILY, *workloads.SMALL, *workloads.CLIFFS]
    for workload, layout in itertools.product(every, ("first", "last")):
        if matches(workload.name, patterns):
            own = dtype or ("float64" if workload.name.startswith("any-") else "float32")
            for kind, step in passes(Case(workload, layout, own, "penalty", "cpu")).items():
                yield f"{workload.name} {layout} {kind}", step
    for job in JOBS:
        if matches(job.name, patterns):
            for kind, step in job_passes(job).items():
                yield f"{job.name} {kind}", step


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kernels", nargs="*", default=["*"], help="wildcards work")
    parser.add_argument("--workloads", nargs="+", default=["*"], help="wildcards work")
    parser.add_argument("--dtype", help="of the workloads: float32, or for any-*, float64")
    parser.add_argument("--seconds", type=float, default=0.1)
    parser.add_argument("-v", "--verbose", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)

    wanted = {n for n in _kernels.names() if matches(n, args.kernels) and "reference" not in n}
    gains: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for row, step in every_pass(args.workloads, args.dtype):
        with _kernels.recording() as labels:
            step()
        names = wanted & {label.partition("/")[0] for label in labels}
        steps = {"": step} | {name: without([name], step) for name in names}
        times = take_turns(steps, args.seconds, processor_time) if names else {}
        for name in names:
            gains[name].append((times[name] / times[""], row))

    for name in [name for name in _kernels.names() if name in wanted]:
        best = sorted(gains[name], reverse=True)[: None if args.verbose else 1]
        print(f"{name:28}", "; ".join(f"{gain:.2f}x {row}" for gain, row in best) or "serves none")


if __name__ == "__main__":
    main()
