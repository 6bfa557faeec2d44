"""The nodes of the layers of spconv's interface. Each takes the result, and then the arguments."""

import math

import torch
from torch import Tensor

from spvox._backend.cells import sizes_of
from spvox._cumm.tensorview import Activation
from spvox.pytorch._onnx.counts import SAMPLES, Count
from spvox.pytorch._onnx.functions import add_range, add_rows
from spvox.pytorch._onnx.overlay import describe_overlay, is_sorted, output_bound, sparse_rows
from spvox.pytorch._onnx.symbols import Attribute, Cells, Dense, Rows, Unexportable
from spvox.pytorch._onnx.trace import Trace, Voxels
from spvox.pytorch._window_layer import WindowLayer
from spvox.pytorch.conv import SparseConvolution
from spvox.pytorch.core import ConvAlgo, SparseConvTensor
from spvox.pytorch.modules import SparseModule
from spvox.pytorch.pool import SparseGlobalMaxPool, SparseMaxPool


def fresh_input(trace: Trace, given: Voxels) -> SparseConvTensor:
    batch_size = Count(given.batch_size, trace, SAMPLES)
    x = SparseConvTensor(given.features, given.indices, given.shape, batch_size)
    trace.bind_sparse(x, Rows(trace.input, trace.cells))
    return x


def _window(
    trace: Trace, layer: WindowLayer, x: SparseConvTensor, cells: Cells, y: SparseConvTensor
) -> tuple[dict[str, Attribute], Cells]:
    """The attributes of a layer's window, and the cells of its output."""
    kernel_size, *geometry = sizes_of(layer._window(x.indice_dict))
    window: dict[str, Attribute] = {"kernel_size": kernel_size}
    window["input_spatial_shape"] = cells.shape
    if layer.inverse:
        data = x.indice_dict[layer.indice_key or ""]
        geometry = [data.stride, data.padding, data.dilation, [0] * layer.ndim]
    stride, padding, dilation, output_padding = geometry
    pointwise = math.prod(kernel_size + stride) == 1 and not any(padding + output_padding)
    if layer.subm or pointwise:
        return window | {"subm": 1, "dilation": dilation}, cells

    key = layer.transposed, *kernel_size, *(size for sizes in geometry for size in sizes)
    if layer.inverse:
        origin = cells.origin
        if origin is None or origin.reached.get(key) is not cells:
            raise Unexportable("an inverse layer on other cells than its indice_key's layer gave")
        return window | {"inverse": 1, "rulebook": cells.rulebook}, origin
    found = Cells(list(y.spatial_shape), origin=cells, rulebook=str(next(trace.rulebooks)))
    found = cells.reached.setdefault(key, found)
    return window | {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "output_padding": output_padding,
        "transposed": int(layer.transposed),
        "rulebook": found.rulebook,
        "output_bound": output_bound(y.indices),
    }, found


def convolution(
    trace: Trace,
    y: SparseConvTensor,
    layer: SparseConvolution,
    input: SparseConvTensor,
    add_input: SparseConvTensor | None = None,
) -> Rows:
    rows, cells = sparse_rows(trace, input)
    weight = layer._by_outputs(trace.constant(layer.weight), layer._window(input.indice_dict))
    bias = (
        weight.new_zeros(layer.out_channels) if layer.bias is None else trace.constant(layer.bias)
    )
    window, output = _window(trace, layer, input, cells, y)
    node = trace.node("SparseConvolution", [rows.node], weight, bias, groups=layer.groups, **window)
    add_range(node, layer)
    result = Rows(node, output)
    if add_input is not None:
        if add_input.features.shape != y.features.shape:
            raise Unexportable("a sum that broadcasts")
        result = add_rows(trace, [result, trace.expect(Rows, add_input.features)])
    if (activation := layer._activation()) is None:
        return result
    if activation is Activation.LeakyReLU:
        return Rows(trace.node("LeakyRelu", [result.node], alpha=float(layer.act_alpha)), output)
    return Rows(trace.node(activation.name.title(), [result.node]), output)


def pooling(trace: Trace, y: SparseConvTensor, layer: WindowLayer, input: SparseConvTensor) -> Rows:
    rows, cells = sparse_rows(trace, input)
    largest = "clamped_max" if layer.algo is ConvAlgo.Native else "max"
    mode = largest if isinstance(layer, SparseMaxPool) else "mean"
    window, output = _window(trace, layer, input, cells, y)
    return Rows(trace.node("SparsePooling", [rows.node], mode=mode, **window), output)


def global_pooling(trace: Trace, y: Tensor, layer: SparseModule, input: SparseConvTensor) -> Rows:
    rows, cells = sparse_rows(trace, input)
    mode = "max" if isinstance(layer, SparseGlobalMaxPool) else "mean"
    node = trace.node("GlobalPooling", [rows.node], mode=mode, input_spatial_shape=cells.shape)
    return Rows(node, None)


def dense(trace: Trace, y: Tensor, x: SparseConvTensor, channels_first: bool = True) -> Dense:
    rows, cells = sparse_rows(trace, x)
    node = trace.node("ScatterDense", [rows.node], input_spatial_shape=cells.shape)
    extents = [[], *[[extent] for extent in (x.features.shape[1], *cells.shape)]]
    if channels_first:
        return Dense(node, extents)
    last = [0, *range(2, y.ndim), 1]
    return Dense(trace.node("Transpose", [node], dims=last), [extents[axis] for axis in last])


def sparse_add(trace: Trace, y: SparseConvTensor, *terms: SparseConvTensor) -> Rows:
    rows, parts = zip(*(sparse_rows(trace, x) for x in terms), strict=True)
    if all(cells is parts[0] for cells in parts):
        return add_rows(trace, rows)
    node = trace.node("Overlay", [part.node for part in rows])
    columns = torch.eye(1 + len(y.spatial_shape), device="cpu")
    describe_overlay(node, list(parts), columns.repeat(len(parts), 1), y)
    y.indices = y.indices.clone()  # on the example, they may be those of a term
    in_order = all(
        cells.in_order and is_sorted(x.indices) for cells, x in zip(parts, terms, strict=True)
    )
    return Rows(node, Cells(list(y.spatial_shape), in_order=in_order))
