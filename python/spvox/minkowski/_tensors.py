"""Features on cells, and features on points."""

import torch
from torch import Tensor

from spvox._errors import InvalidArgument
from spvox.minkowski._cells import cells_of_points, corners
from spvox.minkowski._kernel import Size, sizes
from spvox.minkowski._manager import CoordinateManager, CoordinateMapKey
from spvox.minkowski._rows import Binary, Operand, Rows, reduce_rows, require_kind
from spvox.minkowski._rows import SparseTensorQuantizationMode as Mode
from spvox.pytorch._device import require_same_device
from spvox.pytorch._rows import sum_rows, take_rows


class SparseTensor(Rows):
    """Features on distinct cells, in the order in which those first appear.

    `unique_index` has the first given row of each cell, and `inverse_mapping` the cell of each
    given row. `allocator_type` and `minkowski_algorithm` have no effect.
    """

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
    ) -> None:
        key = coordinate_map_key
        features, coordinates, manager = self._arguments(
            features, coordinates, key, coordinate_manager, requires_grad, device
        )
        self.quantization_mode = quantization_mode
        self.unique_index: Tensor | None = None
        self.inverse_mapping: Tensor | None = None
        if coordinates is not None:
            key, (first, places) = manager.insert_and_map(coordinates, tensor_stride)
            self.unique_index, self.inverse_mapping = first, places
            if len(first) < len(places):
                features = reduce_rows(features, places, len(first), quantization_mode)
        assert key is not None
        super().__init__(features, key, manager)

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return self.coordinate_key

    def _places(self) -> Tensor:
        return self.coordinate_manager._cells(self.coordinate_key)

    def _combine(self, other: Operand, function: Binary) -> "SparseTensor":
        """On the union of the cells. Those that `other` lacks keep their features."""
        if not isinstance(other, SparseTensor) or other.coordinate_key == self.coordinate_key:
            return super()._combine(other, function)
        self._require_manager(function.__name__, other)
        key, places = self.coordinate_manager._union([self.coordinate_key, other.coordinate_key])
        own = sum_rows(self.F, places[: len(self)], self.coordinate_manager.size(key))
        met = places[len(self) :]
        results = function(take_rows(own, met), other.F)
        return on_cells(self, key, own.to(results.dtype).index_copy(0, met, results))

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Linear interpolation at `[points, 1 + D]`, in which an absent cell counts as 0."""
        rows, weights = self._corner_rows("features_at_coordinates", query_coordinates)
        total = self.F.new_zeros(len(rows), self.F.shape[1])
        for corner, weight in zip(rows.T, weights.T.to(self.dtype), strict=True):
            total = total.addcmul(take_rows(self.F, corner), weight[:, None])
        return total

    def _corner_rows(self, operation: str, points: Tensor) -> tuple[Tensor, Tensor]:
        require_same_device(operation, self.F, indices=points)
        if points.ndim != 2 or points.shape[1] != 1 + self.D:
            raise InvalidArgument(
                f"spvox::{operation}: points must be [rows, {1 + self.D}], with the batch index "
                f"first, got the shape {list(points.shape)}"
            )
        cells, weights = corners(operation, points, self.tensor_stride)
        rows = self.coordinate_manager._find(self.coordinate_key, cells.flatten(0, 1))
        return rows.view(weights.shape), weights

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
            return self._at_given_rows(X, torch.cat([self.F, self._features_of("cat_slice", X)], 1))
        return X._with(torch.cat([self.slice(X).F, X.F], 1))

    def _at_given_rows(self, X: "SparseTensor", features: Tensor) -> "TensorField":
        places = self._places()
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
        needed = (cells.amax(0) + 1).tolist() if len(cells) else [0] * (1 + self.D)
        extents = needed if shape is None else [shape[0], *shape[2:]]
        fits = len(extents) == len(needed) and all(map(int.__ge__, extents, needed))
        if not fits or bool((cells < 0).any()):
            raise InvalidArgument(
                f"spvox::dense: the cells do not lie in a map of {extents} samples and cells; "
                "give a min_coordinate below them all, and a shape that holds them"
            )
        values = self.F.new_zeros(*extents, self.F.shape[1]).index_put(cells.unbind(1), self.F)
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32)
        return values.movedim(-1, 1).contiguous(), corner.int(), stride


def on_cells(like: Rows, key: CoordinateMapKey, features: Tensor) -> SparseTensor:
    return SparseTensor(
        features, coordinate_map_key=key, coordinate_manager=like.coordinate_manager
    )


class TensorField(Rows):
    """Features on points, whose coordinates are in cells and need not be whole."""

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
            key = manager.insert_field(coordinates, tensor_stride)
        if key is None or key not in manager._fields:
            raise InvalidArgument(f"spvox::TensorField: the manager has no points under {key}")
        super().__init__(features, key, manager)

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return self.coordinate_key

    def _places(self) -> Tensor:
        return self.coordinate_manager._fields[self.coordinate_key]

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """The row of each point's cell, or -1."""
        if not any(sparse_tensor_map_key.tensor_stride):
            return self._sample_rows(sparse_tensor_map_key).long()
        cells = cells_of_points("TensorField", self._places(), sparse_tensor_map_key.tensor_stride)
        return self.coordinate_manager._find(sparse_tensor_map_key, cells).long()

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
            cells = cells_of_points("TensorField", self._places(), stride)
            key, (_, rows) = manager.insert_and_map(cells, stride)
        else:
            rows = self.inverse_mapping(key)
        mode = quantization_mode or self.quantization_mode
        return on_cells(self, key, reduce_rows(self.F, rows, manager.size(key), mode))

    def splat(self) -> SparseTensor:
        """Each point shared among the cells around it, by the weights of interpolation."""
        cells, weights = corners("splat", self._places(), [1] * self.D)
        key, (first, rows) = self.coordinate_manager.insert_and_map(cells.flatten(0, 1))
        shares = (weights[..., None].to(self.dtype) * self.F[:, None]).flatten(0, 1)
        return on_cells(self, key, sum_rows(shares, rows, len(first)))
