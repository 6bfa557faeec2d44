"""Quantising and collation, which run in a data loader."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from spvox._errors import InvalidArgument
from spvox.torchsparse._tensor import Kind, SparseBase


def ravel_hash(x: NDArray[Any]) -> NDArray[np.uint64]:
    """The row-major offset of each row in the smallest box that holds them all."""
    if not len(x):
        return np.zeros(0, np.uint64)
    places = x.astype(np.int64) - x.min(0).astype(np.int64)
    try:
        offsets = np.ravel_multi_index(tuple(places.T), tuple(places.max(0) + 1))
    except ValueError:
        raise InvalidArgument(
            f"spvox::sparse_quantize: the cells span {(places.max(0) + 1).tolist()}, which is over "
            "2^63 in all; drop the outliers, or use larger voxels"
        ) from None
    return np.asarray(offsets, np.uint64)


def quantized(
    coords: ArrayLike, voxel_size: ArrayLike, wanted: tuple[bool, bool], from_zero: bool
) -> Any:  # noqa: ANN401
    """The sorted cells, and where `wanted`, the first point of each and the cell of each point."""
    points, size = np.asarray(coords), np.asarray(voxel_size, np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or size.shape not in ((), (3,)) or size.min() <= 0:
        raise InvalidArgument(
            "spvox::sparse_quantize: coords must be [points, 3], and voxel_size one positive "
            f"number or 3, got the shape {list(points.shape)} and {size.tolist()}"
        )
    cells = np.floor(points / np.broadcast_to(size, 3))
    if from_zero and len(cells):
        cells -= cells.min(0)
    if not (np.abs(cells) < 2**31).all():
        raise InvalidArgument(
            "spvox::sparse_quantize: the cells must be finite and fit int32; drop the outliers, or "
            "use larger voxels"
        )
    cells = cells.astype(np.int32)
    _, *maps = np.unique(ravel_hash(cells), return_index=True, return_inverse=True)
    others = [found for found, is_wanted in zip(maps, wanted, strict=True) if is_wanted]
    return [cells[maps[0]], *others] if others else cells[maps[0]]


def sparse_collate(inputs: Sequence[Kind]) -> Kind:
    """One batch of tensors with `[rows, 3]` coordinates, which may hold NumPy arrays."""
    if len({tuple(x.stride) for x in inputs}) != 1:
        raise InvalidArgument(
            "spvox::sparse_collate: it needs at least one tensor, and one stride for all, "
            f"got the strides {[x.stride for x in inputs]}"
        )
    batch = []
    for sample, x in enumerate(inputs):
        coords = _tensor(x.coords)
        index = coords.new_full((len(coords), 1), sample, dtype=torch.int32)
        batch.append(torch.cat([index, coords] if x._is_divided else [coords, index], 1))
    feats, first = torch.cat([_tensor(x.feats) for x in inputs]), inputs[0]
    return first._plain(feats, torch.cat(batch), first.stride)


def _tensor(values: torch.Tensor | NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(values.copy()) if isinstance(values, np.ndarray) else values


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:  # noqa: ANN401
    """For a `DataLoader` of dicts. It collates sparse tensors, stacks arrays, goes into dicts, and
    lists everything else."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {name: _collated([sample[name] for sample in inputs]) for name in inputs[0]}


def _collated(values: list[Any]) -> object:
    if isinstance(values[0], SparseBase):
        return sparse_collate(values)
    if isinstance(values[0], np.ndarray | torch.Tensor):
        return torch.stack([*map(_tensor, values)])
    return sparse_collate_fn(values)
