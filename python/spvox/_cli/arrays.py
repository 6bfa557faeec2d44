"""What the modules of the command share about arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spvox._errors import InvalidArgument

Array: TypeAlias = NDArray[Any]
Type: TypeAlias = np.dtype[Any]
Types: TypeAlias = dict[str, Type]
"""Fields by name. The type of one with several values has their shape."""


def scalar_names(name: str, kind: Type) -> list[str]:
    return [f"{name}_{i}" for i in range(kind.shape[0])] if kind.shape else [name]


def free_name(name: str, taken: set[str]) -> str:
    """Adds it to `taken`, which is in lower case."""
    while name.lower() in taken:
        name = f"extra_{name}"
    taken.add(name.lower())
    return name


def exactly(values: Array, kind: Type, field: str) -> Array:
    with np.errstate(invalid="ignore"):
        cast = values.astype(kind, copy=False)
    if cast is not values and kind.kind != "f" and (wrong := cast != values).any():
        raise InvalidArgument(
            f"the field '{field}' holds {kind.name}, and cannot take {values[wrong][0]}; give it "
            "another type or name"
        )
    return cast


def scrambled(words: Array) -> Array:
    """A hash of each column of `words`, which are `[3, count]` of 64 bits."""
    mixed = np.zeros(words.shape[1], np.uint64)
    for row in words.view(np.uint64):
        mixed ^= row
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return mixed
