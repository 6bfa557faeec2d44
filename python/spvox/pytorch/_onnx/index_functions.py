"""What PyTorch's functions make of indices. Only those that stay linear have a result.

Each takes the trace and then that function's arguments, before it has run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spvox.pytorch._onnx.symbols import Indices, Merge, Symbol, Unexportable, Zeros
from spvox.pytorch._onnx.trace import Trace

NOT_LINEAR = "a change of indices other than dropping, reordering or stretching axes"


def _alike(trace: Trace, tensors: Sequence[object]) -> list[Indices]:
    """Those of tensors that have the same rows."""
    found = [trace.expect(Indices, tensor) for tensor in tensors]
    if any((one.parts, one.merge) != (found[0].parts, found[0].merge) for one in found):
        raise Unexportable(NOT_LINEAR)
    return found


def _on_cpu(trace: Trace, value: Any) -> Any:  # noqa: ANN401
    return trace.constant(value).cpu() if isinstance(value, Tensor) else value


def _columns(trace: Trace, key: object) -> tuple[Any, ...]:
    """A subscript that takes all rows."""
    if (
        not isinstance(key, tuple)
        or not key
        or not (key[0] is Ellipsis or (isinstance(key[0], slice) and key[0] == slice(None)))
    ):
        raise Unexportable("a choice of the rows of indices")
    return tuple(_on_cpu(trace, part) for part in key)


def _getitem(trace: Trace, x: Tensor, key: object) -> Indices:
    indices, columns = trace.expect(Indices, x), _columns(trace, key)
    if columns[0] is Ellipsis and sum(part is not None for part in columns[1:]) >= x.ndim:
        raise Unexportable("a choice of the rows of indices")
    return replace(indices, factors=indices.factors[columns])


def _setitem(trace: Trace, x: Tensor, key: object, value: Tensor) -> Indices:
    if isinstance(trace.symbol(x), Zeros):
        new = trace.expect(Indices, value)
        factors = new.factors.new_zeros(len(new.factors), *x.shape[1:])
    else:
        old, new = _alike(trace, [x, value])
        factors = old.factors.clone()
    if factors[_columns(trace, key)].shape != new.factors.shape:
        raise Unexportable(NOT_LINEAR)
    factors[_columns(trace, key)] = new.factors
    return replace(new, factors=factors)


def _across(name: str, trace: Trace, x: Tensor, dim: Any, index: Tensor | None = None) -> Any:  # noqa: ANN401
    """A function whose `dim` must not be that of the rows."""
    indices, rank = trace.expect(Indices, x), x.ndim + (name == "unsqueeze")
    if any(axis % rank == 0 for axis in (dim if isinstance(dim, Sequence) else [dim])):
        raise Unexportable("a choice of the rows of indices")
    result = getattr(indices.factors, name)(
        dim, *([] if index is None else [_on_cpu(trace, index)])
    )
    if isinstance(result, Tensor):
        return replace(indices, factors=result)
    return [replace(indices, factors=part) for part in result]


def _join(name: str, trace: Trace, tensors: Sequence[Tensor], dim: int = 0) -> Indices:
    if dim % (tensors[0].ndim + (name == "stack")):
        found = _alike(trace, tensors)
        return replace(found[0], factors=getattr(torch, name)([one.factors for one in found], dim))
    found = [trace.expect(Indices, tensor) for tensor in tensors]
    if name == "stack" or any(one.merge for one in found):
        raise Unexportable(NOT_LINEAR)
    parts = tuple(part for one in found for part in one.parts)
    return Indices(parts, torch.cat([one.factors for one in found]))


def _whole(trace: Trace, indices: Indices, value: object) -> Tensor:
    """An integer, or one for each column."""
    number = torch.as_tensor(_on_cpu(trace, value), device="cpu")
    by_column = indices.factors.ndim == 2 and number.shape[:-1] in ((), (1,))
    if number.is_floating_point() or not (number.ndim == 0 or by_column):
        raise Unexportable(NOT_LINEAR)
    return number.long()


def _multiply(trace: Trace, input: Tensor, other: object) -> Indices:
    x, factor = (other, input) if trace.symbol(input) is None else (input, other)
    indices = trace.expect(Indices, x)
    return replace(indices, factors=indices.factors * _whole(trace, indices, factor))


def _shift(trace: Trace, input: Tensor, other: object) -> Indices:
    indices = trace.expect(Indices, input)
    return replace(indices, factors=indices.factors << _whole(trace, indices, other))


def _add(sign: int, trace: Trace, input: Tensor, other: object) -> Indices:
    if not isinstance(other, Tensor) and other == 0:
        return trace.expect(Indices, input)
    a, b = _alike(trace, [input, other])
    if a.factors.ndim != b.factors.ndim:
        raise Unexportable(NOT_LINEAR)
    return replace(a, factors=a.factors + sign * b.factors)


def _digits(
    upper: bool, trace: Trace, input: Tensor, other: object, rounding_mode: str | None = "floor"
) -> Indices:
    """Takes a key such as `y * width + x` apart. That is linear if, whatever the cell, the terms
    that the divisor does not divide add up to less than it."""
    indices = trace.expect(Indices, input)
    factors, divisor = indices.factors, _whole(trace, indices, other)
    if rounding_mode is None or (divisor < 1).any() or (factors < 0).any():
        raise Unexportable(NOT_LINEAR)
    rest = factors * (factors % divisor != 0)
    by_part = torch.split(rest, [1 + len(part.shape) for part in indices.parts])
    for part, own in zip(indices.parts, by_part, strict=True):
        largest = torch.tensor(
            [math.pow(2, 62), *[extent - 1 for extent in part.shape]],
            dtype=torch.float64,
            device="cpu",
        )
        if (largest @ own.double() >= divisor).any():
            raise Unexportable(NOT_LINEAR)
    return replace(indices, factors=(factors - rest) // divisor if upper else rest)


def _unique(
    trace: Trace,
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> list[Symbol]:
    indices = trace.expect(Indices, input)
    if indices.merge or (input.ndim > 1 and dim not in (0, -2)):
        raise Unexportable(NOT_LINEAR)
    merge = Merge(replace(indices, factors=indices.factors.clone()))
    results: list[Symbol] = [Indices(indices.parts, indices.factors, merge)]
    return (
        results + [merge] * return_inverse + [trace.opaque("the counts of unique")] * return_counts
    )


def _same(trace: Trace, x: Tensor, *others: object, **options: object) -> Indices:
    return trace.expect(Indices, x)


_COPIES = "clone contiguous cpu cuda data detach int long to type type_as"

INDEX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_COPIES.split(), _same),
    **{name: partial(_across, name) for name in ("index_select", "unbind", "unsqueeze")},
    **dict.fromkeys(("cat", "concat", "concatenate"), partial(_join, "cat")),
    **dict.fromkeys(("mul", "imul", "rmul"), _multiply),
    **dict.fromkeys(("lshift", "ilshift"), _shift),
    **dict.fromkeys(("add", "iadd", "radd"), partial(_add, 1)),
    **dict.fromkeys(("sub", "isub"), partial(_add, -1)),
    **dict.fromkeys(("floordiv", "ifloordiv", "floor_divide"), partial(_digits, True)),
    **dict.fromkeys(("mod", "imod", "remainder"), partial(_digits, False)),
    "div": partial(_digits, True, rounding_mode=None),
    "flip": lambda trace, x, dims: _across("flip", trace, x, dims),
    "getitem": _getitem,
    "setitem": _setitem,
    "stack": partial(_join, "stack"),
    "unique": _unique,
}


def _spread(name: str, trace: Trace, x: Tensor, *arguments: Any) -> Merge:  # noqa: ANN401
    """The same in each column, as `scatter_add` takes it."""
    if name == "__getitem__" and any(
        part is not None for part in _columns(trace, arguments[0])[1:]
    ):
        raise Unexportable
    if getattr(x, name)(*arguments).shape[0] != x.shape[0]:
        raise Unexportable
    return trace.expect(Merge, x)


_SPREADS = "contiguous expand expand_as int long repeat reshape unsqueeze view"

INVERSE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_spread, name) for name in _SPREADS.split()},
    "getitem": partial(_spread, "__getitem__"),
}
