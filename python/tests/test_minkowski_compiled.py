"""spvox.minkowski under torch.compile."""

import copy
import pickle

import pytest
import torch
import torch._dynamo
from torch import nn

import spvox.minkowski as ME
from spvox._backend import signed_cells
from support import close

pytestmark = pytest.mark.skipif(
    not signed_cells._TRACES_CELLS, reason="this PyTorch breaks its graph where cells are made"
)


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def whole(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)


def line(positions, device, kind=ME.SparseTensor, **options):
    """Each row holds its position."""
    cells = torch.tensor([[0, x] for x in positions])
    return kind(cells[:, 1:].double(), cells, device=device, **options)


def values(x):
    return dict(zip(x.C[:, 1].tolist(), x.F[:, 0].tolist(), strict=True))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = ME.MinkowskiConvolution(2, 2, 2, 2, dimension=2)
        self.norm = ME.MinkowskiBatchNorm(2)
        self.up = ME.MinkowskiConvolutionTranspose(2, 2, 2, 2, dimension=2)
        self.pool, self.scale = ME.MinkowskiGlobalMaxPooling(), ME.MinkowskiBroadcastAddition()

    def forward(self, x):
        y = ME.cat(self.up(self.norm(self.down(x))), x)
        return self.scale(y, self.pool(y))


@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_trains_a_network_on_any_cells_of_a_shared_manager(device):
    model, manager, kept = Net().to(device, torch.float64), ME.CoordinateManager(2), []
    eager, compiled = copy.deepcopy(model), whole(model)
    for rows in 20, 31, 45:
        cells = torch.cat([torch.arange(rows)[:, None] % 3, torch.randint(-9, 9, [rows, 2]) * 2], 1)
        features, results = torch.randn(rows, 2).double(), []
        for owner, run in (model, compiled), (eager, eager):
            x = ME.SparseTensor(features, cells, 2, coordinate_manager=manager, device=device)
            kept.append(y := run(x))
            assert y.coordinate_map_key == x.coordinate_map_key
            gradients = torch.autograd.grad(y.F.sin().sum(), list(owner.parameters()))
            results.append([y.F, *gradients, *owner.buffers()])
        for ours, theirs in zip(*results, strict=True):
            close(ours, theirs, 1e-9)


def test_fields_unions_and_prunings_are_in_the_graph_and_their_cells_serve_afterwards(device):
    halve, prune = ME.MinkowskiSumPooling(2, 2, dimension=1), ME.MinkowskiPruning()

    @whole
    def run(field, other):
        x = field.sparse() + other
        return halve(prune(x, x.F[:, 0] > 0))

    field = line([4, -3, 5, 4], device, ME.TensorField)
    y = run(field, line([5, 9], device, coordinate_manager=field.coordinate_manager))
    assert values(y) == {4: 14, 8: 9}
    for x in y, pickle.loads(pickle.dumps(y)):
        assert values(ME.MinkowskiPoolingTranspose(2, 2, dimension=1)(x)) == {4: 14, 5: 14, 9: 9}
    assert y.coordinate_map_key != halve(field.sparse()).coordinate_map_key


def test_a_graph_for_equal_keys_does_not_serve_others(device):
    add, x = whole(lambda a, b: a + b), line([1, 2], device)
    other = line([2, 3], device, coordinate_manager=x.coordinate_manager)
    assert values(add(x, x * 2)) == {1: 3, 2: 6}
    assert values(add(x, other)) == {1: 1, 2: 4, 3: 3}


def test_a_compiled_layer_shares_its_key_with_a_plain_one(device):
    halve, x = ME.MinkowskiSumPooling(2, 2, dimension=1), line([1, 2, 3], device)
    y = whole(halve)(x)
    assert y.coordinate_map_key == halve(x).coordinate_map_key
    assert x.coordinate_manager.get_coordinates(2).tolist() == [[0, 0], [0, 2]]


def test_a_cross_breaks_the_graph_and_gives_the_same(device):
    kernel = ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=1)
    compiled = torch.compile(ME.MinkowskiSumPooling(kernel_generator=kernel), backend="aot_eager")
    assert values(compiled(line([1, 2, 4], device))) == {1: 3, 2: 3, 4: 4}
