"""TorchSparse 1.4.0's interface. Coordinates are x, y, z in the finest cells, then the batch."""

from spvox.torchsparse._paths import submodules
from spvox.torchsparse.v1 import nn as nn
from spvox.torchsparse.v1 import utils as utils
from spvox.torchsparse.v1._version import __version__ as __version__
from spvox.torchsparse.v1.tensor import PointTensor, SparseTensor, cat

__all__ = ["PointTensor", "SparseTensor", "cat"]

_SUBMODULES = submodules(
    __name__,
    functions="activation conv count crop devoxelize downsample hash pooling query voxelize",
    layers="activation bev conv crop norm pooling",
    utilities="collate quantize utils",
)
