"""Derivatives for an operator, in every mode that PyTorch has.

A registered operator's own formula serves the compiler. Eager code has a plain `autograd.Function`,
and forward mode and `torch.func` one of the slower kind that they need. All three come from one set
of formulas.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from spvox._backend.operators import Operator, are_plain, is_eager

Context: TypeAlias = Any
"""What autograd gives a formula to keep its operands in."""
_OLD_COMPILER = torch.__version__ < "2.8"


def is_transformed() -> bool:
    """Whether this runs in forward mode, or under a function of `torch.func`."""
    if forward_ad._current_level >= 0:
        return True
    blind = _OLD_COMPILER and torch.compiler.is_compiling()
    return not blind and torch._C._are_functorch_transforms_active()


def unwrapped(tensor: Tensor) -> Tensor:
    """Without the wrappers of `torch.func`, which have no memory of their own."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def applier(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Its `apply`, without the steps that only `torch.func` needs."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply


def differentiable(
    operator: Operator,
    keep: Callable[..., None],
    differentiate: Callable[..., Any],
    push_forward: Callable[..., Any],
) -> Callable[..., Any]:
    """`operator`, with the `setup_context`, `backward` and `jvp` of an `autograd.Function`."""
    plain, registered = operator.plain, operator.registered
    registered.register_autograd(differentiate, setup_context=keep)

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Context, *arguments: object) -> object:
            output = plain(*arguments)
            keep(ctx, arguments, output)
            return output

        backward = staticmethod(differentiate)

    class Transformed(torch.autograd.Function):
        @staticmethod
        def forward(*arguments: object) -> object:
            return registered(*arguments)

        @staticmethod
        def setup_context(ctx: Context, inputs: tuple[Any, ...], output: object) -> None:
            keep(ctx, inputs, output)
            ctx.save_for_forward(*ctx.to_save)

        backward = staticmethod(differentiate)

        @staticmethod
        def jvp(ctx: Context, *tangents: Tensor | None) -> object:
            # PyTorch turns forward mode off here, and a jvp of this jvp would come out as zeros.
            with forward_ad._set_fwd_grad_enabled(True):
                saved = [_without_tangent(tensor) for tensor in ctx.saved_tensors]
                return push_forward(ctx, saved, *tangents)

        @staticmethod
        def vmap(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[object, object]:  # noqa: ANN401
            def one(i: int) -> Any:  # noqa: ANN401
                batched = zip(arguments, dims, strict=True)
                return call(*[a.select(d, i) if isinstance(d, int) else a for a, d in batched])

            results = [one(i) for i in range(info.batch_size)]
            if isinstance(results[0], Tensor):
                return torch.stack(results), 0
            return tuple(map(torch.stack, zip(*results, strict=True))), 0

    apply: Callable[..., Any] = torch.compiler.disable(Transformed.apply)  # type: ignore[no-untyped-call]
    record = applier(Eager)

    def call(*arguments: object) -> Any:  # noqa: ANN401
        if is_eager() and are_plain(arguments):
            return (record if torch.is_grad_enabled() else plain)(*arguments)
        return apply(*arguments) if is_transformed() else registered(*arguments)

    return call


def _without_tangent(tensor: Tensor | None) -> Tensor | None:
    floating = tensor is not None and tensor.is_floating_point()
    return forward_ad.unpack_dual(tensor).primal if floating else tensor  # type: ignore[no-untyped-call]
