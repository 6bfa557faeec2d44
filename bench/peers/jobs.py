"""Writes the race's jobs: for each case, one file with the voxels and weights that all are given.

A heat is a folder of jobs that one process of each contestant runs. The peers tune a kernel once,
on the first input that it meets, so inputs of different sizes are in different heats.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import models
import voxels
from library import spconv
from models import Sparse


@dataclass
class Network:
    title: str
    grid: voxels.Grid
    channels: int
    loss_scale: float
    """Keeps the first layer's gradient, and all that it is made from, within fp16's range."""


# Four of these hold under 2^31 cells, so that the peers keep their 32-bit keys.
STREET = voxels.Grid([0.05] * 3, [-51.2, -51.2, -3], [51.2, 51.2, 1.8], [0] * 3, 10, x_first=True)
NETWORKS = {
    "spmiddlefhd": Network("SpMiddleFHD", voxels.KITTI, 4, 2**6),
    "voxelres8x": Network("VoxelResBackBone8x", voxels.NUSCENES, 5, 2**6),
    "spunet": Network("SpUNet", STREET, 4, 2**-8),
}
WIDTHS = (64, 128, 256, 512)
TURNS_IN_DEGREES = (0, 10, -10, 20)


@dataclass
class Job:
    title: str
    options: dict[str, str]
    x: Sparse
    model: nn.Module


def turned(points: torch.Tensor, degrees: float) -> torch.Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    plane = points[:, :2] @ points.new_tensor([[cos, sin], [-sin, cos]])
    return torch.cat((plane, points[:, 2:]), 1)


def batch_of(points: torch.Tensor, grid: voxels.Grid, size: int) -> Sparse:
    """Each sample is the scan, turned by another angle."""
    samples = [voxels.voxelize_plainly(turned(points, by), grid) for by in TURNS_IN_DEGREES[:size]]
    for number, sample in enumerate(samples):
        sample.indices[:, 0] = number
    features = torch.cat([sample.features for sample in samples])
    indices = torch.cat([sample.indices for sample in samples])
    return spconv.SparseConvTensor(features, indices, samples[0].spatial_shape, size)


def layer_jobs(points: torch.Tensor) -> Iterator[Job]:
    """On the cells of SpMiddleFHD's third stage, in a batch of two."""
    x = batch_of(points, voxels.KITTI, 2)
    for _ in range(2):
        _, x = spconv.SparseConv3d(1, 1, 3, 2, 1).find_pairs(x)
    for width in WIDTHS:
        x = x.replace_feature(torch.randn(len(x.indices), width))
        conv = spconv.SubMConv3d(width, width, 3, bias=False)
        yield Job(f"layer of {width}, forward", {"task": "layer"}, x, conv)
        yield Job(f"layer of {width}, with backward", {"task": "train_layer"}, x, conv)


def network_jobs(points: torch.Tensor, batch_size: int) -> Iterator[Job]:
    for name, network in NETWORKS.items():
        padded = nn.functional.pad(points, (0, network.channels - points.shape[1]))
        x = batch_of(padded, network.grid, batch_size)
        model = models.by_name(name, network.channels).to(points.device)
        models.calibrate(model, x)
        yield Job(f"{network.title}, forward", {"task": "forward", "model": name}, x, model)

        # Rounding decides which way a ReLU falls near zero, and that would swamp the comparison of
        # gradients. So all norms but the last get a bias that leaves few values there.
        for norm in [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)][:-1]:
            norm.bias += 4
        first, _ = next(model.named_parameters())
        options = {"task": "train", "model": name, "parameter": first}
        options["loss_scale"] = str(network.loss_scale)
        yield Job(f"{network.title}, with backward", options, x, model)


def save(job: Job, path: Path, common: dict[str, str]) -> None:
    tensors = {f"model.{key}": value for key, value in job.model.state_dict().items()}
    tensors["features"], tensors["indices"] = job.x.features.half(), job.x.indices
    tensors["shape"] = torch.tensor(job.x.spatial_shape)
    sizes = {"batch_size": str(job.x.batch_size), "rows": str(len(job.x.indices))}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(
        {key: value.cpu().contiguous() for key, value in tensors.items()},
        path,
        common | job.options | sizes | {"title": job.title},
    )


def write_jobs(points: torch.Tensor, folder: Path, device: str) -> None:
    """`device` is where the jobs are to run. They are made on that of `points`."""
    torch.manual_seed(0)
    results = folder.resolve() / "results.safetensors"
    common = {"device": device, "threads": "1", "instruction_set": "", "results": str(results)}
    heats = layer_jobs(points), network_jobs(points, 1), network_jobs(points, 4)
    with torch.no_grad():
        for heat, jobs in enumerate(heats):
            for number, job in enumerate(jobs):
                save(job, folder / f"heat{heat}" / f"{number:02}.safetensors", common)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path, help="in KITTI's format")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda:0", help="cuda:N for fp16, or cpu for fp32")
    given = parser.parse_args()
    write_jobs(voxels.read_scan(given.scan)[:, :4].to(given.device), given.folder, given.device)
