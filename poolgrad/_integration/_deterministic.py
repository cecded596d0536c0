"""The calls that torch keeps from ATen's ops in deterministic mode.

On a GPU, bilinear and trilinear `F.interpolate` and `F.max_pool3d` with indices then look up a
decomposition in Python, by its name and at every call. So `install` stands in for those names, with
the routes of the ops, and gives the decompositions' dtype and strides.
"""

import contextlib
import functools
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _torch_private
from poolgrad._integration import _aten
from poolgrad._integration._scope import Route

aten = torch.ops.aten


def _interpolate(input: Tensor, size: Any, align_corners: Any, scales: Any) -> Any:
    if input.dim() not in (4, 5):
        return _aten.REFUSED
    op = aten.upsample_bilinear2d if input.dim() == 4 else aten.upsample_trilinear3d
    if scales is not None:
        scales = [float(scale) if isinstance(scale, numbers.Real) else scale for scale in scales]
    if size is not None and not _are_ints(size):
        return _aten.REFUSED
    if input.shape[1] < 16:  # So few channels come back channels-first.
        input = input.contiguous()
    with _torch_private.without_autocast():
        return _aten.ROUTES[op.vec](input, size, bool(align_corners), scales)


def _max_pool3d(input: Tensor, *arguments: Any) -> Any:
    if len(arguments) != 5 or not all(map(_are_ints, arguments[:4])):
        return _aten.REFUSED
    route = _aten.ROUTES[aten.max_pool3d_with_indices.default]
    return route(input.contiguous(), *arguments[:4], bool(arguments[4]))


def _are_ints(value: Any) -> bool:
    """No parser of torch's has seen these arguments, and ours take more than its would."""
    entries = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(entry, numbers.Integral | torch.SymInt) for entry in entries)


# Each decomposition's route, and the name of its call in `explain`.
_ROUTES = {
    _torch_private.LINEAR_DECOMPOSITION: (_interpolate, "interpolate"),
    "max_pool3d_with_indices": (_max_pool3d, "max_pool3d_with_indices"),
}


def stand_in(
    stack: contextlib.ExitStack, wrap: Callable[[str, Route, Any], Callable[..., Any]]
) -> None:
    """Until the stack closes, each decomposition is `wrap(name, route, decomposition)`."""
    decompositions = _torch_private.decompositions()
    for attribute, (route, name) in _ROUTES.items():
        torchs = getattr(decompositions, attribute, None)
        if torchs is None:  # This torch calls the op.
            continue
        setattr(decompositions, attribute, functools.wraps(torchs)(wrap(name, route, torchs)))
        stack.callback(setattr, decompositions, attribute, torchs)
