"""The shape of a kernel."""

import enum
import math
from collections.abc import Iterable

import torch
from torch import Tensor

from spvox._backend.layers import expand_nd
from spvox._errors import InvalidArgument

Size = int | Iterable[int]
Offsets = tuple[tuple[int, ...], ...]
"""Of each tap, in steps of the finer tensor stride."""


class RegionType(enum.IntEnum):
    """A box of taps, the axes through its centre, or any offsets."""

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


def floor_window(stride: list[int]) -> list[int]:
    """That of one tap."""
    return [0, *[1] * len(stride), *stride, *[1] * len(stride), 0]


def _cross(operation: str, kernel_size: list[int]) -> list[list[int]]:
    if not all(size % 2 for size in kernel_size):
        raise InvalidArgument(
            f"spvox::{operation}: a cross has the kernel_size {kernel_size}; give odd sizes"
        )
    axes = range(len(kernel_size))
    arms = [[*range(1, size // 2 + 1), *range(-(size // 2), 0)] for size in kernel_size]
    ends = [[step * (other == axis) for other in axes] for axis in axes for step in arms[axis]]
    return [[0 for _ in axes], *ends]


def _custom(operation: str, given: Tensor | None, dimension: int) -> list[list[int]]:
    offsets = torch.as_tensor([] if given is None else given)
    if offsets.shape[1:] != (dimension,) or not len(offsets) or (offsets != offsets.int()).any():
        raise InvalidArgument(
            f"spvox::{operation}: region_offsets are {offsets.dtype} of the shape "
            f"{list(offsets.shape)}; give CUSTOM a [taps, {dimension}] tensor of int32"
        )
    listed: list[list[int]] = offsets.int().tolist()
    return listed


class KernelGenerator:
    """The taps of a layer, each times the dilation and the finer tensor stride.

    A box has its first axis fastest. A cross has the centre, and then on each axis 1 to r and -r to
    -1. `CUSTOM` has the rows of `region_offsets`, and takes no `kernel_size`.
    """

    region_offsets: Tensor | None = None
    _offsets: Offsets | None = None
    """None for a box."""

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
        self.region_type, self.expand_coordinates = RegionType(region_type), expand_coordinates
        custom = self.region_type is RegionType.CUSTOM
        self.kernel_size = sizes(_name, "kernel_size", 1 if custom else kernel_size, self.dimension)
        self.kernel_stride = sizes(_name, "stride", stride, self.dimension)
        self.kernel_dilation = sizes(_name, "dilation", dilation, self.dimension)
        self.kernel_volume = math.prod(self.kernel_size)
        if self.kernel_volume > 1 and any(kind != region_type for kind in axis_types or ()):
            raise InvalidArgument(
                f"spvox::{_name}: axis_types differ from the region {self.region_type.name}; list "
                "the taps of a mixed kernel as the region_offsets of CUSTOM"
            )
        if custom:
            taps = _custom(_name, region_offsets, self.dimension)
            self.region_offsets = torch.tensor(taps, dtype=torch.int32)
        elif region_offsets is not None and len(region_offsets):
            raise InvalidArgument(
                f"spvox::{_name}: it got region_offsets for {self.region_type.name}; give CUSTOM"
            )
        elif self.region_type is RegionType.HYPER_CROSS and self.kernel_volume > 1:
            taps = _cross(_name, self.kernel_size)
        else:
            return
        self._offsets = tuple(tuple(map(int.__mul__, tap, self.kernel_dilation)) for tap in taps)
        self.kernel_volume = len(taps)

    def _covers_cell(self, pooling: bool) -> bool:
        """Pooling whose kernel is its stride covers the whole coarse cell, even as a cross."""
        sized = self.region_type is not RegionType.CUSTOM
        return pooling and sized and self.kernel_size == self.kernel_stride

    def _listed(self, pooling: bool = False) -> Offsets | None:
        """None where the window says all."""
        return None if self._covers_cell(pooling) else self._offsets

    def _window(self, transposed: bool, pooling: bool = False) -> list[int]:
        whole = self._covers_cell(pooling)
        dilation = [1] * self.dimension if whole else self.kernel_dilation
        return [int(transposed), *self.kernel_size, *self.kernel_stride, *dilation, int(whole)]

    def _reordered(self, taps: Tensor) -> Tensor:
        """`[taps, ...]` of a box, as a view `[*kernel_size, ...]`."""
        axes = list(range(self.dimension))
        return taps.view(*self.kernel_size[::-1], *taps.shape[1:]).movedim(axes, axes[::-1])

    def _by_outputs(self, taps: Tensor) -> Tensor:
        """`[taps, in, out]` as an operator's weight, `[out, *kernel_size, in]` for a box."""
        return (taps if self._offsets else self._reordered(taps)).movedim(-1, 0)
