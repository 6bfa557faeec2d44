"""Puts nodes of our own into the graph of PyTorch's tracer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spvox._errors import InvalidArgument


def error(message: str) -> InvalidArgument:
    return InvalidArgument(f"spvox::export_pipeline: {message}")


@contextmanager
def tracer_set(state: object) -> Iterator[None]:
    """With None, the tracer sees nothing."""
    earlier = torch._C._get_tracing_state()
    torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(earlier)  # type: ignore[attr-defined]


class Output(NamedTuple):
    tensor: Tensor
    """From now on the tracer takes it for this output."""
    shape: Sequence[int | None]
    """With None for an extent that follows from the input."""


def by_rows(tensor: Tensor) -> Output:
    return Output(tensor, [None, *tensor.shape[1:]])


class _Placed:
    def __init__(self, kind: str, outputs: Sequence[Output], attributes: dict[str, object]) -> None:
        self.kind, self.outputs, self.attributes = kind, outputs, attributes


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, placed: _Placed, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        with tracer_set(None):
            made = tuple(torch.empty_like(output.tensor) for output in placed.outputs)
        return made[0] if len(made) == 1 else made  # the exporter cannot drop an unused tuple

    @staticmethod
    def symbolic(graph: Any, placed: _Placed, *inputs: object) -> Any:  # noqa: ANN401
        count = len(placed.outputs)
        made = graph.op(f"spvox::{placed.kind}", *inputs, outputs=count, **placed.attributes)
        for value, (tensor, shape) in zip(
            [made] if count == 1 else made, placed.outputs, strict=True
        ):
            value.setType(torch._C.TensorType.get().with_dtype(tensor.dtype).with_sizes([*shape]))
        return made


def place(
    state: object,
    kind: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Output],
    **attributes: object,
) -> None:
    """The names of the `attributes` end in their types, as `_i`, `_f` or `_s`."""
    with tracer_set(state):
        made = _Node.apply(_Placed(kind, outputs, attributes), *inputs)  # type: ignore[no-untyped-call]
        for output, own in zip(outputs, [made] if len(outputs) == 1 else made, strict=True):
            stand_for(output.tensor, own)


def stand_for(tensor: Tensor, traced: Tensor) -> None:
    """Only while the tracer is on."""
    torch._C._set_value_trace(tensor, torch._C._get_value_trace(traced))  # type: ignore[attr-defined]
