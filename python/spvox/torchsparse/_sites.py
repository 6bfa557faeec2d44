"""The way from a tensor's `coords`, which may change at any time, to signed cells.

A tensor of coordinates is remembered for as long as it lives, and compared with a copy at each use.
So pairs follow its values, whichever tensors share their `kmaps`.
"""

from collections.abc import MutableMapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from spvox._backend.cells import adopt
from spvox._backend.device import Device, device_of, require_tensor
from spvox._backend.indices import as_int32, changes_of
from spvox._backend.rows import take_rows
from spvox._backend.signed_cells import bookkeeping, distinct, floored
from spvox._errors import InvalidArgument
from spvox.torchsparse._sizes import Axes

UNIT = (1, 1, 1)


class Layout(NamedTuple):
    """How coordinates spell cells of the tensor stride `unit`."""

    is_divided: bool
    """As in 2.1: the batch index first, and the rest in units. 1.4 has it last, and positions."""
    unit: Axes

    def positions(self, operation: str, coords: Tensor) -> Tensor:
        """A copy, with the batch index first and the rest in the finest cells."""
        if not self.is_divided:
            return floored(operation, coords.roll(1, 1))
        return floored(operation, coords if self.unit == UNIT else coords.long() * self._of(coords))

    def coords(self, positions: Tensor) -> Tensor:
        return positions // self._of(positions) if self.is_divided else positions.roll(-1, 1)

    def _of(self, like: Tensor) -> Tensor:
        return torch.tensor([1, *self.unit], dtype=torch.int32, device=like.device)


class Sites:
    """Distinct signed cells of the tensor stride `unit`. If the rows that gave them had repeats,
    `first` has the first row of each cell, and `places` the cell of each row."""

    first: Tensor | None = None
    places: Tensor | None = None

    def __init__(self, cells: Tensor, unit: Axes, batch_size: int) -> None:
        self.cells, self.unit, self.batch_size = adopt(cells), unit, batch_size
        self.derived: dict[object, Sites] = {}
        """What was made from these. Nothing leads back, so there is no cycle."""

    def grid(self, batch_size: int = 1) -> list[int]:
        return [max(self.batch_size, batch_size, 1), *[-step for step in self.unit]]

    @cached_property
    def bounds(self) -> tuple[list[int], list[int]]:
        """The least and the largest cell on each axis, in units, or zeros if there is none."""
        if not len(self.cells):
            return [0] * 3, [0] * 3
        ends = torch.stack(self.cells[:, 1:].aminmax(dim=0)).tolist()
        low, high = ([*map(int.__floordiv__, end, self.unit)] for end in ends)
        return low, high

    def lie_within(self, spatial_range: Axes) -> bool:
        low, high = self.bounds
        fits = min(low) >= 0 and all(map(int.__lt__, high, spatial_range[1:]))
        return not len(self.cells) or (fits and self.batch_size <= spatial_range[0])

    def shifted(self, operation: str, steps: Axes) -> "Sites":
        """The same rows, so many units further."""
        if not any(steps):
            return self
        if steps not in self.derived:
            shift = torch.tensor([0, *map(int.__mul__, steps, self.unit)], device=self.cells.device)
            cells = floored(operation, self.cells + shift)
            self.derived[steps] = Sites(cells, self.unit, self.batch_size)
        return self.derived[steps]

    def on_cells(self, rows: Tensor) -> Tensor:
        """The first row of each cell."""
        return rows if self.first is None else take_rows(rows, self.first)

    def on_rows(self, values: Tensor) -> Tensor:
        return values if self.places is None else take_rows(values, self.places)


class _Seen:
    def __init__(self, coords: Tensor) -> None:
        self.copy, self.stamp = as_int32(coords), _stamp(coords)
        self.sites: dict[Layout, Sites] = {}

    def is_current(self, coords: Tensor) -> bool:
        """A GPU does not wait if PyTorch counted no change; it reports one at a later call."""
        if (coords.device, coords.shape) != (self.copy.device, self.copy.shape):
            return False
        device = device_of(coords)
        if coords.is_cpu or (self.stamp == _stamp(coords) and not coords.is_inference()):
            return device.native.seem_equal(coords, self.copy)
        device.require_no_capture()
        self.stamp = _stamp(coords)
        return torch.equal(as_int32(coords), self.copy)


def _stamp(coords: Tensor) -> tuple[int, ...]:
    return coords.data_ptr(), changes_of(coords), Device.surprises


_seen: MutableMapping[Tensor, _Seen] = WeakIdKeyDictionary()


def require_coords(operation: str, coords: Tensor) -> None:
    require_tensor(operation, "coords", coords)
    if coords.ndim != 2 or coords.shape[1] != 4 or coords.dtype not in (torch.int32, torch.int64):
        raise InvalidArgument(
            f"spvox::{operation}: coords must be [rows, 4] of int32 or int64, got {coords.dtype} "
            f"of the shape {list(coords.shape)}; sparse_collate adds the batch index"
        )


@bookkeeping
def sites_at(operation: str, coords: Tensor, layout: Layout) -> Sites:
    require_coords(operation, coords)
    seen = _seen.get(coords)
    if seen is None or not seen.is_current(coords):
        seen = _seen[coords] = _Seen(coords)
    if layout not in seen.sites:
        device_of(coords).require_no_capture()
        seen.sites[layout] = _find_sites(operation, coords, layout)
    return seen.sites[layout]


def _find_sites(operation: str, coords: Tensor, layout: Layout) -> Sites:
    positions = layout.positions(operation, coords)
    low, high = torch.stack(positions[:, 0].aminmax()).tolist() if len(coords) else (0, -1)
    if low < 0 or high == 2**31 - 1:
        raise InvalidArgument(
            f"spvox::{operation}: batch indices must be 0 to 2^31 - 2, got {low} to {high}; they "
            f"are the {'first' if layout.is_divided else 'last'} column in this version"
        )
    cells, first, places = distinct(positions, [max(high + 1, 1), *[-n for n in layout.unit]])
    sites = Sites(cells, layout.unit, high + 1)
    if len(cells) < len(coords):
        sites.first, sites.places = first, places
    return sites


def coords_of(sites: Sites, is_divided: bool) -> Tensor:
    """New coordinates, which lead back to `sites` until they are changed."""
    layout = Layout(is_divided, sites.unit)
    coords = layout.coords(sites.cells)
    seen = _seen[coords] = _Seen(coords)
    seen.sites[layout] = sites
    return coords
