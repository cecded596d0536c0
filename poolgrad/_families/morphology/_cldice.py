"""The clDice loss."""

import math
import numbers
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._core import _arguments, _axes, _geometry, _inputs
from poolgrad._core._plans import plan_cached
from poolgrad._core._shapes import wide
from poolgrad._families.morphology._skeleton import check_dtype, skeleton_of
from poolgrad._families.pools import _primitives

__all__ = ["ClDiceLoss", "cldice"]

_REDUCTIONS = ("batch", "mean", "sum", "none")


def _check_constant(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(
        value, numbers.Real | torch.SymFloat | torch.SymInt
    ):
        raise TypeError(f"cldice: {name} must be a number; got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"cldice: {name} must be finite and at least 0; got {value}")


def _check_tensors(input: Tensor, target: Tensor) -> None:
    check_dtype("cldice", "input", input)
    _inputs.check_beside("cldice", "target", target, input)
    if _inputs.differ(target.shape, input.shape):
        raise ValueError(
            f"cldice: target must have the input's shape, {tuple(input.shape)}, with a channel for "
            f"each class; got {tuple(target.shape)}"
        )
    check_dtype("cldice", "target", target)


def _totals(x: Tensor, per_sample: bool) -> Tensor:
    """Sums each sample or the whole batch. Unlike torch's sum, it ignores the thread count."""
    if not _inputs.has_kernels(x):
        return x.flatten(int(per_sample)).sum(-1)
    rank = x.dim() - 2
    windows = _geometry.between(x.shape[2:], [1] * rank)
    x = _primitives.resample(x, windows, _primitives.is_channels_last(x, rank), "sum", [1.0] * rank)
    x = F.pad(x.flatten(int(per_sample)), [0, 1])  # There may be no planes.
    windows = _geometry.between(x.shape[-1:], [1])
    return _primitives.resample(x, windows, False, "sum", [1.0]).squeeze(-1)


@plan_cached
def cldice(
    input: Tensor,
    target: Tensor,
    iterations: int = 3,
    smooth: float = 1.0,
    *,
    include_background: bool = True,
    eps: float = 0.0,
    reduction: str = "batch",
    spatial_dims: int | None = None,
) -> Tensor:
    """The centre-line Dice loss of Shit et al., which rewards unbroken thin structures. 0 is best.

    It is `1 - 2 * p * s / (p + s + eps)`. `p` is the share of the input's soft skeleton that lies
    in the target, and `s` is the share of the target's that lies in the input.

    Args:
        input: `(N, C, *spatial)` probabilities, not logits, with 1 to 3 spatial dimensions. A value
            outside [0, 1] by more than rounding is an error.
        target: Probabilities of the input's shape, or a one-hot mask of bools or integers.
        iterations: The erosions of each skeleton; at least the radius of the thickest structure.
        smooth: Added to the numerator and the denominator of both shares.
        include_background: Whether channel 0 counts.
        eps: Added to `p + s`.
        reduction: `"batch"` takes the shares over the whole batch. `"mean"`, `"sum"` and `"none"`
            compute a loss for each sample first.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Returns:
        A scalar, or `(N,)` with `reduction="none"`. It has the floating-point dtype that the two
        tensors promote to, or float32 if both are masks. Under autocast it is at least float32.

    Example:
        >>> from poolgrad.losses import cldice
        >>> line = torch.zeros(1, 1, 5, 9)
        >>> line[..., 2, :] = 1
        >>> broken = line.clone()
        >>> broken[..., 3:6] = 0
        >>> cldice(line, line), cldice(broken, line)
        (tensor(0.), tensor(0.1765))
    """
    if not _inputs.is_local(input):
        options = {"include_background": include_background, "eps": eps, "reduction": reduction}
        return _inputs.record_local_call(
            cldice, input, target, iterations, smooth, **options, spatial_dims=spatial_dims
        )
    missing = _axes.missing_from_batch("cldice", input, spatial_dims)
    _check_tensors(input, target)
    input, target = _axes.with_leading(input, missing), _axes.with_leading(target, missing)
    if not _arguments.flag("cldice", "include_background", include_background):
        if not torch.jit.is_tracing() and _arguments.holds(input.shape[1] == 1):
            raise ValueError("cldice: include_background=False needs at least 2 channels; got 1")
        input, target = input[:, 1:], target[:, 1:]
    iterations = _arguments.bounded("cldice", "iterations", iterations, 0, ValueError)
    _check_constant("smooth", smooth)
    _check_constant("eps", eps)
    reduction = _arguments.word("cldice", "reduction", reduction, _REDUCTIONS)
    device = input.device.type
    floats = [x.dtype for x in (input, target) if x.is_floating_point()] or [torch.float32]
    dtype = torch.promote_types(floats[0], floats[-1])
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        dtype = wide(dtype)
    slacks = {"input": _inputs.slack(input.dtype), "target": _inputs.slack(target.dtype)}
    input, target = input.to(wide(dtype)), target.to(wide(dtype))

    def share(name: str, of: Tensor, within: Tensor) -> Tensor:
        skeleton = skeleton_of(of, iterations, f"cldice: {name}", slacks[name])
        inside, whole = [_totals(x, reduction != "batch") for x in (skeleton * within, skeleton)]
        return (inside + float(smooth)) / (whole + float(smooth))

    precision, sensitivity = share("input", input, target), share("target", target, input)
    loss = 1 - 2 * precision * sensitivity / (precision + sensitivity + float(eps))
    if reduction in ("mean", "sum"):
        loss = loss.mean() if reduction == "mean" else loss.sum()
    elif reduction == "none":
        loss = _axes.without_leading(loss, min(missing, 1))
    return loss.to(dtype)


class ClDiceLoss(_axes.Batched):
    """The centre-line Dice loss of Shit et al., which rewards unbroken thin structures. 0 is best.

    It is `1 - 2 * p * s / (p + s + eps)`. `p` is the share of the input's soft skeleton that lies
    in the target, and `s` is the share of the target's that lies in the input.

    Args:
        iterations: The erosions of each skeleton; at least the radius of the thickest structure.
        smooth: Added to the numerator and the denominator of both shares.
        include_background: Whether channel 0 counts.
        eps: Added to `p + s`.
        reduction: `"batch"` takes the shares over the whole batch. `"mean"`, `"sum"` and `"none"`
            compute a loss for each sample first.
        spatial_dims: The number of spatial dimensions. It is needed for `(N, C, L)` signals, and
            for an input without `N`, or without `N` and `C`.

    Shape:
        input: `(N, C, *spatial)` probabilities, not logits, with 1 to 3 spatial dimensions.
        target: The input's shape: probabilities, or a one-hot mask.
        output: A scalar, or `(N,)` with `reduction="none"`.
    """

    def __init__(
        self,
        iterations: int = 3,
        smooth: float = 1.0,
        *,
        include_background: bool = True,
        eps: float = 0.0,
        reduction: str = "batch",
        spatial_dims: int | None = None,
    ) -> None:
        super().__init__()
        self.iterations, self.smooth = iterations, smooth
        self.include_background = _arguments.flag(
            "ClDiceLoss", "include_background", include_background
        )
        self.eps, self.reduction = eps, reduction
        self.spatial_dims = _axes.parse("ClDiceLoss", spatial_dims)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cldice(
            input,
            target,
            self.iterations,
            self.smooth,
            include_background=self.include_background,
            eps=self.eps,
            reduction=self.reduction,
            spatial_dims=self._spatial_dims_of(input),
        )

    def extra_repr(self) -> str:
        names = ("iterations", "smooth", "include_background", "eps", "reduction", "spatial_dims")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
