"""Times programs written with other libraries: as they are, under `install`, and edited by hand.

    python benchmarks/programs.py segformer median --threads 1

"installed" is `install(libraries=True)`. "edited" calls poolgrad's functions, under `install()`.
The aims are to come within a fifth of the edited program, and never to be 3% slower than the plain.
"""

import argparse
import copy
import statistics
import time
import types
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from peaks import tensor_peak
from rich import box
from rich.console import Console
from rich.table import Table
from torch import Tensor

import poolgrad
import poolgrad.functional as P
from poolgrad import losses
from poolgrad._core._native import describe
from poolgrad._integration._measure import clock_for

# Takes the side of its images. Gives the plain program and the edited one, whose results agree.
Program = Callable[[int], tuple[Callable[[], Tensor], Callable[[], Tensor]]]
CLASSES = 150


def _step(loss: Callable[[], Tensor], *leaves: Tensor) -> Callable[[], Tensor]:
    def step() -> Tensor:
        torch.manual_seed(0)
        value = loss()
        torch.autograd.grad(value, [leaf for leaf in leaves if leaf.requires_grad])
        return value.detach()

    return step


def segformer(side: int) -> Any:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    config = SegformerConfig()
    config.num_labels = CLASSES
    model = SegformerForSemanticSegmentation(config).to(torch.get_default_device())
    x, labels = torch.randn(2, 3, side, side), torch.randint(CLASSES, (2, side, side))

    def edited() -> Tensor:
        return P.interpolate_cross_entropy(model(x).logits, labels, "bilinear", ignore_index=255)

    leaves = list(model.parameters())
    return _step(lambda: model(x, labels=labels).loss, *leaves), _step(edited, *leaves)


def post_process(side: int) -> Any:
    from transformers import SegformerImageProcessor

    outputs = types.SimpleNamespace(logits=torch.randn(1, CLASSES, side // 4, side // 4))
    size, process = (
        (side * 4 // 3, side * 2),
        SegformerImageProcessor().post_process_semantic_segmentation,
    )
    return (
        lambda: process(outputs, [size])[0],
        lambda: P.interpolate_argmax(outputs.logits, size, "bilinear")[0],
    )


def mask_rcnn(side: int) -> Any:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    sizes = {"min_size": side, "max_size": side, "box_batch_size_per_image": side}
    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, **sizes)
    edited = copy.deepcopy(model)
    for name in ("box_roi_pool", "mask_roi_pool"):
        old = getattr(model.roi_heads, name)
        new = poolgrad.MultiScaleRoIAlign(old.featmap_names, old.output_size, old.sampling_ratio)
        setattr(edited.roi_heads, name, new)
    corners = torch.rand(4, 2) * side / 2
    target = {
        "boxes": torch.cat([corners, corners + side / 3], 1),
        "labels": torch.ones(4, dtype=torch.int64),
        "masks": (torch.rand(4, side, side) > 0.5).byte(),
    }
    images = [torch.rand(3, side, side)]

    def step(model: Any) -> Callable[[], Tensor]:
        return _step(
            lambda: torch.stack([*model(images, [target]).values()]).sum(), *model.parameters()
        )

    return step(model), step(edited)


def loader(side: int) -> Any:
    from torchvision.transforms import v2

    photographs = torch.randint(256, (32, 3, side * 3 // 4, side), dtype=torch.uint8)
    crop = v2.Compose([v2.RandomResizedCrop(side * 7 // 16), v2.RandomHorizontalFlip()])
    blur, to_float = v2.GaussianBlur(23, (0.1, 2.0)), v2.ToDtype(torch.float32, scale=True)

    def edited(image: Tensor) -> Tensor:
        return P.gaussian_blur(image, 23, blur.make_params([])["sigma"][0])

    def load(blur: Callable[[Tensor], Tensor]) -> Tensor:
        torch.manual_seed(0)
        return torch.stack([to_float(blur(crop(image))) for image in photographs])

    return lambda: load(blur), lambda: load(edited)


def median(side: int) -> Any:
    from kornia.filters import median_blur

    x = torch.rand(4, 3, side, side)
    return lambda: median_blur(x, 5), lambda: P.median_pool2d(x, 5, 1, 2, padding_mode="reflect")


def cldice(side: int) -> Any:
    from monai.losses import SoftclDiceLoss

    logits = torch.randn(4, 2, side // 2, side // 2, requires_grad=True)
    target = (torch.rand(logits.shape) > 0.5).float()
    plain, edited = SoftclDiceLoss(10), losses.ClDiceLoss(10, eps=1e-4, reduction="mean")
    return (
        _step(lambda: plain(logits.sigmoid(), target), logits),
        _step(lambda: edited(logits.sigmoid(), target), logits),
    )


def registration(side: int) -> Any:
    from monai.losses import LocalNormalizedCrossCorrelationLoss

    moving, fixed = torch.rand(2, 1, 1, *[side // 6] * 3)
    field = torch.zeros(1, 3, *[side // 24] * 3, requires_grad=True)
    grid = torch.nn.functional.affine_grid(torch.eye(3, 4)[None], list(fixed.shape), False)

    def warped() -> Tensor:
        shifts = torch.nn.functional.interpolate(field, fixed.shape[2:], mode="trilinear")
        return torch.nn.functional.grid_sample(
            moving, grid + shifts.movedim(1, -1), align_corners=False
        )

    plain = LocalNormalizedCrossCorrelationLoss(3, 9)
    return (
        _step(lambda: plain(warped(), fixed), field),
        _step(lambda: -losses.lncc(warped(), fixed, 9, padding_mode="zeros"), field),
    )


def l1_ssim(side: int) -> Any:
    from pytorch_msssim import ssim

    target = torch.rand(1, 3, side, side * 2)
    image = (target + 0.1 * torch.randn_like(target)).clamp(0, 1).requires_grad_()

    def step(similarity: Callable[..., Tensor]) -> Callable[[], Tensor]:
        def loss() -> Tensor:
            return 0.8 * (image - target).abs().mean() + 0.2 * (1 - similarity(image, target, 1.0))

        return _step(loss, image)

    return step(ssim), step(losses.ssim)


def tiny_argmax(side: int) -> Any:
    """A policy's choices, which gain nothing and pay for the way through Python."""
    policy = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 4))
    states = torch.randn(side, 1, 8)

    def act() -> Tensor:
        return torch.cat([policy(state).argmax(1) for state in states])

    return act, act


_ALL = (
    segformer,
    post_process,
    mask_rcnn,
    loader,
    median,
    cldice,
    registration,
    l1_ssim,
    tiny_argmax,
)
PROGRAMS: dict[str, Program] = {program.__name__: program for program in _ALL}
WAYS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "plain": nullcontext,
    "installed": lambda: poolgrad.install(libraries=True),
    "edited": poolgrad.install,
}


def _cpu_clock(step: Callable[[], object]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def measure(program: Program, args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """The median ms and the peak MB of each way, once their results have been compared."""
    torch.manual_seed(0)
    with torch.device(args.device):
        plain, edited = program(args.side)
    steps = {"plain": plain, "installed": plain, "edited": edited}
    clock = _cpu_clock if args.threads == 1 and args.device == "cpu" else clock_for(args.device)
    results: list[Tensor] = []
    peaks, times = {}, {way: list[float]() for way in steps}
    for turn in range(args.rounds + 1):
        for way, step in steps.items():
            with WAYS[way]():
                if turn:
                    # A short step would pay for the allocator and caches that the last way left.
                    first = clock(step)
                    times[way].append(first if first > 0.2 else clock(step))
                else:
                    peaks[way] = tensor_peak(lambda: results.append(step()), args.device)  # noqa: B023
    for result in results[1:]:  # A few classes and bytes may go the other way by rounding.
        agreeing = torch.isclose(result.double(), results[0].double(), rtol=1e-3, atol=1e-5)
        assert agreeing.double().mean() > 0.999, "the results disagree"
    return {way: (1000 * statistics.median(times[way]), peaks[way] / 1e6) for way in steps}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, help="with 1, the times are CPU times")
    parser.add_argument("--side", type=int, default=512, help="scales every program's images")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.names) - set(PROGRAMS):
        parser.error(f"names must be among {', '.join(PROGRAMS)}; got {', '.join(unknown)}")
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1; got {args.rounds}")
    if args.threads:
        torch.set_num_threads(args.threads)

    headings = ("program", *(f"{way} ms (MB)" for way in WAYS), "vs plain", "vs edited")
    table = Table(*headings, title=describe(), box=box.SIMPLE_HEAD)
    for name in args.names:
        Console(stderr=True).print(f"{name} ...")
        figures = measure(PROGRAMS[name], args)
        gains = [figures[way][0] / figures["installed"][0] for way in ("plain", "edited")]
        cells = [f"{ms:.1f} ({peak:.0f})" for ms, peak in figures.values()]
        table.add_row(name, *cells, *(f"{gain:.2f}x" for gain in gains))
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
