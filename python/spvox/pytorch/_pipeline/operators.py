"""Functions that point-cloud projects use, and for which PyTorch's exporter has no nodes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


def _logical(kind: str) -> Callable[..., Any]:
    """As in `mask &= other`."""
    return lambda graph, a, b: graph.op(kind, a, b)


def _diff(context: object, x: Any, order: Any, dim: Any, before: Any, after: Any) -> Any:  # noqa: ANN401
    graph: Any = context  # PyTorch 2.4 needs a class as the type of the first argument

    def constant(value: int) -> Any:  # noqa: ANN401
        return graph.op("Constant", value_t=torch.tensor([value]))

    axis = int(dim.node().t("value"))
    parts = [part for part in (before, x, after) if not part.node().mustBeNone()]
    x = graph.op("Concat", *parts, axis_i=axis)
    for _ in range(int(order.node().t("value"))):
        later = graph.op("Slice", x, constant(1), constant(2**62), constant(axis))
        x = graph.op("Sub", later, graph.op("Slice", x, constant(0), constant(-1), constant(axis)))
    return x


_OPERATORS = {
    "aten::__iand_": _logical("And"),
    "aten::__ior_": _logical("Or"),
    "aten::__ixor_": _logical("Xor"),
    "aten::diff": _diff,
}


@contextmanager
def further_operators(opset: int) -> Iterator[None]:
    exporter: Any = torch.onnx
    with ExitStack() as stack:
        for name, nodes in _OPERATORS.items():
            exporter.register_custom_op_symbolic(name, nodes, opset)
            stack.callback(exporter.unregister_custom_op_symbolic, name, opset)
        yield
