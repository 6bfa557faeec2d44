"""The way from the library to PyTorch's allocator, which does not lead through Python."""

import ctypes
import sys

import torch

# PyTorch keeps these functions of its C interface stable, since compiled models call them.
_library = ctypes.CDLL("torch_cpu" if sys.platform == "win32" else torch._C.__file__)
FUNCTIONS = [
    ctypes.cast(_library[f"aoti_torch_{name}"], ctypes.c_void_p).value or 0
    for name in ("empty_strided", "get_data_ptr", "delete_tensor_object", "dtype_uint8")
]
"""Their addresses."""


def type_number(where: torch.device) -> int:
    """That of the device's type in those functions."""
    renamed = where.type == torch._C._get_privateuse1_backend_name()
    return int(_library[f"aoti_torch_device_type_{'privateuse1' if renamed else where.type}"]())
