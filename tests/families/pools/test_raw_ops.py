"""Anyone can call torch.ops.poolgrad. Whatever they pass, it is right or it raises.

Under the sanitizers, the fuzz also shows that it stays in bounds. POOLGRAD_FUZZ sets the cases.
"""

import contextlib
import itertools
import math
import os
import random

import pytest
import torch
from conftest import EMULATED, INSTRUCTION_SETS, kernels_named
from support import FLOATS, INTEGERS, assert_same_bits, channels_last
from torch.utils._pytree import tree_leaves

from poolgrad._core import _kernels

ops = torch.ops.poolgrad
pytestmark = [pytest.mark.kernels, pytest.mark.forced]

WILD = [-(2**63), -1, 0, 255, 256, 65536, 2**31 - 1, 2**31, 2**40, 2**59, 2**62, 2**63 - 1]
FILTERS = ["sum", "mean", "mean_padded", "blur_zeros", "blur_reflect", "blur_replicate"]
FILTERS += ["nearest", "nearest_exact", "linear", "cubic", "linear_antialias", "cubic_antialias"]
FILTERS += ["nearest/cuda", "nearest_exact/noncontiguous", "cubic/cuda", "linear_antialias/cuda"]
SCALES = [1.0, 2.0, 0.3, -1.0, 1e-17, 1e17, 1e300, math.inf, math.nan]


class Fuzzer:
    """Arguments that are mostly right, so that they reach the kernels, with a few wild ones."""

    def __init__(self, rng):
        self.rng = rng
        self.rank = rng.randint(1, 3)
        self.leading = [rng.choice([1, 2, 3, 8, 17, 40, 0]) for _ in range(rng.randint(0, 2))]
        self.leading[:-1] = [min(n, 3) for n in self.leading[:-1]]
        longest = [rng.choice([[90], [9, 40], [4, 6, 20]][self.rank - 1]) for _ in range(self.rank)]
        if self.rarely(20):  # Long rows are cut into segments, and shared between threads.
            longest = [*[3] * (self.rank - 1), 5000]
            self.leading = self.leading[-1:]
        self.axes = [self.axis(n) for n in longest]
        if self.rank > 1 and self.rarely(4):  # Some kernels serve only square windows.
            self.square(rng.choice([(3, 2), (3, 1), (5, 1), (2, 2)]))
        elif self.rarely(12):  # With one tap, an int32 code is a flat index.
            for axis in self.axes:
                axis[2] = 1
        elif self.rarely(6):  # Others, only windows of stride 1 that keep the size.
            for axis in self.axes:
                axis[1], axis[3] = axis[0], 1
        elif self.rarely(8):  # Or only those that lie side by side.
            for axis in self.axes:
                kernel = rng.choice([1, 2, 2, 2, 4])
                axis[1:] = [axis[0] // kernel, kernel, kernel, 1, 0, 0]

    def rarely(self, odds=30):
        return self.rng.randrange(odds) == 0

    def axis(self, longest):
        choice, size = self.rng.choice, self.rng.randint(1, longest)
        kernel, stride = choice(
            [(2, 2), (3, 2), (3, 1), (choice([0, 1, 4, 5, 9, 20, 140]), choice([1, 2, 3, 4, 8]))]
        )
        dilation, low, high = (
            choice([1, 1, 1, 2, 7]),
            choice([0, 1, kernel // 2, 11]),
            choice([0, 1]),
        )
        fitting = max((size + low + high - dilation * (kernel - 1) - 1) // stride + 1, 0)
        output = choice([fitting, fitting, fitting + 1, self.rng.randint(0, longest)])
        steps = [
            choice(WILD) if self.rarely() else n for n in (kernel, stride, dilation, low, high)
        ]
        return [size, output, *steps]

    def square(self, window):
        kernel, stride = window
        for axis in self.axes[-2:]:
            low = self.rng.randrange(kernel)
            most = (axis[0] - 1 + low) // stride + 1  # with no empty window
            axis[1:] = [max(most - self.rng.randrange(kernel + 2), 1), *window, 1, low, 0]

    def windows(self):
        flat = [n for axis in self.axes for n in axis]
        if self.rarely():
            # Sizes are refused, or too large to allocate: none between would fit a test machine.
            flat[7 * self.rng.randrange(self.rank) + self.rng.randrange(2)] = self.rng.choice(
                [-1, 0, 2**58, 2**63 - 1]
            )
        return flat[: self.rng.randrange(len(flat))] if self.rarely(60) else flat

    def tensor(self, side, dtype=None, values=None):
        shape = self.leading + [axis[side] for axis in self.axes]
        if self.rarely():
            shape = self.rng.choice([shape[1:], [*shape, 2], [n + 1 for n in shape]])
        if dtype is None or self.rarely():
            dtype = self.rng.choice([*FLOATS * 3, *INTEGERS, torch.bool, torch.complex64])
        x = (torch.randn(shape) * 3 if values is None else torch.randint(*values, shape)).to(dtype)
        if x.is_floating_point() and self.rarely(4):
            x[torch.rand(shape) < 0.3] = self.rng.choice([math.nan, math.inf, -math.inf])
        if x.dim() > self.rank and self.rarely(2):
            x = channels_last(x, self.rank)
        return self.rng.choice([x.to_sparse, lambda: x.to("meta")])() if self.rarely(80) else x

    def code(self):
        taps = math.prod(axis[2] for axis in self.axes)
        dtype = self.rng.choice(
            [torch.uint8 if 0 < taps < 256 else torch.int32] * 2 + [torch.int64]
        )
        dtype = torch.int32 if taps == 1 and self.rarely(2) else dtype
        flat = dtype == torch.int64 or (dtype == torch.int32 and taps == 1)
        most = math.prod(axis[0] for axis in self.axes) if flat else taps
        return self.tensor(
            1, dtype, self.rng.choice([(-1, min(max(most, 1), 2**31))] * 3 + [(-300, 70000)])
        )

    def call(self):
        name = self.rng.choice(
            [
                "select",
                "select_values",
                "scatter",
                "gather",
                "locate",
                "keep_last",
                "resample",
                "resample",
            ]
        )
        last, flag = self.rarely(2), not self.rarely(4)
        if name.startswith("select"):
            return name, (self.tensor(0), self.windows(), last, self.rarely(2))
        if name in ("scatter", "gather"):
            return name, (self.tensor(name == "scatter"), self.code(), self.windows(), last, flag)
        if name != "resample":
            return name, (self.code(), self.windows(), last, *[flag] * (name == "locate"))
        filter, transposed = self.rng.choice([*FILTERS, ""]), self.rarely(2)
        usual = 1.0 if filter == "sum" else 0.0
        scales = [
            self.rng.choice(SCALES) if self.rarely(4) else usual
            for _ in range(self.rank + self.rarely())
        ]
        return name, (
            self.tensor(transposed),
            self.windows(),
            last,
            filter,
            scales,
            self.rarely(2),
            transposed,
        )


def is_specified(name, arguments):
    """Whether all kernels must agree on the values of a call that they take."""
    if name == "scatter":  # Trusted flat indices must not repeat, and the fuzzer's do.
        _, code, windows, _, trusted = arguments
        one_tap = math.prod(windows[2::7]) == 1
        return not (
            trusted and (code.dtype == torch.int64 or (code.dtype == torch.int32 and one_tap))
        )
    # A tap of weight 0 may or may not be read.
    blends = name == "resample" and arguments[3].startswith(("linear", "cubic"))
    return not blends or bool(arguments[0].isfinite().all())


def assert_same_sums(actual, expected, input):
    """Up to the rounding of the result, and of sums at the size of their terms."""
    sizes = [x.double().nan_to_num(0, 0, 0).abs().max() for x in (expected, input) if x.numel()]
    atol = (1e-13 if actual.dtype == torch.float64 else 1e-5) * float(max(sizes, default=0))
    rtol = torch.finfo(actual.dtype).eps
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def check_against_the_reference(name, arguments, results):
    with _kernels.choosing(name.removesuffix("_values") + ".reference"):
        expected = getattr(ops, name)(*arguments)
    for result, wanted in zip(*map(tree_leaves, (results, expected)), strict=True):
        if name == "resample" and result.is_floating_point():
            assert_same_sums(result, wanted, arguments[0])
        else:
            assert_same_bits(result, wanted)


# On a GPU, a bad index is a device-side assertion, which ends the process.
@pytest.mark.parametrize("backend", [*INSTRUCTION_SETS, *EMULATED])
def test_a_call_is_refused_or_gives_the_references_values(backend):
    outcomes = {"compared": 0, "refused": 0}
    count = int(os.environ.get("POOLGRAD_FUZZ", 1500))
    for seed in range(count):
        rng = random.Random(f"{backend} {seed}")
        torch.default_generator.manual_seed(seed)
        name, arguments = Fuzzer(rng).call()
        torch.set_num_threads(rng.choice([1, 3]))
        try:
            with contextlib.contextmanager(kernels_named)(backend):
                results = getattr(ops, name)(*arguments)
        except (RuntimeError, MemoryError) as error:
            outcomes["refused"] += 1
            assert str(error)  # noqa: PT017
            continue
        if not arguments[0].is_meta and is_specified(name, arguments):
            outcomes["compared"] += 1
            try:
                check_against_the_reference(name, arguments, results)
            except AssertionError as error:
                call = [(a.shape, a.dtype) if torch.is_tensor(a) else a for a in arguments]
                raise AssertionError(f"seed {seed}: {name}{call}") from error
    assert min(outcomes.values()) > 0.2 * count


X = torch.ones(1, 2, 4)
CODE = torch.zeros(1, 2, 2, dtype=torch.uint8)
WINDOWS = [4, 2, 3, 2, 1, 1, 1]
ONE_TAP = [4, 2, 1, 1, 1, 0, 0]


def freed():
    x = torch.ones(1, 2, 4)
    x.untyped_storage().resize_(8)
    return x


REFUSED = [
    (lambda: ops.select(X, WINDOWS[:5], False, False), "7, 14 or 21 entries; got 5"),
    (lambda: ops.select(X, [5, *WINDOWS[1:]], False, False), r"shape \(1, 2, 5\); got \(1, 2, 4\)"),
    (lambda: ops.select(X[0, 0], WINDOWS * 2, False, False), "at least 2 axes"),
    (lambda: ops.select(X, [4, 2, 3, 0, 1, 1, 1], False, False), "stride must be from 1"),
    (lambda: ops.select(X, [4, 2**58, 3, 64, 1, 1, 1], False, False), r"at most 2\^59"),
    (lambda: ops.select(X > 0, WINDOWS, False, False), "got Bool"),
    (lambda: ops.select(X.to_sparse(), WINDOWS, False, False), "SparseCPU"),
    (lambda: ops.select(torch.nested.nested_tensor([X, X]), WINDOWS, False, False), "Nested"),
    (lambda: ops.select(freed(), WINDOWS, False, False), "storage must hold its elements"),
    (lambda: ops.gather(X, CODE.int(), WINDOWS, False, False), "must be Byte .* got Int"),
    (lambda: ops.gather(X, CODE.int(), ONE_TAP, False, False), "Byte for these windows"),
    (lambda: ops.gather(X, CODE.int() + 4, ONE_TAP, False, True), "from 0 to 3, .* got 4"),
    (lambda: ops.locate(CODE.int(), ONE_TAP, False, True), "Byte, as select gives; got Int"),
    (lambda: ops.gather(X, CODE.to("meta"), WINDOWS, False, False), "code must be on cpu"),
    (lambda: ops.gather(X, CODE + 3, WINDOWS, False, False), "must name a tap .* got 3"),
    (lambda: ops.scatter(X[..., :2], CODE, WINDOWS, False, False), "inside the input; got 0"),
    (lambda: ops.locate(CODE + 254, WINDOWS, False, False), "must name a tap"),
    (lambda: ops.resample(X, WINDOWS, False, "box", [0.0], False, False), "got 'box'"),
    (lambda: ops.resample(X, WINDOWS, False, "sum", [0.0], False, False), "a scale must be"),
    (
        lambda: ops.resample(X, [4, 4, 1, 1, 1, 3, 0], False, "blur_reflect", [0.0], False, True),
        "may reflect up to 0 inputs; got padding 3",
    ),
    (lambda: ops.resample(X.int(), WINDOWS, False, "cubic", [0.0], False, False), "floating-point"),
]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(("call", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_a_refusal_says_what_is_wrong(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (3, 1), (7, 1), (4, 3)])
def test_a_trusted_code_that_names_no_input_counts_as_none(device, kernel, stride, last):
    low = (kernel - 1) // 2
    windows = [24, 24 // stride, kernel, stride, 1, low, low] * 2
    code = torch.randint(kernel**2 + 3, (9, 8, 24 // stride, 24 // stride), dtype=torch.uint8)
    values, x = torch.randn(code.shape).to(device), torch.randn(9, 8, 24, 24).to(device)
    code = code.to(device)
    indices = ops.locate(code, windows, last, True)
    assert (indices == -1).any()
    for op, tensor in ((ops.scatter, values), (ops.gather, x)):
        assert torch.equal(
            op(tensor, code, windows, last, True), op(tensor, indices, windows, last, False)
        )


@pytest.mark.parametrize("outputs", [1, 9, 19])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (3, 1), (5, 1)])
def test_windows_may_stop_short_of_the_inputs_end(device, kernel, stride, outputs):
    windows = [40, outputs, kernel, stride, 1, 1, 1] * 2
    values, code = ops.select(torch.randn(2, 40, 40, device=device), windows, False, False)
    indices = ops.locate(code, windows, False, False)
    assert torch.equal(
        ops.scatter(values, code, windows, False, True),
        ops.scatter(values, indices, windows, False, False),
    )


@pytest.mark.parametrize("kernel", [0, 3], ids=["adaptive", "fixed"])
@pytest.mark.parametrize("filter", ["mean", "linear"])
def test_resample_takes_an_axis_without_outputs(kernel, filter):
    arguments = ([4, 0, kernel, 1, 1, 0, 0], False, filter, [0.0], False)
    assert ops.resample(X, *arguments, False).shape == (1, 2, 0)
    assert torch.equal(ops.resample(X[..., :0], *arguments, True), torch.zeros(1, 2, 4))


def test_a_transposed_reflecting_blur_is_the_adjoint_or_is_refused(device):
    """On short axes, a long stride can put a reflected window before the one that it follows."""
    refused = []
    for size, kernel, stride, low in itertools.product((2, 3, 4, 9), (1, 2, 3), (2, 5, 7), (1, 2)):
        for outputs in range(1, (size + 2 * low - kernel) // stride + 2):
            windows = [size, outputs, kernel, stride, 1, low, low]
            arguments = (windows, False, "blur_reflect", [0.0], False)
            matrix = ops.resample(torch.eye(size, device=device), *arguments, False)
            try:
                transpose = ops.resample(torch.eye(outputs, device=device), *arguments, True)
            except RuntimeError as error:
                refused += [(size, kernel, stride, low)] * ("still ascend" in str(error))
            else:
                assert torch.equal(transpose, matrix.T), windows
    assert (3, 2, 5, 2) in refused
    assert all(size <= 4 and stride > kernel + 1 for size, kernel, stride, _ in refused)


def test_a_result_too_large_to_allocate_is_an_ordinary_error():
    arguments = (X, [4, 2**50, 1, 1, 1, 0, 0], False, False)
    with pytest.raises(RuntimeError, match="out of memory for a Float tensor"):
        ops.select_values(*arguments)
