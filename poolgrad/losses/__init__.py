"""Losses, as functions and as modules."""

from poolgrad.losses import _morphology, _resize, _weighted
from poolgrad.losses._morphology import *  # noqa: F403
from poolgrad.losses._resize import *  # noqa: F403
from poolgrad.losses._weighted import *  # noqa: F403

__all__ = []
__all__ += [*_morphology.__all__, *_resize.__all__, *_weighted.__all__]

# Pickles and fx graphs refer to each by its module, which must be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
