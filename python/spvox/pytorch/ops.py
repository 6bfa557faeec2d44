"""Output shapes, and indice pairs as a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spvox._c_api import STRIDED, SUBMANIFOLD, TRANSPOSED
from spvox.pytorch._cells import neighbors, output_cells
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

    The pairs are `[2, taps, len(indices)]`: input rows and then output rows, padded with -1.
    """
    x = SparseConvTensor(indices, indices, spatial_shape, batch_size)._check("get_indice_pairs")
    window = [SUBMANIFOLD if subm else TRANSPOSED if transpose else STRIDED]
    for sizes in (ksize, stride, padding, dilation, out_padding):
        window += expand_nd(len(spatial_shape), sizes)
    outputs = indices if subm else output_cells(x.cells, x.grid, window).clone()
    table = neighbors(x.cells, None, x.grid, window, len(outputs)).T
    present = table >= 0
    taps, rows = present.nonzero(as_tuple=True)
    pairs = table.new_full((2, len(table), len(indices)), -1)
    places = present.cumsum(1)[taps, rows] - 1
    pairs[:, taps, places] = torch.stack([table[taps, rows], rows.int()])
    return outputs, pairs, present.sum(1).int()
