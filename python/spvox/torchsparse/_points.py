"""Hashes of cells, and the moves of features between points and cells."""

import torch
from torch import Tensor, nn

from spvox._backend.device import require_same_device, sum_type
from spvox._backend.rows import blend, sum_rows
from spvox._errors import InvalidArgument
from spvox.torchsparse._sites import require_coords

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3


def hashes(coords: Tensor, offsets: Tensor | None, first_axis: int) -> Tensor:
    """The 64-bit FNV-1a of each row, with each column as one unsigned word. `[taps, 3]` offsets
    move the columns from `first_axis` on, and give `[taps, rows]`."""
    require_coords("sphash", coords)
    words = coords.long()
    if offsets is not None:
        if offsets.ndim != 2 or offsets.shape[1] != 3 or offsets.is_floating_point():
            raise InvalidArgument(
                f"spvox::sphash: offsets must be [taps, 3] integers, got {offsets.dtype} of the "
                f"shape {list(offsets.shape)}"
            )
        words = words + nn.functional.pad(offsets.to(words), [first_axis, 1 - first_axis])[:, None]
    state = words.new_full((), _FNV_BASIS)
    for word in (words % words.new_full((), 2**32)).unbind(-1):
        state = (state ^ word) * _FNV_PRIME
    return state


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """For each of `queries`, the first place among `references` that has its value, or -1."""
    if references.ndim != 1 or queries.device != references.device:
        raise InvalidArgument(
            f"spvox::sphashquery: references must be a vector on {queries.device}, got the shape "
            f"{list(references.shape)} on {references.device}"
        )
    if not len(references):
        return torch.full_like(queries, -1, dtype=torch.int64)
    keys, rows = references.sort(stable=True)
    places = torch.searchsorted(keys, queries.contiguous()).clamp(max=len(keys) - 1)
    return rows[places].where(keys[places] == queries, -1)


def _require_indices(operation: str, indices: Tensor, shape: list[int]) -> None:
    if list(indices.shape) != shape or indices.is_floating_point():
        raise InvalidArgument(
            f"spvox::{operation}: the indices must be integers of the shape {shape}, "
            f"got {indices.dtype} of the shape {list(indices.shape)}"
        )


def _require_matrix(operation: str, feats: Tensor) -> None:
    if feats.ndim != 2 or not feats.is_floating_point():
        raise InvalidArgument(
            f"spvox::{operation}: feats must be [rows, channels] in floating point, "
            f"got {feats.dtype} of the shape {list(feats.shape)}"
        )


def _within(indices: Tensor, count: int) -> Tensor:
    return indices.where((indices >= 0) & (indices < int(count)), -1).int().contiguous()


def spcount(coords: Tensor, num: int) -> Tensor:
    """How often each of 0 to `num - 1` occurs among the indices `coords`, in int32."""
    _require_indices("spcount", coords, [len(coords)])
    ones = coords.new_ones(len(coords), 1, dtype=torch.int32)
    counts: Tensor = sum_rows(ones, _within(coords, num), int(num))
    return counts.flatten()


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """`[cells, channels]`: the sum of the points whose index in `coords` is the cell's, divided by
    its count. A point with the index -1 is left out, and a cell with the count 0 is 0."""
    require_same_device("spvoxelize", feats, indices=coords, counts=counts)
    _require_matrix("spvoxelize", feats)
    _require_indices("spvoxelize", coords, [len(feats)])
    sums = sum_rows(feats.to(sum_type(feats.dtype)), _within(coords, len(counts)), len(counts))
    means: Tensor = (sums / counts.clamp(min=1)[:, None]).where(counts[:, None] > 0, 0)
    return means.to(feats.dtype)


def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """`[points, channels]`: the weighted sum of the rows `coords` of `feats`, without those that
    are -1. `coords` and `weights` are `[points, 8]`. Only `feats` gets a gradient."""
    require_same_device("spdevoxelize", feats, indices=coords, weight=weights)
    _require_matrix("spdevoxelize", feats)
    _require_indices("spdevoxelize", coords, [len(coords), 8])
    if weights.shape != coords.shape:
        raise InvalidArgument(
            f"spvox::spdevoxelize: the weights must be {list(coords.shape)}, as the indices are, "
            f"got {list(weights.shape)}"
        )
    rows, weights = _within(coords, len(feats)), weights.detach().double().contiguous()
    blended: Tensor = blend(feats, rows, weights, len(rows), False)
    return blended


def corner_weights(coords: Tensor, rows: Tensor, scale: float) -> Tensor:
    """`[points, 8]`, with z fastest: trilinear weights in cells of the size `scale`, shared among
    the corners whose `rows` are not -1. The first three columns of `coords` are the position."""
    _require_indices("calc_ti_weights", rows, [len(coords), 8])
    cells = coords.detach()[:, :3].to(sum_type(coords.dtype)) / scale
    above = cells - cells.floor()
    x, y, z = torch.stack([1 - above, above], 2).unbind(1)
    weights = (x[:, :, None, None] * y[:, None, :, None] * z[:, None, None, :]).flatten(1)
    weights = weights.where(rows != -1, 0)
    return weights / (weights.sum(1, keepdim=True) + 1e-8)
