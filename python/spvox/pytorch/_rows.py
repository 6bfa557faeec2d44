"""Looking rows up and adding them up. Each is the other's gradient, and neither uses atomics."""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from spvox._c_api import library
from spvox.pytorch._autograd import Context, differentiable
from spvox.pytorch._device import device_of, sum_type


@custom_op("spvox::take_rows", mutates_args=(), schema="(Tensor table, Tensor rows) -> Tensor")
def _take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]` of a matrix, with zeros where a row is -1."""
    if len(table) == 0:
        return table.new_zeros(len(rows), table.shape[1])
    return table.index_select(0, rows.clamp(min=0)).masked_fill_((rows < 0)[:, None], 0)


@_take_rows.register_fake
def _(table: Tensor, rows: Tensor) -> Tensor:
    return table.new_empty(rows.shape[0], table.shape[1])


@custom_op(
    "spvox::sum_rows",
    mutates_args=(),
    schema="(Tensor values, Tensor rows, SymInt count) -> Tensor",
)
def _sum_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """`[count, channels]`: for each row, the sum of the `values` that `rows` sends there."""
    device = device_of(values)
    sums = values.new_empty(count, values.shape[1])
    library.spvox_sum_rows(device.handle, *map(device.view, (values, rows.int(), sums)))
    return sums


@_sum_rows.register_fake
def _(values: Tensor, rows: Tensor, count: int) -> Tensor:
    return values.new_empty(count, values.shape[1])


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.input_rows, ctx.output_rows = inputs[0].shape[0], output.shape[0]


take_rows = differentiable(
    _take_rows,
    _keep,
    lambda ctx, gradient: (sum_rows(gradient, *ctx.saved_tensors, ctx.input_rows), None),
    lambda ctx, saved, tangent, *_: take_rows(tangent, *saved),
)
sum_rows = differentiable(
    _sum_rows,
    _keep,
    lambda ctx, gradient: (take_rows(gradient, *ctx.saved_tensors), None, None),
    lambda ctx, saved, tangent, *_: sum_rows(tangent, *saved, ctx.output_rows),
)


def mean_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """As `sum_rows`, with zeros where there is no row."""
    counts = sum_rows(rows.new_ones(rows.shape[0], 1, dtype=torch.float64), rows, count)
    sums: Tensor = sum_rows(values.to(sum_type(values.dtype)), rows, count)
    return (sums / counts.clamp(min=1).to(sums.dtype)).to(values.dtype)


def first_maxima(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """`[count, channels]`: the first of the `values` that `rows` sends there which holds their
    maximum, or one past the last if there is none. A row of -1 is sent nowhere."""
    values, end = values.detach(), values.shape[0]
    slots = rows.long().masked_fill(rows < 0, count)
    index = slots[:, None].expand_as(values)
    most = values.new_zeros(count + 1, values.shape[1])
    most = most.scatter_reduce(0, index, values, "amax", include_self=False)
    numbers = torch.arange(end, device=values.device)[:, None]
    holders = torch.where((values == most[slots]) | values.isnan(), numbers, end)
    return index.new_full(most.shape, end).scatter_reduce(0, index, holders, "amin")[:count]


def max_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """Those maxima, or zeros. The first row that holds one gets its gradient."""
    padded = torch.nn.functional.pad(values, [0, 0, 0, 1])
    return padded.gather(0, first_maxima(values, rows, count))
