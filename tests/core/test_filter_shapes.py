"""The shapes that filters and similarities take: ambiguous, channels-last, empty and exported."""

from functools import partial

import pytest
import torch
from torch import nn

import poolgrad
import poolgrad.functional as P
from poolgrad import losses, morphology

ROWS = [torch.tensor([1.0, 2.0, 1.0])] * 2
SAME = {"padding": "same"}


def against_itself(similarity, x, **options):
    return similarity(x, x.roll(1, -1), **options)


def of_pairs(module, **options):
    return partial(against_itself, module(**options))


# Each takes an image and `spatial_dims`.
FILTERS = {
    "weighted_pool": lambda x, **o: P.weighted_pool(x.float(), ROWS, **o),
    "WeightedPool": lambda x, **o: poolgrad.WeightedPool(ROWS, **o)(x.float()),
    "gaussian_blur": lambda x, **o: P.gaussian_blur(x, 3, **o),
    "GaussianBlur": lambda x, **o: poolgrad.GaussianBlur((3, 3), **o)(x),
    "local_moments": lambda x, **o: P.local_moments(x, weights=ROWS, **SAME, **o)[1],
    "LocalMoments": lambda x, **o: poolgrad.LocalMoments(ROWS, **o)(x)[1],
    "median_pool2d": lambda x, **o: P.median_pool2d(x, 3, 1, 1, **o),
    "mode_pool2d": lambda x, **o: P.mode_pool2d(x, 3, **o),
    "QuantilePool2d": lambda x, **o: poolgrad.QuantilePool2d(0.2, 3, **o)(x),
    "dilation": lambda x, **o: morphology.dilation(x, morphology.disk(1), **o),
    "Closing": lambda x, **o: morphology.Closing(morphology.disk(1), **o)(x),
}
SCALES = {"kernel_size": 3, "weights": (0.5, 0.5), **SAME}
BATCHED = {
    "ssim": partial(against_itself, losses.ssim, kernel_size=3, reduction="none"),
    "SSIMLoss": lambda x, **o: of_pairs(losses.SSIMLoss, **SAME, reduction="sample", **o)(x),
    "ms_ssim": partial(against_itself, losses.ms_ssim, **SCALES, reduction="none"),
    "MSSSIMLoss": lambda x, **o: of_pairs(losses.MSSSIMLoss, **SCALES, **o)(x),
    "lncc": partial(against_itself, losses.lncc, reduction="sum"),
    "LNCCLoss": lambda x, **o: of_pairs(losses.LNCCLoss, reduction="sum", **o)(x),
    "cldice": partial(against_itself, losses.cldice, reduction="none"),
    "ClDiceLoss": lambda x, **o: of_pairs(losses.ClDiceLoss, **o)(x),
    "soft_skeleton": partial(morphology.soft_skeleton, iterations=1),
    "SoftSkeleton": lambda x, **o: morphology.SoftSkeleton(1, **o)(x),
}
ALL = FILTERS | BATCHED


@pytest.mark.core
@pytest.mark.parametrize("call", BATCHED.values(), ids=BATCHED)
def test_three_axes_need_spatial_dims(call):
    x = torch.rand(3, 12, 14, requires_grad=True)
    with pytest.raises(ValueError, match=r"three axes is ambiguous.*spatial_dims=2"):
        call(x)
    for rank, batch in ((2, x[None]), (3, x[None, None])):
        ours, expected = call(x, spatial_dims=rank), call(batch)
        assert torch.equal(ours, expected[(0,) * min(batch.dim() - 3, expected.dim())])
        assert torch.equal(*[torch.autograd.grad(y.sum(), x)[0] for y in (ours, expected)])
    assert not torch.equal(call(x, spatial_dims=1).sum(), call(x, spatial_dims=2).sum())
    with pytest.raises(ValueError, match="with spatial_dims=1, input must have 1 to 3 axes"):
        call(x[None], spatial_dims=1)
    with pytest.raises(ValueError, match="spatial_dims must be 1, 2, 3 or None; got 4"):
        call(x, spatial_dims=4)


@pytest.mark.core
@pytest.mark.parametrize("call", ALL.values(), ids=ALL)
def test_what_looks_channels_last_is_refused(call):
    for shape in ((20, 24, 3), (2, 20, 24, 3), (1, 28, 28, 1), (16, 16, 4)):
        for x in (torch.rand(shape), torch.ones(shape, dtype=torch.uint8)):
            with pytest.raises(ValueError, match=r"channels-last. Pass input.movedim\(-1, -3\)"):
                call(x)
    for shape in ((2, 64, 3, 3), (1, 256, 7, 4), (1, 3, 40, 3), (1, 16, 16, 5)):
        assert call(torch.rand(shape)).isfinite().all()
    assert call(torch.rand(2, 20, 24, 3), spatial_dims=2).isfinite().all()


def test_thin_volumes_are_served_and_channels_last_ones_are_not():
    for call in (
        lambda x: P.gaussian_blur(x, (3, 3, 3)),
        lambda x: P.median_pool3d(x, 3),
        lambda x: morphology.dilation(x, morphology.ball(1)),
        lambda x: losses.lncc(x, x),
    ):
        assert call(torch.rand(1, 2, 20, 20, 3)).isfinite().all()
        with pytest.raises(ValueError, match=r"input.movedim\(-1, -4\)"):
            call(torch.rand(1, 16, 16, 16, 1))
    image = torch.ones(20, 20, 3, dtype=torch.uint8)
    assert morphology.erosion(image, morphology.ball(1)).all()
    assert P.median_pool1d(image.float(), 3).all()
    for call in (
        lambda: P.median_pool1d(image, 3),
        lambda: losses.lncc(image, image, spatial_dims=2),
    ):
        with pytest.raises(ValueError, match="looks channels-last"):
            call()


@pytest.mark.parametrize("call", ALL.values(), ids=ALL)
@pytest.mark.parametrize("counts", [(0, 2), (1, 0)], ids=str)
def test_there_may_be_no_samples_or_no_channels(call, counts):
    x = torch.rand(*counts, 12, 12, requires_grad=True)
    y = call(x)
    assert y.dim() < 2 or y.shape[:2] == counts
    assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape


class Everything(nn.Module):
    """Each function of the three families, in a form that an empty input leaves finite."""

    def __init__(self):
        super().__init__()
        self.blur = poolgrad.GaussianBlur(7, 2.0)
        self.closing = morphology.Closing(morphology.disk(1), padding_mode="reflect")
        self.quantile = poolgrad.QuantilePool2d(0.3, None, 2, "same", footprint=morphology.disk(1))

    def forward(self, x):
        y = (x + x.flip(-1)) / 2
        return (
            self.blur(x),
            P.gaussian_blur(x, 3, padding_mode=None),
            P.weighted_pool(x, ([1, 2, 1], [-1, 1]), 2, "same", padding_mode="circular"),
            P.local_moments(x, y, weights=([1, 2, 1], [1, 1]), **SAME)[4],
            losses.ssim(x, y, kernel_size=3, **SAME, reduction="sum"),
            losses.ms_ssim(x, y, **SCALES, reduction="none"),
            losses.lncc(x, y, 3, reduction="sum"),
            self.closing(x),
            losses.cldice(x, y, 0),
            self.quantile(x),
            P.median_pool2d(x, 3, 1, 1, padding_mode="reflect"),
        )


class Borders(nn.Module):
    def forward(self, x):
        row = [1.0, 2.0]
        modes = ("reflect", "circular")
        pools = [P.weighted_pool(x, row, 1, [(8, 0)], padding_mode=mode) for mode in modes]
        return *pools, P.local_moments(x, weights=row, **SAME)[1]


class OfTheChosen(Everything):
    def __init__(self, axis):
        super().__init__()
        self.axis = axis

    def forward(self, x, keep):
        return super().forward(x.index_select(self.axis, keep.nonzero()[:, 0]))


@pytest.mark.extended
def test_an_exported_program_serves_other_sizes_and_none():
    model, sizes = Everything(), dict.fromkeys(range(4), torch.export.Dim.DYNAMIC)
    example = (torch.rand(2, 3, 20, 22),)
    program = torch.export.export(model, example, dynamic_shapes=(sizes,)).module()
    for shape in ((3, 2, 9, 31), (2, 17, 16, 5), (2, 2, 3, 40), (0, 3, 8, 8), (2, 0, 8, 8)):
        x = torch.rand(shape)
        torch.testing.assert_close(program(x), model(x))


@pytest.mark.extended
@pytest.mark.parametrize("route", ["compile", "export"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_count_that_comes_from_the_data_may_be_zero(route, axis):
    model, x = OfTheChosen(axis), torch.rand(3, 3, 8, 9)
    if route == "export":
        traced = torch.export.export(model, (x, torch.ones(3))).module()
    else:
        traced = torch.compile(model, backend="aot_eager", fullgraph=True)
    for keep in torch.tensor([[1.0, 0, 1], [0, 1, 0], [0, 0, 0]]):
        torch.testing.assert_close(traced(x, keep), model(x, keep))


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("route", "kind"),
    [
        ("trace", Everything),
        ("onnx by tracing", Everything),
        ("onnx", Borders),
        pytest.param("onnx", Everything, marks=pytest.mark.slow),
    ],
)
def test_programs_of_torchs_ops_serve_other_sizes(route, kind, tmp_path):
    model, example = kind().eval(), (torch.rand(2, 3, 10, 12),)
    if route == "trace":
        program = torch.jit.trace(model, example)
    else:
        runtime, file = pytest.importorskip("onnxruntime"), tmp_path / "model.onnx"
        if route == "onnx":
            options = {"dynamic_shapes": (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)}
        else:
            options = {"dynamo": False, "dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}}
        torch.onnx.export(model, example, file, input_names=["x"], **options)
        session = runtime.InferenceSession(file)

        def program(x):
            return tuple(map(torch.from_numpy, session.run(None, {"x": x.numpy()})))

    for shape in ((3, 3, 9, 21), (2, 3, 3, 7)):
        x = torch.rand(shape)
        torch.testing.assert_close(program(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.extended
def test_a_compiled_filter_refuses_channels_last_whatever_it_was_compiled_for():
    blur = torch.compile(poolgrad.GaussianBlur(3), backend="eager", dynamic=True)
    assert blur(torch.rand(20, 24, 8)).shape == (20, 24, 8)
    with pytest.raises(ValueError, match="looks channels-last"):
        blur(torch.rand(20, 24, 3))
