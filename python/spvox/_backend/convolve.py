"""The convolution operator, its gradients, and theirs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox import _native
from spvox._backend import cuda
from spvox._backend.autograd import Context, differentiable
from spvox._backend.cells import (
    Pairs,
    cached,
    coordinates_of,
    pairs_at,
    require_rows,
)
from spvox._backend.codes import INVERSE, STRIDED, SUBMANIFOLD
from spvox._backend.device import kernels_for, sum_type
from spvox._backend.operators import operator_on_cells
from spvox._backend.rows import sum_rows, take_rows

_Gradients = tuple[Tensor, Tensor, Tensor]


def _in_tf32(x: Tensor, weight: Tensor, groups: int) -> bool:
    """A depthwise layer has no use for tensor cores."""
    suits = not x.is_cpu and x.dtype == torch.float32 and weight.shape[-1] * len(weight) > groups
    return suits and cuda.allows_tf32()


def gradients_on(
    pairs: Pairs,
    x: Tensor,
    weight: Tensor,
    dy: Tensor,
    groups: int,
    wanted: Sequence[bool],
    turned: _native.Turned | None = None,
) -> tuple[Tensor | None, ...]:
    gradients = _allocate_gradients(x, weight, wanted)
    tf32 = _in_tf32(x, weight, groups)
    kernels_for(x).convolve_backward(pairs.native, x, weight, groups, tf32, dy, *gradients, turned)
    return gradients


def _allocate_gradients(
    x: Tensor, weight: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    sums = sum_type(x.dtype)
    return (
        x.new_empty(x.shape) if wanted[0] else None,
        x.new_empty(weight.shape, dtype=sums) if wanted[1] else None,
        x.new_empty(weight.shape[0], dtype=sums) if wanted[2] else None,
    )


def _filled(x: Tensor, gradients: Sequence[Tensor | None]) -> _Gradients:
    """An operator gives a tensor with no elements for one that is not wanted."""
    types = x.dtype, sum_type(x.dtype), sum_type(x.dtype)
    dx, dw, db = (
        x.new_empty(0, dtype=dtype) if gradient is None else gradient
        for gradient, dtype in zip(gradients, types, strict=True)
    )
    return dx, dw, db


def route(
    x: Tensor, cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int]
) -> tuple[Pairs, Tensor, Tensor | None]:
    """The pairs, and `x` on their input. An inverse window may be given other rows than the strided
    one made; then the last result has the place of each among those."""
    if window[0] != INVERSE:
        return pairs_at(x, cells, target, grid, window), x, None
    coordinates, ndim = coordinates_of(cells, grid), len(grid) - 1
    if coordinates.repeats and target is not None:
        kept_rows = list(window[1 : 1 + 3 * ndim]) == [1] * 2 * ndim + [0] * ndim
        if kept_rows and target.shape == cells.shape and torch.equal(target, cells):
            return route(x, cells, None, grid, [SUBMANIFOLD, *window[1:]])
    pairs, made = coordinates.pairs(window), coordinates.pairs([STRIDED, *window[1:]]).output
    if target is None or cached(target, made.grid) is made:
        require_rows(x, made.rows)
        return pairs, x, None
    require_rows(x, len(target))
    places = made.find(target)
    return pairs, sum_rows(x, places, made.rows), places


@operator_on_cells(
    "convolve",
    "(Tensor x, Tensor weight, Tensor? bias, Tensor cells, Tensor? target, SymInt[] grid, "
    "int[] window, int groups, SymInt rows) -> Tensor",
)
def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    cells: Tensor,
    target: Tensor | None,
    grid: Sequence[int],
    window: Sequence[int],
    groups: int,
    rows: int,
) -> Tensor:
    """`[rows, out_channels]`. `cells` are the input's. For an inverse window they are the output's,
    and `target` has the input's indices, in any order.

    `weight` has the type of `x` or of its sums, and `bias` the latter.
    """
    pairs, x, _ = route(x, cells, target, grid, window)
    y = x.new_empty(pairs.output.rows, len(weight))
    kernels_for(x).convolve(pairs.native, x, weight, bias, groups, _in_tf32(x, weight, groups), y)
    return y


@_convolve.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> Tensor:  # noqa: ANN401
    return x.new_empty(others[-1], weight.shape[0])


@operator_on_cells(
    "convolve_backward",
    "(Tensor x, Tensor weight, Tensor dy, Tensor cells, Tensor? target, SymInt[] grid, "
    "int[] window, int groups, bool[] wanted) -> (Tensor, Tensor, Tensor)",
)
def _convolve_backward(
    x: Tensor,
    weight: Tensor,
    dy: Tensor,
    cells: Tensor,
    target: Tensor | None,
    grid: Sequence[int],
    window: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> _Gradients:
    """The gradients of `x`, and in the type of the sums, those of the weight and the bias."""
    pairs, rows, places = route(x, cells, target, grid, window)
    dx, dw, db = gradients_on(pairs, rows, weight, dy, groups, wanted)
    if dx is not None and places is not None:
        dx = take_rows(dx, places)
    return _filled(x, (dx, dw, db))


@_convolve_backward.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> _Gradients:  # noqa: ANN401
    return _filled(x, _allocate_gradients(x, weight, others[-1]))


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, cells, target, *ctx.options, ctx.rows = inputs
    ctx.save_for_backward(x, weight, cells, target)


def _differentiate(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, cells, target = ctx.saved_tensors
    wanted = ctx.needs_input_grad[:3]
    gradients = convolve_backward(x, weight, dy, cells, target, *ctx.options, wanted)
    return *(g if w else None for g, w in zip(gradients, wanted, strict=True)), *[None] * 6


def _push_forward(ctx: Context, saved: Sequence[Tensor], *tangents: Tensor) -> Tensor:
    (x, weight, cells, target), (dx, dw, db) = saved, tangents[:3]
    place = cells, target, *ctx.options, ctx.rows
    dy: Tensor = convolve(dx, weight, db, *place) + convolve(x, dw, None, *place)
    return dy


def _keep_for_second(ctx: Context, inputs: tuple[Any, ...], output: _Gradients) -> None:
    x, weight, dy, cells, target, *ctx.options, ctx.given = inputs
    ctx.save_for_backward(x, weight, dy, cells, target)


def _differentiate_again(ctx: Context, *seeds: Tensor) -> tuple[Tensor | None, ...]:
    """The gradients are linear in each operand, so theirs are these operators again."""
    x, weight, dy, cells, target = ctx.saved_tensors
    ddx, ddw, ddb = seeds
    has_ddx, has_ddw, has_ddb = ctx.given
    place = cells, target, *ctx.options
    dx = dw = None
    ddy = torch.zeros_like(dy)
    if has_ddx:
        dw = convolve_backward(ddx, weight, dy, *place, [False, True, False])[1]
        ddy = ddy + convolve(ddx, weight, None, *place, dy.shape[0])
    if has_ddw:
        dx = convolve_backward(x, ddw, dy, *place, [True, False, False])[0]
        ddy = ddy + convolve(x, ddw, None, *place, dy.shape[0])
    return dx, dw, ddy + ddb if has_ddb else ddy, *[None] * 6


def _push_gradients_forward(ctx: Context, saved: Sequence[Tensor], *tangents: Tensor) -> _Gradients:
    (x, weight, dy, cells, target), (tx, tw, tdy) = saved, tangents[:3]
    place = cells, target, *ctx.options
    dx, dw, db = convolve_backward(x, weight, tdy, *place, ctx.given)
    more_dx, more_dw, _ = convolve_backward(tx, tw, dy, *place, [*ctx.given[:2], False])
    return dx + more_dx, dw + more_dw, db


convolve = differentiable(_convolve, _keep, _differentiate, _push_forward)
convolve_backward = differentiable(
    _convolve_backward, _keep_for_second, _differentiate_again, _push_gradients_forward
)
