"""Features on cells, and features on points."""

import dataclasses
import operator
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from spvox._backend.rows import blend, sum_rows, take_rows
from spvox._backend.signed_cells import bookkeeping, corners, is_traced
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import Size, sizes
from spvox.minkowski._manager import CoordinateManager, CoordinateMapKey
from spvox.minkowski._rows import (
    Binary,
    Operand,
    Rows,
    flatten,
    reduce_rows,
    require_kind,
    unflatten,
)
from spvox.minkowski._rows import SparseTensorQuantizationMode as Mode

_KEY: Any = property(
    operator.attrgetter("coordinate_key"), lambda self, key: setattr(self, "coordinate_key", key)
)


# As dataclasses and pytrees, both show their features to FSDP and DistributedDataParallel.
@dataclasses.dataclass(init=False, repr=False, eq=False)
class SparseTensor(Rows):
    """Features on distinct cells, in the order in which those first appear.

    `unique_index` has the first given row of each cell, and `inverse_mapping` the cell of each
    given row. `allocator_type` and `minkowski_algorithm` have no effect.
    """

    features: Tensor
    coordinate_manager: CoordinateManager
    quantization_mode: Mode
    unique_index: Tensor | None
    inverse_mapping: Tensor | None
    coordinate_map_key: CoordinateMapKey = _KEY

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Size = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: torch.device | str | None = None,
        *,
        unique_index: Tensor | None = None,
        inverse_mapping: Tensor | None = None,
    ) -> None:
        key = coordinate_map_key
        features, coordinates, manager = self._arguments(
            features, coordinates, key, coordinate_manager, requires_grad, device
        )
        self.quantization_mode = quantization_mode
        self.unique_index, self.inverse_mapping = unique_index, inverse_mapping
        if coordinates is not None:
            key, (first, places) = manager._insert(coordinates, tensor_stride)
            self.unique_index, self.inverse_mapping = first, places
            if len(first) < len(places):
                if quantization_mode is Mode.NO_QUANTIZATION:
                    raise InvalidArgument(
                        f"spvox::SparseTensor: {len(places)} rows lie in {len(first)} cells, and "
                        "NO_QUANTIZATION would lose the others; give a mode that merges them"
                    )
                features = reduce_rows(features, places, len(first), quantization_mode)
        assert key is not None
        super().__init__(features, key, manager)

    def _combine(self, other: Operand, function: Binary) -> "SparseTensor":
        """On the union of the cells, as dense maps would: a cell that a tensor lacks holds 0."""
        if not isinstance(other, SparseTensor) or other.coordinate_key == self.coordinate_key:
            return super()._combine(other, function)
        return self._on_union(other, function)

    def _on_union(self, other: "SparseTensor", function: Binary) -> "SparseTensor":
        """The exporter takes this function as a whole."""
        self._require_manager(function.__name__, other)
        key, places = self.coordinate_manager._union([self._key(), other._key()])
        count = len(key.cells.cells)
        if function is operator.truediv and is_traced():
            torch._check(count == other.shape[0])  # type: ignore[no-untyped-call]
        elif function is operator.truediv and count > len(other):
            raise InvalidArgument(
                f"spvox::truediv: the divisor lacks {count - len(other)} cells of the dividend, "
                "and is 0 there; prune the dividend to its cells"
            )
        own, theirs = places[: len(self)], places[len(self) :]
        return on_cells(
            self, key, function(sum_rows(self.F, own, count), sum_rows(other.F, theirs, count))
        )

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Linear interpolation at `[points, 1 + D]`, in which an absent cell counts as 0."""
        name, manager = "features_at_coordinates", self.coordinate_manager
        rows, weights = manager._corner_rows(name, self.coordinate_key, query_coordinates)
        blended: Tensor = blend(self.F, rows, weights, len(rows), False)
        return blended

    def interpolate(self, X: "TensorField") -> "TensorField":
        require_kind("interpolate", X, TensorField)
        return X._with(self.features_at_coordinates(X._places()))

    def slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """The features of the cell of each point of `X`, or of each row that `X` was built from."""
        require_kind("slice", X)
        if isinstance(X, TensorField):
            self._require_manager("slice", X)
            return X._with(take_rows(self.F, X.inverse_mapping(self.coordinate_key)))
        return self._at_given_rows(X, X._features_of("slice", self))

    def cat_slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """The same, followed by the features of `X`."""
        if isinstance(X, SparseTensor):
            return self._at_given_rows(X, torch.cat([X._features_of("cat_slice", self), X.F], 1))
        return X._with(torch.cat([self.slice(X).F, X.F], 1))

    def _at_given_rows(self, X: "SparseTensor", features: Tensor) -> "TensorField":
        places = X._places()
        if (rows := X.inverse_mapping) is not None:
            features, places = take_rows(features, rows), places[rows]
        return TensorField(features, places, coordinate_manager=self.coordinate_manager)

    def dense(
        self,
        shape: torch.Size | None = None,
        min_coordinate: Tensor | int | None = None,
        contract_stride: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`[batch, channels, *space]` from `min_coordinate` on, or from 0; the least position, or
        `min_coordinate`; and the tensor stride."""
        batch, cells = self._places()[:, 0].long(), self._places()[:, 1:].long()
        if min_coordinate is None:
            corner = cells.amin(0, True) if len(cells) else cells.new_zeros(1, self.D)
        else:
            corner = torch.as_tensor(min_coordinate).to(cells).expand(1, self.D)
            cells = cells - corner
        if contract_stride:
            cells = cells // torch.tensor(self.tensor_stride).to(cells).clamp(min=1)
        cells = torch.cat([batch[:, None], cells], 1)
        needed = _extents(cells)
        whole = [self._key().cells.batch_size, *needed[1:]]
        extents = whole if shape is None else [shape[0], *shape[2:]]
        fits = len(extents) == len(needed) and all(map(int.__ge__, extents, needed))
        if not fits or bool((cells < 0).any()):
            raise InvalidArgument(
                f"spvox::dense: the cells do not lie in a map of {extents} samples and cells; "
                "give a min_coordinate below them all, and a shape that holds them"
            )
        values = self.F.new_zeros(*extents, self.F.shape[1]).index_put(cells.unbind(1), self.F)
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32)
        return values.movedim(-1, 1).contiguous(), corner.int(), stride

    def sparse(
        self,
        min_coords: Tensor | None = None,
        max_coords: Tensor | None = None,
        contract_coords: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """PyTorch's sparse `[batch, *space, channels]` from `min_coords`, or the least position, to
        `max_coords` inclusive; that corner, in the same units; and the tensor stride."""
        places, stride = self._places().long(), torch.tensor(self.tensor_stride, dtype=torch.int32)
        step = stride.to(places).clamp(min=1) if contract_coords else 1
        if min_coords is None:
            min_coords = places[:, 1:].amin(0) if len(places) else places.new_zeros(self.D)
        corner = min_coords.to(places).view(1, self.D) // step
        cells = torch.cat([places[:, :1], places[:, 1:] // step - corner], 1)
        needed = _extents(cells)[1:]
        last = None if max_coords is None else max_coords.to(places).view(1, self.D) // step
        extents = needed if last is None else (last - corner + 1)[0].tolist()
        if any(map(int.__lt__, extents, needed)) or bool((cells < 0).any()):
            raise InvalidArgument(
                "spvox::sparse: some cells lie outside min_coords to max_coords; widen those"
            )
        shape = [self._key().cells.batch_size, *extents, self.F.shape[1]]
        values = torch.sparse_coo_tensor(cells.T, self.F, shape, check_invariants=False)
        return values, corner.int(), stride


@bookkeeping
def _extents(cells: Tensor) -> list[int]:
    return (cells.amax(0) + 1).tolist() if len(cells) else [0] * cells.shape[1]


def on_cells(like: Rows, key: CoordinateMapKey, features: Tensor) -> SparseTensor:
    return SparseTensor(
        features, coordinate_map_key=key, coordinate_manager=like.coordinate_manager
    )


@dataclasses.dataclass(init=False, repr=False, eq=False)
class TensorField(Rows):
    """Features on points, whose coordinates are in cells and need not be whole."""

    features: Tensor
    coordinate_manager: CoordinateManager
    quantization_mode: Mode
    coordinate_field_map_key: CoordinateMapKey = _KEY
    _on_points = True

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Size = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        key = coordinate_field_map_key
        features, coordinates, manager = self._arguments(
            features, coordinates, key, coordinate_manager, requires_grad, device
        )
        self.quantization_mode = quantization_mode
        if coordinates is not None:
            key = manager._insert_points(coordinates, tensor_stride)
        assert key is not None
        super().__init__(features, key, manager)

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """The row of each point's cell, or -1."""
        return self.coordinate_manager._rows_at(self._key(), sparse_tensor_map_key).long()

    def sparse(
        self,
        tensor_stride: Size = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """The points merged into their cells: new ones, or those of a key."""
        key, manager = coordinate_map_key, self.coordinate_manager
        if key is None:
            stride = sizes("TensorField", "tensor_stride", tensor_stride, self.D)
            key, (_, rows) = manager._voxelize(self._key(), tuple(stride))
        else:
            rows = self.inverse_mapping(key)
        mode = quantization_mode or self.quantization_mode
        return on_cells(self, key, reduce_rows(self.F, rows, manager.size(key), mode))

    def splat(self) -> SparseTensor:
        """Each point shared among the cells around it, by the weights of interpolation."""
        cells, weights = corners("splat", self._places(), [1] * self.D)
        key, (first, rows) = self.coordinate_manager._insert(cells.flatten(0, 1), 1)
        shares = blend(self.F, rows.int().view(weights.shape), weights, len(first), True)
        return on_cells(self, key, shares)


for _kind in SparseTensor, TensorField:
    _pytree.register_pytree_node(_kind, flatten, unflatten)
