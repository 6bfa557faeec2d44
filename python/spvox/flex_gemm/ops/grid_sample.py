"""FlexGEMM's sampling of a sparse grid at points."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spvox._backend.cells import require_rows
from spvox._backend.device import require_same_device
from spvox._backend.rows import blend, take_rows
from spvox._backend.signed_cells import corners, exact_type, find_rows, floored
from spvox._errors import InvalidArgument
from spvox.flex_gemm.ops._cells import checked_cells


def set_hashmap_ratio(ratio: float) -> None:
    """It has no effect."""


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """`[batch, points, channels]` at the points `grid`, `[batch, points, 3]` in units of cells.

    A cell's value sits at its middle. "trilinear" gives the weighted mean of the active cells among
    the eight around a point, and "nearest" the cell that holds it. Where there is none, it gives 0.
    Only `feats` has a gradient.
    """
    name = "grid_sample_3d"
    if mode not in ("nearest", "trilinear"):
        raise InvalidArgument(f"spvox::{name}: mode must be nearest or trilinear, got {mode!r}")
    if grid.ndim != 3 or grid.shape[2] != 3:
        raise InvalidArgument(
            f"spvox::{name}: grid must be [batch, points, 3], got the shape {list(grid.shape)}"
        )
    require_same_device(name, feats, grid=grid)
    source = checked_cells(name, feats, coords, shape)
    require_rows(feats, len(coords))
    positions = grid.detach().to(exact_type(grid))
    samples = torch.arange(len(grid)).to(positions).view(-1, 1, 1).expand(-1, grid.shape[1], 1)

    values: Tensor
    if mode == "nearest":
        cells = floored(name, torch.cat([samples, positions.trunc()], 2).flatten(0, 1))
        values = take_rows(feats, find_rows(source.cells, source.grid, cells))
    else:
        points = torch.cat([samples, positions - 0.5], 2).flatten(0, 1)
        cells, weights = corners(name, points, [1, 1, 1])
        rows = find_rows(source.cells, source.grid, cells.flatten(0, 1)).view(weights.shape)
        weights = weights.masked_fill(rows < 0, 0)
        weights /= weights.sum(1, keepdim=True).clamp(min=1e-12)
        values = blend(feats, rows, weights, len(points), False)
    return values.view(*grid.shape[:2], feats.shape[1])
