"""Finds the first layer at which an spconv model departs from a dump of spvox's.

    with LayerComparison("dump.safetensors", model.backbone_3d) as comparison:
        comparison.compare_output(model(batch))
    print(comparison)

spvox fuses the norm, the residual and the ReLU into each convolution, so its outputs have no
counterpart among PyTorch's modules. What each convolution is given has, and that is compared.
"""

from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from safetensors import safe_open


class Sparse(Protocol):
    indices: torch.Tensor
    features: torch.Tensor


def in_cell_order(indices: torch.Tensor, features: torch.Tensor) -> list[torch.Tensor]:
    order = torch.from_numpy(np.lexsort(indices.cpu().numpy().T[::-1]))
    return [indices.cpu()[order].long(), features.detach().cpu()[order].double()]


class LayerComparison:
    """`tolerance` is the relative L2 distance that counts as equal; fp16 needs about 1e-2."""

    def __init__(self, dump: str | Path, model: torch.nn.Module, tolerance: float = 1e-4) -> None:
        self.dump = safe_open(dump, "pt")
        self.metadata = self.dump.metadata() or {}
        if self.metadata.get("format") != "spvox-layers":
            raise ValueError(f"{dump} is no dump of layers; make one with backbone --dump")
        self.layers = self.metadata["layers"].split(",")
        self.modules = dict(model.named_modules())
        if missing := [key for key in self.layers if key not in self.modules]:
            raise ValueError(f"the model has no module {missing[0]}; pass the backbone alone")
        self.tolerance = tolerance
        self.findings: dict[str, tuple[bool, str]] = {}

    def __enter__(self) -> "LayerComparison":
        self.hooks = [
            self.modules[key].register_forward_pre_hook(partial(self.see_input, key))
            for key in self.layers
        ]
        return self

    def __exit__(self, error: object, *_: object) -> None:
        for hook in self.hooks:
            hook.remove()
        if not error and not self.findings:
            raise RuntimeError("nothing was compared; run the model inside the `with` block")

    def see_input(self, key: str, _: torch.nn.Module, arguments: tuple[Sparse, ...]) -> None:
        self.compare(self.metadata[f"{key}.input"], arguments[0])

    def compare_output(self, output: Sparse | torch.Tensor) -> None:
        """The last layer feeds no other, so its output is compared only if given here."""
        self.compare(self.layers[-1], output)

    def compare(self, name: str, theirs: Sparse | torch.Tensor) -> None:
        values = self.dump.get_tensor(f"{name}.features").double()
        if isinstance(theirs, torch.Tensor):  # dense rows, which must be in the same order
            their_values, same_cells = theirs.detach().cpu().double(), True
        else:
            cells, values = in_cell_order(self.dump.get_tensor(f"{name}.indices"), values)
            their_cells, their_values = in_cell_order(theirs.indices, theirs.features)
            same_cells = torch.equal(cells, their_cells)
        if values.shape != their_values.shape or not same_cells:
            shapes = f"{list(values.shape)} in spvox, {list(their_values.shape)} here"
            self.findings[name] = False, f"other cells or channels: {shapes}"
        else:
            distance = float((values - their_values).norm() / their_values.norm().clamp(min=1e-30))
            self.findings[name] = distance <= self.tolerance, f"{distance:.1e}"

    @property
    def first_difference(self) -> str | None:
        """A layer's key, or `KEY.input` for an input that no layer made, such as the voxels."""
        names = (name for key in self.layers for name in (f"{key}.input", key))
        return next((n for n in names if n in self.findings and not self.findings[n][0]), None)

    def __str__(self) -> str:
        lines = [f"{name:<28}{finding}" for name, (_, finding) in self.findings.items()]
        verdict = self.first_difference or f"none in {len(lines)} tensors"
        if unseen := [key for key in self.layers if key not in self.findings]:
            verdict += f"; NOT compared, since they feed no dumped layer: {', '.join(unseen)}"
        return "\n".join([*lines, f"first difference: {verdict}"])
