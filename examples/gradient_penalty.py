"""A gradient-penalty step of a pretrained ResNet-18 on a photograph, with each library's max pool.

    pip install ".[examples]"
    python examples/gradient_penalty.py [photograph]

The weights, timm/resnet18.a1_in1k, come from huggingface.co on the first run.
"""

import argparse
import copy
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn

import poolgrad


def load_photograph(path: Path | None) -> Image.Image:
    if path is None:
        import skimage.data

        return Image.fromarray(skimage.data.chelsea())
    try:
        return Image.open(path).convert("RGB")
    except OSError as error:
        raise SystemExit(f"The photograph must be an image file; got {path}: {error}") from None


def penalty_step(model: nn.Module, image: Tensor) -> tuple[int, float, list[Tensor]]:
    """The top class, the penalty on its score's slope, and the gradients of that penalty."""
    image = image.clone().requires_grad_()
    score, top = model(image)[0].max(0)
    (slope,) = torch.autograd.grad(score, image, create_graph=True)
    penalty = (slope.norm() - 1) ** 2
    gradients = torch.autograd.grad(penalty, list(model.parameters()), materialize_grads=True)
    return int(top), penalty.item(), [slope.detach(), *gradients]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photograph", nargs="?", type=Path, help="by default, scikit-image's cat")
    photograph = load_photograph(parser.parse_args().photograph)

    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    ours = copy.deepcopy(theirs)
    ours.maxpool = poolgrad.MaxPool2d(3, stride=2, padding=1)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    image = transform(photograph)[None]

    gradients = []
    for name, model in (("torch", theirs), ("poolgrad", ours)):
        top, penalty, grads = penalty_step(model, image)
        label = timm.data.ImageNetInfo().index_to_description(top)
        print(f"{name:9} top class: {label}  penalty: {penalty:.6f}")
        gradients.append(torch.cat([grad.flatten() for grad in grads]))
    difference, largest = (gradients[0] - gradients[1]).abs().max(), gradients[0].abs().max()
    print(f"largest gradient difference: {difference:.3g} (largest gradient: {largest:.3g})")


if __name__ == "__main__":
    main()
