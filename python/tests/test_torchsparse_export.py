"""TorchSparse's models as files, calibrated, and optimized."""

import pickle

import pytest
import torch
from torch import nn

import spvox
from exporting import Function
from spvox.pytorch import calibrate, export_onnx, network_report, optimize_for_inference
from spvox.torchsparse import v1, v2
from support import close, with_statistics

HASHMAP = {"kmap_mode": "hashmap"}
RANGE = 2, 9, 8, 7


def scan(ts, device="cpu", rows=50, spatial_range=None):
    """With a range its cells lie in that, and otherwise some are negative."""
    cells = torch.stack(torch.unravel_index(torch.randperm(2 * 9 * 8 * 7)[:rows], RANGE), 1).int()
    feats = torch.randn(rows, 2).to(device)
    if spatial_range:
        return v2.SparseTensor(feats, cells.to(device), spatial_range=spatial_range)
    cells[:, 1:] -= 3
    return ts.SparseTensor(feats, (cells.roll(-1, 1) if ts is v1 else cells).to(device))


class UNet(nn.Module):
    def __init__(self, ts, size=2, **options):
        super().__init__()
        self.ts = ts.cat, ts.nn.functional.global_max_pool
        self.stem = nn.Sequential(
            ts.nn.Conv3d(2, 4, (3, 1, 5)), ts.nn.BatchNorm(4), ts.nn.ReLU(True)
        )
        self.down = nn.Sequential(ts.nn.Conv3d(4, 4, size, 2, bias=True, **options), ts.nn.ReLU())
        self.middle = ts.nn.Conv3d(4, 4, 3, transposed=True)
        self.up = ts.nn.Conv3d(4, 3, size, 2, transposed=True)
        self.head = nn.Sequential(ts.nn.Conv3d(7, 2, 1), ts.nn.LeakyReLU())

    def forward(self, x):
        cat, pool = self.ts
        x = self.stem(x)
        coarse = self.down(x)
        coarse = coarse + self.middle(coarse)
        y = self.head(cat([self.up(coarse), x]))
        more = {"map": coarse.dense()} if x.spatial_range else {}
        return {"rows": y.F, "coarse": coarse, "pooled": pool(coarse), **more}


MODELS = {
    "1.4": (v1, {}, None),
    "2.1 on floor cells": (v2, {"config": HASHMAP}, None),
    "2.1 on a range": (v2, {"size": 3, "padding": (0, 1, 1)}, RANGE),
}
each_model = pytest.mark.parametrize(("ts", "options", "extents"), MODELS.values(), ids=MODELS)


def in_file(x):
    if isinstance(x, v1.SparseTensor):
        return x.C.roll(1, 1)
    return x.C if x.spatial_range else x.C * torch.tensor([1, *x.s]).int()


def from_file(model, example, x, path, dtype="f32"):
    export_onnx(model, example, path / "model.onnx")
    outputs = spvox.Network(path / "model.onnx", dtype=dtype)(in_file(x), x.F)
    return {name: torch.from_numpy(values) for name, values in outputs.items()}


@each_model
def test_a_file_gives_what_the_model_does_on_another_scan(ts, options, extents, tmp_path):
    model = with_statistics(UNet(ts, **options))
    example, x = (scan(ts, rows=rows, spatial_range=extents) for rows in (20, 50))
    actual, expected = from_file(model, example, x, tmp_path), model(x)
    coarse = expected.pop("coarse")
    assert torch.equal(actual.pop("coarse.indices"), in_file(coarse))
    expected["coarse.features"] = coarse.F
    assert set(actual) == set(expected)
    for name, values in expected.items():
        close(actual[name], values, 2e-5)


def test_offsets_that_a_node_lacks_get_taps_of_zero(tmp_path):
    weight = torch.randn(64, 2, 2)
    model = Function(
        lambda x, layer: layer(v1.nn.functional.conv3d(x, weight, 4, stride=4)),
        v1.nn.Conv3d(2, 2, (2, 1, 1), (3, 1, 1)),
    )
    x = scan(v1)
    close(from_file(model, scan(v1), x, tmp_path)["output.features"], model(x).F, 2e-5)


def changed(x, layer):
    x.C.clamp_(max=99)
    return layer(x)


def interpolated(x):
    return v1.nn.functional.spdevoxelize(x.F, torch.zeros(1, 8).int(), torch.ones(1, 8))


def restrided(x, layer):
    x.s = 2
    return layer(x)


@pytest.mark.parametrize(
    ("ts", "model", "extents", "cause"),
    [
        (v1, v1.nn.Conv3d(2, 2, 3, 2), None, "depend on the least coordinate"),
        (v2, v2.nn.Conv3d(2, 2, 2, 2), None, "depend on the least or the largest coordinate"),
        (v2, v2.nn.Conv3d(2, 2, 2, 2, config=HASHMAP), RANGE, "not those of a dense layer"),
        (v2, v2.nn.Conv3d(2, 2, transposed=True, generative=True), RANGE, "a generative layer"),
        (v1, Function(changed, v1.nn.Conv3d(2, 2)), None, "computed, copied or changed"),
        (v2, Function(restrided, v2.nn.Conv3d(2, 2)), None, "a stride that is not that of its"),
        (v1, Function(lambda x: x.F + v1.nn.functional.sphash(x.C)[:, None]), None, "coordinates"),
        (v1, Function(interpolated), None, "a point operation of TorchSparse"),
        (v1, nn.Sequential(v1.nn.SparseCrop([0, 0, 0])), None, "coordinates in '0'"),
        (v1, nn.Sequential(v1.nn.GroupNorm(1, 2)), None, " in '0'"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(ts, model, extents, cause, tmp_path):
    x = scan(ts, spatial_range=extents)
    x.C = x.C.abs()
    with pytest.raises(spvox.InvalidArgument, match=cause):
        export_onnx(model, x, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_calibration_leaves_its_batches_alone_and_gives_a_file_of_int8(device, tmp_path):
    def doubled(x, *layers):
        x.F = 2 * x.F
        return nn.Sequential(*layers)(x)

    model = Function(doubled, v1.nn.Conv3d(2, 8), v1.nn.Conv3d(8, 4, 1)).to(device)
    x = scan(v1, device)
    largest = float(x.F.abs().max())
    report = calibrate(model, [x], first_and_last=True)
    assert [line.key for line in report] == ["layers.0", "layers.1"]
    assert report[0].range == pytest.approx(2 * largest) and float(x.F.abs().max()) == largest
    model, x = model.cpu(), x.cpu()
    rounded, exact = from_file(model, x, x, tmp_path, "int8")["output.features"], model(x).F
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.03


def same(actual, expected):
    for name, y in expected.items():
        if isinstance(y, torch.Tensor):
            close(actual[name], y, 2e-5)
        else:
            ours = actual[name]
            assert (ours.C.tolist(), ours.s, ours.spatial_range) == (
                y.C.tolist(),
                y.s,
                y.spatial_range,
            )
            close(ours.F, y.F, 2e-5)


@each_model
@torch.no_grad()
def test_an_optimized_model_is_one_network(ts, options, extents, device, monkeypatch):
    model = with_statistics(UNet(ts, **options)).to(device)
    fast = optimize_for_inference(model, scan(ts, device, 20, extents))
    assert network_report(fast) == {"": None}
    x = scan(ts, device, spatial_range=extents)
    repeated = x._with(x.F)
    repeated.C = torch.cat([x.C[1:], x.C[1:2]])
    same(fast(repeated), model(repeated))
    expected = model(x._with(x.F))
    back = model.up(expected["coarse"]).F
    with monkeypatch.context() as patch:
        patch.setattr(UNet, "forward", None)
        actual = fast(x)
    same(actual, expected)
    close(model.up(actual["coarse"]).F, back, 2e-5)


@torch.no_grad()
def test_networks_serve_the_stages_between_point_operations(device):
    def forward(x, down, up):
        coarse = down(x)
        rows = torch.arange(len(coarse.F), device=device)
        coarse.F = v1.nn.functional.spvoxelize(coarse.F, rows, rows)
        return {"y": up(coarse)}

    stage = nn.Sequential(v1.nn.Conv3d(2, 3, 2, 2), v1.nn.ReLU(), v1.nn.Conv3d(3, 3))
    back = nn.Sequential(v1.nn.Conv3d(3, 2, 2, 2, transposed=True))
    model, x = Function(forward, stage, back).to(device), scan(v1, device)
    fast = optimize_for_inference(model, scan(v1, device))
    report = network_report(fast)
    assert report["layers.0"] is None and "strided layer that lies outside" in report["layers.1"]
    same(fast(x), model(x))


@torch.no_grad()
def test_a_network_stands_aside_when_the_cells_would_differ():
    settings, x = v2.nn.functional.conv_config, scan(v2, spatial_range=RANGE)
    model = nn.Sequential(v2.nn.Conv3d(2, 2, 2, 2))
    fast = pickle.loads(pickle.dumps(optimize_for_inference(model, x)))
    same({"y": fast(x)}, {"y": model(x)})
    for other in (2, 11, 8, 8), None:
        y = v2.SparseTensor(x.F, x.C, spatial_range=other)
        same({"y": fast(y)}, {"y": model(y)})
    outside = v2.SparseTensor(x.F, x.C * 2, spatial_range=RANGE)
    same({"y": fast(outside)}, {"y": model(outside)})
    settings.set_global_conv_config(HASHMAP)
    try:
        same({"y": fast(x)}, {"y": model(x)})
    finally:
        settings.clear_global_conv_config()


@pytest.mark.parametrize(("ts", "extents"), [(v1, None), (v2, RANGE)])
@torch.no_grad()
def test_capacities_bound_the_strided_layers(ts, extents, device):
    layers = ts.nn.Conv3d(2, 3, 2, 2), ts.nn.Conv3d(3, 2, 2, 2, transposed=True)
    model, x = nn.Sequential(*layers).to(device), scan(ts, device, 20, extents)
    fast = optimize_for_inference(model, x, capacities=20)
    same({"y": fast(x)}, {"y": model(x)})
    with pytest.raises(spvox.CapacityError):
        fast(scan(ts, device, 90, extents))
        spvox.pytorch.check_capacities(fast)


@pytest.mark.parametrize(("ts", "extents"), [(v1, None), (v2, RANGE)])
@torch.no_grad()
def test_a_graph_replays_new_features_and_reports_new_coordinates(ts, extents, gpu, capture):
    layers = ts.nn.Conv3d(2, 3, 2, 2), ts.nn.Conv3d(3, 2, 2, 2, transposed=True)
    model, x = nn.Sequential(*layers).to(gpu), scan(ts, gpu, 20, extents)
    fast = optimize_for_inference(model, x, capacities=20)
    fast(x)
    y, replay = capture(lambda: fast(x))
    x.F.mul_(2)
    replay()
    close(y.F, model(x).F, 2e-5)
    x.C.copy_(scan(ts, gpu, 20, extents).C)
    replay()
    y.F.cpu()
    with pytest.raises(spvox.InvalidArgument, match="was changed"):
        fast(x)
