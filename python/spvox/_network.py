"""Runs an ONNX file of a sparse network, with no PyTorch."""

import operator
import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from spvox import _native
from spvox._errors import DeviceMismatch, FileError, InvalidArgument

_HOST, _CUDA, _PINNED = 1, 2, 3  # DLPack's kinds of device
_DEFAULT_STREAM = 1


class Network:
    """A file of `spvox.pytorch.export_onnx`, or one in the dialect of NVIDIA's sparse engine.

    `path` may also be the file's bytes. `device` is "cpu" or such as "cuda:0", and `dtype` is
    "f32", "f16" or "int8". The CPU uses all its `threads` by default. Threads may share a network.
    """

    def __init__(
        self,
        path: str | PathLike[str] | bytes,
        device: object = "cpu",
        dtype: str = "f32",
        *,
        threads: int | None = None,
    ) -> None:
        named = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
        if not named or dtype not in ("f32", "f16", "int8"):
            raise _error(
                f"device must be 'cpu' or 'cuda:N', and dtype 'f32', 'f16' or 'int8', "
                f"got {device!r} and {dtype!r}"
            )
        if isinstance(path, bytearray | memoryview):
            path = bytes(path)
        if not isinstance(path, str | PathLike | bytes):
            raise _error(f"give it a path or the bytes of a file, got a {type(path).__name__}")
        self._gpu = None if named[0] == "cpu" else int(named[1] or 0)
        name = "the file in memory" if isinstance(path, bytes) else str(path)
        threads = None if threads is None else _size("threads", threads)
        half = dtype == "f16" or (dtype == "int8" and self._gpu is not None)
        self._loaded = _native.Network(
            parsed(path, name), ascii(name)[1:-1], self._gpu, threads, half, dtype == "int8"
        )
        self.in_channels = self._loaded.in_channels
        self.shape = self._loaded.shape
        """The grid of the file's input. It is empty for a file that takes signed cells."""
        self.tensor_stride = self._loaded.tensor_stride
        """That of those cells. It is empty for a file with a grid."""

    def __call__(
        self,
        indices: Any,  # noqa: ANN401
        features: Any,  # noqa: ANN401
        *,
        batch_size: int | None = None,
        shape: Iterable[int] | None = None,
    ) -> dict[str, Any]:
        """`indices` are `[rows, 1 + axes]`, the batch index first, and `features` `[rows,
        in_channels]`. By default the batch ends at the largest index, and the grid is the file's.

        Gives `NAME` for each dense output, and `NAME.indices` and `NAME.features` for each sparse
        one, in int32 and fp32. They are NumPy arrays if the features are on the host, and else
        DLPack tensors on the GPU. It waits until they are complete.
        """
        if shape is not None and self.tensor_stride:
            raise _error("the file takes signed cells, which have no grid; leave out the shape")
        extents = None if shape is None else [_size("an extent", extent) for extent in shape]
        batch = None if batch_size is None else _size("batch_size", batch_size)
        arrays = self._taken("indices", indices), self._taken("features", features)
        try:
            outputs = self._loaded.run(*arrays, extents, batch)
        except TypeError:
            raise _error("indices and features must be contiguous matrices") from None
        if len(named := dict(outputs)) < len(outputs):
            raise _error(f"two of the outputs {[name for name, _ in outputs]} have one name")
        return named

    def _taken(self, name: str, given: Any) -> object:  # noqa: ANN401
        """An array on the host in the type that the library takes, or one on the GPU as it is."""
        try:
            kind, ordinal = getattr(given, "__dlpack_device__", lambda: (_HOST, 0))()
            if kind == _CUDA and ordinal == self._gpu:
                return given.__dlpack__(stream=_DEFAULT_STREAM)
            if kind in (_HOST, _PINNED):
                foreign = hasattr(given, "__dlpack__") and not hasattr(given, "__array__")
                return _converted(name, np.from_dlpack(given) if foreign else np.asarray(given))
        except InvalidArgument:
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise _error(f"the {name} cannot be read as an array: {error}") from error
        own = "the CPU" if self._gpu is None else f"cuda:{self._gpu}"
        where = f"cuda:{ordinal}" if kind == _CUDA else "another device"
        raise DeviceMismatch(
            f"spvox::Network: the {name} are on {where} but the network is on {own}; move them"
        )


def _error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::Network: {message}")


def _size(name: str, value: object) -> int:
    if not isinstance(value, SupportsIndex) or not 1 <= operator.index(value) < 2**31:
        raise _error(f"{name} must be an integer of 1 to 2^31 - 1, got {value!r}")
    return operator.index(value)


def _converted(name: str, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    kinds, dtype = ("iu", np.int32) if name == "indices" else ("biuf", np.float32)
    if array.ndim != 2 or array.dtype.kind not in kinds:
        raise _error(
            f"{name} must be a matrix of {'integers' if name == 'indices' else 'numbers'}, "
            f"got {array.dtype} of the shape {list(array.shape)}"
        )
    narrow = np.require(array, dtype, ["C", "A"])
    if name == "indices" and narrow is not array and (narrow != array).any():
        raise _error(f"the index {array[narrow != array][0]} does not fit int32; drop that row")
    return narrow


def parsed(path: str | PathLike[str] | bytes, name: str) -> _native.Model:
    import onnx  # it is slow to import

    def attribute(given: onnx.AttributeProto) -> tuple[object, ...]:
        integers = [given.i] * given.HasField("i") + [*given.ints]
        return given.name, integers, [given.f] * given.HasField("f") + [*given.floats], given.s

    def constant(given: onnx.TensorProto) -> tuple[object, ...]:
        external = onnx.external_data_helper.uses_external_data(given)
        listed = given.float_data or given.int32_data
        values = onnx.numpy_helper.to_array(given).tobytes() if listed and not external else None
        return given.name, [*given.dims], given.data_type, values or given.raw_data, external

    def channels(port: onnx.ValueInfoProto) -> int:
        return int([0, *(axis.dim_value for axis in port.type.tensor_type.shape.dim)][-1])

    try:
        model = onnx.load_model_from_string(
            path if isinstance(path, bytes) else Path(path).read_bytes()
        )
        if not model.opset_import:
            raise ValueError("it names no operator set")
        graph = model.graph
        return _native.Model(
            (
                (n.name, n.op_type, n.domain, [*n.input], [*n.output], map(attribute, n.attribute))
                for n in graph.node
            ),
            map(constant, graph.initializer),
            [(port.name, channels(port)) for port in graph.input],
            [port.name for port in graph.output],
            {entry.domain: entry.version for entry in model.opset_import},
        )
    except OSError as error:
        raise FileError(f"spvox::Network: {name} cannot be read: {error.strerror}") from error
    except MemoryError:
        raise
    except Exception as error:  # protobuf's own, among others
        raise FileError(
            f"spvox::Network: {name} is cut short, or no ONNX file ({error})"
        ) from error
