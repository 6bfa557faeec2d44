"""What holds for the whole process: the shared manager, and what the build can do."""

import enum

import torch

import spvox
from spvox._errors import InvalidArgument
from spvox.minkowski._manager import CoordinateManager
from spvox.minkowski._modes import GPUMemoryAllocatorType


class SparseTensorOperationMode(enum.Enum):
    """Whether tensors that are given no manager each get their own, or all share the global one."""

    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


_mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
_shared: CoordinateManager | None = None


def _require(operation: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InvalidArgument(f"spvox::{operation}: it got {value!r}; give a {kind.__name__}")


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    global _mode
    _require("set_sparse_tensor_operation_mode", operation_mode, SparseTensorOperationMode)
    _mode = operation_mode


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _mode


def global_coordinate_manager() -> CoordinateManager | None:
    return _shared


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    global _shared
    if coordinate_manager is not None:
        _require("set_global_coordinate_manager", coordinate_manager, CoordinateManager)
    _shared = coordinate_manager


def clear_global_coordinate_manager() -> None:
    """The next tensor starts a new one. Memory does not need this: unused cells are freed."""
    set_global_coordinate_manager(None)


def default_manager(D: int) -> CoordinateManager:
    """For a tensor that is given none."""
    if _mode is SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(D)
    manager = _shared or CoordinateManager(D)
    set_global_coordinate_manager(manager)
    return manager


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """It has no effect: all memory comes from PyTorch."""
    _require("set_gpu_allocator", backend, GPUMemoryAllocatorType)


def is_cuda_available() -> bool:
    """Whether spvox was built with CUDA, and PyTorch finds a GPU."""
    return bool(spvox.cuda_architectures()) and torch.cuda.is_available()


def cuda_version() -> int:
    """That of PyTorch's CUDA, as 12040 for 12.4, or -1 without one."""
    if torch.version.cuda is None:
        return -1
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    return 1000 * major + 10 * minor


def get_gpu_memory_info() -> tuple[int, int]:
    """The free and all bytes of the current GPU, or zeros without one."""
    return torch.cuda.mem_get_info() if is_cuda_available() else (0, 0)
