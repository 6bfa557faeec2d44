"""Trains SpUNet to tell floor, wall and pole apart, on a GPU or the CPU for each process.

    torchrun --standalone --nproc-per-node 2 train.py --output run
    backbone run/scene.npy --model spunet --weights run/weights.safetensors --layout spconv2

The second command is the C++ example, which gives the scores in run/scores.safetensors.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import Tensor, nn

import spvox.pytorch as spconv
from sp_unet import SpUNet
from spvox.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id

CLASSES = ("floor", "wall", "pole")
VOXEL = 0.05


def scene(seed: int, count: int = 3000) -> tuple[Tensor, Tensor]:
    """Points of x, y, z and a reflectance that tells nothing, and their classes."""
    random = torch.Generator().manual_seed(seed)
    points = torch.rand(count, 4, generator=random) * torch.tensor([2, 2, 1, 1])
    labels = torch.randint(len(CLASSES), [count], generator=random)
    wall, *pole = (2 * torch.rand(3, generator=random)).tolist()
    points[labels == 0, 2] *= 0.02
    points[labels == 1, seed % 2] = wall
    points[labels == 2, :2] = points[labels == 2, :2] * 0.05 + torch.tensor(pole)
    return points, labels


def voxelize(points: Tensor) -> tuple[spconv.SparseConvTensor, Tensor]:
    """The means of the voxels on the C++ example's grid, and the row of each point."""
    low, high = points[:, :3].aminmax(dim=0)
    low = torch.minimum(low, (low / VOXEL).floor() * VOXEL)
    bounds = low.tolist() + (high + 2 * VOXEL).tolist()
    voxelizer = PointToVoxel([VOXEL] * 3, bounds, 4, len(points), 64, points.device)
    voxels, zyx, counts, rows = voxelizer.generate_voxel_with_id(points)
    indices = nn.functional.pad(zyx.flip(1), (1, 0))
    shape = [extent + 96 for extent in voxelizer.grid_size[::-1]]  # so that no stage drops a cell
    return spconv.SparseConvTensor(voxels.sum(1) / counts[:, None], indices, shape, 1), rows


def train(model: nn.Module, device: torch.device, steps: int) -> None:
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for step in range(1, steps + 1):
        points, labels = scene(step * dist.get_world_size() + dist.get_rank())
        x, rows = voxelize(points.to(device))
        scores = gather_features_by_pc_voxel_id(parallel(x), rows)
        loss = nn.functional.cross_entropy(scores, labels.to(device))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if dist.get_rank() == 0:
            print(f"step {step} of {steps}, loss: {loss.item():.4f}", flush=True)


@torch.no_grad()
def test_and_save(model: nn.Module, device: torch.device, folder: Path) -> None:
    points, labels = scene(0)
    x, rows = voxelize(points.to(device))
    scores = model.eval()(x)
    right = gather_features_by_pc_voxel_id(scores, rows).argmax(1).cpu() == labels
    print(f"accuracy on a scene that it has not seen: {right.float().mean():.1%}")
    with tempfile.TemporaryDirectory(dir=folder) as drafts:  # a failure leaves earlier files whole
        save_file(model.state_dict(), Path(drafts, "weights.safetensors"))
        save_file({"indices": x.indices, "features": scores}, Path(drafts, "scores.safetensors"))
        np.save(Path(drafts, "scene.npy"), points.numpy())
        for draft in list(Path(drafts).iterdir()):
            draft.replace(folder / draft.name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun")
    options.output.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model: nn.Module = SpUNet(4, len(CLASSES))
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        # SyncBatchNorm trains only on GPUs.
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)  # type: ignore[no-untyped-call]
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    train(model.to(device), device, options.steps)
    if dist.get_rank() == 0:
        test_and_save(model, device, options.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
