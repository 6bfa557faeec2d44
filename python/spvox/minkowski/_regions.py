"""The cells and pairs of a kernel that is no box, from the list of its offsets."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from spvox._backend.cells import adopt
from spvox._backend.codes import EXPANDED
from spvox._backend.signed_cells import bookkeeping, derive_cells, distinct, find_rows, floored
from spvox.minkowski._kernel import Offsets, floor_window
from spvox.minkowski._keys import CellSet, Stride

_Tables = dict[tuple[Offsets, bool], Tensor]
_tables: WeakKeyDictionary[CellSet, WeakKeyDictionary[CellSet, _Tables]] = WeakKeyDictionary()
"""By source and target. A table, and with it its pairs, lives as long as both do."""


def _steps(offsets: Offsets, fine: Stride, like: Tensor) -> Tensor:
    """`[taps, 1 + D]` in int64, in the finest cells."""
    steps = torch.tensor([[0, *offset] for offset in offsets]) * torch.tensor([0, *fine])
    return steps.to(like.device)


@bookkeeping
def reached_cells(source: CellSet, offsets: Offsets, stride: Stride) -> Tensor:
    """The sorted `cell + offset` that are multiples of the new tensor stride."""
    steps = _steps(offsets, tuple(map(min, source.stride, stride)), source.cells)
    reached = (source.cells[:, None] + steps).flatten(0, 1)
    reached = reached[(reached % torch.tensor([1, *stride]).to(reached) == 0).all(1)]
    grid = [source.grid()[0], *[-step for step in stride]]
    cells = distinct(floored("KernelGenerator", reached), grid)[0]
    in_order: Tensor = derive_cells(cells, grid, floor_window([1] * len(stride)), EXPANDED)
    return in_order


@bookkeeping
def table_of(source: CellSet, target: CellSet, offsets: Offsets, transposed: bool) -> Tensor:
    """`[target rows, taps]`: the row of the source that each reads, or -1."""
    known = _tables.setdefault(source, WeakKeyDictionary()).setdefault(target, {})
    if (offsets, transposed) not in known:
        steps = _steps(offsets, (target if transposed else source).stride, source.cells)
        columns = []
        for step in -steps if transposed else steps:
            queries = target.cells + step
            rows = find_rows(source.cells, source.grid(), narrow := queries.int())
            columns.append(rows.masked_fill((narrow != queries).any(1), -1))
        known[offsets, transposed] = adopt(torch.stack(columns, 1))
    return known[offsets, transposed]
