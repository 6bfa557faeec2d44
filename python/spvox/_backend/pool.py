"""The pooling operator, its gradient, and that one's. A window sees all rows of a cell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._backend.autograd import Context, differentiable
from spvox._backend.cells import pairs_at
from spvox._backend.codes import CLAMPED_MAX, LISTED, MAX, MEAN, SUM
from spvox._backend.device import kernels_for
from spvox._backend.operators import operator_on_cells


@operator_on_cells(
    "pool",
    "(Tensor x, Tensor cells, Tensor? target, SymInt[] grid, int[] window, int reduction, "
    "SymInt rows) -> Tensor",
)
def _pool(
    x: Tensor,
    cells: Tensor,
    target: Tensor | None,
    grid: Sequence[int],
    window: Sequence[int],
    reduction: int,
    rows: int,
) -> Tensor:
    """`[rows, channels]`."""
    pairs = pairs_at(x, cells, target, grid, window)
    y = x.new_empty(pairs.output.rows, x.shape[1])
    kernels_for(x).pool(pairs.native, x, reduction, y)
    return y


@_pool.register_fake
def _(x: Tensor, *others: Any) -> Tensor:  # noqa: ANN401
    return x.new_empty(others[-1], x.shape[1])


@operator_on_cells(
    "pool_backward",
    "(Tensor x, Tensor dy, Tensor cells, Tensor? target, SymInt[] grid, int[] window, "
    "int reduction) -> Tensor",
)
def _pool_backward(
    x: Tensor,
    dy: Tensor,
    cells: Tensor,
    target: Tensor | None,
    grid: Sequence[int],
    window: Sequence[int],
    reduction: int,
) -> Tensor:
    pairs, dx = pairs_at(x, cells, target, grid, window), x.new_empty(x.shape)
    kernels_for(x).pool_backward(pairs.native, x, reduction, dy, dx)
    return dx


@_pool_backward.register_fake
def _(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, cells, target, *ctx.options, ctx.rows = inputs
    ctx.save_for_backward(x, cells, target)


def _differentiate(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, cells, target = ctx.saved_tensors
    return pool_backward(x, dy, cells, target, *ctx.options), *[None] * 6


def _keep_for_second(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dy, cells, target, *ctx.options = inputs
    ctx.save_for_backward(x, cells, target)
    ctx.rows = dy.shape[0]


def _pool_alike(ctx: Context, saved: Sequence[Tensor], values: Tensor, *_: object) -> Tensor:
    """Pools `values` by the choices that were made for `x`."""
    (x, cells, target), (grid, window, reduction) = saved, ctx.options
    place = cells, target, grid, window
    if reduction in (MEAN, SUM) or x.shape[0] == 0:
        pooled: Tensor = pool(values, *place, reduction, ctx.rows)
        return pooled
    if window[0] == LISTED:
        seen = x.detach()[cells.clamp(min=0)].masked_fill((cells < 0)[..., None], -torch.inf)
        rows = cells.long().gather(1, seen.argmax(1))
        return values.gather(0, rows.clamp(min=0)).masked_fill(rows < 0, 0)
    # The largest rank in a window names its winner. Of equals, the first tap has the least cell.
    order = torch.arange(x.shape[0], device=x.device)
    for column in cells.unbind(1)[::-1]:
        order = order[column[order].argsort(stable=True)]
    best_first = order[x.detach()[order].argsort(dim=0, descending=True, stable=True)]
    ranks = pool((x.shape[0] - best_first.argsort(0)).double(), *place, MAX, ctx.rows).long()
    winners = best_first.gather(0, x.shape[0] - ranks.clamp(min=1))
    lost = ranks == 0
    if reduction == CLAMPED_MAX:
        lost = lost | (x.gather(0, winners) < 0)
    return values.gather(0, winners).masked_fill(lost, 0)


def _push_gradient_forward(ctx: Context, saved: Sequence[Tensor], *tangents: Tensor) -> Tensor:
    x, cells, target = saved
    dx: Tensor = pool_backward(x, tangents[1], cells, target, *ctx.options)
    return dx


pool = differentiable(_pool, _keep, _differentiate, _pool_alike)
pool_backward = differentiable(
    _pool_backward,
    _keep_for_second,
    lambda ctx, ddx: (None, _pool_alike(ctx, ctx.saved_tensors, ddx), *[None] * 5),
    _push_gradient_forward,
)
