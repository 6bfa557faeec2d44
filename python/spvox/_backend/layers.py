"""What the layers of every interface share."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn

from spvox._backend import flops as flops
from spvox._backend.cells import Place as Place
from spvox._backend.convolve import convolve
from spvox._backend.device import require_same_device, sum_type
from spvox._errors import InvalidArgument


def expand_nd(ndim: int, val: SupportsIndex | Iterable[SupportsIndex]) -> list[int]:
    """One integer for each of `ndim` axes."""
    sizes = [*map(operator.index, val if isinstance(val, Iterable) else [val] * ndim)]
    if len(sizes) != ndim:
        raise InvalidArgument(f"spvox: a size needs one value or {ndim}, got {sizes}")
    return sizes


def checked_operands(
    layer: str, channels: int, features: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The features and the weight. Under autocast an fp32 weight stays so, until it is packed."""
    require_same_device(layer, features, weight=weight, bias=bias)
    if features.ndim != 2 or features.shape[1] != channels:
        raise InvalidArgument(
            f"spvox::{layer}: features must be [rows, {channels}], "
            f"got the shape {list(features.shape)}"
        )
    kind = features.device.type
    autocast = kind != "meta" and torch.is_autocast_enabled(kind)
    if autocast and features.is_floating_point() and features.dtype != torch.float64:
        features = features.to(torch.get_autocast_dtype(kind))
        weight = weight.to(features.dtype) if weight.element_size() == 2 else weight
    fits = weight.dtype in (features.dtype, sum_type(features.dtype))
    if not fits or not features.is_floating_point():
        raise InvalidArgument(
            f"spvox::{layer}: the features are {features.dtype} but the weight is {weight.dtype}; "
            "convert one with .to(dtype)"
        )
    return features, weight


def suits_linear(x: Tensor, weight: Tensor) -> bool:
    """Whether PyTorch can run a layer of one tap. It would round the gradient of an fp32 weight to
    the type of narrower features."""
    return weight.dtype == x.dtype or not (weight.requires_grad and torch.is_grad_enabled())


class WeightedLayer(nn.Module):
    """A convolution of any interface."""

    input_range: float | None = None
    """For int8, from `calibrate`. A state dict has it only if it is set."""
    _watch: Callable[[Tensor, Tensor, Tensor | None, Place | None, int], None] | None = None

    def _multiply(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        place: Place | None = None,
        groups: int = 1,
        rows: int = 0,
    ) -> Tensor:
        """`weight` is `[out, *kernel_size, in / groups]`, or with no `place` a matrix."""
        if self._watch is not None:
            self._watch(x, weight, bias, place, groups)
        if place is None:
            return nn.functional.linear(x, weight.to(x), None if bias is None else bias.to(x.dtype))
        bias = None if bias is None else bias.to(sum_type(x.dtype))
        y: Tensor = convolve(x, weight, bias, *place, groups, rows)
        return y

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.input_range is not None:
            destination[prefix + "input_range"] = torch.tensor(float(self.input_range))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        saved = state_dict.pop(prefix + "input_range", None)
        if saved is not None or {prefix + "weight", prefix + "kernel"} & state_dict.keys():
            self.input_range = None if saved is None else float(saved)
        super()._load_from_state_dict(state_dict, prefix, *rest)
