"""spconv 1's operators on pairs. `filters` are `[*kernel_size, in_channels, out_channels]`."""

from collections.abc import Sequence

from torch import Tensor

from spvox.pytorch import ops
from spvox.pytorch.ops import (
    ConvAlgo,
    get_conv_output_size,
    get_deconv_output_size,
    indice_maxpool,
    indice_maxpool_backward,
)

__all__ = [
    "ConvAlgo",
    "fused_indice_conv",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
]

_Size = int | Sequence[int]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    ksize: _Size = 3,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    out_padding: _Size = 0,
    subm: bool = False,
    transpose: bool = False,
    grid: Tensor | None = None,
    use_hash: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    sizes = ksize, stride, padding, dilation, out_padding
    data = ops._record(indices, batch_size, spatial_shape, sizes, subm, transpose)
    return data.out_indices, data.indice_pairs, data.indice_pair_num


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: object = None,
) -> Tensor:
    pairs = indice_pairs, indice_pair_num, num_activate_out, inverse, subm
    return ops.indice_conv(features, filters.movedim(-1, 0), *pairs)


def fused_indice_conv(
    features: Tensor,
    filters: Tensor,
    bias: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool,
    subm: bool,
) -> Tensor:
    pairs = indice_pairs, indice_pair_num, num_activate_out, inverse, subm
    return ops.indice_conv(features, filters.movedim(-1, 0), *pairs, bias=bias)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: object = None,
) -> tuple[Tensor, Tensor]:
    pairs = indice_pairs, indice_pair_num, inverse, subm
    dx, dw = ops.indice_conv_backward(features, filters.movedim(-1, 0), out_bp, *pairs)
    return dx, dw.movedim(0, -1).contiguous()
