"""The corner pooling operator, its gradient, and that one's."""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from spvox._c_api import SIDES, library
from spvox.pytorch._device import device_of
from spvox.pytorch._rows import Context, take_rows


@custom_op("spvox::corner_pool", mutates_args=(), schema="(Tensor x, int side) -> Tensor")
def corner_pool(x: Tensor, side: int) -> Tensor:
    device, y = device_of(x), x.new_empty(x.shape)
    library.spvox_corner_pool(device.handle, device.view(x), side, device.view(y))
    return y


@custom_op(
    "spvox::corner_pool_backward",
    mutates_args=(),
    schema="(Tensor x, int side, Tensor dy) -> Tensor",
)
def corner_pool_backward(x: Tensor, side: int, dy: Tensor) -> Tensor:
    device, dx = device_of(x), x.new_empty(x.shape)
    view = device.view
    library.spvox_corner_pool_backward(device.handle, view(x), side, view(dy), view(dx))
    return dx


@corner_pool.register_fake
@corner_pool_backward.register_fake
def _(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.side = inputs[1]


def _differentiate(ctx: Context, dy: Tensor) -> tuple[Tensor, None]:
    return corner_pool_backward(*ctx.saved_tensors, ctx.side, dy), None


def _differentiate_again(ctx: Context, ddx: Tensor) -> tuple[None, None, Tensor]:
    """Each cell reads `ddx` where its maximum arose, which is where the scan last rose."""
    pooled = corner_pool(ctx.saved_tensors[0].detach(), ctx.side)
    axis = 2 if SIDES[ctx.side] in ("top", "bottom") else 3
    step = -1 if SIDES[ctx.side] in ("top", "left") else 1
    offsets = torch.arange(ddx.numel(), device=ddx.device).view(ddx.shape)
    rose = pooled != pooled.roll(step, axis)
    rose.select(axis, min(step, 0)).fill_(True)
    rank = (step * offsets).double().masked_fill(~rose, -torch.inf)
    winners = step * corner_pool(rank, ctx.side).long()
    return None, None, take_rows(ddx.reshape(-1, 1), winners.flatten()).view(ddx.shape)


corner_pool.register_autograd(_differentiate, setup_context=_keep)
corner_pool_backward.register_autograd(_differentiate_again, setup_context=_keep)
