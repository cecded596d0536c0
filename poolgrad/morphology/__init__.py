"""Mathematical morphology and the soft skeleton, as functions and as modules."""

from poolgrad.morphology._footprints import ball, cross, disk
from poolgrad.morphology._modules import Closing, Dilation, Erosion, Opening, SoftSkeleton
from poolgrad.morphology._operators import closing, dilation, erosion, opening
from poolgrad.morphology._skeleton import soft_skeleton

__all__ = [
    "Closing",
    "Dilation",
    "Erosion",
    "Opening",
    "SoftSkeleton",
    "ball",
    "closing",
    "cross",
    "dilation",
    "disk",
    "erosion",
    "opening",
    "soft_skeleton",
]

# Pickles and fx graphs refer to each by its module, which must be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
