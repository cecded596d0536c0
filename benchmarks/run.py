"""Times poolgrad beside torch and the memory floor, taking turns in one process.

python benchmarks/run.py resnet-stem --layout first
python benchmarks/run.py --suite max family --json results.json --plot chart.png
python benchmarks/run.py --suite sweep --peers eager floor
python benchmarks/run.py --suite jobs --layout first
python benchmarks/run.py --suite jobs --device cuda
"""

import argparse
import fnmatch
import traceback
from pathlib import Path

import report
import run_jobs
import torch
import workloads
from contenders import MODES, PEERS, Case, contenders, without
from jobs import GPU_JOBS, JOBS, SHORTLIST, Job
from rich.console import Console
from rich.progress import Progress

from poolgrad._core import _kernels
from poolgrad._core._native import describe
from poolgrad._integration._measure import Step, clock_for, take_turns

SUITES = {"max": workloads.MAX, "family": workloads.FAMILY, "scaling": workloads.SCALING}
SUITES |= {"small": workloads.SMALL, "cliffs": workloads.CLIFFS}
LAYOUTS = ["first", "last"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads to run, from any suite; wildcards work")
    add("--suite", nargs="+", choices=[*SUITES, "sweep", "jobs"], default=["max", "family"])
    add("--shortlist", action="store_true", help="of the jobs, only a few of each family")
    add("--layout", nargs="+", choices=LAYOUTS, help="by default both, or a job's own")
    dtypes = ["float32", "bfloat16", "float16", "float64", "uint8", "int16", "int32", "int64"]
    add("--dtype", nargs="+", choices=dtypes, help="by default float32; integers: forward only")
    add("--mode", nargs="+", choices=MODES, default=MODES[:2], help="backward includes the forward")
    add("--peers", nargs="*", choices=PEERS, default=PEERS[:3])
    add("--without", nargs="+", metavar="KERNEL", help="also time poolgrad without these")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--launches", action="store_true", help="on a GPU, also time the host's launches")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--seconds", type=float, default=1.0, help="time spent on each row, at least")
    add("--count", type=int, default=60, help="shapes in the sweep")
    add("--seed", type=int, default=0, help="of the sweep")
    add("--json", type=Path, metavar="FILE", help="write the results")
    add("--plot", type=Path, metavar="FILE", help="draw the speed-ups")
    add(
        "--profile",
        type=Path,
        metavar="FILE",
        nargs="?",
        const=Path("trace.json"),
        help="write a torch.profiler trace of each row's steps, and time nothing",
    )
    return parser.parse_args()


def choose_jobs(args: argparse.Namespace) -> list[Job]:
    """Jobs have a table of their own, and are run if nothing else is asked for."""
    jobs = GPU_JOBS if args.device == "cuda" else JOBS
    if args.shortlist:
        jobs = [job for job in jobs if job.name in SHORTLIST]
    if not args.names:
        if "jobs" in args.suite and len(args.suite) > 1:
            raise SystemExit(f"--suite jobs runs alone; got {' '.join(args.suite)}")
        return jobs if "jobs" in args.suite else []
    pools = [workload.name for suite in SUITES.values() for workload in suite]
    if "jobs" not in args.suite and any(fnmatch.filter(pools, name) for name in args.names):
        return []
    return [job for job in jobs if any(fnmatch.fnmatch(job.name, name) for name in args.names)]


def choose_cases(args: argparse.Namespace) -> list[Case]:
    known = [workload for suite in SUITES.values() for workload in suite]
    if args.names:
        chosen = [w for w in known if any(fnmatch.fnmatch(w.name, name) for name in args.names)]
    else:
        suites = {**SUITES, "sweep": workloads.sweep(args.count, args.seed)}
        chosen = [w for suite in args.suite for w in suites[suite]]
    kernels = _kernels.names(args.device == "cuda") if args.without else []
    if unknown := set(args.without or ()) - set(kernels):
        raise SystemExit(f"--without takes some of {', '.join(kernels)}; got {', '.join(unknown)}")
    cases = [
        Case(workload, layout, dtype, mode, args.device)
        for mode in args.mode
        for dtype in args.dtype or ["float32"]
        for layout in args.layout or LAYOUTS
        for workload in chosen
        if layout == "first" or len(workload.shape) > 3 or workload in workloads.CLIFFS
        if "int" not in dtype or (mode == "forward" and workload.window and len(workload.shape) > 3)
    ]
    if not cases:
        jobs = GPU_JOBS if args.device == "cuda" else JOBS
        names = [w.name for w in known] + [job.name for job in jobs]
        raise SystemExit(f"Nothing to run. The workloads are: {', '.join(names)}")
    return cases


def cuda_events(step: Step) -> float:
    """The seconds that a step takes on the GPU, from a cold L2."""
    # The fill also keeps the GPU busy while the step is queued, so launches are not timed.
    torch.empty(2**31, dtype=torch.uint8, device="cuda").zero_()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def write_trace(cases: list[Case], peers: list[str], path: Path) -> None:
    steps: dict[str, Step] = {}
    for case in cases:
        for name, step in contenders(case, peers).items():
            step()
            steps[f"{case.workload.name} {case.layout} {case.dtype} {case.mode}: {name}"] = step
    with torch.profiler.profile(record_shapes=True) as profile:
        for label, step in steps.items():
            with torch.profiler.record_function(label):
                step()
    profile.export_chrome_trace(str(path))
    print(f"Wrote {path}")


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(args.threads)
    build = describe() + (f", {torch.cuda.get_device_name()}" if args.device == "cuda" else "")
    if jobs := choose_jobs(args):
        if args.plot or args.profile or args.without:
            raise SystemExit("Jobs take none of --plot, --profile and --without")
        if failed := run_jobs.run(jobs, args, build):
            raise SystemExit(f"These rows failed: {', '.join(failed)}")
        return
    cases = choose_cases(args)
    if args.profile:
        write_trace(cases, args.peers, args.profile)
        return

    by_events = args.device == "cuda" and not args.launches
    clock = cuda_events if by_events else clock_for(args.device)
    run = report.Run(build, "cuda events" if by_events else "wall clock", planned=len(cases))
    results = run.results
    # The bar is drawn between rows: a thread that redraws it would take a core from the timings.
    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=len(cases))
        for done, case in enumerate(cases):
            progress.update(task, completed=done, description=case.workload.name, refresh=True)
            key = (case.workload.name, case.layout, case.dtype, case.mode)
            try:
                steps = contenders(case, args.peers)
                if args.without:
                    steps["without"] = without(args.without, steps["poolgrad"])
                times = take_turns(steps, args.seconds, clock)
            except Exception:  # The other rows are still worth having.
                traceback.print_exc()
                run.failed.append(" ".join(key))
            else:
                results.append(report.Result(*key, {name: 1000 * t for name, t in times.items()}))
            if args.json:  # After every row, so that a run that is cut short leaves its figures.
                run.save(args.json)

    console = Console(width=None if Console().is_terminal else 180)
    if "sweep" in args.suite and not args.names:
        worst = sorted(results, key=lambda result: result.speedup or 0)[:10]
        console.print(report.table(worst, f"The ten worst of {len(results)}; {build}"))
    else:
        console.print(report.table(results, build))
    console.print(report.summary(results))
    if args.plot and results:
        report.plot(results, build, args.plot)
    if run.failed:
        raise SystemExit(f"These rows failed: {', '.join(run.failed)}")


if __name__ == "__main__":
    main()
