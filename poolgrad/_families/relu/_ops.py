"""The ops of the ReLU that saves a bit per element. They take tensors of one axis.

`pack` gives the ReLU's values and its bits, eight to a byte from the lowest: whether each element's
gradient passes. `pack_in_place` overwrites its input, and gives the bits. `unpack` clears the
elements whose bit is 0. Only the Functions of `_model/_relu.py` differentiate them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from poolgrad._core import _devices, _native, _shapes

pack: Callable[..., tuple[Tensor, Tensor]] = torch.ops.poolgrad.relu_pack.default
pack_in_place: Callable[..., Tensor] = torch.ops.poolgrad.relu_pack_in_place.default
unpack: Callable[..., Tensor] = torch.ops.poolgrad.relu_unpack.default


def _fake_bits(input: Tensor) -> Tensor:
    return input.new_empty((input.numel() + 7) // 8, dtype=torch.uint8)


def _fake_unpack(input: Tensor, bits: Tensor) -> Tensor:
    _shapes.check_devices(input, bits=bits)
    return input.new_empty(input.shape)


def _in_place_on_cuda(input: Tensor) -> Tensor:
    """A traced program may come here for a GPU that our kernels do not serve."""
    if _devices.has_kernels(input.device):
        return _native.run_kernel("relu_pack_in_place", input)
    values, bits = pack(input)
    input.copy_(values)
    return bits


_shapes.register(pack, lambda x: (x.new_empty(x.shape), _fake_bits(x)), _shapes.looped(pack))
_shapes.register(unpack, _fake_unpack, _shapes.looped(unpack))
torch.library.register_fake("poolgrad::relu_pack_in_place", _fake_bits, lib=_shapes.library)
_shapes.library.impl("relu_pack_in_place", _in_place_on_cuda, "CUDA")
