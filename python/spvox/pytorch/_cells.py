"""Cells, their indice pairs, and the operators that make them.

*Cells* are an int32 tensor of indices that one of these operators returned, and that nothing
changes afterwards. Every operator of the package is a pure function of tensors and integers, so
PyTorch may trace, copy or recompute it. The library's coordinates and pairs are only a cache, which
lives as long as the cells' memory does and is built again for a copy.

A *grid* is `[batch_size, *spatial_shape]`. A *window* is
`[kind, *kernel_size, *stride, *padding, *dilation, *output_padding]`.

Signed cells have the grid `[batch_size, *-tensor_stride]`. Their pairs lead onto the cells of a
*target*, through the window `[transposed, *kernel_size, *stride, *dilation, from_zero]`.
"""

import math
from collections.abc import Sequence
from ctypes import c_int64
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.library import custom_op

from spvox import _c_api
from spvox._c_api import Handle, library
from spvox._errors import InvalidArgument
from spvox.pytorch._device import Device, device_of

_INT32 = torch.iinfo(torch.int32)


class Repeats(NamedTuple):
    """How rows that share cells map to the distinct cells, on which pairs are built."""

    cell_of_row: Tensor
    first_rows: Tensor


class Coordinates:
    def __init__(self, device: Device, handle: Handle, grid: Sequence[int] | None = None) -> None:
        self.device, self.handle = device, handle
        self.repeats: Repeats | None = None
        rows, own = c_int64(), _c_api.Grid()
        library.spvox_coordinates_describe(handle, rows, own)
        self.rows = rows.value
        self.grid = list(grid or [own.batch_size, *own.shape[: own.dimensions]])
        self._pairs: dict[tuple[int, ...], Pairs] = {}

    def pairs(self, window: Sequence[int], target: Tensor | None = None) -> "Pairs":
        if target is not None:
            return self._pairs_onto(window, target)
        if (key := tuple(window)) not in self._pairs:
            sizes = _sizes(window, self.grid)
            create, destroy = library.spvox_pairs_create, library.spvox_pairs_destroy
            handle = Handle(create, destroy, self.handle, _c_api.Window(window[0], *sizes))
            output = Handle(library.spvox_pairs_output, library.spvox_coordinates_destroy, handle)
            self._pairs[key] = Pairs(handle, Coordinates(self.device, output))
        return self._pairs[key]

    def _pairs_onto(self, window: Sequence[int], target: Tensor) -> "Pairs":
        """Only the library caches these, since it knows when the target has gone."""
        output = coordinates_of(target, grid_after(self.grid, window))
        arguments = self.handle, output.handle, kernel_of(window, self.grid), window[0]
        return Pairs(
            Handle(library.spvox_pairs_onto, library.spvox_pairs_destroy, *arguments), output
        )

    def as_cells(self, like: Tensor) -> Tensor:
        cells = like.new_empty(self.rows, len(self.grid))
        library.spvox_coordinates_indices(self.handle, self.device.view(cells))
        _cache[cells.untyped_storage()] = self
        return cells


class Pairs(NamedTuple):
    handle: Handle
    output: Coordinates


def _sizes(window: Sequence[int], grid: Sequence[int]) -> list[tuple[int, ...]]:
    ndim = len(grid) - 1
    return [tuple(window[first : first + ndim]) for first in range(1, len(window), ndim)]


def kernel_of(window: Sequence[int], grid: Sequence[int]) -> _c_api.Kernel:
    sizes = _sizes(window, grid)
    return _c_api.Kernel(sizes[0], sizes[2], window[-1])


def grid_after(grid: Sequence[int], window: Sequence[int]) -> list[int]:
    """That of the signed cells onto which a window leads."""
    steps = zip(grid[1:], _sizes(window, grid)[1], strict=True)
    return [grid[0], *[own // step if window[0] else own * step for own, step in steps]]


_cache: WeakKeyDictionary[torch.UntypedStorage, Coordinates] = WeakKeyDictionary()


def _cached(cells: Tensor, grid: Sequence[int]) -> Coordinates | None:
    """Those of another stream are passed over, so that all work stays on the current one."""
    found = _cache.get(cells.untyped_storage())
    return found if found and found.device is device_of(cells) and found.grid == grid else None


def _build(cells: Tensor, grid: Sequence[int]) -> Coordinates:
    device = device_of(cells)
    place = _c_api.Grid(len(grid) - 1, grid[0], tuple(map(abs, grid[1:])))
    arguments, destroy = (
        (device.handle, device.view(cells), place),
        library.spvox_coordinates_destroy,
    )
    create, merge = library.spvox_coordinates_create, library.spvox_coordinates_merge
    if signed := grid[1] < 0:
        create, merge = (
            library.spvox_signed_coordinates_create,
            library.spvox_signed_coordinates_merge,
        )
    try:
        return Coordinates(device, Handle(create, destroy, *arguments), grid)
    except InvalidArgument:
        pass  # Cells repeat, or else merging meets the same fault.
    cell_of_row = cells.new_empty(len(cells))
    try:
        merged = Coordinates(
            device, Handle(merge, destroy, *arguments, device.view(cell_of_row)), grid
        )
    except InvalidArgument as error:
        name = "SparseTensor" if signed else "SparseConvTensor"
        raise type(error)(f"spvox::{name}: {str(error).partition(': ')[2]}") from None
    merged.repeats = Repeats(cell_of_row, first_positions(cell_of_row, merged.rows))
    return merged


def first_positions(values: Tensor, count: int) -> Tensor:
    """Where each number below `count` first occurs in `values`, which holds them all."""
    positions = torch.arange(len(values), device=values.device)
    first = positions.new_empty(count)
    return first.scatter_reduce_(0, values.long(), positions, "amin", include_self=False)


def coordinates_of(cells: Tensor, grid: Sequence[int]) -> Coordinates:
    found = _cached(cells, grid)
    if not found:
        found = _cache[cells.untyped_storage()] = _build(cells, grid)
    return found


def require_rows(features: Tensor, rows: int) -> None:
    if len(features) != rows:
        raise InvalidArgument(
            f"spvox::SparseConvTensor: the features have {len(features)} rows but the indices "
            f"have {rows}; give them a row for each"
        )


@custom_op(
    "spvox::check_indices",
    mutates_args=(),
    schema="(Tensor indices, SymInt[] grid, Tensor? earlier) -> Tensor",
)
def check_indices(indices: Tensor, grid: Sequence[int], earlier: Tensor | None) -> Tensor:
    """`indices` as cells. If they equal the `earlier` cells, they share their pairs."""
    if not 2 <= len(grid) <= 5 or not all(1 <= extent <= _INT32.max for extent in grid):
        raise InvalidArgument(
            "spvox::SparseConvTensor: batch_size and the 1 to 4 values of spatial_shape must each "
            f"be 1 to 2^31 - 1, got {grid[0]} and {grid[1:]}"
        )
    if indices.dtype == torch.int64:  # so that a huge index cannot wrap round into the grid
        indices = indices.clamp(_INT32.min, _INT32.max)
    cells = indices.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
    if earlier is not None and earlier.device == cells.device:
        found = _cached(earlier, grid)
        if found and torch.equal(cells, earlier):
            _cache[cells.untyped_storage()] = found
    coordinates_of(cells, grid)
    return cells


@check_indices.register_fake
def _(indices: Tensor, grid: Sequence[int], earlier: Tensor | None) -> Tensor:
    return indices.new_empty(indices.shape, dtype=torch.int32)


@custom_op(
    "spvox::output_cells",
    mutates_args=(),
    schema="(Tensor cells, SymInt[] grid, int[] window) -> Tensor",
)
def output_cells(cells: Tensor, grid: Sequence[int], window: Sequence[int]) -> Tensor:
    """The sorted cells that a strided or transposed window reaches."""
    return coordinates_of(cells, grid).pairs(window).output.as_cells(cells)


@output_cells.register_fake
def _(cells: Tensor, grid: Sequence[int], window: Sequence[int]) -> Tensor:
    return cells.new_empty(torch.library.get_ctx().new_dynamic_size(), len(grid))


@custom_op(
    "spvox::neighbors",
    mutates_args=(),
    schema="(Tensor cells, Tensor? target, SymInt[] grid, int[] window, SymInt rows) -> Tensor",
)
def neighbors(
    cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int], rows: int
) -> Tensor:
    """`[rows, taps]`: the first row of the cell that an output reads through a tap, or -1."""
    coordinates = coordinates_of(cells, grid)
    pairs = coordinates.pairs(window, target)
    table = cells.new_empty(pairs.output.rows, math.prod(window[1 : len(grid)]))
    library.spvox_pairs_neighbors(pairs.handle, coordinates.device.view(table))
    if repeats := coordinates.repeats:
        table = repeats.first_rows[table].int().masked_fill_(table < 0, -1)
        return table[repeats.cell_of_row] if window[0] == _c_api.SUBMANIFOLD else table
    return table


@neighbors.register_fake
def _(
    cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int], rows: int
) -> Tensor:
    return cells.new_empty(rows, math.prod(window[1 : len(grid)]))


@custom_op(
    "spvox::is_first_row",
    mutates_args=(),
    schema="(Tensor features, Tensor cells, SymInt[] grid) -> Tensor",
)
def is_first_row(features: Tensor, cells: Tensor, grid: Sequence[int]) -> Tensor:
    """For each row of `features`, whether no earlier row has its cell."""
    require_rows(features, len(cells))
    repeats = coordinates_of(cells, grid).repeats
    first = cells.new_full([len(cells)], not repeats, dtype=torch.bool)
    return first.index_fill_(0, repeats.first_rows, True) if repeats else first


@is_first_row.register_fake
def _(features: Tensor, cells: Tensor, grid: Sequence[int]) -> Tensor:
    return cells.new_empty(cells.shape[0], dtype=torch.bool)


def cell_keys(cells: Tensor, grid: Sequence[int]) -> Tensor:
    """The row-major offset of each cell in the batch of grids."""
    keys = cells[:, 0].long()
    for column in range(1, len(grid)):
        keys = keys * grid[column] + cells[:, column]
    return keys
