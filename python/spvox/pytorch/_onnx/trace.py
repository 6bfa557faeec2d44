"""The nodes of one pass so far, and the symbol of each tensor."""

from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import torch
from torch import Tensor

from spvox.pytorch._onnx.places import model_line
from spvox.pytorch._onnx.symbols import (
    Attribute,
    Cells,
    Dense,
    Indices,
    Node,
    Opaque,
    Rows,
    Symbol,
    Unexportable,
)
from spvox.pytorch.core import SparseConvTensor

if TYPE_CHECKING:
    from spvox.pytorch._onnx.torchsparse import Form

_Kind = TypeVar("_Kind")
COORDINATES = Opaque("a value that is computed from coordinates")
"""Those of signed cells. It gets its place where it is read."""
_CHANGED = "a tensor that was changed in place, in part or through a view"


class Voxels(NamedTuple):
    """An input of any interface. The `shape` of signed cells is their tensor stride."""

    features: Tensor
    indices: Tensor
    shape: list[int]
    batch_size: int
    is_signed: bool
    form: "Form | None" = None
    """Only a tensor of TorchSparse has one."""


@dataclass
class _Known:
    tensor: Tensor
    """It is kept, so that no later tensor gets its id or its memory."""
    symbol: Symbol
    version: int
    values: Tensor | None

    def is_intact(self) -> bool:
        same = self.values is None or torch.equal(_bits(self.tensor), self.values)
        return same and self.tensor._version == self.version


def _bits(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def spelling_of(cells: Cells) -> Indices:
    """Their indices, with factors of their own."""
    if cells.spelling is None:
        return Indices((cells,), torch.eye(1 + len(cells.shape), dtype=torch.int64, device="cpu"))
    return Indices(cells.spelling.parts, cells.spelling.factors.clone(), cells.spelling.merge)


class Trace:
    def __init__(self, x: Voxels, keeps_values: bool) -> None:
        """With `keeps_values` it also finds the changes that foreign kernels make."""
        self.batch_size = x.batch_size
        self.modules = [""]
        """The names of those that are running, outermost first."""
        self.escaped = ""
        """The first value that went where the trace cannot follow it."""
        self.asks_for_no_rows = self.hides_batch_size = False
        self._numbers, self.rulebooks = count(), count()
        self.overlays: dict[tuple[object, ...], Rows] = {}
        self._keeps_values = keeps_values
        self._known: dict[int, dict[int, _Known]] = {}  # by memory, and then by tensor
        self.cells = Cells(x.shape)
        self.grid_is_fixed = False
        """A model may put its input on a grid of its own, until a layer has taken it."""
        self.input = self.node("input", [])
        self.cell_sets: dict[object, Cells] = {}
        """Those of a coordinate manager."""
        self._coords: dict[int, Cells] = {}  # by the id of TorchSparse's coordinates
        self.types: dict[Node, torch.dtype] = {}
        """That in which PyTorch computed each."""
        self.rounding = 0.0
        """The largest relative step of a type that the pass has used."""

    def node(self, kind: str, inputs: list[Node], *constants: Tensor, **given: Attribute) -> Node:
        values = [constant.detach().to("cpu", torch.float64, copy=True) for constant in constants]
        name = self.modules[-1] or kind
        return Node(kind, name, next(self._numbers), inputs, given, values, self._place())

    def opaque(self, what: str) -> Opaque:
        return Opaque(what + self._place())

    def escape(self, what: str) -> None:
        self.escaped = self.escaped or what + self._place()

    def bind(self, tensor: Tensor, symbol: Symbol) -> None:
        kept = self._keeps_values and not isinstance(symbol, Opaque | Dense)
        if tensor.is_floating_point():
            self.rounding = max(self.rounding, torch.finfo(tensor.dtype).eps)
        if isinstance(symbol, Rows):
            self.types.setdefault(symbol.node, tensor.dtype)
        version = 0 if tensor.is_inference() else tensor._version
        known = _Known(tensor, symbol, version, _bits(tensor) if kept else None)
        self._known.setdefault(memory_of(tensor), {})[id(tensor)] = known

    def bind_sparse(self, x: SparseConvTensor, symbol: Symbol) -> None:
        self.bind(x.features, symbol)
        if self.symbol(x.indices) is None:
            cells = symbol.cells if isinstance(symbol, Rows) else None
            self.bind(x.indices, spelling_of(cells) if cells else symbol)

    def bind_coords(self, coords: Tensor, cells: Cells) -> None:
        self.bind(coords, COORDINATES)
        self._coords[id(coords)] = cells

    def cells_at(self, coords: Tensor) -> Cells:
        """Those of the very tensor that the input or a layer had, if nothing has changed it."""
        known = self._known.get(memory_of(coords), {}).get(id(coords))
        if (
            known
            and known.symbol is COORDINATES
            and known.is_intact()
            and id(coords) in self._coords
        ):
            return self._coords[id(coords)]
        raise Unexportable("coordinates that the model computed, copied or changed")

    def overwrite(self, tensor: Tensor, before: Symbol | None, symbol: Symbol) -> None:
        """Binds a tensor that was changed in place, and all that share its memory."""
        mirrored = None
        if isinstance(before, Indices) and isinstance(symbol, Indices):
            mirrored, symbol = memory_of(before.factors.copy_(symbol.factors)), before
        spoilt = symbol if isinstance(symbol, Opaque) else self.opaque(_CHANGED)
        for other in list(self._known.get(memory_of(tensor), {}).values()):
            if isinstance(other.symbol, Indices) and memory_of(other.symbol.factors) == mirrored:
                self.bind(other.tensor, other.symbol)
            else:  # a symbol is a whole tensor, so its other holders are all of this one
                self.bind(other.tensor, symbol if other.symbol is before else spoilt)
        self.bind(tensor, symbol)

    def symbol(self, tensor: object) -> Symbol | None:
        """None for a constant."""
        if not isinstance(tensor, Tensor) or memory_of(tensor) not in self._known:
            return None
        sharing = self._known[memory_of(tensor)]
        spoilt = (other for other in sharing.values() if isinstance(other.symbol, Opaque))
        known = sharing.get(id(tensor)) or next(spoilt, None)
        if known and known.symbol is COORDINATES:
            return self.opaque(COORDINATES.cause)
        if known and (isinstance(known.symbol, Opaque) or known.is_intact()):
            return known.symbol
        return self.opaque(_CHANGED)

    def expect(self, kind: type[_Kind], tensor: object) -> _Kind:
        symbol = self.symbol(tensor)
        if isinstance(symbol, kind):
            return symbol
        raise Unexportable(
            "features that are computed from indices"
            if kind is Rows and isinstance(symbol, Indices)
            else ""
        )

    def constant(self, value: object) -> Tensor:
        if isinstance(value, Tensor) and self.symbol(value) is None:
            return value
        raise Unexportable

    def _place(self) -> str:
        return (f" in '{self.modules[-1]}'" if self.modules[-1] else "") + model_line()
