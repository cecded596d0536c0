"""Blurs and similarities of real photographs, against the packages whose numbers people publish."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from families.weighted import helpers as exact
from support import assert_near, run

import poolgrad.functional as P
from poolgrad import losses

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def photographs():
    """Two crops with odd sides, and the same after JPEG compression and a step to one side."""
    data, cv2 = pytest.importorskip("skimage.data"), pytest.importorskip("cv2")
    originals = [data.astronaut()[40:219, 130:331], data.coffee()[100:279, 200:401]]
    encoded = [cv2.imencode(".jpg", x, [cv2.IMWRITE_JPEG_QUALITY, 15])[1] for x in originals]
    decoded = [cv2.imdecode(x, cv2.IMREAD_COLOR) for x in encoded]
    x, y = [torch.stack([torch.tensor(x) for x in xs]).movedim(3, 1) for xs in (decoded, originals)]
    return (x.roll(1, 3) / 255).contiguous(), (y / 255).contiguous()


def assert_agree(ours, theirs):
    torch.testing.assert_close(ours.double(), torch.as_tensor(theirs).double(), rtol=0, atol=1e-5)


def assert_agree_with_gradients(ours, theirs, images):
    """The peer's own gradients are too rough in float32."""
    assert_agree(ours(*images), theirs(*images))
    narrow, wide = [
        [x.to(t, copy=True).requires_grad_() for x in images] for t in (torch.float, torch.double)
    ]
    expected = torch.autograd.grad(theirs(*wide).sum(), wide)
    for gradient, answer in zip(
        torch.autograd.grad(ours(*narrow).sum(), narrow), expected, strict=True
    ):
        assert (gradient - answer).abs().max() < 5e-4 * answer.abs().max()


def volumes(photographs):
    return [x[:1, :2, :40, :52].unfold(2, 27, 1) for x in photographs]


@pytest.mark.parametrize("name", ["ssim", "ms_ssim"])
def test_the_defaults_are_pytorch_msssims(photographs, name):
    ours, theirs = getattr(losses, name), getattr(pytest.importorskip("pytorch_msssim"), name)
    assert_agree_with_gradients(
        ours, lambda x, y: theirs(x, y, 1.0), [x[:1, :1] for x in photographs]
    )
    x, y = [(255 * x).round() for x in photographs]
    expected = theirs(x, y, 255, size_average=False)
    assert_agree(ours(x.byte(), y.byte(), reduction="sample"), expected)
    options = {"win_size": 7, "win_sigma": 1.0, "K": (0.02, 0.05)}
    assert_agree(ours(x, y, 255, 7, 1.0, k1=0.02, k2=0.05), theirs(x, y, 255, **options))


def test_volumes_are_pytorch_msssims(photographs):
    x, y = volumes(photographs)
    # Its own float32 weights do not add up to 1, which over three axes puts it 1e-5 out.
    window = exact.gaussian(11, 1.5).expand(2, 1, 1, 1, 11)
    expected = pytest.importorskip("pytorch_msssim").ssim(x.double(), y.double(), 1.0, win=window)
    assert_agree(losses.ssim(x, y), expected)


def test_the_module_is_monais(photographs):
    peer = pytest.importorskip("monai.losses").SSIMLoss(2)
    assert_agree(losses.SSIMLoss()(*photographs), peer(*photographs))


def test_reflected_padding_gives_torchmetrics(photographs):
    peer, (x, y) = pytest.importorskip("torchmetrics.functional.image"), photographs
    options = {"padding": "same", "padding_mode": "reflect"}
    expected = peer.structural_similarity_index_measure(x, y, data_range=1.0)
    assert_agree(losses.ssim(x, y, **options), expected)
    expected = peer.multiscale_structural_similarity_index_measure(x, y, data_range=1.0)
    assert_agree(losses.ms_ssim(x, y, **options, convention="torchmetrics"), expected)


def test_reflected_padding_gives_kornias(photographs):
    kornia, (x, y) = pytest.importorskip("kornia"), photographs
    options = {"padding": "same", "padding_mode": "reflect"}
    assert_agree(losses.ssim(x, y, **options), kornia.metrics.ssim(x, y, 11).mean())
    assert_agree(losses.SSIMLoss(**options)(x, y) / 2, kornia.losses.ssim_loss(x, y, 11))
    assert_near(
        P.gaussian_blur(x, (5, 9), (1.0, 2.0)),
        kornia.filters.gaussian_blur2d(x, (5, 9), (1.0, 2.0)),
    )
    down, across = torch.tensor([1.0, 2.0, 1.0]), torch.tensor([-1.0, 0.0, 1.0])
    expected = kornia.filters.filter2d_separable(x, across[None], down[None])
    assert_near(
        P.weighted_pool(x, (down, across), padding="same", padding_mode="reflect"), expected
    )


def test_zero_padding_gives_the_loss_of_gaussian_splatting(photographs):
    """Fused-ssim needs a GPU. It stands in for this definition."""
    expected = exact.ssim(
        *[x[:1, :1] for x in photographs], [exact.gaussian(11, 1.5)] * 2, [(5, 5)] * 2
    )
    assert_agree(losses.ssim(*[x[:1, :1] for x in photographs], padding="same"), expected.mean())


def test_both_of_scikit_images_windows(photographs):
    peer = pytest.importorskip("skimage.metrics").structural_similarity
    x, y = [x[:1] for x in photographs]
    arrays, options = (x[0].numpy(), y[0].numpy()), {"data_range": 1.0, "channel_axis": 0}
    assert_agree(losses.ssim(x, y, 1.0, 7, None, correction=1), peer(*arrays, **options))
    expected = peer(*arrays, **options, gaussian_weights=True, use_sample_covariance=False)
    assert_agree(losses.ssim(x, y), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_lncc_is_minus_monais_loss(photographs, rank):
    peer = pytest.importorskip("monai.losses").LocalNormalizedCrossCorrelationLoss(rank, 9)
    images = {
        1: [x[1, :, 20:30] for x in photographs],
        2: [x[1:, :1] for x in photographs],
        3: volumes(photographs),
    }[rank]
    # In float32, MONAI's own rounding is more than is allowed here.
    options = {"padding_mode": "zeros", "spatial_dims": rank}
    ours = partial(losses.lncc, **options)
    assert_agree_with_gradients(ours, lambda x, y: -peer(x.double(), y.double()), images)
    assert_agree(losses.LNCCLoss(**options)(*images), 1 + peer(*[x.double() for x in images]))


def test_the_blur_is_torchvisions(photographs):
    peer, x = (
        pytest.importorskip("torchvision.transforms.v2.functional").gaussian_blur,
        photographs[1][:1],
    )
    assert_near(P.gaussian_blur(x, 23), peer(x, [23, 23]))
    assert_near(P.gaussian_blur(x, (5, 9), (1.0, 2.5)), peer(x, [9, 5], [2.5, 1.0]))
    for dtype in (torch.uint8, torch.int16):
        whole = (255 * x).round().to(dtype)
        ours, theirs = P.gaussian_blur(whole, 7, 1.3), peer(whole, [7, 7], [1.3, 1.3])
        assert ours.dtype == dtype
        assert (ours.int() - theirs.int()).abs().max() <= 1
        assert (ours != theirs).float().mean() < 1e-4  # sums within rounding of a half


def test_the_blur_is_opencvs_and_scipys(photographs):
    cv2, ndimage = pytest.importorskip("cv2"), pytest.importorskip("scipy.ndimage")
    plane, volume = photographs[1][0, 0], volumes(photographs)[1][0, 0]
    assert_agree(P.gaussian_blur(plane, 9, 2.0), cv2.GaussianBlur(plane.numpy(), (9, 9), 2.0))
    strip = plane[:3, :40].contiguous()
    assert_agree(P.gaussian_blur(strip, 7, 2.0), cv2.GaussianBlur(strip.numpy(), (7, 7), 2.0))
    expected = ndimage.gaussian_filter(strip.numpy(), 5.0, mode="mirror", radius=15)
    assert_agree(P.gaussian_blur(strip, 31, 5.0), expected)
    expected = ndimage.gaussian_filter(volume.numpy(), 2.0, mode="nearest", radius=8)
    assert_agree(P.gaussian_blur(volume, (17, 17, 17), 2.0, "replicate"), expected)


def test_a_weighted_pool_is_a_depthwise_convolution(photographs):
    x, down, across = photographs[0], torch.randn(4), torch.randn(3)
    expected = F.conv2d(x, down.outer(across).expand(3, 1, 4, 3), None, 2, 1, (1, 2), 3)
    assert_near(P.weighted_pool(x, (down, across), 2, 1, (1, 2)), expected)


def test_the_example_finds_the_displacement(tmp_path):
    pytest.importorskip("skimage")
    example, picture = Path(__file__).parents[3] / "examples/registration.py", tmp_path / "r.png"
    output = run(example, "--size=128", "--steps=25", f"--output={picture}")
    before, after = map(float, re.findall(r"median error: (\S+)", output))
    assert after < 0.4 < 2 < before
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_sigma_for_each_sample_is_kornias(real_device, format, rows):
    kornia = pytest.importorskip("kornia")
    x = torch.rand(3, 2, 9, 12, device=real_device).contiguous(memory_format=format)
    both = (x.requires_grad_(), torch.rand(rows, 2, device=real_device).add(0.3).requires_grad_())
    ours, theirs = [
        f(x, (3, 7), both[1]) for f in (P.gaussian_blur, kornia.filters.gaussian_blur2d)
    ]
    assert ours.is_contiguous(memory_format=format)
    results = [(y, *torch.autograd.grad(y.square().sum(), both)) for y in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["reflect", None])
def test_an_exported_sigma_for_each_sample_takes_any_batch(mode):
    class Blur(torch.nn.Module):
        def forward(self, x, sigma):
            return P.gaussian_blur(x, 5, sigma, mode)

    x, sigma, batch = torch.rand(5, 2, 8, 9), torch.rand(5, 2) + 0.3, {0: torch.export.Dim("batch")}
    program = torch.export.export(Blur(), (x[:3], sigma[:3]), dynamic_shapes=(batch, batch))
    each = [P.gaussian_blur(x[i], (5, 5), sigma[i], mode) for i in range(5)]
    torch.testing.assert_close(program.module()(x, sigma), torch.stack(each))


def test_a_sigma_for_each_sample_must_fit():
    x, sigma = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8), torch.tensor([[1.0, 1], [2, 2]])
    assert torch.equal(P.gaussian_blur(x, 5, sigma)[1], P.gaussian_blur(x[1], 5, 2.0))
    for given in (sigma.tolist(), sigma.numpy()):
        assert torch.equal(P.gaussian_blur(x, 5, given), P.gaussian_blur(x, 5, sigma))
    assert P.gaussian_blur(x[:0], 5, sigma[:0]).shape == (0, 3, 8, 8)
    for wrong, words in [
        (sigma.repeat(2, 1), "got 4 rows for input of shape"),
        (sigma[:, :1], r"of shape \(N, 2\) or \(1, 2\)"),
        ([[1, 2], [3]], "equal rows of numbers"),
        (sigma - 1, "sigma must be positive and finite; got 0.0"),
    ]:
        with pytest.raises(ValueError, match=words):
            P.gaussian_blur(x, 5, wrong)
