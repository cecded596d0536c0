"""Spellings of arguments, errors, and the modules' likeness to torch's."""

import inspect
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _inputs

pytestmark = pytest.mark.core

X = torch.randn(1, 2, 5, 5, generator=torch.Generator().manual_seed(0))
INDICES = torch.zeros(1, 2, 5, 5, dtype=torch.int64)


@pytest.mark.parametrize(
    "arguments",
    [
        ([2],),
        ((2, 3), None),
        (2, []),
        (2, ()),
        (np.int64(2), np.int32(1), np.uint8(1)),
        (torch.tensor(2), (torch.tensor(1), 2)),
        (torch.Size([3, 2]), [2], [1, 0], (1,), True),
    ],
)
def test_torchs_spellings_work(arguments):
    assert torch.equal(P.max_pool2d(X, *arguments), F.max_pool2d(X, *arguments))


def test_a_tensor_argument_is_read_at_every_call():
    kernel = torch.tensor(2)
    assert P.max_pool2d(X, kernel).shape[-1] == 2
    assert P.max_pool2d(X, kernel.fill_(5)).shape[-1] == 1


# The call, and words of our message. Torch refuses each too.
REFUSED_BY_TORCH = [
    (lambda f: f.max_pool2d([1.0], 2), "input must be a Tensor; got list"),
    (lambda f: f.max_pool2d(X, 2.0), "kernel_size must be made of ints; got 2.0"),
    (lambda f: f.max_pool2d(X, (2.0, 2)), "kernel_size must be made of ints"),
    (lambda f: f.max_pool2d(X, True), "kernel_size must be made of ints; got True"),
    (lambda f: f.max_pool2d(X, None), "kernel_size must be made of ints; got None"),
    (lambda f: f.max_pool2d(X, torch.tensor(2.0)), "kernel_size must be made of ints"),
    (lambda f: f.max_pool2d(X, 0), "kernel_size must be from 1 to 2147483647; got 0"),
    (lambda f: f.max_pool2d(X, 2**40), "kernel_size must be from 1"),
    (lambda f: f.max_pool2d(X, ()), r"kernel_size must be one value, .* 2 axes; got \(\)"),
    (lambda f: f.max_pool2d(X, 2, (1, 1, 1)), "stride must be one value"),
    (lambda f: f.max_pool2d(X, 2, 0), "stride must be from 1"),
    (lambda f: f.max_pool2d(X, 2, 2, -1), "padding must be from 0"),
    (lambda f: f.max_pool2d(X, 2, 2, 2), r"padding must be at most half .*2 wide.*got 2"),
    (lambda f: f.max_pool2d(X, 2, 2, None), "padding must be made of ints"),
    (lambda f: f.max_pool2d(X, 2, 2, 0, 0), "dilation must be from 1"),
    (lambda f: f.max_pool2d(X, 2, ceil_mode=1), "ceil_mode must be a bool; got 1"),
    (lambda f: f.max_pool2d(X, 3, dilation=3), r"window \(7 wide.*input \(5 wide.*\(1, 2, 5, 5\)"),
    (lambda f: f.max_pool2d(X[0, 0], 2), r"3 axes, or 4 with a batch; got shape \(5, 5\)"),
    (lambda f: f.max_pool1d(X, 2), "2 axes, or 3 with a batch"),
    (lambda f: f.max_pool2d(X[:, :0], 2), "only the batch axis"),
    (lambda f: f.max_pool3d(X[:, :, :0], 1), "only the batch axis"),
    (lambda f: f.avg_pool2d(X > 0, 2), "dtype; got torch.bool"),
    (lambda f: f.max_pool2d(X.cfloat(), 2), "dtype; got torch.complex64"),
    (lambda f: f.max_pool2d(X.to_sparse(), 2), "dense tensor; got layout torch.sparse_coo"),
    (lambda f: f.avg_pool2d(X, 2, divisor_override=0), "divisor_override must not be zero"),
    (lambda f: f.avg_pool2d(X, 2, count_include_pad=0), "count_include_pad must be a bool"),
    (lambda f: f.avg_pool2d(X, 6), "does not fit"),
    (lambda f: f.adaptive_avg_pool2d(X, -1), "output_size must be from 0"),
    (lambda f: f.adaptive_max_pool2d(X, (1, 2, 3)), "output_size must be one int, or have 2"),
    (lambda f: f.adaptive_max_pool2d(X[..., :0], 1), "not empty"),
    (lambda f: f.fractional_max_pool2d(X, 2), "one of output_size and output_ratio"),
    (lambda f: f.fractional_max_pool2d(X, 2, 5), "must not exceed the input's size"),
    (lambda f: f.fractional_max_pool2d(X, 2, 2, _random_samples=X[0]), "_random_samples must"),
    (lambda f: f.max_unpool2d(X, INDICES.int(), 2), "indices must be int64; got torch.int32"),
    (lambda f: f.max_unpool2d(X, INDICES[..., :4], 2), "indices must have the shape of input"),
    (lambda f: f.max_unpool2d(X, INDICES, 2, output_size=(3, 3)), "less than a stride"),
    (lambda f: f.max_unpool2d(X, INDICES, 2, output_size=(10,)), "must have 2 entries"),
    (lambda f: f.interpolate(X), "exactly one of size and scale_factor"),
    (lambda f: f.interpolate(X, 2, 2.0), "exactly one of size and scale_factor"),
    (lambda f: f.interpolate(X, (2, 2, 2)), "one entry per spatial axis"),
    (lambda f: f.interpolate(X, (2.0, 2.0)), "must be made of ints"),
    (lambda f: f.interpolate(X, 0), "output size must be from 1"),
    (lambda f: f.interpolate(X, scale_factor=-1), "scale_factor must be positive"),
    (lambda f: f.interpolate(X, 2, align_corners=True), "align_corners must be None"),
    (lambda f: f.interpolate(X, 2, antialias=True), "antialias needs mode"),
    (lambda f: f.interpolate(X, 2, mode="linear"), "needs an input of 3 axes"),
    (lambda f: f.interpolate(X, 2, recompute_scale_factor=True), "needs no size"),
]


@pytest.mark.parametrize(("call", "words"), REFUSED_BY_TORCH, ids=[w for _, w in REFUSED_BY_TORCH])
def test_errors_have_torchs_type_and_say_what_is_wrong(call, words):
    P.max_pool2d(X, 2), P.max_pool2d(X, (2, 2)), P.max_pool2d(X, 1)  # No cache may hide an error.
    with pytest.raises((TypeError, ValueError, RuntimeError)) as theirs:
        call(F)
    with pytest.raises(theirs.type, match=words):
        call(P)


# Each takes `torch.nn.functional` or ours, and the flag's value.
FLAGS = {
    "max": lambda f, flag: f.max_pool2d(X, 2, 2, 0, 1, False, flag),
    "adaptive": lambda f, flag: f.adaptive_max_pool2d(X, 2, return_indices=flag),
    "fractional": lambda f, flag: f.fractional_max_pool2d(X, 4, 2, None, flag),
    "recompute": lambda f, flag: f.interpolate(X, None, 1.5, "bilinear", False, flag),
    "antialias": lambda f, flag: f.interpolate(X, 2, mode="bilinear", antialias=flag),
}
STRICT_FLAGS = {
    "ceil": lambda f, flag: f.lp_pool2d(X, 2, 2, 2, flag),
    "count": lambda f, flag: f.avg_pool2d(X, 3, 2, 1, False, flag),
    "corners": lambda f, flag: f.interpolate(X, 7, None, "bilinear", flag),
    "per axis": lambda f, flag: f.interpolate(X, 7, None, ("nearest", "linear"), flag),
    "labels": lambda f, flag: f.interpolate_argmax(X, 17, "bilinear", flag),
    "masks": lambda f, flag: f.interpolate_threshold(X, 17, 0, "bilinear", flag),
    "loss": lambda f, flag: f.interpolate_cross_entropy(X, INDICES[:, 0, 1:], "bilinear", flag),
    "aligned": lambda f, flag: f.roi_align(X, torch.tensor([[0, 1, 1, 3, 3]]), 2, 1, 1, flag),
}


@pytest.mark.parametrize("name", FLAGS | STRICT_FLAGS)
def test_a_flag_takes_only_a_bool(name):
    call = (FLAGS | STRICT_FLAGS)[name]
    for flag in (False, True):
        torch.testing.assert_close(call(P, np.bool_(flag)), call(P, flag), rtol=0, atol=0)
    for misplaced in (0, 255, "mean", torch.ones(2), np.array([True, False])):
        with pytest.raises(TypeError, match="must be a bool; got"):
            call(P, misplaced)


@pytest.mark.parametrize("flag", [0, 1, None])
@pytest.mark.parametrize("call", FLAGS.values(), ids=FLAGS)
def test_torchs_own_calls_keep_the_flags_that_it_takes(call, flag):
    expected = call(F, flag)
    for context in (poolgrad.override, poolgrad.install):
        with context():
            torch.testing.assert_close(call(F, flag), expected)


@pytest.mark.parametrize(
    ("name", "arguments", "flag"),
    [
        ("MaxPool2d", (2, 2, 0, 1), "return_indices"),
        ("AdaptiveMaxPool2d", (2,), "return_indices"),
        ("FractionalMaxPool2d", (4, 2, None), "return_indices"),
        ("Upsample", (None, 1.5, "bilinear", False), "recompute_scale_factor"),
    ],
)
def test_a_module_refuses_a_misplaced_flag_unless_it_was_torchs_or_stored(name, arguments, flag):
    theirs, ours = getattr(nn, name)(*arguments, 1), getattr(poolgrad, name)(*arguments, np.True_)
    with pytest.raises(TypeError, match=f"{name}: {flag} must be a bool; got 1"):
        getattr(poolgrad, name)(*arguments, 1)
    for module in (ours, poolgrad.convert(theirs)):
        torch.testing.assert_close(module(X), theirs(X))
    vars(ours)[flag] = 1  # as earlier releases stored it
    torch.testing.assert_close(pickle.loads(pickle.dumps(ours))(X), theirs(X))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area", ("nearest", "linear")])
@pytest.mark.parametrize("kernels", [True, False])
def test_no_masks_are_resized_to_no_masks(monkeypatch, kernels, mode):
    monkeypatch.setattr(_inputs, "has_kernels", lambda _: kernels)
    x = X[:, :0].requires_grad_()
    y = P.interpolate(x, (7, 3), mode=mode)
    assert y.shape == (1, 0, 7, 3)
    assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape
    assert P.interpolate(x > 0, scale_factor=2).shape == (1, 0, 10, 10)


def test_a_list_that_changes_between_calls_is_read_again():
    kernel, padding = [2, 2], [[0, 0], [0, 0]]
    before = P.max_pool2d(X, kernel, 1, padding)
    kernel[1], padding[0][1] = 3, 1
    after = P.max_pool2d(X, kernel, 1, padding)
    assert torch.equal(before, F.max_pool2d(X, 2, 1))
    assert torch.equal(after, F.max_pool2d(F.pad(X, (0, 0, 0, 1), value=-torch.inf), (2, 3), 1))
    with pytest.raises(TypeError, match="kernel_size must be made of ints"):
        P.max_pool2d(X, [2.0, 3], 1, padding)


ONLY_OURS = [
    (lambda: P.max_pool2d(X, 2, padding="full"), "padding must be 'same'.*got 'full'"),
    (lambda: P.max_pool2d(X, 2, padding=((0, 1, 2), (0, 1))), r"pair must be \(low, high\)"),
    (lambda: P.max_pool2d(X, 2, padding=((0, -1), (0, 1))), "padding must be from 0"),
    (lambda: P.scatter_indices(X, INDICES, (1, 2, 3, 4)), "size must have 1 to 3 entries"),
    (lambda: P.scatter_indices(X, INDICES, (0, 2)), "size must be positive"),
    (lambda: P.scatter_indices(X, INDICES[0], (5, 5)), "indices must have the shape of values"),
    (lambda: P.scatter_indices(X, INDICES.to("meta"), (5, 5)), "on the device of values"),
    (lambda: P.gather_indices(X, INDICES.float()), "indices must be int64"),
    (lambda: P.gather_indices(X, INDICES[:, :1]), "but for its last 2 axes"),
    (lambda: P.gather_indices(X, INDICES, 4), "rank must be 1 to 3"),
    (lambda: P.lp_pool2d(X, 0, 2), "norm_type must be a non-zero number"),
    (lambda: P.blur_pool2d(X, padding_mode="wrap"), "padding_mode must be"),
    (lambda: P.blur_pool2d(X, 65), "kernel_size must be at most 64"),
    (lambda: P.reduce_window(X, "median", (1, 1, 2, 2)), "reduction must be one of"),
    (lambda: P.reduce_window(X, "max", (2, 2)), "one entry per axis"),
    (lambda: P.reduce_window(X, "max", (1, 1, 0, 2)), "window must be from 1"),
    (lambda: P.reduce_window(X, "max", (1, 3, 1, 1)), "does not fit"),
    (lambda: P.reduce_window(X, torch.amax, (1, 1, 2, 2), 1, "same"), "needs init"),
    (lambda: P.reduce_window(INDICES, "sum", (1, 1, 2, 2), init=0.5), "a value of torch.int64"),
    (lambda: P.select_and_scatter(X, X, "sum", (1, 1, 2, 2)), "select must be 'max' or 'min'"),
    (lambda: P.select_and_scatter(X, X, "max", (1, 1, 2, 2)), r"in shape \(1, 2, 4, 4\)"),
]


@pytest.mark.parametrize(("call", "words"), ONLY_OURS, ids=[words for _, words in ONLY_OURS])
def test_arguments_that_only_we_have_raise_value_error(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize(
    "name", [name for name in poolgrad.__all__ if name[0].isupper() and hasattr(nn, name)]
)
def test_a_module_subclasses_torchs_and_has_its_signature(name):
    def positional(cls):
        parameters = inspect.signature(cls.__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is not p.KEYWORD_ONLY]

    assert issubclass(getattr(poolgrad, name), getattr(nn, name))
    assert positional(getattr(poolgrad, name)) == positional(getattr(nn, name))


MODULES = {
    "MaxPool": ("max_pool", {"kernel_size": 3, "stride": 2, "padding": "same", "dilation": 2}),
    "MinPool": ("min_pool", {"kernel_size": 2, "ceil_mode": True, "return_indices": True}),
    "AvgPool": ("avg_pool", {"kernel_size": 2, "padding": 1, "count_include_pad": False}),
    "SumPool": ("sum_pool", {"kernel_size": 2, "stride": 1, "padding": ((0, 1),), "dilation": 2}),
    "LPPool": ("lp_pool", {"norm_type": 2, "kernel_size": 3, "stride": 2, "padding": "same"}),
    "BlurPool": ("blur_pool", {"kernel_size": 4, "stride": 3, "padding_mode": "zeros"}),
    "AdaptiveAvgPool": ("adaptive_avg_pool", {"output_size": 3}),
    "AdaptiveMaxPool": ("adaptive_max_pool", {"output_size": 3, "return_indices": True}),
}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", MODULES)
def test_a_module_is_its_function_also_pickled_and_scripted(name, rank):
    function, settings = MODULES[name]
    module = getattr(poolgrad, f"{name}{rank}d")(**settings)
    x = torch.randn(2, 3, *[7] * rank)
    expected = getattr(P, f"{function}{rank}d")(x, **settings)
    for form in (module, torch.jit.script(module), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(form(x), expected)
    assert next(iter(settings)) in repr(module)


def test_modules_take_return_indices_first_and_read_attributes_at_call_time():
    module = poolgrad.MaxPool2d(2, 2, 0, 1, True, False)
    assert module(X)[1].shape == (1, 2, 2, 2)
    module.ceil_mode, module.return_indices = True, False
    assert module(X).shape == (1, 2, 3, 3)
    assert repr(module) == repr(nn.MaxPool2d(2, ceil_mode=True))


def test_the_unpooling_module_takes_our_padding():
    y, indices = poolgrad.MaxPool2d(3, 2, "same", return_indices=True)(X)
    module = poolgrad.MaxUnpool2d(3, 2, "same")
    for form in (module, torch.jit.script(module)):
        assert form(y, indices).shape == (1, 2, 6, 6)
        assert torch.equal(form(y, indices, X.shape), F.max_unpool2d(y, indices, 3, 2, 1))
