"""Writes the files of the first release: converted models, and the pools. See `stored.py`."""

from pathlib import Path

import torch
from stored import PACKAGES, step, without_paths, write_signatures
from torch import nn

import poolgrad


def network():
    return nn.Sequential(
        nn.Conv2d(2, 3, 3),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(3, 3, 1),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.LPPool2d(2, 2, 1),
        nn.AdaptiveMaxPool2d(3),
        nn.AdaptiveAvgPool2d(2),
    )


def timm_layers():
    from timm.layers import AvgPool2dSame, BlurPool2d
    from timm.layers.pool2d_same import MaxPool2dSame

    return nn.Sequential(MaxPool2dSame(3, 2), BlurPool2d(2), AvgPool2dSame(2, 2))


def own_layers():
    return nn.Sequential(
        poolgrad.MinPool2d(2, 1, "same"),
        poolgrad.SumPool2d(2, 1, ((0, 1), (1, 0)), dilation=2),
        poolgrad.BlurPool2d(),
        poolgrad.FractionalMaxPool2d(2, 4, _random_samples=torch.rand(2, 2, 2)),
    )


class Unpooling(nn.Module):
    def forward(self, x):
        values, indices = poolgrad.functional.max_pool2d(x, 2, return_indices=True)
        unpooled = poolgrad.functional.max_unpool2d(values, indices, 2)
        return poolgrad.functional.gather_indices(unpooled + x, indices)


def exported(model, x):
    sizes = [{0: torch.export.Dim("batch")}]
    return without_paths(torch.export.export(model, (x,), dynamic_shapes=sizes))


def main(folder):
    folder.mkdir()
    torch.manual_seed(0)
    x = torch.randn(2, 2, 12, 12)
    models = {
        "converted.pt": poolgrad.convert(network()),
        "reordered.pt": poolgrad.convert(network(), reorder_relu=True),
        "timm.pt": poolgrad.convert(timm_layers()),
        "layers.pt": own_layers(),
        "fx.pt": torch.fx.symbolic_trace(poolgrad.convert(network(), reorder_relu=True)),
    }
    for name, model in models.items():
        torch.save(model, folder / name)
    programs = {
        "reordered.pt2": poolgrad.convert(network(), reorder_relu=True),
        "unpooling.pt2": Unpooling(),
    }
    for name, model in programs.items():
        torch.export.save(exported(model, x), folder / name)
    results = {name: step(model, x) for name, model in (models | programs).items()}
    torch.save({"input": x, **results}, folder / "results.pt")
    write_signatures(folder, PACKAGES[:3])


if __name__ == "__main__":
    main(Path(__file__).with_name("b70cb26"))
