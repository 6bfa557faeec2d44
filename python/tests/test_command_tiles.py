"""Tiles give the results of one whole run, within the memory that they are given."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import pipelines
import spvox.pytorch as spconv
from command import MAP, PROGRAM, Labeller, exported


def uneven_cloud(seed, count=9000):
    """Thin ground, clumps of very different sizes, and many points in one voxel; in any order."""
    random = np.random.default_rng(seed)
    middles = random.uniform([-30, -20, 0], [30, 20, 2], (25, 3))
    which = random.choice(25, count, p=random.dirichlet([2] * 25))
    points = random.normal(size=(count, 4))
    points[:, :3] = middles[which] + points[:, :3] * random.uniform(0.05, 1, (25, 1))[which]
    points[::3, :3] = random.uniform([-30, -20, 0], [30, 20, 0.3], (len(points[::3]), 3))
    points[1::20, :3] = middles[0] + points[1::20, 3:] / 1000
    return points[np.argsort(points[:, 1]) if seed % 2 else slice(None)].astype(np.float32)


def run_both_ways(spvox_run, model, points, room=700_000):
    np.save("in.npy", points)
    assert "tiles" not in spvox_run("run", model, "in.npy", "-o", "whole.npy", chunk=5000)
    printed = spvox_run("run", model, "in.npy", "-o", "tiled.npy", room=room, chunk=700)
    assert int(re.search(r"(\d+) tiles", printed)[1]) > 2
    whole = np.load("whole.npy")
    assert whole.tobytes() == np.load("tiled.npy").tobytes()
    return whole


class RandomUNet(nn.Module):
    def __init__(self, seed):
        super().__init__()
        random = np.random.default_rng(seed)

        def level(depth):
            kernel = random.choice([1, 3], 3).tolist()
            dilation = int(random.integers(1, 3))
            layers = [spconv.SubMConv3d(4, 4, kernel, dilation=dilation), nn.Tanh()]
            if depth:
                size, stride = random.integers(2, 4, 3).tolist(), int(random.integers(2, 4))
                padding, key = int(random.integers(2)), f"down{depth}"
                layers += [spconv.SparseConv3d(4, 4, size, stride, padding, indice_key=key)]
                layers += [level(depth - 1), spconv.SparseInverseConv3d(4, 4, size, key)]
            return spconv.SparseSequential(*layers)

        size, order = random.uniform(0.05, 0.12, 3).tolist(), ["xyz", "zyx"][seed % 2]
        most = [None, 1, 3][seed % 3]
        self.voxelize = spconv.Voxelize(size, max_points=most, axis_order=order, align=36)
        self.body = level(2)

    def forward(self, points):
        x, voxels = self.voxelize(points)
        return self.body(x).features[voxels]


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_on_random_clouds(seed, spvox_run):
    torch.manual_seed(seed)
    model, points = RandomUNet(seed), uneven_cloud(seed)
    found = run_both_ways(spvox_run, exported(model, "model.onnx"), points)
    with torch.no_grad():
        np.testing.assert_allclose(found["output"], model(torch.from_numpy(points)), atol=1e-4)


@pytest.mark.parametrize(
    "kind",
    [pipelines.SpUNet, pipelines.FieldUNet, pipelines.TorchSparseUNet, pipelines.SmartTree],
)
def test_models_of_the_usual_shapes(kind, spvox_run):
    run_both_ways(spvox_run, exported(kind(), "model.onnx"), uneven_cloud(1), 1_200_000)


def test_a_model_with_a_range_gives_zeros_outside_it(spvox_run):
    model, points = Labeller(), uneven_cloud(2)
    model.voxelize = spconv.Voxelize(0.25, [-30, -20, -4, 8, 20, 4])
    scores = run_both_ways(spvox_run, exported(model, "model.onnx"), points)["scores"]
    assert not scores[points[:, 0] >= 8].any() and scores[points[:, 0] < 8].any(1).mean() > 0.5
    printed = spvox_run("run", "model.onnx", "in.npy", "-o", "a.npy", "--origin=99,0,0", status=1)
    assert "no point lies in the model's range" in printed


def test_a_map_with_strays_in_any_order_gets_the_labels_of_its_local_twin(labeller, spvox_run):
    local = (uneven_cloud(0) * 64).round() / 64
    local = local[np.unique(np.floor(local[:, :3] * 4), axis=0, return_index=True)[1]]
    order = np.random.default_rng(0).permutation(len(local))
    strays = [[0, 0, 0, 1], [np.nan, 1, 2, 3], [1, np.inf, 2, 3]]
    np.save("in.npy", np.concatenate([local[order] + [*MAP, 0], strays]))
    printed = spvox_run("run", labeller, "in.npy", "-o", "out.npy")
    assert "origin 5120" in printed and "zeros for 2 " in printed
    labels, scores = pipelines.run(labeller, local)
    found = np.load("out.npy")[:-3]
    assert np.array_equal(found["classification"], labels[order])
    assert np.array_equal(found["scores"], scores[order])


class Wrapped(Labeller):
    def __init__(self, before=None, after=None, **options):
        super().__init__()
        self.before, self.after = before or (lambda p: p), after or (lambda y, *_: y.features)
        self.voxelize, self.norm = spconv.Voxelize(0.25, **options), nn.Conv1d(3, 3, 3, padding=1)

    def forward(self, points):
        x, voxels = self.voxelize(self.before(points))
        return self.after(self.body(x.replace_feature(x.features[:, 3:])), self.norm)[voxels]


def test_fields_that_are_scaled_in_place_and_an_output_of_matrices(spvox_run):
    def scaled(points):
        points = points.clone()
        points[:, 3] /= 255
        return points

    model = Wrapped(scaled, lambda y, _: y.features.repeat(1, 2).view(-1, 2, 3))
    found = run_both_ways(spvox_run, exported(model, "model.onnx"), uneven_cloud(0))
    assert found["output"].shape == (9000, 6)


NOT_LOCAL = {
    "global pooling": {"after": lambda y, _: y.features + spconv.SparseGlobalMaxPool()(y)},
    "node ReduceMean": {"after": lambda y, _: (y.features - y.features.mean(0)).argmax(1)},
    "node (Transpose|Conv)": {"after": lambda y, conv: conv(y.features.T[None])[0].T},
    "depends on points beyond": {"after": lambda y, _: y.features * y.features.shape[0]},
    "moves or drops points": {"before": lambda points: points * 2},
    "max_voxels": {"max_voxels": 50_000},
}


@pytest.mark.parametrize("reason", NOT_LOCAL)
def test_a_model_that_cannot_be_tiled_runs_whole_or_is_refused(reason, spvox_run, tmp_path):
    model, points = exported(Wrapped(**NOT_LOCAL[reason]), "model.onnx"), uneven_cloud(0)
    np.save("in.npy", points)
    assert "tiles" not in spvox_run("run", model, "in.npy", "-o", "whole.npy", room=1_500_000)
    assert np.array_equal(np.load("whole.npy")["output"], pipelines.run(model, points)[0])
    printed = spvox_run("run", model, "in.npy", "-o", "out.npy", room=300_000, status=1)
    assert re.search(f"cannot be cut into tiles, since.*{reason}.*--memory", printed)
    assert not (tmp_path / "out.npy").exists()


def test_a_clump_within_one_halo_that_does_not_fit_is_refused(labeller, spvox_run):
    np.save("in.npy", np.random.default_rng(0).random((9000, 4)))
    printed = spvox_run("run", labeller, "in.npy", "-o", "out.npy", room=300_000, status=1)
    assert "its densest part" in printed


def peak_of(*words):
    """A child of this large process would inherit its peak, so a small one stands between."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    lines = subprocess.check_output([sys.executable, "-c", measure, *PROGRAM, *words], text=True)
    return lines, int(lines.split()[-1]) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_first_guess_that_is_too_low_does_not_break_the_limit(tmp_path, monkeypatch):
    """Each lone voxel spreads to 27 cells."""
    monkeypatch.chdir(tmp_path)
    model = Labeller()
    model.body = spconv.SparseSequential(
        spconv.SparseConv3d(1, 16, 3, 1, 1, indice_key="spread"),
        spconv.SparseInverseConv3d(16, 3, 3, "spread"),
    )
    exported(model, "model.onnx")
    np.save("in.npy", np.random.default_rng(0).random((150_000, 4), "f4") * [300, 300, 30, 1])
    _, whole = peak_of("run", "model.onnx", "in.npy", "-o", "whole.npy", "--threads", "2")
    printed, tiled = peak_of(
        "run", "model.onnx", "in.npy", "-o", "tiled.npy", "--memory", "300M", "--threads", "2"
    )
    assert "tiles" in printed and tiled <= 300 * 2**20 < whole
    assert np.load("whole.npy").tobytes() == np.load("tiled.npy").tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("suffix", ["las", "ply"])
def test_wide_outputs_stay_within_the_limit(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported(Labeller(96), "model.onnx")
    np.save("in.npy", np.random.default_rng(0).random((300_000, 4), "f4") * [100, 100, 1, 1])
    options = "-o", f"out.{suffix}", "--memory", "250M", "--threads", "2", "--picture"
    assert peak_of("run", "model.onnx", "in.npy", *options)[1] <= 250 * 2**20
