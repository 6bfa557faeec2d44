"""Kernels that are crosses or have free offsets, against sums over dictionaries of cells."""

import gc
import pickle

import pytest
import torch

import spvox
import spvox.minkowski as ME
from spvox.minkowski import _regions
from spvox.pytorch import network_report, optimize_for_inference
from support import close

CROSS = [(0, 0), (1, 0), (2, 0), (-2, 0), (-1, 0), (0, 1), (0, -1)]
"""The taps of MinkowskiEngine's cross of [5, 3]."""
FREE = [(1, 1), (-2, 0), (0, 3)]


def generator(taps, stride=1, dilation=1):
    if taps is CROSS:
        return ME.KernelGenerator([5, 3], stride, dilation, region_type=1, dimension=2)
    options = {"region_type": 2, "region_offsets": torch.tensor(taps), "dimension": 2}
    return ME.KernelGenerator(stride=stride, dilation=dilation, **options)


def cloud(device, tensor_stride=2):
    cells = torch.cat([torch.randint(2, [24, 1]), torch.randint(-3, 3, [24, 2]) * tensor_stride], 1)
    x = ME.SparseTensor(torch.randn(24, 2).double(), cells, tensor_stride, device=device)
    return x.requires_grad_()


def gathered(x, y, taps, step):
    """`[rows of y, taps, channels]` with zeros, and which of them are rows of x."""
    row = {tuple(cell): i for i, cell in enumerate(x.C.tolist())}
    rows = torch.tensor(
        [
            [row.get((b, u + i * step, v + j * step), -1) for i, j in taps]
            for b, u, v in y.C.tolist()
        ]
    )
    found = (rows >= 0)[..., None]
    return x.F.cpu()[rows] * found, found


def reached(x, taps, step, stride):
    cells = {(b, u + i * step, v + j * step) for b, u, v in x.C.tolist() for i, j in taps}
    return sorted([b, u, v] for b, u, v in cells if u % stride == v % stride == 0)


def check(y, expected, inputs):
    close(y.F, expected, 1e-12)
    ours, theirs = (torch.autograd.grad(v.sin().sum(), inputs) for v in (y.F, expected))
    for a, b in zip(ours, theirs, strict=True):
        close(a, b, 1e-12)


@pytest.mark.parametrize("taps", [CROSS, FREE, [(1, 0)]])
@pytest.mark.parametrize(
    ("kind", "stride", "dilation", "expand"),
    [
        (ME.MinkowskiConvolution, 1, 2, False),
        (ME.MinkowskiConvolution, 2, 1, False),
        (ME.MinkowskiConvolution, 2, 1, True),
        (ME.MinkowskiConvolutionTranspose, 2, 1, False),
        (ME.MinkowskiConvolutionTranspose, 1, 1, True),
    ],
)
def test_a_convolution_sums_over_its_offsets(kind, stride, dilation, expand, taps, device):
    kernel = generator(taps, stride, dilation)
    layer = kind(2, 3, kernel_generator=kernel, expand_coordinates=expand).to(device, torch.float64)
    x = cloud(device)
    y = pickle.loads(pickle.dumps(layer))(x)
    step = dilation * min(x.tensor_stride[0], y.tensor_stride[0])
    if expand or layer.is_transpose:
        assert y.C.tolist() == reached(x, taps, step, y.tensor_stride[0])
    seen, _ = gathered(x, y, taps, -step if layer.is_transpose else step)
    check(layer(x), torch.einsum("rti,tio->ro", seen, layer.kernel.cpu()), [x.F, layer.kernel])


def test_a_channelwise_cross(device):
    layer = ME.MinkowskiChannelwiseConvolution(2, kernel_generator=generator(CROSS))
    layer, x = layer.to(device, torch.float64), cloud(device)
    check(layer(x), (gathered(x, x, CROSS, 2)[0] * layer.kernel.cpu()).sum(1), [x.F, layer.kernel])


def test_poolings_see_only_the_taps_of_a_cross(device):
    x, kernel = cloud(device), generator(CROSS)
    for kind, reduce in (
        (ME.MinkowskiSumPooling, lambda seen, found: seen.sum(1)),
        (ME.MinkowskiAvgPooling, lambda seen, found: seen.sum(1) / found.sum(1)),
        (ME.MinkowskiMaxPooling, lambda seen, found: seen.where(found, -torch.inf).amax(1)),
    ):
        check(kind(kernel_generator=kernel)(x), reduce(*gathered(x, x, CROSS, 2)), [x.F])


def test_a_cross_that_is_its_stride_pools_the_whole_cell_as_in_minkowski_engine(device):
    x = ME.SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0], [0, 2, 2]]), device=device)
    kernel = ME.KernelGenerator(3, 3, region_type=1, dimension=2)
    assert ME.MinkowskiSumPooling(kernel_generator=kernel)(x).F.tolist() == [[2]]


def test_a_kernel_map_numbers_the_taps_of_a_cross(device):
    x = ME.SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0], [0, 0, 1]]), device=device)
    pairs = x.coordinate_manager.kernel_map(1, 1, region_type=ME.RegionType.HYPER_CROSS)
    expected = {0: [[0, 1], [0, 1]], 3: [[1], [0]], 4: [[0], [1]]}
    assert {tap: rows.tolist() for tap, rows in pairs.items()} == expected


def test_no_rows_and_offsets_beyond_int32_read_nothing(device):
    x = ME.SparseTensor(torch.ones(1, 1), torch.tensor([[0, 0, 0]]), 4, device=device)
    far = ME.MinkowskiSumPooling(kernel_generator=generator([(2**30, 0)]))
    assert far(x).F.tolist() == [[0]]
    nothing = ME.MinkowskiPruning()(x, torch.tensor([False]))
    grow = ME.MinkowskiGenerativeConvolutionTranspose(1, 2, kernel_generator=generator(CROSS, 2))
    assert grow.to(device)(nothing).shape == (0, 2)


def test_layers_share_a_table_that_goes_with_its_cells(device):
    gc.collect()
    x, before = cloud(device).detach(), len(_regions._tables)
    for _ in range(2):
        ME.MinkowskiSumPooling(kernel_generator=generator(CROSS))(x)
    assert [len(tables) for tables in _regions._tables[x._key().cells].values()] == [1]
    del x
    assert len(_regions._tables) == before


def test_an_optimized_model_leaves_a_cross_to_pytorch(device):
    layers = [ME.MinkowskiConvolution(2, 2, kernel_generator=generator(CROSS)), ME.MinkowskiReLU()]
    model, x = torch.nn.Sequential(*layers).to(device), cloud(device).detach().float()
    optimized = optimize_for_inference(model, x)
    assert "the region HYPER_CROSS" in network_report(optimized)[""]
    assert torch.equal(optimized(x).F, model(x).F)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel_size": [3, 2], "region_type": 1}, "odd sizes"),
        ({"region_type": 2}, r"a \[taps, 2\] tensor"),
        ({"region_type": 2, "region_offsets": torch.ones(1, 3).int()}, r"the shape \[1, 3\]"),
        ({"region_type": 2, "region_offsets": torch.full([1, 2], 0.5)}, "float32"),
        ({"kernel_size": 3, "region_offsets": torch.ones(1, 2).int()}, "give CUSTOM"),
        ({"kernel_size": 3, "axis_types": [0, 1]}, "mixed kernel"),
    ],
)
def test_a_bad_region_is_named(options, message):
    with pytest.raises(spvox.InvalidArgument, match=message):
        ME.KernelGenerator(dimension=2, **options)
