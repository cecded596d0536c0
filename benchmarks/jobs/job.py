"""What a job is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

Function = Callable[..., Tensor]
Form = tuple[str, str]  # a layout and a dtype

PLAIN, LAST = ("first", "float32"), ("last", "float32")
HALF, HALF_LAST = ("first", "bfloat16"), ("last", "bfloat16")


@dataclass(frozen=True)
class Job:
    name: str
    description: str
    # Float32 tensors are converted to the row's dtype and layout.
    inputs: Callable[[], list[Tensor]]
    ours: Function
    # Gives the peer's own code. It does its imports, so that a missing package fails only its row.
    peer: Callable[[], Function]
    # How many times faster, and leaner, than the better of the peer eager and compiled.
    targets: tuple[float, float | None] | None = None
    backward: bool = True
    sources: tuple[int, ...] = (0,)  # the inputs that get a gradient
    # Whether the result serves as its own gradient, as in a network. Otherwise it is summed.
    dense_gradient: bool = False
    # The rows that it has unless others are asked for.
    forms: tuple[Form, ...] = (PLAIN, LAST)
    # Other libraries' code for the same work, by name. Each takes the inputs and gives a call to
    # time beside our forward, or with `rivals_differentiate`, beside our whole step. One that
    # is not installed is left out.
    rivals: Mapping[str, Callable[..., Callable[[], object]]] = field(default_factory=dict)
    rivals_differentiate: bool = False
    # The error allowed in float32, as a share of the largest value, or on a GPU of the norm.
    tolerance: float = 1e-4


def for_gpu(job: Job, form: Form = PLAIN, faster: float = 1, **changes: Any) -> Job:
    """A job of one row, which must at least match the better of eager and compiled torch."""
    return replace(job, forms=(form,), targets=(faster, None), dense_gradient=True, **changes)


def by(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))
