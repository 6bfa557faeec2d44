"""Two processes over gloo, on this machine."""

import copy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn

import spvox.pytorch as spconv
from support import UNet, close, in_cell_order, random_tensor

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
    synced[1].register_forward_hook(lambda norm, _, y: seen.append((type(norm), len(y))))
    for rows in (20, 0):
        x = random_tensor([6, 6, 6], rows, 3)
        close(synced(x).features, model(x).features)
    assert seen == [(nn.SyncBatchNorm, 20), (nn.SyncBatchNorm, 0)]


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
