"""What a `SparseTensor` and a `TensorField` share: a row of features at each of their places."""

import dataclasses
import enum
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from spvox._backend.codes import MAX, MEAN
from spvox._backend.device import require_same_device, require_tensor
from spvox._backend.groups import pool_groups
from spvox._backend.rows import sum_rows, take_rows
from spvox._backend.signed_cells import traceable
from spvox._errors import InvalidArgument
from spvox.minkowski._keys import BoundKey
from spvox.minkowski._lacking import lacking
from spvox.minkowski._manager import CoordinateManager, CoordinateMapKey
from spvox.minkowski._settings import default_manager

Kind = TypeVar("Kind", bound="Rows")
Binary = Callable[[Tensor, Tensor | float], Tensor]


class SparseTensorQuantizationMode(enum.Enum):
    """What becomes of the rows of one cell. The first is what `RANDOM_SUBSAMPLE` takes."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4


def reduce_rows(
    features: Tensor, targets: Tensor, count: int, mode: SparseTensorQuantizationMode
) -> Tensor:
    """`[count, channels]` from the rows that `targets` sends to each; zeros where there is none."""
    modes = SparseTensorQuantizationMode
    if mode is modes.UNWEIGHTED_SUM:
        sums: Tensor = sum_rows(features, targets, count)
        return sums
    if mode in (modes.UNWEIGHTED_AVERAGE, modes.MAX_POOL):
        reduction = MAX if mode is modes.MAX_POOL else MEAN
        pooled: Tensor = pool_groups(features, None, targets, count, reduction)
        return pooled
    if not isinstance(mode, modes):
        raise InvalidArgument(
            f"spvox::SparseTensor: quantization_mode is {mode!r}; give a member of {modes.__name__}"
        )
    slots = targets.long().masked_fill(targets < 0, count)  # a row that is dropped
    rows = torch.arange(len(slots), device=slots.device)
    first = rows.new_full([count + 1], -1).scatter_reduce(
        0, slots, rows, "amin", include_self=False
    )
    chosen: Tensor = take_rows(features, first[:count])
    return chosen


@traceable
def _copied(places: Tensor) -> Tensor:
    return places.clone()


class Rows:
    """`features` are `[rows, channels]`, and `coordinates` `[rows, 1 + D]`, batch index first."""

    _on_points = False
    _coordinates: Tensor | None = None

    def __init__(self, features: Tensor, key: CoordinateMapKey, manager: CoordinateManager) -> None:
        self._F, self.coordinate_manager = features, manager
        self.coordinate_key: CoordinateMapKey = manager._bind(key, self._on_points)
        self._coordinates = None
        self._require_rows(features, self._places())

    def _key(self) -> BoundKey:
        key = self.coordinate_key
        return (
            key
            if isinstance(key, BoundKey)
            else self.coordinate_manager._bind(key, self._on_points)
        )

    def _places(self) -> Tensor:
        """The manager's own coordinates, which nothing may change."""
        return self._key().cells.cells

    @classmethod
    def _require_rows(cls, features: Tensor, places: Tensor) -> None:
        require_tensor(cls.__name__, "coordinates", places)
        require_same_device(cls.__name__, features, indices=places)
        if features.ndim != 2 or places.ndim != 2 or len(features) != len(places):
            raise InvalidArgument(
                f"spvox::{cls.__name__}: features and coordinates must be matrices with as many "
                f"rows, got the shapes {list(features.shape)} and {list(places.shape)}"
            )

    @classmethod
    def _arguments(
        cls,
        features: Tensor,
        coordinates: Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        requires_grad: bool | None,
        device: torch.device | str | None,
    ) -> tuple[Tensor, Tensor | None, CoordinateManager]:
        require_tensor(cls.__name__, "features", features)
        features = features.to(device)
        if requires_grad is not None:
            features.requires_grad_(requires_grad)
        if coordinates is None and key is not None and manager is not None:
            return features, None, manager
        if coordinates is None or key is not None:
            raise InvalidArgument(
                f"spvox::{cls.__name__}: give either coordinates, or a key with its "
                "coordinate_manager"
            )
        require_tensor(cls.__name__, "coordinates", coordinates)
        coordinates = coordinates.to(device)
        cls._require_rows(features, coordinates)
        return features, coordinates, manager or default_manager(coordinates.shape[1] - 1)

    def _with(self: Kind, features: Tensor) -> Kind:
        self._require_rows(features, self._places())
        other: Kind = _with_leaf(self, features)
        return other

    def _require_manager(self, operation: str, other: "Rows") -> None:
        if other.coordinate_manager is not self.coordinate_manager:
            raise InvalidArgument(
                f"spvox::{operation}: the tensors have different managers; build one with "
                "coordinate_manager=other.coordinate_manager"
            )

    def _features_of(self, operation: str, other: "Rows") -> Tensor:
        """Those of a tensor that must have the same places, in the order of this one's."""
        self._require_manager(operation, other)
        if type(other) is type(self) and other.coordinate_key == self.coordinate_key:
            return other.F
        features: Tensor = self._reordered(operation, other)
        return features

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _reordered(self, operation: str, other: "Rows") -> Tensor:
        cells = not self._on_points and not other._on_points
        if cells and (other.tensor_stride, len(other)) == (self.tensor_stride, len(self)):
            rows = self.coordinate_manager._find(other.coordinate_key, self._places())
            if bool((rows >= 0).all()):
                features: Tensor = take_rows(other.F, rows)
                return features
        raise InvalidArgument(
            f"spvox::{operation}: the tensors lie on {self.coordinate_key} and "
            f"{other.coordinate_key}; give a layer the other as its target, or add them with +"
        )

    def _sample_rows(self, samples: CoordinateMapKey) -> Tensor:
        """For each row, that of its sample among the cells of a global pooling."""
        return self.coordinate_manager._rows_at(self._key(), samples)

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(lacking("a tensor's "))

    @property
    def features(self) -> Tensor:
        return self._F

    @features.setter
    def features(self, features: Tensor) -> None:
        self._F = features

    @property
    def coordinates(self) -> Tensor:
        if self._coordinates is None:
            self._coordinates = _copied(self._places())
        return self._coordinates

    @property
    def _C(self) -> Tensor:
        return self.coordinates

    @_C.setter
    def _C(self, coordinates: Tensor | None) -> None:
        """As in MinkowskiEngine, this changes what `C` gives, and no cell."""
        self._coordinates = coordinates

    @property
    def _manager(self) -> CoordinateManager:
        return self.coordinate_manager

    @property
    def dimension(self) -> int:
        return self.coordinate_manager.D

    F, C, D, _D = features, coordinates, dimension, dimension

    @property
    def tensor_stride(self) -> list[int]:
        return self.coordinate_key.get_tensor_stride()

    @property
    def shape(self) -> torch.Size:
        return self._F.shape

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each sample, from batch index 0 on. A sample may have none."""
        return self._key().cells.rows_by_sample()

    _batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self._places()[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self._places()[self._places()[:, 0] == batch_index, 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self._places()[:, 0] == batch_index]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def size(self) -> torch.Size:
        return self._F.shape

    def get_device(self) -> int:
        return self._F.get_device()

    def __len__(self) -> int:
        return len(self._F)

    def __repr__(self) -> str:
        parts = f"coordinates={self._places()}", f"features={self._F}", str(self.coordinate_key)
        return f"{type(self).__name__}({', '.join(parts)})"

    def _combine(self: Kind, other: "Operand", function: Binary) -> Kind:
        if not isinstance(other, Rows):
            return self._with(function(self._F, other))
        return self._joined([other], function(self._F, self._features_of(function.__name__, other)))

    def _joined(self: Kind, others: "Iterable[Rows]", features: Tensor) -> Kind:
        """As `_with`, for features that come from `others` on the same places too."""
        result = self._with(features)
        result.coordinate_key = self.coordinate_manager._shared(
            [self._key(), *map(Rows._key, others)]
        )
        return result

    def _update(self: Kind, other: "Operand", function: Binary) -> Kind:
        result = self._combine(other, function)
        self._F, self.coordinate_key = result.F, result.coordinate_key
        self._coordinates = result._coordinates
        return self

    def __add__(self: Kind, other: "Operand") -> Kind:
        return self._combine(other, operator.add)

    def __sub__(self: Kind, other: "Operand") -> Kind:
        return self._combine(other, operator.sub)

    def __mul__(self: Kind, other: "Operand") -> Kind:
        return self._combine(other, operator.mul)

    def __truediv__(self: Kind, other: "Operand") -> Kind:
        return self._combine(other, operator.truediv)

    def __iadd__(self: Kind, other: "Operand") -> Kind:
        return self._update(other, operator.iadd)

    def __isub__(self: Kind, other: "Operand") -> Kind:
        return self._update(other, operator.isub)

    def __imul__(self: Kind, other: "Operand") -> Kind:
        return self._update(other, operator.imul)

    def requires_grad_(self: Kind, requires_grad: bool = True) -> Kind:
        self._F.requires_grad_(requires_grad)
        return self

    def detach(self: Kind) -> Kind:
        return self._with(self._F.detach())

    def double(self: Kind) -> Kind:
        self._F = self._F.double()
        return self

    def float(self: Kind) -> Kind:
        self._F = self._F.float()
        return self


@dataclasses.dataclass
class _Rest:
    """A tensor without the leaf of its pytree."""

    key: CoordinateMapKey
    tensor: Any = dataclasses.field(compare=False)


def _with_leaf(x: Any, leaf: object) -> Any:  # noqa: ANN401
    other = object.__new__(type(x))  # the compiler cannot trace copy.copy
    other.__dict__.update(x.__dict__, _F=leaf)
    return other


def flatten(x: Rows) -> tuple[list[Any], _Rest]:
    return [x.F], _Rest(x.coordinate_key, _with_leaf(x, None))


def unflatten(leaves: Iterable[Any], rest: _Rest) -> Any:  # noqa: ANN401
    return _with_leaf(rest.tensor, *leaves)


Operand = Rows | Tensor | float


def require_kind(operation: str, value: object, kind: type = Rows) -> None:
    if not isinstance(value, kind):
        name = "SparseTensor" if kind is Rows else kind.__name__
        raise InvalidArgument(
            f"spvox::{operation}: it takes a {name}, got {type(value).__name__}; make one with "
            "its constructor, or with TensorField.sparse()"
        )
