"""Times a step so small that the host's work is all of it: python benchmarks/tiny.py"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import poolgrad.functional as P
from poolgrad import losses, morphology
from poolgrad._integration._measure import clock_for, take_turns

TORCHS = "F.max_pool2d"
REPEATS = 50


def calls(device: str) -> dict[str, Callable[[Tensor], Tensor]]:
    """Of a (1, 2, 4, 4) tensor."""
    image, target = (
        torch.rand(1, 2, 4, 4, device=device),
        torch.randint(2, (1, 8, 8), device=device),
    )
    mask, box = torch.tensor([[True, False]], device=device), image.new_tensor([[0, 0, 0, 3, 3]])
    disk = morphology.disk(1)
    return {
        TORCHS: lambda x: F.max_pool2d(x, 2),
        "max_pool2d": lambda x: P.max_pool2d(x, 2),
        "avg_pool2d": lambda x: P.avg_pool2d(x, 2),
        "median_pool2d": lambda x: P.median_pool2d(x, 3, 1, "same", padding_mode="reflect"),
        "gaussian_blur": lambda x: P.gaussian_blur(x, 3),
        "ssim": lambda x: losses.ssim(x, image, kernel_size=3),
        "interpolate_cross_entropy": lambda x: P.interpolate_cross_entropy(x, target, "bilinear"),
        "masked_pool, max": lambda x: P.masked_pool(x, mask, "max"),
        "masked_pool, mean": lambda x: P.masked_pool(x, mask, "mean"),
        "dilation": lambda x: morphology.dilation(x, disk),
        "roi_align": lambda x: P.roi_align(x, box, 2),
    }


def steps(call: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> None:
    for _ in range(REPEATS):
        torch.autograd.grad(call(x), x, grad)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=3.0, help="for all the calls together")
    args = parser.parse_args()
    x = torch.rand(1, 2, 4, 4, device=args.device, requires_grad=True)
    turns = {
        name: partial(steps, call, x, torch.ones_like(call(x)))
        for name, call in calls(args.device).items()
    }
    times = take_turns(turns, args.seconds, clock_for(args.device))
    print(f"{'forward and backward':26} {'microseconds':>12} {'over torch':>10}")
    for name, seconds in times.items():
        print(f"{name:26} {seconds / REPEATS * 1e6:12.1f} {seconds / times[TORCHS]:10.2f}")


if __name__ == "__main__":
    main()
