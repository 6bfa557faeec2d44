"""The convolution operator, its gradients, and theirs.

Where rows share a cell, a window reads their sum, and a submanifold or inverse one writes to them
all. But the centre of a submanifold window reads each row itself.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spvox._c_api import INVERSE, STRIDED, SUBMANIFOLD, library
from spvox._errors import InvalidArgument
from spvox.pytorch._autograd import Context, differentiable
from spvox.pytorch._cells import (
    Coordinates,
    Pairs,
    cached,
    coordinates_of,
    operator_on_cells,
    require_rows,
)
from spvox.pytorch._device import Device, device_of, require_same_device, sum_type
from spvox.pytorch._rows import sum_rows, take_rows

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


def suits_linear(x: Tensor, weight: Tensor) -> bool:
    """Whether PyTorch can run a layer of one tap. It would round the gradient of an fp32 weight to
    the type of narrower features."""
    return weight.dtype == x.dtype or not (weight.requires_grad and torch.is_grad_enabled())


def _in_tf32(device: Device, x: Tensor, weight: Tensor, groups: int) -> bool:
    """A depthwise layer has no use for tensor cores."""
    return device.multiplies_in_tf32(x) and weight.shape[-1] * len(weight) > groups


def _forward(pairs: Pairs, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    device = device_of(x)
    view, tf32 = device.view, _in_tf32(device, x, weight, groups)
    y = x.new_empty(pairs.output.rows, len(weight))
    library.spvox_convolve(
        pairs.on(device), view(x, tf32), view(weight), view(bias), groups, view(y, tf32)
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
    device = device_of(x)
    view, tf32 = device.view, _in_tf32(device, x, weight, groups)
    dx, dw, db = _allocate_gradients(x, weight, wanted)
    library.spvox_convolve_backward(
        *(pairs.on(device), view(x, tf32), view(weight), groups, view(dy, tf32)),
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


def _undoes_itself(
    cells: Tensor, target: Tensor | None, grid: Sequence[int], window: Sequence[int]
) -> bool:
    """Whether an inverse window of one tap is given the very rows that its layer took and kept."""
    ndim = len(grid) - 1
    if window[0] != INVERSE or list(window[1 : 1 + 3 * ndim]) != [1] * 2 * ndim + [0] * ndim:
        return False
    return target is not None and target.shape == cells.shape and torch.equal(target, cells)


def _places_among_outputs(
    coordinates: Coordinates, window: Sequence[int], indices: Tensor | None
) -> tuple[Tensor | None, int]:
    """For an inverse window: the row of each of its input's `indices` among those that the strided
    window made, or None if they are those; and how many it made."""
    made = coordinates.pairs([STRIDED, *window[1:]]).output
    if indices is None or cached(indices, made.grid) is made:
        return None, made.rows
    return made.find(indices), made.rows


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
    coordinates = coordinates_of(cells, grid)
    if coordinates.repeats and _undoes_itself(cells, target, grid, window):
        window = [SUBMANIFOLD, *window[1:]]
    pairs, repeats = coordinates.pairs(window, target), coordinates.repeats
    if window[0] == INVERSE:
        places, made = _places_among_outputs(coordinates, window, target)
        require_rows(x, made if places is None else len(places))
        y = _forward(
            pairs, x if places is None else sum_rows(x, places, made), weight, bias, groups
        )
        return y[repeats.cell_of_row] if repeats else y
    require_rows(x, len(cells))
    if not repeats:
        return _forward(pairs, x, weight, bias, groups)
    summed = sum_rows(x, repeats.cell_of_row, coordinates.rows)
    if window[0] != SUBMANIFOLD:
        return _forward(pairs, summed, weight, bias, groups)
    y = _forward(pairs, summed, _without_centre(weight), bias, groups)
    centre = _centre(weight.contiguous(), groups).to(x.dtype)
    own = torch.einsum("ngi,goi->ngo", _by_group(x, groups, x.dtype), centre)
    return y[repeats.cell_of_row].add_(own.flatten(1))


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
    coordinates = coordinates_of(cells, grid)
    if coordinates.repeats and _undoes_itself(cells, target, grid, window):
        window = [SUBMANIFOLD, *window[1:]]
    pairs, repeats = coordinates.pairs(window, target), coordinates.repeats

    def summed(rows: Tensor) -> Tensor:
        return sum_rows(rows, repeats.cell_of_row, coordinates.rows) if repeats else rows

    if window[0] == INVERSE:
        places, made = _places_among_outputs(coordinates, window, target)
        if places is None:
            return _backward(pairs, x, weight, summed(dy), groups, wanted)
        dx, dw, db = _backward(pairs, sum_rows(x, places, made), weight, summed(dy), groups, wanted)
        return take_rows(dx, places) if wanted[0] else dx, dw, db
    if not repeats:
        return _backward(pairs, x, weight, dy, groups, wanted)
    if window[0] != SUBMANIFOLD:
        dx, dw, db = _backward(pairs, summed(x), weight, dy, groups, wanted)
        return dx[repeats.cell_of_row] if wanted[0] else dx, dw, db
    dx, dw, db = _backward(pairs, summed(x), _without_centre(weight), summed(dy), groups, wanted)
    if wanted[0]:
        centre = _centre(weight.contiguous(), groups).to(x.dtype)
        own = torch.einsum("ngo,goi->ngi", _by_group(dy, groups, x.dtype), centre).flatten(1)
        dx = dx[repeats.cell_of_row].add_(own)
    if wanted[1]:
        operands = _by_group(dy, groups, dw.dtype), _by_group(x, groups, dw.dtype)
        _centre(dw, groups).copy_(torch.einsum("ngo,ngi->goi", *operands))
    return dx, dw, db


@_convolve_backward.register_fake
def _(x: Tensor, weight: Tensor, *others: Any) -> _Gradients:  # noqa: ANN401
    return _allocate_gradients(x, weight, others[-1])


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
