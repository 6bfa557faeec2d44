"""What the tests of the command share."""

import subprocess
import sys

import laspy
import numpy as np
from torch import nn

import pipelines
import spvox.pytorch as spconv
from support import with_statistics

MAP = np.array([512_000.0, 5_120_000.0, 128.0])
"""It lies on the lattice of every model here."""
PROGRAM = sys.executable, "-m", "spvox"
FIELDS = ["x", "y", "z", "intensity"]


class Labeller(nn.Module):
    """It ignores where its points lie."""

    def __init__(self, classes=3):
        super().__init__()
        self.voxelize = spconv.Voxelize(0.25, max_points=2)
        self.body = spconv.SparseSequential(
            pipelines.unit(spconv.SparseConv3d(1, 8, 3, 2, 1, indice_key="down")),
            spconv.SparseInverseConv3d(8, classes, 3, "down", bias=False),
        )

    def forward(self, points):
        x, voxels = self.voxelize(points)
        scores = self.body(x.replace_feature(x.features[:, 3:].clamp(max=9))).features
        return {"classification": scores.argmax(1)[voxels], "scores": scores[voxels]}


def exported(model, path, **options):
    spconv.export_pipeline(with_statistics(model), pipelines.cloud(400), path, **options)
    return path


def points_on_a_lattice(count, seed=0):
    """fp32 and LAS both hold them exactly."""
    points = (pipelines.cloud(count, seed=seed).numpy() * 64).round() / 64
    points[:, 3] = np.arange(count) % 7
    return points


def save_las(path, points, point_format=3, version="1.2"):
    las = laspy.create(point_format=point_format, file_version=version)
    las.header.scales, las.header.offsets = [1 / 64] * 3, MAP
    las.x, las.y, las.z = (points[:, :3] + MAP).T
    las.intensity, las.gps_time = points[:, 3].astype(int), 3e8 + np.arange(len(points)) / 1000
    las.synthetic = np.arange(len(points)) % 2
    las.write(path)
    return las


def started(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*PROGRAM, *map(str, words)], **pipes | options)
