"""Scans as spconv's own voxelizer sees them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import spconv.pytorch as spconv
import torch
from spconv.pytorch.utils import PointToVoxel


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


def voxelize(points: torch.Tensor, grid: Grid) -> spconv.SparseConvTensor:
    """The mean of each voxel. spconv's voxelizer takes memory for every cell of the grid."""
    voxelizer = PointToVoxel(
        grid.voxel_size, grid.low + grid.high, points.shape[1], len(points), grid.max_points
    )
    padded, cells, counts = voxelizer(points)
    shape = [
        int(n) + extra for n, extra in zip(voxelizer.grid_size, grid.extra_cells[::-1], strict=True)
    ]
    if grid.x_first:
        cells, shape = cells.flip(1), shape[::-1]
    means = (padded.sum(1, dtype=torch.float64) / counts[:, None]).float()
    return spconv.SparseConvTensor(means, torch.nn.functional.pad(cells, (1, 0)), shape, 1)
