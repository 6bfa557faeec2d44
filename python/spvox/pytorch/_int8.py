"""Calibration for int8. Models run in floating point here, and in int8 from their files."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spvox._errors import InvalidArgument
from spvox.pytorch.conv import SparseConvolution
from spvox.pytorch.core import SparseConvTensor

_LEAST_RANGE, _MOST_RANGE, _MOST_PRODUCTS = 1e-30, 1e30, 1 << 16
_BINS = 0x7F80


class LayerCalibration(NamedTuple):
    key: str
    range: float | None
    """None for a layer that stays in floating point."""
    error: float
    """The relative L2 distance of its output in int8, on the input of floating point."""


def is_range(value: float) -> bool:
    return _LEAST_RANGE <= value <= _MOST_RANGE


def weight_ranges(weight: Tensor) -> Tensor:
    """One for each output of `[out_channels, ...]`."""
    return weight.flatten(1).abs().amax(1).clamp(min=_LEAST_RANGE)


def _rounded(values: Tensor, ranges: Tensor | float) -> Tensor:
    steps = (values.float() * (127 / ranges)).round().clamp(-128, 127)
    return (steps * (ranges / 127)).to(values.dtype)


def _error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::calibrate: {message}")


class _Record:
    """What the passes saw of one layer. Magnitudes are counted by their upper 16 bits."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.range: float | None = None
        self.counts = torch.zeros(_BINS, dtype=torch.int64)
        self.largest = self.squared_error = self.squared_output = 0.0

    def note(self, features: Tensor) -> None:
        magnitudes = features.float().abs().cpu()
        if not magnitudes.isfinite().all():
            raise _error(f"the input of '{self.key}' is not finite; leave that batch out")
        if len(magnitudes := magnitudes[magnitudes != 0]):
            self.counts += (magnitudes.view(torch.int32) >> 16).bincount(minlength=_BINS)
            self.largest = max(self.largest, float(magnitudes.max()))

    def choose_range(self, percentile: float) -> None:
        below = self.counts.cumsum(0).double()
        end = torch.searchsorted(below, below[-1] * (percentile / 100)).int() + 1
        found = min(float((end << 16).view(torch.float32)), self.largest)
        self.range = found if is_range(found) else None

    def compare(self, layer: SparseConvolution, x: SparseConvTensor) -> None:
        if self.range is None:
            return
        weight, saved = layer.weight, layer.weight.data
        exact = layer.forward(x).features.double()
        plain = saved.view(layer.in_channels, -1).T if layer.conv1x1 else saved.flatten(1)
        plain = _rounded(plain, weight_ranges(plain.float())[:, None])
        try:
            weight.data = (plain.T if layer.conv1x1 else plain).reshape(saved.shape)
            rounded = layer.forward(x.replace_feature(_rounded(x.features, self.range))).features
        finally:
            weight.data = saved
        self.squared_error += float((rounded - exact).square().sum())
        self.squared_output += float(exact.square().sum())

    def result(self) -> LayerCalibration:
        share = self.squared_error / self.squared_output if self.squared_output else 0
        return LayerCalibration(self.key, self.range, math.sqrt(share))


def calibrate(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    percentile: float = 100,
    first_and_last: bool = False,
    skip: Collection[str] = (),
) -> list[LayerCalibration]:
    """Runs `model(batch)` twice on each batch, in evaluation mode, and sets each convolution's
    `input_range`. State dicts and `export_onnx` carry those. Gives a line for each that ran.

    A range covers `percentile` of the values that are not zero. No range goes to a layer that is
    depthwise, saw only zeros, is named in `skip` or, unless asked for, ran first or last.
    """
    if not 0 < percentile <= 100:
        raise _error(f"percentile must be above 0 and at most 100, got {percentile}")
    layers = {m: key for key, m in model.named_modules() if isinstance(m, SparseConvolution)}
    if unknown := set(skip) - set(layers.values()):
        raise _error(f"skip names {sorted(unknown)}, which are no convolutions")
    batches, records = list(batches), dict[SparseConvolution, _Record]()

    def run(watch: Callable[[_Record, SparseConvolution, SparseConvTensor], None]) -> None:
        def hook(layer: SparseConvolution, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if layer not in records:
                records[layer] = _Record(layers[layer])
            watch(records[layer], layer, args[0] if args else kwargs["input"])

        with ExitStack() as stack, torch.no_grad():
            for module in model.modules():
                stack.callback(setattr, module, "training", module.training)
            for layer in layers:
                stack.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
            model.eval()
            for batch in batches:
                model(batch)

    run(lambda record, _, x: record.note(x.features))
    if not records:
        raise _error("no convolution ran; give it a batch or more")
    for position, (layer, record) in enumerate(records.items()):
        depthwise = layer.groups == layer.in_channels == layer.out_channels
        suits = not depthwise and layer.weight[0].numel() <= _MOST_PRODUCTS
        inner = 0 < position < len(records) - 1
        if suits and record.key not in skip and (first_and_last or inner):
            record.choose_range(percentile)
    run(_Record.compare)
    for layer in layers:
        layer.input_range = records[layer].range if layer in records else None
    return [record.result() for record in records.values()]
