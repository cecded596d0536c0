"""Pooling over a mask, or over groups of rows."""

import torch
from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core._arguments import Ints
from poolgrad.functional._segments import parse_reduction


class MaskedPool(nn.Module):
    """Reduces `dim` where a mask is not zero. See `functional.masked_pool`."""

    def __init__(self, reduction: str, dim: Ints = 1) -> None:
        super().__init__()
        self.reduction, self.dim = parse_reduction("MaskedPool", reduction), dim

    def forward(self, input: Tensor, mask: Tensor) -> Tensor:
        return functional.masked_pool(input, mask, self.reduction, self.dim)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, dim={self.dim}"


class SegmentPool(nn.Module):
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
        return functional.segment_pool(
            input, self.reduction, index=index, offsets=offsets, size=size, dim=self.dim
        )

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, dim={self.dim}"


class LinearMaxPool(nn.Module):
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
        linear = nn.Linear(in_features, out_features, bias, device, dtype)
        self.weight = linear.weight
        self.bias: nn.Parameter | None
        self.register_parameter("bias", linear.bias)

    def reset_parameters(self) -> None:
        nn.Linear.reset_parameters(self)  # type: ignore[arg-type]

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        return functional.linear_max_pool(input, self.weight, self.bias, mask=mask, dim=self.dim)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, dim={self.dim}"
        )
