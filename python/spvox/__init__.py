"""Sparse tensors and sparse convolution for the CPU and CUDA. The layers are in `spvox.pytorch`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from spvox._errors import (
    CapacityError,
    DeviceMismatch,
    Error,
    FileError,
    InvalidArgument,
    OutOfMemory,
)

__all__ = [
    "CapacityError",
    "DeviceMismatch",
    "Error",
    "FileError",
    "InvalidArgument",
    "Network",
    "OutOfMemory",
    "cuda_architectures",
    "onnxruntime_library",
]

# The module loads late, after PyTorch or NumPy, which may need a newer C++ runtime than it does.
if TYPE_CHECKING:
    from spvox._network import Network

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name not in ("Network", "__version__"):
            raise AttributeError(f"module 'spvox' has no attribute {name!r}")
        loaded = import_module("spvox._network")
        return loaded.Network if name == "Network" else loaded._native.version


def cuda_architectures() -> list[str]:
    """Those that this build holds, as CMake names them. A build without CUDA has none."""
    names: str = import_module("spvox._network")._native.cuda_architectures
    return names.split()


def onnxruntime_library() -> str:
    """The path of the operators that a file of `export_pipeline` needs. Give it to
    `register_custom_ops_library` of ONNX Runtime's session options."""
    for path in Path(__file__).parent.glob("*spvox_onnxruntime.*"):
        return str(path)
    raise Error(
        "spvox::onnxruntime_library: this build has no operator library, since protozero could "
        "not be found or downloaded; install that, as libprotozero-dev, and then spvox again"
    )
