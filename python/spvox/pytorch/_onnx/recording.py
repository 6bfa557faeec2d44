"""Records a pass of a model, tries it on other inputs, and makes a checked file of it."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spvox._errors import InvalidArgument
from spvox.minkowski import SparseTensor
from spvox.pytorch._onnx import check, layers, minkowski, torchsparse
from spvox.pytorch._onnx.counts import LARGE_BATCH, PROBED_BATCHES
from spvox.pytorch._onnx.overlay import sparse_rows
from spvox.pytorch._onnx.probes import first_difference, probe
from spvox.pytorch._onnx.recorder import Recorder
from spvox.pytorch._onnx.symbols import Dense, Node, Opaque, Rows, Unexportable, needed
from spvox.pytorch._onnx.trace import Trace, Voxels
from spvox.pytorch.core import SparseConvTensor
from spvox.torchsparse._tensor import SparseBase

Sparse = SparseConvTensor | SparseTensor | SparseBase
LOCK = threading.RLock()
"""A recording replaces methods of the layers' classes while it lasts."""


class Recording(NamedTuple):
    contents: bytes
    nodes: dict[str, Node]
    """By their names in the file."""
    own: "Pass"
    """That on the example."""


def record(
    model: nn.Module, given: Voxels, prefix: str = "", settings: dict[str, str] | None = None
) -> Recording:
    """The names of the nodes start with `prefix`. `settings` are those of a `Voxelize`."""
    from spvox.pytorch._onnx.file import Port, build_model  # onnx is slow to import

    with torch.inference_mode(False), torch.no_grad(), LOCK, evaluating(model):
        witness = own = Pass(model, given, is_probe=False, prefix=prefix)
        own.find_outputs()
        grid, batch = own.trace.cells.shape, max(given.batch_size, 1)
        for batch_size in dict.fromkeys([batch, *PROBED_BATCHES]):
            compare_on(model, own, probe(given, grid, batch_size))
        for rows in 2, 2000:  # `range` and `math` take a number of rows out of sight
            other = compare_on(model, own, probe(given, grid, batch, rows))
        if other and len(given.indices.cpu().unique(dim=0)) < len(given.indices):  # type: ignore[no-untyped-call]
            witness = other  # a file takes one row for each cell
        if own.trace.hides_batch_size:
            for batch_size in 4, 5, LARGE_BATCH:
                compare_on(model, own, probe(given, grid, batch_size))
        if own.trace.asks_for_no_rows:
            compare_on(model, own, probe(given, grid, batch, rows=0))
        outputs = {
            name: Port(node, [f"{name}.rows", *own.values[name].shape[1:]])
            for name, node in own.outputs.items()
        }
        source = Port(own.trace.input, ["rows", given.features.shape[1]])
        cells = {"input_tensor_stride" if given.is_signed else "input_spatial_shape": grid}
        contents, nodes = build_model(source, cells, outputs, settings)
        expected = {
            name: (y, witness.indices.get(name), own.outputs[name])
            for name, y in witness.values.items()
        }
        check.compare(check.loaded(contents, nodes), witness.given, expected, own.trace.rounding)
    return Recording(contents, nodes, own)


def values_of(x: Tensor | Sparse) -> Tensor:
    return x if isinstance(x, Tensor) else x.feats if isinstance(x, SparseBase) else x.features


def _indices_of(x: Sparse, given: Voxels) -> Tensor:
    if isinstance(x, SparseBase):
        return torchsparse.indices_of(x, given.is_signed)
    return x._places() if isinstance(x, SparseTensor) else x.indices


def voxels_of(x: Sparse) -> Voxels:
    if isinstance(x, SparseBase) and torchsparse.is_plain(x):
        return torchsparse.voxels_of(x)
    if isinstance(x, SparseConvTensor):
        grid = x.shadow_copy()._check("export_onnx").grid
        return Voxels(x.features, x.indices, grid[1:], grid[0], False)
    if not isinstance(x, SparseTensor) or not any(x.tensor_stride):
        raise _error(
            "the example must be a SparseConvTensor, or a SparseTensor of spvox.minkowski on "
            f"cells or of spvox.torchsparse, got {type(x).__name__}"
        )
    return Voxels(x.F, x._places(), x.tensor_stride, x._key().cells.batch_size, True)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards its modes and its buffers are as they were."""
    modes = {module: module.training for module in model.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not buffer.is_inference()]
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training
        for buffer, values in buffers:
            if buffer.shape == values.shape:
                buffer.data.copy_(values)


class Pass:
    def __init__(self, model: nn.Module, given: Voxels, is_probe: bool, prefix: str = "") -> None:
        self.given, self.trace = given, Trace(given, keeps_values=is_probe)
        copy = given._replace(
            features=given.features.detach().clone(), indices=given.indices.clone()
        )
        interface = torchsparse if given.form else minkowski if given.is_signed else layers
        x: Sparse = interface.fresh_input(self.trace, copy)
        self.input, before = x, _state_of(x)
        with Recorder(self.trace).watching(model, prefix):
            self.result = model(x)
        self.changes_input = _state_of(x) != before
        named = dict(named_results(self.result, ""))
        self.values = {name: values_of(y) for name, y in named.items()}
        self.indices = {
            name: _indices_of(y, given) for name, y in named.items() if not isinstance(y, Tensor)
        }
        self.outputs: dict[str, Node] = {}

    def find_outputs(self) -> None:
        taken, names = {self.trace.input}, {"input", "__metadata__"}
        for name, value in named_results(self.result, ""):
            sparse = not isinstance(value, Tensor)
            saved = {name, f"{name}.indices", f"{name}.features"} if sparse else {name}
            if saved & names:
                raise _error(f"the name '{name}' is taken; give that output another key")
            self.outputs[name] = output_node(self.trace, name, value, taken)
            taken.add(self.outputs[name])
            names |= saved
        if self.trace.escaped:
            raise _error(
                f"the model may depend on {self.trace.escaped}, which the file would hold fixed; "
                "do without it, or return what comes before it"
            )
        if not self.outputs:
            raise _error(f"the model must return a tensor, got {type(self.result).__name__}")

    def graph(self) -> list[Node]:
        """With a last node for each output."""
        ends = [
            Node("output", name, 0, [node], {"name": name}, place=node.place)
            for name, node in self.outputs.items()
        ]
        return needed(list(self.outputs.values())) + ends


def _state_of(x: Sparse) -> list[object]:
    """What a caller could see of it. A trace keeps its tensors, so no other gets their ids."""
    if isinstance(x, SparseTensor):
        return [id(x.F), x.F._version]
    if isinstance(x, SparseBase):
        parts = [(id(tensor), tensor._version) for tensor in (x.feats, x.coords)]
        return [*parts, x.stride, id(x.spatial_range), id(x._kmaps)]
    tensors = [(id(tensor), tensor._version) for tensor in (x.features, x.indices)]
    keys = [key for key, data in x.indice_dict.items() if not getattr(data, "_is_shared", False)]
    return [*tensors, list(x.spatial_shape), id(x.batch_size), keys]


def compare_on(model: nn.Module, own: Pass, x: Voxels) -> Pass | None:
    """Gives the pass on `x`, if the model takes that."""
    when = f"on {len(x.indices)} other voxels in a batch of {x.batch_size}"
    try:
        other = Pass(model, x, is_probe=True)
    except Exception as error:
        if x.batch_size != own.trace.batch_size or len(x.indices) <= 2 + x.batch_size:
            return None  # a model need not take those
        raise _error(f"the model fails {when}; let it take any voxels: {error}") from error
    if len(x.indices) == 0 and _gives_nothing(own, other):
        return None
    try:
        other.find_outputs()
    except InvalidArgument as error:
        raise _error(f"{when}, {str(error).partition(': ')[2]}") from None
    if node := first_difference(own.graph(), other.graph()):
        raise _error(
            f"{when}, the model has another {node.type}{node.place}; a file holds one graph, so "
            "nothing in it may follow from the example, from chance or from an earlier call"
        )
    return other


def _gives_nothing(own: Pass, empty: Pass) -> bool:
    """Whether a pass on no voxels gave what the file will: no rows, and maps of zeros."""

    def shape(name: str) -> tuple[int, ...]:
        values = own.values[name]
        return (
            tuple(values.shape)
            if isinstance(own.trace.symbol(values), Dense)
            else (0, *values.shape[1:])
        )

    pools = any(node.type == "GlobalPooling" for node in own.graph())
    if pools or list(own.values) != list(empty.values):
        return False
    return all(y.shape == shape(name) and not y.any() for name, y in empty.values.items())


def _error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::export_onnx: {message}")


def named_results(result: object, name: str) -> Iterator[tuple[str, Tensor | Sparse]]:
    """What is no tensor, such as a stride or a batch size, is left out."""
    if isinstance(result, Tensor | Sparse):
        yield name or "output", result
    elif is_dataclass(result) and not isinstance(result, Mapping):
        yield from named_results({f.name: getattr(result, f.name) for f in fields(result)}, name)
    elif isinstance(result, SimpleNamespace):
        yield from named_results(vars(result), name)
    elif isinstance(result, Mapping):
        for key, member in result.items():
            yield from named_results(member, f"{name}.{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for position, member in enumerate(result):
            yield from named_results(member, f"{name or 'output'}.{position}")


def _sparse_rows(trace: Trace, x: Sparse) -> Rows:
    if isinstance(x, SparseBase):
        return torchsparse.rows_of(trace, x)[0]
    return (
        minkowski.signed_rows(trace, x) if isinstance(x, SparseTensor) else sparse_rows(trace, x)[0]
    )


def output_node(trace: Trace, name: str, value: Tensor | Sparse, taken: set[Node]) -> Node:
    """A node that is none of `taken`."""
    symbol = trace.symbol(values_of(value))
    try:
        indices = value.indices if isinstance(value, SparseConvTensor) else None
        for part in symbol, trace.symbol(indices):
            if isinstance(part, Opaque):
                raise Unexportable(part.cause)
        if not isinstance(value, Tensor):
            rows = _sparse_rows(trace, value)
            if rows.cells is None:
                return minkowski.on_samples(trace, rows.node)
            if rows.node not in taken:
                return rows.node
            return trace.node("Concat", [rows.node])
        if isinstance(symbol, Dense):
            node = symbol.node  # the file joins a map's nodes, so a twin of the last costs nothing
            return trace.node(node.type, node.inputs, **node.attributes) if node in taken else node
        if not isinstance(symbol, Rows):
            raise Unexportable
        if symbol.cells and (not symbol.cells.shape or not symbol.cells.in_order):
            raise Unexportable("rows whose order the file would change, without their indices")
        by_sample = symbol.cells is None and trace.cell_sets
        return trace.node(
            "Features", [minkowski.on_samples(trace, symbol.node) if by_sample else symbol.node]
        )
    except Unexportable as error:
        cause = str(error) or "a tensor that is no layer's result"
        raise _error(
            f"'{name}' needs {cause}, which cannot be exported; return what comes before it, "
            "and do the rest in your program"
        ) from None
