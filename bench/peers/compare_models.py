"""Runs VoxelResBackBone8x and SpUNet in spconv and in the backbone example, and compares them."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import models
import voxels

TOLERANCES = {"f32": 2e-5, "tf32": 1e-2, "f16": 1e-2, "bf16": 8e-2}


def compare(name: str, scan: Path, options: argparse.Namespace, folder: Path) -> bool:
    torch.manual_seed(0)
    points = voxels.read_scan(scan)
    if name == "spunet":
        model: nn.Module = models.SpUNet(points.shape[1], 19)
        grid = voxels.fitted_grid(points)
    else:
        model = models.voxel_res_backbone8x(points.shape[1])
        grid = voxels.NUSCENES
    x = voxels.voxelize(points, grid)
    models.calibrate(model, x)
    y = model(x)
    order = torch.from_numpy(np.lexsort(y.indices.numpy().T[::-1]))
    indices, features = y.indices[order], y.features[order].double()

    weights, output = folder / "weights.safetensors", folder / "output.safetensors"
    save_file(
        {f"module.backbone.{key}": value for key, value in model.state_dict().items()}, weights
    )
    agreed = True
    for dtype in options.dtype:
        command = [options.backbone, scan, "--model", name, "--weights", weights]
        command += ["--layout", "spconv2", "--device", options.device, "--dtype", dtype]
        command += ["--fields", ",".join(voxels.FIELDS[: points.shape[1]])]
        subprocess.run([*command, "--output", output], check=True, stdout=subprocess.DEVNULL)
        ours = load_file(output)
        if not torch.equal(ours["indices"], indices):
            print(f"{name} {dtype}: the coordinates differ")
            return False
        error = float((ours["features"] - features).norm() / features.norm())
        print(f"{name} {dtype}: {len(indices)} equal coordinates, relative L2 error {error:.1e}")
        agreed &= error <= TOLERANCES[dtype]
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone", type=Path, help="the built backbone example")
    parser.add_argument("--voxelres8x", type=Path, metavar="SCAN", help="a nuScenes .pcd.bin")
    parser.add_argument(
        "--spunet", type=Path, metavar="SCAN", help="a scan of under 2^31 cells of 5 cm"
    )
    parser.add_argument("--device", default="cpu", help="spvox's; spconv runs on the CPU")
    parser.add_argument("--dtype", nargs="+", default=["f32"], choices=TOLERANCES)
    options = parser.parse_args()
    scans = {name: scan for name in ("voxelres8x", "spunet") if (scan := getattr(options, name))}
    if not scans:
        parser.error("give a scan to --voxelres8x, --spunet or both")

    torch.set_num_threads(1)  # with more, spconv's CPU build gives wrong results
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        results = [compare(name, scan, options, Path(folder)) for name, scan in scans.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
