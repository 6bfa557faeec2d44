"""The pooling operator, its gradient, and that one's. A window sees all rows of a cell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._c_api import CLAMPED_MAX, MAX, MEAN, SUBMANIFOLD, SUM, library
from spvox.pytorch._autograd import Context, differentiable
from spvox.pytorch._cells import Pairs, Repeats, coordinates_of, operator_on_cells, require_rows
from spvox.pytorch._device import device_of, sum_type
from spvox.pytorch._rows import first_maxima, max_rows, sum_rows


def _forward(pairs: Pairs, x: Tensor, reduction: int) -> Tensor:
    device, y = device_of(x), x.new_empty(pairs.output.rows, x.shape[1])
    library.spvox_pool(pairs.on(device), device.view(x), reduction, device.view(y))
    return y


def _backward(pairs: Pairs, x: Tensor, dy: Tensor, reduction: int) -> Tensor:
    device, dx = device_of(x), x.new_empty(x.shape)
    view = device.view
    library.spvox_pool_backward(pairs.on(device), view(x), reduction, view(dy), view(dx))
    return dx


def _divisors(pairs: Pairs, repeats: Repeats, reduction: int, like: Tensor) -> Tensor | int:
    """For a mean, the rows in each window."""
    if reduction != MEAN:
        return 1
    ones = like.new_ones(len(repeats.cell_of_row), 1, dtype=sum_type(like.dtype))
    return _forward(pairs, sum_rows(ones, repeats.cell_of_row, len(repeats.first_rows)), SUM)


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
    require_rows(x, len(cells))
    coordinates = coordinates_of(cells, grid)
    pairs, repeats = coordinates.pairs(window, target), coordinates.repeats
    if not repeats:
        return _forward(pairs, x, reduction)
    if reduction in (MEAN, SUM):
        sums = sum_rows(x.to(sum_type(x.dtype)), repeats.cell_of_row, coordinates.rows)
        y = (_forward(pairs, sums, SUM) / _divisors(pairs, repeats, reduction, x)).to(x.dtype)
    else:
        y = _forward(pairs, max_rows(x, repeats.cell_of_row, coordinates.rows), reduction)
    return y[repeats.cell_of_row] if window[0] == SUBMANIFOLD else y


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
    coordinates = coordinates_of(cells, grid)
    pairs, repeats = coordinates.pairs(window, target), coordinates.repeats
    if not repeats:
        return _backward(pairs, x, dy, reduction)
    if window[0] == SUBMANIFOLD:
        dy = sum_rows(dy, repeats.cell_of_row, coordinates.rows)
    if reduction in (MEAN, SUM):
        shares = (dy / _divisors(pairs, repeats, reduction, x)).to(x.dtype)
        return _backward(pairs, x[repeats.first_rows], shares, SUM)[repeats.cell_of_row]
    holders = first_maxima(x, repeats.cell_of_row, coordinates.rows)
    dx = _backward(pairs, x.gather(0, holders), dy, reduction)
    return x.new_zeros(x.shape).scatter_(0, holders, dx)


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
