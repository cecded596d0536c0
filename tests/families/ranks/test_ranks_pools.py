"""Median and quantile pooling as users call them, beside other libraries, and in models."""

import copy
import io
import math
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from families.weighted import helpers as weighted
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, awkward, channels_last, ours, pools, saved_bytes, seeds
from support.operations import distinct
from torch import fx, nn

import poolgrad
import poolgrad.functional as P
from poolgrad._core import _inputs

CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
MODES = ["zeros", "reflect", "replicate", "circular"]


def disk(side):
    r = torch.arange(side) - side // 2
    return r[:, None] ** 2 + r**2 <= (side // 2) ** 2


def gradient(function, x):
    y = function(x)
    return torch.autograd.grad(y, x, torch.arange(y.numel()).view(y.shape).to(y) % 7)[0]


@pytest.mark.core
def test_values_worked_out_on_paper(real_device):
    x = torch.tensor([[5.0, 1, 4, 4, -0.0, 0, 9]], device=real_device, requires_grad=True)
    y, indices = P.median_pool1d(x, 3, 1, 1, return_indices=True)
    assert_same_bits(y, torch.tensor([[1.0, 4, 4, 4, -0.0, -0.0, 0]]))
    assert indices.tolist() == [[1, 2, 2, 2, 4, 4, 5]]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[0, 1, 3, 0, 2, 1, 0]]
    y, indices = P.quantile_pool1d(x, 0.3, 3, 3, 1, return_indices=True, padding_mode="zeros")
    assert (y.tolist(), indices.tolist()) == ([[0, 0, 0]], [[-1, 4, 5]])
    y, indices = P.median_pool1d(x, 2, 8, ((2, 0),), return_indices=True)
    assert (y.tolist(), indices.tolist()) == ([[0]], [[-1]])


@pytest.mark.parametrize("q", [0, 0.29, 0.5, 0.57, 1])
def test_the_rank_is_numpys(real_device, q):
    x = torch.randn(3, 101)
    expected = np.quantile(x.numpy(), q, axis=1, method="lower")
    assert P.quantile_pool1d(x.to(real_device), q, 101)[:, 0].tolist() == expected.tolist()


@pytest.mark.parametrize(("above", "below"), [(7, 10), (9, 10), (5, 6), (1, 3), (1, 1)])
def test_a_q_in_a_narrow_type_is_the_number_that_was_meant(above, below):
    x, q = torch.arange(below + 1.0)[None], above / below
    for narrow in (torch.tensor(q), np.float32(q), np.array(q, np.float32)):
        assert P.quantile_pool1d(x, narrow, below + 1).item() == above
        assert poolgrad.QuantilePool1d(narrow, below + 1)(x).item() == above
    for half in (torch.tensor(0.7).bfloat16(), torch.tensor(0.9).half(), np.float16(0.1)):
        y = P.quantile_pool1d(torch.arange(11)[None], half, 11)
        assert y.item() == round(10 * float(half))
    assert P.quantile_pool1d(x, torch.tensor(q - 1e-6), below + 1).item() == above - 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("sizes", "kernel"), [((1, 40), 3), ((2, 2), 5), ((3, 40), 7), ((3, 2), 19)]
)
def test_padding_repeats_as_often_as_is_needed(device, mode, sizes, kernel):
    x = distinct((2, *sizes))

    def padded_first(x):
        taps = weighted.windows(x, [kernel] * 2, [(kernel // 2,) * 2] * 2, mode)
        return taps.median(-1).values

    def pooled(x):
        return P.median_pool2d(x.to(device).float(), kernel, 1, "same", padding_mode=mode).cpu()

    assert torch.equal(pooled(x), padded_first(x).float())
    assert torch.equal(gradient(pooled, x), gradient(padded_first, x))


def test_a_huge_window_is_served_or_refused_at_once():
    x = torch.randn(1, 32, 32)
    assert (P.median_pool2d(x, 20_001, 1, "same") == x.median()).all()
    for mode in MODES:
        with pytest.raises(RuntimeError, match=r"kernel_size may give up to 4194304 taps.*20001"):
            P.median_pool2d(x, 20_001, 1, "same", padding_mode=mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kernel", [3, 4, 17])
def test_a_padding_mode_is_padding_first(real_device, mode, kernel):
    x, sides = distinct((2, 2, 19, 20), real_device), (kernel // 2, kernel // 2 - 1)

    def padded_first(x):
        padded = F.pad(x, sides * 2, mode.replace("zeros", "constant"))
        return padded.unfold(2, kernel, 1).unfold(3, kernel, 1).flatten(-2).median(-1).values

    def pooled(x):
        return P.median_pool2d(x, kernel, 1, (sides, sides), padding_mode=mode)

    assert torch.equal(pooled(x), padded_first(x))
    assert torch.equal(gradient(pooled, x), gradient(padded_first, x))


@settings(max_examples=40)
@given(pools(), seeds, st.sampled_from([None, None, *MODES]), st.floats(0, 1), st.booleans())
def test_torchs_ops_give_the_same(case, seed, mode, q, masked):
    pool, shape = case
    dtype = [torch.float32, torch.bfloat16, torch.uint8, torch.int64][seed % 4]
    x = awkward((2, *shape[-pool.rank :]), dtype, seed // 4)
    footprint = torch.rand(pool.kernel) < 0.6
    footprint.view(-1)[-1] = True
    options = {"padding_mode": mode, "footprint": footprint if masked else None}

    def call():
        function = ours("quantile_pool", pool.rank)
        return function(x, q, *pool.arguments, True, **options, spatial_dims=pool.rank)

    with mock.patch.object(_inputs, "has_kernels", return_value=False):
        values, indices = call()
    assert_same_bits(values, call()[0])
    assert torch.equal(indices, call()[1])


def test_only_a_byte_for_each_output_is_saved():
    x = torch.randn(2, 3, 16, 16, requires_grad=True)
    assert saved_bytes(lambda: P.median_pool2d(x, 7, 1, 3, padding_mode="reflect")) == x.numel()


def test_every_spelling_gives_the_same(real_device):
    x, marks = torch.randn(2, 3, 9, 8, device=real_device), np.array(CROSS)
    expected = P.quantile_pool2d(x, 0.5, 3, 1, 1, padding_mode="reflect", footprint=CROSS)
    for footprint in (marks[::-1], marks > 0, torch.tensor(CROSS).t() * 2.5, tuple(CROSS)):
        for q in (np.float32(0.5), torch.tensor(0.5)):
            options = {"padding_mode": "Reflect", "footprint": footprint}
            y = P.quantile_pool2d(x, q, stride=np.int64(1), padding="SAME", **options)
            assert torch.equal(y, expected)
    options = {"stride": 1, "padding": 1, "padding_mode": "reflect", "footprint": CROSS}
    for same in (channels_last(x, 2), x.mT.contiguous().mT, torch.stack([x, x], -1)[..., 0]):
        assert torch.equal(P.median_pool2d(same, **options), expected)
    assert torch.equal(P.median_pool2d(x[0], **options), expected[0])
    assert gradient(lambda x: P.median_pool2d(x, **options), x[:0].requires_grad_()).numel() == 0
    assert P.median_pool2d(x.to("meta"), **options).shape == x.shape
    with torch.autocast(real_device.type):
        assert P.median_pool2d(x.bfloat16(), **options).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": 1.01}, ValueError, "q must be from 0 to 1; got 1.01"),
        ({"q": -0.1}, ValueError, "q must be from 0 to 1"),
        ({"q": math.nan}, ValueError, "q must be from 0 to 1; got nan"),
        ({"q": [0.2, 0.8]}, TypeError, "q must be one number"),
        ({"q": np.str_("a")}, TypeError, "q must be one number"),
        ({"q": True}, TypeError, "q must be one number"),
        (
            {"footprint": torch.zeros(3, 3)},
            ValueError,
            "footprint must have an element that is not",
        ),
        ({"footprint": [[]]}, ValueError, "footprint must have an element that is not"),
        ({"footprint": disk(5)}, ValueError, r"shape of kernel_size, \(3, 3\); got \(5, 5\)"),
        ({"footprint": [1, 1, 1]}, ValueError, "footprint must have 2 axes"),
        ({"footprint": [[1, 1], [1]]}, TypeError, "footprint must be a tensor, an array or"),
        ({"footprint": "disk"}, TypeError, "footprint must be a tensor, an array or"),
        ({"kernel_size": None}, TypeError, "give kernel_size or footprint"),
        ({"kernel_size": 0}, ValueError, "kernel_size must be from 1"),
        ({"kernel_size": 5}, RuntimeError, "does not fit"),
        ({"padding_mode": "mirror"}, ValueError, "padding_mode must be None or one of"),
        ({"footprint": (3, 3)}, ValueError, "footprint must be a mask, not a size"),
        ({"spatial_dims": 3}, ValueError, "spatial_dims must be None or .* 2; got 3"),
        ({"ceil_mode": 1}, TypeError, "ceil_mode must be a bool"),
        ({"return_indices": "reflect"}, TypeError, "return_indices must be a bool"),
        ({"input": torch.ones(4, 4)}, RuntimeError, "input must have 3 axes"),
        ({"input": np.ones((1, 4, 4))}, TypeError, "input must be a Tensor"),
        ({"input": torch.ones(1, 4, 4, dtype=torch.complex64)}, NotImplementedError, "dtype"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=f"quantile_pool2d: .*{message}"):
        P.quantile_pool2d(**{"input": torch.ones(1, 4, 4), "q": 0.5, "kernel_size": 3} | change)


@pytest.mark.core
def test_each_sample_may_have_its_own_footprint():
    """As in an ensemble of models, whose buffers are stacked."""
    x, footprints = distinct((2, 1, 6, 6)), torch.stack([disk(3), ~disk(3)])

    def step(x, footprint):
        return torch.func.grad_and_value(
            lambda x: P.median_pool2d(x, footprint=footprint).square().sum()
        )(x)

    expected = [torch.stack(parts) for parts in zip(*map(step, x, footprints), strict=True)]
    torch.testing.assert_close(list(torch.vmap(step)(x, footprints)), expected)
    values = torch.vmap(lambda f: P.median_pool2d(x[0].detach(), footprint=f))(footprints)
    assert torch.equal(values[1], P.median_pool2d(x[0], footprint=footprints[1]))
    with pytest.raises(RuntimeError, match="footprint must have a tap"):
        torch.vmap(step)(x, footprints & False)


def reloaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("module", "call"),
    [
        (poolgrad.MedianPool1d(4, ceil_mode=True), lambda x: P.median_pool1d(x, 4, ceil_mode=True)),
        (
            poolgrad.MedianPool3d(3, 1, 1, return_indices=True, padding_mode="Circular"),
            lambda x: P.median_pool3d(x, 3, 1, 1, return_indices=True, padding_mode="circular"),
        ),
        (
            poolgrad.QuantilePool2d(0.8, stride=2, padding="same", footprint=CROSS),
            lambda x: P.quantile_pool2d(x, 0.8, 3, 2, "same", footprint=CROSS),
        ),
    ],
    ids=["1d", "3d", "2d"],
)
def test_modules_survive_every_route(module, call):
    x, other = [torch.randn(2, 2, *[side] * module._rank) for side in (6, 7)]
    model = nn.Sequential(copy.deepcopy(module)).double()
    forms = [model, reloaded(model), fx.symbolic_trace(model), fx.symbolic_trace(model[0])]
    forms += [torch.jit.script(model), torch.jit.trace(model, x)]
    for form in forms:
        torch.testing.assert_close(form(other), call(other), rtol=0, atol=0)
    assert "padding_mode=" in repr(model)


def test_a_module_made_without_memory_loads_its_footprint():
    with torch.device("meta"):
        module = poolgrad.MedianPool2d(footprint=torch.ones(3, 3))
    state = poolgrad.MedianPool2d(footprint=CROSS).state_dict()
    module.to_empty(device="cpu").load_state_dict(state)
    x = torch.randn(2, 9, 9)
    assert torch.equal(module(x), P.median_pool2d(x, footprint=CROSS))
    assert not poolgrad.MedianPool2d(3).state_dict()


def test_a_module_checks_its_arguments_at_once():
    with pytest.raises(ValueError, match="QuantilePool2d: q must be from 0 to 1; got 3"):
        poolgrad.QuantilePool2d(3, 3)
    with pytest.raises(ValueError, match="MedianPool2d: footprint must have an element"):
        poolgrad.MedianPool2d(footprint=[[0]])
    with pytest.raises(TypeError, match="MedianPool2d: return_indices must be a bool"):
        poolgrad.MedianPool2d(3, 1, 1, 1, "reflect")


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
def test_a_trace_follows_a_window_made_from_a_size():
    traced = torch.jit.trace(lambda x: P.median_pool1d(x, x.size(-1)), torch.randn(2, 5))
    x = torch.randn(2, 8)
    assert torch.equal(traced(x), x.median(-1, keepdim=True).values)


@pytest.mark.extended
def test_a_module_with_a_footprint_is_exported_and_compiled():
    module = poolgrad.QuantilePool2d(0.3, stride=1, padding="same", footprint=disk(5))
    sizes = {"input": {2: torch.export.Dim("height", min=5, max=99)}}
    program = torch.export.export(module, (torch.randn(2, 3, 8, 9),), dynamic_shapes=sizes)
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    x = torch.randn(2, 3, 11, 9, requires_grad=True)
    for form in (program.module(), compiled):
        assert torch.equal(form(x), module(x))
        assert torch.equal(gradient(form, x), gradient(module, x))


@pytest.mark.extended
def test_an_array_is_a_footprint_under_compile():
    def call(x):
        return P.median_pool2d(x, footprint=np.eye(3)), P.median_pool2d(x, footprint=CROSS)

    x = torch.randn(2, 9, 9)
    torch.testing.assert_close(torch.compile(call, backend="eager", fullgraph=True)(x), call(x))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("mode", "theirs"), list(zip(MODES, ["constant", "mirror", "nearest", "wrap"], strict=True))
)
@pytest.mark.parametrize(
    ("sizes", "footprint"),
    [
        ((700,), torch.ones(101)),
        ((40, 45), torch.ones(3, 3)),
        ((40, 45), torch.ones(4, 6)),
        ((40, 45), torch.ones(15, 15)),
        ((40, 45), disk(7)),
        ((40, 45), disk(31)),
        ((9, 12, 11), torch.ones(5, 5, 5)),
    ],
)
def test_scipy_gives_the_same(sizes, footprint, mode, theirs):
    ndimage = pytest.importorskip("scipy.ndimage")
    n, rank = int(footprint.sum()), len(sizes)
    options = {"stride": 1, "padding": "same_lower", "padding_mode": mode, "footprint": footprint}
    scipys = {"footprint": footprint.numpy(), "mode": theirs}
    for dtype, top in [(torch.float32, 2**20), (torch.uint8, 256), (torch.uint16, 65536)]:
        x = torch.randint(top, (1, *sizes)).to(dtype)
        y = ours("quantile_pool", rank)(x, (n // 5 + 0.5) / (n - 1), **options)
        assert np.array_equal(y[0], ndimage.rank_filter(x[0].numpy(), n // 5, **scipys))
        if n % 2:
            y = ours("median_pool", rank)(x, **options)
            assert np.array_equal(y[0], ndimage.median_filter(x[0].numpy(), **scipys))


@pytest.mark.extended
@pytest.mark.parametrize("side", [3, 5, 9])
def test_kornia_opencv_and_medfilt_give_the_same(side):
    kornia, cv2 = pytest.importorskip("kornia"), pytest.importorskip("cv2")
    signal = pytest.importorskip("scipy.signal")
    x = distinct((2, 3, 21, 34))
    for mode in MODES:
        border = mode.replace("zeros", "constant")
        forms = (
            partial(P.median_pool2d, kernel_size=side, stride=1, padding="same", padding_mode=mode),
            partial(kornia.filters.median_blur, kernel_size=side, border_type=border),
        )
        torch.testing.assert_close(*[form(x) for form in forms])
        torch.testing.assert_close(*[gradient(form, x) for form in forms])
    image = torch.randint(256, (37, 50, 3), dtype=torch.uint8)
    y = P.median_pool2d(image.permute(2, 0, 1), side, 1, "same", padding_mode="replicate")
    assert np.array_equal(y.permute(1, 2, 0), cv2.medianBlur(image.numpy(), side))
    line = torch.randn(1, 50)
    y = P.median_pool1d(line, side, 1, "same", padding_mode="zeros")
    assert np.array_equal(y[0], signal.medfilt(line[0].numpy(), side))


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "arguments",
    [(), (3, 1, 0, True), (4, 3, 0, True), ((2, 5), (3, 2), 7, True), ((3, 2), 2, (4, 0, 1, 2))],
)
def test_timms_module_converts_and_reverts(arguments):
    module = pytest.importorskip("timm.layers.median_pool").MedianPool2d(*arguments)
    converted = poolgrad.convert(module)
    assert type(converted) is poolgrad.MedianPool2d
    x = distinct((2, 3, 11, 12), dtype=torch.float32)
    reverted, model = poolgrad.revert(reloaded(converted)), nn.Sequential(converted)
    for form in (
        model,
        reloaded(model),
        torch.jit.script(model),
        fx.symbolic_trace(model),
        reverted,
    ):
        assert torch.equal(form(x), module(x))
        assert torch.equal(gradient(form, x), gradient(module, x))
    converted.padding_mode = "circular"  # as code that makes a model tile does to every layer
    last = channels_last(x, 2)
    torch.testing.assert_close(converted(last), module(last), check_stride=True)
    with torch.autocast("cpu"):
        torch.testing.assert_close(converted(x.bfloat16()), module(x.bfloat16()))
    assert type(reverted) is type(module)
    assert vars(reverted).keys() == vars(module).keys()
    assert (reverted.padding, reverted.k) == (module.padding, module.k)


@pytest.mark.extended
def test_timms_module_still_takes_a_narrow_map():
    module = pytest.importorskip("timm.layers.median_pool").MedianPool2d(same=True)
    x = torch.randn(1, 16, 16, 4)
    assert torch.equal(poolgrad.convert(module)(x), module(x))


@pytest.mark.extended
def test_timms_module_stays_where_it_crops():
    module = pytest.importorskip("timm.layers.median_pool").MedianPool2d(3, 1, (-1, 0, 0, 0))
    assert poolgrad.convert(module) is module
