"""Which cells a layer makes and which it reads, in terms of the engine's windows."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spvox._backend.codes import EXPANDED, FLOOR, GENERATED
from spvox._backend.signed_cells import bookkeeping, derive_cells
from spvox._errors import InvalidArgument
from spvox.torchsparse._sites import UNIT, Layout, Sites, coords_of, sites_at
from spvox.torchsparse._sizes import Axes


class Taps(NamedTuple):
    """`size` offsets on each axis, of which `below` are negative."""

    size: Axes
    below: Axes

    @classmethod
    def centred(cls, size: Axes) -> "Taps":
        return cls(size, tuple((n - 1) // 2 for n in size))

    def mirrored(self) -> "Taps":
        return Taps(self.size, tuple(n - 1 - b for n, b in zip(*self, strict=True)))

    def window(self, stride: Axes, transposed: bool = False) -> tuple[list[int], Axes]:
        """The engine's window, and by how much its offsets lie above these."""
        is_centred = self.below == tuple(n // 2 * (n % 2) for n in self.size)
        window = [int(transposed), *self.size, *stride, *UNIT, int(not is_centred)]
        return window, (0, 0, 0) if is_centred else self.below

    def by_outputs(self, kernel: Tensor) -> Tensor:
        """`[taps, in, out]` as `[out, *size, in]`. An odd number of taps has x fastest."""
        if math.prod(self.size) % 2:
            return kernel.reshape(*self.size[::-1], *kernel.shape[-2:]).permute(4, 2, 1, 0, 3)
        return kernel.reshape(*self.size, *kernel.shape[-2:]).movedim(4, 0)


class Clip(enum.Enum):
    """Which of the cells that a strided layer reaches it keeps."""

    ALL = enum.auto()
    FROM_LEAST = enum.auto()
    """1.4's: those that are not below the least input."""
    GRID = enum.auto()
    """2.1's: those of a dense layer on the `spatial_range`, or else from 0 to the largest input."""
    SIGNED_GRID = enum.auto()
    """The same with a lower end that follows from the least input."""


class Geometry(NamedTuple):
    """Output `u` reads the inputs at `u * stride + taps`. If the layer is strided, the outputs are
    those whose `u * stride + reach` holds an input."""

    taps: Taps
    stride: Axes
    reach: Taps
    clip: Clip = Clip.ALL
    padding: Axes = (0, 0, 0)
    transposed: bool = False
    generative: bool = False

    @property
    def is_pointwise(self) -> bool:
        return self.taps.size == self.stride == UNIT and not self.generative

    @property
    def floors(self) -> bool:
        return self.reach == floor_reach(self.stride)

    def extents_after(self, extents: Sequence[int]) -> Axes:
        axes = zip(extents, self.taps.size, self.stride, self.padding, strict=True)
        return tuple((n + 2 * padding - size) // step + 1 for n, size, step, padding in axes)

    def range_after(self, spatial_range: Axes | None) -> Axes | None:
        if spatial_range is None or self.is_pointwise:
            return spatial_range
        return spatial_range[0], *self.extents_after(spatial_range[1:])


def floor_reach(stride: Axes) -> Taps:
    return Taps(stride, (0, 0, 0))


def tiles(size: Axes, stride: Axes) -> bool:
    """Whether both versions take the floor cells for such a kernel."""
    return all(step in (1, n) for n, step in zip(size, stride, strict=True))


@bookkeeping
def coarser(operation: str, source: Sites, layer: Geometry, spatial_range: Axes | None) -> Sites:
    """The sorted cells of a strided layer whose output has that `spatial_range`."""
    box = _box(operation, source, layer, spatial_range)
    if (key := (layer.reach, layer.stride, box)) in source.derived:
        return source.derived[key]
    if layer.floors:
        cells = derive_cells(
            source.cells, source.grid(), layer.reach.window(layer.stride)[0], FLOOR
        )
    else:
        cells = _spread(operation, source, layer.reach.mirrored(), layer.stride, EXPANDED)
    made = Sites(cells, tuple(map(int.__mul__, source.unit, layer.stride)), source.batch_size)
    if box:
        low, high = torch.tensor(box, device=cells.device)
        places = Layout(True, made.unit).coords(cells)[:, 1:]
        kept = cells[((places >= low) & (places <= high)).all(1)]
        made = made if len(kept) == len(cells) else Sites(kept, made.unit, made.batch_size)
    return source.derived.setdefault(key, made)


def _spread(operation: str, source: Sites, taps: Taps, stride: Axes, kind: int) -> Tensor:
    window, shift = taps.window(stride, kind == GENERATED)
    moved = source.shifted(operation, tuple(-n for n in shift))
    cells: Tensor = derive_cells(moved.cells, moved.grid(), window, kind)
    return cells


def _box(
    operation: str, source: Sites, layer: Geometry, spatial_range: Axes | None
) -> tuple[Axes, Axes] | None:
    """The least and the largest output that may be kept."""
    if layer.clip is Clip.ALL:
        return None
    low, high = source.bounds
    axes = list(zip(low, layer.taps.size, layer.stride, layer.padding, strict=True))
    if layer.clip is Clip.FROM_LEAST:
        return tuple(-(-n // step) for n, _, step, _ in axes), (2**31,) * 3
    extents = spatial_range[1:] if spatial_range else layer.extents_after([n + 1 for n in high])
    last = tuple(n - 1 for n in extents)
    if layer.clip is Clip.SIGNED_GRID:
        return tuple(int((n - 2 * pad + size - 1) / step) for n, size, step, pad in axes), last
    if min(low) < 0:
        raise InvalidArgument(
            f"spvox::{operation}: the coordinates reach down to {low}, and this layer would drop "
            "the negative ones; subtract their minimum, or call "
            "torchsparse.tensor.set_allow_negative_coordinates(True)"
        )
    return (0, 0, 0), last


@bookkeeping
def generated(
    operation: str, coords: Tensor, taps: Taps, stride: Axes, spatial_range: Axes | None
) -> tuple[Sites, Tensor]:
    """2.1's generative layer: the cells `coords * stride` among the finer ones, and the sorted
    coordinates that its taps reach from those, clamped into `spatial_range`."""
    if spatial_range is None:
        raise InvalidArgument(
            f"spvox::{operation}: a generative layer needs the spatial_range of its input; give "
            "one to the SparseTensor"
        )
    coarse = sites_at(operation, coords, Layout(True, stride))
    source = Sites(coarse.cells, UNIT, coarse.batch_size)
    source.first = coarse.first
    reached = _spread(operation, source, taps, UNIT, GENERATED)
    last = torch.tensor([source.batch_size, *[max(n - 1, 0) for n in spatial_range[1:]]])
    cells = reached.clamp(min=0).minimum(last.to(reached)).unique(dim=0)  # type: ignore[no-untyped-call]
    return source, coords_of(Sites(cells, UNIT, source.batch_size), True)
