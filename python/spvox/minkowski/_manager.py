"""The sets of cells that the tensors of one batch share, under their keys."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from spvox._backend.cells import grid_after, neighbors
from spvox._backend.codes import EXPANDED, FLOOR, GENERATED
from spvox._backend.device import require_same_device, require_tensor
from spvox._backend.signed_cells import (
    bookkeeping,
    corners,
    derive_cells,
    distinct,
    exact_type,
    find_rows,
    floored,
    is_traced,
    traceable,
)
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import (
    KernelGenerator,
    Offsets,
    RegionType,
    Size,
    checked_dimension,
    floor_window,
    sizes,
)
from spvox.minkowski._keys import BoundKey, CellSet, Lineage, Stride, divides
from spvox.minkowski._keys import CoordinateMapKey as CoordinateMapKey
from spvox.minkowski._modes import MinkowskiAlgorithm
from spvox.minkowski._regions import reached_cells, table_of

_Register = WeakValueDictionary[CoordinateMapKey, CellSet]
_MOST_SOURCES = 8
"""A running sum would otherwise keep the finer cells of every term apart, for ever."""


class CoordinateManager:
    """Knows the sets of cells that were made through it. Each lives, with its pairs, as long as a
    tensor or a key uses it. The first that `insert_and_map` gives a name stays for good.

    The arguments after `D` have no effect.
    """

    minkowski_algorithm = MinkowskiAlgorithm.DEFAULT

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: object = None,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
    ) -> None:
        self.D = checked_dimension("CoordinateManager", D)
        self._sets: _Register = WeakValueDictionary()
        self._points: _Register = WeakValueDictionary()
        self._named: dict[CoordinateMapKey, BoundKey] = {}
        self._named_points: dict[CoordinateMapKey, BoundKey] = {}
        self._samples: list[int] = []
        self._device = torch.device("cpu")
        self._renamed = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sets": dict(self._sets), "_points": dict(self._points)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_maps" in state:
            return self._migrate(state)
        self.__dict__.update(state)
        self._sets, self._points = (
            WeakValueDictionary(self._sets),
            WeakValueDictionary(self._points),
        )
        return None

    def _migrate(self, state: dict[str, Any]) -> None:
        """Takes a manager that held all its cells by name, with no lineage but the empty name."""
        self.__dict__.update(vars(CoordinateManager(state["D"])), _samples=state["_samples"])
        for key, cells in sorted(state["_maps"].items(), key=lambda item: item[0].tensor_stride):
            self._named[key] = self._add(cells, key.tensor_stride, key.string_id, self._samples)
            for other in self._named.values():
                if not other.string_id and any(key.tensor_stride):
                    self._named[key].finer |= other.handed_on(key.tensor_stride)
        for key, points in state["_fields"].items():
            self._named_points[key] = self._add(
                points, key.tensor_stride, key.string_id, self._samples, self._points
            )

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Size = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """A new key, the first row of each distinct cell, and the cell of each row."""
        key, maps = self._insert(coordinates, tensor_stride, string_id)
        if key.string_id == string_id:
            self._named[key] = key
        return key, maps

    def insert_field(
        self, coordinates: Tensor, tensor_stride: Size = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        key = self._insert_points(coordinates, tensor_stride, string_id)
        if key.string_id == string_id:
            self._named_points[key] = key
        return key

    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: Size, string_id: str = ""
    ) -> CoordinateMapKey:
        """The key of the cells that floor division makes of that key's."""
        key, steps = self._bind(coordinate_map_key), sizes("stride", "stride", stride, self.D)
        coarser = tuple(own * step for own, step in zip(key.tensor_stride, steps, strict=True))
        coarse = self._floor(key, coarser, string_id)
        if string_id:
            self._named.setdefault(CoordinateMapKey(coarse.tensor_stride, string_id), coarse)
        return coarse

    def origin(self) -> CoordinateMapKey:
        """The key of one cell for each sample that it has seen, in order of batch index."""
        return BoundKey(self._sample_cells(self._samples, self._device))

    origin_field = origin

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return len(self._cells(coordinate_map_key))

    def number_of_unique_batch_indices(self) -> int:
        return len(self._samples)

    @bookkeeping
    def get_coordinates(self, coords_key_or_tensor_strides: CoordinateMapKey | Size) -> Tensor:
        return self._key_of(coords_key_or_tensor_strides).cells.cells.clone()

    @bookkeeping
    def get_coordinate_field(self, coords_key_or_tensor_strides: CoordinateMapKey | Size) -> Tensor:
        return self._key_of(coords_key_or_tensor_strides, points=True).cells.cells.clone()

    @bookkeeping
    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batch indices of its samples, and the rows of each batch index from 0 on."""
        own = self._bind(key, self._is_of_points(key)).cells
        return own.cells.new_tensor(own.samples, dtype=torch.int64), own.rows_by_sample()

    origin_field_map = origin_map

    @bookkeeping
    def stride_map(
        self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The rows whose floor cell is among the coarser cells, in order, and the rows of those."""
        fine, coarse = self._bind(in_key), self._bind(stride_key)
        if not divides(fine.tensor_stride, coarse.tensor_stride):
            raise InvalidArgument(
                f"spvox::stride_map: the tensor stride {fine.get_tensor_stride()} does not divide "
                f"{coarse.get_tensor_stride()}; give the finer key first"
            )
        return _found(self._rows_at(fine, coarse))

    @bookkeeping
    def field_to_sparse_insert_and_map(
        self,
        field_map_key: CoordinateMapKey,
        sparse_tensor_stride: Size,
        sparse_tensor_string_id: str = "",
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """The key of the points' cells, the first point of each, and the cell of each point."""
        stride = tuple(sizes("TensorField", "tensor_stride", sparse_tensor_stride, self.D))
        return self._voxelize(self._bind(field_map_key, True), stride, sparse_tensor_string_id)

    @bookkeeping
    def field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The row of the cell of each point that has one, and those points."""
        points, rows = _found(self._rows_at(self._bind(field_map_key, True), sparse_map_key))
        return rows, points

    @bookkeeping
    def union_map(
        self, in_keys: Sequence[CoordinateMapKey], out_key: CoordinateMapKey
    ) -> list[Tensor]:
        """For each key, `[2, rows]`: its rows, and theirs in the union. That becomes `out_key`."""
        if not in_keys or out_key.is_key_set():
            raise InvalidArgument(
                f"spvox::union_map: it got {len(in_keys)} keys and {out_key}; give one or more, "
                f"and CoordinateMapKey({1 + self.D}) for the union"
            )
        union, places = self._union([self._bind(key) for key in in_keys])
        out_key._become(union)
        parts = torch.split(places, [self.size(key) for key in in_keys])
        return [torch.stack(_found(part)) for part in parts]

    @bookkeeping
    def interpolation_map_weight(
        self, key: CoordinateMapKey, samples: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each cell around each point: its row, the point, and its linear weight."""
        rows, weights = self._corner_rows("interpolation_map_weight", key, samples)
        found, dtype = rows >= 0, torch.promote_types(samples.dtype, torch.float32)
        return rows[found], found.nonzero()[:, 0].int(), weights[found].to(dtype)

    @bookkeeping
    def kernel_map(
        self,
        in_key: CoordinateMapKey | Size,
        out_key: CoordinateMapKey | Size,
        stride: Size = 1,
        kernel_size: Size = 3,
        dilation: Size = 1,
        region_type: int = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap in use, `[2, pairs]` input and output rows. The keys give the stride."""
        in_key, out_key = self._key_of(in_key), self._key_of(out_key)
        fine, coarse = (out_key, in_key) if is_transpose else (in_key, out_key)
        steps = [
            c // max(f, 1) for f, c in zip(fine.tensor_stride, coarse.tensor_stride, strict=True)
        ]
        kernel = KernelGenerator(
            kernel_size,
            steps,
            dilation,
            region_type=region_type,
            region_offsets=region_offset,
            dimension=self.D,
            _name="kernel_map",
        )
        place = self._place("kernel_map", in_key, out_key, kernel._window(is_transpose, is_pool))
        if offsets := kernel._listed(is_pool):
            table = table_of(in_key.cells, out_key.cells, offsets, is_transpose)
            taps = list(range(len(offsets)))
        else:
            table = neighbors(*place, self.size(out_key))
            taps = kernel._reordered(torch.arange(table.shape[1])).flatten().tolist()
        found = {}
        for tap, inputs in sorted(zip(taps, table.T, strict=True), key=lambda item: item[0]):
            if len(outputs := (inputs >= 0).nonzero()[:, 0]):
                found[tap] = torch.stack([inputs[outputs], outputs.int()])
        return found

    get_kernel_map = kernel_map

    def _samples_of(self, operation: str, indices: Tensor) -> list[int]:
        if indices.ndim != 2 or indices.shape[1] != 1 + self.D:
            raise InvalidArgument(
                f"spvox::{operation}: coordinates must be [rows, {1 + self.D}], with the batch "
                f"index first, got the shape {list(indices.shape)}"
            )
        samples = sorted({*torch.unique_consecutive(indices[:, 0]).tolist()})
        if samples and not 0 <= samples[0] <= samples[-1] < 2**31 - 1:
            raise InvalidArgument(
                f"spvox::{operation}: batch indices must be 0 to 2^31 - 2, got {samples[0]} to "
                f"{samples[-1]}; they are the first column"
            )
        return samples

    @bookkeeping
    def _insert(
        self, coordinates: Tensor, tensor_stride: Size, name: str = ""
    ) -> tuple[BoundKey, tuple[Tensor, Tensor]]:
        stride = sizes("SparseTensor", "tensor_stride", tensor_stride, self.D)
        indices = floored("SparseTensor", coordinates)
        samples = self._samples_of("SparseTensor", indices)
        cells, first, places = distinct(
            indices, [max(samples, default=0) + 1, *[-step for step in stride]]
        )
        return self._add(cells, tuple(stride), name, samples), (first, places)

    @bookkeeping
    def _insert_points(self, coordinates: Tensor, tensor_stride: Size, name: str = "") -> BoundKey:
        stride = sizes("TensorField", "tensor_stride", tensor_stride, self.D)
        samples = self._samples_of("TensorField", floored("TensorField", coordinates))
        points = coordinates.detach().to(exact_type(coordinates), copy=True)
        return self._add(points, tuple(stride), name, samples, self._points)

    @traceable
    def _voxelize(
        self, points: BoundKey, stride: Stride, name: str = ""
    ) -> tuple[BoundKey, tuple[Tensor, Tensor]]:
        own = points.cells
        grid = [own.grid()[0], *[-step for step in stride]]
        cells, first, places = distinct(own.floors(stride), grid)
        return self._add(cells, stride, name, own.samples), (first, places)

    def _add(
        self,
        cells: Tensor,
        stride: Stride,
        name: str,
        samples: Sequence[int],
        register: _Register | None = None,
        finer: Lineage | None = None,
    ) -> BoundKey:
        if is_traced():
            return BoundKey(CellSet(cells, stride, None, samples), finer=finer)
        register, free = self._sets if register is None else register, name
        while CoordinateMapKey(stride, free) in register:
            self._renamed += 1
            free = f"{name}-{self._renamed}"
        made = register[CoordinateMapKey(stride, free)] = CellSet(cells, stride, free, samples)
        self._samples, self._device = sorted({*self._samples, *samples}), cells.device
        return BoundKey(made, finer=finer)

    def _bind(self, key: CoordinateMapKey, points: bool = False) -> BoundKey:
        if isinstance(key, CoordinateMapKey) and key._bound is not None:
            key = key._bound
        unlisted = isinstance(key, BoundKey) and (is_traced() or key.cells.is_traced)
        bound: Any = key if unlisted and self._is_of_points(key) == points else None
        found: BoundKey = bound or self._look_up(key, points)
        return found

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, key: CoordinateMapKey, points: bool) -> BoundKey:
        register, named = (
            (self._points, self._named_points) if points else (self._sets, self._named)
        )
        found = register.get(key) if isinstance(key, CoordinateMapKey) else None
        if isinstance(key, BoundKey):
            if key.cells is found:
                return key
        elif found or (isinstance(key, CoordinateMapKey) and key in named):
            return named[key] if key in named else BoundKey(register[key])
        raise InvalidArgument(
            f"spvox::CoordinateManager: it has no {'points' if points else 'cells'} under {key}; "
            "build the tensors that meet with one coordinate_manager, and keep the key that it gave"
        )

    def _is_of_points(self, key: CoordinateMapKey) -> bool:
        """A key that only names cells and points alike counts as the cells'."""
        if isinstance(key, BoundKey):
            return key.cells.cells.is_floating_point()
        return key in self._points and key not in self._sets

    def _key_of(self, given: CoordinateMapKey | Size, points: bool = False) -> BoundKey:
        """A tensor stride stands for the set of it that has no name, or else for the oldest."""
        if isinstance(given, CoordinateMapKey):
            return self._bind(given, points)
        key = CoordinateMapKey(sizes("CoordinateManager", "the tensor stride", given, self.D))
        register = self._points if points else self._sets
        if key not in register:
            for root in list(register.values()):
                for cells in root, *root.coarser.values():
                    if cells.stride == key.tensor_stride:
                        return BoundKey(cells, root)
        return self._bind(key, points)

    def _cells(self, key: CoordinateMapKey) -> Tensor:
        cells: Tensor = self._bind(key).cells.cells
        return cells

    @traceable
    def _sample_cells(self, samples: Sequence[int], device: torch.device) -> CellSet:
        stride, name = (0,) * self.D, f"samples {list(samples)}"
        if not is_traced() and (found := self._sets.get(CoordinateMapKey(stride, name))):
            return found
        cells = torch.tensor([[sample, *stride] for sample in samples], dtype=torch.int32)
        cells = cells.view(-1, 1 + self.D).to(device)
        if is_traced():
            return CellSet(cells, stride, name, samples)
        return self._add(cells, stride, name, samples).cells

    @traceable
    def _origin_of(self, key: BoundKey) -> BoundKey:
        """One cell for each of its own samples."""
        if not any(key.tensor_stride):
            return key
        cells = self._sample_cells(key.cells.samples, key.cells.cells.device)
        return BoundKey(key.root.coarser.setdefault(cells.stride, cells))

    @traceable
    def _floor(self, key: BoundKey, stride: Stride, name: str = "") -> BoundKey:
        if stride == key.tensor_stride:
            return key
        if stride not in key.root.coarser:
            steps = [new // own for new, own in zip(stride, key.tensor_stride, strict=True)]
            name = name if is_traced() else name or key.string_id
            key.root.coarser[stride] = self._derive(key, floor_window(steps), FLOOR, name).cells
        return BoundKey(key.root.coarser[stride], key.root, key.handed_on(stride))

    @traceable
    def _derive(self, key: BoundKey, window: Sequence[int], kind: int, name: str = "") -> BoundKey:
        cells = derive_cells(key.cells.cells, key.cells.grid(), window, kind)
        stride = stride_after(key, window)
        return self._add(cells, stride, name, key.cells.samples, finer=key.handed_on(stride))

    @traceable
    def _reach(self, key: BoundKey, window: Sequence[int], offsets: Offsets | None) -> BoundKey:
        """The generated or expanded cells of a window, or of the offsets that replace its taps."""
        if offsets is None:
            return self._derive(key, window, GENERATED if window[0] else EXPANDED)
        stride = stride_after(key, window)
        cells = reached_cells(key.cells, offsets, stride)
        return self._add(cells, stride, "", key.cells.samples, finer=key.handed_on(stride))

    @traceable
    def _finer(
        self, key: BoundKey, window: Sequence[int], offsets: Offsets | None = None
    ) -> BoundKey:
        """Where a transposed layer lands: on the cells that its input came from, or their floor
        cells. If it came from none that are so fine, it makes them."""
        stride = stride_after(key, window)
        if stride == key.tensor_stride:
            return key
        sources = key.sources(stride)
        if all(source is None for source in sources):
            stated = self._stated_source(key, stride) if self._named else None
            return stated or self._reach(key, window, offsets)
        found = self._floor_of_all(sources, stride)
        if all(source is not None for source in sources):
            if len(sources) > 1:
                key.finer[stride] = (found,)
            return found
        strays = self._find(self._floor(found, key.tensor_stride), key.cells.cells) < 0
        rest = self._prune(BoundKey(key.cells), strays)[0]
        return self._union([found, self._reach(rest, window, offsets)])[0]

    def _floor_of_all(self, sources: Sequence[BoundKey | None], stride: Stride) -> BoundKey:
        floors = [self._floor(source, stride) for source in sources if source is not None]
        return self._union(floors)[0] if len(floors) > 1 else floors[0]

    @bookkeeping
    def _stated_source(self, key: BoundKey, stride: Stride) -> BoundKey | None:
        """Cells that `insert_and_map` took with no name, if their floor cells hold the key's."""
        stated = self._named.get(CoordinateMapKey(stride))
        if stated is None:
            return None
        rows = self._find(self._floor(stated, key.tensor_stride), key.cells.cells)
        return stated if bool((rows >= 0).all()) else None

    @traceable
    def _onto(
        self, key: BoundKey, target: CoordinateMapKey | Tensor, window: Sequence[int]
    ) -> BoundKey:
        stride = stride_after(key, window)
        found = (
            self._bind(target)
            if isinstance(target, CoordinateMapKey)
            else self._insert(target, stride)[0]
        )
        return BoundKey(found.cells, found.root, key.handed_on(stride) or found.finer)

    @traceable
    def _prune(self, key: BoundKey, mask: Tensor) -> tuple[BoundKey, Tensor]:
        """The cells that are kept, and their rows."""
        own = key.cells
        rows = mask.to(own.cells.device).flatten().nonzero()[:, 0]
        cells = own.cells[rows]
        if is_traced():  # only cells that an operator gave keep their pairs
            cells, first, _ = distinct(cells, own.grid())
            rows = rows[first]
        return self._add(cells, own.stride, "pruned", own.samples, finer=key.finer), rows

    @traceable
    def _union(self, keys: Sequence[BoundKey]) -> tuple[BoundKey, Tensor]:
        """All their cells, and the place among them of each of their rows in turn."""
        if len({key.tensor_stride for key in keys}) > 1:
            raise InvalidArgument(
                f"spvox::MinkowskiUnion: the tensor strides {[k.tensor_stride for k in keys]} "
                "differ; bring the tensors to one"
            )
        finer = self._lineage_of_all(keys)
        first, samples = keys[0], sorted({sample for key in keys for sample in key.cells.samples})
        grid = first.cells.grid(max(samples, default=0) + 1)
        cells, _, places = distinct(torch.cat([key.cells.cells for key in keys]), grid)
        if all(key.cells is first.cells for key in keys):
            return BoundKey(first.cells, first.root, finer), places
        if not is_traced() and len(cells) == len(first.cells.cells):
            cells = first.cells.cells  # for their pairs; whether keys are equal follows no data
        return self._add(cells, first.tensor_stride, "merge", samples, finer=finer), places

    @traceable
    def _lineage_of_all(self, keys: Sequence[BoundKey]) -> Lineage:
        finer: Lineage = {}
        for stride in dict.fromkeys(stride for key in keys for stride in key.finer):
            sources = _each_once([source for key in keys for source in key.sources(stride)])
            if len(sources) > _MOST_SOURCES:
                strays = [source for source in sources if source is None]
                sources = self._floor_of_all(sources, stride), *strays
            finer[stride] = sources
        return finer

    def _shared(self, keys: Sequence[BoundKey]) -> BoundKey:
        """The first of some keys of equal cells, for a tensor that comes from them all."""
        first = keys[0]
        if all(key.finer is first.finer for key in keys):
            return first
        return BoundKey(first.cells, first.root, self._lineage_of_all(keys))

    def _place(
        self, operation: str, key: CoordinateMapKey, target: CoordinateMapKey, window: list[int]
    ) -> tuple[Tensor, Tensor, list[int], list[int]]:
        """What an operator on pairs takes."""
        source, output = self._bind(key).cells, self._bind(target).cells
        stride = window[1 + self.D : 1 + 2 * self.D]
        fine, coarse = (s.grid()[1:] for s in ((output, source) if window[0] else (source, output)))
        if [own * step for own, step in zip(fine, stride, strict=True)] != coarse:
            raise InvalidArgument(
                f"spvox::{operation}: the stride {stride} does not lead from the tensor stride "
                f"{key.get_tensor_stride()} to {target.get_tensor_stride()}; give it another target"
            )
        return source.cells, output.cells, source.grid(output.batch_size), window

    def _find(self, key: CoordinateMapKey, queries: Tensor) -> Tensor:
        known = self._bind(key).cells
        rows: Tensor = find_rows(known.cells, known.grid(), queries)
        return rows

    def _rows_at(self, key: BoundKey, coarse: CoordinateMapKey) -> Tensor:
        """For each cell or point, the row of the coarse cell that holds it, or -1."""
        return self._find(coarse, key.cells.floors(coarse.tensor_stride))

    def _corner_rows(
        self, operation: str, key: CoordinateMapKey, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`[points, corners]`: the row of each cell around a point, or -1, and its weight."""
        require_tensor(operation, "points", points)
        require_same_device(operation, self._cells(key), indices=points)
        if points.ndim != 2 or points.shape[1] != 1 + self.D:
            raise InvalidArgument(
                f"spvox::{operation}: points must be [rows, {1 + self.D}], with the batch index "
                f"first, got the shape {list(points.shape)}"
            )
        cells, weights = corners(operation, points, key.get_tensor_stride())
        return self._find(key, cells.flatten(0, 1)).view(weights.shape), weights


def _found(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The positions of the rows that are not -1, and those rows."""
    positions = (rows >= 0).nonzero()[:, 0]
    return positions, rows[positions].long()


def _each_once(keys: Sequence[BoundKey | None]) -> tuple[BoundKey | None, ...]:
    """Without hashing, which would ask the compiler for their names."""
    kept: list[BoundKey | None] = []
    for key in keys:
        if not any(
            key is other if key is None or other is None else key == other for other in kept
        ):
            kept.append(key)
    return tuple(kept)


def stride_after(key: BoundKey, window: Sequence[int]) -> Stride:
    return tuple(-step for step in grid_after(key.cells.grid(), window)[1:])
