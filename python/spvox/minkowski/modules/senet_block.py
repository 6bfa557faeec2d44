"""Residual blocks with squeeze and excitation, under MinkowskiEngine's arguments and keys."""

from torch import nn

from spvox.minkowski._row_layers import MinkowskiLinear, MinkowskiReLU, MinkowskiSigmoid
from spvox.minkowski._sample_layers import MinkowskiBroadcastMultiplication, MinkowskiGlobalPooling
from spvox.minkowski._tensors import SparseTensor
from spvox.minkowski.modules.resnet_block import BasicBlock, Bottleneck


class SELayer(nn.Module):
    """Scales each channel by a gate that it computes from the mean of the sample."""

    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        narrow = channel // reduction
        squeeze, excite = MinkowskiLinear(channel, narrow), MinkowskiLinear(narrow, channel)
        self.fc = nn.Sequential(squeeze, MinkowskiReLU(), excite, MinkowskiSigmoid())
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.broadcast_mul(x, self.fc(self.pooling(x)))
        return gated


class SEBasicBlock(BasicBlock):
    """A `BasicBlock` whose branch ends in an `SELayer`."""

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction)

    def _branch(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.se(super()._branch(x))
        return gated


class SEBottleneck(Bottleneck):
    """A `Bottleneck` whose branch ends in an `SELayer`."""

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction)

    def _branch(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.se(super()._branch(x))
        return gated
