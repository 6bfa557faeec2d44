"""The sparse tensor, and what is remembered between calls."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch

import spvox.pytorch as spconv
from spvox import _native
from spvox._backend import cells as _cells
from support import UNet, close, fresh, line, ones, random_tensor, scattered, values


@pytest.fixture
def conv(device):
    return ones(spconv.SubMConv3d(1, 1, 3, bias=False, indice_key="key"), device)


@pytest.fixture
def builds(monkeypatch):
    """A list that grows whenever indices are sorted and checked."""
    calls, build = [], _native.Device.cells
    monkeypatch.setattr(_native.Device, "cells", lambda *given: calls.append(1) or build(*given))
    return calls


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), saved_and_loaded]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_indices_may_be_assigned_or_changed_in_place(mode, conv, device):
    with mode():
        x = conv(line([3, 4], [1, 2], device))
        x.indices[1, 3] = 6
        assert values(conv(x)) == [3, 3]
        x.indices = line([3, 4], [1, 2], device).indices.long()
        assert values(conv(x)) == [6, 6]
        y = ones(spconv.SparseConv3d(1, 1, 2, 2, bias=False), device)(x)
        assert values(conv(y)) == [6, 6]
        y.indices[1, 3] = 3
        assert values(conv(y)) == [3, 3]


def test_a_refilled_buffer_is_read_again_by_a_new_tensor(conv, device):
    x = line([3, 4], [1, 2], device)
    conv(x)
    x.indices.data[1, 3] = 6
    assert values(conv(spconv.SparseConvTensor(x.features, x.indices, [8, 8, 8], 1))) == [1, 2]


def test_a_tensor_may_be_made_wrong_and_mended(conv, device):
    right = line([3, 4], [1, 2], device)
    x = spconv.SparseConvTensor(torch.zeros(5), torch.zeros(1, 2), [1], 0)
    x._features, x.indices, x.batch_size = right.features, right.indices, 1
    x.spatial_shape = torch.tensor([8, 8, 8])
    assert values(conv(x)) == [3, 3]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_network_checks_its_indices_once(mode, builds, device):
    model = UNet().double().to(device)
    with mode():
        y = model(random_tensor([6, 6, 6], 40, 3, device))
        y = spconv.SparseConvTensor(
            y.features[:, :3], y.indices, [6] * 3, 2, None, None, y.indice_dict
        )
        y = model(y)
    if y.features.requires_grad:
        y.features.sum().backward()
    assert len(builds) == 1


def test_weights_may_be_changed_in_any_way(conv, device):
    x = line([3, 4], [1, 2], device)
    assert values(conv(x)) == [3, 3]
    conv.weight.data.mul_(2)
    assert values(conv(x)) == [6, 6]
    with torch.no_grad():
        conv.weight.add_(1)
    assert values(conv(x)) == [9, 9]
    conv.weight.data = -conv.weight.data
    assert values(conv(x)) == [-9, -9]


@pytest.mark.parametrize("duplicate", COPIES)
def test_models_and_tensors_can_be_copied_and_saved(duplicate, device):
    model, x = UNet().double().to(device), random_tensor([6, 6, 6], 40, 3, device)
    with torch.no_grad():
        assert torch.equal(duplicate(model)(duplicate(x)).features, model(x).features)
        coarse = model.middle[0](model.stem(x))
        up = model.middle[-1]
        assert torch.equal(up(duplicate(coarse)).features, up(coarse).features)


def test_memory_is_pytorchs_and_all_of_it_goes_back():
    x, conv = random_tensor([60, 60, 60], 200_000, 1), spconv.SubMConv3d(1, 1, 3).double()
    with torch.no_grad():
        conv(fresh(x))  # the CPU keeps its small blocks
        with torch.profiler.profile(profile_memory=True) as seen:
            conv(fresh(x))
    changes = [e.cpu_memory_usage for e in seen.events() if e.cpu_parent is None]
    outside_operators = [e.cpu_memory_usage for e in seen.events() if e.name == "[memory]"]
    assert max(outside_operators) >= x.indices.nbytes  # the library's own copy of them
    assert sum(changes) == 0


def test_pairs_go_back_without_the_collector(device):
    model, x = UNet().double().to(device), random_tensor([6, 6, 6], 40, 3, device)
    model(fresh(x)).features.sum().backward()
    gc.collect()
    before = len(_cells._cache)
    gc.disable()
    try:
        y = model(fresh(x))
        cells = weakref.ref(y._checked.coordinates)
        assert len(_cells._cache) > before
        y.features.sum().backward()
        del y
        assert (cells(), len(_cells._cache)) == (None, before)
    finally:
        gc.enable()


def test_dense_maps_go_both_ways(device):
    x = random_tensor([3, 4, 5], 30, 2, device)
    expected = scattered(x.features.cpu(), x.indices, [2, 3, 4, 5])
    assert torch.equal(x.dense().cpu(), expected.permute(0, 4, 1, 2, 3))
    assert x.dense().is_contiguous()
    again = spconv.SparseConvTensor.from_dense(x.dense(False))
    assert (len(again.indices), again.spatial_shape, again.batch_size) == (30, [3, 4, 5], 2)
    assert torch.equal(again.dense(False).cpu(), expected)


def test_tensors_on_other_cells_add_on_their_union(device):
    a, b = (random_tensor([4, 4], rows, 2, device) for rows in (14, 9))
    total = spconv.functional.sparse_add(a, b)
    close(total.dense(), a.dense() + b.dense())
    assert len(total.indices) == len({*map(tuple, a.indices.tolist() + b.indices.tolist())})
    part = a.select_by_index(torch.arange(5, device=device))
    covered = spconv.tables.AddTableMisaligned()([part, a])
    assert covered.indices is a.indices
    close(covered.dense(), a.dense() + part.dense())


def test_tables_join_and_add(conv, device):
    x, branches = (
        line([3, 4], [1, 2], device),
        spconv.ConcatTable().add(conv).add(spconv.Identity()),
    )
    assert values(spconv.SparseSequential(branches, spconv.JoinTable())(x)) == [3, 1, 3, 2]
    assert values(spconv.SparseSequential(branches, spconv.AddTable())(x)) == [4, 5]
    assert values(conv(x, x)) == values(conv(x) + x) == [4, 5]
    assert values(spconv.SparseReLU()(x.minus())) == [0, 0]
    y = alias = conv(x)
    y += x
    assert values(alias) == [4, 5]


def test_pooling_keeps_negative_values_and_fills_empty_samples_with_zeros(device):
    x = line([2, 3], [-1, -4], device)
    x.batch_size = 2
    assert values(spconv.SparseMaxPool3d(2)(x)) == [-1]
    assert values(spconv.SparseAvgPool3d(2)(x)) == [-2.5]
    assert spconv.SparseGlobalMaxPool()(x).tolist() == [[-1], [0]]
    assert spconv.SparseGlobalAvgPool()(x).tolist() == [[-2.5], [0]]


def test_pooling_takes_a_kernel_and_a_stride_of_any_size(device):
    x = line([0, 63], [1, 3], device)
    x.spatial_shape = [64] * 3
    y = spconv.SparseAvgPool3d(64, 64)(x)
    assert (y.indices.tolist(), values(y)) == ([[0, 0, 0, 0]], [2])
    y.features.sum().backward()
    assert x.features.grad.flatten().tolist() == [0.5, 0.5]
