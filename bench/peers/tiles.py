"""Forests through `spvox run`, whole and in tiles; see bench/tiles."""

import filecmp
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import torch
from safetensors.torch import load_file

import networks
import spvox.pytorch

MAP, SPACING = np.array([512_000.0, 5_120_000.0, 300.0]), 1.5
MEASURED = (  # a child of this large process would start from its peak
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class SmartTree(torch.nn.Module):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.voxelize = spvox.pytorch.Voxelize(0.01, max_points=1)
        self.network = networks.smart_tree(spvox.pytorch)
        self.network.load_state_dict(load_file(weights))

    def forward(self, points: torch.Tensor) -> dict[str, torch.Tensor]:
        x, voxels = self.voxelize(points)
        y = self.network(x)
        return {"classification": y["class"].argmax(1)[voxels], "radius": y["radius"].exp()[voxels]}


def plant(path: Path, tree: np.ndarray, count: int) -> None:
    """Copies of a tree whose y is up, each turned at random, whose crowns touch."""
    header, random = laspy.LasHeader(version="1.4", point_format=6), np.random.default_rng(0)
    header.scales, header.offsets = [0.001] * 3, MAP
    trees = math.ceil(count / len(tree))
    with laspy.open(path, "w", header=header) as file:
        for number in range(trees):
            own = tree[: count - number * len(tree)]
            ground = (own[:, 0] + 1j * own[:, 2]) * np.exp(1j * random.uniform(0, 2 * np.pi))
            ground += SPACING * complex(*divmod(number, math.isqrt(trees))) + complex(*MAP[:2])
            record = laspy.ScaleAwarePointRecord.zeros(len(own), header=header)
            record.x, record.y, record.z = ground.real, ground.imag, own[:, 1] + MAP[2]
            file.write_points(record)


def timed(model: Path, cloud: Path, output: Path, memory: str) -> float:
    options = "-o", output, "--memory", memory, "--fields", "x,z,y"
    command = sys.executable, "-m", "spvox", "run", model, cloud, *options
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, *command], text=True)
    seconds, (report, peak) = time.perf_counter() - start, printed.splitlines()
    print(f"{seconds:7.1f} s {int(peak) / 1024:7.0f} MB  {report.split(': ')[1]}", flush=True)
    return seconds


def main(source: Path, millions: float, folder: Path) -> None:
    tree, model = load_file(source / "input.safetensors")["features"], folder / "model.onnx"
    spvox.pytorch.export_pipeline(SmartTree(source / "weights.safetensors"), tree, model)
    cloud, tiled, whole = (folder / f"{name}.laz" for name in ("forest", "tiled", "whole"))
    seconds = {}
    for share in 1, 0.1, 0.3:
        plant(cloud, tree.double().numpy(), round(share * millions * 1e6))
        seconds[share] = timed(model, cloud, tiled, "2G")
    at_once = timed(model, cloud, whole, "1T")
    if not filecmp.cmp(tiled, whole, shallow=False):
        sys.exit("The tiled result differs from the whole one")
    print(f"ten times the points: {seconds[1] / seconds[0.1]:.2f} times as long")
    print(f"tiles: {seconds[0.3] / at_once:.2f} times as long as a whole run, for the same file")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 50, Path(scratch))
