"""Quantising and collation."""

from typing import Any

from numpy.typing import ArrayLike

from spvox.torchsparse._data import quantized, ravel_hash, sparse_collate, sparse_collate_fn
from spvox.torchsparse._sizes import make_ntuple

__all__ = ["make_ntuple", "ravel_hash", "sparse_collate", "sparse_collate_fn", "sparse_quantize"]


def sparse_quantize(
    coords: ArrayLike,
    voxel_size: ArrayLike = 1,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
) -> Any:  # noqa: ANN401
    """The sorted cells `floor(coords / voxel_size)`, moved so that each axis starts at 0. With the
    flags, a list of those, the first point of each cell, and the cell of each point."""
    return quantized(coords, voxel_size, (return_index, return_inverse), from_zero=True)
