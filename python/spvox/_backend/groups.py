"""Pooling and normalising the rows of each group, such as a sample or a cell.

`groups` has the group of each row, or -1. Each operator also gives its gradient, if it gets that of
its result as `dy`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._backend.autograd import Context, differentiable
from spvox._backend.codes import MAX, MEAN
from spvox._backend.device import kernels_for
from spvox._backend.operators import operator
from spvox._backend.rows import pool_rows, sum_rows, take_rows


@operator(
    "pool_groups", "(Tensor x, Tensor? dy, Tensor groups, SymInt count, int reduction) -> Tensor"
)
def _pool_groups(
    x: Tensor, dy: Tensor | None, groups: Tensor, count: int, reduction: int
) -> Tensor:
    """`[count, channels]`, with zeros for an empty group. The gradient of a maximum goes to the
    first row that holds it."""
    return pool_rows(x, dy, groups, count, reduction)


@_pool_groups.register_fake
def _(x: Tensor, dy: Tensor | None, groups: Tensor, count: int, reduction: int) -> Tensor:
    return x.new_empty(count if dy is None else x.shape[0], x.shape[1])


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dy, groups, *ctx.options = inputs
    ctx.save_for_backward(x, dy, groups)


def _pool_alike(ctx: Context, saved: Sequence[Tensor], values: Tensor) -> Tensor:
    """Pools `values` by the choices that were made for `x`."""
    (x, _, groups), (count, reduction) = saved, ctx.options
    if reduction != MAX:
        pooled: Tensor = pool_groups(values, None, groups, count, reduction)
        return pooled
    won = pool_groups(x.detach(), x.new_ones(count, x.shape[1]), groups, count, MAX) != 0
    chosen: Tensor = sum_rows(values.where(won, 0), groups, count)
    return chosen


def _differentiate_pooling(ctx: Context, seed: Tensor) -> tuple[Tensor | None, ...]:
    x, dy, groups = saved = ctx.saved_tensors
    if dy is None:
        return pool_groups(x.detach(), seed, groups, *ctx.options), *[None] * 4
    return None, _pool_alike(ctx, saved, seed), *[None] * 3


def _push_pooling(ctx: Context, saved: Sequence[Tensor], tx: Tensor, tdy: Tensor, *_: None) -> Any:  # noqa: ANN401
    x, dy, groups = saved
    return _pool_alike(ctx, saved, tx) if dy is None else pool_groups(x, tdy, groups, *ctx.options)


pool_groups = differentiable(_pool_groups, _keep, _differentiate_pooling, _push_pooling)


@operator(
    "normalize_groups", "(Tensor x, Tensor? dy, Tensor groups, SymInt count, float eps) -> Tensor"
)
def _normalize_groups(
    x: Tensor, dy: Tensor | None, groups: Tensor, count: int, eps: float
) -> Tensor:
    """Instance norm with no weight and no bias, in fp32 or fp64. Every row has a group."""
    y, ones = x.new_empty(x.shape), x.new_ones(x.shape[1])
    if count > 0:
        kernels_for(x).normalize(x, groups.int(), count, eps, ones, torch.zeros_like(ones), dy, y)
    return y


@_normalize_groups.register_fake
def _(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


def _curvature(ctx: Context, saved: Sequence[Tensor], v: Tensor) -> Tensor:
    """How the gradient for `dy` changes as `x` moves along `v`. It is symmetric in all three."""
    (x, dy, groups), (count, eps) = saved, ctx.options

    def mean(values: Tensor) -> Tensor:
        spread: Tensor = take_rows(pool_groups(values, None, groups, count, MEAN), groups)
        return spread

    y, slope, turn = (normalize_groups(x, seed, groups, count, eps) for seed in (None, dy, v))
    terms: Tensor = slope * mean(v * y) + turn * mean(dy * y) + y * mean(dy * turn)
    scale: Tensor = (mean((x - mean(x)).square()) + eps).rsqrt()
    return -terms * scale


def _differentiate_norm(ctx: Context, seed: Tensor) -> tuple[Tensor | None, ...]:
    """The Jacobian is symmetric, so one operator serves both modes."""
    x, dy, groups = saved = ctx.saved_tensors
    along = normalize_groups(x, seed, groups, *ctx.options)
    return *((along, None) if dy is None else (_curvature(ctx, saved, seed), along)), *[None] * 3


def _push_norm(ctx: Context, saved: Sequence[Tensor], tx: Tensor, tdy: Tensor, *_: None) -> Any:  # noqa: ANN401
    x, dy, groups = saved
    along = normalize_groups(x, tx if dy is None else tdy, groups, *ctx.options)
    return along if dy is None else along + _curvature(ctx, saved, tx)


normalize_groups = differentiable(_normalize_groups, _keep, _differentiate_norm, _push_norm)
