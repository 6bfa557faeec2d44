"""Sets of cells, and the keys that keep them alive and know where they came from."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from spvox._backend.cells import adopt

Stride = tuple[int, ...]


class CellSet:
    """Distinct cells, or the points of a field. `samples` are the batch indices that they had when
    they were given; pruning may have left some of those empty."""

    def __init__(self, cells: Tensor, stride: Stride, name: str, samples: Sequence[int]) -> None:
        self.cells, self.stride, self.name, self.samples = adopt(cells), stride, name, list(samples)
        self.coarser: dict[Stride, CellSet] = {}
        """Its floor cells at each tensor stride so far. Stride 0 has a cell for each sample."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        adopt(self.cells)

    @property
    def batch_size(self) -> int:
        return self.samples[-1] + 1 if self.samples else 0

    def grid(self, batch_size: int = 1) -> list[int]:
        return [max(self.batch_size, batch_size, 1), *[-max(step, 1) for step in self.stride]]


Lineage = dict[Stride, tuple["BoundKey | None", ...]]
"""For each finer tensor stride that a tensor has come from, the keys whose floor cells it had
there. None stands for a term of a union that came from no cells so fine."""


class CoordinateMapKey:
    """A tensor stride and a name. The origin's stride is 0.

    A key that a manager or a tensor gave keeps its cells alive. One that you make only names them.
    """

    def __init__(self, tensor_stride: Iterable[int], string_id: str = "") -> None:
        self.tensor_stride, self.string_id = tuple(tensor_stride), string_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self.get_key() == other.get_key()

    def __hash__(self) -> int:
        return hash((self.tensor_stride, self.string_id))

    def __repr__(self) -> str:
        return f"CoordinateMapKey(tensor_stride={self.tensor_stride}, string_id={self.string_id!r})"

    def get_tensor_stride(self) -> list[int]:
        return list(self.tensor_stride)

    def get_key(self) -> tuple[list[int], str]:
        return list(self.tensor_stride), self.string_id

    def get_coordinate_size(self) -> int:
        return len(self.tensor_stride) + 1


class BoundKey(CoordinateMapKey):
    """`cells` are `root` or its floor cells. Nothing leads back to a key, so there is no cycle."""

    def __init__(
        self, cells: CellSet, root: CellSet | None = None, finer: Lineage | None = None
    ) -> None:
        super().__init__(cells.stride, cells.name)
        self.cells, self.root, self.finer = cells, root or cells, finer or {}

    def sources(self, stride: Stride) -> tuple["BoundKey | None", ...]:
        usable = [own for own in self.finer if divides(own, stride)]
        return self.finer[max(usable, key=math.prod)] if usable else (None,)

    def handed_on(self, stride: Stride) -> Lineage:
        """The lineage of cells of that tensor stride that are made from these."""
        known = self.finer | {self.tensor_stride: (self,)}
        return {own: keys for own, keys in known.items() if own != stride and divides(own, stride)}


def divides(fine: Stride, coarse: Stride) -> bool:
    return all(step > 0 and other % step == 0 for step, other in zip(fine, coarse, strict=True))
