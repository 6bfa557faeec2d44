"""Against spconv 2.3.8 itself, which runs on the CPU."""

import inspect

import pytest
import spconv.pytorch as theirs
import torch

import spvox.pytorch as ours
from support import UNet, close, fresh, in_cell_order, line, ones, random_tensor, step, values

theirs.ops.get_current_stream = lambda: 0  # its backward pass asks for one even on the CPU
CLASSES = [name for name, value in vars(theirs).items() if inspect.isclass(value)]


def moved(x, device):
    x = fresh(x)
    x.features, x.indices = x.features.to(device), x.indices.to(device)
    return x


@pytest.mark.parametrize("name", sorted(set(CLASSES) - {"ConvAlgo", "Path"}))
def test_each_class_takes_the_same_arguments(name):
    def positional(kind):
        parameters = inspect.signature(kind.__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    assert positional(getattr(ours, name)) == positional(getattr(theirs, name))


def test_one_seed_gives_the_same_state_dict():
    torch.manual_seed(1)
    expected = UNet(theirs).state_dict()
    torch.manual_seed(1)
    actual = UNet(ours).state_dict()
    assert list(actual) == list(expected)
    torch.testing.assert_close(actual, expected)


def test_a_network_has_the_same_outputs_and_gradients(device):
    x = random_tensor([9, 10, 11], 150, 3, dtype=torch.float32)
    peer, model = UNet(theirs), UNet(ours)
    model.load_state_dict(peer.state_dict())
    results = step(model.to(device), moved(x, device)), step(peer, fresh(x, theirs))
    for actual, expected in zip(*results, strict=True):
        close(actual, expected, 2e-5)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("SubMConv", (3, 4, 3, 2, 5, 2)),
        ("SparseConv", (3, 4, 3, 2, 1)),
        ("SparseConv", (3, 4, 1)),
        ("SparseConv", (3, 4, 1, 2)),
        ("SparseConvTranspose", (3, 4, 3, 2, 1)),
        ("SparseMaxPool", (3, 2, 1, 1, None, "Native")),
    ],
)
def test_each_layer_has_the_same_output(kind, arguments, ndim, device):
    peer, layer = (
        getattr(library, f"{kind}{ndim}d")(
            *(library.ConvAlgo.Native if a == "Native" else a for a in arguments)
        )
        for library in (theirs, ours)
    )
    layer.load_state_dict(peer.state_dict())
    x = random_tensor([6] * ndim, 8 * ndim, 3, dtype=torch.float32)
    actual, expected = layer.to(device)(moved(x, device)), peer(fresh(x, theirs))
    assert actual.spatial_shape == expected.spatial_shape
    for a, b in zip(in_cell_order(actual), in_cell_order(expected), strict=True):
        close(a, b, 1e-6)


def test_the_pairs_are_the_same(device):
    def listed(library, indices):
        window = [3, 3], [2, 2], [1, 1], [1, 1], [0, 0]
        found = library.ops.get_indice_pairs(indices, 2, [7, 7], library.ConvAlgo.Native, *window)
        cells, pairs, counts = (t.tolist() for t in found)
        return [
            sorted((i, cells[o]) for i, o in zip(inputs[:count], outputs[:count], strict=True))
            for inputs, outputs, count in zip(*pairs, counts, strict=True)
        ]

    x = random_tensor([7, 7], 30, 1)
    assert listed(ours, x.indices.to(device)) == listed(theirs, x.indices)


def on_a_line(library, positions, features):
    return fresh(line(positions, features, "cpu"), library)


def negative_maximum(library):
    return values(library.SparseMaxPool3d(2)(on_a_line(library, [2, 3], [-1, -4])))


def gradient_of_equal_maxima(library):
    x = on_a_line(library, [2, 3], [4, 4])
    library.SparseMaxPool3d(2)(x).features.sum().backward()
    return x.features.grad.flatten().tolist()


def dilated_transposed_extent(library):
    layer = library.SparseConvTranspose3d(1, 1, 3, 2, dilation=2)
    return layer(on_a_line(library, [7], [1])).spatial_shape[2]


def mean_in_an_empty_slot(library):
    points = torch.tensor([[0.5, 0, 0], [1.5, 0, 0]])
    voxelizer = library.utils.PointToVoxel([1] * 3, [0, 0, 0, 2, 2, 2], 3, 9, 2)
    return voxelizer(points, empty_mean=True)[0][:, 1, 0].tolist()


def neighbours_moved_apart_under_one_key(library):
    conv = ones(library.SubMConv3d(1, 1, 3, bias=False, indice_key="key"), "cpu")
    x = conv(on_a_line(library, [3, 4], [1, 2]))
    x.indices[1, 3] = 6
    return values(conv(x))


@pytest.mark.parametrize(
    ("run", "wrong", "right"),
    [
        (negative_maximum, [0], [-1]),
        (gradient_of_equal_maxima, [1, 1], [1, 0]),
        (dilated_transposed_extent, 17, 19),
        (mean_in_an_empty_slot, [0.5, 2], [0.5, 1.5]),
        (neighbours_moved_apart_under_one_key, [6, 6], [3, 3]),
    ],
)
def test_where_spconv_is_wrong_the_results_differ(run, wrong, right):
    assert (run(theirs), run(ours)) == (wrong, right)
