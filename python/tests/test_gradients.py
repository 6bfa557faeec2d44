"""Gradients against finite differences, and against themselves."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

import spvox.minkowski as ME
import spvox.pytorch as spconv
from support import UNet, fresh, line, random_tensor, same_bits, step

LAYERS = {
    "submanifold": lambda: spconv.SubMConv2d(2, 3, 3),
    "grouped": lambda: spconv.SubMConv2d(2, 4, 3, groups=2),
    "depthwise": lambda: spconv.SubMConv2d(2, 2, 3, groups=2, bias=False),
    "transposed": lambda: spconv.SparseConvTranspose2d(2, 3, 2, 2),
    "strided_and_inverse": lambda: spconv.SparseSequential(
        spconv.SparseConv2d(2, 3, 3, 2, 1, indice_key="down"),
        spconv.SparseInverseConv2d(3, 2, 3, "down"),
    ),
    "max": lambda: spconv.SparseMaxPool2d(3, 2, 1),
    "clamped_max": lambda: spconv.SparseMaxPool2d(2, algo=spconv.ConvAlgo.Native),
    "submanifold_max": lambda: spconv.pool.SparseMaxPool(2, 3, subm=True),
    "mean": lambda: spconv.SparseAvgPool2d(3, 2, 1),
    "wide_max": lambda: spconv.SparseMaxPool2d(9, 9, 3),
    "global_max": spconv.SparseGlobalMaxPool,
    "global_mean": spconv.SparseGlobalAvgPool,
    "dense": spconv.ToDense,
}


@pytest.mark.parametrize("repeats", [0, 4])
@pytest.mark.parametrize("name", LAYERS)
def test_first_and_second_gradients_equal_finite_differences(name, repeats, device):
    x, layer = random_tensor([4, 4], 12, 2, device, repeats=repeats), LAYERS[name]()
    parameters = dict(layer.double().to(device).named_parameters())
    x._check("test")  # so that each of the many calls shares the pairs

    def run(features, *weights):
        named = dict(zip(parameters, (w.to(device) for w in weights), strict=True))
        y = functional_call(layer, named, x.replace_feature(features.to(device)))
        return getattr(y, "features", y).cpu()

    inputs = [t.detach().cpu().requires_grad_() for t in (x.features, *parameters.values())]
    assert gradcheck(run, inputs, fast_mode=device.type != "cpu", check_forward_ad=True)
    assert gradgradcheck(run, inputs, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("side", ["top", "bottom", "left", "right"])
def test_corner_pooling_is_a_running_maximum(side, device):
    x = torch.randn(2, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    axis, flips = 2 if side in ("top", "bottom") else 3, side in ("top", "left")

    def run(values):
        return spconv.CornerPool(side)(values.to(device)).cpu()

    expected = x.flip(axis).cummax(axis).values.flip(axis) if flips else x.cummax(axis).values
    assert torch.equal(run(x), expected)
    assert gradcheck(run, x, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(run, x, fast_mode=True, check_fwd_over_rev=True)


def test_gradients_have_the_same_bits_for_any_number_of_threads():
    x, model = random_tensor([16, 16, 16], 3000, 3, dtype=torch.float32), UNet()
    model.stem = spconv.SubMConv3d(3, 8, 3)  # PyTorch's own layers do not promise that
    model.middle.add_module("1", spconv.Identity())
    model.head = spconv.SubMConv3d(16, 5, 3)
    expected = step(model, fresh(x))
    torch.set_num_threads(3)
    assert same_bits(step(model, fresh(x)), expected)


def test_checkpointing_and_offloading_change_no_bit(device):
    x, model = random_tensor([6, 6, 6], 60, 3, device, torch.float32), UNet().to(device)
    expected = step(model, fresh(x))
    recomputed = step(model, fresh(x), lambda x: checkpoint(model, x, use_reentrant=False))
    assert same_bits(recomputed, expected)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.cpu().clone(), lambda t: t.to(device)
    ):
        assert same_bits(step(model, fresh(x)), expected)

    def on_features(features):
        return model(x.replace_feature(features)).features

    checkpoint(on_features, x.features, use_reentrant=True).sin().sum().backward()
    assert same_bits([x.features.grad, *(p.grad for p in model.parameters())], expected[1:])


def test_frozen_operands_get_no_gradient(device):
    x, layer = random_tensor([4, 4], 12, 2, device), spconv.SubMConv2d(2, 3, 3).double().to(device)
    _, _, _, expected = step(layer, x)
    layer.weight.requires_grad_(False)
    layer(x.replace_feature(x.features.detach())).features.sin().sum().backward()
    assert layer.weight.grad is None
    assert torch.equal(layer.bias.grad, expected)


@pytest.mark.parametrize(
    "layer", [spconv.SparseGlobalMaxPool(), spconv.SparseMaxPool3d(8)], ids=str
)
def test_the_first_of_equal_maxima_gets_the_gradient(layer, device):
    x = line([1, 2, 2, 3], [1, 3, 3, 3], device)
    y = layer(x)
    getattr(y, "features", y).sum().backward()
    assert x.features.grad.flatten().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("name", ["InstanceNorm", "GlobalAvgPooling", "GlobalMaxPooling", "points"])
def test_minkowski_derivatives_of_both_modes_equal_finite_differences(name, device):
    x = random_tensor([3, 3], 7, 2, device)
    points = torch.cat([torch.randint(2, [5, 1]), 2 * torch.rand(5, 2)], 1).double().to(device)
    options = [2] if name == "InstanceNorm" else []

    def run(features):
        y = ME.SparseTensor(features, x.indices)
        if name == "points":
            return ME.TensorField(y.features_at_coordinates(points), points).splat().F
        return getattr(ME, f"Minkowski{name}")(*options).double().to(device)(y).F

    def on_cpu(features):
        return run(features.to(device)).cpu()

    given, both = [x.features.detach().cpu().requires_grad_()], device.type == "cpu"
    assert torch.autograd.gradcheck(on_cpu, given, check_forward_ad=both, fast_mode=not both)
    assert torch.autograd.gradgradcheck(on_cpu, given, check_fwd_over_rev=both, fast_mode=not both)
