"""Weighted windows and local statistics."""

from torch import Tensor, nn

from poolgrad import functional
from poolgrad._core import _borders, _weighted_arguments
from poolgrad._core._arguments import Ints, Padding
from poolgrad._core._weighted_arguments import Sigma, Weights
from poolgrad.functional._weighted import parse_gaussian


class _WithWeights(nn.Module):
    """Holds a row for each axis, as `weight0` and so on: a buffer, unless it is a parameter."""

    def __init__(self, weights: Weights, padding: Padding, padding_mode: str | None) -> None:
        super().__init__()
        rows = _weighted_arguments.rows_of(type(self).__name__, weights)
        _borders.parse(type(self).__name__, padding_mode)
        self.rank, self.padding, self.padding_mode = len(rows), padding, padding_mode
        for axis, row in enumerate(rows):
            if isinstance(row, nn.Parameter):
                self.register_parameter(f"weight{axis}", row)
            elif row.requires_grad:
                raise ValueError(
                    f"{type(self).__name__}: weights to be learned must be of type nn.Parameter; "
                    "got a plain tensor that requires grad"
                )
            else:
                self.register_buffer(f"weight{axis}", row.clone())

    @property
    def weights(self) -> list[Tensor]:
        return [getattr(self, f"weight{axis}") for axis in range(self.rank)]

    def extra_repr(self) -> str:
        sizes = tuple(len(row) for row in self.weights)
        return f"kernel_size={sizes}, padding={self.padding!r}, padding_mode={self.padding_mode!r}"


class WeightedPool(_WithWeights):
    """See `functional.weighted_pool`. Weights that are of type `nn.Parameter` are learned."""

    def __init__(
        self,
        weights: Weights,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        *,
        padding_mode: str | None = None,
    ) -> None:
        super().__init__(weights, padding, padding_mode)
        self.stride, self.dilation = stride, dilation

    def forward(self, input: Tensor) -> Tensor:
        steps = (self.stride, self.padding, self.dilation)
        return functional.weighted_pool(input, self.weights, *steps, padding_mode=self.padding_mode)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, stride={self.stride}, dilation={self.dilation}"


class LocalMoments(_WithWeights):
    """See `functional.local_moments`. Weights that are of type `nn.Parameter` are learned."""

    def __init__(
        self, weights: Weights, padding: Padding = 0, padding_mode: str | None = None
    ) -> None:
        super().__init__(weights, padding, padding_mode)

    def forward(self, input: Tensor, other: Tensor | None = None) -> tuple[Tensor, ...]:
        return functional.local_moments(
            input, other, weights=self.weights, padding=self.padding, padding_mode=self.padding_mode
        )


class GaussianBlur(nn.Module):
    """See `functional.gaussian_blur`. A `sigma` that is an `nn.Parameter` is learned.

    Unlike torchvision's transform, it draws no random sigma: a pair is one for each axis.
    """

    def __init__(
        self, kernel_size: Ints, sigma: Sigma | None = None, padding_mode: str | None = "reflect"
    ) -> None:
        super().__init__()
        parse_gaussian("GaussianBlur", kernel_size, sigma)
        _borders.parse("GaussianBlur", padding_mode)
        self.kernel_size, self.sigma, self.padding_mode = kernel_size, sigma, padding_mode

    def forward(self, input: Tensor) -> Tensor:
        return functional.gaussian_blur(input, self.kernel_size, self.sigma, self.padding_mode)

    def extra_repr(self) -> str:
        sigma = self.sigma.detach() if isinstance(self.sigma, Tensor) else self.sigma
        return f"kernel_size={self.kernel_size}, sigma={sigma}, padding_mode={self.padding_mode!r}"
