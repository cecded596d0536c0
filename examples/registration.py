"""Registers two images by their local correlation, and draws them before and after.

    pip install ".[examples]"
    python examples/registration.py [fixed moving] [--output registration.png]

By default the moving image is scikit-image's astronaut. The fixed one is a bent and unevenly lit
copy, so the true displacement is known, and the brightness of a pixel says little about it.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

import poolgrad.functional as P
from poolgrad.losses import LNCCLoss, lncc

# Noise in a flat region should not count as structure.
WINDOW, EPS = 9, 1e-3


def warp(image: Tensor, displacement: Tensor) -> Tensor:
    """The displacement is (1, 2, H, W), in the units of `grid_sample`."""
    grid = F.affine_grid(torch.eye(2, 3)[None], list(image.shape), align_corners=False)
    grid = grid + displacement.movedim(1, -1)
    return F.grid_sample(image, grid, padding_mode="border", align_corners=False)


def register(fixed: Tensor, moving: Tensor, steps: int) -> Tensor:
    """From coarse to fine. Each scale adds a displacement, which a blur keeps smooth."""
    loss, found = LNCCLoss(WINDOW, EPS, padding_mode="reflect"), torch.zeros(1, 2, 1, 1)
    for factor in (8, 4, 2, 1):
        target, image = P.avg_pool2d(fixed, factor), P.avg_pool2d(moving, factor)
        start = P.interpolate(found, target.shape[2:], mode="bilinear").detach()
        rough = torch.zeros_like(start, requires_grad=True)
        optimizer = torch.optim.Adam([rough], lr=0.3 / max(target.shape))
        for _ in range(steps):
            found = start + P.gaussian_blur(rough, 25, 4.0, "replicate")
            optimizer.zero_grad()
            roughness = sum(found.diff(dim=d).square().mean() * found.shape[d] ** 2 for d in (2, 3))
            (loss(warp(image, found), target) + 0.1 * roughness).backward()
            optimizer.step()
    return found.detach()


def detail(image: Tensor) -> Tensor:
    """With the same brightness and contrast everywhere."""
    box = [torch.ones(21)] * 2
    mean, variance = P.local_moments(image, weights=box, padding="same", padding_mode="reflect")
    return 0.5 + 0.25 * (image - mean) / (variance + 1e-4).sqrt()


def draw(fixed: Tensor, images: dict[str, Tensor]) -> Image.Image:
    """A row for each image. In its overlay, edges that are aligned are grey."""
    height, width = fixed.shape[2] + 18, fixed.shape[3] + 4
    picture = Image.new("RGB", (4 * width, len(images) * height), "white")
    for row, (name, image) in enumerate(images.items()):
        panels = {
            "fixed": fixed,
            f"moving, {name}": image,
            "overlay": torch.cat([detail(fixed), detail(image), detail(fixed)], 1),
            "local correlation": lncc(image, fixed, WINDOW, EPS, "none", padding_mode="reflect"),
        }
        for column, (title, panel) in enumerate(panels.items()):
            pixels = (255 * panel[0].clamp(0, 1)).byte().expand(3, -1, -1).movedim(0, -1)
            picture.paste(Image.fromarray(pixels.numpy()), (column * width + 2, row * height + 16))
            ImageDraw.Draw(picture).text((column * width + 2, row * height + 2), title, "black")
    return picture


def as_tensor(image: Image.Image, size: int) -> Tensor:
    return torch.from_numpy(np.array(image.convert("L").resize((size, size))))[None, None] / 255


def make_pair(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The fixed image, the moving one, and the displacement between them."""
    import skimage.data

    torch.manual_seed(0)
    moving = as_tensor(Image.fromarray(skimage.data.astronaut()), size)
    displacement = P.interpolate(0.04 * torch.randn(1, 2, 4, 4), size, mode="bicubic")
    light = P.interpolate(0.3 + 0.7 * torch.rand(1, 1, 3, 3), size, mode="bicubic")
    return light * warp(moving, displacement), moving, displacement


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", nargs="*", type=Path, help="the fixed and the moving one")
    parser.add_argument("--output", type=Path, default=Path("registration.png"))
    parser.add_argument("--size", type=int, default=256, help="of the square they are resized to")
    parser.add_argument("--steps", type=int, default=50, help="at each of four scales")
    args = parser.parse_args()
    if len(args.images) not in (0, 2) or args.steps < 1 or args.size < 64:
        parser.error("give two images or none, --steps of at least 1 and --size of at least 64")
    truth = None
    if args.images:
        try:
            fixed, moving = [as_tensor(Image.open(path), args.size) for path in args.images]
        except OSError as error:
            parser.error(f"the images must be image files: {error}")
    else:
        fixed, moving, truth = make_pair(args.size)

    images, found = {}, register(fixed, moving, args.steps)
    for name, displacement in (("before", torch.zeros_like(found)), ("after", found)):
        images[name] = warp(moving, displacement)
        line = (
            f"{name:7} lncc: {lncc(images[name], fixed, WINDOW, EPS, padding_mode='reflect'):.3f}"
        )
        if truth is not None:
            distance = (displacement - truth).norm(dim=1).median() * args.size / 2
            line += f"  median error: {distance:.2f} pixels"
        print(line)
    try:
        draw(fixed, images).save(args.output)
    except (OSError, ValueError) as error:
        parser.error(f"--output must be an image file that can be written: {error}")
    print(f"drew {args.output}")


if __name__ == "__main__":
    main()
