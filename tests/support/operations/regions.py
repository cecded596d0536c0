import torch
from support.operations.operation import IMAGE, Operation

import poolgrad.functional as P


def _boxes(x):
    """Two for each image, which overlap and leave it. A CUDA graph could not copy them there."""
    k = torch.arange(2 * x.shape[0], device=x.device)
    return torch.stack([k // 2, k * 0.7 - 1.2, k * 0.4, k * 0.3 + 3.1, k * 0.6 + 2.4], 1)


def _deformed(x):
    """The offsets, the mask and the weight depend on the input too."""
    offset = x[:, :2, :, 1:].repeat(1, 2, 1, 1) * 0.1 + torch.arange(4, device=x.device) - 1.5
    weight = x[..., :1, :2].sum(0).cos().expand(2, -1, -1, -1) / x.shape[1]
    return P.deform_conv2d(x, offset, weight, mask=x[:, :2, :, :-1].sin())


OPERATIONS = {
    "roi_align": Operation(IMAGE, lambda x: P.roi_align(x, _boxes(x), 2), sharded=False),
    "roi_pool": Operation(IMAGE, lambda x: P.roi_pool(x, _boxes(x), 2), sharded=False),
    "deform_conv2d": Operation((1, 2, 2, 5), _deformed, vectorised=False, sharded=False),
    "reduce_base_dilated": Operation(
        IMAGE,
        lambda x: P.reduce_window(
            x, "max", (1, 1, 2, 3), 1, (0, 0, (-1, 0), (1, -3)), base_dilation=(1, 1, 1, 2)
        ),
    ),
}
KERNELS = [
    *[f"roi_{op}.{kind}" for op in ("align", "pool") for kind in ("planes", "bins")],
    *[f"roi_{op}.{kind}" for op in ("align_transposed", "scatter") for kind in ("strips", "cells")],
    *[f"roi_{op}.reference" for op in ("align", "align_transposed", "pool", "scatter", "gather")],
    "roi_gather.bins",
]
