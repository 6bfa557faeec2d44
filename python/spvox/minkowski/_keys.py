"""Sets of cells, and the keys that keep them alive and know where they came from."""

import math
import operator
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from spvox._backend.cells import adopt
from spvox._backend.signed_cells import is_traced

Stride = tuple[int, ...]


class CellSet:
    """Distinct cells, or the points of a field. `samples` are the batch indices that they had when
    they were given; pruning may have left some of those empty."""

    is_traced = False
    """Compiled code made it, so no manager lists it, and it may have no name until one is read."""

    def __init__(
        self, cells: Tensor, stride: Stride, name: str | None, samples: Sequence[int]
    ) -> None:
        self.is_traced = is_traced()
        self.cells = cells if self.is_traced else adopt(cells)  # else an operator has done that
        self.stride, self.name, self.samples = stride, name, tuple(samples)
        self.coarser: dict[Stride, CellSet] = {}
        """Its floor cells at each tensor stride so far. Stride 0 has a cell for each sample."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, samples=tuple(state["samples"]))
        adopt(self.cells)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def unique_name(self) -> str:
        if self.name is None:
            self.name = f"compiled-{uuid.uuid4().hex}"
        return self.name

    def floors(self, stride: Stride) -> Tensor:
        """For each row, the cell of that tensor stride that holds it."""
        cells = self.cells.floor().int() if self.cells.is_floating_point() else self.cells
        if not any(stride):
            return torch.nn.functional.pad(cells[:, :1], [0, len(stride)])
        return cells - cells.remainder(torch.tensor([1, *stride]).to(cells))

    def rows_by_sample(self) -> list[Tensor]:
        """In their order, from batch index 0 on. A sample may have none."""
        batch = self.cells[:, 0].long()
        counts = batch.bincount(minlength=self.batch_size).tolist()
        return list(batch.argsort(stable=True).split(counts)) if counts else []  # type: ignore[no-untyped-call]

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
    One that is made from a number of columns is not set, until it serves as an output's key.
    """

    _is_set = True
    _bound: "BoundKey | None" = None

    def __init__(self, tensor_stride: Iterable[int] | int, string_id: str = "") -> None:
        if isinstance(tensor_stride, int):
            tensor_stride, self._is_set = [0] * (tensor_stride - 1), False
        self.tensor_stride, self.string_id = tuple(tensor_stride), string_id

    def is_key_set(self) -> bool:
        return self._is_set

    def _become(self, key: "BoundKey") -> None:
        self.tensor_stride, self.string_id = key.tensor_stride, key.string_id
        self._is_set, self._bound = True, key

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
        self.tensor_stride = cells.stride
        self.cells, self.root, self.finer = cells, root or cells, finer or {}

    @cached_property
    def string_id(self) -> str:  # type: ignore[override]
        name: str = self.cells.unique_name()
        return name

    def __eq__(self, other: object) -> bool:
        if not (is_traced() and isinstance(other, BoundKey)):
            return super().__eq__(other)
        # A graph that read the names would be compiled again for each of them.
        if any(self.tensor_stride) or any(other.tensor_stride):
            return self.cells is other.cells
        return self.cells.samples == other.cells.samples

    __hash__ = CoordinateMapKey.__hash__

    def sources(self, stride: Stride) -> tuple["BoundKey | None", ...]:
        usable = sorted([own for own in self.finer if divides(own, stride)], key=_coarsest_first)
        return self.finer[usable[0]] if usable else (None,)

    def handed_on(self, stride: Stride) -> Lineage:
        """The lineage of cells of that tensor stride that are made from these."""
        known = self.finer | {self.tensor_stride: (self,)}
        return {own: keys for own, keys in known.items() if own != stride and divides(own, stride)}


def _coarsest_first(stride: Stride) -> int:
    return -operator.index(math.prod(stride))  # the compiler sorts only what it holds constant


def divides(fine: Stride, coarse: Stride) -> bool:
    return all(step > 0 and other % step == 0 for step, other in zip(fine, coarse, strict=True))
