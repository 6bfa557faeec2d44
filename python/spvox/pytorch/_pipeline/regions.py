"""A trace of several sparse regions, which gives each of their values an exit."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from spvox._errors import InvalidArgument
from spvox.pytorch._onnx.recording import output_node
from spvox.pytorch._onnx.symbols import Cells, Dense, Node, Opaque, Rows, Symbol
from spvox.pytorch._onnx.trace import COORDINATES, Trace, Voxels
from spvox.pytorch._pipeline.placeholders import Output, by_rows, place, tracer_set
from spvox.pytorch.core import SparseConvTensor

VALUES, INDICES, GRID = range(3)
"""The parts of a sparse output, in the order of the node's outputs."""
OUTSIDE = Opaque("a value that the model computed from its points")


@dataclass(eq=False)
class Region:
    input: Node
    cells: Cells
    given: Voxels
    """Its example."""
    token: Tensor
    """The output of its entry, and the input of its exits."""
    has_fixed_grid: bool
    earlier: "tuple[Region, Cells] | None"
    """The cells of another region on which it starts."""
    cause: str
    """Why it is no part of the region before it."""
    values: dict[Node, Rows] = field(default_factory=dict)
    shapes: dict[Node, list[int]] = field(default_factory=dict)


class Exit(NamedTuple):
    region: Region
    node: Node
    cells: Cells | None
    """None for a dense output."""
    part: int
    output: Output


class RegionTrace(Trace):
    def __init__(self, state: object) -> None:
        super().__init__(Voxels(torch.empty(0), torch.empty(0), [], 1, False), keeps_values=False)
        self.state = state
        self.regions: list[Region] = []
        self.exits: list[Exit] = []
        self.refusals: list[str] = []
        self.is_in_layer = False
        """The tracer does not see what a layer makes."""

    def open(
        self,
        given: Voxels,
        inputs: list[Tensor],
        has_fixed_grid: bool,
        earlier: Cells | None,
        cause: str,
    ) -> None:
        """Ends the region at hand. `inputs` are the features, the indices and the grid."""
        for known in [known for sharing in self._known.values() for known in sharing.values()]:
            if not isinstance(known.symbol, Opaque):
                known.symbol = OUTSIDE
        before = (self.regions[-1], earlier) if earlier else None
        self.batch_size, self.cells = given.batch_size, Cells(given.shape)
        self.input, self.grid_is_fixed = self.node("input", []), True
        self.cell_sets.clear()
        token = torch.empty(0)
        place(self.state, "Entry", inputs, [Output(token, [0])], number_i=len(self.regions))
        region = Region(self.input, self.cells, given, token, has_fixed_grid, before, cause)
        self.regions.append(region)

    def bind(self, tensor: Tensor, symbol: Symbol) -> None:
        super().bind(tensor, symbol)
        if isinstance(symbol, Rows | Dense) and symbol.node is not self.input:
            self._leave(tensor, symbol)
        elif isinstance(symbol, Opaque) and (self.is_in_layer or symbol is COORDINATES):
            self.refuse(tensor, symbol.cause)

    def bind_sparse(self, x: SparseConvTensor, symbol: Symbol) -> None:
        is_new = self.symbol(x.indices) is None
        super().bind_sparse(x, symbol)
        if not isinstance(symbol, Rows):
            return
        if is_new:
            self._exit(symbol.node, symbol.cells, INDICES, by_rows(x.indices))
        if not self.regions[-1].has_fixed_grid:
            grid = torch.tensor(x.spatial_shape, device="cpu")
            self._exit(symbol.node, symbol.cells, GRID, Output(grid, grid.shape))
            x.spatial_shape = self.extents_of(grid)

    def take_indices(self, x: SparseConvTensor, rows: Rows, cells: Cells) -> None:
        """Those that the model computed need no second computation outside the network."""
        if cells.spelling and cells.in_order:
            self.regions[-1].shapes[rows.node] = [*x.features.shape]
            self._exit(rows.node, cells, INDICES, by_rows(x.indices))

    def outside(self, tensor: Tensor) -> None:
        """For one that follows from the points, and whose value the tracer has."""
        super().bind(tensor, OUTSIDE)

    def extents_of(self, grid: Tensor) -> list[int]:
        """They are tensors, as the tracer's own sizes are."""
        axes = range(len(grid))
        with tracer_set(self.state):
            extents = [grid[axis] for axis in axes]
        for extent in extents:
            self.outside(extent)
        return extents  # type: ignore[return-value]

    def refuse(self, tensor: Tensor, cause: str) -> None:
        """It is an error only if an output needs it."""
        if self.regions and self.regions[-1].cause and "cells" in cause:
            cause += f", since its region starts after {self.regions[-1].cause}"
        unknown = Output(tensor, [None] * tensor.ndim)
        place(self.state, "Refused", [], [unknown], number_i=len(self.refusals))
        self.refusals.append(cause)

    def _leave(self, tensor: Tensor, symbol: Rows | Dense) -> None:
        region = self.regions[-1]
        if isinstance(symbol, Rows) and symbol.cells:
            region.values[symbol.node], region.shapes[symbol.node] = symbol, [*tensor.shape]
            self._exit(symbol.node, symbol.cells, VALUES, by_rows(tensor))
            return
        try:
            node = output_node(self, "", tensor, set())
        except InvalidArgument as refused:
            self.refuse(tensor, str(refused))
            return
        region.shapes[node] = [*tensor.shape]
        if isinstance(symbol, Rows):
            self._exit(node, None, VALUES, by_rows(tensor))
        elif region.has_fixed_grid:
            self._exit(node, None, VALUES, Output(tensor, tensor.shape))
        else:  # a reshape within the network would keep the example's extents
            self._exit(node, None, VALUES, Output(tensor, [None] * tensor.ndim))
            self.outside(tensor)

    def _exit(self, node: Node, cells: Cells | None, part: int, output: Output) -> None:
        region = self.regions[-1]
        place(self.state, "Exit", [region.token], [output], number_i=len(self.exits))
        self.exits.append(Exit(region, node, cells, part, output))
