"""convert(reorder_relu=True) saves bits in place of a ReLU's output, and changes no result."""

import copy
import re
from pathlib import Path

import pytest
import torch
from support import FLOATS, assert_same_bits, awkward, saved_bytes
from support.routes import ops_run
from torch import nn
from torch.autograd import forward_ad

import poolgrad


class Net(nn.Module):
    def __init__(self, body, **modules):
        super().__init__()
        self.body = body
        self.conv, self.side = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        self.relu, self.other, self.pool = nn.ReLU(inplace=True), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.body(self, x)


def block():
    return nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU(inplace=True), nn.MaxPool2d(2))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = block()

    def forward(self, x):
        return self.features(x) if x.sum() != 0 else x


class Tapping(Branching):
    def forward(self, x):
        return self.features[:2](x) if x.sum() != 0 else x


class Optional(Net):
    def forward(self, x, features=True):
        y = self.relu(self.conv(x))
        return (self.pool(y), y) if features is True else self.pool(y)


def plain(m, x):
    return m.pool(m.relu(m.conv(x)))


def residual(m, x):
    y = m.conv(x)
    y += x
    return m.pool(m.relu(y))


def skip(m, x):
    y = m.relu(m.conv(x))
    return m.pool(y), y


def skip_in_training(m, x):
    return skip(m, x) if m.training else plain(m, x)


def stores(m, x):
    m.kept = [m.relu(m.conv(x))]
    return m.pool(m.kept[0])


def reads_overwritten(m, x):
    y = m.conv(x)
    return m.pool(m.relu(y)), y


def overwrites_result(m, x):
    y = plain(m, x).flatten(1)
    y *= 2
    return y


def hooked(name):
    model = Net(plain)
    model.get_submodule(name).register_forward_pre_hook(lambda _, inputs: (inputs[0] - 0.1,))
    return model


def shared_relu():
    relu = nn.ReLU()
    return nn.Sequential(nn.Conv2d(3, 3, 1), relu, nn.MaxPool2d(2), nn.Conv2d(3, 3, 1), relu)


def overwrites_input(m, x):
    y = x * 2
    a = m.other(y)
    y += x
    return m.pool(a)


class Skipping(Net):
    def forward(self, x, skip):
        a = self.other(x)
        if torch.is_tensor(skip):  # It is false of fx's proxies.
            a = a + skip
        return self.pool(a)


# Each model, and how many of its ReLUs save bits.
MODELS = {
    "sequential": (lambda: nn.Sequential(block(), block()), 2),
    "traced": (lambda: Net(plain), 1),
    "residual": (lambda: Net(residual), 1),
    "joined": (lambda: Net(lambda m, x: m.pool(torch.cat([m.relu(m.conv(x)), m.other(x)], 1))), 2),
    "called twice": (lambda: Net(lambda m, x: plain(m, plain(m, x))), 1),
    "untraceable parent": (Branching, 1),
    "parent reaches in": (Tapping, 1),
    "joined with raw values": (lambda: Net(lambda m, x: m.pool(torch.cat([m.other(x), x]))), 1),
    "skip connection": (lambda: Net(skip), 0),
    "skip in training only": (lambda: Net(skip_in_training).eval(), 0),
    "optional output": (lambda: Optional(None), 0),
    "stored": (lambda: Net(stores), 1),
    "relu used again": (lambda: Net(lambda m, x: m.relu(m.side(plain(m, x)))), 1),
    "pool used again": (lambda: Net(lambda m, x: m.pool(m.side(plain(m, x)))), 1),
    "shared relu": (shared_relu, 2),
    "input of in-place relu is read": (lambda: Net(reads_overwritten), 1),
    "input is overwritten": (lambda: Net(overwrites_input), 1),
    "in-place relu on the argument": (lambda: block()[1:], 1),
    "result is overwritten": (lambda: Net(overwrites_result), 1),
    "in-place dropout follows": (lambda: block().append(nn.Dropout(0, inplace=True)), 1),
    "indices": (lambda: Net(plain, pool=nn.MaxPool2d(2, return_indices=True)), 1),
    "empty windows": (lambda: Net(plain, pool=poolgrad.MaxPool2d(2, 2, ((2, 2),))), 1),
    "average": (lambda: Net(plain, pool=nn.AvgPool2d((1, 2))), 0),
    "hook on the pool": (lambda: hooked("pool"), 1),
    "hook on the relu": (lambda: hooked("relu"), 1),
}


def step(model, x):
    x = x.clone().requires_grad_()
    outputs = model(x * 1)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(y.double().clamp(min=-9).add(1).square().sum() for y in outputs)
    return outputs, torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)


@pytest.mark.parametrize(("make", "count"), MODELS.values(), ids=MODELS)
def test_results_are_the_same_whichever_relus_are_picked(make, count):
    original = make()
    model = poolgrad.convert(copy.deepcopy(original), reorder_relu=True)
    assert repr(model).count("saves bits") == count
    assert type(model) is type(original)
    assert vars(model).keys() == vars(original).keys()
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(step(model, x), step(original, x), rtol=0, atol=0)
    assert repr(poolgrad.revert(model)) == repr(original)
    torch.testing.assert_close(step(model, x), step(original, x), rtol=0, atol=0)


def reordered(model):
    model = poolgrad.convert(model, reorder_relu=True)
    assert "saves bits" in repr(model)
    return model


@pytest.mark.core
def test_no_result_rests_on_the_trace():
    pool = nn.MaxPool1d(2)
    assert reordered(Net(overwrites_input, pool=pool))(torch.tensor([[1.0, 2]])) == 4
    x = torch.tensor([[-1.0, -2]], requires_grad=True)
    assert reordered(Skipping(None, pool=pool))(x, torch.ones(1)) == 1


@pytest.mark.parametrize("source", ["converted", "old pickle"])
def test_later_hooks_slices_and_writes_are_right(source):
    if source == "converted":
        model, x = reordered(block()), torch.randn(2, 3, 8, 8)
    else:
        file = Path(__file__).parents[1] / "compat/b70cb26/reordered.pt"
        model, x = torch.load(file, weights_only=False)[:3], torch.randn(2, 2, 8, 8)
    original = nn.Sequential(model[0], nn.ReLU(), poolgrad.revert(model[2]))
    assert saved_bytes(lambda: model(x)) < saved_bytes(lambda: original(x))

    def halved(network):
        out = network(x)
        out /= 2
        return out, torch.autograd.grad(out.square().sum(), model[0].weight)

    torch.testing.assert_close(halved(model), halved(original), rtol=0, atol=0)
    assert torch.equal(model[:2](x), original[:2](x))
    assert torch.equal(model[2:](x - 9), original[2:](x - 9))
    for network in (model, original):
        network[1].register_forward_hook(lambda _, __, output: 0.5 - output)
    torch.testing.assert_close(halved(model), halved(original), rtol=0, atol=0)


def relu(inplace=False):
    return reordered(nn.Sequential(nn.ReLU(inplace), nn.MaxPool2d(2)))[0]


@pytest.mark.core
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("inplace", [False, True])
def test_the_relu_has_torchs_bits_and_saves_one_per_element(real_device, dtype, inplace):
    ours = relu(inplace)
    for seed, shape in enumerate(
        [(), (3,), (2, 5, 7), (2, 8, 3, 4), (3, 1, 9), (0, 2), (999,)] * 2
    ):
        x = awkward(shape, dtype, seed).to(real_device)
        x = (x.permute(list(range(x.dim()))[::-1]) if seed >= 7 else x).requires_grad_()
        grad = awkward(x.shape, dtype, 2).to(real_device)
        y, expected = ours(x.clone()), nn.ReLU(inplace)(x.clone())
        assert_same_bits(y, x.cpu().relu())  # On a GPU, only some releases of torch keep a -0.
        assert y.stride() == expected.stride()
        assert_same_bits(*[torch.autograd.grad(t, x, grad)[0] for t in (y, expected)])
        assert saved_bytes(lambda x=x: ours(x.clone())) == -(-x.numel() // 8)


LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "gaps": lambda x: x.repeat(1, 1, 1, 2)[..., ::2],
    "gaps of its own": lambda x: x.new_empty_strided(x.shape, (400, 80, 1, 8)).copy_(x),
    "offset": lambda x: torch.cat([x.new_ones(1), x.flatten()])[1:].view(x.shape),
    "expanded": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_input_and_the_gradient_may_have_any_strides(real_device, name, inplace):
    x, grad = torch.randn(2, 3, 5, 7, 9, device=real_device)
    x.requires_grad_()

    def results(layer):
        input = LAYOUTS[name](x * 1)
        y = layer(input)
        grads = [torch.autograd.grad(y, x, lay(grad), True)[0] for lay in LAYOUTS.values()]
        return input, y, grads

    inplace = inplace and name != "expanded"  # Torch refuses that.
    expected = results(nn.ReLU(inplace))
    torch.testing.assert_close(results(relu(inplace)), expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("inplace", [False, True])
def test_each_direction_is_one_native_pass(real_device, inplace):
    x = torch.randn(2, 8, 6, 6, device=real_device, requires_grad=True)
    input, layer = x.contiguous(memory_format=torch.channels_last), relu(inplace)
    edge = torch.autograd.graph.get_gradient_edge(input)
    grad = torch.randn_like(input)
    layer(x * 1)  # the first use of a GPU
    ops = ops_run(lambda: torch.autograd.grad(layer(input), edge, grad))
    passes = {
        op: n for op, n in ops.items() if re.match("(aten|poolgrad)::(?!as_strided|empty)", op)
    }
    assert passes == {"poolgrad::relu_pack" + "_in_place" * inplace: 1, "poolgrad::relu_unpack": 1}


def test_an_in_place_relu_is_noticed_by_what_saved_its_input():
    y = torch.randn(5, requires_grad=True).exp()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        relu(inplace=True)(y).sum().backward()


def test_the_relu_leaves_a_leaf_alone():
    x = torch.full((2, 3), -1.0, requires_grad=True)
    for input in (x, x[0]):
        with pytest.raises(RuntimeError, match="leaf Variable"):
            relu(inplace=True)(input)
    assert (x == -1).all()


@pytest.mark.core
def test_the_relu_has_every_derivative():
    x = torch.randn(3, 5, dtype=torch.float64, requires_grad=True)

    def derivatives(relu):
        def f(x):
            return relu(x.sin()).exp().square()

        found, y = [], f(x)
        for _ in range(4):
            (y,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
            found.append(y)
        jacobian = torch.autograd.functional.jacobian(f, x, vectorize=True, create_graph=True)
        y = f(x)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            found.append(forward_ad.unpack_dual(f(dual)).tangent)
            found.append(forward_ad.unpack_dual(torch.autograd.grad(y, x, dual, True, True)[0])[1])
        return [
            *found,
            torch.autograd.grad(jacobian.square().sum(), x),
            torch.func.hessian(f)(x),
            torch.func.vmap(lambda grad: torch.autograd.grad(y, x, grad))(x.expand(2, 3, 5)),
        ]

    torch.testing.assert_close(derivatives(relu()), derivatives(torch.relu))


@pytest.mark.parametrize(
    ("library", "name", "share"),
    [
        ("torchvision", "vgg16", 0.45),
        ("torchvision", "squeezenet1_1", 0.40),
        ("torchvision", "resnet18", 0.19),
        ("timm", "resnet18", 0.19),
    ],
)
@pytest.mark.extended
def test_real_models_save_less(library, name, share):
    package = pytest.importorskip(library)
    model = package.create_model(name) if library == "timm" else package.models.get_model(name)
    x, keys = torch.randn(1, 3, 224, 224), list(model.state_dict())
    before = saved_bytes(lambda: model(x), but=model.parameters())
    poolgrad.convert(model, reorder_relu=True)
    assert saved_bytes(lambda: model(x), but=model.parameters()) <= (1 - share) * before
    assert list(model.state_dict()) == keys
