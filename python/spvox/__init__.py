"""Sparse tensors and sparse convolution for the CPU and CUDA. The layers are in `spvox.pytorch`."""

from spvox._c_api import library as _library
from spvox._errors import DeviceMismatch, Error, InvalidArgument, OutOfMemory

__all__ = ["DeviceMismatch", "Error", "InvalidArgument", "OutOfMemory", "cuda_architectures"]
__version__: str = _library.spvox_version().decode()


def cuda_architectures() -> list[str]:
    """Those that this build holds, as CMake names them. A build without CUDA has none."""
    names: str = _library.spvox_cuda_architectures().decode()
    return names.split()
