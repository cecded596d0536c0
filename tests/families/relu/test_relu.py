"""The kernels of the ReLU that saves bits, against torch's ReLU and NumPy's packing."""

import numpy as np
import pytest
import torch
from families.relu.helpers import KERNELS
from support import FLOATS, assert_same_bits, awkward

from poolgrad._core import _kernels
from poolgrad._families.relu import _ops as _relu_ops

pytestmark = [pytest.mark.kernels, pytest.mark.forced]


def check(x, grad, device, offset=0):
    def placed(tensor):
        return torch.cat([tensor.new_zeros(offset), tensor]).to(device)[offset:]

    expected = torch.where(x < 0, 0, x)
    packed = torch.from_numpy(np.packbits(~(x <= 0).numpy(), bitorder="little"))
    values, bits = _relu_ops.pack(placed(x))
    overwritten = placed(x)
    for got in (bits, _relu_ops.pack_in_place(overwritten)):
        assert torch.equal(got.cpu(), packed)
    for got in (values, overwritten):
        assert_same_bits(got, expected)
    passed = torch.ops.aten.threshold_backward(grad, x.relu(), 0)
    assert_same_bits(_relu_ops.unpack(placed(grad), placed(packed)), passed)


def test_each_kernel_on_lengths_around_every_boundary(device):
    names = [name for name in _kernels.names(device.type == "cuda") if name.startswith("relu_")]
    lengths = [1, 7, 8, 9, 12, 31, 32, 33, 100, 2040, 2048, 2060, 4096, 4111, 8200]
    with _kernels.recording() as labels:
        for left_out in ([], [name for name in names if name.endswith(".words")]):
            for seed, (count, dtype) in enumerate((n, d) for d in FLOATS for n in lengths):
                x, grad = awkward((count,), dtype, seed), awkward((count,), dtype, 2)
                with _kernels.choosing(without=left_out):
                    check(x, grad, device, offset=int(seed % 7 == 0))
    assert {label.partition("/")[0] for label in labels} == set(names)
    assert all(name in KERNELS or name.endswith(".reference") for name in names)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half(device, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    torch.set_num_threads(3)
    check(x, x.roll(12345), device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_numbers_next_to_zero_and_infinity(device, dtype):
    integers = torch.int32 if dtype == torch.float32 else torch.int64
    marks = torch.tensor([0.0, -0.0, torch.inf, -torch.inf], dtype=dtype).view(integers)
    x = torch.cat([marks - 1, marks, marks + 1]).view(dtype).repeat(3)
    check(x, x.flip(0), device)


X, BITS = torch.ones(10), torch.ones(2, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: _relu_ops.pack(X.view(2, 5)), r"one axis, and an element; got shape \(2, 5\)"),
        (lambda: _relu_ops.pack(X[:0]), r"got shape \(0\)"),
        (lambda: _relu_ops.pack(X.int()), "input must be floating-point; got Int"),
        (
            lambda: _relu_ops.pack_in_place(X[::2]),
            "must be contiguous and aligned; got a stride of 2",
        ),
        (lambda: _relu_ops.pack_in_place(X[:1].expand(9)), "got a stride of 0"),
        (lambda: _relu_ops.unpack(X, BITS[:1]), r"bits must have shape \(2\); got \(1\)"),
        (lambda: _relu_ops.unpack(X, BITS.int()), "bits must be Byte; got Int"),
        (lambda: _relu_ops.unpack(X, BITS.to("meta")), "bits must be on cpu; got meta"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()


def test_the_schemas_and_the_fakes_are_true():
    x = torch.randn(21)
    calls = {
        _relu_ops.pack: (x[::2],),
        _relu_ops.pack_in_place: (x,),
        _relu_ops.unpack: (x[:20:2], BITS),
    }
    for op, arguments in calls.items():
        torch.library.opcheck(
            getattr(op, "overload", op), arguments, test_utils=["test_schema", "test_faketensor"]
        )
