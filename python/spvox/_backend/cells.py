"""Cells, their indice pairs, and the operators that make them.

*Cells* are an int32 tensor of indices that the package made, and that nothing changes afterwards.
Every operator of the package is a pure function of tensors and integers, so PyTorch may trace, copy
or recompute it. The library's coordinates and pairs are only a cache, which lives as long as the
cells' memory does. Any other memory, such as the buffer into which a saved tensor is unpacked, may
hold other indices the next time, so its pairs are built for each call.

A *grid* is `[batch_size, *spatial_shape]`. A *window* is
`[kind, *kernel_size, *stride, *padding, *dilation, *output_padding]`.

Signed cells have the grid `[batch_size, *-tensor_stride]`. Their pairs lead onto the cells of a
*target*, through the window `[transposed, *kernel_size, *stride, *dilation, from_zero]`.

For listed pairs, a table of neighbours takes the place of the cells; see `listed_place`.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from spvox import _native
from spvox._backend.autograd import unwrapped
from spvox._backend.codes import LISTED, STRIDED, SUBMANIFOLD
from spvox._backend.counted_rows import new_row_count
from spvox._backend.device import Device, device_of
from spvox._backend.operators import operator_on_cells
from spvox._errors import InvalidArgument

Window = tuple[int, ...]
Place = tuple[Tensor, Tensor | None, list[int], list[int]]
"""An operator's cells, target, grid and window."""
_trails: WeakKeyDictionary[object, list[Window]] = WeakKeyDictionary()


class Coordinates:
    trail: list[Window] | None = None
    """The windows that a model has asked for on its way down to these cells, and on them."""
    checked: tuple[object, ...] = ()
    """On a GPU, the `_identity` of the caller's indices that were last found equal to these."""

    def __init__(
        self, device: Device, native: _native.Cells, grid: Sequence[int] | None = None
    ) -> None:
        self.device, self.native = device, native
        self.rows, self.repeats, own = native.describe()
        self.grid = list(grid or own)
        self.built: dict[Window, Pairs] = {}
        device.report_changes()

    def pairs(self, window: Sequence[int], target: Tensor | None = None) -> "Pairs":
        if target is not None and self.grid[1] < 0:
            # Only the library caches these, since it knows when the target has gone.
            output = coordinates_of(target, grid_after(self.grid, window))
            return Pairs(self.native.pairs_onto(output.native, window), output)
        if pairs := self.built.get(key := tuple(window)):
            return pairs
        native = self.native.pairs(key)
        pairs = Pairs(native, Coordinates(self.device, native.output()))
        if (trail := self.trail) is not None and key[0] in (SUBMANIFOLD, STRIDED):
            trail.append(key)
            if key[0] == STRIDED:
                self.trail, pairs.output.trail = None, trail
        if not self.device.is_capturing():  # in which case they exist only while that graph runs
            self.built[key] = pairs
        return pairs

    def enter_model(self, first_layer: object) -> None:
        """Builds at once the pairs that followed this layer the last time, so that they share their
        launches. That changes no result."""
        if self.built or self.trail is not None or self.device.home.gpu is None:
            return
        earlier = _trails.get(first_layer)
        self.trail = _trails[first_layer] = []
        if earlier:
            with suppress(InvalidArgument):  # that is for the layer to raise, if it runs
                self.native.prepare(earlier)

    def copy_indices(self, like: Tensor) -> Tensor:
        """Outside `inference_mode`, so that PyTorch counts their changes and can save them."""
        if torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                return self.copy_indices(like)
        indices = like.new_empty(self.rows, len(self.grid), dtype=torch.int32)
        device_of(like).native.indices(self.native, indices)
        return indices

    def as_cells(self, like: Tensor) -> Tensor:
        cells = self.copy_indices(like)
        _cache[cells.untyped_storage()] = {(self.device, tuple(self.grid)): self}
        return cells

    def find(self, queries: Tensor) -> Tensor:
        """The first row at each query, or -1."""
        rows = queries.new_empty(len(queries))
        self.device.native.find(self.native, queries, rows)
        return rows


class Pairs(NamedTuple):
    native: _native.Pairs
    output: Coordinates


def sizes_of(window: Sequence[int]) -> list[list[int]]:
    """Its kernel size, stride, padding, dilation and output padding."""
    ndim = len(window) // 5
    return [list(window[1 + i * ndim : 1 + (i + 1) * ndim]) for i in range(5)]


def grid_after(grid: Sequence[int], window: Sequence[int]) -> list[int]:
    """That of the signed cells onto which a window leads."""
    steps = zip(grid[1:], window[len(grid) : 2 * len(grid) - 1], strict=True)
    return [grid[0], *[own // step if window[0] else own * step for own, step in steps]]


_Built = dict[tuple[Device, tuple[int, ...]], Coordinates]
_cache: WeakKeyDictionary[torch.UntypedStorage, _Built] = WeakKeyDictionary()


def adopt(indices: Tensor) -> Tensor:
    """Makes cells of indices that nobody else has. Make those outside `inference_mode`, or a later
    pass could not save them for its gradients."""
    _cache.setdefault(indices.untyped_storage(), {})
    return indices


def _built_from(cells: Tensor) -> _Built:
    storage = cells.untyped_storage()
    size = cells.numel() * cells.element_size()  # PyTorch 2.4's compiler fails on `nbytes`
    whole = cells.is_contiguous() and size == storage.nbytes()
    return _cache.get(storage, {}) if whole else {}


def cached(cells: Tensor, grid: Sequence[int]) -> Coordinates | None:
    """Those of another stream are passed over, so that all work stays on the current one."""
    built, device = _built_from(cells), device_of(cells)
    found = built.get((device, tuple(grid)))
    if not found and device.is_capturing():
        return next((other for other in built.values() if other.grid == list(grid)), None)
    return found


def build_coordinates(cells: Tensor, grid: Sequence[int]) -> Coordinates:
    device = device_of(cells)
    device.require_no_capture()
    return Coordinates(device, device.native.cells(cells, grid), grid)


def first_positions(values: Tensor, count: int) -> Tensor:
    """Where each number below `count` first occurs in `values`, which holds them all."""
    positions = torch.arange(len(values), device=values.device)
    first = positions.new_empty(count)
    return first.scatter_reduce_(0, values.long(), positions, "amin", include_self=False)


def coordinates_of(cells: Tensor, grid: Sequence[int]) -> Coordinates:
    found = cached(cells, grid)
    if not found:
        found = build_coordinates(cells, grid)
        _built_from(cells)[found.device, tuple(grid)] = found
    return found


def listed_place(table: Tensor, input_rows: int) -> Place:
    """`table` is int32, `[output rows, taps]`: the input row of each, or -1. A tap may read each
    input once. Its pairs are cached if it has been adopted. A weight is `[out, taps, in]`."""
    return table, None, [input_rows], [LISTED, table.shape[1]]


_listed: WeakKeyDictionary[torch.UntypedStorage, dict[tuple[Device, int], Pairs]] = (
    WeakKeyDictionary()
)


def _listed_pairs(table: Tensor, input_rows: int) -> Pairs:
    device, storage = device_of(table), table.untyped_storage()
    whole = storage in _cache and table.is_contiguous() and table.nbytes == storage.nbytes()
    built = _listed.setdefault(storage, {}) if whole else {}
    if (device, input_rows) not in built:
        device.require_no_capture()
        native = device.native.listed_pairs(table, input_rows)
        built[device, input_rows] = Pairs(native, Coordinates(device, native.output()))
    return built[device, input_rows]


def pairs_at(
    x: Tensor, cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int]
) -> Pairs:
    """Those of a place whose input rows are `x`."""
    require_rows(x, grid[0] if window[0] == LISTED else len(cells))
    if window[0] == LISTED:
        return _listed_pairs(cells, grid[0])
    return coordinates_of(cells, grid).pairs(window, target)


def may_repeat(cells: Tensor, grid: Sequence[int]) -> bool:
    """False only if it is known that no rows share a cell."""
    if torch.compiler.is_compiling() or type(cells) is not Tensor:
        return True
    found = cached(unwrapped(cells), grid)
    return found is None or found.repeats


def require_rows(features: Tensor, rows: int) -> None:
    if len(features) != rows:
        raise InvalidArgument(
            f"spvox::SparseConvTensor: the features have {len(features)} rows but the indices "
            f"have {rows}; give them a row for each"
        )


@operator_on_cells(
    "output_cells",
    "(Tensor cells, SymInt[] grid, int[] window) -> Tensor",
)
def output_cells(cells: Tensor, grid: Sequence[int], window: Sequence[int]) -> Tensor:
    """The sorted cells that a strided or transposed window reaches."""
    return coordinates_of(cells, grid).pairs(window).output.as_cells(cells)


@output_cells.register_fake
def _(cells: Tensor, grid: Sequence[int], window: Sequence[int]) -> Tensor:
    return cells.new_empty(new_row_count(), len(grid))


@operator_on_cells(
    "neighbors",
    "(Tensor cells, Tensor? target, SymInt[] grid, int[] window, SymInt rows) -> Tensor",
)
def neighbors(
    cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int], rows: int
) -> Tensor:
    """`[rows, taps]`: the first row of the cell that an output reads through a tap, or -1."""
    coordinates = coordinates_of(cells, grid)
    pairs, taps = coordinates.pairs(window, target), math.prod(window[1 : len(grid)])
    if taps > 2**15:
        raise InvalidArgument(f"spvox: pairs can be listed for up to 32768 taps, got {taps}")
    table = cells.new_empty(pairs.output.rows, taps)
    coordinates.device.native.neighbors(pairs.native, table)
    return table


@neighbors.register_fake
def _(
    cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int], rows: int
) -> Tensor:
    return cells.new_empty(rows, math.prod(window[1 : len(grid)]))


@operator_on_cells("first_rows", "(Tensor features, Tensor cells, SymInt[] grid) -> Tensor")
def first_rows(features: Tensor, cells: Tensor, grid: Sequence[int]) -> Tensor:
    """For each row of `features`, the first that has its cell."""
    require_rows(features, len(cells))
    return coordinates_of(cells, grid).find(cells).long()


@first_rows.register_fake
def _(features: Tensor, cells: Tensor, grid: Sequence[int]) -> Tensor:
    return cells.new_empty(cells.shape[0], dtype=torch.int64)


def cell_keys(cells: Tensor, grid: Sequence[int]) -> Tensor:
    """The row-major offset of each cell in the batch of grids."""
    keys = cells[:, 0].long()
    for column in range(1, len(grid)):
        keys = keys * grid[column] + cells[:, column]
    return keys
