"""Output shapes, indice pairs as tensors, and the operators on those."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from spvox._backend.cells import output_cells
from spvox._backend.codes import STRIDED, SUBMANIFOLD, TRANSPOSED
from spvox.pytorch._on_pairs import (
    implicit_gemm,
    implicit_gemm_backward,
    indice_conv,
    indice_conv_backward,
    indice_maxpool,
    indice_maxpool_backward,
)
from spvox.pytorch.core import ConvAlgo, IndiceData, SparseConvTensor, _Checked, expand_nd

__all__ = [
    "ConvAlgo",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "get_indice_pairs_implicit_gemm",
    "implicit_gemm",
    "implicit_gemm_backward",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
]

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
    sizes = ksize, stride, padding, dilation, out_padding
    data = _record(indices, batch_size, spatial_shape, sizes, subm, transpose)
    return data.out_indices, data.indice_pairs, data.indice_pair_num


def get_indice_pairs_implicit_gemm(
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
    is_train: bool = True,
    alloc: object = None,
    timer: object = None,
) -> tuple[Any, ...]:
    """The output's indices, the number of pairs of each tap, `pair_fwd` and `pair_bwd`. Five empty
    lists stand for the masks of spconv's kernels, which `implicit_gemm` does not read."""
    sizes = ksize, stride, padding, dilation, out_padding
    data = _record(indices, batch_size, spatial_shape, sizes, subm, transpose)
    return data.out_indices, data.indice_pair_num, data.pair_fwd, data.pair_bwd, [], [], [], [], []


def _record(
    indices: Tensor,
    batch_size: int,
    shape: _Sizes,
    sizes: Sequence[int | _Sizes],
    subm: bool,
    transpose: bool,
) -> IndiceData:
    """Its output has no grid."""
    source = target = SparseConvTensor(indices, indices, shape, batch_size)._check(
        "get_indice_pairs"
    )
    window = [SUBMANIFOLD if subm else TRANSPOSED if transpose else STRIDED]
    for size in sizes:
        window += expand_nd(len(shape), size)
    if not subm:
        cells = output_cells(source.cells, source.grid, window)
        target = _Checked(cells.clone(), [], cells)
    return IndiceData(source, target, window, None)
