"""transformers' segmentation losses and semantic post-processing.

Each of these functions resizes class scores, and only reduces them. Since the function's code is
known, so is every reader of those scores. The function still runs, but holds a `Resized` for them.
"""

import ast
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgrad._integration import _fusion
from poolgrad._integration.libraries import _checks
from poolgrad._integration.libraries._patch import PATCHES, Patch, prepend, statements


def _reduce(patch: Patch, fused: Any, reader: Any, resizing: Any, input: Tensor, *args: Any) -> Any:
    """`reader(interpolate(input, **resizing), *args)`, fused if it can be."""

    def route(input: Tensor, *args: Any) -> Any:
        resize = _fusion.interpolate(_checks.private(input), **resizing)
        return resize if isinstance(resize, str) else fused(resize, *args)

    again = functools.partial(_reduce, patch, fused, reader, resizing)
    result = patch.attempt(route, again, input, *args)
    return reader(F.interpolate(input, **resizing), *args) if result is None else result


class Resized:
    """A batch of scores that is yet to be resized, or with `is_sample`, its only sample."""

    def __init__(self, patch: Patch, input: Tensor, resizing: Any, is_sample: bool = False) -> None:
        self._call, self._is_sample = (patch, input, resizing), is_sample

    def __getitem__(self, index: int) -> "Resized":
        assert index == 0
        return Resized(*self._call, is_sample=True)

    def squeeze(self, dim: int) -> Tensor:
        """With a single class, the loss is another."""
        _, input, resizing = self._call
        return F.interpolate(input, **resizing).squeeze(dim)

    def argmax(self, dim: int) -> Tensor:
        patch, input, resizing = self._call
        assert self._is_sample
        assert dim == 0
        return _reduce(patch, _fusion.argmax, torch.argmax, resizing, input, 1)[0]

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any, kwargs: Any) -> Tensor:
        assert function is F.cross_entropy
        (patch, input, resizing), target = args[0]._call, args[1]
        fused, reader = [functools.partial(f, **kwargs) for f in (_fusion.cross_entropy, function)]
        return _reduce(patch, fused, reader, resizing, input, target)


def defer(
    place: str, is_kept: Any, interpolate: Callable[..., Any], input: Any, **resizing: Any
) -> Any:
    """What a patched function calls in place of `interpolate`."""
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or is_kept
        or type(input) is not Tensor
    ):
        return interpolate(input, **resizing)
    patch = PATCHES[place]
    # Other patches, such as Liger's, replace torch's functions with ones that need a tensor.
    are_torchs = {interpolate.__module__, F.cross_entropy.__module__} == {F.__name__}
    if not are_torchs or not patch.is_intact():
        return interpolate(input, **resizing)
    return Resized(patch, input, resizing)


class Deferral(Patch):
    """Defers the resizes that are assigned to these names, unless the expression `kept` is true."""

    def __init__(self, place: str, fingerprint: str, names: str, kept: str = "False") -> None:
        super().__init__(f"transformers.{place}", fingerprint)
        self._names, self._kept = names.split(), kept

    def edit(self, node: ast.FunctionDef) -> None:
        for assignment in [inner for inner in ast.walk(node) if isinstance(inner, ast.Assign)]:
            call: Any = assignment.value
            is_resize = getattr(getattr(call, "func", None), "attr", None) == "interpolate"
            if is_resize and ast.unparse(assignment.targets[0]) in self._names:
                ours: Any = statements(f"_poolgrad({self.place!r}, {self._kept})", call)[0]
                call.func, call.args = ours.value.func, [*ours.value.args, call.func, *call.args]
        prepend(node, f"from {__name__} import defer as _poolgrad")


_SCORES = "upsampled_logits upsampled_auxiliary_logits"
# That of BEiT and Sapiens2.
Deferral("loss.loss_utils:ForSemanticSegmentationLoss", "968efb8e65", _SCORES)

for _file, _method, _fingerprint, _names in [
    ("segformer.modeling_segformer", "Segformer{}.forward", "75858f8deb", _SCORES),
    ("dpt.modeling_dpt", "DPT{}.forward", "87eb4585ab", _SCORES),
    ("mobilevit.modeling_mobilevit", "MobileViT{}.forward", "3a9d7eb3af", _SCORES),
    ("mobilevitv2.modeling_mobilevitv2", "MobileViTV2{}.forward", "2eec15dba4", _SCORES),
    ("mobilenet_v2.modeling_mobilenet_v2", "MobileNetV2{}.forward", "13bde8e205", _SCORES),
    ("data2vec.modeling_data2vec_vision", "Data2VecVision{}.compute_loss", "43b85b6b44", _SCORES),
    # It returns its main scores resized, and the loss must depend on those.
    ("upernet.modeling_upernet", "UperNet{}.forward", "20dda06610", "auxiliary_logits"),
]:
    Deferral(f"models.{_file}:{_method.format('ForSemanticSegmentation')}", _fingerprint, _names)

# Each model's processor, and the fingerprints of its method for tensors and of that for PIL.
for _model, _class, *_fingerprints in [
    ("segformer", "Segformer", "52f3deb6c7", "0c6f39ec91"),
    ("beit", "Beit", "52f3deb6c7", "0c6f39ec91"),
    ("dpt", "DPT", "52f3deb6c7", "447ba86c8f"),
    ("mobilevit", "MobileViT", "16e4da4cec", "16e4da4cec"),
    ("mobilenet_v2", "MobileNetV2", "0787ac33e0", "16e4da4cec"),
    ("maskformer", "MaskFormer", "fbca31c6a3", "fbca31c6a3"),
    ("mask2former", "Mask2Former", "b735ccf646", "b735ccf646"),
    ("detr", "Detr", "7c8f9c8217", "7c8f9c8217"),
]:
    for _kind, _fingerprint in zip(("", "Pil"), _fingerprints, strict=True):
        _file = f"{_model}.image_processing_{'pil_' * bool(_kind)}{_model}"
        _method = f"{_class}ImageProcessor{_kind}.post_process_semantic_segmentation"
        _place = f"models.{_file}:{_method}"
        Deferral(_place, _fingerprint, "resized_logits", "return_segmentation_scores")
