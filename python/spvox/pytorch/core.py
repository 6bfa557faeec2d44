"""The sparse tensor."""

import copy
import dataclasses
import enum
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils import _pytree

from spvox._backend.autograd import unwrapped
from spvox._backend.cells import (
    Coordinates,
    cell_keys,
    coordinates_of,
    first_rows,
    may_repeat,
    require_rows,
    sizes_of,
)
from spvox._backend.codes import SUBMANIFOLD
from spvox._backend.device import Device, device_of, require_same_device, require_tensor
from spvox._backend.indices import as_int32, changes_of, check_indices, counted
from spvox._backend.layers import expand_nd
from spvox._backend.rows import sum_rows
from spvox._errors import InvalidArgument
from spvox.pytorch._fx import as_node, proxy_among
from spvox.pytorch._pair_tensors import (
    PairList,
    by_outputs,
    first_readers,
    listed_pairs,
    pair_tensor,
)

__all__ = ["ConvAlgo", "IndiceData", "SparseConvTensor", "expand_nd"]


class ConvAlgo(enum.Enum):
    """spconv's kernels. spvox has one, so this matters only to max pooling."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
    Batch = BatchGemmGather = 0  # spconv 1's


def _extents(given: Iterable[int]) -> list[int]:
    try:
        return list(map(int, given))
    except (TypeError, ValueError):
        if proxy_among([given]) is not None:
            return cast(list[int], given)
        raise InvalidArgument(
            f"spvox::SparseConvTensor: spatial_shape needs an integer for each axis, got {given}"
        ) from None


class _Checked:
    """Cells, and the indices that they were copied from, which their owner may change."""

    made_in = -1
    """The backward pass, if any."""
    version: tuple[int, int] | None = None
    """The changes that the indices had had, and those on GPUs that PyTorch had not counted."""
    coordinates: Coordinates | None = None
    """Those of the cells, as they were last looked up."""
    is_padded = False
    """Whether the cells are the indices themselves, and end in rows of -1."""

    def __init__(self, indices: Tensor, grid: list[int], cells: Tensor) -> None:
        self.indices, self.grid, self.cells = indices, grid, cells
        if not torch.compiler.is_compiling():
            self.cells, self.made_in = unwrapped(cells), torch._C._current_graph_task_id()
            self.version = changes_of(indices), Device.surprises

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"version": None, "coordinates": None}  # a copy counts anew

    @staticmethod
    def of(coordinates: Coordinates, like: Tensor) -> "_Checked":
        made = _Checked(
            coordinates.copy_indices(like), coordinates.grid, coordinates.as_cells(like)
        )
        made.coordinates = coordinates
        return made

    def coordinates_on(self, device: Device) -> Coordinates:
        known = self.coordinates
        if known is None or known.device is not device:
            known = self.coordinates = coordinates_of(self.cells, self.grid)
        return known

    def seems_of(self, x: "SparseConvTensor") -> bool:
        """Whether nothing that PyTorch counts has changed. It leaves the values to the caller."""
        indices, shape = self.indices, x.spatial_shape
        return (
            indices is x.indices
            and type(shape) is list
            and not self.is_padded
            and self.grid == [x.batch_size, *shape]
            and self.version == (changes_of(indices), Device.surprises)
        )

    def first_rows(self, features: Tensor) -> Tensor:
        """For each row of `features`, the first that has its cell."""
        like = self.cells.new_empty(features.shape[0], 0)
        rows: Tensor = first_rows(like, self.cells, self.grid)
        return rows

    def is_current(self, indices: Tensor, grid: list[int]) -> bool:
        """PyTorch does not count a change through `.data`, NumPy or a kernel, so the values are
        compared too. On a GPU that does not wait, and a difference is an error of a later call."""
        if torch.compiler.is_compiling() or self.indices is not indices or self.grid != grid:
            return False
        if self.is_padded:
            return False
        if torch.is_grad_enabled() and torch._C._current_graph_task_id() not in (-1, self.made_in):
            return True  # a checkpoint runs its layers again, which need the indices that they had
        now, cells = unwrapped(indices), self.cells
        same_place = now.shape == cells.shape and now.device == cells.device
        if type(now) is not Tensor or now.is_meta or not same_place:
            return False
        kernels = device_of(now).native
        unchanged = self.version == (changes_of(indices), Device.surprises)
        return unchanged and kernels.seem_equal(now, cells)


class IndiceData:
    """What a layer leaves under its `indice_key`, for an inverse convolution to undo it.

    Its pairs become tensors only when they are read. Like spconv 1's record, it is also the
    sequence `out_indices, indices, indice_pairs, indice_pair_num, spatial_shape`.
    """

    _is_shared = False
    """Whether the layer put it into its input's `indice_dict`, as spconv 1 does."""

    def __init__(
        self, source: _Checked, target: _Checked, window: Sequence[int], algo: ConvAlgo | None
    ) -> None:
        self._source, self._target, self._window, self.algo = source, target, window, algo

    @property
    def indices(self) -> Tensor:
        return self._source.indices

    @property
    def out_indices(self) -> Tensor:
        return self._target.indices

    @property
    def spatial_shape(self) -> list[int]:
        return self._source.grid[1:]

    @property
    def out_spatial_shape(self) -> list[int]:
        return self._target.grid[1:]

    @property
    def ksize(self) -> list[int]:
        return self._sizes(0)

    @property
    def stride(self) -> list[int]:
        return self._sizes(1)

    @property
    def padding(self) -> list[int]:
        return self._sizes(2)

    @property
    def dilation(self) -> list[int]:
        return self._sizes(3)

    @property
    def is_subm(self) -> bool:
        return self._window[0] == SUBMANIFOLD

    @property
    def indice_pairs(self) -> Tensor:
        """As `ops.get_indice_pairs` gives them."""
        return self._listed[0]

    @property
    def indice_pair_num(self) -> Tensor:
        return self._listed[1]

    @functools.cached_property
    def pair_fwd(self) -> Tensor:
        """`[taps, outputs]`: the input row of each, or -1. Of a cell's rows it has the first."""
        source = self._source
        return by_outputs(source.cells, source.grid, self._window, len(self._target.cells))

    @functools.cached_property
    def pair_bwd(self) -> Tensor:
        """`[taps, inputs]`: the output row of each, or -1."""
        return first_readers(self._pairs(), len(self._source.cells))

    def __getitem__(self, which: int) -> Any:  # noqa: ANN401
        names = "out_indices", "indices", "indice_pairs", "indice_pair_num", "spatial_shape"
        return getattr(self, names[which])

    @functools.cached_property
    def _listed(self) -> tuple[Tensor, Tensor]:
        return pair_tensor(self._pairs(), len(self._source.cells))

    def _pairs(self) -> PairList:
        source = self._source
        return listed_pairs(source.cells, source.grid, self._window, len(self._target.cells))

    def _sizes(self, which: int) -> list[int]:
        return sizes_of(self._window)[which]


@dataclasses.dataclass(init=False, repr=False, eq=False)
class SparseConvTensor:
    """`features`, `[rows, channels]`, at `indices`, `[rows, 1 + ndim]` with the batch index first.

    Any attribute may be assigned or changed in place. They are checked when a layer uses them. The
    arguments after `batch_size` are kept. Of those, layers read only `indice_dict`, and a network
    with capacities takes `voxel_num`, one int32 on the device, as the number of rows in use.
    """

    # As a dataclass and a pytree, it shows its features to FSDP and DistributedDataParallel.
    features: Tensor
    indices: Tensor
    spatial_shape: list[int]
    batch_size: int
    grid: Tensor | None
    voxel_num: Tensor | None
    indice_dict: dict[str, IndiceData]
    benchmark: bool
    force_algo: ConvAlgo | None
    _checked: _Checked | None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
        *,
        _checked: _Checked | None = None,
    ) -> None:
        self.features = features
        self.indices = indices
        self.spatial_shape = _extents(spatial_shape)
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num = grid, voxel_num
        self.benchmark, self.force_algo = benchmark, force_algo
        self._checked = _checked

    # Wrappers such as TRELLIS's copy these from tensor to tensor.
    benchmark_record = thrust_allocator = int8_scale = _timer = None

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    # The rarer name is the property, because PyTorch 2.4's compiler loses a call of a setter.
    @property
    def _features(self) -> Tensor:
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def sparity(self) -> float:
        """The share of cells that are active, as spconv 1 spells it."""
        return len(self.indices) / self.spatial_size / self.batch_size

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of `[batch, *spatial_shape, channels]` that are not all zero."""
        indices = x.ne(0).any(-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int(), x.shape[1:-1], x.shape[0])

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[batch, channels, *spatial_shape]`, or with the channels last. Rows of a cell add up."""
        if (proxy := proxy_among([self])) is not None:
            node: Tensor = as_node(proxy, dense_of, (self, channels_first), {})
            return node
        padded = self._padded()
        checked = padded or self._check("dense")
        features, grid = self.features, checked.grid
        keys, spare = cell_keys(checked.cells, grid), math.prod(grid)
        whole = not features.is_floating_point()  # the order of such a sum does not matter
        if padded:
            keys = keys.masked_fill(keys < 0, spare)
        elif not whole and may_repeat(checked.cells, grid):
            first = checked.first_rows(features)
            features = sum_rows(features, first, first.shape[0])
            keys = keys.masked_fill(
                first != torch.arange(first.shape[0], device=first.device), spare
            )
        else:
            require_rows(features, len(keys))
        table = features.new_zeros(spare + 1, features.shape[1]).index_put_(
            (keys,), features, whole
        )
        dense = table[:spare].view(*grid, features.shape[1])
        return dense.movedim(-1, 1).contiguous() if channels_first else dense

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """Other features on the same indices, which share their pairs."""
        return SparseConvTensor(
            feature,
            self.indices,
            self.spatial_shape,
            self.batch_size,
            self.grid,
            self.voxel_num,
            self.indice_dict,
            self.benchmark,
            force_algo=self.force_algo,
            _checked=self._checked,
        )

    def _on(
        self, checked: _Checked, features: Tensor, records: dict[str, IndiceData]
    ) -> "SparseConvTensor":
        """A layer's result for this input."""
        bare = type(self) is SparseConvTensor and not torch.compiler.is_compiling()
        y = object.__new__(SparseConvTensor) if bare else self.shadow_copy()
        y.features, y.indices, y.spatial_shape = features, checked.indices, checked.grid[1:]
        y.batch_size, y.indice_dict = self.batch_size, records
        y.grid, y.voxel_num = self.grid, self.voxel_num
        y.benchmark, y.force_algo, y._checked = self.benchmark, self.force_algo, checked
        return y

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self.features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """The rows that a mask or their numbers pick."""
        picked = self.features[valid_indices], self.indices[valid_indices]
        return SparseConvTensor(*picked, self.spatial_shape, self.batch_size)

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        """Row by row. `functional.sparse_add` takes tensors on different cells."""
        addend = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + addend)

    __radd__ = __add__

    def __iadd__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        self.features += other.features if isinstance(other, SparseConvTensor) else other
        return self

    def _grid(self) -> list[int]:
        try:
            return [int(self.batch_size), *_extents(self.spatial_shape)]
        except TypeError:
            raise InvalidArgument(
                f"spvox::SparseConvTensor: batch_size must be an integer, got {self.batch_size}"
            ) from None

    def _padded(self) -> _Checked | None:
        """Its cells, if it is still as a network with capacities gave it."""
        known = self._checked
        if known is None or not known.is_padded or known.indices is not self.indices:
            return None
        unchanged = known.version is None or known.version[0] == changes_of(known.indices)
        return known if unchanged and known.grid == self._grid() else None

    def _check(self, operation: str) -> _Checked:
        """The cells of the indices as they are now."""
        if known := self._known(operation):
            return known
        if self._padded():
            raise InvalidArgument(
                f"spvox::{operation}: this tensor is padded to its capacity; keep its first "
                "voxel_num rows with select_by_index, or give this layer capacities too"
            )
        earlier, grid = self._checked, self._grid()
        self.indices = counted(self.indices)
        cells = check_indices(self.indices, grid, earlier.cells if earlier else None)
        self._checked = _Checked(self.indices, grid, cells)
        return self._checked

    def _cells_without_wait(self, operation: str) -> Tensor:
        """For a look-up, to which a stray index does no harm."""
        if isinstance(self.indices, Tensor) and self.indices.device.type == "cpu":
            return self._check(operation).cells
        known = self._known(operation)
        return known.cells if known else as_int32(self.indices)

    def _require_parts(self, operation: str) -> None:
        indices = self.indices
        require_tensor(operation, "indices", indices)
        require_same_device(operation, self.features, indices=indices)
        if self.features.ndim != 2:
            raise InvalidArgument(
                f"spvox::{operation}: features must be [rows, channels], "
                f"got the shape {list(self.features.shape)}"
            )
        if indices.dtype not in (torch.int32, torch.int64):
            raise InvalidArgument(
                f"spvox::{operation}: indices must be int32 or int64, got {indices.dtype}; "
                "convert them with .int()"
            )

    def _known(self, operation: str) -> _Checked | None:
        indices, grid = self.indices, self._grid()
        self._require_parts(operation)
        if self._checked is None:
            self._checked = self._recorded(indices)
        return self._checked if self._checked and self._checked.is_current(indices, grid) else None

    def _recorded(self, indices: Tensor) -> _Checked | None:
        """For a tensor that was made from the `indices` and the `indice_dict` of another."""
        for data in self.indice_dict.values():
            for known in (data._target, data._source) if isinstance(data, IndiceData) else ():
                if known.indices is indices:
                    return known
        return None


def dense_of(x: SparseConvTensor, channels_first: bool) -> Tensor:
    return x.dense(channels_first)


@dataclasses.dataclass
class _Rest:
    """A sparse tensor without the leaves of its pytree."""

    grid: tuple[object, object]
    tensor: Any = dataclasses.field(compare=False)


def _flatten(x: SparseConvTensor) -> tuple[list[Any], _Rest]:
    rest: Any = copy.copy(x)
    rest.features = rest.indices = None
    return [x.features, x.indices], _Rest((x.batch_size, list(x.spatial_shape)), rest)


def _unflatten(leaves: Iterable[Any], rest: _Rest) -> SparseConvTensor:
    x: SparseConvTensor = copy.copy(rest.tensor)
    x.features, x.indices = leaves
    return x


_pytree.register_pytree_node(SparseConvTensor, _flatten, _unflatten)
