"""Losses, as functions and as modules."""

from poolgrad.losses._morphology import ClDiceLoss, cldice
from poolgrad.losses._resize import InterpolateCrossEntropyLoss
from poolgrad.losses._weighted import LNCCLoss, MSSSIMLoss, SSIMLoss, lncc, ms_ssim, ssim

__all__ = [
    "ClDiceLoss",
    "InterpolateCrossEntropyLoss",
    "LNCCLoss",
    "MSSSIMLoss",
    "SSIMLoss",
    "cldice",
    "lncc",
    "ms_ssim",
    "ssim",
]

# Pickles and fx graphs refer to each by its module, which must be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
