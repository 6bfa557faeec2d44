"""The layers at the top level of `spconv`, and checkpoints of every version."""

import copy

import pytest
import torch
from torch import nn

import spvox
import spvox._spconv as spconv1
import spvox.pytorch as spconv2
from support import (
    UNet,
    close,
    dense_convolution,
    fresh,
    in_cell_order,
    line,
    random_tensor,
    same_bits,
    scattered,
    step,
    values,
    with_statistics,
)

OUTPUT_AXES = {"RSCK": -1, "RSKC": -2, "KRSC": 0}


def on_rows(x, weight):
    """A submanifold layer by dense convolution. `weight` is `[*kernel, in, out]`."""
    dense = scattered(x.features.cpu(), x.indices, x._grid())
    padding = [size // 2 for size in weight.shape[:3]]
    y = dense_convolution(dense, weight.cpu().movedim(-1, 0), [1] * 3, padding, [1] * 3)
    return y[x.indices.cpu().long().unbind(1)]


def saved_as(model, layout):
    """The plain dict that a version of spconv writes for a model of spconv 2's interface."""
    state = dict(copy.deepcopy(model.state_dict()))
    for name, layer in model.named_modules():
        if isinstance(layer, spconv2.conv.SparseConvolution):
            key = f"{name}.weight".lstrip(".")
            moved = state[key].movedim(0, OUTPUT_AXES[layout])
            state[key] = state[key].view(moved.shape) if layer.conv1x1 else moved.contiguous()
    return state


class Asymmetric(nn.Module):
    """Three kernels under one key, on two branches."""

    def __init__(self, key="key"):
        super().__init__()
        self.first = spconv1.SubMConv3d(3, 4, (1, 3, 3), bias=False, indice_key=key)
        self.turned = spconv1.SparseSequential(
            spconv1.SubMConv3d(3, 4, (3, 1, 3), bias=False, indice_key=key), nn.ReLU()
        )
        self.full = spconv1.SubMConv3d(4, 2, 3, bias=False, indice_key=key)

    def forward(self, x):
        return self.full(self.first(x) + self.turned(x))


def by_first_kernel(model, x):
    def layer(x, conv):
        return x.replace_feature(on_rows(x, conv.weight.flatten(0, 2)[:9].unflatten(0, (1, 3, 3))))

    middle = layer(x, model.first) + layer(x, model.turned[0]).features.relu()
    return layer(middle, model.full)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_key_lends_its_pairs_to_other_kernels_and_branches(device, compiled):
    model, x = Asymmetric().double().to(device), random_tensor([4, 4, 4], 70, 3, device)
    model.full.weight.data[1:] = torch.nan  # as in published weights, whose taps were never read
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    expected = step(model, fresh(x), lambda x: by_first_kernel(model, x))
    for pair in zip(step(model, fresh(x), run), expected, strict=True):
        close(*pair)
    with torch.no_grad():
        close(model(fresh(x)).features, expected[0])


def test_a_kernel_with_fewer_taps_than_its_key_is_an_error():
    x = spconv1.SubMConv3d(3, 3, 3, indice_key="a").double()(random_tensor([4, 4, 4], 9, 3))
    with pytest.raises(spvox.InvalidArgument, match=r"pairs of 'a' have the kernel_size \[3, 3, 3"):
        spconv1.SubMConv3d(3, 3, (1, 3, 3), indice_key="a").double()(x)


def test_a_key_on_other_cells_does_not_reuse_their_pairs(device):
    model = spconv1.SparseSequential(
        spconv1.SubMConv3d(3, 3, 3, indice_key="a"), spconv1.SparseConv3d(3, 3, 2, 2)
    )
    last = spconv1.SubMConv3d(3, 2, 3, bias=False, indice_key="a").double().to(device)
    coarse = model.double().to(device)(random_tensor([6, 6, 6], 30, 3, device))
    close(last(coarse).features, on_rows(coarse, last.weight))


@pytest.mark.parametrize("divided", [False, True])
def test_exported_and_optimized_models_keep_the_lent_pairs(device, divided, tmp_path):
    class Outer(Asymmetric):
        def forward(self, x):
            y = super().forward(x)
            return y.replace_feature(y.features.cumsum(1)) if divided else y

    model, x = Outer().to(device), random_tensor([4, 4, 4], 70, 3, device, torch.float32)
    with torch.no_grad():
        x.features = x.features.detach()
        expected = model(fresh(x)).features
        fast = spconv2.optimize_for_inference(model, x)
        assert (spconv2.network_report(fast)[""] is not None) == divided
        close(
            fast(spconv2.SparseConvTensor(x.features, x.indices, [4] * 3, 2)).features,
            expected,
            1e-5,
        )
    if not divided:
        spconv2.export_onnx(model, x, tmp_path / "model.onnx")
        found = spvox.Network(tmp_path / "model.onnx")(x.indices.cpu(), x.features.cpu())
        close(torch.from_numpy(found["output.features"]), expected, 1e-5)


def test_one_tap_keeps_its_rows_and_a_maximum_is_at_least_zero(device):
    x, layer = line([1, 2], [-3, -5], device), spconv1.SparseConv3d(1, 2, 1, 2, bias=False)
    layer.weight.data = torch.tensor([1.0, 10]).view(1, 1, 1, 1, 2)
    assert values(layer.to(device)(x)) == [-3, -30, -5, -50]
    assert values(spconv1.SparseMaxPool3d(2)(x)) == [0, 0]


def test_a_record_unpacks_and_feeds_the_functions_of_spconv_1(device):
    layer = spconv1.SparseConv3d(3, 2, 3, 2, 1, bias=False, indice_key="a").double().to(device)
    x = random_tensor([5, 5, 5], 30, 3, device)
    y = layer(x)
    outputs, inputs, pairs, counts, shape = x.indice_dict["a"]
    assert (outputs is y.indices, inputs is x.indices, shape) == (True, True, [5, 5, 5])
    assert same_bits(
        spconv1.ops.get_indice_pairs(inputs, 2, shape, 3, 2, 1), (outputs, pairs, counts)
    )
    listed = spconv1.functional.indice_conv(
        x.features, layer.weight, pairs, counts, len(outputs), 0
    )
    close(listed, y.features)
    expected = torch.autograd.grad(y.features, [x.features, layer.weight], y.features)
    found = spconv1.ops.indice_conv_backward(x.features, layer.weight, y.features, pairs, counts)
    for pair in zip(found, expected, strict=True):
        close(*pair)


def telling(library):
    """The weights that fit several layouts come before the one that tells."""
    return library.SparseSequential(
        library.SubMConv3d(3, 3, 3),
        library.SparseConv3d(3, 3, 2, 2),
        library.SubMConv3d(3, 3, 1),
        library.SubMConv3d(3, 8, 3),
        library.SubMConv3d(8, 8, 3),
        library.SubMConv3d(8, 3, 3),
    ).double()


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("layout", OUTPUT_AXES)
@pytest.mark.parametrize("library", [spconv1, spconv2], ids=["spconv1", "spconv2"])
def test_both_interfaces_load_every_layout(library, layout, assign):
    trained, x = telling(spconv2), random_tensor([6, 6, 6], 90, 3)
    model, state = telling(library), saved_as(trained, layout)
    before = copy.deepcopy(state)
    model.load_state_dict(state, assign=assign)
    close(model(fresh(x)).features, trained(fresh(x)).features)
    assert same_bits(state.values(), before.values())
    own = saved_as(trained, "RSCK" if library is spconv1 else "KRSC")
    assert same_bits(model.state_dict().values(), own.values())


def test_a_loader_that_copies_into_the_state_dict_trains_alike(device):
    trained, model = with_statistics(UNet().double()), UNet(spconv1).double().eval()
    for key, value in saved_as(trained, "RSCK").items():
        assert model.state_dict()[key].shape == value.shape
        model.state_dict()[key].copy_(value)
    x = random_tensor([6, 6, 6], 60, 3, device)
    ours, theirs = (step(m.to(device), fresh(x))[:3] for m in (model, trained))
    for pair in zip(ours, (*theirs[:2], theirs[2].movedim(0, -1)), strict=True):
        close(*pair)
    with torch.no_grad():
        close(in_cell_order(model(fresh(x)))[1], in_cell_order(trained(fresh(x)))[1])


@pytest.mark.parametrize(("library", "channels"), [(spconv2, 8), (spconv1, 3)])
@pytest.mark.parametrize("layout", ["RSCK", "RSKC"])
def test_where_nothing_tells_the_layout_the_user_must(library, channels, layout, monkeypatch):
    trained, layer = (kind.SubMConv3d(channels, channels, 3) for kind in (spconv2, library))
    before, state = layer.weight.clone(), saved_as(trained, layout)
    with pytest.raises(RuntimeError, match=r"weight has the shape .* SPCONV_SAVED_WEIGHT_LAYOUT"):
        layer.load_state_dict(state, strict=False)
    assert torch.equal(layer.weight, before)
    monkeypatch.setenv("SPCONV_SAVED_WEIGHT_LAYOUT", layout)
    layer.load_state_dict(state)
    assert torch.equal(layer._by_outputs(layer.weight, layer._window({})), trained.weight)


@pytest.mark.parametrize("channels", [3, 8])
def test_a_state_dict_of_spconv_1s_interface_says_so(channels):
    saved, first, second = (
        k.SubMConv3d(channels, channels, 3) for k in (spconv1, spconv1, spconv2)
    )
    first.load_state_dict(saved.state_dict())
    second.load_state_dict(saved.state_dict())
    assert torch.equal(first.weight, saved.weight)
    assert torch.equal(second.weight.movedim(0, -1), saved.weight)


def test_exchanged_channels_are_not_taken_for_another_layout():
    def model(*channels):
        return nn.Sequential(spconv1.SubMConv3d(4, 8, 3), spconv1.SubMConv3d(*channels, 3))

    with pytest.raises(RuntimeError, match=r"1\.weight fits only the layout RSKC"):
        model(8, 16).load_state_dict(model(16, 8).state_dict())
