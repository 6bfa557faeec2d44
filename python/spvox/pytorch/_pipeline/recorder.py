"""Gives voxelizing and suppression their nodes, and starts a region wherever a layer needs one."""

import builtins
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast
from unittest import mock

import torch
from torch import Tensor, nn

import spvox.minkowski as ME
from spvox.pytorch import boxes, core, utils
from spvox.pytorch._onnx import minkowski, torchsparse
from spvox.pytorch._onnx.overlay import sparse_rows
from spvox.pytorch._onnx.recording import voxels_of
from spvox.pytorch._onnx.symbols import Indices, Opaque, Rows, Symbol, Unexportable
from spvox.pytorch._onnx.trace import COORDINATES, Voxels, spelling_of
from spvox.pytorch._pipeline.placeholders import (
    Output,
    by_rows,
    place,
    stand_for,
    tracer_set,
)
from spvox.pytorch._pipeline.regions import OUTSIDE, RegionTrace
from spvox.pytorch._pipeline.values import ValueRecorder
from spvox.pytorch.core import SparseConvTensor
from spvox.pytorch.voxelize import Voxelize
from spvox.torchsparse._tensor import SparseBase


def _rows_or_zeros(table: Tensor, rows: Tensor) -> Tensor:
    """With no branch on whether the table is empty. The row -1 is the one that is added."""
    return torch.cat([table, table.new_zeros(1, table.shape[1])])[rows]


class PipelineRecorder(ValueRecorder):
    def __init__(self, trace: RegionTrace) -> None:
        super().__init__(trace)
        self.voxelizers: list[Voxelize] = []
        self._points: dict[object, Tensor] = {}
        """The coordinates from which each field's points were made."""
        self._sources: dict[object, object] = {}
        """The points of a field from which cells were made."""

    @contextmanager
    def watching(self, model: nn.Module, prefix: str) -> Iterator[None]:
        replaced = (
            (Voxelize, "_of_cloud", self._voxelize),
            (boxes, "_suppress", self._suppress),
            (core, "_extents", self._extents),
            (ME.SparseTensor, "__init__", self._signed_input),
            (ME.TensorField, "__init__", self._field),
            (ME.TensorField, "sparse", self._cells_of_field),
            (ME.SparseTensor, "slice", self._back_to_field),
            (builtins, "min", self._extreme(torch.minimum)),
            (builtins, "max", self._extreme(torch.maximum)),
        )
        with ExitStack() as stack:
            for owner, name, recording in replaced:
                patched = self._in_place_of(getattr(owner, name), recording)
                stack.enter_context(mock.patch.object(owner, name, patched))
            stack.enter_context(mock.patch.object(utils, "take_rows", _rows_or_zeros))
            yield stack.enter_context(super().watching(model, prefix))

    # Nodes of our own

    def _voxelize(self, method: Callable[..., Any], module: Voxelize, points: Tensor) -> object:
        trace, points = self._trace, points.float()
        with self._unseen():
            means, indices, shape, voxels = method(module, points)
            grid = torch.tensor(shape, device="cpu")
            outputs = by_rows(means), by_rows(indices), Output(grid, [3]), by_rows(voxels)
            settings = {f"{name}_s": text for name, text in module._settings().items()}
            place(trace.state, "Voxelize", [points], outputs, **settings)
            for tensor in means, indices, voxels:
                trace.outside(tensor)
            self.voxelizers.append(module)
            return means, indices, shape if module.range else trace.extents_of(grid), voxels

    def _suppress(
        self, method: Callable[..., Any], boxes: Tensor, scores: Tensor, threshold: float, most: int
    ) -> Tensor:
        operands = [boxes.float(), scores.float()]
        with self._unseen():
            kept: Tensor = method(*operands, threshold, most)
            options = {"threshold_f": threshold, "max_boxes_i": int(most)}
            place(self._trace.state, "RotatedNms", operands, [by_rows(kept)], **options)
            self._trace.outside(kept)
        return kept

    # Regions

    def _extents(self, method: Callable[..., list[int]], given: Iterable[Any]) -> list[Any]:
        if isinstance(given, Tensor) and self._follows(given):
            given = given.tolist()
        return [extent if self._follows(extent) else method([extent])[0] for extent in given]

    def _as_one_node(
        self, method: Callable[..., Any], describe: Callable[..., Symbol]
    ) -> Callable[..., Any]:
        record = super()._as_one_node(method, describe)

        def in_region(plain: object, *args: Any, **kwargs: Any) -> object:  # noqa: ANN401
            given = [*args, *kwargs.values()]
            tensors = [x for x in given if isinstance(x, SparseConvTensor)]
            with ExitStack() as stack:
                shapes = [stack.enter_context(self._with_numbers(x)) for x in tensors]
                if tensors:
                    self._enter_grid(tensors[0], shapes[0])
                for x in given:
                    if isinstance(x, SparseBase):
                        self._enter_torchsparse(x)
                stack.enter_context(tracer_set(None))
                stack.enter_context(mock.patch.object(self._trace, "is_in_layer", True))
                return record(*args, **kwargs)

        return self._in_place_of(method, in_region)

    @contextmanager
    def _with_numbers(self, x: SparseConvTensor) -> Iterator[list[Any]]:
        """A layer takes no tensors for sizes. This gives the shape as it was."""
        shape = core._extents(x.spatial_shape)
        with self._unseen():
            if self._follows(x.batch_size):
                self._expect(cast(Tensor, x.batch_size))
            x.batch_size = int(x.batch_size)
            x.spatial_shape = [*map(int, shape)]
        try:
            yield shape
        finally:
            x.spatial_shape = shape

    def _open(self, given: Voxels, features: Tensor, indices: Tensor, shape: list[Any]) -> None:
        sizes = [torch.as_tensor(size).long().cpu() for size in (given.batch_size, *shape)]
        inputs = [features, indices, torch.stack(sizes)]
        is_fixed = not any(map(self._follows, shape))
        with self._unseen():
            symbols = [self._trace.symbol(part) for part in (features, indices)]
            causes = [s.cause for s in symbols if isinstance(s, Opaque) and s is not OUTSIDE]
            parts = symbols[1].parts if isinstance(symbols[1], Indices) else ()
            earlier = parts[0] if len(parts) == 1 else None
            cause = causes[0] if causes and self._trace.regions else ""
            self._trace.open(given, inputs, is_fixed, earlier, cause)

    def _enter_grid(self, x: SparseConvTensor, shape: list[Any]) -> None:
        trace = self._trace
        with self._unseen():
            try:
                trace.take_indices(x, *sparse_rows(trace, x))
                return
            except Unexportable:
                given = voxels_of(x)
        self._open(given, x.features, x.indices, shape)
        with self._unseen():
            trace.bind(x.features, Rows(trace.input, trace.cells))
            trace.bind(x.indices, spelling_of(trace.cells))

    def _enter_torchsparse(self, x: SparseBase) -> None:
        with self._unseen():
            try:
                torchsparse.rows_of(self._trace, x)
                return
            except Unexportable:
                given = voxels_of(x)
        coords = x.coords if x._is_divided else x.coords.roll(1, 1)
        if x._is_divided and given.is_signed:
            coords = coords * coords.new_tensor([1, *x.stride])
        self._open(given, x.feats, coords, given.shape)
        with self._unseen():
            torchsparse.bind_input(self._trace, x)

    def _signed_input(
        self,
        method: Callable[..., None],
        x: ME.SparseTensor,
        features: Tensor,
        coordinates: Tensor | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        if coordinates is None:
            method(x, features, None, *args, **kwargs)
            return
        with self._unseen():
            method(x, features, coordinates, *args, **kwargs)
        self._enter_signed(x, features, coordinates)

    def _enter_signed(self, x: ME.SparseTensor, features: Tensor, coordinates: Tensor) -> None:
        with self._unseen():
            given = voxels_of(x)
            if len(given.indices) < len(coordinates):
                raise self._refusal("rows that share a cell", "merge them with Voxelize first")
        cells = coordinates.floor() if coordinates.is_floating_point() else coordinates
        self._open(given, features, cells, given.shape)
        with self._unseen():
            minkowski.bind_input(self._trace, x)
            with tracer_set(self._trace.state):
                stand_for(x.F, features)
                stand_for(x._places(), cells.int())

    # A field with one point in each cell is the same as its sparse tensor.

    def _field(
        self,
        method: Callable[..., None],
        field: ME.TensorField,
        features: Tensor,
        coordinates: Tensor | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        with self._unseen():
            method(field, features, coordinates, *args, **kwargs)
            if coordinates is not None:
                self._points[field._key().cells] = coordinates
                self._trace.bind(field._places(), COORDINATES)
            with tracer_set(self._trace.state):
                stand_for(field.F, features)

    def _cells_of_field(
        self, method: Callable[..., Any], field: ME.TensorField, *args: object, **kwargs: object
    ) -> object:
        with self._unseen():
            x, points = method(field, *args, **kwargs), field._key().cells
            if (
                points not in self._points
                or set(x.tensor_stride) != {1}
                or args[1:]
                or kwargs.get("coordinate_map_key")
            ):
                raise self._refusal("a field on other cells", "call sparse() with no argument")
        self._enter_signed(x, field.F, self._points[points])
        self._sources[x._key().cells] = points
        return x

    def _back_to_field(self, method: object, x: ME.SparseTensor, field: ME.TensorField) -> object:
        if self._sources.get(x._key().cells) is not field._key().cells:
            raise self._refusal("a slice to other points", "index the features by the voxels")
        return field._with(x.F)
