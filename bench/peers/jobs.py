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
SHELL_WIDTHS = {1: (64, 128, 256), 2: (512, 1024)}
"""By what divides the shell's side: a generative model has its widest layers on coarse cells."""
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


def third_stage(points: torch.Tensor) -> Sparse:
    """The cells of that stage of SpMiddleFHD, in a batch of two."""
    x = batch_of(points, voxels.KITTI, 2)
    for _ in range(2):
        _, x = spconv.SparseConv3d(1, 1, 3, 2, 1).find_pairs(x)
    return x


def shell(side: int) -> Sparse:
    """The cells of a cube whose centres lie within 1.25 cells under its inscribed sphere."""
    squares = (torch.arange(side, dtype=torch.float64) + 0.5 - side / 2).square()
    depth = side / 2 - (squares[:, None, None] + squares[:, None] + squares).sqrt()
    indices = ((depth >= 0) & (depth <= 1.25))[None].nonzero().int()
    return spconv.SparseConvTensor(torch.zeros(len(indices), 1), indices, [side] * 3, 1)


def layer_jobs(title: str, x: Sparse, widths: tuple[int, ...]) -> Iterator[Job]:
    for width in widths:
        x = x.replace_feature(torch.randn(len(x.indices), width))
        conv = spconv.SubMConv3d(width, width, 3, bias=False)
        yield Job(f"{title} of {width}, forward", {"task": "layer"}, x, conv)
        yield Job(f"{title} of {width}, with backward", {"task": "train_layer"}, x, conv)


def mixed(job: Job) -> Job:
    """A training step under autocast, in which each two samples are laid over each other as Mix3D
    does. The rows that repeat a cell come last."""
    indices = job.x.indices.clone()
    indices[:, 0] //= 2
    cells, places = indices.unique(dim=0, return_inverse=True)
    rows = torch.arange(len(indices), device=indices.device)
    firsts = rows.new_zeros(len(cells)).scatter_reduce(0, places, rows, "amin", include_self=False)
    order = (firsts[places] != rows).int().argsort(stable=True)
    x = spconv.SparseConvTensor(
        job.x.features[order], indices[order], job.x.spatial_shape, job.x.batch_size // 2
    )
    options = job.options | {"autocast": "1", "distinct_rows": str(len(cells))}
    return Job("SpUNet, mixed, under autocast", options, x, job.model)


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
        yield (training := Job(f"{network.title}, with backward", options, x, model))
        if name == "spunet" and batch_size > 1:
            yield mixed(training)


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


def heats_of(kind: str, points: torch.Tensor, shell_side: int) -> list[Iterator[Job]]:
    if kind == "networks":
        return [network_jobs(points, 1), network_jobs(points, 4)]
    shells = [layer_jobs("shell", shell(shell_side // by), of) for by, of in SHELL_WIDTHS.items()]
    return [layer_jobs("layer", third_stage(points), WIDTHS), *shells]


def write_jobs(heats: list[Iterator[Job]], folder: Path, device: str) -> None:
    """`device` is where the jobs are to run."""
    torch.manual_seed(0)
    results = folder.resolve() / "results.safetensors"
    common = {"device": device, "threads": "1", "instruction_set": "", "results": str(results)}
    with torch.no_grad():
        for heat, jobs in enumerate(heats):
            for number, job in enumerate(jobs):
                save(job, folder / f"heat{heat}" / f"{number:02}.safetensors", common)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["layers", "networks"])
    parser.add_argument("scan", type=Path, help="in KITTI's format")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda:0", help="cuda:N for fp16, or cpu for fp32")
    parser.add_argument("--shell-side", type=int, default=256)
    given = parser.parse_args()
    scan = voxels.read_scan(given.scan)[:, :4].to(given.device)
    write_jobs(heats_of(given.kind, scan, given.shell_side), given.folder, given.device)
