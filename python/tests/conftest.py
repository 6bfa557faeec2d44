"""Each test with a `device` runs on the CPU, and on the last GPU if there is one.

A module `simtorch` on the path stands in for PyTorch's CUDA build, with simulated GPUs.
"""

import contextlib
import ctypes
import importlib
import importlib.util
import os
import subprocess
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

import spvox
from spvox._backend import cuda as _cuda

SIMULATOR = importlib.util.find_spec("simtorch") and importlib.import_module("simtorch")
if SIMULATOR:
    _cuda.current_stream = SIMULATOR.stream
    # opcheck saves the accelerator's generator, and the simulated one draws from the CPU's.
    torch.sim.get_rng_state, torch.sim.set_rng_state = torch.get_rng_state, torch.set_rng_state
    GPUS = [torch.device("sim", i) for i in range(torch.sim.device_count())]
else:
    count = torch.cuda.device_count() if spvox.cuda_architectures() else 0
    GPUS = [torch.device("cuda", i) for i in range(count)]


def pytest_addoption(parser):
    parser.addoption("--gpus", type=int, default=0, help="fail if there are fewer GPUs than this")


def pytest_configure(config):
    if len(GPUS) < config.getoption("--gpus"):
        raise pytest.UsageError(f"there are only {len(GPUS)} GPUs")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # with more, spconv's CPU build gives wrong results


@pytest.fixture
def example(tmp_path):
    """Runs one of the C++ examples in `tmp_path`."""
    if "SPVOX_EXAMPLES" not in os.environ:
        pytest.skip("it needs the C++ examples")
    folder = Path(os.environ["SPVOX_EXAMPLES"]).resolve()
    return lambda name, *words: subprocess.run([folder / name, *words], check=True, cwd=tmp_path)


@pytest.fixture
def data():
    if "SPVOX_TEST_DATA" not in os.environ:
        pytest.skip("it needs the reference data")
    return Path(os.environ["SPVOX_TEST_DATA"])


@pytest.fixture
def large():
    if "SPVOX_TEST_LARGE" not in os.environ:
        pytest.skip("it takes a minute; set SPVOX_TEST_LARGE")


@pytest.fixture
def gpu():
    if not GPUS:
        pytest.skip("it needs a GPU")
    return GPUS[-1]


@pytest.fixture
def other_gpu():
    if len(GPUS) < 2:
        pytest.skip("it needs two GPUs")
    return GPUS[0]


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")


@pytest.fixture
def new_stream(gpu):
    """Makes a fresh stream current, and waits on the way in and on the way out."""

    @contextlib.contextmanager
    def on_cuda():
        torch.cuda.synchronize(gpu)
        with torch.cuda.stream(torch.cuda.Stream(gpu)):
            yield
        torch.cuda.synchronize(gpu)

    return (lambda: SIMULATOR.new_stream(gpu)) if SIMULATOR else on_cuda


@pytest.fixture
def capture(gpu):
    """Captures `run()` on a new stream. Gives its result, and a function that replays it."""

    def on_cuda(run):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(gpu), torch.cuda.graph(graph, stream=torch.cuda.Stream(gpu)):
            result = run()
        return result, graph.replay

    def simulated(run):
        runtime, graph, executable = (
            ctypes.CDLL("libcudart.so.13"),
            ctypes.c_void_p(),
            ctypes.c_void_p(),
        )

        def call(name, *arguments):
            with SIMULATOR._selected(gpu.index):
                assert getattr(runtime, name)(*arguments) == 0, name

        with SIMULATOR.new_stream(gpu) as stream, pytest.MonkeyPatch.context() as patch:
            # As in PyTorch, tensors keep their memory while the graph lives.
            patch.setattr(SIMULATOR, "_free", lambda *_: None)
            call("cudaStreamBeginCapture", ctypes.c_void_p(stream), 2)  # relaxed, for cudaMalloc
            try:
                result = run()
            finally:
                call("cudaStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
        call("cudaGraphInstantiate", ctypes.byref(executable), graph, ctypes.c_ulonglong(1))
        current = ctypes.c_void_p(SIMULATOR.stream(gpu))
        return result, lambda: call("cudaGraphLaunch", executable, current)

    return simulated if SIMULATOR else on_cuda


@pytest.fixture
def dlpack(gpu):
    """Functions from a tensor on the GPU to what another library takes, and back."""
    if not SIMULATOR:
        return (lambda tensor: tensor), torch.from_dlpack
    cuda, simulated = 2, 12
    contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def relabelled(capsule, kind):
        ctypes.c_int.from_address(contents(capsule, b"dltensor") + 8).value = kind
        return capsule

    def as_cuda(tensor):
        SIMULATOR.synchronize(gpu)
        return SimpleNamespace(
            __dlpack__=lambda stream: relabelled(torch.utils.dlpack.to_dlpack(tensor), cuda),
            __dlpack_device__=lambda: (cuda, gpu.index),
        )

    return as_cuda, lambda array: torch.from_dlpack(relabelled(array.__dlpack__(), simulated))


@pytest.fixture
def infer(example, tmp_path):
    """Runs model.onnx, which ONNX's checker must accept."""

    def run(x, *options):
        onnx.checker.check_model(tmp_path / "model.onnx")
        save_file({"indices": x.indices, "features": x.features.detach()}, tmp_path / "input")
        example("infer", "model.onnx", "--input", "input", "--output", "output", *options)
        return load_file(tmp_path / "output")

    return run


@pytest.fixture(scope="session")
def labeller(tmp_path_factory):
    from command import FIELDS, Labeller, exported

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("models") / "labeller.onnx"
    return exported(Labeller(), path, fields=FIELDS, class_names=["wood", "leaf", "$ky"])


@pytest.fixture
def spvox_run(capsys, tmp_path, monkeypatch):
    """Gives what the command prints. With `room`, it believes that only so many bytes are left."""
    from spvox._cli.main import main
    from spvox._cli.memory import Budget

    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, room=None, chunk=97):
        with monkeypatch.context() as patch:
            patch.setattr(Budget, "chunk", lambda *_: chunk)
            if room:
                patch.setattr(Budget, "room", lambda _: room)
                patch.setattr(Budget, "require_start", lambda _: None)
                patch.setattr(Budget, "enforced", lambda _: nullcontext())
            ended = main([str(word) for word in words])
        printed = "".join(capsys.readouterr())
        assert ended == status, printed
        return printed

    return run
