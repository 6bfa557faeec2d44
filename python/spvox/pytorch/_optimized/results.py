"""Makes a module's result from its network's outputs, with the cells and keys that it would have.

A *path* is the windows that lead from the input's cells to others. Following one costs no work,
since the network has left those pairs in the cache.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from spvox._backend.cells import Window
from spvox._backend.codes import STRIDED, TRANSPOSED
from spvox.minkowski._keys import BoundKey, Stride
from spvox.minkowski._manager import CoordinateMapKey
from spvox.minkowski._tensors import SparseTensor, on_cells
from spvox.pytorch._onnx import torchsparse
from spvox.pytorch._onnx.overlay import sparse_rows
from spvox.pytorch._onnx.recording import Pass, Sparse
from spvox.pytorch._onnx.symbols import Cells, Indices, Rows, Unexportable
from spvox.pytorch.core import ConvAlgo, IndiceData, SparseConvTensor, _Checked
from spvox.torchsparse._convolution import descended
from spvox.torchsparse._geometry import Geometry
from spvox.torchsparse._sites import Sites
from spvox.torchsparse._tensor import SparseBase

Path = tuple[Window, ...]
Output = tuple[Tensor, list[int], Tensor, Tensor]
"""Its values, and if they were asked for its grid, its indices and their count."""


def _steps_to(own: Pass, cells: Cells) -> list[Any] | None:
    """The keys by which they were reached from the input's, if they were."""
    steps: list[Any] = []
    while cells.origin:
        steps.insert(0, next(key for key, made in cells.origin.reached.items() if made is cells))
        cells = cells.origin
    return steps if cells is own.trace.cells else None


def _path_to(own: Pass, cells: Cells) -> Path | None:
    if (steps := _steps_to(own, cells)) is None:
        return None
    return tuple((TRANSPOSED if transposed else STRIDED, *sizes) for transposed, *sizes in steps)


def network_sites(x: SparseBase) -> Sites:
    layout = torchsparse.layout_in_file(x, x.spatial_range is None)
    return x._sites("optimize_for_inference", layout)


def _in_order(cells: Cells | None) -> None:
    if cells and not cells.in_order:
        raise Unexportable("a result whose rows it would give in another order")


class Plain:
    """A result that is a tensor of PyTorch."""

    def __init__(self, own: Pass, y: Tensor, is_bounded: bool) -> None:
        symbol = own.trace.symbol(y)
        cells = symbol.cells if isinstance(symbol, Rows) else None
        self.is_on_input = cells is own.trace.cells
        self.is_by_sample = isinstance(symbol, Rows) and cells is None
        if is_bounded and cells and not self.is_on_input:
            raise Unexportable("padded rows without their sparse tensor, which alone counts them")

    def needs_indices(self, x: object, is_bounded: bool) -> bool:
        return False

    def made(self, x: Sparse, output: Output, known: object) -> Tensor:
        if not self.is_by_sample or isinstance(x, SparseConvTensor):
            return output[0]
        if isinstance(x, SparseBase):
            return output[0][: network_sites(x).batch_size]
        return output[0][: len(x._key().cells.samples)]


class _Record(NamedTuple):
    key: str
    source: Path
    target: Path
    window: Window
    algo: ConvAlgo | None


class OnGrid:
    """A result of spconv's interface. It has the records that an inverse layer could need."""

    def __init__(self, own: Pass, y: SparseConvTensor, is_whole: bool) -> None:
        _in_order(cells := sparse_rows(own.trace, y)[1])
        self.path = _path_to(own, cells)
        self.records: list[_Record] = []
        for key, data in y.indice_dict.items():
            if data.is_subm:
                continue
            source, target = (self._path_of(own, side) for side in (data._source, data._target))
            if source is not None and target is not None:
                self.records.append(_Record(key, source, target, tuple(data._window), data.algo))
            elif not is_whole:
                raise Unexportable(f"the indice_key {key!r} on indices that the model computed")

    @staticmethod
    def _path_of(own: Pass, side: _Checked) -> Path | None:
        symbol = own.trace.symbol(side.indices)
        if not isinstance(symbol, Indices) or symbol.merge or len(symbol.parts) != 1:
            return None
        same = symbol.factors.tolist() == torch.eye(len(side.grid)).tolist()
        cells = symbol.parts[0]
        return _path_to(own, cells) if same and cells.shape == side.grid[1:] else None

    def needs_indices(self, x: SparseConvTensor, is_bounded: bool) -> bool:
        if is_bounded:
            return self.path != () or x.voxel_num is not None
        return self.path is None

    def made(
        self, x: SparseConvTensor, output: Output, known: dict[Path, _Checked]
    ) -> SparseConvTensor:
        """`known` has the input's cells under the empty path, unless there are capacities."""
        features, grid, indices, count = output
        records = x.indice_dict
        if known and self.records:
            records = dict(records)
            for key, source, target, window, algo in self.records:
                sides = _follow(known, source), _follow(known, target)
                records[key] = IndiceData(*sides, window, algo)
        if indices is None:
            if not known:
                return x.replace_feature(features)
            return x._on(_follow(known, self.path or ()), features, records)
        y = SparseConvTensor(features, indices, grid[1:], x.batch_size, None, count, records)
        if count is not None:
            y._checked = _Checked(indices, grid, indices)
            y._checked.is_padded = True
        return y


def _follow(known: dict[Path, _Checked], path: Path) -> _Checked:
    if path not in known:
        coordinates = known[()].coordinates
        assert coordinates is not None
        for window in path:
            coordinates = coordinates.pairs(window).output
        known[path] = _Checked.of(coordinates, known[()].cells)
    return known[path]


class OnSignedCells:
    """A result of MinkowskiEngine's interface."""

    def __init__(self, own: Pass, y: SparseTensor, is_whole: bool, is_bounded: bool) -> None:
        assert isinstance(own.input, SparseTensor)
        given, key = own.input._key(), y._key()
        _in_order(own.trace.cell_sets.get(key.cells))
        self.stride: Stride = key.tensor_stride
        self.is_own = key.cells is given.cells or not any(self.stride)
        self.is_floor = given.root.coarser.get(self.stride) is key.cells
        self.name = key.string_id
        if is_bounded and not self.is_own:
            raise Unexportable("a padded result on other cells than its input's")
        if not (self.is_own or self.is_floor or is_whole):
            raise Unexportable("a result on cells that do not follow from its own input alone")

    def needs_indices(self, x: SparseTensor, is_bounded: bool) -> bool:
        return not (self.is_own or self.is_floor)

    def made(
        self, x: SparseTensor, output: Output, known: dict[CoordinateMapKey, BoundKey]
    ) -> SparseTensor:
        features, _, indices, _ = output
        manager, given = x.coordinate_manager, x._key()
        if not any(self.stride):
            return on_cells(x, manager._origin_of(given), features[: len(given.cells.samples)])
        if self.is_own:
            return x._with(features)
        if self.is_floor:
            return on_cells(x, manager._floor(given, self.stride), features)
        if (name := CoordinateMapKey(self.stride, self.name)) not in known:
            lineage = given.handed_on(self.stride)
            known[name] = manager._add(
                indices, self.stride, self.name, given.cells.samples, finer=lineage
            )
        return on_cells(x, known[name], features)


class OnCoords:
    """A result of TorchSparse's interface. The strided layers that lead to its cells leave their
    way back in the input's maps, as they would have."""

    def __init__(self, own: Pass, y: SparseBase, is_bounded: bool) -> None:
        self.steps: list[Geometry] = _steps_to(own, torchsparse.rows_of(own.trace, y)[1]) or []
        self.has_range = y.spatial_range is not None
        if is_bounded and self.steps:
            raise Unexportable("a padded result on other cells than its input's")

    def needs_indices(self, x: SparseBase, is_bounded: bool) -> bool:
        return False

    def made(
        self, x: SparseBase, output: Output, known: dict[tuple[Geometry, ...], SparseBase]
    ) -> SparseBase:
        for taken, layer in enumerate(self.steps, 1):
            if (path := tuple(self.steps[:taken])) not in known:
                known[path] = descended(x, layer)
            x = known[path]
            x._enter_in_cmaps()
        y = x._on(output[0], x.coords, x.stride, x.spatial_range if self.has_range else None)
        y._enter_in_cmaps()
        return y
