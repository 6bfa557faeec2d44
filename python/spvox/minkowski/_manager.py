"""The sets of cells that the tensors of one batch share, under their keys."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from spvox._c_api import FLOOR, GENERATED
from spvox._errors import InvalidArgument
from spvox.minkowski._cells import derive_cells, distinct, find_rows, floored
from spvox.minkowski._kernel import KernelGenerator, RegionType, Size, checked_dimension, sizes
from spvox.pytorch._cells import grid_after, neighbors


@dataclasses.dataclass(unsafe_hash=True)
class CoordinateMapKey:
    """A tensor stride and a name. The origin's stride is 0."""

    tensor_stride: tuple[int, ...]
    string_id: str

    def __init__(self, tensor_stride: Iterable[int], string_id: str = "") -> None:
        self.tensor_stride, self.string_id = tuple(tensor_stride), string_id

    def get_tensor_stride(self) -> list[int]:
        return list(self.tensor_stride)

    def get_key(self) -> tuple[list[int], str]:
        return list(self.tensor_stride), self.string_id

    def get_coordinate_size(self) -> int:
        return len(self.tensor_stride) + 1


class CoordinateManager:
    """Holds every set of cells that was made through it, and their pairs, until it is dropped.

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
        self._maps: dict[CoordinateMapKey, Tensor] = {}
        self._fields: dict[CoordinateMapKey, Tensor] = {}
        self._samples: list[int] = []

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Size = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """A new key, the first row of each distinct cell, and the cell of each row."""
        stride = sizes("SparseTensor", "tensor_stride", tensor_stride, self.D)
        indices = floored("SparseTensor", coordinates)
        samples = self._with_samples_of("SparseTensor", indices)
        grid = [max(samples, default=0) + 1, *[-step for step in stride]]
        cells, first, places = distinct(indices, grid)
        self._samples = samples
        return self._add(cells, stride, string_id), (first, places)

    def insert_field(
        self, coordinates: Tensor, tensor_stride: Size = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        stride = sizes("TensorField", "tensor_stride", tensor_stride, self.D)
        self._samples = self._with_samples_of("TensorField", floored("TensorField", coordinates))
        key = _unused(self._fields, stride, string_id)
        dtype = torch.promote_types(coordinates.dtype, torch.float32)
        self._fields[key] = coordinates.detach().to(dtype, copy=True)
        return key

    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: Size, string_id: str = ""
    ) -> CoordinateMapKey:
        """The key of the coarser cells, which are made by floor division if it is new."""
        window = KernelGenerator(1, stride, dimension=self.D, _name="stride")._window(False)
        name = string_id or coordinate_map_key.string_id
        key = CoordinateMapKey(self._stride_after(coordinate_map_key, window), name)
        if key not in self._maps:
            self._derive(coordinate_map_key, window, FLOOR, name)
        return key

    def origin(self) -> CoordinateMapKey:
        """The key of one cell for each sample, in order of batch index."""
        key = CoordinateMapKey([0] * self.D, f"{len(self._samples)} samples")
        if key not in self._maps:
            held = next(itertools.chain(self._maps.values(), self._fields.values()), torch.empty(0))
            cells = [[sample, *[0] * self.D] for sample in self._samples]
            self._maps[key] = (
                torch.tensor(cells, dtype=torch.int32).view(-1, 1 + self.D).to(held.device)
            )
        return key

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return len(self._cells(coordinate_map_key))

    def number_of_unique_batch_indices(self) -> int:
        return len(self._samples)

    def get_coordinates(self, coords_key_or_tensor_strides: CoordinateMapKey | Size) -> Tensor:
        key = coords_key_or_tensor_strides
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(sizes("get_coordinates", "the tensor stride", key, self.D))
        return self._cells(key).clone()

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

    def _with_samples_of(self, operation: str, indices: Tensor) -> list[int]:
        if indices.ndim != 2 or indices.shape[1] != 1 + self.D:
            raise InvalidArgument(
                f"spvox::{operation}: coordinates must be [rows, {1 + self.D}], with the batch "
                f"index first, got the shape {list(indices.shape)}"
            )
        samples = sorted({*self._samples, *torch.unique_consecutive(indices[:, 0]).tolist()})
        if samples and not 0 <= samples[0] <= samples[-1] < 2**31 - 1:
            raise InvalidArgument(
                f"spvox::{operation}: batch indices must be 0 to 2^31 - 2, got {samples[0]} to "
                f"{samples[-1]}; they are the first column"
            )
        return samples

    def _cells(self, key: CoordinateMapKey) -> Tensor:
        if key not in self._maps:
            raise InvalidArgument(
                f"spvox::CoordinateManager: it has no cells under {key}; build the tensors that "
                "meet with one coordinate_manager"
            )
        return self._maps[key]

    def _grid(self, key: CoordinateMapKey) -> list[int]:
        batch_size = max(self._samples, default=0) + 1
        return [batch_size, *[-max(step, 1) for step in key.tensor_stride]]

    def _add(self, cells: Tensor, stride: Sequence[int], name: str) -> CoordinateMapKey:
        key = _unused(self._maps, stride, name)
        self._maps[key] = cells
        return key

    def _stride_after(self, key: CoordinateMapKey, window: Sequence[int]) -> list[int]:
        return [-step for step in grid_after(self._grid(key), window)[1:]]

    def _derive(
        self, key: CoordinateMapKey, window: Sequence[int], kind: int, name: str = ""
    ) -> CoordinateMapKey:
        cells = derive_cells(self._cells(key), self._grid(key), window, kind)
        return self._add(cells, self._stride_after(key, window), name)

    def _finer(self, key: CoordinateMapKey, window: Sequence[int]) -> CoordinateMapKey:
        """Where a transposed layer lands: on the cells of that tensor stride, if there are any."""
        known = CoordinateMapKey(self._stride_after(key, window))
        return known if known in self._maps else self._derive(key, window, GENERATED)

    def _place(
        self, operation: str, key: CoordinateMapKey, target: CoordinateMapKey, window: list[int]
    ) -> tuple[Tensor, Tensor, list[int], list[int]]:
        """What an operator on pairs takes."""
        stride = window[1 + self.D : 1 + 2 * self.D]
        fine, coarse = (self._grid(k)[1:] for k in ((target, key) if window[0] else (key, target)))
        if [own * step for own, step in zip(fine, stride, strict=True)] != coarse:
            raise InvalidArgument(
                f"spvox::{operation}: the stride {stride} does not lead from the tensor stride "
                f"{key.get_tensor_stride()} to {target.get_tensor_stride()}; give it another target"
            )
        return self._cells(key), self._cells(target), self._grid(key), window

    def _find(self, key: CoordinateMapKey, queries: Tensor) -> Tensor:
        rows: Tensor = find_rows(self._cells(key), self._grid(key), queries)
        return rows

    def _union(self, keys: Sequence[CoordinateMapKey]) -> tuple[CoordinateMapKey, Tensor]:
        """All their cells, and the place among them of each of their rows in turn."""
        if len({key.tensor_stride for key in keys}) > 1:
            raise InvalidArgument(
                f"spvox::MinkowskiUnion: the tensor strides {[k.tensor_stride for k in keys]} "
                "differ; bring the tensors to one"
            )
        cells, _, places = distinct(torch.cat([*map(self._cells, keys)]), self._grid(keys[0]))
        return self._add(cells, keys[0].tensor_stride, "merge"), places


def _unused(
    taken: dict[CoordinateMapKey, Tensor], stride: Sequence[int], name: str
) -> CoordinateMapKey:
    key = CoordinateMapKey(stride, name)
    return CoordinateMapKey(stride, f"{name}-{len(taken)}") if key in taken else key
