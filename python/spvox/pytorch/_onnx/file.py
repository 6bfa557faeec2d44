"""Folds the norms of a traced graph, and makes an ONNX model of it."""

from collections import Counter
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from spvox._errors import InvalidArgument
from spvox.pytorch._onnx.symbols import Node, needed

DOMAIN, VERSION = "spvox", 1
_PRODUCTS = "SparseConvolution", "MinkowskiConvolution", "Linear"
_MOST_BYTES = 2**31 - 2**25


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
        if host.type in (*_PRODUCTS, "ScaleShift") and not shifts:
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


def describe(model: onnx.ModelProto, entries: dict[str, str]) -> None:
    helper.set_model_props(model, {f"spvox.{key}": text for key, text in entries.items() if text})


def build_model(
    source: Port,
    cells: dict[str, list[int]],
    outputs: dict[str, Port],
    settings: dict[str, str] | None = None,
) -> tuple[bytes, dict[str, Node]]:
    """Each output has a node of its own. `cells` is the attribute that describes the input's.
    Also gives the nodes by their names in the file."""
    ends = [port.node for port in outputs.values()]
    nodes = needed(ends)
    hosts = _fold(nodes, ends)
    values = {hosts.get(port.node, port.node): name for name, port in outputs.items()}
    values[source.node] = "input"
    taken, named = Counter(values.values()), dict[str, Node]()
    held = sum(4 * c.numel() for node in nodes if node not in hosts for c in node.constants)
    if held > _MOST_BYTES:
        raise InvalidArgument(
            f"spvox::export_onnx: the weights take {held} bytes, and a file holds {_MOST_BYTES}; "
            "export a part of the model"
        )
    nodes[1].attributes = cells | nodes[1].attributes

    written, constants = [], []
    for node in (node for node in nodes[1:] if node not in hosts):
        name = _unique(node.name, taken)
        named[name] = node
        inputs = [values[hosts.get(earlier, earlier)] for earlier in node.inputs]
        for role, constant in zip(("weight", "bias"), node.constants, strict=False):
            if not constant.float().isfinite().all():
                raise InvalidArgument(
                    f"spvox::export_onnx: the {role} of '{name}' is not finite, with its norm "
                    "folded in; check the checkpoint"
                )
            optional = role == "bias" and node.type in _PRODUCTS
            if not optional or constant.any():
                inputs.append(_unique(f"{name}.{role}", taken))
                constants.append(numpy_helper.from_array(constant.float().numpy(), inputs[-1]))
        if "precision" in node.attributes:  # now that its norm is folded in
            ranges = node.constants[0].float().flatten(1).abs().amax(1).clamp(min=1e-30)
            node.attributes["weight_dynamic_ranges"] = ranges.tolist()
        result = [values.setdefault(node, name)]
        proto = helper.make_node(node.type, inputs, result, name, domain=DOMAIN)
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
        opset_imports=[helper.make_opsetid(DOMAIN, VERSION)],
    )
    describe(model, settings or {})
    return model.SerializeToString(), named
