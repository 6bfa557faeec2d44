"""The nodes of the layers of MinkowskiEngine's interface. Each takes the result, and then the
arguments. The manager's own steps become the nodes that make cells."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._backend.codes import MAX, MEAN, SUM
from spvox.minkowski import _sample_layers as samples
from spvox.minkowski._keys import BoundKey, CoordinateMapKey
from spvox.minkowski._manager import CoordinateManager
from spvox.minkowski._tensors import SparseTensor
from spvox.minkowski._window_layers import _Convolution, _Pooling
from spvox.pytorch._onnx.counts import SAMPLES, Count
from spvox.pytorch._onnx.functions import add_range, add_rows
from spvox.pytorch._onnx.overlay import output_bound
from spvox.pytorch._onnx.symbols import Attribute, Cells, Node, Opaque, Rows, Unexportable
from spvox.pytorch._onnx.trace import COORDINATES, Trace, Voxels

_REDUCTIONS = {MAX: "max", MEAN: "mean", SUM: "sum"}


def fresh_input(trace: Trace, given: Voxels) -> SparseTensor:
    own = CoordinateManager(len(given.shape))  # even where tensors share one
    x = SparseTensor(given.features, given.indices, given.shape, coordinate_manager=own)
    bind_input(trace, x)
    return x


def bind_input(trace: Trace, x: SparseTensor) -> None:
    trace.cells.node, trace.cell_sets[x._key().cells] = trace.input, trace.cells
    trace.bind(x.F, Rows(trace.input, trace.cells))
    for numbers in x._places(), x.unique_index, x.inverse_mapping:
        if numbers is not None:
            trace.bind(numbers, COORDINATES)


def watched_steps(trace: Trace) -> dict[str, Callable[..., Any]]:
    """Methods for `CoordinateManager`, which note how it makes cells from those of the trace."""
    derive, unite = CoordinateManager._derive, CoordinateManager._union
    origin = CoordinateManager.origin

    def note(key: BoundKey, node: Node, in_order: bool) -> None:
        node.attributes["output_bound"] = output_bound(key.cells.cells)
        trace.cell_sets[key.cells] = Cells(list(key.tensor_stride), in_order=in_order, node=node)
        trace.bind(key.cells.cells, COORDINATES)

    def derived(
        manager: CoordinateManager, key: BoundKey, window: Sequence[int], kind: int, name: str = ""
    ) -> BoundKey:
        if key.cells not in trace.cell_sets:
            return derive(manager, key, window, kind, name)
        with torch._C.DisableTorchFunction():
            made = derive(manager, key, window, kind, name)
            mode = ("floor", "expanded", "generated")[kind]
            sources = [_maker(trace, key)]
            note(made, trace.node("DerivedCells", sources, mode=mode, **_kernel(window)), True)
        return made

    def united(manager: CoordinateManager, keys: Sequence[BoundKey]) -> tuple[BoundKey, Tensor]:
        if len({key.cells for key in keys}) == 1 or any(
            k.cells not in trace.cell_sets for k in keys
        ):
            return unite(manager, keys)
        with torch._C.DisableTorchFunction():
            made, places = unite(manager, keys)
            node, *others = dict.fromkeys(_maker(trace, key) for key in keys)
            for other in others:
                node = trace.node("UnitedCells", [node, other])
                note(made, node, False)
            trace.bind(places, COORDINATES)
        return made, places

    def is_traced(manager: CoordinateManager) -> bool:
        return any(cells in trace.cell_sets for cells in manager._sets.values())

    def counted(manager: CoordinateManager) -> int:
        number = len(manager._samples)
        return Count(number, trace, SAMPLES) if is_traced(manager) else number

    def sampled(manager: CoordinateManager) -> CoordinateMapKey:
        with torch._C.DisableTorchFunction():
            key = origin(manager)
            if is_traced(manager):
                trace.bind(manager._cells(key), COORDINATES)
        return key

    return {
        "_derive": derived,
        "_union": united,
        "number_of_unique_batch_indices": counted,
        "origin": sampled,
    }


def _kernel(window: Sequence[int]) -> dict[str, Attribute]:
    ndim = (len(window) - 2) // 3
    sizes = [list(window[1 + i * ndim : 1 + (i + 1) * ndim]) for i in range(3)]
    return dict(
        zip(("kernel_size", "stride", "dilation", "from_zero"), [*sizes, window[-1]], strict=True)
    )


def _box(layer: _Convolution | _Pooling, pooling: bool = False) -> dict[str, Attribute]:
    kernel = layer.kernel_generator
    if kernel._listed(pooling):
        raise Unexportable(f"a kernel of the region {kernel.region_type.name}")
    return _kernel(kernel._window(layer.is_transpose, pooling))


def _cells(trace: Trace, key: BoundKey) -> Cells | None:
    """None for those of the samples."""
    if key.cells not in trace.cell_sets and any(key.tensor_stride):
        cause = trace.symbol(key.cells.cells)
        raise Unexportable(
            cause.cause if isinstance(cause, Opaque) else "cells that were pruned, or given"
        )
    return trace.cell_sets.get(key.cells)


def _maker(trace: Trace, key: BoundKey) -> Node:
    cells = _cells(trace, key)
    if cells is None or cells.node is None:
        raise Unexportable("a layer with a kernel on the result of a global pooling")
    return cells.node


def signed_rows(trace: Trace, x: object) -> Rows:
    if not isinstance(x, SparseTensor):
        raise Unexportable("a TensorField")
    rows = trace.expect(Rows, x.F)
    if rows.cells is not _cells(trace, x._key()):
        raise Unexportable("a key that is not that of its features")
    return rows


def on_samples(trace: Trace, node: Node) -> Node:
    """A global pooling has no row for a batch index that the input lacks."""
    return trace.node("Broadcast", [node, trace.node("SampleCells", [trace.input])])


def _onto(
    trace: Trace,
    kind: str,
    x: SparseTensor,
    y: SparseTensor,
    *constants: Tensor,
    **given: Attribute,
) -> Rows:
    _maker(trace, x._key())
    inputs = [signed_rows(trace, x).node, _maker(trace, y._key())]
    return Rows(trace.node(kind, inputs, *constants, **given), _cells(trace, y._key()))


def convolution(
    trace: Trace,
    y: SparseTensor,
    layer: _Convolution,
    input: SparseTensor,
    coordinates: object = None,
) -> Rows:
    kernel = layer.kernel_generator
    taps = trace.constant(layer.kernel).view(kernel.kernel_volume, -1, layer.out_channels)
    bias = taps.new_zeros(taps.shape[2]) if layer.bias is None else trace.constant(layer.bias)[0]
    groups = layer.in_channels // taps.shape[1]
    if layer.use_mm and groups == 1 and y._key().cells is input._key().cells:
        source = signed_rows(trace, input)
        rows = Rows(trace.node("Linear", [source.node], taps[0].T, bias), source.cells)
    else:
        window = _box(layer)
        window |= {"groups": groups, "transposed": int(layer.is_transpose)}
        rows = _onto(
            trace, "MinkowskiConvolution", input, y, kernel._by_outputs(taps), bias, **window
        )
    add_range(rows.node, layer)
    return rows


def pooling(
    trace: Trace, y: SparseTensor, layer: _Pooling, input: SparseTensor, coordinates: object = None
) -> Rows:
    window = _box(layer, pooling=True)
    window |= {"mode": _REDUCTIONS[layer._reduction], "transposed": int(layer.is_transpose)}
    return _onto(trace, "MinkowskiPooling", input, y, **window)


def global_pooling(
    trace: Trace, y: SparseTensor, layer: samples.MinkowskiGlobalPooling, input: SparseTensor
) -> Rows:
    trace.bind(y._places(), COORDINATES)
    rows = signed_rows(trace, input)
    if rows.cells is None:
        return rows
    return Rows(trace.node("GlobalPooling", [rows.node], mode=_REDUCTIONS[layer._reduction]), None)


def broadcast(
    trace: Trace,
    y: SparseTensor,
    layer: samples.MinkowskiBroadcast,
    input: SparseTensor,
    input_glob: SparseTensor,
) -> Rows:
    own = signed_rows(trace, input)
    node = trace.node("Broadcast", [signed_rows(trace, input_glob).node, _maker(trace, y._key())])
    kinds = {
        samples.MinkowskiBroadcast._combine: "",
        samples.MinkowskiBroadcastAddition._combine: "Add",
        samples.MinkowskiBroadcastMultiplication._combine: "Mul",
        samples.MinkowskiBroadcastConcatenation._combine: "Concat",
    }
    if (kind := kinds.get(type(layer)._combine)) is None:
        raise Unexportable
    return Rows(trace.node(kind, [own.node, node]) if kind else node, own.cells)


def instance_norm(
    trace: Trace, y: SparseTensor, layer: samples.MinkowskiInstanceNorm, input: SparseTensor
) -> Rows:
    rows, constants = signed_rows(trace, input), map(trace.constant, (layer.weight, layer.bias))
    _maker(trace, input._key())
    node = trace.node("InstanceNorm", [rows.node], *(c[0] for c in constants), epsilon=layer.eps)
    return Rows(node, rows.cells)


def _moved(trace: Trace, x: SparseTensor, y: SparseTensor) -> Rows:
    same = x._key().cells is y._key().cells
    return signed_rows(trace, x) if same else _onto(trace, "FeaturesAt", x, y)


def union(trace: Trace, y: SparseTensor, layer: object, *inputs: SparseTensor) -> Rows:
    return add_rows(trace, [_moved(trace, x, y) for x in inputs])


def arithmetic(
    trace: Trace, y: SparseTensor, x: SparseTensor, other: SparseTensor, function: object
) -> Rows:
    a, b = (_moved(trace, term, y) for term in (x, other))
    if function in (operator.mul, operator.imul):
        return Rows(trace.node("Mul", [a.node, b.node]), a.cells)
    if function in (operator.sub, operator.isub):
        ones = torch.ones(y.F.shape[1], device="cpu")
        b = Rows(trace.node("ScaleShift", [b.node], -ones, 0 * ones), b.cells)
    elif function not in (operator.add, operator.iadd):
        raise Unexportable("a quotient of tensors")
    return add_rows(trace, [a, b])
