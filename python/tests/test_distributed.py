"""Two processes over gloo, on this machine."""

import copy
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn
from torch.distributed.utils import _apply_to_tensors

import spvox.minkowski as ME
import spvox.pytorch as spconv
from support import UNet, close, in_cell_order, minkowski_net, random_tensor

EXAMPLE = Path(__file__).parents[2] / "examples/pytorch/train.py"


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def loss_of(model, x):
    return model(x).features.sin().sum()


def train_as(rank, store, on_gpus):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    device = torch.device("cuda", rank) if on_gpus else torch.device("cpu")
    alone = UNet().double().to(device)
    model = copy.deepcopy(alone)
    if on_gpus:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    parallel = nn.parallel.DistributedDataParallel(model)
    for sizes in ((50, 30), (40, 0), (0, 20)):
        batches = [random_tensor([6, 6, 6], rows, 3, device) for rows in sizes]
        model.zero_grad()
        loss_of(parallel, batches[rank]).backward()
        total = sum(loss_of(alone, x) for x in ([joined(*batches)] if on_gpus else batches))
        expected = torch.autograd.grad(total / 2, list(alone.parameters()))
        for parameter, gradient in zip(model.parameters(), expected, strict=True):
            close(parameter.grad, gradient, 1e-9)
    dist.destroy_process_group()


def joined(a, b):
    later = b.indices + torch.tensor([a.batch_size, 0, 0, 0], device=b.indices.device)
    rows = torch.cat([a.features, b.features]), torch.cat([a.indices, later])
    return spconv.SparseConvTensor(*rows, a.spatial_shape, a.batch_size + b.batch_size)


def test_gradients_are_the_mean_of_the_ranks_even_if_one_is_empty(tmp_path):
    torch.multiprocessing.spawn(train_as, (tmp_path / "store", False), nprocs=2)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="SyncBatchNorm trains only on real GPUs")
def test_sync_batch_norm_makes_one_batch_of_the_ranks(tmp_path):
    torch.multiprocessing.spawn(train_as, (tmp_path / "store", True), nprocs=2)


def test_a_converted_norm_sees_the_features_even_of_an_empty_batch():
    model = spconv.SparseSequential(spconv.SubMConv3d(3, 4, 3), spconv.SparseBatchNorm(4))
    model, seen = model.double().eval(), []
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    synced[1].register_forward_hook(lambda norm, _, y: seen.append(len(y.features)))
    for rows in (20, 0):
        x = random_tensor([6, 6, 6], rows, 3)
        close(synced(x).features, model(x).features)
        close(synced[1](model[0](x)).features, model(x).features)
    assert isinstance(synced[1], nn.SyncBatchNorm)
    assert seen == [20, 20, 0, 0]


def test_minkowski_norms_are_converted_either_way():
    model, x = minkowski_net().double().eval(), random_tensor([6, 6], 20, 2)
    x = ME.SparseTensor(x.features, x.indices)
    for owner in nn.SyncBatchNorm, ME.MinkowskiSyncBatchNorm:
        synced = owner.convert_sync_batchnorm(copy.deepcopy(model))
        assert isinstance(synced[1].bn, nn.SyncBatchNorm)
        close(synced(x).F, model(x).F)


def wrapped(model, how):
    if how == "fully_shard":
        from torch.distributed._composable.fsdp import fully_shard
        from torch.distributed.device_mesh import init_device_mesh

        mesh = init_device_mesh("cpu", (2,))
        for module in (*model, model):
            fully_shard(module, mesh=mesh)
        return model
    return nn.parallel.DistributedDataParallel(model, **{how: True})


def train_wrapped(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    features = torch.tensor([[1.0 + 2 * rank]])
    options = ["find_unused_parameters", "static_graph", "gradient_as_bucket_view"]
    for how in options + ["fully_shard"] * (torch.__version__ >= "2.8"):  # earlier, only on GPUs
        for make, kind, place in (
            (lambda: spconv.SubMConv1d(1, 1, 3, bias=False), spconv.SparseConvTensor, ([4], 1)),
            (lambda: ME.MinkowskiConvolution(1, 1, 3, dimension=1), ME.SparseTensor, ()),
        ):
            model = nn.Sequential(make(), make())
            for parameter in model.parameters():
                nn.init.ones_(parameter)
            parallel = wrapped(model, how)
            for _ in range(3):
                model.zero_grad()
                parallel(kind(features, torch.tensor([[0, 1]]), *place)).features.sum().backward()
                for parameter in model.parameters():
                    whole = getattr(parameter.grad, "full_tensor", parameter.grad.clone)()
                    assert whole.flatten().tolist() == [0, 2, 0], (how, kind)
    # FSDP's mesh keeps gloo's threads alive, and one can abort the interpreter as it exits.
    dist.barrier()
    os._exit(0)


def test_wrappers_find_the_features_of_a_sparse_result(tmp_path):
    torch.multiprocessing.spawn(train_wrapped, (tmp_path / "store",), nprocs=2)


def test_fsdps_way_to_convert_its_inputs_keeps_the_rest():
    x = random_tensor([6, 6], 20, 2, repeats=3)
    spconv.SubMConv2d(2, 2, 3).double()(x)
    coarse = minkowski_net().double()[0](ME.SparseTensor(x.features, x.indices))
    y, other = _apply_to_tensors(lambda t: t.float() if t.is_floating_point() else t, [x, coarse])
    assert (y.features.dtype, y._checked) == (torch.float32, x._checked)
    assert len(minkowski_net()[-1](other)) == 20


def test_the_example_saves_weights_that_give_the_same_scores_in_cpp(example, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, EXAMPLE, "--steps=2", "--output", tmp_path], check=True)
    weights = "--weights", "weights.safetensors", "--layout", "spconv2"
    example("backbone", "scene.npy", "--model", "spunet", *weights, "--output", "cpp.safetensors")
    (cells, scores), (expected_cells, expected) = (
        in_cell_order(SimpleNamespace(**load_file(tmp_path / f"{name}.safetensors")))
        for name in ("cpp", "scores")
    )
    assert torch.equal(cells, expected_cells)
    close(scores - scores.mean(0), expected - expected.mean(0), 1e-4)  # less the last bias
