"""Fast pooling for PyTorch, with small saved state and derivatives of every order.

The layers, such as `poolgrad.MaxPool2d`, are here. Their functions are in `poolgrad.functional`,
the losses in `poolgrad.losses`, and dilation and erosion in `poolgrad.morphology`.

To run an existing program on poolgrad's kernels, call `install`. To change one model, call
`convert`. `compare` measures the gain, and `explain` shows which kernel served each call.
"""

from poolgrad._core import _native  # noqa: F401 First, since it prepares for torch's import.

# isort: split
from poolgrad import functional, losses, modules, morphology
from poolgrad._core import _public
from poolgrad._integration._compare import Measurement, Report, compare
from poolgrad._integration._convert import convert, revert
from poolgrad._integration._explain import Call, Explanation, explain
from poolgrad._integration._install import install, uninstall
from poolgrad._integration._override import override
from poolgrad.losses import InterpolateCrossEntropyLoss
from poolgrad.modules import *

__version__ = "0.1.0"

__all__ = ["Call", "Explanation", "InterpolateCrossEntropyLoss", "Measurement", "Report"]
__all__ += ["compare", "convert", "explain", "install", "override", "revert", "uninstall"]
__all__ += ["functional", "losses", "morphology"]
__all__ += _public.names(modules)
