"""The kernels of deformable convolution against the form in torch's ops, and their raw ops."""

import math
import random
from functools import partial
from unittest import mock

import pytest
import torch
from families.regions.helpers import KERNELS
from support import FLOATS, INTEGERS, assert_near, assert_same_bits, channels_last, is_served
from torch.autograd import gradcheck, gradgradcheck

import poolgrad.functional as P
from poolgrad._core import _devices, _kernels
from poolgrad._core._shapes import wide
from poolgrad._families.regions import _deform, _functional

pytestmark = [pytest.mark.kernels, pytest.mark.forced]
ops = torch.ops.poolgrad


def with_gradients(function, tensors, grad):
    tensors = [t.detach().requires_grad_() for t in tensors]
    y = function(*tensors)
    return [y.detach(), *torch.autograd.grad(y, tensors, grad.to(y))]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_partials_are_those_of_torchs_ops(device, dtype, monkeypatch):
    for seed, channels in enumerate([1, 3, 8, 24, 70, 520]):
        rng = random.Random(seed)
        batch, groups, taps, outputs, height, width = [rng.randint(1, 3) for _ in range(6)]
        for name in ("_CPU_SAMPLES", "_GPU_SAMPLES"):  # A tap at a time, or all at once.
            monkeypatch.setattr(_deform, name, [2**20, 1][seed % 2])
        splits = rng.choice([1, groups])
        indices = torch.randint((height + 2) * (width + 3) - 1, (batch, groups, taps, 9 * outputs))
        grad = torch.randn(batch, 9 * outputs, splits, 2).to(dtype)
        x = torch.randn(batch, groups, channels, height, width).to(dtype)
        shares = torch.rand(batch, groups, taps, 4, 9 * outputs, dtype=wide(dtype))
        weight = torch.randn(splits, 2, groups * channels // splits, taps).to(dtype)
        exact = [t.double() for t in (x, shares, weight)]
        answers = with_gradients(partial(_deform.composed, indices), exact, grad)
        tensors = [t.to(device) for t in (indices, grad, x, shares, weight)]
        with _kernels.recording() as labels:
            results = ops.deform_partials(*tensors, [True] * 4)
        assert {label.partition("/")[0] for label in labels} <= set(KERNELS)
        assert len(set(labels)) == 3
        for result, factor, answer in zip(results, tensors[1:], answers, strict=True):
            assert (result.dtype, result.stride()) == (factor.dtype, factor.stride())
            assert_near(result.to(dtype), answer)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_offsets_reach_the_cells_that_torchs_ops_reach(device, dtype):
    def portable(x, offset, weight, steps):
        indices, shares = _functional._portable_samples(x, offset, weight.shape[2:], steps)
        y = _deform.composed(indices, x.unflatten(1, (2, -1)), shares, weight.flatten(2)[None])
        return y.reshape(2, *offset.shape[2:], -1).movedim(3, 1)

    for seed in range(6):
        rng = random.Random(seed)
        kernel, stride, dilation = [[rng.randint(1, n) for _ in range(2)] for n in (3, 2, 2)]
        steps = (stride, [rng.randint(0, 3), rng.randint(0, 1)], dilation)
        x, weight = torch.randn(2, 8, 5, 6, dtype=dtype), torch.randn(3, 8, *kernel, dtype=dtype)
        grad = torch.randn_like(torch.conv2d(x, weight, None, *steps))
        offset = 2 * torch.randn(2, 4 * math.prod(kernel), *grad.shape[2:], dtype=dtype)
        offset = offset.round() if seed % 3 == 0 else offset
        offset.view(-1)[:12:3] = torch.tensor([math.inf, -math.inf, 1e30, -(2.0**31)])
        answers = with_gradients(partial(portable, steps=steps), [x, offset, weight], grad)
        tensors = [t.to(device) for t in (channels_last(x, 2) if seed % 2 else x, offset, weight)]
        results = with_gradients(lambda *t, s=steps: P.deform_conv2d(*t, None, *s), tensors, grad)
        for result, answer in zip(results, answers, strict=True):
            assert_near(result, answer)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_a_gpu_multiplies_in_the_inputs_dtype_unless_under_autocast(dtype, autocast):
    shapes = [(1, 8, 5, 5), (1, 18, 3, 3), (4, 8, 3, 3), (4,), (1, 9, 3, 3)]
    tensors, grad = [torch.randn(s).to(dtype) for s in shapes], torch.randn(1, 4, 3, 3).to(dtype)

    def call(x, offset, weight, bias, mask):
        with torch.autocast("cpu", enabled=autocast):
            return P.deform_conv2d(x, offset, weight, bias, mask=mask)

    answers = with_gradients(call, [t.double() for t in tensors], grad)
    with (
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.object(_devices, "has_kernels", return_value=True),
        mock.patch.object(_deform, "convolve", wraps=_deform.convolve) as convolve,
    ):
        results = with_gradients(call, tensors, grad)
    assert convolve.call_args.args[1].dtype == (torch.float32 if autocast else dtype)
    for result, answer in zip(results, answers, strict=True):
        assert result.dtype == dtype
        assert_near(result, answer)


def test_the_shares_and_their_backward_have_derivatives(real_device):
    def draw(parts):
        return torch.randn(2, parts, 1, 2, dtype=torch.float64, device=real_device).requires_grad_()

    for function, tensors in [
        (lambda offset: ops.deform_shares(offset, [2, 1, 1, 0, 1, 3, 2, 1, 0, 1])[0], [draw(2)]),
        (ops.deform_shares_backward, [draw(4), draw(4)]),
    ]:
        assert gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True)
        assert gradgradcheck(function, tensors, check_fwd_over_rev=True)


def test_threads_change_no_bit_of_the_spread():
    samples, shares = torch.randn(1, 900, 3, 2, 20), torch.rand(1, 2, 3, 4, 900)
    indices, results = torch.randint(150, (1, 2, 3, 900)), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(ops.deform_spread(samples, shares, indices, [11, 9]))
        assert_same_bits(results[-1], results[0])


def test_raw_ops_refuse_or_give_their_fakes_shape(device):
    """A valid call, with up to one argument spoilt. The sanitizers watch the memory."""
    verdicts = []
    for seed in range(60):
        rng = random.Random(seed)
        dtype = rng.choice(FLOATS)
        n, h, w, g, c, t, o = [rng.choice([0, *[1, 2, 2, 4] * 5]) for _ in range(7)]
        indices = torch.randint(-9, 99, (n, g, t, o)) * rng.choice([1, 1, 2**56])
        a = {
            "input": torch.randn(n, h, w, g, c).to(dtype),
            "samples": torch.randn(n, o, t, g, c).to(dtype),
            "shares": torch.randn(n, g, t, 4, o, dtype=wide(dtype)),
            "indices": indices,
            "sides": [h, w],
            "offset": torch.randn(n, 2, 2, h, o, dtype=wide(dtype)) * rng.choice([1, 1e30]),
            "windows": [3, 1, 1, 0, 1, 4, 2, 2, 1, 2],
            "grad": torch.randn(n, g, 4, t, o, dtype=wide(dtype)),
        }
        a = {name: x.to(device) if torch.is_tensor(x) else x for name, x in a.items()}
        name = rng.choice(list(a))
        if torch.is_tensor(x := a[name]):
            wrong = [x[None], x[..., :-1], x[:-1], x.to(rng.choice([*FLOATS, *INTEGERS]))]
            a[name] = rng.choice([*wrong, x.mT.contiguous().mT, x.sum()])
        else:
            x[rng.randrange(len(x))] = rng.choice([-1, 0, 3, 2**62, 2**63 - 1])
            a[name] = rng.choice([x, x, x[1:]])
        for op in ("sample", "spread", "dots", "shares"):
            verdicts.append(is_served(getattr(ops, f"deform_{op}").default, a))
        shares = a["offset"].new_ones(n, g, 4, t, o)
        verdicts.append(is_served(ops.deform_shares_backward.default, a | {"shares": shares}))
    assert min(verdicts.count(True), verdicts.count(False)) > 30
