"""Rows that share a cell."""

import pytest
import torch

import spvox.pytorch as spconv
from support import UNet, close, fresh, line, ones, random_tensor, same_bits, step, values


@pytest.fixture
def x(device):
    return line([2, 3, 2], [1, 10, 100], device)


def test_neighbours_see_the_first_row_and_the_centre_its_own(x, device):
    y = ones(spconv.SubMConv3d(1, 1, 3, bias=False), device)(x)
    assert values(y) == [11, 11, 110]
    y.features.sum().backward()
    assert x.features.grad.flatten().tolist() == [2, 3, 1]


def test_a_strided_layer_sums_and_an_inverse_one_copies(x, device):
    coarse = ones(spconv.SparseConv3d(1, 1, 2, 2, bias=False, indice_key="down"), device)(x)
    y = ones(spconv.SparseInverseConv3d(1, 1, 2, "down", bias=False), device)(coarse)
    assert (values(coarse), values(y)) == ([111], [111] * 3)
    y.features.sum().backward()
    assert x.features.grad.flatten().tolist() == [3, 3, 3]


def test_pooling_and_dense_maps_see_the_first_row(x):
    assert values(spconv.SparseMaxPool3d(2)(x)) == [10]
    assert values(spconv.SparseAvgPool3d(2)(x)) == [5.5]
    assert values(spconv.spatial.RemoveDuplicate()(x)) == [1, 10]
    assert x.dense()[0, 0, 2, 2, 2:4].tolist() == [1, 10]
    x.dense().sum().backward()
    assert x.features.grad.flatten().tolist() == [1, 1, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_without_a_twin_or_a_repeated_neighbour_are_unchanged(dtype, device):
    x = random_tensor([4, 4, 4], 40, 6, device, dtype, repeats=15)
    layer = spconv.SubMConv3d(6, 4, 3, groups=2).to(device)
    distinct = x.select_by_index(torch.arange(40, device=device))
    close(layer(x).features[:40], layer(distinct).features, 4 * torch.finfo(dtype).eps)


def test_every_run_and_device_agrees(device):
    x, model = random_tensor([6, 6, 6], 60, 3, repeats=40), UNet().double()
    expected = step(model, fresh(x))
    x.features, x.indices = x.features.to(device), x.indices.to(device)
    first, second = (step(model.to(device), fresh(x)) for _ in range(2))
    assert same_bits(first, second)
    for ours, theirs in zip(first, expected, strict=True):
        close(ours, theirs, 1e-11)
