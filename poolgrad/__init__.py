"""Fast pooling for PyTorch, with small saved state and derivatives of every order."""

from poolgrad._core import _native  # noqa: F401 First, since it prepares for torch's import.

# isort: split
from poolgrad import functional, losses, modules, morphology
from poolgrad._model._compare import Measurement, Report, compare
from poolgrad._model._convert import convert, revert
from poolgrad._model._explain import Call, Explanation, explain
from poolgrad._model._install import install, uninstall
from poolgrad._model._override import override
from poolgrad.losses import InterpolateCrossEntropyLoss
from poolgrad.modules import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "Call",
    "Explanation",
    "InterpolateCrossEntropyLoss",
    "Measurement",
    "Report",
    "compare",
    "convert",
    "explain",
    "functional",
    "install",
    "losses",
    "morphology",
    "override",
    "revert",
    "uninstall",
]
__all__ += modules.__all__
