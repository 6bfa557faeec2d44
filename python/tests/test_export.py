"""Models through export_onnx and the C++ example infer, against their own results."""

import resource
import runpy
from pathlib import Path

import onnx
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import networks
import spvox
import spvox.pytorch as spconv
from exporting import Function, check_outputs, voxels
from support import fresh

SP_UNET = Path(__file__).parents[2] / "examples/pytorch/sp_unet.py"


def test_spunet_makes_the_round_trip_on_another_grid(infer, tmp_path):
    x, other = voxels([32, 32, 32], 300, 4), voxels([48, 16, 32], 200, 4)
    model = networks.calibrated(runpy.run_path(SP_UNET)["SpUNet"](4, 5), x)
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert [port.name for port in (*graph.input, *graph.output)] == ["input", "output"]
    assert "ScaleShift" not in {node.op_type for node in graph.node}
    check_outputs(infer(other, "--grid", "48,16,32"), {"output": model(other)}, 1e-4)


def test_a_backbone_ends_in_its_dense_map(infer, tmp_path):
    def bev(x, backbone):
        x = spconv.SparseConvTensor(x.features, x.indices.int(), [41, 32, 48], x.batch_size)
        dense = backbone(x).dense()
        batch, channels, depth, height, width = dense.shape
        return dense.view(batch, channels * depth, height, width)

    x = voxels([40, 32, 48], 300, 5)
    model = networks.calibrated(Function(bev, networks.backbone8x(spconv, 5, True)), x)
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    check_outputs(infer(x), {"output": model(x)})
    first = x.select_by_index(x.indices[:, 0] == 0)
    check_outputs(infer(first, "--dtype", "f16"), {"output": model(x)[:1]}, 2e-2)


def test_voxelnext_makes_the_round_trip(infer, tmp_path):
    x, other = voxels([41, 96, 128], 60, 5), voxels([41, 96, 128], 40, 5)
    model = networks.calibrated(networks.VoxelNeXt(spconv), x)
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    heads = enumerate(model(other))
    expected = {f"output.{i}.{name}": y for i, head in heads for name, y in head.items()}
    check_outputs(infer(other), expected, 1e-4)


def test_a_trained_network_gives_its_stored_outputs(infer, data, tmp_path):
    def stored(name):
        return load_file(data / f"smart_tree/{name}.safetensors")

    model = networks.smart_tree(spconv)
    model.load_state_dict(stored("weights"))
    x = spconv.SparseConvTensor(**stored("input"), spatial_shape=[104, 200, 160], batch_size=1)
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    assert all(module.training for module in model.modules())
    for dtype, tolerance in (("f32", 1e-5), ("f16", 3e-3)):
        outputs = infer(x, "--dtype", dtype)
        for name, expected in stored("expected").items():
            assert (outputs[name] - expected).norm() < tolerance * expected.norm()


def test_a_trained_network_keeps_its_accuracy_in_int8(infer, data, tmp_path):
    def stored(name):
        return load_file(data / f"smart_tree/{name}.safetensors")

    model = networks.smart_tree(spconv)
    model.load_state_dict(stored("weights"))
    x = spconv.SparseConvTensor(**stored("input"), spatial_shape=[104, 200, 160], batch_size=1)
    # Another tree: this one mirrored.
    mirrored = x.indices * torch.tensor([1, 1, 1, -1]) + torch.tensor([0, 0, 0, 159])
    other = spconv.SparseConvTensor(x.features, mirrored.int(), x.spatial_shape, 1)
    report = spconv.calibrate(model, [other])
    assert [line.range for line in report[:3]] == [None] * 3  # the first, and two that see zeros
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    plain, in_int8 = (infer(x, "--dtype", dtype) for dtype in ("f32", "int8"))
    for name, most in {"radius": 0.01, "direction": 0.07, "class": 0.08}.items():
        assert (in_int8[name] - plain[name]).norm() < most * plain[name].norm(), name
    exact, rounded = plain["class"], in_int8["class"]
    labels = stored("truth")["label"].flatten()
    before, after = ((scores.argmax(1) == labels).float().mean() for scores in (exact, rounded))
    print(f"class accuracy: {before:.2%} in fp32, {after:.2%} in int8")
    assert not torch.equal(exact, rounded)
    assert after > before - 0.005


def test_calibration_reports_the_error_that_int8_then_has(infer, tmp_path):
    def layers():
        return spconv.SparseSequential(
            spconv.SubMConv3d(4, 8, 3), spconv.SubMConv3d(8, 16, 1), spconv.SubMConv3d(16, 4, 3)
        )

    x, model = voxels([8, 8, 8], 300, 4), layers()
    first, middle, last = spconv.calibrate(model, iter([x]))
    assert (first, last) == (("0", None, 0), ("2", None, 0))
    assert middle.range == model[0](x).features.abs().max()
    loaded = layers()
    loaded.load_state_dict(model.state_dict())
    front = spconv.SparseSequential(loaded[0], loaded[1])
    spconv.export_onnx(front, x, tmp_path / "model.onnx")
    exact, rounded = (infer(x, "--dtype", dtype)["output.features"] for dtype in ("f32", "int8"))
    assert (rounded - exact).norm() / exact.norm() == pytest.approx(middle.error, rel=0.01)

    clipped = spconv.calibrate(model, [x], percentile=50, first_and_last=True, skip=["2"])
    assert clipped[0].range == pytest.approx(float(x.features.detach().abs().median()), rel=0.01)
    assert clipped[1].error > 10 * middle.error
    assert clipped[2].range is None
    with pytest.raises(spvox.InvalidArgument, match=r"'0' holds -?inf"):
        spconv.calibrate(model, [x.replace_feature(x.features / 0)])
    model[1].input_range = 0
    with pytest.raises(spvox.InvalidArgument, match="input_dynamic_range must"):
        spconv.export_onnx(model, x, tmp_path / "model.onnx")


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_every_layer_and_function(ndim, infer, tmp_path):
    def run(x, conv, pool, mean, back, spread, rows, head):
        y = conv(x)
        coarse = pool(y) + mean(y)
        fine = rows(back(coarse, add_input=y))
        fine.features *= torch.arange(6.0)
        joined = spconv.JoinTable()([fine, x])
        union = spconv.functional.sparse_add(y.replace_feature(y.features / 3 - 1), spread(coarse))
        samples = [spconv.SparseGlobalMaxPool()(joined), spconv.SparseGlobalAvgPool()(union)]
        return {
            "same": x,
            "joined": joined,
            "twice": spconv.functional.sparse_add(y, y).features,
            "union": union,
            "class": head(torch.cat(samples, -1)),
            "map": coarse.dense(False).transpose(1, -1).contiguous().flatten(1),
        }

    def layer(kind, *arguments, **options):
        return getattr(spconv, f"{kind}{ndim}d")(*arguments, **options)

    rows = [nn.GELU(), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 6), nn.LayerNorm(6), nn.SiLU()]
    model = Function(
        run,
        layer("SubMConv", 2, 4, 3, dilation=2, groups=2),
        layer("SparseMaxPool", 2, indice_key="half", algo=spconv.ConvAlgo.Native),
        layer("SparseAvgPool", 2),
        layer("SparseInverseConv", 4, 4, 2, "half"),
        layer("SparseConvTranspose", 4, 4, 2, 2),
        spconv.SparseSequential(*rows, nn.LeakyReLU(0.2, inplace=True)),
        nn.Sequential(nn.Linear(12, 3), nn.BatchNorm1d(3), nn.Sigmoid()),
    )
    x, other = (voxels([60, 4, 6, 2][:ndim], 50, 2) for _ in range(2))
    networks.calibrated(model, x).eval()
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    check_outputs(infer(other), model(fresh(other)))


def test_infer_takes_int64_indices_and_an_empty_last_sample(infer, tmp_path):
    model = spconv.SparseSequential(
        spconv.SubMConv3d(3, 2, 3), spconv.SparseAvgPool3d(64), spconv.ToDense()
    )
    x = voxels([64, 64, 64], 30, 3)
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    x = x.select_by_index(x.indices[:, 0] == 0)
    x.indices = x.indices.long()
    check_outputs(infer(x, "--batch-size", "2"), {"output": model(x)})


def test_a_failed_export_leaves_the_older_file_whole(tmp_path):
    path, x = tmp_path / "model.onnx", voxels([4, 4, 4], 30, 3)
    spconv.export_onnx(spconv.SubMConv3d(3, 3, 1), x, path)
    path.chmod(0o600)
    older, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.onnx"):
            spconv.export_onnx(spconv.SubMConv3d(3, 64, 3), x, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (older, [path])
    spconv.export_onnx(spconv.SubMConv3d(3, 64, 3), x, path)
    assert path.stat().st_size > 4096 and path.stat().st_mode & 0o777 == 0o600
