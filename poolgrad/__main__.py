"""`python -m poolgrad`: shows the build, and one gradient-penalty step with and without it."""

import argparse
import sys

import torch
from torch import Tensor, nn

import poolgrad
from poolgrad._check import check
from poolgrad._core._native import describe
from poolgrad._run import run


def _critic() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(32, 32, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 1, 1),
    )


def _gradient_penalty(critic: nn.Module, images: Tensor) -> Tensor:
    (gradient,) = torch.autograd.grad(critic(images).sum(), images, create_graph=True)
    return torch.mean((gradient.flatten(1).norm(dim=1) - 1) ** 2)


def _demonstrate() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.randn(8, 3, 96, 96, device=device, requires_grad=True)
    print(f"A gradient-penalty step of a small network on the {device}, with reorder_relu=True:\n")
    report = poolgrad.compare(
        _critic().to(device), images, loss=_gradient_penalty, reorder_relu=True, seconds=1
    )
    print(report)
    if max(row.difference for row in (*report.layers, report.step)) > 1e-3:
        raise SystemExit("\npoolgrad DISAGREES with torch.")
    print("\npoolgrad agrees with torch.")


def _main() -> None:
    parser = argparse.ArgumentParser("python -m poolgrad", description=__doc__)
    parser.add_argument(
        "--check",
        type=float,
        nargs="?",
        const=30,
        metavar="SECONDS",
        help="instead, compare every family with torch on the GPU, or else the CPU, and spend "
        "this long (by default 30) on timings; the exit status says whether all agreed",
    )
    runner = parser.add_subparsers(dest="command").add_parser(
        "run",
        help="run a script and its workers under poolgrad.install(); what follows is for python",
        usage="python -m poolgrad run [--libraries] (script.py | -m module) [arguments ...]",
        description="Runs `python ...` with poolgrad.install() in force, in its workers too.",
    )
    runner.add_argument(
        "--libraries",
        action="store_true",
        help="serve other libraries too: install(libraries=True)",
    )
    # The script's arguments are not ours to parse.
    program = sys.argv[2 + (sys.argv[2:3] == ["--libraries"]) :]
    if sys.argv[1:2] == ["run"] and program not in ([], ["-h"], ["--help"]):
        run(sys.argv[2:])
    args = parser.parse_args()
    if args.command:
        parser.error("run needs a script, as in: python -m poolgrad run train.py --epochs 3")
    print(f"poolgrad {poolgrad.__version__}: {describe()}\n")
    if args.check is None:
        _demonstrate()
    else:
        check(args.check)


if __name__ == "__main__":
    _main()
