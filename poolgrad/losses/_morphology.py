"""The clDice loss."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor, nn

from poolgrad._core import _arguments, _geometry, _inputs, _primitives
from poolgrad._core._notes import noted
from poolgrad._core._ops import wide
from poolgrad.morphology._skeleton import check_planes, soft_skeleton

_REDUCTIONS = ("batch", "mean", "sum", "none")


def _check_constant(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real | torch.SymFloat | torch.SymInt):
        raise TypeError(f"cldice: {name} must be a number; got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"cldice: {name} must be finite and at least 0; got {value}")


def _check_tensors(input: Tensor, target: Tensor, include_background: bool) -> None:
    check_planes("cldice", "input", input)
    _inputs.check_beside("cldice", "target", target, input)
    if torch.jit.is_tracing():  # A trace's sizes are tensors.
        return
    if target.shape != input.shape:
        raise ValueError(
            f"cldice: target must have the input's shape, {tuple(input.shape)}, with a channel for "
            f"each class; got {tuple(target.shape)}"
        )
    check_planes("cldice", "target", target)
    if not include_background and input.shape[1] == 1:
        raise ValueError("cldice: include_background=False needs at least 2 channels; got 1")


def _totals(x: Tensor, per_sample: bool) -> Tensor:
    """Unlike torch's sum, the same with any number of threads."""
    if not _inputs.has_kernels(x) or x.shape[0] == 0:
        return x.flatten(int(per_sample)).sum(-1)
    rank = x.dim() - 2
    windows = _geometry.between(x.shape[2:], [1] * rank)
    x = _primitives.resample(x, windows, _primitives.is_channels_last(x, rank), "sum", [1.0] * rank)
    x = x.flatten(int(per_sample))
    windows = _geometry.between(x.shape[-1:], [1])
    return _primitives.resample(x, windows, False, "sum", [1.0]).squeeze(-1)


@noted
def cldice(
    input: Tensor,
    target: Tensor,
    iterations: int = 3,
    smooth: float = 1.0,
    *,
    include_background: bool = True,
    eps: float = 0.0,
    reduction: str = "batch",
) -> Tensor:
    """The centre-line Dice loss of Shit et al., on probabilities of shape `(N, C, ...)`; 0 is best.

    It is `1 - 2 * p * s / (p + s + eps)`, where `p` is the share of the input's soft skeleton that
    lies in the target, and `s` the reverse; `smooth` is added to both terms of each share.
    With `reduction="batch"` the shares are of the whole batch. `"mean"`, `"sum"` and `"none"` are
    of a loss for each sample. `target` may be a mask of bools or integers.
    """
    if not _inputs.is_local(input):
        options = {"include_background": include_background, "eps": eps, "reduction": reduction}
        return _inputs.record_local_call(cldice, input, target, iterations, smooth, **options)
    _check_tensors(
        input, target, _arguments.flag("cldice", "include_background", include_background)
    )
    iterations = _arguments.bounded("cldice", "iterations", iterations, 0, ValueError)
    _check_constant("smooth", smooth)
    _check_constant("eps", eps)
    reduction = _arguments.word("cldice", "reduction", reduction, _REDUCTIONS)
    device = input.device.type
    floats = [x.dtype for x in (input, target) if x.is_floating_point()] or [torch.float32]
    dtype = torch.promote_types(floats[0], floats[-1])
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        dtype = wide(dtype)
    if not include_background:
        input, target = input[:, 1:], target[:, 1:]
    input, target = input.to(wide(dtype)), target.to(wide(dtype))

    def share(of: Tensor, within: Tensor) -> Tensor:
        skeleton = soft_skeleton(of, iterations)
        inside, whole = [_totals(x, reduction != "batch") for x in (skeleton * within, skeleton)]
        return (inside + float(smooth)) / (whole + float(smooth))

    precision, sensitivity = share(input, target), share(target, input)
    loss = 1 - 2 * precision * sensitivity / (precision + sensitivity + float(eps))
    if reduction in ("mean", "sum"):
        loss = loss.mean() if reduction == "mean" else loss.sum()
    return loss.to(dtype)


class ClDiceLoss(nn.Module):
    """See `cldice`."""

    def __init__(
        self,
        iterations: int = 3,
        smooth: float = 1.0,
        *,
        include_background: bool = True,
        eps: float = 0.0,
        reduction: str = "batch",
    ) -> None:
        super().__init__()
        self.iterations, self.smooth = iterations, smooth
        self.include_background, self.eps, self.reduction = include_background, eps, reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cldice(
            input,
            target,
            self.iterations,
            self.smooth,
            include_background=self.include_background,
            eps=self.eps,
            reduction=self.reduction,
        )

    def extra_repr(self) -> str:
        names = ("iterations", "smooth", "include_background", "eps", "reduction")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
