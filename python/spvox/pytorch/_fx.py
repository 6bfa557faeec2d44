"""Lets `torch.fx` trace a model: each sparse layer is one node, as PyTorch's own layers are."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch import fx, nn
from torch.compiler import is_compiling

from spvox._errors import InvalidArgument

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ASSIGNABLE = "features", "indices", "spatial_shape", "batch_size", "indice_dict"


def assigned(x: Any, name: str, value: object) -> object:  # noqa: ANN401
    x = x.shadow_copy()
    setattr(x, name, value)
    return x


class _Traced(fx.Proxy):
    """A plain proxy would lose an assignment, as in `x.features = norm(x.features)`."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in _ASSIGNABLE:
            self.node = self.tracer.create_proxy(
                "call_function", assigned, (self, name, value), {}
            ).node
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name in _ASSIGNABLE:  # as it is now, where a plain proxy reads it at its first use
            return self.tracer.create_proxy("call_function", getattr, (self, name), {})
        return super().__getattr__(name)

    def replace_feature(self, feature: object) -> Any:  # noqa: ANN401
        return as_node(self, assigned, (self, "features", feature), {})


def proxy_among(values: Iterable[object]) -> fx.Proxy | None:
    """One among them, in their lists, or as the features of a sparse tensor."""
    if is_compiling():
        return None
    for value in values:
        for member in value if isinstance(value, (list, tuple)) else (value,):
            member = member.features if hasattr(type(member), "shadow_copy") else member
            if isinstance(member, fx.Proxy):
                return member
    return None


def _with_assignments(value: Any) -> Any:  # noqa: ANN401
    """Those that a plain proxy, such as the model's input, has kept as attributes."""
    if isinstance(value, fx.Proxy):
        for name, given in [item for item in vars(value).items() if item[0] in _ASSIGNABLE]:
            value = value.tracer.create_proxy("call_function", assigned, (value, name, given), {})
    return value


def as_node(
    proxy: fx.Proxy, target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:  # noqa: ANN401
    """The call of a module or a function, in the graph of `proxy`."""
    tracer: Any = proxy.tracer
    args = fx.node.map_aggregate(args, _with_assignments)
    if not isinstance(target, nn.Module):
        return _Traced(tracer.create_proxy("call_function", target, args, kwargs).node, tracer)
    if not (path := tracer.path_of_module(target)):
        raise InvalidArgument(
            f"spvox::{type(target).__name__}: torch.fx cannot trace one layer alone; put it in a "
            "SparseSequential"
        )
    return _Traced(tracer.create_proxy("call_module", path, args, kwargs).node, tracer)


def leaf(function: _Function) -> _Function:
    """For a function, or a module's `forward`, that `torch.fx` must not look into."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        proxy = proxy_among([*args, *kwargs.values()])
        if proxy is None:
            return function(*args, **kwargs)
        if args and isinstance(args[0], nn.Module):
            return as_node(proxy, args[0], args[1:], kwargs)
        return as_node(proxy, call, args, kwargs)

    return call  # type: ignore[return-value]
