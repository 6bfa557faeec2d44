"""Operators that PyTorch knows by name, and the way round them while nothing needs that.

A registered operator costs several times what a small layer does. So it serves only while PyTorch
compiles, exports, transforms or watches a call, or is given a tensor that is not plain.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import (
    _are_functorch_transforms_active,
    _get_function_stack_at,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.library import custom_op
from torch.utils._device import DeviceContext

PLAIN_TYPES: set[type] = {Tensor, nn.Parameter}
"""Those that change no function of PyTorch. The native module reads this too."""


def is_eager() -> bool:
    """Whether PyTorch just runs each call. A default device is the one mode that may be active."""
    return not (
        is_compiling()
        or _len_torch_dispatch_stack()
        or (_len_torch_function_stack() and not _has_default_device_alone())
        or forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def _has_default_device_alone() -> bool:
    return _len_torch_function_stack() == 1 and type(_get_function_stack_at(0)) is DeviceContext


def are_plain(arguments: Iterable[object]) -> bool:
    """Whether each tensor among them has its values in memory of its own."""
    for given in arguments:
        if isinstance(given, Tensor) and not (
            type(given) in PLAIN_TYPES
            and _has_storage(given)
            and not given.is_meta
            and not given._is_zerotensor()
        ):
            return False
    return True


class Operator:
    def __init__(self, plain: Callable[..., Any], registered: Any) -> None:  # noqa: ANN401
        self.plain, self.registered = plain, registered
        self.register_fake: Callable[[Any], Any] = registered.register_fake

    def __call__(self, *arguments: object) -> Any:  # noqa: ANN401
        if is_eager() and are_plain(arguments):
            return self.plain(*arguments)
        return self.registered(*arguments)


def operator(name: str, schema: str, **options: Any) -> Callable[[Callable[..., Any]], Operator]:  # noqa: ANN401
    """Registers a pure function as `spvox::name`."""
    register = custom_op(f"spvox::{name}", mutates_args=(), schema=schema, **options)
    return lambda plain: Operator(plain, register(plain))


def operator_on_cells(name: str, schema: str) -> Callable[[Callable[..., Any]], Operator]:
    """One that finds its work in the cache, or else waits to build it. The compiler's CUDA graphs,
    which replay their work on other indices, must leave it out."""
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    known = tag is not None and "tags" in inspect.signature(custom_op).parameters
    return operator(name, schema, **({"tags": (tag,)} if known else {}))
