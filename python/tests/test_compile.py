"""The operators under PyTorch's own checks and its compiler."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
import torch._dynamo

import networks
import spvox.minkowski as ME
import spvox.pytorch as spconv
from spvox._backend.codes import EXPANDED, INVERSE, MAX, STRIDED, SUBMANIFOLD
from support import UNet, close, fresh, line, minkowski_net, ones, random_tensor, step, values


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def samples(repeats, device):
    """Arguments for every operator."""
    x = random_tensor([5, 5], 12, 2, device, repeats=repeats)
    grid, window = [2, 5, 5], [3, 3, 2, 2, 1, 1, 1, 1, 0, 0]
    cells, f, rows = x.indices, x.features, len(x.indices)
    subm, strided = ((cells, None, grid, [kind, *window]) for kind in (SUBMANIFOLD, STRIDED))
    target = torch.ops.spvox.output_cells(cells, *strided[2:])
    outputs, signed = len(target), ([2, -1, -1], [0, 3, 3, 1, 1, 1, 1, 0])

    def normal(*shape):
        return torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()

    weight, coarse = normal(2, 3, 3, 2), normal(outputs, 2)
    picks = torch.tensor([2, -1, 2, 0]).to(device)
    return [
        ("check_indices", cells.long(), grid, cells, None),
        ("output_cells", cells, *strided[2:]),
        ("derive_cells", target, *signed, EXPANDED),
        ("distinct_cells", cells, signed[0]),
        ("find_rows", target, signed[0], cells),
        ("convolve", coarse, weight, None, target, cells[:12].clone(), *signed, 1, 12),
        ("neighbors", *strided, outputs),
        ("first_rows", f.detach(), cells, grid),
        ("convolve", f, weight, normal(2), *subm, 1, rows),
        ("convolve", coarse, weight, None, cells, None, grid, [INVERSE, *window], 1, rows),
        (
            "convolve",
            coarse,
            weight,
            None,
            cells,
            target.flip(0),
            grid,
            [INVERSE, *window],
            1,
            rows,
        ),
        ("convolve_backward", f, weight, normal(rows, 2), *subm, 1, [True, True, True]),
        ("convolve_backward", f, weight, coarse, *strided, 1, [True, False, False]),
        ("pool", f, *strided, MAX, outputs),
        ("pool_backward", f, coarse, *strided, MAX),
        ("take_rows", f, picks),
        ("sum_rows", normal(4, 2), picks, 3),
        ("pool_groups", normal(4, 2), None, picks, 3, MAX),
        ("pool_groups", normal(4, 2), normal(3, 2), picks, 3, MAX),
        ("normalize_groups", normal(4, 2), None, picks.abs(), 3, 1e-3),
        ("normalize_groups", normal(4, 2), normal(4, 2), picks.abs(), 3, 1e-3),
        ("blend", normal(3, 2), picks.int().view(2, 2), normal(2, 2).detach(), 2, False),
        ("corner_pool", normal(1, 2, 3, 4), 0),
        ("corner_pool_backward", normal(1, 2, 3, 4), 3, normal(1, 2, 3, 4)),
    ]


@pytest.mark.parametrize("repeats", [0, 3])
def test_every_operator_passes_opcheck(repeats, device):
    calls = samples(repeats, device)
    checks = ["test_schema", "test_faketensor", "test_aot_dispatch_dynamic"]
    if device.type != "sim":  # PyTorch has this one only for its own devices
        checks.append("test_autograd_registration")
    for name, *arguments in calls:
        operator = getattr(torch.ops.spvox, name).default
        torch.library.opcheck(operator, tuple(arguments), test_utils=checks)
    registered = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("spvox::")}
    assert {f"spvox::{call[0]}" for call in calls} == registered


def test_a_compiled_layer_takes_another_voxel(device):
    layer = ones(spconv.SubMConv3d(1, 1, 3, bias=False), device)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert values(compiled(line([3, 4], [1, 2], device))) == [3, 3]
    assert values(compiled(line([3, 4, 5], [1, 2, 4], device))) == [3, 7, 6]


@torch._dynamo.config.patch(error_on_recompile=True, capture_dynamic_output_shape_ops=True)
def test_one_graph_trains_on_any_number_of_voxels(device):
    model = UNet().double().to(device)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows, repeats in ((40, 0), (57, 0), (23, 6)):
        x = random_tensor([7, 9, 11], rows, 3, device, repeats=repeats)
        for ours, theirs in zip(step(model, fresh(x), compiled), step(model, x), strict=True):
            close(ours, theirs, 1e-9)


def test_the_default_compiler_sees_indices_change_in_place():
    conv = ones(spconv.SubMConv3d(1, 1, 3, bias=False), "cpu")
    down = ones(spconv.SparseConv3d(1, 1, 2, 2, bias=False), "cpu")

    @torch.compile
    def run(x):
        x = conv(x)
        x.indices[:, 3] *= 2
        return down(conv(x))

    with torch.no_grad():
        assert values(run(line([1, 2], [1, 2], "cpu"))) == [3, 3]
        assert values(run(line([1, 2, 3], [1, 2, 4], "cpu"))) == [3, 7, 6]


def test_the_compilers_cuda_graphs_leave_out_what_may_wait():
    if not hasattr(torch.Tag, "cudagraph_unsafe"):
        pytest.skip("this PyTorch has no such tag")
    for name, *_ in samples(0, "cpu"):
        tagged = torch.Tag.cudagraph_unsafe in getattr(torch.ops.spvox, name).default.tags
        no_cells = (
            "take_rows",
            "sum_rows",
            "blend",
            "pool_groups",
            "normalize_groups",
            "corner_pool",
        )
        assert tagged != name.startswith(no_cells), name


def check_compiled(model, inputs, tolerance=1e-9, **options):
    """Outputs, gradients and running statistics."""
    eager = copy.deepcopy(model)
    compiled = torch.compile(
        model, **{"backend": "aot_eager", "fullgraph": True, "dynamic": True} | options
    )
    for x in inputs:
        results = []
        for owner, run in (model, compiled), (eager, eager):
            y = run(x())
            y = getattr(y, "features", y)
            gradients = torch.autograd.grad(y.sin().sum(), list(owner.parameters()))
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            results.append([y, flat, *owner.buffers()])
        for ours, theirs in zip(*results, strict=True):
            close(ours, theirs, tolerance)


@pytest.mark.parametrize("training", [True, False])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_batch_norm_takes_the_rows_of_a_strided_layer_however_few(training, device):
    model = spconv.SparseSequential(
        spconv.SparseConv3d(1, 2, 2, 3), torch.nn.BatchNorm1d(2), torch.nn.ReLU()
    )
    positions = [[0, 3, 6], [0, 1, 7]]
    positions += [] if training else [[0, 1]]  # one row
    positions += [[2, 5]] if torch.__version__ >= "2.8" else []  # none

    def at(xs):
        x = line(xs, [1, 5, 2][: len(xs)], device)
        x.indices[:, 1:3], x.features = 0, x.features.double()
        return lambda: fresh(x)

    check_compiled(model.train(training).to(device, torch.float64), map(at, positions))


class OwnCalls(torch.nn.Module):
    """It is no sparse module, and calls its norm itself."""

    def __init__(self):
        super().__init__()
        branches = [spconv.SparseConv3d(3, 2, 2, 2) for _ in "ab"]
        self.both = spconv.ConcatTable().add(branches[0]).add(branches[1])
        self.norm = torch.nn.BatchNorm1d(2)

    def forward(self, x):
        y = spconv.AddTable()(self.both(x)).features
        return self.norm(torch.cat((1 - y**2).split(1, 1)[::-1], 1))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_plain_code_takes_the_rows_of_a_strided_layer():
    inputs = [random_tensor([7, 9, 11], rows, 3) for rows in (40, 57)]
    check_compiled(OwnCalls().double(), [lambda x=x: fresh(x) for x in inputs])


@pytest.mark.parametrize("fullgraph", [True, False])
def test_compiled_blocks_follow_one_another(fullgraph):
    blocks = [
        spconv.SparseSequential(spconv.SparseConv3d(3, 2, 2, 2), torch.nn.BatchNorm1d(2)),
        spconv.SparseSequential(spconv.SubMConv3d(2, 2, 3), spconv.SparseGlobalMaxPool()),
    ]
    x = y = random_tensor([7, 9, 11], 40, 3, dtype=torch.float32)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=fullgraph):
        for block in blocks:
            y = torch.compile(block, backend="aot_eager", fullgraph=fullgraph)(y)
    close(y, spconv.SparseSequential(*blocks)(fresh(x)), 1e-5)


@pytest.mark.parametrize("name", ["VoxelResBackBone8x", "SpUNet"])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
@pytest.mark.usefixtures("large")
def test_one_graph_holds_a_real_network(name):
    if name == "SpUNet":
        path = Path(__file__).parents[2] / "examples/pytorch/sp_unet.py"
        if not path.exists():
            pytest.skip("it needs the examples")
        model = runpy.run_path(path)["SpUNet"](5, 3)
    else:
        model = spconv.SparseSequential(
            networks.backbone8x(spconv, 5, True), spconv.ToDense()
        ).eval()
    inputs = [random_tensor([41, 48, 32], rows, 5) for rows in (60, 90)]
    check_compiled(model.double(), [lambda x=x: fresh(x) for x in inputs], 1e-7)


@pytest.mark.skipif(
    torch.__version__ < "2.5",
    reason="Inductor 2.4 writes invalid C++ for a batch norm on rows that depend on the data",
)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_the_default_compiler_trains_a_network_with_norms():
    inputs = [random_tensor([7, 9, 11], rows, 3) for rows in (40, 57)]
    check_compiled(UNet().double(), [lambda x=x: fresh(x) for x in inputs], backend="inductor")


def test_minkowski_layers_compile_in_parts(device):
    inputs = [random_tensor([6, 6], rows, 2, device) for rows in (20, 31)]
    model = torch.nn.Sequential(
        minkowski_net(), ME.MinkowskiInstanceNorm(2), ME.MinkowskiGlobalMaxPooling()
    )
    tensors = [lambda x=x: ME.SparseTensor(x.features, x.indices) for x in inputs]
    check_compiled(model.to(device, torch.float64), tensors, fullgraph=False)
