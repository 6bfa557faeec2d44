"""The shape of a kernel."""

import enum
import math
from collections.abc import Iterable

import torch
from torch import Tensor

from spvox._backend.layers import expand_nd
from spvox._errors import InvalidArgument

Size = int | Iterable[int]


class RegionType(enum.IntEnum):
    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


def sizes(operation: str, name: str, given: Size, dimension: int) -> list[int]:
    """A value of at least 1 for each axis."""
    try:
        values = expand_nd(dimension, given)
    except (InvalidArgument, TypeError):
        values = [0]
    if not all(1 <= value < 2**31 for value in values):
        raise InvalidArgument(
            f"spvox::{operation}: {name} must be one integer or {dimension}, each 1 to 2^31 - 1, "
            f"got {given}"
        )
    return values


def convert_to_int_list(arg: Size, dimension: int) -> list[int]:
    return expand_nd(dimension, arg)


def convert_to_int_tensor(arg: Size, dimension: int) -> Tensor:
    return torch.tensor(expand_nd(dimension, arg), dtype=torch.int32)


def checked_dimension(operation: str, dimension: int | None) -> int:
    if dimension not in (1, 2, 3, 4):
        raise InvalidArgument(f"spvox::{operation}: dimension must be 1 to 4, got {dimension}")
    return int(dimension)


class KernelGenerator:
    """A box of taps. Crosses and free offsets are not offered."""

    def __init__(
        self,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        is_transpose: bool = False,
        region_type: int = RegionType.HYPER_CUBE,
        region_offsets: Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Iterable[int] | None = None,
        dimension: int | None = -1,
        *,
        _name: str = "KernelGenerator",
    ) -> None:
        self.dimension = checked_dimension(_name, dimension)
        self.kernel_size = sizes(_name, "kernel_size", kernel_size, self.dimension)
        self.kernel_stride = sizes(_name, "stride", stride, self.dimension)
        self.kernel_dilation = sizes(_name, "dilation", dilation, self.dimension)
        self.kernel_volume = math.prod(self.kernel_size)
        self.region_type, self.expand_coordinates = RegionType(region_type), expand_coordinates
        regions = {self.region_type, *map(RegionType, axis_types or ())}
        one_tap = self.kernel_volume == 1 and RegionType.CUSTOM not in regions
        if regions != {RegionType.HYPER_CUBE} and not one_tap:
            raise InvalidArgument(
                f"spvox::{_name}: spvox.minkowski lacks the region {max(regions).name}; use "
                "HYPER_CUBE, with zeros for the weights of the other taps"
            )

    def _window(self, transposed: bool, pooling: bool = False) -> list[int]:
        """Pooling whose kernel is its stride covers the whole coarse cell."""
        whole = pooling and self.kernel_size == self.kernel_stride
        dilation = [1] * self.dimension if whole else self.kernel_dilation
        return [int(transposed), *self.kernel_size, *self.kernel_stride, *dilation, int(whole)]

    def _reordered(self, taps: Tensor) -> Tensor:
        """`[taps, ...]` with the first axis fastest, as a view `[*kernel_size, ...]`."""
        axes = list(range(self.dimension))
        return taps.view(*self.kernel_size[::-1], *taps.shape[1:]).movedim(axes, axes[::-1])

    def _by_outputs(self, taps: Tensor) -> Tensor:
        """`[taps, in, out]` as an operator's weight, `[out, *kernel_size, in]`."""
        return self._reordered(taps).movedim(-1, 0)
