"""Folds the norms of a traced graph, and makes an ONNX model of it."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper, numpy_helper

from spvox._errors import InvalidArgument
from spvox.pytorch._int8 import weight_ranges
from spvox.pytorch._onnx.symbols import Node, needed

_DOMAIN, _VERSION = "spvox", 1


@dataclass(frozen=True)
class Port:
    node: Node
    shape: list[int | str]


def _fold(nodes: list[Node], outputs: list[Node]) -> dict[Node, Node]:
    """Moves each scale and shift into the one node that feeds it, in double. Gives where to."""
    readers = Counter([*outputs, *(source for node in nodes for source in node.inputs)])
    hosts: dict[Node, Node] = {}
    for node in nodes:
        if node.type != "ScaleShift" or readers[node.inputs[0]] > 1:
            continue
        host = hosts.get(node.inputs[0], node.inputs[0])
        # (x - origin) * scale is exact near the origin, and x * scale - origin * scale is not.
        shifts = host.type == "ScaleShift" and host.constants[1].any()
        if host.type in ("SparseConvolution", "Linear", "ScaleShift") and not shifts:
            (weight, bias), (scale, shift) = host.constants, node.constants
            scaled = (weight.movedim(0, -1) * scale).movedim(-1, 0)
            host.constants, hosts[node] = [scaled, bias * scale + shift], host
    return hosts


def _unique(name: str, taken: Counter[str]) -> str:
    """`taken` counts the tries of each name."""
    free = name
    while free in taken:
        free = f"{name}_{taken[name]}"
        taken[name] += 1
    taken[free] = 1
    return free


def _require_within(
    what: str, value: float, least: float, most: float, node: Node | None = None
) -> None:
    """`Network` has these limits."""
    if not least <= value <= most:
        where = f" of a {node.type}{node.place}" if node else ""
        raise InvalidArgument(
            f"spvox::export_onnx: {what}{where} must be {least:g} to {most:.10g} in a file, "
            f"got {value}; export a part of the model, or change that"
        )


def _check_limits(node: Node, channels: dict[Node, int], hosts: dict[Node, Node]) -> None:
    """Adds the node's `channels`."""
    widths = [channels[hosts.get(source, source)] for source in node.inputs]
    multiplies = node.type in ("SparseConvolution", "Linear")
    channels[node] = (
        len(node.constants[0])
        if multiplies
        else sum(widths)
        if node.type == "Concat"
        else widths[0]
    )
    attributes: dict[str, Any] = node.attributes
    _require_within("the channels", channels[node], 1, 2**15, node)
    _require_within("the inputs", len(widths), 1, 256, node)
    _require_within("the slope", attributes.get("alpha", 0), -3e38, 3e38, node)
    _require_within("the epsilon", attributes.get("epsilon", 1), 0, 3e38, node)
    _require_within("the axes", len(attributes.get("dims", [1])), 1, 8, node)
    if multiplies:
        _require_within(
            "the weights of a tap", channels[node] * node.constants[0].shape[-1], 1, 2**28, node
        )
    if "precision" in attributes:
        _require_within("the products in an int8 sum", node.constants[0][0].numel(), 1, 2**16, node)
        _require_within("the weights", float(node.constants[0].abs().max()), 0, 1e30, node)
    if node.type == "ScatterDense":
        values = channels[node] * math.prod(attributes["input_spatial_shape"])
        _require_within("the values in a sample", values, 1, 2e9, node)


def build_model(source: Port, grid: list[int], outputs: dict[str, Port]) -> bytes:
    """Each output has a node of its own."""
    ends = [port.node for port in outputs.values()]
    nodes = needed(ends)
    hosts = _fold(nodes, ends)
    values = {hosts.get(port.node, port.node): name for name, port in outputs.items()}
    values[source.node] = "input"
    taken, channels = Counter(values.values()), {source.node: int(source.shape[1])}
    _require_within("the input's channels", channels[source.node], 1, 2**15)
    _require_within("the number of nodes", len(nodes) - len(hosts) - 1, 1, 2**14)
    held = sum(4 * c.numel() for node in nodes if node not in hosts for c in node.constants)
    _require_within("the bytes of the weights", held, 0, 2**31 - 2**25)
    nodes[1].attributes.setdefault("input_spatial_shape", grid)

    written, constants = [], []
    for node in (node for node in nodes[1:] if node not in hosts):
        _check_limits(node, channels, hosts)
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
    model = helper.make_model(
        helper.make_graph(written, "network", ports[:1], ports[1:], constants),
        producer_name="spvox",
        ir_version=8,
        opset_imports=[helper.make_opsetid(_DOMAIN, _VERSION)],
    )
    contents: bytes = model.SerializeToString()
    return contents
