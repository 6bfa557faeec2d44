"""Functions that have no parameters."""

from typing import Any

import torch
from torch import Tensor

from spvox._backend import corner_pool as _corner_pool
from spvox._backend.cells import cell_keys, first_positions, require_rows
from spvox._backend.codes import SIDES
from spvox._backend.device import require_same_device, require_tensor
from spvox._backend.rows import sum_rows
from spvox._errors import InvalidArgument
from spvox.pytorch import _on_pairs
from spvox.pytorch._fx import leaf
from spvox.pytorch._on_pairs import (
    indice_avgpool_implicit_gemm,
    indice_maxpool,
    indice_maxpool_implicit_gemm,
)
from spvox.pytorch.core import SparseConvTensor

__all__ = [
    "corner_pool",
    "implicit_gemm",
    "indice_avgpool_implicit_gemm",
    "indice_conv",
    "indice_inverse_conv",
    "indice_maxpool",
    "indice_maxpool_implicit_gemm",
    "indice_subm_conv",
    "sparse_add",
    "sparse_add_hash_based",
]


@leaf
def corner_pool(input: Tensor, side: str) -> Tensor:
    """The running maximum of `[batch, channels, height, width]` towards one side.

    "top" scans up from the last row, "bottom" down from the first, "left" from the last column and
    "right" from the first. A cell's gradient goes to the earliest of its maxima in that order.
    """
    require_tensor("corner_pool", "the input", input)
    if side not in SIDES:
        raise InvalidArgument(f"spvox::corner_pool: side must be one of {SIDES}, got {side!r}")
    pooled: Tensor = _corner_pool.corner_pool(input, SIDES.index(side))
    return pooled


@leaf
def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on the union of their cells, in sorted rows.

    If one of them has a row for each of those cells, the sum has its rows and its `indice_dict`.
    """
    return _add_on_union(*tens)


def _add_on_union(*tens: SparseConvTensor) -> SparseConvTensor:
    """The exporter takes this function for one node."""
    layouts = [(x._grid(), x.features.shape[1:]) for x in tens]
    if not tens or any(layout != layouts[0] for layout in layouts):
        raise InvalidArgument(
            "spvox::sparse_add: give it tensors of one batch_size, spatial_shape and number of "
            f"channels, got {[[*grid, *channels] for grid, channels in layouts]}"
        )
    for x in tens:
        require_same_device("sparse_add", tens[0].features, addend=x.features)
        require_rows(x.features, len(x.indices))
    grid = layouts[0][0]
    cells = torch.cat([x._check("sparse_add").cells for x in tens])
    keys, rows = torch.unique(cell_keys(cells, grid), return_inverse=True)
    sums = sum_rows(torch.cat([x.features for x in tens]), rows, len(keys))
    for x, own in zip(tens, rows.split([len(x.indices) for x in tens]), strict=True):
        if len(own) == len(keys) == len(own.unique()):
            return x.replace_feature(sums[own])
    return SparseConvTensor(sums, cells[first_positions(rows, len(keys))], grid[1:], grid[0])


sparse_add_hash_based = sparse_add


def indice_conv(*arguments: Any) -> Tensor:  # noqa: ANN401
    """`ops.indice_conv`, with its arguments by position and without `inverse` and `subm`."""
    return _on_pairs.indice_conv(*(*arguments[:5], False, False, *arguments[5:]))


def indice_inverse_conv(*arguments: Any) -> Tensor:  # noqa: ANN401
    """The same, with `inverse`."""
    return _on_pairs.indice_conv(*(*arguments[:5], True, False, *arguments[5:]))


def indice_subm_conv(*arguments: Any) -> Tensor:  # noqa: ANN401
    """The same, with `subm`."""
    return _on_pairs.indice_conv(*(*arguments[:5], False, True, *arguments[5:]))


def implicit_gemm(features: Tensor, filters: Tensor, pair_fwd: Tensor, *rest: Any) -> Tensor:  # noqa: ANN401
    """The output of `ops.implicit_gemm`. After `pair_fwd` come `pair_bwd`, the four lists of masks,
    and that function's arguments from `num_activate_out` on."""
    return _on_pairs.implicit_gemm(features, filters, pair_fwd, None, None, *rest[5:])[0]
