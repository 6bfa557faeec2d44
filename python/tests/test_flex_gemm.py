"""FlexGEMM's interface, against PyTorch's dense operators."""

import pytest
import torch
from torch import nn

import spvox
from spvox.flex_gemm.ops.grid_sample import grid_sample_3d
from spvox.flex_gemm.ops.spconv import sparse_conv3d, sparse_submanifold_conv3d
from support import close, dense_convolution, operators_in, random_tensor, scattered

SHAPE = torch.Size([2, 3, 4, 5, 6])


def check(actual, expected, operands):
    close(actual, expected)
    gradients = (torch.autograd.grad(y.sin().sum(), operands) for y in (actual, expected))
    for pair in zip(*gradients, strict=True):
        close(*pair)


def operands(device):
    x = random_tensor(SHAPE[2:], 90, 3, device)
    weight, bias = (
        torch.randn(s).double().to(device).requires_grad_() for s in ((2, 3, 1, 3, 3), 2)
    )
    return x, weight, bias


def by_dense(x, weight, bias, cells, *geometry):
    dense = scattered(x.features.cpu(), x.indices, x._grid())
    return (
        dense_convolution(dense, weight.cpu(), *geometry)[cells.cpu().long().unbind(1)] + bias.cpu()
    )


def test_submanifold_convolution_with_no_cache_its_own_and_a_stale_one(device):
    cache = None
    first, second = operands(device), operands(device)
    for x, weight, bias in first, first, second:
        y, cache = sparse_submanifold_conv3d(
            x.features, x.indices, SHAPE, weight, bias, cache, (2, 1, 1)
        )
        expected = by_dense(x, weight, bias, x.indices, [1] * 3, [2, 0, 1], [2, 1, 1])
        check(y, expected, [x.features, weight, bias])


def test_a_cache_spares_the_work_on_the_cells():
    x, weight, _ = operands("cpu")
    call = x.features.detach(), x.indices, SHAPE, weight.detach(), None
    cache = sparse_submanifold_conv3d(*call)[1]
    assert sparse_submanifold_conv3d(*call, cache)[1] is cache
    assert not operators_in(lambda: sparse_submanifold_conv3d(*call, cache)) - {"aten::to"}


@pytest.mark.parametrize("given", [False, True])
def test_strided_convolution_onto_its_own_cells_or_given_ones(device, given):
    x, weight, bias = operands(device)
    geometry = (2, 2, 1), (1, 0, 1), (1, 1, 1)
    reached = dense_convolution(
        scattered(torch.ones(90, 1), x.indices, x._grid()), torch.ones(1, 3, 1, 3, 1), *geometry
    )
    cells = (reached[..., 0] > -given).nonzero().int()
    target = cells.flip(0).to(device) if given else None
    y, found, _ = sparse_conv3d(x.features, x.indices, SHAPE, weight, bias, None, target, *geometry)
    assert torch.equal(found.cpu(), cells.flip(0) if given else cells)
    check(y, by_dense(x, weight, bias, found, *geometry), [x.features, weight, bias])


@pytest.mark.parametrize("mode", ["trilinear", "nearest"])
def test_sampling_is_the_dense_one_over_that_of_the_active_cells(device, mode):
    x, extents = operands(device)[0], torch.tensor(SHAPE[2:])
    points = torch.rand(2, 200, 3).double() * (extents + 2) - 1
    if mode == "nearest":
        points = points.abs()  # FlexGEMM rounds towards zero
    dense = scattered(nn.functional.pad(x.features.cpu(), (0, 1), value=1), x.indices, x._grid())
    unit = (2 * points / extents - 1).flip(2)[:, None, None]
    kind = mode.replace("tri", "bi")
    sums = nn.functional.grid_sample(dense.movedim(-1, 1), unit, kind, align_corners=False)
    sums = sums[:, :, 0, 0].mT
    expected = sums[..., :3] / sums[..., 3:].detach().clamp(min=1e-12)
    check(
        grid_sample_3d(x.features, x.indices, SHAPE, points.to(device), mode),
        expected,
        [x.features],
    )


def test_bad_arguments_are_named():
    x, weight, _ = operands("cpu")
    for run, cause in (
        (lambda: sparse_submanifold_conv3d(x.features, x.indices, SHAPE[2:], weight), "shape must"),
        (lambda: sparse_submanifold_conv3d(x.features, x.indices, SHAPE, weight[0]), "weight must"),
        (lambda: grid_sample_3d(x.features, x.indices, SHAPE, torch.ones(4, 3)), "grid must"),
        (
            lambda: grid_sample_3d(x.features, x.indices, SHAPE, torch.ones(1, 4, 3), "cubic"),
            "mode",
        ),
    ):
        with pytest.raises(spvox.InvalidArgument, match=cause):
            run()
