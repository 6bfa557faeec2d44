"""The nodes of one pass so far, and the symbol of each tensor."""

from itertools import count
from typing import TypeVar

from torch import Tensor

from spvox.pytorch._onnx.symbols import (
    Attribute,
    Cells,
    Node,
    Opaque,
    Rows,
    Symbol,
    Unexportable,
)
from spvox.pytorch.core import SparseConvTensor

_Kind = TypeVar("_Kind")


class Trace:
    def __init__(self, x: SparseConvTensor) -> None:
        self.batch_size = int(x.batch_size)
        self.modules = [""]
        """The names of those that are running, outermost first."""
        self._numbers = count()
        # Each tensor is kept, so that no later one gets its id.
        self._known: dict[int, tuple[Tensor, int, Symbol]] = {}
        self.cells = Cells(x.indices.clone(), list(x.spatial_shape))
        self.grid_is_fixed = False
        """A model may put its input on a grid of its own, until a layer has taken it."""
        self.input = self.node("input", [])
        self.bind_sparse(x, Rows(self.input, self.cells))

    def node(self, kind: str, inputs: list[Node], *constants: Tensor, **given: Attribute) -> Node:
        values = [constant.detach().cpu().double() for constant in constants]
        return Node(kind, self.modules[-1] or kind, next(self._numbers), inputs, given, values)

    def opaque(self, what: str) -> Opaque:
        return Opaque(f"{what} in '{self.modules[-1]}'" if self.modules[-1] else what)

    def bind(self, tensor: Tensor, symbol: Symbol) -> None:
        self._known[id(tensor)] = tensor, tensor._version, symbol

    def bind_sparse(self, x: SparseConvTensor, symbol: Symbol) -> None:
        self.bind(x.features, symbol)
        self.bind(x.indices, Opaque("features that are computed from indices"))

    def symbol(self, tensor: object) -> Symbol | None:
        """None for a constant."""
        if id(tensor) not in self._known:
            return None
        kept, version, symbol = self._known[id(tensor)]
        if kept._version == version or isinstance(symbol, Opaque):
            return symbol
        return self.opaque("a tensor that was changed in place, in part or through a view,")

    def expect(self, kind: type[_Kind], tensor: object) -> _Kind:
        symbol = self.symbol(tensor)
        if isinstance(symbol, kind):
            return symbol
        raise Unexportable

    def constant(self, value: object) -> Tensor:
        if isinstance(value, Tensor) and self.symbol(value) is None:
            return value
        raise Unexportable
