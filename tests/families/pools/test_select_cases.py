"""Max pooling on cases worked out on paper, among them those that torch gets wrong or refuses."""

import math

import pytest
import torch
from support import channels_last

import poolgrad.functional as P

pytestmark = [pytest.mark.core, pytest.mark.kernels]

INF, NAN = math.inf, math.nan


@pytest.fixture
def tensor(device):
    def make(values, dtype=torch.float32):
        x = torch.as_tensor(values, dtype=dtype).to(device)
        return x[None, None].requires_grad_(dtype.is_floating_point)

    return make


def gradient(y, x, grad=None):
    grad = torch.ones_like(y) if grad is None else torch.tensor(grad).to(y).expand_as(y)
    return torch.autograd.grad(y, x, grad)[0]


def test_border_windows_are_clipped_and_never_shifted(tensor):
    x = tensor(torch.arange(1, 17).view(4, 4))
    y = P.max_pool2d(x, 3, 2, 1)
    assert y[0, 0].tolist() == [[6, 8], [14, 16]]
    assert torch.equal(gradient(y, x), torch.isin(x, y).float())


def test_overlapping_windows_add_up(tensor):
    x = tensor([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
    assert torch.equal(gradient(P.max_pool2d(x, 3, 1, 1), x), 9 * x)


def test_ceil_mode_drops_a_window_that_starts_past_the_input(tensor):
    assert P.max_pool2d(tensor(torch.zeros(6, 7)), 1, 2, ceil_mode=True).shape == (1, 1, 3, 4)


def test_dilated_windows_skip_inputs(tensor):
    x = tensor([0, 1, 2, 3, 4])
    assert gradient(P.max_pool1d(x, 2, 1, 0, 2), x).flatten().tolist() == [0, 0, 1, 1, 1]


def test_the_hessian_is_the_winners_alone(tensor):
    x = tensor([[0, 1], [2, 3]])
    _, product = torch.autograd.functional.hvp(
        lambda x: P.max_pool2d(x, 2).pow(3).sum(), x, torch.ones_like(x)
    )
    assert product[0, 0].tolist() == [[0, 0], [0, 18]]


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("same", [3, 4]), ("SAME_UPPER", [3, 4]), ("Same_Lower", [2, 4]), ("VALID", [3])],
)
def test_same_padding_puts_the_extra_cell_last(tensor, padding, expected):
    assert P.max_pool1d(tensor([1, 2, 3, 4]), 3, 2, padding).flatten().tolist() == expected


@pytest.mark.parametrize("sign", [1, -1], ids=["max", "min"])
@pytest.mark.parametrize(
    ("values", "index"),
    [([1, 2, 2], 1), ([NAN, 9, NAN], 2), ([NAN, INF, 1], 0), ([-0.0, 0.0, -1], 0), ([-INF] * 3, 0)],
)
def test_the_first_extreme_wins_and_the_last_nan(tensor, sign, values, index):
    function = P.max_pool1d if sign == 1 else P.min_pool1d
    assert function(sign * tensor(values), 5, 5, 1, return_indices=True)[1].item() == index


@pytest.mark.parametrize("value", [INF, NAN])
def test_losers_get_exactly_zero_from_an_infinite_gradient(tensor, value):
    x = tensor([1, 3, 2])
    assert gradient(P.max_pool1d(x, 3), x, value)[0, 0, ::2].tolist() == [0, 0]


def test_a_window_with_no_tap_gives_the_identity_and_no_gradient(device):
    x = torch.ones(1, 3, 1, device=device, requires_grad=True)
    y, indices = P.max_pool1d(x, 2, 1, 1, 2, return_indices=True)
    assert y.flatten().tolist() == [-INF] * 3
    assert indices.flatten().tolist() == [-1] * 3
    assert gradient(y, x, [[1.0], [2.0], [0.0]]).flatten().tolist() == [0, 0, 0]
    assert P.min_pool1d(x.detach().to(torch.int8), 2, 1, 1, 2).flatten().tolist() == [127] * 3


def test_minus_infinity_keeps_its_gradient_in_3d_channels_last(device):
    x = torch.tensor([1, -INF], device=device).expand(1, 2, 2).reshape(1, 2, 2, 1, 1)
    x = channels_last(x, 3).requires_grad_()
    assert gradient(P.max_pool3d(x, 1), x).flatten().tolist() == [1, 1, 1, 1]


def test_halves_accumulate_in_float32(tensor):
    peak = torch.zeros(65, 65)
    peak[32, 32] = 1
    x = tensor(peak, torch.bfloat16)
    assert gradient(P.max_pool2d(x, 65, 1, 32), x)[0, 0, 32, 32].item() == 4224  # 4225, rounded


def test_padding_may_be_half_the_dilated_window(tensor):
    y = P.max_pool2d(tensor(torch.arange(25).view(5, 5)), 3, 1, 2, 2)
    assert y.shape == (1, 1, 5, 5)
    assert y[0, 0, 0].tolist() == [12, 13, 14, 13, 14]


def test_types_and_layouts_that_torch_refuses_work(device):
    def expected(x, rank):
        pool = getattr(torch.nn.functional, f"max_pool{rank}d")
        return pool(x.float().contiguous(), 2).to(x.dtype)

    image = channels_last(torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8), 2).to(device)
    signal = torch.randint(-99, 99, (2, 3, 9), device=device)
    volume = torch.randn(4, 6, 6, 3, device=device).permute(3, 0, 1, 2)
    assert torch.equal(P.max_pool2d(image, 2), expected(image, 2))
    assert torch.equal(P.max_pool1d(signal, 2), expected(signal, 1))
    assert torch.equal(P.max_pool3d(volume, 2), expected(volume, 3))


def test_changing_the_results_in_place_leaves_the_gradient_right(tensor):
    x = tensor([1, 3, 4, 2])
    y, indices = P.max_pool1d(x, 2, return_indices=True)
    indices.zero_()
    assert gradient(y.mul_(2), x).flatten().tolist() == [0, 2, 2, 0]
