"""The layers."""

from collections.abc import Mapping
from typing import Any

from spvox._errors import InvalidArgument
from spvox.torchsparse import _nn_utils as utils
from spvox.torchsparse._convolution import Convolution
from spvox.torchsparse._rows import (
    BatchNorm,
    GlobalAvgPool,
    GlobalMaxPool,
    GroupNorm,
    InstanceNorm,
    LeakyReLU,
    ReLU,
    SiLU,
    SparseCrop,
)
from spvox.torchsparse._sizes import Size, sizes
from spvox.torchsparse.v2.nn import functional
from spvox.torchsparse.v2.tensor import SparseTensor

__all__ = [
    "BatchNorm",
    "Conv3d",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "InstanceNorm",
    "LeakyReLU",
    "ReLU",
    "SiLU",
    "SparseCrop",
    "functional",
    "utils",
]


class Conv3d(Convolution):
    """`kernel` is `[taps, in_channels, out_channels]`, in the order of `get_kernel_offsets`, or for
    one tap and the stride 1 a matrix. With the stride 1 it keeps its cells. An odd axis of stride 1
    is centred, whatever the `padding`.

    A `transposed` layer returns to the input of the strided one with its sizes, unless it is
    `generative`. `config` replaces the global `conv_config`. `dilation` has no effect, as in 2.1.0.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        bias: bool = False,
        transposed: bool = False,
        generative: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, bias, transposed)
        if generative and not transposed:
            raise InvalidArgument("spvox::Conv3d: a generative layer needs transposed=True")
        given = sizes("Conv3d", "padding", padding, least=0)
        self.padding = tuple(
            size // 2 if size % 2 and step == 1 else pad
            for size, step, pad in zip(self.kernel_size, self.stride, given, strict=True)
        )
        self.generative, self._config = generative, config

    def _is_matrix(self) -> bool:
        return self.kernel_volume == max(self.stride) == 1

    def forward(self, input: SparseTensor) -> SparseTensor:
        geometry = self.kernel_size, self.bias, self.stride, self.padding, self.dilation
        kind = self._config, self.transposed, self.generative
        return functional.conv3d(input, self.kernel, *geometry, *kind, _owner=self)
