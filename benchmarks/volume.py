"""Labels a whole-body CT: 118 classes from 128x128x128 to 512x512x400, as uint8.

    python benchmarks/volume.py

Torch would need 49 GB for the resized scores, so it checks a sample of the voxels.
"""

import time

import torch
import torch.nn.functional as F
from peaks import resident

import poolgrad.functional as P

SIZE = (512, 512, 400)


def main() -> None:
    torch.manual_seed(0)
    scores = torch.randn(1, 118, 128, 128, 128)
    start = time.perf_counter()
    labels = P.interpolate_argmax(scores, SIZE, "trilinear", dtype=torch.uint8)
    seconds = time.perf_counter() - start
    peak = resident("VmHWM")  # getrusage would count the parent's peak too.
    print(f"{seconds:.1f} s; the process peaked at {peak / 1e9:.2f} GB")
    print(
        f"The scores are {scores.nbytes / 1e9:.2f} GB of that, the labels {labels.nbytes / 1e9:.2f}"
    )

    voxels = torch.stack([torch.randint(size, (20_000,)) for size in SIZE], -1)
    grid = ((2 * voxels + 1) / torch.tensor(SIZE) - 1).flip(-1).view(1, 1, 1, -1, 3)
    sampled = F.grid_sample(scores, grid, padding_mode="border", align_corners=False)[0, :, 0, 0]
    chosen = sampled.gather(0, labels[0][voxels.unbind(-1)].long()[None])
    wrong = int((chosen < sampled.amax(0) - 1e-3).sum())
    print(f"{wrong} of {len(voxels)} sampled voxels disagree with torch")
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
