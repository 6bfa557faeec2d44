"""TorchSparse 2.1.0's interface. Coordinates are the batch, then x, y, z divided by the stride."""

from spvox.torchsparse._paths import submodules
from spvox.torchsparse.v2 import backbones as backbones
from spvox.torchsparse.v2 import backend as backend
from spvox.torchsparse.v2 import backends as backends
from spvox.torchsparse.v2 import nn as nn
from spvox.torchsparse.v2 import tensor as tensor
from spvox.torchsparse.v2 import utils as utils
from spvox.torchsparse.v2._version import __version__ as __version__
from spvox.torchsparse.v2.tensor import PointTensor, SparseTensor, cat, generative_add
from spvox.torchsparse.v2.utils import tune

__all__ = ["PointTensor", "SparseTensor", "cat", "generative_add", "tune"]

_SUBMODULES = submodules(
    __name__,
    functions="activation conv count crop devoxelize hash pooling query voxelize",
    layers="activation conv crop norm pooling",
    utilities="collate quantize to_dense tune utils",
) | {
    "nn.functional.conv.conv_config": f"{__name__}._config",
    "nn.functional.conv.conv_mode": f"{__name__}._config",
    "utils.tensor_cache": f"{__name__}._caches",
    **dict.fromkeys(
        [f"backbones.{name}" for name in ("modules", "modules.blocks", "resnet", "unet")],
        f"{__name__}.backbones",
    ),
}
