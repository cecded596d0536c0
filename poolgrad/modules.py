"""Pooling as modules. Where `torch.nn` has a class of the same name, this one is its subclass."""

from poolgrad._core import _public
from poolgrad._families.pools._modules import *
from poolgrad._families.ranks._modules import *
from poolgrad._families.regions._modules import *
from poolgrad._families.segments._modules import *
from poolgrad._families.weighted._modules import *

_public.publish(globals())
