"""Holds a program under `install` to the same program without it."""

import warnings

import torch
from support import TOLERANCE

import poolgrad
from poolgrad._core import _kernels
from poolgrad._integration import libraries
from poolgrad._integration._isolation import tensors


def _leaf(value):
    """A copy with the same strides and metadata."""
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach()
    return copy.requires_grad_(value.requires_grad)


def observe(function, args, kwargs):
    """All that a program can see of a call: results, gradients, warnings and the random state."""
    args = [_leaf(arg) for arg in args]
    torch.manual_seed(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results = list(tensors(function(*args, **kwargs)))
        except Exception as error:
            return [], [], (type(error), str(error))
    rest = [str(warning.message) for warning in caught], torch.rand(()).item()
    roots = [result for result in results if result.requires_grad]
    leaves = [leaf for leaf in tensors(args) if leaf.requires_grad]
    if isinstance(function, torch.nn.Module):
        leaves += function.parameters()
    if not roots:
        return results, [], rest
    grads = [torch.rand(root.shape, device=root.device).to(root.dtype) for root in roots]
    return results, torch.autograd.grad(roots, leaves, grads, allow_unused=True), rest


def _assert_close(got, expected, tolerance):
    assert (type(got), got.requires_grad) == (type(expected), expected.requires_grad)
    got, expected = (t.detach().as_subclass(torch.Tensor) for t in (got, expected))
    atol = 0
    if expected.is_floating_point() and tolerance and expected.numel():
        scale = float(expected.nan_to_num(0, 0, 0).abs().max())
        atol = max(tolerance, TOLERANCE[expected.dtype]) * scale
    elif expected.dtype == torch.uint8 and tolerance:  # A sum may be within rounding of a half.
        assert (got != expected).sum() <= 1 + got.numel() // 1000
        atol = 1
    torch.testing.assert_close(got, expected, rtol=0, atol=atol, equal_nan=True)


def check(function, *args, served=True, tolerance=2e-5, patches=True, **kwargs):
    """`served` says whether a patch, or without `patches` a kernel, is to take the call.

    The tolerance is relative to a tensor's largest value. Gives whether it was served.
    """
    expected, calls = observe(function, args, kwargs), []
    with (
        poolgrad.install(libraries=patches),
        libraries.recording(lambda *call: calls.append(call)),
        _kernels.recording() as kernels,
    ):
        got = observe(function, args, kwargs)
    assert got[2] == expected[2]
    assert served is None or expected[0], expected[2]
    for ours, theirs in zip(got[0], expected[0], strict=True):
        _assert_close(ours, theirs, tolerance)
        assert ours.stride() == theirs.stride()
    for ours, theirs in zip(got[1], expected[1], strict=True):
        assert (ours is None) == (theirs is None)
        if theirs is not None:
            _assert_close(ours, theirs, max(tolerance, 1e-6))
    was_served = bool(calls if patches else kernels)
    assert served in (was_served, None)
    return was_served


def raises(function, *args, patches=True, **kwargs):
    """The library's own error."""
    assert isinstance(observe(function, args, kwargs)[2][0], type)
    check(function, *args, served=None, patches=patches, **kwargs)


def with_ties(*shape, levels=4):
    return torch.randint(levels, shape) / (levels - 1)


def with_holes(x):
    """With a NaN, and an infinity of each sign."""
    x = x.clone()
    x.view(-1)[[3, x.numel() // 2, -5]] = torch.tensor(
        [torch.nan, torch.inf, -torch.inf], dtype=x.dtype
    )
    return x
