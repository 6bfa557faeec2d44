"""The nodes of TorchSparse's layers. Each takes the result, and then the arguments.

A tensor with a `spatial_range` gives a file on that grid, and any other a file on signed cells.
"""

from typing import NamedTuple

from torch import Tensor, nn

from spvox._backend.codes import MAX
from spvox._backend.layers import WeightedLayer
from spvox._errors import InvalidArgument
from spvox.pytorch._onnx.counts import SAMPLES, Count
from spvox.pytorch._onnx.functions import add_range
from spvox.pytorch._onnx.overlay import output_bound
from spvox.pytorch._onnx.symbols import Attribute, Cells, Dense, Rows, Unexportable
from spvox.pytorch._onnx.trace import COORDINATES, Trace, Voxels
from spvox.torchsparse import v1, v2
from spvox.torchsparse._convolution import descent_to
from spvox.torchsparse._geometry import Clip, Geometry, Taps
from spvox.torchsparse._sites import UNIT, Layout
from spvox.torchsparse._sizes import Axes
from spvox.torchsparse._tensor import SparseBase
from spvox.torchsparse.v2 import _caches


class Form(NamedTuple):
    """What an input has beside its `Voxels`."""

    kind: type[SparseBase]
    stride: Axes


def is_plain(x: SparseBase) -> bool:
    kinds = v1.SparseTensor, v2.SparseTensor
    return type(x) in kinds and not x.coords.is_floating_point() and min(x.stride) >= 1


def layout_in_file(x: SparseBase, is_signed: bool) -> Layout:
    return Layout(x._is_divided, tuple(x.stride) if is_signed else UNIT)


def indices_of(x: SparseBase, is_signed: bool) -> Tensor:
    """As a file has them."""
    return layout_in_file(x, is_signed).positions("export_onnx", x.coords)


def voxels_of(x: SparseBase) -> Voxels:
    form, is_signed = Form(type(x), tuple(x.stride)), x.spatial_range is None
    sites = x._sites("export_onnx")
    batch_size, *shape = x.spatial_range or (sites.batch_size, *x.stride)
    return Voxels(x.feats, indices_of(x, is_signed), shape, batch_size, is_signed, form)


def fresh_input(trace: Trace, given: Voxels) -> SparseBase:
    assert given.form is not None
    kind, stride = given.form
    if kind is v2.SparseTensor and _caches.is_global():
        raise InvalidArgument(
            "spvox::export_onnx: its trial runs would write to the global tensor cache; set the "
            "mode SEPARATE_TENSOR_CACHE meanwhile"
        )
    layout = Layout(kind._is_divided, stride if given.is_signed else UNIT)
    x = kind._plain(given.features, layout.coords(given.indices), stride)
    if not given.is_signed:
        x.spatial_range = Count(given.batch_size, trace, SAMPLES), *given.shape
    bind_input(trace, x)
    return x


def bind_input(trace: Trace, x: SparseBase) -> None:
    trace.cells.node = trace.input if x.spatial_range is None else None
    trace.cells.stride = tuple(x.stride)
    trace.bind(x.feats, Rows(trace.input, trace.cells))
    trace.bind_coords(x.coords, trace.cells)


def rows_of(trace: Trace, x: SparseBase) -> tuple[Rows, Cells]:
    """The features of `x`, on its coordinates as they are now."""
    rows, cells = trace.expect(Rows, x.feats), trace.cells_at(x.coords)
    if rows.cells is not cells:
        raise Unexportable("coordinates that are not those of their features")
    if tuple(x.stride) != cells.stride:
        raise Unexportable("a stride that is not that of its coordinates")
    if x.spatial_range and (cells.node or [*x.spatial_range] != [trace.batch_size, *cells.shape]):
        raise Unexportable("a spatial_range that does not follow from the example's")
    return rows, cells


def convolution(
    trace: Trace,
    y: SparseBase,
    owner: WeightedLayer,
    x: SparseBase,
    kernel: Tensor,
    bias: Tensor | None,
    layer: Geometry,
) -> Rows:
    if trace.symbol(y.coords) is None:
        trace.bind(y.coords, COORDINATES)
    rows, cells = rows_of(trace, x)
    weight = layer.taps.by_outputs(trace.constant(kernel))
    bias = weight.new_zeros(len(weight)) if bias is None else trace.constant(bias).flatten()
    if layer.generative:
        raise Unexportable("a generative layer of TorchSparse")
    if layer.is_pointwise:
        result = Rows(trace.node("Linear", [rows.node], weight.flatten(1), bias), cells)
    else:
        if layer.stride == UNIT:
            output = cells
        elif layer.transposed:
            down = descent_to(x, layer)[0]
            layer, output = down.layer._replace(transposed=True), trace.cells_at(down.coords)
        else:
            output = _coarser(trace, x, cells, layer, y)
            trace.bind_coords(y.coords, output)
        describe = _on_signed_cells if cells.node else _on_grid
        kind, weight, window = describe(cells, output, layer, weight)
        if not cells.node and "stride" in window:
            window["output_bound"] = output_bound(y.coords)
        inputs = [rows.node, output.node] if output.node else [rows.node]
        result = Rows(trace.node(kind, inputs, weight, bias, groups=1, **window), output)
    add_range(result.node, owner)
    return result


def _coarser(trace: Trace, x: SparseBase, cells: Cells, layer: Geometry, y: SparseBase) -> Cells:
    if layer.clip is Clip.FROM_LEAST:
        raise Unexportable(
            "a strided layer of TorchSparse 1.4 whose kernel_size is not its stride, and whose "
            "cells therefore depend on the least coordinate"
        )
    if layer.clip is Clip.SIGNED_GRID or (layer.clip is Clip.GRID and not x.spatial_range):
        raise Unexportable(
            "a strided layer whose cells depend on the least or the largest coordinate (those do "
            "not with a spatial_range, or with the kmap_mode 'hashmap' and a kernel_size that is "
            "the stride)"
        )
    if layer in cells.reached:
        return cells.reached[layer]
    made = Cells(list(y.stride), origin=cells, stride=tuple(y.stride))
    if cells.node:
        window = layer.reach.mirrored().window(layer.stride)[0]
        shape: dict[str, Attribute] = {"mode": "floor", "stride": list(layer.stride)}
        if not layer.floors:
            shape |= {"mode": "expanded", "kernel_size": window[1:4], "from_zero": window[-1]}
        bound = output_bound(y.coords)
        made.node = trace.node("DerivedCells", [cells.node], output_bound=bound, **shape)
    else:
        whole = not any(map(int.__mod__, cells.shape, layer.stride))
        as_dense = layer.taps == layer.reach == Taps(layer.taps.size, layer.padding)
        if not (y.spatial_range and as_dense and (whole or layer.clip is Clip.GRID)):
            raise Unexportable(
                "a strided layer whose cells or taps are not those of a dense layer on the "
                "spatial_range, as in the kmap_mode 'hashmap'"
            )
        made.shape, made.rulebook = list(y.spatial_range[1:]), str(next(trace.rulebooks))
    return cells.reached.setdefault(layer, made)


def _centred(taps: Taps, weight: Tensor) -> tuple[Taps, Tensor]:
    """With zeros around its taps."""
    below, above = taps.below, taps.mirrored().below
    reaches = [*map(max, below, above)]
    ends = [reaches[axis] - side[axis] for axis in (2, 1, 0) for side in (below, above)]
    return Taps.centred(tuple(2 * n + 1 for n in reaches)), nn.functional.pad(weight, [0, 0, *ends])


_Described = tuple[str, Tensor, dict[str, Attribute]]


def _on_signed_cells(cells: Cells, output: Cells, layer: Geometry, weight: Tensor) -> _Described:
    taps = layer.taps
    if any(taps.window(layer.stride)[1]):
        taps, weight = _centred(taps, weight)
    window: dict[str, Attribute] = {"kernel_size": list(taps.size), "stride": list(layer.stride)}
    window |= {"from_zero": taps.window(layer.stride)[0][-1], "transposed": int(layer.transposed)}
    return "MinkowskiConvolution", weight, window


def _on_grid(cells: Cells, output: Cells, layer: Geometry, weight: Tensor) -> _Described:
    taps, window = layer.taps, dict[str, Attribute](input_spatial_shape=cells.shape)
    if layer.stride == UNIT:
        taps, weight = _centred(taps, weight)
        weight, window["subm"] = weight.flip(1, 2, 3) if layer.transposed else weight, 1
    elif not layer.transposed:
        window |= {"stride": list(layer.stride), "padding": list(taps.below)}
        window["rulebook"] = output.rulebook
    elif output.reached.get(layer._replace(transposed=False)) is cells:
        window |= {"inverse": 1, "rulebook": cells.rulebook}
    else:
        raise Unexportable("a transposed layer on other cells than the strided one gave")
    return "SparseConvolution", weight, window | {"kernel_size": list(taps.size)}


def global_pooling(trace: Trace, y: Tensor, x: SparseBase, reduction: int) -> Rows:
    rows, cells = rows_of(trace, x)
    grid: dict[str, Attribute] = {} if cells.node else {"input_spatial_shape": cells.shape}
    mode = "max" if reduction == MAX else "mean"
    return Rows(trace.node("GlobalPooling", [rows.node], mode=mode, **grid), None)


def dense(trace: Trace, y: Tensor, x: SparseBase) -> Dense:
    rows, cells = rows_of(trace, x)
    node = trace.node("ScatterDense", [rows.node], input_spatial_shape=cells.shape)
    extents = [[], *[[extent] for extent in y.shape[1:]]]
    return Dense(trace.node("Transpose", [node], dims=[0, 2, 3, 4, 1]), extents)


def point_operation(trace: Trace, y: Tensor, *operands: object) -> Rows:
    raise Unexportable("a point operation of TorchSparse")
