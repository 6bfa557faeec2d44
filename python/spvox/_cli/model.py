"""A pipeline in ONNX Runtime, and what its file says of it."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from onnx import helper

import spvox
from spvox._cli.arrays import Array, Types
from spvox._cli.graph import row_mixer, widest_layer
from spvox._errors import Error, FileError, InvalidArgument, OutOfMemory

VOXELS, VOXELIZED = "spvox.voxels", "spvox.voxelized"
"""Further outputs: the voxel of each point, and the points as the voxelizer gets them."""
_NO_MEMORY = re.compile("bad_alloc|(cannot|failed to) allocate|no room|out of memory", re.I)


class Model:
    def __init__(self, path: Path, gpu: int | None = None, threads: int | None = None) -> None:
        self.path, self._gpu, self._threads, self._session = path, gpu, threads, None
        file = _parsed(path)
        self.described = {
            entry.key.removeprefix("spvox."): entry.value
            for entry in file.metadata_props
            if entry.key.startswith("spvox.")
        }
        try:
            self._read_description(file.graph)
        except (ValueError, TypeError, IndexError, KeyError) as error:
            raise FileError(f"{path} describes itself wrongly ({error}); export it again") from None
        self.mixer, self.widest = row_mixer(file.graph), widest_layer(file.graph)
        voxelizers = [n for n in file.graph.node if (n.domain, n.op_type) == ("spvox", "Voxelize")]
        self.has_voxels = len(voxelizers) == 1
        self.moves_points = any(not _is_input(file.graph, node.input[0]) for node in voxelizers)
        for node in voxelizers if self.has_voxels else ():
            for source, name in (node.output[3], VOXELS), (node.input[0], VOXELIZED):
                file.graph.node.append(helper.make_node("Identity", [source], [name]))
                kind = onnx.TensorProto.INT64 if name == VOXELS else onnx.TensorProto.FLOAT
                file.graph.output.append(helper.make_tensor_value_info(name, kind, None))
        self._bytes = file.SerializeToString()
        self.digest = hashlib.sha256(self._bytes).hexdigest()

    def _read_description(self, graph: onnx.GraphProto) -> None:
        def numbers(key: str, *shape: int) -> Array | None:
            text = self.described.get(key)
            found = np.array(text.split(), float).reshape(shape) if text else None
            if found is not None and not (np.isfinite(found).all()):
                raise ValueError(f"{key} is {text}")
            return found

        def names(key: str) -> list[str]:
            return [str(name) for name in json.loads(self.described.get(key, "[]"))]

        self.voxel_size, self.range = numbers("voxel_size", 3), numbers("range", 2, 3)
        self.reach, self.align = numbers("reach", 3), int(self.described.get("align", 1))
        self.fields, self.class_names = names("fields"), names("class_names")
        self.width = graph.input[0].type.tensor_type.shape.dim[1].dim_value
        self.shapes: dict[str, list[int | str]] = {}
        self.types: Types = {}
        self.point_outputs: Types = {}
        for port in graph.output:
            given = port.type.tensor_type
            shape = self.shapes[port.name] = [d.dim_param or d.dim_value for d in given.shape.dim]
            kind = self.types[port.name] = helper.tensor_dtype_to_np_dtype(given.elem_type)
            if shape[:1] == ["points"] and all(isinstance(n, int) for n in shape[1:]):
                self.point_outputs[port.name] = np.dtype((kind, tuple(shape[1:])))

    def load(self) -> Any:  # noqa: ANN401
        if self._session is None:
            self._session = self._new_session()
        return self._session

    def release(self) -> None:
        """Frees the memory that the nodes keep for their next run."""
        self._session = None

    def _new_session(self) -> Any:  # noqa: ANN401
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, self._threads or 0
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self._threads:
            options.add_session_config_entry("spvox.threads", str(self._threads))
        options.register_custom_ops_library(spvox.onnxruntime_library())
        name = "CPUExecutionProvider" if self._gpu is None else "CUDAExecutionProvider"
        lacks_gpu = InvalidArgument(
            f"cuda:{self._gpu} needs a build of spvox with CUDA, and onnxruntime-gpu with its "
            "libraries in place of onnxruntime; or leave out --device"
        )
        available = onnxruntime.get_available_providers()
        if self._gpu is not None and not (spvox.cuda_architectures() and name in available):
            raise lacks_gpu
        provider = name, {} if self._gpu is None else {"device_id": self._gpu}
        try:
            session = onnxruntime.InferenceSession(
                self._bytes, options, [provider], enable_fallback=0
            )
        except Exception as failure:  # the runtime's types have no common base
            raise FileError(f"{self.path} does not load: {_cause(failure)}") from None
        if session.get_providers()[0] != name:
            raise lacks_gpu
        return session

    def run(self, points: Array, names: list[str]) -> dict[str, Array]:
        try:
            return dict(zip(names, self.load().run(names, {"points": points}), strict=True))
        except Error:
            raise
        except Exception as failure:
            short = isinstance(failure, MemoryError) or _NO_MEMORY.search(str(failure))
            raise (OutOfMemory if short else Error)(f"the model fails: {_cause(failure)}") from None

    @property
    def on_gpu(self) -> bool:
        return self._gpu is not None

    def class_name(self, label: int) -> str:
        if not 0 <= label < len(self.class_names):
            raise InvalidArgument(
                f"the model gives the label {label}, but names {len(self.class_names)} classes; "
                "export it with a name for each label from 0 on"
            )
        return self.class_names[label]


def _is_input(graph: onnx.GraphProto, name: str) -> bool:
    casts = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Cast"}
    return "points" in (name, casts.get(name))


def _cause(failure: Exception) -> str:
    return " ".join(str(failure).rpartition("Status Message: ")[2].split())


def _parsed(path: Path) -> onnx.ModelProto:
    contents = path.read_bytes()
    try:
        file = onnx.load_model_from_string(contents)
    except Exception:  # that of protobuf
        raise FileError(f"{path} is no ONNX file, or is cut short; give the model first") from None
    if [port.name for port in file.graph.input] != ["points"]:
        raise FileError(f"{path} takes no points; write it with spvox.pytorch.export_pipeline")
    return file
