"""The layers."""

from spvox.torchsparse import _nn_utils as utils
from spvox.torchsparse._convolution import Convolution
from spvox.torchsparse._rows import (
    BatchNorm,
    GlobalAvgPool,
    GlobalMaxPool,
    GroupNorm,
    LeakyReLU,
    ReLU,
    SparseCrop,
)
from spvox.torchsparse._sizes import Size
from spvox.torchsparse.v1.nn import functional
from spvox.torchsparse.v1.nn._bev import ToBEVHeightCompression, ToDenseBEVConvolution
from spvox.torchsparse.v1.tensor import SparseTensor

__all__ = [
    "BatchNorm",
    "Conv3d",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "LeakyReLU",
    "ReLU",
    "SparseCrop",
    "ToBEVHeightCompression",
    "ToDenseBEVConvolution",
    "functional",
    "utils",
]


class Conv3d(Convolution):
    """`kernel` is `[taps, in_channels, out_channels]`, in the order of `get_kernel_offsets`, or for
    one tap a matrix. With the stride 1 it keeps its cells. A `transposed` layer returns to the
    input of the strided one with its sizes. `dilation` has no effect, as in 1.4.0."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        transposed: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, bias, transposed)

    def forward(self, input: SparseTensor) -> SparseTensor:
        options = self.kernel_size, self.bias, self.stride, self.dilation, self.transposed
        return functional.conv3d(input, self.kernel, *options, _owner=self)
