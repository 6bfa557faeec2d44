"""Sizes with a value for each axis."""

from collections.abc import Iterable

from torch import Tensor

from spvox._backend.layers import expand_nd
from spvox._errors import InvalidArgument

Size = int | Iterable[int] | Tensor
Axes = tuple[int, ...]


def make_ntuple(x: Size, ndim: int) -> Axes:
    """One integer for each of `ndim` axes."""
    return tuple(expand_nd(ndim, x.flatten().tolist() if isinstance(x, Tensor) else x))


def sizes(operation: str, name: str, given: Size, least: int = 1) -> Axes:
    """Three of them, checked."""
    try:
        values = make_ntuple(given, 3)
    except (InvalidArgument, TypeError):
        values = (least - 1,)
    if not least <= min(values) <= max(values) < 2**31:
        raise InvalidArgument(
            f"spvox::{operation}: {name} must be one integer or 3, each {least} to 2^31 - 1, "
            f"got {given}"
        )
    return values
