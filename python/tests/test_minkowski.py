"""spvox.minkowski on answers known by hand, and on bad input."""

import copy
import gc
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import spvox
import spvox.minkowski as ME
from spvox._backend import cells as _cells
from spvox.minkowski.modules.resnet_block import Bottleneck
from support import close, minkowski_net

Mode = ME.SparseTensorQuantizationMode


def line(positions, values, device="cpu", kind=ME.SparseTensor, **options):
    coordinates = torch.tensor([[0, x] for x in positions]).view(-1, 2).to(device)
    features = torch.tensor(values, dtype=torch.float64).view(-1, 1).to(device)
    return kind(features, coordinates, **options)


def layer(kind, weights, device="cpu", **options):
    made = kind(1, 1, len(weights), dimension=1, **options).double()
    made.kernel.data.view(-1).copy_(torch.tensor(weights))
    return made.to(device)


def cells(x):
    return dict(zip(x.C[:, 1].tolist(), x.F[:, 0].tolist(), strict=True))


def test_negative_cells_are_floored(device):
    y = layer(ME.MinkowskiConvolution, [1, 1], device, stride=2)(
        line([-3, -1, 0, 1], [1, 2, 4, 8], device)
    )
    assert (cells(y), y.tensor_stride) == ({-4: 1, -2: 2, 0: 12}, [2])


def test_a_generative_layer_makes_every_cell_that_it_reaches(device):
    grow = layer(ME.MinkowskiGenerativeConvolutionTranspose, [1, 2], device)
    assert cells(grow(line([0, 1], [1, 10], device))) == {0: 1, 1: 12, 2: 20}


def test_only_the_voxel_whose_labels_disagree_is_ignored():
    points = np.array([[0.1], [0.2], [1.1], [1.2]])
    _, labels = ME.utils.sparse_quantize(points, labels=np.array([4, 4, 2, 6], np.uint8))
    assert labels.tolist() == [4, -100]


def test_a_transposed_layer_returns_to_the_fine_cells_after_pruning(device):
    x = line([0, 1, 2], [1, 2, 4], device)
    coarse = layer(ME.MinkowskiConvolution, [1, 1], device, stride=2)(x)
    kept = ME.MinkowskiPruning()(coarse, coarse.C[:, 1] == 0)
    up = layer(ME.MinkowskiConvolutionTranspose, [1, 1], device, stride=2)
    for target in None, x, x.coordinate_map_key, x.C:
        assert cells(up(kept, target)) == {0: 3, 1: 3, 2: 0}
    nothing = ME.MinkowskiPruning()(coarse, torch.zeros(2, dtype=torch.bool))
    assert cells(up(nothing)) == {0: 0, 1: 0, 2: 0}
    assert (
        len(layer(ME.MinkowskiGenerativeConvolutionTranspose, [1, 1], device, stride=2)(nothing))
        == 0
    )


def test_one_tap_heeds_its_target(device):
    x = line([0, 1], [1, 2], device)
    target = line([1, 5], [0, 0], device, coordinate_manager=x.coordinate_manager)
    assert cells(layer(ME.MinkowskiConvolution, [3], device)(x, target)) == {1: 6, 5: 0}


@pytest.mark.parametrize(
    ("mode", "merged"),
    [
        (Mode.RANDOM_SUBSAMPLE, -1),
        (Mode.UNWEIGHTED_AVERAGE, -2),
        (Mode.UNWEIGHTED_SUM, -4),
        (Mode.MAX_POOL, -1),
    ],
)
def test_rows_of_one_cell_merge_in_order_of_first_appearance(mode, merged, device):
    given = [7.5, -0.5, 7.25], [-1, 5, -3], device
    field = line(*given, ME.TensorField, quantization_mode=mode)
    for x in line(*given, quantization_mode=mode), field.sparse():
        assert list(cells(x).items()) == [(7, merged), (-1, 5)]
    assert x.cat_slice(field).F.tolist() == [[merged, -1], [5, 5], [merged, -3]]
    x = line(*given, quantization_mode=mode)
    assert x.slice(x).F.flatten().tolist() == [merged, 5, merged]


def test_arithmetic_on_other_cells_is_that_of_dense_maps(device):
    x = line([0, 1], [3, 5], device)
    other = line([0, 2], [2, 7], device, coordinate_manager=x.coordinate_manager)
    assert cells(x - other) == {0: 1, 1: 5, 2: -7}
    assert cells(x * other) == cells(other * x) == {0: 6, 1: 0, 2: 0}
    assert cells(x / (x + other)) == {0: 0.6, 1: 1, 2: 0}
    with pytest.raises(spvox.InvalidArgument, match="the divisor lacks 1 cells"):
        x / other
    x += other
    assert cells(x) == {0: 5, 1: 5, 2: 7}


def test_tensors_on_equal_cells_join_whatever_their_keys_and_order(device):
    x = line([0, 1], [1, 2], device)
    other = line([1, 0], [20, 10], device, coordinate_manager=x.coordinate_manager)
    assert ME.cat(x, other).F.tolist() == [[1, 10], [2, 20]]
    with pytest.raises(spvox.InvalidArgument, match="the tensors lie on"):
        ME.cat(x, line([1, 2], [0, 0], device, coordinate_manager=x.coordinate_manager))


def test_a_strided_layer_lands_on_the_floor_cells_of_its_own_input(device):
    halve, prune = layer(ME.MinkowskiConvolution, [1, 1], device, stride=2), ME.MinkowskiPruning()
    manager = ME.CoordinateManager(1)
    a, b, c = (
        line([x], [v], device, coordinate_manager=manager) for x, v in ((0, 1), (4, 10), (8, 100))
    )
    both = halve(a) + halve(b)
    assert cells(halve(a + c)) == {0: 1, 8: 100}
    assert cells(layer(ME.MinkowskiConvolutionTranspose, [1, 1], device, stride=2)(both)) == {
        0: 1,
        4: 10,
    }
    x = line([0, 2, 4], [1, 10, 100], device)
    first = prune(halve(x), halve(x).C[:, 1] == 0)
    assert (cells(first), cells(halve(prune(x, x.C[:, 1] > 0)))) == ({0: 1}, {2: 10, 4: 100})
    assert halve(halve(x)).coordinate_map_key == x.coordinate_manager.stride(
        x.coordinate_map_key, 4
    )


def test_a_transposed_layer_returns_to_the_cells_of_every_term(device):
    half = layer(ME.MinkowskiConvolution, [1, 1], device, stride=2)
    quarter = layer(ME.MinkowskiConvolution, [1] * 4, device, stride=4)
    up = layer(ME.MinkowskiConvolutionTranspose, [1, 1], device, stride=2)
    x = line([0], [1], device)
    near, far = (line([c], [10], device, coordinate_manager=x.coordinate_manager) for c in (1, 8))
    assert cells(up(quarter(x) + half(half(far)))) == {0: 1, 8: 10}
    coarse = line([8], [10], device, coordinate_manager=x.coordinate_manager, tensor_stride=2)
    assert cells(up(half(x) + coarse)) == {0: 1, 8: 10, 9: 10}
    a = half(x)
    both = a + half(near)
    assert cells(up(a + both)) == cells(up(both + a)) == {0: 12, 1: 12}
    assert cells(up(ME.sum(a, half(near)))) == {0: 11, 1: 11}
    assert cells(up(half(near, a.coordinate_map_key))) == {1: 10}


def test_the_cell_of_an_integer_does_not_depend_on_the_others():
    def quantised(points, size):
        found, places = ME.utils.sparse_quantize(
            points[:, None], return_inverse=True, quantization_size=size
        )
        return found[places, 0]

    assert len(quantised(torch.arange(16_000_000, 16_000_006), 0.1).unique()) == 6
    small = torch.arange(1, 2000)
    beside_a_large_one = quantised(torch.cat([small, torch.tensor([2**25])]), 0.3)
    assert torch.equal(beside_a_large_one[:-1], (small / 0.3).floor().int())


def test_a_generative_layer_heeds_its_target(device):
    x = line([0, 2], [1, 10], device, tensor_stride=2)
    target = line([3], [0], device, coordinate_manager=x.coordinate_manager)
    grow = layer(ME.MinkowskiGenerativeConvolutionTranspose, [1, 2], device, stride=2)
    assert cells(grow(x, target)) == {3: 20}


def test_each_sample_is_counted_from_the_tensors_own(device):
    x = ME.SparseTensor(torch.ones(3, 1), torch.tensor([[0, 0], [0, 1], [2, 0]]), device=device)
    later = torch.tensor([[5, 0]])
    ME.SparseTensor(torch.ones(1, 1), later, coordinate_manager=x.coordinate_manager, device=device)
    assert [len(part) for part in x.decomposed_features] == [2, 0, 1]
    assert ME.MinkowskiGlobalSumPooling()(x).F.tolist() == [[2], [1]]
    first = ME.MinkowskiPruning()(x, x.C[:, 0] == 0)
    assert [len(part) for part in first.decomposed_coordinates] == [2, 0, 0]
    assert len(first.dense()[0]) == 3


def test_cells_that_nothing_uses_are_freed_without_the_collector(device):
    x = line(range(0, 40, 3), range(14), device)
    manager, halve = x.coordinate_manager, layer(ME.MinkowskiConvolution, [1, 1], device, stride=2)
    state, counts = halve(x), []
    gc.collect()
    gc.disable()
    try:
        for i in range(32):
            frame = line(
                [i + 0.5], [1], device, ME.TensorField, coordinate_manager=manager
            ).sparse()
            state = (state + halve(frame + ME.MinkowskiPruning()(x, x.C[:, 1] < i))).detach()
            counts.append((len(manager._sets), len(manager._points), len(_cells._cache)))
    finally:
        gc.enable()
    assert max(counts[16:]) <= max(counts[:16])


def test_pooling_takes_a_kernel_and_a_stride_of_any_size(device):
    x = ME.SparseTensor(
        torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 0, 0, -64], [0, 0, 0, -1]]), device=device
    )
    y = ME.MinkowskiAvgPooling(64, 64, dimension=3)(x)
    assert (y.C.tolist(), y.F.tolist()) == ([[0, 0, 0, -64]], [[2]])
    assert ME.MinkowskiPoolingTranspose(64, 64, dimension=3)(y).F.tolist() == [[2], [2]]


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_quantising_narrows_no_number(convert):
    def quantized(points, size):
        return ME.utils.sparse_quantize(convert(points), quantization_size=size).tolist()

    assert quantized(500_000_000 + 5 * np.arange(6)[:, None], 5) == [[10**8 + i] for i in range(6)]
    assert quantized(np.array([[5_000_000.125]]), [0.05]) == [[100_000_002]]
    # NumPy takes a list for doubles, as it does in MinkowskiEngine.
    point = np.full([1, 3], 0.35, np.float32)
    assert quantized(point, 0.05) == [[7] * 3]
    assert quantized(point, [0.05] * 3) == [[7 if convert is torch.as_tensor else 6] * 3]


def test_a_field_keeps_large_integers_apart(device):
    field = line([2**24, 2**24 + 1], [1, 2], device, ME.TensorField)
    assert cells(field.sparse()) == {2**24: 1, 2**24 + 1: 2}


def test_a_kernel_map_marks_the_cells_that_a_target_keeps(device):
    x = line([4, -2, 0], [1, 1, 1], device, tensor_stride=2)
    manager = x.coordinate_manager
    full = torch.tensor([[0, -1], [1, 5], [0, 5]]).to(device)  # of a larger batch
    target = manager.stride(manager.insert_and_map(full, string_id="target")[0], 2)
    assert manager.get_coordinates(target).tolist() == [[0, -2], [0, 4], [1, 4]]
    pairs = manager.kernel_map(x.coordinate_map_key, target, kernel_size=1, region_type=1)
    assert {tap: rows.tolist() for tap, rows in pairs.items()} == {0: [[1, 0], [0, 1]]}


def test_taps_are_numbered_with_the_first_axis_fastest():
    x = ME.SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0], [0, 1, 0]]))
    pairs = x.coordinate_manager.kernel_map(x.coordinate_map_key, x.coordinate_map_key)
    assert {tap: rows.tolist() for tap, rows in pairs.items()} == {
        3: [[0], [1]],
        4: [[0, 1], [0, 1]],
        5: [[1], [0]],
    }


def test_dense_maps_and_samples():
    coordinates, features = ME.utils.sparse_collate(
        [np.array([[-1.5], [2.0]]), torch.tensor([[0]])],
        [np.ones((2, 1), "f"), torch.full([1, 1], 3.0)],
    )
    x = ME.SparseTensor(features, coordinates, tensor_stride=2)
    assert [part.tolist() for part in x.decomposed_coordinates] == [[[-2], [2]], [[0]]]
    assert x.dense(min_coordinate=torch.IntTensor([-2]))[0].tolist() == [[[1, 0, 1]], [[0, 3, 0]]]
    with pytest.raises(spvox.InvalidArgument, match="min_coordinate"):
        x.dense()


def test_changing_the_coordinates_that_were_given_or_read_changes_no_cell():
    given = torch.tensor([[0, 0], [0, 1]], dtype=torch.int32)
    x = ME.SparseTensor(torch.ones(2, 1).double(), given)
    given[1, 1] = x.C[1, 1] = 9
    assert layer(ME.MinkowskiConvolution, [1, 1, 1])(x).F.tolist() == [[2], [2]]


def small_model():
    return minkowski_net(ME.MinkowskiInstanceNorm)


def test_second_gradients(device):
    model, coordinates = small_model().to(device, torch.float64), torch.randint(-3, 3, [12, 3])
    coordinates[:, 0] %= 2
    features = torch.randn(12, 2, dtype=torch.float64, requires_grad=True)

    def run(features):
        return model(ME.SparseTensor(features, coordinates, device=device)).F.cpu()

    assert torch.autograd.gradcheck(run, features, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, features, fast_mode=True)


def test_models_are_copied_pickled_and_run_under_autocast():
    model = torch.nn.Sequential(*small_model()[:-1], Bottleneck(4, 1, dimension=2)).eval()
    x = ME.SparseTensor(torch.randn(50, 2), torch.randint(0, 5, [50, 3]))
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(twin(copy.deepcopy(x)).F, model(x).F)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = model(x).F
    assert narrow.dtype == torch.bfloat16
    close(narrow, model(x).F, 0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: line([math.nan], [1]), "must be finite"),
        (lambda: line([2**31], [1]), "fit int32"),
        (lambda: line([-(2**30), 2**30], [1, 1]), "too far apart"),
        (lambda: line([3], [1], tensor_stride=2), "no multiple of the tensor_stride"),
        (lambda: line([0, 1], [1]), "as many rows"),
        (lambda: ME.SparseTensor(torch.ones(1, 1), torch.tensor([[-1, 0]])), "batch indices"),
        (lambda: ME.SparseTensor(torch.ones(1, 1), np.zeros((1, 2))), "must be a torch.Tensor"),
        (lambda: ME.SparseTensor(torch.ones(1, 1)), "either coordinates"),
        (lambda: line([0], [1]) + line([0], [1]), "different managers"),
        (lambda: ME.MinkowskiConvolution(1, 1, 3), "dimension must be 1 to 4, got None"),
        (lambda: ME.MinkowskiConvolution(1, 1, dimension=3), "kernel_size"),
        (lambda: line([0, 0], [1, 2], quantization_mode=Mode.NO_QUANTIZATION), "2 rows lie in 1"),
        (lambda: ME.MinkowskiUnion()(), "no tensor"),
        (lambda: line([0, 0], [1, 2], quantization_mode=1), "quantization_mode is 1"),
        (lambda: ME.MinkowskiInstanceNorm(2)(line([0], [1])), "1 channels but the layer has 2"),
        (lambda: ME.utils.sparse_quantize(np.ones((1, 3)), quantization_size=[1, 2]), "2 values"),
        (lambda: ME.MinkowskiReLU()(torch.ones(1)), "takes a SparseTensor, got Tensor"),
        (lambda: ME.MinkowskiPruning()(line([0], [1]), torch.ones(1)), "a bool for each"),
        (lambda: layer(ME.MinkowskiConvolutionTranspose, [1], stride=2)(line([0], [1])), "divide"),
        (
            lambda: layer(ME.MinkowskiConvolution, [1], stride=2)(*[line([0], [1])] * 2),
            "another target",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(spvox.InvalidArgument, match=message):
        call()


@pytest.mark.parametrize(
    "holder", [ME, ME.utils, ME.MinkowskiFunctional, ME.MinkowskiOps, line([0], [1])]
)
def test_what_is_lacking_says_so(holder):
    with pytest.raises(AttributeError, match=r"lacks .*print_diagnostics"):
        holder.print_diagnostics()


def test_no_kind_of_convolution_is_another():
    kinds = [
        getattr(ME, name)
        for name in ME.__all__
        if name.endswith(("Convolution", "ConvolutionTranspose"))
    ]
    assert sum(issubclass(a, b) for a in kinds for b in kinds) == len(kinds) == 4


def test_a_maximum_gives_its_gradient_to_its_first_row(device):
    for values in [-1, 0, -2], [1, 3, 3]:
        x = line([0, 1, 2], values, device, requires_grad=True)
        ME.MinkowskiGlobalMaxPooling()(x).F.sum().backward()
        assert x.F.grad.flatten().tolist() == [0, 1, 0]


def test_the_alias_serves_unedited_imports():
    program = """
import spvox.as_minkowski
import MinkowskiEngine as ME
import MinkowskiEngine.MinkowskiFunctional as MEF
import MinkowskiEngine.MinkowskiOps as me
import MinkowskiEngineBackend._C as backend
from MinkowskiEngine.MinkowskiConvolution import MinkowskiConvolution
from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling, MinkowskiGlobalMaxPooling
from MinkowskiEngine.modules.resnet_block import BasicBlock
from MinkowskiEngine.utils.collation import sparse_collate
from MinkowskiSparseTensor import SparseTensor
assert ME is spvox.minkowski and MEF.relu and BasicBlock.expansion == 1
assert ME.__version__ == "0.5.4" and ME.MinkowskiConvolution is MinkowskiConvolution
assert me.SparseTensor is SparseTensor and backend.PoolingMode is ME.PoolingMode
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_labels_and_colours_may_be_integers(dtype, device):
    modes, cells = ME.SparseTensorQuantizationMode, torch.tensor([[0, 1], [0, 1], [0, 2]])
    labels = torch.tensor([[200], [250], [2]], dtype=dtype)
    for mode, expected in (modes.MAX_POOL, [250, 2]), (modes.UNWEIGHTED_AVERAGE, [225, 2]):
        x = ME.SparseTensor(labels, cells, quantization_mode=mode, device=device)
        assert (x.F.dtype, x.F.flatten().tolist()) == (dtype, expected)


def test_new_weights_without_a_range_drop_the_old_range():
    layer = ME.MinkowskiConvolution(2, 2, 3, dimension=2)
    uncalibrated = layer.state_dict()
    layer.input_range = 3.0
    layer.load_state_dict(uncalibrated)
    assert layer.input_range is None
