"""What a job is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Job:
    name: str
    description: str
    # Float32 tensors are converted to the row's dtype and layout. The first gets a gradient.
    inputs: Callable[[], list[Tensor]]
    ours: Function
    # Gives the peer's own code. It does its imports, so that a missing package fails only its row.
    peer: Callable[[], Function]
    # How many times faster, and leaner, than the better of the peer eager and compiled.
    targets: tuple[float, float] | None = None
    backward: bool = True
    # Other libraries' code for the same work, by name. Each takes the inputs and gives a call to
    # time beside our forward, or with `rivals_differentiate`, beside our whole step.
    rivals: Mapping[str, Callable[..., Callable[[], object]]] = field(default_factory=dict)
    rivals_differentiate: bool = False
    # The error allowed in float32, as a share of the largest value.
    tolerance: float = 1e-4


def by(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))
