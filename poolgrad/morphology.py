"""Mathematical morphology and the soft skeleton, as functions and as modules."""

from poolgrad._core import _public
from poolgrad._families.morphology._elements import *
from poolgrad._families.morphology._modules import *
from poolgrad._families.morphology._operators import *
from poolgrad._families.morphology._skeleton import *

_public.publish(globals())
