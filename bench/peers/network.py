"""Each model from its ONNX file, over the built-in one; see bench/network."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file

import models
import voxels
from spvox.pytorch import export_onnx

Command = Sequence[str | Path]
ROUNDS = 9


def printed(command: Command, **environment: str) -> str:
    done = subprocess.run(
        command, check=True, capture_output=True, text=True, env=os.environ | environment
    )
    return done.stdout + done.stderr


def milliseconds(command: Command) -> float:
    output = printed([*command, "--threads", "1", "--repeat", "2"])
    return float(re.findall(r"forward: ([\d.]+)", output)[0])


def work(simulator: str, command: Command) -> list[int]:
    """The launches and the instructions of one more pass."""

    def counts(passes: str) -> list[int]:
        options = "--device", "cuda:0", "--dtype", "f16", "--repeat", passes
        output = printed([simulator, *command, *options], CUDASIM_STATS="1", CUDASIM_RACES="0")
        kernels = re.findall(r"^ *(\d+) +\d+ +(\d+) ", output, re.MULTILINE)
        return [sum(int(kernel[column]) for kernel in kernels) for column in (0, 1)]

    return [more - fewer for fewer, more in zip(counts("1"), counts("2"), strict=True)]


def compare(name: str, programs: Path, scan: Path, simulator: str | None, folder: Path) -> str:
    points = voxels.read_scan(scan)
    grids = {"spmiddlefhd": voxels.KITTI, "voxelres8x": voxels.NUSCENES}
    points = torch.nn.functional.pad(points, (0, int(name == "voxelres8x")))
    x = voxels.voxelize_plainly(points, grids.get(name) or voxels.fitted_grid(points))
    model = models.by_name(name, points.shape[1])
    models.calibrate(model, x)
    export_onnx(model, x, folder / "model.onnx")
    save_file({"indices": x.indices, "features": x.features}, folder / "input")
    built_in: Command = programs / "backbone", scan, "--model", name
    loaded: Command = programs / "infer", folder / "model.onnx", "--input", folder / "input"
    if simulator:
        ours, theirs = work(simulator, loaded), work(simulator, built_in)
        return f"{ours[0]} launches for {theirs[0]}, {ours[1] / theirs[1]:.3f} of the instructions"
    ratios = [milliseconds(loaded) / milliseconds(built_in) for _ in range(ROUNDS)]
    return f"{statistics.median(ratios):.3f} of the time"


def main(programs: str, scan: str, simulator: str | None = None) -> None:
    torch.manual_seed(0)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for name in ("spmiddlefhd", "voxelres8x", "spunet"):
            result = compare(name, Path(programs), Path(scan), simulator, Path(folder))
            print(f"{name}: {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
