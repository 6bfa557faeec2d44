"""From points to voxels and back."""

import math
from collections.abc import Sequence
from ctypes import c_int64

import torch
from torch import Tensor

from spvox._c_api import VoxelOptions, library
from spvox._errors import DeviceMismatch, InvalidArgument
from spvox.pytorch._cells import first_positions
from spvox.pytorch._device import device_of, require_tensor
from spvox.pytorch._rows import take_rows

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]

_Voxels = tuple[Tensor, Tensor, Tensor, Tensor]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _voxelize(points: Tensor, options: VoxelOptions) -> _Voxels:
    """The library's voxels, in the order in which their first points arrive."""
    device, room = device_of(points), min(len(points), options.max_voxels)
    voxels = points.new_empty(room, options.max_points, points.shape[1])
    indices, counts, ids = (
        points.new_empty(shape, dtype=torch.int32) for shape in ([room, 4], [room], [len(points)])
    )
    outputs, rows = map(device.view, (indices, voxels, counts, ids)), c_int64()
    library.spvox_voxelize(device.handle, device.view(points), options, *outputs, rows)
    # Number 0 stands for no voxel, and the leading entry makes it the first to arrive.
    numbers = torch.nn.functional.pad(ids + 1, (1, 0))
    arrivals = first_positions(numbers, rows.value + 1).argsort()
    places = torch.empty_like(arrivals)
    places[arrivals] = torch.arange(-1, rows.value, device=points.device)
    order = arrivals[1:] - 1
    voxels, indices, counts = (t.index_select(0, order) for t in (voxels, indices[:, 1:], counts))
    return voxels, indices, counts, places.index_select(0, numbers[1:])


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
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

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
        if self.ndim == 3 and not wide and not self._remote:
            options = self._options(self.vsize, self.coors_range[:3], self.coors_range[3:])
            voxels, indices, counts, ids = _voxelize(points, options)
        else:
            voxels, indices, counts, ids = self._voxelize_as_3d(points)
        if empty_mean:
            slots = torch.arange(self.max_num_points_per_voxel, device=pc.device)
            means = voxels.sum(1, keepdim=True) / counts[:, None, None]
            voxels = torch.where((slots < counts[:, None])[..., None], voxels, means)
        return voxels, indices, counts, ids

    def _options(self, *zyx: Sequence[float]) -> VoxelOptions:
        limits = self.max_num_points_per_voxel, self.max_num_voxels
        return VoxelOptions(*(tuple(values[::-1]) for values in zyx), *limits)

    def _voxelize_as_3d(self, points: Tensor) -> _Voxels:
        """Voxelizes each point's cell, as one of a grid of three axes, with the point's number."""
        if math.prod(self.grid_size) > 2**60:
            raise InvalidArgument(
                f"spvox::PointToVoxel: the grid {self.grid_size} has over 2^60 cells; "
                "use larger voxels"
            )
        bounds = self._exact or self.vsize + self.coors_range[: self.ndim]
        dtype = torch.float64 if self._remote else points.dtype
        size, low = torch.tensor(bounds, dtype=dtype, device=points.device).view(2, -1)
        extents, strides = (
            torch.tensor(v, device=points.device) for v in (self.grid_size, self.grid_stride)
        )
        cells = ((points[:, : self.ndim].flip(1) - low) / size).floor()
        inside = ((cells >= 0) & (cells < extents)).all(1, keepdim=True)
        keys = (cells.where(inside, 0).long() * strides).sum(1, keepdim=True)
        powers = torch.tensor([1, 2**20, 2**40, 2**60], device=points.device)
        digits = (keys % powers[1:] // powers[:3]).where(inside, -1)
        options = self._options([1] * 3, [0] * 3, [2**20] * 3)
        numbers = torch.arange(1, len(points) + 1, device=points.device)[:, None]
        halves = numbers // powers[:2] % powers[1]  # a float holds each
        members, found, counts, ids = _voxelize(torch.cat([digits, halves], 1).float(), options)
        members = (members[..., 3:].long() * powers[:2]).sum(2)
        voxels = torch.nn.functional.pad(points, (0, 0, 1, 0))[members]
        keys = (found.flip(1) * powers[:3]).sum(1, keepdim=True)
        return voxels, (keys // strides % extents).int(), counts, ids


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
