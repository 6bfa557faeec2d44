"""MinkowskiEngine's enumerations, and the base of its layers."""

import enum

from torch import nn

from spvox._backend.codes import MAX, MEAN, SUM
from spvox._errors import InvalidArgument


class MinkowskiModuleBase(nn.Module):
    """A layer that takes or gives sparse tensors."""


class PoolingMode(enum.IntEnum):
    """The three ways of each global reduction are one here."""

    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


def reduction_of(operation: str, mode: PoolingMode, scope: str) -> int:
    """The library's code for a mode, whose name must start with `scope`."""
    if not isinstance(mode, PoolingMode) or not mode.name.startswith(scope):
        raise InvalidArgument(
            f"spvox::{operation}: the mode is {mode!r}; give a {scope} member of PoolingMode"
        )
    return {"SUM": SUM, "AVG": MEAN, "MAX": MAX}[mode.name.split("_")[1]]


class BroadcastMode(enum.IntEnum):
    """The names have MinkowskiEngine's spelling."""

    ELEMENTWISE_ADDITON = 0
    ELEMENTWISE_MULTIPLICATION = 1


class ConvolutionMode(enum.IntEnum):
    """It has no effect."""

    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2


class MinkowskiAlgorithm(enum.Enum):
    """It has no effect."""

    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class CoordinateMapType(enum.IntEnum):
    """It has no effect: cells are on the device of their coordinates."""

    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(enum.IntEnum):
    """It has no effect: all memory comes from PyTorch."""

    PYTORCH = 0
    CUDA = 1
