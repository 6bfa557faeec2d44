"""From points to voxels and back."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from spvox._backend.device import kernels_for, require_tensor
from spvox._backend.rows import take_rows
from spvox._errors import DeviceMismatch, InvalidArgument

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]

_Voxels = tuple[Tensor, Tensor, Tensor, Tensor]


class PointToVoxel:
    """Groups points by cell, in 1 to 4 dimensions. It keeps nothing between calls.

    The arguments are in x, y, z order, and the attributes and the indices in z, y, x order. The
    first `max_num_points_per_voxel` points of the first `max_num_voxels` voxels are kept.
    """

    _exact: list[float] | None = None
    """The sizes and the lower corner, as they were given."""
    _remote = False
    """Whether the range is so far from 0 that fp32 would move it."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self.ndim = len(vsize_xyz)
        if (
            not 1 <= self.ndim <= min(4, num_point_features)
            or len(coors_range_xyz) != 2 * self.ndim
        ):
            raise InvalidArgument(
                "spvox::PointToVoxel: 1 to 4 voxel sizes need twice as many bounds and as many "
                f"features, got {vsize_xyz}, {coors_range_xyz} and {num_point_features}"
            )
        if not all(1 <= most < 2**31 for most in (max_num_voxels, max_num_points_per_voxel)):
            raise InvalidArgument(
                "spvox::PointToVoxel: max_num_voxels and max_num_points_per_voxel must be 1 to "
                f"2^31 - 1, got {max_num_voxels} and {max_num_points_per_voxel}"
            )
        values = [float(value) for value in (*vsize_xyz, *coors_range_xyz)]
        given = torch.tensor(values, dtype=torch.float64, device="cpu").view(3, -1).flip(1)
        self._exact = given[:2].flatten().tolist()
        self._remote = bool(((given - given.float()).abs() > given[0] / 64).any())
        size, low, high = given if self._remote else given.float()
        extents = (((high - low) / size).double() + 0.5).floor()
        if not ((size > 0) & (extents >= 1) & (extents <= 2**24)).all():
            raise InvalidArgument(
                f"spvox::PointToVoxel: voxels of {vsize_xyz} in the range {coors_range_xyz} must "
                "be positive, and give 1 to 2^24 cells on each axis"
            )
        self.vsize: list[float] = size.tolist()
        self.coors_range: list[float] = low.tolist() + high.tolist()
        self.grid_size: list[int] = extents.int().tolist()
        self.grid_stride = [math.prod(self.grid_size[axis + 1 :]) for axis in range(self.ndim)]
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`generate_voxel_with_id` without its last result."""
        voxels, indices, counts, _ = self.generate_voxel_with_id(pc, clear_voxels, empty_mean)
        return voxels, indices, counts

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> _Voxels:
        """Voxelizes `[points, num_point_features]` on its own device, in fp32; points of fp64 or
        of wide integers in fp64.

        Gives the voxels, `[rows, max_num_points_per_voxel, num_point_features]`, padded with zeros
        or with their `empty_mean`; their indices, `[rows, ndim]`; their numbers of points; and the
        row of each point, or -1. Rows are in the order of their first points.
        """
        require_tensor("PointToVoxel", "points", pc)
        if pc.device.type != self.device.type:
            raise DeviceMismatch(
                f"spvox::PointToVoxel: the points are on {pc.device} but the voxelizer is for "
                f"{self.device}; move them with .to(device)"
            )
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features:
            raise InvalidArgument(
                f"spvox::PointToVoxel: points must be [count, {self.num_point_features}], "
                f"got the shape {list(pc.shape)}"
            )
        wide = pc.dtype != torch.float32 and pc.element_size() >= 4
        points = pc.detach().to(torch.float64 if wide else torch.float32)
        in_float = not wide and not self._remote
        rounded = self.vsize + self.coors_range[: self.ndim]
        bounds = rounded if in_float else self._exact or rounded
        limits = int(self.max_num_points_per_voxel), int(self.max_num_voxels)
        results: list[Tensor] = []

        def allocate(rows: int) -> list[Tensor]:
            results.append(points.new_empty(rows, limits[0], points.shape[1]))
            for shape in [rows, self.ndim], [rows]:
                results.append(points.new_empty(shape, dtype=torch.int32))
            results.append(points.new_empty(len(points), dtype=torch.int64))
            return results

        kernels_for(points).voxelize(
            *(points, self.grid_size, bounds[self.ndim :], bounds[: self.ndim], in_float),
            *(*limits, bool(empty_mean), allocate),
        )
        return results[0], results[1], results[2], results[3]


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """For each point, the row of its voxel, or `invalid_value` if that is -1."""
    rows, (count, *shape) = pc_voxel_id.to(seg_res_features.device), seg_res_features.shape
    if len(stray := rows[(rows < -1) | (rows >= count)]):
        raise InvalidArgument(
            f"spvox::gather_features_by_pc_voxel_id: a point has the voxel {int(stray[0])}, "
            f"outside the {count} rows; give it the features of the voxels that made these ids"
        )
    taken: Tensor = take_rows(seg_res_features.reshape(count, math.prod(shape)), rows)
    return taken.masked_fill((rows < 0)[:, None], invalid_value).view(len(rows), *shape)
