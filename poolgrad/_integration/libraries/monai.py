"""MONAI's local correlation, soft skeleton, distance fields and SSIM."""

import functools
from typing import Any, cast

import torch
from torch import Tensor

from poolgrad import functional, losses, morphology
from poolgrad._integration.libraries import _checks, _moments, _patch


class Replacement(_patch.Replacement):
    subclass = "MetaTensor"


def _plain(tensor: Any) -> Any:
    return tensor.as_tensor() if type(tensor).__name__ == "MetaTensor" else tensor


def _with_metadata(result: Tensor, *sources: Tensor) -> Tensor:
    """That of the first `MetaTensor`, as MONAI passes it on through any operation."""
    zeros = [source.new_zeros(()) for source in sources if _plain(source) is not source]
    return result - functools.reduce(torch.add, zeros) if zeros else result


@Replacement(
    "monai.losses.image_dissimilarity:LocalNormalizedCrossCorrelationLoss.forward", "cd8b6ef45c"
)
def _lncc(loss: Any, pred: Tensor, target: Tensor) -> Any:
    images = _plain(pred), _plain(target)
    if reason := _checks.why_not_pair(*images, [loss.ndim]):
        return reason
    size = len(loss.kernel)
    is_box = loss.kernel.dim() == 1 and bool(
        (loss.kernel == 1).all() & (loss.kernel_vol == size**loss.ndim)
    )
    if not is_box or loss.kernel.requires_grad or loss.smooth_nr != 0:
        return "poolgrad's correlation has a box window, and no smooth_nr"
    if loss.reduction not in ("mean", "sum", "none"):
        return _checks.UNUSUAL
    if loss.reduction == "none" and not all(image.is_contiguous() for image in images):
        return "the library chooses the layout of the result"
    options: dict[str, Any] = {"padding_mode": "zeros", "spatial_dims": loss.ndim}
    value = losses.lncc(*images, size, loss.smooth_dr, loss.reduction, **options)
    return _with_metadata(-value, target, pred)


def _erosion(x: Tensor) -> Tensor:
    """`torch.minimum` shares the gradient among axes that tie, where our fused kernel would not."""
    rank = x.dim() - 2
    pool = functional.min_pool2d if rank == 2 else functional.min_pool3d
    lines = [[3 if axis == along else 1 for axis in range(rank)] for along in range(rank)]
    return functools.reduce(torch.minimum, (pool(x, line, 1, "same") for line in lines))


def _skeleton_with_gradient(x: Tensor, iterations: int) -> Tensor:
    """Each erosion is made once, where the library makes it twice."""
    dilation = functional.max_pool2d if x.dim() == 4 else functional.max_pool3d
    skeleton = None
    for _ in range(iterations + 1):
        eroded = _erosion(x)
        ridge = (x - dilation(eroded, 3, 1, 1)).relu_()
        skeleton = ridge if skeleton is None else skeleton + (ridge - skeleton * ridge).relu_()
        x = eroded
    return cast(Tensor, skeleton)


@Replacement("monai.losses.cldice:soft_skel", "b02c7b14e6")
def _skeleton(image: Tensor, iterations: Any) -> Any:
    x = _plain(image)
    if reason := _checks.why_not_dtype(x, _checks.FLOAT32, autocast=True):
        return reason
    if x.dim() not in (4, 5) or type(iterations) is not int or iterations < 0:
        return _checks.UNUSUAL
    steps = [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]
    if steps != sorted(steps, reverse=True) or _checks.why_not_layout(x):
        return "the library chooses the layout of the result"
    if _checks.is_recorded(x):
        skeleton = _skeleton_with_gradient(x.contiguous(), iterations)
    else:
        skeleton = morphology.soft_skeleton(x.contiguous(), iterations, spatial_dims=x.dim() - 2)
    return _with_metadata(_checks.contiguous(skeleton), image)


@Replacement("monai.losses.hausdorff_loss:HausdorffDTLoss.distance_field", "dfaca39c82")
def _distance_field(loss: Any, image: Tensor) -> Any:
    """The loss passes one channel at a time. One that has no boundary gets zeros."""
    x = _plain(image)
    if reason := _checks.why_not_dtype(x, _checks.FLOATS, autocast=True):
        return reason
    if x.dim() not in (4, 5) or x.size(1) != 1:
        return _checks.UNUSUAL
    mask, rank = x > 0.5, x.dim() - 2
    inside, outside = (morphology.distance_transform(m, spatial_dims=rank) for m in (mask, ~mask))
    field = torch.zeros_like(image)
    _plain(field).copy_((inside + outside).nan_to_num(posinf=0))
    return field


def _window(rank: Any, sizes: Any, sigmas: Any, kernel_type: Any) -> tuple[Any, Any] | None:
    """The sizes and sigmas, with None for those of a box."""
    if not _checks.are_sizes(sizes, rank):
        return None
    if kernel_type == "uniform":
        return sizes, None
    fits = (
        isinstance(sigmas, tuple | list) and len(sigmas) == rank and _checks.are_positive(*sigmas)
    )
    return (sizes, sigmas) if fits and kernel_type == "gaussian" else None


@Replacement("monai.metrics.regression:SSIMMetric._compute_metric", "25e922f6c1")
def _ssim(metric: Any, pred: Tensor, target: Tensor) -> Any:
    images, rank = (_plain(pred), _plain(target)), metric.spatial_dims
    if reason := _checks.why_not_pair(*images, {2, 3} & {rank}):
        return reason
    window = _window(rank, metric.kernel_size, metric.kernel_sigma, metric.kernel_type)
    if window is None or not _checks.are_positive(metric.data_range, metric.k1, metric.k2):
        return _checks.UNUSUAL
    options = {"k1": metric.k1, "k2": metric.k2, "spatial_dims": rank, "reduction": "sample"}
    return (
        _checks.why_not_layout(*images)
        or losses.ssim(*images, metric.data_range, *window, **options)[:, None]
    )


@Replacement("monai.metrics.regression:compute_ssim_and_cs", "edd3a15e5f")
def _ssim_maps(pred: Tensor, target: Tensor, rank: Any, sizes: Any, sigmas: Any, *rest: Any) -> Any:
    """Multi-scale SSIM calls it at each scale."""
    images, (data_range, kernel_type, k1, k2) = (_plain(pred), _plain(target)), rest
    if reason := _checks.why_not_pair(*images, {2, 3} & {rank}) or _checks.why_not_layout(*images):
        return reason
    window = _window(rank, sizes, sigmas, kernel_type)
    if window is None or not _checks.are_positive(data_range, k1, k2):
        return _checks.UNUSUAL
    constants = [(k * data_range) ** 2 for k in (k1, k2)]
    maps = _moments.ssim_and_contrast([image.contiguous() for image in images], *window, constants)
    return tuple(map(_checks.contiguous, maps))
