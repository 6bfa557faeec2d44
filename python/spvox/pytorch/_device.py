"""The library's devices, which work on PyTorch's streams, threads and memory."""

from ctypes import c_void_p
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from spvox import _c_api
from spvox._c_api import Handle, library
from spvox._errors import DeviceMismatch, InvalidArgument
from spvox.pytorch import _cuda

if TYPE_CHECKING:
    from ctypes import _Pointer

_TYPES = {
    torch.int32: _c_api.INT32,
    torch.float64: _c_api.FLOAT64,
    torch.float32: _c_api.FLOAT32,
    torch.float16: _c_api.FLOAT16,
    torch.bfloat16: _c_api.BFLOAT16,
}


class Device:
    """A GPU and one of its streams, or the CPU and a number of threads.

    Its memory is allocated and used on that stream alone, so PyTorch may reuse it once it is freed.
    """

    def __init__(self, where: torch.device, stream_or_threads: int) -> None:
        self.where = where
        self._blocks: dict[int, Tensor] = {}
        # A built-in function runs no signal handler, so freeing cannot swallow a Ctrl-C.
        self._allocator = _c_api.Allocator(
            _c_api.Allocate(self._allocate), _c_api.Deallocate(self._blocks.pop)
        )
        on_cpu = where.type == "cpu"
        self.handle = Handle(
            library.spvox_cpu_create if on_cpu else library.spvox_cuda_create,
            library.spvox_device_destroy,
            *([] if on_cpu else [where.index]),
            stream_or_threads,
            self._allocator,
        )

    def _allocate(self, memory: "_Pointer[c_void_p]", size: int, _user: None) -> None:
        try:
            block = torch.empty(size, dtype=torch.uint8, device=self.where)
            self._blocks[block.data_ptr()] = block
            memory[0] = block.data_ptr()
        except BaseException as error:
            _c_api.allocator_errors.append(error)

    def view(self, tensor: Tensor | None, tf32: bool = False) -> _c_api.Tensor | None:
        """`tensor` as the C interface takes it. One that is not contiguous is copied."""
        if tensor is None:
            return None
        if tensor.device != self.where:
            raise DeviceMismatch(
                f"spvox: the operands are on {self.where} and {tensor.device}; "
                "move one with .to(device)"
            )
        if tensor.dtype not in _TYPES:
            raise InvalidArgument(
                f"spvox: there are no kernels for {tensor.dtype}; convert the tensor with .float()"
            )
        tensor = tensor.contiguous()
        kind = _c_api.TF32 if tf32 else _TYPES[tensor.dtype]
        view = _c_api.Tensor(tensor.data_ptr(), kind, tensor.ndim, tuple(tensor.shape)[:6])
        view.owner = tensor
        return view

    def multiplies_in_tf32(self, features: Tensor) -> bool:
        return self.where.type != "cpu" and features.dtype == torch.float32 and _cuda.allows_tf32()


# What was made on a device calls its allocator, so none is ever dropped, even if two threads race.
_devices: dict[tuple[torch.device, int], Device] = {}


def device_of(tensor: Tensor) -> Device:
    where = tensor.device
    key = where, torch.get_num_threads() if where.type == "cpu" else _cuda.current_stream(where)
    return _devices.get(key) or _devices.setdefault(key, Device(*key))


def require_tensor(operation: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise InvalidArgument(
            f"spvox::{operation}: {name} must be a torch.Tensor, got {type(value).__name__}; "
            "convert it with torch.as_tensor"
        )
    if value.layout != torch.strided:
        raise InvalidArgument(
            f"spvox::{operation}: {name} must be dense, got {value.layout}; use .to_dense()"
        )


def require_same_device(operation: str, features: Tensor, **others: Tensor | None) -> None:
    require_tensor(operation, "features", features)
    for name, other in others.items():
        if other is not None and other.device != features.device:
            raise DeviceMismatch(
                f"spvox::{operation}: the features are on {features.device} but the {name} "
                f"{'are' if name == 'indices' else 'is'} on {other.device}; "
                "move one with .to(device)"
            )


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which features of `dtype` are summed."""
    return torch.float64 if dtype == torch.float64 else torch.float32
