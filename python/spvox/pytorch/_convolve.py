"""The convolution operator, its gradients, and theirs.

Where rows share a cell, a strided or transposed window reads their sum, and an inverse one writes
to them all. A submanifold window reads a cell's first row, but its centre reads each row itself.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from spvox._c_api import INVERSE, SUBMANIFOLD, library
from spvox._errors import InvalidArgument
from spvox.pytorch._cells import Pairs, coordinates_of, require_rows
from spvox.pytorch._device import require_same_device, sum_type
from spvox.pytorch._rows import Context, sum_rows

_Gradients = tuple[Tensor, Tensor, Tensor]


def checked_operands(
    layer: str, channels: int, features: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The features and the weight. Under autocast an fp32 weight stays so, until it is packed."""
    require_same_device(layer, features, weight=weight, bias=bias)
    if features.ndim != 2 or features.shape[1] != channels:
        raise InvalidArgument(
            f"spvox::{layer}: features must be [rows, {channels}], "
            f"got the shape {list(features.shape)}"
        )
    kind = features.device.type
    autocast = kind != "meta" and torch.is_autocast_enabled(kind)
    if autocast and features.is_floating_point() and features.dtype != torch.float64:
        features = features.to(torch.get_autocast_dtype(kind))
        weight = weight.to(features.dtype) if weight.element_size() == 2 else weight
    fits = weight.dtype in (features.dtype, sum_type(features.dtype))
    if not fits or not features.is_floating_point():
        raise InvalidArgument(
            f"spvox::{layer}: the features are {features.dtype} but the weight is {weight.dtype}; "
            "convert one with .to(dtype)"
        )
    return features, weight


def _forward(pairs: Pairs, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    device = pairs.output.device
    view, tf32 = device.view, device.multiplies_in_tf32(x)
    y = x.new_empty(pairs.output.rows, len(weight))
    library.spvox_convolve(
        pairs.handle, view(x, tf32), view(weight), view(bias), groups, view(y, tf32)
    )
    return y


def _allocate_gradients(x: Tensor, weight: Tensor, wanted: Sequence[bool]) -> _Gradients:
    """One that is not wanted has no elements."""
    sums = sum_type(x.dtype)
    return (
        x.new_empty(x.shape if wanted[0] else [0]),
        x.new_empty(weight.shape if wanted[1] else [0], dtype=sums),
        x.new_empty(weight.shape[0] if wanted[2] else 0, dtype=sums),
    )


def _backward(
    pairs: Pairs, x: Tensor, weight: Tensor, dy: Tensor, groups: int, wanted: Sequence[bool]
) -> _Gradients:
    device = pairs.output.device
    view, tf32 = device.view, device.multiplies_in_tf32(x)
    dx, dw, db = _allocate_gradients(x, weight, wanted)
    library.spvox_convolve_backward(
        *(pairs.handle, view(x, tf32), view(weight), groups, view(dy, tf32)),
        view(dx, tf32) if wanted[0] else None,
        view(dw) if wanted[1] else None,
        view(db) if wanted[2] else None,
    )
    return dx, dw, db


def _centre(weight: Tensor, groups: int) -> Tensor:
    """A view of the centre tap of a contiguous weight, `[groups, out, in]`."""
    taps = weight.flatten(1, -2)
    return taps[:, taps.shape[1] // 2].view(groups, -1, taps.shape[2])


def _without_centre(weight: Tensor) -> Tensor:
    others = weight.clone(memory_format=torch.contiguous_format)
    _centre(others, 1).zero_()
    return others


def _by_group(rows: Tensor, groups: int, dtype: torch.dtype) -> Tensor:
    return rows.to(dtype).reshape(len(rows), groups, -1)


@custom_op(
    "spvox::convolve",
    mutates_args=(),
    schema="(Tensor x, Tensor weight, Tensor? bias, Tensor cells, Tensor? target, SymInt[] grid, "
    "int[] window, int groups, SymInt rows) -> Tensor",
)
def convolve(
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
    """`[rows, out_channels]`. `cells` are the input's, or for an inverse window the output's.

    `weight` has the type of `x` or of its sums, and `bias` the latter.
    """
    coordinates = coordinates_of(cells, grid)
    pairs, repeats = coordinates.pairs(window, target), coordinates.repeats
    if window[0] == INVERSE:
        y = _forward(pairs, x, weight, bias, groups)
        return y[repeats.cell_of_row] if repeats else y
    require_rows(x, len(cells))
    if not repeats:
        return _forward(pairs, x, weight, bias, groups)
    if window[0] != SUBMANIFOLD:
        summed = sum_rows(x, repeats.cell_of_row, coordinates.rows)
        return _forward(pairs, summed, weight, bias, groups)
    y = _forward(pairs, x[repeats.first_rows], _without_centre(weight), bias, groups)
    centre = _centre(weight.contiguous(), groups).to(x.dtype)
    own = torch.einsum("ngi,goi->ngo", _by_group(x, groups, x.dtype), centre)
    return y[repeats.cell_of_row].add_(own.flatten(1))


@convolve.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> Tensor:  # noqa: ANN401
    return x.new_empty(others[-1], weight.shape[0])


@custom_op(
    "spvox::convolve_backward",
    mutates_args=(),
    schema="(Tensor x, Tensor weight, Tensor dy, Tensor cells, Tensor? target, SymInt[] grid, "
    "int[] window, int groups, bool[] wanted) -> (Tensor, Tensor, Tensor)",
)
def convolve_backward(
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
    coordinates = coordinates_of(cells, grid)
    pairs, repeats = coordinates.pairs(window, target), coordinates.repeats
    if not repeats:
        return _backward(pairs, x, weight, dy, groups, wanted)

    def summed(rows: Tensor) -> Tensor:
        total: Tensor = sum_rows(rows, repeats.cell_of_row, coordinates.rows)
        return total

    if window[0] == INVERSE:
        return _backward(pairs, x, weight, summed(dy), groups, wanted)
    if window[0] != SUBMANIFOLD:
        dx, dw, db = _backward(pairs, summed(x), weight, dy, groups, wanted)
        return dx[repeats.cell_of_row] if wanted[0] else dx, dw, db
    dx, dw, db = _backward(
        pairs, x[repeats.first_rows], _without_centre(weight), summed(dy), groups, wanted
    )
    if wanted[0]:
        centre = _centre(weight.contiguous(), groups).to(x.dtype)
        own = torch.einsum("ngo,goi->ngi", _by_group(dy, groups, x.dtype), centre).flatten(1)
        dx = own.to(x.dtype).contiguous().index_add_(0, repeats.first_rows, dx)
    if wanted[1]:
        operands = _by_group(dy, groups, dw.dtype), _by_group(x, groups, dw.dtype)
        _centre(dw, groups).copy_(torch.einsum("ngo,ngi->goi", *operands))
    return dx, dw, db


@convolve_backward.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> _Gradients:  # noqa: ANN401
    return _allocate_gradients(x, weight, others[-1])


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, cells, target, *ctx.options, _ = inputs
    ctx.save_for_backward(x, weight, cells, target)


def _differentiate(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, cells, target = ctx.saved_tensors
    wanted = ctx.needs_input_grad[:3]
    gradients = convolve_backward(x, weight, dy, cells, target, *ctx.options, wanted)
    return *(g if w else None for g, w in zip(gradients, wanted, strict=True)), *[None] * 6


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


convolve.register_autograd(_differentiate, setup_context=_keep)
convolve_backward.register_autograd(_differentiate_again, setup_context=_keep_for_second)
