"""Convolutions in a row, each with its norm and its activation, in one native call.

A *link* is `(pairs, weight, bias, groups, norm, slope)`. The pairs are the library's own. The norm
is None or `(weight, bias, mean, variance, eps)`. The slope is that of the activation below zero, so
0 for a ReLU, or None.

Both functions give None, and do nothing, unless every operand is plain and fits, and any `indices`
are still those of the first pairs. The operators then take the call, and name what is wrong.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox import _native
from spvox._backend import cuda
from spvox._backend.autograd import Context, applier
from spvox._backend.cells import coordinates_of
from spvox._backend.convolve import convolve_backward, gradients_on
from spvox._backend.device import Device
from spvox._backend.operators import are_plain, is_eager

Link = tuple[_native.Pairs, Tensor, Tensor | None, int, tuple[Any, ...] | None, float | None]


def run_chain(
    device: Device,
    x: Tensor,
    indices: Tensor | None,
    links: list[Link],
    shape: tuple[int, int],
    turned: _native.Turned | None = None,
) -> Tensor | None:
    """The result has that `shape`, and no gradient."""
    y = x.new_empty(shape)
    tf32 = device.home.gpu is not None and x.dtype == torch.float32 and cuda.allows_tf32()
    return y if device.native.run_chain(x, indices, links, tf32, y, turned) else None


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        call: tuple[Device, Tensor | None, list[Link], tuple[int, int]],
        place: tuple[Tensor, list[int], Sequence[int]],
    ) -> Tensor | None:
        device, indices, links, shape = call
        cells, ctx.grid, ctx.window = place
        ctx.groups, ctx.turned = links[0][3], None
        if device.home.gpu is not None and ctx.needs_input_grad[0] and not device.is_capturing():
            ctx.turned, ctx.tf32 = _native.Turned(), cuda.allows_tf32()
        ctx.save_for_backward(x, weight, cells, None)  # as the operator does, for a checkpoint
        return run_chain(device, x, indices, links, shape, ctx.turned)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, cells, _ = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:3]
        if not torch.is_grad_enabled() and is_eager() and are_plain((x, weight, dy, cells)):
            pairs = coordinates_of(cells, ctx.grid).pairs(ctx.window)
            turned = ctx.turned if ctx.turned and ctx.tf32 == cuda.allows_tf32() else None
            ctx.turned = None
            return *gradients_on(pairs, x, weight, dy, ctx.groups, wanted, turned), None, None
        place = cells, None, ctx.grid, list(ctx.window)
        gradients = convolve_backward(x, weight, dy, *place, ctx.groups, wanted)
        return *(g if w else None for g, w in zip(gradients, wanted, strict=True)), None, None


record_link = applier(_Convolve)
"""One link with no norm and no activation, for autograd. Its `place` is its cells, their grid and
its window."""
