"""The useful operations of a convolution, for `torch.utils.flop_counter.FlopCounterMode`."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._backend.cells import neighbors
from spvox._backend.codes import LISTED
from spvox._backend.convolve import convolve as convolve  # which registers the operators
from spvox._backend.operators import are_plain

_log = logging.getLogger("torch.utils.flop_counter")  # its import warns where Triton is absent
_log.addFilter(_silent := lambda _: False)
from torch.utils.flop_counter import flop_registry  # noqa: E402

_log.removeFilter(_silent)


def _operations(
    weight: Tensor,
    rows: int,
    cells: Tensor,
    target: Tensor | None,
    grid: Sequence[int],
    window: Sequence[int],
) -> int:
    """Two for each pair, input channel and output channel. Tensors that have no values have no
    pairs either, so there every tap counts."""
    if not are_plain([cells]):
        return 2 * rows * math.prod(weight.shape)
    table = cells if window[0] == LISTED else neighbors.plain(cells, target, grid, window, rows)
    return 2 * int((table >= 0).sum()) * weight.shape[0] * weight.shape[-1]


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any, **result: Any) -> int:  # noqa: ANN401
    return _operations(weight, rest[-1], *rest[:4])


def _backward(x: Tensor, weight: Tensor, dy: Tensor, *rest: Any, **result: Any) -> int:  # noqa: ANN401
    products: int = sum(rest[-1][:2])
    return products * _operations(weight, dy.shape[0], *rest[:4])


# `register_flop_formula` has no effect in PyTorch 2.4.
flop_registry[torch.ops.spvox.convolve] = _forward
flop_registry[torch.ops.spvox.convolve_backward] = _backward
