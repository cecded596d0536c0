"""Patches for other libraries' Python, in a file for each library."""

from poolgrad._integration.libraries import (  # noqa: F401 Each lists its patches when it is imported.
    kornia,
    monai,
    pytorch_msssim,
    torchmetrics,
    torchvision,
    transformers,
)
from poolgrad._integration.libraries._patch import apply, recording, unrecognised

__all__ = ["apply", "recording", "unrecognised"]
