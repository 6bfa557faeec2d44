"""With gradients off a sequence fuses its layers, and gives what they give one by one."""

import random

import pytest
import torch
from torch import nn

import spvox
import spvox.pytorch as spconv
from support import close, fresh, operators_in, random_tensor, with_statistics


def fused_and_plain(model, x):
    with torch.no_grad():
        fused = model(fresh(x))
    return fused, model(fresh(x))


def check(model, x, tolerance=1e-12):
    fused, plain = fused_and_plain(model, x)
    assert (fused.spatial_shape, fused.features.dtype) == (
        plain.spatial_shape,
        plain.features.dtype,
    )
    assert torch.equal(fused.indices.cpu(), plain.indices.cpu())
    assert list(fused.indice_dict) == list(plain.indice_dict)
    assert plain.features.any() or not len(x.features)
    close(fused.features, plain.features, tolerance)


def unit(inputs=4, outputs=8):
    layers = spconv.SubMConv2d(inputs, outputs, 3), nn.BatchNorm1d(outputs), nn.ReLU()
    return with_statistics(spconv.SparseSequential(*layers))


def random_layer(draw, width, keys):
    """`keys` are those of the strided layers that may still be undone."""
    kind = draw.choice(
        ["near", "down", "one tap", "depthwise", "up", "pool", *["back"] * len(keys)]
    )
    out, bias = draw.choice([4, 6, 16]), draw.random() < 0.5
    if kind == "down":
        keys.append(str(draw.random()))
        return spconv.SparseConv2d(width, out, 3, 2, 1, bias=bias, indice_key=keys[-1])
    if kind == "back":
        return spconv.SparseInverseConv2d(width, out, 3, keys.pop(), bias=bias)
    if kind == "up":
        keys.clear()
        return spconv.SparseConvTranspose2d(width, out, 2, 1, bias=bias)
    return {
        "near": spconv.SubMConv2d(width, out, 3, bias=bias, indice_key="near"),
        "one tap": spconv.SparseConv2d(width, out, 1, bias=bias),
        "depthwise": spconv.SubMConv2d(width, width, 3, groups=width, bias=bias),
        "pool": spconv.SparseMaxPool2d(3, 1, 1),
    }[kind]


def random_sequence(draw):
    layers, width, keys = [], 4, []
    for _ in range(draw.randint(1, 6)):
        members = [random_layer(draw, width, keys)]
        out = getattr(members[0], "out_channels", width)
        followers = [
            *(
                nn.BatchNorm1d(out, 0.1),
                nn.BatchNorm1d(out, affine=False),
                spconv.SparseBatchNorm(out),
            ),
            *(nn.ReLU(inplace=True), nn.LeakyReLU(0.3), spconv.SparseReLU(), nn.SiLU()),
        ]
        members += draw.sample(followers, draw.randint(0, 3))
        layers += [spconv.SparseSequential(*members)] if draw.random() < 0.3 else members
        width = out
    return with_statistics(spconv.SparseSequential(*layers))


@pytest.mark.parametrize("seed", range(24))
def test_random_sequences(seed, device):
    torch.manual_seed(seed)
    model = random_sequence(random.Random(seed)).to(device, torch.float64)
    rows, repeats = [(30, 0), (30, 5), (30, 0), (0, 0)][seed % 4 if seed > 3 else 0]
    check(model, random_tensor([9, 9], rows, 4, device, repeats=repeats))


def test_no_operator_of_pytorch_is_left():
    model = spconv.SparseSequential(unit(), spconv.SparseConv2d(8, 8, 2, 2), nn.LeakyReLU())
    x = random_tensor([9, 9], 30, 4, dtype=torch.float32)
    with torch.no_grad():
        assert operators_in(lambda: model(x)) == set()
    assert "aten::batch_norm" in operators_in(lambda: model(x))


def test_more_norms_than_one_launch_folds(device):
    model = spconv.SparseSequential(*[unit(4, 4) for _ in range(35)]).to(device, torch.float64)
    check(model, random_tensor([4, 4], 10, 4, device))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_narrow_types(dtype, autocast, device):
    model = spconv.SparseSequential(unit(), unit(8, 16)).to(device)
    x = random_tensor([9, 9], 30, 4, device, torch.float32 if autocast else dtype)
    with torch.autocast(device.type, dtype, autocast):
        check(model if autocast else model.to(dtype), x, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("member", range(3))
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "global", "attribute"])
def test_a_hook_sees_what_it_would_see_unfused(member, kind, device):
    inner, x, seen = unit(), random_tensor([9, 9], 30, 4, device), []
    model, watched = spconv.SparseSequential(inner).to(device, torch.float64), inner[member]

    def note(module, inputs, *output):
        if module is watched:
            seen.append(getattr(value := (*inputs, *output)[-1], "features", value).clone())

    if kind == "attribute":
        watched.forward = lambda y: note(watched, [y]) or type(watched).forward(watched, y)
        check(model, x)
    else:
        anywhere = nn.modules.module.register_module_forward_hook
        with getattr(watched, f"register_{kind}_hook", anywhere)(note):
            check(model, x)
    fused, plain = seen
    close(fused, plain)


def test_every_change_counts_at_the_next_call(device):
    model, x = unit().to(device, torch.float64), random_tensor([9, 9], 30, 4, device)
    for tensor in [*model.parameters(), model[1].running_mean, model[1].running_var]:
        check(model, x)
        tensor.data.mul_(1.5)
    model[1].eps, model[0].dilation = 0.5, [2, 2]
    check(model, x)


def test_a_norm_that_trains_takes_its_inputs_statistics(device):
    model, x = unit().to(device, torch.float64).train(), random_tensor([9, 9], 30, 4, device)
    check(model, x)
    assert int(model[1].num_batches_tracked) == 2


def test_indices_that_changed_unseen_are_taken_as_they_are():
    model, x = unit().double(), random_tensor([9, 9], 30, 4)
    with torch.no_grad():
        model(x)
        x.indices.numpy()[:, 1] = 8 - x.indices.numpy()[:, 1]
        close(model(x).features, model(fresh(x)).features)


def test_errors_are_those_of_the_layers():
    x = random_tensor([9, 9], 30, 4, dtype=torch.float32)
    with torch.no_grad():
        with pytest.raises(
            spvox.InvalidArgument, match=r"SubMConv2d: features must be \[rows, 5\]"
        ):
            spconv.SparseSequential(unit(), unit(5, 5))(x)
        with pytest.raises(RuntimeError, match="running_mean should contain 8 elements"):
            spconv.SparseSequential(unit()[0], nn.BatchNorm1d(3).eval())(x)


def test_a_class_whose_forward_was_replaced_runs_it(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, y: y.tanh())
    check(unit().double(), random_tensor([9, 9], 30, 4))
