"""The convolution of both versions, once its geometry is known."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spvox._backend.layers import Place, WeightedLayer, checked_operands
from spvox._backend.signed_cells import bookkeeping
from spvox._errors import InvalidArgument
from spvox.torchsparse._geometry import Geometry, Taps, coarser, generated
from spvox.torchsparse._sites import UNIT, Layout, Sites, coords_of, sites_at
from spvox.torchsparse._sizes import Axes, Size, sizes
from spvox.torchsparse._tensor import Kind, SparseBase

_NAME = "Conv3d"


class Descent(NamedTuple):
    """What a strided layer leaves in `kmaps`, for the transposed one that undoes it."""

    layer: Geometry
    coords: Tensor
    spatial_range: Axes | None


class _Route(NamedTuple):
    source: Sites
    target: Sites
    place: Place


def descent_to(x: SparseBase, layer: Geometry) -> tuple[Descent, Axes]:
    """The last strided layer that the transposed `layer` undoes, and its input's stride."""
    stride = tuple(map(int.__floordiv__, x.stride, layer.stride))
    found = x._kmaps.get((stride, layer.taps.size, layer.stride))
    if not isinstance(found, Descent):
        raise InvalidArgument(
            f"spvox::{_NAME}: a transposed layer undoes one of the kernel_size {layer.taps.size} "
            f"and the stride {layer.stride}, but no such layer led to the tensor stride "
            f"{x.stride}; run that first, and hand its maps on to the tensors that you build"
        )
    return found, stride


@bookkeeping
def descended(x: Kind, layer: Geometry) -> Kind:
    """The output of a strided layer, but for its features."""
    spatial_range = layer.range_after(x.spatial_range)
    target = coarser(_NAME, sites_at(_NAME, x.coords, x._layout()), layer, spatial_range)
    x._kmaps[tuple(x.stride), layer.taps.size, layer.stride] = Descent(
        layer, x.coords, x.spatial_range
    )
    stride = tuple(map(int.__mul__, x.stride, layer.stride))
    return x._on(x.feats, coords_of(target, x._is_divided), stride, spatial_range)


@bookkeeping
def _landing(x: Kind, layer: Geometry) -> tuple[Kind, _Route]:
    """The output but for its features, and the way there."""
    taps, stride, spatial_range = layer.taps, layer.stride, layer.range_after(x.spatial_range)
    if layer.generative:
        source, coords = generated(_NAME, x.coords, taps, stride, spatial_range)
        y = x._on(x.feats, coords, tuple(map(int.__floordiv__, x.stride, stride)), spatial_range)
        return y, _route(source, sites_at(_NAME, coords, Layout(True, UNIT)), taps, UNIT, False)
    if stride == UNIT:
        own = x._sites(_NAME)
        kept = x.spatial_range if layer.transposed else spatial_range
        y = x._on(x.feats, x.coords, x.stride, kept)
        return y, _route(own, own, taps, stride, layer.transposed)
    if layer.transposed:
        down, finer = descent_to(x, layer)
        taps, fine = down.layer.taps, x._on(x.feats, down.coords, finer, down.spatial_range)
        y, coarse = fine, x
    else:
        fine = x
        y = coarse = descended(x, layer)
    layout = fine._layout()
    wider = layout._replace(unit=tuple(map(int.__mul__, layout.unit, stride)))
    ends = [sites_at(_NAME, fine.coords, layout), sites_at(_NAME, coarse.coords, wider)]
    source, target = ends[::-1] if layer.transposed else ends
    return y, _route(source, target, taps, stride, layer.transposed)


def _route(source: Sites, target: Sites, taps: Taps, stride: Axes, transposed: bool) -> _Route:
    """Where the engine has no window with these offsets, the finer cells move instead."""
    window, shift = taps.window(stride, transposed)
    read = source if transposed else source.shifted(_NAME, shift)
    written = target.shifted(_NAME, shift) if transposed else target
    grid = source.grid(target.batch_size)
    return _Route(source, target, (read.cells, written.cells, grid, window))


def apply(
    owner: WeightedLayer, x: Kind, kernel: Tensor, bias: Tensor | None, layer: Geometry
) -> Kind:
    """`kernel` is `[taps, in, out]`, or a matrix for one tap. Of the rows that share a cell, only
    the first is read, and all get the cell's result."""
    taps = math.prod(layer.taps.size)
    if kernel.ndim not in (2, 3) or kernel.shape[:-2].numel() != taps:
        raise InvalidArgument(
            f"spvox::{_NAME}: the kernel_size {layer.taps.size} needs a weight of [{taps}, "
            f"in_channels, out_channels], got the shape {list(kernel.shape)}"
        )
    if bias is not None and bias.numel() != kernel.shape[-1]:
        raise InvalidArgument(
            f"spvox::{_NAME}: the bias needs {kernel.shape[-1]} values, got {bias.numel()}"
        )
    feats, bias = x.feats, None if bias is None else bias.flatten()
    if kernel.dtype == torch.float16 and feats.dtype == torch.float32:
        feats = feats.half()
    feats, kernel = checked_operands(_NAME, kernel.shape[-2], feats, kernel, bias)
    if layer.is_pointwise:
        y = x._with(owner._multiply(feats, kernel.reshape(kernel.shape[-2:]).T, bias))
    else:
        x._require_rows(_NAME)
        y, (source, target, place) = _landing(x, layer)
        weight, rows = layer.taps.by_outputs(kernel).contiguous(), len(target.cells)
        y.feats = target.on_rows(
            owner._multiply(source.on_cells(feats), weight, bias, place, 1, rows)
        )
    y._enter_in_cmaps(replacing=layer.generative)
    return y


UNOWNED = WeightedLayer()
"""Stands in for the layer in a call of `conv3d`."""


class Convolution(WeightedLayer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size,
        dilation: Size,
        bias: bool,
        transposed: bool,
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels) < 1:
            raise InvalidArgument(
                f"spvox::{_NAME}: in_channels and out_channels must be at least 1, "
                f"got {in_channels} and {out_channels}"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = sizes(_NAME, "kernel_size", kernel_size)
        self.stride = sizes(_NAME, "stride", stride)
        self.dilation, self.transposed = dilation, transposed
        self.kernel_volume = math.prod(self.kernel_size)
        taps = [] if self._is_matrix() else [self.kernel_volume]
        self.kernel = nn.Parameter(torch.empty(*taps, in_channels, out_channels))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def _is_matrix(self) -> bool:
        return self.kernel_volume == 1

    def reset_parameters(self) -> None:
        channels = self.out_channels if self.transposed else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_volume)
        for parameter in self.kernel, self.bias:
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}, transposed={self.transposed}"
        )
