"""Quantising, collation and small helpers."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from spvox.torchsparse._data import quantized, ravel_hash, sparse_collate, sparse_collate_fn
from spvox.torchsparse._sizes import make_ntuple
from spvox.torchsparse.v2 import _caches as tensor_cache
from spvox.torchsparse.v2.tensor import SparseTensor

__all__ = [
    "make_divisible",
    "make_ntuple",
    "make_tensor",
    "ravel_hash",
    "sparse_collate",
    "sparse_collate_fn",
    "sparse_quantize",
    "tensor_cache",
    "to_dense",
    "tune",
]


def sparse_quantize(
    coords: ArrayLike,
    voxel_size: ArrayLike = 1,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
) -> Any:  # noqa: ANN401
    """The sorted cells `floor(coords / voxel_size)`. With the flags, a list of those, the first
    point of each cell, and the cell of each point."""
    return quantized(coords, voxel_size, (return_index, return_inverse), from_zero=False)


def to_dense(feats: Tensor, coords: Tensor, spatial_range: Sequence[int]) -> Tensor:
    """`[*spatial_range, channels]`."""
    return SparseTensor(feats, coords, spatial_range=spatial_range).dense()


def make_tensor(x: Sequence[Any], dtype: torch.dtype, device: torch.device | str) -> Tensor:
    return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    """Rounds up."""
    return -(-x // divisor) * divisor


def tune(model: torch.nn.Module, data_loader: object, *args: object, **kwargs: object) -> None:
    """Has no effect. There is one dataflow, whose tiles `torch.backends.cudnn.benchmark` times."""
