"""The ops that take a quantile of each window.

`footprint` is None, or bool with the kernel's shape. The code is one of taps, as `select` gives, so
every derivative is a `scatter` or a `gather`.
"""

from typing import Any

from torch import Tensor

from poolgrad._core._op import Op
from poolgrad._core._shapes import selection
from poolgrad._families.pools._ops import SELECTING, locate


def _shapes(input: Tensor, footprint: Tensor | None, *settings: Any) -> tuple[Tensor, Tensor]:
    return selection(input, *settings)


quantile = Op("quantile", _shapes, "values code", shared="footprint")
quantile_values = Op("quantile_values", lambda *args: _shapes(*args)[0], shared="footprint")

quantile.derive(SELECTING)
quantile_values.stands_for(quantile)


def quantile_with_indices(
    input: Tensor, footprint: Tensor | None, windows: list[int], last: bool, q: float, mode: str
) -> tuple[Tensor, Tensor]:
    values, code = quantile(input, footprint, windows, last, q, mode)
    return values, locate(code, windows, last, True, mode)
