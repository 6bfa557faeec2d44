"""Sees every call of one pass, and hands it to the function that knows its node."""

import builtins
import inspect
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, wraps
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import spvox.minkowski as ME
from spvox.minkowski._window_layers import _Convolution, _Pooling
from spvox.pytorch import functional, pool
from spvox.pytorch._onnx import layers, minkowski, torchsparse
from spvox.pytorch._onnx.counts import SAMPLES, Count
from spvox.pytorch._onnx.functions import FUNCTIONS
from spvox.pytorch._onnx.index_functions import INDEX_FUNCTIONS, INVERSE_FUNCTIONS
from spvox.pytorch._onnx.symbols import Dense, Indices, Merge, Opaque, Rows, Symbol, Unexportable
from spvox.pytorch._onnx.trace import Trace, memory_of
from spvox.pytorch.conv import SparseConvolution
from spvox.pytorch.core import SparseConvTensor
from spvox.torchsparse import _convolution, _points, _rows, v2
from spvox.torchsparse._tensor import SparseBase

_LAYERS: tuple[tuple[object, str, Callable[..., Symbol]], ...] = (
    (SparseConvolution, "forward", layers.convolution),
    (pool.SparseMaxPool, "forward", layers.pooling),
    (pool.SparseAvgPool, "forward", layers.pooling),
    (pool.SparseGlobalMaxPool, "forward", layers.global_pooling),
    (pool.SparseGlobalAvgPool, "forward", layers.global_pooling),
    (SparseConvTensor, "dense", layers.dense),
    (functional, "_add_on_union", layers.sparse_add),
    (_Convolution, "forward", minkowski.convolution),
    (_Pooling, "forward", minkowski.pooling),
    (ME.MinkowskiGlobalPooling, "forward", minkowski.global_pooling),
    (ME.MinkowskiBroadcast, "forward", minkowski.broadcast),
    (ME.MinkowskiInstanceNorm, "forward", minkowski.instance_norm),
    (ME.MinkowskiUnion, "forward", minkowski.union),
    (ME.SparseTensor, "_on_union", minkowski.arithmetic),
    (_convolution, "apply", torchsparse.convolution),
    (_rows, "pool_samples", torchsparse.global_pooling),
    (v2.SparseTensor, "dense", torchsparse.dense),
    (_points, "blend", torchsparse.point_operation),
    (_points, "sum_rows", torchsparse.point_operation),
)
_MINKOWSKI = ME.SparseTensor, ME.TensorField
PROPERTIES = {
    *("device", "dim", "dtype", "element_size", "get_device", "grad", "grad_fn", "is_complex"),
    *("is_contiguous", "is_cpu", "is_cuda", "is_floating_point", "is_leaf", "is_meta", "is_nested"),
    *("is_quantized", "is_sparse", "layout", "ndim", "ndimension", "repr", "requires_grad", "type"),
}
"""They tell nothing of the values or of the number of rows."""
SIZES = {"len", "nelement", "numel", "shape", "size"}
_TAKE_COUNTS = {"expand", "new_zeros", "repeat", "reshape", "view", "zeros"}
_NEW = {"new_full", "new_ones", "new_tensor", "new_zeros"}


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, SparseConvTensor):
        yield from (value.features, value.indices)
    elif isinstance(value, (*_MINKOWSKI, SparseBase)):
        yield value.F
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _leaves(member)
    else:
        yield value


def tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]


def _name_of(func: Any) -> str:  # noqa: ANN401
    """That of a property too, and `set data` for its setter."""
    if func.__name__ in ("__get__", "__set__"):
        name = getattr(func.__self__, "__name__", "a property")
        return name if func.__name__ == "__get__" else f"set {name}"
    return str(func.__name__).strip("_")


class Recorder(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._thread = threading.get_ident()
        self._in_layer = False

    @contextmanager
    def watching(self, model: nn.Module, prefix: str) -> Iterator[None]:
        names = self._trace.modules
        with ExitStack() as stack:
            for name, module in model.named_modules(prefix=prefix):
                stack.enter_context(
                    module.register_forward_pre_hook(lambda *_, name=name: names.append(name))
                )
                stack.enter_context(module.register_forward_hook(lambda *_: names.__delitem__(-1)))
            for owner, method, describe in _LAYERS:
                recording = self._as_one_node(getattr(owner, method), describe)
                stack.enter_context(mock.patch.object(owner, method, recording))
            for method, step in minkowski.watched_steps(self._trace).items():
                stack.enter_context(mock.patch.object(ME.CoordinateManager, method, step))
            # The built-in function would turn a `Count` into a plain integer.
            stack.enter_context(mock.patch.object(builtins, "len", self._length(len)))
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
        if self._in_layer:
            return func(*args, **kwargs)
        self._in_layer = True
        try:
            return self._record(func, _name_of(func), args, kwargs)
        finally:
            self._in_layer = False

    def _record(
        self, func: Callable[..., object], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        trace = self._trace
        # These take no more from a tensor than its type and its device.
        read = args[1:] if name in _NEW else args[:1] if name in ("to", "type_as") else args
        operands = tensors_in((read, kwargs))
        symbols = [trace.symbol(operand) for operand in operands]
        counted = any(isinstance(leaf, Count) for leaf in _leaves((args, kwargs)))
        if not counted and all(symbol is None for symbol in symbols):
            return func(*args, **kwargs)
        if name in SIZES:
            return self._size(name, symbols[0], func(*args, **kwargs), args, kwargs)

        if counted and name not in _TAKE_COUNTS:
            found: Any = trace.opaque(f"a number of rows or samples as an operand of {name}")
        else:
            describe = _function_for(name, symbols)
            found = self._describe(name, describe, args, kwargs)
        versions = [0 if operand.is_inference() else operand._version for operand in operands]
        result = func(*args, **kwargs)

        written = [
            (operand, symbol)
            for i, (operand, symbol) in enumerate(zip(operands, symbols, strict=True))
            if (
                not operand.is_inference()
                and operand._version != versions[i]
                and _is_target(operand, args, kwargs)
            )
            or (i == 0 and name == "set data")
        ]
        for operand, before in written:
            trace.overwrite(
                operand, before, found if isinstance(found, Symbol) else trace.opaque(name)
            )
        results = tensors_in(result)
        for i, tensor in enumerate(results):
            if not any(tensor is operand for operand, _ in written):
                self._bind_result(tensor, found[i] if isinstance(found, list) else found, operands)
        plain = result is not None and result is not NotImplemented and not results
        if plain and name not in PROPERTIES:
            trace.escape(f"a value that leaves PyTorch through {name}")
        return result

    def _bind_result(self, tensor: Tensor, symbol: Symbol, operands: list[Tensor]) -> None:
        if isinstance(symbol, Opaque) and any(tensor is operand for operand in operands):
            return  # it was handed back as it is
        if isinstance(symbol, Indices) and tensor.dtype not in (torch.int32, torch.int64):
            symbol = self._trace.opaque("features that are computed from indices")
        elif isinstance(symbol, Indices) and memory_of(tensor) not in map(memory_of, operands):
            symbol = replace(symbol, factors=symbol.factors.clone())
        self._trace.bind(tensor, symbol)

    def _size(
        self,
        name: str,
        symbol: Symbol | None,
        size: Any,  # noqa: ANN401
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> object:
        """With the extent that depends on the input as a `Count`."""
        of: object = None
        if isinstance(symbol, Rows):
            of = symbol.cells or SAMPLES
        elif isinstance(symbol, Indices) and len(symbol.parts) == 1 and not symbol.merge:
            of = symbol.parts[0]
        elif isinstance(symbol, Dense) and symbol.batch_first and not symbol.extents[0]:
            of = SAMPLES
        if isinstance(size, torch.Size):
            return torch.Size([Count(size[0], self._trace, of), *size[1:]]) if size else size
        axis = (*args[1:], *kwargs.values(), 0)[0]
        if name == "size" and axis % args[0].ndim:
            return size
        return Count(size, self._trace, of if name in ("size", "len") else None)

    def _length(self, length: Callable[[Sized], int]) -> Callable[[Sized], int]:
        def counted(value: Sized) -> int:
            value = value.F if isinstance(value, _MINKOWSKI) else value
            ours = threading.get_ident() == self._thread and not self._in_layer
            return (
                value.shape[0]
                if ours and isinstance(value, Tensor) and value.ndim
                else length(value)
            )

        return counted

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
                if isinstance(y, SparseConvTensor):
                    self._trace.bind_sparse(y, symbol)
                else:
                    self._trace.bind(tensors_in(y)[0], symbol)
            finally:
                self._in_layer = False
            return y

        return recording

    def _describe(
        self,
        name: str,
        describe: Callable[..., Any] | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:  # noqa: ANN401
        """If the call has no node, the earliest cause of that is the one to report."""
        cause = name
        if describe is not None and _takes(describe, (self._trace, *args), kwargs):
            try:
                return describe(self._trace, *args, **kwargs)
            except Unexportable as error:
                cause = str(error) or f"this use of {name}"
        symbols = map(self._trace.symbol, tensors_in((args, kwargs)))
        return next((s for s in symbols if isinstance(s, Opaque)), self._trace.opaque(cause))


def _function_for(name: str, symbols: list[Symbol | None]) -> Callable[..., Any] | None:
    if symbols and isinstance(symbols[0], Merge):
        return INVERSE_FUNCTIONS.get(name)
    indexed = name != "zeros_like" and any(isinstance(symbol, Indices) for symbol in symbols)
    return (INDEX_FUNCTIONS if indexed else FUNCTIONS).get(name)


def _is_target(tensor: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Other operands may share its count of changes."""
    return (
        any(
            tensor is target
            for target in tensors_in((args[:1], kwargs.get("input"), kwargs.get("out")))
        )
        or not args
    )


_signature = cache(inspect.signature)


def _takes(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True
