"""Operators on signed cells. `cells.py` describes cells, grids and windows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from spvox._backend.autograd import unwrapped
from spvox._backend.cells import (
    Coordinates,
    adopt,
    coordinates_of,
    grid_after,
)
from spvox._backend.counted_rows import new_row_count
from spvox._backend.device import kernels_for, require_tensor
from spvox._backend.operators import operator_on_cells
from spvox._errors import InvalidArgument

_INT32 = torch.iinfo(torch.int32)
_TRACES_CELLS = torch.__version__ >= "2.13"
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def bookkeeping(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For work on coordinates, whose results outlast the call. It runs outside the compiler,
    `torch.func` and `inference_mode`."""

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> _Result:  # noqa: ANN401
        def bare(value: Any) -> Any:  # noqa: ANN401
            return unwrapped(value) if isinstance(value, Tensor) else value

        with torch._C._DisableFuncTorch(), torch.inference_mode(False):
            return function(*map(bare, args), **{name: bare(v) for name, v in kwargs.items()})

    outside: Callable[_Arguments, _Result] = torch.compiler.disable(plain)  # type: ignore[no-untyped-call]
    return outside


def is_traced() -> bool:
    """Whether the compiler is following this code, and may follow the making of cells too."""
    return _TRACES_CELLS and torch.compiler.is_compiling()


def traceable(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`bookkeeping` that goes into the compiler's graph where `is_traced`."""
    outside = bookkeeping(function)

    @functools.wraps(function)
    def either(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return function(*args, **kwargs) if is_traced() else outside(*args, **kwargs)

    return either if _TRACES_CELLS else outside


def floored(operation: str, positions: Tensor) -> Tensor:
    """A copy in int32, rounded down."""
    require_tensor(operation, "coordinates", positions)
    positions = positions.detach()
    if positions.dtype != torch.int32 and positions.numel():
        positions = positions.floor() if positions.is_floating_point() else positions
        low, high = positions.min().item(), positions.max().item()
        if not _INT32.min <= low <= high <= _INT32.max:
            raise InvalidArgument(
                f"spvox::{operation}: coordinates must be finite and fit int32, got {low} to "
                f"{high}; drop the outliers, or use larger voxels"
            )
    return positions.to(torch.int32, memory_format=torch.contiguous_format, copy=True)


def exact_type(positions: Tensor) -> torch.dtype:
    """fp32 if that holds them, and else fp64."""
    if positions.is_floating_point():
        return torch.promote_types(positions.dtype, torch.float32)
    return torch.float64 if bool((positions.long().abs() > 2**24).any()) else torch.float32


@traceable
def distinct(indices: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The cells in order of first appearance, the first row of each, and the cell of each row.
    Nobody else may have `indices`."""
    if is_traced():
        found: tuple[Tensor, Tensor, Tensor] = _distinct_cells(indices, grid)
        return found
    coordinates = coordinates_of(adopt(indices), grid)
    rows = torch.arange(len(indices), device=indices.device)
    if not coordinates.repeats:
        return indices, rows, rows.clone()
    firsts = coordinates.find(indices).long()
    kept = firsts == rows
    return adopt(indices[kept]), rows[kept], (kept.cumsum(0) - 1)[firsts]


@operator_on_cells("distinct_cells", "(Tensor indices, SymInt[] grid) -> (Tensor, Tensor, Tensor)")
def _distinct_cells(indices: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """`distinct` of a copy."""
    with torch.inference_mode(False):
        return distinct(indices.clone(memory_format=torch.contiguous_format), grid)


@_distinct_cells.register_fake
def _(indices: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    count = new_row_count()
    first, places = (indices.new_empty(n, dtype=torch.int64) for n in (count, indices.shape[0]))
    return indices.new_empty(count, len(grid)), first, places


@bookkeeping
def corners(operation: str, points: Tensor, stride: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The `[points, corners, 1 + D]` cells around each point, and their linear weights in fp64."""
    floored(operation, points)
    points = points.detach().to(exact_type(points))
    weights = points.new_empty(len(points), 2 ** len(stride), dtype=torch.float64)
    cells = points.new_empty(*weights.shape, points.shape[1], dtype=torch.int32)
    kernels_for(points).corners(points, stride, cells, weights)
    return cells, weights


@operator_on_cells(
    "derive_cells",
    "(Tensor cells, SymInt[] grid, int[] window, int kind) -> Tensor",
)
def derive_cells(cells: Tensor, grid: Sequence[int], window: Sequence[int], kind: int) -> Tensor:
    """The sorted floor, expanded or generated cells."""
    source = coordinates_of(cells, grid)
    made = source.native.derive(kind, window)
    return Coordinates(source.device, made, grid_after(grid, window)).as_cells(cells)


@derive_cells.register_fake
def _(cells: Tensor, grid: Sequence[int], window: Sequence[int], kind: int) -> Tensor:
    return cells.new_empty(new_row_count(), len(grid))


@operator_on_cells(
    "find_rows",
    "(Tensor cells, SymInt[] grid, Tensor queries) -> Tensor",
)
def find_rows(cells: Tensor, grid: Sequence[int], queries: Tensor) -> Tensor:
    """The row of each query among `cells`, or -1."""
    return coordinates_of(cells, grid).find(queries)


@find_rows.register_fake
def _(cells: Tensor, grid: Sequence[int], queries: Tensor) -> Tensor:
    return cells.new_empty(queries.shape[0])
