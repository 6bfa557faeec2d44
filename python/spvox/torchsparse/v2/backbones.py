"""TorchSparse's two ready-made networks and their blocks, with its state-dict keys."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from spvox.torchsparse._sizes import Size, make_ntuple
from spvox.torchsparse.v2.nn import BatchNorm, Conv3d, ReLU
from spvox.torchsparse.v2.tensor import SparseTensor, cat

__all__ = [
    "SparseConvBlock",
    "SparseConvTransposeBlock",
    "SparseResBlock",
    "SparseResNet",
    "SparseResNet21D",
    "SparseResUNet",
    "SparseResUNet42",
]


class _Block(nn.Sequential):
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        dilation: int = 1,
    ) -> None:
        leading = in_channels, out_channels, kernel_size, stride
        layer = Conv3d(*leading, dilation=dilation, transposed=self._is_transposed)
        super().__init__(layer, BatchNorm(out_channels), ReLU(inplace=True))


class SparseConvBlock(_Block):
    """A convolution, a batch norm and a ReLU."""


class SparseConvTransposeBlock(_Block):
    """A transposed convolution, a batch norm and a ReLU."""

    _is_transposed = True


class SparseResBlock(nn.Module):
    """Two convolutions beside a shortcut, which has one tap if the channels or the cells change."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        first = _Block(in_channels, out_channels, kernel_size, stride, dilation)
        *second, relu = _Block(out_channels, out_channels, kernel_size, 1, dilation)
        self.main = nn.Sequential(*first, *second)
        self.shortcut: nn.Module = nn.Identity()
        if in_channels != out_channels or max(make_ntuple(stride, 3)) > 1:
            *projection, _ = _Block(in_channels, out_channels, 1, stride)
            self.shortcut = nn.Sequential(*projection)
        self.relu = relu

    def forward(self, x: SparseTensor) -> SparseTensor:
        y: SparseTensor = self.relu(self.main(x) + self.shortcut(x))
        return y


class SparseResNet(nn.ModuleList):
    """Gives the output of each stage. One of `blocks` is a stage's number of blocks, channels,
    kernel size and stride; its first block is plain, and the others are residual."""

    def __init__(
        self,
        blocks: Sequence[tuple[int, int, Size, Size]],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.blocks, self.in_channels, self.width_multiplier = blocks, in_channels, width_multiplier
        widths = [in_channels, *[int(stage[1] * width_multiplier) for stage in blocks]]
        for (count, _, size, stride), before, width in zip(
            blocks, widths, widths[1:], strict=False
        ):
            stage = nn.Sequential(SparseConvBlock(before, width, size, stride))
            self.append(stage.extend(SparseResBlock(width, width, size) for _ in range(count - 1)))

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        return [x := stage(x) for stage in self]


class SparseResNet21D(SparseResNet):
    """Four stages of 16 to 128 channels, and a layer that halves y."""

    def __init__(self, *, in_channels: int = 4, width_multiplier: float = 1.0) -> None:
        stages: list[tuple[int, int, Size, Size]]
        stages = [(3, 16 << level, 3, 2 if level else 1) for level in range(4)]
        stages.append((1, 128, (1, 3, 1), (1, 2, 1)))
        super().__init__(stages, in_channels=in_channels, width_multiplier=width_multiplier)


class SparseResUNet(nn.Module):
    """Gives the output of the stem, of each encoder and of each decoder, in the order they run."""

    def __init__(
        self,
        stem_channels: int,
        encoder_channels: Sequence[int],
        decoder_channels: Sequence[int],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.in_channels, self.width_multiplier = in_channels, width_multiplier
        self.stem_channels = stem_channels
        self.encoder_channels, self.decoder_channels = encoder_channels, decoder_channels
        down = [int(n * width_multiplier) for n in (stem_channels, *encoder_channels)]
        up = [down[-1], *[int(n * width_multiplier) for n in decoder_channels]]

        def residual(before: int, width: int) -> list[nn.Module]:
            return [SparseResBlock(before, width, 3), SparseResBlock(width, width, 3)]

        self.stem = nn.Sequential(*_Block(in_channels, down[0], 3), *_Block(down[0], down[0], 3))
        self.encoders = nn.ModuleList(
            nn.Sequential(SparseConvBlock(before, before, 2, 2), *residual(before, width))
            for before, width in pairwise(down)
        )
        self.decoders = nn.ModuleList(
            nn.ModuleDict(
                {
                    "upsample": SparseConvTransposeBlock(before, width, 2, 2),
                    "fuse": nn.Sequential(*residual(width + skipped, width)),
                }
            )
            for (before, width), skipped in zip(pairwise(up), down[-2::-1], strict=True)
        )

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        levels = [x := self.stem(x), *[x := encoder(x) for encoder in self.encoders]]
        for decoder, skipped in zip(self.decoders, levels[-2::-1], strict=True):
            upsample, fuse = decoder.children()
            levels.append(fuse(cat([upsample(levels[-1]), skipped])))
        return levels


class SparseResUNet42(SparseResUNet):
    """Four levels of 32 to 256 channels."""

    def __init__(self, *, in_channels: int = 4, width_multiplier: float = 1.0) -> None:
        widths = 32, [32, 64, 128, 256], [256, 128, 96, 96]
        super().__init__(*widths, in_channels=in_channels, width_multiplier=width_multiplier)
