"""The functions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from spvox._backend.layers import WeightedLayer
from spvox._backend.signed_cells import bookkeeping
from spvox.torchsparse import _convolution
from spvox.torchsparse._geometry import Clip, Geometry, Taps, coarser, floor_reach, generated, tiles
from spvox.torchsparse._points import (
    corner_weights,
    hashes,
    spcount,
    spdevoxelize,
    sphashquery,
    spvoxelize,
)
from spvox.torchsparse._rows import (
    global_avg_pool,
    global_max_pool,
    leaky_relu,
    relu,
    silu,
    spcrop,
)
from spvox.torchsparse._sites import UNIT, Layout, coords_of, sites_at
from spvox.torchsparse._sizes import Size, make_ntuple, sizes
from spvox.torchsparse._tensor import require_sparse
from spvox.torchsparse.v2 import _config as conv_config
from spvox.torchsparse.v2._config import (
    ConvMode,
    Dataflow,
    get_conv_mode,
    get_downsample_mode,
    get_kmap_mode,
    set_conv_mode,
    set_downsample_mode,
    set_kmap_mode,
)
from spvox.torchsparse.v2.tensor import SparseTensor, get_allow_negative_coordinates

__all__ = [
    "ConvMode",
    "Dataflow",
    "calc_ti_weights",
    "conv3d",
    "conv_config",
    "get_conv_mode",
    "get_downsample_mode",
    "get_kmap_mode",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "set_conv_mode",
    "set_downsample_mode",
    "set_kmap_mode",
    "silu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "spdownsample",
    "sphash",
    "sphashquery",
    "spupsample_generative",
    "spvoxelize",
]


def _geometry(
    operation: str, kernel_size: Size, stride: Size, padding: Size, modes: Sequence[str]
) -> Geometry:
    size, steps = sizes(operation, "kernel_size", kernel_size), sizes(operation, "stride", stride)
    pads, (kmap_mode, downsample_mode) = sizes(operation, "padding", padding, least=0), modes
    taps, reach = Taps.centred(size), Taps(size, pads)
    clip = Clip.SIGNED_GRID if get_allow_negative_coordinates() else Clip.GRID
    if kmap_mode == "hashmap":
        if tiles(size, steps) or downsample_mode == "minkowski":
            reach, clip = floor_reach(steps), Clip.ALL
    elif steps != UNIT:
        taps = reach
    elif math.prod(size) % 2 == 0:
        taps = Taps(size, (0, 0, 0))
    return Geometry(taps, steps, reach, clip, pads)


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Size,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    config: Mapping[str, Any] | None = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
    *,
    _owner: WeightedLayer = _convolution.UNOWNED,
) -> SparseTensor:
    """What `Conv3d` computes. `training` has no effect."""
    require_sparse("Conv3d", input, SparseTensor)
    layer = _geometry("Conv3d", kernel_size, stride, padding, conv_config.modes_in_force(config))
    if transposed and generative and not layer.is_pointwise:
        layer = layer._replace(taps=Taps.centred(layer.taps.size), generative=True)
    return _convolution.apply(_owner, input, weight, bias, layer._replace(transposed=transposed))


@bookkeeping
def spdownsample(
    _coords: Tensor,
    stride: Size = 2,
    kernel_size: Size = 2,
    padding: Size = 0,
    spatial_range: Size | None = None,
    downsample_mode: str = "spconv",
) -> Tensor:
    """The sorted coordinates of a strided layer in the mode "hashmap". Here `spatial_range` is
    that of the output."""
    name, mode = "spdownsample", conv_config.checked_mode("downsample_mode", downsample_mode)
    layer = _geometry(name, kernel_size, stride, padding, ("hashmap", mode))
    after = None if spatial_range is None else make_ntuple(spatial_range, 4)
    return coords_of(coarser(name, sites_at(name, _coords, Layout(True, UNIT)), layer, after), True)


def spupsample_generative(
    _coords: Tensor,
    stride: Size = 2,
    kernel_size: Size = 2,
    padding: Size = 0,
    spatial_range: Size | None = None,
) -> Tensor:
    """The sorted coordinates of a generative layer whose output has that `spatial_range`."""
    name = "spupsample_generative"
    layer = _geometry(name, kernel_size, stride, padding, ("hashmap", "spconv"))
    after = None if spatial_range is None else make_ntuple(spatial_range, 4)
    return generated(name, _coords, layer.taps, layer.stride, after)[1]


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """64 bits for each row, or with `[taps, 3]` offsets, `[taps, rows]` for the moved rows."""
    return hashes(coords, offsets, first_axis=1)


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """`[points, 8]`, as `idx_query` is: the trilinear weights of the corners that are not -1, in
    cells of the size `scale`. `coords` has no batch index. Those of a point add up to 1."""
    return corner_weights(coords, idx_query, scale)
