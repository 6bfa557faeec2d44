"""What the C interface promises to callers other than this package."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import spvox
from spvox import _c_api
from spvox._c_api import Handle, library
from spvox.pytorch import _cuda
from spvox.pytorch._device import _Home, device_of

GRID = _c_api.Grid(1, 1, (8,))
WINDOW = _c_api.Window(_c_api.STRIDED, (2,), (2,), (0,), (1,))


def make(kind, *arguments):
    create, destroy = (getattr(library, f"spvox_{kind}_{verb}") for verb in ("create", "destroy"))
    return Handle(create, destroy, *arguments)


def test_pairs_outlive_their_device_and_then_give_all_memory_back(device):
    indices = torch.tensor([[0, 5], [0, 0], [0, 1]], dtype=torch.int32).to(device)
    home = _Home(device, 1 if device.type == "cpu" else _cuda.current_stream(device))
    view = device_of(indices).view
    pairs = make("pairs", make("coordinates", home._first, view(indices), GRID), WINDOW)
    del home._first
    table = indices.new_empty(2, 2)
    library.spvox_pairs_neighbors(pairs, view(table))
    assert table.tolist() == [[1, 2], [-1, 0]]
    assert home.blocks
    del pairs
    assert not home.blocks


def test_the_default_stream_and_the_librarys_own_pool_serve(gpu):
    indices = torch.tensor([[0, 5], [0, 9]], dtype=torch.int32).to(gpu)
    assert indices.tolist()  # waits
    default = Handle(library.spvox_cuda_create, library.spvox_device_destroy, gpu.index, None, None)
    view = device_of(indices).view
    with pytest.raises(spvox.InvalidArgument, match="row 1 has x = 9"):
        make("coordinates", default, view(indices), GRID)
    host = indices.cpu()
    with pytest.raises(spvox.DeviceMismatch, match="host memory"):
        make("coordinates", default, device_of(host).view(host), GRID)


def test_bad_arguments_give_a_status_and_leave_the_output():
    indices, x, y = torch.tensor([[0, 5]], dtype=torch.int32), torch.ones(1, 1), torch.zeros(1, 1)
    cpu = device_of(x)
    view = cpu.view
    cells = make("coordinates", cpu.handle, view(indices), GRID)
    pairs = make("pairs", cells, WINDOW)
    unknown = _c_api.Tensor(x.data_ptr(), 9, 2, (1, 1))
    calls = {
        "the handle must not be null": ("pool", None, view(x), 0, view(y)),
        "the input must not be null": ("pool", pairs, None, 0, view(y)),
        "got an unknown type": ("pool", pairs, unknown, 0, view(y)),
        "reduction must be 0 to 3, got 4": ("pool", pairs, view(x), 4, view(y)),
        "must be float64, got float32": ("pool", pairs, view(x.double()), 0, view(y)),
        "memory of its own": ("pool", pairs, view(y), 0, view(y)),
        "this kernel size takes": ("convolve", pairs, view(x), view(x), None, 1, view(y)),
        "2 targets for 1 rows": ("sum_rows", cpu.handle, view(x), view(indices[0]), view(y)),
        "indices must have the shape": ("coordinates_indices", cells, view(indices.T)),
        "the result must not be null": ("pairs_output", pairs, None),
        "kind must be 0 to 3": ("pairs_create", cells, _c_api.Window(4), ctypes.c_void_p()),
        "both of its functions": ("cpu_create", 1, _c_api.Allocator(), ctypes.c_void_p()),
        "1 to 4 dimensions, got 5": (
            *("coordinates_create", cpu.handle, view(indices)),
            *(_c_api.Grid(5), ctypes.c_void_p()),
        ),
    }
    for message, (name, *arguments) in calls.items():
        with pytest.raises(spvox.InvalidArgument, match=message):
            getattr(library, f"spvox_{name}")(*arguments)
    assert not y.any()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(library.spvox_last_error).result() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads an ELF file")
def test_the_library_exports_its_functions_alone_and_needs_neither_python_nor_pytorch():
    def read(*command):
        return subprocess.check_output([*command, library._name], text=True)

    exported = read("nm", "--dynamic", "--defined-only", "--just-symbols").split()
    assert "spvox_convolve" in exported
    assert all(name.startswith("spvox_") for name in exported)
    needed = [line.split()[1] for line in read("objdump", "-p").splitlines() if "NEEDED" in line]
    assert "libc.so.6" in needed
    assert not [name for name in needed if "python" in name or "torch" in name or "c10" in name]
