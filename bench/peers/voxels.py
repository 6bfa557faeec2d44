"""Scans as voxels, by spconv's own voxelizer or in plain PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from library import spconv


@dataclass
class Grid:
    """Each list is in x, y, z order."""

    voxel_size: list[float]
    low: list[float]
    high: list[float]
    extra_cells: list[int]
    max_points: int
    x_first: bool = False


FIELDS = ("x", "y", "z", "intensity", "ring")
KITTI = Grid([0.05, 0.05, 0.1], [0, -40, -3], [70.4, 40, 1], [0, 0, 1], 5)
NUSCENES = Grid([0.075, 0.075, 0.2], [-54, -54, -5], [54, 54, 3], [0, 0, 1], 10)


def read_scan(path: Path) -> torch.Tensor:
    channels = 5 if path.name.endswith(".pcd.bin") else 4
    return torch.from_numpy(np.fromfile(path, np.float32).reshape(-1, channels))


def fitted_grid(points: torch.Tensor) -> Grid:
    """The grid that the backbone example gives SpUNet."""
    size = torch.tensor(0.05)
    low, high = points[:, :3].aminmax(dim=0)
    low = torch.minimum(low, (low / size).floor() * size)
    cells = ((points[:, :3] - low) / size).floor()
    fullest = int(cells.unique(dim=0, return_counts=True)[1].max())
    return Grid([0.05] * 3, low.tolist(), (high + 2 * size).tolist(), [96] * 3, fullest, True)


def cells_of(points: torch.Tensor, grid: Grid) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    """Each point's x, y, z cell, whether it is in range, and the cells on each axis."""
    low, high, size = (points.new_tensor(v) for v in (grid.low, grid.high, grid.voxel_size))
    cells, extents = ((points[:, :3] - low) / size).floor().long(), ((high - low) / size).round()
    return cells, ((cells >= 0) & (cells < extents)).all(1), extents.long().tolist()


def sparse(means: torch.Tensor, cells: torch.Tensor, grid: Grid) -> spconv.SparseConvTensor:
    """`cells` are z, y, x."""
    shape = [n + extra for n, extra in zip(cells_of(means, grid)[2], grid.extra_cells, strict=True)]
    cells, shape = (cells.flip(1), shape) if grid.x_first else (cells, shape[::-1])
    indices = torch.nn.functional.pad(cells, (1, 0)).int()
    return spconv.SparseConvTensor(means.float(), indices, shape, 1)


def voxelizer_for(
    points: torch.Tensor, grid: Grid, rows: int
) -> Callable[[torch.Tensor], tuple[torch.Tensor, ...]]:
    """spconv's, which on the CPU takes memory for every cell of the grid."""
    from spconv.pytorch.utils import PointToVoxel

    sizes = points.shape[1], rows, grid.max_points
    voxelizer: Callable[[torch.Tensor], tuple[torch.Tensor, ...]]
    voxelizer = PointToVoxel(grid.voxel_size, grid.low + grid.high, *sizes, points.device)
    return voxelizer


def voxelize(points: torch.Tensor, grid: Grid) -> spconv.SparseConvTensor:
    """The mean of each voxel, by spconv."""
    padded, cells, counts = voxelizer_for(points, grid, len(points))(points)
    return sparse(padded.sum(1, dtype=torch.float64) / counts[:, None], cells, grid)


def voxelize_plainly(points: torch.Tensor, grid: Grid) -> spconv.SparseConvTensor:
    """The same in plain PyTorch, for any grid, with sorted rows."""
    cells, inside, (width, height, depth) = cells_of(points, grid)
    steps = (height * depth, depth, 1) if grid.x_first else (1, width, width * height)
    keys, order = (cells[inside] * cells.new_tensor(steps)).sum(1).sort(stable=True)
    _, rows, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    starts = counts.cumsum(0) - counts
    kept = torch.arange(len(keys), device=keys.device) - starts[rows] < grid.max_points
    sums = points.new_zeros(len(counts), points.shape[1], dtype=torch.float64)
    sums.index_add_(0, rows[kept], points[inside][order[kept]].double())
    means = sums / counts.clamp(max=grid.max_points)[:, None]
    return sparse(means, cells[inside][order[starts]].flip(1), grid)
