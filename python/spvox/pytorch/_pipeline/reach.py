"""How far the sparse layers of a pipeline look, and how coarse their cells get.

Both count the first region's cells, on each axis in the order of the indices.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from spvox.pytorch._onnx.symbols import Node
from spvox.pytorch._pipeline.networks import Network
from spvox.pytorch._pipeline.regions import Region

_UNBOUNDED = "GlobalPooling", "InstanceNorm"


class _Axis(NamedTuple):
    stride: Fraction
    reach: float
    """A value at `cell * stride` depends on no input that is further away."""


def _window_of(node: Node, axis: int) -> tuple[int, int]:
    """Its stride, and how many of its finer cells it looks to either side."""

    def size(name: str, default: int) -> int:
        sizes = node.attributes.get(name)
        return int(sizes[axis]) if isinstance(sizes, list) else default

    kernel, stride = size("kernel_size", 1), size("stride", 1)
    span = (kernel - 1) * size("dilation", 1)
    if node.type.startswith("Sparse") and not node.attributes.get("subm"):
        return stride, max(size("padding", 0), span - size("padding", 0))
    centred = kernel % 2 == 1 and not node.attributes.get("from_zero")
    return stride, max(span // 2 if centred else span, stride - 1)


def _after(node: Node, inputs: list[_Axis], axis: int, undone: dict[object, Node]) -> _Axis:
    stride, reach = inputs[0].stride, max(own.reach for own in inputs)
    if node.type in _UNBOUNDED:
        return _Axis(stride, math.inf)
    given = node.attributes
    if "kernel_size" not in given and "stride" not in given:
        return _Axis(inputs[-1].stride, reach)
    step, look = _window_of(undone[given["rulebook"]] if given.get("inverse") else node, axis)
    if given.get("inverse") or given.get("transposed") or given.get("mode") == "generated":
        return _Axis(stride / step, reach + look * stride / step)
    return _Axis(stride * step, reach + look * stride)


def reach_and_stride(networks: list[Network]) -> tuple[list[int] | None, list[int] | None]:
    """There is no reach if a layer sees a whole sample or a whole axis, and neither if a region
    starts on cells of its own."""
    if not networks:
        return None, None
    ndim = len(networks[0].region.given.shape)
    reaches, strides = [0.0] * ndim, [1] * ndim
    for axis in range(ndim):
        found: dict[Node, _Axis | None] = {}
        for network in networks:
            start = _start_of(network.region, found, reaches[axis], network is networks[0])
            if start is None:
                return None, None
            undone: dict[object, Node] = {
                node.attributes["rulebook"]: node
                for node in network.nodes
                if "rulebook" in node.attributes and not node.attributes.get("inverse")
            }
            found[network.region.input] = start
            for node in network.nodes[1:]:
                inputs = [found[source] for source in node.inputs]
                known = [own for own in inputs if own]
                if len(known) < len(inputs) or node.type == "Overlay":  # its axes may be others
                    found[node], reaches[axis] = None, math.inf
                    continue
                own = found[node] = _after(node, known, axis, undone)
                reaches[axis] = max(reaches[axis], own.reach)
                strides[axis] = math.lcm(strides[axis], own.stride.numerator)
    return None if math.inf in reaches else [*map(math.ceil, reaches)], strides


def _start_of(
    region: Region, found: dict[Node, _Axis | None], reach: float, is_first: bool
) -> _Axis | None:
    if is_first:
        return _Axis(Fraction(1), 0)
    if region.earlier is None:
        return None
    before, cells = region.earlier
    makers = [node for node, rows in before.values.items() if rows.cells is cells]
    for node in [before.input] if cells is before.cells else makers:
        if own := found.get(node):
            return _Axis(own.stride, reach)
    return None
