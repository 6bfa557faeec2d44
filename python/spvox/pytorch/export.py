"""The way from a model to `spvox::Network`."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn

from spvox._errors import InvalidArgument
from spvox.pytorch._onnx.layers import sparse_rows
from spvox.pytorch._onnx.recorder import Recorder
from spvox.pytorch._onnx.symbols import Dense, Node, Opaque, Rows, Unexportable
from spvox.pytorch._onnx.trace import Trace
from spvox.pytorch.core import SparseConvTensor

__all__ = ["export_onnx"]


def export_onnx(model: nn.Module, example: SparseConvTensor, path: str | PathLike[str]) -> None:
    """Runs `model(example)` in evaluation mode, and writes what it did, with the norms folded.

    The input is called `input`, and a single result `output`. The members of a dict have its keys,
    and those of a tuple are `output.0` and so on. Numbers that Python computes from the example,
    and the branches that it takes, are fixed. Raises `InvalidArgument`, and writes nothing, if an
    output needs something that the file cannot hold.
    """
    from spvox.pytorch._onnx.file import Port, build_model  # onnx is slow to import

    if not isinstance(example, SparseConvTensor):
        raise _error(f"the example must be a SparseConvTensor, got {type(example).__name__}")
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.inference_mode(False), torch.no_grad():
            copies = example.features.clone(), example.indices.clone()
            x = SparseConvTensor(*copies, example.spatial_shape, example.batch_size)
            trace = Trace(x)
            with Recorder(trace).watching(model):
                result = model(x)
    finally:
        for module, training in modes.items():
            module.training = training

    outputs: dict[str, Port] = {}
    for name, value in _named(result, ""):
        if name in outputs or name == "input":
            raise _error(f"the name '{name}' is taken; give that output another key")
        earlier = [trace.input, *(port.node for port in outputs.values())]
        shape = (value if isinstance(value, Tensor) else value.features).shape
        outputs[name] = Port(_output(trace, name, value, earlier), [f"{name}.rows", *shape[1:]])
    if not outputs:
        raise _error(f"the model must return a tensor, got {type(result).__name__}")
    onnx_model = build_model(Port(trace.input, ["rows", example.features.shape[1]]), outputs)
    Path(path).write_bytes(onnx_model.SerializeToString())


def _error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::export_onnx: {message}")


def _named(result: object, name: str) -> Iterator[tuple[str, Tensor | SparseConvTensor]]:
    """What is no tensor, such as a stride or a batch size, is left out."""
    if isinstance(result, Tensor | SparseConvTensor):
        yield name or "output", result
    elif isinstance(result, Mapping):
        for key, member in result.items():
            yield from _named(member, f"{name}.{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for position, member in enumerate(result):
            yield from _named(member, f"{name or 'output'}.{position}")


def _output(trace: Trace, name: str, value: Tensor | SparseConvTensor, taken: list[Node]) -> Node:
    """A node that is none of `taken`."""
    symbol = trace.symbol(value if isinstance(value, Tensor) else value.features)
    try:
        if isinstance(symbol, Opaque):
            raise Unexportable(symbol.cause)
        if isinstance(value, SparseConvTensor):
            rows, cells = sparse_rows(trace, value)
            if rows.node not in taken:
                return rows.node
            return trace.node("Concat", [rows.node], input_spatial_shape=cells.shape)
        if isinstance(symbol, Dense):
            copy = trace.node("Transpose", [symbol.node], dims=list(range(value.ndim)))
            return copy if symbol.node in taken else symbol.node
        if not isinstance(symbol, Rows):
            raise Unexportable
        if symbol.cells and (symbol.cells.indices is None or not symbol.cells.in_order):
            raise Unexportable("rows whose order the file would change; return the sparse tensor")
        return trace.node("Features", [symbol.node], input_spatial_shape=trace.cells.shape)
    except Unexportable as error:
        cause = str(error) or "a tensor that is no layer's result"
        raise _error(
            f"'{name}' needs {cause}, which cannot be exported; return what comes before it, "
            "and do the rest in your program"
        ) from None
