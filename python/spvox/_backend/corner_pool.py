"""The corner pooling operator, its gradient, and that one's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._backend.autograd import Context, differentiable
from spvox._backend.codes import SIDES
from spvox._backend.device import kernels_for
from spvox._backend.operators import operator
from spvox._backend.rows import take_rows


@operator("corner_pool", "(Tensor x, int side) -> Tensor")
def _corner_pool(x: Tensor, side: int) -> Tensor:
    y = x.new_empty(x.shape)
    kernels_for(x).corner_pool(x, side, y)
    return y


@operator("corner_pool_backward", "(Tensor x, int side, Tensor dy) -> Tensor")
def _corner_pool_backward(x: Tensor, side: int, dy: Tensor) -> Tensor:
    dx = x.new_empty(x.shape)
    kernels_for(x).corner_pool_backward(x, side, dy, dx)
    return dx


@_corner_pool.register_fake
@_corner_pool_backward.register_fake
def _(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.side = inputs[1]


def _differentiate(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
    return corner_pool_backward(*ctx.saved_tensors, ctx.side, dy), None


def _pool_alike(ctx: Context, saved: Sequence[Tensor], ddx: Tensor, *_: object) -> Tensor:
    """Each cell reads `ddx` where its maximum arose, which is where the scan last rose."""
    pooled = corner_pool(saved[0].detach(), ctx.side)
    axis = 2 if SIDES[ctx.side] in ("top", "bottom") else 3
    step = -1 if SIDES[ctx.side] in ("top", "left") else 1
    offsets = torch.arange(ddx.numel(), device=ddx.device).view(ddx.shape)
    rose = pooled != pooled.roll(step, axis)
    rose.select(axis, min(step, 0)).fill_(True)
    rank = (step * offsets).double().masked_fill(~rose, -torch.inf)
    winners = step * corner_pool(rank, ctx.side).long()
    taken: Tensor = take_rows(ddx.reshape(-1, 1), winners.flatten())
    return taken.view(ddx.shape)


corner_pool = differentiable(_corner_pool, _keep, _differentiate, _pool_alike)
corner_pool_backward: Callable[..., Any] = differentiable(
    _corner_pool_backward,
    _keep,
    lambda ctx, ddx: (None, None, _pool_alike(ctx, ctx.saved_tensors, ddx)),
    lambda ctx, saved, *tangents: corner_pool_backward(*saved, ctx.side, tangents[2]),
)
