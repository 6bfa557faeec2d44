"""The pooling operator, its gradient, and that one's. A window sees the first row of each cell."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.library import custom_op

from spvox._c_api import CLAMPED_MAX, MEAN, SUBMANIFOLD, SUM, library
from spvox.pytorch._cells import coordinates_of, neighbors, require_rows
from spvox.pytorch._rows import Context, sum_rows, take_rows


@custom_op(
    "spvox::pool",
    mutates_args=(),
    schema="(Tensor x, Tensor cells, Tensor? target, SymInt[] grid, int[] window, int reduction, "
    "SymInt rows) -> Tensor",
)
def pool(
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
    view = coordinates.device.view
    y = x.new_empty(pairs.output.rows, x.shape[1])
    library.spvox_pool(
        pairs.handle, view(x[repeats.first_rows] if repeats else x), reduction, view(y)
    )
    return y[repeats.cell_of_row] if repeats and window[0] == SUBMANIFOLD else y


@pool.register_fake
def _(x: Tensor, *others: Any) -> Tensor:  # noqa: ANN401
    return x.new_empty(others[-1], x.shape[1])


@custom_op(
    "spvox::pool_backward",
    mutates_args=(),
    schema="(Tensor x, Tensor dy, Tensor cells, Tensor? target, SymInt[] grid, int[] window, "
    "int reduction) -> Tensor",
)
def pool_backward(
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
    view = coordinates.device.view
    if repeats and window[0] == SUBMANIFOLD:
        dy = sum_rows(dy, repeats.cell_of_row, coordinates.rows)
    seen = x[repeats.first_rows] if repeats else x
    dx = x.new_empty(seen.shape)
    library.spvox_pool_backward(pairs.handle, view(seen), reduction, view(dy), view(dx))
    return x.new_zeros(x.shape).index_copy_(0, repeats.first_rows, dx) if repeats else dx


@pool_backward.register_fake
def _(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, cells, target, *ctx.options, _ = inputs
    ctx.save_for_backward(x, cells, target)


def _differentiate(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, cells, target = ctx.saved_tensors
    return pool_backward(x, dy, cells, target, *ctx.options), *[None] * 6


def _keep_for_second(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dy, cells, target, *ctx.options = inputs
    ctx.save_for_backward(x, cells, target)
    ctx.rows = dy.shape[0]


def _differentiate_again(ctx: Context, ddx: Tensor) -> tuple[Tensor | None, ...]:
    """Pools `ddx` by the choices that were made for `x`."""
    x, cells, target = ctx.saved_tensors
    grid, window, reduction = ctx.options
    if reduction in (MEAN, SUM):
        return None, pool(ddx, cells, target, *ctx.options, ctx.rows), *[None] * 5
    table = neighbors(cells, target, grid, window, ctx.rows)
    values, seeds = (take_rows(t, table.flatten()).unflatten(0, table.shape) for t in (x, ddx))
    largest, taps = values.detach().masked_fill(table[..., None] < 0, -math.inf).max(1, True)
    ddy = seeds.gather(1, taps)
    if reduction == CLAMPED_MAX:
        ddy = ddy.masked_fill(largest < 0, 0)
    return None, ddy.squeeze(1), *[None] * 5


pool.register_autograd(_differentiate, setup_context=_keep)
pool_backward.register_autograd(_differentiate_again, setup_context=_keep_for_second)
