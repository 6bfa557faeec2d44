"""The nodes of PyTorch's functions, by their names without the underscores around them.

Each takes the trace and then that function's arguments, before it has run.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from spvox._backend.layers import WeightedLayer
from spvox.pytorch._onnx.symbols import (
    Cells,
    Dense,
    Merge,
    Node,
    Rows,
    Stack,
    Symbol,
    Unexportable,
    Zeros,
)
from spvox.pytorch._onnx.trace import Trace


def add_range(node: Node, layer: WeightedLayer) -> None:
    if layer.input_range is not None:
        node.attributes |= {"precision": "int8", "input_dynamic_range": float(layer.input_range)}


def _on_rows(kind: str, trace: Trace, x: Tensor, *constants: Tensor, **attributes: float) -> Rows:
    rows = trace.expect(Rows, x)
    given = map(trace.constant, constants)
    return Rows(trace.node(kind, [rows.node], *given, **attributes), rows.cells)


def _activation(kind: str, trace: Trace, input: Tensor, inplace: bool = False) -> Rows:
    return _on_rows(kind, trace, input)


def _leaky_relu(
    trace: Trace, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Rows:
    return _on_rows("LeakyRelu", trace, input, alpha=float(negative_slope))


def _clamp(trace: Trace, input: Tensor, min: float | None = None, max: float | None = None) -> Rows:
    bounds = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
    if any(isinstance(bound, Tensor) or math.isnan(bound) for bound in bounds.values()):
        raise Unexportable
    for name, unbounded in ("min", -math.inf), ("max", math.inf):
        if bounds.get(name) == unbounded:
            del bounds[name]
    if bounds == {"min": 0}:
        return _on_rows("Relu", trace, input)
    return _on_rows("Clip", trace, input, **{name: float(bound) for name, bound in bounds.items()})


def _hardtanh(
    trace: Trace, input: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Rows:
    return _clamp(trace, input, min_val, max_val)


def _elu(trace: Trace, input: Tensor, alpha: float = 1, inplace: bool = False) -> Rows:
    return _on_rows("Elu", trace, input, alpha=float(alpha))


def _softmax(
    kind: str,
    trace: Trace,
    input: Tensor,
    dim: int | None = None,
    _stacklevel: int = 3,
    dtype: torch.dtype | None = None,
) -> Rows:
    if dim not in (1, -1, None):
        raise Unexportable("a softmax over the rows")
    return _on_rows(kind, trace, input)


def _normalize(
    trace: Trace, input: Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Rows:
    if p != 2 or dim not in (1, -1) or out is not None:
        raise Unexportable
    return _on_rows("Normalize", trace, input, epsilon=float(eps))


def _channels(trace: Trace, x: Tensor, picked: range) -> Rows:
    if picked == range(x.shape[1]):
        return trace.expect(Rows, x)
    if not picked:
        raise Unexportable
    return _on_rows("SliceChannels", trace, x, start=picked[0], step=picked.step, count=len(picked))


def _getitem(trace: Trace, x: Tensor, key: object) -> Rows:
    trace.expect(Rows, x)
    if not isinstance(key, tuple) or len(key) != 2 or not isinstance(key[1], slice):
        raise Unexportable
    ends = key[1].start, key[1].stop, key[1].step
    whole = key[0] is Ellipsis or (isinstance(key[0], slice) and key[0] == slice(None))
    if not whole or any(isinstance(end, Tensor) for end in ends):
        raise Unexportable
    return _channels(trace, x, range(x.shape[1])[key[1]])


def _split(name: str, trace: Trace, x: Tensor, *sizes: Any, **options: Any) -> list[Rows]:  # noqa: ANN401
    trace.expect(Rows, x)
    numbered = torch.arange(x.shape[1], device="cpu").expand(2, -1)
    if (*sizes[1:], options.get("dim"))[0] not in (1, -1):
        raise Unexportable
    parts = [part[0].tolist() for part in getattr(numbered, name)(*sizes, **options)]
    if not all(parts):
        raise Unexportable
    return [_channels(trace, x, range(part[0], part[-1] + 1)) for part in parts]


def _alike(trace: Trace, what: str, *terms: Tensor) -> list[Rows]:
    """A term of one channel, such as a gate, is repeated to the channels of the other."""
    rows = [trace.expect(Rows, term) for term in terms]
    width = max(term.shape[1] for term in terms)
    if terms[0].shape[0] != terms[1].shape[0]:
        raise Unexportable(f"{what} that broadcasts")
    return [
        own if x.shape[1] == width else _on_rows("SliceChannels", trace, x, step=0, count=width)
        for own, x in zip(rows, terms, strict=True)
    ]


def _gelu(trace: Trace, input: Tensor, approximate: str = "none") -> Rows:
    if approximate != "none":
        raise Unexportable(f"gelu with the approximation '{approximate}'")
    return _on_rows("Gelu", trace, input)


def _per_channel(trace: Trace, x: Tensor, value: Tensor | float | None, absent: float) -> Tensor:
    if not isinstance(value, Tensor):
        value = torch.tensor(absent if value is None else value, dtype=torch.float64)
    if (
        x.ndim != 2
        or trace.constant(value).ndim > 2
        or value.shape[:-1].numel() != 1
        or value.numel() not in (1, x.shape[-1])
    ):
        raise Unexportable
    return value.detach().cpu().double().flatten().expand(x.shape[-1])


def _scale_shift(
    trace: Trace, x: Tensor, scale: Tensor | float | None, shift: Tensor | float | None
) -> Rows:
    trace.expect(Rows, x)
    constants = _per_channel(trace, x, scale, 1), _per_channel(trace, x, shift, 0)
    return _on_rows("ScaleShift", trace, x, *constants)


def _batch_norm(
    trace: Trace,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Rows:
    trace.expect(Rows, input)
    if training:
        raise Unexportable("a batch norm without running statistics")
    of = partial(_per_channel, trace, input)
    scale = of(weight, 1) / (of(running_var, 1) + eps).sqrt()
    return _scale_shift(trace, input, scale, of(bias, 0) - of(running_mean, 0) * scale)


def _layer_norm(
    trace: Trace,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Rows:
    if len(normalized_shape) != 1:
        raise Unexportable
    of = partial(_per_channel, trace, input)
    return _on_rows("LayerNorm", trace, input, of(weight, 1), of(bias, 0), epsilon=float(eps))


def _linear(trace: Trace, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Rows:
    if weight.ndim != 2:
        raise Unexportable
    bias = _per_channel(trace, weight.T, bias, 0)
    return _on_rows("Linear", trace, input, weight, bias)


def _side_by_side(what: str, terms: Sequence[Rows]) -> list[Rows]:
    """Features whose indices were changed for a layer also lie on that layer's cells."""
    moves = {
        t.cells.move.inputs[0]: Rows(t.cells.move, t.cells)
        for t in terms
        if t.cells and t.cells.move
    }
    terms = [moves.get(term.node, term) for term in terms]
    if any(term.cells is not terms[0].cells for term in terms):
        raise Unexportable(f"{what} of tensors on different cells")
    return terms


def add_rows(trace: Trace, terms: Sequence[Rows]) -> Rows:
    terms = _side_by_side("a sum", terms)
    return reduce(lambda a, b: Rows(trace.node("Add", [a.node, b.node]), a.cells), terms)


def _add(trace: Trace, input: Tensor, other: Tensor | float) -> Symbol:
    if not isinstance(other, Tensor):
        return _same(trace, input) if other == 0 else _scale_shift(trace, input, 1, other)
    if trace.symbol(input) is None:
        return _scale_shift(trace, other, 1, input)
    if trace.symbol(other) is None:
        return _scale_shift(trace, input, 1, other)
    return add_rows(trace, _alike(trace, "a sum", input, other))


def _multiply(trace: Trace, input: Tensor, other: Tensor | float) -> Rows:
    if trace.symbol(input) is None and isinstance(other, Tensor):
        input, other = other, input
    if isinstance(other, Tensor) and trace.symbol(other) is not None:
        a, b = _side_by_side("a product", _alike(trace, "a product", input, other))
        return Rows(trace.node("Mul", [a.node, b.node]), a.cells)
    return _scale_shift(trace, input, other, 0)


def _subtract(trace: Trace, input: Tensor, other: Tensor | float) -> Symbol:
    if isinstance(other, Tensor) and trace.symbol(other) is not None:
        if trace.symbol(input) is None:
            return _scale_shift(trace, other, -1, input)
        a, b = _side_by_side("a difference", _alike(trace, "a difference", input, other))
        ones = torch.ones(max(input.shape[1], other.shape[1]), device="cpu")
        return add_rows(
            trace, [a, Rows(trace.node("ScaleShift", [b.node], -ones, 0 * ones), b.cells)]
        )
    return _scale_shift(trace, input, 1, -_per_channel(trace, input, other, 0))


def _divide(trace: Trace, input: Tensor, other: Tensor | float) -> Rows:
    return _scale_shift(trace, input, 1 / _per_channel(trace, input, other, 1), 0)


def _parts(trace: Trace, x: Tensor) -> list[Rows]:
    symbol = trace.symbol(x)
    return symbol.parts if isinstance(symbol, Stack) else [trace.expect(Rows, x)]


def _cat(trace: Trace, tensors: Sequence[Tensor], dim: int = 0, axis: int = 0) -> Symbol:
    if (dim or axis) % 2 == 0:
        return Stack([part for x in tensors for part in _parts(trace, x)])
    parts = _side_by_side("a concatenation", [trace.expect(Rows, x) for x in tensors])
    return Rows(trace.node("Concat", [part.node for part in parts], axis=1), parts[0].cells)


def _index_add(trace: Trace, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Rows:
    """Only into zeros, by the inverse that `unique` gave for the indices of those rows."""
    zeros = isinstance(trace.symbol(input), Zeros) or not trace.constant(input).any()
    merge, parts = trace.expect(Merge, index), _parts(trace, source)
    if dim != 0 or not zeros or input.shape[1:] != source.shape[1:]:
        raise Unexportable
    if tuple(part.cells for part in parts) != merge.key.parts:
        raise Unexportable("a sum of rows by the indices of other rows")
    node = trace.node("Overlay", [part.node for part in parts])
    return Rows(node, Cells(merge=(merge, node)))


def _scatter_add(trace: Trace, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Rows:
    if index.shape != src.shape:
        raise Unexportable
    return _index_add(trace, input, dim, index, src)


def _zeros(trace: Trace, *arguments: object, **options: object) -> Zeros:
    return Zeros()


def _same(trace: Trace, x: Tensor, *others: object, **options: object) -> Symbol:
    """The file has one floating-point type, and no device."""
    symbol = trace.symbol(x)
    types = [getattr(given, "dtype", given) for given in (*others, *options.values())]
    if not isinstance(symbol, Rows | Stack | Dense | Zeros) or any(
        isinstance(t, torch.dtype) and not t.is_floating_point for t in types
    ):
        raise Unexportable
    return symbol


def _dropout(
    trace: Trace, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Symbol:
    if training and p > 0:
        raise Unexportable("a dropout that stays on in evaluation")
    return _same(trace, input)


def _reshape(name: str, trace: Trace, x: Tensor, *sizes: Any, **options: Any) -> Symbol:  # noqa: ANN401
    if any(isinstance(given, torch.dtype) for given in (*sizes, *options.values())):
        raise Unexportable
    shape = list(getattr(torch.empty(x.shape, device="meta"), name)(*sizes, **options).shape)
    if not isinstance(trace.symbol(x), Dense):
        if shape != list(x.shape) or (name == "squeeze" and not sizes and not options):
            raise Unexportable
        return _same(trace, x)
    dense = trace.expect(Dense, x)
    if shape == list(x.shape):
        return dense
    if not shape or not dense.batch_first or shape[0] % trace.batch_size:
        raise Unexportable(f"a {name} that mixes the samples of the batch")
    shape[0] //= trace.batch_size
    node = trace.node("Reshape", [dense.node], dims=shape)
    extents = [extent for axis in dense.extents for extent in axis if extent > 1]
    joined, left = list[list[int]](), iter(extents)
    for size in shape:
        joined.append([])
        while math.prod(joined[-1]) < size:
            joined[-1].append(next(left))
        if math.prod(joined[-1]) != size:
            return Dense(node, [extents], is_split=True)
    return Dense(node, joined)


def _permute(name: str, trace: Trace, x: Tensor, *axes: Any, **options: Any) -> Dense:  # noqa: ANN401
    dense = trace.expect(Dense, x)
    numbered = torch.empty([2 + axis for axis in range(x.ndim)], device="meta")
    order = [extent - 2 for extent in getattr(numbered, name)(*axes, **options).shape]
    if dense.is_split:
        raise Unexportable(f"a {name} of a map after a reshape that splits an axis")
    node = trace.node("Transpose", [dense.node], dims=order)
    return Dense(
        node,
        [dense.extents[axis] for axis in order],
        batch_first=dense.batch_first and order[0] == 0,
    )


_COPIES = (
    "bfloat16 clone contiguous cpu cuda data detach double float half requires_grad to type_as"
)

FUNCTIONS: dict[str, Callable[..., Symbol | list[Rows]]] = {
    **dict.fromkeys(_COPIES.split(), _same),
    **{
        name: partial(_activation, name.title())
        for name in ("exp", "relu", "sigmoid", "silu", "tanh")
    },
    **{name: partial(_split, name) for name in ("chunk", "split")},
    **{
        name: partial(_reshape, name)
        for name in ("view", "reshape", "flatten", "squeeze", "unsqueeze")
    },
    **{name: partial(_permute, name) for name in ("permute", "transpose", "movedim")},
    **dict.fromkeys(("add", "iadd", "radd"), _add),
    **dict.fromkeys(("mul", "imul", "rmul"), _multiply),
    **dict.fromkeys(("sub", "isub"), _subtract),
    **dict.fromkeys(("div", "truediv", "itruediv"), _divide),
    **dict.fromkeys(("cat", "concat", "concatenate"), _cat),
    **dict.fromkeys(("clamp", "clamp_min", "clip"), _clamp),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), _zeros),
    "batch_norm": _batch_norm,
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), _dropout),
    **dict.fromkeys(("matmul", "mm"), lambda trace, x, weight: _linear(trace, x, weight.T)),
    "hstack": partial(_cat, dim=1),
    "vstack": _cat,
    "clamp_max": lambda trace, input, max: _clamp(trace, input, None, max),
    "elu": _elu,
    "gelu": _gelu,
    "getitem": _getitem,
    "hardtanh": _hardtanh,
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "normalize": _normalize,
    "relu6": lambda trace, input, inplace=False: _clamp(trace, input, 0, 6),
    "softmax": partial(_softmax, "Softmax"),
    "index_add": _index_add,
    "layer_norm": _layer_norm,
    "leaky_relu": _leaky_relu,
    "linear": _linear,
    "neg": lambda trace, input: _scale_shift(trace, input, -1, 0),
    "rsub": lambda trace, input, other: _scale_shift(trace, input, -1, other),
    "scatter_add": _scatter_add,
}
