"""Compiled code on rows whose number only a strided layer knows.

PyTorch's batch norm asks in Python whether it has no row or one, which the compiler cannot answer
for such a number. In a `SparseSequential` it is replaced by one that does not ask. Any other
question is answered as for many rows, and the compiled code asserts that answer.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from spvox._backend.device import sum_type

_TRACES_MODES = torch.__version__ >= "2.8"
_MANY_ROWS = 10007


def new_row_count() -> Any:  # noqa: ANN401
    """For a fake kernel."""
    rows = torch.library.get_ctx().new_dynamic_size()
    shapes = rows.node.shape_env
    suppose = getattr(shapes, "set_real_tensor_prop_unbacked_vals", None)  # its later name
    (suppose or shapes.set_unbacked_var_to_val)(rows.node.expr, _MANY_ROWS)
    return rows


def call_on_rows(function: Callable[[Any], Any], argument: object, features: Tensor) -> Any:  # noqa: ANN401
    """`function(argument)`, whose batch norms take `features` and what is made from them."""
    if _TRACES_MODES and torch.compiler.is_dynamo_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_or_false  # it is slow to import

        rows = features.shape[0]
        if not guard_or_false(rows == 0) and not guard_or_false(rows != 0):
            with _NormsOnAnyRows():
                return function(argument)
    return function(argument)


class _NormsOnAnyRows(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        ours = func is functional.batch_norm and args[0].ndim == 2
        return (_batch_norm if ours else func)(*args, **kwargs or {})


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    x = input.to(sum_type(input.dtype))
    if training or running_mean is None or running_var is None:
        torch._check(x.shape[0] != 1)  # type: ignore[no-untyped-call]  # as PyTorch does
        rows = torch.ones_like(x[:, 0]).sum()
        mean = x.sum(0) / rows.clamp(min=1)
        squares = (x - mean).square().sum(0)
        variance = squares / rows.clamp(min=1)
        unbiased = squares / (rows - 1).clamp(min=1)
        for running, new in (running_mean, mean), (running_var, unbiased):
            if running is not None:  # no rows leave it as it is
                running.add_(((new - running) * momentum * rows.clamp(max=1)).detach())
    else:
        mean, variance = running_mean.to(x.dtype), running_var.to(x.dtype)
    y = (x - mean) * (variance + eps).rsqrt()
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(input.dtype)
