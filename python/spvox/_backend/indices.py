"""The way from a caller's indices, which may change at any time, to cells."""

import weakref
from collections.abc import MutableMapping, Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from spvox._backend.cells import build_coordinates, cached
from spvox._backend.device import Device, device_of
from spvox._backend.operators import are_plain, is_eager, operator_on_cells
from spvox._errors import InvalidArgument

_INT32 = torch.iinfo(torch.int32)


def as_int32(indices: Tensor) -> Tensor:
    """A copy, in which a huge index cannot wrap round into the grid."""
    if indices.dtype == torch.int64:
        indices = indices.clamp(_INT32.min, _INT32.max)
    return indices.to(torch.int32, memory_format=torch.contiguous_format, copy=True)


def changes_of(indices: Tensor) -> int:
    """Their changes in place, or -1 where PyTorch does not count them."""
    return -1 if indices.is_inference() else indices._version


def counted(indices: Tensor) -> Tensor:
    """`indices`, or if they are on a GPU and PyTorch does not count their changes, a tensor on the
    same memory whose changes it does count."""
    if not is_eager() or indices.is_cpu or not indices.is_inference() or not are_plain([indices]):
        return indices
    with torch.inference_mode(False):
        place = indices.storage_offset(), indices.shape, indices.stride()
        return indices.new_empty(0).set_(indices.untyped_storage(), *place)


def _identity(indices: Tensor) -> tuple[object, ...]:
    place = weakref.ref(indices.untyped_storage()), indices.data_ptr(), indices.stride()
    return *place, changes_of(indices), Device.surprises


@operator_on_cells(
    "check_indices",
    "(Tensor indices, SymInt[] grid, Tensor? earlier, bool? unchanged) -> Tensor",
)
def _check_indices(
    indices: Tensor, grid: Sequence[int], earlier: Tensor | None, unchanged: bool | None
) -> Tensor:
    """`indices` as cells. If they equal the `earlier` cells, they share their pairs. A GPU does not
    wait to compare them if they are `unchanged`; with None, their count of changes says so."""
    if not 2 <= len(grid) <= 5 or not 1 <= min(grid) <= max(grid) <= _INT32.max:
        raise InvalidArgument(
            "spvox::SparseConvTensor: batch_size and the 1 to 4 values of spatial_shape must each "
            f"be 1 to 2^31 - 1, got {grid[0]} and {grid[1:]}"
        )
    device, found = device_of(indices), None
    device.require_no_capture()
    narrow = indices if indices.dtype == torch.int32 else None
    if earlier is not None and (earlier.device, earlier.shape) == (indices.device, indices.shape):
        found = cached(earlier, grid)
        if found and unchanged is None:
            unchanged = found.checked == _identity(indices)
        if found and (unchanged or indices.is_cpu):
            found = found if device.native.seem_equal(indices, earlier) else None
        elif found:
            narrow = as_int32(indices) if narrow is None else narrow
            found = found if torch.equal(narrow, earlier) else None
            device.report_changes()
    found = found or build_coordinates(as_int32(indices) if narrow is None else narrow, grid)
    if not indices.is_cpu:
        found.checked = _identity(indices)
    return found.as_cells(indices)


@_check_indices.register_fake
def _(indices: Tensor, *others: object) -> Tensor:
    return indices.new_empty(indices.shape, dtype=torch.int32)


_copies: MutableMapping[Tensor, tuple[weakref.ref[Tensor], int]] = WeakIdKeyDictionary()
"""For traced cells, the indices that equal them, and the changes that those have had."""


def _paired(indices: Tensor, cells: Tensor) -> None:
    _copies[cells] = weakref.ref(indices), changes_of(indices)


# Compiled code counts no changes. These two run where its graph is made, which does count them.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def traced_check(indices: Tensor, grid: Sequence[int], earlier: Tensor | None) -> Tensor:
    """`check_indices`, under the compiler."""
    unchanged = None
    if earlier is not None and (known := _copies.get(earlier)):
        unchanged = known[0]() is indices and known[1] == changes_of(indices)
    cells: Tensor = _check_indices.registered(indices, grid, earlier, unchanged)
    _paired(indices, cells)
    return cells


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def traced_copy(cells: Tensor) -> Tensor:
    """Indices that the caller may change."""
    indices = cells.clone()
    _paired(indices, cells)
    return indices


def check_indices(indices: Tensor, grid: Sequence[int], earlier: Tensor | None) -> Tensor:
    """`indices` as cells, which share the pairs of the `earlier` ones if they are equal."""
    compiled = torch.compiler.is_compiling()
    cells: Tensor = (
        traced_check(indices, grid, earlier)
        if compiled
        else _check_indices(indices, grid, earlier, None)
    )
    return cells
