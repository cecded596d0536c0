"""Turns a model's pooling modules into ours, and back.

A module changes its class and stays the same object, so its hooks, buffers, mode and place in the
model stay too.
"""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from poolgrad import _reorder, modules
from poolgrad._core import _public
from poolgrad._integration import _origin

_Model = TypeVar("_Model", bound=nn.Module)
_Change = tuple[type[nn.Module], dict[str, Any]]

_OURS = {
    getattr(nn, name): getattr(modules, name)
    for name in _public.names(modules)
    if hasattr(nn, name)
}


def _timm_counts_padding(pool: nn.Module) -> bool:
    # Some versions count it whatever count_include_pad says, so the module is asked.
    one = torch.ones(1, 1, 1, 1, dtype=torch.float32, device="cpu")
    return bool(pool.count_include_pad or type(pool).forward(pool, one).item() < 0.999)


def _timm_median(pool: Any) -> _Change | None:
    if not pool.same and (len(pool.padding) != 4 or min(pool.padding) < 0):  # That would crop.
        return None
    padding = "same" if pool.same else (tuple(pool.padding[2:]), tuple(pool.padding[:2]))
    window = {"kernel_size": pool.k, "padding": padding, "dilation": 1, "ceil_mode": False}
    rest = {"padding_mode": "reflect", "footprint": None, "return_indices": False}
    return modules.MedianPool2d, window | rest


def _timm_change(module: Any) -> _Change | None:
    name = type(module).__name__
    if name == "MedianPool2d":
        return _timm_median(module)
    if name == "MaxPool2dSame":
        return modules.MaxPool2d, {"padding": "same", "return_indices": False}
    if name == "AvgPool2dSame":
        counts = _timm_counts_padding(module)
        settings = {"padding": "same", "count_include_pad": counts, "divisor_override": None}
        return modules.AvgPool2d, settings
    if name == "BlurPool2d":
        mode = getattr(module, "pad_mode", "reflect")
        usual = list(module.padding) == [(module.filt_size + module.stride - 2) // 2] * 4
        if usual and mode in ("reflect", "replicate", "constant"):
            return modules.BlurPool2d, {"kernel_size": module.filt_size, "padding_mode": mode}
    return None


def _change_for(module: nn.Module) -> _Change | None:
    if type(module) in _OURS:
        return _OURS[type(module)], {}
    return _timm_change(module) if type(module).__module__.startswith("timm.") else None


def _check(caller: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{caller}: model must be a torch.nn.Module; got {type(model).__name__}")


def convert(model: _Model, *, reorder_relu: bool = False) -> _Model:
    """Replaces a model's pooling and upsampling modules with poolgrad's, in place.

    It replaces torch's own classes, but never a subclass of one, and timm's `MaxPool2dSame`,
    `AvgPool2dSame`, `BlurPool2d` and `MedianPool2d`. State-dict keys, hooks, the training mode and
    shared modules are kept. Converting twice is the same as converting once.

    Args:
        model: Any `nn.Module`.
        reorder_relu: Whether an `nn.ReLU` that feeds only max pools should save one bit per element
            for the backward, in place of its output. The pool's large input is then freed, as if
            the pool came first, and every result stays the same.

    Returns:
        The same model, or a new module if the model is itself a pooling module.

    Example:
        >>> import poolgrad
        >>> model = poolgrad.convert(torch.nn.Sequential(torch.nn.MaxPool2d(2)))
        >>> type(model[0])
        <class 'poolgrad.modules.MaxPool2d'>
    """
    _check("convert", model)
    if _change_for(model):
        model = copy.copy(model)
    for module in model.modules():
        if change := _change_for(module):
            _origin.change(module, *change)
    if reorder_relu:
        _reorder.save_bits(model)
    return model


def revert(model: _Model) -> _Model:
    """Gives a converted model its original modules back, in place.

    Args:
        model: Any `nn.Module`. Modules that `convert` did not change are left alone.

    Returns:
        The same model, or a new module if the model is itself a converted pooling module.

    Example:
        >>> import poolgrad
        >>> model = poolgrad.convert(torch.nn.Sequential(torch.nn.MaxPool2d(2)))
        >>> type(poolgrad.revert(model)[0])
        <class 'torch.nn.modules.pooling.MaxPool2d'>
    """
    _check("revert", model)
    if _origin.is_converted(model):
        model = copy.copy(model)
    for module in model.modules():
        _reorder.undo(module)
        if _origin.is_converted(module):
            _origin.restore(module)
    return model
