"""Under install(libraries=True), each library's calls give what they give without it."""

import functools
import importlib
import pickle

import pytest
import torch
from support import channels_last
from support.libraries import check, raises, with_holes, with_ties
from support.routes import as_if_on_cuda

import poolgrad
from poolgrad._integration.libraries import _checks, _patch, _source

pytestmark = pytest.mark.extended  # The libraries take long to import.

need = pytest.importorskip
# The libraries take a variance as E[x²] - E[x]², which loses digits.
check_similarity = functools.partial(check, tolerance=3e-4)


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(_checks, "LEAST", 0)


def images(*shape):
    return torch.rand(shape, requires_grad=True)


def alike(*shape):
    x = torch.rand(shape)
    return x.requires_grad_(), (0.7 * x.detach() + 0.3 * torch.rand(shape)).requires_grad_()


@pytest.mark.parametrize("place", list(_patch.PATCHES))
def test_the_installed_code_is_known(place):
    """If not, read what has changed in the library before you take the new fingerprint."""
    patch = _patch.PATCHES[place]
    need(place.partition(".")[0])
    function = patch.find(importlib.import_module(patch.module))
    assert _source.identify(function, patch.helpers).fingerprint in patch.fingerprints


@pytest.fixture(params=["transforms", "transforms.v2"])
def transforms(request):
    return need(f"torchvision.{request.param}")


def test_torchvisions_blur(transforms):
    blur, x = transforms.functional.gaussian_blur, images(2, 3, 17, 20)
    photograph = torch.randint(256, (40, 50, 3), dtype=torch.uint8).movedim(-1, 0)
    check(blur, x, [3, 7], [0.5, 2.0])
    check(blur, x.mT, 5)
    check(blur, photograph, [9, 9], [1.5])
    check(blur, images(1, 20, 20, 3), 3)  # It looks channels-last, and is not.
    check(blur, with_holes(x.detach()), 5, 1.0)
    check(blur, x.bfloat16(), 5, 1.0)
    check(blur, channels_last(x, 2), 3, served=False)
    check(blur, x.double(), 3, served=False)
    with torch.autocast("cpu"):
        check(blur, x, 3, served=False)
    for arguments in [(x, 4), (x, [3]), (x, 3, 0.0), (x, 3, [1, 2, 3]), (x, 35), (x[0, 0], 3)]:
        raises(blur, *arguments)


@pytest.mark.filterwarnings("ignore")
def test_torchvisions_transform_draws_pickles_and_scripts_as_before(transforms):
    transform, x = transforms.GaussianBlur(7, (0.1, 2.0)), images(3, 17, 20)
    check(transform, x)
    picture = transforms.functional.to_pil_image(x.detach())
    check(lambda: transforms.functional.pil_to_tensor(transform(picture)))
    stored = pickle.dumps(transform)
    with poolgrad.install(libraries=True):
        assert pickle.dumps(transform) == stored
        assert "conv2d" in str(torch.jit.script(transform).inlined_graph)


def test_a_tiny_blur_stays_with_the_library(transforms, monkeypatch):
    monkeypatch.undo()
    check(transforms.GaussianBlur(3), images(1, 28, 28), served=False)
    check(transforms.GaussianBlur(3), images(3, 28, 28))


def test_torchvisions_tensor_types_are_kept():
    blur, types = need("torchvision.transforms.v2").GaussianBlur(5), need("torchvision.tv_tensors")
    check(blur, types.Image(torch.rand(3, 9, 9)))
    check(blur, types.Video(torch.rand(2, 2, 3, 9, 9)))


BORDERS = ["reflect", "constant", "Replicate", "circular"]


@pytest.mark.parametrize("border", BORDERS)
def test_kornias_median(border):
    median, x = need("kornia").filters.median_blur, images(2, 2, 17, 18)
    for input, size in [
        (x, 5),
        (channels_last(x, 2), (3, 7)),
        (with_holes(x.detach()), 3),
        (with_holes(x.detach()).requires_grad_(), 3),
        ((x * 255).byte(), 3),
        (images(1, 17, 17, 3), 9),
    ]:
        check(median, input, size, border, tolerance=0)
    raises(median, x, 4, border)
    raises(median, x[0], 3, border)
    raises(median, x, 3, "zeros")


@pytest.mark.parametrize("border", BORDERS)
def test_kornias_blurs(border, monkeypatch):
    filters, x = need("kornia").filters, images(2, 3, 17, 4)
    check(filters.gaussian_blur2d, x, (5, 11), (1.0, 2.0), border)
    check(filters.gaussian_blur2d, torch.rand(2, 1, 256, 256), 5, torch.rand(2, 2) + 0.5, border)
    check(filters.gaussian_blur2d, x, 5, images(1, 2), border, served=False)
    check(filters.box_blur, x, (4, 3), border)
    check(
        filters.filter2d_separable, x, torch.randn(1, 2), torch.randn(1, 5), border, False, "valid"
    )
    monkeypatch.setattr("kornia.filters.blur._ONEDNN_LARGE_INPUT", 0)
    check(filters.box_blur, x, (3, 2), border)
    raises(filters.gaussian_blur2d, x, 3, (0.0, 1.0), border)


def test_kornias_augmentation_draws_as_before():
    check(need("kornia").augmentation.RandomGaussianBlur(5, (0.1, 2.0), p=1), images(3, 2, 20, 19))


LOPSIDED = torch.tensor([[1.0, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0]])


@pytest.mark.parametrize("name", ["dilation", "erosion", "top_hat"])
@pytest.mark.parametrize("border", ["geodesic", "constant", "reflect", "replicate", "circular"])
def test_kornias_morphology_picks_the_same_of_tied_pixels(name, border):
    operator = functools.partial(getattr(need("kornia").morphology, name), border_type=border)
    x = with_ties(2, 2, 9, 11).requires_grad_()
    check(operator, x, LOPSIDED, tolerance=0)
    check(operator, x, LOPSIDED, with_ties(3, 4).requires_grad_(), tolerance=0)
    check(operator, with_holes(x.detach()), LOPSIDED.bool(), tolerance=0)


def test_kornias_other_morphology_stays_with_it():
    dilation, x = need("kornia").morphology.dilation, with_ties(1, 2, 9, 11).requires_grad_()
    check(dilation, x, LOPSIDED, engine="shift", served=False)
    check(dilation, x, LOPSIDED, origin=[0, 0], served=False)
    check(dilation, x, LOPSIDED, border_type="constant", border_value=0.5, served=False)
    check(dilation, x, LOPSIDED.double(), served=False)
    check(dilation, x, LOPSIDED * 0, served=False)
    with as_if_on_cuda():
        check(dilation, x.detach(), LOPSIDED * 0)
    raises(dilation, x, torch.ones(19, 3), border_type="reflect")
    raises(dilation, x.byte(), LOPSIDED)


def test_kornias_ssim():
    kornia, (x, y) = need("kornia"), alike(2, 3, 17, 4)
    check_similarity(kornia.metrics.ssim, x, y, 11)
    check_similarity(kornia.metrics.SSIM(3, 2.0, padding="valid"), x.detach(), y.detach())
    check_similarity(kornia.losses.ssim_loss, x, y, 5)
    check_similarity(kornia.metrics.ssim, x / 99, y / 99, 5, 0.01)  # where eps matters
    for arguments in [(y, 4), (y, 3, 1), (y[:1], 3)]:
        raises(kornia.metrics.ssim, x, *arguments)


@pytest.mark.parametrize("shape", [(2, 2, 30), (1, 2, 17, 17), (1, 1, 17, 17, 3)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_monais_correlation(shape, reduction):
    loss = functools.partial(
        need("monai.losses").LocalNormalizedCrossCorrelationLoss, len(shape) - 2
    )
    x, y = alike(*shape)
    check_similarity(loss(9, reduction=reduction), x, y)
    check(loss(5, "gaussian", reduction), x, y, served=False)
    check(loss(5, reduction=reduction, smooth_nr=1e-3), x, y, served=False)
    raises(loss(), x[0], y[0])


@pytest.mark.parametrize("shape", [(2, 3, 17, 17), (1, 2, 6, 7, 8)])
def test_monais_skeleton_shares_the_gradient_among_ties(shape):
    cldice, x, mask = need("monai.losses.cldice"), with_ties(*shape), with_ties(*shape, levels=2)
    check(cldice.soft_skel, x.requires_grad_(), 3)
    check(cldice.soft_skel, with_holes(x.detach() * 5 - 2), 2)
    check(
        cldice.SoftclDiceLoss(include_background=False), x, mask * 255
    )  # poolgrad's refuses this.
    check(cldice.SoftDiceclDiceLoss(softmax=True), x, mask)
    raises(cldice.soft_skel, x[0, 0], 1)


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
@pytest.mark.parametrize("shape", [(2, 2, 14, 17), (1, 1, 12, 13, 14)])
def test_monais_ssim(shape, kernel):
    monai, rank, (x, y) = need("monai"), len(shape) - 2, alike(*shape)
    window = {"kernel_type": kernel, "kernel_sigma": [1.0, 2.0, 0.7][:rank]}
    check_similarity(monai.losses.SSIMLoss(rank, 2.0, win_size=[3, 7, 5][:rank], **window), x, y)
    scales = {"kernel_size": 3, "weights": (0.4, 0.6), **window}
    check_similarity(monai.metrics.compute_ms_ssim, x, y, rank, **scales)
    check(monai.losses.SSIMLoss(rank, win_size=4, **window), x, y, served=False)
    raises(monai.losses.SSIMLoss(rank, win_size=19, **window), x, y)


@pytest.mark.parametrize("shape", [(3, 2, 17, 18), (3, 1, 6, 7, 8)])
def test_monais_hausdorff_loss(shape):
    monai, x, mask = need("monai"), torch.rand(shape), with_ties(*shape, levels=2)
    mask[0], mask[1, 0] = 0, 1
    loss = monai.losses.HausdorffDTLoss(include_background=True, reduction="none")
    check(loss, x.requires_grad_(), mask)
    check(monai.losses.LogHausdorffDTLoss(), *[monai.data.MetaTensor(t) for t in (x, mask)])
    for dtype in (torch.float32, torch.bfloat16):
        check(loss.distance_field, x[:, :1].to(dtype), tolerance=0)
    check(loss.distance_field, mask.double(), served=False)


def test_monais_metadata_is_passed_on():
    monai, plain = need("monai"), alike(2, 1, 17, 17)
    x, y = [monai.data.MetaTensor(t.detach(), meta={"name": i}) for i, t in enumerate(plain)]
    x.is_batch = True
    lncc = monai.losses.LocalNormalizedCrossCorrelationLoss(2)
    for loss in (lncc, monai.losses.SoftclDiceLoss(), monai.losses.SSIMLoss(2)):
        for pair in [(x.requires_grad_(), y), (x, plain[1])]:
            check_similarity(loss, *pair)
            with poolgrad.install(libraries=True):
                got = loss(*pair)
            assert repr(vars(got)) == repr(vars(loss(*pair)))


@pytest.mark.parametrize("shape", [(2, 3, 33, 38), (1, 2, 7, 33, 33)])
@pytest.mark.parametrize("size_average", [False, True])
def test_pytorch_msssim(shape, size_average):
    library, (x, y) = need("pytorch_msssim"), alike(*shape)
    options = {"data_range": 1, "size_average": size_average, "win_size": 3}
    module = {"channel": shape[1], "spatial_dims": len(shape) - 2, "win_sigma": 0.8, **options}
    check_similarity(library.ssim, x, y, K=(0.02, 0.1), **options)
    mixed = torch.cat([y[:, :1], 1 - y[:, 1:]], 1).detach()
    check_similarity(library.SSIM(nonnegative_ssim=True, **module), x, mixed)
    check_similarity(library.MS_SSIM(weights=[0.3, 0.7], **module), x, y)
    (check_similarity if len(shape) == 4 else raises)(library.ms_ssim, x, y, **options)


def test_pytorch_msssims_other_calls_stay_with_it():
    library, (x, y) = need("pytorch_msssim"), alike(1, 2, 17, 17)
    triangle = torch.tensor([1.0, 2, 3, 2, 1]).repeat(2, 1, 1, 1) / 9
    check(library.ssim, x, y, win=triangle, served=False)
    check(library.ssim, x[..., :5], y[..., :5], served=False)  # with a warning
    raises(library.ssim, x, y, win_size=4)
    raises(library.SSIM(channel=3), x, y)
    raises(library.ms_ssim, x, y, win_size=3, weights=[1.0])


@pytest.mark.parametrize("data_range", [None, 2.0, (0.1, 0.8)])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 24, 27), {}),
        ((2, 1, 19, 17), {"gaussian_kernel": False, "kernel_size": (3, 5)}),
        ((1, 2, 12, 13, 14), {"sigma": (0.3, 1.0, 0.6), "kernel_size": 5}),
    ],
)
def test_torchmetrics(shape, window, data_range):
    library, (x, y) = need("torchmetrics.functional.image"), alike(*shape)
    options = {"data_range": data_range, "reduction": "none", **window}
    for more in [{}, {"return_full_image": True}, {"return_contrast_sensitivity": True}]:
        check_similarity(library.structural_similarity_index_measure, x, y, **options, **more)
    for normalize in ("relu", "simple"):
        scales = {"betas": (0.4, 0.6), "normalize": normalize, **options}
        check_similarity(library.multiscale_structural_similarity_index_measure, x, y, **scales)


def test_torchmetrics_metric_and_its_other_calls():
    library, (x, y) = need("torchmetrics"), alike(1, 1, 17, 17)
    ssim = library.functional.image.structural_similarity_index_measure
    check_similarity(lambda x, y: library.image.StructuralSimilarityIndexMeasure()(x, y), x, y)

    def overwriting(x, y):
        y = y.detach().clone()
        return ssim(x, y, data_range=1.0), y.neg_()

    check_similarity(overwriting, x, y)
    check(ssim, x.detach() * 0, y.detach() * 0, served=False)
    raises(ssim, x[..., :5], y[..., :5])
    raises(ssim, x, y, kernel_size=4)
    multiscale = library.functional.image.multiscale_structural_similarity_index_measure
    raises(multiscale, x, y, data_range=1.0, kernel_size=5, betas=(0.5, 0.3, 0.2), sigma=0.3)
