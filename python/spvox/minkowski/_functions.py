"""MinkowskiEngine's autograd functions: its layers' work on bare features and keys.

Each has only `apply`, whose result is differentiable. An output key may be None, or one that is not
set yet, which then becomes that of the result.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from spvox._backend.codes import MAX, MEAN, SUM
from spvox._backend.convolve import convolve
from spvox._backend.device import require_same_device, require_tensor
from spvox._backend.groups import pool_groups
from spvox._backend.layers import checked_operands
from spvox._backend.pool import pool
from spvox._backend.rows import sum_rows, take_rows
from spvox._errors import InvalidArgument
from spvox.minkowski import _sample_layers as samples
from spvox.minkowski._kernel import KernelGenerator
from spvox.minkowski._keys import CoordinateMapKey as Key
from spvox.minkowski._manager import CoordinateManager
from spvox.minkowski._modes import BroadcastMode, PoolingMode, reduction_of
from spvox.minkowski._route import route
from spvox.minkowski._tensors import SparseTensor, TensorField
from spvox.minkowski.MinkowskiOps import MinkowskiPruning, MinkowskiUnion


def _tensor(features: Tensor, key: Key, manager: CoordinateManager | None) -> SparseTensor:
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def _landed(operation: str, y: SparseTensor, key: Key | None) -> Tensor:
    """The features in the order of `key`, if that is set."""
    if key is not None and key.is_key_set():
        rows = y.F.new_empty(y.coordinate_manager.size(key), 0)
        return _tensor(rows, key, y.coordinate_manager)._features_of(operation, y)
    if key is not None:
        key._become(y._key())
    return y.F


class MinkowskiConvolutionFunction:
    """`kernel_weights` are a layer's `kernel`."""

    _transposed = False

    @classmethod
    def apply(
        cls,
        input_features: Tensor,
        kernel_weights: Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: object,
        in_coordinate_map_key: Key,
        out_coordinate_map_key: Key | None = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        name, kernel = cls.__name__, kernel_generator
        x = _tensor(input_features, in_coordinate_map_key, coordinate_manager)
        taps = kernel_weights[None] if kernel_weights.ndim == 2 else kernel_weights
        if taps.ndim != 3 or len(taps) != kernel.kernel_volume:
            raise InvalidArgument(
                f"spvox::{name}: the weights must be [{kernel.kernel_volume}, in, out], got the "
                f"shape {list(kernel_weights.shape)}"
            )
        features, taps = checked_operands(name, taps.shape[1], x.F, taps, None)
        key, place = route(name, kernel, x, out_coordinate_map_key, cls._transposed)
        weight = kernel._by_outputs(taps).contiguous()
        y: Tensor = convolve(features, weight, None, *place, 1, len(key.cells.cells))
        return y


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    """The same, transposed."""

    _transposed = True


class MinkowskiLocalPoolingFunction:
    """The sum, the mean or the maximum of each window."""

    _transposed = False

    @classmethod
    def apply(
        cls,
        input_features: Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: Key,
        out_coordinate_map_key: Key | None = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        name, target = cls.__name__, out_coordinate_map_key
        reduction = reduction_of(name, pooling_mode, "LOCAL")
        x = _tensor(input_features, in_coordinate_map_key, coordinate_manager)
        key, place = route(name, kernel_generator, x, target, cls._transposed, pooling=True)
        y: Tensor = pool(x.F, *place, SUM if cls._transposed else reduction, len(key.cells.cells))
        return y


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    """It sums, whatever the mode, as MinkowskiEngine's does."""

    _transposed = True


class MinkowskiGlobalPoolingFunction:
    """On cells or on the points of a field."""

    @staticmethod
    def apply(
        input_features: Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: Key,
        out_coordinate_map_key: Key | None = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        key, manager = in_coordinate_map_key, coordinate_manager
        kind = TensorField if manager and manager._is_of_points(key) else SparseTensor
        x = kind(input_features, None, 1, key, manager)
        return samples.MinkowskiGlobalPooling(pooling_mode).forward(x, out_coordinate_map_key).F


class MinkowskiBroadcastFunction:
    """Each row plus, or times, the row of its sample."""

    @staticmethod
    def apply(
        input_features: Tensor,
        input_features_global: Tensor,
        operation_type: BroadcastMode,
        in_coords_key: Key,
        glob_coords_key: Key,
        coords_manager: CoordinateManager,
    ) -> Tensor:
        for kind in samples.MinkowskiBroadcastAddition, samples.MinkowskiBroadcastMultiplication:
            if kind.operation_type is operation_type:
                x = _tensor(input_features, in_coords_key, coords_manager)
                shared = _tensor(input_features_global, glob_coords_key, coords_manager)
                return kind().forward(x, shared).F
        raise InvalidArgument(
            f"spvox::MinkowskiBroadcastFunction: it got {operation_type!r}; give a BroadcastMode"
        )


class MinkowskiInstanceNormFunction:
    """Instance norm with no weight and no bias."""

    @staticmethod
    def apply(
        in_feat: Tensor,
        in_coords_key: Key,
        glob_coords_key: Key | None = None,
        coords_manager: CoordinateManager | None = None,
        gpooling_mode: object = None,
    ) -> Tensor:
        x = _tensor(in_feat, in_coords_key, coords_manager)
        if glob_coords_key is not None and not glob_coords_key.is_key_set():
            glob_coords_key._become(x.coordinate_manager._origin_of(x._key()))
        return samples.normalized(x, samples.MinkowskiInstanceNorm.eps).to(x.dtype)


class MinkowskiPruningFunction:
    """The rows whose entry in `mask` is true."""

    @staticmethod
    def apply(
        in_feat: Tensor,
        mask: Tensor,
        in_coords_key: Key,
        out_coords_key: Key | None = None,
        coords_manager: CoordinateManager | None = None,
    ) -> Tensor:
        y = MinkowskiPruning().forward(_tensor(in_feat, in_coords_key, coords_manager), mask)
        return _landed("MinkowskiPruningFunction", y, out_coords_key)


class MinkowskiUnionFunction:
    """The sum of features, on all their cells."""

    @staticmethod
    def apply(
        in_coords_keys: Sequence[Key],
        out_coords_key: Key | None,
        coordinate_manager: CoordinateManager,
        *in_feats: Tensor,
    ) -> Tensor:
        _require_lengths("MinkowskiUnionFunction", keys=in_coords_keys, features=in_feats)
        terms = map(_tensor, in_feats, in_coords_keys, [coordinate_manager] * len(in_feats))
        return _landed("MinkowskiUnionFunction", MinkowskiUnion().forward(*terms), out_coords_key)


class MinkowskiInterpolationFunction:
    """The features at the points, and then what `interpolation_map_weight` gives."""

    @staticmethod
    def apply(
        input_features: Tensor,
        tfield: Tensor,
        in_coordinate_map_key: Key,
        coordinate_manager: CoordinateManager | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x = _tensor(input_features, in_coordinate_map_key, coordinate_manager)
        features = x.features_at_coordinates(tfield)
        return features, *x.coordinate_manager.interpolation_map_weight(x.coordinate_key, tfield)


def _require_lengths(operation: str, **lists: Tensor | Sequence[object]) -> None:
    if len(set((lengths := {name: len(given) for name, given in lists.items()}).values())) > 1:
        raise InvalidArgument(f"spvox::{operation}: it got {lengths}; give as many of each")


def _entries(
    operation: str, rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor
) -> tuple[Tensor, Tensor]:
    """For each entry of a sparse matrix of that size: the row of `mat` at its column; its row."""
    for indices in rows, cols:
        require_tensor(operation, "the indices", indices)
        require_same_device(operation, mat, indices=indices)
    _require_lengths(operation, rows=rows, columns=cols)
    rows, cols = rows.long(), cols.long()
    outside = (rows < 0) | (rows >= size[0]) | (cols < 0) | (cols >= size[1])
    if mat.ndim != 2 or len(mat) != size[1] or bool(outside.any()):
        raise InvalidArgument(
            f"spvox::{operation}: the indices must lie within {list(size)}, and the features be "
            f"[{size[1]}, channels]; {int(outside.sum())} do not, and they are {list(mat.shape)}"
        )
    return take_rows(mat, cols), rows


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    """A sparse matrix times `mat`. The last two arguments have no effect."""
    terms, rows = _entries("spmm", rows, cols, size, mat)
    _require_lengths("spmm", rows=rows, values=vals)
    require_same_device("spmm", mat, vals=vals)
    product: Tensor = sum_rows(torch.mul(terms, vals[:, None]), rows, size[0])
    return product


class MinkowskiSPMMFunction:
    """`spmm`."""

    apply = staticmethod(spmm)


class MinkowskiSPMMAverageFunction:
    """For each row of a sparse matrix, the mean of the rows of `mat` at its columns."""

    @staticmethod
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        terms, rows = _entries("MinkowskiSPMMAverageFunction", rows, cols, size, mat)
        means: Tensor = pool_groups(terms, None, rows, size[0], MEAN)
        return means


class MinkowskiDirectMaxPoolingFunction:
    """For each output row, the maximum of the input rows that are paired with it, or zeros."""

    @staticmethod
    def apply(
        in_map: Tensor, out_map: Tensor, in_feat: Tensor, out_nrows: int, is_sorted: bool = False
    ) -> Tensor:
        size = out_nrows, len(in_feat)
        terms, rows = _entries("MinkowskiDirectMaxPoolingFunction", out_map, in_map, size, in_feat)
        maxima: Tensor = pool_groups(terms, None, rows, out_nrows, MAX)
        return maxima
