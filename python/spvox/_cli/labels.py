"""A cloud with the model's results for its points, as the writers take it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spvox._cli.arrays import Array, Types
from spvox._cli.clouds import Chunk, Cloud
from spvox._cli.spill import Spill

CLASSIFICATION = "classification"


class Labelled(NamedTuple):
    cloud: Cloud
    types: Types
    """Those of the results. Each is a number, or a list of them."""
    chunks: Iterator[tuple[Chunk, dict[str, Array]]]


def _stored(name: str, values: Array) -> Array:
    """A classification of several values is the scores of its classes."""
    values = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if values.shape[1] == 1 or name == CLASSIFICATION:
        values = values[:, 0] if values.shape[1] == 1 else values.argmax(1)
    wider = {"bool": np.uint8, "float16": np.float32}
    return values.astype(wider.get(values.dtype.name, values.dtype), copy=False)


class Labels:
    """Takes results in any order, and gives them back chunk by chunk."""

    def __init__(self, outputs: Types, starts: list[int], spill: Spill) -> None:
        self._starts, self._spill, self.count = starts, spill, 0
        empty = {name: _stored(name, np.zeros(0, kind)) for name, kind in outputs.items()}
        self.types = {name: np.dtype((y.dtype, y.shape[1:])) for name, y in empty.items()}

    def add(self, numbers: Array, outputs: dict[str, Array]) -> None:
        ends = np.searchsorted(numbers, self._starts)
        for chunk in np.flatnonzero(np.diff(ends)).tolist():
            own = slice(ends[chunk], ends[chunk + 1])
            rows = (numbers[own] - self._starts[chunk]).astype(np.int32)
            self._spill.add(chunk, rows, *(_stored(n, outputs[n][own]) for n in self.types))
        self.count += len(numbers)

    def beside(self, cloud: Cloud) -> Iterator[tuple[Chunk, dict[str, Array]]]:
        """A point with no result gets zeros."""
        for number, chunk in enumerate(cloud.chunks()):
            results = {name: np.zeros(len(chunk), kind) for name, kind in self.types.items()}
            for rows, *outputs in self._spill.read(number):
                for whole, part in zip(results.values(), outputs, strict=True):
                    whole[rows] = part
            yield chunk, results
