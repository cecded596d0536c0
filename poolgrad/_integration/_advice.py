"""Finds, in a step's trace, the calls that one of our functions would replace."""

from collections.abc import Iterable, Iterator
from typing import Any

# The function of `poolgrad.functional` that fuses a resize with each reader.
_READERS = {
    "aten::cross_entropy_loss": "interpolate_cross_entropy",
    "aten::argmax": "interpolate_argmax",
    "aten::gt": "interpolate_threshold",
    "aten::gt_": "interpolate_threshold",
}
_SEGMENTS = ("aten::segment_reduce", "aten::scatter_reduce", "aten::scatter_reduce_")
_VIEWS = ("aten::select", "aten::squeeze", "aten::detach", "aten::to", "aten::contiguous")


def _is_resized(shape: tuple[int, ...], source: tuple[int, ...]) -> bool:
    """Whether it has the source's batch and channels, or is its one sample, at another size."""
    rank = len(source) - 2
    leading = [source[:2], source[1:2]] if source[0] == 1 else [source[:2]]
    return shape[:-rank] in leading and shape[-rank:] != source[2:]


def advice(forward: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """From the name and the input's shape of each call of a forward, in their order.

    A trace does not tell tensors apart, so a resize's reader is the next op on such a shape.
    """
    unread: list[tuple[int, ...]] = []
    for name, given in forward:
        shape = tuple(given)
        sources = [source for source in unread if _is_resized(shape, source)]
        if sources and name not in _VIEWS:
            unread.remove(sources[0])
            if name in _READERS:
                yield (
                    f"A resize of {'x'.join(map(str, sources[0]))} feeds "
                    f"{name.removeprefix('aten::').removesuffix('_loss')}. If nothing else reads "
                    f"it, poolgrad.functional.{_READERS[name]} does both at once."
                )
        if (name == "interpolate" or "upsample_" in name) and len(shape) > 2:
            unread.append(shape)
        elif name in _SEGMENTS:
            yield (
                f"Where {name.removeprefix('aten::')} pools whole rows, "
                "poolgrad.functional.segment_pool can take its place."
            )
