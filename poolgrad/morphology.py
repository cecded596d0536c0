"""Mathematical morphology, the soft skeleton and the distance transform."""

from poolgrad._core import _public
from poolgrad._families.morphology._distance import *
from poolgrad._families.morphology._elements import *
from poolgrad._families.morphology._modules import *
from poolgrad._families.morphology._operators import *
from poolgrad._families.morphology._skeleton import *

_public.publish(globals())
