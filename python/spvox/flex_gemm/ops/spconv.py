"""FlexGEMM's convolutions. A weight is `[out_channels, *kernel_size, in_channels]`."""

from collections.abc import Sequence

from torch import Tensor

from spvox._backend.cells import output_cells, sizes_of
from spvox._backend.codes import STRIDED, SUBMANIFOLD
from spvox._backend.convolve import convolve
from spvox._backend.device import require_same_device, sum_type
from spvox._backend.indices import as_int32
from spvox._backend.layers import checked_operands, expand_nd
from spvox._backend.rows import take_rows
from spvox._backend.signed_cells import find_rows
from spvox._errors import InvalidArgument
from spvox.flex_gemm.ops._cells import checked_cells
from spvox.pytorch.core import _Checked
from spvox.pytorch.ops import get_conv_output_size

_Size = int | Sequence[int]


class Algorithm:
    """FlexGEMM's kernels. spvox chooses its own."""

    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


def set_algorithm(algorithm: str) -> None:
    """It has no effect."""


def set_hashmap_ratio(ratio: float) -> None:
    """It has no effect."""


def _window(operation: str, kind: int, weight: Tensor, *sizes: _Size) -> list[int]:
    if weight.ndim != 5:
        raise InvalidArgument(
            f"spvox::{operation}: the weight must be [out_channels, *kernel_size, in_channels], "
            f"got the shape {list(weight.shape)}"
        )
    return [kind, *weight.shape[1:4], *(n for size in sizes for n in expand_nd(3, size)), 0, 0, 0]


def _convolve(
    operation: str,
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: _Checked,
    window: list[int],
    rows: int,
) -> Tensor:
    feats, weight = checked_operands(operation, weight.shape[-1], feats, weight, bias)
    bias = None if bias is None else bias.to(sum_type(feats.dtype))
    y: Tensor = convolve(feats, weight, bias, source.cells, None, source.grid, window, 1, rows)
    return y


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: _Checked | None = None,
    dilation: _Size = (1, 1, 1),
) -> tuple[Tensor, _Checked]:
    """The features on the same rows, and a cache that spares later calls on those rows their pairs.
    A cache of other rows is passed over."""
    name = "sparse_submanifold_conv3d"
    source = checked_cells(name, feats, coords, shape, neighbor_cache)
    window = _window(name, SUBMANIFOLD, weight, 1, 0, dilation)
    return _convolve(name, feats, weight, bias, source, window, coords.shape[0]), source


def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: _Checked | None = None,
    out_coords: Tensor | None = None,
    stride: _Size = (1, 1, 1),
    padding: _Size = (0, 0, 0),
    dilation: _Size = (1, 1, 1),
) -> tuple[Tensor, Tensor, _Checked]:
    """The features, their coordinates, and such a cache. Without `out_coords`, the rows are the
    sorted cells whose window holds an input."""
    name = "sparse_conv3d"
    source = checked_cells(name, feats, coords, shape, neighbor_cache)
    window = _window(name, STRIDED, weight, stride, padding, dilation)
    cells = output_cells(source.cells, source.grid, window)
    if out_coords is None:
        y = _convolve(name, feats, weight, bias, source, window, cells.shape[0])
        return y, cells.clone(), source
    require_same_device(name, feats, indices=out_coords, bias=bias)
    grid = [source.grid[0], *get_conv_output_size(source.grid[1:], *sizes_of(window)[:4])]
    y = _convolve(name, feats, weight, None, source, window, cells.shape[0])
    y = take_rows(y, find_rows(cells, grid, as_int32(out_coords)))
    return y if bias is None else y + bias.to(y.dtype), out_coords, source
