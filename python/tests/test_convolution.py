"""Convolution against a dense one."""

import random

import pytest
import torch
from torch import nn

import spvox.pytorch as spconv
from support import close, dense_convolution, line, ones, random_tensor, scattered, values

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def compare_with_dense(layer, x, y, window, transposed, tolerance=1e-12):
    """The values at the output's cells, and every gradient. Returns the dense output's shape."""
    operands = x.features, layer.weight, layer.bias
    features, weight, bias = (t.detach().cpu().double().requires_grad_() for t in operands)
    matrix = weight.view(layer.in_channels, -1).T.reshape(weight.shape) if layer.conv1x1 else weight
    dense = scattered(features, x.indices, [2, *x.spatial_shape])
    dense = dense_convolution(dense, matrix, *window, layer.groups, transposed)
    if layer.inverse:  # a strided window may leave out the last cells
        missing = [n - m for n, m in zip(y.spatial_shape, dense.shape[1:-1], strict=True)]
        dense = nn.functional.pad(dense, [0, 0, *[p for n in missing[::-1] for p in (0, n)]])
    expected = dense[y.indices.cpu().long().unbind(1)] + bias
    close(y.features, expected, tolerance)
    seed = torch.randn(expected.shape).to(y.features.dtype)
    ours = torch.autograd.grad(y.features, operands, seed.to(y.features.device))
    theirs = torch.autograd.grad(expected, (features, weight, bias), seed.double())
    for actual, wanted, operand in zip(ours, theirs, operands, strict=True):
        assert actual.dtype == operand.dtype
        close(actual, wanted, tolerance)
    return list(dense.shape[1:-1])


def test_the_dense_reference_is_pytorchs_convolution():
    x, weight = torch.randn(2, 7, 6, 5, 4).double(), torch.randn(6, 3, 2, 1, 4).double()
    window = [2, 1, 3], [1, 0, 0], [1, 2, 1]
    first = x.movedim(-1, 1)
    expected = torch.conv3d(first, weight[..., :2].movedim(-1, 1), None, *window, 2)
    close(dense_convolution(x, weight[..., :2], *window, 2), expected.movedim(1, -1))
    expected = torch.conv_transpose3d(
        first, weight.movedim(-1, 0), None, *window[:2], 0, 1, window[2]
    )
    close(dense_convolution(x, weight, *window, transposed=True), expected.movedim(1, -1))


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", ["SubMConv", "SparseConv", "SparseConvTranspose"])
def test_random_windows_equal_dense_convolution(kind, ndim, device):
    chance = random.Random(f"{kind}{ndim}")

    def draw(*choices):
        return [chance.choice(choices) for _ in range(ndim)]

    for groups in (1, 1, 2):
        subm, transposed = kind == "SubMConv", kind == "SparseConvTranspose"
        kernel, dilation = draw(1, 3) if subm else draw(1, 2, 3), draw(1, 1, 2)
        stride, padding = draw(1, 2), draw(0, 1)
        sizes = groups * chance.randint(1, 5), groups * chance.randint(1, 19), kernel
        layer = getattr(spconv, f"{kind}{ndim}d")(*sizes, stride, padding, dilation, groups)
        x = random_tensor(draw(5, 6), 8 * ndim, sizes[0], device)
        y = layer.double().to(device)(x)
        if subm:
            stride, padding = (
                [1] * ndim,
                [k // 2 * d for k, d in zip(kernel, dilation, strict=True)],
            )
        window = stride, padding, dilation
        assert y.spatial_shape == compare_with_dense(layer, x, y, window, transposed)
        active = scattered(torch.ones(len(x.indices), 1), x.indices, [2, *x.spatial_shape])
        if not subm:
            active = dense_convolution(active, torch.ones(1, *kernel, 1), *window, 1, transposed)
        assert sorted(y.indices.tolist()) == active[..., 0].nonzero().tolist()


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (2, 2), (1, 2), (1, 1)])
def test_an_inverse_layer_is_a_transposed_one_on_the_earlier_cells(kernel, stride, ndim, device):
    x = random_tensor([5] * ndim, 6 * ndim, 2, device)
    down = getattr(spconv, f"SparseConv{ndim}d")(2, 3, kernel, stride, indice_key="down")
    up = getattr(spconv, f"SparseInverseConv{ndim}d")(3, 4, kernel, "down").double().to(device)
    coarse = down.double().to(device)(x)
    y = up(coarse)
    assert y.indices is x.indices
    assert y.spatial_shape == x.spatial_shape
    compare_with_dense(up, coarse, y, ([stride] * ndim, [0] * ndim, [1] * ndim), True)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_every_type_equals_dense_convolution(dtype, device):
    x = random_tensor([5, 6, 7], 70, 24, device, dtype)
    layer = spconv.SparseConv3d(24, 40, 3, 2, 1).to(device, dtype)
    y = layer(x)
    assert y.features.dtype == dtype
    compare_with_dense(layer, x, y, ([2] * 3, [1] * 3, [1] * 3), False, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("training", [True, False])
def test_autocast_gives_narrow_features_and_fp32_weight_gradients(dtype, training, device):
    layer = ones(spconv.SubMConv3d(1, 1, 3, bias=False), device).train(training)
    x = line([3, 4], [1, 2], device)
    with torch.autocast(device.type, dtype):
        y = layer(x)
    assert (values(y), y.features.dtype) == ([3, 3], dtype)
    y.features.sum().backward()
    assert layer.weight.grad.dtype == x.features.grad.dtype == torch.float32
    assert layer.weight.grad[0, 1, 1].flatten().tolist() == [1, 3, 2]


def test_one_tap_sums_the_gradient_of_fp32_weights_in_fp32(device):
    layer = ones(spconv.SubMConv3d(1, 1, 1), device)
    x = random_tensor([8, 8, 8], 257, 1, device).replace_feature(torch.ones(257, 1).to(device))
    with torch.autocast(device.type, torch.bfloat16):
        y = layer(x)
    y.features.backward(torch.ones_like(y.features))
    assert y.features.dtype == torch.bfloat16
    assert layer.weight.grad.item() == layer.bias.grad.item() == 257


def test_tf32_follows_pytorchs_flag_on_a_gpu_alone(device):
    layer = ones(spconv.SubMConv3d(1, 2, 3, bias=False), device)
    x = line([3], [1 + 2**-20], device)
    assert values(layer(x)) == [1 + 2**-20] * 2
    torch.set_float32_matmul_precision("high")
    try:
        y = layer(x)
        y.features.backward(x.features.detach().expand(1, 2))
    finally:
        torch.set_float32_matmul_precision("highest")
    product = 1 + 2**-20 * (device.type == "cpu")
    assert (values(y), x.features.grad.item()) == ([product] * 2, 2 * product)


def test_one_key_serves_two_kernels(device):
    x = line([3, 3], [1, 2], device)
    x.indices[1, 1] += 1
    flat, cube = (
        ones(spconv.SubMConv3d(1, 1, kernel, bias=False, indice_key="same"), device)
        for kernel in ((1, 3, 3), 3)
    )
    assert values(flat(x)) == [1, 2]
    assert values(cube(flat(x))) == values(flat(cube(x))) == [3, 3]


def test_no_rows_give_no_rows_and_zero_gradients(device):
    net = spconv.SparseSequential(
        spconv.SubMConv3d(1, 4, 3),
        nn.BatchNorm1d(4),
        spconv.SparseConv3d(4, 4, 3, 2, indice_key="down"),
        spconv.SparseInverseConv3d(4, 4, 3, "down"),
        spconv.SparseMaxPool3d(2),
        spconv.SparseConvTranspose3d(4, 4, 2, 2),
        nn.Linear(4, 2),
    ).to(device)
    y = net(line([], [], device))
    assert (y.features.shape, y.indices.shape) == ((0, 2), (0, 4))
    y.dense().sum().backward()
    assert not any(parameter.grad.any() for parameter in net.parameters())
    assert net[1].running_var.tolist() == [1] * 4


def test_strided_and_misaligned_operands_are_taken(device):
    x = random_tensor([4, 4, 4], 30, 8, device, torch.float32)
    layer = spconv.SubMConv3d(8, 8, 3).to(device)
    expected = layer(x).features
    shifted = torch.cat([x.features.new_zeros(1), x.features.flatten()])[1:].view(30, 8)
    layer.weight.data = layer.weight.data.transpose(0, 4).contiguous().transpose(0, 4)
    x.indices = x.indices.T.contiguous().T
    for features in (shifted, x.features.T.contiguous().T):
        assert torch.equal(layer(x.replace_feature(features)).features, expected)


def test_the_largest_output_is_recorded_on_request(device):
    layer = spconv.SparseConv3d(1, 1, 2, 2, record_voxel_count=True).to(device)
    layer.load_state_dict(spconv.SparseConv3d(1, 1, 2, 2).state_dict())
    for positions in ([0, 2, 4], [0]):
        layer(line(positions, positions, device))
    assert layer.get_max_num_voxels().tolist() == [3]
