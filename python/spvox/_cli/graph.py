"""What the nodes of a pipeline tell about running it in tiles."""

from collections.abc import Iterator

import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

_ROW_BY_ROW = frozenset(
    """Abs Acos Add And Asin Atan BatchNormalization Cast Ceil Celu Clip Cos Div Elu Equal Erf Exp
    Expand Flatten Floor Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN
    LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg Not OneHot Or Pow PRelu Reciprocal Relu
    Reshape Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Squeeze Sub Tan Tanh Tile Unsqueeze
    Where Xor SparseNetwork Voxelize""".split()  # noqa: SIM905
)
_ALONG_AXES = {
    **dict.fromkeys(["ArgMax", "ArgMin", "Concat", "Gather", "GatherElements", "Split"], 0),
    **dict.fromkeys(["LayerNormalization", "LogSoftmax", "LpNormalization", "Softmax", "TopK"], -1),
}
"""With their default axis. `Slice`, `CumSum` and the reductions are such too."""
_AXES_INPUT = {"Slice": 3, "CumSum": 1, "ReduceSum": 1}


def _reads(node: NodeProto) -> Iterator[str]:
    """The values that reach its results. A grid changes none within the margins."""
    if node.op_type != "Shape":
        yield from node.input[: 2 if node.op_type == "SparseNetwork" else None]
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _keeps_rows_apart(node: NodeProto, varying: set[str], constants: dict[str, NodeProto]) -> bool:
    kind, given = node.op_type, {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if kind in ("MatMul", "Gemm"):
        return node.input[1] not in varying and not given.get("transA")
    if kind == "Gather" and node.input[1] in varying:
        return True
    if kind == "ScatterND":  # an assignment to a slice, at places that no value chooses
        return node.input[1] not in varying
    if kind == "Concat" and not varying.intersection(node.input[1:]):
        return True
    if kind in _AXES_INPUT:
        maker = constants.get("".join(node.input[_AXES_INPUT[kind] :][:1]))
        return maker is not None and bool(numpy_helper.to_array(maker.attribute[0].t).all())
    if kind.startswith("Reduce"):
        return 0 not in given.get("axes", [0])
    return given.get("axis", _ALONG_AXES[kind]) != 0 if kind in _ALONG_AXES else kind in _ROW_BY_ROW


def row_mixer(graph: GraphProto) -> str | None:
    """The type of a node through which one point may change another's result, beyond what the
    sparse layers reach."""
    grids = {v.name for v in graph.value_info if len(v.type.tensor_type.shape.dim) == 1}
    varying = {"points"}
    for node in graph.node:
        if varying.intersection(_reads(node)):
            varying.update(node.output)
            if node.op_type == "Voxelize":
                varying.difference_update(node.output[2:3])
            elif node.op_type == "SparseNetwork":
                varying.difference_update(grids.intersection(node.output[2:]))
    constants = {node.output[0]: node for node in graph.node if node.op_type == "Constant"}
    needed = {
        port.name
        for port in graph.output
        if [d.dim_param for d in port.type.tensor_type.shape.dim][:1] == ["points"]
    }
    for node in reversed(graph.node):
        if (needed & varying).intersection(node.output):
            if not _keeps_rows_apart(node, varying, constants):
                return str(node.op_type)
            needed.update(_reads(node))
    return None


def widest_layer(graph: GraphProto) -> int:
    """The most channels that a sparse layer gives."""
    files = [a.s for node in graph.node for a in node.attribute if a.name == "network"]
    weights = (w for file in files for w in onnx.load_model_from_string(file).graph.initializer)
    return max((weight.dims[0] for weight in weights if weight.dims), default=0)
