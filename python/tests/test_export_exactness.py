"""A file equals its model on other inputs than the example, or the export names the line."""

import ctypes
import dataclasses
import inspect
import random

import pytest
import torch
from torch import nn

import spvox
import spvox.pytorch as spconv
from exporting import Function, check_outputs, voxels
from spvox.pytorch.functional import sparse_add
from support import fresh

GRID = [4, 6, 16]


def on(x, features, indices, shape=GRID):
    return spconv.SparseConvTensor(features, indices, shape, x.batch_size)


def example():
    """One sample, in order, with no large index and no negative feature."""
    x = voxels([4, 6, 8], 60, 3)
    indices = x.indices[x.indices[:, 0] == 0].unique(dim=0)
    return spconv.SparseConvTensor(torch.rand(len(indices), 3), indices, GRID, 1)


def others(shape=GRID):
    x = voxels(shape, 90, 3)
    x.indices[::3, 0] += 2
    x.batch_size = 5
    return x


def changed_through_data(x, near):
    x.features.data.clamp_(min=0)
    return near(x)


def stretched_in_place(x, near):
    x = near(x)
    x.indices[:, 2:].mul_(2)
    x.spatial_shape = [4, 12, 32]
    return near(x)


def flattened_by_a_key(x, near):
    batch, _, y, column = x.indices.long().unbind(1)
    keys, rows = torch.unique((batch * 6 + y) * 16 + column, return_inverse=True)
    sums = torch.zeros(keys.shape[0], 3).scatter_add(0, rows[:, None].expand(-1, 3), x.features)
    return on(x, sums, torch.stack([keys // 96, keys % 96 // 16, keys % 16], 1).int(), [6, 16])


def guarded(x, near):
    return x if x.indices.shape[0] == 0 or not len(x.features) else near(x)


@pytest.mark.parametrize(
    "function",
    [
        changed_through_data,
        stretched_in_place,
        flattened_by_a_key,
        guarded,
        lambda x, near: sparse_add(x, near(x)),
        lambda x, near: near(x).features / x.features.new_tensor([2.0]),
        lambda x, near: x.features * torch.arange(3).type_as(x.features) - near(x).features,
        lambda x, near: near(on(x, x.features, x.indices[:, [0, 3, 2, 1]], GRID[::-1])),
        lambda x, near: x.dense(False).view(-1, 3),
        lambda x, near: x.dense().view(x.batch_size * 3, -1),
        lambda x, near: x.replace_feature(1 - x.features),
        lambda x, near: torch.hstack([x.features, torch.cat([x.features] * 2, axis=1)]),
        lambda x, near: x.features @ near.weight[:, 0, 0, 0],
        lambda x, near: nn.functional.dropout1d(x.features, training=False),
    ],
)
def test_ordinary_work_is_exported(function, infer, tmp_path):
    model, x = Function(function, spconv.SubMConv3d(3, 3, 3)), others()
    spconv.export_onnx(model, example(), tmp_path / "model.onnx")
    check_outputs(infer(x, "--batch-size", "5"), {"output": model(fresh(x))})


def test_an_origin_is_subtracted_before_a_scale_and_a_dataclass_is_an_output(infer, tmp_path):
    result = dataclasses.make_dataclass("Result", ["near"])
    model, x = Function(lambda x: {"a": result((x.features - 5e6) / 0.3)}), others()
    x.features = x.features + 5e6
    spconv.export_onnx(model, example(), tmp_path / "model.onnx")
    check_outputs(infer(x, "--batch-size", "5"), {"a.near": model(x)["a"].near})


def changed_in_part(x):
    x.features[:, 0] = 0
    return x


def changed_through_a_buffer(x):
    buffer = torch.zeros(3)
    buffer[1:].copy_(x.features.amax(0)[1:])
    return x + buffer


def replaced_through_data(x):
    x.features.data = x.features.floor()
    return x


def changed_by_a_foreign_kernel(x):
    with torch._C.DisableTorchFunction():
        address, size = x.features.data_ptr(), x.features.nbytes
    ctypes.memset(address, 0, size)
    return x


REFUSED = [
    (spconv.SparseSequential(nn.Mish(), spconv.SubMConv3d(3, 3, 3)), "mish in 'layers.0.0'"),
    (spconv.SparseSequential(nn.GELU("tanh")), "gelu with the approximation"),
    (spconv.SparseSequential(nn.BatchNorm1d(3, track_running_stats=False)), "running stat"),
    (spconv.SparseSequential(nn.Linear(3, 2**15 + 1)), "in 'layers.0.0'.*out_channels must be"),
    (lambda x: x + x.indices[:, 1:].float(), "computed from indices"),
    (lambda x: x.features / x.features, "this use of (true)?div"),
    (lambda x: x.features.double() + 1e9 - 1e9, "with a relative error"),
    (lambda x: nn.functional.max_pool3d(x.dense(), 2), "max_pool3d"),
    (lambda x: x.select_by_index(x.features[:, 0] > 0), "getitem"),
    (lambda x: x.features / x.features.max().item(), "through item"),
    (lambda x: x.minus() if x.features.sum() > 1e9 else x, "through bool"),
    (lambda x: x.replace_feature(x.features * float(x.features.numpy()[0, 0])), "through numpy"),
    (lambda x: x.features / len(x.features), "a number of rows or samples"),
    (lambda x: x.features * (1.0 / x.indices.shape[0]), "another ScaleShift"),
    (lambda x: x.features * int(x.batch_size), "batch of 2, the model has another ScaleShift"),
    (lambda x: x.minus() if len(x.indices) > 10**5 else x, "a branch on a number"),
    (lambda x: x.minus() if int(x.features.shape[0]) > 10**5 else x, "int.. of a number"),
    (lambda x: x.minus() if int(x.batch_size) > 4 else x, "batch of 5"),
    (lambda x: x.minus() if x.batch_size in {4, 5} else x, "a look-up by a number"),
    (lambda x: x.minus() if x.features.shape.numel() > 1000 else x, "other voxels"),
    (lambda x: x + len(range(0, x.features.shape[0], 100)), "another ScaleShift"),
    (lambda x: {"a": x, "a.features": x.features}, "is taken"),
    (lambda x: x if x.batch_size == 1 else x.minus(), "batch of 2"),
    (lambda x: x.dense() + 1 if len(x.indices) == 0 else x.dense(), "on 0 other voxels"),
    (lambda x: x + torch.rand(3), "from chance"),
    (lambda x: on(x, x.features, x.indices.clamp(max=9)), "clamp"),
    (lambda x: on(x, x.features, x.indices % 10), "dropping, reordering or stretching"),
    (lambda x: on(x, x.features, x.indices // 2 * 2), "dropping, reordering or stretching"),
    (lambda x: on(x, x.features, x.indices.flip(0)), "rows of indices"),
    (lambda x: on(x, x.features, x.indices[:, [0, 2, 3]], [6, 16]), "may repeat"),
    (lambda x: x.dense().transpose(0, 1).reshape(3, -1), "mixes the samples"),
    (lambda x: x.dense().view(-1, 3, 4, 6, 4, 4).transpose(1, 5), "splits an axis"),
    (changed_in_part, "setitem"),
    (changed_through_a_buffer, "getitem|amax"),
    (replaced_through_data, "floor"),
    (lambda x: x.features.softmax(0), "a softmax over the rows"),
    (lambda x: x.features[1:, :2], "getitem"),
    (changed_by_a_foreign_kernel, "changed in place"),
]


@pytest.mark.parametrize(("function", "cause"), REFUSED)
def test_what_a_file_cannot_hold_is_named(function, cause, tmp_path):
    is_module = isinstance(function, nn.Module)
    model = Function(lambda x, inner: inner(x), function if is_module else Function(function))
    with pytest.raises(spvox.InvalidArgument, match=f"export_onnx: .*({cause})") as error:
        spconv.export_onnx(model, example(), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
    if not is_module and cause not in ("changed in place", "may repeat", "batch of 2", "is taken"):
        lines, first = inspect.getsourcelines(function)
        assert any(f"{__file__}:{first + i}" in str(error.value) for i in range(len(lines)))


def random_model(rng):
    """Each step takes one of the earlier tensors, so there are branches and several outputs."""
    steps, layers, shapes = [], [], [[8, 12, 16]]

    def add(source, run, *own, scale=1):
        steps.append((source, run))
        layers.extend(own)
        shapes.append([int(extent * scale) for extent in shapes[source]])

    for number in range(10):
        source = rng.randrange(max(len(shapes) - 3, 0), len(shapes))
        twin = rng.choice([i for i, shape in enumerate(shapes) if shape == shapes[source]])
        kind, halves = rng.randrange(7), all(extent % 2 == 0 for extent in shapes[source])
        if kind == 0 and halves:
            down = rng.choice(
                [
                    spconv.SparseConv3d(3, 3, 3, 2, 1),
                    spconv.SparseMaxPool3d(2),
                    spconv.SparseAvgPool3d(2),
                ]
            )
            add(source, lambda x, _, down=down: down(x), down, scale=0.5)
        elif kind == 1 and halves:
            pair = spconv.SparseSequential(
                spconv.SparseConv3d(3, 5, 2, 2, indice_key=str(number)),
                nn.SiLU(),
                spconv.SparseInverseConv3d(5, 3, 2, str(number)),
            )
            add(source, lambda x, _, pair=pair: pair(x) + x, pair)
        elif kind == 2:
            add(source, lambda x, made, twin=twin: sparse_add(x, made[twin]))
        elif kind == 3:
            add(
                source,
                lambda x, _: on(
                    x,
                    x.features,
                    x.indices * x.indices.new_tensor([1, 2, 2, 2]),
                    [2 * n for n in x.spatial_shape],
                ),
                scale=2,
            )
        elif kind == 4:
            mix = nn.Linear(6, 3)
            add(
                source,
                lambda x, _, mix=mix: x.replace_feature(
                    mix(torch.cat([x.features, x.features.relu()], 1))
                ),
                mix,
            )
        else:
            last = rng.choice([nn.ReLU(True), nn.LeakyReLU(0.1), nn.GELU(), nn.LayerNorm(3, 0.1)])
            block = spconv.SparseSequential(
                spconv.SubMConv3d(3, 3, rng.choice([1, 3])), nn.BatchNorm1d(3), last
            )
            block[1].running_mean.normal_()
            add(source, lambda x, _, block=block: block(x), block)

    def run(x, *_):
        made = [x]
        for source, step in steps:
            made.append(step(made[source], made))
        pooled = spconv.SparseGlobalAvgPool()(made[-3])
        return {
            "last": made[-1],
            "map": made[-2].dense().flatten(1, 2),
            "pooled": pooled,
            "middle": made[5],
        }

    return Function(run, *layers).eval()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_equals_its_file_on_other_inputs(seed, infer, tmp_path):
    model, x = random_model(random.Random(seed)), example()
    x.spatial_shape = [8, 12, 16]
    spconv.export_onnx(model, x, tmp_path / "model.onnx")
    x = others([8, 12, 16])
    check_outputs(infer(x, "--batch-size", "5"), model(fresh(x)), 1e-4)
