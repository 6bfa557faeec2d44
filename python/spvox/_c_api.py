"""spvox/c_api.h, through ctypes. A function that fails raises its exception."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from importlib.resources import files
from typing import Any

# First, since it may need a newer C++ runtime than the library would load, as under conda.
import torch  # noqa: F401

from spvox._errors import DeviceMismatch, Error, InvalidArgument, OutOfMemory

INT32, FLOAT64, FLOAT32, TF32, FLOAT16, BFLOAT16, INT64 = range(7)
SUBMANIFOLD, STRIDED, TRANSPOSED, INVERSE = range(4)
FLOOR, EXPANDED, GENERATED = range(3)
MAX, CLAMPED_MAX, MEAN, SUM = range(4)
BIRDS_EYE_VIEW, VOLUME = range(2)
SIDES = ("top", "bottom", "left", "right")

Allocate = CFUNCTYPE(None, POINTER(c_void_p), c_size_t, c_void_p)
Deallocate = CFUNCTYPE(None, c_void_p, c_void_p)
Axes = c_int32 * 4


class Allocator(ctypes.Structure):
    _fields_ = (("allocate", Allocate), ("deallocate", Deallocate), ("user", c_void_p))


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("type", c_int32), ("rank", c_int32), ("shape", c_int64 * 6))
    owner: object
    """Keeps `data` alive."""


class Grid(ctypes.Structure):
    """Also `spvox_no_grid`, which has the tensor stride in the place of the shape."""

    _fields_ = (("dimensions", c_int32), ("batch_size", c_int32), ("shape", Axes))


class Window(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("kernel_size", Axes),
        ("stride", Axes),
        ("padding", Axes),
        ("dilation", Axes),
        ("output_padding", Axes),
    )


class Kernel(ctypes.Structure):
    _fields_ = (("size", Axes), ("dilation", Axes), ("from_zero", c_int32))


class VoxelOptions(ctypes.Structure):
    _fields_ = (
        ("voxel_size", c_float * 3),
        ("range_min", c_float * 3),
        ("range_max", c_float * 3),
        ("max_points", c_int32),
        ("max_voxels", c_int32),
    )


class Handle:
    """Owns what `create(*arguments, &handle)` makes."""

    def __init__(
        self, create: Callable[..., object], destroy: Callable[..., object], *arguments: object
    ) -> None:
        self._as_parameter_ = c_void_p()
        create(*arguments, ctypes.byref(self._as_parameter_))
        # At exit the allocator's callbacks and the CUDA runtime may be gone already.
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False  # type: ignore[misc]


allocator_errors: list[BaseException] = []
"""An exception cannot pass through C, so it waits here until the call has failed."""


def _raise_failure(status: int) -> None:
    if status == 0:
        return
    kind = (Error, InvalidArgument, DeviceMismatch, OutOfMemory)[status - 1]
    if kind is OutOfMemory and allocator_errors:
        try:
            raise allocator_errors[-1]
        finally:
            allocator_errors.clear()
    raise kind(library.spvox_last_error().decode())


def _load() -> ctypes.CDLL:
    handle, result, tensor = c_void_p, POINTER(c_void_p), POINTER(Tensor)
    grid, rows, allocator = POINTER(Grid), POINTER(c_int64), POINTER(Allocator)
    fallible: dict[str, list[Any]] = {
        "cpu_create": [c_int32, allocator, result],
        "cuda_create": [c_int32, c_void_p, allocator, result],
        "cuda_on_stream": [handle, c_void_p, result],
        "watch_create": [handle, result],
        "watch_compare": [handle, handle, tensor, tensor],
        "coordinates_create": [handle, tensor, grid, result],
        "coordinates_merge": [handle, tensor, grid, tensor, result],
        "signed_coordinates_create": [handle, tensor, grid, result],
        "signed_coordinates_merge": [handle, tensor, grid, tensor, result],
        "coordinates_derive": [handle, c_int32, Axes, POINTER(Kernel), result],
        "find_rows": [handle, tensor, tensor],
        "pairs_onto": [handle, handle, POINTER(Kernel), c_int32, result],
        "coordinates_describe": [handle, rows, grid],
        "coordinates_indices": [handle, tensor],
        "pairs_create": [handle, POINTER(Window), result],
        "pairs_on_device": [handle, handle, result],
        "pairs_output": [handle, result],
        "pairs_neighbors": [handle, tensor],
        "convolve": [handle, tensor, tensor, tensor, c_int32, tensor],
        "convolve_backward": [handle, tensor, tensor, c_int32, tensor, tensor, tensor, tensor],
        "pool": [handle, tensor, c_int32, tensor],
        "pool_backward": [handle, tensor, c_int32, tensor, tensor],
        "sum_rows": [handle, tensor, tensor, tensor],
        "corner_pool": [handle, tensor, c_int32, tensor],
        "corner_pool_backward": [handle, tensor, c_int32, tensor, tensor],
        "box_iou": [handle, tensor, tensor, c_int32, tensor],
        "nms": [handle, tensor, tensor, c_float, tensor],
        "voxelize": [handle, tensor, POINTER(VoxelOptions), tensor, tensor, tensor, tensor, rows],
    }
    loaded = ctypes.CDLL(str(files("spvox") / "libspvox_c.so"))

    def declare(name: str, arguments: list[Any], returns: Any) -> None:  # noqa: ANN401
        function = getattr(loaded, f"spvox_{name}")
        function.argtypes, function.restype = arguments, returns

    for name, arguments in fallible.items():
        declare(name, arguments, _raise_failure)
    for name in ("device", "watch", "coordinates", "pairs"):
        declare(f"{name}_destroy", [handle], None)
    for name in ("version", "cuda_architectures", "last_error"):
        declare(name, [], c_char_p)
    declare("device_is_capturing", [handle], c_int32)
    declare("watch_take", [handle], c_int64)
    return loaded


library = _load()
