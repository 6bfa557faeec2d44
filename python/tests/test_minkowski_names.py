"""What projects use of MinkowskiEngine beyond its layers, on answers known by hand."""

import numpy as np
import pytest
import torch
from torch import nn

import spvox
import spvox.minkowski as ME
from spvox.minkowski._row_layers import MinkowskiNonlinearityBase
from spvox.minkowski.modules.senet_block import SEBasicBlock, SEBottleneck
from spvox.minkowski.utils.gradcheck import gradcheck
from spvox.minkowski.utils.quantization import quantize, quantize_label
from support import close

Pooling = ME.PoolingMode


def tensor(cells, values, device="cpu", kind=ME.SparseTensor, **options):
    features = torch.tensor(values, dtype=torch.float64)[:, None]
    return kind(features, torch.tensor(cells), device=device, **options)


def three(device="cpu", **options):
    return tensor([[2, 1], [0, -1], [2, 0]], [1, 2, 4], device, **options)


def column(x):
    return getattr(x, "F", x).flatten().tolist()


def listed(parts):
    return [part.tolist() for part in parts]


def test_private_members(device):
    x = three(device)
    y = ME.MinkowskiSumPooling(2, 2, dimension=1)(x)
    assert listed(x._batchwise_row_indices) == [[1], [], [0, 2]]
    assert (y._C.tolist(), y._D, y._manager) == ([[0, -2], [2, 0]], 1, x.coordinate_manager)
    y._F = y._F * 2
    assert column(ME.MinkowskiReLU()(y)) == [4, 10]


def test_features_on_the_key_of_another_tensor_pool_onto_its_rows(device):
    x = tensor([[0, 5], [0, -3], [0, 4]], [1, 1, 1], device)
    coarse = ME.MinkowskiConvolution(1, 1, 2, 2, dimension=1).to(device, torch.float64)(x)
    place = {"coordinate_map_key": x.coordinate_map_key, "coordinate_manager": x._manager}
    means = ME.MinkowskiAvgPooling(2, 2, dimension=1)(ME.SparseTensor(x.C[:, 1:].float(), **place))
    assert (means.coordinate_map_key, column(means)) == (coarse.coordinate_map_key, [-3, 4.5])
    assert listed(ME.SparseTensor(x.C[:, 1:] > 4, **place).decomposed_features) == [[[1], [0], [0]]]


def test_the_maps_of_a_manager(device):
    x = three(device)
    manager, key = x.coordinate_manager, x.coordinate_map_key
    coarse = manager.stride(key, 2)
    assert listed(manager.stride_map(key, coarse)) == [[0, 1, 2], [1, 0, 1]]
    some = tensor([[2, 0]], [0], device, coordinate_manager=manager, tensor_stride=4)
    assert listed(manager.stride_map(key, some.coordinate_map_key)) == [[0, 2], [0, 0]]
    samples, rows = manager.origin_map(key)
    assert (samples.tolist(), listed(rows)) == ([0, 2], [[1], [], [0, 2]])
    other, union = manager.insert_and_map(x.C[:1] + 1)[0], ME.CoordinateMapKey(2)
    assert listed(manager.union_map([other, key], union)) == [[[0], [0]], [[0, 1, 2], [1, 2, 3]]]
    assert manager.get_coordinates(union).tolist() == [[3, 2], *x.C.tolist()]
    found = manager.interpolation_map_weight(key, torch.tensor([[0, -0.25]]).to(device))
    assert listed(found) == [[1], [0], [0.25]]


def test_the_maps_of_a_field(device):
    field = tensor([[0, 3.5], [0, -0.5], [0, 2.0]], [1, 2, 4], device, ME.TensorField)
    manager, points = field.coordinate_manager, field.coordinate_field_map_key
    key, maps = manager.field_to_sparse_insert_and_map(points, [2])
    assert (manager.get_coordinates(key).tolist(), listed(maps)) == (
        [[0, 2], [0, -2]],
        [[0, 1], [0, 1, 0]],
    )
    assert listed(manager.field_to_sparse_map(points, key)) == [[0, 1, 0], [0, 1, 2]]
    assert torch.equal(manager.get_coordinate_field(points), field.C)
    assert listed(manager.origin_field_map(points)[1]) == [[0, 1, 2]]


def test_tensors_share_the_global_manager_while_that_mode_is_set(device):
    modes = ME.SparseTensorOperationMode
    ME.set_sparse_tensor_operation_mode(modes.SHARE_COORDINATE_MANAGER)
    try:
        x, field = three(device), tensor([[2, 0.5]], [10], device, ME.TensorField)
        assert column(x + field.sparse()) == [1, 2, 14]
        assert ME.global_coordinate_manager() is x.coordinate_manager
        ME.clear_global_coordinate_manager()
        assert three(device).coordinate_manager is not x.coordinate_manager
        ME.set_global_coordinate_manager(x.coordinate_manager)
        assert three(device).coordinate_manager is x.coordinate_manager
    finally:
        ME.set_sparse_tensor_operation_mode(modes.SEPARATE_COORDINATE_MANAGER)
    assert three(device).coordinate_manager is not ME.global_coordinate_manager()
    ME.clear_global_coordinate_manager()


def test_dense_maps_become_sparse_and_pass_their_gradient(device):
    dense = torch.tensor([[[0.0, 1, 0], [0, -1, 0]], [[0, 0, 0], [0, 0, 3]]]).to(device)
    for x in ME.to_sparse(dense.requires_grad_()), ME.to_sparse(dense.transpose(1, 2), "BXC"):
        assert (x.C.tolist(), x.F.tolist()) == ([[0, 1], [1, 2]], [[1, -1], [0, 3]])
    x.F.sum().backward()
    assert dense.grad[:, 0].tolist() == [[0, 1, 0], [0, 0, 1]]
    every = ME.MinkowskiToSparseTensor()(dense)
    assert every.C.tolist() == [[b, i] for b in range(2) for i in range(3)]
    assert torch.equal(every.dense()[0], dense)
    assert len(ME.MinkowskiToSparseTensor(coordinates=every.C)(dense)) == 2
    assert not ME.MinkowskiToDenseTensor(dense.shape)(ME.to_sparse(dense * 0)).any()


def test_a_tensor_becomes_one_of_pytorchs_sparse_ones():
    x = tensor([[0, -2], [1, 2]], [1, 2], tensor_stride=2)
    values, corner, stride = x.sparse()
    assert values.to_dense()[..., 0].tolist() == [[1, 0, 0], [0, 0, 2]]
    assert (corner.tolist(), stride.tolist(), x.C.tolist()) == ([[-1]], [2], [[0, -2], [1, 2]])
    wide = x.sparse(torch.IntTensor([-3]), torch.IntTensor([3]), contract_coords=False)[0]
    assert (wide.shape, wide.to_dense().nonzero()[:, 1].tolist()) == ((2, 7, 1), [1, 5])


class Tripled(MinkowskiNonlinearityBase):
    class MODULE(nn.Module):
        def forward(self, x):
            return 3 * x


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (ME.MinkowskiStackCat, [1, 3, 2, 6, 4, 12]),
        (ME.MinkowskiStackSum, [4, 8, 16]),
        (ME.MinkowskiStackMean, [2, 4, 8]),
        (ME.MinkowskiStackVar, [1, 4, 16]),
    ],
)
def test_a_stack_joins_its_branches(kind, expected, device):
    assert column(kind(nn.Identity(), Tripled())(three(device))) == expected


def test_the_mode_of_a_global_pooling_decides_whatever_its_class(device):
    x, expected = three(device), {"SUM": [2, 5], "AVG": [2, 2.5], "MAX": [2, 4]}
    for mode in list(Pooling)[3:]:
        assert column(ME.MinkowskiGlobalMaxPooling(mode=mode)(x)) == expected[mode.name[7:10]]
    later = tensor([[1, 0]], [1], device, coordinate_manager=x.coordinate_manager)
    assert column(ME.MinkowskiGlobalSumPooling()(later, x._manager.origin())) == [0, 1, 0]


@pytest.mark.parametrize(("kind", "planes"), [(SEBasicBlock, 4), (SEBottleneck, 1)])
def test_a_closed_gate_leaves_a_block_its_input(kind, planes, device):
    block = kind(4, planes, reduction=2, D=1).to(device)
    x = ME.SparseTensor(torch.rand(3, 4), three().C, device=device)
    assert not torch.equal(block(x).F, x.F)
    nn.init.constant_(block.se.fc[2].linear.bias, -1e4)
    assert torch.equal(block(x).F, x.F)


def test_the_functions_of_windows_set_an_output_key(device):
    x = three(device, requires_grad=True)
    manager, key, coarse = x.coordinate_manager, x.coordinate_map_key, ME.CoordinateMapKey(2)
    kernel = ME.KernelGenerator(2, 2, dimension=1)
    weight = torch.tensor([1, 10]).view(2, 1, 1).to(x.F).requires_grad_()
    arguments = x.F, weight, kernel, None, key, coarse, manager
    assert not coarse.is_key_set()
    y = ME.MinkowskiConvolutionFunction.apply(*arguments)
    assert (column(y), manager.get_coordinates(coarse).tolist()) == ([20, 14], [[0, -2], [2, 0]])
    assert gradcheck(ME.MinkowskiConvolutionFunction(), arguments, fast_mode=True)
    back = coarse, None, manager
    up = ME.MinkowskiConvolutionTransposeFunction.apply(y, weight, kernel, None, *back)
    assert column(up) == [140, 200, 14]
    mode = Pooling.LOCAL_AVG_POOLING
    means = ME.MinkowskiLocalPoolingFunction.apply(x.F, mode, kernel, key, coarse, manager)
    spread = ME.MinkowskiLocalPoolingTransposeFunction.apply(means, mode, kernel, *back)
    assert column(spread) == [2.5, 2, 2.5]


def test_the_other_functions(device):
    x = three(device)
    manager, key = x.coordinate_manager, x.coordinate_map_key
    origin, kept, union = (ME.CoordinateMapKey(2) for _ in range(3))
    mode, times = Pooling.GLOBAL_SUM_POOLING_DEFAULT, ME.BroadcastMode.ELEMENTWISE_MULTIPLICATION
    sums = ME.MinkowskiGlobalPoolingFunction.apply(x.F, mode, key, origin, manager)
    products = ME.MinkowskiBroadcastFunction.apply(x.F, sums, times, key, origin, manager)
    assert column(products) == [5, 4, 20]
    norms = ME.MinkowskiInstanceNormFunction.apply(x.F, key, None, manager)
    close(norms, torch.tensor([[-1.0], [0], [1]]), 1e-8)
    for _ in "it sets the key", "it heeds the key":
        some = ME.MinkowskiPruningFunction.apply(x.F, x.F[:, 0] > 1, key, kept, manager)
        assert (column(some), manager.size(kept)) == ([2, 4], 2)
    total = ME.MinkowskiUnionFunction.apply([kept, key], union, manager, some, x.F)
    assert (column(total), manager.size(union)) == ([4, 8, 1], 3)
    points = torch.tensor([[2, 0.5]]).to(x.F)
    assert column(ME.MinkowskiInterpolationFunction.apply(x.F, points, key, manager)[0]) == [2.5]
    field = three(device, kind=ME.TensorField)
    place = field.coordinate_field_map_key, None, field.coordinate_manager
    assert column(ME.MinkowskiGlobalPoolingFunction.apply(field.F, mode, *place)) == [2, 5]


def test_products_with_sparse_matrices(device):
    rows, cols = torch.tensor([[2, 0, 2], [0, 1, 1]]).to(device)
    mat, vals = (torch.tensor(v).double().to(device) for v in ([[-2], [-4]], [1, 2, 3]))
    assert column(ME.spmm(rows, cols, vals, [3, 2], mat)) == [-8, 0, -14]
    assert column(ME.MinkowskiSPMMAverageFunction.apply(rows, cols, [3, 2], mat)) == [-4, 0, -3]
    assert column(ME.MinkowskiDirectMaxPoolingFunction.apply(cols, rows, mat, 3)) == [-4, 0, -2]
    arguments = rows, cols, vals, [3, 2], mat.requires_grad_()
    assert gradcheck(ME.MinkowskiSPMMFunction, arguments, fast_mode=True)


def test_the_maps_of_quantising(device):
    cells, labels = torch.tensor([[0, 7], [0, -1], [0, 7]]).to(device), torch.tensor([1, 2, 3])
    for find in quantize, ME.utils.unique_coordinate_map:
        assert listed(find(cells)) == [[0, 1], [0, 1, 0]]
    assert listed(quantize_label(cells, labels, 255)) == [[0, 1], [0, 1, 0], [255, 2]]
    assert isinstance(quantize(cells.cpu().numpy())[0], np.ndarray)


def test_hashes_of_rows():
    assert ME.utils.fnv_hash_vec(np.array([list(b"foo")])).tolist() == [0xD8CBC7186BA13533]
    assert ME.utils.ravel_hash_vec(np.array([[-1, 5], [1, 7], [0, 6]])).tolist() == [0, 8, 4]


def test_collation_keeps_the_clouds_that_fit():
    data = [(np.zeros((n, 1)), np.ones((n, 1)), np.arange(n)) for n in (2, 1, 2)]
    assert len(ME.utils.SparseCollation()(data)[0]) == 5
    with pytest.warns(UserWarning, match="only 2 of 3 clouds"):
        cells, _, labels = ME.utils.SparseCollation(3)(data)
    assert (cells[:, 0].tolist(), labels.tolist()) == ([0, 0, 1], [0, 1, 0])


ONE = torch.tensor([1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ME.to_sparse(torch.ones(2, 2)), "1 to 4 axes"),
        (lambda x: ME.to_sparse(torch.ones(2, 2, 2), "CBX"), "B first"),
        (lambda x: ME.MinkowskiGlobalPooling(Pooling.LOCAL_MAX_POOLING), "a GLOBAL member"),
        (lambda x: ME.MinkowskiGlobalPooling()(x, x), "not one of samples"),
        (lambda x: ME.set_sparse_tensor_operation_mode(1), "give a SparseTensorOperationMode"),
        (lambda x: x._manager.stride_map(x._manager.stride(x._key(), 2), x._key()), "finer key"),
        (lambda x: x._manager.union_map([x._key()], x._key()), r"CoordinateMapKey\(2\)"),
        (lambda x: x._manager.kernel_map(1, 2), "no cells under"),
        (lambda x: x.sparse(ONE), "outside min_coords"),
        (lambda x: ME.spmm(ONE, ONE, ONE, [1, 3], x.F), r"within \[1, 3\]"),
        (lambda x: ME.spmm(ONE, ONE, x.F[:, 0], [2, 3], x.F), "as many of each"),
        (lambda x: ME.utils.SparseCollation(1)([(x.C, x.F)]), "raise limit_numpoints"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(spvox.InvalidArgument, match=message):
        call(three())
