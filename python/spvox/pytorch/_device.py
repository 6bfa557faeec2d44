"""The library's devices, which work on PyTorch's streams, threads and memory."""

import threading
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
    torch.int64: _c_api.INT64,
    torch.float64: _c_api.FLOAT64,
    torch.float32: _c_api.FLOAT32,
    torch.float16: _c_api.FLOAT16,
    torch.bfloat16: _c_api.BFLOAT16,
}


class _Home:
    """What the devices on one GPU, or on the CPU, share."""

    def __init__(self, where: torch.device, stream_or_threads: int) -> None:
        self.where = where
        self.blocks: dict[int, Tensor] = {}
        # A built-in function runs no signal handler, so freeing cannot swallow a Ctrl-C.
        self._allocator = _c_api.Allocator(
            _c_api.Allocate(self._allocate), _c_api.Deallocate(self.blocks.pop)
        )
        self._first: Handle | None = None
        self._first = self.open(stream_or_threads)
        self.watch = Handle(library.spvox_watch_create, library.spvox_watch_destroy, self._first)
        self.watching = threading.Lock()
        self.surprises = 0
        """How often a GPU has found indices changed."""

    def open(self, stream_or_threads: int) -> Handle:
        """Further streams share the first one's state, since one may be in a capture."""
        destroy, allocator = library.spvox_device_destroy, self._allocator
        if self.where.type == "cpu":
            return Handle(library.spvox_cpu_create, destroy, stream_or_threads, allocator)
        if self._first:
            return Handle(library.spvox_cuda_on_stream, destroy, self._first, stream_or_threads)
        ordinal = self.where.index
        return Handle(library.spvox_cuda_create, destroy, ordinal, stream_or_threads, allocator)

    def _allocate(self, memory: "_Pointer[c_void_p]", size: int, _user: None) -> None:
        try:
            # CUDA serves the work of a capture, so this would be for work that it leaves out.
            if self.where.type != "cpu":
                _device_at(self.where).require_no_capture()
            block = torch.empty(size, dtype=torch.uint8, device=self.where)
            self.blocks[block.data_ptr()] = block
            memory[0] = block.data_ptr()
        except BaseException as error:
            _c_api.allocator_errors.append(error)


class Device:
    """A GPU and one of its streams, or the CPU and a number of threads.

    Its memory is allocated and used on that stream alone, so PyTorch may reuse it once it is freed.
    """

    def __init__(self, home: _Home, stream_or_threads: int) -> None:
        self.home, self.where, self.handle = home, home.where, home.open(stream_or_threads)

    def is_capturing(self) -> bool:
        return bool(library.spvox_device_is_capturing(self.handle))

    def require_no_capture(self) -> None:
        if self.is_capturing():
            raise InvalidArgument(
                "spvox: a CUDA graph can capture only layers whose pairs are cached; run them once "
                "before, on the same sparse tensor and at best on the stream of the capture"
            )

    def seem_equal(self, indices: Tensor, cells: Tensor) -> bool:
        """A GPU only queues the comparison, and leaves a difference to `report_changes`."""
        arguments = self.home.watch, self.handle, self.view(indices), self.view(cells)
        if self.where.type != "cpu":
            library.spvox_watch_compare(*arguments)
            return True
        with self.home.watching:
            library.spvox_watch_compare(*arguments)
            return bool(library.spvox_watch_take(self.home.watch) < 0)

    def report_changes(self) -> None:
        """Does not wait. After a wait, it knows of all comparisons so far."""
        if self.where.type == "cpu" or (row := library.spvox_watch_take(self.home.watch)) < 0:
            return
        self.home.surprises += 1
        raise InvalidArgument(
            f"spvox::SparseConvTensor: row {row} of some indices on {self.where} was changed where "
            "PyTorch does not count it, as through .data, and the layers since then took the old "
            "ones; run them again, and change `indices` itself or make a new tensor"
        )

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
_homes: dict[torch.device, _Home] = {}
_devices: dict[tuple[torch.device, int], Device] = {}


def _device_at(where: torch.device) -> Device:
    which = torch.get_num_threads() if where.type == "cpu" else _cuda.current_stream(where)
    if found := _devices.get((where, which)):
        return found
    home = _homes.get(where) or _homes.setdefault(where, _Home(where, which))
    return _devices.setdefault((where, which), Device(home, which))


def device_of(tensor: Tensor) -> Device:
    device = _device_at(tensor.device)
    device.report_changes()
    return device


def surprises_on(where: torch.device) -> int:
    return _homes[where].surprises if where in _homes else 0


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
