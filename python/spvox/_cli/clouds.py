"""Clouds that are read a chunk at a time, and those that the library's own readers serve."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from spvox import _native
from spvox._cli.arrays import Array, Types, exactly
from spvox._cli.memory import Budget
from spvox._errors import FileError

_CODES = "", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "f2"  # by FieldType


class Chunk(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, field: str, /) -> Any: ...  # noqa: ANN401


class Cloud(Protocol):
    path: Path
    count: int
    types: Types

    def chunks(self) -> Iterator[Chunk]:
        """The same ones each time."""

    def coordinate_system(self) -> str | None:
        """As well-known text."""


def positions_of(chunk: Chunk) -> Array:
    return np.stack([np.asarray(chunk[axis], float) for axis in "xyz"])


def bounds_of(cloud: Cloud) -> Array:
    """The lower and the upper corner, leaving out NaN."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for positions in map(positions_of, cloud.chunks()):
        low = np.fmin(low, np.fmin.reduce(positions, 1))
        high = np.fmax(high, np.fmax.reduce(positions, 1))
    return np.stack([low, high])


class PlainCloud:
    """PLY, PCD, NumPy or raw records. Its chunks are structured arrays, with lower-case names."""

    def __init__(self, path: Path, reading: Namespace, budget: Budget) -> None:
        raw_type = reading.raw_type and _CODES.index({"f32": "f4", "f64": "f8"}[reading.raw_type])
        self._arguments = path, reading.raw_fields, raw_type, reading.point_axis
        self.path, self._budget, self.file = path, budget, _native.CloudChunks(*self._arguments)
        self.count, self.types = self.file.count, Types()
        for name, code, values, _ in self.file.fields:
            # A text may have more digits than its declared type.
            kind = "f8" if self.file.is_text and _CODES[code][0] == "f" else _CODES[code]
            self.types[name.decode(errors="replace")] = np.dtype((kind, (values,) * (values > 1)))
        values = sum(field[2] for field in self.file.fields)
        self._chunk, self._least_room = budget.chunk(8 * values), max(budget.room() // 4, 0)

    def coordinate_system(self) -> None:
        return None

    def header(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(self.file.header_bytes)

    def chunks(self) -> Iterator[Array]:
        self.file, left = _native.CloudChunks(*self._arguments), self.count
        while True:
            values = self.file.next(self._chunk, max(self._budget.room(), self._least_room))
            for start in range(0, len(values), self._chunk):
                yield self._records(values[start : start + self._chunk])
            if not (left := left - len(values)):
                return

    def _records(self, values: Array) -> Array:
        records, start = np.empty(len(values), list(self.types.items())), 0
        for (name, kind), field in zip(self.types.items(), self.file.fields, strict=True):
            is_long = kind.base.kind in "iu" and kind.base.itemsize == 8
            halves = is_long and not self.file.is_text
            own = values[:, start : (start := start + field[2] * (1 + halves))]
            if halves:
                order = ">" if field[3] else "<"
                own = own.astype(f"{order}u4", order="C").view(f"{order}{kind.base.kind}8")
            elif self.file.is_text:
                if is_long and (np.abs(own) > 2**53).any():
                    raise FileError(f"its '{name}' is too long for a text; save it in binary")
                own = exactly(own, kind.base, name)
            records[name] = own.reshape(records[name].shape)
        return records
