"""Turns a checkpoint's sparse backbone, or all of VoxelNeXt, into safetensors.

It knows those of OpenPCDet, mmdetection3d, CenterPoint, SE-SSD and Pointcept.
It needs torch, numpy and safetensors, but neither spconv nor the project that saved the file.
"""

import argparse
import os
import pickle
import shutil
import stat
import sys
import tempfile
import types
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save

FIRST_WEIGHTS = ("middle_conv.0.weight", "conv_input.0.weight")
# Where each layout has the kernel of a weight. spconv 2.1 uses both places.
KERNEL_STARTS = {
    "spconv1": [0],
    "spconv2.0": [0],
    "spconv2.1": [0, 1],
    "spconv2": [1],
    "plain": [1],
}


class Ignored:
    """Stands in for schedulers, NumPy scalars and whatever else is saved beside the weights."""

    def __init__(self, *_: object, **__: object) -> None: ...
    def __call__(self, *_: object) -> None: ...
    def __setstate__(self, _: object) -> None: ...
    def __setitem__(self, *_: object) -> None: ...
    def append(self, _: object) -> None: ...


class TensorUnpickler(pickle.Unpickler):
    """Builds only tensors and dicts, so the file runs no code and needs none installed."""

    def find_class(self, module: str, name: str) -> Any:  # noqa: ANN401
        needed = (module, name) in (
            ("collections", "OrderedDict"),
            ("torch._utils", "_rebuild_tensor_v2"),
            ("torch._utils", "_rebuild_parameter"),
        )
        return super().find_class(module, name) if needed else Ignored


def read_weights(path: Path, entry: str | None) -> dict[str, torch.Tensor]:
    reader = types.SimpleNamespace(
        __name__="tensors", Unpickler=TensorUnpickler, load=lambda f, **_: TensorUnpickler(f).load()
    )
    # torch.load would hand TorchScript to its own loader, not to this one.
    if zipfile.is_zipfile(path) and any(
        name.endswith("constants.pkl") for name in zipfile.ZipFile(path).namelist()
    ):
        raise ValueError(f"{path} is a TorchScript archive; save model.state_dict()")
    try:
        saved = torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False)
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"{path} cannot be read as a PyTorch checkpoint: {error}") from error
    if not isinstance(saved, dict):
        raise ValueError(f"{path} holds no state dict; save model.state_dict()")
    weights = saved.get(entry) if entry else saved.get("model_state") or saved.get("state_dict")
    items = (weights if isinstance(weights, dict) else {} if entry else saved).items()
    if tensors := {key: value for key, value in items if isinstance(value, torch.Tensor)}:
        return tensors
    raise ValueError(f"found no weights in {path}; choose among {list(saved)[:8]} with --entry")


def find_prefix(weights: dict[str, torch.Tensor]) -> str:
    found = [
        key.removesuffix(first)
        for key in weights
        for first in FIRST_WEIGHTS
        if f".{key}".endswith(f".{first}")
    ]
    if len(found) != 1:
        raise ValueError(
            f"found {len(found)} known backbones {found}; give a --prefix, or '' for all keys"
        )
    if f"{found[0]}shared_conv.0.weight" in weights:  # VoxelNeXt, whose head is sparse too
        return found[0].removesuffix("backbone_3d.")
    return found[0]


def check_layout(weights: dict[str, torch.Tensor], layout: str) -> None:
    """Shapes cannot prove a layout, but the cubic first kernel can rule one out."""
    for key in set(FIRST_WEIGHTS) & weights.keys():
        shape = list(weights[key].shape)
        if all(len(set(shape[start : start + 3])) != 1 for start in KERNEL_STARTS[layout]):
            raise ValueError(f"{key} has the shape {shape}, which is not {layout}; check --layout")


def replace(path: Path, contents: bytes) -> None:
    """In one step, so that a failure leaves an earlier file whole."""
    target = path.resolve()
    if target.exists() and not (target.is_file() and target.stat().st_mode & stat.S_IWUSR):
        raise ValueError(f"{path} is read-only, or no file; name another output")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "weights")
        with draft.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def convert(
    source: Path, target: Path, layout: str | None, prefix: str | None, entry: str | None
) -> str:
    if target.exists() and target.samefile(source):
        raise ValueError(f"{target} is the checkpoint itself; name another output")
    weights = read_weights(source, entry)
    prefix = find_prefix(weights) if prefix is None else prefix and prefix.rstrip(".") + "."
    own = {
        key.removeprefix(prefix): value.detach().clone(memory_format=torch.contiguous_format)
        for key, value in weights.items()
        if key.startswith(prefix)
    }
    if not own:
        raise ValueError(f"no key starts with '{prefix}'; the first are {list(weights)[:3]}")
    done = f"{target}: the {len(own)} tensors under '{prefix}'"
    if layout is None:
        replace(target, save(own))
        return f"{done}; loading takes the layout from their shapes, or asks for it"
    check_layout(own, layout)
    metadata = {"format": "spvox-weights", "format_version": "2", "weight_layout": layout}
    replace(target, save(own, metadata))
    return f"{done}, in the layout {layout}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .pth file")
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    parser.add_argument(
        "--layout",
        choices=list(KERNEL_STARTS),
        help="the spconv that trained it, where spconv2 is 2.2 and later; or plain",
    )
    parser.add_argument("--prefix", help="the keys to keep; by default those of the backbone")
    parser.add_argument("--entry", help="where the weights are; default model_state or state_dict")
    options = parser.parse_args()
    try:
        print(
            convert(
                options.checkpoint, options.output, options.layout, options.prefix, options.entry
            )
        )
    except (OSError, SafetensorError, ValueError) as error:
        sys.exit(f"convert_checkpoint: {error}")


if __name__ == "__main__":
    main()
