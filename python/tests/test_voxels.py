"""The voxel generators, against spconv's."""

import copy
import pickle

import numpy as np
import pytest
import spconv.utils
import torch
from cumm import tensorview
from spconv.pytorch import utils as theirs
from torch.utils.data import DataLoader

import spvox
import spvox.utils
from spvox.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id
from support import close, same_bits

SIZE, RANGE = [0.3, 0.4, 0.7], [-1, -1.2, -1.4, 1.1, 1.2, 1.4]


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize("max_voxels", [5, 1000])
def test_voxels_and_their_order_are_spconvs(ndim, max_voxels, device):
    grid = [0.3, 0.4, 0.7, 0.5][:ndim], [-1.0] * ndim + [1.1, 1.4, 1.8, 1.0][:ndim]
    points, peer = torch.randn(400, 5), theirs.PointToVoxel(*grid, 5, max_voxels, 3)
    voxelizer = PointToVoxel(*grid, 5, max_voxels, 3, device)
    actual = voxelizer.generate_voxel_with_id(points.to(device))
    expected = peer.generate_voxel_with_id(points)
    assert [t.dtype for t in actual] == [t.dtype for t in expected]
    assert same_bits(actual, expected)
    for name in ("vsize", "coors_range", "grid_size", "grid_stride"):
        assert getattr(voxelizer, name) == getattr(peer, name)
    back = gather_features_by_pc_voxel_id(actual[0], actual[3], 7)
    assert same_bits([back], [theirs.gather_features_by_pc_voxel_id(*expected[::3], 7)])


@pytest.mark.parametrize("ndim", [2, 3])
def test_points_that_are_absent_or_not_finite_make_no_voxel(ndim, device):
    voxelizer = PointToVoxel([1] * ndim, [0] * ndim + [2] * ndim, 3, 10, 2, device)
    for points in (torch.empty(0, 3), torch.tensor([[torch.nan, 1, 1], [1, torch.inf, 1]])):
        voxels, indices, _, ids = voxelizer.generate_voxel_with_id(points.to(device))
        assert (voxels.shape, indices.shape) == ((0, 2, 3), (0, ndim))
        assert ids.tolist() == [-1] * len(points)
        assert not gather_features_by_pc_voxel_id(voxels, ids).any()


def test_empty_slots_can_hold_the_mean(device):
    points = torch.tensor([[0.25, 0, 0], [1.5, 0, 0], [0.75, 0, 0]]).to(device)
    voxels, _, _ = PointToVoxel([1] * 3, [0, 0, 0, 2, 2, 2], 3, 9, 3, device)(points, True, True)
    assert voxels[..., 0].tolist() == [[0.25, 0.75, 0.5], [1.5] * 3]


def test_the_numpy_generators_agree_with_spconvs():
    points = torch.randn(300, 4).numpy()
    peer = spconv.utils.Point2VoxelCPU3d(SIZE, RANGE, 4, 50, 3)
    expected = [t.numpy() for t in peer.point_to_voxel(tensorview.from_numpy(points))]
    generator = spvox.utils.Point2VoxelCPU3d(SIZE, RANGE, 4, 50, 3)
    second = spvox.utils.VoxelGeneratorV2(SIZE, RANGE, 3, 50)
    named = second.generate(points)
    for actual in (
        [t.numpy() for t in generator.point_to_voxel(tensorview.from_numpy(points))],
        spvox.utils.VoxelGenerator(SIZE, RANGE, 3, full_mean=False).generate(points, 50),
        [named["voxels"], named["coordinates"], named["num_points_per_voxel"]],
    ):
        assert all(np.array_equal(a, b) for a, b in zip(actual, expected, strict=True))
    assert second.grid_size.tolist()[::-1] == generator.grid_size == peer.grid_size
    assert np.array_equal(named["voxel_point_mask"].sum((1, 2)), expected[2])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_voxelizer_is_copied_and_runs_in_data_loader_workers(start):
    torch.set_num_threads(2)  # so that a forked worker inherits threads that are not there
    clouds, voxelizer = list(torch.randn(2, 20000, 4)), PointToVoxel(SIZE, RANGE, 4, 500, 3)
    expected = [voxelizer(cloud) for cloud in clouds]
    voxelizer = pickle.loads(pickle.dumps(copy.deepcopy(voxelizer)))
    loader = DataLoader(
        clouds, None, num_workers=1, collate_fn=voxelizer, multiprocessing_context=start
    )
    assert all(same_bits(a, b) for a, b in zip(loader, expected, strict=True))


def test_the_gradient_of_points_sums_in_their_voxels(device):
    rows = torch.ones(3, 1).to(device).requires_grad_()
    gather_features_by_pc_voxel_id(rows, torch.tensor([2, -1, 2, 0])).sum().backward()
    close(rows.grad, torch.tensor([[1], [0], [2]]))


@pytest.mark.parametrize(
    ("message", "run"),
    [
        ("twice as many bounds", lambda: PointToVoxel(SIZE, RANGE[:4], 4, 1, 1)),
        ("must be positive", lambda: PointToVoxel([0, 1, 1], RANGE, 4, 1, 1)),
        ("got 0 and 1", lambda: PointToVoxel(SIZE, RANGE, 4, 0, 1)),
        ("got the shape", lambda: PointToVoxel(SIZE, RANGE, 4, 1, 1)(torch.ones(2, 3))),
        ("got ndarray", lambda: PointToVoxel(SIZE, RANGE, 3, 1, 1)(np.ones((2, 3)))),
        ("on cpu but", lambda: PointToVoxel(SIZE, RANGE, 3, 1, 1, "cuda")(torch.ones(2, 3))),
        (
            "voxel 2, outside",
            lambda: gather_features_by_pc_voxel_id(torch.ones(2), torch.tensor([2])),
        ),
        ("not offered", lambda: spvox.utils.VoxelGeneratorV2(SIZE, RANGE, 1, block_filtering=True)),
    ],
)
def test_bad_input_is_named(message, run):
    with pytest.raises(spvox.InvalidArgument, match=message):
        run()


def test_points_and_ranges_in_map_coordinates_keep_their_precision(device):
    corner = 5_000_000.3
    voxelizer = PointToVoxel([0.1] * 3, [0, corner, 0, 1, corner + 0.7, 1], 3, 10, 2, device)
    points = torch.tensor(
        [[0, corner + y, 0] for y in (0.25, 0.05, 0.26, 0.15)], dtype=torch.float64
    )
    voxels, indices, counts = voxelizer(points.to(device))
    assert voxelizer.grid_size == [10, 7, 10]
    assert (indices[:, 1].tolist(), counts.tolist()) == ([2, 0, 1], [2, 1, 1])
    assert torch.equal(voxels[0].cpu(), points[[0, 2]])
