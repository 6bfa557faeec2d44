"""Looking rows up and adding them up. Each is the other's gradient, and neither uses atomics."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from spvox._backend.autograd import Context, differentiable
from spvox._backend.codes import SUM
from spvox._backend.device import kernels_for
from spvox._backend.operators import operator


def pool_rows(x: Tensor, dy: Tensor | None, groups: Tensor, count: int, reduction: int) -> Tensor:
    """What `groups.pool_groups` computes. Integers, such as labels and colours, go through fp64."""
    if not x.is_floating_point():
        return pool_rows(x.double(), dy, groups, count, reduction).to(x.dtype)
    y = x.new_empty(count if dy is None else len(x), x.shape[1])
    if y.numel():
        kernels_for(x).pool_rows(x, groups.int(), reduction, dy, y)
    return y


@operator("take_rows", "(Tensor table, Tensor rows) -> Tensor")
def _take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]` of a matrix, with zeros where a row is -1."""
    if len(table) == 0:
        return table.new_zeros(len(rows), table.shape[1])
    return table.index_select(0, rows.clamp(min=0)).masked_fill_((rows < 0)[:, None], 0)


@_take_rows.register_fake
def _(table: Tensor, rows: Tensor) -> Tensor:
    return table.new_empty(rows.shape[0], table.shape[1])


@operator("sum_rows", "(Tensor values, Tensor rows, SymInt count) -> Tensor")
def _sum_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """`[count, channels]`: for each row, the sum of the `values` that `rows` sends there."""
    return pool_rows(values, None, rows, count, SUM)


@_sum_rows.register_fake
def _(values: Tensor, rows: Tensor, count: int) -> Tensor:
    return values.new_empty(count, values.shape[1])


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.input_rows, ctx.output_rows = inputs[0].shape[0], output.shape[0]


take_rows: Callable[..., Any] = differentiable(
    _take_rows,
    _keep,
    lambda ctx, gradient: (sum_rows(gradient, *ctx.saved_tensors, ctx.input_rows), None),
    lambda ctx, saved, tangent, *_: take_rows(tangent, *saved),
)
sum_rows: Callable[..., Any] = differentiable(
    _sum_rows,
    _keep,
    lambda ctx, gradient: (take_rows(gradient, *ctx.saved_tensors), None, None),
    lambda ctx, saved, tangent, *_: sum_rows(tangent, *saved, ctx.output_rows),
)


@operator(
    "blend", "(Tensor values, Tensor rows, Tensor weights, SymInt count, bool to_cells) -> Tensor"
)
def _blend(values: Tensor, rows: Tensor, weights: Tensor, count: int, to_cells: bool) -> Tensor:
    """`[count, channels]`: from cells to the points whose corners they are, or the transpose.
    `rows` and `weights` are `[points, corners]`."""
    blended = values.new_empty(count, values.shape[1])
    kernels_for(values).blend(values, rows, weights, to_cells, blended)
    return blended


@_blend.register_fake
def _(values: Tensor, rows: Tensor, weights: Tensor, count: int, to_cells: bool) -> Tensor:
    return values.new_empty(count, values.shape[1])


def _keep_corners(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.there, ctx.back = inputs[3:], (inputs[0].shape[0], not inputs[4])


blend: Callable[..., Any] = differentiable(
    _blend,
    _keep_corners,
    lambda ctx, gradient: (blend(gradient, *ctx.saved_tensors, *ctx.back), *[None] * 4),
    lambda ctx, saved, tangent, *_: blend(tangent, *saved, *ctx.there),
)
