"""Turns the entry and the exits of each region into one `SparseNetwork` node."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import onnx
import torch
from onnx import NodeProto, TensorProto, helper

from spvox.pytorch._onnx.file import DOMAIN, Port, build_model
from spvox.pytorch._onnx.symbols import Node, needed
from spvox.pytorch._pipeline.placeholders import error
from spvox.pytorch._pipeline.regions import VALUES, Exit, Region, RegionTrace

_TYPES = {
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
}


class Network(NamedTuple):
    region: Region
    file: bytes
    nodes: list[Node]
    ports: dict[Node, int]
    """The first of the node's outputs for each of the network's."""
    exits: dict[int, tuple[Node, Exit]]
    """By their numbers, with the output of the network that each takes."""
    dtype: str


def _number(node: NodeProto, kind: str) -> int | None:
    return node.attribute[0].i if (node.domain, node.op_type) == (DOMAIN, kind) else None


def _outputs(region: Region, exits: dict[int, Exit]) -> dict[int, tuple[Node, Exit]]:
    """Indices come with the latest value on their cells, so that they hinder no fusion."""
    ends = [exit.node for exit in exits.values() if exit.part == VALUES]
    used = needed(ends) if ends else []
    chosen = {}
    for number, exit in exits.items():
        if exit.cells and not (exit.cells.shape and exit.cells.in_order):
            raise error(
                f"the model reads rows{exit.node.place} whose order the file would change; "
                "return them to the cells of an earlier tensor first"
            )
        alike = [n for n in used if n in region.values and region.values[n].cells is exit.cells]
        latest = [n for n in alike if n in ends] or alike or [exit.node]
        chosen[number] = exit.node if exit.part == VALUES else latest[-1], exit
    return chosen


def networks_of(model: onnx.ModelProto, trace: RegionTrace, dtype: str | None) -> list[Network]:
    """Those of the regions that the outputs need."""
    for node in model.graph.node:
        if (number := _number(node, "Refused")) is not None:
            raise error(
                f"an output needs {trace.refusals[number]}, which cannot be exported; write that "
                "part with the layers and functions that export_onnx takes"
            )
    numbers = [_number(node, "Exit") for node in model.graph.node]
    networks = []
    for region in trace.regions:
        own = {n: trace.exits[n] for n in numbers if n is not None}
        exits = _outputs(region, {n: exit for n, exit in own.items() if exit.region is region})
        if not exits:
            continue
        sparse = {node: exit.cells is not None for node, exit in exits.values()}
        ports, nodes = dict[Node, int](), needed(list(sparse))
        for node in sparse:
            ports[node] = sum(3 if sparse[earlier] else 1 for earlier in ports)
        outputs = {
            f"output.{port}": Port(node, ["rows", *region.shapes[node][1:]])
            for node, port in ports.items()
        }
        given = region.given
        cells = {"input_tensor_stride" if given.is_signed else "input_spatial_shape": given.shape}
        source = Port(region.input, ["rows", given.features.shape[1]])
        half = any(trace.types.get(node) == torch.float16 for node in nodes[1:])
        calibrated = any("precision" in node.attributes for node in nodes)
        chosen = dtype or ("int8" if calibrated else "f16" if half else "f32")
        chosen = "f32" if chosen == "int8" and not calibrated else chosen
        file = build_model(source, cells, outputs)[0]
        networks.append(Network(region, file, nodes, ports, exits, chosen))
    if dtype == "int8" and not any(network.dtype == "int8" for network in networks):
        raise error("no layer has a range for int8; call calibrate first")
    return networks


def _nodes_of(entry: NodeProto, network: Network, graph: onnx.GraphProto) -> Iterator[NodeProto]:
    """The outputs of the last are the entry's own, with a number."""
    name, half = entry.output[0], network.dtype == "f16"
    types = TensorProto.FLOAT16 if half else TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
    inputs = [f"{name}.{part}" for part in ("features", "indices", "grid")]
    for source, target, kind in zip(entry.input, inputs, types, strict=True):
        yield helper.make_node("Cast", [source], [target], f"{target}.cast", to=kind)
    outputs: list[str] = []
    for node in network.ports:
        sparse = any(own is node and exit.cells for own, exit in network.exits.values())
        ranks = (2, 2, 1) if sparse else (len(network.region.shapes[node]),)
        for kind, rank in zip(types, ranks, strict=False):
            outputs.append(f"{name}.{len(outputs)}")
            graph.value_info.append(helper.make_tensor_value_info(outputs[-1], kind, [None] * rank))
    options = {"network": network.file, "half": int(half), "int8": int(network.dtype == "int8")}
    yield helper.make_node("SparseNetwork", inputs, outputs, name, domain=DOMAIN, **options)  # type: ignore[arg-type]


def with_networks(
    placed: onnx.ModelProto, regions: list[Region], networks: list[Network]
) -> onnx.ModelProto:
    model, nodes = copy.deepcopy(placed), list[NodeProto]()
    by_region = {network.region: network for network in networks}
    exits = {
        n: (net.ports[node], exit) for net in networks for n, (node, exit) in net.exits.items()
    }
    for node in placed.graph.node:
        if (number := _number(node, "Entry")) is not None:
            nodes += _nodes_of(node, by_region[regions[number]], model.graph)
        elif (number := _number(node, "Exit")) is not None:
            port, exit = exits[number]
            source, kind = f"{node.input[0]}.{port + exit.part}", _TYPES[exit.output.tensor.dtype]
            nodes.append(helper.make_node("Cast", [source], [*node.output], node.name, to=kind))
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model
