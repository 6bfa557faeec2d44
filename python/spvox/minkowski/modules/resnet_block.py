"""Residual blocks, with MinkowskiEngine's arguments and keys."""

from typing import ClassVar

from torch import nn

from spvox.minkowski._row_layers import MinkowskiBatchNorm, MinkowskiReLU
from spvox.minkowski._tensors import SparseTensor
from spvox.minkowski._window_layers import MinkowskiConvolution


class _Residual(nn.Module):
    """A convolution and a norm for each kernel size. The first of size 3 has the stride."""

    expansion: ClassVar[int]
    _kernel_sizes: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        kernels = self._kernel_sizes
        widths = [inplanes, *[planes] * (len(kernels) - 1), planes * self.expansion]
        for i, size in enumerate(kernels):
            step = stride if i == kernels.index(3) else 1
            conv = MinkowskiConvolution(
                widths[i], widths[i + 1], size, step, dilation, dimension=dimension
            )
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def _branch(self, x: SparseTensor) -> SparseTensor:
        y = x
        for i in range(1, len(self._kernel_sizes) + 1):
            y = getattr(self, f"norm{i}")(getattr(self, f"conv{i}")(y if i == 1 else self.relu(y)))
        return y

    def forward(self, x: SparseTensor) -> SparseTensor:
        y = self._branch(x)
        y += x if self.downsample is None else self.downsample(x)
        result: SparseTensor = self.relu(y)
        return result


class BasicBlock(_Residual):
    """Two convolutions of size 3."""

    expansion, _kernel_sizes = 1, (3, 3)


class Bottleneck(_Residual):
    """Convolutions of sizes 1, 3 and 1, the last to four times `planes`."""

    expansion, _kernel_sizes = 4, (1, 3, 1)
