import torch
from support.operations.operation import LINE, Operation

import poolgrad.functional as P
from poolgrad import losses


def _weighted_pool(x):
    """Its weights are made of the input, so that theirs is among its derivatives."""
    rows = (x.sum((0, 1, 2))[:3] / 19).cos(), (x.sum((0, 1, 3))[:2] / 19).sin()
    return P.weighted_pool(x, rows, (1, 2), 1, padding_mode="reflect")


def _moments(x):
    weights = [torch.arange(1, size + 1, device=x.device) for size in (2, 3)]
    own = P.local_moments(x, weights=weights, padding="same", padding_mode="replicate")
    return torch.cat(
        [*own, *P.local_moments(x, x.flip(-1).sin(), weights=weights, padding="same")], 1
    )


def _ssim(x):
    return losses.ssim(x, x.flip(-1).sin(), 30.0, 3, 1.0, "same", "reflect", "sample")


OPERATIONS = {
    "weighted_pool": Operation((1, 1, 2, 3), _weighted_pool, sharded=False),
    "gaussian_blur": Operation(LINE, lambda x: P.gaussian_blur(x, (5,), 1.2), sharded=False),
    "local_moments": Operation((1, 2, 3, 4), _moments, sharded=False),
    "ssim": Operation((2, 1, 3, 4), _ssim, sharded=False),
    "lncc": Operation(
        (1, 1, 2, 3, 3), lambda x: losses.lncc(x, x.cos(), 3, reduction="none"), sharded=False
    ),
}
KERNELS = [
    *[
        f"{op}.{kind}"
        for op in ("weighted_pool", "local_moments", "local_gradient")
        for kind in ("tiles", "any", "reference")
    ],
    "weighted_pool.direct",
    "local_moments.shifted",
    "local_gradient.shifted",
    "weighted_lags.direct",
    "weighted_lags.any",
    "weighted_lags.reference",
    "weighted_scales.any",
    "weighted_scales.reference",
]
