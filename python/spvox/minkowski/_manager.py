"""The sets of cells that the tensors of one batch share, under their keys."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from spvox._backend.cells import grid_after, neighbors
from spvox._backend.codes import FLOOR, GENERATED
from spvox._backend.signed_cells import (
    bookkeeping,
    derive_cells,
    distinct,
    exact_type,
    find_rows,
    floored,
)
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import KernelGenerator, RegionType, Size, checked_dimension, sizes
from spvox.minkowski._keys import BoundKey, CellSet, Lineage, Stride
from spvox.minkowski._keys import CoordinateMapKey as CoordinateMapKey

_Register = WeakValueDictionary[CoordinateMapKey, CellSet]
_MOST_SOURCES = 8
"""A running sum would otherwise keep the finer cells of every term apart, for ever."""


class CoordinateManager:
    """Knows the sets of cells that were made through it. Each lives, with its pairs, as long as a
    tensor or a key uses it. The first that `insert_and_map` gives a name stays for good.

    The arguments after `D` have no effect.
    """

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
        coarse = self._floor(key, tuple(map(int.__mul__, key.tensor_stride, steps)), string_id)
        if string_id:
            self._named.setdefault(CoordinateMapKey(coarse.tensor_stride, string_id), coarse)
        return coarse

    def origin(self) -> CoordinateMapKey:
        """The key of one cell for each sample that it has seen, in order of batch index."""
        return BoundKey(self._sample_cells(self._samples, self._device))

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return len(self._cells(coordinate_map_key))

    def number_of_unique_batch_indices(self) -> int:
        return len(self._samples)

    @bookkeeping
    def get_coordinates(self, coords_key_or_tensor_strides: CoordinateMapKey | Size) -> Tensor:
        key = coords_key_or_tensor_strides
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(sizes("get_coordinates", "the tensor stride", key, self.D))
        return self._cells(key).clone()

    @bookkeeping
    def kernel_map(
        self,
        in_key: CoordinateMapKey,
        out_key: CoordinateMapKey,
        stride: Size = 1,
        kernel_size: Size = 3,
        dilation: Size = 1,
        region_type: int = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap in use, `[2, pairs]` input and output rows. The keys give the stride."""
        fine, coarse = (out_key, in_key) if is_transpose else (in_key, out_key)
        steps = [
            c // max(f, 1) for f, c in zip(fine.tensor_stride, coarse.tensor_stride, strict=True)
        ]
        kernel = KernelGenerator(
            kernel_size,
            steps,
            dilation,
            region_type=region_type,
            dimension=self.D,
            _name="kernel_map",
        )
        place = self._place("kernel_map", in_key, out_key, kernel._window(is_transpose, is_pool))
        table = neighbors(*place, self.size(out_key))
        taps = kernel._reordered(torch.arange(kernel.kernel_volume)).flatten().tolist()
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

    def _add(
        self,
        cells: Tensor,
        stride: Stride,
        name: str,
        samples: Sequence[int],
        register: _Register | None = None,
        finer: Lineage | None = None,
    ) -> BoundKey:
        register, free = self._sets if register is None else register, name
        while CoordinateMapKey(stride, free) in register:
            self._renamed += 1
            free = f"{name}-{self._renamed}"
        made = register[CoordinateMapKey(stride, free)] = CellSet(cells, stride, free, samples)
        self._samples, self._device = sorted({*self._samples, *samples}), cells.device
        return BoundKey(made, finer=finer)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _bind(self, key: CoordinateMapKey, points: bool = False) -> BoundKey:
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

    def _cells(self, key: CoordinateMapKey) -> Tensor:
        cells: Tensor = self._bind(key).cells.cells
        return cells

    @bookkeeping
    def _sample_cells(self, samples: Sequence[int], device: torch.device) -> CellSet:
        stride, name = (0,) * self.D, f"samples {list(samples)}"
        if found := self._sets.get(CoordinateMapKey(stride, name)):
            return found
        cells = torch.tensor([[sample, *stride] for sample in samples], dtype=torch.int32)
        return self._add(cells.view(-1, 1 + self.D).to(device), stride, name, samples).cells

    @bookkeeping
    def _origin_of(self, key: BoundKey) -> BoundKey:
        """One cell for each of its own samples."""
        if not any(key.tensor_stride):
            return key
        cells = self._sample_cells(key.cells.samples, key.cells.cells.device)
        return BoundKey(key.root.coarser.setdefault(cells.stride, cells))

    @bookkeeping
    def _floor(self, key: BoundKey, stride: Stride, name: str = "") -> BoundKey:
        if stride == key.tensor_stride:
            return key
        if stride not in key.root.coarser:
            steps = [*map(int.__floordiv__, stride, key.tensor_stride)]
            window = KernelGenerator(1, steps, dimension=self.D, _name="stride")._window(False)
            key.root.coarser[stride] = self._derive(key, window, FLOOR, name or key.string_id).cells
        return BoundKey(key.root.coarser[stride], key.root, key.handed_on(stride))

    @bookkeeping
    def _derive(self, key: BoundKey, window: Sequence[int], kind: int, name: str = "") -> BoundKey:
        cells = derive_cells(key.cells.cells, key.cells.grid(), window, kind)
        stride = stride_after(key, window)
        return self._add(cells, stride, name, key.cells.samples, finer=key.handed_on(stride))

    @bookkeeping
    def _finer(self, key: BoundKey, window: Sequence[int]) -> BoundKey:
        """Where a transposed layer lands: on the cells that its input came from, or their floor
        cells. If it came from none that are so fine, it makes them."""
        stride = stride_after(key, window)
        if stride == key.tensor_stride:
            return key
        sources = key.sources(stride)
        if not any(sources):
            return self._stated_source(key, stride) or self._derive(key, window, GENERATED)
        found = self._floor_of_all(sources, stride)
        if None not in sources:
            if len(sources) > 1:
                key.finer[stride] = (found,)
            return found
        strays = self._find(self._floor(found, key.tensor_stride), key.cells.cells) < 0
        rest = self._prune(BoundKey(key.cells), strays)[0]
        return self._union([found, self._derive(rest, window, GENERATED)])[0]

    def _floor_of_all(self, sources: Sequence[BoundKey | None], stride: Stride) -> BoundKey:
        floors = [self._floor(source, stride) for source in sources if source]
        return self._union(floors)[0] if len(floors) > 1 else floors[0]

    def _stated_source(self, key: BoundKey, stride: Stride) -> BoundKey | None:
        """Cells that `insert_and_map` took with no name, if their floor cells hold the key's."""
        stated = self._named.get(CoordinateMapKey(stride))
        if stated is None:
            return None
        rows = self._find(self._floor(stated, key.tensor_stride), key.cells.cells)
        return stated if bool((rows >= 0).all()) else None

    @bookkeeping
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

    @bookkeeping
    def _prune(self, key: BoundKey, mask: Tensor) -> tuple[BoundKey, Tensor]:
        """The cells that are kept, and their rows."""
        own = key.cells
        rows = mask.to(own.cells.device).flatten().nonzero()[:, 0]
        return self._add(own.cells[rows], own.stride, "pruned", own.samples, finer=key.finer), rows

    @bookkeeping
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
        if len(cells) == len(first.cells.cells):
            cells = first.cells.cells  # for their pairs; whether keys are equal follows no data
        return self._add(cells, first.tensor_stride, "merge", samples, finer=finer), places

    @bookkeeping
    def _lineage_of_all(self, keys: Sequence[BoundKey]) -> Lineage:
        finer: Lineage = {}
        for stride in dict.fromkeys(stride for key in keys for stride in key.finer):
            sources = tuple(dict.fromkeys(source for key in keys for source in key.sources(stride)))
            if len(sources) > _MOST_SOURCES:
                sources = self._floor_of_all(sources, stride), *[None] * (None in sources)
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


def stride_after(key: BoundKey, window: Sequence[int]) -> Stride:
    return tuple(-step for step in grid_after(key.cells.grid(), window)[1:])
