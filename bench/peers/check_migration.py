"""Checks convert_checkpoint.py and compare_layers.py, on files saved as each project saves them."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import models
import voxels

SCRIPTS = Path(__file__).parents[2] / "scripts"
sys.path.append(str(SCRIPTS))
from compare_layers import LayerComparison  # noqa: E402


class Intruder:
    """Unpickling this in the usual way would end the converter."""

    def __reduce__(self) -> tuple[object, ...]:
        return sys.exit, (3,)


def save_as(project: str, model: nn.Module, path: Path) -> str:
    """Returns the layout."""
    weights = model.state_dict()
    optimizer = torch.optim.AdamW(model.parameters(), np.float64(1e-3))
    if project == "SE-SSD":
        state = {
            f"backbone.{key}": value.permute(1, 2, 3, 4, 0) if value.dim() == 5 else value
            for key, value in weights.items()
        }
        saved = {"meta": {"epoch": 60, "other": Intruder()}, "state_dict": state}
        torch.save(saved, path, _use_new_zipfile_serialization=False)
        return "spconv1"
    if project == "OpenPCDet":
        state = {f"backbone_3d.{key}": value for key, value in weights.items()}
        state["global_step"] = torch.tensor([7])
        torch.save({"model_state": state, "optimizer_state": optimizer.state_dict()}, path)
    else:
        state = {f"module.backbone.{key}": value for key, value in weights.items()}
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
        best = np.float64(0.7)
        torch.save({"state_dict": state, "scheduler": scheduler, "best_metric_value": best}, path)
    return "spconv2"


def check(project: str, backbone: Path, scan: Path, folder: Path) -> None:
    points = voxels.read_scan(scan)[:, :4].contiguous()
    name, model, grid, faulty = {
        "SE-SSD": ("spmiddlefhd", models.sp_middle_fhd(), voxels.KITTI, "middle_conv.12"),
        "OpenPCDet": ("voxelres8x", models.voxel_res_backbone8x(4), voxels.NUSCENES, "conv3.0.0"),
        "Pointcept": ("spunet", models.SpUNet(4, 19), voxels.fitted_grid(points), "final"),
    }[project]
    x = voxels.voxelize(points, grid)
    models.calibrate(model, x)
    saved, weights, dump = folder / "saved.pth", folder / "weights", folder / "dump"
    layout = save_as(project, model, saved)

    convert: list[str | Path] = [sys.executable, SCRIPTS / "convert_checkpoint.py", saved, weights]
    wrong = "spconv2" if layout == "spconv1" else "spconv1"
    refusal = subprocess.run([*convert, "--layout", wrong], capture_output=True, text=True)
    assert refusal.returncode == 1 and "check --layout" in refusal.stderr, refusal
    subprocess.run([*convert, "--layout", layout], check=True)
    command: list[str | Path] = [backbone, scan, "--model", name, "--weights", weights]
    subprocess.run([*command, "--dump", dump], check=True, stdout=subprocess.DEVNULL)

    for expected in (None, faulty):
        with LayerComparison(dump, model) as comparison:
            comparison.compare_output(model(x))
        assert comparison.first_difference == expected, str(comparison)
        print(f"{project}: {str(comparison).splitlines()[-1]}")
        model.get_submodule(faulty).weight *= 1.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone", type=Path, help="the built backbone example")
    parser.add_argument("scan", type=Path, help="a KITTI scan of under 2^31 cells of 5 cm")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # with more, spconv's CPU build gives wrong results
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for project in ("SE-SSD", "OpenPCDet", "Pointcept"):
            check(project, options.backbone, options.scan, Path(folder))


if __name__ == "__main__":
    main()
