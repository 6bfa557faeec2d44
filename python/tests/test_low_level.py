"""The pairs under a key, the operators on them, hash tables, tracing and counting."""

import numpy as np
import pytest
import spconv.pytorch as theirs
import torch
from torch import fx, nn
from torch.utils.flop_counter import FlopCounterMode

import spvox
import spvox.flex_gemm as flex_gemm
import spvox.minkowski as ME
import spvox.pytorch as spconv
from spvox.pytorch import functional, ops
from spvox.pytorch.hash import HashTable
from support import UNet, close, fresh, line, random_tensor, same_bits, step

KINDS = {
    "submanifold": lambda library: library.SubMConv3d(3, 2, 3, dilation=[1, 1, 2], indice_key="a"),
    "strided": lambda library: library.SparseConv3d(3, 2, [2, 3, 3], 2, 1, indice_key="a"),
    "transposed": lambda library: library.SparseConvTranspose3d(3, 2, 2, 2, indice_key="a"),
}


def as_cells(data, taps, inputs, outputs):
    cells = data.indices.cpu()[inputs.cpu()], data.out_indices.cpu()[outputs.cpu()]
    return sorted(torch.cat([taps.cpu()[:, None], *cells], 1).tolist())


@pytest.mark.parametrize("kind", KINDS)
def test_the_pairs_under_a_key_are_spconvs(device, kind):
    x = random_tensor([5, 5, 6], 60, 3, dtype=torch.float32)
    expected = KINDS[kind](theirs)(fresh(x, theirs)).indice_dict["a"]
    moved = spconv.SparseConvTensor(x.features.to(device), x.indices.to(device), [5, 5, 6], 2)
    data = KINDS[kind](spconv).to(device)(moved).indice_dict["a"]
    assert not {"_listed", "pair_fwd", "pair_bwd"} & set(vars(data))

    def listed(data):
        taps, places = (data.indice_pairs[0] >= 0).nonzero(as_tuple=True)
        return as_cells(data, taps, *data.indice_pairs[:, taps, places].long())

    wanted = listed(expected)
    if kind == "submanifold":  # spconv leaves the middle tap to its kernels
        own = torch.arange(60)
        wanted = [pair for pair in wanted if pair[0] != 13]
        wanted = sorted(wanted + as_cells(expected, torch.full([60], 13), own, own))
    assert listed(data) == wanted
    assert data.indice_pair_num.tolist() == np.bincount([pair[0] for pair in wanted]).tolist()
    taps, rows = (data.pair_fwd >= 0).nonzero(as_tuple=True)
    assert as_cells(data, taps, data.pair_fwd[taps, rows].long(), rows) == wanted
    taps, rows = (data.pair_bwd >= 0).nonzero(as_tuple=True)
    assert as_cells(data, taps, rows, data.pair_bwd[taps, rows].long()) == wanted


@pytest.mark.parametrize("repeats", [0, 25])
@pytest.mark.parametrize("kind", KINDS)
def test_indice_conv_gives_what_the_layer_does(device, kind, repeats):
    layer = KINDS[kind](spconv).double().to(device)
    x = random_tensor([4, 4, 5], 40, 3, device, repeats=repeats)
    y = layer(x)
    data, rows = y.indice_dict["a"], len(y.indices)
    listed = data.indice_pairs, data.indice_pair_num, rows

    def by_pairs(x):
        run = functional.indice_subm_conv if layer.subm else functional.indice_conv
        return y.replace_feature(run(x.features, layer.weight, *listed, None, None, layer.bias))

    def by_table(x):
        rest = [[]] * 4 + [rows, [], True, layer.subm, None, None, layer.bias]
        tables = data.pair_fwd, data.pair_bwd
        return y.replace_feature(functional.implicit_gemm(x.features, layer.weight, *tables, *rest))

    expected = step(layer, fresh(x))
    for run in [by_pairs] if repeats else [by_pairs, by_table]:
        for pair in zip(step(layer, fresh(x), run), expected, strict=True):
            close(*pair)


@pytest.mark.parametrize(("subm", "inverse"), [(True, False), (False, False), (False, True)])
def test_the_operators_take_spconvs_own_pairs(device, subm, inverse):
    x = random_tensor([5, 5, 5], 50, 3, dtype=torch.float32)
    window = [3] * 3, [1 if subm else 2] * 3, [1] * 3, [1] * 3, [0] * 3, subm
    outputs, *pairs = theirs.ops.get_indice_pairs(
        x.indices, 2, [5] * 3, theirs.ConvAlgo.Native, *window
    )
    inputs, rows = (len(outputs), 50) if inverse else (50, len(outputs))
    features, filters = torch.rand(inputs, 3), torch.randn(2, 3, 3, 3, 3)

    def results(library, where):
        x, w, *listed = (t.to(where) for t in (features, filters, *pairs))
        y = library.indice_conv(x, w, *listed, rows, inverse, subm)
        return y, *([] if subm or inverse else [library.indice_maxpool(x, *listed, rows)])

    for pair in zip(results(ops, device), results(theirs.ops, "cpu"), strict=True):
        close(*pair, 1e-5)


def test_pooling_and_gradients_on_tables(device):
    x = random_tensor([5, 5, 5], 50, 3, device)
    window = [3] * 3, [2] * 3, [1] * 3, [1] * 3, [0] * 3
    outputs, _, *tables = ops.get_indice_pairs_implicit_gemm(x.indices, 2, [5] * 3, None, *window)[
        :4
    ]
    for function, layer in (
        (functional.indice_maxpool_implicit_gemm, spconv.SparseMaxPool3d),
        (functional.indice_avgpool_implicit_gemm, spconv.SparseAvgPool3d),
    ):
        close(function(x.features, *tables, len(outputs)), layer(3, 2, 1)(x).features)

    conv = spconv.SparseConv3d(3, 2, 3, 2, 1, bias=False).double().to(device)
    y = conv(x).features
    expected = torch.autograd.grad(y, [x.features, conv.weight], y)
    found = ops.implicit_gemm_backward(x.features, conv.weight, y, *tables, [], [], [], [])
    for pair in zip(found, expected, strict=True):
        close(*pair)

    y = spconv.SparseMaxPool3d(3, 2, 1, algo=spconv.ConvAlgo.Native)(x).features
    pairs = ops.get_indice_pairs(x.indices, 2, [5] * 3, None, *window)[1:]
    close(
        ops.indice_maxpool_backward(x.features, y, y, *pairs),
        torch.autograd.grad(y, x.features, y)[0],
    )


def test_pairs_that_do_not_fit_are_an_error():
    x = line([1, 2, 3], [1, 2, 3], "cpu")
    pairs = ops.get_indice_pairs(x.indices, 1, [8] * 3, None, *[[n] * 3 for n in (3, 2, 1, 1, 0)])[
        1:
    ]
    with pytest.raises(spvox.InvalidArgument, match="reach input row 2"):
        ops.indice_conv(x.features[:2], torch.ones(1, 3, 3, 3, 1), *pairs, 9)
    with pytest.raises(spvox.InvalidArgument, match=r"27 taps but the filters have the kernel \[2"):
        ops.indice_conv(x.features, torch.ones(1, 2, 2, 2, 1), *pairs, 9)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_hash_table_acts_as_a_dict(device, dtype):
    table, known = HashTable(device, dtype, torch.int32, max_size=4), {}
    scale = torch.iinfo(dtype).max // 20
    for turn in range(9):
        keys, values = (
            torch.randint(-20, 21, [12], dtype=dtype) * scale,
            torch.randint(99, [12]).int(),
        )
        found, absent = table.query(keys.to(device))
        assert found.tolist() == [known.get(key, 0) for key in keys.tolist()]
        assert absent.tolist() == [key not in known for key in keys.tolist()]
        given = dict(zip(keys.tolist(), values.tolist(), strict=True))
        if turn % 3 == 0:
            table.insert(keys.to(device), values.to(device))
            known |= given
        elif turn % 3 == 1:
            table.insert(keys.to(device))
            known = dict.fromkeys(given, 0) | known
        else:
            assert (
                table.insert_exist_keys(keys.to(device), values.to(device)).tolist()
                == absent.tolist()
            )
            known = {key: given.get(key, value) for key, value in known.items()}
    assert table.assign_arange_().item() == len(known)
    items = [part.tolist() for part in table.items()]
    assert items == [sorted(known), list(range(len(known))), [len(known)]]
    with pytest.raises(spvox.InvalidArgument, match="the keys must be"):
        table.query(torch.ones(2).to(device))


class Traced(nn.Module):
    """With each way in which models handle a sparse tensor."""

    def __init__(self):
        super().__init__()
        self.body = UNet()
        self.norm, self.join = spconv.SparseBatchNorm(5), spconv.JoinTable()
        self.tail = spconv.SparseSequential(
            spconv.SparseMaxPool3d(2), nn.Linear(10, 2), spconv.ToDense(), nn.Tanh()
        )

    def forward(self, features, indices, shape):
        x = spconv.SparseConvTensor(features, indices, shape, 2)
        y = self.body(x)
        before = y.features
        y.features = y.features.sin()
        y.features += before
        z = functional.sparse_add(self.norm(y), y)
        return self.tail(self.join([y, z])), y.dense(), x.dense()


def test_fx_traces_a_model_with_its_layers_as_nodes(device):
    model, x = Traced().double().to(device), random_tensor([6, 6, 6], 50, 3, device)
    traced = fx.symbolic_trace(model)
    called = [node.target for node in traced.graph.nodes if node.op == "call_module"]
    assert called == [
        name
        for name, module in model.named_modules()
        if not [*module.children()] and name != "join" and not name.startswith("tail")
    ] + ["join", *(f"tail.{i}" for i in range(4))]
    traced.graph.eliminate_dead_code()
    traced.recompile()
    assert same_bits(traced(x.features, x.indices, [6] * 3), model(x.features, x.indices, [6] * 3))


def test_fx_keeps_an_assignment_to_the_input():
    class Model(UNet):
        def forward(self, x):
            x.features = x.features * 2
            return super().forward(x)

    model, x = Model().double(), random_tensor([6, 6, 6], 50, 3)
    assert torch.equal(fx.symbolic_trace(model)(fresh(x)).features, model(fresh(x)).features)


def test_the_flop_counter_counts_the_pairs_of_each_interface(device):
    """Three cells in a row have seven pairs."""
    x, weight = line([1, 2, 3], [1, 2, 3], device), torch.ones(5, 3, 3, 3, 1).to(device)
    signed = ME.SparseTensor(x.features, x.indices)
    for run, products in (
        (lambda: spconv.SubMConv3d(1, 5, 3).to(device)(x).features, 3),
        (lambda: ME.MinkowskiConvolution(1, 5, 3, dimension=3).to(device)(signed).F, 3),
        (
            lambda: flex_gemm.ops.spconv.sparse_submanifold_conv3d(
                x.features, x.indices, [1, 1, 8, 8, 8], weight
            )[0],
            2,
        ),
    ):
        with FlopCounterMode(display=False) as counter:
            y = run()
            assert counter.get_total_flops() == 2 * 7 * 5
            y.sum().backward()
        assert counter.get_total_flops() == products * 2 * 7 * 5
