"""Pooling over a mask, or over groups of rows."""

from typing import Any

import torch
from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core._arguments import Ints, flag
from poolgrad._families.segments._functional import parse_reduction

__all__ = ["LinearMaxPool", "MaskedPool", "SegmentPool"]


class _Grouped(nn.Module):
    """A module over a mask or groups.

    One that an earlier release stored still takes any number for a mask's entry and offsets that
    leave rows out, and its integer sums keep their dtype.
    """

    _strict = False

    def __init__(self) -> None:
        super().__init__()
        self._strict = True

    def _mask(self, mask: Any) -> Any:
        if self._strict or mask is None:
            return mask
        if isinstance(mask, list | tuple):
            return [self._mask(entry) for entry in mask]
        return mask != 0

    def _result(self, pooled: Tensor, input: Tensor) -> Tensor:
        return pooled if self._strict else pooled.to(input.dtype)


class MaskedPool(_Grouped):
    """Reduces `dim` where a mask is not zero. See `functional.masked_pool`."""

    def __init__(self, reduction: str, dim: Ints = 1) -> None:
        super().__init__()
        self.reduction, self.dim = parse_reduction("MaskedPool", reduction), dim

    def forward(self, input: Tensor, mask: Tensor) -> Tensor:
        pooled = functional.masked_pool(input, self._mask(mask), self.reduction, self.dim)
        return self._result(pooled, input)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, dim={self.dim}"


class SegmentPool(_Grouped):
    """Reduces each group of rows. See `functional.segment_pool`."""

    def __init__(self, reduction: str, dim: int = 0) -> None:
        super().__init__()
        self.reduction, self.dim = parse_reduction("SegmentPool", reduction), dim

    def forward(
        self,
        input: Tensor,
        index: Tensor | None = None,
        *,
        offsets: Tensor | None = None,
        size: int | None = None,
    ) -> Tensor:
        if not self._strict and offsets is not None and size is None:
            size = (offsets.shape[0] if hasattr(offsets, "shape") else len(offsets)) - 1
        pooled = functional.segment_pool(
            input, self.reduction, index=index, offsets=offsets, size=size, dim=self.dim
        )
        return self._result(pooled, input)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, dim={self.dim}"


class LinearMaxPool(_Grouped):
    """A linear layer, and the maximum over `dim`. See `functional.linear_max_pool`.

    Its parameters start as those of `torch.nn.Linear` do, and it loads that layer's state. It is no
    subclass, since tools that replace linear layers would drop the maximum.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = 1,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.dim = in_features, out_features, dim
        bias = flag("LinearMaxPool", "bias", bias)
        linear = nn.Linear(in_features, out_features, bias, device, dtype)
        self.weight = linear.weight
        self.bias: nn.Parameter | None
        self.register_parameter("bias", linear.bias)

    def reset_parameters(self) -> None:
        nn.Linear.reset_parameters(self)  # type: ignore[arg-type]

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = self._mask(mask)
        return functional.linear_max_pool(input, self.weight, self.bias, mask=mask, dim=self.dim)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, dim={self.dim}"
        )
