"""Batching point clouds."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spvox._backend.signed_cells import floored
from spvox._errors import InvalidArgument
from spvox.minkowski.utils._arrays import Array, as_positions, as_tensor, require_rows


def batched_coordinates(
    coords: Sequence[Array],
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> Tensor:
    """All rows, each after the index of its cloud. For int32 they are rounded down."""
    clouds = [as_positions(cloud) for cloud in coords]
    if len({cloud.shape[1:] for cloud in clouds}) != 1 or clouds[0].ndim != 2:
        raise InvalidArgument(
            "spvox::batched_coordinates: it takes a list of matrices of one width, got the shapes "
            f"{[list(cloud.shape) for cloud in clouds[:8]]}"
        )
    if not dtype.is_floating_point:
        clouds = [floored("batched_coordinates", cloud) for cloud in clouds]
    rows = [nn.functional.pad(c.to(dtype), [1, 0], value=batch) for batch, c in enumerate(clouds)]
    return torch.cat(rows).to(device or "cpu")


def sparse_collate(
    coords: Sequence[Array],
    feats: Sequence[Array],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> tuple[Any, ...]:
    """The batched coordinates, the features, and the labels if there are any."""
    batched = batched_coordinates(coords, dtype, device or as_tensor(coords[0]).device)
    features = torch.cat([as_tensor(part) for part in feats])
    require_rows("sparse_collate", len(batched), features=features)
    if labels is None:
        return batched, features
    arrays = isinstance(labels[0], Tensor | np.ndarray)
    return batched, features, torch.cat([*map(as_tensor, labels)]) if arrays else list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]],
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> tuple[Any, ...]:
    """`sparse_collate` as the `collate_fn` of a data loader."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """`batch_sparse_collate` of the leading clouds that have at most `limit_numpoints` points
    together, if that is positive. It warns when it leaves some out."""

    def __init__(
        self,
        limit_numpoints: int = -1,
        dtype: torch.dtype = torch.int32,
        device: torch.device | str | None = None,
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        totals, limit = np.cumsum([len(sample[0]) for sample in list_data]), self.limit_numpoints
        if 0 < limit < totals[0]:
            raise InvalidArgument(
                f"spvox::SparseCollation: the first cloud has {totals[0]} points; raise "
                f"limit_numpoints from {limit}"
            )
        if 0 < limit < totals[-1]:
            list_data = list_data[: int((totals <= limit).sum())]
            warnings.warn(
                f"spvox::SparseCollation: only {len(list_data)} of {len(totals)} clouds fit in "
                f"{limit} points",
                stacklevel=2,
            )
        return batch_sparse_collate(list_data, self.dtype, self.device)
