"""No layer takes the pairs of other indices than its own."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import spvox
import spvox.minkowski as ME
import spvox.pytorch as spconv
from support import UNet, close, fresh, line, ones, random_tensor, same_bits, step, values


@pytest.fixture
def near(device):
    return ones(spconv.SubMConv3d(1, 1, 3, bias=False, indice_key="near"), device)


@pytest.fixture
def halve(device):
    return ones(spconv.SparseConv3d(1, 1, 2, 2, bias=False, indice_key="half"), device)


@pytest.fixture
def back(device):
    return ones(spconv.SparseInverseConv3d(1, 1, 2, "half", bias=False), device)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_a_change_that_pytorch_does_not_count(dtype, near, halve, device):
    x = line([0, 1], [1, 10], device)
    x.indices = x.indices.to(dtype)
    assert values(near(x)) == [11, 11]
    x.indices.data[1, 3] = 5
    if device.type != "cpu":
        with pytest.raises(spvox.InvalidArgument, match=r"row 1 of some indices .* was changed"):
            halve(near(x))  # which waits
    assert values(near(x)) == [1, 10]


def test_a_change_through_numpy_of_a_layers_own_indices():
    y = ones(spconv.SparseConv3d(1, 1, 2, 2, bias=False), "cpu")(line([0, 2], [1, 10], "cpu"))
    y.indices.numpy()[1, 3] = 3
    assert values(ones(spconv.SubMConv3d(1, 1, 3, bias=False), "cpu")(y)) == [1, 10]
    assert y.dense()[0, 0, 1, 1].tolist() == [1, 0, 0, 10]


def test_a_gpu_compares_its_indices_without_a_wait(gpu, monkeypatch):
    x, model = random_tensor([6, 6, 6], 40, 3, gpu), UNet().double().to(gpu)
    model(x)
    for name in "equal", "any":
        monkeypatch.setattr(torch, name, None)
    monkeypatch.setattr(spconv.core, "check_indices", None)
    assert model(x).features.shape == (40, 5)


@pytest.mark.parametrize(
    ("rows", "expected", "gradient"),
    [([1, 0], [1, 10], [1, 1]), ([1], [0, 10], [0, 1]), ([0, 1, 0], [2, 10], [2, 1])],
)
def test_an_inverse_layer_reads_its_input_by_its_indices(
    rows, expected, gradient, halve, back, device
):
    x = line([0, 2], [1, 10], device)
    coarse = halve(x)
    coarse.features, coarse.indices = coarse.features[rows], coarse.indices[rows]
    y = back(coarse)
    assert values(y) == expected
    y.features.sum().backward()
    assert x.features.grad.flatten().tolist() == gradient


def test_an_inverse_layer_returns_to_the_cells_that_its_layer_took(halve, back, near, device):
    x = line([0, 2], [1, 10], device)
    coarse = halve(x)
    x.indices[1, 3] = 1
    y = back(coarse)
    assert (y.indices[:, 3].tolist(), values(near(y))) == ([0, 2], [1, 10])


def test_saved_tensors_may_be_unpacked_into_one_buffer(device):
    model, buffers = UNet().double().to(device), {}

    def unpack(saved):
        if saved.is_floating_point():
            return saved
        return buffers.setdefault(len(saved), torch.empty_like(saved)).copy_(saved)

    model.middle = spconv.SubMConv3d(8, 8, 3).double().to(device)
    for _ in range(2):
        x = random_tensor([4, 4, 4], 40, 3, device)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, unpack):
            offloaded = step(model, x)
        assert same_bits(offloaded, step(model, fresh(x)))


@pytest.mark.parametrize("repeats", [0, 5])
def test_a_student_trains_on_what_a_teacher_saw_under_inference_mode(repeats, device):
    x, model = random_tensor([6, 6, 6], 40, 3, device, repeats=repeats), UNet().double().to(device)
    with torch.inference_mode():
        coarse = model.middle[0](model.stem(x))
    assert same_bits(step(model, x), step(model, fresh(x)))
    coarse.features = coarse.features.clone().requires_grad_()
    assert len(step(model.middle[-1], coarse)[1]) == len(coarse.indices)


def test_a_student_trains_on_a_teachers_minkowski_cells(device):
    layers = ME.MinkowskiConvolution(2, 2, 2, 2, dimension=1), ME.MinkowskiInstanceNorm(2)
    model = torch.nn.Sequential(*layers).to(device)
    cells, features = (
        torch.tensor([[0, 0], [0, 3], [0, 4]]).to(device),
        torch.randn(3, 2).to(device),
    )
    with torch.inference_mode():
        x = ME.SparseTensor(features, cells)
        model(x)
    found, expected = (
        torch.autograd.grad(model(given).F.sin().sum(), layers[0].kernel)[0]
        for given in (x, ME.SparseTensor(features, cells))
    )
    close(found, expected)


def test_a_checkpoint_runs_again_on_the_indices_that_it_had(near, device):
    x = line([0, 1], [1, 10], device)
    y = checkpoint(spconv.SparseSequential(near, near), x, use_reentrant=False)
    y.indices[:, 3] *= 2
    near(y).features.sum().backward()
    assert x.features.grad.flatten().tolist() == [4, 4]


@pytest.mark.parametrize("way", ["inference_mode", "aot_eager", "eager"])
def test_a_change_in_place_between_two_layers_needs_no_wait_to_be_seen(way, near, device):
    def run(x):
        near(x)
        x.indices[1, 3] = 5
        return near(x).features

    torch.compiler.reset()
    model = run if way == "inference_mode" else torch.compile(run, backend=way, fullgraph=True)
    with torch.inference_mode(way == "inference_mode"):
        for _ in range(2):
            assert model(line([0, 1], [1, 10], device)).flatten().tolist() == [1, 10]
