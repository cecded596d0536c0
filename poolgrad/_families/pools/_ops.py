"""The primitives: four ops that are closed under differentiation, and four that go with them.

`windows` has seven numbers per axis: input size, output size, kernel (0 for adaptive windows),
stride, dilation, low and high padding. `channels_last` is the layout of the result, and the one
that the kernels read. It is an argument because strides do not survive every transform.
`trusted` says that a code comes from `select` or `keep_last`: it is then not checked, and flat
indices are taken not to repeat. With windows of one tap, `keep_last` gives int32 where that fits.
A last argument, `padding_mode`, says what the padding holds. Torch drops it where it is "".
"""

import math
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _geometry
from poolgrad._core._derivatives import linear, negated, selecting
from poolgrad._core._op import Op
from poolgrad._core._shapes import inputs, outputs, selection


def _kept(indices: Tensor, windows: list[int], channels_last: bool) -> Tensor:
    one_tap = math.prod(_geometry.kernel_sizes(windows)) == 1
    narrow = one_tap and math.prod(_geometry.input_sizes(windows)) < 2**31
    return outputs(indices, windows, channels_last, torch.int32 if narrow else torch.int64)


def _resampled(input: Tensor, windows: list[int], channels_last: bool, *bands: Any) -> Tensor:
    transposed = bands[3]
    return (inputs if transposed else outputs)(input, windows, channels_last)


select = Op("select", selection, "values code")
select_values = Op("select_values", lambda *args: selection(*args)[0])
scatter = Op("scatter", lambda values, code, windows, last, *_: inputs(values, windows, last))
gather = Op("gather", lambda input, code, windows, last, *_: outputs(input, windows, last))
resample = Op("resample", _resampled)
locate = Op("locate", lambda code, windows, last, *_: outputs(code, windows, last, torch.int64))
keep_last = Op("keep_last", _kept)
fractional = Op("fractional", lambda x, _, windows, last: outputs(x, windows, last, torch.int64))

# Of any op that gives a code of taps, as `select` does.
SELECTING = selecting("input", gather, scatter, trusted=True)

select.derive(SELECTING)
select_values.stands_for(select)
scatter.derive(linear("values", gather))
gather.derive(linear("input", scatter))
resample.derive(linear("input", resample, transposed=negated("transposed")))


def select_with_indices(
    input: Tensor, windows: list[int], channels_last: bool, minimum: bool, *mode: str
) -> tuple[Tensor, Tensor]:
    values, code = select(input, windows, channels_last, minimum, *mode)
    return values, locate(code, windows, channels_last, True, *mode)
