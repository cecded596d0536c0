"""`flatten` and `unflatten`, in forms that ONNX's TorchScript exporter gets right at every size.

After torch's `unflatten` it takes the example's sizes for constants, and it gives `flatten` a -1,
which means nothing once a tensor is empty. TorchScript compiles these.
"""

from torch import Tensor


def flatten(input: Tensor, first: int, last: int = -1) -> Tensor:
    shape = list(input.shape)
    first, last = first % len(shape), last % len(shape)
    if first == last:
        return input
    size = shape[first]
    for length in shape[first + 1 : last + 1]:
        size = size * length
    return input.reshape(shape[:first] + [size] + shape[last + 1 :])  # noqa: RUF005


def unflatten(input: Tensor, axis: int, sizes: list[int]) -> Tensor:
    if len(sizes) == 1:
        return input
    shape = list(input.shape)
    axis = axis % len(shape)
    return input.reshape(shape[:axis] + sizes + shape[axis + 1 :])
