"""Declares an op: all that torch must know of it beside its schema, which its kernel states."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.compiler import is_compiling

from poolgrad._core import _derivatives, _devices, _native, _shapes, _torch_private, _vmap
from poolgrad._core._derivatives import Term

library = torch.library.Library("poolgrad", "FRAGMENT")
OPS: dict[str, "Op"] = {}


class Op:
    """Calling it takes the quickest way: around the dispatcher, if the tensors are plain.

    Args:
        name: Its name in `torch.ops.poolgrad`.
        shapes: Gives unwritten results for its arguments.
        results: Their names, if terms need them. Spaces separate names.
        shared: The tensors that have no leading axes, such as weights.
        vmap: Makes the rule for vmap, if leading axes do not serve for a batch.
        errors: The types of errors, by their messages' first words. Kernels raise only one type.
        on_cuda: The CUDA kernel of an op whose tensors may be on several devices.
    """

    def __init__(
        self,
        name: str,
        shapes: Callable[..., Any],
        results: str = "result",
        shared: str = "",
        vmap: Callable[[Any], _vmap.Rule] | None = None,
        errors: dict[str, type[Exception]] | None = None,
        on_cuda: Callable[..., Any] | None = None,
    ) -> None:
        OPS[name] = self
        self.name, self.results, self.errors = name, results.split(), errors or {}
        self.overload = op = getattr(torch.ops.poolgrad, name).default
        self.schema = _torch_private.schema_of(op)
        self.arguments = [argument.name for argument in self.schema.arguments]
        self._direct = _native.EAGER and _native.EAGER.op(op.name(), "")
        self._function: Callable[..., Any] = functools.partial(_torch_private.below_autograd, op)
        self._choice: Callable[..., Any] | None = None
        self._has_kernel = False

        def fake(*args: Any) -> Any:
            if on_cuda is None:
                self._check_devices(args)
            return shapes(*args)

        places = {self.arguments.index(argument) for argument in shared.split()}
        torch.library.register_fake(op, fake, lib=library)
        torch.library.register_vmap(
            op, vmap(op) if vmap else _vmap.batched(op, places), lib=library
        )
        library.impl(op, on_cuda or self._on_cuda, "CUDA")

    def derive(self, *terms: Term | Iterable[Term]) -> None:
        """States its derivatives: see `_derivatives`."""
        listed = [t for some in terms for t in ([some] if isinstance(some, Term) else some)]
        self._rule = rule = _derivatives.Rule(self, self.results, listed)
        self._function = _torch_private.as_kernel(rule.function())
        if self._direct:
            backward = [(*term[:3], _directly(term.callee)) for term in rule.backward_terms]
            self._direct.set_rule(rule.extras, backward)
        self._register_autograd()

    def choose(self, choice: Callable[..., Any]) -> None:
        """Has a function decide, for each call, which op's `by_rule` autograd is to record."""
        self._choice = choice
        self._register_autograd()

    def stands_for(self, coded: "Op") -> None:
        """It is the first result of another op, whose second only a derivative needs."""

        def along(place: int) -> Term:
            def callee(tangent: torch.Tensor, *arguments: Any) -> torch.Tensor:
                return coded._rule.tangent(place, tangent, *arguments)

            return Term(
                "result", self.arguments[place], callee, given={"arguments": self.arguments}
            )

        def choice(*args: Any) -> Any:
            if torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in args):
                return coded.by_rule(*args)[0]
            return self.by_rule(*args)

        self.derive(along(term.seeds[0]) for term in coded._rule.forward_terms)
        self.choose(choice)

    def __call__(self, *args: Any) -> Any:
        if is_compiling():
            return self.overload(*args)
        try:
            if not self._direct:
                return self.overload(*args)
            if self._choice:
                return (self._choice if _native.EAGER.are_plain(args) else self.overload)(*args)
            results = self._direct.run(args)
            return self.overload(*args) if results is None else results
        except RuntimeError as error:
            for words, kind in self.errors.items():
                if str(error).startswith(f"poolgrad: {words}"):
                    raise kind(str(error)) from None
            raise

    def by_rule(self, *args: Any) -> Any:
        """Calls it from where the dispatcher would run its Autograd kernel."""
        results = self._direct.run(args) if self._direct and not is_compiling() else None
        return self._function(*args) if results is None else results

    def _register_autograd(self) -> None:
        if _torch_private.AVAILABLE and not self._has_kernel:
            self._has_kernel = True
            library.impl(self.overload, lambda *a: (self._choice or self.by_rule)(*a), "Autograd")

    def _check_devices(self, args: tuple[Any, ...]) -> None:
        _shapes.check_devices(args[0], **dict(zip(self.arguments[1:], args[1:], strict=False)))

    def _on_cuda(self, *args: Any) -> Any:
        """Exported programs also come here for a GPU that our kernels do not serve."""
        device = args[0].device
        if not args[0].is_cuda or _devices.has_kernels(device):
            return _native.run_kernel(self.name, *args)
        self._check_devices(args)
        on_the_host = [arg.cpu() if isinstance(arg, torch.Tensor) else arg for arg in args]
        result = _native.run_kernel(self.name, *on_the_host)
        if isinstance(result, tuple):
            return tuple(part.to(device) for part in result)
        return result.to(device)


def _directly(callee: Any) -> Any:
    """As C++ can call it without Python, if it is an op."""
    if isinstance(callee, Op):
        return callee._direct
    if schema := _torch_private.schema_of(callee):
        return _native.EAGER.op(schema.name, schema.overload_name)
    return callee


def fuse(op: Op, backward: Op, near: Callable[..., Any], *more: Term) -> None:
    """Derives an op with a native first backward, and that backward. Both get `more` terms.

    `backward` takes `grad` and then the op's `input` and others. `near` takes those others too, and
    has the rest as compositions: `along(direction)` and `hessian_times(direction, grad)`.
    """
    given = {"arguments": backward.arguments[1:]}

    def along(direction: torch.Tensor, *arguments: Any) -> Any:
        return near(*arguments).along(direction)

    def hessian_times(direction: torch.Tensor, grad: torch.Tensor, *arguments: Any) -> Any:
        return near(*arguments).hessian_times(direction, grad)

    def both(
        direction: Any, grad: Any, needs_grad: bool, needs_input: bool, *arguments: Any
    ) -> Any:
        local = near(*arguments)
        by_grad = local.along(direction) if needs_grad else None
        return by_grad, local.hessian_times(direction, grad) if needs_input else None

    op.derive(Term("input", "result", backward), Term("result", "input", along, "", given), more)
    backward.derive(
        Term("grad input", "result", both, "", given),
        Term("result", "grad", backward),
        Term("result", "input", hessian_times, "", given),
        more,
    )
