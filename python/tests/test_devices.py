"""Where work runs, and on which memory."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import spvox
import spvox.pytorch as spconv
from spvox import _native
from spvox._backend import cuda as _cuda
from support import UNet, close, fresh, line, ones, random_tensor, same_bits, step, values


@pytest.mark.parametrize("operand", ["weight", "bias", "indices"])
@pytest.mark.parametrize("elsewhere", ["cpu", "other_gpu"])
def test_operands_on_two_devices_are_refused_before_any_call(
    operand, elsewhere, gpu, request, monkeypatch
):
    other = "cpu" if elsewhere == "cpu" else request.getfixturevalue(elsewhere)
    x, conv = line([3, 4], [1, 2], gpu), spconv.SparseConv3d(1, 1, 3).to(gpu)
    if operand == "indices":
        x.indices = x.indices.to(other)
    else:
        setattr(conv, operand, torch.nn.Parameter(getattr(conv, operand).to(other)))
    monkeypatch.setattr(_native.Device, "cells", None)
    with pytest.raises(spvox.DeviceMismatch, match=re.escape(f"{gpu} but the {operand}")) as error:
        conv(x)
    assert f"on {other};" in str(error.value)


def test_a_tensor_may_move_between_devices(gpu, other_gpu):
    x = line([3, 4], [1, 2], "cpu")
    for device in (gpu, other_gpu, "cpu"):
        x.features, x.indices = x.features.to(device), x.indices.to(device)
        assert values(ones(spconv.SubMConv3d(1, 1, 3, bias=False), device)(x)) == [3, 3]


def test_work_follows_the_current_stream(gpu, new_stream, monkeypatch):
    x, model = random_tensor([6, 6, 6], 60, 3, gpu, torch.float32), UNet().to(gpu)
    expected = step(model, x)
    streams, create = [], _native.Device.on_stream
    monkeypatch.setattr(_native.Device, "on_stream", lambda *a: streams.append(a[1]) or create(*a))
    with new_stream():
        assert same_bits(step(model, x), expected)
        assert streams == [_cuda.current_stream(gpu)]
    assert same_bits(step(model, x), expected)


def test_features_are_neither_copied_in_nor_out(device, monkeypatch):
    seen, convolve = [], _native.Device.run_chain
    monkeypatch.setattr(_native.Device, "run_chain", lambda *a: seen.extend(a) or convolve(*a))
    x, conv = random_tensor([4, 4], 12, 4, device), spconv.SubMConv2d(4, 4, 3).double().to(device)
    y = conv(x)
    addresses = [t.data_ptr() for t in (x.features, conv.weight, y.features)]
    assert [t.data_ptr() for t in (seen[1], seen[3][0][1], seen[5])] == addresses


def test_threads_may_share_a_model_and_a_tensor():
    x, model = random_tensor([8, 8, 8], 600, 3), UNet().double().eval()
    expected = model(fresh(x)).features
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(model, [x] * 8))
    assert all(torch.equal(y.features, expected) for y in outputs)


def test_a_graph_on_a_new_stream_captures_layers_on_cached_pairs(gpu, capture):
    x = random_tensor([6, 6, 6], 60, 4, gpu, torch.float32)
    near = spconv.SubMConv3d(4, 4, 3, bias=False).to(gpu)
    coarse = spconv.SparseConv3d(4, 4, 2, 2, indice_key="down").to(gpu)(x)
    back = spconv.SparseInverseConv3d(4, 4, 2, "down").to(gpu)
    x.features, coarse.features = x.features.detach().requires_grad_(), coarse.features.detach()
    seed = torch.randn(60, 4).to(gpu)

    def run():
        y = near(x).features
        return near(back(coarse)).features, *torch.autograd.grad(y, [x.features, near.weight], seed)

    run()
    results, replay = capture(run)
    for tensor in x.features, coarse.features:
        tensor.data.copy_(torch.randn(tensor.shape))
    replay()
    assert same_bits(results, run())


def test_a_capture_says_that_it_cannot_build_pairs(gpu, capture):
    x, near = line([3, 4], [1, 2], gpu), ones(spconv.SubMConv3d(1, 1, 3, bias=False), gpu)
    other, wider = fresh(x), spconv.SubMConv3d(1, 1, 5).to(gpu)
    near(x)

    def run():
        for refused in (lambda: near(other)), (lambda: wider(x)):
            with pytest.raises(spvox.InvalidArgument, match="run them once before"):
                refused()
        return near(x)

    y, replay = capture(run)
    replay()
    assert values(y) == values(near(other)) == [3, 3]


def test_tf32_rounds_its_operands_to_nearest_and_not_its_results(gpu, monkeypatch):
    def rounded(tensor):
        bits = tensor.detach().cpu().view(torch.int32)
        return ((bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFF).view(torch.float32).double()

    monkeypatch.setattr(_cuda, "allows_tf32", lambda: True)
    x, conv = random_tensor([6, 6, 6], 200, 16, gpu, torch.float32), spconv.SubMConv3d(16, 16, 3)
    seed, y = torch.randn(200, 16), conv.to(gpu)(x).features
    ours = y, *torch.autograd.grad(y, [x.features, conv.weight, conv.bias], seed.to(gpu))
    conv.to("cpu", torch.float64).weight.data = rounded(conv.weight.float())
    x = spconv.SparseConvTensor(rounded(x.features).requires_grad_(), x.indices.cpu(), [6] * 3, 2)
    y = conv(x).features
    exact = y, *torch.autograd.grad(y, [x.features, conv.weight], rounded(seed)), seed.sum(0)
    for actual, expected in zip(ours, exact, strict=True):
        close(actual, expected, 5e-6)


def test_the_flag_for_tf32_may_change_before_the_backward_pass(gpu, monkeypatch):
    x, conv = random_tensor([6, 6], 40, 4, gpu, torch.float32), spconv.SubMConv2d(4, 12, 3).to(gpu)
    seed = torch.randn(40, 12).to(gpu)
    with monkeypatch.context() as patch:
        patch.setattr(_cuda, "allows_tf32", lambda: True)
        y = conv(x).features
    found, expected = (torch.autograd.grad(z, x.features, seed) for z in (y, conv(x).features))
    assert same_bits(found, expected)
