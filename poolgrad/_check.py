"""`python -m poolgrad --check`: compares the samples with torch, and times both, on one device."""

import itertools
import math
import platform
import warnings
from typing import Any

import torch
from torch import Tensor

from poolgrad._core import _devices, _native, _samples
from poolgrad._core._samples import Function, Sample, Timed
from poolgrad._integration._measure import Step, clock_for, take_turns

# Of the largest value. Each of our results is rounded once.
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 8e-3, torch.float16: 1e-3}
# The size of an input or, if that is larger, of its result.
_ELEMENTS = {"cpu": 2**20, "cuda": 2**24}
_SAMPLES = [(sample, sample.timed) for sample in _samples.collect() if sample.timed]


def _like(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Random values in x's layout that every dtype holds exactly, with ties."""
    return (torch.randint_like(x, -128, 128, dtype=torch.int16) / 32).to(dtype)


def _derivatives(function: Function, x: Tensor, grad: Tensor, *rest: Any) -> list[Tensor]:
    """The forward, the backward and the double backward. Labels have only the first."""
    x, grad = x.detach().requires_grad_(), grad.detach().requires_grad_()
    y = function(x, *rest)
    if not y.is_floating_point():
        return [y.float()]
    (dx,) = torch.autograd.grad(y, x, grad, create_graph=True)
    return [y.detach(), dx.detach(), *torch.autograd.grad(dx, grad, x.detach().flip(1))]


def _step(function: Function, x: Tensor, grad: Tensor, *rest: Any) -> Step:
    x = x.detach().requires_grad_()

    def step() -> object:
        y = function(x, *rest)
        return torch.autograd.grad(y, x, grad) if y.is_floating_point() else y

    return step


def _measure(
    sample: Sample,
    timed: Timed,
    device: torch.device,
    dtype: torch.dtype,
    last: bool,
    seconds: float,
) -> tuple[float, dict[str, float]]:
    """The largest error, as a share of the largest value, and the time of a step."""
    batch = max(1, _ELEMENTS[device.type] // (timed.growth * math.prod(timed.shape)))
    x = torch.empty(batch, *timed.shape, device=device)
    x = _like(x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x, dtype)
    rest, peer = sample.operands(x), sample.torchs or sample.fallback
    grad = _like(sample.function(x, *rest), dtype)
    wide = [
        t.to(timed.wide) if isinstance(t, Tensor) and t.dtype == dtype else t
        for t in (x.contiguous(), grad, *rest)
    ]
    answers = _derivatives(peer, *wide)
    results = _derivatives(sample.function, x, grad, *rest)
    errors = [(r - a).abs().max() / a.abs().max() for r, a in zip(results, answers, strict=True)]
    functions = {"torch": peer, "poolgrad": sample.function}
    steps = {name: _step(function, x, grad, *rest) for name, function in functions.items()}
    times = take_turns(steps, seconds, clock_for(device)) if seconds else {}
    return float(torch.stack(errors).max()), times


def _row(*cells: str) -> None:
    widths = (-27, -6, -8, 8, 11, 8, 7, -5)
    padded = [c.ljust(-w) if w < 0 else c.rjust(w) for c, w in zip(cells, widths, strict=True)]
    print(f"| {' | '.join(padded)} |", flush=True)


def _compare_on(device: torch.device, seconds: float) -> bool:
    """Prints a table in Markdown, a row at a time."""
    _row("operation", "layout", "dtype", "torch ms", "poolgrad ms", "speed-up", "error", "")
    _row(*["---"] * 3, *["--:"] * 4, "---")
    rows = list(itertools.product(_SAMPLES, (False, True), _TOLERANCE))
    agreed = True
    for (sample, timed), last, dtype in rows:
        label = sample.name if sample.torchs else f"{sample.name} *"
        name = (label, "last" if last else "first", str(dtype).removeprefix("torch."))
        try:
            error, times = _measure(sample, timed, device, dtype, last, seconds / len(rows))
        except RuntimeError as failure:
            _row(*name, *[""] * 4, "FAILED: " + str(failure).partition("\n")[0])
            agreed = False
            continue
        figures = [f"{1000 * time:.3f}" for time in times.values()] or ["", ""]
        figures.append(f"{times['torch'] / times['poolgrad']:.2f}x" if times else "")
        agrees = error <= _TOLERANCE[dtype]
        _row(*name, *figures, f"{error:.0e}", "ok" if agrees else "WRONG")
        agreed &= agrees
    return agreed


def check(seconds: float) -> None:
    """Spends about that long on timings, and exits with an error unless all is well."""
    device, name, fault = torch.device("cpu"), f"the CPU ({platform.machine()})", ""
    if torch.cuda.is_available():
        gpu = torch.cuda.current_device()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fault = _devices.fault(gpu)
        major, minor = torch.cuda.get_device_capability(gpu)
        model = f"{torch.cuda.get_device_name(gpu)} (sm_{major}{minor})"
        if fault:
            print(f"The {model} gets torch's ops, because {fault}\n")
        else:
            device, name = torch.device("cuda", gpu), model
    elif _native.WHY_NO_CUDA:
        print(f"A GPU would get torch's ops, because {_native.WHY_NO_CUDA}\n")
    print(f"On {name}. Times are of a forward and backward, launches included.")
    print("Errors are from torch's forward, backward and double backward.")
    print("In rows with a *, torch's side is poolgrad's own fallback in torch's ops.\n")
    torch.manual_seed(0)
    if not _compare_on(device, seconds):
        raise SystemExit("\npoolgrad DISAGREES with torch.")
    if fault:
        raise SystemExit("\npoolgrad agrees with torch on the CPU, but DOES NOT SERVE the GPU.")
    print("\npoolgrad agrees with torch.")
