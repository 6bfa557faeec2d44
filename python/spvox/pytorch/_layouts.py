"""Reads a saved weight in whichever of spconv's layouts it lies.

A layout names the axes: K is the outputs, C the inputs and RS the kernel. One shape can fit two of
them, as with equal channels. The other layers of the same load then decide, later ones too.
"""

import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from spvox.pytorch.conv import SparseConvolution

SPCONV1_VERSION = 2
"""What a state dict's metadata has for the layers of spconv 1's interface."""
_OUTPUT_AXIS = {"KRSC": 0, "RSKC": -2, "RSCK": -1}
_VARIABLE = "SPCONV_SAVED_WEIGHT_LAYOUT"


def weight_shape(layer: "SparseConvolution", layout: str) -> list[int]:
    shape = [*layer.kernel_size, layer.in_channels // layer.groups]
    shape.insert(_OUTPUT_AXIS[layout] % (len(shape) + 1), layer.out_channels)
    return shape


def _converted(layer: "SparseConvolution", saved: Tensor, layout: str | None) -> Tensor:
    """Without a layout, the layer keeps its weight."""
    if layout is None:
        return layer.weight.detach()
    if layout == layer._layout:
        return saved
    return saved.movedim(_OUTPUT_AXIS[layout], _OUTPUT_AXIS[layer._layout]).contiguous()


@dataclass
class _Undecided:
    """A weight that fits several layouts. It keeps nothing alive."""

    layer: "weakref.ref[SparseConvolution]"
    saved: "weakref.ref[Tensor]"
    fits: set[str]
    assigns: bool
    message: str
    layout: str | None = None


@dataclass
class _Load:
    errors: list[str]
    """PyTorch's list for this load, which it raises at the end."""
    shown: set[str] = field(default_factory=set)
    """The layouts of the weights that fit only one."""
    is_foreign: bool = False
    """Whether one of those was not its layer's own."""
    undecided: list[_Undecided] = field(default_factory=list)

    def choose(self, own: str, fits: set[str]) -> str | None:
        # spvox 1.1 saved KRSC from the layers that are now RSCK.
        if own in fits and not self.is_foreign and (own == "KRSC" or "KRSC" not in fits):
            return own
        found = fits & self.shown
        return found.pop() if len(found) == 1 else None

    def note(self, key: str, own: str, layout: str) -> None:
        if layout not in self.shown and {"RSKC", "RSCK"} <= self.shown | {layout}:
            self.errors.append(
                f"spvox: {key} fits only the layout {layout}, but an earlier weight has its inputs "
                "and outputs the other way round; check the channels of the model"
            )
        self.shown.add(layout)
        self.is_foreign |= layout != own
        for weight in self.undecided:
            self._reconsider(weight)

    def _reconsider(self, weight: _Undecided) -> None:
        layer, saved = weight.layer(), weight.saved()
        if layer is None or (layout := self.choose(layer._layout, weight.fits)) == weight.layout:
            return
        if layout is None or saved is None:
            if weight.layout is not None:
                self.errors.append(weight.message)
            weight.layout = None
            return
        if weight.layout is None:
            self.errors.remove(weight.message)
        weight.layout, values = layout, _converted(layer, saved, layout)
        if weight.assigns:
            layer.weight = nn.Parameter(values, layer.weight.requires_grad)
        else:
            with torch.no_grad():
                layer.weight.copy_(values)


_current = threading.local()


def adapted(
    layer: "SparseConvolution",
    prefix: str,
    saved: Tensor,
    metadata: dict[str, Any],
    errors: list[str],
) -> Tensor:
    """`saved` in the layer's layout. If it fits none, PyTorch reports its shape."""
    fits = {name for name in _OUTPUT_AXIS if weight_shape(layer, name) == list(saved.shape)}
    if not fits:
        return saved
    own_shape = weight_shape(layer, layer._layout)
    if layer.conv1x1:  # every version has its values in `[in, out]` order
        return saved if layer._layout in fits else saved.reshape(own_shape)
    if getattr(_current, "load", None) is None or _current.load.errors is not errors:
        _current.load = _Load(errors)
    load: _Load = _current.load

    named = "RSCK" if metadata.get("version") == SPCONV1_VERSION else os.environ.get(_VARIABLE)
    if len(fits) == 1:
        load.note(f"{prefix}weight", layer._layout, *fits)
        return _converted(layer, saved, *fits)
    if named in fits or layer.out_channels == 1:  # an axis of one value moves no other
        return _converted(layer, saved, named if named in fits else min(fits))

    message = (
        f"spvox: {prefix}weight has the shape {list(saved.shape)}, which fits the layouts "
        f"{' and '.join(sorted(fits))}, and no other weight tells which; set {_VARIABLE} to RSCK "
        "for spconv 1, RSKC for 2.0, or KRSC for later versions and spvox.pytorch"
    )
    assigns = bool(metadata.get("assign_to_params_buffers"))
    layout = load.choose(layer._layout, fits)
    load.undecided.append(
        _Undecided(weakref.ref(layer), weakref.ref(saved), fits, assigns, message, layout)
    )
    if layout is None:
        errors.append(message)
    return _converted(layer, saved, layout)
