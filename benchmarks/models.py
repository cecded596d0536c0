"""Times a training step of real models, with torch's pooling and with poolgrad's.

    python benchmarks/models.py googlenet squeezenet1_1 --no-compile

"poolgrad" is `convert(model, reorder_relu=True)`, run inside `override()`, with the fused loss for
a segmenter. Saved is what autograd keeps beside the parameters; peak is the most that the step's
tensors hold at once. A GPU gets larger batches, under bfloat16 autocast.
"""

import argparse
import copy
import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.nn.functional as F
from networks import LARGER, NETWORKS
from peaks import tensor_peak
from rich import box
from rich.console import Console
from rich.table import Table
from torch import Tensor, nn

import poolgrad
from poolgrad._core._native import describe
from poolgrad._integration._measure import SavedBytes, Step, clock_for, take_turns

ALL = NETWORKS | LARGER
GPU_TARGETS = {"segformer": 2}  # The others are to be no slower.


def _loss(model: nn.Module, x: Tensor, labels: Tensor | None, fused: bool) -> Tensor:
    y = model(x)
    if labels is None:
        return y.square().mean()
    if fused:
        return poolgrad.functional.interpolate_cross_entropy(y, labels, "bilinear")
    return F.cross_entropy(F.interpolate(y, labels.shape[1:], mode="bilinear"), labels)


def training_step(
    loss: Callable[..., Tensor], model: nn.Module, x: Tensor, labels: Tensor | None, routed: bool
) -> Step:
    def step() -> None:
        with (
            poolgrad.override() if routed else nullcontext(),
            torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda),
        ):
            value = loss(model, x, labels, routed)
        value.backward()
        model.zero_grad()

    return step


def measure(name: str, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    network = ALL[name]
    shape = (args.device == "cuda" and network.gpu_shape) or network.shape
    torch.manual_seed(0)
    theirs, x = network.make().to(args.device), torch.randn(shape, device=args.device)
    labels = None
    if network.classes:
        labels = torch.randint_like(x[:, 0], network.classes, dtype=torch.int64)
    if args.layout == "last":
        format = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        theirs, x = theirs.to(memory_format=format), x.contiguous(memory_format=format)
    ours = poolgrad.convert(copy.deepcopy(theirs), reorder_relu=True)
    steps = {
        "eager": training_step(_loss, theirs, x, labels, False),
        "poolgrad": training_step(_loss, ours, x, labels, True),
    }
    if args.compile:
        torch.compiler.reset()
        steps["compiled"] = training_step(torch.compile(_loss), theirs, x, labels, False)

    figures = {}
    for side, seconds in take_turns(steps, args.seconds, clock_for(args.device)).items():
        with SavedBytes(but=[*theirs.parameters(), *ours.parameters()]) as saved:
            steps[side]()
        peak = tensor_peak(steps[side], args.device)
        figures[side] = {"ms": 1000 * seconds, "saved MB": saved.total / 1e6, "peak MB": peak / 1e6}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(ALL), help=", ".join(ALL))
    parser.add_argument("--layout", choices=["first", "last"], default="first")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="time torch.compile too, which takes minutes per model",
    )
    parser.add_argument("--seconds", type=float, default=10, help="time spent on each model")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results")
    args = parser.parse_args()
    if unknown := set(args.names) - set(ALL):
        parser.error(f"names must be among {', '.join(ALL)}; got {', '.join(unknown)}")

    results, jobs = {}, []
    headings = ("model", "with", "ms", "saved MB", "peak MB", "vs eager")
    table = Table(*headings, title=describe(), box=box.SIMPLE_HEAD)
    for name in args.names:
        Console(stderr=True).print(f"{name} ...")
        results[name] = figures = measure(name, args)
        for side, row in figures.items():
            speedup = f"{figures['eager']['ms'] / row['ms']:.2f}x"
            table.add_row(name, side, *(f"{value:.1f}" for value in row.values()), speedup)
        on_gpu = args.device == "cuda"
        job = {"job": name, "layout": args.layout, "dtype": "bfloat16" if on_gpu else "float32"}
        times = {side: row["ms"] for side, row in figures.items()}
        target = GPU_TARGETS.get(name) if on_gpu else None
        jobs.append({**job, "milliseconds": times, "target": target})  # for targets.py
        if args.json:
            fields = {"build": describe(), "results": results, "jobs": jobs, "failed": []}
            args.json.write_text(json.dumps(fields, indent=1))
    Console().print(table)


if __name__ == "__main__":
    main()
