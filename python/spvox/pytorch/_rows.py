"""Looking rows up and adding them up. Each is the other's gradient, and neither uses atomics."""

from typing import Any, TypeAlias

from torch import Tensor
from torch.library import custom_op

from spvox._c_api import library
from spvox.pytorch._device import device_of

Context: TypeAlias = Any
"""What autograd gives a formula to keep its operands in."""


@custom_op("spvox::take_rows", mutates_args=(), schema="(Tensor table, Tensor rows) -> Tensor")
def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]` of a matrix, with zeros where a row is -1."""
    if len(table) == 0:
        return table.new_zeros(len(rows), table.shape[1])
    return table.index_select(0, rows.clamp(min=0)).masked_fill_((rows < 0)[:, None], 0)


@take_rows.register_fake
def _(table: Tensor, rows: Tensor) -> Tensor:
    return table.new_empty(rows.shape[0], table.shape[1])


@custom_op(
    "spvox::sum_rows",
    mutates_args=(),
    schema="(Tensor values, Tensor rows, SymInt count) -> Tensor",
)
def sum_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """`[count, channels]`: for each row, the sum of the `values` that `rows` sends there."""
    device = device_of(values)
    sums = values.new_empty(count, values.shape[1])
    library.spvox_sum_rows(device.handle, *map(device.view, (values, rows.int(), sums)))
    return sums


@sum_rows.register_fake
def _(values: Tensor, rows: Tensor, count: int) -> Tensor:
    return values.new_empty(count, values.shape[1])


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.count = inputs[0].shape[0]


def _take_backward(ctx: Context, gradient: Tensor) -> tuple[Tensor, None]:
    return sum_rows(gradient, *ctx.saved_tensors, ctx.count), None


def _sum_backward(ctx: Context, gradient: Tensor) -> tuple[Tensor, None, None]:
    return take_rows(gradient, *ctx.saved_tensors), None, None


take_rows.register_autograd(_take_backward, setup_context=_keep)
sum_rows.register_autograd(_sum_backward, setup_context=_keep)
