import torch
from support.operations.operation import IMAGE, LINE, VOLUME, Operation

import poolgrad.functional as P


def _indices(x, cells):
    """Some repeat, and some are -1."""
    count = x.shape[-2] * x.shape[-1]
    return (torch.arange(count, device=x.device) * 5 % cells - 1).view(x.shape[-2:]).expand_as(x)


def _fractional(x, rank):
    samples = torch.full((x.shape[0], x.shape[1], rank), 0.375, dtype=x.dtype, device=x.device)
    function = P.fractional_max_pool2d if rank == 2 else P.fractional_max_pool3d
    return function(x, 2, 2, _random_samples=samples)


def _select_and_scatter(source):
    x = torch.arange(source.numel() * 4.0, device=source.device).sin()
    x = x.view(source.shape[0], 2 * source.shape[1], source.shape[2], 2 * source.shape[3])
    return P.select_and_scatter(x, source, "max", (1, 3, 1, 3), (1, 2, 1, 2), "same", init=1.5)


def _cross_entropy(x):
    target = (torch.arange(x.shape[0] * 42, device=x.device) % 5 % 3).view(-1, 6, 7)
    weight = torch.arange(1, x.shape[1] + 1, dtype=x.dtype, device=x.device)
    return P.interpolate_cross_entropy(x, target, "bilinear", None, weight, 2, 0.1, "none")


def _reduce(reduction, **options):
    return lambda x: P.reduce_window(x, reduction, (1, 2, 1, 3), (1, 1, 1, 2), "same", **options)


OPERATIONS = {
    "max_pool1d": Operation(LINE, lambda x: P.max_pool1d(x, 3, 2, 1, ceil_mode=True)),
    "max_pool2d": Operation(IMAGE, lambda x: P.max_pool2d(x, 3, 2, "same")),
    "max_pool3d": Operation(VOLUME, lambda x: P.max_pool3d(x, 2, 1, return_indices=True)[0]),
    "min_pool2d": Operation(IMAGE, lambda x: P.min_pool2d(x, 2, 1, ((0, 1), (1, 0)), 2)),
    "scatter_indices": Operation(IMAGE, lambda x: P.scatter_indices(x, _indices(x, 7), (2, 3))),
    "gather_indices": Operation(IMAGE, lambda x: P.gather_indices(x, _indices(x, 15))),
    "max_unpool1d": Operation(
        LINE, lambda x: P.max_unpool1d(*P.max_pool1d(x, 3, 1, return_indices=True), 3, 1)
    ),
    "max_unpool2d": Operation(IMAGE, lambda x: P.max_unpool2d(x, _indices(x, 13), 2, 1)),
    "max_unpool3d": Operation(
        VOLUME, lambda x: P.max_unpool3d(*P.max_pool3d(x, 2, 1, return_indices=True), 2, 1)
    ),
    "avg_pool1d": Operation(LINE, lambda x: P.avg_pool1d(x, 2, 2, "same", dilation=2)),
    "avg_pool2d": Operation(IMAGE, lambda x: P.avg_pool2d(x, 3, 2, 1, True, False)),
    "avg_pool3d": Operation(VOLUME, lambda x: P.avg_pool3d(x, 2, 1, divisor_override=3)),
    "sum_pool2d": Operation(IMAGE, lambda x: P.sum_pool2d(x, 2, 1, "same_lower")),
    "lp_pool2d": Operation(IMAGE, lambda x: P.lp_pool2d(x, 2, 2, padding=1)),
    "adaptive_avg_pool1d": Operation(LINE, lambda x: P.adaptive_avg_pool1d(x, 9)),
    "adaptive_avg_pool2d": Operation(IMAGE, lambda x: P.adaptive_avg_pool2d(x, 1)),
    "adaptive_max_pool2d": Operation(IMAGE, lambda x: P.adaptive_max_pool2d(x, (None, 3))),
    "adaptive_max_pool3d": Operation(VOLUME, lambda x: P.adaptive_max_pool3d(x, 1)),
    "fractional_max_pool2d": Operation(IMAGE, lambda x: _fractional(x, 2)),
    "fractional_max_pool3d": Operation((2, 1, 4, 4, 4), lambda x: _fractional(x, 3)),
    "blur_pool2d": Operation(IMAGE, lambda x: P.blur_pool2d(x)),
    "blur_pool3d": Operation(VOLUME, lambda x: P.blur_pool3d(x, 4, 2, "replicate")),
    "nearest": Operation(LINE, lambda x: P.interpolate(x, scale_factor=1.5)),
    "bilinear": Operation(IMAGE, lambda x: P.interpolate(x, None, 2, "bilinear")),
    "bicubic": Operation(IMAGE, lambda x: P.interpolate(x, 3, None, "bicubic", antialias=True)),
    "trilinear": Operation(VOLUME, lambda x: P.interpolate(x, 2, None, "trilinear", True)),
    "mode_per_axis": Operation(IMAGE, lambda x: P.interpolate(x, 6, mode=("nearest", "linear"))),
    "cross_entropy": Operation(IMAGE, _cross_entropy),
    "reduce_max": Operation(IMAGE, _reduce("max", init=-0.3)),
    "reduce_mean": Operation(IMAGE, _reduce("mean")),
    "reduce_prod": Operation(IMAGE, _reduce("prod", init=2)),
    "reduce_callable": Operation(IMAGE, _reduce(torch.logsumexp, init=-1.0)),
    "select_and_scatter": Operation((2, 2, 2, 3), _select_and_scatter),
}


# These follow flat indices, or leave the reduction to torch.
for name in (
    "scatter_indices",
    "gather_indices",
    "max_unpool2d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "reduce_prod",
    "reduce_callable",
):
    OPERATIONS[name] = OPERATIONS[name]._replace(vectorised=False)
for name in ("scatter_indices", "gather_indices", "max_unpool2d", "select_and_scatter"):
    OPERATIONS[name] = OPERATIONS[name]._replace(sharded=False)
