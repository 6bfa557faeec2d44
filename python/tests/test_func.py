"""torch.func and forward mode, against plain autograd, with both interfaces."""

import copy

import pytest
import torch
from torch import func, nn
from torch.autograd import functional

import spvox.minkowski as ME
import spvox.pytorch as spconv
from support import close, line, minkowski_net, ones, random_tensor

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.5", reason="PyTorch 2.4 has no torch.func on custom operators"
)


def on_spconv():
    x = random_tensor([4, 4], 8, 2, repeats=2)
    model = spconv.SparseSequential(
        spconv.SubMConv2d(2, 2, 3),
        nn.Tanh(),
        spconv.SparseMaxPool2d(2, indice_key="down"),
        spconv.SparseInverseConv2d(2, 2, 2, "down"),
        nn.Tanh(),
    ).double()

    def run(features, weights):
        y = func.functional_call(
            model, weights, spconv.SparseConvTensor(features, x.indices.clone(), [4, 4], 2)
        )
        return y.dense().sum((2, 3)) * spconv.SparseGlobalMaxPool()(
            y
        ) + spconv.SparseGlobalAvgPool()(y)

    return run, x.features.detach(), dict(model.named_parameters())


def on_minkowski():
    x, model = (
        random_tensor([4, 4], 8, 2, repeats=2),
        minkowski_net(norm=ME.MinkowskiInstanceNorm).double(),
    )

    def run(features, weights):
        mode = ME.SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE
        y = func.functional_call(
            model,
            weights,
            ME.SparseTensor(features, x.indices - torch.tensor([0, 2, 2]), quantization_mode=mode),
        )
        y = y + ME.MinkowskiPruning()(y, y.F[:, 0] > y.F[:, 0].mean())
        return ME.MinkowskiGlobalMaxPooling()(y).F + y.dense(min_coordinate=-2)[0].sum((2, 3))

    return run, x.features.detach(), dict(model.named_parameters())


def test_a_tangent_passes_a_layer(device):
    x, near = line([0, 1], [1, 10], device), ones(spconv.SubMConv3d(1, 1, 3, bias=False), device)
    features = x.features.detach()
    _, tangent = func.jvp(
        lambda f: near(x.replace_feature(f)).features, (features,), (torch.ones_like(features),)
    )
    assert tangent.flatten().tolist() == [2, 2]


@pytest.mark.parametrize("make", [on_spconv, on_minkowski])
def test_jacobians_and_hessians_in_every_order_of_modes(make):
    run, features, weights = make()
    jacobian = functional.jacobian(lambda f: run(f, weights), features)
    assert jacobian.any()
    for mode in func.jacrev, func.jacfwd:
        close(mode(run)(features, weights), jacobian, 1e-9)

    def loss(scale):
        return (
            run(features * scale[:2], {key: w * scale[2] for key, w in weights.items()}).sin().sum()
        )

    scale = torch.tensor([1.0, 0.5, 2.0], dtype=torch.float64)
    hessian = functional.hessian(loss, scale)
    for outer in func.jacrev, func.jacfwd:
        for inner in func.jacrev, func.jacfwd:
            close(outer(inner(loss))(scale), hessian, 1e-7)


def test_vmap_over_features_and_over_an_ensemble():
    run, features, weights = on_spconv()
    batch = torch.stack([features, -features])
    ensemble = {key: torch.stack([w, 2 * w]).detach() for key, w in weights.items()}
    gradient = func.grad(lambda f, w: run(f, w).sum(), 1)
    found = func.vmap(gradient)(batch, ensemble)
    for i in range(2):
        own = {key: w[i].clone().requires_grad_() for key, w in ensemble.items()}
        expected = torch.autograd.grad(run(batch[i], own).sum(), list(own.values()))
        for key, value in zip(own, expected, strict=True):
            close(found[key][i], value)


def test_forward_mode_in_a_compiled_function():
    run, features, weights = on_spconv()

    def tangent(f):
        return func.jvp(lambda given: run(given, weights), (f,), (torch.ones_like(f),))[1]

    close(torch.compile(tangent, backend="aot_eager")(features), tangent(features))


def test_a_tensor_that_a_transform_checked_can_be_copied():
    near, x = ones(spconv.SubMConv3d(1, 1, 3, bias=False), "cpu"), line([0, 1], [1, 10], "cpu")
    torch.func.grad(lambda scale: (near(x).features * scale).sum())(torch.tensor(1.0))
    assert near(copy.deepcopy(x)).features.flatten().tolist() == [11, 11]
