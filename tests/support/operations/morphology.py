import torch
from support.operations.operation import IMAGE, LINE, VOLUME, Operation

from poolgrad import losses, morphology

UNEVEN = [[1, 0, 1, 1], [0, 1, 0, 0]]


def _weighted(x):
    """The weights come from the input, so that they are differentiated with it."""
    weight = 0.37 * x.flatten(0, 1)[:1, :2, :4].sum(0).sin()
    return morphology.closing(x, UNEVEN, weight=weight, padding_mode="reflect")


def _cldice(x):
    return losses.cldice(
        x.sigmoid(), (0.7 * x.flip(-1)).sigmoid(), 1, reduction="none", spatial_dims=1
    )


_CALLS = {
    "dilation": (IMAGE, lambda x: morphology.dilation(x, morphology.disk(2))),
    "weighted_closing": (IMAGE, _weighted),
    "soft_skeleton": (VOLUME, lambda x: morphology.soft_skeleton(torch.sigmoid(2 * x), 2)),
    "cldice": (LINE, _cldice),
}
OPERATIONS = {name: Operation(*call, sharded=False) for name, call in _CALLS.items()}
KERNELS = [
    "constant.any",
    "constant.reference",
    "morph.chords",
    "morph.reference",
    "morph_tap_sums.bins",
    "morph_tap_sums.reference",
    "skeleton.levels",
    "skeleton.reference",
    "skeleton_backward.levels",
    "skeleton_backward.reference",
]
