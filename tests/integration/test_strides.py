"""The routes that stand in for torch give its strides, and our own functions keep the format."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import poolgrad.functional as P
from poolgrad._integration._strides import with_torch_strides


def _calls(rank):
    """Each function's name, and its arguments for an input."""
    blend = ("linear", "bilinear", "trilinear")[rank - 1]
    for kernel in (1, 2):
        yield f"max_pool{rank}d", lambda x, k=kernel: (k, 2, 0, 1, True)
        yield f"max_pool{rank}d", lambda x, k=kernel: (k, 2, 0, 1, True, True)
        yield f"avg_pool{rank}d", lambda x, k=kernel: (k, 2, 0, True)
        yield f"lp_pool{rank}d", lambda x, k=kernel: (2, k, 2, True)
        yield f"adaptive_avg_pool{rank}d", lambda x, k=kernel: (k,)
        yield f"adaptive_max_pool{rank}d", lambda x, k=kernel: (k, True)
        for mode in ("nearest", "area", blend):
            yield "interpolate", lambda x, k=kernel, mode=mode: (k, None, mode)
    yield f"max_unpool{rank}d", lambda x: (torch.zeros_like(x, dtype=torch.int64), 2)
    if rank > 1:
        yield f"fractional_max_pool{rank}d", lambda x: (1, 2, None, True)


def _inputs(rank):
    sizes = [(4,) * rank, (1,) * rank, (1, 3, 3)[-rank:] if rank == 3 else (1, 3)[-rank:]]
    for batch, channels, size in itertools.product((1, 2), (1, 3), sizes):
        last = torch.rand(batch, *size, channels)
        yield last.movedim(-1, 1).contiguous()
        yield last.movedim(-1, 1)
        yield last.movedim(-1, 1)[..., ::2]
        yield last.movedim(-1, 1)[:, :2]
        yield last.movedim(-1, 1).transpose(-1, -2)
        yield last[0].movedim(-1, 0)
        yield last[0].movedim(-1, 0)[None]
        yield last[0].movedim(-1, 0).expand(2, channels, *size)
        yield torch.rand(channels, batch, *size).transpose(0, 1)


def _strides(result):
    return [t.stride() for t in (result if isinstance(result, tuple) else [result])]


@pytest.mark.core
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_strides_are_torchs(real_device, rank, requires_grad):
    compared, wrong = 0, []
    for (name, arguments), x in itertools.product(_calls(rank), _inputs(rank)):
        x = x.new_empty_strided(x.shape, x.stride(), device=real_device)
        x.untyped_storage().fill_(0)
        x.requires_grad_(requires_grad)
        try:
            theirs = getattr(F, name)(x, *arguments(x))
        except (RuntimeError, NotImplementedError, ValueError):
            continue
        ours = with_torch_strides(getattr(P, name))(x, *arguments(x))
        compared += 1
        if _strides(ours) != _strides(theirs):
            wrong.append((name, tuple(x.shape), x.stride(), _strides(ours), _strides(theirs)))
    assert wrong == []
    assert compared > 1000


def test_a_transposed_signal_can_be_viewed_and_differentiated():
    x = torch.rand(1, 4, 2).transpose(1, 2)
    pool = with_torch_strides(P.max_pool1d)
    assert torch.equal(pool(x, 2).view(1, -1), F.max_pool1d(x, 2).view(1, -1))
    image = torch.rand(6, 6, 3, requires_grad=True)
    results = [
        f(image.permute(2, 0, 1)[None], 2).view(-1).mul_(2).square().sum()
        for f in (with_torch_strides(P.max_pool2d), F.max_pool2d)
    ]
    assert torch.equal(*(torch.autograd.grad(y, image)[0] for y in results))


def test_our_own_functions_keep_the_format():
    signal, image = torch.rand(2, 8, 3).transpose(1, 2), torch.rand(6, 6, 3).permute(2, 0, 1)
    assert P.max_pool1d(signal, 2).transpose(1, 2).is_contiguous()
    assert P.avg_pool2d(image, 2).permute(1, 2, 0).is_contiguous()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_call_has_torchs_strides(dynamic):
    pool = with_torch_strides(P.max_pool2d)
    compiled = torch.compile(lambda x: pool(x, 2), fullgraph=True, dynamic=dynamic, backend="eager")
    for x in (torch.rand(6, 8, 3).permute(2, 0, 1)[None], torch.rand(2, 6, 8, 3).movedim(-1, 1)):
        torch.testing.assert_close(compiled(x), F.max_pool2d(x, 2), check_stride=True)
