"""From points to a sparse tensor, as a module."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import SupportsIndex

import torch
from torch import Tensor, nn

from spvox._backend.codes import MEAN
from spvox._backend.device import kernels_for, require_same_device, require_tensor
from spvox._backend.groups import pool_groups
from spvox._backend.signed_cells import bookkeeping, exact_type
from spvox._errors import InvalidArgument
from spvox.pytorch.core import SparseConvTensor

__all__ = ["Voxelize"]


def _error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::Voxelize: {message}")


class Voxelize(nn.Module):
    """Gives the mean of the points in each voxel, and the voxel of each point.

    `voxel_size` is one number, or those for x, y and z. `range` is the lower and the upper corner,
    and points outside it are dropped. Without one, a cell is `floor(position / voxel_size)`. The
    cells are then moved by a multiple of `align` into a grid with empty margins, so that the
    cloud's extent changes no result of a network whose total stride divides `align`.

    The first `max_points` of a voxel count towards its mean, and the first `max_voxels` are kept.
    `axis_order` is that of the indices, "zyx" or "xyz". Positions in fp32 are divided in fp32, as
    in spconv, or with `divide_in_double` as in NumPy.
    """

    def __init__(
        self,
        voxel_size: float | Sequence[float],
        range: Sequence[float] | None = None,
        max_points: int | None = None,
        *,
        max_voxels: int | None = None,
        axis_order: str = "zyx",
        divide_in_double: bool = False,
        align: int = 64,
    ) -> None:
        super().__init__()
        self.voxel_size, self.range = _numbers("voxel_size", voxel_size, (1, 3)), None
        self.voxel_size *= 3 // len(self.voxel_size)
        if range is not None:
            self.range = _numbers("range", range, (6,))
        self.max_points, self.max_voxels, self.align = max_points, max_voxels, align
        self.axis_order, self.divide_in_double = axis_order, divide_in_double
        _find_voxels(torch.empty(0, 3, device="cpu"), self._settings())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={text}" for name, text in self._settings().items() if text)

    def forward(self, points: Tensor | Sequence[Tensor]) -> tuple[SparseConvTensor, Tensor]:
        """`points` are `[points, channels]` with x, y and z first, or a list of such for a batch.

        Voxels are in the order of their first points, and their means have gradients. The second
        result is int64, with -1 for a point that has no voxel; those of a batch come end to end.
        """
        if not isinstance(points, list | tuple):
            require_tensor("Voxelize", "points", points)
            assert isinstance(points, Tensor)
            means, indices, shape, rows = self._of_cloud(points)
            return SparseConvTensor(means, indices, shape, 1), rows
        if not points:
            raise _error("the list of clouds is empty; give it one at least")
        samples, start = [], 0
        for number, cloud in enumerate(points):
            require_tensor("Voxelize", "points", cloud)
            require_same_device("Voxelize", points[0], cloud=cloud)
            means, indices, shape, rows = self._of_cloud(cloud)
            indices = nn.functional.pad(indices[:, 1:], (1, 0), value=number)
            samples.append((means, indices, shape, torch.where(rows < 0, rows, rows + start)))
            start = start + means.shape[0]
        all_means, all_indices, shapes, all_rows = zip(*samples, strict=True)
        shape = [reduce(max, extents) for extents in zip(*shapes, strict=True)]
        x = SparseConvTensor(torch.cat(all_means), torch.cat(all_indices), shape, len(samples))
        return x, torch.cat(all_rows)

    def _of_cloud(self, points: Tensor) -> tuple[Tensor, Tensor, list[int], Tensor]:
        if points.ndim != 2:
            raise _error(f"points must be [count, channels], got the shape {list(points.shape)}")
        points = points.to(exact_type(points))
        indices, shape, rows, members = _find_voxels(points, self._settings())
        return pool_groups(points, None, members, indices.shape[0], MEAN), indices, shape, rows

    def _settings(self) -> dict[str, str]:
        """As the library reads them, and as a file has them."""
        counts = {"max_points": self.max_points, "max_voxels": self.max_voxels, "align": self.align}
        for name, count in counts.items():
            if count is not None and not (isinstance(count, SupportsIndex) and 0 < count < 2**31):
                raise _error(f"{name} must be an integer of 1 to 2^31 - 1, got {count!r}")
        return {
            "voxel_size": " ".join(map(repr, self.voxel_size)),
            "range": " ".join(map(repr, self.range or ())),
            "axis_order": self.axis_order,
            "divide_in_double": str(int(self.divide_in_double)),
            **{name: "" if count is None else str(int(count)) for name, count in counts.items()},
        }


def _numbers(name: str, given: object, lengths: tuple[int, ...]) -> list[float]:
    try:
        values: list[float] = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    except (RuntimeError, TypeError, ValueError):
        values = []
    if len(values) not in lengths or not all(map(math.isfinite, values)):
        wanted = " or ".join(map(str, lengths))
        raise _error(f"{name} must be {wanted} finite numbers, got {given!r}")
    return values


@bookkeeping
def _find_voxels(
    points: Tensor, settings: dict[str, str]
) -> tuple[Tensor, list[int], Tensor, Tensor]:
    """The indices, their grid, the voxel of each point, and that voxel where the point counts."""
    rows, members = (points.new_empty(len(points), dtype=t) for t in (torch.int64, torch.int32))
    found: list[tuple[Tensor, list[int]]] = []

    def allocate(voxels: int, shape: list[int]) -> Tensor:
        found.append((points.new_empty(voxels, 4, dtype=torch.int32), shape))
        return found[0][0]

    kernels_for(points).find_voxels(points.detach(), settings, rows, members, allocate)
    return *found[0], rows, members
