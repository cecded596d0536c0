"""The real models that the benchmark times and the tests check."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

CLASSES = 150


def _convolution(rank: int, inputs: int, outputs: int) -> nn.Module:
    conv, norm = getattr(nn, f"Conv{rank}d"), getattr(nn, f"BatchNorm{rank}d")
    return nn.Sequential(conv(inputs, outputs, 3, padding=1), norm(outputs), nn.ReLU(inplace=True))


class SegNet(nn.Module):
    """An encoder whose pooling indices tell the decoder where to unpool."""

    def __init__(self, widths: tuple[int, ...] = (3, 32, 64, 128)) -> None:
        super().__init__()
        steps = list(zip(widths, widths[1:], strict=False))  # noqa: RUF007
        self.down = nn.ModuleList(_convolution(2, a, b) for a, b in steps)
        self.up = nn.ModuleList(_convolution(2, b, a) for a, b in reversed(steps))
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        places = []
        for layer in self.down:
            x, indices = self.pool(layer(x))
            places.append(indices)
        for layer in self.up:
            x = layer(self.unpool(x, places.pop()))
        return x


class UNet3d(nn.Module):
    """A volumetric U-Net, with max pooling down and trilinear upsampling."""

    def __init__(self, widths: tuple[int, ...] = (8, 16, 32)) -> None:
        super().__init__()
        steps = list(zip(widths, widths[1:], strict=False))  # noqa: RUF007
        self.first, self.last = _convolution(3, 1, widths[0]), nn.Conv3d(widths[0], 2, 1)
        self.down = nn.ModuleList(_convolution(3, a, b) for a, b in steps)
        self.up = nn.ModuleList(_convolution(3, a + b, a) for a, b in reversed(steps))
        self.pool, self.grow = nn.MaxPool3d(2), nn.Upsample(scale_factor=2, mode="trilinear")

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for layer in self.down:
            skips.append(x)
            x = layer(self.pool(x))
        for layer in self.up:
            x = layer(torch.cat([skips.pop(), self.grow(x)], 1))
        return self.last(x)


class SegFormer(nn.Module):
    """B0. Its scores have a quarter of the image's height and width."""

    def __init__(self) -> None:
        from transformers import SegformerConfig, SegformerForSemanticSegmentation

        super().__init__()
        config = SegformerConfig()
        config.num_labels = CLASSES
        self.model = SegformerForSemanticSegmentation(config)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


class DeepLab(nn.Module):
    """Version 3 on a ResNet-50, without its last resize."""

    def __init__(self) -> None:
        from torchvision.models.segmentation import deeplabv3_resnet50

        super().__init__()
        self.model = deeplabv3_resnet50(weights_backbone=None, num_classes=CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.model.classifier(self.model.backbone(x)["out"])


def _torchvision(name: str, **options: bool) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, **options)

    return make


def _timm(name: str, **options: int) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import timm

        return timm.create_model(name, **options)  # type: ignore[arg-type]

    return make


class Network(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    smallest: tuple[int, ...]  # an input shape for tests
    gpu_shape: tuple[int, ...] | None = None
    classes: int = 0  # of a segmenter, whose scores are resized to its labels


_IMAGES, _THUMBNAILS = (8, 3, 224, 224), (2, 3, 64, 64)
_BATCH = (256, 3, 224, 224)
_NO_EXTRAS = {"aux_logits": False, "init_weights": False}

NETWORKS = {
    "resnet18": Network(_torchvision("resnet18"), _IMAGES, _THUMBNAILS, _BATCH),
    "vgg16": Network(
        _torchvision("vgg16", init_weights=False),
        (2, 3, 224, 224),
        (1, 3, 32, 32),
        (64, 3, 224, 224),
    ),
    "googlenet": Network(_torchvision("googlenet", **_NO_EXTRAS), _IMAGES, _THUMBNAILS, _BATCH),
    "inception_v3": Network(
        _torchvision("inception_v3", **_NO_EXTRAS), (4, 3, 299, 299), (2, 3, 107, 107)
    ),
    "squeezenet1_1": Network(_torchvision("squeezenet1_1"), _IMAGES, _THUMBNAILS),
    "densenet121": Network(_torchvision("densenet121"), (4, 3, 224, 224), _THUMBNAILS),
    "r3d_18": Network(_torchvision("r3d_18"), (1, 3, 8, 112, 112), (2, 3, 4, 32, 32)),
    "tf_mobilenetv3": Network(_timm("tf_mobilenetv3_small_minimal_100"), _IMAGES, _THUMBNAILS),
    # A narrow NASNet, for TensorFlow's SAME padding in max and average pools.
    "nasnet": Network(_timm("nasnetalarge", num_features=192, stem_size=16), _IMAGES, _THUMBNAILS),
    "segnet": Network(SegNet, (4, 3, 176, 240), (2, 3, 16, 24)),
    "unet3d": Network(UNet3d, (2, 1, 64, 64, 64), (2, 1, 8, 8, 12), (2, 1, 128, 128, 128)),
}

# These are only timed.
LARGER = {
    "resnet50": Network(
        _torchvision("resnet50"), (4, 3, 224, 224), _THUMBNAILS, (128, 3, 224, 224)
    ),
    "segformer": Network(SegFormer, (2, 3, 256, 256), _THUMBNAILS, (16, 3, 512, 512), CLASSES),
    "deeplabv3": Network(DeepLab, (2, 3, 128, 128), _THUMBNAILS, (8, 3, 512, 512), CLASSES),
}
