"""The operators under PyTorch's own checks and its compiler."""

import pytest
import torch
import torch._dynamo

import spvox.minkowski  # noqa: F401 (for its operators)
import spvox.pytorch as spconv
from spvox._c_api import EXPANDED, INVERSE, MAX, STRIDED, SUBMANIFOLD
from support import UNet, close, fresh, line, ones, random_tensor, step, values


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
        ("check_indices", cells.long(), grid, cells),
        ("output_cells", cells, *strided[2:]),
        ("derive_cells", target, *signed, EXPANDED),
        ("find_rows", target, signed[0], cells),
        ("convolve", coarse, weight, None, target, cells[:12].clone(), *signed, 1, 12),
        ("neighbors", *strided, outputs),
        ("is_first_row", f.detach(), cells, grid),
        ("convolve", f, weight, normal(2), *subm, 1, rows),
        ("convolve", coarse, weight, None, cells, None, grid, [INVERSE, *window], 1, rows),
        ("convolve_backward", f, weight, normal(rows, 2), *subm, 1, [True, True, True]),
        ("convolve_backward", f, weight, coarse, *strided, 1, [True, False, False]),
        ("pool", f, *strided, MAX, outputs),
        ("pool_backward", f, coarse, *strided, MAX),
        ("take_rows", f, picks),
        ("sum_rows", normal(4, 2), picks, 3),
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
