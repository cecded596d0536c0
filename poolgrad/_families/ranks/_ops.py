"""The ops that take a quantile or the mode of each window.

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
mode = Op("mode", _shapes, "values code", shared="footprint")
mode_values = Op("mode_values", lambda *args: _shapes(*args)[0], shared="footprint")

quantile.derive(SELECTING)
quantile_values.stands_for(quantile)
mode.derive(SELECTING)
mode_values.stands_for(mode)


def with_indices(
    op: Op,
    input: Tensor,
    footprint: Tensor | None,
    windows: list[int],
    last: bool,
    setting: float | None,
    padding_mode: str,
) -> tuple[Tensor, Tensor]:
    """Of `quantile` or `mode`, whose own setting is `q` or `ignore_index`."""
    values, code = op(input, footprint, windows, last, setting, padding_mode)
    return values, locate(code, windows, last, True, padding_mode)
