"""Output shapes, and indice pairs as a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spvox._backend.cells import may_repeat, neighbors, output_cells
from spvox._backend.codes import STRIDED, SUBMANIFOLD, TRANSPOSED
from spvox.pytorch.core import ConvAlgo, SparseConvTensor, expand_nd

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size", "get_indice_pairs"]

_Sizes = Sequence[int]


def get_conv_output_size(
    input_size: _Sizes, kernel_size: _Sizes, stride: _Sizes, padding: _Sizes, dilation: _Sizes
) -> list[int]:
    return [
        (extent + 2 * padding[i] - dilation[i] * (kernel_size[i] - 1) - 1) // stride[i] + 1
        for i, extent in enumerate(input_size)
    ]


def get_deconv_output_size(
    input_size: _Sizes,
    kernel_size: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    output_padding: _Sizes,
) -> list[int]:
    spans = [dilation[i] * (extent - 1) + 1 for i, extent in enumerate(kernel_size)]
    return [
        (extent - 1) * stride[i] - 2 * padding[i] + spans[i] + output_padding[i]
        for i, extent in enumerate(input_size)
    ]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: _Sizes,
    algo: ConvAlgo | None,
    ksize: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    out_padding: _Sizes,
    subm: bool = False,
    transpose: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output's indices, the pairs, and how many of them each tap has.

    The pairs are `[2, taps, len(indices)]`: input rows and then output rows, padded with -1. Where
    rows share a cell, a submanifold tap can have more pairs than that, and the tensor has room.
    """
    x = SparseConvTensor(indices, indices, spatial_shape, batch_size)._check("get_indice_pairs")
    window = [SUBMANIFOLD if subm else TRANSPOSED if transpose else STRIDED]
    for sizes in (ksize, stride, padding, dilation, out_padding):
        window += expand_nd(len(spatial_shape), sizes)
    outputs = indices if subm else output_cells(x.cells, x.grid, window).clone()
    table = neighbors(x.cells, None, x.grid, window, len(outputs)).T
    taps, rows = (table >= 0).nonzero(as_tuple=True)
    inputs = table[taps, rows].long()
    if may_repeat(x.cells, x.grid):
        pair, inputs = _rows_in_cells(x.first_rows(indices), inputs)
        taps, rows = taps[pair], rows[pair]
        if subm:
            kept = (taps != len(table) // 2) | (inputs == rows)
            taps, rows, inputs = taps[kept], rows[kept], inputs[kept]
    counts = taps.bincount(minlength=len(table))
    pairs = table.new_full((2, len(table), max(len(indices), int(counts.max()))), -1)
    pairs[:, taps, _numbered_within(counts)] = torch.stack([inputs, rows]).int()
    return outputs, pairs, counts.int()


def _numbered_within(counts: Tensor) -> Tensor:
    """0, 1, ... for each group of that many."""
    starts = (counts.cumsum(0) - counts).repeat_interleave(counts)
    return torch.arange(len(starts), device=counts.device) - starts


def _rows_in_cells(first: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """All rows whose `first` row is among `wanted`, each after its position there."""
    sizes = first.bincount(minlength=len(first))
    positions = torch.repeat_interleave(sizes[wanted])
    starts = (sizes.cumsum(0) - sizes)[wanted][positions]
    return positions, first.argsort(stable=True)[starts + _numbered_within(sizes[wanted])]
