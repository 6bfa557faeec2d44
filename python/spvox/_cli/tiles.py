"""Runs a model on points that need not fit in memory.

`Voxelize` anchors its cells at the origin, so every tile has the cells of the whole cloud, at every
stride. A tile keeps its points in their order, and has all that lie within the layers' reach.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from spvox._cli.arrays import Array
from spvox._cli.cuts import Part, divide, survey
from spvox._cli.locality import halo_of, obstacle_to_tiles
from spvox._cli.memory import Budget
from spvox._cli.messages import megabytes
from spvox._cli.model import VOXELS, Model
from spvox._cli.points import Points
from spvox._cli.spill import Spill
from spvox._errors import InvalidArgument, OutOfMemory

_Pieces = Callable[[], Iterable[list[Array]]]
Results = Iterator[tuple[Array, dict[str, Array]]]
"""The rising numbers of some points, and the outputs for them."""
_WIDEST = 2**20
"""Voxels along a tile, so that a cell's key has at most 64 bits."""


class Tiles:
    def __init__(self, model: Model, budget: Budget, folder: Path) -> None:
        self._model, self._budget, self._folder = model, budget, folder
        self.runs = self.points_run = 0
        # A first guess. A tile that runs out of memory corrects it, and is cut again.
        self._voxel_bytes, self._caution = 300 + 9 * model.widest, 1.0
        self._point_bytes = 64 + 8 * model.width + 3 * budget.result_bytes
        model.load()
        self._room = budget.room()

    @cached_property
    def _obstacle(self) -> str | None:
        return obstacle_to_tiles(self._model)

    def whole(self, points: Points, names: list[str]) -> dict[str, Array]:
        try:
            outputs = self._pass(points.__iter__, points.count, names)[2]
        except OutOfMemory:
            raise self._too_large("boxes come from a whole cloud") from None
        return outputs or self._none_in_range()

    def each_point(self, points: Points) -> Results:
        """It leaves out the points that have no voxel."""
        everywhere = np.array([[-np.inf] * 3, [np.inf] * 3], np.float32)
        yield from self._results(Part(everywhere), points.__iter__, points.count)
        if points.count and not self.runs:
            self._none_in_range()

    def _none_in_range(self) -> dict[str, Array]:
        raise InvalidArgument(
            f"no point lies in the model's range, {self._model.described['range']}; give the "
            "position that it counts from as --origin"
        )

    def _too_large(self, reason: str) -> OutOfMemory:
        return OutOfMemory(
            f"the cloud does not fit in {megabytes(self._budget.total)}"
            f"{' and the GPU' * self._model.on_gpu}, and cannot be cut into tiles, since {reason}; "
            "give more --memory"
        )

    def _results(self, part: Part, pieces: _Pieces, count: int) -> Results:
        if not count:
            return
        if part.cost is None or part.cost * self._caution > self._room:
            self._plan(part, pieces, count)
        if not part.sides:
            try:
                found = self._of_tile(part, pieces, count)
            except OutOfMemory:
                self._caution = max(self._caution, 1.4 * self._room / (part.cost or self._room))
                self._plan(part, pieces, count)
                if not part.sides:
                    dense = "its densest part, with its halo, is too large for one"
                    raise self._too_large(self._obstacle or dense) from None
            else:
                yield from found
                return
        with Spill(self._folder) as spill:
            for numbers, values in pieces():
                self._deal(part, numbers, values, spill)
            for leaf in part.leaves():
                yield from self._results(leaf, partial(spill.read, id(leaf)), spill.count(id(leaf)))

    def _plan(self, part: Part, pieces: _Pieces, count: int) -> None:
        model = self._model
        if model.voxel_size is None:
            return
        found = survey(pieces(), count, model.voxel_size)
        costs = np.full(found.positions.shape[1], self._point_bytes * found.rate, float)
        costs[: found.voxels] = self._voxel_bytes * found.rate
        part.cost, room = float(costs.sum()), self._room / self._caution
        widths = (found.bounds[1] - found.bounds[0]) / model.voxel_size
        if model.range is None and widths.max() > _WIDEST and not self._obstacle:
            axis = int(widths.argmax())
            middle = np.float32(found.bounds[:, axis].mean())
            if part.core[0, axis] < middle < part.core[1, axis]:
                part.cut(axis, float(middle))
        elif part.cost > room and not self._obstacle:
            divide(part, found.positions, costs, halo_of(model), room)

    def _deal(self, part: Part, numbers: Array, values: Array, spill: Spill) -> None:
        if not len(numbers):
            return
        if not part.sides:
            spill.add(id(part), numbers, values)
            return
        for side, near in part.near_sides(values[:, part.axis], halo_of(self._model)):
            rows = np.flatnonzero(near)
            own = (numbers, values)
            if len(rows) < len(numbers):
                own = numbers.take(rows), values.take(rows, 0)
            self._deal(side, *own, spill)

    def _of_tile(
        self, part: Part, pieces: _Pieces, count: int
    ) -> list[tuple[Array, dict[str, Array]]]:
        names = [*self._model.point_outputs, *[VOXELS] * self._model.has_voxels]
        numbers, values, outputs = self._pass(pieces, count, names)
        if not outputs:
            return []
        voxels = outputs.pop(VOXELS, np.zeros(0))
        own = voxels >= 0 if len(voxels) == count else np.ones(count, bool)
        for axis in range(3):
            own &= (values[:, axis] >= part.core[0, axis]) & (values[:, axis] < part.core[1, axis])
        for name, output in outputs.items():
            if len(output) != count:
                raise InvalidArgument(f"the model gives {len(output)} '{name}' for {count} points")
        rows = np.flatnonzero(own)
        return [(numbers.take(rows), {name: y.take(rows, 0) for name, y in outputs.items()})]

    def _pass(
        self, pieces: _Pieces, count: int, names: list[str]
    ) -> tuple[Array, Array, dict[str, Array]]:
        """There are no outputs if no point is in the model's range."""
        model, end = self._model, 0
        if count * self._point_bytes > 2 * self._room:
            raise OutOfMemory
        model.load()
        numbers, values = np.empty(count, np.int64), np.empty((count, model.width), np.float32)
        for piece in pieces():
            start, end = end, end + len(piece[0])
            numbers[start:end], values[start:end] = piece
        if model.range is not None and not model.moves_points:
            low, high = model.range
            if not ((values[:, :3] >= low) & (values[:, :3] < high)).all(1).any():
                return numbers, values, {}
        try:
            with self._budget.enforced():
                outputs = model.run(values, names)
        except OutOfMemory:
            model.release()
            raise
        if self._budget.room() < self._room // 2 + count * self._budget.result_bytes:
            model.release()
        self.runs, self.points_run = self.runs + 1, self.points_run + count
        return numbers, values, outputs
