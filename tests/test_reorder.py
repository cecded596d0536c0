"""convert(reorder_relu=True) pools first where that is provably the same, and nowhere else."""

import copy

import pytest
import torch
from support import saved_bytes
from torch import nn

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


# Each model, and how many of its ReLUs move.
MODELS = {
    "sequential": (lambda: nn.Sequential(block(), block()), 2),
    "traced": (lambda: Net(plain), 1),
    "residual": (lambda: Net(residual), 1),
    "joined": (lambda: Net(lambda m, x: m.pool(torch.cat([m.relu(m.conv(x)), m.other(x)], 1))), 2),
    "called twice": (lambda: Net(lambda m, x: plain(m, plain(m, x))), 1),
    "untraceable parent": (Branching, 1),
    "parent reaches in": (Tapping, 0),
    "joined with raw values": (lambda: Net(lambda m, x: m.pool(torch.cat([m.other(x), x]))), 0),
    "skip connection": (lambda: Net(skip), 0),
    "skip in training only": (lambda: Net(skip_in_training).eval(), 0),
    "optional output": (lambda: Optional(None), 0),
    "stored": (lambda: Net(stores), 0),
    "relu used again": (lambda: Net(lambda m, x: m.relu(m.side(plain(m, x)))), 0),
    "pool used again": (lambda: Net(lambda m, x: m.pool(m.side(plain(m, x)))), 0),
    "shared relu": (shared_relu, 0),
    "input of in-place relu is read": (lambda: Net(reads_overwritten), 0),
    "in-place relu on the argument": (lambda: block()[1:], 0),
    "result is overwritten": (lambda: Net(overwrites_result), 0),
    "in-place dropout follows": (lambda: block().append(nn.Dropout(0, inplace=True)), 0),
    "indices": (lambda: Net(plain, pool=nn.MaxPool2d(2, return_indices=True)), 0),
    "empty windows": (lambda: Net(plain, pool=poolgrad.MaxPool2d(2, 2, ((2, 2),))), 0),
    "average": (lambda: Net(plain, pool=nn.AvgPool2d((1, 2))), 0),
    "hook on the pool": (lambda: hooked("pool"), 0),
    "hook on the relu": (lambda: hooked("relu"), 0),
}


def step(model, x):
    x = x.clone().requires_grad_()
    outputs = model(x * 1)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(y.double().clamp(min=-9).add(1).square().sum() for y in outputs)
    return outputs, torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)


@pytest.mark.parametrize(("make", "moves"), MODELS.values(), ids=MODELS)
def test_only_provable_moves_are_made(make, moves):
    original = make()
    model = poolgrad.convert(copy.deepcopy(original), reorder_relu=True)
    assert repr(model).count("DeferredReLU") == moves
    assert type(model) is type(original)
    assert vars(model).keys() == vars(original).keys()
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(step(model, x), step(original, x), rtol=0, atol=0)
    assert repr(poolgrad.revert(model)) == repr(original)
    torch.testing.assert_close(step(model, x), step(original, x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("library", "name", "share"),
    [
        ("torchvision", "vgg16", 0.45),
        ("torchvision", "squeezenet1_1", 0.40),
        ("torchvision", "resnet18", 0.19),
        ("timm", "resnet18", 0.19),
    ],
)
def test_real_models_save_less(library, name, share):
    package = pytest.importorskip(library)
    model = package.create_model(name) if library == "timm" else package.models.get_model(name)
    x, keys = torch.randn(1, 3, 224, 224), list(model.state_dict())
    before = saved_bytes(lambda: model(x), but=model.parameters())
    poolgrad.convert(model, reorder_relu=True)
    assert saved_bytes(lambda: model(x), but=model.parameters()) <= (1 - share) * before
    assert list(model.state_dict()) == keys
