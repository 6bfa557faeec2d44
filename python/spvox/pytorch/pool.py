"""Pooling layers."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from spvox._backend.cells import require_rows
from spvox._backend.codes import CLAMPED_MAX, MAX, MEAN, STRIDED, SUBMANIFOLD
from spvox._backend.groups import pool_groups
from spvox._backend.pool import pool
from spvox.pytorch import functional
from spvox.pytorch._fx import leaf
from spvox.pytorch._window_layer import Size, WindowLayer
from spvox.pytorch.core import ConvAlgo, SparseConvTensor
from spvox.pytorch.modules import SparseModule


class _Pooling(WindowLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: Size = 3,
        stride: Size | None = 1,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        sizes = kernel_size, kernel_size if stride is None else stride, padding, dilation, 0
        kind = SUBMANIFOLD if subm else STRIDED
        super().__init__(ndim, kind, sizes, indice_key, algo, record_voxel_count, name)

    def _reduce(self, x: SparseConvTensor, reduction: int) -> SparseConvTensor:
        self._require_sparse(x)
        place, y = self._route(x)
        return y.replace_feature(pool(x.features, *place, reduction, y.indices.shape[0]))


class SparseMaxPool(_Pooling):
    """The largest of a window's active rows. With `ConvAlgo.Native` it is at least zero."""

    @leaf
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._reduce(input, CLAMPED_MAX if self.algo is ConvAlgo.Native else MAX)


class SparseAvgPool(_Pooling):
    """The mean of a window's active rows."""

    @leaf
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._reduce(input, MEAN)


class _OfRank(_Pooling):
    """The stride is by default the kernel's size."""

    _ndim: ClassVar[int]

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(self._ndim, *window, indice_key, False, algo, record_voxel_count, name)


class SparseMaxPool1d(_OfRank, SparseMaxPool):
    _ndim = 1


class SparseMaxPool2d(_OfRank, SparseMaxPool):
    _ndim = 2


class SparseMaxPool3d(_OfRank, SparseMaxPool):
    _ndim = 3


class SparseMaxPool4d(_OfRank, SparseMaxPool):
    _ndim = 4


class SparseAvgPool1d(_OfRank, SparseAvgPool):
    _ndim = 1


class SparseAvgPool2d(_OfRank, SparseAvgPool):
    _ndim = 2


class SparseAvgPool3d(_OfRank, SparseAvgPool):
    _ndim = 3


class SparseAvgPool4d(_OfRank, SparseAvgPool):
    _ndim = 4


def _pool_samples(operation: str, x: SparseConvTensor, reduction: int) -> Tensor:
    checked = x._check(operation)
    if not torch.compiler.is_compiling():
        require_rows(x.features, len(checked.cells))
    pooled: Tensor = pool_groups(x.features, None, checked.cells[:, 0], checked.grid[0], reduction)
    return pooled


class SparseGlobalMaxPool(SparseModule):
    """`[batch_size, channels]`: the largest of each sample's rows, or zeros if it has none."""

    @leaf
    def forward(self, input: SparseConvTensor) -> Tensor:
        return _pool_samples("SparseGlobalMaxPool", input, MAX)


class SparseGlobalAvgPool(SparseModule):
    """`[batch_size, channels]`: the mean of each sample's rows, or zeros if it has none."""

    @leaf
    def forward(self, input: SparseConvTensor) -> Tensor:
        return _pool_samples("SparseGlobalAvgPool", input, MEAN)


class CornerPool(nn.Module):
    """`functional.corner_pool` towards the side that `mode` names."""

    def __init__(self, mode: str) -> None:
        super().__init__()
        self.mode = mode

    def extra_repr(self) -> str:
        return repr(self.mode)

    def forward(self, input: Tensor) -> Tensor:
        return functional.corner_pool(input, self.mode)
