"""The module `Voxelize`, against a loop over the points."""

import copy
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import spvox
import spvox.minkowski as ME
import spvox.pytorch as spconv
from pipelines import RANGE, cloud
from spvox.pytorch import Voxelize
from support import close


def by_loop(points, size, bounds, max_points, max_voxels, dtype):
    """The cells in x, y, z order, their means, and the voxel of each point."""
    low, size = np.array(bounds[:3] if bounds else [0] * 3, dtype), np.array(size, dtype)
    members, voxels = {}, []
    for point in points.numpy():
        cell = np.floor((point[:3].astype(dtype) - low) / size)
        inside = not bounds or ((cell >= 0) & (cell < np.round((bounds[3:] - low) / size))).all()
        key = tuple(cell.tolist())
        if inside and np.isfinite(cell).all() and (key in members or len(members) != max_voxels):
            members.setdefault(key, []).append(point)
        voxels.append(list(members).index(key) if key in members else -1)
    means = [np.mean(own[:max_points], 0, np.float64) for own in members.values()]
    return torch.tensor(list(members)).int(), torch.from_numpy(np.stack(means)), voxels


@pytest.mark.parametrize("bounds", [None, RANGE])
@pytest.mark.parametrize(
    ("max_points", "max_voxels", "order", "in_double"),
    [(None, None, "zyx", False), (2, 90, "xyz", False), (1, None, "xyz", True)],
)
def test_against_a_loop(device, bounds, max_points, max_voxels, order, in_double):
    points, size = cloud(400), [0.1, 0.3, 0.5]
    points[:150, :3] = (points[:150, :3] * 10).round() / 10  # where the division's type matters
    points[3, 0], points[5, 1], points[7, :3] = torch.nan, -torch.inf, -1e-20
    options = {"max_voxels": max_voxels, "axis_order": order, "divide_in_double": in_double}
    x, voxels = Voxelize(size, bounds, max_points, **options, align=8)(points.to(device))
    cells, means, expected = by_loop(
        points, size, bounds, max_points, max_voxels, "f8" if in_double else "f4"
    )
    assert voxels.tolist() == expected and not x.indices[:, 0].any()
    close(x.features, means, 1e-6)

    step = 1 if order == "xyz" else -1
    found, shape = x.indices.cpu()[:, 1:][:, [0, 1, 2][::step]], x.spatial_shape[::step]
    if bounds:
        assert torch.equal(found, cells) and shape == [80, 27, 4]
    else:
        assert len((found - cells).unique(dim=0)) == 1 and not ((found - cells) % 8).any()
        assert found.min() >= 16 and (torch.tensor(shape) - found).min() > 16


def test_the_extent_of_a_cloud_changes_no_result(device):
    layers = [spconv.SparseConv3d(4, 4, 3, 2, indice_key=str(i)) for i in range(3)]
    layers += [spconv.SparseInverseConv3d(4, 4, 3, str(i)) for i in (2, 1, 0)]
    model, points = spconv.SparseSequential(*layers).to(device), cloud(100)

    def results(points):
        x, voxels = Voxelize(0.25, align=8)(points.to(device))
        return model(x).features[voxels[:100]]

    outliers = torch.tensor([[-30.3, -41.1, -27.7, 0], [90, 77, 31, 0]])
    assert torch.equal(results(points), results(torch.cat([points, outliers])))


def test_a_batch_and_the_gradient_of_the_means(device):
    clouds = [cloud(30).double(), torch.empty(0, 4).double(), cloud(20, seed=1).double() * 9]
    clouds = [points.to(device).requires_grad_() for points in clouds]
    voxelize = pickle.loads(pickle.dumps(copy.deepcopy(Voxelize(0.5, max_points=2))))
    x, voxels = voxelize(clouds)
    assert x.batch_size == 3 and x.indices[voxels, 0].tolist() == [0] * 30 + [2] * 20
    close(x.features[voxels], torch.cat([(y := voxelize(c))[0].features[y[1]] for c in clouds]))
    assert spconv.SparseGlobalMaxPool()(x).shape == (3, 4)

    gradient = torch.cat(torch.autograd.grad(x.features.sum(), clouds))[:, 0].tolist()
    rows = voxels.tolist()
    shares = [(rows[:i].count(row) < 2) / min(rows.count(row), 2) for i, row in enumerate(rows)]
    assert gradient == shares


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Voxelize([1, 2]), "voxel_size must be 1 or 3"),
        (lambda: Voxelize(0), "voxel_size must be above 0"),
        (lambda: Voxelize(1, [0, 0, 0, 1, 1, -1]), r"give a range 1 to 2\^24"),
        (lambda: Voxelize(1, max_points=0), "max_points must be"),
        (lambda: Voxelize(1, axis_order="yxz"), "axis_order must be zyx or xyz"),
        (lambda: Voxelize(1)(torch.ones(5, 2)), "need x, y and z"),
        (lambda: Voxelize(1)(np.ones((5, 3))), "must be a torch.Tensor"),
        (
            lambda: Voxelize(0.01)(torch.tensor([[0.0, 0, 0], [5e6, 0, 0]])),
            "axis x.*drop the outliers",
        ),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(spvox.InvalidArgument, match=cause):
        make()


@pytest.mark.parametrize(("bounds", "signed"), [(RANGE, False), (None, False), (None, True)])
def test_infer_voxelizes_a_scan_as_the_file_says(bounds, signed, example, tmp_path):
    voxelize = Voxelize([0.1, 0.2, 0.3], bounds, 2, axis_order="xyz", divide_in_double=True)
    model = ME.MinkowskiConvolution(4, 2, 3, dimension=3) if signed else spconv.SubMConv3d(4, 2, 3)

    def voxels(points):
        x = voxelize(points)[0]
        return ME.SparseTensor(x.features, x.indices) if signed else x

    spconv.export_onnx(model, voxels(cloud(90)), tmp_path / "model.onnx", voxelize=voxelize)
    points = cloud(500, high=(80, 4, 1), seed=1)
    np.save(tmp_path / "scan.npy", points.numpy())
    example("infer", "model.onnx", "--input", "scan.npy", "--output", "y.safetensors")
    close(
        load_file(tmp_path / "y.safetensors")["output.features"],
        model(voxels(points)).features,
        1e-5,
    )
