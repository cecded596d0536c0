"""Reads the spellings of an argument that torch accepts, with errors of torch's types."""

import numbers
import operator
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
Error: TypeAlias = type[Exception]

# Torch's limit on a kernel size, stride, padding or dilation.
LIMIT = 2**31 - 1


class TracedInt(int):
    """A size under `torch.jit.trace`: its example value, and the tensor that the trace records."""

    tensor: torch.Tensor


def _traced(name: str, number: int, tensor: torch.Tensor) -> int:
    if torch.onnx.is_in_onnx_export():  # ONNX's windows are attributes, so they must be constant.
        message = f"{name} comes from a tensor, and is exported as the constant {number}"
        warnings.warn(message, torch.jit.TracerWarning, stacklevel=2)
        return number
    traced = TracedInt(number)
    traced.tensor = tensor
    return traced


def listed(value: Any) -> Any:
    """A list for an array, a range or a tensor with axes, and any other value as it is."""
    if isinstance(value, range):
        return list(value)
    # Dynamo cannot look for an attribute of a symbolic number, which passes for a plain one.
    if isinstance(value, int | float | tuple | list) or getattr(value, "ndim", 0) == 0:
        return value
    if isinstance(value, torch.Tensor) and torch.jit.is_tracing():
        return [listed(entry) for entry in value.unbind()]
    return value.tolist()


def listed_or_scalar(value: Any) -> Any:
    """As `listed`, where an array of one element stands for that element."""
    if isinstance(value, tuple | list):
        return value
    entries = listed(value)
    return entries[0] if isinstance(entries, list) and len(entries) == 1 else entries


def surely(condition: Any) -> bool:
    """Whether a condition on sizes holds, without tying a trace to symbolic ones."""
    if not torch.compiler.is_compiling() and not isinstance(condition, torch.SymBool):
        return condition is True
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

    return statically_known_true(condition)


def holds(condition: Any) -> bool:
    """Whether a condition on sizes holds in this call. False if it depends on a tensor's values."""
    if not torch.compiler.is_compiling() and not isinstance(condition, torch.SymBool):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # slow to import

    return guard_or_false(condition)


def is_symbolic(number: Any) -> bool:
    """Whether a trace follows this number, so that `float` or `int` would fix it, or fail."""
    if not torch.compiler.is_compiling() and not isinstance(number, torch.SymInt | torch.SymFloat):
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return isinstance(number, int | float | torch.SymInt | torch.SymFloat) and not has_static_value(
        number
    )


def integer(caller: str, name: str, value: Any) -> int:
    """An int, from an int, a numpy int or an integer tensor of one element."""
    if isinstance(value, int | torch.SymInt) and not isinstance(value, bool):
        return value  # type: ignore[return-value]
    if not isinstance(value, bool) and hasattr(value, "__index__"):
        try:
            number = operator.index(value)
        except TypeError:
            pass
        else:
            traced = isinstance(value, torch.Tensor) and torch.jit.is_tracing()
            return _traced(name, number, value) if traced else number
    raise TypeError(f"{caller}: {name} must be made of ints; got {value!r}")


def per_axis(caller: str, name: str, value: Any, rank: int, error: Error) -> list[Any]:
    """One entry per axis, from one entry or a sequence of length 1 or `rank`."""
    value = listed(value)
    if not isinstance(value, tuple | list):
        return [value] * rank
    if len(value) != 1 and len(value) != rank:
        raise error(
            f"{caller}: {name} must be one value, or one for each of {rank} axes; got {value!r}"
        )
    return [listed(entry) for entry in value] * (rank // len(value))


def bounded(caller: str, name: str, value: Any, least: int, error: Error) -> int:
    """An int from `least` to the limit."""
    number = integer(caller, name, value)
    if holds(number < least) or surely(number > LIMIT):
        raise error(f"{caller}: {name} must be from {least} to {LIMIT}; got {number}")
    return number


def positives(caller: str, name: str, value: Any, rank: int, error: Error) -> list[int]:
    """One positive int per axis."""
    return [bounded(caller, name, v, 1, error) for v in per_axis(caller, name, value, rank, error)]


def flag(caller: str, name: str, value: Any) -> bool:
    """A bool, from Python's or numpy's. Any other value is usually a misplaced argument."""
    if isinstance(value, bool):
        return value
    is_numpys = getattr(getattr(value, "dtype", None), "kind", "") == "b" and value.ndim == 0
    if not is_numpys and not isinstance(value, torch.SymBool):
        raise TypeError(f"{caller}: {name} must be a bool; got {value!r}")
    return bool(value)


def optional_flag(caller: str, name: str, value: Any) -> bool | None:
    return None if value is None else flag(caller, name, value)


def real(caller: str, name: str, value: Any) -> float:
    """A float, from any real number or a tensor of one."""
    is_tensor = isinstance(value, torch.Tensor)
    is_number = isinstance(value, numbers.Real | torch.SymFloat | torch.SymInt)
    if not is_number and not (is_tensor and value.numel() == 1):
        got = f"shape {tuple(value.shape)}" if is_tensor else repr(value)
        raise TypeError(f"{caller}: {name} must be one number; got {got}")
    return float(value)


def word(caller: str, name: str, value: Any, words: Sequence[str]) -> str:
    """One of `words`, from any letter case."""
    if not isinstance(value, str) or value.lower() not in words:
        got = "a Tensor" if isinstance(value, torch.Tensor) else repr(value)
        raise ValueError(
            f"{caller}: {name} must be one of {', '.join(map(repr, words))}; got {got}"
        )
    return value.lower()
