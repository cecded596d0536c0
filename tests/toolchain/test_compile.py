"""torch.compile, and autocast."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, channels_last
from support.operations import OPERATIONS, distinct
from torch._dynamo.testing import CompileCounterWithBackend

import poolgrad
import poolgrad.functional as P
from poolgrad.losses import cldice


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def assert_same_step(compiled, function, x):
    results = [f(x) for f in (compiled, function)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(y, x, y.detach()) for y in results])


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
@pytest.mark.extended
def test_every_operation_compiles_whole(real_device, operation, dynamic):
    compiled = torch.compile(operation.call, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    assert_same_step(compiled, operation.call, distinct(operation.shape, real_device))


@pytest.mark.core
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.extended
def test_one_inductor_graph_serves_every_size(real_device, last):
    def function(x):
        x = P.max_pool2d(x, 3, 2, "same").sin()
        x = P.avg_pool2d(P.interpolate(x, scale_factor=2), 3, 2, 1, ceil_mode=True)
        return P.adaptive_max_pool2d(P.min_pool2d(x, 2, 2, ceil_mode=True), 2)

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(function, backend=counter, fullgraph=True, dynamic=True)
    for shape in [(2, 3, 20, 23), (4, 5, 31, 18), (3, 6, 17, 40)]:
        x = distinct(shape, real_device, torch.float32)
        x = channels_last(x.detach(), 2).requires_grad_() if last else x
        assert_same_step(compiled, function, x)
    assert counter.frame_count == 1


SAME_SHAPE = {
    "cldice": lambda x: cldice(x.sigmoid(), x),
    "pools": lambda x: P.max_pool2d(x.sigmoid(), 2) + P.avg_pool2d(x.float(), 2),
    "resize": lambda x: P.interpolate(x.sigmoid(), 5) + P.interpolate(x.float(), 5),
    "rows": lambda x: sum(P.masked_pool(y, x > 0.5, "sum", 3) for y in (x.sigmoid(), x.float())),
}


@pytest.mark.parametrize("function", SAME_SHAPE.values(), ids=SAME_SHAPE)
@pytest.mark.extended
def test_the_same_shape_may_come_in_another_layout(real_device, function):
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    x = torch.rand(2, 3, 8, 9, device=real_device)
    for same in (x, channels_last(x, 2), x.mT.contiguous().mT):
        assert_same_step(compiled, function, same.detach().requires_grad_())


@pytest.mark.parametrize("strict", [False, True], ids=["loose", "strict"])
def test_indices_and_sizes_are_exported_for_any_even_image(real_device, strict):
    """A check for a size's upper limit must not become a guard."""

    class Model(torch.nn.Module):
        def forward(self, x):
            y, indices = P.max_pool2d(x, 2, return_indices=True)
            scattered = P.scatter_indices(P.gather_indices(x, indices), indices, x.shape[2:])
            return P.max_unpool2d(y, indices, 2) + scattered + P.interpolate(y, x.shape[2:])

    sides = {axis: 2 * torch.export.Dim(f"half{axis}", min=3) for axis in (2, 3)}
    x = distinct((2, 3, 8, 12), real_device).detach()
    program = torch.export.export(Model(), (x,), dynamic_shapes=(sides,), strict=strict)
    assert_same_step(program.module(), Model(), distinct((2, 3, 14, 20), real_device))


@pytest.mark.extended
def test_transforms_compile(real_device):
    x = distinct((3, 2, 6, 6), real_device).detach()
    function = torch.func.vmap(torch.func.grad(lambda x: P.max_pool2d(x, 3, 2, 1).pow(2).sum()))
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), function(x))


@pytest.mark.extended
def test_a_compiled_average_divides_a_cut_window_by_its_own_length(real_device):
    x = torch.ones(1, 1, 5, device=real_device, requires_grad=True)
    torch.compile(lambda x: P.avg_pool1d(x, 3, 3, ceil_mode=True), fullgraph=True)(
        x
    ).sum().backward()
    assert_near(x.grad, torch.tensor([[[1 / 3, 1 / 3, 1 / 3, 1 / 2, 1 / 2]]]))


def _unpool(f, rank, x):
    indices = torch.arange(x[0, 0].numel(), device=x.device).view_as(x[0, 0]).expand_as(x)
    return getattr(f, f"max_unpool{rank}d")(x, indices.contiguous(), 2)


AUTOCAST = {
    "max": lambda f, rank, x: getattr(f, f"max_pool{rank}d")(x, 2),
    "indices": lambda f, rank, x: getattr(f, f"max_pool{rank}d")(x, 2, return_indices=True)[0],
    "avg": lambda f, rank, x: getattr(f, f"avg_pool{rank}d")(x, 2),
    "lp": lambda f, rank, x: getattr(f, f"lp_pool{rank}d")(x, 2, 2),
    "adaptive_avg": lambda f, rank, x: getattr(f, f"adaptive_avg_pool{rank}d")(x, 2),
    "adaptive_max": lambda f, rank, x: getattr(f, f"adaptive_max_pool{rank}d")(x, 2),
    "fractional": lambda f, rank, x: getattr(f, f"fractional_max_pool{max(rank, 2)}d")(
        x.expand(*[4] * max(x.dim(), 4)), 2, 2
    ),
    "unpool": _unpool,
    "nearest": lambda f, rank, x: f.interpolate(x, 3),
    "area": lambda f, rank, x: f.interpolate(x, 3, mode="area"),
}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", AUTOCAST)
def test_autocast_gives_torchs_dtype(real_device, name, rank):
    for dtype in (torch.bfloat16, torch.float32, torch.float64):
        x = torch.randn([4] * (rank + 2)).to(real_device, dtype)
        with torch.autocast(real_device.type, torch.bfloat16):
            assert AUTOCAST[name](P, rank, x).dtype == AUTOCAST[name](F, rank, x).dtype


@pytest.mark.parametrize("mode", ["reflect", "constant"])
@pytest.mark.extended
def test_a_converted_blur_has_timms_dtype_under_autocast(real_device, mode):
    theirs = pytest.importorskip("timm.layers").BlurPool2d(3, pad_mode=mode).to(real_device)
    x = torch.randn(2, 3, 8, 9, device=real_device, requires_grad=True)
    with torch.autocast(real_device.type, torch.bfloat16):
        for same in (x, x.bfloat16()):
            ours = poolgrad.convert(theirs)(same)
            torch.testing.assert_close(ours, theirs(same), rtol=0.02, atol=0.01)
        assert poolgrad.BlurPool2d()(x).dtype == torch.float32
    assert poolgrad.convert(theirs)(x).dtype == torch.float32
