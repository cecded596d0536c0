"""Losses, as functions and as modules."""

from poolgrad._core import _public
from poolgrad._families.morphology._cldice import *
from poolgrad._families.resize._modules import *
from poolgrad._families.weighted._losses import *
from poolgrad._families.weighted._similarities import *

_public.publish(globals())
