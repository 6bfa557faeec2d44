"""TorchSparse's layers in both versions, against dense convolution and known answers."""

import copy
import itertools
import math
import pickle

import pytest
import torch
from torch import nn

from spvox import DeviceMismatch, InvalidArgument
from spvox.torchsparse import v1, v2
from support import close, dense_convolution, scattered

HASHMAP = {"kmap_mode": "hashmap"}
GRID = [2, 7, 6, 8]
both = pytest.mark.parametrize("ts", [v1, v2], ids=["1.4", "2.1"])


def tensor(ts, cells, feats, device, stride=1, **options):
    """`cells` have the batch index first, and are in units of the stride."""
    coords = torch.as_tensor(cells, dtype=torch.int32).view(-1, 4)
    if ts is v1:
        coords = torch.cat([coords[:, 1:] * stride, coords[:, :1]], 1)
    feats = torch.as_tensor(feats, dtype=torch.float64)
    feats = feats[:, None] if feats.ndim == 1 else feats
    return ts.SparseTensor(feats.to(device).requires_grad_(), coords.to(device), stride, **options)


def cells_of(x):
    coords = x.C.cpu()
    if isinstance(x, v2.SparseTensor):
        return coords
    return torch.cat([coords[:, 3:], coords[:, :3] // torch.tensor(x.s)], 1).int()


def cloud(ts, device, rows=60, **options):
    cells = torch.unravel_index(torch.randperm(math.prod(GRID))[:rows], GRID)
    return tensor(ts, torch.stack(cells, 1), torch.randn(rows, 2), device, **options)


def line(ts, places, device, values=None, **options):
    values = [1.0] * len(places) if values is None else values
    return tensor(ts, [[0, x, 0, 0] for x in places], values, device, **options)


def along_x(ts, taps, device, stride=1, **options):
    layer = ts.nn.Conv3d(1, 1, (len(taps), 1, 1), (stride, 1, 1), **options).double()
    layer.kernel.data.view(-1).copy_(torch.tensor(taps))
    return layer.to(device)


def by_place(x):
    return dict(zip(cells_of(x)[:, 1].tolist(), x.F.flatten().tolist(), strict=True))


def dense_weight(layer):
    """An odd number of taps has x fastest, and an even one z."""
    size, kernel = layer.kernel_size, layer.kernel.cpu()
    taps = list(itertools.product(*map(range, size)))
    stored = sorted(taps, key=lambda tap: tap[::-1]) if len(taps) % 2 else taps
    kernel = kernel.view(len(taps), *kernel.shape[-2:])[[*map(stored.index, taps)]]
    return kernel.view(*size, *kernel.shape[1:]).movedim(-1, 0)


@pytest.mark.parametrize(
    ("ts", "size", "stride", "options", "below"),
    [
        (v1, (3, 1, 5), 1, {}, (1, 0, 2)),
        (v1, (4, 2, 3), 1, {}, (1, 0, 1)),
        (v1, (2, 2, 2), 2, {"dilation": 2}, (0, 0, 0)),
        (v1, (3, 3, 3), 2, {}, (1, 1, 1)),
        (v2, (3, 3, 3), 1, {"dilation": 2}, (1, 1, 1)),
        (v2, (4, 2, 3), 1, {}, (0, 0, 0)),
        (v2, (4, 2, 3), 1, {"config": HASHMAP}, (1, 0, 1)),
        (v2, (3, 3, 3), 2, {"padding": (0, 1, 2)}, (0, 1, 2)),
        (v2, (3, 3, 3), 2, {"config": HASHMAP}, (1, 1, 1)),
        (v2, (1, 1, 1), 2, {}, (0, 0, 0)),
    ],
)
def test_a_layer_and_its_transpose_are_dense_convolutions(ts, size, stride, options, below, device):
    x = cloud(ts, device, stride=2)
    down = ts.nn.Conv3d(2, 3, size, stride, bias=True, **options).double().to(device)
    unpadded = {name: value for name, value in options.items() if name != "padding"}
    up = ts.nn.Conv3d(3, 2, size, stride, transposed=True, **unpadded)
    y = down(x)
    z = up.double().to(device)(y)
    assert (y.s, z.s) == ((2 * stride,) * 3, x.s) and z.C is x.C

    fine, coarse = (cells_of(t).long().unbind(1) for t in (x, y))
    window, room = ([stride] * 3, below, [1] * 3), [2, 13, 13, 13]
    dense = scattered(x.F.cpu(), cells_of(x), room)
    middle = dense_convolution(dense, dense_weight(down), *window)[coarse] + down.bias.cpu()
    dense = scattered(middle, cells_of(y), room)
    back = dense_convolution(dense, dense_weight(up), *window, transposed=True)[fine]
    close(y.F, middle)
    close(z.F, back)
    leaves = [x.F, down.kernel, down.bias, up.kernel]
    for pair in zip(
        *(torch.autograd.grad(t.sin().sum(), leaves) for t in (z.F, back)), strict=True
    ):
        close(*pair)


def test_the_cells_of_a_strided_layer_in_1_4(device):
    x = line(v1, [-3, 0, 5], device, [1, 2, 4])
    assert by_place(along_x(v1, [1, 10], device, 2)(x)) == {-2: 10, 0: 2, 2: 40}
    # The window at -4 holds an input too, but lies below the least.
    assert by_place(along_x(v1, [1, 10, 100], device, 2)(x)) == {-1: 1, 0: 20, 2: 400, 3: 4}
    # Floor cells, with a centred window that misses the input at 5.
    assert by_place(along_x(v1, [1, 10, 100], device, 3)(x)) == {-1: 10, 0: 20, 1: 0}
    coarse = v1.nn.functional.spdownsample(x.C, (2, 1, 1), (3, 1, 1))
    assert coarse[:, 0].tolist() == [-2, 0, 4, 6]


def test_the_cells_of_a_strided_layer_in_2_1(device, monkeypatch):
    def run(places, taps, extent=None, **options):
        x = line(v2, places, device, spatial_range=extent and (1, extent, 1, 1))
        y = along_x(v2, taps, device, 2, **options)(x)
        return by_place(y), y.spatial_range

    # The grid ends at the largest input, so no whole window holds that.
    assert run([1, 4], [1, 10]) == ({0: 10}, None)
    assert run([1, 4], [1, 10], 6) == ({0: 10, 2: 1}, (1, 3, 1, 1))
    assert run([-3, 4], [1, 10], config=HASHMAP) == ({-2: 10, 2: 1}, None)
    assert run([1, 5], [1, 10, 100], padding=(1, 0, 0))[0] == {0: 100, 1: 1, 2: 100}
    # These cells follow the padding of 0, and the taps are centred all the same.
    assert run([1, 4], [1, 10, 100], 7, config=HASHMAP)[0] == {0: 100, 1: 1, 2: 10}
    floors = HASHMAP | {"downsample_mode": "minkowski"}
    assert run([1, 5], [1, 10, 100], config=floors)[0] == {0: 100, 2: 100}
    with pytest.raises(InvalidArgument, match=r"down to \[-3, 0, 0\].*set_allow_negative"):
        run([-3, 4], [1, 10])
    monkeypatch.setattr(v2.tensor, "_allows_negative", False)
    v2.tensor.set_allow_negative_coordinates(True)
    assert run([-3, 4], [1, 10, 100], padding=(1, 0, 0))[0] == {-1: 1, 2: 10}

    coords = line(v2, [1, 4], device).C
    coarse = v2.nn.functional.spdownsample(coords, (2, 1, 1), (3, 1, 1), 0, (1, 2, 1, 1))
    assert coarse[:, 1].tolist() == [1]


def test_a_strided_layer_on_a_range_is_the_dense_one(device):
    x = cloud(v2, device, 20, spatial_range=GRID)
    layer = v2.nn.Conv3d(2, 3, 3, (2, 1, 2), (0, 0, 1)).double().to(device)
    y, weight = layer(x), dense_weight(layer).movedim(-1, 1)
    dense = scattered(x.F.cpu(), x.C, GRID)
    close(x.dense(), dense)
    expected = nn.functional.conv3d(dense.movedim(-1, 1), weight, None, (2, 1, 2), (0, 1, 1))
    close(y.dense(), expected.movedim(1, -1))
    assert y.C.tolist() == expected[:, 0].nonzero().tolist()
    assert v2.cat([y, y]).spatial_range == (2, 3, 6, 4)


def test_the_global_config_serves_the_layers_that_have_none(device):
    settings = v2.nn.functional.conv_config
    config, x = settings.get_default_conv_config().copy(), line(v2, [1, 4], device)
    config.kmap_mode = "hashmap"
    settings.set_global_conv_config(config)
    try:
        assert list(by_place(along_x(v2, [1, 1], device, 2)(x))) == [0, 2]
        own = along_x(v2, [1, 1], device, 2, config=settings.get_default_conv_config())
        assert list(by_place(own(x))) == [0]
    finally:
        settings.clear_global_conv_config()
    with pytest.raises(InvalidArgument, match="kmap_mode is 'grid'"):
        along_x(v2, [1, 1], device, config={"kmap_mode": "grid"})(x)


def test_a_generative_layer_reads_as_a_plain_one_does_and_clamps_its_cells(device):
    x = line(v2, [0, 1, 4], device, [1, 2, 4], spatial_range=(1, 19, 1, 1))
    y = along_x(v2, [1, 10, 100], device, 2, transposed=True, generative=True)(x)
    assert by_place(y) == {0: 10, 1: 201, 2: 20, 3: 2, 7: 400, 8: 40}
    assert (y.s, y.spatial_range) == ((0, 1, 1), (1, 9, 1, 1))
    assert by_place(along_x(v2, [0, 1, 1], device)(y))[7] == 440
    assert torch.autograd.grad(y.F.sum(), x.F)[0].flatten().tolist() == [11, 111, 110]
    made = v2.nn.functional.spupsample_generative(x.C, (2, 1, 1), (3, 1, 1), 0, y.spatial_range)
    assert torch.equal(made, y.C)


@both
def test_the_first_row_of_a_cell_stands_for_all(ts, device):
    x = line(ts, [1, 0, 1], device, [1, 2, 4])
    same = along_x(ts, [1, 10, 100], device)(x)
    assert same.F.flatten().tolist() == [12, 120, 12]
    coarse = along_x(ts, [1, 10], device, 2)(x)
    assert by_place(coarse) == {0: 12}
    back = along_x(ts, [1, 2], device, 2, transposed=True)(coarse)
    assert back.F.flatten().tolist() == [24, 12, 24]
    assert torch.autograd.grad(back.F.sum(), x.F)[0].flatten().tolist() == [50, 5, 0]
    assert along_x(ts, [3], device)(x).F.flatten().tolist() == [3, 6, 12]


@both
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_pairs_follow_the_coordinates(ts, mode, device):
    layer, column = along_x(ts, [1, 10, 100], device), int(ts is v2)
    with mode():
        x = line(ts, [0, 1, 5], device)
        y = layer(x)
        assert by_place(y) == {0: 110, 1: 11, 5: 10}
        x.C[2, column] = 2
        assert by_place(layer(x)) == {0: 110, 1: 111, 2: 11}
        x.C = line(ts, [0, 4, 5], device).C
        assert by_place(layer(x)) == {0: 10, 4: 110, 5: 11}

        coarse = along_x(ts, [1, 1], device, 2)(x)
        coarse.F, coarse.C = coarse.F[1:], coarse.C[1:]
        back = along_x(ts, [1, 2], device, 2, transposed=True)(coarse)
        assert by_place(back) == {0: 0, 4: 2, 5: 4}


@both
def test_a_change_that_pytorch_does_not_count_is_seen_or_reported(ts, device):
    layer, x = along_x(ts, [1, 10, 100], device), line(ts, [0, 5], device)
    layer(x)
    x.C.data[1, int(ts is v2)] = 1
    if device.type != "cpu":
        with pytest.raises(InvalidArgument, match="was changed where PyTorch does not count it"):
            layer(x).F.cpu()
            layer(x)
    assert by_place(layer(x)) == {0: 110, 1: 11}


@both
def test_a_tensor_that_the_model_builds_goes_back_by_the_maps_that_it_gets(ts, device):
    x = line(ts, [0, 1, 5], device)
    coarse, up = along_x(ts, [1, 1], device, 2)(x), along_x(ts, [1, 2], device, 2, transposed=True)
    built = ts.SparseTensor(coarse.F, coarse.C.clone(), coarse.s)
    with pytest.raises(
        InvalidArgument, match=r"no such layer led to the tensor stride \(2, 1, 1\)"
    ):
        up(built)
    if ts is v1:
        built.cmaps, built.kmaps = coarse.cmaps, coarse.kmaps
        assert x.cmaps[coarse.s] is coarse.C
    else:
        built._caches = coarse._caches
        assert x._caches.cmaps[coarse.s][0] is coarse.C
    assert by_place(up(built)) == {0: 2, 1: 4, 5: 2}
    if device.type == "cpu":
        for twin in copy.deepcopy(built.detach()), pickle.loads(pickle.dumps(built)):
            assert by_place(up(twin)) == {0: 2, 1: 4, 5: 2}


def test_the_global_cache_serves_one_input_after_another(device):
    caches = v2.utils.tensor_cache
    down, up = (along_x(v2, [1, 1], device, 2, transposed=back) for back in (False, True))
    caches.set_tensor_cache_mode(caches.TensorCacheMode.GLOBAL_TENSOR_CACHE)
    try:
        for places in [0, 1], [3]:
            y = down(line(v2, places, device))
            assert list(by_place(up(v2.SparseTensor(y.F, y.C, y.s)))) == places
    finally:
        caches.set_tensor_cache_mode(caches.TensorCacheMode.SEPARATE_TENSOR_CACHE)
        caches.clear_global_tensor_cache()


def small_net(ts, device):
    layers = ts.nn.Conv3d(2, 4), ts.nn.BatchNorm(4), ts.nn.LeakyReLU(), ts.nn.Conv3d(4, 4, 3, 2)
    return nn.Sequential(
        *layers,
        ts.nn.GroupNorm(2, 4),
        ts.nn.Conv3d(4, 4, 3, 2, transposed=True),
        ts.nn.Conv3d(4, 1, 1),
    ).to(device)


@both
def test_no_rows_give_no_rows_and_gradients_of_zero(ts, device):
    net = small_net(ts, device).double().eval()
    y = net(cloud(ts, device, 0))
    assert y.F.shape == ts.nn.GlobalMaxPool()(y).shape == (0, 1)
    assert not any(g.any() for g in torch.autograd.grad(y.F.sum(), list(net.parameters())))


@both
def test_narrow_types(ts, device):
    net, x = small_net(ts, device).eval(), cloud(ts, device)
    x.F = x.F.float()
    exact = net(x).F
    with torch.autocast(device.type, torch.bfloat16):
        y = net(x)
    y.F.sum().backward()
    assert (y.F.dtype, net[0].kernel.grad.dtype) == (torch.bfloat16, torch.float32)
    close(y.F, exact, 0.05)
    close(net.half()(x).F, exact, 0.01)


@both
def test_what_works_on_samples(ts, device):
    cells = [[2, 0, 0, 0], [0, 1, 0, 0], [2, 2, 0, 0], [0, 3, 0, 0], [2, 4, 0, 0]]
    x = tensor(ts, cells, torch.randn(5, 4), device)
    feats, samples = x.F.cpu(), ([1, 3], [0, 2, 4])
    for layer, reduce in (ts.nn.GlobalAvgPool(), torch.mean), (ts.nn.GlobalMaxPool(), torch.amax):
        first, last = (reduce(feats[rows], 0) for rows in samples)
        close(layer(x), torch.stack([first, 0 * first, last]))
    norm = ts.nn.GroupNorm(2, 4).double()
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    expected = [nn.GroupNorm.forward(norm, feats[rows].T[None])[0].T for rows in samples]
    y = norm.to(device)(x).F.cpu()
    close(torch.cat([y[rows] for rows in samples]), torch.cat(expected))


def test_a_crop_reads_the_first_three_columns(device):
    cells = [[0, 0, 0, 0], [0, 1, 1, 5], [1, 1, 1, 1], [0, 1, 2, 0]]
    for ts, bounds, kept in (v1, ([1, 0, 0], [2, 2, 2]), [2]), (v2, ([0, 1, 0], [1, 2, 2]), [1]):
        assert ts.nn.SparseCrop(*bounds)(tensor(ts, cells, range(4), device)).F.tolist() == [kept]


def test_sums_and_concatenation(device):
    a, b = line(v2, [3, 1], device, [1, 2]), line(v2, [0, 3], device, [4, 8])
    assert list(by_place(v2.generative_add(a, b)).items()) == [(0, 4), (1, 2), (3, 9)]
    assert by_place(a + a) == {3: 2, 1: 4}
    assert v2.cat([a, a + a]).F.tolist() == [[1, 2], [2, 4]]


def test_the_views_from_above(device):
    x = cloud(v1, device, stride=2)
    dense = scattered(x.F.cpu(), cells_of(x), GRID)
    flat = v1.nn.ToBEVHeightCompression(2, GRID[1:], dim=1).to(device)(x)
    close(flat, dense.permute(0, 2, 4, 1, 3).flatten(1, 2))
    layer = v1.nn.ToDenseBEVConvolution(2, 3, GRID[1:], dim=2).double().to(device)
    close(layer(x), torch.einsum("bxyzi,zio->boxy", dense, layer.kernel.cpu()))
    with pytest.raises(InvalidArgument, match=r"outside the shape \[7, 6, 8\]"):
        v1.nn.ToBEVHeightCompression(2, GRID[1:], (4, 0, 0)).to(device)(x)


def test_the_keys_and_shapes_of_the_weights():
    def shapes(layer):
        return {key: list(value.shape) for key, value in layer.state_dict().items()}

    assert shapes(v1.nn.Conv3d(2, 3, bias=True)) == {"kernel": [27, 2, 3], "bias": [3]}
    assert shapes(v1.nn.Conv3d(2, 3, 1, 2)) == shapes(v2.nn.Conv3d(2, 3, 1)) == {"kernel": [2, 3]}
    assert shapes(v2.nn.Conv3d(2, 3, 1, 2)) == {"kernel": [1, 2, 3]}
    unet = shapes(v2.backbones.SparseResUNet42(width_multiplier=1 / 16))
    assert unet["decoders.0.fuse.0.shortcut.0.kernel"] == [24, 16]
    assert unet["encoders.3.2.main.3.kernel"] == [27, 16, 16]


def test_the_backbones_give_each_level():
    x = tensor(v2, [[0, 47, 47, 47], [0, 0, 0, 0]], torch.randn(2, 4), "cpu")
    levels = v2.backbones.SparseResUNet42(width_multiplier=1 / 32).double().eval()(x)
    assert [y.s[0] for y in levels] == [1, 2, 4, 8, 16, 8, 4, 2, 1]
    assert [y.F.shape[1] for y in levels] == [1, 1, 2, 4, 8, 8, 4, 3, 3]
    levels = v2.backbones.SparseResNet21D(width_multiplier=1 / 16).double().eval()(x)
    assert [y.s for y in levels[2:]] == [(4, 4, 4), (8, 8, 8), (8, 16, 8)]


@both
def test_bad_input_is_named(ts, device):
    layer, x = along_x(ts, [1, 1, 1], device), line(ts, [0, 1], device)
    for feats, coords, message in [
        (x.F, x.C[:, :3], r"coords must be \[rows, 4\].*sparse_collate"),
        (x.F, x.C.float(), "of int32 or int64, got torch.float32"),
        (x.F, x.C - 1, "batch indices must be 0 to"),
        (x.F, x.C.long() << 40, "must be finite and fit int32"),
        (x.F[:1], x.C, r"feats must be \[2, channels\]"),
        (x.F.repeat(1, 2), x.C, r"features must be \[rows, 1\]"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            layer(ts.SparseTensor(feats, coords))
    with pytest.raises(InvalidArgument, match="of the same version"):
        layer(line(v1 if ts is v2 else v2, [0], device))
    with pytest.raises(InvalidArgument, match=r"needs a weight of \[8, "):
        ts.nn.functional.conv3d(x, layer.kernel, 2)
    with pytest.raises(InvalidArgument, match="stride must be one integer or 3"):
        ts.nn.Conv3d(1, 1, 3, 0)
    with pytest.raises(InvalidArgument, match="do not fit the spatial_range"):
        line(v2, [2], device, spatial_range=(1, 2, 1, 1)).dense()
    if device.type != "cpu":
        with pytest.raises(DeviceMismatch):
            layer(ts.SparseTensor(x.F, x.C.cpu()))
