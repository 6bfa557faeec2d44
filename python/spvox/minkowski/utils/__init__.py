"""Quantising and batching point clouds, from NumPy or PyTorch, and initialising kernels."""

from typing import TYPE_CHECKING

from spvox.minkowski._lacking import lacking
from spvox.minkowski.utils.collation import (
    SparseCollation,
    batch_sparse_collate,
    batched_coordinates,
    sparse_collate,
)
from spvox.minkowski.utils.init import kaiming_normal_
from spvox.minkowski.utils.quantization import (
    fnv_hash_vec,
    ravel_hash_vec,
    sparse_quantize,
    unique_coordinate_map,
)

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "fnv_hash_vec",
    "kaiming_normal_",
    "ravel_hash_vec",
    "sparse_collate",
    "sparse_quantize",
    "unique_coordinate_map",
]

if not TYPE_CHECKING:
    __getattr__ = lacking("utils.")
