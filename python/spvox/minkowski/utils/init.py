"""Initialising kernels."""

import math

from torch import Tensor, nn

from spvox._errors import InvalidArgument


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """For a kernel of `[taps, in, out]`. A matrix counts as `[out, in]`, as in MinkowskiEngine."""
    if mode not in ("fan_in", "fan_out") or tensor.ndim not in (2, 3):
        raise InvalidArgument(
            "spvox::kaiming_normal_: it takes a kernel of 2 or 3 axes and the mode fan_in or "
            f"fan_out, got the shape {list(tensor.shape)} and {mode!r}"
        )
    taps, fan_in, fan_out = tensor.shape if tensor.ndim == 3 else (1, *tensor.shape[::-1])
    fan = taps * (fan_in if mode == "fan_in" else fan_out)
    gain = nn.init.calculate_gain(nonlinearity, a)  # type: ignore[arg-type]
    return nn.init.normal_(tensor, std=gain / math.sqrt(fan))
