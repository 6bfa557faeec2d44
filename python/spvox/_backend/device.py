"""The library's devices, which work on PyTorch's streams, threads and memory."""

import torch
from torch import Tensor

from spvox import _native
from spvox._backend import cuda, memory
from spvox._errors import DeviceMismatch, InvalidArgument


class _Home:
    """What the devices on one GPU, or on the CPU, share."""

    def __init__(self, where: torch.device, stream_or_threads: int) -> None:
        self.where, self.gpu = where, None if where.type == "cpu" else where.index
        self.tunes = False
        self._first: _native.Device | None = None
        self._first = self.open(stream_or_threads)

    def open(self, stream_or_threads: int) -> _native.Device:
        """Further streams share the first one's state, since one may be in a capture."""
        if self._first and self.gpu is not None:
            return self._first.on_stream(stream_or_threads)
        allocator = memory.FUNCTIONS, memory.type_number(self.where), self._explain
        return _native.open_device(self.where, self.gpu, stream_or_threads, *allocator)

    def _explain(self, size: int) -> None:
        """Raises the reason why the library got no memory, which cannot pass through C."""
        device_at(self.where).require_no_capture()
        torch.empty(size, dtype=torch.uint8, device=self.where)


class Device:
    """A GPU and one of its streams, or the CPU and a number of threads.

    Its memory is allocated and used on that stream alone, so PyTorch may reuse it once it is freed.
    """

    surprises = 0
    """How often any GPU has found indices changed."""

    def __init__(self, home: _Home, stream_or_threads: int) -> None:
        self.home, self.native = home, home.open(stream_or_threads)
        self.is_capturing = self.native.is_capturing

    def require_no_capture(self) -> None:
        if self.is_capturing():
            raise InvalidArgument(
                "spvox: a CUDA graph can capture only layers whose pairs are cached; run them once "
                "before, on the same sparse tensor and at best on the stream of the capture, or "
                "give optimize_for_inference capacities"
            )

    def report_changes(self, is_current: bool = False) -> None:
        """Does not wait. After a wait, it knows of all comparisons so far. The allocator needs to
        know which device `is_current`, since it serves no other during that one's capture."""
        if self.home.gpu is None or (row := self.native.changed_row(is_current)) < 0:
            return
        Device.surprises += 1
        raise InvalidArgument(
            f"spvox::SparseConvTensor: row {row} of some indices on {self.home.where} was changed "
            "where PyTorch does not count it, as through .data or under inference_mode, and the "
            "layers since then took the old ones; run them again, and assign `indices` a new tensor"
        )


# What was made on a device calls its allocator, so none is ever dropped, even if two threads race.
_homes: dict[torch.device, _Home] = {}
_devices: dict[tuple[torch.device, int], Device] = {}
_CPU = torch.device("cpu")


def _device_for(where: torch.device, which: int) -> Device:
    home = _homes.get(where) or _homes.setdefault(where, _Home(where, which))
    return _devices.setdefault((where, which), Device(home, which))


def device_at(where: torch.device) -> Device:
    key = where, torch.get_num_threads() if where == _CPU else cuda.current_stream(where)
    return _devices.get(key) or _device_for(*key)


def device_of(tensor: Tensor) -> Device:
    if tensor.is_cpu:
        key = _CPU, torch.get_num_threads()
        return _devices.get(key) or _device_for(*key)
    device = device_at(tensor.device)
    device.report_changes(True)
    if (tunes := cuda.wants_tuning()) != device.home.tunes:
        device.native.set_tuning(tunes)
        device.home.tunes = tunes
    return device


def kernels_for(tensor: Tensor) -> _native.Device:
    return device_of(tensor).native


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
