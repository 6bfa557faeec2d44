"""Folds the norms of a traced graph, and makes an ONNX model of it."""

from collections import Counter
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from spvox._errors import InvalidArgument
from spvox.pytorch._int8 import weight_ranges
from spvox.pytorch._onnx.symbols import Node

_DOMAIN, _VERSION = "spvox", 1


@dataclass(frozen=True)
class Port:
    node: Node
    shape: list[int | str]


def _needed(outputs: list[Node]) -> list[Node]:
    """In the order that they ran, from the input on."""
    found, unseen = set(outputs), list(outputs)
    while unseen:
        new = set(unseen.pop().inputs) - found
        found |= new
        unseen += new
    return sorted(found, key=lambda node: node.number)


def _fold(nodes: list[Node], outputs: list[Node]) -> dict[Node, Node]:
    """Moves each scale and shift into the one node that feeds it, in double. Gives where to."""
    readers = Counter([*outputs, *(source for node in nodes for source in node.inputs)])
    hosts: dict[Node, Node] = {}
    for node in nodes:
        if node.type != "ScaleShift" or readers[node.inputs[0]] > 1:
            continue
        host = hosts.get(node.inputs[0], node.inputs[0])
        if host.type in ("SparseConvolution", "Linear", "ScaleShift"):
            (weight, bias), (scale, shift) = host.constants, node.constants
            scaled = (weight.movedim(0, -1) * scale).movedim(-1, 0)
            host.constants, hosts[node] = [scaled, bias * scale + shift], host
    return hosts


def _unique(name: str, taken: set[str]) -> str:
    free, number = name, 1
    while free in taken:
        free, number = f"{name}_{number}", number + 1
    taken.add(free)
    return free


def build_model(source: Port, outputs: dict[str, Port]) -> onnx.ModelProto:
    """Each output has a node of its own."""
    ends = [port.node for port in outputs.values()]
    nodes = _needed(ends)
    hosts = _fold(nodes, ends)
    values = {hosts.get(port.node, port.node): name for name, port in outputs.items()}
    values[source.node] = "input"
    taken = set(values.values())

    written, constants = [], []
    for node in (node for node in nodes[1:] if node not in hosts):
        name = _unique(node.name, taken)
        inputs = [values[hosts.get(earlier, earlier)] for earlier in node.inputs]
        for role, constant in zip(("weight", "bias"), node.constants, strict=False):
            if not constant.float().isfinite().all():
                raise InvalidArgument(
                    f"spvox::export_onnx: the {role} of '{name}' is not finite, with its norm "
                    "folded in; check the checkpoint"
                )
            optional = role == "bias" and node.type in ("SparseConvolution", "Linear")
            if not optional or constant.any():
                inputs.append(_unique(f"{name}.{role}", taken))
                constants.append(numpy_helper.from_array(constant.float().numpy(), inputs[-1]))
        if "precision" in node.attributes:  # now that its norm is folded in
            ranges = weight_ranges(node.constants[0].float())
            node.attributes["weight_dynamic_ranges"] = ranges.tolist()
        result = [values.setdefault(node, name)]
        proto = helper.make_node(node.type, inputs, result, name, domain=_DOMAIN)
        proto.attribute.extend(helper.make_attribute(*item) for item in node.attributes.items())
        written.append(proto)

    ports = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, port.shape)
        for name, port in {"input": source, **outputs}.items()
    ]
    return helper.make_model(
        helper.make_graph(written, "network", ports[:1], ports[1:], constants),
        producer_name="spvox",
        ir_version=8,
        opset_imports=[helper.make_opsetid(_DOMAIN, _VERSION)],
    )
