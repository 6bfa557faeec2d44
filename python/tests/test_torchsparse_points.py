"""TorchSparse's point operations, its utilities, and the paths that projects import."""

import itertools
import sys
from importlib import import_module
from operator import attrgetter
from unittest import mock

import numpy as np
import pytest
import torch

from spvox import InvalidArgument
from spvox._aliases import become
from spvox.torchsparse import v1, v2
from support import close

F1, F2 = v1.nn.functional, v2.nn.functional
CORNERS = [[*corner] for corner in itertools.product([0, 1], repeat=3)]


def fnv(row):
    state = 14695981039346656037
    for value in row:
        state = (state ^ value % 2**32) * 1099511628211 % 2**64
    return state


def test_the_hashes_of_each_version(device):
    coords = torch.tensor([[1, -2, 3, 0], [2**31 - 9, 5, -(2**31), 1]]).int().to(device)
    whole = [*map(fnv, coords.tolist())]
    assert F1.sphash(coords).tolist() == [h >> 60 ^ h % 2**60 for h in whole]
    assert [h % 2**64 for h in F2.sphash(coords).tolist()] == whole
    offsets = torch.tensor([[0, 0, 0], [1, 2, 3]]).int().to(device)
    for F, step in (F1, [1, 2, 3, 0]), (F2, [0, 1, 2, 3]):
        moved = F.sphash(coords + torch.tensor(step).to(coords))
        assert F.sphash(coords, offsets).tolist() == [F.sphash(coords).tolist(), moved.tolist()]


def test_the_order_of_kernel_offsets():
    offsets = v1.nn.utils.get_kernel_offsets
    assert offsets(2).tolist() == CORNERS
    assert offsets((3, 3, 1), 2)[:4].tolist() == [[-2, -2, 0], [0, -2, 0], [2, -2, 0], [-2, 0, 0]]
    assert offsets((1, 1, 4), dilation=3)[:, 2].tolist() == [-3, 0, 3, 6]


def test_a_query_finds_the_first_equal_hash(device):
    references = torch.tensor([7, -(2**63), 0, 7, 2**63 - 2], device=device)
    queries = torch.tensor([[7, 0, 1], [2**63 - 1, 2**63 - 2, -(2**63)]], device=device)
    assert F1.sphashquery(queries, references).tolist() == [[0, 2, -1], [-1, 4, 1]]
    assert F1.sphashquery(queries, references[:0]).tolist() == [[-1] * 3] * 2


def test_the_hash_table_lives_in_its_tensors(device):
    stores = [torch.zeros(6, dtype=dtype, device=device) for dtype in (torch.int64, torch.int32)]
    cells = torch.tensor([[2, 0, 1, 0], [2, 0, 0, 1], [3, 0, 0, 0]]).int().to(device)
    v2.backend.GPUHashTable(*stores).insert_coords(cells)
    size, stride = torch.full([3], 2), torch.tensor([2, 1, 1])
    query = torch.tensor([[1, 0, 0, 0]]).to(cells)
    found = v2.backend.GPUHashTable(*stores).lookup_coords(query, size, stride, 8)
    assert found.tolist() == [[0, 1, 0, 0, 3, 0, 0, 0]] + [[0] * 8] * 127

    table, keys = v2.backend.GPUHashTable(4), torch.tensor([5, 6, 7], device=device)
    table.insert_vals(keys[:2])
    table.insert_vals(keys[1:2])
    assert table.lookup_vals(keys)[:3].tolist() == [1, 1, 0]
    with pytest.raises(InvalidArgument, match="6 keys exceed its capacity of 4"):
        table.insert_vals(keys)


def test_voxelizing_takes_the_mean_of_each_cell(device):
    cells = torch.tensor([2, -1, 0, 2, 2**32], device=device)
    counts = F1.spcount(cells, 4)
    assert (counts.tolist(), counts.dtype) == ([1, 0, 2, 0], torch.int32)
    feats = torch.tensor([[1.0], [2], [4], [8], [16]], device=device, requires_grad=True)
    means = F1.spvoxelize(feats, cells, counts)
    assert means.flatten().tolist() == [4, 0, 4.5, 0]
    assert torch.autograd.grad(means.sum(), feats)[0].flatten().tolist() == [0.5, 0, 1, 0.5, 0]
    large = torch.full([5, 1], 60000.0, dtype=torch.float16, device=device)
    assert F1.spvoxelize(large, cells, counts)[2].item() == 60000
    assert F1.spvoxelize(feats[:0], cells[:0], counts[:0]).shape == (0, 1)


def test_devoxelizing_is_exact_for_a_linear_field(device):
    """As SPVCNN does it, on two samples at the stride 2."""
    grid = torch.cartesian_prod(*[torch.tensor([-2, 0, 2])] * 3, torch.arange(2)).int().to(device)
    slope = torch.tensor([[1.0], [10], [100], [1000]], dtype=torch.float64, device=device)
    points = torch.cat([torch.rand(9, 3) * 4 - 2, torch.arange(9)[:, None] % 2], 1).to(slope)
    cells = torch.cat([(points[:, :3] / 2).floor() * 2, points[:, 3:]], 1).int()
    offsets = v1.nn.utils.get_kernel_offsets(2, 2, device=device)
    rows = F1.sphashquery(F1.sphash(cells, offsets), F1.sphash(grid))
    weights = F1.calc_ti_weights(points, rows, 2)
    assert torch.equal(F2.calc_ti_weights(points[:, :3], rows.T, 2), weights.T)
    feats = (grid.double() @ slope).requires_grad_()
    y = F1.spdevoxelize(feats, rows.T, weights.T)
    close(y, points @ slope / (1 + 1e-8))
    spread = (
        torch.zeros(len(grid)).double().index_add(0, rows.cpu().flatten(), weights.cpu().flatten())
    )
    close(torch.autograd.grad(y.sum(), feats)[0][:, 0], spread)


def test_absent_corners_leave_their_weight_to_the_others(device):
    rows = torch.tensor([[0, 1] + [-1] * 6, [-1] * 8], device=device)
    weights = F2.calc_ti_weights(torch.tensor([[0.5, 0.5, 0.25]] * 2, device=device), rows)
    assert weights.tolist() == [[pytest.approx(0.75), pytest.approx(0.25)] + [0] * 6, [0] * 8]
    feats = torch.tensor([[4.0], [8]], device=device)
    assert F2.spdevoxelize(feats, rows, weights).flatten().tolist() == [pytest.approx(5), 0]
    with pytest.raises(InvalidArgument, match=r"must be integers of the shape \[8, 8\]"):
        F2.spdevoxelize(feats, rows.T, weights.T)


def test_quantising_sorts_the_cells_and_1_4_moves_them_to_zero():
    points = np.array([[1.2, 0, 4], [-0.1, 0, 4], [1.4, 0.1, 4]], np.float32)
    cells, first, places = v2.utils.sparse_quantize(
        points, 0.5, return_index=True, return_inverse=True
    )
    assert (cells.tolist(), cells.dtype) == ([[-1, 0, 8], [2, 0, 8]], np.int32)
    assert (first.tolist(), places.tolist()) == ([1, 0], [1, 0, 1])
    assert v1.utils.sparse_quantize(points, (0.5, 1, 1)).tolist() == [[0, 0, 0], [3, 0, 0]]
    assert v1.utils.sparse_quantize(points[:0]).shape == (0, 3)
    with pytest.raises(InvalidArgument, match="must be finite and fit int32"):
        v2.utils.sparse_quantize(points * np.nan)


@pytest.mark.parametrize(
    ("ts", "expected"), [(v1, [[5, 6, 7, 0], [5, 6, 7, 1]]), (v2, [[0, 5, 6, 7], [1, 5, 6, 7]])]
)
def test_collation_adds_the_batch_index(ts, expected):
    x = ts.SparseTensor(np.ones((1, 2), np.float32), np.array([[5, 6, 7]], np.int32))
    batch = ts.utils.sparse_collate_fn([{"x": x, "more": {"pose": np.eye(2), "name": "a"}}] * 2)
    assert type(batch["x"]) is ts.SparseTensor and batch["x"].F.shape == (2, 2)
    assert (batch["x"].C.tolist(), batch["x"].C.dtype) == (expected, torch.int32)
    assert batch["more"]["pose"].shape == (2, 2, 2) and batch["more"]["name"] == ["a", "a"]


@pytest.mark.parametrize(("ts", "version"), [(v1, "1.4.0"), (v2, "2.1.0")])
def test_each_version_answers_under_the_paths_of_torchsparse(ts, version):
    paths = [
        "nn.functional.devoxelize.calc_ti_weights",
        "nn.modules.conv.Conv3d",
        "nn.utils.kernel.get_kernel_offsets",
        "operators.cat",
        "tensor.PointTensor",
        "utils.collate.sparse_collate_fn",
        "utils.quantize.sparse_quantize",
    ]
    if ts is v2:
        paths += [
            "backbones.modules.blocks.SparseResBlock",
            "backend.GPUHashTable",
            "nn.functional.conv.conv_config.get_default_conv_config",
            "utils.tensor_cache.TensorCache",
            "utils.to_dense",
        ]
    with mock.patch.dict(sys.modules):
        become("torchsparse", ts.__name__)
        assert import_module("torchsparse.version").__version__ == ts.__version__ == version
        for path in paths:
            module, _, name = path.rpartition(".")
            found = getattr(import_module(f"torchsparse.{module}"), name)
            assert callable(found) and found is attrgetter(path)(ts)
