"""Sees every call of one pass, and hands it to the function that knows its node."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest import mock

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spvox.pytorch import pool
from spvox.pytorch._onnx import layers
from spvox.pytorch._onnx.functions import FUNCTIONS
from spvox.pytorch._onnx.symbols import Opaque, Symbol, Unexportable
from spvox.pytorch._onnx.trace import Trace
from spvox.pytorch.conv import SparseConvolution
from spvox.pytorch.core import SparseConvTensor

_LAYERS: tuple[tuple[type, str, Callable[..., Symbol]], ...] = (
    (SparseConvolution, "forward", layers.convolution),
    (pool.SparseMaxPool, "forward", layers.pooling),
    (pool.SparseAvgPool, "forward", layers.pooling),
    (pool.SparseGlobalMaxPool, "forward", layers.global_pooling),
    (pool.SparseGlobalAvgPool, "forward", layers.global_pooling),
    (SparseConvTensor, "dense", layers.dense),
)


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, SparseConvTensor):
        yield value.features
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _tensors(member)


class Recorder(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._thread = threading.get_ident()
        self._in_layer = False

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        names = self._trace.modules
        with ExitStack() as stack:
            for name, module in model.named_modules():
                stack.enter_context(
                    module.register_forward_pre_hook(lambda *_, name=name: names.append(name))
                )
                stack.enter_context(module.register_forward_hook(lambda *_: names.__delitem__(-1)))
            for owner, method, describe in _LAYERS:
                recording = self._as_one_node(getattr(owner, method), describe)
                stack.enter_context(mock.patch.object(owner, method, recording))
            with self:
                yield

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if self._in_layer or all(self._trace.symbol(x) is None for x in _tensors((args, kwargs))):
            return func(*args, **kwargs)
        name = func.__name__.strip("_")
        symbol = self._describe(name, FUNCTIONS.get(name), args, kwargs)
        result = func(*args, **kwargs)
        for tensor in _tensors(args[0] if name == "setitem" else result):
            self._trace.bind(tensor, symbol)
        return result

    def _as_one_node(
        self, method: Callable[..., Any], describe: Callable[..., Symbol]
    ) -> Callable[..., Any]:
        @wraps(method)
        def recording(*args: object, **kwargs: object) -> object:
            if self._in_layer or threading.get_ident() != self._thread:
                return method(*args, **kwargs)
            self._in_layer = True
            try:
                y = method(*args, **kwargs)
                symbol = self._describe(type(args[0]).__name__, describe, (y, *args), kwargs)
                bind = self._trace.bind if isinstance(y, Tensor) else self._trace.bind_sparse
                bind(y, symbol)
            finally:
                self._in_layer = False
            return y

        return recording

    def _describe(
        self,
        name: str,
        describe: Callable[..., Symbol] | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Symbol:
        """If the call has no node, the earliest cause of that is the one to report."""
        cause = name
        if describe is not None and _takes(partial(describe, self._trace), args, kwargs):
            try:
                return describe(self._trace, *args, **kwargs)
            except Unexportable as error:
                cause = str(error) or f"this use of {name}"
        symbols = map(self._trace.symbol, _tensors((args, kwargs)))
        return next((s for s in symbols if isinstance(s, Opaque)), self._trace.opaque(cause))


def _takes(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True
