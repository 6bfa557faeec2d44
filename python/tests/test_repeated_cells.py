"""Rows that share a cell."""

import pytest
import torch

import spvox.pytorch as spconv
from support import (
    UNet,
    close,
    dense_convolution,
    fresh,
    line,
    ones,
    random_tensor,
    same_bits,
    scattered,
    step,
    values,
)


@pytest.fixture
def x(device):
    return line([2, 3, 2], [1, 10, 100], device)


def test_neighbours_see_all_rows_and_the_centre_its_own(x, device):
    y = ones(spconv.SubMConv3d(1, 1, 3, bias=False), device)(x)
    assert values(y) == [11, 111, 110]
    y.features.sum().backward()
    assert x.features.grad.flatten().tolist() == [2, 3, 2]


def test_a_strided_layer_sums_and_an_inverse_one_copies(x, device):
    coarse = ones(spconv.SparseConv3d(1, 1, 2, 2, bias=False, indice_key="down"), device)(x)
    y = ones(spconv.SparseInverseConv3d(1, 1, 2, "down", bias=False), device)(coarse)
    assert (values(coarse), values(y)) == ([111], [111] * 3)
    y.features.sum().backward()
    assert x.features.grad.flatten().tolist() == [3, 3, 3]


def test_pooling_and_dense_maps_see_all_rows(x, device):
    assert values(spconv.SparseMaxPool3d(2)(line([2, 2], [1, 10], device))) == [10]
    assert values(spconv.SparseMaxPool3d(2)(x)) == [100]
    assert values(spconv.SparseAvgPool3d(2)(x)) == [37]
    assert values(spconv.pool.SparseAvgPool(3, (1, 1, 3), subm=True)(x)) == [37] * 3
    assert values(spconv.spatial.RemoveDuplicate()(x)) == [1, 10]
    assert x.dense()[0, 0, 2, 2, 2:4].tolist() == [101, 10]
    x.dense().sum().backward()
    assert x.features.grad.flatten().tolist() == [1, 1, 1]


@pytest.mark.parametrize("groups", [1, 2])
def test_one_tap_keeps_its_rows_with_or_without_a_key(groups, x, device):
    x.features = x.features.repeat(1, 2)
    expected = values(x.replace_feature(x.features * 2 / groups))
    for key in None, "same":
        y = ones(spconv.SparseConv3d(2, 2, 1, groups=groups, bias=False, indice_key=key), device)(x)
        assert (values(y), y.indices.tolist()) == (expected, x.indices.tolist())
    back = ones(spconv.SparseInverseConv3d(2, 2, 1, "same", bias=False), device)
    assert values(back(y)) == [2 * value for value in expected]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_submanifold_layer_is_the_dense_one_less_the_twins_centre(dtype, device):
    x = random_tensor([4, 4, 4], 40, 6, device, dtype, repeats=15)
    layer = spconv.SubMConv3d(6, 4, 3, groups=2, bias=False).to(device)
    features, weight = x.features.detach().cpu().double(), layer.weight.detach().cpu().double()
    cells, sums = x.indices.cpu().long().unbind(1), scattered(features, x.indices, [2, 4, 4, 4])
    dense = dense_convolution(sums, weight, [1] * 3, [1] * 3, [1] * 3, groups=2)[cells]
    twins = (sums[cells] - features) @ torch.block_diag(*weight[:, 1, 1, 1].chunk(2)).T
    close(layer(x).features, dense - twins, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("subm", [False, True])
def test_listed_pairs_give_the_layers_result(subm, device):
    x = random_tensor([3, 3], 8, 1, device, repeats=20)
    layer = (
        spconv.conv.SparseConvolution(2, 1, 1, 3, 1, 1, bias=False, subm=subm).double().to(device)
    )
    window = [3, 3], [1, 1], [1, 1], [1, 1], [0, 0]
    cells, pairs, counts = spconv.ops.get_indice_pairs(x.indices, 2, [3, 3], None, *window, subm)
    y = x.features.new_zeros(len(cells), 1)
    for tap, count in enumerate(counts.tolist()):
        inputs, outputs = pairs[:, tap, :count].long()
        y = y.index_add(0, outputs, x.features[inputs] * layer.weight.flatten()[tap])
    close(y, layer(x).features)


def test_every_run_and_device_agrees(device):
    x, model = random_tensor([6, 6, 6], 60, 3, repeats=40), UNet().double()
    expected = step(model, fresh(x))
    x.features, x.indices = x.features.to(device), x.indices.to(device)
    first, second = (step(model.to(device), fresh(x)) for _ in range(2))
    assert same_bits(first, second)
    for ours, theirs in zip(first, expected, strict=True):
        close(ours, theirs, 1e-11)


def test_integers_in_one_cell_add_up_in_a_dense_map(device):
    x = line([1, 1, 2], [1, 10, 100], device)
    dense = x.replace_feature(x.features.detach().long()).dense()
    assert dense.cpu()[dense.cpu() != 0].tolist() == [11, 100]
