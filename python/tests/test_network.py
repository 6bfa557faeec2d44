"""spvox.Network, against the model that its file came from and against the infer example."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import spvox
import spvox.pytorch as spconv
from exporting import Function, check_outputs, voxels
from support import UNet, close


@pytest.fixture
def model(tmp_path):
    net = Function(lambda x, net: {"rows": (y := net(x)), "map": y.dense()}, UNet()).eval()
    net.layers[0].middle._modules["2"] = torch.nn.SiLU()
    spconv.export_onnx(net, voxels([6, 7, 8], 30, 3), tmp_path / "model.onnx")
    return net


def as_tensors(outputs):
    assert all(type(values) is np.ndarray for values in outputs.values())
    return {name: torch.from_numpy(values) for name, values in outputs.items()}


class Foreign:
    """It offers DLPack alone."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 2e-5), ("f16", 5e-3)])
def test_it_takes_arrays_of_any_kind_and_gives_the_models_result(
    dtype, tolerance, model, device, tmp_path
):
    where = "cpu" if device.type == "cpu" else f"cuda:{device.index}"
    network = spvox.Network((tmp_path / "model.onnx").read_bytes(), where, dtype)
    assert (network.in_channels, network.shape, network.tensor_stride) == (3, [6, 7, 8], [])
    x = voxels([6, 7, 8], 50, 3)
    indices, features = x.indices, x.features.detach()
    for given in [
        (indices.numpy(), features.numpy()),
        (indices.long(), features.double().T.contiguous().T),
        (Foreign(indices), Foreign(features)),
    ]:
        check_outputs(as_tensors(network(*given)), model(x), tolerance)

    x.spatial_shape, x.batch_size = [9, 9, 9], 3
    check_outputs(
        as_tensors(network(indices, features, shape=[9] * 3, batch_size=3)), model(x), tolerance
    )
    nothing = network(indices[:0], features[:0])
    assert nothing["rows.features"].shape == (0, 5)
    assert not nothing["map"].any()


def test_threads_may_share_it_and_results_outlast_it(model, tmp_path):
    network, inputs = (
        spvox.Network(tmp_path / "model.onnx"),
        [voxels([6, 7, 8], 99, 3) for _ in range(6)],
    )
    with ThreadPoolExecutor(3) as threads:
        results = list(
            threads.map(
                network, *zip(*[(x.indices, x.features.detach()) for x in inputs], strict=True)
            )
        )
    del network
    for x, outputs in zip(inputs, results, strict=True):
        check_outputs(as_tensors(outputs), model(x))


def test_tensors_on_a_gpu_stay_there(model, gpu, dlpack, tmp_path):
    as_cuda, from_cuda = dlpack
    spconv.export_onnx(
        head := spconv.SubMConv3d(5, 2, 3), voxels([6, 7, 8], 9, 5), tmp_path / "head.onnx"
    )
    first, second = (
        spvox.Network(tmp_path / f"{name}.onnx", f"cuda:{gpu.index}") for name in ("model", "head")
    )
    x = voxels([6, 7, 8], 50, 3)
    middle = first(*(as_cuda(t.to(gpu)) for t in (x.indices, x.features.detach())))
    assert middle["map"].__dlpack_device__() == (2, gpu.index)
    y = second(middle["rows.indices"], middle["rows.features"])["output.features"]
    close(from_cuda(y), head(model(x)["rows"]).features, 2e-5)
    with pytest.raises(
        spvox.DeviceMismatch, match=f"indices are on cuda:{gpu.index} but the network is on the CPU"
    ):
        spvox.Network(tmp_path / "head.onnx")(middle["rows.indices"], middle["rows.features"])
    with pytest.raises(spvox.InvalidArgument, match="indices must be int32"):
        second(middle["rows.features"], middle["rows.features"])


def test_nvidias_dialect_reads_as_in_cpp(data, example, tmp_path):
    for path in sorted((data / "onnx").glob("*.onnx")):
        network = spvox.Network(path)
        indices = np.unique(np.random.default_rng(0).integers([1, *[12] * 3], size=(99, 4)), axis=0)
        features = np.random.default_rng(1).random((len(indices), network.in_channels), np.float32)
        save_file({"indices": indices, "features": features}, tmp_path / "x")
        example("infer", path.resolve(), "--input", "x", "--output", "y")
        expected, outputs = load_file(tmp_path / "y"), network(indices, features)
        assert set(outputs) == set(expected)
        assert all(np.array_equal(outputs[name], expected[name]) for name in expected)


def test_it_needs_no_pytorch(model, tmp_path):
    program = (
        "import sys; sys.modules['torch'] = None; import spvox;"
        "print(spvox.Network('model.onnx')([[0, 1, 2, 3]], [[1, 2, 3]])['map'].shape)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "(1, 5, 6, 7, 8)\n"


def test_a_daemon_thread_may_be_running_it_when_python_exits(model, tmp_path):
    program = """if True:
        import threading, spvox
        network, running = spvox.Network("model.onnx"), threading.Event()
        def work():
            while network([[0, 1, 2, 3]], [[1, 2, 3]], shape=[99] * 3):
                running.set()
        threading.Thread(target=work, daemon=True).start()
        running.wait()
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_bad_input_is_named(model, tmp_path):
    path = tmp_path / "model.onnx"
    network, cell, row = spvox.Network(path), [[0, 1, 2, 3]], [[1.0, 2, 3]]
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:999])
    for kind, cause, call in [
        (
            spvox.FileError,
            "absent.onnx cannot be read",
            lambda: spvox.Network(tmp_path / "absent.onnx"),
        ),
        (spvox.FileError, "cut.onnx is cut short", lambda: spvox.Network(tmp_path / "cut.onnx")),
        (spvox.FileError, "no operator set", lambda: spvox.Network(bytearray())),
        (spvox.InvalidArgument, "threads must be an", lambda: spvox.Network(path, threads=1.5)),
        (spvox.FileError, "calibrate the model", lambda: spvox.Network(path, dtype="int8")),
        (spvox.InvalidArgument, "got 'gpu'", lambda: spvox.Network(path, "gpu")),
        (spvox.InvalidArgument, "has 2 channels", lambda: network(cell, [[1, 2]])),
        (spvox.InvalidArgument, "have 2 rows but", lambda: network(cell, row * 2)),
        (spvox.InvalidArgument, "rows 0 and 1", lambda: network(cell * 2, row * 2)),
        (spvox.InvalidArgument, "z = -1, outside", lambda: network([[0, -1, 0, 0]], row)),
        (
            spvox.InvalidArgument,
            "4294967296 does not fit",
            lambda: network([[0, 2**32, 0, 0]], row),
        ),
        (spvox.InvalidArgument, "matrix of integers", lambda: network(row, row)),
        (spvox.InvalidArgument, "detach", lambda: network(cell, torch.ones(1, 3).requires_grad_())),
    ]:
        with pytest.raises(kind, match=cause):
            call()
