"""Where work runs, and on which memory."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import spvox
import spvox.pytorch as spconv
from spvox._c_api import library
from spvox.pytorch import _cuda
from support import UNet, fresh, line, ones, random_tensor, same_bits, step, values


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
    monkeypatch.setattr(library, "spvox_coordinates_create", None)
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
    streams, create = [], library.spvox_cuda_create
    monkeypatch.setattr(
        library, "spvox_cuda_create", lambda *a: streams.append(a[:2]) or create(*a)
    )
    with new_stream():
        assert same_bits(step(model, x), expected)
        assert streams == [(gpu.index, _cuda.current_stream(gpu))]
    assert same_bits(step(model, x), expected)


def test_features_are_neither_copied_in_nor_out(device, monkeypatch):
    seen, convolve = [], library.spvox_convolve
    monkeypatch.setattr(library, "spvox_convolve", lambda *a: seen.extend(a) or convolve(*a))
    x, conv = random_tensor([4, 4], 12, 4, device), spconv.SubMConv2d(4, 4, 3).double().to(device)
    y = conv(x)
    addresses = [t.data_ptr() for t in (x.features, conv.weight, y.features)]
    assert [seen[i].data for i in (1, 2, 5)] == addresses


def test_threads_may_share_a_model_and_a_tensor():
    x, model = random_tensor([8, 8, 8], 600, 3), UNet().double().eval()
    expected = model(fresh(x)).features
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(model, [x] * 8))
    assert all(torch.equal(y.features, expected) for y in outputs)
