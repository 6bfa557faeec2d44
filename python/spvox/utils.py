"""The voxel generators and the box functions of `spconv.utils`, which work on NumPy arrays."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from spvox._corner_boxes import (
    non_max_suppression,
    non_max_suppression_cpu,
    rbbox_intersection,
    rbbox_iou,
    rbbox_iou_loss,
    rotate_non_max_suppression_cpu,
)
from spvox._cumm import tensorview
from spvox._errors import InvalidArgument
from spvox.pytorch.utils import PointToVoxel

__all__ = [
    "Point2VoxelCPU1d",
    "Point2VoxelCPU2d",
    "Point2VoxelCPU3d",
    "Point2VoxelCPU4d",
    "VoxelGenerator",
    "VoxelGeneratorV2",
    "non_max_suppression",
    "non_max_suppression_cpu",
    "rbbox_intersection",
    "rbbox_iou",
    "rbbox_iou_loss",
    "rotate_non_max_suppression_cpu",
]

_Array = NDArray[Any]
_Views = tuple[tensorview.Tensor, ...]


def _voxelize(voxelizer: PointToVoxel, points: _Array, empty_mean: bool) -> list[_Array]:
    shared = torch.from_numpy(np.require(points, requirements=["C", "W"]))
    return [result.numpy() for result in voxelizer(shared, empty_mean=empty_mean)]


class _Point2VoxelCPU:
    """`PointToVoxel` on NumPy arrays or their `cumm.tensorview` views. Results have `numpy()`."""

    _ndim: ClassVar[int]

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        if len(vsize_xyz) != self._ndim:
            raise InvalidArgument(
                f"spvox::{type(self).__name__}: vsize_xyz needs {self._ndim} values, "
                f"got {vsize_xyz}"
            )
        self._voxelizer = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.grid_size = self._voxelizer.grid_size

    def point_to_voxel(
        self, points: tensorview.Tensor | _Array, clear_voxels: bool = True
    ) -> _Views:
        return self._run(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: tensorview.Tensor | _Array, clear_voxels: bool = True
    ) -> _Views:
        return self._run(points, empty_mean=True)

    def _run(self, points: tensorview.Tensor | _Array, empty_mean: bool) -> _Views:
        array = points if isinstance(points, np.ndarray) else points.numpy_view()
        return tuple(map(tensorview.Tensor, _voxelize(self._voxelizer, array, empty_mean)))


class Point2VoxelCPU1d(_Point2VoxelCPU):
    _ndim = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    _ndim = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    _ndim = 3


class Point2VoxelCPU4d(_Point2VoxelCPU):
    _ndim = 4


class _VoxelGenerator:
    """What the generators of spconv 1 share. Their `grid_size` is in x, y, z order."""

    _given: tuple[list[float], list[float]] | None = None

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
        full_mean: bool = True,
    ) -> None:
        self.voxel_size = np.array(voxel_size, np.float32)
        self.point_cloud_range = np.array(point_cloud_range, np.float32)
        self._given = [*map(float, voxel_size)], [*map(float, point_cloud_range)]
        self.max_num_points_per_voxel = max_num_points
        self._max_voxels = max_voxels
        self._full_mean = full_mean
        self.grid_size = np.array(self._voxelizer(len(voxel_size), None).grid_size[::-1])

    def _voxelizer(self, channels: int, max_voxels: int | None) -> PointToVoxel:
        grid = self._given or (self.voxel_size.tolist(), self.point_cloud_range.tolist())
        limits = max_voxels or self._max_voxels, self.max_num_points_per_voxel
        return PointToVoxel(grid[0], grid[1], channels, *limits)

    def _generate(self, points: _Array, max_voxels: int | None) -> list[_Array]:
        return _voxelize(self._voxelizer(points.shape[-1], max_voxels), points, self._full_mean)


class VoxelGenerator(_VoxelGenerator):
    def generate(self, points: _Array, max_voxels: int | None = None) -> tuple[_Array, ...]:
        """The voxels, their coordinates and their numbers of points, as `PointToVoxel` has them."""
        return tuple(self._generate(points, max_voxels))


class VoxelGeneratorV2(_VoxelGenerator):
    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
        full_mean: bool = False,
        block_filtering: bool = False,
        block_factor: int = 8,
        block_size: int = 3,
        height_threshold: float = 0.1,
        height_high_threshold: float = 2.0,
    ) -> None:
        if block_filtering:
            raise InvalidArgument(
                "spvox::VoxelGeneratorV2: block_filtering is not offered; filter the points first"
            )
        super().__init__(voxel_size, point_cloud_range, max_num_points, max_voxels, full_mean)

    def generate(self, points: _Array, max_voxels: int | None = None) -> dict[str, Any]:
        voxels, coordinates, counts = self._generate(points, max_voxels)
        used = np.arange(self.max_num_points_per_voxel) < counts[:, None]
        return {
            "voxels": voxels,
            "coordinates": coordinates,
            "num_points_per_voxel": counts,
            "voxel_point_mask": used[..., None].astype(voxels.dtype),
            "voxel_num": len(counts),
        }
