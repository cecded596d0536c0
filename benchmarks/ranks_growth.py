"""Shows how the time of a median filter grows with its window: python benchmarks/ranks_growth.py"""

import argparse
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import poolgrad.functional as P
from poolgrad._core import _kernels
from poolgrad._integration._measure import clock_for, take_turns

SIZES = {1: (2**18,), 2: (512, 512), 3: (64, 64, 64)}


def footprints() -> Iterator[tuple[str, Tensor]]:
    for rank, sides in {1: (11, 101, 1001, 10001), 2: (3, 5, 7, 15, 31, 63), 3: (3, 5, 9)}.items():
        for side in sides:
            yield "x".join([str(side)] * rank), torch.ones([side] * rank, dtype=torch.bool)
    for radius in (3, 7, 15, 31):
        r = torch.arange(-radius, radius + 1)
        yield f"disk {len(r)}", r[:, None] ** 2 + r**2 <= radius**2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--kernel", default="", help="forces one, such as quantile.sliding")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each window")
    args = parser.parse_args()
    dtype = getattr(torch, args.dtype)
    print(f"{'window':>9} {'taps':>6} {'ns per output':>14} {'with indices':>13}  kernel")
    for name, footprint in footprints():
        shape = (2, *SIZES[footprint.dim()])
        x = (torch.randn(shape) if dtype.is_floating_point else torch.randint(256, shape)).to(dtype)
        function = getattr(P, f"median_pool{footprint.dim()}d")
        call = partial(function, x, None, 1, "same", padding_mode="reflect", footprint=footprint)
        with _kernels.choosing(args.kernel), _kernels.recording() as labels:
            steps = {"values": call, "indices": partial(call, return_indices=True)}
            seconds = take_turns(steps, args.seconds, clock_for(x.device))
        times = [1e9 * time / x.numel() for time in seconds.values()]
        print(f"{name:>9} {int(footprint.sum()):6} {times[0]:14.1f} {times[1]:13.1f}  {labels[0]}")


if __name__ == "__main__":
    main()
