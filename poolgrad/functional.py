"""Pooling, resizing and filtering, as functions.

Where `torch.nn.functional` has a function of the same name, this one has its signature and results.
In shapes, `N` is the batch and `C` the channels. The dtypes given are those outside autocast.
"""

from poolgrad._core import _public
from poolgrad._families.pools._adaptive import *
from poolgrad._families.pools._averages import *
from poolgrad._families.pools._blur import *
from poolgrad._families.pools._extremes import *
from poolgrad._families.pools._fractional import *
from poolgrad._families.pools._indices import *
from poolgrad._families.pools._interpolate import *
from poolgrad._families.pools._reduce import *
from poolgrad._families.ranks._functional import *
from poolgrad._families.ranks._mode import *
from poolgrad._families.regions import _scripted  # noqa: F401 (It registers with TorchScript.)
from poolgrad._families.regions._functional import *
from poolgrad._families.resize._functional import *
from poolgrad._families.resize._losses import *
from poolgrad._families.segments._functional import *
from poolgrad._families.weighted._functional import *

_public.publish(globals())
