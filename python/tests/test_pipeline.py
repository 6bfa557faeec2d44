"""Whole models in ONNX Runtime, against PyTorch on other points than their example."""

import json
from collections import Counter

import onnx
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import networks
import pipelines
import spvox
import spvox.pytorch as spconv
from pipelines import cloud, run
from spvox.pytorch._pipeline.tracing import results_of
from support import close, with_statistics


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def our_nodes(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node if node.domain == "spvox")


def description(path):
    return {
        entry.key.removeprefix("spvox."): entry.value for entry in onnx.load(path).metadata_props
    }


def check(model, path, points, tolerance=1e-4):
    with torch.no_grad():
        expected = results_of(model(points.to(next(model.parameters()).device))).values()
    for ours, theirs in zip(run(path, points), expected, strict=True):
        assert ours.dtype == theirs.dtype and theirs.numel()
        close(ours, theirs, tolerance)


DETECTORS = pipelines.Second, pipelines.CenterPoint, pipelines.VoxelNeXt
SEGMENTERS = (
    pipelines.SpUNet,
    pipelines.MinkUNet,
    pipelines.FieldUNet,
    pipelines.TorchSparseUNet,
    pipelines.SmartTree,
)


@pytest.mark.parametrize("kind", DETECTORS + SEGMENTERS)
def test_a_model_is_one_file_with_one_sparse_node(kind, path):
    model = with_statistics(kind())
    spconv.export_pipeline(model, cloud(700), path)
    onnx.checker.check_model(path, full_check=True)
    nodes = our_nodes(path)
    assert (nodes["Voxelize"], nodes["SparseNetwork"]) == (1, 1)
    assert nodes["RotatedNms"] == (kind in DETECTORS)
    elsewhere = {} if kind in DETECTORS else {"low": (-90, 20, 3), "high": (-40, 29, 9)}
    for count in 60, 1500:
        check(model, path, cloud(count, seed=count, **elsewhere))


def test_the_network_holds_all_that_it_can_and_gives_only_what_is_read(path):
    for kind, types, outputs in (
        (pipelines.Second, {"SparseConvolution", "Relu", "ScatterDense", "Reshape"}, 1),
        (
            pipelines.VoxelNeXt,
            {"SparseConvolution", "Relu", "Overlay", "SliceChannels", "Exp", "Sigmoid"},
            5,
        ),
        (
            pipelines.SmartTree,
            {"SparseConvolution", "Relu", "SliceChannels", "Exp", "Normalize", "Softmax"},
            3,
        ),
    ):
        spconv.export_pipeline(with_statistics(kind()), cloud(300), path)
        node = next(n for n in onnx.load(path).graph.node if n.op_type == "SparseNetwork")
        file = next(given.s for given in node.attribute if given.name == "network")
        inner = onnx.load_model_from_string(file).graph
        assert {node.op_type for node in inner.node} == types
        assert len(inner.output) == outputs


class Wrapped(nn.Module):
    def __init__(self, function, *layers, **options):
        super().__init__()
        self.voxelize, self.layers = spconv.Voxelize(0.25, **options), nn.ModuleList(layers)
        self.function = function

    def forward(self, points):
        return self.function(*self.voxelize(points), *self.layers)


def test_the_trained_smart_tree_gives_spconvs_results_from_its_points(data, path):
    """Each point has the middle of its recorded cell, and then its recorded features."""

    def function(x, voxels, tree):
        return [values[voxels] for values in tree(x.replace_feature(x.features[:, 3:])).values()]

    folder, model = data / "smart_tree", Wrapped(function, networks.smart_tree(spconv))
    model.layers[0].load_state_dict(load_file(folder / "weights.safetensors"))
    model.voxelize, given = (
        spconv.Voxelize(1, [0, 0, 0, 160, 200, 104]),
        load_file(folder / "input.safetensors"),
    )
    points = torch.cat([given["indices"][:, 1:].flip(1) + 0.5, given["features"]], 1)
    names = ["unet", "radius", "direction", "class"]
    spconv.export_pipeline(model, points[::9], path, names)
    expected = load_file(folder / "expected.safetensors")
    for name, found in zip(names, run(path, points), strict=True):
        close(found, expected[name], 1e-4)


def test_a_model_on_a_gpu_exports_too(gpu, path):
    model = with_statistics(pipelines.MinkUNet()).to(gpu)
    spconv.export_pipeline(model, cloud(60).to(gpu), path)
    check(model, path, cloud(50, seed=1))


def test_a_function_that_no_network_has_splits_a_region(path):
    def function(x, voxels, first, second):
        y = first(x)
        y = second(y.replace_feature(y.features.cumsum(1)))
        return y, y.dense().sum((2, 3, 4))

    layers = spconv.SparseConv3d(4, 6, 3, 2, 1), spconv.SparseConv3d(6, 2, 2, 2)
    model = Wrapped(function, *layers, align=4)
    spconv.export_pipeline(model, cloud(300), path)
    assert our_nodes(path)["SparseNetwork"] == 2
    assert [port.name for port in onnx.load(path).graph.output][:2] == [
        "output.0.features",
        "output.0.indices",
    ]
    assert (description(path)["reach"], description(path)["total_stride"]) == ("3 3 3", "4 4 4")
    check(model, path, cloud(500, (-20, 0, 0), (9, 9, 3), seed=1))


def test_the_file_describes_itself(path):
    names = {"fields": ["x", "y", "z", "intensity"], "class_names": ["car", 'a "b", c\n']}
    spconv.export_pipeline(
        with_statistics(pipelines.Second()), cloud(300), path, ["a", "b", "c"], **names
    )
    found = description(path)
    assert {role: json.loads(found.pop(role)) for role in names} == names
    assert found == {
        "voxel_size": "0.25 0.25 0.5",
        "range": "0.0 -4.0 -1.0 8.0 4.0 1.0",
        "max_points": "5",
        "axis_order": "zyx",
        "divide_in_double": "0",
        "align": "64",
        "reach": "4 4 4",
        "total_stride": "2 2 2",
    }
    assert [port.name for port in onnx.load(path).graph.output] == ["a", "b", "c"]


@pytest.mark.parametrize("kind", SEGMENTERS)
def test_no_point_beyond_the_reach_changes_a_result(kind, path):
    spconv.export_pipeline(with_statistics(kind()), cloud(300), path)
    reach = int(description(path)["reach"].split()[0])
    points = torch.rand(3000, 4) * torch.tensor([6, 0.8, 0.8, 1])
    cells = (points[:, 0] / 0.2).floor()
    inner, whole = cells == 15, run(path, points)[0]

    def distance(halo):
        kept = (cells - 15).abs() <= halo
        return (run(path, points[kept])[0][inner[kept]] - whole[inner]).abs().max()

    assert distance(reach) == 0 < distance(0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 5e-3), ("int8", 5e-2)])
def test_narrow_types(dtype, tolerance, path):
    model, points = with_statistics(pipelines.MinkUNet()), cloud(600, seed=1)
    if dtype == "int8":
        with pytest.raises(spvox.InvalidArgument, match="call calibrate first"):
            spconv.export_pipeline(model, cloud(300), path, dtype=dtype)
        spconv.calibrate(model, [points], first_and_last=True)
    spconv.export_pipeline(model, cloud(300), path, dtype=None if dtype == "int8" else dtype)
    check(model, path, points, tolerance)
    with pytest.raises(AssertionError):
        check(model, path, points, 1e-5)


def test_no_points_and_points_that_are_not_finite(path):
    model = with_statistics(pipelines.SmartTree())
    spconv.export_pipeline(model, cloud(300), path)
    assert [y.shape for y in run(path, torch.empty(0, 4))] == [(0, 1), (0, 3), (0, 2)]
    assert not any(y.any() for y in run(path, torch.full((3, 4), torch.nan)))
    points = cloud(200)
    points[3, 0], points[7, 2] = torch.nan, torch.inf
    check(model, path, points)
    with pytest.raises(Exception, match=r"(?s)points.*Got: 3 Expected: 4"):
        run(path, points[:, :3].contiguous())


def test_a_branch_that_other_points_would_not_take_is_an_error_there(path):
    def function(x, voxels, layer):
        return layer(x).features[voxels] * (2 if x.features[:, 0].max() > 0 else 3)

    model = Wrapped(function, spconv.SubMConv3d(4, 2, 3))
    spconv.export_pipeline(model, cloud(300), path)
    check(model, path, cloud(100, seed=1))
    with pytest.raises(Exception, match=r"exported for the value True, at .*test_pipeline.py:\d+"):
        run(path, cloud(100) - 20)


REFUSED = {
    "inverse layer on other cells.*starts after softplus in 'inner.1'": lambda: pipelines.SpUNet(
        nn.Softplus()
    ),
    "leaves PyTorch through numpy, at .*test_pipeline": lambda: Wrapped(
        lambda x, _: torch.from_numpy(x.features.numpy() * 2)
    ),
    r"on a part of the example.*exported for the value \d+": lambda: Wrapped(
        lambda x, _: x.features / float(len(x.features))
    ),
    "another 'output' than the model": lambda: Wrapped(lambda x, _: x.features + torch.rand(4)),
    "PyTorch's exporter fails.*aten::": lambda: Wrapped(lambda x, _: x.features.lgamma()),
    r"total stride is \[3, 3, 3\].*align": lambda: Wrapped(
        lambda x, _, layer: layer(x).features, spconv.SparseConv3d(4, 2, 3, 3)
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_exported_names_its_cause_and_leaves_the_old_file(cause, path):
    path.write_bytes(b"earlier")
    model = REFUSED[cause]()
    with pytest.raises(spvox.InvalidArgument, match=f"(?s){cause}"):
        spconv.export_pipeline(model, cloud(300), path)
    assert path.read_bytes() == b"earlier" and model.training
    assert type(min) is type(max) is type(len) is type(abs)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fields": ["x", "y", "z"]}, "fields must be 4 distinct names"),
        ({"output_names": ["a", "b"]}, "output_names must be 1 distinct"),
        ({"dtype": "bf16"}, "dtype must be"),
        ({"points": torch.ones(9, 4).double()}, "points must be a real cloud"),
    ],
)
def test_bad_arguments(options, cause, path):
    with pytest.raises(spvox.InvalidArgument, match=cause):
        spconv.export_pipeline(
            pipelines.MinkUNet(), **{"points": cloud(50), "path": path} | options
        )


def test_a_missing_library_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(spvox, "__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(spvox.Error, match="libprotozero-dev"):
        spvox.onnxruntime_library()


def test_equal_scores_are_no_reason_to_refuse(path):
    model = Wrapped(lambda x, _: x.features[(x.features[:, 0] > 1).float().topk(9).indices])
    spconv.export_pipeline(model, cloud(300), path)
    means = model.voxelize(cloud(200, seed=1))[0].features
    close(run(path, cloud(200, seed=1))[0], means[means[:, 0] > 1][:9], 1e-6)


def test_a_range_may_hold_only_one_end_of_the_example(path):
    model = Wrapped(lambda x, voxels: x.features[voxels], range=[-9, -9, -9, 2, 9, 9])
    spconv.export_pipeline(model, cloud(300), path)
    assert our_nodes(path)["Voxelize"] == 1
