"""The comparisons: a task for spvox, the same work for the peer, and how far apart they are."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from unittest import mock

import torch
from torch import nn

import library
import models
import spvox.pytorch as package
import voxels
from compare_layers import Sparse, in_cell_order
from library import HAS_SPCONV, spconv
from worker import Tensors


@dataclass
class Case:
    options: dict[str, str]
    tensors: Tensors
    peer: Callable[[], object]
    distance: Callable[[Tensors], float]
    """The relative L2 distance of spvox's results from the peer's; infinite for other cells."""
    package: Callable[[], Tensors] | None = None
    """The peer's own code on spvox.pytorch."""
    optimized: Callable[[], Tensors] | None = None
    """The same through `optimize_for_inference`."""


def models_on_the_package() -> ModuleType:
    """A second copy of `models`."""
    assert models.__spec__ and models.__spec__.loader
    copy = importlib.util.module_from_spec(models.__spec__)
    with mock.patch.object(library, "spconv", package):
        models.__spec__.loader.exec_module(copy)
    return copy


def twin_of(model: nn.Module, name: str, x: Sparse) -> nn.Module:
    """`model` on the package, with each layer in the same mode."""
    twin = models_on_the_package().by_name(name, x.features.shape[1])
    twin.load_state_dict(model.state_dict())
    for ours, theirs in zip(twin.modules(), model.modules(), strict=True):
        ours.training = theirs.training
    return twin


def results_of(y: Sparse) -> Tensors:
    return {"indices": y.indices, "features": y.features.detach()}


def relative(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    theirs = theirs.detach().double()
    return float((ours.double().view_as(theirs) - theirs).norm() / theirs.norm())


def sparse_distance(ours: Tensors, theirs: Sparse) -> float:
    cells, values = in_cell_order(ours["indices"], ours["features"])
    their_cells, their_values = in_cell_order(theirs.indices, theirs.features)
    return relative(values, their_values) if torch.equal(cells, their_cells) else float("inf")


def job_of(x: spconv.SparseConvTensor, model: nn.Module) -> Tensors:
    weights = {f"model.{key}": value.clone() for key, value in model.state_dict().items()}
    shape = torch.tensor(x.spatial_shape)
    return {"features": x.features, "indices": x.indices, "shape": shape, **weights}


def fresh(x: spconv.SparseConvTensor, on: ModuleType = spconv) -> spconv.SparseConvTensor:
    """Without pairs."""
    return on.SparseConvTensor(x.features, x.indices, x.spatial_shape, 1)


def voxelizing(points: torch.Tensor) -> Case:
    """spconv's time leaves out the means, which spvox's includes."""
    grid = voxels.KITTI
    if HAS_SPCONV:
        rows = len(voxels.voxelize_plainly(points, grid).indices)
        voxelizer = voxels.voxelizer_for(points, grid, rows + 100)
        expected = voxels.voxelize(points, grid)
    else:
        expected = voxels.voxelize_plainly(points, grid)
    return Case(
        {"task": "voxelize"},
        {"points": points},
        lambda: voxelizer(points) if HAS_SPCONV else voxels.voxelize_plainly(points, grid),
        lambda ours: sparse_distance(ours, expected),
    )


def pairs_of(conv: nn.Module, x: spconv.SparseConvTensor) -> tuple[int, spconv.SparseConvTensor]:
    """Their number, and the cells of the output."""
    if not HAS_SPCONV:
        pairs, y = conv.find_pairs(x)
        return sum(len(inputs) for inputs, _ in pairs), y
    window = conv.kernel_size, conv.stride, conv.padding, conv.dilation
    indices, _, sizes = spconv.ops.get_indice_pairs(
        x.indices, 1, x.spatial_shape, spconv.ConvAlgo.Native, *window, [0] * 3, conv.subm
    )
    if conv.subm:  # it counts the taps on one side of the centre
        return 2 * int(sizes[: len(sizes) // 2].sum()) + len(indices), x
    shape = spconv.ops.get_conv_output_size(x.spatial_shape, *window)
    return int(sizes.sum()), spconv.SparseConvTensor(x.features[:1], indices, shape, 1)


def all_pairs(x: spconv.SparseConvTensor) -> Case:
    model = models.sp_middle_fhd()
    convs = [layer for layer in model.modules() if hasattr(layer, "subm")]

    def peer() -> list[int]:
        counts: list[int] = []
        cells, shared = x, False
        for conv in convs:
            count, cells = (counts[-1], cells) if shared and conv.subm else pairs_of(conv, cells)
            counts.append(count)
            shared = conv.subm
        return counts

    return Case(
        {"task": "pairs", "model": "spmiddlefhd"},
        job_of(x, model),
        peer,
        lambda ours: 0 if ours["counts"].tolist() == peer() else float("inf"),
    )


def layer(x: spconv.SparseConvTensor, channels: int) -> Case:
    """Submanifold, on cached pairs, on the cells of SpMiddleFHD's stage of that width or of 64."""
    for _ in range({16: 0, 32: 1}.get(channels, 2)):
        _, x = pairs_of(spconv.SparseConv3d(1, 1, 3, 2, 1), x)
    cells, _ = in_cell_order(x.indices, x.indices)
    features = torch.randn(len(cells), channels)
    x = spconv.SparseConvTensor(features, cells.int(), x.spatial_shape, 1)
    conv = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="cached")
    cached = conv(x).replace_feature(features)
    twin = package.SubMConv3d(channels, channels, 3, bias=False)
    twin.load_state_dict(conv.state_dict())
    twin_cached = twin(fresh(x, package)).replace_feature(features)
    return Case(
        {"task": "layer"},
        job_of(x, conv),
        lambda: conv(cached),
        lambda ours: sparse_distance(ours, conv(cached)),
        lambda: results_of(twin(twin_cached)),
    )


def calibrated(name: str, x: spconv.SparseConvTensor) -> nn.Module:
    model = models.by_name(name, x.features.shape[1])
    models.calibrate(model, fresh(x))
    return model


def forward(name: str, x: spconv.SparseConvTensor) -> Case:
    model = calibrated(name, x)
    twin = twin_of(model, name, x)
    optimized = package.optimize_for_inference(twin, fresh(x, package))
    return Case(
        {"task": "forward", "model": name},
        job_of(x, model),
        lambda: model(fresh(x)),
        lambda ours: sparse_distance(ours, model(fresh(x))),
        lambda: results_of(twin(fresh(x, package))),
        lambda: results_of(optimized(fresh(x, package))),
    )


def forward_in_int8(name: str, x: spconv.SparseConvTensor) -> Case:
    """Against the peer's fp32. spvox calibrates on the same voxels."""
    case = forward(name, x)
    return replace(case, options=case.options | {"int8": "1"}, package=None, optimized=None)


def training(name: str, x: spconv.SparseConvTensor) -> Case:
    """The gradient compared is the first layer's, which has passed through all the others.

    Rounding decides which way a ReLU falls near zero, and that would swamp the comparison. So all
    norms but the last get a bias that leaves few values there.
    """
    model = calibrated(name, x).train()
    for norm in [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)][:-1]:
        norm.bias += 3
    key, first = next(model.named_parameters())

    twin = twin_of(model, name, x)

    def step(network: nn.Module, on: ModuleType) -> Sparse:
        with torch.enable_grad():
            network.zero_grad()
            y: Sparse = network(fresh(x, on))
            y.features.backward(y.features.detach())
        return y

    def peer() -> Sparse:
        return step(model, spconv)

    return Case(
        {"task": "train", "model": name, "parameter": key},
        job_of(x, model),
        peer,
        lambda ours: sparse_distance(ours, peer()) + relative(ours["gradient"], first.grad),
        lambda: results_of(step(twin, package)) | {"gradient": twin.get_parameter(key).grad},
    )
