"""Pooling as modules. Where `torch.nn` has one, ours is its subclass."""

from poolgrad.modules import _pools, _ranks, _regions, _segments, _weighted
from poolgrad.modules._pools import *  # noqa: F403
from poolgrad.modules._ranks import *  # noqa: F403
from poolgrad.modules._regions import *  # noqa: F403
from poolgrad.modules._segments import *  # noqa: F403
from poolgrad.modules._weighted import *  # noqa: F403

__all__ = []
__all__ += [
    *_pools.__all__,
    *_ranks.__all__,
    *_regions.__all__,
    *_segments.__all__,
    *_weighted.__all__,
]

# Pickles and fx graphs refer to each by its module, which must be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
