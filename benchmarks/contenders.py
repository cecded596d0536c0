"""The steps that are timed against each other, on the same tensors."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from floor import floor
from torch import Tensor
from workloads import Workload

from poolgrad._core import _kernels
from poolgrad._integration._measure import Step

MODES = ("forward", "backward", "penalty")
# The last two are poolgrad itself: in float32, beside another dtype, and on one thread.
PEERS = ("eager", "compiled", "floor", "jax", "onednn", "float32", "serial")


@dataclass(frozen=True)
class Case:
    """One row of the table.

    "forward" needs no gradient, "backward" is forward and backward, and "penalty" adds the backward
    of the backward.
    """

    workload: Workload
    layout: str
    dtype: str
    mode: str
    device: str


def _step(mode: str, function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> Step:
    x, rest = inputs[0].detach(), inputs[1:]
    if mode == "forward":

        def forward() -> tuple[Tensor, ...]:
            with torch.inference_mode():
                return (function(x, *rest),)

        return forward
    x.requires_grad_()
    grad = grad.detach().requires_grad_(mode == "penalty")

    def backward() -> tuple[Tensor, ...]:
        y = function(x, *rest)
        (dx,) = torch.autograd.grad(y, x, grad, create_graph=mode == "penalty")
        return (y, dx, *torch.autograd.grad(dx, grad, x)) if mode == "penalty" else (y, dx)

    return backward


def _floor(case: Case, inputs: list[Tensor], grad: Tensor) -> Step:
    x, indices = inputs[0], inputs[1:]
    code = [grad.numel()] if case.workload.selects and case.mode != "forward" else []
    passes = [
        (inputs, [grad.nbytes, *code]),
        ([grad, *indices], [x.nbytes]),
        (inputs, [grad.nbytes]),
    ]
    return floor(passes[: MODES.index(case.mode) + 1])


def _jax(case: Case, window: tuple[int, int, int], x: Tensor, grad: Tensor) -> Step:
    import jax

    def entries(spatial: object, other: object) -> list[object]:
        axes = [other, other, *[spatial] * (x.dim() - 2)]
        return [axes[axis] for axis in order]

    order = [0, *range(2, x.dim()), 1] if case.layout == "last" else list(range(x.dim()))
    k, s, p = window
    geometry = (entries(k, 1), entries(s, 1), entries((p, p), (0, 0)))

    def pool(operand: jax.Array) -> jax.Array:
        return jax.lax.reduce_window(operand, -float("inf"), jax.lax.max, *geometry)  # type: ignore[arg-type]

    @jax.jit
    def run(operand: jax.Array, cotangent: jax.Array) -> object:
        y, pullback = jax.vjp(pool, operand)
        return y if case.mode == "forward" else (y, pullback(cotangent))

    arrays = [jax.numpy.asarray(tensor.permute(order).numpy()) for tensor in (x, grad)]
    return lambda: jax.block_until_ready(run(*arrays))


def _serial(step: Step) -> Step:
    def run() -> object:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        result = step()
        torch.set_num_threads(threads)
        return result

    return run


def without(kernels: Sequence[str], step: Step) -> Step:
    """The step, with some kernels left out of the table."""

    def run() -> object:
        with _kernels.choosing(without=kernels):
            return step()

    return run


def _check_agreement(case: Case, step: Step, inputs: list[Tensor], grad: Tensor) -> None:
    """Against torch in float32, since torch adds halves in halves.

    On a GPU that is channels-first, since some of its channels-last kernels ignore the padding. The
    first and last samples are also held to torch on the CPU, in float64.
    """
    tolerance = 2e-2 if "float16" in case.dtype else 1e-4
    results: Any = step()
    checks = [(slice(None), case.device, torch.float32)]
    if case.device != "cpu":
        checks.append((slice(None, None, max(len(grad) - 1, 1)), "cpu", case.workload.precise))
    for samples, device, dtype in checks:
        x, *rest, its_grad = [tensor[samples].to(device) for tensor in (*inputs, grad)]
        if case.device != "cpu":
            x, *rest, its_grad = [tensor.contiguous() for tensor in (x, *rest, its_grad)]
        torchs = _step(case.mode, case.workload.torch, [x.to(dtype), *rest], its_grad.to(dtype))
        with torch.backends.cudnn.flags(enabled=False):  # It may convolve float32 in TF32.
            answers: Any = torchs()
        for ours, theirs in zip(results, answers, strict=True):
            torch.testing.assert_close(
                ours[samples].to(device, dtype),
                theirs,
                rtol=tolerance,
                atol=tolerance,
                msg=lambda text: f"{case.workload.name} disagrees with torch: {text}",
            )


def tensors(case: Case) -> tuple[list[Tensor], Tensor]:
    """The inputs, and a gradient for the result."""
    workload, shape = case.workload, case.workload.shape
    if case.device == "cuda":
        shape = (workload.gpu_batch or shape[0], *shape[1:])
    torch.manual_seed(0)
    x = torch.randn(shape, device=case.device).relu()
    x = (x * 50 if "int" in case.dtype else x).to(getattr(torch, case.dtype))
    inputs = [
        t.movedim(1, -1).contiguous().movedim(-1, 1) if case.layout == "last" else t
        for t in workload.prepare(x)
    ]
    y = workload.ours(*inputs)
    return inputs, torch.randn_like(y, dtype=torch.float32).to(y.dtype)


def contenders(case: Case, peers: Collection[str]) -> dict[str, Step]:
    """Our step and the peers' that can run the case, once ours is seen to agree with torch."""
    workload, (inputs, grad) = case.workload, tensors(case)
    x = inputs[0]
    steps = {"poolgrad": _step(case.mode, workload.ours, inputs, grad)}
    _check_agreement(case, steps["poolgrad"], inputs, grad)
    # Torch refuses uint8 channels-last beyond the smallest images.
    if not (case.dtype == "uint8" and case.layout == "last"):
        if "eager" in peers:
            steps["eager"] = _step(case.mode, workload.torch, inputs, grad)
        if "compiled" in peers and case.mode != "penalty":
            torch.compiler.reset()
            compiled = torch.compile(workload.torch, dynamic=False)
            steps["compiled"] = _step(case.mode, compiled, inputs, grad)
    if "float32" in peers and case.dtype != "float32":
        steps["float32"] = _step(case.mode, workload.ours, [x.float(), *inputs[1:]], grad.float())
    if "serial" in peers:
        steps["serial"] = _serial(steps["poolgrad"])
    if "floor" in peers:
        steps["floor"] = _floor(case, inputs, grad)
    if (
        workload.window
        and (case.device, case.dtype) == ("cpu", "float32")
        and case.mode != "penalty"
    ):
        if "jax" in peers:
            steps["jax"] = _jax(case, workload.window, inputs[0], grad)
        if "onednn" in peers and x.dim() > 3 and case.layout == "first":
            opaque = [tensor.to_mkldnn() for tensor in (x, grad)]
            steps["onednn"] = _step(case.mode, workload.torch, opaque[:1], opaque[1])
    return steps
