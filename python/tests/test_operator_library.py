"""The operator library's nodes on either device, behind a stand-in for ONNX Runtime's C interface.

The stand-in hands them PyTorch's memory and stream, as a provider hands them its own. The runtime's
CUDA provider itself cannot run in a simulator.
"""

import ctypes
from ctypes import CFUNCTYPE, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import onnx
import pytest
import torch

import pipelines
import spvox
import spvox.pytorch as spconv
from pipelines import cloud
from spvox._backend import cuda
from support import close, with_statistics

TYPES = {torch.float32: 1, torch.int32: 6, torch.int64: 7, torch.float16: 10}
NAME, PROVIDER, DESTROY, CREATE, COMPUTE = 2, 3, 9, 17, 18
"""Members of `OrtCustomOp`, by their words."""


def store(address, kind, value):
    kind.from_address(address).value = value


class Runtime:
    """Its handles are the positions of tensors in `values`, from 1 on."""

    operators = ()

    def __init__(self):
        functions = {
            0: self.fail,
            26: lambda name, domain: store(domain, c_void_p, 1),
            27: self.add_operator,
            28: lambda options, domain: None,
            51: lambda value, data: store(data, c_void_p, self.values[value].data_ptr()),
            60: lambda value, kind: store(kind, c_int, TYPES[self.values[value].dtype]),
            61: lambda value, rank: store(rank, c_size_t, self.values[value].ndim),
            62: self.extents,
            65: lambda value, info: store(info, c_void_p, value),
            72: lambda value, ordinal: store(ordinal, c_int, self.values[value].device.index),
            85: lambda _, name, real: store(real, c_float, self.attribute(name).f),
            86: lambda _, name, integer: store(integer, c_int64, self.attribute(name).i),
            87: lambda _, name, *target: self.text(self.attribute(name).s, *target),
            90: lambda _, position, value: store(value, c_void_p, 1 + (position or 0)),
            91: self.allocate,
            99: lambda info: None,
            193: lambda _, stream: store(stream, c_void_p, cuda.current_stream(self.device)),
            194: lambda value, info: store(info, c_void_p, value),
            237: lambda options, key, found: store(found, c_int, 1),
            238: lambda options, key, *target: self.text(b"3", *target),
        }
        counts = {0: 2, 27: 2, 62: 3, 87: 4, 91: 5, 238: 4}
        self.table, self.callbacks = (c_void_p * 239)(), []
        for position, function in functions.items():
            count = counts.get(position) or function.__code__.co_argcount
            self.callbacks.append(CFUNCTYPE(c_void_p, *[c_void_p] * count)(function))
            self.table[position] = ctypes.cast(self.callbacks[-1], c_void_p)
        base = CFUNCTYPE(c_void_p, c_int)(lambda version: ctypes.addressof(self.table))
        register = ctypes.CDLL(spvox.onnxruntime_library()).RegisterCustomOps
        register.restype = c_void_p
        assert register(None, ctypes.byref(base)) is None

    def fail(self, code, message):
        self.message = ctypes.string_at(message).decode()
        return 1

    def add_operator(self, domain, operator):
        Runtime.operators += (operator,)

    def extents(self, value, target, rank):
        (c_int64 * rank).from_address(target)[:] = self.values[value].shape

    def attribute(self, name):
        return next(a for a in self.node.attribute if a.name == ctypes.string_at(name).decode())

    def text(self, words, target, size):
        store(size, c_size_t, len(words) + 1)
        if target:
            ctypes.memmove(target, words, len(words) + 1)

    def allocate(self, _, position, extents, rank, value):
        shape = (c_int64 * rank).from_address(extents)[:]
        made = torch.empty(shape, dtype=self.types[position or 0], device=self.device)
        self.outputs[position or 0] = made
        self.values.append(made)
        store(value, c_void_p, len(self.values) - 1)

    def call(self, operator, member, result, *arguments):
        address = c_void_p.from_address(operator + 8 * member).value
        return CFUNCTYPE(result, *[c_void_p] * len(arguments))(address)(*arguments)

    def run(self, node, device, inputs, types):
        wanted = node.op_type, f"{'CPU' if device.type == 'cpu' else 'CUDA'}ExecutionProvider"
        (operator,) = (
            own
            for own in self.operators
            if wanted == tuple(self.call(own, m, c_char_p, own).decode() for m in (NAME, PROVIDER))
        )
        self.node, self.device, self.types, kernel = node, device, types, c_void_p()
        self.values, self.outputs = [None, *inputs], {}
        table = ctypes.addressof(self.table)
        assert not self.call(operator, CREATE, c_void_p, operator, table, 1, ctypes.byref(kernel))
        failed = self.call(operator, COMPUTE, c_void_p, kernel, 1)
        results = [self.outputs[i].cpu() for i in range(len(types)) if not failed]
        self.call(operator, DESTROY, None, kernel)
        if failed:
            raise RuntimeError(self.message)
        return results


@pytest.fixture(scope="module")
def runtime():
    return Runtime()


def nodes_of(model, path, **options):
    spconv.export_pipeline(model, cloud(200), path, **options)
    return {node.op_type: node for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 5e-3), ("int8", 5e-2)])
def test_points_to_a_map_and_to_boxes(runtime, device, dtype, tolerance, tmp_path):
    model, points = with_statistics(pipelines.Second()), cloud(150, seed=1)
    if dtype == "int8":
        spconv.calibrate(model, [points], first_and_last=True)
    nodes, kind = nodes_of(model, tmp_path / "model.onnx", dtype=dtype), torch.float32
    x, voxels = model.voxelize(points)
    types = torch.float32, torch.int32, torch.int64, torch.int64
    found = runtime.run(nodes["Voxelize"], device, [points.to(device)], types)
    for pair in zip(found, (x.features, x.indices, torch.tensor([4, 32, 32]), voxels), strict=True):
        close(*pair, 1e-6)

    kind, x.spatial_shape = torch.float16 if dtype == "f16" else kind, [5, 32, 32]
    inputs = [x.features.to(device, kind), x.indices.to(device), torch.tensor([1, 5, 32, 32])]
    (dense,) = runtime.run(nodes["SparseNetwork"], device, inputs, [kind])
    close(dense, model.backbone(x).dense().flatten(1, 2), tolerance)

    boxes, scores = torch.rand(50, 7) * 3, torch.rand(50)
    inputs = [boxes.to(device), scores.to(device)]
    (kept,) = runtime.run(nodes["RotatedNms"], device, inputs, [torch.int32])
    assert (
        len(kept) == 40
        and kept[kept >= 0].tolist() == spconv.boxes.nms(boxes, scores, 0.2, 40).tolist()
    )


def test_sparse_outputs_on_a_fitted_grid_and_a_bad_input(runtime, device, tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.voxelize, self.layer = spconv.Voxelize(0.5), spconv.SparseConv3d(4, 8, 3, 2)

        def forward(self, points):
            return self.layer(self.voxelize(points)[0])

    model, points = Model(), cloud(80, high=(90, 4, 1), seed=1)
    nodes, y = nodes_of(model, tmp_path / "model.onnx"), model(points)
    types = torch.float32, torch.int32, torch.int64, torch.int64
    features, indices, shape, _ = runtime.run(nodes["Voxelize"], device, [points.to(device)], types)
    inputs = [features.to(device), indices.to(device), torch.tensor([1, *shape])]
    found = runtime.run(nodes["SparseNetwork"], device, inputs, types[:3])
    for pair in zip(found, (y.features, y.indices, torch.tensor(y.spatial_shape)), strict=True):
        close(*pair, 1e-5)
    with pytest.raises(RuntimeError, match="the input has 3 channels but the file takes 4"):
        runtime.run(
            nodes["SparseNetwork"],
            device,
            [features[:, :3].clone().to(device), *inputs[1:]],
            types[:3],
        )
