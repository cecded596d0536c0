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
    """Reduces an axis over the elements that a mask keeps. Where none is kept, the result is 0.

    Args:
        reduction: `"max"`, `"min"`, `"sum"` or `"mean"`.
        dim: The axis to reduce, or several, such as `(2, 3)` for a region of an image.

    Shape:
        input: Any shape, such as `(B, T, C)`.
        mask: The input's leading axes, at least up to `dim`, such as `(B, T)`. Any of them but
            `dim` may have size 1.
        output: The input's shape without `dim`, such as `(B, C)`.
    """

    def __init__(self, reduction: str, dim: Ints = 1) -> None:
        super().__init__()
        self.reduction, self.dim = parse_reduction("MaskedPool", reduction), dim

    def forward(self, input: Tensor, mask: Tensor) -> Tensor:
        pooled = functional.masked_pool(input, self._mask(mask), self.reduction, self.dim)
        return self._result(pooled, input)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, dim={self.dim}"


class SegmentPool(_Grouped):
    """Reduces each group of rows, such as the nodes of each graph. An empty group gives 0.

    Args:
        reduction: `"max"`, `"min"`, `"sum"` or `"mean"`.
        dim: The axis of the rows.

    Shape:
        input: `(rows, ...)`, or with the rows along another `dim`.
        index: `(rows,)` integers: each row's group, sorted or not.
        offsets: In place of `index`, `(size + 1,)` integers that do not decrease. Group `g` is the
            rows `offsets[g]:offsets[g + 1]`.
        size: The number of groups. By default it is the largest index plus one, or
            `len(offsets) - 1`.
        source: `(edges,)` integers. The rows to pool are then `input[source]`.
        is_sorted: Whether `index` is known not to decrease. It is an error if it then does.
        output: The input's shape with `size` in place of `rows`.
    """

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
        source: Tensor | None = None,
        is_sorted: bool = False,
    ) -> Tensor:
        if not self._strict and offsets is not None and size is None:
            size = (offsets.shape[0] if hasattr(offsets, "shape") else len(offsets)) - 1
        pooled = functional.segment_pool(
            input,
            self.reduction,
            index=index,
            offsets=offsets,
            size=size,
            dim=self.dim,
            source=source,
            is_sorted=is_sorted,
        )
        return self._result(pooled, input)

    def extra_repr(self) -> str:
        return f"{self.reduction!r}, dim={self.dim}"


class LinearMaxPool(_Grouped):
    """Applies a linear layer and takes the maximum over rows, without storing the whole product.

    Its parameters are initialised as those of `nn.Linear` are, and it loads that layer's state
    dict. It is not a subclass, since tools that replace linear layers would drop the maximum.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to learn a bias.
        device: The parameters' device.
        dtype: The parameters' dtype.
        dim: The axis of the rows, which must not be the last.

    Shape:
        input: `(B, T, in_features)`, or any shape that ends in `in_features`.
        mask: `(B, T)`, non-zero where a row counts. Without it, all rows count.
        output: `(B, out_features)`: the product's shape without `dim`.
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
