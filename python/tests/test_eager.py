"""Eager code takes a way of its own round the registered operators, to the same bits."""

import sys

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import spvox
import spvox.minkowski as ME
import spvox.pytorch as spconv
from spvox import _native
from spvox._backend.device import device_at
from support import (
    UNet,
    close,
    fresh,
    line,
    minkowski_net,
    ones,
    operators_in,
    random_tensor,
    same_bits,
    step,
    values,
)


class Watching(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


class Dispatching(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names = {*getattr(self, "names", ()), func.name()}
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("repeats", [0, 6])
@pytest.mark.parametrize("autocast", [False, True])
def test_it_gives_the_bits_of_the_registered_operators(repeats, autocast, device):
    x, model = random_tensor([6] * 3, 50, 3, device, torch.float32, repeats), UNet().to(device)
    with torch.autocast(device.type, torch.bfloat16, autocast):
        eager = step(model, x)
        with Watching():
            assert same_bits(step(model, fresh(x)), eager)


def test_registered_operators_run_only_for_those_who_watch():
    x, model = random_tensor([6] * 3, 50, 3), UNet().double()
    signed = ME.SparseTensor(torch.randn(3, 2), torch.tensor([[0, 0, 0], [0, -1, 0], [0, 4, 4]]))
    with torch.device("cpu"):
        called = operators_in(lambda: (step(model, x), minkowski_net()(signed).F.sum().backward()))
    assert not [name for name in called if name.startswith("spvox::")]
    with Dispatching() as mode:
        step(model, fresh(x))
    assert {"spvox::convolve", "spvox::convolve_backward"} <= mode.names


def test_the_library_calls_no_python_while_it_builds_pairs():
    x, conv = random_tensor([60] * 3, 100_000, 1), spconv.SparseConv3d(1, 1, 3, 2).double()
    conv(random_tensor([4] * 3, 4, 1))
    callers = set()

    def note(frame, event, argument):
        if event == "call":
            callers.add(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        native = conv(x)._checked.coordinates.native
        callers.clear()
        native.pairs([0, *[5] * 3, *[1] * 3, *[0] * 3, *[1] * 3, *[0] * 3])
    finally:
        sys.setprofile(None)
    assert not callers


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(32, 48, 1), (19, 35, 1), (32, 64, 2)])
def test_weights_give_the_same_wherever_they_lie(dtype, inputs, outputs, groups, device):
    """A GPU reads them in place only if they are aligned."""
    x = random_tensor([5] * 3, 40, inputs, device, dtype)
    conv = spconv.SubMConv3d(inputs, outputs, 3, groups=groups).to(device, dtype)
    aligned = step(conv, x)
    room = conv.weight.new_empty(conv.weight.numel() + 1)
    conv.weight.data = room[1:].view_as(conv.weight).copy_(conv.weight.detach())
    assert same_bits(step(conv, x), aligned)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_few_rows_give_the_bits_that_they_give_among_many(dtype):
    """The CPU packs tap by tap for few rows, and all at once for many."""
    x, conv = random_tensor([16] * 3, 3000, 34, dtype=dtype), spconv.SubMConv3d(34, 40, 3).to(dtype)
    first = x.indices[:, 0] == 0
    whole, part = step(conv, x), step(conv, fresh(x.select_by_index(first)))
    assert same_bits(part[:2], [y[first] for y in whole[:2]])


def test_a_change_of_weights_through_data_counts(device):
    x, conv = line([3, 4], [1, 2], device), ones(spconv.SubMConv3d(1, 1, 3, bias=False), device)
    assert values(conv(x)) == [3, 3]
    conv.weight.data.mul_(2)
    assert values(conv(x)) == [6, 6]


def test_a_gradient_with_no_memory_counts_as_zeros():
    x, conv = line([3, 4], [1, 2], "cpu"), spconv.SubMConv3d(1, 1, 3)
    conv(x).features.sgn().sum().backward()
    assert not conv.weight.grad.any()


def test_from_its_second_call_a_model_builds_its_pairs_together(gpu, monkeypatch):
    x, model = random_tensor([8] * 3, 60, 3, gpu), UNet().double().to(gpu)
    plans, prepare = [], _native.Cells.prepare
    monkeypatch.setattr(_native.Cells, "prepare", lambda *a: plans.append([*a[1]]) or prepare(*a))
    assert same_bits(step(model, x), step(model, fresh(x)))
    assert [[window[0] for window in plan] for plan in plans] == [[0, 1, 0]]


def test_a_plan_that_does_not_suit_the_next_grid_is_passed_over(gpu):
    first, down = spconv.SubMConv2d(1, 1, 3).to(gpu), spconv.SparseConv2d(1, 1, 5).to(gpu)
    down(first(random_tensor([8, 8], 20, 1, gpu, torch.float32)))
    assert len(first(random_tensor([2, 2], 4, 1, gpu, torch.float32)).features) == 4


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    ("name", "function"),
    [("ReLU", torch.relu), ("Sigmoid", torch.sigmoid), ("LeakyReLU", nn.LeakyReLU(0.25))],
)
def test_act_type_follows_the_sum(name, function, gradients, device):
    x = random_tensor([5, 5], 20, 4, device)
    plain = spconv.SubMConv2d(4, 4, 3).double().to(device)
    conv = spconv.SubMConv2d(4, 4, 3, act_type=spconv.Activation[name], act_alpha=0.25)
    conv.double().to(device).load_state_dict(plain.state_dict())
    with torch.set_grad_enabled(gradients):
        close(conv(x).features, function(plain(x).features))
        close(conv(x, x).features, function(plain(x).features + x.features))
        close(spconv.SparseSequential(conv, plain)(x).features, plain(conv(x)).features)
        assert conv(x).features.requires_grad == gradients


def test_act_type_may_be_cumms_own_and_nothing_else():
    from cumm import tensorview

    x, conv = line([3, 4], [-1, -2], "cpu"), ones(spconv.SubMConv3d(1, 1, 3, bias=False), "cpu")
    conv.act_type = tensorview.gemm.Activation.ReLU
    assert values(conv(x)) == [0, 0]
    with pytest.raises(spvox.InvalidArgument, match="act_type must be a member of Activation"):
        spconv.SubMConv3d(1, 1, 3, act_type="relu")


@pytest.mark.parametrize("way", ["inference_mode", "compiled"])
def test_it_waits_only_for_the_first_check_and_the_strided_layers(way, gpu, monkeypatch):
    """`torch.equal` is the package's only other wait."""
    model = UNet().to(gpu).eval()
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if way == "compiled" else model
    compared, equal = [], torch.equal
    with torch.inference_mode(way == "inference_mode"), torch.no_grad():
        x = random_tensor([6] * 3, 40, 3, gpu, torch.float32)
        expected = model(fresh(x)).features
        run(x), run(x)
        monkeypatch.setattr(torch, "equal", lambda *a: compared.append(a) or equal(*a))
        found = run(fresh(x)).features, run(x).features
    assert not compared
    for y in found:
        close(y, expected, 1e-5)


def test_tuning_follows_cudnn_benchmark_and_changes_no_bit(gpu, monkeypatch):
    indices = torch.ones(1, 4, 5, 6).nonzero().int().to(gpu)
    features = torch.randn(len(indices), 96).to(gpu, torch.float16)
    layer = spconv.SubMConv3d(96, 96, (1, 1, 3)).to(gpu, torch.float16)
    results = []
    for benchmark in (False, True, False):
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", benchmark)
        results.append(
            layer(spconv.SparseConvTensor(features, indices, [4, 5, 6], 1)).features.cpu()
        )
        assert device_at(gpu).home.tunes == benchmark
    assert all(torch.equal(result, results[0]) for result in results)
