"""The host's share of a pass, on a tensor so small that its kernels cost nothing."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import nn

import cases
import library
import models
import spvox.pytorch as package
import voxels
from models import Sparse
from spvox.utils import Point2VoxelCPU3d

Work = Callable[[], object]
GRID = [41, 1600, 1408]
ROUNDS = 15


def microseconds(*works: Work) -> list[float]:
    """Medians over rounds that run each in turn, for about 20 ms."""

    def each(work: Work, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    counts = [max(round(0.02 / min(each(work, 1) for _ in range(4))), 1) for work in works]
    rounds = [list(map(each, works, counts)) for _ in range(ROUNDS)]
    return [1e6 * statistics.median(times) for times in zip(*rounds, strict=True)]


def show(title: str, first: Work, second: Work, target: str) -> None:
    a, b = microseconds(first, second)
    print(f"{title:<58}{a:10.1f}{b:10.1f}{a / b:8.2f}  {target}", flush=True)


def tiny(channels: int, on: ModuleType, repeats: int = 0) -> Callable[[], Sparse]:
    """Makes tensors with no pairs, of four neighbouring cells."""
    cells = [[0, 20, 800, 700], [0, 20, 800, 701], [0, 20, 801, 701], [0, 21, 801, 701]]
    indices = torch.tensor(cells + cells[:repeats], dtype=torch.int32)
    features = torch.randn(len(indices), channels)
    return lambda: on.SparseConvTensor(features, indices, GRID, 1)


def training_step(model: nn.Module, make_input: Callable[[], Sparse]) -> Work:
    parameters = list(model.train().parameters())

    def step() -> None:
        for parameter in parameters:
            parameter.grad = None
        features = model(make_input()).features
        features.backward(features.detach())

    return step


def time_layers() -> None:
    x, linear = tiny(16, package)(), nn.Linear(16, 16)
    conv = package.SubMConv3d(16, 16, 3, bias=False, indice_key="cached")
    show(
        "a layer on cached pairs, over nn.Linear",
        lambda: conv(x),
        lambda: linear(x.features),
        "3 or less",
    )
    theirs, ours = (
        on.SubMConv3d(512, 512, 3, bias=False, indice_key="cached")
        for on in (library.spconv, package)
    )
    a, b = theirs(tiny(512, library.spconv)()), ours(tiny(512, package)())
    show(
        "spconv over spvox: a layer of 512 channels",
        lambda: theirs(a),
        lambda: ours(b),
        "1 or more",
    )


def time_networks() -> None:
    theirs = models.sp_middle_fhd().eval()
    ours = cases.models_on_the_package().sp_middle_fhd().eval()
    peer, own = tiny(4, library.spconv), tiny(4, package)
    optimized = package.optimize_for_inference(ours, own())
    title = "spconv over spvox: SpMiddleFHD"
    show(title, lambda: theirs(peer()), lambda: ours(own()), "6 or more")
    show(f"{title}, optimized", lambda: theirs(peer()), lambda: optimized(own()), "12 or more")
    with torch.enable_grad():
        step = training_step(ours, own)
        show(f"{title}, with backward", training_step(theirs, peer), step, "2.5 or more")
        repeated = training_step(ours, tiny(4, package, repeats=2))
        show("a step with repeated cells, over one without", repeated, step, "1.1 or less")


def time_voxelizers(scan: Path) -> None:
    from cumm import tensorview
    from spconv.utils import Point2VoxelCPU3d as Theirs

    grid, points = voxels.KITTI, voxels.read_scan(scan).numpy()
    theirs, ours = (
        kind(grid.voxel_size, grid.low + grid.high, 4, 60000, grid.max_points)
        for kind in (Theirs, Point2VoxelCPU3d)
    )

    def arrays(voxelizer: Point2VoxelCPU3d, given: object) -> list[np.ndarray]:
        return [result.numpy() for result in voxelizer.point_to_voxel(given)]

    works = (lambda: arrays(theirs, tensorview.from_numpy(points))), (lambda: arrays(ours, points))
    assert all(map(np.array_equal, works[0](), works[1]())), "the voxels differ"
    show("spconv over spvox: Point2VoxelCPU3d on the scan", *works, "1.2 or more")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(f"peer: {library.NAME}. Times are medians in microseconds, on one thread.")
    print(f"{'':<58}{'first':>10}{'second':>10}{'ratio':>8}  target")
    with torch.no_grad():
        time_layers()
        time_networks()
    time_voxelizers(Path(sys.argv[1]))
