"""Models of MinkowskiEngine's interface, through their files."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import spvox
import spvox.minkowski as ME
from exporting import Function, check_outputs
from networks import MinkUNet
from spvox.minkowski.modules.resnet_block import BasicBlock
from spvox.pytorch import calibrate, export_onnx
from support import close


def cloud(rows, samples=(0, 1), stride=1, ndim=3, reach=9):
    batch = torch.tensor(samples)[torch.randint(len(samples), [rows, 1])]
    cells = torch.cat([batch, torch.randint(-reach, reach, [rows, ndim]) * stride], 1)
    return ME.SparseTensor(torch.randn(rows, 3), cells, stride)


def as_rows(y):
    return y if isinstance(y, torch.Tensor) else SimpleNamespace(indices=y.C, features=y.F)


def run(path, x, **options):
    outputs = spvox.Network(path, **options)(x.C, x.F)
    return {name: torch.from_numpy(values) for name, values in outputs.items()}


def test_minkunet_gives_minkowski_engines_result(data, infer, tmp_path):
    recorded = load_file(data / "minkowski/minkunet.safetensors")
    state = load_file(data / "minkowski/minkunet_state_dict.safetensors")
    model = MinkUNet([len(state[f"block{i}.0.norm1.bn.weight"]) for i in range(1, 9)])
    model.load_state_dict(state)
    export_onnx(model, cloud(50), tmp_path / "model.onnx")
    x = SimpleNamespace(indices=recorded["in_indices"], features=recorded["in_features"])
    assert x.indices.min() < 0
    outputs = infer(x)
    assert torch.equal(outputs["output.indices"], x.indices)
    close(outputs["output.features"], recorded["out_features"], 1e-5)


class Everything(nn.Module):
    def __init__(self, ndim):
        super().__init__()
        d = {"dimension": ndim}
        self.stem = nn.Sequential(
            ME.MinkowskiConvolution(3, 4, 2, dilation=2, bias=True, **d),
            ME.MinkowskiInstanceNorm(4),
            BasicBlock(4, 4, **d),
            ME.MinkowskiChannelwiseConvolution(4, 3, **d),
        )
        self.down = nn.Sequential(
            ME.MinkowskiMaxPooling(2, 2, **d), ME.MinkowskiAvgPooling(3, 2, **d)
        )
        self.expand = ME.MinkowskiConvolution(4, 4, 2, 2, expand_coordinates=True, **d)
        self.generate = ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, **d)
        self.unpool = ME.MinkowskiPoolingTranspose(2, 2, **d)
        self.gate = nn.Sequential(
            ME.MinkowskiGlobalAvgPooling(), ME.MinkowskiLinear(4, 4), ME.MinkowskiSigmoid()
        )
        self.up = ME.MinkowskiConvolutionTranspose(4, 2, 3, 2, **d)
        nn.init.uniform_(self.stem[1].weight, 1, 2)

    def forward(self, x):
        x = self.stem(x)
        coarse, expanded = self.down(x), self.expand(x)
        middle = self.unpool(coarse)  # on floor cells of the input
        mixed = ME.MinkowskiUnion()(middle, expanded, self.generate(coarse)) - middle * expanded
        gate = self.gate(x)
        gated = ME.MinkowskiBroadcastMultiplication()(mixed, gate)
        fine = self.up(gated, x.coordinate_map_key)
        return {
            "gated": ME.MinkowskiBroadcastAddition()(gated, gate),
            "same cells": middle + self.unpool(coarse, middle.coordinate_map_key),
            "rows": ME.MinkowskiBroadcastConcatenation()(ME.cat(fine, ME.mean(x, x)), gate).F,
            "largest": ME.MinkowskiGlobalMaxPooling()(mixed),
            "sums": ME.MinkowskiGlobalSumPooling()(x).F,
        }


@pytest.mark.parametrize(("ndim", "stride"), [(1, 1), (2, 3), (3, 1), (4, 1)])
def test_every_layer_on_other_cells_and_samples(ndim, stride, device, tmp_path):
    model = Everything(ndim).eval()
    export_onnx(model, cloud(12, [0], stride, ndim), tmp_path / "model.onnx")
    x = cloud(60, [0, 3, 4], stride, ndim, reach=20)
    where = "cpu" if device.type == "cpu" else f"cuda:{device.index}"
    expected = {name: as_rows(y) for name, y in model(x).items()}
    check_outputs(run(tmp_path / "model.onnx", x, device=where), expected)


def test_a_union_that_adds_no_cell_to_the_example_may_add_some_later(tmp_path):
    grow = ME.MinkowskiConvolution(3, 3, 2, expand_coordinates=True, dimension=1)
    shrink = ME.MinkowskiSumPooling(1, 2, dimension=1)
    model = Function(lambda x, grow, shrink: shrink(x) + shrink(grow(x)), grow, shrink)
    even = ME.SparseTensor(torch.randn(2, 3), torch.tensor([[0, -2], [0, 4]]))
    assert len(model(even)) == 2
    export_onnx(model, even, tmp_path / "model.onnx")
    x = cloud(9, ndim=1, reach=50)
    check_outputs(run(tmp_path / "model.onnx", x), {"output": as_rows(model(x))})


def test_a_sum_in_place_is_the_same_whether_or_not_a_union_adds_a_cell(tmp_path):
    def function(x, grow):
        grown = grow(x)
        total = grown + x
        earlier = ME.MinkowskiFunctional.dropout(total, training=False)  # the same features
        total += grown
        return earlier

    grow = ME.MinkowskiGenerativeConvolutionTranspose(3, 3, 3, dimension=1)
    model, x = Function(function, grow), cloud(9, ndim=1)
    export_onnx(model, cloud(5, ndim=1), tmp_path / "model.onnx")
    check_outputs(run(tmp_path / "model.onnx", x), {"output": as_rows(model(x))})


def test_an_empty_example_and_a_model_that_changes_its_input(tmp_path):
    model = Function(
        lambda x, conv: conv(x.__imul__(10)), ME.MinkowskiConvolution(3, 2, 2, 2, dimension=3)
    )
    x = cloud(20)
    before = x.F.clone()
    (line,) = calibrate(model, [cloud(0), x], first_and_last=True)
    assert torch.equal(x.F, before)
    assert line.range == pytest.approx(10 * float(before.abs().max()))
    export_onnx(model, cloud(0), tmp_path / "model.onnx")
    check_outputs(run(tmp_path / "model.onnx", x), {"output": as_rows(model(x))})


def test_infer_puts_a_scan_on_signed_cells(example, tmp_path):
    model = ME.MinkowskiConvolution(3, 2, 3, dimension=3)
    export_onnx(model, cloud(9), tmp_path / "model.onnx")
    points = torch.randn(300, 3)
    np.save(tmp_path / "scan.npy", points.numpy())
    example(
        "infer", "model.onnx", "--input", "scan.npy", "--voxel-size", "0.5,1,0.25", "--output", "y"
    )
    positions = nn.functional.pad(points / torch.tensor([0.5, 1, 0.25]), (1, 0))
    y = model(ME.TensorField(points, positions).sparse())
    check_outputs(load_file(tmp_path / "y"), {"output": as_rows(y)})


def test_calibration_reports_the_error_that_int8_then_has(device, tmp_path):
    def layers():
        return nn.Sequential(
            ME.MinkowskiConvolution(3, 8, 3, dimension=3),
            ME.MinkowskiConvolution(8, 16, 2, 2, bias=True, dimension=3),
            ME.MinkowskiConvolution(16, 16, 1, dimension=3),
        )

    x, model, loaded = cloud(400, reach=5), layers().to(device), layers()
    first, middle, last = calibrate(model, [ME.SparseTensor(x.F, x.C, device=device)])
    assert (first, last) == (("0", None, 0), ("2", None, 0))
    loaded.load_state_dict(model.state_dict())
    assert loaded[1].input_range == pytest.approx(float(loaded[0](x).F.detach().abs().max()))
    export_onnx(loaded[:2], x, tmp_path / "model.onnx")
    exact, rounded = (
        run(tmp_path / "model.onnx", x, dtype=dtype)["output.features"] for dtype in ("f32", "int8")
    )
    assert (rounded - exact).norm() / exact.norm() == pytest.approx(middle.error, rel=0.01)


def test_stacks_and_the_mode_of_a_pooling_are_exported_under_a_shared_manager(tmp_path):
    branches = [ME.MinkowskiConvolution(3, 2, size, 2, dimension=3) for size in (2, 3)]
    model = nn.Sequential(
        ME.MinkowskiStackCat(ME.MinkowskiStackSum(*branches), ME.MinkowskiStackMean(*branches)),
        ME.MinkowskiGlobalPooling(ME.PoolingMode.GLOBAL_MAX_POOLING_KERNEL),
    )
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        export_onnx(model, cloud(30), tmp_path / "model.onnx")
        x = cloud(40, samples=(0, 1, 2))
    finally:
        ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode(0))
        ME.clear_global_coordinate_manager()
    check_outputs(run(tmp_path / "model.onnx", x), {"output": as_rows(model(x))})


CROSS = ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=3)
ONE_TAP = ME.KernelGenerator(region_type=2, region_offsets=torch.tensor([[1, 0, 0]]), dimension=3)
SHIFT = ME.MinkowskiConvolution(3, 3, kernel_generator=ONE_TAP)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: ME.MinkowskiPruning()(x, x.F[:, 0] > 0), "getitem|leaves PyTorch"),
        (lambda x: x.F + x.C[:, 1:], "computed from coordinates"),
        (lambda x: x.F / len(x), "a number of rows"),
        (lambda x: x * (x.coordinate_manager.number_of_unique_batch_indices() == 8), "a branch"),
        (lambda x: x * (x.coordinate_manager.size(x.coordinate_manager.origin()) > 9), "a branch"),
        (lambda x: x.dense(min_coordinate=-99)[0], "coordinates|leaves PyTorch"),
        (lambda x: ME.SparseTensor(x.F, x.C + 1), "coordinates|leaves PyTorch"),
        (lambda x: x.decomposed_features[0], "coordinates|leaves PyTorch"),
        (lambda x: ME.MinkowskiSoftplus()(x), "softplus"),
        (lambda x: ME.MinkowskiSumPooling(kernel_generator=CROSS)(x), "the region HYPER_CROSS"),
        (lambda x: SHIFT(x), "the region CUSTOM"),
        (lambda x: x.F[x._batchwise_row_indices[0]], "coordinates|leaves PyTorch"),
        (lambda x: x.F[x._manager.stride_map(*[x.coordinate_key] * 2)[1]], "coordinates"),
    ],
)
def test_what_a_file_cannot_hold_is_named(function, cause, tmp_path):
    with pytest.raises(spvox.InvalidArgument, match=cause) as error:
        export_onnx(Function(function), cloud(20, reach=3), tmp_path / "model.onnx")
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(error.value)
    assert not list(tmp_path.iterdir())
