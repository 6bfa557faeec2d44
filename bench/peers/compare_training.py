"""Trains SpMiddleFHD and its teacher for a few steps in PyTorch with spconv and in spvox.

In float64 the two must agree closely. In float32 a ReLU whose input is nearly zero can fall either
way, and later steps amplify that. So there spvox must stay about as near to the float64 run as
PyTorch does.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from spconv.pytorch import SparseConvTensor
from torch import nn

import models
import voxels

STEPS = 4
Tensors = dict[str, torch.Tensor]


def sorted_features(y: SparseConvTensor) -> torch.Tensor:
    return y.features[torch.from_numpy(np.lexsort(y.indices.numpy().T[::-1]))]


def train(
    both: nn.ModuleDict, name: str, points: torch.Tensor, dtype: torch.dtype
) -> tuple[Tensors, torch.Tensor]:
    """Returns the batches and the losses. train_steps.cpp has the same steps."""
    student, teacher = both["student"], both["teacher"]
    optimizer = (
        torch.optim.AdamW(student.parameters())
        if name == "AdamW"
        else torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    )
    batches: Tensors = {}
    losses = []
    for step in range(STEPS):
        x = voxels.voxelize(points[torch.rand(len(points)) < 0.8], voxels.KITTI)
        x = x.replace_feature(x.features.to(dtype))
        with torch.no_grad():
            taught = sorted_features(teacher(x))
        y = sorted_features(student(x))
        labels = torch.randint(4, (len(y),))
        loss = nn.functional.cross_entropy(y, labels) + nn.functional.mse_loss(y, taught)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 0.5)
        optimizer.step()
        kept = min(1 - 1 / (step + 1), 0.999)
        for taught_values, learnt in zip(teacher.parameters(), student.parameters(), strict=True):
            taught_values.data.mul_(kept).add_(learnt.data, alpha=1 - kept)
        batches |= {
            f"features.{step}": x.features,
            f"indices.{step}": x.indices,
            f"labels.{step}": labels,
        }
        losses.append(loss.item())
    return batches, torch.tensor(losses, dtype=torch.float64)


def state_of(both: nn.ModuleDict) -> Tensors:
    return {f"model.{key}": value.clone() for key, value in both.state_dict().items()}


def run_both(name: str, dtype: torch.dtype, options: argparse.Namespace) -> tuple[Tensors, Tensors]:
    """PyTorch's and spvox's losses, and their changes to the parameters and running statistics."""
    torch.manual_seed(0)
    student = models.sp_middle_fhd().to(dtype)
    both = nn.ModuleDict({"student": student, "teacher": copy.deepcopy(student)})
    before = state_of(both)
    batches, losses = train(both, name, voxels.read_scan(options.scan), dtype)
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in"), Path(folder, "out")
        save_file(before | batches, given, {"optimizer": name})
        subprocess.run([options.train_steps, given, result], check=True)
        ours = load_file(result)

    def changes(after: Tensors) -> Tensors:
        return {key: (after[key] - value).double() for key, value in before.items()}

    return changes(state_of(both)) | {"losses": losses}, changes(ours) | {"losses": ours["losses"]}


def worst_error(actual: Tensors, expected: Tensors) -> float:
    errors = [(actual[key] - value).norm() / value.norm() for key, value in expected.items()]
    return float(torch.stack(errors).max())  # Python's max would lose a NaN


def compare(name: str, options: argparse.Namespace) -> bool:
    exact, ours = run_both(name, torch.float64, options)
    error = worst_error(ours, exact)
    print(f"{name}, float64: the losses and each tensor's change agree within {error:.1e}")
    their_drift, our_drift = (
        worst_error(run, exact) for run in run_both(name, torch.float32, options)
    )
    print(f"{name}, float32: spvox is {our_drift:.1e} from that run, and PyTorch {their_drift:.1e}")
    return error < 1e-9 and our_drift < 3 * their_drift


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_steps", type=Path, help="the built program of that name")
    parser.add_argument("scan", type=Path, help="a KITTI .bin")
    options = parser.parse_args()

    torch.set_num_threads(1)  # with more, spconv's CPU build gives wrong results
    results = [compare(name, options) for name in ("SGD", "AdamW")]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
