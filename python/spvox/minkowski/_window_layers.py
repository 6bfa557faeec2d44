"""Convolution and pooling."""

import math

import torch
from torch import nn

from spvox._backend.cells import Place
from spvox._backend.layers import WeightedLayer, checked_operands, suits_linear
from spvox._backend.pool import pool
from spvox._errors import InvalidArgument
from spvox.minkowski._kernel import KernelGenerator, Size
from spvox.minkowski._keys import BoundKey
from spvox.minkowski._modes import ConvolutionMode, MinkowskiModuleBase, PoolingMode, reduction_of
from spvox.minkowski._route import Target, require_dimension, route
from spvox.minkowski._rows import require_kind
from spvox.minkowski._tensors import SparseTensor, on_cells


class _WindowLayer(MinkowskiModuleBase):
    is_transpose = False

    def __init__(
        self,
        geometry: tuple[Size, Size, Size],
        generator: KernelGenerator | None,
        expand: bool,
        dimension: int | None,
    ) -> None:
        super().__init__()
        self.kernel_generator = generator or KernelGenerator(
            *geometry, expand_coordinates=expand, dimension=dimension, _name=type(self).__name__
        )
        self.dimension = self.kernel_generator.dimension
        self.expand_coordinates = expand or self.kernel_generator.expand_coordinates

    def extra_repr(self) -> str:
        k = self.kernel_generator
        taps = f"{k.region_type.name} of {k.kernel_volume} taps"
        shape = taps if k._offsets else f"kernel_size={k.kernel_size}"
        return f"{shape}, stride={k.kernel_stride}, dilation={k.kernel_dilation}"

    def _require_sparse(self, x: SparseTensor) -> None:
        require_kind(type(self).__name__, x, SparseTensor)
        require_dimension(type(self).__name__, self.kernel_generator, x)

    def _route(
        self, x: SparseTensor, target: Target, pooling: bool = False
    ) -> tuple[BoundKey, Place]:
        name, kernel = type(self).__name__, self.kernel_generator
        return route(name, kernel, x, target, self.is_transpose, self.expand_coordinates, pooling)


class _Convolution(_WindowLayer, WeightedLayer):
    """The kinds are siblings, as in MinkowskiEngine, whose models pick them by `isinstance`."""

    convolution_mode = ConvolutionMode.DEFAULT

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: object = None,
        dimension: int | None = None,
    ) -> None:
        geometry = kernel_size, stride, dilation
        super().__init__(geometry, kernel_generator, expand_coordinates, dimension)
        if min(in_channels, out_channels) < 1:
            raise InvalidArgument(
                f"spvox::{type(self).__name__}: in_channels and out_channels must be at least 1, "
                f"got {in_channels} and {out_channels}"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel = nn.Parameter(torch.empty(self._kernel_shape()))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(torch.empty(1, out_channels)) if bias else None
        )
        self.reset_parameters()

    @property
    def use_mm(self) -> bool:
        kernel = self.kernel_generator
        return kernel._offsets is None and kernel.kernel_volume == max(kernel.kernel_stride) == 1

    def _kernel_shape(self) -> list[int]:
        taps = [] if self.use_mm else [self.kernel_generator.kernel_volume]
        return [*taps, self.in_channels, self.out_channels]

    def reset_parameters(self, is_transpose: bool | None = None) -> None:
        transposed = self.is_transpose if is_transpose is None else is_transpose
        channels = self.out_channels if transposed else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_generator.kernel_volume)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"

    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        self._require_sparse(input)
        name, bias = type(self).__name__, None if self.bias is None else self.bias[0]
        x, kernel = checked_operands(name, self.in_channels, input.F, self.kernel, bias)
        taps = kernel.view(self.kernel_generator.kernel_volume, -1, self.out_channels)
        groups = self.in_channels // taps.shape[1]
        if self.use_mm and coordinates is None and groups == 1 and suits_linear(x, kernel):
            return input._with(self._multiply(x, taps[0].T, bias))
        key, place = self._route(input, coordinates)
        weight, rows = self.kernel_generator._by_outputs(taps).contiguous(), len(key.cells.cells)
        return on_cells(input, key, self._multiply(x, weight, bias, place, groups, rows))


class MinkowskiConvolution(_Convolution):
    """`kernel` is `[taps, in_channels, out_channels]`, with the first axis of the taps fastest, or
    for one tap and stride 1 a matrix. `bias` is `[1, out_channels]`.

    The output lies on the floor cells of the input, or on `coordinates` if those are given.
    `convolution_mode` has no effect.
    """


class MinkowskiConvolutionTranspose(_Convolution):
    """Without a target, it lands on the finer cells that its input came from, or makes them."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(_Convolution):
    """Without a target, it makes every cell that its kernel reaches."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: object = None,
        dimension: int | None = None,
    ) -> None:
        leading = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*leading, expand_coordinates=True, dimension=dimension)


class MinkowskiChannelwiseConvolution(_Convolution):
    """`kernel` is `[taps, channels]`."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        leading = in_channels, in_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*leading, dimension=dimension)

    def _kernel_shape(self) -> list[int]:
        return [self.kernel_generator.kernel_volume, self.in_channels]


class _Pooling(_WindowLayer):
    """Over the rows that a window holds, or zeros if it holds none."""

    pooling_mode = PoolingMode.LOCAL_SUM_POOLING

    def __init__(
        self,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__((kernel_size, stride, dilation), kernel_generator, False, dimension)

    @property
    def _reduction(self) -> int:
        return reduction_of(type(self).__name__, self.pooling_mode, "LOCAL")

    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        self._require_sparse(input)
        key, place = self._route(input, coordinates, pooling=True)
        return on_cells(input, key, pool(input.F, *place, self._reduction, len(key.cells.cells)))


class MinkowskiSumPooling(_Pooling):
    """The sum of each window."""


class MinkowskiAvgPooling(_Pooling):
    """The mean of the rows that each window holds."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(_Pooling):
    """The maximum of each window."""

    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(_Pooling):
    """Each fine cell gets the sum of the coarse cells whose window holds it."""

    is_transpose = True

    def __init__(
        self,
        kernel_size: Size,
        stride: Size,
        dilation: Size = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        geometry = kernel_size, stride, dilation
        _WindowLayer.__init__(self, geometry, kernel_generator, expand_coordinates, dimension)
