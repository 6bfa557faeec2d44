"""The functions."""

from torch import Tensor

from spvox._backend.layers import WeightedLayer
from spvox._backend.signed_cells import bookkeeping
from spvox.torchsparse import _convolution
from spvox.torchsparse._geometry import Clip, Geometry, Taps, coarser, floor_reach, tiles
from spvox.torchsparse._points import (
    corner_weights,
    hashes,
    spcount,
    spdevoxelize,
    sphashquery,
    spvoxelize,
)
from spvox.torchsparse._rows import global_avg_pool, global_max_pool, leaky_relu, relu, spcrop
from spvox.torchsparse._sites import Layout, coords_of, sites_at
from spvox.torchsparse._sizes import Size, sizes
from spvox.torchsparse._tensor import require_sparse
from spvox.torchsparse.v1.tensor import SparseTensor

__all__ = [
    "calc_ti_weights",
    "conv3d",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "spdownsample",
    "sphash",
    "sphashquery",
    "spvoxelize",
]


def _geometry(operation: str, kernel_size: Size, stride: Size, transposed: bool) -> Geometry:
    taps = Taps.centred(sizes(operation, "kernel_size", kernel_size))
    steps = sizes(operation, "stride", stride)
    if tiles(taps.size, steps):
        return Geometry(taps, steps, floor_reach(steps), transposed=transposed)
    clip = Clip.FROM_LEAST if any(taps.below) else Clip.ALL
    return Geometry(taps, steps, taps.mirrored(), clip, transposed=transposed)


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Size,
    bias: Tensor | None = None,
    stride: Size = 1,
    dilation: Size = 1,
    transposed: bool = False,
    *,
    _owner: WeightedLayer = _convolution.UNOWNED,
) -> SparseTensor:
    """What `Conv3d` computes."""
    require_sparse("Conv3d", input, SparseTensor)
    layer = _geometry("Conv3d", kernel_size, stride, transposed)
    return _convolution.apply(_owner, input, weight, bias, layer)


@bookkeeping
def spdownsample(
    coords: Tensor, stride: Size = 2, kernel_size: Size = 2, tensor_stride: Size = 1
) -> Tensor:
    """The coordinates that such a layer gives, sorted by batch index, x, y and z."""
    name = "spdownsample"
    source = sites_at(name, coords, Layout(False, sizes(name, "tensor_stride", tensor_stride)))
    return coords_of(
        coarser(name, source, _geometry(name, kernel_size, stride, False), None), False
    )


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """60 bits for each row, or with `[taps, 3]` offsets, `[taps, rows]` for the moved rows."""
    whole = hashes(coords, offsets, first_axis=0)
    low, high = whole.new_full((), 2**60), whole.new_full((), 2**4)
    return (whole % low) ^ (whole // low % high)


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """`[8, points]`, as `idx_query` is: the trilinear weights of the corners that are not -1, in
    cells of the size `scale`. Those of a point add up to 1."""
    return corner_weights(coords, idx_query.T, scale).T.contiguous()
