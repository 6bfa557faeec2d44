"""Batch norm in compiled code, on rows whose number only a strided layer knows.

PyTorch's batch norm asks in Python whether it has no row or one, which the compiler cannot answer
for such a number. So while it traces, those features have a type on which batch norm does not ask.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from spvox.pytorch._device import sum_type

_TRACES_SUBCLASSES = torch.__version__ >= "2.8"


def new_row_count() -> Any:  # noqa: ANN401
    """For a fake kernel. An older compiler has to be promised two rows."""
    return torch.library.get_ctx().new_dynamic_size(min=0 if _TRACES_SUBCLASSES else 2)


def as_counted_rows(features: Tensor) -> Tensor:
    traced = _TRACES_SUBCLASSES and torch.compiler.is_dynamo_compiling()
    return (
        features.as_subclass(CountedRows)
        if traced and not isinstance(features, CountedRows)
        else features
    )


class CountedRows(Tensor):
    """A compiled function may return one. All that is computed from it afterwards is plain."""

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,  # noqa: ANN401
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling():
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func is functional.batch_norm and args[0].ndim == 2:
            return _batch_norm(*args, **kwargs)
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, object]) -> Any:  # noqa: ANN401
        return self.as_subclass(Tensor).__deepcopy__(memo)  # type: ignore[no-untyped-call]

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self.as_subclass(Tensor).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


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
        torch._check(x.shape[0] != 1)  # PyTorch refuses that too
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
