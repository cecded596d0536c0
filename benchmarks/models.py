"""Times a training step of real models, with torch's pooling and with poolgrad's.

    python benchmarks/models.py googlenet squeezenet1_1 --no-compile

"poolgrad" is `convert(model, reorder_relu=True)`, run inside `override()`. Saved is what autograd
keeps beside the parameters; peak is the most that the step's tensors hold at once.
"""

import argparse
import copy
import json
from contextlib import nullcontext
from pathlib import Path

import torch
from networks import NETWORKS
from peaks import tensor_peak
from rich import box
from rich.console import Console
from rich.table import Table
from torch import Tensor, nn

import poolgrad
from poolgrad._core._native import describe
from poolgrad._model._measure import SavedBytes, Step, clock_for, take_turns


def training_step(model: nn.Module, x: Tensor, routed: bool) -> Step:
    def step() -> None:
        with poolgrad.override() if routed else nullcontext():
            loss = model(x).square().mean()
        loss.backward()
        model.zero_grad()

    return step


def measure(name: str, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    network = NETWORKS[name]
    torch.manual_seed(0)
    theirs, x = network.make().to(args.device), torch.randn(network.shape, device=args.device)
    if args.layout == "last":
        format = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        theirs, x = theirs.to(memory_format=format), x.contiguous(memory_format=format)
    ours = poolgrad.convert(copy.deepcopy(theirs), reorder_relu=True)
    steps = {"eager": training_step(theirs, x, False), "poolgrad": training_step(ours, x, True)}
    if args.compile:
        torch.compiler.reset()
        steps["compiled"] = training_step(torch.compile(theirs), x, False)  # type: ignore[arg-type]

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
    parser.add_argument("names", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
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
    if unknown := set(args.names) - set(NETWORKS):
        parser.error(f"names must be among {', '.join(NETWORKS)}; got {', '.join(unknown)}")

    results = {}
    headings = ("model", "with", "ms", "saved MB", "peak MB", "vs eager")
    table = Table(*headings, title=describe(), box=box.SIMPLE_HEAD)
    for name in args.names:
        Console(stderr=True).print(f"{name} ...")
        results[name] = figures = measure(name, args)
        for side, row in figures.items():
            speedup = f"{figures['eager']['ms'] / row['ms']:.2f}x"
            table.add_row(name, side, *(f"{value:.0f}" for value in row.values()), speedup)
        if args.json:
            args.json.write_text(json.dumps({"build": describe(), "results": results}, indent=1))
    Console().print(table)


if __name__ == "__main__":
    main()
