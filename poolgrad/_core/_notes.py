"""While `explain` runs, marks calls in the profiler's trace with what it cannot see by itself."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from poolgrad._core import _inputs, _torch_private

_PREFIX = "poolgrad note "
NO_VALUES = "there are no values to compute"

listeners: list[object] = []


class Note(NamedTuple):
    name: str
    shape: list[int]
    reason: str  # why torch served the call, should no kernel turn out to have


@contextlib.contextmanager
def listening() -> Iterator[None]:
    listeners.append(None)
    try:
        yield
    finally:
        listeners.pop()


def around(name: str, input: Tensor, reason: str) -> contextlib.AbstractContextManager[Any]:
    """A range of the trace."""
    if not (listeners and _inputs.is_dense(input) and {int}.issuperset(map(type, input.shape))):
        return contextlib.nullcontext()
    text = json.dumps(Note(name, list(input.shape), reason))
    return _torch_private.profiler_range(_PREFIX + text)


def read(event_name: str) -> Note | None:
    text = event_name.removeprefix(_PREFIX)
    return None if text == event_name else Note(*json.loads(text))


def run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a function under a note. One that several share gets the public one first."""
    input = next((arg for arg in args if isinstance(arg, Tensor)), None)
    if input is None:
        return function(*args, **kwargs)
    name = (args[0] if callable(args[0]) else function).__name__.lstrip("_")
    reason = _inputs.why_no_kernels(input) or f"no kernel takes {input.dtype} with these arguments"
    if input.is_meta or (_inputs.is_dense(input) and 0 in input.shape):
        reason = NO_VALUES
    with around(name, input, reason):
        result = function(*args, **kwargs)
        first: Any = result[0] if isinstance(result, tuple) else result
        if _inputs.is_dense(first) and any(type(n) is int and n == 0 for n in first.shape):
            with around(name, input, NO_VALUES):  # as with no boxes. The last note counts.
                pass
        return result
