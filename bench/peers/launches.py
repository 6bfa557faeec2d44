"""The launches and the waits of one fp16 pass of SpMiddleFHD from PyTorch, in a simulator.

Each is the difference between two runs, of which one has a further pass.
"""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import profile

import cases
import spvox.pytorch as package
import voxels
from spvox._backend import cuda

WAYS = "unedited", "autocast", "optimized", "capacities"
NO_KERNEL = re.compile(r"aten::(new_)?empty.*|aten::(view|reshape|as_strided|detach|slice)$")


def does_nothing(event: FunctionEvent) -> bool:
    return bool(event.name == "aten::to" and not event.cpu_children)


def run_passes(scan: Path, way: str, passes: int) -> None:
    """Prints how many of PyTorch's own operators ran in the last."""
    cuda.current_stream = importlib.import_module("simtorch").stream
    x = voxels.voxelize_plainly(voxels.read_scan(scan), voxels.KITTI)
    model = cases.models_on_the_package().sp_middle_fhd().eval()
    dtype = torch.float32 if way == "autocast" else torch.float16

    def tensor(rows: int, where: str) -> package.SparseConvTensor:
        features, indices = x.features[:rows].to(where, dtype), x.indices[:rows].to(where)
        return package.SparseConvTensor(features, indices, x.spatial_shape, 1)

    if way in ("optimized", "capacities"):
        capacities = 2 * len(x.indices) if way == "capacities" else None
        model = package.optimize_for_inference(
            model.to(dtype), tensor(8, "cpu"), capacities=capacities
        )
    model.to("sim:0", dtype)
    first, *others = [tensor(rows, "sim:0") for rows in (8, len(x.indices))]
    with torch.autocast("sim", torch.float16, way == "autocast"):
        model(first)
        with profile() as seen:
            for given in others[:passes]:
                model(given)
    importlib.import_module("simtorch").synchronize("sim:0")
    outer = [
        event.name
        for event in seen.events()
        if event.cpu_parent is None and not does_nothing(event)
    ]
    print(sum(name.startswith("aten::") and not NO_KERNEL.match(name) for name in outer))


def counts(scan: str, simulator: str, way: str, passes: int) -> list[int]:
    command = [simulator, sys.executable, __file__, scan, way, str(passes)]
    settings = os.environ | {"CUDASIM_STATS": "1", "CUDASIM_RACES": "0"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
    launches = sum(map(int, re.findall(r"^ *(\d+)(?: +\d+){9} ", done.stderr, re.MULTILINE)))
    return [launches, int(done.stdout), *map(int, re.findall(r"host waits (\d+)", done.stderr))]


if __name__ == "__main__":
    if len(sys.argv) == 4:
        with torch.no_grad():
            run_passes(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    else:
        print(f"{'SpMiddleFHD in fp16':<24}{'launches':>10}{'PyTorch':>10}{'waits':>10}")
        for name in WAYS:
            fewer, more = (counts(sys.argv[1], sys.argv[2], name, passes) for passes in (0, 1))
            differences = (b - a for a, b in zip(fewer, more, strict=True))
            print(f"{name:<24}" + "".join(f"{number:10}" for number in differences), flush=True)
