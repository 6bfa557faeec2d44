"""Operators on signed cells. `spvox.pytorch._cells` describes cells, grids and windows."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.library import custom_op

from spvox._c_api import Axes, Handle, library
from spvox._errors import InvalidArgument
from spvox.pytorch._cells import Coordinates, coordinates_of, grid_after, kernel_of
from spvox.pytorch._device import require_tensor

_INT32 = torch.iinfo(torch.int32)


def floored(operation: str, positions: Tensor) -> Tensor:
    """A copy in int32, rounded down."""
    require_tensor(operation, "coordinates", positions)
    positions = positions.detach()
    if positions.dtype != torch.int32 and positions.numel():
        positions = positions.floor() if positions.is_floating_point() else positions
        low, high = positions.min().item(), positions.max().item()
        if not _INT32.min <= low <= high <= _INT32.max:
            raise InvalidArgument(
                f"spvox::{operation}: coordinates must be finite and fit int32, got {low} to "
                f"{high}; drop the outliers, or use larger voxels"
            )
    return positions.to(torch.int32, memory_format=torch.contiguous_format, copy=True)


def distinct(indices: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The cells in order of first appearance, the first row of each, and the cell of each row."""
    repeats = coordinates_of(indices, grid).repeats
    rows = torch.arange(len(indices), device=indices.device)
    if not repeats:
        return indices, rows, rows.clone()
    first, order = repeats.first_rows.sort()
    places = torch.empty_like(order).index_copy_(0, order, rows[: len(order)])
    return indices[first], first, places[repeats.cell_of_row]


def cells_of_points(operation: str, points: Tensor, stride: Sequence[int]) -> Tensor:
    cells = floored(operation, points)
    return cells - cells.remainder(torch.tensor([1, *stride]).to(cells))


def corners(operation: str, points: Tensor, stride: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The `[points, corners, 1 + D]` cells around each point, and their linear weights."""
    low = cells_of_points(operation, points, stride)
    steps = torch.tensor([1, *stride]).to(low)
    upper = torch.tensor([*itertools.product([0], *[(0, 1)] * len(stride))]).to(low)
    fraction = ((points.detach() - low) / steps)[:, None, 1:]
    weights = torch.where(upper[:, 1:] == 1, fraction, 1 - fraction).prod(2)
    return low[:, None] + upper * steps, weights


@custom_op(
    "spvox::derive_cells",
    mutates_args=(),
    schema="(Tensor cells, SymInt[] grid, int[] window, int kind) -> Tensor",
)
def derive_cells(cells: Tensor, grid: Sequence[int], window: Sequence[int], kind: int) -> Tensor:
    """The sorted floor, expanded or generated cells."""
    source = coordinates_of(cells, grid)
    stride = Axes(*window[len(grid) : 2 * len(grid) - 1])
    create, destroy = library.spvox_coordinates_derive, library.spvox_coordinates_destroy
    handle = Handle(create, destroy, source.handle, kind, stride, kernel_of(window, grid))
    return Coordinates(source.device, handle, grid_after(grid, window)).as_cells(cells)


@derive_cells.register_fake
def _(cells: Tensor, grid: Sequence[int], window: Sequence[int], kind: int) -> Tensor:
    return cells.new_empty(torch.library.get_ctx().new_dynamic_size(), len(grid))


@custom_op(
    "spvox::find_rows",
    mutates_args=(),
    schema="(Tensor cells, SymInt[] grid, Tensor queries) -> Tensor",
)
def find_rows(cells: Tensor, grid: Sequence[int], queries: Tensor) -> Tensor:
    """The row of each query among `cells`, or -1."""
    known, rows = coordinates_of(cells, grid), cells.new_empty(len(queries))
    library.spvox_find_rows(known.handle, known.device.view(queries), known.device.view(rows))
    return rows


@find_rows.register_fake
def _(cells: Tensor, grid: Sequence[int], queries: Tensor) -> Tensor:
    return cells.new_empty(queries.shape[0])
