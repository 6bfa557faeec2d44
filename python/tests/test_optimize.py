"""An optimized model gives what the plain one does."""

import copy
import pickle
import re
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import networks
import spvox
import spvox.minkowski as ME
import spvox.pytorch as spconv
from exporting import Function
from spvox._backend import cuda as _cuda
from spvox.pytorch import check_capacities, network_report, optimize_for_inference
from support import close, fresh, in_cell_order, operators_in, random_tensor, step, with_statistics


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def voxels(device="cpu", rows=40, shape=(8, 8, 8), repeats=0):
    x = random_tensor(list(shape), rows, 4, device, torch.float32, repeats)
    return x.replace_feature(x.features.detach())


def signed(device, rows=40):
    x = random_tensor([12] * 3, rows, 3, device, torch.float32)
    return ME.SparseTensor(
        x.features.detach(), x.indices - torch.tensor([0, 6, 6, 6]).to(x.indices)
    )


def encoder(device="cpu"):
    down = spconv.SparseConv3d(8, 16, 3, 2, 1, indice_key="down")
    first = networks.unit(spconv, spconv.SubMConv3d(4, 8, 3, indice_key="near"))
    layers = first, networks.residual_block(spconv, 8), networks.unit(spconv, down)
    return with_statistics(spconv.SparseSequential(*layers)).to(device)


def small(device="cpu"):
    layers = spconv.SubMConv3d(4, 8, 3), nn.BatchNorm1d(8), nn.ReLU()
    down = spconv.SparseConv3d(8, 8, 3, 2, 1)
    return with_statistics(spconv.SparseSequential(*layers, down)).to(device)


def check(ours, theirs, tolerance=1e-5):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        for key in ours:
            check(ours[key], theirs[key], tolerance)
    elif isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.device) == (theirs.dtype, theirs.device)
        assert theirs.any() or not len(theirs)
        close(ours, theirs, tolerance)
    elif isinstance(ours, ME.SparseTensor):
        assert (ours.tensor_stride, ours.C.tolist()) == (theirs.tensor_stride, theirs.C.tolist())
        check(ours.F, theirs.F, tolerance)
    elif isinstance(ours, spconv.SparseConvTensor):
        assert (ours.spatial_shape, ours.batch_size) == (theirs.spatial_shape, theirs.batch_size)
        assert ours.indices.tolist() == theirs.indices.tolist()
        check(ours.features, theirs.features, tolerance)
    else:
        assert ours == theirs


def trimmed(y):
    count = int(y.voxel_num)
    assert not y.features[count:].any() and bool((y.indices[count:] == -1).all())
    return y.select_by_index(torch.arange(count).to(y.indices.device))


def test_residual_blocks_run_in_one_network_on_any_input(device):
    model = encoder(device)
    optimized = optimize_for_inference(model, voxels(device))
    assert network_report(optimized) == {"": None}
    assert list(optimized.state_dict()) == list(model.state_dict())
    for x in voxels(device, 70), voxels(device, 0), voxels(device, 30, (5, 9, 7)):
        check(optimized(fresh(x).replace_feature(x.features)), model(x))
    assert device.type != "cpu" or operators_in(lambda: optimized(x)) == set()


def test_a_u_net_with_several_heads():
    x = random_tensor([12] * 3, 200, 3, dtype=torch.float32)
    model = with_statistics(networks.smart_tree(spconv))
    optimized = optimize_for_inference(model, x)
    assert network_report(optimized) == {"": None}
    check(optimized(x), model(fresh(x)))


def test_its_result_can_be_undone_by_a_plain_inverse_layer(device):
    model, back = encoder(device), spconv.SparseInverseConv3d(16, 4, 3, "down").to(device)
    x = voxels(device)
    check(back(optimize_for_inference(model, x)(x)), back(model(fresh(x))))


class Detector(nn.Module):
    """It takes and gives a dict, as OpenPCDet's modules do."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (
            small(),
            spconv.SparseSequential(spconv.SubMConv3d(8, 8, 3), nn.ReLU()),
        )
        self.head = nn.Linear(4, 2)

    def forward(self, batch):
        x = spconv.SparseConvTensor(batch["features"], batch["indices"], [8, 8, 8], 2)
        y = self.second(self.first(x))
        batch.update(map=self.head(y.dense()).tanh(), stride=2)
        return batch


def batch_of(x):
    return {"features": x.features, "indices": x.indices}


@pytest.mark.parametrize("capacities", [None, 100])
def test_the_rest_of_a_model_stays_in_pytorch(capacities, device):
    model = Detector().to(device).eval()
    optimized = optimize_for_inference(model, batch_of(voxels(device)), capacities=capacities)
    assert network_report(optimized) == {
        "": "it is not called with one sparse tensor",
        "first": None,
        "second": None,
    }
    x = voxels(device, 25)
    check(optimized(batch_of(x)), model(batch_of(x)))


def keeps_a_result(x, layer, holder):
    holder.kept = layer(x)
    return holder.kept


def keeps_a_result_deeper(x, layer, holder):
    vars(holder).setdefault("cache", SimpleNamespace()).kept = layer(x)
    return holder.cache.kept


def labels_its_result(x, layer, _):
    y = layer(x)
    y.stride = 1
    return y


def replaces_its_features(x, layer, _):
    x.features = layer(x).features
    return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (keeps_a_result, "a change to its input or to its own attributes"),
        (replaces_its_features, "a change to its input or to its own attributes"),
        (lambda x, layer, _: (layer(x), len(x.features)), "a number in its result"),
        (lambda x, layer, _: (layer(x), int(x.batch_size)), "a number in its result"),
        (lambda x, layer, _: layer(x).features.cumsum(0), "cumsum"),
        (keeps_a_result_deeper, "a change to its input or to its own attributes"),
        (labels_its_result, "a sparse result with attributes of its own"),
        (lambda x, layer, _: layer(x).features.double() * 3, "layers that compute in"),
    ],
)
def test_a_module_that_a_network_would_change_is_left_alone(function, cause):
    inner = spconv.SparseSequential(spconv.SubMConv3d(4, 4, 3), nn.ReLU())
    report = network_report(
        optimize_for_inference(Function(function, inner, nn.Identity()), voxels())
    )
    assert cause in report[""] and report["layers.0"] is None


def test_a_grid_that_is_fixed_in_its_code_is_kept_to():
    model = Function(lambda x, layers: layers(x).dense().view(x.batch_size, -1, 4, 4), small())
    optimized, x = optimize_for_inference(model, voxels()), voxels(shape=(16, 8, 8))
    check(optimized(x), model(x))


def test_rows_that_share_a_cell_and_gradients_take_the_plain_way(device):
    model, x = small(device), voxels(device, repeats=5)
    optimized = optimize_for_inference(model, x)
    check(optimized(x), model(x))
    with torch.enable_grad():
        x = fresh(voxels(device))
        ours = torch.autograd.grad(optimized(x).features.sin().sum(), x.features)
        close(ours[0], step(model, x)[1], 1e-5)


def test_hooks_run_as_in_the_plain_model():
    model, x = encoder(), voxels()
    optimized = optimize_for_inference(model, x)
    for network in model, optimized:
        network[1].bn1.register_forward_hook(lambda module, inputs, y: 2 * y)
    check(optimized(x), model(x))
    again = optimize_for_inference(model, x)
    assert [name for name, cause in network_report(again).items() if cause is None] == ["0", "2"]
    check(again(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_and_narrow_models(dtype, device):
    model, x = small(device), voxels(device)
    optimized, tolerance = optimize_for_inference(model, x), 4 * torch.finfo(dtype).eps
    with torch.autocast(device.type, dtype):
        check(optimized(x), model(x), tolerance)
    x = x.replace_feature(x.features.to(dtype))
    check(optimized.to(dtype)(x), model.to(dtype)(x), tolerance)


def test_tf32_follows_pytorchs_flag(gpu, monkeypatch):
    model, x = small(gpu), voxels(gpu)
    optimized = optimize_for_inference(model, x)
    exact = optimized(x)
    monkeypatch.setattr(_cuda, "allows_tf32", lambda: True)
    assert not torch.equal(optimized(x).features, exact.features)
    check(optimized(x), model(x), 2e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.mul_(2),
        lambda model: model[0].weight.data.mul_(2),
        lambda model: setattr(model[3].bias, "data", model[3].bias + 1),
        lambda model: model[1].running_var.data.add_(1),
        lambda model: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}),
        lambda model: model.add_module("2", nn.LeakyReLU(0.5).eval()),
        lambda model: model[1].train(),
        lambda model: setattr(model[1], "eps", 0.5),
        lambda model: setattr(model[2], "forward", torch.tanh),
        lambda model: model[0].dilation.__setitem__(0, 2),
    ],
)
def test_changes_to_the_copy_count_and_those_to_the_original_do_not(change, device):
    model, x = small(device), voxels(device)
    optimized, before = optimize_for_inference(model, x), model(x)
    change(model)
    check(optimized(x), before)
    change(optimized)
    check(optimized(x), model(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_it_can_be_copied_and_moved(duplicate, device):
    model, x = small(), voxels(device)
    optimized = duplicate(optimize_for_inference(model, voxels())).to(device)
    check(optimized(x), model.to(device)(x))
    assert device.type != "cpu" or operators_in(lambda: optimized(x)) == set()


def test_it_works_under_inference_mode_the_compiler_and_the_exporter(tmp_path):
    model, x = small(), voxels()
    with torch.inference_mode():
        optimized = optimize_for_inference(model, x)
        check(optimized(voxels_like := fresh(x)), model(voxels_like))
    check(torch.compile(optimized, backend="aot_eager")(x), model(x))
    spconv.export_onnx(optimized, x, tmp_path / "model.onnx")
    check(optimize_for_inference(optimized, x)(x), model(x))


def test_a_calibrated_model_runs_in_int8_as_its_file_does(device, tmp_path):
    model, x = encoder(), voxels()
    spconv.calibrate(model, [x], first_and_last=True)
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    expected = spvox.Network(tmp_path / "model.onnx", dtype="int8")(x.indices, x.features)
    given = spconv.SparseConvTensor(x.features.to(device), x.indices.to(device), [8] * 3, 2)
    y = optimize_for_inference(model, x).to(device)(given)
    close(y.features, torch.from_numpy(expected["output.features"]), 1e-5)
    assert (
        1e-4 < float((y.features.cpu() - model(x).features).norm() / y.features.cpu().norm()) < 0.05
    )


@pytest.mark.parametrize("capacities", [None, 200])
def test_a_minkowski_u_net_lands_on_its_inputs_key(capacities, device):
    model = with_statistics(networks.MinkUNet([4] * 8)).to(device)
    optimized = optimize_for_inference(
        copy.deepcopy(model).cpu(), signed("cpu"), capacities=capacities
    )
    assert network_report(optimized) == {"": None}
    x = signed(device, 25)
    y = optimized.to(device)(x)
    assert y.coordinate_map_key == x.coordinate_map_key
    check(y, model(x))


def test_minkowski_results_on_coarser_pooled_and_new_cells(device):
    def run(x, down, pool, up):
        y = down(x)
        return {"coarse": y, "pooled": pool(y), "generated": up(y)}

    down = ME.MinkowskiConvolution(3, 4, 2, 2, dimension=3)
    up = ME.MinkowskiGenerativeConvolutionTranspose(4, 2, 2, 2, dimension=3)
    model, x = (
        Function(run, down, ME.MinkowskiGlobalAvgPooling(), up).to(device),
        signed(device, 10),
    )
    optimized = optimize_for_inference(model, signed(device))
    assert network_report(optimized) == {"": None}
    found = optimized(x)
    check(found, model(x))
    back = ME.MinkowskiConvolutionTranspose(4, 2, 2, 2, dimension=3).to(device)
    assert back(found["coarse"]).coordinate_map_key == x.coordinate_map_key


def test_with_capacities_the_result_is_padded_and_so_may_the_input_be(device):
    model, x = small(device), voxels(device)
    optimized = optimize_for_inference(model, x, capacities={"3": 120})
    y = optimized(x)
    assert y.features.shape == (120, 8)
    check(trimmed(y), model(x))
    check(y.dense(), model(x).dense())
    with pytest.raises(spvox.InvalidArgument, match="padded to its capacity"):
        spconv.SparseGlobalAvgPool()(y)
    x.voxel_num = torch.tensor([15], dtype=torch.int32).to(device)
    check(trimmed(optimized(x)), model(x.select_by_index(torch.arange(15).to(device))))
    check_capacities(optimized)


def test_an_overflow_and_a_bad_index_are_reported_once(device):
    few, many = voxels(device, 2), voxels(device, 60)
    optimized = optimize_for_inference(small(device), few, capacities=20)
    needed = len(small(device)(many).indices)
    outside, twice = fresh(few).replace_feature(few.features), voxels(device, 2, repeats=1)
    outside.indices[1, 3] = 8
    faults = [
        (many, spvox.CapacityError, f"'3' found {needed} rows but its capacity is 20"),
        (outside, spvox.InvalidArgument, "row 1 has x = 8, outside the grid"),
        (twice, spvox.InvalidArgument, "rows 0 and 2 are both at"),
    ]
    for x, kind, words in faults:
        with pytest.raises(kind, match=words):
            optimized(x), optimized(few)
            check_capacities(optimized)
        check_capacities(optimized)


def test_a_graph_replays_it_on_other_voxels_and_keeps_an_overflow(gpu, capture):
    model, static = small(gpu), voxels(gpu, 60)
    static.voxel_num = torch.tensor([3], dtype=torch.int32).to(gpu)
    optimized = optimize_for_inference(model, voxels(gpu, 3), capacities=50)
    optimized(static)
    y, replay = capture(lambda: optimized(static))

    def frame(rows):
        x = voxels(gpu, rows)
        static.features[:rows], static.indices[:rows] = x.features, x.indices
        static.voxel_num.fill_(rows)
        replay()
        return x

    for rows in 5, 0, 2:
        x = frame(rows)
        check(trimmed(y), model(x))
    check_capacities(optimized)
    frame(60), frame(1)
    with pytest.raises(spvox.CapacityError, match="its capacity is 50"):
        check_capacities(optimized)


@pytest.mark.parametrize(
    ("model", "capacities", "words"),
    [
        (small(), 0, "a capacity must be an integer"),
        (
            small(),
            {"down": 9},
            "capacities names ['down'], but the layers that find rows are ['3']",
        ),
        (small(), 1, "but its capacity is 1"),
        (nn.Identity(), None, "no convolution or pooling of spvox ran"),
        (Function(lambda x, net: net(x).features.mean(0), small()), 500, "would count the padding"),
        (Function(lambda x, net: net(x).features, small()), 500, "would count the padding"),
        (Function(lambda x, net: net(x).features.abs().amax(0), small()), 500, "count the padding"),
        (small().double(), 500, "a network cannot hold features of torch.float64"),
    ],
)
def test_what_it_cannot_do_is_refused(model, capacities, words):
    x = voxels()
    x.features = x.features.to(next(model.parameters(), x.features).dtype)
    with pytest.raises(spvox.Error, match=re.escape(words)):
        optimize_for_inference(model, x, capacities=capacities)


def test_cells_that_the_model_computes():
    def flatten(x, first, last):
        y = first(x)
        cells, rows = torch.unique(y.indices[:, [0, 2, 3]], dim=0, return_inverse=True)
        features = y.features.new_zeros(len(cells), 8).index_add_(0, rows, y.features)
        return last(spconv.SparseConvTensor(features, cells, y.spatial_shape[1:], y.batch_size))

    model, x = Function(flatten, small(), spconv.SubMConv2d(8, 4, 3)), voxels()
    optimized = optimize_for_inference(model, voxels())
    assert network_report(optimized) == {"": None}
    for ours, theirs in zip(in_cell_order(optimized(x)), in_cell_order(model(x)), strict=True):
        close(ours, theirs, 1e-5)


def test_a_step_of_a_fused_optimizer_counts():
    model, x = small(), voxels()
    optimized = optimize_for_inference(model, x)
    for network in model, optimized:
        network[0].weight.grad = torch.ones_like(network[0].weight)
        torch.optim.Adam([network[0].weight], 0.1, fused=True).step()
        network.zero_grad()
    check(optimized(x), model(x))


@pytest.mark.parametrize("capacities", [None, 300])
def test_a_part_that_is_kept_in_fp32_stays_so(capacities):
    def run(x, first, head):
        y = first(x)
        with torch.autocast("cpu", enabled=False):
            return y.replace_feature(head(y.features.float() * 1e6))

    model, x = Function(run, small(), nn.Linear(8, 2)), voxels()
    optimized = optimize_for_inference(model, x, capacities=capacities)
    with torch.autocast("cpu", torch.float16):
        check(optimized(x).dense(), model(x).dense(), 5e-3)


def test_inputs_that_the_code_tells_apart_take_the_plain_way():
    def run(x, first, second):
        return first(x) if x.features.shape[0] and not hasattr(x, "mode") else second(x)

    model, labelled = Function(run, small(), spconv.SubMConv3d(4, 8, 3)), voxels()
    optimized, labelled.mode = optimize_for_inference(model, voxels()), 1
    assert network_report(optimized) == {"": None}
    for x in labelled, voxels(rows=0):
        check(optimized(x), model(x))


def test_a_minkowski_union_keeps_its_order_and_a_classifier_takes_capacities():
    down, x = ME.MinkowskiConvolution(3, 3, 2, 2, dimension=3), signed("cpu")
    up = ME.MinkowskiGenerativeConvolutionTranspose(3, 3, 2, 2, dimension=3)
    union = Function(lambda x, down, up: x + up(down(x)), down, up)
    check(optimize_for_inference(union, x)(x), union(x))
    classifier = Function(
        lambda x, down, pool: pool(down(x)).F, down, ME.MinkowskiGlobalMaxPooling()
    )
    check(optimize_for_inference(classifier, x, capacities=99)(x), classifier(x))


def test_the_example_may_be_padded():
    first, second = small(), with_statistics(networks.residual_block(spconv, 8))
    y = optimize_for_inference(first, voxels(), capacities=200)(voxels())
    check(trimmed(optimize_for_inference(second, y, capacities=True)(y)), second(trimmed(y)))


def test_it_may_be_calibrated_afterwards():
    model, x = encoder(), voxels()
    optimized = optimize_for_inference(model, x)
    for network in model, optimized:
        spconv.calibrate(network, [x])
    check(optimized(x), optimize_for_inference(model, x)(x), 0)
