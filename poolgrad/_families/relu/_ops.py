"""The ops of the ReLU that saves a bit per element. They take tensors of one axis.

`pack` gives the ReLU's values and its bits, eight to a byte from the lowest: whether each element's
gradient passes. `pack_in_place` overwrites its input, and gives the bits. `unpack` clears the
elements whose bit is 0. Only the Functions of `_model/_relu.py` differentiate them.
"""

import torch
from torch import Tensor

from poolgrad._core import _devices, _native, _vmap
from poolgrad._core._op import Op, library


def _bits_shape(input: Tensor) -> Tensor:
    return input.new_empty((input.numel() + 7) // 8, dtype=torch.uint8)


def _in_place_on_cuda(input: Tensor) -> Tensor:
    """A traced program may come here for a GPU that our kernels do not serve."""
    if _devices.has_kernels(input.device):
        return _native.run_kernel("relu_pack_in_place", input)
    values, bits = pack(input)
    input.copy_(values)
    return bits


pack = Op("relu_pack", lambda x: (x.new_empty(x.shape), _bits_shape(x)), vmap=_vmap.looped)
unpack = Op("relu_unpack", lambda x, bits: x.new_empty(x.shape), vmap=_vmap.looped)
pack_in_place = torch.ops.poolgrad.relu_pack_in_place.default
torch.library.register_fake(pack_in_place, _bits_shape, lib=library)
library.impl(pack_in_place, _in_place_on_cuda, "CUDA")
