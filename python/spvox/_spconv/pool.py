"""The max pooling of spconv 1."""

from typing import Any

from spvox.pytorch import pool
from spvox.pytorch.core import ConvAlgo

__all__ = ["SparseMaxPool1d", "SparseMaxPool2d", "SparseMaxPool3d", "SparseMaxPool4d"]


class SparseMaxPool(pool.SparseMaxPool):
    """The largest of a window's active rows, and at least zero."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401
        super().__init__(*args, **kwargs)
        self.algo = self.algo or ConvAlgo.Native


class SparseMaxPool1d(SparseMaxPool, pool.SparseMaxPool1d):
    """`spvox.pytorch.SparseMaxPool1d`, at least zero."""


class SparseMaxPool2d(SparseMaxPool, pool.SparseMaxPool2d):
    """`spvox.pytorch.SparseMaxPool2d`, at least zero."""


class SparseMaxPool3d(SparseMaxPool, pool.SparseMaxPool3d):
    """`spvox.pytorch.SparseMaxPool3d`, at least zero."""


class SparseMaxPool4d(SparseMaxPool, pool.SparseMaxPool4d):
    """`spvox.pytorch.SparseMaxPool4d`, at least zero."""
