"""Hands each call to PyTorch's tracer, unless a sparse region can hold it, and keeps the numbers
that follow from the points out of Python."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from spvox._errors import InvalidArgument
from spvox.pytorch._onnx.recorder import PROPERTIES, SIZES, Recorder, tensors_in
from spvox.pytorch._onnx.symbols import Dense, Indices, Opaque, Rows, Symbol, Unexportable
from spvox.pytorch._pipeline.placeholders import (
    Output,
    error,
    place,
    tracer_set,
)
from spvox.pytorch._pipeline.regions import RegionTrace

_NUMBERS = {"__bool__", "__float__", "__index__", "__int__"}
_COMPARISONS = {"eq", "ge", "gt", "lt", "ne"}
_PLUMBING = "torch.", "spvox.pytorch._onnx.", "spvox.pytorch._pipeline."


def _is_called_by_spvox() -> bool:
    """Its own questions about a tensor are checks, which the nodes repeat."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("spvox.")


class ValueRecorder(Recorder):
    _trace: RegionTrace

    def __init__(self, trace: RegionTrace) -> None:
        super().__init__(trace)
        self.expectations: list[Tensor] = []
        self._found: object = None
        self._counts: set[int] = set()
        """The ids of sizes that are not 0, and of the tests whether they are."""

    def _in_place_of(
        self, method: Callable[..., Any], recording: Callable[..., Any]
    ) -> Callable[..., Any]:
        @wraps(method)
        def call(*args: object, **kwargs: object) -> object:
            if self._in_layer or threading.get_ident() != self._thread:
                return method(*args, **kwargs)
            return recording(method, *args, **kwargs)

        return call

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        """By the tracer, and by this recorder."""
        earlier, self._in_layer = self._in_layer, True
        try:
            with tracer_set(None):
                yield
        finally:
            self._in_layer = earlier

    def _refusal(self, what: str, fix: str) -> InvalidArgument:
        return error(f"the model uses {self._trace.opaque(what).cause}; {fix}")

    def _follows(self, value: object) -> bool:
        """Whether it is a tensor that depends on the points."""
        with self._unseen():
            return self._trace.symbol(value) is not None

    def _record(
        self, func: Callable[..., object], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        def traced(*args: object, **kwargs: object) -> object:
            found = self._found[0] if isinstance(self._found, list) else self._found
            hidden = isinstance(found, Rows | Dense) and found.node is not self._trace.input
            with tracer_set(None if hidden else self._trace.state):
                return func(*args, **kwargs)

        with tracer_set(None):
            self._found, symbol = None, self._trace.symbol(args[0]) if args else None
            if name in SIZES:
                return self._sizes(func, symbol, args, kwargs)
            if symbol is not None and name in ("item", "tolist"):
                return self._as_numbers(args[0])
            if symbol is not None and func.__name__ in _NUMBERS:
                is_count = name == "bool" and id(args[0]) in self._counts
                if not is_count and not _is_called_by_spvox():
                    self._expect(args[0], as_truth=name == "bool")
                return func(*args, **kwargs)
            result = super()._record(traced, name, args, kwargs)
            if name in _COMPARISONS and id(args[0]) in self._counts:
                least = 1 if name in ("ge", "lt") else 0
                if type(args[-1]) is int and args[-1] == least:
                    self._counts.add(id(result))
            leaves = result is not None and result is not NotImplemented and not tensors_in(result)
            if leaves and symbol is not None and name not in (*PROPERTIES, "format", "hash"):
                what = f"a value that leaves PyTorch through {name}"
                raise self._refusal(what, "compute that with PyTorch's functions")
            return result

    def _describe(
        self,
        name: str,
        describe: Callable[..., Any] | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:  # noqa: ANN401
        """Only a layer's own failure is an error here, so an earlier cause does not replace it."""
        self._found = super()._describe(name, describe, args, kwargs)
        if describe and self._trace.is_in_layer and isinstance(self._found, Opaque):
            try:
                describe(self._trace, *args, **kwargs)
            except Unexportable as cause:
                return self._trace.opaque(str(cause) or f"this use of {name}")
        return self._found

    def _sizes(
        self,
        func: Callable[..., Any],
        symbol: Symbol | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> object:
        """Those that may depend on the points are tensors."""
        plain = func(*args, **kwargs)
        if symbol is None or isinstance(symbol, Dense):
            return plain
        axis = (*args[1:], *kwargs.values(), 0)[0]
        fixed = isinstance(symbol, Rows | Indices)
        if fixed and axis % args[0].ndim:
            return plain
        with tracer_set(self._trace.state):
            sizes = func(*args, **kwargs)
            if fixed and isinstance(plain, torch.Size):
                sizes = torch.Size([sizes[0], *plain[1:]])
        for size in tensors_in(sizes):
            self._trace.outside(size)
            if size != 0:
                self._counts.add(id(size))
        return sizes

    def _as_numbers(self, tensor: Tensor) -> object:
        """Python's numbers would keep the example's values, so these stay tensors."""
        shape = tensor.shape
        with tracer_set(self._trace.state):
            if tensor.ndim and shape.numel() > 1:
                length: Any = tensor.size(0)
                parts = [tensor[i] for i in range(shape[0])]
            else:
                wide = tensor.double() if tensor.is_floating_point() else tensor.long()
                number = wide.reshape(())
        if not tensor.ndim or shape.numel() == 1:
            self._trace.outside(number)
            return number
        self._expect(length)
        return [self._as_numbers(part) for part in parts]

    def _expect(self, tensor: Tensor, as_truth: bool = False) -> None:
        """Has the file fail on an input where Python would get another value."""
        value = bool(tensor) if as_truth else tensor.item()
        cause = self._trace.opaque(f"The file was exported for the value {value}").cause
        with tracer_set(self._trace.state):
            same = (tensor.bool().int() if isinstance(value, bool) else tensor) == value + 0
            given = same.int().reshape(1)
        self.expectations.append(done := torch.empty(0, dtype=torch.int32))
        message = f"{cause}, and these points give another; let PyTorch's functions handle both"
        place(self._trace.state, "Expect", [given], [Output(done, [0])], message_s=message)

    def _extreme(self, function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., object]:
        """Python's `min` and `max` would branch, as in `topk(min(k, len(scores)))`."""

        def extreme(builtin: Callable[..., object], *args: Any, **kwargs: object) -> object:  # noqa: ANN401
            numbers = all(isinstance(a, int) or (type(a) is Tensor and a.ndim == 0) for a in args)
            if len(args) != 2 or kwargs or not numbers or not any(map(self._follows, args)):
                return builtin(*args, **kwargs)
            return function(*map(torch.as_tensor, args))

        return extreme
