"""Calibration for int8. Models run in floating point here, and in int8 from their files."""

import copy
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from spvox import _native
from spvox._backend.convolve import route
from spvox._backend.device import kernels_for
from spvox._backend.layers import Place, WeightedLayer
from spvox._errors import InvalidArgument
from spvox.torchsparse._tensor import SparseBase


class LayerCalibration(NamedTuple):
    key: str
    range: float | None
    """None for a layer that stays in floating point."""
    error: float
    """The relative L2 distance of its output in int8, on the input of floating point."""


def copy_of(batch: object) -> object:
    """With tensors of its own, for a model that may change its input."""

    def copied(leaf: object) -> object:
        if isinstance(leaf, SparseBase):
            leaf = copy.copy(leaf)
            leaf.feats, leaf.coords = leaf.feats.clone(), leaf.coords.clone()
        return leaf.clone() if isinstance(leaf, Tensor) else leaf

    return _pytree.tree_map(copied, batch)


def calibrate(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    percentile: float = 100,
    first_and_last: bool = False,
    skip: Collection[str] = (),
) -> list[LayerCalibration]:
    """Runs `model(batch)` twice on each batch, in evaluation mode, and sets the `input_range` of
    each convolution of any interface. State dicts and `export_onnx` carry those. Gives a line
    for each that ran.

    A range covers `percentile` of the values that are not zero. No range goes to a layer that is
    depthwise, saw only zeros, is named in `skip` or, unless asked for, ran first or last.
    """
    if not isinstance(batches, Iterable):
        raise InvalidArgument(
            f"spvox::calibrate: batches is one {type(batches).__name__}; put it in a list"
        )
    skip = [skip] if isinstance(skip, str) else skip
    calibration = _native.start_calibration(float(percentile), bool(first_and_last), list(skip))
    layers = {key: m for key, m in model.named_modules() if isinstance(m, WeightedLayer)}
    if unknown := set(skip) - set(layers):
        raise InvalidArgument(
            f"spvox::calibrate: skip names {sorted(unknown)}, which are no convolutions"
        )

    def watch(
        key: str, x: Tensor, weight: Tensor, bias: Tensor | None, place: Place | None, groups: int
    ) -> None:
        x, pairs = x.float(), None
        if place:
            (pairs, _), x, _ = route(x, *place)
        bias = None if bias is None else bias.float()
        calibration.watch(key, kernels_for(x), pairs, x, weight.float(), bias, groups)

    with ExitStack() as stack, torch.no_grad():
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        for key, layer in layers.items():
            layer._watch = partial(watch, key)
            stack.callback(delattr, layer, "_watch")
        model.eval()
        batches = list(batches)
        for first in True, False:
            for batch in batches:
                model(copy_of(batch))
            if first:
                calibration.choose_ranges()
    report = [LayerCalibration(*line) for line in calibration.report()]
    ranges = {line.key: line.range for line in report}
    for key, layer in layers.items():
        layer.input_range = ranges.get(key)
    return report
